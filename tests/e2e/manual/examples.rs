//! Each page's shell examples, run as they are written, apart from ports and placeholders.

use serde_json::json;

use super::{extract_code_blocks, parse_arguments, read_example_lines, read_pages};
use crate::support::*;

#[track_caller]
fn run_example_lines(env: &TestEnvironment, lines: &[String]) -> String {
    // `--yes` replaces the user's interactive confirmation.
    env.run_command_line(&format!("set -e\n{}", lines.join("\n").replace("execbro init", "execbro init --yes")))
        .expect_success()
}

fn create_env_with_service_manager() -> TestEnvironment {
    let env = TestEnvironment::new();
    ["systemctl", "loginctl"].iter().for_each(|program| env.write_script(program, "true"));
    env.write_script("launchctl", include_str!("../support/launchctl.sh"));
    env
}

#[test]
fn every_page_with_examples_is_tested() {
    let with_examples = read_pages().filter(|(_, text)| !extract_code_blocks(text, "sh").is_empty());
    let names = Vec::from_iter(with_examples.map(|(file, _)| file.file_stem().unwrap().display().to_string()));
    // The fleet and Operation examples are tested in their own modules. The benchmarks example only runs the
    // benchmarks.
    let expected_pages =
        "benchmarks dashboard devices fleet flows getting-started gitops migration operations proof tools SKILL README";
    assert_eq!(names.join(" "), expected_pages);
}

#[test]
fn readme_examples_run() {
    let mut env = create_env_with_service_manager();
    let _model = env.start_model(json!([Model::call_bash("echo work >>work.txt"), {"text": "Done."}]));
    let repo = env.create_checkout("shop", &[]);
    let steps = extract_code_blocks(&read_file(project_path("README.md")), "sh")[1..].concat();
    let output = run_example_lines(
        &env,
        &Vec::from_iter(steps.lines().filter(|line| !line.starts_with("cargo ")).map(String::from)),
    );
    assert_contains(&output, "**Succeeded**");
    assert_contains(&output, "empty-cart");
    assert_contains(&env.run_git(&repo, "branch"), "task/add-pull-to-refresh");
}

#[test]
fn getting_started() {
    let mut env = TestEnvironment::new();
    let _model = env.start_model(json!([Model::call_bash("echo work >>work.txt"), {"text": "Done."}]));
    let repo = env.create_checkout("shop", &[("package.json", r#"{"scripts": {"test": "test -e work.txt"}}"#)]);
    let forge = Forge::start_github(&mut env, &repo);
    assert!(run_example_lines(&env, &read_example_lines("getting-started")).ends_with("/pull/1"));
    assert_eq!(forge.list_pull_requests()[0][0], "task/refresh");
}

#[test]
fn dashboard_examples_run() {
    let mut env = create_env_with_service_manager();
    env.update_config(json!({"dashboard": {"port": env.first_port}}));
    // Queueing the Task starts a controller, and the default agent would need a model.
    env.create_repo_with(&[], json!({"agent": TestEnvironment::create_script_agent("true")}));
    let port = env.first_port.to_string();
    let lines = Vec::from_iter(read_example_lines("dashboard").iter().map(|line| line.replace("8770", &port)));
    let mut server = env.stream_output(&parse_arguments(&lines[0]));
    assert_contains(&server.read_until("prints another"), &format!("Sign in: http://127.0.0.1:{port}/"));
    assert_contains(&run_example_lines(&env, &lines[1..]), "#/sign-in/");
    let queued = env.run_execbro(&["get", "tasks", "-o", "jsonpath={.items[0].spec.prompt}"]).expect_success();
    assert_eq!(queued, "Add pull-to-refresh to the orders screen.");
}

#[test]
fn device_examples_run() {
    let mut env = TestEnvironment::new();
    let _hardware = env.install_fake_hardware();
    // `doctor --device` builds and runs an app, so it is tested in its own module.
    let lines = read_example_lines("devices").into_iter().filter(|line| !line.starts_with("execbro doctor --device"));
    let output = run_example_lines(&env, &Vec::from_iter(lines.map(|line| line.replace("Pixel_9", AVD))));
    ["iphone-17 created", "pixel-9-api-37 disabled"].iter().for_each(|part| assert_contains(&output, part));
}

#[test]
fn gitops_examples_run() {
    let mut env = TestEnvironment::new();
    let _model = env.start_model(json!([Model::call_bash("echo work >>work.txt"), {"text": "Done."}]));
    let repo = env.create_checkout("shop", &[]);
    env.run_git(
        &repo,
        "clone -q --bare . ../shop.git && git remote add origin ../shop.git && git push -qu origin main",
    );
    env.run_shell(&repo.path, &read_example_lines("gitops").join("\n"));
    let page = read_file(project_path("docs/gitops.md"));
    Output::from_command(
        env.create_execbro_command().args(["apply", "-f", "-"]),
        extract_code_blocks(&page, "yaml")[0],
    )
    .expect_success();
    env.start_controller();
    assert_eq!(env.wait_for_success("empty-cart").branch.as_deref(), Some("task/empty-cart"));
}

#[test]
fn migration_examples_run() {
    let mut env = TestEnvironment::new();
    let _model = env.start_model(json!([]));
    let execbro_lines =
        Vec::from_iter(read_example_lines("migration").into_iter().filter(|line| line.starts_with("execbro")));
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_execbro-worker"), env.root.join("bin/execbro-worker")).unwrap();
    assert_contains(&run_example_lines(&env, &execbro_lines[..1]), "git");
    let mut worker =
        env.create_command("sh").args(["-c", &execbro_lines[1]]).stderr(std::process::Stdio::null()).spawn().unwrap();
    wait_until("it runs as the controller", || env.client.is_controller_running().then_some(()));
    env.kill_all_processes();
    worker.wait().unwrap();
}

#[test]
fn tool_examples_run() {
    let mut env = TestEnvironment::new();
    let _model = env.start_model(json!([]));
    run_example_lines(&env, &read_example_lines("tools"));
    assert_contains(&env.run_command_line("claude mcp get execbro").expect_success(), "Connected");
    assert_eq!(
        env.run_command_line("ls ~/.claude/skills").expect_success(),
        env.run_shell(&project_path("skills"), "ls")
    );
}

#[test]
fn skill_examples_run() {
    let mut env = TestEnvironment::new();
    let _model = env.start_model(json!([{"text": "Nothing to do."}]));
    env.create_checkout("shop", &[]);
    let skill = read_file(project_path("skills/execbro-tasks/SKILL.md"));
    run_example_lines(&env, &["cd ~/code/shop".into(), extract_code_blocks(&skill, "sh").concat()]);
    assert_eq!(env.wait_for_success("pull-to-refresh").reason.as_str(), "NoChanges");
}

mod long {
    use super::*;

    #[test]
    fn proof_examples_run() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        let submit = read_example_lines("proof");
        let replay = read_example_lines("flows").remove(0);
        env.start_controller();
        env.apply_task("notes", &format!("set -e; touch work; execbro provision\n{}", submit.join("\n")), json!({}));
        assert_eq!(env.wait_for_success("notes").proof.unwrap().flows.len(), 1);
        env.assert_no_leaked_resources();

        write_file(&env.root.join("home/.config/shop.env"), "");
        let mut metro = env.start_metro(&repo.path, &[]);
        let web_replay = replay.replace("8081", &format!("{} --web", env.first_port));
        for command_line in [web_replay.replace(".json", ".yaml"), web_replay] {
            assert_eq!(run_example_lines(&env, &[command_line]), "The flow add-note passes on browser.");
        }
        env.kill_all_processes();
        metro.wait().unwrap();
    }
}
