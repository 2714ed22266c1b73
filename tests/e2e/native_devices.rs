//! Simulators and emulators as DeviceSlots, on fake tools.

mod doctor;
mod native_sources;
mod simulator_controls;

use std::time::{Duration, SystemTime};

use execbro_resources::{DeviceSlotSpec, DeviceSlotStatus, DeviceState};
use serde_json::json;

use crate::support::*;

#[track_caller]
fn wait_for_slot_state(env: &TestEnvironment, name: &str, state: DeviceState) -> DeviceSlotStatus {
    let status = || env.client.store.find::<DeviceSlotSpec>(name).unwrap().unwrap().status;
    wait_until(&format!("{name} is {state}"), || {
        Some(status()).filter(|status| status.state == state && status.probed_generation > 0)
    })
}

/// Applies a Task that acquires its devices first and then blocks in `setup`, so that no app is needed.
fn apply_device_holding_task(env: &TestEnvironment, name: &str, extra: serde_json::Value) {
    env.apply_task(name, "true", merge_json(json!({"eager": true, "parallel": true}), &extra));
}

fn create_repo_with_blocking_setup(env: &TestEnvironment) {
    env.create_repo_with(&[], json!({"setup": ["until [ -e $LAB/marks/go-$(basename $PWD) ]; do sleep 0.05; done"]}));
}

#[test]
fn slot_commands_preserve_user_edits() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    let file = env.home().resources().join("mine.yaml");
    let user_manifest = "apiVersion: execbro.dev/v1alpha1\nkind: DeviceSlot\nmetadata: {name: mine}\nspec:\n  platform: android # work phone\n  deviceId: Pixel_9_API_37\n";
    write_file(&file, user_manifest);
    assert_contains(&env.run_execbro(&["init"]).expect_failure(), "nothing was written");
    let created = ["iphone-17", "tablet-api-33", "fold-api-35", "browser"]
        .map(|name| format!("deviceslot.execbro.dev/{name} created"));
    assert_eq!(env.run_execbro(&["init", "--yes"]).expect_success(), created.join("\n"));
    assert_contains(&env.run_execbro(&["init", "--yes"]).expect_success(), "no new devices");
    assert_eq!(env.run_execbro(&["get", "slot/iphone-17", "-o", "jsonpath={.spec.deviceId}"]).expect_success(), IPHONE);

    env.run_execbro(&["devices", "--disable", AVD]).expect_success();
    assert_eq!(read_file(&file), format!("{user_manifest}  enabled: false\n"));
    env.run_execbro(&["devices", "--enable", "iphone air"]).expect_success();
    let listing = env.run_execbro(&["devices"]).expect_success();
    assert!(listing.contains("mine (disabled)") && listing.contains("iphone-air (enabled)"), "{listing}");
    assert!(!listing.contains("Watch") && !listing.contains("Gone"), "{listing}");
    assert_contains(
        &env.run_execbro(&["devices", "--enable", "Nokia"]).expect_failure(),
        "there is no device \"Nokia\"",
    );
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn keep_booted_manages_only_controller_booted_devices() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    hardware.simulate_user_session(IPHONE_2, None);
    env.start_controller();
    for (name, platform, id, headless) in
        [("a", "ios", IPHONE, false), ("b", "android", AVD, true), ("theirs", "ios", IPHONE_2, true)]
    {
        env.apply_resource(
            "DeviceSlot",
            name,
            json!({"platform": platform, "deviceId": id, "keepBooted": true, "headless": headless}),
        );
        assert_eq!(wait_for_slot_state(&env, name, DeviceState::Booted).booted_by_us, name != "theirs");
    }
    for (name, id, windowed) in [("a", IPHONE, true), ("b", AVD, false)] {
        hardware.with_device(id, |device| device.power_off());
        wait_until("it is booted again", || (hardware.with_device(id, |device| device.boot_count) == 2).then_some(()));
        wait_for_slot_state(&env, name, DeviceState::Booted);
        assert_eq!(hardware.with_device(id, |device| device.windowed), windowed);
    }
    env.apply_resource("DeviceSlot", "missing", json!({"platform": "ios", "deviceId": "iPhone 3G"}));
    assert_contains(
        &wait_for_slot_state(&env, "missing", DeviceState::Unavailable).message,
        "there is no simulator \"iPhone 3G\"",
    );

    env.run_execbro(&["delete", "deviceslots", "--all"]).expect_success();
    env.assert_no_leaked_resources();
    assert_eq!(
        [IPHONE, AVD, IPHONE_2].map(|id| hardware.with_device(id, |device| device.is_on())),
        [false, false, true]
    );
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn user_rebooted_simulator_keeps_running() {
    assert_only_managed_device_shuts_down(false);
}

#[test]
fn user_rebooted_simulator_keeps_running_on_xcode_26() {
    assert_only_managed_device_shuts_down(true);
}

fn assert_only_managed_device_shuts_down(is_xcode_26: bool) {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    hardware.lock_state().is_xcode_26 = is_xcode_26;
    env.start_controller();
    let status = |name: &str| env.client.store.find::<DeviceSlotSpec>(name).unwrap().unwrap().status;
    for (name, id) in [("theirs", IPHONE), ("ours", IPHONE_2)] {
        env.apply_resource("DeviceSlot", name, json!({"platform": "ios", "deviceId": id, "keepBooted": true}));
        wait_for_slot_state(&env, name, DeviceState::Booted);
        env.apply_resource("DeviceSlot", name, json!({"platform": "ios", "deviceId": id}));
        wait_until("it is left alone", || (status(name).probed_generation == 2 && !status(name).watched).then_some(()));
    }
    hardware.with_device(IPHONE, |device| device.power_off());
    hardware.simulate_user_session(IPHONE, None);
    for name in ["theirs", "ours"] {
        env.run_execbro(&["devices", "--disable", name]).expect_success();
        wait_until("it is let go", || (!status(name).booted_by_us).then_some(()));
    }
    assert_eq!([IPHONE, IPHONE_2].map(|id| hardware.with_device(id, |device| device.is_on())), [true, false]);
    assert_eq!(status("ours").state, DeviceState::Off);
}

#[test]
fn busy_device_is_not_granted_unless_forced() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    create_repo_with_blocking_setup(&env);
    for (name, platform, id) in [("iphone", "ios", IPHONE), ("pixel", "android", AVD)] {
        hardware.simulate_user_session(id, Some("their.app"));
        env.apply_resource("DeviceSlot", name, json!({"platform": platform, "deviceId": id}));
    }
    env.start_controller();
    apply_device_holding_task(&env, "patient", json!({"devices": [{"platform": "android"}]}));
    assert_contains(
        &env.wait_for_reason("patient", "DeviceInUse").message,
        "Someone is running their.app on deviceslot/pixel",
    );
    apply_device_holding_task(&env, "forced", json!({"forceDevice": true}));
    env.wait_for_reason("forced", "PreparingWorktree");
    assert_eq!(env.get_status("patient").reason.as_str(), "DeviceInUse");
    hardware.simulate_user_session(AVD, None);
    env.wait_for_reason("patient", "PreparingWorktree");
    assert_eq!(hardware.with_device(IPHONE, |device| device.running_apps()), ["their.app"]);
}

#[test]
fn claims_respect_defaults_pins_and_disabled_slots() {
    let mut env = TestEnvironment::new();
    let _hardware = env.install_fake_hardware();
    env.update_config(json!({"defaultDevice": {"ios": "iphone air"}}));
    create_repo_with_blocking_setup(&env);
    for (name, id) in [("a-by-name", "iPhone 17"), ("a-by-udid", IPHONE), ("b", IPHONE_2)] {
        env.apply_resource("DeviceSlot", name, json!({"platform": "ios", "deviceId": id}));
    }
    env.apply_resource("DeviceSlot", "off", json!({"platform": "android", "deviceId": AVD, "enabled": false}));
    env.start_controller();
    let wait_for_granted_slot = |task: &str| {
        wait_until("it has a device", || {
            env.read_grants()
                .values()
                .find(|grant| grant["task"] == task)
                .map(|grant| grant["devices"][0]["slot"].clone())
        })
    };
    apply_device_holding_task(&env, "first", json!({}));
    assert_eq!(wait_for_granted_slot("first"), "b");
    apply_device_holding_task(&env, "pinned", json!({"devices": [{"platform": "ios", "deviceId": IPHONE}]}));
    assert_eq!(wait_for_granted_slot("pinned"), "a-by-name");
    apply_device_holding_task(&env, "android", json!({"devices": [{"platform": "android"}]}));
    assert_contains(&env.wait_for_reason("android", "NoSuchDevice").message, "deviceslot/off: it is disabled");
    apply_device_holding_task(&env, "mistyped", json!({"devices": [{"platform": "ios", "deviceId": "iPhoen"}]}));
    assert_contains(&env.wait_for_reason("mistyped", "NoSuchDevice").message, "there is only a-by-name, a-by-udid, b");
    apply_device_holding_task(&env, "third", json!({}));
    assert_contains(&env.wait_for_reason("third", "WaitingForDevice").message, "Other tasks hold");
    env.run_execbro(&["cancel", "first"]).expect_success();
    assert_eq!(wait_for_granted_slot("third"), "b");
}

#[test]
fn simulator_window_opens_without_run_marker() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    env.start_controller();
    for (name, udid, is_xcode_26) in [("device-hub", IPHONE, false), ("simulator-app", IPHONE_2, true)] {
        hardware.lock_state().is_xcode_26 = is_xcode_26;
        env.apply_resource(
            "DeviceSlot",
            name,
            json!({"platform": "ios", "deviceId": udid, "keepBooted": true, "headless": false}),
        );
        wait_for_slot_state(&env, name, DeviceState::Booted);
        assert!(hardware.with_device(udid, |device| device.windowed), "{name}");
        let environment = std::mem::take(&mut hardware.lock_state().window_environment);
        assert!(environment.iter().any(|pair| pair.starts_with("HOME=")), "{environment:?}");
        assert!(!environment.iter().any(|pair| pair.starts_with("EXECBRO_")), "{environment:?}");
    }
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn default_boot_timeout_is_ten_minutes() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    hardware.lock_state().boot_time = Duration::from_hours(1);
    env.start_controller();
    env.apply_resource("DeviceSlot", "slow", json!({"platform": "ios", "deviceId": IPHONE, "keepBooted": true}));
    wait_until("the boot begins", || hardware.with_device(IPHONE, |device| device.is_on()).then_some(()));
    let get_slot = || env.client.store.find::<DeviceSlotSpec>("slow").unwrap().unwrap();
    let boot_record = env.home().runs().join(get_slot().metadata.uid).join("0-boot/run.json");
    let set_boot_age = |minutes| {
        let file = std::fs::File::open(&boot_record).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_mins(minutes)).unwrap();
    };
    set_boot_age(9);
    // A new generation shows when the slot has been reconciled since.
    env.apply_resource("DeviceSlot", "slow", json!({"platform": "ios", "deviceId": "iPhone 17", "keepBooted": true}));
    let status = wait_until("it is reconciled", || Some(get_slot().status).filter(|it| it.probed_generation == 2));
    assert_eq!((status.state, status.boot), (DeviceState::Booting, 0));
    set_boot_age(11);
    let status = wait_until("the boot is abandoned", || Some(get_slot().status).filter(|status| status.boot > 0));
    // The simulator is listed as Booted all along.
    assert_eq!((status.state, status.failed_boots), (DeviceState::Booting, 1));
    hardware.with_device(IPHONE, |device| device.finish_boot());
    assert!(wait_for_slot_state(&env, "slow", DeviceState::Booted).booted_by_us);
}
