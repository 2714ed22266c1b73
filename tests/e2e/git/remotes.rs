//! Each way to configure where git pushes.

use execbro_resources::{ConditionType, Phase, RepoSpec};
use serde_json::json;

use super::{EDIT_README, start_env};
use crate::support::*;

#[test]
fn push_destination_matches_git_push() {
    let env = start_env();
    let parent = env.create_checkout("parent", &[]);
    let cases = [
        ("default", "git remote add fork $F; git config remote.pushDefault fork"),
        (
            "branch",
            "git remote add fork $F; git config remote.pushDefault origin; git config branch.main.pushRemote fork",
        ),
        ("url", "git config remote.pushDefault $F"),
        ("pushurl", "git config remote.origin.pushurl ../fork.git"),
        ("instead", "git config url.$F.pushInsteadOf $P"),
        ("several", "git remote set-url --add --push origin $F; git remote set-url --add --push origin $P"),
        ("refspec", "git config remote.origin.push 'refs/heads/*:refs/heads/users/me/*'"),
        ("renamed", "git remote rename origin company; git branch --unset-upstream"),
    ];
    let list_branches = "for r in parent fork; do git -C ../$r.git for-each-ref --format=\"$r %(refname)\" | grep -v main || true; done";
    let mut runs = Vec::new();
    for (name, configure) in cases {
        let directory = env.root.join(name);
        write_file(&directory.join("configure"), configure);
        let clone = format!("git clone -q --bare '{}'", parent.path.display());
        env.run_shell(&directory, &format!("{clone} parent.git; {clone} fork.git; P=$PWD/parent.git F=$PWD/fork.git; git clone -q $P shop; cd shop; . ../configure"));
        // The reference: a plain `git push` of a branch with the same name and the base branch's settings.
        let reference_push = format!(
            "cp -R .git ../saved; b=task/{name}; git branch -c main $b; git push -q $(git config branch.$b.pushRemote || git config remote.pushDefault || git remote) $b
             {list_branches}; rm -rf .git ../parent.git ../fork.git; mv ../saved .git; {clone} ../parent.git; {clone} ../fork.git"
        );
        let checkout = directory.join("shop");
        let expected = env.run_shell(&checkout, &reference_push);
        env.apply_resource("Repo", name, json!({"path": checkout, "delivery": "push"}));
        env.apply_task(name, EDIT_README, json!({"repo": name}));
        runs.push((name, checkout, expected));
    }
    for (name, checkout, expected) in &runs {
        env.wait_for_success(name);
        assert_eq!(&env.run_shell(checkout, list_branches), expected, "{name}");
        env.run_execbro(&["reply", name, "More"]).expect_success();
    }
    for (name, checkout, expected) in &runs {
        let commit = env.wait_for_success(name).commit.unwrap();
        for (remote, reference) in expected.lines().map(|line| line.split_once(' ').unwrap()) {
            assert_eq!(
                env.run_shell(checkout, &format!("git -C ../{remote}.git rev-parse {reference}")),
                commit,
                "{name}"
            );
        }
    }
}

#[test]
fn fork_pull_request_targets_parent_repository() {
    for (host, create_forge) in [
        ("github.com", Forge::start_github as fn(&mut TestEnvironment, &Repo) -> Forge),
        ("127.0.0.1", Forge::start_gitlab),
    ] {
        let mut env = TestEnvironment::new();
        let repo = env.create_repo_with(&[], json!({"delivery": "pullRequest", "fetch": true}));
        let forge = create_forge(&mut env, &repo);
        env.run_git(&repo, "clone -q --bare . $LAB/me/shop.git; git remote rename origin upstream; git config branch.main.remote upstream");
        env.run_git(&repo, &format!("remote add origin git@{host}:me/shop.git; git config remote.pushDefault origin"));
        forge.push_line("main", "newer", "newer");
        env.start_controller();
        env.apply_task("a", EDIT_README, json!({}));
        assert_contains(&env.wait_for_success("a").delivery_url.unwrap(), "/team/shop/");
        env.run_execbro(&["reply", "a", "Once more"]).expect_success();
        let commit = env.wait_for_success("a").commit.unwrap();
        let pull_requests = forge.list_pull_requests();
        assert_eq!(pull_requests.len(), 1, "{host}");
        assert_contains(&pull_requests[0][2], &commit[..10]);

        env.apply_task("b", "test ! -e newer", json!({"baseBranch": "origin/main"}));
        env.wait_for_success("b");
        env.run_execbro(&["deliver", "a", "--as", "direct"]).expect_success();
        env.wait_for_success("a");
        assert_eq!(env.run_git(&repo, "-C $LAB/me/shop.git rev-parse task/a main"), format!("{commit}\n{commit}"));
        assert_eq!(env.run_git(&repo, "-C $LAB/team/shop.git log --all --topo-order --format=%s"), "newer\nstart");
    }
}

#[test]
fn remote_config_is_validated_before_agent_start() {
    let env = start_env();
    let repo = env.create_repo();
    let assert_rejected = |name: &str, delivery: &str, expected: &str| {
        env.apply_task(name, EDIT_README, json!({"delivery": delivery}));
        assert_contains(&env.wait_for_reason(name, "RepoUnusable").message, expected);
        env.run_execbro(&["delete", "task", name]).expect_success();
        assert_eq!(env.count_agent_runs(name), 0);
    };
    assert_rejected("none", "push", "has no remote");
    env.run_git(
        &repo,
        "clone -q --bare . ../shop.git; git remote add --mirror=push origin $PWD/../shop.git; git branch private",
    );
    assert_rejected("forge", "pullRequest", "neither GitHub nor GitLab");
    env.apply_task("a", EDIT_README, json!({"delivery": "push"}));
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "-C ../shop.git branch --format='%(refname:short)'"), "main\ntask/a");
    env.run_git(&repo, "config remote.origin.push HEAD:refs/for/main");
    assert_rejected("gerrit", "push", "refs/for/main, which is not a branch");

    env.run_execbro(&["patch", "repo/shop", "-p", "spec: {delivery: push}"]).expect_success();
    wait_until("the Repo names the refspec", || {
        let conditions = env.client.store.find::<RepoSpec>("shop").unwrap()?.status.conditions;
        conditions.get(ConditionType::Ready).filter(|ready| ready.reason.as_str() == "RemoteUnusable").map(drop)
    });
    let output = env.run_execbro(&["doctor"]);
    assert_contains(&(output.stdout + &output.stderr), "remote.origin.push is not supported");
    env.apply_task("local", EDIT_README, json!({"delivery": "branch"}));
    env.wait_for_success("local");
}

#[test]
fn script_cannot_redirect_push_url() {
    let env = start_env();
    let setup = [
        "git remote set-url origin $LAB/other.git",
        "git config remote.origin.pushurl $LAB/other.git",
        "git config url.$LAB/other.git.insteadOf $LAB/origin.git",
        "git config script.value kept",
    ];
    let repo = env.create_repo_with(&[], json!({"delivery": "push", "setup": setup}));
    env.run_git(&repo, "clone -q --bare . $LAB/origin.git; git clone -q --bare . $LAB/other.git");
    env.run_git(&repo, "remote add origin $LAB/origin.git");
    env.write_script(repo.path.join(".git/hooks/pre-push"), "echo $1 $(git config script.value) >$LAB/marks/hooked");
    env.apply_task("a", EDIT_README, json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "-C $LAB/origin.git branch --format='%(refname:short)'"), "main\ntask/a");
    assert_eq!(env.run_git(&repo, "-C $LAB/other.git branch --format='%(refname:short)'"), "main");
    assert_eq!(read_file(env.marker_path("hooked")), "origin kept\n");
}

#[test]
fn pre_push_rejection_omits_branch_name_hint() {
    let env = start_env();
    let repo = env.create_repo_with(&[], json!({"delivery": "push"}));
    env.run_git(&repo, "clone -q --bare . $LAB/origin.git; git remote add origin $LAB/origin.git");
    env.write_script(repo.path.join(".git/hooks/pre-push"), "echo 'lint failed'; exit 1");
    env.apply_task("a", EDIT_README, json!({}));
    let message = env.wait_for_completion("a", Phase::Failed).message;
    assert_contains(&message, "lint failed");
    assert!(!message.contains("branchTemplate"), "{message}");
}
