//! `execbro doctor --device`: the full pipeline on the example app, and its log file.

use std::process::{Child, Stdio};

use execbro_drivers::tree;
use execbro_resources::{DeviceSlotSpec, Spec, TaskSpec};
use rustix::process::Signal;
use serde_json::json;

use super::{apply_device_holding_task, create_repo_with_blocking_setup};
use crate::support::*;

const SECRET: &str = "made-up-value-0123";

fn create_env() -> (TestEnvironment, Hardware) {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    env.use_npm_cache();
    env.update_config(json!({"readinessTimeouts": {"metroReadySec": 200}}));
    (env, hardware)
}

/// `npm ci` never exits, so the doctor blocks in its first step with the device booted.
fn create_env_with_blocked_install() -> (TestEnvironment, Hardware) {
    let (env, hardware) = create_env();
    let npm = env.run_shell(&env.root, "command -v npm");
    let block = "echo \"resolving with $SHOP_REGISTRY_AUTH\"; echo $$ >\"$LAB/marks/installing\"; exec sleep 600";
    env.write_script("npm", &format!("case $1 in ci | install) {block} ;; esac; exec '{npm}' \"$@\""));
    (env, hardware)
}

fn start_doctor(env: &TestEnvironment, hardware: &Hardware, device_id: &str) -> Child {
    let mut command = env.create_execbro_command();
    command.args(["doctor", "--device", device_id]).env("SHOP_REGISTRY_AUTH", SECRET);
    let doctor = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    env.wait_for_marker("installing");
    wait_until("the device is on", || hardware.with_device(device_id, |device| device.is_on()).then_some(()));
    doctor
}

fn read_log(env: &TestEnvironment) -> String {
    read_file(env.root.join("execbro-doctor.log"))
}

#[track_caller]
fn assert_sandbox_is_removed(env: &TestEnvironment) {
    assert!(!env.home().demos().exists());
    env.assert_no_leaked_resources();
    assert_eq!(env.client.store.list(TaskSpec::KIND).unwrap(), []);
    assert_eq!(tree::list_children(&env.home().reports()).len(), 0);
}

/// Returns the log.
#[track_caller]
fn assert_device_check_passes(env: &TestEnvironment, device_name: &str, expected_commands: &[&str]) -> String {
    let output = env.run_execbro(&["doctor", "--device", device_name]);
    let log = read_log(env);
    assert_eq!(output.code, Some(0), "{}{}\n{log}", output.stdout, output.stderr);
    assert_contains(&output.stdout, " works: ");
    assert_contains(&output.stdout, "execbro-doctor.log");
    let common = [" works: ", "$ npm ci", "expo start", "The flow save-note passes", "471108"];
    common.iter().chain(expected_commands).for_each(|expected| assert_contains(&log, expected));
    assert!(!log.contains(&env.root.join("home").display().to_string()), "{log}");
    assert_sandbox_is_removed(env);
    log
}

#[test]
fn failure_log_includes_failed_command() {
    let (env, hardware) = create_env_with_blocked_install();
    let assert_fails = |device_name: &str, cause: &str| {
        assert_contains(&env.run_execbro(&["doctor", "--device", device_name]).expect_failure(), cause);
        let log = read_log(&env);
        assert_contains(&log, "Result: FAILED: ");
        assert_sandbox_is_removed(&env);
        log
    };
    assert_fails("Nokia", "there is no device \"Nokia\"");
    hardware.simulate_user_session(IPHONE, Some("their.app"));
    assert_fails(IPHONE, "someone is running their.app on iPhone 17");
    assert_eq!(hardware.with_device(IPHONE, |device| device.running_apps()), ["their.app"]);

    let panic = "echo 'PANIC: Broken AVD system path, token=abcdef0123456789' >&2; exit 1";
    env.write_script("emulator", &format!("if [ $1 = -list-avds ]; then echo {AVD}; else {panic}; fi"));
    let log = assert_fails(AVD, "it does not boot");
    assert_contains(&log, &format!("$ emulator -avd {AVD}"));
    assert_contains(&log, "PANIC: Broken AVD system path");
    assert!(!log.contains("abcdef0123456789"), "{log}");

    env.write_script("xcrun", "echo 'unable to find utility \"simctl\"' >&2; exit 72");
    let log = assert_fails(IPHONE, "unable to find utility");
    assert_contains(&log, "$ xcrun simctl list devices --json\n  [exit status: 72 after");
    let unwritable = env.run_execbro(&["doctor", "--device", AVD, "--output", "bin/xcrun/doctor.log"]);
    assert_contains(&unwritable.expect_failure(), "choose another file with --output");
    assert_sandbox_is_removed(&env);
}

#[test]
fn interrupted_run_writes_log_and_stops_device() {
    let (env, hardware) = create_env_with_blocked_install();
    let mut doctor = start_doctor(&env, &hardware, IPHONE);
    assert_contains(
        &env.run_execbro(&["doctor", "--device", AVD]).expect_failure(),
        "another `execbro doctor --device` is running",
    );
    env.send_signal(doctor.id(), Signal::INT);
    assert_eq!(doctor.wait().unwrap().code(), Some(1));
    let log = read_log(&env);
    for expected in ["Result: FAILED: interrupted", "simctl bootstatus", "$ npm ci", "[no result", "simctl shutdown"] {
        assert_contains(&log, expected);
    }
    assert!(!log.contains(SECRET), "{log}");
    assert!(!hardware.with_device(IPHONE, |device| device.is_on()));
    assert_sandbox_is_removed(&env);
}

#[test]
fn doctor_and_tasks_use_device_exclusively() {
    let (mut env, hardware) = create_env_with_blocked_install();
    create_repo_with_blocking_setup(&env);
    env.apply_resource("DeviceSlot", "iphone", json!({"platform": "ios", "deviceId": "iPhone 17"}));
    hardware.simulate_user_session(IPHONE, None);
    env.start_controller();
    let mut doctor = start_doctor(&env, &hardware, IPHONE);
    apply_device_holding_task(&env, "queued", json!({}));
    assert_contains(&env.wait_for_reason("queued", "DeviceInUse").message, "execbro doctor");

    doctor.kill().unwrap();
    doctor.wait().unwrap();
    env.wait_for_reason("queued", "PreparingWorktree");
    let error = env.run_execbro(&["doctor", "--device", "iphone"]).expect_failure();
    assert_contains(&error, "Cleaning up after an earlier");
    assert_contains(&error, "task/queued is using iPhone 17");
    assert!(!env.home().demos().exists() && !env.is_alive(env.wait_for_marker("installing")));
    assert_eq!(hardware.with_device(IPHONE, |device| (device.boot_count, device.is_on())), (1, true));
}

mod long {
    use super::*;

    #[test]
    fn device_check_passes_on_foldable_simulator() {
        let (mut env, hardware) = create_env();
        env.set_variable("LANG", "C");
        hardware.with_device(IPHONE, |device| device.form_factor = FormFactor::ClosedFoldable);
        hardware.simulate_user_session(IPHONE, Some("dev.execbro.cornershop"));
        hardware.simulate_user_session(IPHONE, None);
        let expected_commands =
            ["$ pod install", "$ xcodebuild -workspace", "$ axe tap", "$ axe type", "--force '--display=LCD'"];
        assert_device_check_passes(&env, "iPhone 17", &expected_commands);
        let device_state = hardware.with_device(IPHONE, |device| (device.is_on(), device.installed_apps()));
        assert_eq!(device_state, (true, vec!["dev.execbro.cornershop".to_owned()]));
        hardware.assert_no_unrecognized_calls();
    }

    #[test]
    fn device_check_passes_in_browser() {
        let (env, _hardware) = create_env();
        env.apply_resource("DeviceSlot", "tab", json!({"platform": "web"}));
        assert_device_check_passes(&env, "tab", &["--remote-debugging-port", "libx264"]);
    }

    /// `adb_filter` is shell code that runs before each `adb` call, and may change or drop it. Returns the device's alert.
    fn assert_app_does_not_connect(adb_filter: &str) -> Option<String> {
        let (mut env, hardware) = create_env();
        env.update_config(json!({"readinessTimeouts": {"metroReadySec": 25}}));
        std::fs::create_dir(env.root.join("sdk")).unwrap();
        std::fs::rename(env.root.join("bin/adb"), env.root.join("sdk/adb")).unwrap();
        env.write_script("adb", &format!("{adb_filter}\nexec \"$LAB/sdk/adb\" \"$@\""));
        hardware.simulate_user_session(AVD, None);
        assert_contains(&env.run_execbro(&["doctor", "--device", AVD]).expect_failure(), "not connected to the Metro");
        assert_contains(&read_log(&env), "am start");
        let device_state = hardware.with_device(AVD, |it| (it.is_on(), it.installed_apps(), it.reversed_ports.len()));
        assert_eq!(device_state, (true, vec![], 0));
        assert_sandbox_is_removed(&env);
        hardware.with_device(AVD, |device| device.alert.clone())
    }

    #[test]
    fn device_check_fails_with_emulator_host_alias() {
        let filter = r#"case "$*" in *" tee "*) sed 's/>localhost:/>10.0.2.2:/' | "$LAB/sdk/adb" "$@"; exit ;; esac"#;
        assert_eq!(assert_app_does_not_connect(filter), None);
    }

    #[test]
    fn device_check_fails_without_local_network_permission() {
        let filter = r#"case "$*" in *"pm grant"*) exit ;; esac"#;
        assert_eq!(assert_app_does_not_connect(filter).as_deref(), Some("Allow"));
    }

    /// On API 37, this needs the local network permission and a Metro address that Expo accepts.
    #[test]
    fn device_check_passes_and_restores_emulator() {
        let (env, hardware) = create_env();
        let expected_commands = [
            "emulator -avd",
            "BUILD SUCCESSFUL",
            "pm grant",
            "input text 471108",
            "input tap",
            "screenrecord",
            "emu kill",
        ];
        let log = assert_device_check_passes(&env, AVD, &expected_commands);
        assert!(log.matches("am start -n").count() > 1, "a repeated command is logged each time:\n{log}");
        assert_contains(&log, "times in all]");
        assert_contains(&log, &format!(">localhost:{}<", env.first_port));
        let device_state =
            hardware.with_device(AVD, |device| (device.boot_count, device.is_on(), device.installed_apps()));
        assert_eq!(device_state, (1, false, vec![]));
        assert_eq!(env.client.store.list(DeviceSlotSpec::KIND).unwrap(), []);
        hardware.assert_no_unrecognized_calls();
    }
}
