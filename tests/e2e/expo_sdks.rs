//! Metro's start, readiness and inspector on each supported Expo SDK, where `localhost` resolves to IPv6 first.

mod long {
    use execbro_drivers::tree;
    use serde_json::json;

    use crate::native_builds::request_platforms;
    use crate::support::*;

    /// `installation` is the directory under target/tools that holds the SDK.
    fn check_sdk(installation: &str) {
        let mut env = TestEnvironment::new();
        env.use_npm_cache();
        let preload = project_path("tests/e2e/support/localhost-ipv6-first.js");
        env.set_variable("NODE_OPTIONS", format!("--require {}", json!(preload)));
        env.update_config(json!({"maxCacheGb": 0.6, "readinessTimeouts": {"metroReadySec": 200}}));
        let hardware = env.install_fake_hardware();
        let repo = env.create_example_checkout();
        for file in ["package.json", "package-lock.json"] {
            std::fs::copy(tool_path(installation).join(file), repo.path.join(file)).unwrap();
        }
        env.run_git(&repo, "commit -qam 'Change the SDK' --allow-empty");
        env.apply_resource("Repo", "shop", json!({"path": repo.path}));
        env.apply_resource("DeviceSlot", "browser", json!({"platform": "web"}));
        env.apply_resource("DeviceSlot", "pixel", json!({"platform": "android", "deviceId": AVD}));
        env.start_controller();

        let read_screens = "execbro provision
            for device in web android; do execbro tool get_screen_state \"{\\\"device\\\": \\\"$device\\\"}\" | grep '#orders'; done";
        env.apply_task(
            "a",
            &format!("{}; {read_screens}", set_accent_color_script("#112233")),
            request_platforms(&["web", "android"]),
        );
        assert_eq!(get_verified_color(&env.wait_for_success("a")), "#112233");
        hardware.assert_no_unrecognized_calls();

        tree::copy(&tool_path(installation).join("node_modules"), &repo.path.join("node_modules")).unwrap();
        let mut mcp = Mcp::start(&mut env.create_execbro_command());
        let with_workspace = |arguments| merge_json(json!({"workspacePath": repo.path}), &arguments);
        let plan =
            mcp.call_for_json("operation_plan", with_workspace(json!({"operation": "start", "port": env.first_port})));
        let run =
            mcp.call_for_json("operation_apply", with_workspace(json!({"planId": plan["planId"], "approved": true})));
        let result = mcp.call_for_json("operation_await", with_workspace(json!({"runId": run["runId"]})));
        assert_eq!(result["outcome"], "completed", "{result:#}");
        mcp.assert_output_contains(
            "connect_metro",
            json!({"port": env.first_port, "web": true}),
            "connected to browser",
        );
    }

    #[test]
    fn expo_sdk_54() {
        check_sdk("expo-54");
    }

    #[test]
    fn expo_sdk_55() {
        check_sdk("expo-55");
    }

    #[test]
    fn expo_sdk_56() {
        check_sdk("expo-56");
    }

    #[test]
    fn expo_sdk_57() {
        check_sdk("expo-57");
    }

    #[test]
    fn expo_sdk_58() {
        check_sdk("expo-58");
    }

    #[test]
    fn expo_sdk_59() {
        check_sdk("app");
    }
}
