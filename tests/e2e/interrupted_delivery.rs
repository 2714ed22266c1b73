//! A power failure while git fast-forwards the user's branch and working tree.

use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

const AGENT_SCRIPT: &str =
    "echo new >a.txt; git rm -q gone.txt folder; mkdir folder; echo in >folder/b; ln -s a.txt link
    seq 1000 >long.txt; echo new >m.slow; echo new >z.txt";
const EXPECTED_MERGED_STATE: &str = "Do the work\nstart\nnew\nin\nnew\nnew\nnew\n1000";
const HANG_ONCE: &str = "[ ! -d .git ] || [ -e $LAB/marks/cut ] || { echo $$ >$LAB/marks/cut; sleep 600; }";

/// Where git hangs.
#[derive(Clone, Copy)]
enum InterruptPoint {
    FileCheckout,
    RefUpdate,
    PostMergeHook,
}

/// Returns an environment whose processes were killed at `interrupt_point`.
fn interrupt_delivery(interrupt_point: InterruptPoint, setup_script: &str) -> (TestEnvironment, Repo) {
    let mut env = TestEnvironment::with_running_controller();
    let files = ["a.txt", "gone.txt", "folder", "m.slow", "z.txt", "other.txt"].map(|name| (name, "old\n"));
    let repo = env.create_repo_with(&files, json!({}));
    env.run_shell(&repo.path, setup_script);
    match interrupt_point {
        InterruptPoint::FileCheckout => {
            env.write_script("slow", &format!("{HANG_ONCE}; cat"));
            env.run_git(&repo, "config filter.slow.smudge slow; echo '*.slow filter=slow' >.git/info/attributes");
        }
        InterruptPoint::RefUpdate => env.write_script(
            repo.path.join(".git/hooks/reference-transaction"),
            &format!("if grep -q ' refs/heads/main' && [ $1 = prepared ]; then {HANG_ONCE}; fi"),
        ),
        InterruptPoint::PostMergeHook => env.write_script(repo.path.join(".git/hooks/post-merge"), HANG_ONCE),
    }
    env.apply_task("a", AGENT_SCRIPT, json!({"delivery": "direct", "baseBranch": "main"}));
    env.wait_for_marker("cut");
    env.kill_all_processes();
    assert_ne!(list_lock_files(&env, &repo), "");
    (env, repo)
}

fn list_lock_files(env: &TestEnvironment, repo: &Repo) -> String {
    env.run_shell(&repo.path, "find .git -name '*.lock' -o -name 'execbro-landing*'")
}

fn capture_checkout_state(env: &TestEnvironment, repo: &Repo) -> String {
    env.run_git(
        repo,
        "log --format=%s; git status --short; cat a.txt folder/b link m.slow z.txt; wc -l <long.txt | xargs",
    )
}

#[test]
fn interrupted_fast_forward_completes_after_reboot() {
    for interrupt_point in [InterruptPoint::FileCheckout, InterruptPoint::RefUpdate] {
        let (mut env, repo) = interrupt_delivery(interrupt_point, "true");
        // Simulates writes that were not flushed to disk.
        env.run_shell(&repo.path, ": >a.txt; seq 1000 | head -c 1024 >long.txt");
        env.start_controller();
        assert_contains(&env.wait_for_success("a").message, "has landed on main");
        assert_eq!(
            (&*capture_checkout_state(&env, &repo), &*list_lock_files(&env, &repo)),
            (EXPECTED_MERGED_STATE, "")
        );
    }
    let (mut env, repo) = interrupt_delivery(InterruptPoint::RefUpdate, "git checkout -q -b elsewhere");
    env.start_controller();
    assert_eq!(env.wait_for_success("a").commit.unwrap(), env.run_git(&repo, "rev-parse main"));
    assert_eq!((&*env.run_git(&repo, "status --short"), &*list_lock_files(&env, &repo)), ("", ""));
}

#[test]
fn cancel_rolls_back_and_preserves_user_edits() {
    let (mut env, repo) = interrupt_delivery(InterruptPoint::FileCheckout, "true");
    env.run_shell(&repo.path, "echo mine >>a.txt; rm other.txt; seq 999 >long.txt");
    env.run_execbro(&["cancel", "a"]).expect_success();
    env.start_controller();
    env.wait_for_completion("a", Phase::Cancelled);
    assert_eq!(
        env.run_git(&repo, "log --format=%s; git status --short; cat a.txt; tail -1 long.txt"),
        "start\n M a.txt\n D other.txt\n?? long.txt\nnew\nmine\n999"
    );
    assert_eq!(list_lock_files(&env, &repo), "");
}

#[test]
fn recovery_preserves_active_user_lock() {
    let (mut env, repo) = interrupt_delivery(InterruptPoint::FileCheckout, "true");
    env.write_script(
        "editor",
        "echo $$ >$LAB/marks/editing; until [ -e $LAB/marks/done ]; do sleep 0.05; done; exit 1",
    );
    let script = "rm .git/index.lock; GIT_EDITOR=editor git commit -qa 2>/dev/null";
    let mut user_git = env.create_command("sh").args(["-c", script]).current_dir(&repo.path).spawn().unwrap();
    env.wait_for_marker("editing");
    env.start_controller();
    assert_contains(&env.wait_for_reason("a", "CheckoutBusy").message, "index.lock");
    assert!(repo.path.join(".git/index.lock").exists());
    env.create_marker("done");
    user_git.wait().unwrap();
    env.wait_for_success("a");
    assert_eq!(capture_checkout_state(&env, &repo), EXPECTED_MERGED_STATE);
}

#[test]
fn rollback_preserves_later_user_git_changes() {
    let staged = "echo mine >a.txt; git add a.txt; git show HEAD:a.txt >a.txt";
    let cases = [
        (InterruptPoint::FileCheckout, format!("rm .git/index.lock; {staged}"), "MM a.txt"),
        (InterruptPoint::FileCheckout, "rm .git/index.lock; git mv z.txt y.txt".into(), "R  z.txt -> y.txt"),
        (InterruptPoint::FileCheckout, "chmod +x z.txt".into(), " M z.txt"),
        (InterruptPoint::FileCheckout, "git switch -qc mine".into(), ""),
        (
            InterruptPoint::FileCheckout,
            "rm .git/index.lock; echo mine >other.txt; git commit -qm mine other.txt".into(),
            "",
        ),
        (InterruptPoint::FileCheckout, "mv folder ../out; ln -s ../out folder".into(), " T folder"),
        (
            InterruptPoint::PostMergeHook,
            format!("{staged}; rm long.txt; chmod +x z.txt"),
            "MM a.txt\n D long.txt\n M z.txt",
        ),
    ];
    for (interrupt_point, script, expected_status) in cases {
        let (mut env, repo) = interrupt_delivery(interrupt_point, "true");
        env.run_shell(&repo.path, &script);
        env.run_execbro(&["cancel", "a"]).expect_success();
        env.start_controller();
        let warnings = env.wait_for_completion("a", Phase::Cancelled).warnings.concat();
        assert_eq!(
            (&*env.run_git(&repo, "status --short"), &*list_lock_files(&env, &repo)),
            (expected_status, ""),
            "{script}"
        );
        assert_eq!(
            warnings.contains("had already landed on main"),
            matches!(interrupt_point, InterruptPoint::PostMergeHook)
        );
        assert_eq!(repo.path.join("../out/b").exists(), script.contains("../out"));
    }
}

#[test]
fn untracked_file_blocks_delivery_unlike_stale_submodule() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    let library = env.create_checkout("library", &[]);
    env.run_git(&repo, &format!("-c protocol.file.allow=always submodule -q add {} lib", library.path.display()));
    env.run_git(&repo, "commit -qm lib; git -C lib commit -q --allow-empty -m elsewhere; touch -t 209901010000 new");
    env.apply_task("a", "echo work >new", json!({"delivery": "direct"}));
    assert_contains(&env.wait_for_reason("a", "CheckoutBusy").message, "would be overwritten");
    assert_eq!(env.run_git(&repo, "status --short; cat new; rm new"), " M lib\n?? new");
    assert_contains(&env.wait_for_success("a").message, "has landed on main");
}
