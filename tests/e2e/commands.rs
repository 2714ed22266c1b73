//! The command line.

use execbro_resources::Phase;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn offline_requests_apply_after_controller_start() {
    let mut env = TestEnvironment::new();
    env.create_repo();
    for name in ["runs", "cancelled", "deleted"] {
        env.apply_task(name, "touch a", json!({}));
    }
    assert_contains(&env.run_execbro(&["cancel", "cancelled"]).stderr, "no controller is running");
    env.run_execbro(&["delete", "task", "deleted"]).expect_success();
    assert_contains(&env.run_execbro(&["describe", "task/runs"]).expect_success(), "No controller is running");
    assert_contains(
        &env.run_execbro(&["wait", "task/runs", "--for=condition=Complete", "--timeout=0s"]).expect_failure(),
        "condition not met",
    );
    env.start_controller();
    env.wait_for_success("runs");
    env.wait_for_completion("cancelled", Phase::Cancelled);
    assert_eq!(read_file(env.marker_path("order")), "runs\n");
    assert_contains(&env.run_execbro(&["controller"]).expect_failure(), "a controller is already running");
}

#[test]
fn examples_round_trip_through_apply_and_get() {
    let env = TestEnvironment::new();
    let examples = project_path("examples/resources");
    let apply = || env.run_execbro(&["apply", "-f", examples.to_str().unwrap()]).expect_success();
    let created = "task.execbro.dev/pull-to-refresh created\ntask.execbro.dev/rebrand created\nrepo.execbro.dev/shop created\ndeviceslot.execbro.dev/browser created";
    assert_eq!(apply(), created);
    assert_eq!(apply(), created.replace("created", "unchanged"));
    let get = |arguments: &[&str]| env.run_execbro(&[&["get"], arguments].concat()).expect_success();
    assert_eq!(get(&["tasks", "-l", "team=design", "-o", "name"]), "task.execbro.dev/rebrand");
    assert_eq!(get(&["tk", "-o", "jsonpath={.items[*].spec.timeout}"]), "45m");
    assert_eq!(
        serde_json::from_str::<Value>(&get(&["all", "-o", "json"])).unwrap()["items"].as_array().unwrap().len(),
        4
    );
    let reapplied = Output::from_command(
        env.create_execbro_command().args(["apply", "-f", "-"]),
        &get(&["task", "rebrand", "-o", "yaml"]),
    );
    assert_eq!(reapplied.expect_success(), "task.execbro.dev/rebrand unchanged");
    env.run_execbro(&["delete", "-f", examples.to_str().unwrap()]).expect_success();
    assert_contains(&env.run_execbro(&["get", "all"]).stderr, "No resources found");
}

#[test]
fn errors_include_object_and_hint() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.apply_task("orders", "exit 1", json!({}));
    env.wait_for_completion("orders", Phase::Failed);
    write_file(
        &env.root.join("bad.yaml"),
        "apiVersion: execbro.dev/v1alpha1\nkind: Repo\nmetadata: {name: x}\nspec: {path: ., check: []}\n",
    );
    for name in ["a", "b", "c", "typo"] {
        write_file(&env.home().resources().join(format!("{name}.md")), "---\nrepo: [\n---\nDo it\n");
    }
    assert_contains(&env.run_execbro(&["cancel", "typo"]).expect_failure(), "typo.md:");
    for (arguments, expected) in [
        ("get task order", "tasks.execbro.dev \"order\" not found; did you mean \"orders\"?"),
        ("get pods", "there is no resource type \"pods\""),
        ("logs ../../etc/passwd", "not found"),
        ("apply -f bad.yaml", "bad.yaml:4:17: unknown field `check`; did you mean `checks`?"),
        ("delete tasks", "name what to delete, or pass -l or --all"),
        ("cancel orders", "task/orders has already ended"),
        ("provision orders", "task/orders has no running agent"),
        ("attach orders", "has no agent session"),
        (
            "wait task/orders --for=condition=Verified --timeout=1h",
            "ended without meeting the condition. Failed: The agent exited with code 1",
        ),
        ("wait task/orders --for=condition=Completed", "did you mean Complete?"),
        ("run missing.md", "the file missing.md does not exist"),
        ("run fix", "is not in a git checkout"),
    ] {
        assert_contains(&env.run_execbro(&Vec::from_iter(arguments.split(' '))).expect_failure(), expected);
    }
}

#[test]
fn run_without_setup_returns_task_exit_code() {
    let env = TestEnvironment::new();
    let repo = env.create_checkout("My Shop", &[("src/app.js", "")]);
    let run = |script: &str| {
        Output::from_command(
            env.create_execbro_command()
                .args(["run", "Add a note", "--", "sh", "-c", script])
                .current_dir(repo.path.join("src")),
            "",
        )
    };
    let output = run("cat >note.txt").expect_success();
    assert_contains(&output, "**Succeeded** (Unverified)");
    let branch = output.lines().last().unwrap().strip_prefix("Branch:").unwrap().trim();
    assert_eq!(env.read_file_at(&repo, branch, "note.txt").unwrap(), "Add a note");
    assert_eq!(run("exit 3").code, Some(1));
    assert_eq!(env.run_execbro(&["get", "repos", "-o", "name"]).expect_success(), "repo.execbro.dev/my-shop");
    env.assert_no_leaked_resources();
}

#[test]
fn concurrent_same_named_prompt_files_keep_content() {
    let env = TestEnvironment::new();
    let repo = env.create_checkout("shop", &[]);
    let files = ["one", "two"].map(|text| (text, repo.path.join(text).join("fix.md")));
    let queued = files.iter().map(|(text, file)| {
        write_file(file, text);
        let agent = "until [ -e $LAB/marks/go ]; do sleep 0.05; done; cat >prompt.txt";
        env.create_execbro_command()
            .args(["run", "--detach"])
            .arg(file)
            .args(["--", "sh", "-c", agent])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap()
    });
    let names = Vec::from_iter(queued)
        .into_iter()
        .map(|child| String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap());
    let names: Vec<String> = names.map(|line| line.split(['/', ' ']).nth(1).unwrap().to_owned()).collect();
    write_file(&files[0].1, "edited");
    std::fs::remove_file(&files[1].1).unwrap();
    env.create_marker("go");
    for (name, (text, _)) in names.iter().zip(&files) {
        assert_eq!(
            env.read_file_at(&repo, &env.wait_for_success(name).branch.unwrap(), "prompt.txt").as_deref(),
            Some(*text)
        );
    }
}

#[test]
fn started_task_keeps_inlined_prompt_file() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(
        &[],
        json!({"agent": TestEnvironment::create_script_agent("reach running; await go; cat >prompt.txt")}),
    );
    write_file(&env.root.join("work/prompt.md"), "As given");
    write_file(
        &env.root.join("work/task.yaml"),
        "apiVersion: execbro.dev/v1alpha1\nkind: Task\nmetadata: {name: a}\nspec: {repo: shop, promptFile: prompt.md}\n",
    );
    env.run_execbro(&["apply", "-f", "work"]).expect_success();
    std::fs::remove_dir_all(env.root.join("work")).unwrap();
    env.start_controller();
    env.wait_for_marker("running");
    env.apply_claude_task("a", json!({"prompt": "Changed my mind"}));
    env.simulate_reboot();
    env.create_marker("go");
    assert_contains(&env.wait_for_success("a").warnings[0], "edited after it started");
    assert_eq!(env.read_file_at(&repo, "task/a", "prompt.txt").unwrap(), "As given");
}

#[test]
fn followed_logs_strip_terminal_escapes() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.apply_task("a", r"echo one; await go; printf '\033]0;title\007\033[31mtwo'", json!({}));
    let mut follower = env
        .create_execbro_command()
        .args(["logs", "-f", "task/a"])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(follower.stdout.take().unwrap())).map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "one");
    env.create_marker("go");
    assert_eq!(Vec::from_iter(lines), ["two"]);
    assert!(follower.wait().unwrap().success());
}
