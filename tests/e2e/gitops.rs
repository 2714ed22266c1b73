//! Tasks from a directory on a branch of a real bare remote, and Repos that have only a URL.

use std::path::PathBuf;

use execbro_resources::{ConditionType, RepoSpec, RepoStatus, TaskSpec};
use serde_json::{Value, json};

use crate::support::*;

struct GitOpsFixture {
    env: TestEnvironment,
    /// The user's own checkout.
    repo: Repo,
    /// A teammate's checkout.
    teammate_checkout: PathBuf,
}

impl GitOpsFixture {
    fn new() -> Self {
        let env = TestEnvironment::with_running_controller();
        let repo = env.create_checkout("shop", &[("secret.txt", "not a prompt")]);
        env.run_shell(&env.root, "git clone -q --bare home/code/shop remote.git; git clone -q remote.git other");
        env.run_git(&repo, "remote add origin $LAB/remote.git");
        Self { teammate_checkout: env.root.join("other"), env, repo }
    }

    fn enable_sync(&self, extra: Value) {
        let agent = TestEnvironment::create_script_agent(
            "cat >prompt.txt; if grep -q Slowly prompt.txt; then reach slow; await go; fi",
        );
        let spec =
            json!({"path": self.repo.path, "agent": agent, "tasksFrom": {"branch": "main", "interval": "300ms"}});
        self.env.apply_resource("Repo", "shop", merge_json(spec, &extra));
    }

    fn write_task_file(&self, name: &str, text: &str) {
        write_file(&self.teammate_checkout.join(".execbro/tasks").join(name), text);
    }

    fn wait_for_repo_status(&self, predicate: impl Fn(&RepoStatus) -> bool) -> RepoStatus {
        wait_until("the Repo is as expected", || {
            Some(self.env.client.store.find::<RepoSpec>("shop").unwrap()?.status).filter(&predicate)
        })
    }

    /// Runs a script in the teammate's checkout, pushes, and waits until that commit is synced.
    fn push_and_sync(&self, script: &str) -> RepoStatus {
        let commit = self.env.run_shell(&self.teammate_checkout, &format!("{script}\ngit add -A; git commit -q --allow-empty -m next; git push -qf origin HEAD:main; git rev-parse HEAD"));
        self.wait_for_repo_status(|status| status.sync.as_ref().is_some_and(|sync| sync.commit == commit))
    }

    fn wait_until_pruned(&self, task: &str) {
        wait_until("it is pruned", || self.env.client.store.find::<TaskSpec>(task).unwrap().is_none().then_some(()));
    }
}

#[test]
fn synced_task_runs_once_and_is_pruned() {
    let mut fixture = GitOpsFixture::new();
    let initial_user_state = fixture.env.capture_user_state(&fixture.repo);
    fixture.enable_sync(json!({}));
    fixture.write_task_file("First Fix.md", "Fix the cart");
    fixture.write_task_file(
        "second.yaml",
        "apiVersion: execbro.dev/v1alpha1\nkind: Task\nmetadata: {name: second}\nspec: {promptFile: text/p.md}\n",
    );
    fixture.write_task_file("text/p.md", "Slowly");
    fixture.write_task_file("README.md", "Put tasks here");
    assert_eq!(fixture.push_and_sync("").sync.unwrap().tasks, 2);
    let first = fixture.env.wait_for_success("first-fix");
    assert_eq!(fixture.env.read_file_at(&fixture.repo, "task/first-fix", "prompt.txt").unwrap(), "Fix the cart");

    let source = "task/second is synced from main:.execbro/tasks/second.yaml of repo/shop";
    fixture.env.wait_for_marker("slow");
    for line in [
        "EDITOR=false execbro edit task second",
        "execbro delete task second",
        "execbro suspend second",
        "execbro patch task second -p 'spec: {timeout: 1h}'",
        "execbro get task second -o yaml | sed s/Slowly/Quickly/ | execbro apply -f -",
    ] {
        assert_contains(&fixture.env.run_command_line(line).expect_failure(), source);
    }
    assert_contains(
        &fixture.env.run_command_line("execbro get task second -o yaml | execbro apply -f -").expect_success(),
        "unchanged",
    );
    assert_contains(
        &fixture.env.run_execbro(&["describe", "task/second"]).expect_success(),
        "main:.execbro/tasks/second.yaml of repo/shop",
    );

    fixture.push_and_sync("git rm -qr .execbro");
    ["first-fix", "second"].iter().for_each(|task| fixture.wait_until_pruned(task));
    assert_eq!(fixture.env.read_file_at(&fixture.repo, "task/second", "prompt.txt").unwrap(), "Slowly");
    fixture.env.create_marker("go");
    fixture.push_and_sync("git revert --no-commit HEAD");
    fixture.env.wait_for_success("second");
    fixture.push_and_sync("git checkout -q --orphan rewritten");
    fixture.push_and_sync("echo 'Fix it another way' >.execbro/tasks/First*");
    fixture.env.simulate_reboot();
    fixture.push_and_sync("git revert --no-commit HEAD");
    assert_eq!(fixture.env.wait_for_success("first-fix").commit, first.commit);
    assert_eq!((fixture.env.count_agent_runs("first-fix"), fixture.env.count_agent_runs("second")), (1, 2));
    assert_eq!(fixture.env.capture_user_state(&fixture.repo), initial_user_state);
    assert_eq!(fixture.env.run_git(&fixture.repo, "for-each-ref refs/remotes"), "");

    fixture.env.run_execbro(&["delete", "repo/shop"]).expect_success();
    fixture.wait_until_pruned("first-fix");
    fixture.env.assert_no_leaked_resources();
}

#[test]
fn invalid_files_and_failed_fetches_prune_nothing() {
    let fixture = GitOpsFixture::new();
    fixture.enable_sync(json!({}));
    fixture.env.apply_resource("Task", "mine", json!({"repo": "later", "prompt": "Mine"}));
    fixture.write_task_file("kept.md", "---\nsuspend: true\n---\nStay");
    fixture.push_and_sync("");

    let invalid_files = [
        ("broken.md", "---\ntimeout: 1h\ntimout: 2h\n---\nx", "unknown field `timout`"),
        ("command.md", "---\nagent: {command: [sh]}\n---\nx", "cannot name a `command` agent"),
        ("domains.md", "---\nagent: {type: claude, allowDomains: [example.com]}\n---\nx", "cannot add example.com"),
        ("env.md", "---\nagent: {type: claude, env: [AWS_TOKEN]}\n---\nx", "cannot add AWS_TOKEN"),
        ("escape.md", "---\npromptFile: ../../secret.txt\n---\n", "outside the synced folder"),
        ("full.md", "---\nagent: {type: claude, permissions: full}\n---\nx", "cannot raise agent.permissions"),
        ("home.md", "---\npromptFile: ~/.gitconfig\n---\n", "outside the synced folder"),
        ("link.md", "---\npromptFile: link.txt\n---\n", "symbolic link"),
        (
            "local.md",
            "---\nagent: {type: claude, allowLocalBinding: true}\n---\nx",
            "cannot set agent.allowLocalBinding",
        ),
        ("mcp.md", "---\nagent: {type: claude, mcpServers: [mail]}\n---\nx", "cannot add mail"),
        ("mine.md", "x", "is not from this folder"),
        ("other.md", "---\nrepo: later\n---\nx", "tasksFrom.allowRepos"),
        (
            "repo.yaml",
            "apiVersion: execbro.dev/v1alpha1\nkind: Repo\nmetadata: {name: x}\nspec: {path: /}\n",
            "only Tasks",
        ),
    ];
    invalid_files.iter().for_each(|(name, text, _)| fixture.write_task_file(name, text));
    let errors =
        fixture.push_and_sync("cd .execbro/tasks; rm kept.md; ln -s ../../secret.txt link.txt").sync.unwrap().errors;
    assert_eq!(errors.len(), invalid_files.len(), "{errors:#?}");
    for (error, (name, _, cause)) in errors.iter().zip(invalid_files) {
        assert!(error.file.ends_with(name) && error.message.contains(cause), "{error}");
    }
    assert_contains(
        &fixture.env.run_execbro(&["describe", "repo/shop"]).expect_success(),
        ".execbro/tasks/broken.md:3: unknown field",
    );
    let names = || {
        fixture
            .env
            .run_command_line("execbro get tasks -o jsonpath='{.items[*].metadata.name}{..deletionTimestamp}'")
            .expect_success()
    };
    assert_eq!(names(), "kept mine");

    fixture.env.run_shell(&fixture.env.root, "mv remote.git away.git");
    fixture.wait_for_repo_status(|status| {
        status.conditions.get(ConditionType::Synced).is_some_and(|synced| synced.reason.as_str() == "FetchFailed")
    });
    assert_eq!(names(), "kept mine");
    fixture.env.run_shell(&fixture.env.root, "mv away.git remote.git");
    fixture.enable_sync(json!({"tasksFrom": {"branch": "main", "interval": "300ms", "allowRepos": ["later"]}}));
    fixture.push_and_sync("cd .execbro/tasks; mv other.md .keep; rm *; mv .keep other.md");
    fixture.wait_until_pruned("kept");
    assert_eq!(names(), "mine other");
    fixture.enable_sync(json!({"tasksFrom": {"branch": "main", "path": ".execbro/taks"}}));
    fixture.wait_for_repo_status(|status| {
        status.conditions.get(ConditionType::Synced).is_some_and(|synced| synced.message.contains("are kept"))
    });
    assert_eq!(names(), "mine other");
}

#[test]
fn url_repo_is_fetched_noninteractively_per_task() {
    let fixture = GitOpsFixture::new();
    let env = &fixture.env;
    // Simulates a server that accepts the user's key once the `key` marker exists.
    env.write_script("ssh", "[ -e $LAB/marks/key ] || { echo 'Permission denied (publickey).' >&2; exit 255; }\nfor last; do :; done; cd $LAB; exec sh -c \"$last\"");
    env.apply_resource("Repo", "shop", json!({"url": "git@example.test:remote.git"}));
    env.apply_task("a", "cp secret.txt seen.txt", json!({}));
    assert_contains(&env.wait_for_reason("a", "RepoUnusable").message, "Permission denied (publickey)");
    env.create_marker("key");
    env.wait_for_success("a");
    env.run_shell(&fixture.teammate_checkout, "echo newer >secret.txt; git commit -qam newer; git push -q");
    env.apply_task("b", "cp secret.txt seen.txt", json!({}));
    env.wait_for_success("b");
    let clone = Repo { path: fixture.wait_for_repo_status(|status| status.path.is_some()).path.unwrap() };
    assert_eq!(
        ["task/a", "task/b"].map(|branch| env.read_file_at(&clone, branch, "seen.txt").unwrap()),
        ["not a prompt", "newer"]
    );
    let release =
        "echo $1 >secret.txt; git commit -qam $1; git tag -am $1 $1; git push -q origin main $1; git rev-parse HEAD";
    let [_, commit] =
        ["v1", "v2"].map(|tag| env.run_shell(&fixture.teammate_checkout, &format!("set {tag}; {release}")));
    for (name, base, expected) in [("commit", &*commit, "v2"), ("tag", "v1", "v1")] {
        env.apply_task(name, "cp secret.txt seen.txt", json!({"baseBranch": base}));
        assert_eq!(
            env.read_file_at(&clone, &env.wait_for_success(name).branch.unwrap(), "seen.txt").unwrap(),
            expected
        );
    }

    let server = tiny_http::Server::http(("127.0.0.1", 0)).unwrap();
    env.apply_resource("Repo", "private", json!({"url": format!("http://{}/shop.git", server.server_addr())}));
    let challenge = tiny_http::Header::from_bytes("WWW-Authenticate", "Basic realm=\"shop\"").unwrap();
    server.recv().unwrap().respond(tiny_http::Response::empty(401).with_header(challenge)).unwrap();
    env.run_command_line(
        "execbro wait repo/private --for=jsonpath='{.status.conditions[0].reason}'=CloneFailed --timeout=10m",
    )
    .expect_success();
}
