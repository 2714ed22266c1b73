use serde_json::json;

use super::*;

#[test]
fn inspect_reports_projects_without_writing() {
    let env = TestEnvironment::new();
    let managed =
        [("package.json", "\u{feff}{\"dependencies\": {\"expo\": \"57\"}}"), ("node_modules/x/A.xcodeproj/p", "")];
    let bare =
        [("package.json", r#"{"dependencies": {"react-native": "1"}}"#), ("ios/B.xcodeproj/project.pbxproj", PBXPROJ)];
    for (name, files) in [("a", &managed[..]), ("b", &bare), ("c", FLUTTER_APP), ("d", XCODE_APP)] {
        env.create_directory(&format!("all/{name}"), files);
    }
    let workspace = env.create_directory("all", &[("lib/pubspec.yaml", &PUBSPEC.replace('\n', "\r\n"))]);
    env.run_shell(&workspace, "mkdir pipes; mkfifo pipes/package.json pipes/pubspec.yaml");
    let initial_files = env.run_shell(&env.root, "find . | sort");

    let (code, result) = env.run_json_command("inspect", &workspace);
    assert_eq!(
        (code, &result["schemaVersion"], &result["status"]),
        (20, &json!("rundocket.inspect.v1"), &json!("NEEDS_INPUT"))
    );
    let column = |field| extract_field(&result["projects"], field).join(" ");
    assert_eq!(column("id"), "expo:a react-native:b xcode:b/ios flutter:c xcode:c/ios xcode:d flutter:lib");
    assert_eq!(column("ownerProjectId"), "- - react-native:b - flutter:c - -");
    assert_eq!(column("mode"), "managed bare project app project project package");
    assert_eq!(result["selection"]["candidateProjectIds"], json!(["expo:a", "react-native:b", "flutter:c", "xcode:d"]));
    let (code, single_project) = env.run_json_command("inspect c", &workspace);
    assert_eq!((code, &single_project["selection"]["selectedProjectId"]), (0, &json!("flutter:.")));
    assert_eq!(env.run_json_command("inspect --max-depth 0", &workspace).0, 30);
    assert_eq!(env.run_json_command("inspect nowhere", &workspace).1["error"]["code"], "WORKSPACE_NOT_FOUND");
    assert_eq!(env.run_json_command("plan test", &workspace).1["error"]["code"], "NEEDS_PROJECT");
    let rundocket = |arguments: &[&str]| {
        Output::from_command(
            env.create_command(env!("CARGO_BIN_EXE_rundocket")).args(arguments).current_dir(&workspace),
            "",
        )
    };
    assert_contains(&rundocket(&["inspect", "d"]).expect_success(), "Selected: xcode:.");
    assert_eq!(
        [rundocket(&["inspect", "--max-depth", "13"]).code, env.run_execbro(&["plan", "dance"]).code],
        [Some(64); 2]
    );
    assert_eq!(env.run_shell(&env.root, "find . | sort"), initial_files);
    assert_contains(
        &read_file(Path::new(&rundocket(&["skill", "path"]).expect_success()).join("SKILL.md")),
        "operation_await",
    );
}

#[test]
fn doctor_reports_hints_without_account_names() {
    let mut env = TestEnvironment::new();
    let _hardware = env.install_fake_hardware();
    let app = env.create_directory("app", &[("package.json", r#"{"dependencies": {"expo": "57"}}"#)]);
    env.write_script("eas", r#"case $1 in whoami) test -e "$LAB/marks/in" && echo someone || { echo "Not logged in" >&2; exit 1; } ;; *) echo eas-cli/18 ;; esac"#);
    let provider = |id: &str| {
        let (code, result) = env.run_json_command("doctor", &app);
        assert!(code == 0 && !result.to_string().contains("someone"), "{result:#}");
        result["providers"].as_array().unwrap().iter().find(|provider| provider["id"] == id).unwrap().clone()
    };
    for (id, availability, hint) in [
        ("expo-local", "unavailable", "install the project's dependencies"),
        ("expo-mcp-local", "needs_server", "apply a `start` plan"),
        ("expo-eas-cli", "needs_auth", "eas login"),
    ] {
        let result = provider(id);
        assert_eq!(result["availability"], availability);
        assert_contains(result["reason"].as_str().unwrap(), hint);
    }
    env.create_marker("in");
    assert_eq!(provider("expo-eas-cli")["tools"][0]["authenticated"], true);
    assert_eq!(extract_field(&provider("android-emulators")["details"]["devices"], "name"), AVDS);
    let (code, error_response) = env.run_json_command("doctor --expo-dev-server-url http://metro.invalid:8081", &app);
    assert_eq!((code, &error_response["error"]["code"]), (1, &json!("INVALID_INPUT")));
}

#[test]
fn apply_rejects_stale_or_unapproved_plan() {
    let mut env = TestEnvironment::new();
    let _hardware = env.install_fake_hardware();
    let app = env.create_app_with_tool("expo", "");
    let (code, plan) = env.run_json_command("plan launch --platform ios", &app);
    assert_eq!((code, &plan["requiredInputs"]), (20, &json!(["deviceId"])));
    let get_apply_error =
        |id: &str, approve: &[&str]| env.run_execbro(&[&["apply", "--plan", id], approve].concat()).expect_failure();
    assert_contains(&get_apply_error(plan["planId"].as_str().unwrap(), &["--approve"]), "EXECUTION_UNAVAILABLE");
    assert_eq!(
        env.run_json_command("plan launch --platform ios --device-id=--help", &app).1["error"]["code"],
        "INVALID_INPUT"
    );

    let launch = format!("launch --platform ios --device-id {IPHONE} --port {}", env.first_port);
    let output =
        Output::from_command(env.create_execbro_command().arg("plan").args(launch.split(' ')).current_dir(&app), "")
            .expect_success();
    assert_contains(&output, &format!("Command preview: expo run:ios --device {IPHONE} --port {}\n", env.first_port));
    assert_contains(&output, "Completion: installed (the process keeps running afterwards)\n");
    let first = env.create_plan(&launch, &app);
    for generated_file in ["node_modules/a.js", "dist/a.js", ".expo/a"] {
        write_file(&app.join(generated_file), "");
    }
    assert_eq!(env.create_plan(&launch, &app), first);
    assert_ne!(env.create_plan(&format!("{launch} --configuration Release"), &app), first);
    assert_contains(&get_apply_error("plan_00", &["--approve"]), "PLAN_NOT_FOUND");
    assert_contains(&get_apply_error(&first, &[]), "NEEDS_APPROVAL");
    let listener = std::net::TcpListener::bind(("127.0.0.1", env.first_port)).unwrap();
    assert_contains(&get_apply_error(&first, &["--approve"]), "PORT_IN_USE");
    drop(listener);

    write_file(&app.join(".gitignore"), ".env\n");
    let changes: [&dyn Fn(); 4] = [
        &|| write_file(&app.join("App.js"), "1"),
        &|| write_file(&app.join("src/build/steps.js"), ""),
        &|| write_file(&app.join(".env"), "A=1"),
        &|| env.write_script("xcodebuild", "echo Xcode 27"),
    ];
    for change in changes {
        let id = env.create_plan(&launch, &app);
        change();
        assert_contains(&get_apply_error(&id, &["--approve"]), "STALE_PLAN");
    }
    let in_task = Output::from_command(
        env.create_execbro_command().args(["apply", "--approve", "--plan", &first]).env("EXECBRO_TASK", "a"),
        "",
    );
    assert_contains(&in_task.expect_failure(), "cannot apply plans");
    assert_eq!(env.run_execbro(&["get", "operations", "-o", "name"]).expect_success(), "");
}
