//! Secrets in encoded files, and tokens that no env file has.

use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

/// Split, so that no scanner takes this file for a leak.
const TOKEN: &str = concat!("ghp", "_k9Xw2LmQ7vTz4RbN8cYp1HsDmadeUp012345");

fn start_env() -> TestEnvironment {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    env.start_controller();
    env
}

#[test]
fn a_secret_in_utf16_an_archive_or_git_lfs_stops_the_commit() {
    let env = start_env();
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({}));
    write_file(&repo.path.join(".env"), "DB_PASS=made-up-123\n");
    let script = "iconv -f UTF-8 -t UTF-16 .env >a.strings; tar -czf b.tgz .env
        git archive --add-virtual-file=\"log:$(seq 99; cat .env)\" -o c.zip HEAD
        git lfs install --local; git lfs track '*.bin'; (echo; cat .env) >d.bin";
    env.apply_task("a", script, json!({}));
    let message = env.wait_for_completion("a", Phase::Failed).message;
    assert_contains(&message, "the value of DB_PASS, a credential, in a.strings, b.tgz, c.zip, d.bin.");
}

#[test]
fn a_new_token_of_a_known_format_stops_the_commit_unless_it_is_published_or_allowed() {
    let env = start_env();
    let published_token = TOKEN.replace("012345", "543210");
    let repo = env.create_repo_with(&[("fixture", &published_token)], json!({}));
    env.apply_task("published", "cp fixture copy; echo AKIAIOSFODNN7EXAMPLE >>copy", json!({}));
    env.wait_for_success("published");
    write_file(&env.marker_path("token"), TOKEN);
    env.apply_task("new", "tee config.js <$LAB/marks/token", json!({}));
    let message = env.wait_for_completion("new", Phase::Failed).message;
    assert_contains(&message, "the value of DETECTED_GITHUB_TOKEN, a credential, in config.js.");
    assert!(!env.read_report("new").contains(TOKEN) && !env.run_execbro(&["logs", "new"]).stdout.contains(TOKEN));

    env.apply_resource("Repo", "shop", json!({"path": repo.path, "publicEnv": ["DETECTED_GITHUB_TOKEN"]}));
    env.run_execbro(&["reply", "new", "It is a fixture"]).expect_success();
    env.wait_for_success("new");
}

#[test]
fn a_request_never_shows_the_secret_of_its_reply() {
    let mut env = start_env();
    env.create_repo();
    env.apply_task("a", "cat >$LAB/marks/prompt; touch work", json!({}));
    env.wait_for_success("a");
    env.kill_all_processes();
    env.run_execbro(&["reply", "a", "The password is made-up-99"]).expect_success();
    let list_requests = |env: &TestEnvironment| {
        let text = env.run_execbro(&["get", "requests", "-o", "yaml"]).expect_success();
        assert!(!text.contains("made-up-99"), "{text}");
        text
    };
    assert_contains(&list_requests(&env), "action: reply");
    env.start_controller();
    wait_until("the Request is answered", || list_requests(&env).contains("is [secret:REPLY_1]").then_some(()));
    wait_until("the agent has the reply", || read_file(env.marker_path("prompt")).contains("made-up-99").then_some(()));
}
