//! Partial clones and nonstandard checkouts.

use execbro_resources::{ConditionType, RepoSpec};
use serde_json::json;

use super::{EDIT_README, start_env};
use crate::support::*;

/// Each script makes the checkout `shop` from the remote at `$URL`.
const CLONES: [(&str, &str); 11] = [
    ("shallow", "git clone -q --depth 1 $URL shop"),
    ("blobless", "git clone -q --filter=blob:none $URL shop"),
    ("treeless", "git clone -q --filter=tree:0 $URL shop"),
    ("single", "git clone -q --single-branch --origin company $URL shop"),
    (
        "sparse",
        "git clone -q --filter=blob:none --sparse $URL shop; git -C shop sparse-checkout set --sparse-index app",
    ),
    ("bare", "git clone -q --bare $URL .bare; echo 'gitdir: .bare' >.git; git worktree add -q shop main"),
    (
        "linked",
        "git clone -q --depth 1 $URL first; git -C first switch -q --detach; git -C first worktree add -q ../shop main",
    ),
    ("submodule", "git init -q; git -c protocol.file.allow=always submodule add -q $URL shop"),
    ("separate", "git clone -q --separate-git-dir store $URL shop"),
    ("borrowing", "git clone -q --shared remote.git shop"),
    ("unborn", "git clone -q $URL shop; git -C shop switch -q --orphan new"),
];

/// On each clone: a push, a rebase onto a base that has advanced on the remote, and a fast-forward of the checkout.
fn assert_clones_deliver(clones: &[(&str, &str)]) {
    let env = start_env();
    let source = env.create_checkout("source", &[("app/index.js", "1\n"), ("other/file", "1\n")]);
    env.run_shell(&source.path, "for n in 2 3; do echo $n | tee app/index.js >other/file; git commit -qam $n; done");
    for (name, script) in clones {
        let remote = format!("git clone -q --bare '{}' remote.git", source.path.display());
        let setup = format!("mkdir {name}; cd {name}; {remote}; git -C remote.git config uploadpack.allowFilter true");
        env.run_shell(&env.root, &format!("{setup}; URL=file://$PWD/remote.git; {script}"));
        env.apply_resource("Repo", name, json!({"path": env.root.join(name).join("shop"), "baseBranch": "main"}));
        let agent = format!("{EDIT_README}; mkdir -p new; touch new/file");
        env.apply_task(name, &agent, json!({"repo": name, "delivery": "push"}));
    }
    for (name, _) in clones {
        env.wait_for_success(name);
        let advance = "git clone -q remote.git teammate; cd teammate; echo 4 | tee app/index.js >other/file; git commit -qam 4; git push -q";
        env.run_shell(&env.root.join(name), advance);
        env.run_execbro(&["rebase", name]).expect_success();
        env.apply_task(&format!("{name}-direct"), "touch landed", json!({"repo": name, "delivery": "direct"}));
    }
    for (name, _) in clones {
        env.wait_for_success(name);
        let remote = env.root.join(name).join("remote.git");
        assert_eq!(env.run_shell(&remote, &format!("git log --format=%s task/{name}")), "Do the work\n4\n3\n2\nstart");
        assert_eq!(env.run_shell(&remote, &format!("git diff --name-only main task/{name}")), "README.md\nnew/file");
        let commit = env.wait_for_success(&format!("{name}-direct")).commit.unwrap();
        assert_eq!(
            env.run_shell(&env.root.join(name).join("shop"), "git rev-parse main; git status --porcelain"),
            commit
        );
    }
}

#[test]
fn partial_clones_support_delivery() {
    assert_clones_deliver(&CLONES[..5]);
}

#[test]
fn nonstandard_git_directories_support_delivery() {
    assert_clones_deliver(&CLONES[5..]);
}

#[test]
fn detached_head_pull_request_targets_default_branch() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"delivery": "pullRequest"}));
    let forge = Forge::start_github(&mut env, &repo);
    env.run_git(&repo, "switch -q --detach");
    env.start_controller();
    env.apply_task("a", EDIT_README, json!({}));
    env.wait_for_success("a");
    assert_contains(&forge.list_pull_requests()[0][1], "base=main");
}

#[test]
fn repo_status_reports_unusable_checkout() {
    let env = start_env();
    let source = env.create_checkout("source", &[]);
    env.run_git(&source, "branch release");
    for (name, script, spec, expected) in [
        (
            "bare",
            "git clone -q --bare $URL bare; git -C bare worktree add -q ../tree",
            json!({}),
            "one of its worktrees",
        ),
        ("empty", "git init -q empty", json!({}), "has no commits yet"),
        ("single", "git clone -q --depth 1 $URL single", json!({"baseBranch": "release"}), "set `fetch: true`"),
    ] {
        env.run_shell(&env.root, &format!("URL=file://{}; {script}", source.path.display()));
        env.apply_resource("Repo", name, merge_json(json!({"path": env.root.join(name)}), &spec));
        let message = wait_until("the Repo is not ready", || {
            let conditions = env.client.store.find::<RepoSpec>(name).unwrap()?.status.conditions;
            conditions
                .get(ConditionType::Ready)
                .filter(|ready| ready.reason.as_str() == "Unusable")
                .map(|ready| ready.message.clone())
        });
        assert_contains(&message, expected);
    }
    env.apply_resource(
        "Repo",
        "single",
        json!({"path": env.root.join("single"), "baseBranch": "release", "fetch": true}),
    );
    env.apply_task("a", EDIT_README, json!({"repo": "single", "delivery": "push"}));
    env.wait_for_success("a");
}
