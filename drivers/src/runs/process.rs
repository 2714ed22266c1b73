//! Identifying processes, and reading the process table.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

const INTERRUPT_TIMEOUT: Duration = Duration::from_mins(2);

/// A pid alone gets reused; with its start time it names one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct ProcessIdentity {
    pid: u32,
    #[serde(rename = "started")]
    start_time: u64,
}

impl ProcessIdentity {
    pub fn from_pid(pid: u32) -> Option<Self> {
        let mut system = System::new().ok()?;
        let pid = Pid::from_u32(pid);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, get_basic_refresh_kind());
        system.process(pid).filter(|process| process.status() != ProcessStatus::Zombie).map(Self::from)
    }

    pub fn interrupt_and_wait(self) {
        let started_at = Instant::now();
        let is_alive = || Self::from_pid(self.pid) == Some(self);
        if let Some(pid) = rustix::process::Pid::from_raw(self.pid.cast_signed()).filter(|_| is_alive()) {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::INT);
        }
        while is_alive() && started_at.elapsed() < INTERRUPT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl From<&Process> for ProcessIdentity {
    fn from(process: &Process) -> Self {
        Self { pid: process.pid().as_u32(), start_time: process.start_time() }
    }
}

pub(super) fn get_basic_refresh_kind() -> ProcessRefreshKind {
    ProcessRefreshKind::nothing().without_tasks()
}

pub(super) fn get_session_id(process: &Process) -> Option<u32> {
    process.session_id().map(Pid::as_u32)
}

/// `process`, then its parent, and so on.
pub(super) fn list_ancestors<'a>(system: &'a System, process: &'a Process) -> impl Iterator<Item = &'a Process> {
    // The table is no atomic snapshot, so a reused pid can make a cycle.
    std::iter::successors(Some(process), |child| system.process(child.parent()?)).take(system.processes().len())
}

/// Whether `process` is a server that its first client starts for the whole machine. Others come to depend on it.
pub(super) fn is_shared_daemon(process: &Process) -> bool {
    // These names are also those of their clients, which lead no session.
    let is_client_or_server = ["adb", "watchman", "gpg-agent"].iter().any(|name| process.name() == *name);
    process.name() == "netsimd" || (is_client_or_server && process.session_id() == Some(process.pid()))
}

/// When a living process started, in seconds since the epoch.
pub fn get_start_time(pid: u32) -> Option<u64> {
    ProcessIdentity::from_pid(pid).map(|identity| identity.start_time)
}
