//! State directories of previous versions, as recorded by tests/fixtures/record-state.

use execbro_disk::Lock;
use execbro_drivers::tree;
use execbro_resources::Phase;
use serde_json::{Value, json};

use crate::support::*;

const RECORDED_ROOT: &str = "/tmp/recorded-machine";

/// `actual` may have additional fields, and must contain every field of `recorded`.
fn assert_json_contains(actual: &Value, recorded: &Value, path: &str) {
    match recorded {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, old)| assert_json_contains(&actual[name], old, &format!("{path}.{name}")))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, old)| assert_json_contains(&actual[index], old, &format!("{path}[{index}]"))),
        _ => assert_eq!(actual, recorded, "{path}"),
    }
}

#[test]
fn recorded_state_directories_remain_compatible() {
    let versions = tree::list_children(&project_path("tests/fixtures/states"));
    assert!(!versions.is_empty());
    for version in versions {
        let mut env = TestEnvironment::new();
        let home = env.root.join("home");
        let script = format!(
            r#"cp -R state/. "$EXECBRO_HOME"; git init -q ~/shop; git -C ~/shop fast-import --quiet <shop.git-export
            git -C ~/shop checkout -q main; grep -rl {RECORDED_ROOT} "$EXECBRO_HOME" | xargs perl -pi -e "s|{RECORDED_ROOT}|$HOME|g""#
        );
        env.run_shell(&version, &script);
        let recorded = read_file(version.join("objects.json")).replace(RECORDED_ROOT, home.to_str().unwrap());
        let actual = env.run_execbro(&["get", "repos,deviceslots,tasks,requests", "-o", "json"]).expect_success();
        assert_json_contains(&serde_json::from_str(&actual).unwrap(), &serde_json::from_str(&recorded).unwrap(), "");

        let repo = Repo { path: home.join("shop") };
        let initial_status = env.get_status("by-hand");
        env.start_controller();
        assert_contains(&env.run_execbro(&["report", "broken"]).expect_success(), "test ! -e broken");
        env.wait_for_completion("broken", Phase::Failed);
        for line in [&["approve", "gated"][..], &["resume", "suspended"]] {
            env.run_execbro(line).expect_success();
            env.wait_for_success(line[1]);
        }
        env.run_execbro(&["reply", "done", "And again"]).expect_success();
        assert_eq!(env.wait_for_success("done").turns.len(), 2);
        assert_eq!(env.read_file_at(&repo, "task/done", "done").unwrap(), "work\nwork\nwork");
        assert_eq!(env.read_file_at(&repo, "task/suspended", "done").unwrap(), "work\nwork");
        assert_eq!(env.get_status("by-hand"), initial_status);
    }
}

#[test]
fn interrupted_tasks_resume_after_upgrade() {
    let archives = tree::list_children(&project_path("tests/fixtures/interrupted-states"));
    assert!(!archives.is_empty());
    for archive in archives {
        let mut env = TestEnvironment::new();
        let home = env.root.join("home");
        let script = format!(
            r#"tar -xzf '{}'; grep -rlI {RECORDED_ROOT} . | xargs perl -pi -e "s|{RECORDED_ROOT}|$HOME|g"; touch continue"#,
            archive.display()
        );
        env.run_shell(&home, &script);
        env.update_config(json!({"maxDeviceFreeTasks": 5}));
        let repo = Repo { path: home.join("shop") };
        let proof_status = env.get_status("in-proof");
        // This lock simulates a supervisor that outlived the upgrade.
        let agent_runs = env.home().runs().join(env.client.get_task("in-agent").unwrap().metadata.uid);
        let agent_run = tree::list_children(&agent_runs).pop().unwrap();
        let supervisor_lock = Lock::acquire(&agent_run.join("lock")).unwrap();

        env.start_controller();
        wait_until("Metro is started again", || home.join("reached-in-proof").exists().then_some(()));
        let status = env.wait_for_reason("in-proof", "Proving");
        assert_eq!((status.commit, status.devices), (proof_status.commit, proof_status.devices));
        // The recorded app's Metro never becomes ready, so the other Tasks must end without a device.
        env.run_execbro(&["patch", "deviceslot", "browser", "--type=merge", "-p", r#"{"spec": {"enabled": false}}"#])
            .expect_success();

        env.run_execbro(&["resume", "paused"]).expect_success();
        for (task, expected) in [("in-checks", "work"), ("in-delivery", "work"), ("paused", "work\nwork")] {
            env.wait_for_success(task);
            assert_eq!(env.read_file_at(&repo, &format!("task/{task}"), task).unwrap(), expected);
        }
        assert_eq!(env.run_shell(&home, "git -C remote.git show task/in-delivery:in-delivery"), "work");

        assert_eq!(tree::list_children(&agent_runs), std::slice::from_ref(&agent_run));
        assert!(!agent_run.join("stop").exists());
        drop(supervisor_lock);
        env.wait_for_success("in-agent");
        assert_eq!(env.read_file_at(&repo, "task/in-agent", "in-agent").unwrap(), "work\nwork");
    }
}
