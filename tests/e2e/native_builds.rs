//! iOS and Android Tasks, with real Metro, prebuild and fingerprints, on fake devices and compilers.

use std::collections::BTreeSet;

use execbro_drivers::tree;
use execbro_resources::{ConditionType, OperationSpec, Phase, Spec};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

pub fn request_platforms(platforms: &[&str]) -> Value {
    json!({"parallel": true, "devices": Vec::from_iter(platforms.iter().map(|platform| json!({"platform": platform})))})
}

fn add_slots(env: &TestEnvironment) {
    for (name, platform, id) in
        [("iphone", "ios", "iPhone 17"), ("iphone-2", "ios", IPHONE_2), ("pixel", "android", AVD)]
    {
        env.apply_resource("DeviceSlot", name, json!({"platform": platform, "deviceId": id}));
    }
}

/// The example app, which is a managed Expo app.
pub fn create_expo_env(repo: Value) -> (TestEnvironment, Hardware, Repo) {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    let repo = env.create_example_repo(repo);
    env.enable_recordings();
    env.update_config(
        json!({"shutdownDeviceAfterTask": true, "maxDeviceFreeTasks": 4, "readinessTimeouts": {"metroReadySec": 200}}),
    );
    add_slots(&env);
    (env, hardware, repo)
}

/// Returns a script that changes the native build through the app's config.
fn set_version_script(version: &str) -> String {
    format!("sed -i.old 's/\"version\": \"[^\"]*/\"version\": \"{version}/' app.json; rm app.json.old")
}

/// Runs one Task for both platforms, and in the long tier first one for each.
/// Returns once all are verified and all resources are released.
fn assert_each_platform_is_verified(env: &TestEnvironment, hardware: &Hardware, repo: &Repo) {
    let cases = [
        ("ios", "#110000", &["ios"][..]),
        ("android", "#002200", &["android"]),
        ("both", "#000033", &["ios", "android"]),
    ];
    for (name, color, platforms) in cases.into_iter().skip(if is_long() { 0 } else { 2 }) {
        env.apply_task(
            name,
            &set_accent_color_script(color),
            merge_json(request_platforms(platforms), &json!({"verify": "required"})),
        );
        let status = env.wait_for_success(name);
        assert_eq!(
            (get_verified_color(&status).as_str(), status.proof.unwrap().devices.len()),
            (color, platforms.len())
        );
        assert_eq!(env.run_git(repo, &format!("diff --name-only main task/{name}")), "src/theme.ts");
    }
    let mut builds = hardware.lock_state().builds.clone();
    builds.sort();
    assert_eq!(builds, ["android", "ios"]);
    for slot in ["iphone", "pixel"] {
        assert_eq!(read_file(env.home().report("both").join(format!("proof-{slot}-1.mp4"))), "whole video");
    }
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn expo_app_is_verified_on_each_platform() {
    let (mut env, hardware, repo) = create_expo_env(json!({}));
    // The user's generated directory, which is ignored and must not be used.
    write_file(&repo.path.join("ios/Podfile"), "does-not-compile");
    let preferences = "dev.execbro.cornershop.dev/shared_prefs/dev.execbro.cornershop.dev_preferences.xml";
    let user_preferences = "<map>\n    <int name=\"theirs\" value=\"1\" />\n</map>";
    hardware.simulate_user_session(AVD, Some("dev.execbro.cornershop.dev"));
    hardware.simulate_user_session(AVD, None);
    hardware.with_device(AVD, |device| device.files.insert(preferences.into(), user_preferences.into()));
    env.start_controller();
    assert_each_platform_is_verified(&env, &hardware, &repo);
    env.assert_no_leaked_resources();
    assert!(!hardware.with_device(IPHONE, |device| device.is_on()));
    assert_eq!(
        hardware.with_device(AVD, |device| (device.is_on(), device.running_apps(), device.files[preferences].clone())),
        (true, vec![], user_preferences.into())
    );
    assert_eq!(env.client.store.list(OperationSpec::KIND).unwrap(), []);
}

mod long {
    use super::*;

    #[test]
    fn dev_client_is_pinned_by_url() {
        // execbro checks only that the package exists, so a stub suffices.
        let dev_client = r#"mkdir -p node_modules/expo-dev-client; echo '{"name": "expo-dev-client", "version": "57.0.0"}' >node_modules/expo-dev-client/package.json"#;
        let (mut env, hardware, repo) = create_expo_env(json!({"setup": [dev_client], "verify": "required"}));
        write_file(
            &repo.path.join("app.config.js"),
            "console.log('noise'); module.exports = ({config}) => ({...config, android: {package: 'dev.execbro.dynamic'}});",
        );
        env.run_shell(&repo.path, "git add -A; git commit -qm dynamic");
        env.start_controller();
        env.apply_task("a", &set_accent_color_script("#123456"), request_platforms(&["android", "ios"]));
        assert_eq!(get_verified_color(&env.wait_for_success("a")), "#123456");
        assert_eq!(
            hardware.lock_state().metro_connections,
            [(AVD.into(), env.first_port), (IPHONE.into(), env.first_port)]
        );
        hardware.assert_no_unrecognized_calls();
    }

    #[test]
    fn bare_app_is_verified_on_each_platform() {
        let mut env = TestEnvironment::new();
        let hardware = env.install_fake_hardware();
        let repo = env.create_app_checkout("tests/bare-app");
        env.warm_cache_for("tests/bare-app");
        env.update_config(json!({"shutdownDeviceAfterTask": true, "readinessTimeouts": {"metroReadySec": 200}}));
        env.apply_resource("Repo", "shop", json!({"path": repo.path}));
        add_slots(&env);
        env.start_controller();
        assert_each_platform_is_verified(&env, &hardware, &repo);
        env.assert_no_leaked_resources();
    }

    #[test]
    fn ignored_native_sources_build_without_stale_artifacts() {
        let mut env = TestEnvironment::new();
        let hardware = env.install_fake_hardware();
        let repo = env.create_app_checkout("tests/bare-app");
        env.warm_cache_for("tests/bare-app");
        env.set_variable("LANG", "C");
        write_file(&repo.path.join("Gemfile"), "gem 'cocoapods'\n");
        env.write_script("bundle", r#"echo "$*" >>$LAB/marks/bundle; if [ $1 = exec ]; then shift; exec "$@"; fi"#);
        let select_flavor_script = r#"npm pkg set execbro.androidPackageName=$(sed -n "s/.*applicationId '\(.*\)'/\1/p" android/app/build.gradle).staging"#;
        env.run_shell(&repo.path, select_flavor_script);
        env.run_shell(&repo.path, "printf 'ios/\nandroid/\n' >>.gitignore; git rm -rq --cached ios android");
        env.run_shell(&repo.path, "git add -A; git commit -qm ignored");
        for stale_file in ["ios/Pods/a.xcconfig", "ios/.xcode.env.local", "android/.gradle/a", "android/app/build/a"] {
            write_file(&repo.path.join(stale_file), "does-not-compile");
        }
        env.update_config(json!({"shutdownDeviceAfterTask": true, "readinessTimeouts": {"metroReadySec": 200}}));
        env.apply_resource("Repo", "shop", json!({"path": repo.path}));
        add_slots(&env);
        env.start_controller();
        env.apply_task("a", "execbro provision; reach up; await go", request_platforms(&["ios", "android"]));
        env.wait_for_marker("up");
        assert!(hardware.with_device(AVD, |device| device.running_apps())[0].ends_with(".staging"));
        assert_eq!(read_file(env.marker_path("bundle")), "check\nexec pod --version\nexec pod install\n");
        assert_contains(
            &env.run_execbro(&["logs", "a", "--source", "build"]).expect_success(),
            "** BUILD SUCCEEDED **",
        );
        env.create_marker("go");
        env.wait_for_success("a");

        // The fingerprint excludes ignored directories, but a change in one must trigger a new build.
        write_file(&repo.path.join("ios/New.swift"), "does-not-compile");
        env.apply_task("b", "execbro provision >$LAB/marks/told 2>&1 || true", request_platforms(&["ios"]));
        env.wait_for_success("b");
        assert_contains(&read_file(env.marker_path("told")), "BUILD FAILED");
    }

    #[test]
    fn prebuilt_expo_app_uses_committed_native_sources() {
        let (mut env, hardware, repo) = create_expo_env(json!({"verify": "required"}));
        env.start_controller();
        let prebuild = "EXPO_OFFLINE=1 EXPO_NO_TELEMETRY=1 npx expo prebuild --no-install --platform android";
        let set_id_script =
            "sed -i.old \"s/applicationId '.*'/applicationId 'dev.execbro.edited'/\" android/app/build.gradle";
        let script = format!(
            "sed -i.old /android/d .gitignore; {prebuild}; {set_id_script}; rm .gitignore.old android/app/*.old"
        );
        env.apply_task(
            "a",
            &format!("{}; {script}", set_accent_color_script("#654321")),
            request_platforms(&["android"]),
        );
        assert_eq!(get_verified_color(&env.wait_for_success("a")), "#654321");
        assert!(env.read_file_at(&repo, "task/a", "android/gradlew").is_some());
        assert_eq!(hardware.with_device(AVD, |device| device.installed_apps()), ["dev.execbro.edited.dev"]);
    }

    #[test]
    fn toolchain_change_during_build_prevents_reuse() {
        let (mut env, hardware, _) = create_expo_env(json!({}));
        hardware.lock_state().are_builds_blocked = true;
        env.start_controller();
        env.apply_task("a", "execbro provision", request_platforms(&["android"]));
        wait_until("it builds", || (hardware.lock_state().builds.len() == 1).then_some(()));
        hardware.lock_state().toolchain = 1;
        hardware.lock_state().are_builds_blocked = false;
        env.wait_for_success("a");

        env.update_config(json!({"readinessTimeouts": {"metroReadySec": 25}}));
        hardware.lock_state().toolchain = 0;
        hardware.lock_state().apps_ignore_metro_address = true;
        env.apply_task("b", "touch work", merge_json(request_platforms(&["android"]), &json!({"verify": "required"})));
        assert_eq!(env.wait_for_completion("b", Phase::Failed).reason.as_str(), "NotVerified");
        let mut state = hardware.lock_state();
        assert_eq!((state.builds.len(), state.metro_connections.pop()), (2, Some((AVD.into(), 8081))));
    }

    #[test]
    fn tasks_share_build_but_not_metro() {
        let (mut env, hardware, _) = create_expo_env(json!({}));
        hardware.lock_state().are_builds_blocked = true;
        env.start_controller();
        let cases = [("a", "#aa0000"), ("b", "#00bb00"), ("c", "#0000cc"), ("d", "#dddddd")];
        for (name, color) in cases {
            env.apply_task(
                name,
                &format!("{}; execbro provision; reach {name}; await go", set_accent_color_script(color)),
                request_platforms(&["ios"]),
            );
        }
        let building = wait_until("two wait for the build", || {
            let building: Vec<_> =
                cases.iter().filter(|(name, _)| env.get_status(name).reason.as_str() == "BuildingApp").collect();
            (building.len() == 2).then_some(building)
        });
        let is_running =
            || env.run_execbro(&["get", "operations"]).expect_success().contains("build   ios        Running");
        wait_until("the build runs", || is_running().then_some(()));
        hardware.lock_state().are_builds_blocked = false;
        for (name, color) in building {
            env.wait_for_marker(name);
            let status = env.get_status(name);
            assert_eq!(
                TestEnvironment::read_header_color(
                    &env.home().report(name).join(format!("latest-{}.png", status.devices[0].slot))
                ),
                *color
            );
        }
        env.create_marker("go");
        for (name, color) in cases {
            assert_eq!(get_verified_color(&env.wait_for_success(name)), color);
        }
        assert_eq!(hardware.lock_state().builds, ["ios"]);
        env.assert_no_leaked_resources();
    }

    #[test]
    fn cached_build_is_reused_unless_rebuild_requested() {
        let (mut env, hardware, _) = create_expo_env(json!({}));
        env.start_controller();
        let count_builds = || hardware.lock_state().builds.len();
        env.apply_task("first", "execbro provision", request_platforms(&["ios"]));
        env.wait_for_success("first");
        env.apply_task(
            "asks",
            "execbro provision; reach cached; await go; execbro rebuild; touch work",
            request_platforms(&["ios"]),
        );
        env.wait_for_marker("cached");
        assert_eq!(count_builds(), 1);
        env.create_marker("go");
        get_verified_color(&env.wait_for_success("asks"));
        assert_eq!(count_builds(), 2);
        env.apply_task(
            "forced",
            "execbro provision",
            merge_json(request_platforms(&["ios"]), &json!({"forceRebuild": true})),
        );
        env.wait_for_success("forced");
        assert_eq!(count_builds(), 3);
    }

    #[test]
    fn native_change_is_rebuilt_before_proof() {
        let (mut env, hardware, repo) = create_expo_env(json!({}));
        env.update_config(json!({"maxFixRounds": 1}));
        env.start_controller();
        let count_builds = || hardware.lock_state().builds.len();
        let broken = set_version_script("does-not-compile");
        let crashing = set_version_script("crashes-at-launch");
        let script = format!(
            "cat >$LAB/marks/told; if grep -q 'not accepted' $LAB/marks/told; then {crashing}; else execbro provision; {broken}; fi"
        );
        env.apply_task("breaks", &script, request_platforms(&["ios"]));
        let status = env.wait_for_completion("breaks", Phase::Failed);
        assert_contains(&read_file(env.marker_path("told")), "error: cannot find 'it' in scope");
        assert_contains(&status.message, "closed right after its launch");
        assert!(!status.conditions.is_true(ConditionType::Verified));
        assert_eq!((env.run_git(&repo, "diff --name-only main task/breaks").as_str(), count_builds()), ("app.json", 3));
    }

    #[test]
    fn app_and_recording_recover_from_crashes() {
        let (mut env, hardware, _) = create_expo_env(json!({}));
        env.apply_resource("DeviceSlot", "pixel", json!({"platform": "android", "deviceId": AVDS[1]}));
        env.start_controller();
        env.apply_task("a", "execbro provision; reach up; await go", request_platforms(&["android"]));
        env.wait_for_marker("up");
        // The killed emulator leaves a stale lock, and another AVD immediately reuses its serial.
        env.kill_controller();
        env.send_signal(env.wait_for_process("emulator -avd").pid, Signal::KILL);
        wait_until("it is off", || (!hardware.with_device(AVDS[1], |device| device.is_on())).then_some(()));
        hardware.simulate_user_session(AVD, Some("dev.execbro.cornershop.dev"));
        env.start_controller();
        wait_until("the app is up again", || {
            (hardware.lock_state().metro_connections.len() == 2
                && env.get_status("a").conditions.is_true(ConditionType::DevicesReady))
            .then_some(())
        });
        assert_eq!(hardware.lock_state().metro_connections[1], (AVDS[1].into(), env.first_port));
        // This is Android 13, where a recording has a time limit.
        wait_until("the first part ends", || {
            hardware.with_device(AVDS[1], |device| device.end_recording()).then_some(())
        });
        wait_until("the next part begins", || hardware.with_device(AVDS[1], |device| device.recording).then_some(()));
        env.kill_controller();
        env.start_controller();
        env.create_marker("go");
        env.wait_for_success("a");
        let videos = tree::list_children(&env.home().report("a"))
            .into_iter()
            .filter(|path| path.extension().is_some_and(|extension| extension == "mp4"));
        assert_eq!(
            BTreeSet::from_iter(videos.map(read_file)),
            ["three minutes", "whole video"].map(String::from).into()
        );
        let is_second_segment = |path: &std::path::PathBuf| path.to_string_lossy().ends_with(".2.chapters.vtt");
        assert_contains(
            &read_file(tree::list_children(&env.home().report("a")).into_iter().find(is_second_segment).unwrap()),
            "-->",
        );
        env.assert_no_leaked_resources();
        assert_eq!(hardware.with_device(AVD, |device| device.running_apps()), ["dev.execbro.cornershop.dev"]);
    }
}
