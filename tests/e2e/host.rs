//! The service and sleep inhibition. The service managers are faked.

use serde_json::json;

use crate::support::*;

#[test]
fn sleep_is_inhibited_only_while_tasks_run() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.apply_task("a", "await awake", json!({}));
    env.wait_for_success("a");
    wait_until("the machine may sleep", || (!env.marker_path("awake").exists()).then_some(()));
}

#[cfg(target_os = "linux")]
#[test]
fn service_uses_install_time_path() {
    let mut env = TestEnvironment::with_state_directory("home/100% mine");
    env.write_script("systemctl", "echo \"$*\" >>$LAB/marks/systemctl");
    env.write_script("loginctl", "true");
    env.write_script("only-on-my-path", "touch found");
    env.set_variable("ANTHROPIC_API_KEY", "made-up").set_variable("IOS_DRIVER", "idb");
    assert_contains(&env.run_execbro(&["service", "status"]).stdout, "not installed");
    env.run_execbro(&["service", "install"]).expect_success();
    assert_eq!(
        read_file(env.marker_path("systemctl")),
        ["execbro", "execbro-dashboard"]
            .map(|name| format!("--user daemon-reload\n--user enable {name}.service\n--user restart {name}.service\n"))
            .concat()
    );
    assert_contains(&env.run_execbro(&["service", "status"]).expect_success(), "is running");
    let file = env.root.join("home/.config/systemd/user/execbro.service");
    let unit = read_file(&file);
    assert!(unit.contains("\nKillMode=process\n") && !unit.contains("made-up"), "{unit}");
    assert_contains(&unit, "IOS_DRIVER=idb");

    // As systemd would start the service: with only the unit's settings.
    let value = |text: &str| serde_json::from_str::<String>(text).unwrap().replace("%%", "%");
    let start = unit.lines().find_map(|line| line.strip_circumfix("ExecStart=", " controller")).unwrap();
    let mut service = std::process::Command::new(value(start));
    service
        .arg("controller")
        .env_clear()
        .env("HOME", env.root.join("home"))
        .env("LAB", &env.root)
        .stderr(std::process::Stdio::null());
    for setting in unit.lines().filter_map(|line| line.strip_prefix("Environment=")).map(value) {
        let (name, content) = setting.split_once('=').unwrap();
        service.env(name, content);
    }
    let mut service = service.spawn().unwrap();
    let repo = env.create_repo_with(&[("package.json", "{}")], json!({}));
    env.apply_task("a", "only-on-my-path", json!({}));
    env.wait_for_success("a");
    assert!(env.read_file_at(&repo, "task/a", "found").is_some());
    service.kill().unwrap();
    service.wait().unwrap();

    write_file(&file, &unit.replace("PATH=", "PATH=/nowhere\"\nEnvironment=\"OTHER="));
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "Node.js is not on PATH");
    let dashboard = file.with_file_name("execbro-dashboard.service");
    assert_contains(&read_file(&dashboard), " dashboard --no-link\n");
    env.run_execbro(&["service", "install", "--no-dashboard"]).expect_success();
    assert!(file.exists() && !dashboard.exists());
    env.run_execbro(&["service", "install"]).expect_success();
    env.run_execbro(&["service", "uninstall"]).expect_success();
    assert!(!file.exists() && !dashboard.exists());
}

#[cfg(target_os = "linux")]
#[test]
fn the_service_has_the_shells_network_settings_and_doctor_has_only_the_services() {
    let mut env = TestEnvironment::new();
    env.write_script("systemctl", "[ \"$2\" != show-environment ] || echo FROM_MANAGER=yes");
    env.write_script("loginctl", "true");
    env.write_script("git", &format!("env >'{}'; echo git version 2.50.0", env.marker_path("variables").display()));
    let settings = [
        "no_proxy=localhost",
        "HTTPS_PROXY=http://127.0.0.1:9",
        "NODE_EXTRA_CA_CERTS=/dev/null",
        "SSH_AUTH_SOCK=/run/agent.sock",
        "GIT_SSH_COMMAND=ssh -F none",
        "ANTHROPIC_BASE_URL=http://127.0.0.1:9",
        "CLAUDE_CODE_USE_BEDROCK=1",
        "AWS_PROFILE=work",
    ];
    for (name, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
        env.set_variable(name, value);
    }
    ["claude", "codex"].iter().for_each(|program| env.write_script(program, "false"));
    env.set_variable("AWS_SECRET_ACCESS_KEY", "shell-only").set_variable("UNRELATED", "shell-only");
    assert_contains(
        &env.run_execbro(&["service", "install"]).stderr,
        "not copied into the service: AWS_SECRET_ACCESS_KEY",
    );
    env.set_variable("AWS_PROFILE", "shell-only").run_execbro(&["doctor"]).expect_success();
    let variables = read_file(env.marker_path("variables"));
    settings.iter().chain(&["FROM_MANAGER=yes"]).for_each(|setting| assert_contains(&variables, setting));
    assert!(!variables.contains("shell-only"), "{variables}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_refused_sleep_inhibitor_falls_back_to_idle_with_a_warning() {
    let env = TestEnvironment::with_running_controller();
    env.write_script("systemd-inhibit", "[ \"$1\" = --what=idle ] || exit 1; touch $LAB/marks/awake; cat");
    env.create_repo();
    env.apply_task("a", "await awake", json!({"timeout": "20s"}));
    env.wait_for_success("a");
    assert_contains(&read_file(env.root.join("controller.log")), "`systemd-inhibit --what=idle:sleep` failed");
}

#[test]
fn a_notification_is_retried_after_a_transient_error() {
    let request_count = std::sync::atomic::AtomicUsize::new(0);
    let slack =
        RecordingServer::start(move |_, _| match request_count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            0 => (429, json!("rate_limited")),
            _ => (200, json!("ok")),
        });
    let mut env = TestEnvironment::new();
    env.update_config(json!({"notifications": {"slackWebhook": slack.url}}));
    env.create_repo();
    env.start_controller();
    env.apply_task("a", "touch work", json!({}));
    assert_eq!(env.wait_for_success("a").warnings, [""; 0]);
    assert_eq!(slack.get_posted_bodies().len(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn the_controller_follows_an_upgrade_that_removes_its_directory() {
    let env = TestEnvironment::new();
    let install_version = |version: &str| {
        let binary = env!("CARGO_BIN_EXE_execbro");
        env.run_shell(
            &env.root,
            &format!("mkdir {version}; cp '{binary}' {version}; ln -sf $LAB/{version}/execbro bin"),
        );
    };
    env.write_script("systemctl", "true");
    env.write_script("loginctl", "true");
    install_version("v1");
    env.run_shell(&env.root, "v1/execbro service install");
    let unit = read_file(env.root.join("home/.config/systemd/user/execbro.service"));
    assert_contains(&unit, &format!("ExecStart=\"{}/bin/execbro\"", env.root.display()));
    let mut controller = env.create_command(env.root.join("v1/execbro"));
    let mut controller = controller.arg("controller").stderr(std::process::Stdio::null()).spawn().unwrap();
    env.create_repo();
    env.apply_task("a", "reach started; await upgraded; execbro --version >work", json!({}));
    env.wait_for_marker("started");

    install_version("v2");
    env.run_shell(&env.root, "rm -r v1");
    wait_until("the controller runs v2", || env.home().bin().join("execbro").exists().then_some(()));
    env.create_marker("upgraded");
    env.wait_for_success("a");

    env.run_shell(&env.root, "rm -r v2");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "was removed; run `execbro service install` again");
    assert!(!wait_until("the controller exits", || controller.try_wait().unwrap()).success());
}
