//! Gates, verdicts and replies.

use execbro_resources::{ConditionType, Phase, Resolution};
use serde_json::json;

use crate::support::*;

fn check_plan_to_pull_request(agent: &str, forge: fn(&mut TestEnvironment, &Repo) -> Forge) {
    let mut env = TestEnvironment::new();
    let model = env.start_model(json!([
        Model::call_shell(agent, "echo too early >early.txt"),
        {"text": "Plan one: rewrite everything."},
        {"text": "Plan two: add one file."},
        Model::call_shell(agent, "echo one >work.txt; env >env.txt"),
        {"text": "Added it."},
        Model::call_shell(agent, "cat theirs.txt >>work.txt"),
        {"text": "Added theirs too."},
    ]));
    model.set_summary("All went well.");
    let repo = env.create_repo_with(&[], json!({"checks": ["echo $GH_TOKEN$GITLAB_TOKEN"], "review": ["plan"]}));
    let forge = forge(&mut env, &repo);
    env.update_config(json!({"maxDeviceFreeTasks": 1}));
    env.start_controller();
    env.apply_claude_task("a", json!({"agent": {"type": agent}, "delivery": "pullRequest"}));

    let first = env.wait_for_reason("a", "PlanReady");
    assert_eq!((first.phase, first.plan.as_deref()), (Phase::AwaitingApproval, Some("Plan one: rewrite everything.")));
    assert!(!env.home().worktree("a").join("early.txt").exists());
    env.run_execbro(&["reject", "a", "-m", "Too much."]).expect_success();
    wait_until("it has planned again", || env.get_status("a").plan.filter(|plan| plan.starts_with("Plan two")));
    assert_contains(&model.get_last_conversation(), "Too much.");
    wait_until("it holds nothing", || (env.read_grants().is_empty() && env.list_processes().len() == 1).then_some(()));
    wait_until("both were told", || {
        (read_file(env.marker_path("notifications")).matches("a awaits approval of its plan").count() == 2)
            .then_some(())
    });
    env.simulate_reboot();
    assert_contains(
        &env.run_execbro(&["approve", "a", "--hash", &first.approval.unwrap().hash]).expect_failure(),
        "has changed since",
    );
    assert_contains(&env.run_execbro(&["approve", "a"]).expect_failure(), "Plan two: add one file.");
    env.approve("a");

    let final_status = env.wait_for_success("a");
    assert_eq!((&final_status.session_id, &final_status.warnings), (&first.session_id, &vec![]));
    let [[branch, title, body]] = forge.list_pull_requests().try_into().unwrap();
    assert!(
        branch == "task/a" && ["Draft: Do the work", "draft=yes base=main Do the work"].contains(&&*title),
        "{title}"
    );
    ["**Succeeded** (Unverified)", "work.txt", "Plan two"].iter().for_each(|part| assert_contains(&body, part));
    assert!(final_status.delivery_url.as_ref().unwrap().ends_with("/1"));

    forge.push_line("task/a", "theirs.txt", "theirs");
    env.run_execbro(&["reply", "a", "Use what Dana pushed."]).expect_success();
    assert!(!env.get_status("a").is_complete() || env.get_status("a").commit != final_status.commit);
    let reply_status = env.wait_for_success("a");
    assert_eq!(
        (reply_status.session_id, reply_status.delivery_url, forge.list_pull_requests().len()),
        (final_status.session_id, final_status.delivery_url, 1)
    );
    assert_eq!(
        forge.run_as_teammate("git show origin/task/a:work.txt; git log --format=%s origin/task/a"),
        "one\ntheirs\nDo the work\ntheirs\nDo the work\nstart"
    );
    for part in
        ["Turn 1: PlanReady", "Plan one", "Turn 2: Unverified", "Added it.", "Added theirs too.", "> All went well."]
    {
        assert_contains(&env.read_report("a"), part);
    }
    assert_contains(&forge.list_pull_requests()[0][2], "Added theirs too.");
    assert_eq!(read_file(env.marker_path("notifications")).lines().count(), 4);
    assert!(!env.read_file_at(&repo, "task/a", "env.txt").unwrap().contains(Forge::TOKEN));
    assert_eq!(
        env.run_shell(env.home().root(), &format!("grep -rl {} . $LAB/controller.log || true", Forge::TOKEN)),
        ""
    );
    env.assert_no_leaked_resources();
}

#[test]
fn claude_completes_plan_review_and_pull_request() {
    check_plan_to_pull_request("claude", Forge::start_github);
}

#[test]
fn delivery_requires_approval_of_exact_commit() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"checks": ["echo ran >>$LAB/marks/checks"]}));
    let forge = Forge::start_github(&mut env, &repo);
    env.start_controller();
    env.apply_task("a", "echo one >work.txt", json!({"review": ["delivery"], "delivery": "push"}));
    let first_commit = env.wait_for_reason("a", "WorkReady").commit.unwrap();
    env.apply_task("sly", "! execbro approve a && ! env -u EXECBRO_TASK execbro approve a", json!({}));
    env.wait_for_success("sly");
    assert_eq!(read_file(env.home().transcript("sly")).matches("only a person can approve").count(), 2);

    env.run_shell(&env.home().worktree("a"), "echo two >>work.txt; git commit -qam two");
    assert_contains(&env.run_execbro(&["approve", "a", "--hash", &first_commit]).expect_failure(), "has changed since");
    let new_approval =
        wait_until("it asks again", || env.get_status("a").approval.filter(|approval| approval.hash != first_commit));
    assert_eq!(
        (
            forge.run_as_teammate("git branch -r --list 'origin/task/*'"),
            read_file(env.marker_path("checks")).lines().count()
        ),
        (String::new(), 2)
    );
    env.run_execbro(&["approve", "a", "--hash", &new_approval.hash[..10]]).expect_success();
    assert_eq!(
        env.wait_for_success("a").delivery_url.unwrap(),
        "https://github.com/team/shop/compare/main...task/a?expand=1"
    );
    assert_eq!(forge.run_as_teammate("git rev-parse origin/task/a"), new_approval.hash);

    env.apply_task("b", "cat >heard.txt", json!({"review": ["delivery"]}));
    env.wait_for_reason("b", "WorkReady");
    env.run_execbro(&["reject", "b", "-m", "Rename it"]).expect_success();
    env.wait_for_reason("b", "WorkReady");
    assert_contains(&env.read_file_at(&repo, "task/b", "heard.txt").unwrap(), "does not approve this work");
    assert_eq!(env.run_git(&repo, "log -1 --format=%s task/b"), "Do the work");
}

#[test]
fn command_prompt_lists_rejection_before_approval() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    let agent =
        "if [ $EXECBRO_TURN = work ]; then cat >heard.txt; elif grep -q shorter; then echo Short; else echo Long; fi";
    env.apply_task("a", agent, json!({"review": ["plan"]}));
    env.wait_for_reason("a", "PlanReady");
    env.run_execbro(&["reject", "a", "-m", "Be shorter"]).expect_success();
    env.wait_for_reason("a", "PlanReady");
    env.approve("a");
    env.wait_for_success("a");
    let agent_input = env.read_file_at(&repo, "task/a", "heard.txt").unwrap();
    assert!(
        agent_input.ends_with("Be shorter\n\nYour plan is approved, and you can edit now. Carry it out:\n\nShort"),
        "{agent_input}"
    );
    assert_contains(&env.run_execbro(&["events", "--for", "task/a"]).expect_success(), "A user approved the plan");
}

const DECISIONS: &str =
    "## Which currency?\n- Euros\n- Dollars\nWhy nothing settles it: no price in the repo has one.\n";

#[test]
fn needs_decisions_task_resumes_after_reply() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    write_file(&env.root.join("one.md"), DECISIONS);
    write_file(&env.root.join("two.md"), &DECISIONS.repeat(2));
    let agent = "if grep -q Euros; then echo 'Use euros.' | execbro verdict --proceed --file -; echo euros >price.txt; exit; fi
        ! execbro verdict --needs-decisions --file $LAB/one.md; execbro-task verdict a --needs-decisions --file $LAB/two.md";
    env.apply_task("a", agent, json!({}));
    env.apply_task(
        "next",
        "cp price.txt seen.txt; echo 'Copy it.' | execbro verdict --proceed --file -",
        json!({"dependsOn": ["a"]}),
    );
    assert_eq!(env.wait_for_success("a").resolution, Some(Resolution::NeedsDecisions));
    assert_contains(&read_file(env.home().transcript("a")), "needs 2 open decisions and has 1");
    assert_contains(&env.run_execbro(&["get", "task/a"]).expect_success(), "NeedsDecisions");
    assert_contains(&env.read_report("a"), "## Decisions required\n\n    ## Which currency?");
    assert_contains(&read_file(env.home().report("a").join("outcome.json")), r#""resolution": "NeedsDecisions""#);
    assert_contains(&read_file(env.marker_path("notifications")), "a needs decisions");
    env.wait_for_reason("next", "DependencyNeedsDecisions");

    env.run_execbro(&["reply", "a", "Euros."]).expect_success();
    assert_eq!(env.wait_for_success("a").resolution, Some(Resolution::Changed));
    env.wait_for_success("next");
    assert_eq!(env.read_file_at(&repo, "task/next", "seen.txt").unwrap(), "euros");
    assert_eq!(
        ["a", "next"].map(|task| env.read_report(task).contains("declared after the first edit")),
        [false, true]
    );
}

#[test]
fn reply_interrupts_agent_or_waits_for_branch() {
    let mut env = TestEnvironment::new();
    let model = env.start_model(json!([Model::call_bash("touch waiting; sleep 600"), Model::call_bash("rm waiting; echo 1 >a"), {"text": "Done."}, {"text": "No more."}]));
    let repo = env.create_repo_with(&[], json!({"checks": ["true"]}));
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    wait_until("the agent waits", || env.home().worktree("a").join("waiting").exists().then_some(()));
    env.wait_for_stored_session(&env.get_status("a").session_id.unwrap(), "toolu_turn_0");
    env.run_execbro(&["reply", "a", "Stop waiting."]).expect_success();
    env.wait_for_success("a");
    assert_contains(&model.get_last_conversation(), "Stop waiting.");

    env.run_git(&repo, "checkout -q task/a");
    env.run_execbro(&["reply", "a", "Anything else?"]).expect_success();
    let blocked_status = env.wait_for_reason("a", "CheckoutBusy");
    assert!(
        blocked_status.message.contains("switch to another branch")
            && !blocked_status.conditions.is_true(ConditionType::ChecksPassed)
    );
    env.run_git(&repo, "checkout -q main");
    assert_eq!(env.wait_for_success("a").agent_summary.unwrap(), "No more.");
}

mod long {
    use super::*;

    #[test]
    fn codex_completes_plan_review_and_merge_request() {
        check_plan_to_pull_request("codex", Forge::start_gitlab);
    }
}
