//! What a model agent is told.

use serde_json::json;

use super::assert_not_contains;
use crate::support::*;

#[test]
fn a_customized_system_prompt_still_gets_finish_and_an_approved_plan_gets_the_suffix() {
    let mut env = TestEnvironment::new();
    let model = env.start_model(json!([
        Model::call_mcp_tool("claude", "execbro", "verdict", json!({"verdict": "proceed", "text": "Add a file."})),
        {"text": "The plan.", "finish": false},
        {"text": "Done."},
    ]));
    write_file(&env.home().templates().join("headless-system-prompt.md"), "Follow the house style.");
    env.update_config(json!({"sessionReport": {"enabled": false}}));
    env.create_repo_with(&[], json!({"checks": ["true"], "review": ["plan"]}));
    env.start_controller();
    env.apply_claude_task("a", json!({"agent": {"allowDomains": ["api.shop.test"]}}));
    env.wait_for_reason("a", "PlanReady");
    let conversation = model.get_last_conversation();
    for expected in [r"<task>\nDo the work\n</task>", r"run them yourself first:\n- true", "real backend"] {
        assert_contains(&conversation, expected);
    }
    assert_not_contains(&conversation, "has your plan. Go ahead");
    assert_not_contains(&conversation, "call `submit_flow`");

    env.run_execbro(&["approve", "a"]).expect_success();
    assert_eq!(env.wait_for_success("a").warnings, [""; 0]);
    assert_contains(&model.get_last_conversation(), "call `submit_flow`");
    let system_prompt = model.get_system_prompt();
    for expected in ["Follow the house style.", "execbro tool `finish`", "api.shop.test", "jest --no-watchman"] {
        assert_contains(&system_prompt, expected);
    }
}
