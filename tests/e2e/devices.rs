//! Real Metro and real Chromium: claiming, drift and the proof.

use std::net::TcpListener;

use execbro_drivers::tree;
use execbro_resources::{ConditionType, DeviceSlotSpec, DeviceState, Phase};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn broken_app_is_not_verified() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 1}));
    env.create_example_repo(json!({"verify": "required"}));
    env.start_controller();
    let script = "cat >$LAB/marks/told; git checkout main -- index.ts
        if grep -q 'does not build' $LAB/marks/told; then echo 'setTimeout(() => { throw new Error(\"no till\"); }, 1500);' >>index.ts; else echo 'let = = ;' >>index.ts; fi";
    env.apply_task("a", script, json!({}));
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_contains(&read_file(env.marker_path("told")), "index.ts");
    assert_contains(&status.message, "Error: no till");
    assert!(!status.conditions.is_true(ConditionType::Verified) && status.proof.is_none());
    env.assert_no_leaked_resources();
}

#[test]
fn keep_booted_browser_runs_until_slot_deletion() {
    let env = TestEnvironment::with_running_controller();
    env.apply_resource("DeviceSlot", "browser", json!({"platform": "web", "keepBooted": true}));
    env.run_execbro(&["wait", "slot/browser", "--for=jsonpath={.status.state}=Booted", "--timeout=2m"])
        .expect_success();
    env.run_execbro(&["delete", "deviceslot", "browser"]).expect_success();
    env.assert_no_leaked_resources();
}

mod long {
    use super::*;

    #[test]
    fn unresponsive_app_triggers_fix_round() {
        let mut env = TestEnvironment::new();
        env.create_example_repo(json!({"verify": "required"}));
        env.start_controller();
        let freeze = "echo 'setTimeout(() => { for (;;); }, 300);' >>index.ts";
        env.apply_task(
            "a",
            &format!(
                "if grep -q 'stopped responding'; then git checkout main -- index.ts; {}; else {freeze}; fi",
                set_accent_color_script("#654321")
            ),
            json!({}),
        );
        assert_eq!(get_verified_color(&env.wait_for_success("a")), "#654321");
    }

    #[test]
    fn provisioning_does_not_count_as_stall() {
        let mut env = TestEnvironment::new();
        let browser = execbro_drivers::web::find_browser(None).unwrap();
        env.write_script("slow-browser", &format!("sleep 15; exec '{}' \"$@\"", browser.display()));
        env.update_config(json!({"stuckTimeoutMinutes": 0.2, "browserPath": env.root.join("bin/slow-browser")}));
        env.create_example_repo(json!({}));
        env.start_controller();
        env.apply_task("a", "execbro provision", json!({}));
        env.wait_for_success("a");
        assert_eq!(env.count_agent_runs("a"), 1);
    }

    #[test]
    fn usage_limit_releases_devices() {
        let mut env = TestEnvironment::new();
        let model = env.start_model(json!([{"tool": "mcp__execbro__provision", "input": {}}, {"text": "Done."}]));
        model.fail_from_turn(
            1,
            crate::agent_failures::create_usage_limit_error(Timestamp::now() + SignedDuration::from_hours(3)),
        );
        env.create_example_repo(json!({}));
        env.start_controller();
        env.apply_claude_task("a", json!({}));
        assert!(env.wait_for_reason("a", "UsageLimit").progress.app_has_run);
        let is_off =
            || env.client.store.find::<DeviceSlotSpec>("browser").unwrap().unwrap().status.state == DeviceState::Off;
        wait_until("everything is given back", || {
            (env.read_grants().is_empty() && env.get_status("a").metro_port.is_none() && is_off()).then_some(())
        });
        assert!(env.marker_path("awake").exists());
    }

    #[test]
    fn repeated_provision_is_idempotent() {
        let mut env = TestEnvironment::new();
        env.create_example_repo(json!({}));
        env.apply_resource("DeviceSlot", "second", json!({"platform": "web"}));
        env.start_controller();
        let script =
            "execbro provision & await claimed; kill -9 $!; execbro provision & execbro provision; reach up; await go";
        env.apply_task("repeats", script, json!({}));
        env.wait_for_reason("repeats", "StartingApp");
        env.create_marker("claimed");
        env.wait_for_marker("up");
        assert_eq!(env.get_status("repeats").devices.len(), 1);
        assert_eq!(read_file(env.home().task_log("repeats", "metro")).matches("Waiting on").count(), 1);

        env.apply_task(
            "leaves",
            &format!("{}; execbro provision & await asked", set_accent_color_script("#445566")),
            json!({}),
        );
        env.wait_for_reason("leaves", "WaitingForDevice");
        env.create_marker("asked");
        let waiting_status = wait_until("its proof waits", || {
            Some(env.get_status("leaves"))
                .filter(|status| status.phase == Phase::Finishing && status.reason.as_str() == "WaitingForDevice")
        });
        assert!(!waiting_status.conditions.is_true(ConditionType::Verified));
        env.create_marker("go");
        assert_eq!(get_verified_color(&env.wait_for_success("leaves")), "#445566");
        env.assert_no_leaked_resources();
    }

    #[test]
    fn metro_and_browser_restart_on_same_port() {
        let mut env = TestEnvironment::new();
        let foreign_listener = TcpListener::bind(("127.0.0.1", env.first_port)).unwrap();
        foreign_listener.set_nonblocking(true).unwrap();
        env.create_example_repo(json!({}));
        env.start_controller();
        env.apply_task(
            "a",
            &format!("execbro provision; reach up; await go; {}", set_accent_color_script("#112233")),
            json!({}),
        );
        env.wait_for_marker("up");
        for run in tree::list_children(&env.home().runs()).iter().flat_map(|owner| tree::list_children(owner)) {
            assert!(
                !read_file(run.join("run.json")).replace(' ', "").contains("\"timeout\":null"),
                "{}",
                run.display()
            );
        }
        for run in ["-metro", "-browser"] {
            let launch = env.get_status("a").progress.state.app().unwrap().completed_launch.clone();
            let supervisor = Some(env.find_supervisor(run));
            env.send_signal(
                env.list_processes()
                    .iter()
                    .filter(|process| process.parent == supervisor)
                    .map(|process| process.pid)
                    .min()
                    .unwrap(),
                Signal::KILL,
            );
            let status = wait_until("the app is up again", || {
                Some(env.get_status("a")).filter(|status| {
                    status
                        .progress
                        .state
                        .app()
                        .is_some_and(|app| app.completed_launch.is_some() && app.completed_launch != launch)
                })
            });
            assert!(status.conditions.is_true(ConditionType::DevicesReady));
            assert_eq!(status.metro_port, Some(env.first_port + 1));
        }
        let tabs = env.list_processes().into_iter().filter(|process| process.command.contains("--type=renderer"));
        tabs.for_each(|tab| env.send_signal(tab.pid, Signal::KILL));
        env.create_marker("go");
        assert_eq!(get_verified_color(&env.wait_for_success("a")), "#112233");
        assert_eq!(foreign_listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
        drop(foreign_listener);
        env.assert_no_leaked_resources();
    }

    #[test]
    fn parallel_tasks_load_isolated_bundles() {
        let mut env = TestEnvironment::new();
        env.create_example_repo(json!({}));
        env.apply_resource("DeviceSlot", "second", json!({"platform": "web"}));
        env.start_controller();
        let cases = [("a", "b", "#aa0000"), ("b", "a", "#0000bb")];
        for (name, other, color) in cases {
            env.apply_task(
                name,
                &format!("{}; execbro provision; reach {name}; await {other}", set_accent_color_script(color)),
                json!({"parallel": true}),
            );
        }
        for (name, _, color) in cases {
            assert_eq!(get_verified_color(&env.wait_for_success(name)), color);
        }
        env.assert_no_leaked_resources();
        let versions = tree::list_children(&tree::list_children(&env.home().metro_caches())[0].join("compiled"));
        let compiled = tree::list_children(&versions[0]);
        assert!(compiled.len() > 500, "Node has kept {} of Metro's files", compiled.len());
    }

    #[test]
    fn task_continues_without_unavailable_device() {
        let mut env = TestEnvironment::new();
        env.update_config(json!({"deferredProvisionWaitSec": 1}));
        env.create_example_repo(json!({}));
        env.start_controller();
        env.apply_task(
            "holder",
            "test -e $EXECBRO_HOME/reports/holder/latest-browser.png; reach up; await die; kill -ABRT $$",
            json!({"eager": true}),
        );
        env.wait_for_marker("up");
        let provision_script = "touch work; execbro provision 2>&1 || true";
        env.apply_task("gives-up", provision_script, json!({}));
        env.apply_task("no-slot", provision_script, json!({"devices": [{"platform": "ios"}]}));
        assert_contains(
            &env.wait_for_success("gives-up").message,
            "not proved on a running app. No device came free in 1 s",
        );
        assert_contains(&env.wait_for_success("no-slot").agent_summary.unwrap(), "No usable DeviceSlot for ios");

        env.apply_task("next", "touch work", json!({"eager": true}));
        assert_eq!(env.wait_for_reason("next", "WaitingForDevice").phase, Phase::Queued);
        env.create_marker("die");
        env.wait_for_completion("holder", Phase::Failed);
        assert_eq!(get_verified_color(&env.wait_for_success("next")), "#0b6e4f");
        env.assert_no_leaked_resources();
    }
}
