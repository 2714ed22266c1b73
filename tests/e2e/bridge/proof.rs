//! The bridge inside a Task: the agent's tools, the sign-in, flows and the proof.

use execbro_resources::{ConditionType, Coverage, Phase};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::server::{Api, PASSWORD};
use crate::support::*;

fn read_fixture(name: &str) -> String {
    read_file(project_path("tests/e2e/bridge/fixture").join(name))
}

fn create_tool_turn(name: &str, input: Value) -> Value {
    json!({"tool": format!("mcp__execbro__{name}"), "input": input})
}

#[test]
fn signed_in_flow_is_verified_without_leaking_secrets() {
    let mut env = TestEnvironment::new();
    let api = Api::start();
    let screen = "src/NotesScreen.tsx";
    let steps =
        json!([{"tap": "Notes"}, {"type": "Milk", "into": "note-input"}, {"tap": "Save note"}, {"expect": "Milk"}]);
    let model = env.start_model(json!([
        create_tool_turn("get_logs", json!({})),
        Model::call_bash(&format!("sed -i.old 's/Add note/Save note/' {screen}; rm {screen}.old")),
        create_tool_turn("provision", json!({})),
        create_tool_turn("get_logs", json!({})),
        create_tool_turn("get_network_requests", json!({})),
        create_tool_turn("inspect_component", json!({"componentName": "Gate"})),
        create_tool_turn("submit_flow", json!({"name": "save-note", "steps": steps})),
        // Neither the mock nor the broken edit may affect the final proof.
        create_tool_turn("network_mock", json!({"action": "add", "url": "login", "status": 500})),
        Model::call_bash(&format!("sed -i.old 's/draft.trim() }}/draft.trim(), x: JSON.parse(\"broken till\") }}/' {screen}; rm {screen}.old")),
        {"text": "Saving works."},
        Model::call_bash(&format!("sed -i.old 's/, x: JSON.parse(\"broken till\")//' {screen}; rm {screen}.old")),
        {"text": "Now it does."},
    ]));
    write_file(&env.root.join("shop.env"), &format!("EXPO_PUBLIC_API={}\nSHOP_PASSWORD={PASSWORD}\n", api.url("")));
    let sign_in =
        json!([{"type": "[secret:SHOP_PASSWORD]", "into": "password"}, {"tap": "Sign in"}, {"expect": "Corner Shop"}]);
    let repo = env.create_example_repo(json!({"envFile": env.root.join("shop.env"), "signIn": sign_in}));
    write_file(&repo.path.join("gate/index.tsx"), &read_fixture("gate.tsx"));
    write_file(&repo.path.join("index.ts"), "import './gate';\n");
    env.write_script("npx", "touch $LAB/marks/node-server");
    let node_server = |package: &str| json!({"command": "npx", "args": ["-y", package]});
    let servers =
        json!({"execbro": node_server("execbro@latest"), "devtools": node_server("react-native-ai-devtools")});
    write_file(&repo.path.join(".mcp.json"), &json!({"mcpServers": servers}).to_string());
    let for_repo =
        json!({repo.path.to_str().unwrap(): {"mcpServers": {"local": node_server("react-native-ai-debugger")}}});
    let user_config = json!({"mcpServers": {"mine": node_server("execbro")}, "projects": for_repo});
    write_file(&env.root.join("home/.claude.json"), &user_config.to_string());
    env.run_shell(&repo.path, "git add -A; git commit -qm gate");
    env.start_controller();
    env.apply_claude_task("a", json!({}));

    let status = env.wait_for_success("a");
    let conversation = model.get_last_conversation();
    for part in [
        "Call `provision` first",
        "log first line",
        "log trying [secret:SHOP_PASSWORD]",
        "/login?api_key=[secret:",
        "The flow save-note passes",
        r#"The flow save-note failed at step 3, {\"tap\":\"Save note\"}: The app threw an uncaught exception"#,
        "src/NotesScreen.tsx:13",
    ] {
        assert_contains(&conversation, part);
    }
    let verified = status.conditions.get(ConditionType::Verified).unwrap();
    assert!(verified.message.ends_with("The proof covers the flow save-note."), "{}", verified.message);
    let proof = status.proof.unwrap();
    assert_eq!((proof.covers, &proof.commit), (Coverage::Flows, &env.run_git(&repo, "rev-parse task/a")));
    assert_eq!(TestEnvironment::read_header_color(&proof.flows[0].screenshots[0]), "#0b6e4f");
    let stored_flow: Value = serde_json::from_str(&read_file(&proof.flows[0].file)).unwrap();
    assert_eq!(stored_flow, json!({"name": "save-note", "signIn": sign_in, "steps": steps}));
    let report = env.read_report("a");
    for activity in ["While the agent drove the app", "During the proof"] {
        let row = report.lines().find(|line| line.starts_with(&format!("- {activity}: POST ")));
        assert!(row.is_some_and(|row| row.contains("/login (") && !row.contains("api_key")), "{report}");
    }
    // From the agent's first launch to the last proof's, under one bridge.
    assert_contains(&read_file(env.home().task_log("a", "app")), "== browser, start 4\n");

    env.assert_no_leaked_resources();
    assert!(!env.marker_path("node-server").exists());
    let search = format!(
        "grep -rl {SECRET_MARKER} $EXECBRO_HOME/logs $EXECBRO_HOME/reports $EXECBRO_HOME/status controller.log home/.claude || true"
    );
    assert_eq!((env.run_shell(&env.root, &search).as_str(), conversation.contains(SECRET_MARKER)), ("", false));
}

fn check_tools_are_scoped_to_task(env: &TestEnvironment, hardware: &Hardware) {
    let mut mcp = Mcp::start(env.create_execbro_command().env("EXECBRO_TASK", "a"));
    mcp.assert_output_contains("get_logs", json!({"epoch": 1}), "log first line");
    mcp.assert_output_contains("get_network_requests", json!({"epoch": 1}), "/status -> 200");
    // A mock rule applies to the first request of a new process.
    mcp.call("network_mock", json!({"action": "add", "url": "/status", "status": 418}));
    let app = hardware.with_device(IPHONE, |device| device.running_apps()).remove(0);
    mcp.call("ios_launch_app", json!({"bundleId": app}));
    mcp.wait_for_output("get_network_requests", json!({"status": 418}), "[MOCKED: m1]");

    hardware.simulate_user_session(IPHONE_2, None);
    mcp.assert_call_fails("ios_screenshot", json!({"udid": IPHONE_2}), "no such device is connected");
    mcp.assert_call_fails("connect_metro", json!({"port": env.first_port + 1}), "only its own Metro");
    mcp.assert_call_fails(
        "open_url",
        json!({"url": "exp+bare://expo-development-client/?url=x"}),
        "stays on its own Metro",
    );
    mcp.assert_call_fails(
        "http_request",
        json!({"url": Api::start().url("/me")}),
        "only what the app itself has called",
    );
    mcp.assert_call_fails("screenshot", json!({"outputPath": "../b.png"}), "outside the worktree");
    mcp.assert_call_fails("submit_flow", json!({"name": "../b", "steps": [{"expect": "Open"}]}), "name: ");
    let typed = json!([{"type": "[secret:HOME]", "into": "a"}, {"expect": "b"}]);
    mcp.assert_call_fails("submit_flow", json!({"name": "b", "steps": typed}), "only the Repo's signIn");
    assert_eq!(mcp.call("list_devices", json!({})), format!("iphone (ios, {IPHONE})"));
    let mut standalone_client = Mcp::start(&mut env.create_execbro_command());
    standalone_client.assert_output_contains(
        "scan_metro",
        json!({"startPort": env.first_port, "endPort": env.first_port}),
        "left alone",
    );

    let supervisor = Some(env.find_supervisor("-bridge"));
    let bridge = env
        .list_processes()
        .into_iter()
        .find(|process| process.parent == supervisor && process.command.contains(" job "));
    env.send_signal(bridge.unwrap().pid, Signal::KILL);
    wait_until("there is a new bridge", || (env.get_status("a").progress.generations.bridge == 1).then_some(()));
    mcp.wait_for_screen_text("button \"Open\"");
}

mod long {
    use super::*;

    #[test]
    fn native_tasks_sign_in_with_soft_keyboard() {
        let mut env = TestEnvironment::new();
        let hardware = env.install_fake_hardware();
        let repo = env.create_app_checkout("tests/bare-app");
        write_file(&repo.path.join("index.js"), &read_fixture("sign-in.js"));
        env.run_shell(&repo.path, "git commit -qam sign-in");
        env.warm_cache_for("tests/bare-app");
        env.update_config(
            json!({"maxFixRounds": 0, "shutdownDeviceAfterTask": true, "readinessTimeouts": {"metroReadySec": 200}}),
        );
        let env_file = env.root.join("shop.env");
        write_file(&env_file, &format!("SHOP_PASSWORD={SECRET_MARKER}-password\n"));
        let sign_in = json!([
            {"type": "ann@shop.test", "into": "email"}, {"tap": "Continue"},
            {"type": "[secret:SHOP_PASSWORD]", "into": "password"}, {"tap": "Sign in"},
            {"expect": "Orders of ann@shop.test"},
        ]);
        env.apply_resource("Repo", "shop", json!({"path": repo.path, "envFile": env_file, "signIn": sign_in}));
        env.start_controller();
        for (platform, device_id) in [("ios", IPHONE), ("android", AVD)] {
            env.apply_resource("DeviceSlot", platform, json!({"platform": platform, "deviceId": device_id}));
            env.apply_task(platform, "touch work", json!({"devices": [{"platform": platform}], "verify": "required"}));
            let status = env.wait_for_success(platform);
            assert!(status.conditions.is_true(ConditionType::Verified), "{}", status.message);
            assert_eq!(status.proof.unwrap().covers, Coverage::SignIn);
        }
        hardware.assert_no_unrecognized_calls();
        env.assert_no_leaked_resources();
    }

    #[test]
    fn expo_router_proof_requires_build_and_route() {
        let mut env = TestEnvironment::new();
        env.use_npm_cache();
        env.update_config(
            json!({"maxFixRounds": 2, "readinessTimeouts": {"metroReadySec": 200, "appInstallSec": 900}}),
        );
        env.apply_resource("Repo", "shop", json!({"path": env.create_app_checkout("tests/router-app").path}));
        env.apply_resource("DeviceSlot", "browser", json!({"platform": "web"}));
        env.start_controller();
        let script = r#"round=$(wc -l <$LAB/marks/runs-a | tr -d ' '); cat >$LAB/marks/told-$round; git checkout main -- .
        case $round in
        1)  reach installed; execbro provision; reach provisioned
            execbro tool submit_flow '{"name": "buy", "steps": [{"tap": "Buy"}, {"expect": "Ordered"}]}'
            execbro tool open_url '{"url": "/help"}' >$LAB/marks/opened
            echo 'let = = ;' >>answers.ts;;
        2)  rm app/index.tsx;;
        3)  touch work;;
        esac"#;
        env.apply_task("a", script, json!({}));
        // Wait for each step, since the total duration on a slow machine exceeds the timeout of one wait.
        for marker in ["installed", "provisioned", "told-2", "told-3"] {
            wait_until(marker, || {
                (env.marker_path(marker).exists() || env.get_status("a").is_complete()).then_some(())
            });
        }
        assert_eq!(env.wait_for_success("a").proof.unwrap().flows.len(), 1);
        assert_contains(&read_file(env.marker_path("opened")), "Ask us");
        let agent_input = read_file(env.marker_path("told-2"));
        assert!(
            agent_input.contains("does not build")
                && agent_input.contains("answers.ts")
                && !agent_input.contains("<html"),
            "{agent_input}"
        );
        assert_contains(&read_file(env.marker_path("told-3")), "no route");
    }

    #[test]
    fn throwing_native_app_is_not_verified() {
        let mut env = TestEnvironment::new();
        let hardware = env.install_fake_hardware();
        let repo = env.create_app_checkout("tests/bare-app");
        write_file(&repo.path.join("index.js"), &read_fixture("bare.js"));
        env.run_shell(&repo.path, "git commit -qam shop");
        env.warm_cache_for("tests/bare-app");
        env.update_config(
            json!({"maxFixRounds": 1, "shutdownDeviceAfterTask": true, "readinessTimeouts": {"metroReadySec": 200}}),
        );
        env.apply_resource("Repo", "shop", json!({"path": repo.path}));
        env.apply_resource("DeviceSlot", "iphone", json!({"platform": "ios", "deviceId": IPHONE}));
        env.start_controller();
        let script = r#"cat >$LAB/marks/told; git checkout main -- index.js
            if grep -q 'not accepted' $LAB/marks/told; then sed -i.old 's/"open"\].join/"open"].joyn/' index.js; rm index.js.old
                execbro provision
                execbro tool submit_flow '{"name": "till", "steps": [{"tap": "Open"}, {"expect": "Till open"}]}' || true
                exit
            fi
            execbro provision
            execbro tool execute_in_app '{"expression": "require(`react-native/Libraries/LogBox/Data/LogBoxData`).isDisabled()"}' | grep true
            reach up; await go
            echo 'throw new Error("no till");' >>index.js"#;
        env.apply_task("a", script, json!({}));
        wait_until("the app is running", || {
            let status = env.get_status("a");
            assert!(!status.is_complete(), "{}", status.message);
            env.marker_path("up").exists().then_some(())
        });
        check_tools_are_scoped_to_task(&env, &hardware);
        env.create_marker("go");

        let status = env.wait_for_completion("a", Phase::Failed);
        assert_contains(
            &read_file(env.marker_path("told")),
            "The app threw an uncaught exception:\nError: no till\n    at /",
        );
        assert_contains(&status.message, "The flow till failed at step");
        assert_contains(&status.message, "joyn is not a function");
        assert!(!status.conditions.is_true(ConditionType::Verified) && status.proof.is_none());
        assert!(hardware.lock_state().metro_connections.iter().all(|(_, port)| *port == env.first_port));
        hardware.assert_no_unrecognized_calls();
        env.assert_no_leaked_resources();
    }
}
