//! Crashes at each side effect of a Task's pipeline, and expects the same final state.

use execbro_drivers::tree;
use execbro_resources::ConditionType;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::native_builds::{create_expo_env, request_platforms};
use crate::support::*;

const READ_ONLY_EFFECTS: [&str; 6] =
    ["git rev-parse", "git config", "git diff", "git log", "git stash", "git write-tree"];
/// Idempotent, as a `command` agent must be.
const AGENT_SCRIPT: &str = "echo $EXECBRO_TASK >new.txt; echo $EXECBRO_TASK >README.md";

#[derive(Debug, Clone, Copy)]
enum Crash {
    Controller,
    Reboot,
    /// A reboot, with the Task deleted before the controller restarts.
    RebootAndDelete,
}

struct Matrix {
    env: TestEnvironment,
    repo: Repo,
    agent: String,
    /// Additional fields of each Task's spec.
    spec: Value,
    hardware: Option<Hardware>,
    expects_verified: bool,
    task_count: usize,
    initial_user_state: String,
}

impl Matrix {
    fn start(mut env: TestEnvironment, repo: Repo, agent: &str) -> Self {
        env.enable_failpoints().start_controller();
        Self {
            initial_user_state: env.capture_user_state(&repo),
            env,
            repo,
            agent: agent.to_owned(),
            spec: json!({}),
            hardware: None,
            expects_verified: false,
            task_count: 0,
        }
    }

    /// Returns the points of an uninterrupted Task whose effect contains one of `keywords`.
    fn list_points(&mut self, keywords: &[&str]) -> Vec<String> {
        let mut points = discover_points(|| {
            self.run_task(&[]);
            self.env.list_traced_points()
        });
        points.retain(|point| !READ_ONLY_EFFECTS.iter().any(|effect| point.ends_with(effect)));
        points.retain(|point| keywords.iter().any(|keyword| point.contains(keyword)));
        assert!(points.len() > 20, "{points:?}");
        points
    }

    /// Does not read the store: a stopped process may hold its lock.
    fn is_task_finished(&self, name: &str) -> bool {
        let env = &self.env;
        read_file(env.home().status().join(format!("tasks/{name}.json"))).contains(r#""stage": "Done""#)
            && tree::list_children(&env.home().runs()).is_empty()
            && env.read_grants().is_empty()
            && env.list_processes().len() == 1
    }

    /// Runs one Task with a crash at each of `cases`. Returns the cases whose points it did not reach.
    fn run_task<'a>(&mut self, cases: &[(&'a str, Crash)]) -> Vec<(&'a str, Crash)> {
        eprintln!("Crashing at {cases:?}");
        self.task_count += 1;
        let name = format!("t{}", self.task_count);
        self.env.set_crash_points(&Vec::from_iter(cases.iter().map(|(point, _)| *point)));
        self.env.apply_task(&name, &self.agent, self.spec.clone());
        let mut pending = Vec::from_iter(0..cases.len());
        while let Some((index, pid)) = wait_until("a point is reached or the Task is over", || {
            let is_finished = self.is_task_finished(&name);
            let find_process =
                if is_finished { TestEnvironment::disarm_crash_point } else { TestEnvironment::find_stopped_process };
            let stopped = pending.iter().find_map(|index| Some((*index, find_process(&self.env, *index)?)));
            (stopped.is_some() || is_finished).then_some(stopped)
        }) {
            pending.retain(|other| *other != index);
            match cases[index].1 {
                Crash::Controller => self.restart_controller(pid),
                Crash::Reboot => self.reboot(),
                Crash::RebootAndDelete => {
                    self.reboot_and_delete(&name);
                    return pending.into_iter().map(|index| cases[index]).collect();
                }
            }
        }
        self.check_result(&name);
        pending.into_iter().map(|index| cases[index]).collect()
    }

    fn restart_controller(&mut self, stopped_pid: u32) {
        let env = &mut self.env;
        wait_until("the process is frozen", || {
            env.list_processes().iter().all(|process| process.pid != stopped_pid || process.is_stopped).then_some(())
        });
        env.kill_controller();
        env.start_controller();
        // If the stopped process was a job, it resumes unaffected.
        if env.is_alive(stopped_pid) {
            env.send_signal(stopped_pid, Signal::CONT);
        }
    }

    fn reboot(&mut self) {
        self.env.kill_all_processes();
        self.hardware.iter().for_each(Hardware::power_off_all);
        self.env.start_controller();
    }

    fn reboot_and_delete(&mut self, name: &str) {
        let env = &mut self.env;
        env.kill_all_processes();
        let has_edited = env.home().worktree(name).join("new.txt").exists();
        env.run_execbro(&["delete", "task", name]).expect_success();
        env.start_controller();
        env.run_execbro(&["wait", "task", name, "--for=delete", "--timeout=3m"]).expect_success();
        env.assert_no_leaked_resources();
        assert!(!has_edited || env.read_file_at(&self.repo, &format!("task/{name}"), "new.txt").is_some());
        assert_eq!(env.capture_user_state(&self.repo), self.initial_user_state);
    }

    fn check_result(&self, name: &str) {
        let env = &self.env;
        let status = env.wait_for_success(name);
        assert_eq!(status.branch, Some(format!("task/{name}")));
        assert_eq!(
            env.run_git(&self.repo, &format!("log --format=%s --name-only main..task/{name}")),
            "Do the work\n\nREADME.md\nnew.txt"
        );
        assert_eq!(env.read_file_at(&self.repo, &format!("task/{name}"), "new.txt").as_deref(), Some(name));
        assert_eq!((status.attempt, &status.saved, &status.warnings), (1, &vec![], &vec![]));
        assert!(status.conditions.is_true(ConditionType::ChecksPassed));
        assert_eq!(status.conditions.is_true(ConditionType::Verified), self.expects_verified);
        assert_contains(&env.read_report(name), "**Succeeded**");
        env.assert_no_leaked_resources();
        assert_eq!(env.capture_user_state(&self.repo), self.initial_user_state);
    }

    /// One Task for each point and kind of crash.
    fn crash_at_each<'a>(&mut self, points: impl IntoIterator<Item = &'a String>, crashes: &[Crash]) {
        for point in points {
            for crash in crashes {
                assert_point_is_reached(point, || self.run_task(&[(point, *crash)]).is_empty());
            }
        }
    }

    /// One Task through all of `cases`, for a pipeline that is too slow to run once for each.
    fn crash_at_all(&mut self, cases: &[(&str, Crash)]) {
        let mut remaining = cases.to_vec();
        assert_point_is_reached(&format!("{cases:?}"), || {
            remaining = self.run_task(&remaining);
            remaining.is_empty()
        });
    }
}

/// The default tier takes every fourth point from `offset`, so that its four matrices together take each once.
fn run_device_free_matrix(mut env: TestEnvironment, crash: Crash, offset: usize) {
    let registry = Registry::start(&env, None);
    env.use_registry(&registry);
    let repo = env.create_package_checkout(&[("package.json", Registry::GREETING_MANIFEST)], "npm install");
    env.apply_resource(
        "Repo",
        "shop",
        json!({"path": repo.path, "checks": ["test -f new.txt && test -f node_modules/greeting/index.js"]}),
    );
    let mut matrix = Matrix::start(env, repo, AGENT_SCRIPT);
    // Only the first Task fills the cache, so that point goes first.
    assert!(matrix.run_task(&[("1 cache filled", crash)]).is_empty());
    let points = matrix.list_points(&[""]);
    assert!(points.len() > 30, "{points:?}");
    let sample = points.iter().enumerate().filter(|(index, _)| is_long() || index % 4 == offset);
    matrix.crash_at_each(sample.map(|(_, point)| point), &[crash]);
}

#[test]
fn recovers_from_controller_crash_at_every_failpoint() {
    run_device_free_matrix(TestEnvironment::new(), Crash::Controller, 0);
}

#[test]
fn recovers_from_reboot_at_every_failpoint() {
    run_device_free_matrix(TestEnvironment::new(), Crash::Reboot, 1);
}

#[test]
fn every_partial_state_can_be_deleted() {
    run_device_free_matrix(TestEnvironment::new(), Crash::RebootAndDelete, 2);
}

#[test]
fn recovers_from_controller_crash_on_simulated_macos() {
    let mut env = TestEnvironment::new();
    env.simulate_macos();
    run_device_free_matrix(env, Crash::Controller, 3);
}

#[test]
fn browser_task_recovers_from_crashes() {
    let mut env = TestEnvironment::new();
    let repo = env.create_example_repo(json!({"checks": ["test -f new.txt"]}));
    env.enable_recordings();
    let mut matrix = Matrix::start(env, repo, &format!("{AGENT_SCRIPT}; execbro provision"));
    matrix.expects_verified = true;
    matrix.crash_at_all(&[
        ("1 start browser", Crash::Reboot),
        ("1 start metro", Crash::Controller),
        ("1 start launch", Crash::Reboot),
        ("1 app launched", Crash::Controller),
        ("1 status proof Proving", Crash::Reboot),
    ]);
    if is_long() {
        let points = matrix.list_points(&["metro", "browser", "launch", "device", "ledger", "status"]);
        matrix.crash_at_each(&points, &[Crash::Controller, Crash::Reboot]);
    }
}

mod long {
    use super::*;

    #[test]
    fn native_task_recovers_from_crashes() {
        let (env, hardware, repo) = create_expo_env(json!({"checks": ["test -f new.txt"]}));
        env.apply_resource("DeviceSlot", "pixel", json!({"platform": "android", "deviceId": AVDS[2]}));
        let mut matrix = Matrix::start(env, repo, AGENT_SCRIPT);
        matrix.spec =
            merge_json(request_platforms(&["android", "ios"]), &json!({"verify": "required", "forceRebuild": true}));
        matrix.hardware = Some(hardware.clone());
        matrix.expects_verified = true;
        matrix.crash_at_all(&[
            ("1 start boot", Crash::Controller),
            ("1 build generated", Crash::Reboot),
            ("1 app installed", Crash::Reboot),
            ("1 stop record", Crash::Controller),
            ("1 record release", Crash::Controller),
        ]);
        if is_long() {
            let points =
                matrix.list_points(&["boot", "build", "app ", "start record", "stop record", "release", "shutdown"]);
            matrix.crash_at_each(&points, &[Crash::Controller, Crash::Reboot]);
        }
        assert_eq!(
            hardware.with_device(AVDS[2], |device| (
                device.is_on(),
                device.files.values().any(|text| text.contains("debug_http_host"))
            )),
            (false, false)
        );
        assert!(!hardware.with_device(IPHONE, |device| device.is_on()));
    }
}
