//! The routes that a review uses.

use execbro_resources::Phase;
use serde_json::{Value, json};

use super::api::extract_field;
use super::server::Server;
use crate::support::*;

fn join_rows(file_diff: &Value) -> String {
    let join_tokens = |row: &Value| extract_field(&row["tokens"], "text").concat();
    Vec::from_iter(file_diff["rows"].as_array().unwrap().iter().map(join_tokens)).join("\n")
}

#[test]
fn large_diff_lists_and_opens_every_file() {
    let env = TestEnvironment::with_running_controller();
    let files = [(".gitignore", ".env\n"), ("old.txt", "one\ntwo\n"), ("z.txt", "key planted-secret-1\n")];
    let repo = env.create_repo_with(&files, json!({}));
    write_file(&repo.path.join(".env"), "API_KEY=planted-secret-1\n");
    let script = "seq -f '%0900g' 2500 >data.txt; git mv old.txt 'néw *.txt'; echo last >>z.txt";
    env.apply_task("a", script, json!({}));
    let commit = env.wait_for_success("a").commit.unwrap();
    let server = Server::start(&env);
    let diff = server.get_json("/api/tasks/a/diff");
    assert_eq!(extract_field(&diff["files"], "path"), ["data.txt", "néw *.txt", "z.txt"]);
    assert_eq!(json!([diff["truncated"], diff["added"], diff["removed"]]), json!([true, 2501, 0]));
    let get_file = |query: &str| server.send_request(&format!("GET /api/tasks/a/diff/file?{query}"));
    assert_eq!(join_rows(&get_file("path=z.txt").expect_status(200)), "key [redacted: the value of API_KEY]\nlast");
    assert!(join_rows(&get_file("path=data.txt&offset=2499").expect_status(200)).ends_with("02500"));
    get_file("path=README.md").expect_error(404, "has no file");
    get_file("path=z.txt&commit=0000000").expect_error(409, "newer commit");

    assert_eq!(server.get_json(&format!("/api/tasks/a/diff?since={commit:.8}"))["files"], json!([]));
    for since in ["main", "0000000", "--output=x", "abc"] {
        server.send_request(&format!("GET /api/tasks/a/diff?since={since}")).expect_error(400, "has no commit");
    }
    let send_comment = |comment| server.send_json("POST /api/tasks/a/reply", json!({"comments": [comment]}));
    send_comment(json!({"path": "z.txt", "line": 3, "text": "x"})).expect_error(400, "z.txt has no line 3");
    send_comment(json!({"path": "../z.txt", "line": 1, "text": "x"})).expect_error(400, "has no file");
    send_comment(json!({"path": "z.txt", "line": 1, "revision": "main", "text": "x"})).expect_error(400, "revision");
}

#[test]
fn diff_since_rebased_commit_has_only_conflict_resolution() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[("limit.txt", "10\n")], json!({}));
    let script = "if grep -q '<<<' limit.txt; then echo 30 >limit.txt; else echo 25 >limit.txt; touch new.txt; fi";
    env.apply_task("a", script, json!({"review": ["delivery"], "delivery": "direct"}));
    let approved = env.wait_for_reason("a", "WorkReady").commit.unwrap();
    env.run_shell(&repo.path, "echo 15 >limit.txt; echo more >>README.md; git commit -qam Fifteen");
    env.approve("a");
    wait_until("it asks again", || env.get_status("a").approval.filter(|approval| approval.hash != approved));
    let server = Server::start(&env);
    assert_eq!(server.get_json("/api/tasks/a")["lastReview"], json!({"commit": approved, "approved": true}));
    let diff = server.get_json(&format!("/api/tasks/a/diff?since={approved}"));
    assert_eq!(extract_field(&diff["files"], "path"), ["limit.txt"]);
    assert_contains(diff["diff"].as_str().unwrap(), "\n+30");
    assert_contains(diff["rebase"]["commits"][0].as_str().unwrap(), "Fifteen");
}

#[test]
fn pending_requests_are_listed_sent_once_and_withdrawn() {
    let mut env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.apply_task("a", "cat >>work.txt", json!({"review": ["delivery"]}));
    let hash = env.wait_for_reason("a", "WorkReady").approval.unwrap().hash;
    env.kill_controller();
    let server = Server::start(&env);
    let approve = || server.send_json("POST /api/tasks/a/approve", json!({"hash": hash}));
    let reject = || {
        let headers = [("Authorization", &*server.format_bearer_header()), ("Idempotency-Key", "one")];
        server.send_raw_request("POST /api/tasks/a/reject", &headers, &json!({"hash": hash, "text": "No"}).to_string())
    };
    let withdraw = |response: &Value| {
        server.send_request(&format!("DELETE /api/requests/{}", response["request"].as_str().unwrap()))
    };
    let approval = approve().expect_status(202);
    assert_eq!(approve().expect_status(202), approval);
    reject().expect_error(409, "pending request to approve");
    assert_eq!(extract_field(&server.get_json("/api/tasks/a")["pendingRequests"], "action"), ["approve"]);
    withdraw(&approval).expect_status(200);
    withdraw(&approval).expect_error(404, "no request");
    let rejection = reject().expect_status(202);

    env.start_controller();
    wait_until("it asks again", || env.get_status("a").approval.filter(|approval| approval.hash != hash));
    assert_eq!(reject().expect_status(200)["request"], rejection["request"]);
    withdraw(&rejection).expect_error(409, "already handled");
    assert_eq!(env.get_status("a").turns.len(), 1);
}

#[test]
fn long_plan_of_command_agent_is_complete_or_marked() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    for (name, step_count) in [("long", 2_000), ("huge", 20_000)] {
        env.apply_task(name, &format!("seq -f 'Step %g' {step_count}"), json!({"review": ["plan"]}));
    }
    let plan = env.wait_for_reason("long", "PlanReady").plan.unwrap();
    assert!(plan.starts_with("Step 1\n") && plan.ends_with("Step 2000"), "{plan:.100}");
    let plan = env.wait_for_reason("huge", "PlanReady").plan.unwrap();
    assert!(plan.starts_with("(The start is omitted") && plan.ends_with("Step 20000"), "{plan:.100}");
}

#[test]
fn reply_restarts_a_controller_that_exited_when_idle() {
    let env = TestEnvironment::new();
    env.create_repo();
    env.apply_task("a", "echo $$ >>work", json!({}));
    env.run_execbro(&["controller", "--on-demand"]).expect_success();
    let server = Server::start(&env);
    assert_eq!(server.send_json("POST /api/tasks/a/reply", json!({"text": "Again"})).status, 200);
    wait_until("the agent has run again", || (env.count_agent_runs("a") == 2).then_some(()));
}

#[test]
fn unterminated_output_is_shown_without_start_of_secret() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({}));
    write_file(&repo.path.join(".env"), "API_KEY=planted-secret-1\n");
    env.apply_task("a", "printf 'key planted-secret-1, again planted-sec'; reach up; await never", json!({}));
    env.wait_for_marker("up");
    let activity = Server::start(&env).get_json("/api/tasks/a/activity");
    assert_eq!(activity["provisional"], json!([{"kind": "printed", "text": "key $API_KEY, again "}]));
}

mod long {
    use super::*;

    #[test]
    fn recordings_have_their_commit_and_result() {
        let mut env = TestEnvironment::new();
        env.update_config(json!({"maxFixRounds": 0}));
        env.create_example_repo(json!({"verify": "required"}));
        env.enable_recordings();
        env.start_controller();
        let break_app = "echo 'throw new Error(\"broken\");' >>src/theme.ts";
        let script = format!("if grep -q Break; then {break_app}; else {}; fi", set_accent_color_script("#b4441f"));
        env.apply_task("a", &script, json!({}));
        let first_commit = env.wait_for_success("a").commit;
        env.run_execbro(&["reply", "a", "Break it"]).expect_success();
        let second_commit = env.wait_for_completion("a", Phase::Failed).commit;
        let detail = Server::start(&env).get_json("/api/tasks/a");
        let recordings = detail["recordings"].as_array().unwrap().iter().filter(|recording| recording["proof"] == true);
        let mut actual = Vec::from_iter(recordings.map(|it| json!([it["commit"], it["result"], it["current"]])));
        actual.dedup();
        assert_eq!(actual, [json!([second_commit, "failed", true]), json!([first_commit, "passed", false])]);
    }

    #[test]
    fn hanging_device_tool_does_not_hide_other_devices() {
        let env = TestEnvironment::new();
        env.write_script("xcrun", "exec sleep 600");
        let response = Server::start(&env).get_json("/api/devices/discovered");
        assert_eq!(extract_field(&response["devices"], "platform"), ["web"]);
        assert_contains(extract_field(&response["errors"], "message")[0], "did not respond");
    }
}
