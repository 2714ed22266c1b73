//! A state directory or a repository that was moved, copied or restored from a backup.

use execbro_client::Client;
use execbro_disk::Home;
use serde_json::json;

use super::start_env;
use crate::support::*;

#[test]
fn a_restored_or_pruned_worktree_reverts_no_commit_of_the_user() {
    let commit_in_checkout =
        "git checkout -q task/a; echo user >>README.md; git commit -qam user; git checkout -q main";
    let prune = format!("mv $W $LAB/backup; git worktree prune; {commit_in_checkout}; mv $LAB/backup $W");
    let restore = "cp -Rp $W $LAB/backup; cd $W; echo user >>README.md; git commit -qam user; cd; rm -r $W; cp -Rp $LAB/backup $W";
    for script in [&prune, restore] {
        let mut env = start_env();
        let repo = env.create_repo();
        env.apply_task("a", "echo line >>work.txt", json!({"review": ["delivery"]}));
        let first = env.wait_for_reason("a", "WorkReady");
        env.kill_all_processes();
        env.run_shell(
            &repo.path,
            &format!("W={}; echo uncommitted >$W/draft.txt; {script}", first.worktree.unwrap().display()),
        );
        env.start_controller();
        wait_until("the new commit awaits approval", || {
            env.get_status("a").approval.filter(|approval| Some(&approval.hash) != first.commit.as_ref())
        });
        let files = env.run_git(&repo, "show task/a:README.md task/a:work.txt task/a:draft.txt");
        assert_eq!(files, "A shop\nuser\nline\nuncommitted", "{script}");
    }
}

#[test]
fn a_suspended_task_continues_in_a_copied_or_moved_state_directory() {
    for command in ["cp -Rp", "mv"] {
        let mut env = start_env();
        let repo = env.create_repo();
        env.apply_task(
            "a",
            "echo line >>work.txt; reach working; await go; git add -A; git commit -qm own; touch last",
            json!({}),
        );
        env.wait_for_marker("working");
        env.run_execbro(&["suspend", "a"]).expect_success();
        env.wait_for_reason("a", "Suspended");
        env.kill_all_processes();
        env.run_shell(&env.root, &format!("{command} home/.execbro new-state"));
        let state_directory = env.root.join("new-state");
        env.client = Client::new(Home::open(&state_directory).unwrap());
        env.set_variable("EXECBRO_HOME", state_directory).create_marker("go");
        env.start_controller();
        env.run_execbro(&["resume", "a"]).expect_success();
        env.wait_for_success("a");
        assert_eq!(env.read_file_at(&repo, "task/a", "work.txt").as_deref(), Some("line\nline"), "{command}");
        assert_eq!(env.run_git(&repo, "log --format=%s task/a"), "Do the work\nown\nstart", "{command}");
    }
}

#[test]
fn a_reply_uses_the_new_path_of_a_moved_repo() {
    let env = start_env();
    let old = env.create_repo();
    env.apply_task("removed", "echo line >>work.txt", json!({}));
    env.apply_task("retained", "echo line >>work.txt; test -e $LAB/marks/moved", json!({}));
    env.wait_for_success("removed");
    env.wait_for_completion("retained", execbro_resources::Phase::Failed);
    let repo = Repo { path: old.path.with_file_name("renamed") };
    std::fs::rename(&old.path, &repo.path).unwrap();
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.create_marker("moved");
    for name in ["removed", "retained"] {
        env.run_execbro(&["reply", name, "More"]).expect_success();
        assert_eq!(
            env.read_file_at(&repo, &env.wait_for_success(name).branch.unwrap(), "work.txt").unwrap(),
            "line\nline"
        );
    }
}
