//! The API runs code on the host, so the requests that it must reject are the most important cases.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::server::Server;
use crate::support::*;

#[test]
fn routes_except_health_require_token() {
    let env = TestEnvironment::new();
    env.apply_task("a", "true", json!({}));
    let server = Server::start(&env);
    let document = server.get_json("/api/openapi.json");
    let mut routes = vec!["GET /api/unknown".to_owned(), "PUT /api/tasks".to_owned()];
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace("{id}", "a").replace("{name}", "shop").replace("{path}", "report.md");
        routes.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    routes.retain(|route| route != "GET /api/health");
    assert!(routes.len() > 40, "{routes:?}");
    let invalid_headers = [
        String::new(),
        "Bearer".into(),
        format!("Bearer {:.63}", server.token),
        format!("{}0", server.format_bearer_header()),
    ];
    for route in routes {
        let with_query = format!("{route}?token={0}&t={0}", server.token);
        assert_eq!(server.send_raw_request(&with_query, &[], r#"{"code": "a.b"}"#).status, 401, "{route}");
        for authorization in &invalid_headers {
            assert_eq!(
                server.send_raw_request(&route, &[("Authorization", authorization)], r#"{"code": ""}"#).status,
                401,
                "{route}"
            );
        }
    }
    assert_eq!(server.send_raw_request("GET /api/health", &[], "").expect_status(200), json!({"ok": true}));
    assert!(!read_file(env.root.join("dashboard.log")).contains(&server.token));
}

#[test]
fn token_is_validated_and_hidden_from_agents() {
    let mut env = TestEnvironment::new();
    let first = Server::start(&env);
    let file = env.home().dashboard_token();
    assert!(
        first.url.starts_with("http://127.0.0.1:") && !first.startup_output.contains("phone"),
        "{}",
        first.startup_output
    );
    assert_eq!((file.metadata().unwrap().permissions().mode() & 0o777, first.token.len()), (0o600, 64));
    let port = first.url.rsplit(':').next().unwrap();
    assert_contains(
        &env.run_execbro(&["dashboard", "--port", port]).expect_failure(),
        "`execbro dashboard --link` signs you in",
    );
    let stdout = env.run_execbro(&["dashboard", "--link", "--port", port]).expect_success();
    for link in [first.sign_in_link(), stdout.lines().next().unwrap()] {
        let code = json!({"code": link.split_once("#/sign-in/").unwrap().1}).to_string();
        assert_eq!(first.send_raw_request("POST /sign-in", &[], &code).expect_status(200)["token"], first.token);
        first.send_raw_request("POST /sign-in", &[], &code).expect_error(401, "has been used");
    }
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
    let second =
        Server::start_with_command(&env, env.create_command(env!("CARGO_BIN_EXE_execbro-dashboard")).arg("--no-link"));
    assert!(
        second.token == first.token
            && second.startup_output.contains("chmod 600")
            && !second.startup_output.contains("sign-in/")
    );

    for (token, expected_message) in [("x".repeat(31), "shorter than 32"), ("é".repeat(32), "outside ASCII")] {
        let error = env
            .set_variable("EXECBRO_DASHBOARD_TOKEN", &token)
            .run_execbro(&["dashboard", "--port", "0"])
            .expect_failure();
        assert!(error.contains(expected_message) && !error.contains(&token), "{error}");
    }
    let custom_token = "made-up-token-of-thirty-two-characters";
    let mut third = Server::start(env.set_variable("EXECBRO_DASHBOARD_TOKEN", custom_token));
    third.send_request("GET /api/worker").expect_status(401);
    third.token = custom_token.into();
    env.create_repo();
    env.apply_task("a", "env >$LAB/marks/env", json!({}));
    third.send_request("POST /api/worker").expect_status(200);
    env.wait_for_success("a");
    let agent_environment = read_file(env.marker_path("env"));
    assert!(agent_environment.contains("EXECBRO_TASK=a") && !agent_environment.contains(custom_token));
}

#[test]
fn rejects_cross_origin_and_oversized_requests() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"dashboard": {"publicUrl": "mac.example.test"}}));
    assert_contains(
        &env.run_execbro(&["dashboard", "--port", "0"]).expect_failure(),
        "dashboard.publicUrl is \"mac.example.test\"",
    );
    env.update_config(json!({"dashboard": {"publicUrl": "https://mac.example.test"}}));
    let server = Server::start(&env);
    assert!(
        server.startup_output.contains("On your phone: https://mac.example.test/#/sign-in/")
            && server.startup_output.contains('▄')
    );
    let get_status = |route, header| {
        server.send_raw_request(route, &[("Authorization", &server.format_bearer_header()), header], "").status
    };
    for route in ["GET /", "GET /api/health", "GET /api/tasks"] {
        let allowed_headers = [
            ("Host", "localhost:9"),
            ("Host", "MAC.example.test"),
            ("Origin", "https://mac.example.test"),
            ("Origin", &server.url),
        ];
        assert_eq!(allowed_headers.map(|header| get_status(route, header)), [200; 4]);
        let rejected_headers = [
            ("Host", "other.test"),
            ("Host", "localhost.other.test"),
            ("Origin", "null"),
            ("Origin", "http://127.0.0.1:9"),
            ("Origin", "http://mac.example.test"),
        ];
        assert_eq!(rejected_headers.map(|header| get_status(route, header)), [403; 5]);
    }
    assert_contains(
        server.send_request("GET /").headers["content-security-policy"].to_str().unwrap(),
        "default-src 'self'",
    );
    server.send_raw_request("POST /sign-in", &[], &"x".repeat((512 << 10) + 1)).expect_error(413, "512 KiB");
}

#[test]
fn artifacts_require_signature_and_reject_traversal() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo_with(&[], json!({"envFile": env.root.join("shop.env")}));
    write_file(&env.root.join("shop.env"), "API_KEY=planted-secret\n");
    env.apply_task("a", "reach up; await go", json!({}));
    env.wait_for_marker("up");
    let directory = env.home().report("a");
    let private = env.root.join("private/report.md");
    write_file(&private, "private");
    for name in ["a b#?é.html", "swapped.txt", "inner/report.md"] {
        write_file(&directory.join(name), "0123456789");
    }
    write_file(&directory.join("logs/metro.log"), "key planted-secret\n");
    symlink(&private, directory.join("report.md")).unwrap();
    symlink(private.parent().unwrap(), directory.join("linked")).unwrap();
    let server = Server::start(&env);
    let artifacts = server.get_json("/api/tasks/a/artifacts")["artifacts"].as_array().unwrap().clone();
    let url = |path: &str| Some(artifacts.iter().find(|file| file["path"] == path)?["url"].as_str()?.to_owned());
    let fetch = |url: &str, headers: &[(&str, &str)]| server.send_raw_request(&format!("GET {url}"), headers, "");
    assert_eq!([url("report.md"), url("linked/report.md"), url(".owner")], [None, None, None]);
    server.send_request("GET /api/tasks/a/report").expect_status(404);
    assert_eq!(fetch(&url("logs/metro.log").unwrap(), &[]).text, "key $API_KEY\n");

    let page = url("a b#?é.html").unwrap();
    let part = fetch(&page, &[("Range", "bytes=2-4")]);
    assert_eq!(
        (part.status, &*part.text, part.headers["content-range"].to_str().unwrap()),
        (206, "234", "bytes 2-4/10")
    );
    assert!(part.headers["content-security-policy"].to_str().unwrap().starts_with("sandbox; default-src 'none'"));
    assert_eq!(part.headers["x-content-type-options"], "nosniff");
    assert_eq!(fetch(&page, &[("Range", "bytes=10-")]).status, 416);

    let signed_query = page.split_once('?').unwrap().1;
    for other in ["swapped.txt", "../../dashboard-token", "..%2F..%2Fdashboard-token"] {
        fetch(&format!("/api/tasks/a/artifacts/{other}?{signed_query}"), &[]).expect_error(401, "not signed");
    }
    server.send_request("GET /api/tasks/a/artifacts/swapped.txt").expect_error(401, "not signed");
    env.run_shell(&directory, "ln -sf $LAB/private/report.md swapped.txt; rm -r inner; ln -s $LAB/private inner");
    ["swapped.txt", "inner/report.md"]
        .into_iter()
        .for_each(|path| fetch(&url(path).unwrap(), &[]).expect_error(404, "no longer"));
}
