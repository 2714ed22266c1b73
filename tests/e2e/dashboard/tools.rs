//! The dashboard against third-party tools, which `tests/install-dashboard-tools` fetches.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use super::server::Server;
use crate::support::*;

#[test]
fn api_conforms_to_openapi_schema() {
    let mut env = TestEnvironment::with_running_controller();
    env.update_config(json!({"repoRoots": ["~/code"]}));
    env.create_repo();
    env.apply_resource("DeviceSlot", "a", json!({"platform": "web"}));
    env.apply_task("a", "echo one | tee work.txt", json!({}));
    env.wait_for_success("a");
    // So that no Task that the fuzzer generates is run.
    env.kill_controller();
    let server = Server::start(&env);
    let run_fuzzer = |settings: &str, excluded: &str| {
        write_file(&env.root.join("schemathesis.toml"), settings);
        let mut command = env.create_command(tool_path("dashboard/bin/schemathesis"));
        command.args(["run", &format!("{}/api/openapi.json", server.url), "--header"]);
        command.arg(format!("Authorization: {}", server.format_bearer_header()));
        command.args(["--exclude-name-regex", &format!("GET /api/events|POST /api/worker{excluded}")]);
        command.arg(
            "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
        );
        command.args(if is_long() {
            ["--max-examples=200", "--phases=coverage,fuzzing"]
        } else {
            ["--max-examples=8", "--phases=fuzzing"]
        });
        command.args(["--generation-deterministic", "--suppress-health-check=all", "--request-timeout=120"]);
        assert_contains(&Output::from_command(&mut command, "").expect_success(), "passed");
    };
    run_fuzzer("[parameters]\n\"path.id\" = \"a\"\n\"path.name\" = \"shop\"\n", "|DELETE |POST /api/queue/clear");
    run_fuzzer("", "");
    assert!(!server.get_json("/api/metrics").as_str().unwrap().contains("code=\"5"));
}

#[test]
fn documented_caddy_config_proxies_requests_and_events() {
    let mut env = TestEnvironment::new();
    let site = format!("mac.example.test:{}", env.first_port);
    env.update_config(json!({"dashboard": {"publicUrl": format!("https://{site}")}}));
    let server = Server::start(&env);
    let page = read_file(project_path("docs/dashboard.md"));
    let caddy_config = page.split_once("```caddyfile\n").unwrap().1.split_once("```").unwrap().0;
    let caddy_config =
        caddy_config.replace("mac.example.com", &site).replace("127.0.0.1:8770", &server.url["http://".len()..]);
    let global_options = "{\nadmin off\nlocal_certs\nskip_install_trust\nauto_https disable_redirects\ndefault_bind 127.0.0.1\n\
                       storage file_system caddy\n}\n";
    write_file(&env.root.join("Caddyfile"), &format!("{global_options}{caddy_config}"));
    let mut caddy =
        env.create_command(tool_path("dashboard/bin/caddy")).arg("run").stderr(Stdio::null()).spawn().unwrap();
    let curl = |path: &str| {
        let mut curl = env.create_command("curl");
        curl.args([
            "-sfN",
            "--cacert",
            "caddy/pki/authorities/local/root.crt",
            "--resolve",
            &format!("{site}:127.0.0.1"),
        ]);
        curl.args([
            "-H",
            &format!("Origin: https://{site}"),
            "-H",
            &format!("Authorization: {}", server.format_bearer_header()),
        ]);
        curl.arg(format!("https://{site}{path}"));
        curl
    };
    wait_until("Caddy serves the page", || {
        assert!(caddy.try_wait().unwrap().is_none());
        Output::from_command(&mut curl("/"), "").stdout.contains("<title>execbro").then_some(())
    });
    let mut stream = curl("/api/events").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(stream.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "event: reset");
    env.apply_task("a", "true", json!({}));
    assert!(lines.any(|line| line == r#"data: {"id":"a"}"#));
    assert_contains(
        &Output::from_command(curl("/api/tasks/a/suspend").args(["-X", "POST"]), "").expect_success(),
        "true",
    );
    [stream, caddy].iter_mut().for_each(|child| child.kill().and_then(|()| child.wait()).map(drop).unwrap());
}
