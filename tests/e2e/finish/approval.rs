//! `approve` without `--hash`.

use serde_json::json;

use super::wait_for_gate;
use crate::support::*;

#[test]
fn approve_without_a_hash_never_takes_a_commit_that_replaced_another() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo_with(&[], json!({"review": ["delivery"]}));
    for name in ["only", "replied", "edited"] {
        env.apply_task(name, "echo $$ >>work.txt", json!({}));
        wait_for_gate(&env, name);
    }
    env.run_execbro(&["reply", "replied", "More"]).expect_success();
    let first_approval = env.get_status("edited").approval;
    env.run_shell(&env.home().worktree("edited"), "git commit -q --allow-empty -m edited");
    env.run_execbro(&["approve", "edited", "--hash", &first_approval.as_ref().unwrap().hash]).expect_failure();
    wait_until("the gate has a new commit", || {
        env.get_status("edited").approval.filter(|approval| Some(approval) != first_approval.as_ref())
    });
    for name in ["replied", "edited"] {
        let hash = wait_for_gate(&env, name).approval.unwrap().hash;
        assert_contains(
            &env.run_execbro(&["approve", name]).expect_failure(),
            &format!("execbro approve {name} --hash {hash:.12}"),
        );
        assert!(env.get_status(name).approval.is_some());
    }
    assert_contains(&env.run_execbro(&["approve", "only"]).stderr, "work.txt | 1 +");
    env.wait_for_success("only");

    // util-linux's `script` provides the terminal.
    #[cfg(target_os = "linux")]
    {
        let answer_prompt =
            |answer| env.run_command_line(&format!("echo {answer} | script -qec 'execbro approve replied' /dev/null"));
        assert_contains(&answer_prompt("n").stdout, "is not approved");
        assert_contains(&answer_prompt("y").expect_success(), "work.txt | 2 ++");
        env.wait_for_success("replied");
    }
}

#[test]
fn ignored_file_written_at_the_gate_is_kept() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo_with(&[(".gitignore", "*.log\n")], json!({"checks": ["touch check.log"]}));
    env.apply_task("a", "touch a", json!({"review": ["delivery"]}));
    let worktree = env.wait_for_reason("a", "WorkReady").worktree.unwrap();
    write_file(&worktree.join("notes.log"), "mine");
    env.approve("a");
    assert_contains(&env.wait_for_success("a").warnings.concat(), "Git ignores notes.log, so");
    assert_eq!(env.run_shell(&env.home().retained_files("a"), "cat */notes.log"), "mine");
}
