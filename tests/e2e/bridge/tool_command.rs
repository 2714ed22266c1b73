//! `execbro tool`, as a `command` agent uses it.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn tools_are_listed_without_task() {
    let env = TestEnvironment::new();
    let list = env.run_execbro(&["tool"]).expect_success();
    assert_eq!(env.run_execbro(&["tool", "--help"]).expect_success(), list);
    for tool in execbro_bridge::tools::list_available_tools(true) {
        assert_contains(&list, &format!("\n{} ", tool.name));
    }
    let get_help = |name: &str| {
        Vec::from_iter(env.run_execbro(&["tool", name, "--help"]).expect_success().split_whitespace().map(String::from))
            .join(" ")
    };
    assert_contains(&get_help("execute_in_app"), "timeoutMs integer Default 10000");
    assert_contains(&get_help("logbox"), r#"action "detect" | "dismiss" | "ignore" | "push" Required."#);
    assert_contains(&get_help("submit_flow"), "steps[].tap");
    assert_contains(&get_help("get_usage_guide"), "It has no parameters.");
    assert_contains(&env.run_execbro(&["tool", "get_log", "-h"]).expect_failure(), "did you mean get_logs?");
    assert_contains(&env.run_execbro(&["tool", "get_logs"]).expect_failure(), "--task");
}

mod long {
    use super::*;

    #[test]
    fn calls_survive_metro_restart_and_are_reported() {
        let mut env = TestEnvironment::new();
        env.update_config(json!({"maxFixRounds": 1, "sessionReport": {"enabled": true}}));
        env.create_example_repo(json!({}));
        env.start_controller();
        let script = r#"set -e
            if grep -q 'not accepted' -; then
                execbro tool tap '{"text": "OK"}' >/dev/null
                execbro tool tap '{"testID": "tab-About"}' >$LAB/marks/tapped
                execbro tool tap '{"testID": "absent"}' 2>/dev/null || true
                echo 'Taking a screenshot'
                execbro tool screenshot >/dev/null
                execbro tool submit_flow '{"name": "about", "steps": [{"tap": "OK"}, {"expect": "Corner Shop"}]}' >$LAB/marks/submitted
                exit
            fi
            execbro provision
            # From here on, every launch and the proof meet a dialog.
            echo 'alert("Welcome");' >>index.ts
            execbro tool submit_flow '{"name": "about", "steps": [{"key": "no such key"}, {"expect": "Corner Shop"}]}' || true"#;
        env.apply_task("a", script, json!({}));
        assert_eq!(env.wait_for_success("a").proof.unwrap().flows.len(), 1);
        assert_contains(&read_file(env.marker_path("tapped")), "Running on");
        assert_contains(&read_file(env.marker_path("submitted")), "passes");

        let report = env.home().report("a");
        let analysis: Value = serde_json::from_str(&read_file(report.join("analysis.json"))).unwrap();
        assert_eq!([&analysis["toolCalls"], &analysis["toolErrors"], &analysis["screenshots"]], [6, 2, 1]);
        let filmstrip = read_file(report.join("filmstrip.html"));
        let positions = ["Screenshot 1 of 1", "tap tab-About", "Taking a screenshot"].map(|text| filmstrip.find(text));
        assert!(positions[0].is_some() && positions.is_sorted(), "{positions:?}");
        let is_track = |path: &std::path::PathBuf| path.to_string_lossy().ends_with(".chapters.vtt");
        let chapters: String =
            execbro_drivers::tree::list_children(&report).into_iter().filter(is_track).map(read_file).collect();
        assert_contains(&chapters, "tap tab-About");
    }
}
