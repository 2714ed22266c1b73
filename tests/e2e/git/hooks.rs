//! What a project's scripts write to the git directory.

use execbro_resources::Phase;
use serde_json::json;

use super::{EDIT_README, start_env};
use crate::support::*;

/// Returns the names and checksums of the files that a repository's worktrees share.
fn read_shared_files(env: &TestEnvironment, repo: &Repo) -> String {
    env.run_shell(
        &repo.path.join(".git"),
        "find config hooks info -type f -exec cksum {} + | sort; ls | grep -vx -e worktrees -e lfs -e packed-refs -e 'execbro-refs-.*'",
    )
}

#[test]
fn lefthook_runs_without_modifying_user_hooks() {
    let env = start_env();
    let config = "pre-commit:\n  commands:\n    record:\n      run: basename \"$PWD\" >>\"$LAB/marks/hooked\"\n";
    // A copy in the worktree, since lefthook writes the path of its executable into the hook.
    let install = "cp -R \"$(cat $LAB/marks/packages)\"/lefthook* node_modules && node node_modules/lefthook/bin/index.js install";
    let manifest = json!({"name": "shop", "scripts": {"prepare": format!("mkdir -p node_modules && {install}")}});
    write_file(&env.marker_path("packages"), tool_path("git-hooks/node_modules").to_str().unwrap());
    let files = [("lefthook.yml", config), ("package.json", &manifest.to_string()), (".gitignore", "node_modules\n")];
    let repo = env.create_repo_with(&files, json!({"checks": ["npm run prepare"]}));
    env.run_shell(&repo.path, "npm run prepare");
    let expected = read_shared_files(&env, &repo);
    env.apply_task("a", "echo '# Edited' >>lefthook.yml", json!({}));
    env.wait_for_success("a");
    assert_eq!(read_shared_files(&env, &repo), expected);

    let user_hook = read_file(repo.path.join(".git/hooks/pre-commit"));
    env.apply_task("b", "npm run prepare; touch work; git add work; git commit -qm work", json!({}));
    env.wait_for_success("b");
    assert_eq!(read_file(repo.path.join(".git/hooks/pre-commit")), user_hook);
    env.run_shell(&repo.path, &format!("{EDIT_README}; git commit -qam mine"));
    // execbro runs the hook again on the agent's own commit.
    assert_eq!(read_file(env.marker_path("hooked")), "a\nb\nb\nshop\n");
}

#[test]
fn setup_git_changes_are_isolated_to_worktree() {
    let env = start_env();
    let hooks = json!({"pre-commit": "echo installed >>$LAB/marks/hooked"}).to_string();
    let setup = [
        // simple-git-hooks finds the hooks directory without running git.
        format!("node '{}'", tool_path("git-hooks/node_modules/simple-git-hooks/cli.js").display()),
        "git config --local user.name Setup; git config merge.own.driver \"$PWD/merge\"; git config include.path x"
            .into(),
        "echo \"$PWD\" | tee -a $(git rev-parse --git-path info/exclude) $(git rev-parse --git-common-dir)/root".into(),
        "cmp README.md $(git rev-parse --git-common-dir)/../README.md".into(),
        "git lfs install --local --skip-repo; git init -q $TMPDIR/other; git -C $TMPDIR/other config a.b c".into(),
    ];
    let repo = env
        .create_repo_with(&[(".simple-git-hooks.json", &hooks), ("tools/name", "linked\n")], json!({"setup": setup}));
    env.write_script(
        repo.path.join("tools/hook"),
        "cat \"$(dirname \"$(readlink -f \"$0\")\")/name\" >>$LAB/marks/hooked",
    );
    env.run_shell(
        &repo.path,
        "ln -s ../../tools/hook .git/hooks/pre-commit; ln -s ../../tools/hook .git/hooks/commit-msg",
    );
    let run_task = |name: &str| {
        let expected = read_shared_files(&env, &repo) + &read_file(repo.path.join("tools/hook"));
        write_file(&env.marker_path("hooked"), "");
        env.apply_task(name, EDIT_README, json!({}));
        env.wait_for_success(name);
        assert_eq!(read_file(env.marker_path("hooked")), "installed\nlinked\n", "{name}");
        assert_eq!(env.run_git(&repo, &format!("log -1 --format=%an task/{name}")), "Setup");
        assert_eq!(read_shared_files(&env, &repo) + &read_file(repo.path.join("tools/hook")), expected);
    };
    run_task("default");
    assert_eq!(env.run_git(&repo, "-C $TMPDIR/other config a.b"), "c");
    env.run_git(&repo, "config core.hooksPath \"$PWD/.git/hooks\"");
    run_task("absolute");
    env.run_git(&repo, "config core.hooksPath .git/hooks");
    run_task("relative");
}

#[test]
fn scripts_read_the_main_worktree_but_write_to_no_checkout_and_the_users_excludes_stay_in_force() {
    let env = start_env();
    let setup = "set -e; main=$(cd $(git rev-parse --git-common-dir)/..; pwd)
        cp $main/app/key.local app; ln -s $main/linked.local .; cat $main/docs/page >page.local
        for file in README.md app/key.local app/new.local docs/new.local; do echo written >>$main/$file; done
        echo /from-setup >$(git rev-parse --git-path info/exclude)";
    let files = [(".gitignore", "*.local\n"), ("app/index.js", ""), ("docs/page", "page\n")];
    let repo = env.create_repo_with(&files, json!({"setup": [setup]}));
    env.run_shell(
        &repo.path,
        "echo key >app/key.local; echo linked >linked.local; echo /from-user >>.git/info/exclude",
    );
    let list_checksums = "find . -name .git -prune -o -type f -exec cksum {} + | sort";
    let expected = env.run_shell(&repo.path, list_checksums);
    let script = "cat app/key.local linked.local page.local >result; git check-ignore from-setup from-user >>result
        test ! -e $(git rev-parse --git-common-dir)/../app/key.local";
    env.apply_task("a", script, json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_shell(&repo.path, list_checksums), expected);
    assert_eq!(env.read_file_at(&repo, "task/a", "result").unwrap(), "key\nlinked\npage\nfrom-setup\nfrom-user");
}

#[test]
fn a_literal_path_below_the_git_directory_fails_with_its_cause() {
    let env = start_env();
    let repo = env.create_repo_with(
        &[],
        json!({"setup": ["test -e $LAB/marks/installed || cp README.md .git/hooks/pre-commit"]}),
    );
    env.apply_task("setup", EDIT_README, json!({}));
    assert_contains(&env.wait_for_completion("setup", Phase::Failed).message, "git rev-parse --git-path hooks");
    env.create_marker("installed");
    env.write_script(repo.path.join(".git/hooks/helper"), "true");
    env.write_script(repo.path.join(".git/hooks/pre-commit"), ".git/hooks/helper");
    env.apply_task("hook", EDIT_README, json!({}));
    assert_contains(&env.wait_for_completion("hook", Phase::Failed).message, "git rev-parse --git-path hooks");
}

#[test]
fn reboot_during_script_preserves_user_repository() {
    let mut env = start_env();
    let check = "test -e $LAB/marks/checking || { echo $$ >$LAB/marks/checking; sleep 600; }";
    let repo = env.create_repo_with(
        &[],
        json!({"setup": ["git config user.name Setup"], "checks": [check, "echo fixed >README.md"]}),
    );
    let expected = env.capture_user_state(&repo);
    env.apply_task("a", EDIT_README, json!({}));
    env.wait_for_marker("checking");
    env.kill_all_processes();
    env.run_git(&repo, "gc -q --prune=now; git fsck --no-dangling; git worktree list");
    env.start_controller();
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "log --format=%an main..task/a"), "Setup");
    assert_eq!(env.capture_user_state(&repo), expected);
}

/// Runs husky, simple-git-hooks and a custom installer, if the file `enabled` exists.
fn create_installer_repo(env: &TestEnvironment) -> Repo {
    let installer = format!(
        "test -e enabled || exit 0
         set -e
         node '{}'
         common=$(git rev-parse --git-common-dir)
         echo \"cd $PWD\" >$common/hooks/post-commit
         echo \"$PWD\" >$common/info/checksum
         node '{}'",
        tool_path("git-hooks/node_modules/simple-git-hooks/cli.js").display(),
        tool_path("programs/node_modules/husky/bin.js").display(),
    );
    let manifest = json!({"name": "shop", "scripts": {"prepare": "sh install.sh"}}).to_string();
    let files = [
        ("package.json", manifest.as_str()),
        ("install.sh", installer.as_str()),
        (".simple-git-hooks.json", r#"{"pre-commit": "true"}"#),
        (".gitignore", "node_modules\nenabled\n"),
    ];
    env.create_repo_with(&files, json!({}))
}

const INSTALL_HOOKS: &str = "touch enabled; npm install --offline --no-audit --no-package-lock; rm enabled";
const COMMIT_WORK: &str = "echo line >>README.md && git stash -q && git stash pop -q && git branch extra && git branch -qD extra && git commit -qam own";

#[test]
fn agent_install_preserves_git_files_across_crash() {
    let mut env = start_env();
    let repo = create_installer_repo(&env);
    let initial_files = read_shared_files(&env, &repo);
    let script = format!(
        "{INSTALL_HOOKS}
         if [ ! -e $LAB/marks/installed ]; then reach installed; await never; fi
         git config core.hooksPath >settings; git config user.nickname >>settings; git add settings; {COMMIT_WORK}"
    );
    env.apply_task("a", &script, json!({}));
    env.wait_for_marker("installed");
    assert_eq!(read_shared_files(&env, &repo), initial_files);
    env.run_git(&repo, "config user.nickname mine");
    let expected = read_shared_files(&env, &repo);
    env.simulate_reboot();
    env.wait_for_success("a");
    assert_eq!(read_shared_files(&env, &repo), expected);
    assert_eq!(env.read_file_at(&repo, "task/a", "settings").unwrap(), ".husky/_\nmine");
    assert_eq!(env.run_git(&repo, "log --format=%s main..task/a"), "own");
}

#[test]
fn sandboxed_install_preserves_user_git_files() {
    for agent in ["claude", "codex"] {
        let mut env = TestEnvironment::new();
        let repo = create_installer_repo(&env);
        // Not `read_shared_files`: Claude Code's sandbox adds its own mount points to the git directory.
        let list_checksums = "cd .git; find config hooks info -type f -exec cksum {} + | sort";
        let expected = env.run_shell(&repo.path, list_checksums);
        let script = format!("{INSTALL_HOOKS}; {COMMIT_WORK}");
        let model = env.start_model(json!([Model::call_shell(agent, &script), {"text": "Done."}]));
        env.start_controller();
        env.apply_claude_task("a", json!({"agent": {"type": agent}}));
        env.wait_for_success("a");
        let output = model.get_last_conversation();
        assert_eq!(env.run_shell(&repo.path, list_checksums), expected, "{agent}: {output}");
        // Codex's sandbox mounts the worktree's git directory read-only.
        if agent == "claude" {
            assert_eq!(env.run_git(&repo, "log --format=%s main..task/a"), "own", "{output}");
        }
    }
}

#[test]
fn lfs_objects_survive_concurrent_directory_creation() {
    let env = start_env();
    let repo = env.create_repo();
    let script = format!(
        "git lfs install --local; git lfs track '*.bin'; echo content >a.bin; git add -A; git commit -qm own; mkdir '{}'",
        repo.path.join(".git/lfs").display()
    );
    env.apply_task("a", &script, json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_shell(&repo.path, "find .git/lfs/objects -type f -exec cat {} +"), "content");
}
