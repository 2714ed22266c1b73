//! Remotes, forges and registries that are down, and git commands that never return.

use std::sync::atomic::{AtomicUsize, Ordering};

use execbro_resources::Phase;
use serde_json::json;
use tiny_http::{Header, Method, Response, Server};

use super::{EDIT_README, start_env};
use crate::support::*;

#[test]
fn an_outage_in_a_fetch_a_push_or_gh_is_waited_out() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"delivery": "pullRequest"}));
    let forge = Forge::start_github(&mut env, &repo);
    let fail_once = |subcommand: &str, message: &str| {
        format!(
            "case $* in *{subcommand}*) ! mkdir $LAB/marks/{subcommand} 2>/dev/null || {{ echo '{message}' >&2; exit 1; }};; esac\n"
        )
    };
    let ssh = [
        "echo \"$*\" >>$LAB/marks/ssh\n".to_owned(),
        fail_once("upload-pack", "ssh: Could not resolve hostname github.com: Temporary failure in name resolution"),
        fail_once("receive-pack", "ssh: connect to host github.com port 22: Network is unreachable"),
        read_file(env.root.join("bin/ssh")),
    ];
    env.write_script("ssh", &ssh.concat());
    env.write_script("gh", &(fail_once("create", "HTTP 502: Bad Gateway") + &read_file(env.root.join("bin/gh"))));
    env.update_config(json!({"retryProvisioner": 0}));
    env.start_controller();
    env.apply_task("a", EDIT_README, json!({}));
    env.wait_for_success("a");
    assert_eq!(forge.list_pull_requests().len(), 1);
    assert!(["upload-pack", "receive-pack", "create"].iter().all(|name| env.marker_path(name).exists()));
    assert_contains(&env.run_execbro(&["events"]).expect_success(), "NetworkUnavailable");
    assert!(read_file(env.marker_path("ssh")).lines().all(|line| line.contains("ServerAliveInterval=15")));
}

#[test]
fn an_install_waits_for_a_registry_that_is_down() {
    let registry = RecordingServer::start(|_, _| (503, json!({})));
    let env = start_env();
    let npmrc = format!("registry={}\nfetch-retries=0\n", registry.url);
    env.create_repo_with(
        &[("package.json", r#"{"dependencies": {"left-pad": "1.3.0"}}"#), (".npmrc", &npmrc)],
        json!({}),
    );
    env.apply_task("a", EDIT_README, json!({}));
    assert_contains(&env.wait_for_reason("a", "NetworkUnavailable").message, "E503");
}

#[test]
fn a_missing_forge_login_is_reported_before_the_agent_starts_and_by_doctor() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"delivery": "pullRequest"}));
    Forge::start_github(&mut env, &repo);
    env.set_variable("GH_TOKEN", "").start_controller();
    env.apply_task("a", EDIT_README, json!({}));
    assert_contains(&env.wait_for_reason("a", "RepoUnusable").message, "gh auth login");
    assert_eq!(env.count_agent_runs("a"), 0);
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "gh auth status");
}

#[test]
fn gitlabs_retry_after_is_obeyed_and_a_renamed_project_is_followed() {
    static REQUEST_COUNT: AtomicUsize = AtomicUsize::new(0);
    let server = Server::http("127.0.0.1:0").unwrap();
    let base_url = format!("http://{}", server.server_addr());
    let location = format!("Location: {base_url}/api/v4/projects/7");
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let is_get = *request.method() == Method::Get;
            let is_old_path = request.url().starts_with("/api/v4/projects/team%2Fshop");
            let (status, header, body) = match request.url().starts_with("/api/v4/projects/7/merge_requests") {
                _ if REQUEST_COUNT.fetch_add(1, Ordering::Relaxed) == 0 => (429, "Retry-After: 3", "{}"),
                true if is_get => (200, "Server: test", "[]"),
                true => (201, "Server: test", r#"{"web_url": "https://gitlab.test/team/store/-/merge_requests/1"}"#),
                false if is_old_path && is_get => (301, location.as_str(), "{}"),
                false => (405, "Server: test", "{}"),
            };
            let response = Response::from_string(body).with_status_code(status);
            let _ = request.respond(response.with_header(header.parse::<Header>().unwrap()));
        }
    });
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"delivery": "pullRequest"}));
    Forge::start_gitlab(&mut env, &repo);
    env.update_config(json!({"retryProvisioner": 0}));
    env.set_variable("GITLAB_BASE_URL", base_url).start_controller();
    let applied_at = jiff::Timestamp::now();
    env.apply_task("a", EDIT_README, json!({}));
    let retry_at = env.wait_for_reason("a", "NetworkUnavailable").progress.backoff.unwrap().retry_at;
    assert!(applied_at.duration_until(retry_at).as_secs() >= 3);
    assert_contains(&env.wait_for_success("a").delivery_url.unwrap(), "/team/store/");
}

/// Starts a Task that fails, and whose save then hangs in a clean filter.
fn start_hanging_save(spec: serde_json::Value) -> TestEnvironment {
    let env = start_env();
    let repo = env.create_repo_with(&[(".gitattributes", "*.txt filter=hang\n")], json!({}));
    env.run_git(&repo, "config filter.hang.clean 'echo $$ >$LAB/marks/hanging; exec sleep 1000'");
    env.apply_task("a", "echo work >work.txt; exit 1", spec);
    env.wait_for_marker("hanging");
    env
}

#[test]
fn cancel_ends_a_save_that_hangs_and_retains_the_worktree() {
    let env = start_hanging_save(json!({}));
    env.run_execbro(&["cancel", "a"]).expect_success();
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_contains(&status.warnings.concat(), "could not be saved");
    assert_eq!(read_file(status.worktree.unwrap().join("work.txt")), "work\n");
}

mod long {
    use super::*;

    #[test]
    fn a_save_that_hangs_times_out_and_the_task_can_be_deleted() {
        let env = start_hanging_save(json!({"timeout": "30s"}));
        let status = env.wait_for_completion("a", Phase::Failed);
        assert_contains(&status.warnings.concat(), "exceeded its timeout of 30 s");
        env.run_execbro(&["delete", "task", "a"]).expect_success();
        wait_until("the Task is deleted", || env.client.get_task("a").is_err().then_some(()));
        assert_eq!(read_file(status.worktree.unwrap().join("work.txt")), "work\n");
        assert!(env.list_processes().iter().all(|process| !process.command.contains("sleep 1000")));
    }
}
