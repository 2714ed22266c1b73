//! The turn's commit: its message, its hooks and its signature.

use serde_json::json;

use crate::support::*;

const COMMIT_MSG_HOOK: &str = "grep -q '^feat: ' \"$1\" || { echo 'subject must start with feat:'; exit 1; }";

#[test]
fn the_agent_satisfies_a_commit_msg_hook_and_its_fix_rounds_are_one_commit() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"checks": ["test -e fixed"], "delivery": "pullRequest"}));
    let forge = Forge::start_github(&mut env, &repo);
    env.write_script(repo.path.join(".git/hooks/commit-msg"), COMMIT_MSG_HOOK);
    env.start_controller();
    let script = r#"case $(cat) in
        *More*) touch more; execbro finish --outcome done --summary Extended --commit-message 'feat: extend';;
        *--commit-message*) execbro finish --outcome done --summary '- Adds **work**' --title 'Add the work' \
            --commit-message 'feat: add $(work)

#12 has the reason.';;
        *'not accepted'*) touch fixed; echo 'Fixed the check';;
        *) touch work;;
        esac"#;
    env.apply_task("a", script, json!({}));
    let status = env.wait_for_success("a");
    assert_eq!(env.count_agent_runs("a"), 3);
    assert_eq!(status.saved, [""; 0]);
    let log = forge.run_as_teammate("git log --format=%B --name-only origin/main..origin/task/a");
    assert_eq!(log, "feat: add $(work)\n\n#12 has the reason.\n\n\nfixed\nwork");
    let [[_, title, body]] = forge.list_pull_requests().try_into().unwrap();
    assert!(title.ends_with(" Add the work"), "{title}");
    assert_eq!(body.find("\n## "), body.find("\n## What the agent says\n\n> - Adds **work**\n"), "{body}");

    env.run_execbro(&["reply", "a", "More"]).expect_success();
    env.wait_for_success("a");
    assert_eq!(forge.run_as_teammate("git rev-parse origin/task/a^"), status.commit.unwrap());
    assert_eq!(forge.run_as_teammate("git log -1 --format=%s origin/task/a"), "feat: extend");
}

#[test]
fn the_checks_own_fixes_are_committed_with_hooks_and_a_signature() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[], json!({"checks": ["echo formatted >work"]}));
    env.run_shell(
        &repo.path,
        "ssh-keygen -q -t ed25519 -N '' -f ~/key; git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true",
    );
    env.write_script(repo.path.join(".git/hooks/pre-commit"), "git show :work >>$LAB/marks/hooked");
    env.apply_task("a", "echo raw >work", json!({}));
    assert_eq!(env.wait_for_success("a").saved, [""; 0]);
    assert_eq!(read_file(env.marker_path("hooked")), "raw\nformatted\n");
    assert_eq!(env.run_git(&repo, "log --format=%s main..task/a"), "Do the work");
    assert_contains(&env.run_git(&repo, "cat-file commit task/a"), "BEGIN SSH SIGNATURE");
}

#[test]
fn a_fix_round_amends_across_a_rebase_and_never_amends_the_agents_own_commit() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[], json!({"checks": ["test -e fixed"]}));
    let fix = "if grep -q 'not accepted'; then touch fixed; exit; fi";
    env.apply_task("own", &format!("{fix}; touch work; git add work; git commit -qm own"), json!({}));
    env.wait_for_success("own");
    assert_eq!(env.run_git(&repo, "log --format=%s main..task/own"), "Do the work\nown");

    env.apply_task("rebased", &format!("{fix}; touch work; reach started; await moved"), json!({"delivery": "direct"}));
    env.wait_for_marker("started");
    env.run_git(&repo, "commit -q --allow-empty -m moved");
    env.create_marker("moved");
    env.wait_for_success("rebased");
    assert_eq!(env.run_git(&repo, "log --format=%s main"), "Do the work\nmoved\nstart");
}
