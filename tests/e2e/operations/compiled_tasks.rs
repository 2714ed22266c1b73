use execbro_resources::{ConditionType, Phase};
use serde_json::json;

use super::*;
use crate::native_builds::request_platforms;

fn create_env_with_files(files: &[(&str, &str)]) -> (TestEnvironment, Hardware) {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    env.write_script("flutter", include_str!("flutter.sh"));
    env.apply_resource("DeviceSlot", "iphone", json!({"platform": "ios", "deviceId": "iPhone 17"}));
    env.apply_resource("DeviceSlot", "pixel", json!({"platform": "android", "deviceId": AVD}));
    env.create_repo_with(files, json!({}));
    env.update_config(json!({"maxFixRounds": 0, "shutdownDeviceAfterTask": true}));
    env.start_controller();
    (env, hardware)
}

#[test]
fn xcode_task_is_verified_only_on_simulator() {
    let (env, hardware) = create_env_with_files(XCODE_APP);
    env.apply_task("a", "echo 'print(2)' >Notes/App.swift", json!({"verify": "required"}));
    let status = env.wait_for_success("a");
    assert_eq!((status.reason.as_str(), status.proof.unwrap().devices[0].slot.as_str()), ("Launched", "iphone"));
    env.apply_task(
        "b",
        "echo 'print(3)' >Notes/App.swift",
        merge_json(request_platforms(&["android"]), &json!({"verify": "required"})),
    );
    assert_contains(&env.wait_for_completion("b", Phase::Failed).message, "an Xcode project is not for Android");
    hardware.assert_no_unrecognized_calls();
    env.assert_no_leaked_resources();
}

mod long {
    use super::*;

    #[test]
    fn flutter_task_is_verified_on_final_commit() {
        let (env, hardware) = create_env_with_files(FLUTTER_APP);
        let script = r#"
execbro provision >"$LAB/marks/said"
execbro tool screenshot '{"device": "ios"}'
execbro tool get_screen_state '{"device": "ios"}' 2>"$LAB/marks/refused" || true
echo '// more' >>lib/main.dart"#;
        env.apply_task("a", script, request_platforms(&["ios", "android"]));
        let status = env.wait_for_success("a");
        assert!(status.conditions.is_true(ConditionType::Verified), "{}", status.message);
        assert_eq!(Vec::from_iter(status.proof.unwrap().screenshots.iter().map(|file| file.exists())), [true, true]);
        assert_contains(&read_file(env.marker_path("said")), "provision again to build and see an edit");
        assert_contains(&read_file(env.marker_path("refused")), "this is no React Native app");
        // For each platform: once for the agent, and once for the edit.
        assert_eq!(read_file(env.marker_path("builds")).lines().count(), 4);

        let required = merge_json(request_platforms(&["android"]), &json!({"verify": "required"}));
        for (failure_trigger, cause) in
            [("crashes-at-launch", "closed right after its launch"), ("does-not-compile", "lib/main.dart:4:3")]
        {
            env.apply_task(failure_trigger, &format!("echo {failure_trigger} >>lib/main.dart"), required.clone());
            assert_contains(&env.wait_for_completion(failure_trigger, Phase::Failed).message, cause);
        }
        hardware.assert_no_unrecognized_calls();
        env.assert_no_leaked_resources();
    }
}
