//! Checks that fail on the base commit too, and the report at the delivery gate.

use execbro_resources::{CheckOutcome, ConditionStatus, ConditionType, Phase, TaskStatus};
use serde_json::json;

use crate::support::*;

/// Prints each line of `*.txt` that contains TODO, by absolute path and line number. It needs the earlier check's file.
const LINT_CHECK: &str =
    r#"echo "$PWD" >>$LAB/marks/linted; test -e built || echo not built; ! grep -Hn TODO "$PWD"/*.txt"#;

fn list_outcomes(status: &TaskStatus) -> Vec<CheckOutcome> {
    status.checks.iter().map(|result| result.outcome).collect()
}

#[test]
fn only_new_failures_of_a_failing_check_go_back_to_the_agent() {
    let env = TestEnvironment::with_running_controller();
    let files = [("old.txt", "TODO: old\n"), (".gitignore", "built\n")];
    env.create_repo_with(&files, json!({"checks": ["touch built", LINT_CHECK, "true"]}));
    env.apply_task("unrelated", "printf 'one\\nTODO: old\\n' >old.txt", json!({}));
    let status = env.wait_for_success("unrelated");
    assert_eq!(list_outcomes(&status), [CheckOutcome::Passed, CheckOutcome::AlreadyFailing, CheckOutcome::Passed]);
    let condition = status.conditions.get(ConditionType::ChecksPassed).unwrap();
    assert_eq!((condition.status, condition.reason.as_str()), (ConditionStatus::False, "AlreadyFailing"));
    assert_eq!(env.count_agent_runs("unrelated"), 1);
    assert_contains(&status.message, "Checks that still fail, as on the base commit: echo");
    for expected in ["- Checks passed: no.", "## Already failing", "old.txt:2:TODO: old", "can hide later failures"] {
        assert_contains(&env.read_report("unrelated"), expected);
    }

    let script =
        "if [ -e new.txt ]; then cat >$LAB/marks/prompt; echo done >new.txt; else echo 'TODO: new' >new.txt; fi";
    env.apply_task("regresses", script, json!({"review": ["delivery"]}));
    env.wait_for_reason("regresses", "WorkReady");
    let prompt = read_file(env.marker_path("prompt"));
    assert!(prompt.contains("new.txt:1:TODO: new") && !prompt.contains("TODO: old"), "{prompt}");
    let report = env.read_report("regresses");
    let sections = ["**AwaitingApproval** (Unverified)", "## Fixed on the way", "TODO: new", "## Already failing"];
    assert!(sections.map(|text| report.find(text).unwrap_or_else(|| panic!("no {text} in {report}"))).is_sorted());
    assert_eq!(env.run_execbro(&["report", "regresses"]).expect_success(), report.trim_end());

    env.apply_task("lands", "touch other", json!({"delivery": "direct"}));
    assert_contains(&env.wait_for_reason("lands", "WorkReady").message, "Checks that still fail");

    env.apply_task("fixes", "echo done >old.txt", json!({}));
    assert!(env.wait_for_success("fixes").conditions.is_true(ConditionType::ChecksPassed));
    let directories = read_file(env.marker_path("linted"));
    assert_eq!(directories.lines().filter(|directory| directory.ends_with("/source")).count(), 1, "{directories}");
}

#[test]
fn failure_is_a_regression_unless_the_base_commit_shows_it() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    env.set_variable("DB_PASSWORD", "made-up-1234");
    env.start_controller();
    let repo = env.create_repo_with(&[("check.sh", "exit 0"), ("package.json", "{}")], json!({}));
    for (name, spec) in [
        ("base-version-passes", json!({"checks": ["sh check.sh", "true"]})),
        ("no-program", json!({"checks": ["missing-linter --strict", "true"]})),
        ("no-script", json!({"checks": ["npm run tests", "true"]})),
        ("no-credential", json!({"checks": ["echo error: DB_PASSWORD is not set; false", "true"]})),
        ("silent", json!({"checks": ["false", "true"]})),
        (
            "base-setup-fails",
            json!({"checks": ["echo error; false", "true"], "setup": ["[ \"${PWD##*/}\" != source ]"]}),
        ),
    ] {
        env.apply_resource("Repo", "shop", merge_json(json!({"path": repo.path}), &spec));
        env.apply_task(name, "echo 'echo error; exit 1' >check.sh", json!({}));
        let status = env.wait_for_completion(name, Phase::Failed);
        assert_eq!(list_outcomes(&status), [CheckOutcome::Failed, CheckOutcome::NotRun], "{name}");
    }
}
