//! Compatibility with execbro-runner's commands and state.

use std::process::Stdio;

use execbro_resources::Phase;
use serde_json::{Value, json};

use crate::native_builds::create_expo_env;
use crate::support::*;

fn run_execbro_task(env: &TestEnvironment, arguments: &str) -> Output {
    Output::from_command(
        env.create_command(env!("CARGO_BIN_EXE_execbro-task"))
            .args(arguments.split(' '))
            .current_dir(env.root.join("home/code/shop")),
        "",
    )
}

#[test]
fn legacy_state_is_imported_once_without_loss() {
    let mut env = TestEnvironment::new();
    let repo = env.create_checkout("shop", &[]);
    let home = env.home().root().to_owned();
    let model = env.start_model(json!([Model::call_bash("touch finished.txt"), {"text": "Done."}]));
    let slots = json!([{"id": 1, "platform": "ios", "deviceId": "AAAA"}, {"id": 2, "platform": "android", "deviceId": "Pixel", "enabled": false, "androidConsolePort": 5554}]);
    env.update_config(json!({"slots": slots, "repos": [{"name": "myapp", "path": repo.path}], "notifications": {"macos": false, "slackWebhook": null}, "maxDeviceFreeTask": 3}));
    write_file(&env.root.join("prompt.md"), "Do the old work");
    let id = |name: &str| format!("2026-07-21-101500-{name}");
    for (name, bucket, status, prompt) in [
        ("queued", "inbox", "queued", "prompt.md"),
        ("lost", "inbox", "queued", "gone.md"),
        ("stale", "running", "running", "prompt.md"),
        ("moving", "running", "done", "prompt.md"),
        ("done", "done", "done", "gone.md"),
        ("failed", "failed", "failed", "prompt.md"),
    ] {
        let descriptor = json!({"id": id(name), "promptFile": env.root.join(prompt), "repo": repo.path, "baseBranch": "main", "devices": [{"platform": "ios"}],
            "dependsOn": [], "createdAt": "2026-07-21T10:15:00.000Z", "status": status, "claudeSessionId": "00000000-0000-4000-8000-000000000000", "fromTheFuture": 1});
        write_file(&home.join(format!("queue/{bucket}/{}.json", id(name))), &descriptor.to_string());
    }
    write_file(&home.join("queue/inbox/torn.json"), "{\"id\": \"to");
    write_file(&env.home().transcript(&id("done")), "[10:15] old log\n");
    for name in ["stale", "failed"].map(id) {
        let directory = format!("$EXECBRO_HOME/worktrees/{name}");
        env.run_git(&repo, &format!("worktree add -q -b task/{name} {directory}; echo half >{directory}/half.txt"));
    }
    let checksum_legacy_files =
        |env: &TestEnvironment| env.run_shell(&home, "find queue config.json -type f | sort | xargs cksum");
    let initial_checksums = checksum_legacy_files(&env);

    let mut old_worker = env.create_command("sleep").arg("600").spawn().unwrap();
    write_file(&home.join("worker.pid"), &old_worker.id().to_string());
    assert_contains(&env.run_execbro(&["controller"]).expect_failure(), "execbro-runner's worker is running");
    old_worker.kill().and_then(|()| old_worker.wait()).unwrap();
    env.start_controller();
    for (name, phase) in [
        ("queued", Phase::Succeeded),
        ("lost", Phase::Failed),
        ("stale", Phase::Succeeded),
        ("moving", Phase::Succeeded),
        ("done", Phase::Succeeded),
        ("failed", Phase::Failed),
    ] {
        assert_eq!(
            env.wait_for_completion(&id(name), phase).progress.resolved_spec.is_some(),
            ["queued", "stale"].contains(&name)
        );
    }
    assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{}", id("stale"))), "finished.txt\nhalf.txt");
    assert_eq!(
        env.run_command_line("execbro get repos,slots -o jsonpath='{.items[*].metadata.name} {..enabled}'")
            .expect_success(),
        "myapp slot-01 slot-02 true false"
    );
    let findings = env.run_execbro(&["doctor"]).stdout;
    ["torn.json is not brought over", "did you mean `maxDeviceFreeTasks`?", "each of `slots`"]
        .iter()
        .for_each(|part| assert_contains(&findings, part));
    assert_eq!(env.run_execbro(&["logs", &id("done")]).expect_success(), "[10:15] old log");

    let initial_request_count = model.request_count();
    env.run_execbro(&["delete", &format!("task/{}", id("queued")), "slot/slot-02"]).expect_success();
    env.simulate_reboot();
    env.apply_task("last", "true", json!({"repo": "myapp"}));
    env.wait_for_success("last");
    assert_eq!(
        (
            env.run_execbro(&["get", "tasks,slots", "-o", "name"]).expect_success().lines().count(),
            model.request_count()
        ),
        (7, initial_request_count)
    );
    assert_eq!(checksum_legacy_files(&env), initial_checksums);
    run_execbro_task(&env, &format!("clean {}", id("failed"))).expect_success();
    assert_eq!(env.read_file_at(&repo, &format!("task/{}", id("failed")), "half.txt").unwrap(), "half");
    assert!(!env.home().worktree(&id("failed")).exists());
    env.write_script("execbro-task", "exit 1");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "another execbro is on PATH");
}

mod long {
    use super::*;

    #[test]
    fn runner_readme_commands_succeed_in_order() {
        // The agent evaluates its prompt as a shell script.
        let (env, _hardware, repo) =
            create_expo_env(json!({"agent": TestEnvironment::create_script_agent("eval \"$(cat)\"")}));
        assert_contains(&run_execbro_task(&env, "init").expect_failure(), "init --yes");
        assert_contains(&run_execbro_task(&env, "init --yes").expect_success(), "created");
        assert_contains(
            &run_execbro_task(&env, &format!("devices --disable {}", AVDS[0])).expect_success(),
            "disabled",
        );
        assert_contains(&run_execbro_task(&env, "devices").expect_success(), "(disabled)");
        run_execbro_task(&env, &format!("devices --enable {}", AVDS[0])).expect_success();

        let add = |file: &str, prompt: &str, flags: &str| {
            write_file(&repo.path.join(file), prompt);
            run_execbro_task(&env, format!("add {file} {flags}").trim())
                .expect_success()
                .strip_prefix("Queued ")
                .unwrap()
                .to_owned()
        };
        let descriptor = |id: &str| {
            serde_json::from_str::<Value>(
                run_execbro_task(&env, &format!("show {id}")).expect_success().split("\nLog: ").next().unwrap(),
            )
            .unwrap()
        };
        let script = "echo Look. >$TMPDIR/plan.md; execbro-task verdict $EXECBRO_TASK --proceed --file $TMPDIR/plan.md
        execbro-task provision $EXECBRO_TASK; execbro-task rebuild $EXECBRO_TASK; touch done.txt";
        let first = add("prompts/Pull_to_refresh.md", script, "");
        assert!(regex::Regex::new(r"^\d{4}-\d\d-\d\d-\d{6}-pull-to-refresh$").unwrap().is_match(&first), "{first}");
        assert_contains(&run_execbro_task(&env, "add prompts/Pull_to_refresh.md").expect_failure(), "--force");
        assert_contains(
            &run_execbro_task(&env, "add prompts/Pull_to_refresh.md --force --devices ios,android --device x")
                .expect_failure(),
            "exactly one",
        );
        let flagged = add(
            "prompts/Pull_to_refresh.md",
            "true",
            &format!(
                "--force --devices android --device {} --parallel --force-device --force-rebuild --eager",
                AVDS[0]
            ),
        );
        let output = descriptor(&flagged);
        assert_eq!(output["devices"], json!([{"platform": "android", "deviceId": AVDS[0]}]));
        assert!(
            ["parallel", "forceDevice", "forceRebuild", "eagerDevice"].iter().all(|flag| output[flag] == true)
                && output["baseBranch"] == "main"
        );
        assert_contains(&run_execbro_task(&env, &format!("clean {flagged}")).expect_failure(), "--force");
        run_execbro_task(&env, &format!("clean {flagged} --force")).expect_success();
        let failing = add("prompts/fails.md", "touch half.txt; test -e $LAB/marks/fixed", "--devices ios,android");
        assert_contains(&run_execbro_task(&env, "list").expect_success(), "inbox (2)");

        let mut worker =
            env.create_command(env!("CARGO_BIN_EXE_execbro-worker")).stderr(Stdio::null()).spawn().unwrap();
        let done = env.wait_for_success(&first);
        assert_eq!(
            (done.reason.as_str(), done.proof.unwrap().devices[0].platform.to_string()),
            ("Launched", "ios".into())
        );
        env.wait_for_completion(&failing, Phase::Failed);
        assert_contains(
            &run_execbro_task(&env, "list").expect_success(),
            &format!("running (0)\ndone (1)\n  {first}   Verified"),
        );
        assert_contains(&run_execbro_task(&env, &format!("show {first}")).expect_success(), "**Succeeded** (Verified)");
        assert_contains(
            &run_execbro_task(&env, &format!("report {first} --from filmstrip")).expect_success(),
            "**Succeeded**",
        );
        assert_contains(&run_execbro_task(&env, "templates --refresh").expect_success(), "agent-preamble.md");

        assert_contains(&run_execbro_task(&env, &format!("retry {first}")).expect_failure(), "has not failed");
        env.create_marker("fixed");
        let rerun = run_execbro_task(&env, &format!("retry {failing}")).expect_success().replace("Queued ", "");
        env.wait_for_success(&rerun);
        assert_eq!(descriptor(&rerun)["retryOf"], failing);
        assert!(
            !env.home().report(&failing).exists() && run_execbro_task(&env, &format!("show {failing}")).code == Some(1)
        );
        let running = add("prompts/slow.md", "touch slow.txt; reach slow; await never", "");
        env.wait_for_marker("slow");
        run_execbro_task(&env, "clean").expect_failure();
        ["--all-done", "--all-failed", "--all-running"]
            .iter()
            .for_each(|flag| drop(run_execbro_task(&env, &format!("clean {flag}")).expect_success()));
        wait_until("all are gone", || {
            (run_execbro_task(&env, "list").expect_success() == "inbox (0)\nrunning (0)\ndone (0)\nfailed (0)")
                .then_some(())
        });
        for (id, file) in [(&first, "done.txt"), (&failing, "half.txt"), (&running, "slow.txt")] {
            assert!(env.read_file_at(&repo, &format!("task/{id}"), file).is_some(), "{id}");
        }
        worker.kill().and_then(|()| worker.wait()).unwrap();
    }
}
