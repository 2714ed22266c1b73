use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;

use execbro_client::Client;
use execbro_disk::Home;
use execbro_drivers::{ports, tree};
use execbro_resources::{Phase, Task, TaskStatus};
use serde_json::{Value, json};

use super::locks::PortReservation;
use super::{merge_json, read_file, record_observation, tool_path, wait_until, write_file};

thread_local! {
    /// Printed again after the logs, since CI may show only the end of the output.
    static FAILURE: RefCell<String> = const { RefCell::new(String::new()) };
}

fn install_panic_hook() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let default_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            FAILURE.set(panic.to_string());
            default_hook(panic);
        }));
    });
}

pub struct TestEnvironment {
    pub root: PathBuf,
    pub client: Client,
    pub first_port: u16,
    pub(super) variables: BTreeMap<String, OsString>,
    pub(super) controller: Option<Child>,
    config: Value,
    port_reservation: PortReservation,
    _temp_directory: tempfile::TempDir,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn from_command(command: &mut Command, stdin: &str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let output = Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) };
        let arguments = Vec::from_iter(command.get_args());
        record_observation(format!("{arguments:?}"), format!("{:?} {}{}", output.code, output.stdout, output.stderr));
        output
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout.trim_end().to_owned()
    }

    /// The standard error of a command that must have failed.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert_ne!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

impl TestEnvironment {
    /// Creates an environment without a running controller.
    pub fn new() -> Self {
        Self::with_state_directory("home/.execbro")
    }

    pub fn with_running_controller() -> Self {
        let mut env = Self::new();
        env.start_controller();
        env
    }

    pub fn with_state_directory(state: impl AsRef<Path>) -> Self {
        install_panic_hook();
        let directory = tempfile::Builder::new().prefix("lab").tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let home = Home::open(&root.join(state)).unwrap();
        for name in ["home", "bin", "marks", "tmp"] {
            std::fs::create_dir_all(root.join(name)).unwrap();
        }
        let inherited = std::env::var_os("PATH").unwrap();
        let path_prefix = [root.join("bin"), tool_path("programs/node_modules/.bin")];
        let path = std::env::join_paths(path_prefix.into_iter().chain(std::env::split_paths(&inherited))).unwrap();
        let port_reservation = PortReservation::acquire();
        let mut env = Self {
            first_port: port_reservation.ports.start,
            port_reservation,
            client: Client::new(home.clone()),
            variables: BTreeMap::new(),
            controller: None,
            config: json!({}),
            root: root.clone(),
            _temp_directory: directory,
        };
        // No other variable is inherited, in particular no API key for a real model.
        env.set_variable("PATH", path)
            .set_variable("HOME", root.join("home"))
            .set_variable("TMPDIR", root.join("tmp"))
            .set_variable("LAB", &root);
        env.set_variable("EXECBRO_HOME", home.root())
            .set_variable("LANG", "C.UTF-8")
            .set_variable("GIT_CONFIG_NOSYSTEM", "1");
        env.set_variable("npm_config_update_notifier", "false").set_variable("DO_NOT_TRACK", "1");
        env.set_variable("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").set_variable("DISABLE_AUTOUPDATER", "1");
        write_file(
            &root.join("home/.gitconfig"),
            "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n",
        );
        for program in ["notify-send", "osascript"] {
            env.write_script(program, "echo \"$*\" >>\"$LAB/marks/notifications\"");
        }
        for program in ["systemd-inhibit", "caffeinate"] {
            env.write_script(program, "touch \"$LAB/marks/awake\"; cat; rm \"$LAB/marks/awake\"");
        }
        let range = json!({"from": env.first_port, "to": env.port_reservation.ports.end - 1});
        env.update_config(json!({"metroPortRange": range, "minFreeDiskGb": 0}));
        env
    }

    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.variables.insert(name.to_owned(), value.into());
        self
    }

    pub fn update_config(&mut self, settings: Value) {
        self.config = merge_json(self.config.take(), &settings);
        execbro_disk::write_json(&self.home().config(), &self.config, execbro_disk::Durability::Unsynced).unwrap();
    }

    /// Writes a shell script; a bare name goes first on `PATH`.
    pub fn write_script(&self, name: impl AsRef<Path>, script: &str) {
        let path = self.root.join("bin").join(name);
        write_file(&path, &format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn home(&self) -> &Home {
        &self.client.home
    }

    pub fn create_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.root);
        command
    }

    pub fn create_execbro_command(&self) -> Command {
        self.create_command(env!("CARGO_BIN_EXE_execbro"))
    }

    pub fn run_execbro(&self, arguments: &[&str]) -> Output {
        Output::from_command(self.create_execbro_command().args(arguments), "")
    }

    #[track_caller]
    pub fn run_shell(&self, directory: &Path, script: &str) -> String {
        Output::from_command(self.create_command("sh").args(["-ec", script]).current_dir(directory), "")
            .expect_success()
    }

    #[track_caller]
    pub fn apply_resource(&self, kind: &str, name: &str, spec: Value) {
        let document =
            json!({"apiVersion": "execbro.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        Output::from_command(self.create_execbro_command().args(["apply", "-f", "-"]), &document.to_string())
            .expect_success();
    }

    /// A `command` agent that runs a shell script, with the helpers of agent.sh.
    pub fn create_script_agent(script: &str) -> Value {
        json!({"type": "command", "command": ["sh", "-c", format!("{}{script}", include_str!("agent.sh"))]})
    }

    /// Applies a Task on the Repo `shop` whose agent is a script.
    #[track_caller]
    pub fn apply_task(&self, name: &str, script: &str, extra: Value) {
        self.apply_resource(
            "Task",
            name,
            merge_json(
                json!({"repo": "shop", "prompt": "Do the work", "agent": Self::create_script_agent(script)}),
                &extra,
            ),
        );
    }

    pub fn get_status(&self, task: &str) -> TaskStatus {
        self.find_task(task).map_or_default(|task| task.status)
    }

    fn find_task(&self, name: &str) -> Option<Task> {
        let task = self.client.get_task(name).ok()?;
        let TaskStatus { phase, reason, message, .. } = &task.status;
        record_observation(format!("task/{name}"), format!("{phase:?}, {reason}: {message}"));
        Some(task)
    }

    /// Waits until the status of `task` has `reason`.
    #[track_caller]
    pub fn wait_for_reason(&self, task: &str, reason: &str) -> TaskStatus {
        wait_until(&format!("{task} is {reason}"), || {
            let status = self.get_status(task);
            assert!(
                status.reason.as_str() == reason || !status.is_complete(),
                "{task} ended as {}: {}",
                status.reason,
                status.message
            );
            (status.reason.as_str() == reason).then_some(status)
        })
    }

    #[track_caller]
    pub fn wait_for_completion(&self, task: &str, phase: Phase) -> TaskStatus {
        let is_finished =
            |task: &Task| task.status.is_complete() && task.status.observed_generation == task.metadata.generation;
        let status = wait_until(&format!("{task} is complete"), || self.find_task(task).filter(is_finished)).status;
        assert_eq!(status.phase, phase, "{task}: {}: {}", status.reason, status.message);
        status
    }

    #[track_caller]
    pub fn wait_for_success(&self, task: &str) -> TaskStatus {
        self.wait_for_completion(task, Phase::Succeeded)
    }

    /// Approves the plan or commit that awaits approval, by its hash.
    #[track_caller]
    pub fn approve(&self, task: &str) -> String {
        self.run_execbro(&["approve", task, "--hash", &self.get_status(task).approval.unwrap().hash]).expect_success()
    }

    pub fn marker_path(&self, marker: &str) -> PathBuf {
        self.root.join("marks").join(marker)
    }

    pub fn create_marker(&self, marker: &str) {
        write_file(&self.marker_path(marker), "");
    }

    /// Waits for an agent to `reach` `marker`, and returns the agent's pid.
    #[track_caller]
    pub fn wait_for_marker(&self, marker: &str) -> u32 {
        wait_until(&format!("the mark {marker} is reached"), || read_file(self.marker_path(marker)).trim().parse().ok())
    }

    pub fn count_agent_runs(&self, task: &str) -> usize {
        read_file(self.marker_path(&format!("runs-{task}"))).lines().count()
    }

    pub fn read_report(&self, task: &str) -> String {
        read_file(self.home().task_report(task))
    }

    /// Asserts that no process except the controller, and no port, grant, run or worktree remains, and that no Task ran
    /// two agents concurrently.
    #[track_caller]
    pub fn assert_no_leaked_resources(&self) {
        let controller = self.controller.as_ref().map(Child::id);
        wait_until("only the controller runs", || {
            let is_idle = self.list_processes().iter().all(|process| Some(process.pid) == controller);
            (is_idle && tree::list_children(&self.home().runs()).is_empty() && self.read_grants().is_empty())
                .then_some(())
        });
        assert!(self.port_reservation.ports.clone().all(ports::is_free));
        assert_eq!(tree::list_children(&self.home().worktrees()), Vec::<PathBuf>::new());
        assert_eq!(read_file(self.marker_path("two-agents")), "");
    }

    pub fn read_grants(&self) -> serde_json::Map<String, Value> {
        let ledger: Value = serde_json::from_str(&read_file(self.home().ledger())).unwrap_or_default();
        ledger["grants"].as_object().cloned().unwrap_or_default()
    }
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = read_file(self.root.join("controller.log")) + &read_file(self.home().controller_log());
            let last_lines: Vec<&str> = log.lines().rev().take(40).collect();
            eprintln!("The controller's log ends:\n{}", last_lines.into_iter().rev().collect::<Vec<_>>().join("\n"));
            self.list_processes().iter().for_each(|process| eprintln!("Running: {:.200}", process.command));
            FAILURE.with_borrow(|failure| eprintln!("The test {failure:.2000}"));
        }
        self.kill_all_processes();
    }
}
