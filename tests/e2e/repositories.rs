//! Real-world repository configurations.

use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

#[test]
fn included_files_are_copied_but_not_committed() {
    let env = TestEnvironment::with_running_controller();
    let files = [
        (".gitignore", ".env*\nkeys/\n*.local\nnode_modules/\n"),
        (".worktreeinclude", "# Signing\r\nkeys/debug.key\r\n"),
    ];
    let repo = env.create_repo_with(&files, json!({}));
    for file in [".env", "app/.env.local", "keys/debug.key", "keys/release.key", "notes.local", "node_modules/x/.env"] {
        write_file(&repo.path.join(file), "secret");
    }
    env.apply_task("a", "find . -type f | xargs grep -l secret | sort >$LAB/marks/found; rm .gitignore", json!({}));
    env.wait_for_success("a");
    assert_eq!(read_file(env.marker_path("found")), "./.env\n./app/.env.local\n./keys/debug.key\n");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), ".gitignore");

    env.apply_resource("Repo", "shop", json!({"path": repo.path, "include": ["notes.local"]}));
    env.apply_task("b", "test -e notes.local -a ! -e .env", json!({}));
    env.wait_for_success("b");
}

#[test]
fn force_added_included_file_is_removed() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({}));
    write_file(&repo.path.join(".env"), "secret");
    env.apply_task("a", "touch work; git add -f .env work; git commit -qm oops", json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "log --format= --name-only main..task/a"), "work");
}

#[test]
fn included_file_credentials_are_never_pushed() {
    let env = TestEnvironment::with_running_controller();
    let files = [(".gitignore", ".env\n.env.local\n"), ("config", "plain\n"), ("example", "MAPS_KEY=known-2-all\n")];
    let repo = env.create_repo_with(&files, json!({"delivery": "push"}));
    env.run_git(&repo, "clone -q --bare . ../shop.git && git remote add origin $PWD/../shop.git");
    write_file(&repo.path.join(".env"), "API_KEY=planted-1234\nAPI_HOST=api.example.test\n");
    write_file(&repo.path.join(".env.local"), files[2].1);
    let commit = "git add -A; git commit -qm oops";
    let paste_secret_script = "echo 'key = planted-1234' >>work";
    for (name, script, changed) in [
        ("staged", "cp .env copy; git add copy".to_owned(), "work"),
        ("committed", format!("cp .env 'a [b]*'; {commit}"), "work"),
        ("removed", format!("cp .env copy; {commit}; rm copy; {commit}"), "work"),
        ("over", "cp .env config".to_owned(), "work"),
        ("replaced", format!("cp .env config; {commit}; echo new >config"), "config\nwork"),
        ("pasted", format!("if grep -q 'value of API_KEY'; then : >work; else {paste_secret_script}; fi"), "work"),
        ("said", "git add -A; git commit -qm 'Use planted-1234'".to_owned(), "work"),
        ("binary", format!("printf '\\0planted-1234' >blob; {commit}; rm blob"), "work"),
        ("public", "cp example config; git add -A; echo api.example.test known-2-all >work".to_owned(), "config\nwork"),
    ] {
        env.apply_task(name, &format!("touch work; {script}"), json!({}));
        assert_eq!(env.wait_for_success(name).warnings.is_empty(), ["pasted", "public"].contains(&name), "{name}");
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), changed, "{name}");
    }
    env.apply_task("stubborn", paste_secret_script, json!({}));
    assert_contains(
        &env.wait_for_completion("stubborn", Phase::Failed).message,
        "the value of API_KEY, a credential, in work.",
    );
    assert_contains(&env.read_file_at(&repo, "task/stubborn", "work").unwrap(), "planted-1234");

    // A squash includes neither pushed commits nor new commits of the base.
    let script =
        format!("touch work; grep -q More || exit 0; git merge -q --no-edit main; touch more; cp .env copy; {commit}");
    env.apply_task("shared", &script, json!({}));
    env.wait_for_success("shared");
    env.run_git(&repo, "clone -q -b task/shared ../shop.git ../theirs");
    env.run_shell(&repo.path, "touch newer; git add -A; git commit -qm Newer; git push -q origin main");
    env.run_shell(&repo.path.with_file_name("theirs"), "git commit -q --allow-empty -m Theirs; git push -q");
    env.run_execbro(&["reply", "shared", "More"]).expect_success();
    env.wait_for_success("shared");
    assert_eq!(
        env.run_git(&repo, "log --topo-order --format=%s main..task/shared"),
        "Do the work\nTheirs\nDo the work"
    );
    assert_eq!(env.run_git(&repo, "diff --name-only main...task/shared"), "more\nwork");

    let pushed = env.run_git(&repo, "-C ../shop.git log --all --patch --text");
    assert!(pushed.contains("api.example.test known-2-all") && !pushed.contains("planted-1234"), "{pushed}");
}

#[test]
fn submodule_changes_are_preserved() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    env.create_checkout("library", &[("lib.txt", "shared\n")]);
    let repo = env.create_repo();
    env.run_shell(&repo.path, "git -c protocol.file.allow=always submodule add -q ../library vendor; git commit -qm vendor; git submodule deinit -q vendor");
    let initial_state = env.capture_user_state(&repo);
    env.start_controller();
    env.apply_task("reads", "cp vendor/lib.txt copy.txt", json!({}));
    env.wait_for_success("reads");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/reads"), "copy.txt");
    env.assert_no_leaked_resources();
    assert_eq!(env.capture_user_state(&repo), initial_state);

    env.apply_task("writes", "cd vendor; echo mine >lib.txt; git commit -qam mine", json!({}));
    let status = env.wait_for_completion("writes", Phase::Failed);
    assert_contains(&status.message, "vendor is a git repository of its own");
    assert_eq!(read_file(status.worktree.unwrap().join("vendor/lib.txt")), "mine\n");
}

#[test]
fn lfs_files_are_committed_as_pointers() {
    let env = TestEnvironment::with_running_controller();
    env.run_shell(&env.root, "git lfs install --skip-repo");
    let repo = env.create_repo_with(
        &[(".gitattributes", "*.png filter=lfs diff=lfs merge=lfs -text\n"), ("old.png", "pixels")],
        json!({}),
    );
    env.apply_task("a", "test \"$(cat old.png)\" = pixels; echo more pixels >new.png", json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "new.png");
    assert_contains(&env.read_file_at(&repo, "task/a", "new.png").unwrap(), "oid sha256:");
    assert_eq!(env.run_git(&repo, "cat-file --filters task/a:new.png"), "more pixels");
}

#[test]
fn commits_are_signed_or_warn() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    let configure = "ssh-keygen -q -t ed25519 -N '' -f ~/key; git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true";
    env.run_shell(&repo.path, configure);
    env.apply_task("signed", "touch a", json!({}));
    env.wait_for_success("signed");
    assert_contains(&env.run_git(&repo, "cat-file commit task/signed"), "BEGIN SSH SIGNATURE");
    env.run_shell(&repo.path, "rm ~/key*");
    env.apply_task("unsigned", "touch a", json!({}));
    assert_contains(&env.wait_for_success("unsigned").warnings[0], "not signed");
}

#[test]
fn handles_special_characters_and_large_prompt() {
    let mut env = TestEnvironment::with_state_directory("home/état de l'app");
    let repo = env.create_checkout("Café $HOME shop", &[]);
    std::fs::remove_file(env.root.join("home/.gitconfig")).unwrap();
    let prompt = format!("--force $(touch pwned) `id` \"é\"\n{}", "long line; ".repeat(100_000));
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.start_controller();
    env.apply_task("a", "cat >'-prompt é *.txt'", json!({"prompt": prompt}));
    env.wait_for_success("a");
    assert!(env.read_file_at(&repo, "task/a", "-prompt é *.txt").unwrap() == prompt.trim_end());
    assert_eq!(env.run_git(&repo, "log -1 --format='%an: %s' task/a"), "execbro: --force $(touch pwned) `id` \"é\"");
    env.assert_no_leaked_resources();
}

#[test]
fn concurrent_tasks_start_despite_user_git_locks() {
    let mut env = TestEnvironment::new();
    let registry = Registry::start(&env, None);
    env.use_registry(&registry);
    env.update_config(json!({"maxDeviceFreeTasks": 8}));
    let repo = env.create_package_checkout(&[("package.json", Registry::GREETING_MANIFEST)], "npm install");
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.run_shell(&repo.path, "touch .git/config.lock .git/index.lock");
    let names: Vec<String> = (0..8).map(|number| format!("t{number}")).collect();
    names.iter().for_each(|name| {
        env.apply_task(name, &format!("cp node_modules/greeting/index.js copy.js; reach {name}; await go"), json!({}))
    });
    env.start_controller();
    names.iter().for_each(|name| assert!(env.is_alive(env.wait_for_marker(name))));
    env.create_marker("go");
    names.iter().for_each(|name| drop(env.wait_for_success(name)));
    let installs = names.iter().filter(|name| read_file(env.home().task_log(name, "install")).contains("$ npm ci"));
    assert_eq!(installs.count(), 1);
    assert!(repo.path.join(".git/config.lock").exists() && repo.path.join(".git/index.lock").exists());
}

#[test]
fn agent_recovers_from_interrupted_commit() {
    let mut env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.write_script(
        repo.path.join(".git/hooks/pre-commit"),
        "[ -e $LAB/marks/in-commit ] || { echo $$ >$LAB/marks/in-commit; sleep 600; }",
    );
    env.apply_task("a", "echo edited >README.md; git commit -qam mine", json!({}));
    env.wait_for_marker("in-commit");
    assert!(repo.path.join(".git/worktrees/a/index.lock").exists());
    env.simulate_reboot();
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "log --format=%s main..task/a"), "mine");
}

#[test]
fn fetching_base_preserves_user_refs() {
    let env = TestEnvironment::with_running_controller();
    let remote = env.create_checkout("remote", &[]);
    env.run_shell(&env.root, "git clone -q home/code/remote home/code/shop");
    env.run_shell(&remote.path, "touch newer; git add newer; git commit -qm newer");
    let repo = Repo { path: env.root.join("home/code/shop") };
    let initial_state = env.run_git(&repo, "rev-parse main origin/main");
    env.apply_resource("Repo", "shop", json!({"path": repo.path, "fetch": true}));
    env.apply_task("a", "test -e newer", json!({}));
    assert_eq!(env.wait_for_success("a").base_commit.unwrap(), env.run_git(&remote, "rev-parse main"));
    assert_eq!(env.run_git(&repo, "rev-parse main origin/main"), initial_state);
}

#[test]
fn base_branch_is_fixed_at_acceptance() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.run_shell(&repo.path, "git checkout -qb feature; touch feature; git add feature; git commit -qm feature");
    env.apply_task("first", "await go", json!({"baseBranch": "main"}));
    env.apply_task("a", "test -e feature; grep -q shop README.md", json!({"dependsOn": ["first"]}));
    env.wait_for_reason("a", "WaitingForDependency");
    env.run_shell(&repo.path, "git checkout -q main; echo mine >README.md");
    env.create_marker("go");
    assert_eq!(env.wait_for_success("a").base_branch.unwrap(), "feature");
    assert_eq!(read_file(repo.path.join("README.md")), "mine\n");
}

#[test]
fn check_output_redacts_env_file_values() {
    let env = TestEnvironment::with_running_controller();
    write_file(&env.root.join("home/shop.env"), "TOKEN=tok_abc123secret\n");
    env.create_repo_with(
        &[],
        json!({"envFile": "~/shop.env", "checks": ["printenv TOKEN | sed 's/^/sent /'; test ! -e work"]}),
    );
    env.apply_task("a", "touch work", json!({}));
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "sent $TOKEN");
    assert_eq!(env.run_shell(env.home().root(), "grep -rl tok_abc123secret . || true"), "");
}

#[test]
fn prewarmed_checkout_matches_new_commit() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[("changed", "old\n"), ("gone/file", ""), ("lines.txt", "a\n")], json!({}));
    env.run_shell(&repo.path, "mkdir many; cd many; seq 1000 | xargs touch; git add -A; git commit -qm many");
    let initial_state = env.capture_user_state(&repo);
    let mut run_count = 0;
    let mut run = |script: &str| {
        run_count += 1;
        env.apply_task(
            &format!("t{run_count}"),
            &format!("test -z \"$(git status --porcelain --ignored)\"; {script}"),
            json!({}),
        );
        assert_eq!(env.wait_for_success(&format!("t{run_count}")).reason.as_str(), "NoChanges");
        let find_prewarmed_file =
            || Some(execbro_drivers::tree::list_children(&env.home().checkouts()).pop()?.join("spare/files/many/1"));
        let file = wait_until("there is a spare", || find_prewarmed_file().filter(|file| file.exists()));
        std::os::unix::fs::MetadataExt::ino(&file.metadata().unwrap())
    };
    let inode = run("true");
    assert_eq!(env.capture_user_state(&repo), initial_state);
    env.run_shell(&repo.path, "echo new >changed; git rm -rq gone; touch added; git add -A; git commit -qm more");
    run(&format!("ls -i many/1 | grep -q {inode}; grep -q new changed; test -e added; test ! -e gone"));
    env.run_shell(&repo.path, "echo '*.txt eol=crlf' >.gitattributes; git add -A; git commit -qm endings");
    run("test $(wc -c <lines.txt) = 3");
}
