//! The processes that a test environment has started, directly or indirectly. No other process is signalled.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{TestEnvironment, record_observation, wait_until};

pub struct Process {
    pub pid: u32,
    pub parent: Option<u32>,
    pub command: String,
    pub is_stopped: bool,
}

impl TestEnvironment {
    pub fn list_processes(&self) -> Vec<Process> {
        let details =
            ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always).with_cmd(UpdateKind::Always);
        let mut system = System::new().unwrap();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let root = self.root.to_string_lossy();
        let marker = format!("LAB={}", self.root.display());
        let describe = |process: &sysinfo::Process| {
            let command = process.cmd().join(" ".as_ref()).to_string_lossy().into_owned();
            // Chromium overwrites its environment, but names its profile.
            let is_owned = process.environ().iter().any(|variable| *variable == *marker)
                || command.contains(&format!("--user-data-dir={root}/"));
            let pid = process.pid().as_u32();
            let parent = process.parent().map(sysinfo::Pid::as_u32);
            let is_stopped = process.status() == ProcessStatus::Stop;
            (is_owned && process.status() != ProcessStatus::Zombie).then_some(Process {
                pid,
                parent,
                command,
                is_stopped,
            })
        };
        let processes: Vec<Process> = system.processes().values().filter_map(describe).collect();
        let commands = Vec::from_iter(processes.iter().map(|process| format!("{:.120}", process.command)));
        record_observation("processes", commands.join("; "));
        processes
    }

    /// From now on execbro behaves as on macOS: no subreaper, hidden environments, no shallow watches, and launchd.
    pub fn simulate_macos(&mut self) {
        self.set_variable("EXECBRO_SIMULATE_MACOS", "1");
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        self.list_processes().iter().any(|process| process.pid == pid)
    }

    /// Waits for the outermost process whose command line contains `substring`.
    #[track_caller]
    pub fn wait_for_process(&self, substring: &str) -> Process {
        wait_until(&format!("a process has {substring:?} in its command"), || {
            let matching: Vec<Process> =
                self.list_processes().into_iter().filter(|process| process.command.contains(substring)).collect();
            let pids: Vec<u32> = matching.iter().map(|process| process.pid).collect();
            matching.into_iter().find(|process| process.parent.is_none_or(|parent| !pids.contains(&parent)))
        })
    }

    /// Returns the pid of the supervisor of the run whose name ends with `run`.
    pub fn find_supervisor(&self, run: &str) -> u32 {
        let is_supervisor =
            |process: &Process| process.command.contains("execbro supervise") && process.command.ends_with(run);
        self.list_processes().into_iter().find(is_supervisor).unwrap().pid
    }

    pub fn send_signal(&self, pid: u32, signal: Signal) {
        let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
    }

    pub fn start_controller(&mut self) {
        assert!(self.controller.is_none());
        let log = std::fs::File::options().create(true).append(true).open(self.root.join("controller.log")).unwrap();
        let mut child = self
            .create_execbro_command()
            .arg("controller")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap();
        let has_exited = wait_until("the controller runs", || {
            child.try_wait().unwrap().map(|_| true).or(self.client.is_controller_running().then_some(false))
        });
        self.controller = Some(child);
        assert!(!has_exited, "the controller did not start");
    }

    /// `kill -9` of the controller alone.
    pub fn kill_controller(&mut self) {
        if let Some(mut controller) = self.controller.take() {
            controller.kill().unwrap();
            controller.wait().unwrap();
            wait_until("the controller's lock is free", || (!self.client.is_controller_running()).then_some(()));
        }
    }

    /// Simulates a power failure: all processes are stopped first, so that none can react to the others exiting.
    pub fn kill_all_processes(&mut self) {
        wait_until("every process is dead", || {
            let processes = self.list_processes();
            let get_parent = |pid: &u32| processes.iter().find(|process| process.pid == *pid)?.parent;
            let mut pids = Vec::from_iter(processes.iter().map(|process| process.pid));
            pids.sort_by_cached_key(|pid| std::iter::successors(Some(*pid), get_parent).take(64).count());
            pids.iter().for_each(|pid| self.send_signal(*pid, Signal::STOP));
            // Children first: the kernel resumes a stopped process group that is orphaned, and git would then clean up.
            pids.iter().rev().for_each(|pid| self.send_signal(*pid, Signal::KILL));
            processes.is_empty().then_some(())
        });
        if let Some(mut controller) = self.controller.take() {
            controller.wait().unwrap();
        }
    }

    pub fn simulate_reboot(&mut self) {
        self.kill_all_processes();
        self.start_controller();
    }
}
