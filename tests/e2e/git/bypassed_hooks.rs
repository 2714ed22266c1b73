//! An agent cannot make its work skip the user's hooks.

use execbro_resources::Phase;
use serde_json::json;

use super::{EDIT_README, start_env};
use crate::support::*;

#[test]
fn hooks_that_the_agent_disables_still_run() {
    let env = start_env();
    let repo = env.create_repo_with(&[], json!({"delivery": "push"}));
    env.run_shell(&repo.path, "git clone -q --bare . $LAB/origin; git remote add origin $LAB/origin; git fetch -q");
    let record_hook = "echo $(basename $0) >>$LAB/marks/hooked";
    for hook in ["pre-commit", "commit-msg", "pre-push"] {
        env.write_script(repo.path.join(".git/hooks").join(hook), record_hook);
    }
    let assert_hooks_run = |name: &str, script: &str| {
        write_file(&env.marker_path("hooked"), "");
        env.apply_task(name, &format!("{script}; {EDIT_README}"), json!({}));
        env.wait_for_success(name);
        assert_eq!(read_file(env.marker_path("hooked")), "pre-commit\ncommit-msg\npre-push\n", "{name}");
    };
    let overwrite_hooks = "for hook in $(git rev-parse --git-path hooks)/*; do echo >$hook; done";
    assert_hooks_run("own-hooks", &format!("{overwrite_hooks}; git config core.hooksPath /dev/null"));

    // As husky installs them.
    let setup = "mkdir .generated; cp $HOME/code/shop/.git/hooks/* .generated; echo '*' >.generated/.gitignore
        git config core.hooksPath .generated";
    env.apply_resource("Repo", "shop", json!({"path": repo.path, "delivery": "push", "setup": [setup]}));
    assert_hooks_run("installed-hooks", "rm -r .generated; git config core.hooksPath elsewhere");
}

#[test]
fn commits_that_bypass_the_hooks_are_checked() {
    let env = start_env();
    let repo = env.create_repo();
    env.write_script(repo.path.join(".git/hooks/pre-commit"), "! git diff --cached | grep '^+forbidden'");
    env.write_script(repo.path.join(".git/hooks/commit-msg"), "! grep wip $1");
    let commit =
        |content: &str, message: &str| format!("echo {content} >work; git add work; git commit -qnm {message};");
    let cases = [
        ("clean", commit("a", "first") + &commit("b", "second"), "second\nfirst"),
        ("message", commit("a", "wip"), "Do the work"),
        ("history", commit("forbidden", "first") + &commit("b", "second"), "Do the work"),
    ];
    for (name, script, expected_subjects) in cases {
        env.apply_task(name, &script, json!({}));
        let status = env.wait_for_success(name);
        assert_eq!(env.run_git(&repo, &format!("log --format=%s main..task/{name}")), expected_subjects);
        assert_eq!(status.warnings.iter().any(|warning| warning.contains("squashed")), name != "clean");
    }
    env.apply_task("content", &format!("[ -e work ] || {{ {} }}", commit("forbidden", "first")), json!({}));
    let status = env.wait_for_completion("content", Phase::Failed);
    assert_eq!(status.reason.as_str(), "CommitRefused");
    assert_contains(&status.message, "+forbidden");
}

mod long {
    use super::*;

    #[test]
    fn a_reboot_during_the_check_of_the_agents_commits_keeps_them() {
        let mut env = start_env();
        let repo = env.create_repo();
        let hook = "[ -e $LAB/marks/hook ] || { echo $$ >$LAB/marks/hook; sleep 600; }";
        env.write_script(repo.path.join(".git/hooks/pre-commit"), hook);
        env.apply_task("a", "for name in a b; do touch $name; git add $name; git commit -qnm $name; done", json!({}));
        env.wait_for_marker("hook");
        env.simulate_reboot();
        env.wait_for_success("a");
        assert_eq!(env.run_git(&repo, "log --format=%s --name-only main..task/a"), "b\n\nb\na\n\na");
    }
}
