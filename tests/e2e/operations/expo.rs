use execbro_drivers::tree;
use serde_json::json;

use super::*;

#[test]
fn jest_failure_reports_file_and_line() {
    let env = TestEnvironment::with_running_controller();
    let manifest = r#"{"dependencies": {"expo": "57"}, "scripts": {"test": "jest --colors"}}"#;
    let test = "test('adds', () => {\n  console.log('EADDRINUSE');\n  expect(1 + 1).toBe(2);\n});\n";
    let app = env.create_directory("app", &[("package.json", manifest), ("sum.test.js", test)]);
    env.wait_for_operation(&env.start_operation("test", &app), "completion").expect_success();
    write_file(&app.join("sum.test.js"), &test.replace("toBe(2)", "toBe(3)"));
    let operation = env.start_operation("test", &app);
    assert_contains(
        &env.wait_for_operation(&operation, "completion").expect_failure(),
        "code 1: TESTS_FAILED: sum.test.js:3: adds",
    );
    assert_eq!(env.run_json_command(&format!("evidence {operation}"), &app).0, 1);
}

#[test]
fn sitemap_lists_each_route_once() {
    let env = TestEnvironment::new();
    let files =
        ["_layout.tsx", "+not-found.tsx", "(tabs)/index.tsx", "orders/[id].tsx", "orders/[id].web.tsx", "a+api.ts"];
    let app =
        env.create_directory("app", &[("package.json", r#"{"dependencies": {"expo": "57", "expo-router": "6"}}"#)]);
    files.iter().for_each(|file| write_file(&app.join("src/app").join(file), ""));
    let sitemap = Mcp::start(&mut env.create_execbro_command())
        .call_for_json("expo_router_sitemap", json!({"workspacePath": app}));
    assert_eq!(extract_field(&sitemap["routes"], "path"), ["/", "/a", "/orders/[id]"]);
}

mod long {
    use super::*;

    #[test]
    fn expo_operation_survives_mcp_reconnect() {
        let env = TestEnvironment::new();
        let app = env.create_example_checkout().path;
        tree::copy(&tool_path("app/node_modules"), &app.join("node_modules")).unwrap();
        env.run_shell(&app, "echo 'console.warn(\"the shop opens\");' >>index.ts");
        let connect = || Mcp::start(&mut env.create_command(env!("CARGO_BIN_EXE_rundocket")));
        let with_workspace = |arguments| merge_json(json!({"workspacePath": app}), &arguments);

        let mut mcp = connect();
        assert_eq!(mcp.list_tools().len(), 12);
        assert_eq!(
            mcp.call_for_json("workspace_inspect", with_workspace(json!({})))["selection"]["selectedProjectId"],
            "expo:."
        );
        assert_eq!(mcp.call_for_json("workspace_inspect", json!({"workspacePath": "."}))["status"], "FAILED");
        mcp.assert_call_fails("expo_find_view", with_workspace(json!({"testID": "a"})), "NEEDS_SERVER");
        let plan =
            mcp.call_for_json("operation_plan", with_workspace(json!({"operation": "start", "port": env.first_port})))
                ["planId"]
                .take();
        assert_eq!(
            mcp.call_for_json("operation_apply", with_workspace(json!({"planId": plan})))["error"]["code"],
            "NEEDS_APPROVAL"
        );
        let run =
            mcp.call_for_json("operation_apply", with_workspace(json!({"planId": plan, "approved": true})))["runId"]
                .take();
        drop(mcp);

        let mut other_entry = env.create_command(env!("CARGO_BIN_EXE_rundocket-mcp"));
        let mut mcp = Mcp::attach(&mut other_entry);
        let run = with_workspace(json!({"runId": run}));
        let awaited = mcp.call_for_json("operation_await", run.clone());
        assert_eq!([&awaited["outcome"], &awaited["run"]["state"]], ["completed", "running"], "{awaited:#}");
        let other_workspace_arguments = merge_json(run.clone(), &json!({"workspacePath": env.root}));
        assert_eq!(mcp.call_for_json("operation_status", other_workspace_arguments)["error"]["code"], "RUN_NOT_FOUND");
        assert_contains(
            &mcp.call_for_json("capabilities_list", with_workspace(json!({})))["providers"].to_string(),
            "devServerUrl",
        );

        let on_web = |arguments| merge_json(with_workspace(json!({"platform": "web"})), &arguments);
        mcp.assert_output_contains("expo_find_view", on_web(json!({"testID": "orders"})), "#orders");
        mcp.call("expo_take_screenshot", on_web(json!({})));
        let full_screenshot = mcp.images[0]["data"].clone();
        mcp.assert_output_contains("expo_take_screenshot", on_web(json!({"testID": "orders"})), "The view orders");
        assert_ne!(mcp.images[0]["data"], full_screenshot);
        let logs = mcp.assert_output_contains(
            "expo_collect_logs",
            with_workspace(json!({"durationMs": 0, "logLevel": "warn", "filter": "sh.p"})),
            "the shop opens",
        );
        assert_eq!(logs.lines().count(), 1);
        mcp.assert_call_fails(
            "expo_collect_logs",
            with_workspace(json!({"devServerUrl": "http://metro.invalid:1"})),
            "not a loopback URL",
        );
        let other = json!({"workspacePath": env.create_app_with_tool("expo", ""), "devServerUrl": format!("http://localhost:{}", env.first_port)});
        mcp.assert_call_fails("expo_collect_logs", other, "serves another project");

        assert_eq!(mcp.call_for_json("evidence_get", run.clone())["freshness"]["status"], "fresh");
        assert_eq!(mcp.call_for_json("operation_cancel", run)["state"], "cancelled");
        drop(mcp);
        env.assert_no_leaked_resources();
    }
}
