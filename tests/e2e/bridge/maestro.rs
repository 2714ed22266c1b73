//! Maestro flows on a running app: `execbro replay`, and an agent's Maestro commands.

use std::path::Path;

use serde_json::json;

use crate::support::*;

const COUNT_FLOW: &str = r#"appId: shop
---
- tapOn: {text: Add, index: 1}
- repeat: {times: 3, commands: [tapOn: Add]}
- assertVisible: {id: total, text: 116 items}
- assertNotVisible: 6 items
- assertNotVisible: items
"#;

const INPUT_FLOW: &str = r#"appId: shop
---
- tapOn: Your name
- inputText: Annxx
- eraseText: 2
- pressKey: Enter
- tapOn: {id: digit}
- inputText: 42
- hideKeyboard
- assertVisible: Name Ann, code 42, status sent.*
- assertNotVisible: Checkout
- scrollUntilVisible: {element: Checkout}
- tapOn: Checkout
- assertVisible: .*status paid.*
"#;

/// Makes the fixture the app of the checkout `app`, with its subflows in `.maestro/shared`.
fn write_fixture(app: &Path, entry_file: &str, registration: &str) {
    write_file(&app.join("Shop.js"), &read_file(project_path("tests/e2e/bridge/fixture/maestro.js")));
    write_file(&app.join(entry_file), &format!("import Shop from './Shop';\n{registration}\n"));
    write_file(&app.join(".maestro/shared/count.yaml"), COUNT_FLOW);
    write_file(&app.join(".maestro/shared/input.yaml"), INPUT_FLOW);
}

#[test]
fn replay_runs_a_maestro_workspace() {
    let mut env = TestEnvironment::new();
    let app = env.create_app_checkout("examples/app").path;
    write_fixture(&app, "index.ts", "require('expo').registerRootComponent(Shop);");
    let main_flow = "\
- launchApp
- runFlow: ../shared/count.yaml
- copyTextFrom: {id: total}
- takeScreenshot: {path: ../../count, cropOn: {id: total}}
- killApp
- openLink: shop://orders/${ORDER}
- assertVisible: ${maestro.copiedText}
- assertVisible: .*path /orders/7
- launchApp: {clearState: true}
- pressKey: Home
- assertNotVisible: 110 items
- launchApp: {stopApp: false}
- assertVisible: 110 items
- tapOn: Untitled
- inputText: Trip
- assertVisible: {id: title, text: Trip}
- runFlow: ../shared/input.yaml
";
    for (name, commands) in [
        ("a-main", main_flow),
        ("b-false", "- extendedWaitUntil: {visible: Checkout, timeout: 100}"),
        ("c-throws", "- tapOn: {text: Break, optional: true}"),
        (
            "e-relaunch",
            "- launchApp\n- copyTextFrom: {id: launch}\n- launchApp\n- assertNotVisible: ${maestro.copiedText}",
        ),
        ("d-native", "- tapOn: Add\n- pressKey: Lock"),
    ] {
        write_file(&app.join(format!(".maestro/flows/{name}.yaml")), &format!("appId: shop\n---\n{commands}"));
    }
    let mut metro = env.start_metro(&app, &[]);
    let mut command = env.create_execbro_command();
    command.current_dir(&app).args([
        "replay",
        ".maestro",
        "--web",
        "-e",
        "ORDER=7",
        "--port",
        &env.first_port.to_string(),
    ]);
    let output = Output::from_command(&mut command, "");
    for part in [
        "The flow a-main passes on browser.",
        "The flow e-relaunch passes on browser.",
        "The flow b-false failed at step 1 (.maestro/flows/b-false.yaml:3), extendedWaitUntil",
        "\"Checkout\" is scrolled out of view",
        "status.join is not a function",
        "The flow d-native is not run, because execbro does not support:\n  .maestro/flows/d-native.yaml:4: `pressKey: lock` on web",
    ] {
        assert_contains(&output.stdout, part);
    }
    assert_contains(&output.expect_failure(), "2 of 5 flows passed");
    assert!(app.join("screenshots/a-main/01-count.png").exists());
    env.kill_all_processes();
    metro.wait().unwrap();
}

mod long {
    use super::*;

    #[test]
    fn agent_flow_runs_maestro_commands_on_devices() {
        let mut env = TestEnvironment::new();
        let hardware = env.install_fake_hardware();
        let repo = env.create_app_checkout("tests/bare-app");
        write_fixture(
            &repo.path,
            "index.js",
            "require('react-native').AppRegistry.registerComponent('Bare', () => Shop);",
        );
        env.run_shell(&repo.path, "git add -A; git commit -qm shop");
        env.warm_cache_for("tests/bare-app");
        env.update_config(
            json!({"maxFixRounds": 0, "shutdownDeviceAfterTask": true, "readinessTimeouts": {"metroReadySec": 200}}),
        );
        env.apply_resource("Repo", "shop", json!({"path": repo.path}));
        env.start_controller();
        let steps = json!([
            {"runFlow": ".maestro/shared/count.yaml"},
            {"pressKey": "Home"}, {"launchApp": {"stopApp": false}}, {"expect": "116 items"},
            "launchApp", {"assertVisible": "110 items"},
            "clearState", {"assertNotVisible": "110 items"}, "launchApp",
            {"longPressOn": "Hold"}, {"assertVisible": {"text": "Hold", "selected": true}},
            {"runFlow": ".maestro/shared/input.yaml"},
            {"takeScreenshot": "paid"}, {"expect": "total"},
        ]);
        for (platform, device_id) in [("ios", IPHONE), ("android", AVD)] {
            env.apply_resource("DeviceSlot", platform, json!({"platform": platform, "deviceId": device_id}));
            let script = format!(
                "touch work; execbro provision; execbro tool submit_flow '{}' >$LAB/marks/{platform} 2>&1; reach {platform}-done",
                json!({"name": "shop", "steps": steps})
            );
            env.apply_task(platform, &script, json!({"devices": [{"platform": platform}]}));
            wait_until("the flow has run", || env.marker_path(&format!("{platform}-done")).exists().then_some(()));
            assert_contains(&read_file(env.marker_path(platform)), "The flow shop passes");
            let stored_flow = env.wait_for_success(platform).proof.unwrap().flows.remove(0).file;
            assert_contains(&read_file(stored_flow.with_extension("yaml")), "- assertVisible:\n    id: total");
        }
        hardware.assert_no_unrecognized_calls();
        env.assert_no_leaked_resources();
    }
}
