//! Whose fault it is when Metro does not start. Each test starts Metro at least four times.

mod long {
    use serde_json::json;

    use crate::support::*;

    const BREAK_METRO: &str = "echo 'throw new Error(\"bad config\")' >metro.config.js";

    #[test]
    fn a_change_that_breaks_metro_goes_back_to_the_agent() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        env.update_config(json!({"maxFixRounds": 1}));
        env.start_controller();
        let script = format!(
            "if grep 'Metro does not start'; then rm metro.config.js; {}; exit; fi
            {BREAK_METRO}; execbro provision 2>$LAB/marks/answer || true",
            set_accent_color_script("#112233")
        );
        env.apply_task("a", &script, json!({}));
        let status = env.wait_for_success("a");
        assert_contains(&read_file(env.marker_path("answer")), "Fix that, and provision again");
        assert_eq!(get_verified_color(&status), "#112233");
        assert_eq!(env.run_git(&repo, "log --format=%s --name-only main..task/a"), "Do the work\n\nsrc/theme.ts");
        assert_contains(&read_file(env.home().task_log("a", "metro")), "Metro starts on the base commit");
        env.assert_no_leaked_resources();
    }

    #[test]
    fn a_change_that_makes_metro_hang_goes_back_to_the_agent() {
        let mut env = TestEnvironment::new();
        env.create_example_repo(json!({"verify": "required"}));
        env.update_config(json!({"maxFixRounds": 0, "readinessTimeouts": {"metroReadySec": 30}}));
        env.start_controller();
        let config = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)";
        env.apply_task("a", &format!("echo '{config}' >metro.config.js"), json!({}));
        let status = env.wait_for_completion("a", execbro_resources::Phase::Failed);
        assert_eq!(status.reason.as_str(), "AppFailed", "{}", status.message);
        assert_contains(&status.message, "Metro did not answer");
        assert_contains(&read_file(env.home().task_log("a", "metro")), "Metro starts on the base commit");
    }

    #[test]
    fn a_metro_that_also_fails_on_the_base_is_not_the_changes_fault() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        env.run_shell(&repo.path, &format!("{BREAK_METRO}; git add -A; git commit -qm broken"));
        env.start_controller();
        env.apply_task("a", "touch work; execbro provision || true", json!({}));
        let status = env.wait_for_success("a");
        assert_eq!(status.reason.as_str(), "Unverified");
        assert_contains(&status.message, "It fails on the base commit too");
        assert_eq!(env.count_agent_runs("a"), 1);
    }
}
