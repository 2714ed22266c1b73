use serde_json::json;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::*;

/// Simulates `expo run:ios` on a managed app. Like the real command, it never exits.
const EXPO_RUN_SCRIPT: &str = r#"
mkdir -p ios; echo generated >ios/Podfile; sed -i.old 's/"start"/"expo run:ios"/' package.json; rm package.json.old
echo '[!] CocoaPods did not set the base configuration of your project' >&2
printf '\033[90m›\033[39m \033[1mCompiling\033[22m Shop » AppDelegate.swift\n'
if grep -q broken App.js; then
  printf '\033[31m❌  \033[39m(ios/Shop/AppDelegate.swift:7:1)\n'
  echo 'CommandError: Failed to build iOS project. "xcodebuild" exited with error code 65.' >&2
else
  printf '› Build Succeeded\nWaiting on http://localhost:1\n› Installing /a/Shop.app\n'
  reach installing; await installed
  printf '› Opening \033[4mexp+shop://x\033[24m on \033[1miPhone 17\033[22m\n'
fi
(trap '' TERM; setsid sleep 1000001 & exec sleep 1000002) &
exec sleep 1000003"#;

fn create_env_with_iphone() -> (TestEnvironment, Hardware) {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    env.apply_resource("DeviceSlot", "iphone", json!({"platform": "ios", "deviceId": "iPhone 17"}));
    env.write_script("flutter", include_str!("flutter.sh"));
    env.start_controller();
    (env, hardware)
}

#[test]
fn launch_completes_at_milestone_across_reboot() {
    let (mut env, hardware) = create_env_with_iphone();
    let app = env.create_app_with_tool("expo", EXPO_RUN_SCRIPT);
    let launch = format!("launch --platform ios --port {}", env.first_port);
    let operation = env.start_operation(&launch, &app);
    assert_contains(
        &env.wait_for_operation(&operation, "milestone=built").expect_success(),
        "completed: reached built: › Build Succeeded",
    );
    assert!(hardware.with_device(IPHONE, |device| device.is_on()));
    env.wait_for_marker("installing");
    let timeout_error =
        env.run_execbro(&["wait", &operation, "--for=milestone=installed", "--timeout=300ms"]).expect_failure();
    assert_contains(&timeout_error, "timeout: It has reached built.");
    assert_contains(
        &env.wait_for_operation(&operation, "milestone=instaled").expect_failure(),
        "it has starting, resolving",
    );

    env.simulate_reboot();
    env.wait_for_process(".bin/expo run:ios");
    env.kill_controller();
    env.create_marker("installed");
    env.wait_for_process("sleep 1000003");
    env.start_controller();
    env.wait_for_operation(&operation, "milestone=installed").expect_success();
    let evidence = env.get_evidence(&operation);
    assert_eq!(
        [&evidence["status"], &evidence["freshness"]["status"], &evidence["run"]["state"]],
        ["VERIFIED", "fresh", "running"]
    );
    assert_eq!(extract_field(&evidence["run"]["diagnostics"], "severity"), ["warning"]);
    write_file(&app.join("App.js"), "broken");
    let evidence = env.get_evidence(&operation);
    assert_eq!([&evidence["status"], &evidence["freshness"]["status"]], ["UNVERIFIED", "stale"]);
    assert_contains(&env.run_execbro(&["cancel", &operation]).expect_success(), "is cancelled");
    assert!(env.list_processes().iter().all(|process| !process.command.contains("sleep 100000")));
    assert_contains(&env.wait_for_operation(&operation, "exit").expect_failure(), "cancelled");

    let broken = env.start_operation(&launch, &app);
    assert_contains(&env.wait_for_operation(&broken, "completion").expect_failure(), "failed: XCODEBUILD_FAILED");
    let error = wait_until("the compiler's line is in", || {
        let diagnostics = env.get_evidence(&broken)["run"]["diagnostics"].as_array().cloned()?;
        diagnostics.into_iter().find(|diagnostic| diagnostic["code"] == "COMPILER_ERROR")
    });
    assert_eq!((&error["file"], &error["line"]), (&json!("ios/Shop/AppDelegate.swift"), &json!(7)));
    env.run_execbro(&["delete", &broken]).expect_success();
    env.assert_no_leaked_resources();
}

#[test]
fn operations_and_tasks_never_share_resources() {
    let (env, _hardware) = create_env_with_iphone();
    env.create_marker("installed");
    let app = env.create_app_with_tool("expo", EXPO_RUN_SCRIPT);
    let flutter = env.create_repo_with(FLUTTER_APP, json!({}));
    let operation = env.start_operation(&format!("launch --platform ios --port {}", env.first_port), &app);
    env.wait_for_operation(&operation, "completion").expect_success();
    let second = env.create_plan(&format!("start --port {}", env.first_port), &app);
    assert_contains(
        &env.run_execbro(&["apply", "--approve", "--plan", &second]).expect_failure(),
        &format!("{operation} has port"),
    );

    env.apply_task("a", "reach up; await go", json!({"eager": true, "devices": [{"platform": "ios"}]}));
    env.wait_for_reason("a", "WaitingForDevice");
    env.run_execbro(&["cancel", &operation]).expect_success();
    env.wait_for_marker("up");
    let xcode = env.start_operation("test", &env.create_directory("notes", XCODE_APP));
    wait_until("it says who has the device", || {
        (env.get_evidence(&xcode)["run"]["message"] == "task/a has deviceslot/iphone.").then_some(())
    });
    // A build needs no device, so it waits for none.
    env.wait_for_operation(&env.start_operation("build --platform android", &flutter.path), "completion")
        .expect_success();
    env.create_marker("go");
    env.wait_for_operation(&xcode, "completion").expect_success();
    env.wait_for_success("a");
    env.assert_no_leaked_resources();
}

#[test]
fn flutter_xcode_and_bare_react_native_projects_execute() {
    let (env, hardware) = create_env_with_iphone();
    env.apply_resource("DeviceSlot", "pixel", json!({"platform": "android", "deviceId": AVD}));
    let flutter = env.create_directory("flutter", FLUTTER_APP);
    let xcode = env.create_directory("notes", XCODE_APP);
    let bare = env.create_app_with_tool("react-native", "test $1 = build-android || test $4 = emulator-5554 || exit 9");
    write_file(&bare.join("android/build.gradle"), "");
    for (plan_arguments, app, milestones) in [
        ("test", &flutter, "starting built"),
        ("build --platform ios", &flutter, "starting resolving compiling built"),
        ("launch --platform android", &flutter, "starting resolving compiling installed serving"),
        ("build", &xcode, "starting compiling built"),
        ("launch", &xcode, "starting compiling built installed"),
        ("build", &bare, "starting built"),
        ("launch", &bare, "starting installed"),
    ] {
        let operation = env.start_operation(plan_arguments, app);
        env.wait_for_operation(&operation, "completion").expect_success();
        let evidence = env.get_evidence(&operation);
        assert_eq!(
            extract_field(&evidence["run"]["lifecycle"]["milestones"], "name").join(" "),
            milestones,
            "{plan_arguments}"
        );
        assert_eq!(evidence["status"], "VERIFIED", "{evidence:#}");
        env.run_execbro(&["cancel", &operation]).expect_success();
    }
    assert_eq!(hardware.with_device(IPHONE, |device| device.running_apps()), ["dev.execbro.notes"]);

    let created =
        env.run_execbro(&["apply", "--plan", &env.create_plan("logs --platform ios", &flutter)]).expect_success();
    let logs = created.replace(".execbro.dev", "").replace(" created", "");
    assert_contains(&env.wait_for_operation(&logs, "completion").expect_failure(), "is never complete");
    wait_until("the line is in the log", || {
        env.run_execbro(&["logs", &logs]).stdout.contains("a note was saved").then_some(())
    });
    env.run_execbro(&["cancel", &logs]).expect_success();

    write_file(&flutter.join("lib/main.dart"), "does-not-compile");
    let failure = env
        .wait_for_operation(&env.start_operation("build --platform android", &flutter), "completion")
        .expect_failure();
    assert_contains(
        &failure,
        "failed: it exited with code 1: COMPILER_ERROR: lib/main.dart:4: Expected ';' after this.",
    );
    let early_exit_operation =
        env.start_operation(&format!("start --port {}", env.first_port), &env.create_app_with_tool("expo", "true"));
    assert_contains(
        &env.wait_for_operation(&early_exit_operation, "completion").expect_failure(),
        "exited: it exited with code 0 before it got there",
    );
    assert_contains(&env.run_execbro(&["get", &early_exit_operation]).expect_success(), "Failed");
    env.run_execbro(&["delete", "deviceslot", "pixel"]).expect_success();
    hardware.assert_no_unrecognized_calls();
    env.assert_no_leaked_resources();
}

#[test]
fn large_output_is_redacted_in_bounded_memory() {
    let env = TestEnvironment::with_running_controller();
    let large_output_script = r#"
echo first hunter2-hunter2
yes "CompileC $(printf %0900d 0)" | head -c 150000000
head -c 130000000 /dev/zero | tr '\0' x
printf '\nlast hunter2-hunter2\nWaiting on http://localhost:1\n'
exec sleep 1000000"#;
    let app = env.create_app_with_tool("expo", large_output_script);
    write_file(&app.join(".env"), "KEY=hunter2-hunter2\n");
    let operation = env.start_operation(&format!("start --port {}", env.first_port), &app);
    let job = sysinfo::Pid::from_u32(env.wait_for_process("execbro job").pid);
    let mut system = System::new().unwrap();
    let mut peak_memory_bytes = 0;
    wait_until("it serves", || {
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[job]),
            true,
            ProcessRefreshKind::nothing().with_memory(),
        );
        peak_memory_bytes = peak_memory_bytes.max(system.process(job).unwrap().memory());
        env.client.get_operation(&operation["operation/".len()..]).unwrap().completed_at()
    });
    assert!(peak_memory_bytes < 100 << 20, "{peak_memory_bytes}");
    let stdout = env.get_evidence(&operation)["run"]["output"]["stdout"].take();
    let text = stdout["text"].as_str().unwrap();
    assert!(stdout["totalBytes"].as_u64() > Some(1 << 28) && text.len() < 130 << 10);
    assert!(text.starts_with("first $KEY\n") && text.contains("last $KEY\n"));
    let log = read_file(env.home().operation_log(&operation["operation/".len()..]));
    assert!(log.len() < 33 << 20 && !log.contains("hunter2"));
}

#[test]
fn operation_inherits_only_caller_environment() {
    let mut env = TestEnvironment::new();
    env.set_variable("API", "staging").set_variable("OTHER_PROJECTS_TOKEN", "made-up");
    env.start_controller();
    let app = env.create_app_with_tool(
        "expo",
        r#"echo "$API ${OTHER_PROJECTS_TOKEN:-none} development"; echo 'Waiting on http://localhost:1'"#,
    );
    write_file(&app.join(".env"), "MODE=development\n");
    let plan = env.create_plan(&format!("start --port {}", env.first_port), &app);
    let mut apply = env.create_execbro_command();
    apply.args(["apply", "--approve", "--plan", &plan]).env("API", "live").env_remove("OTHER_PROJECTS_TOKEN");
    let operation = Output::from_command(&mut apply, "").expect_success().replace(" created", "");
    wait_until("it runs", || env.marker_path("order").exists().then_some(()));
    env.kill_controller();
    env.wait_for_operation(&operation, "exit").expect_success();
    assert_contains(&env.run_execbro(&["logs", &operation]).expect_success(), "live none development");
    let variables = env.home().operation_environment(operation.rsplit('/').next().unwrap());
    wait_until("its variables are gone", || (!variables.exists()).then_some(()));
}

#[test]
fn documented_operation_example_runs() {
    let (env, _hardware) = create_env_with_iphone();
    let app = env.create_app_with_tool("expo", EXPO_RUN_SCRIPT);
    env.create_marker("installed");
    let mut output = String::new();
    let mut id = String::new();
    let mut name = String::new();
    for line in crate::manual::read_example_lines("operations") {
        let line = line.replace("--platform ios", &format!("--platform ios --port {}", env.first_port));
        let line = line.replace(" ID", &format!(" {id}")).replace("NAME", &name);
        let stdout = env.run_command_line(&format!("cd {}; {line}", app.display())).expect_success();
        let after = |word: &str| Some(stdout.split_once(word)?.1.split_whitespace().next()?.to_owned());
        id = after("--plan ").unwrap_or(id);
        name = after("operation.execbro.dev/").unwrap_or(name);
        output += &stdout;
    }
    ["completed: reached installed", "fresh", "is cancelled"].iter().for_each(|part| assert_contains(&output, part));
}
