//! A record of a run's descendants, for systems on which an orphan loses its link to the supervisor.
//!
//! macOS has no subreaper and hides the environment of its own programs, such as `sh`. An orphaned shell there
//! has neither the run's marker nor its ancestry, but it keeps its identity and its session.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use execbro_disk::{Durability, read_json, write_json};
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessesToUpdate, System};

use super::Run;
use super::process::{ProcessIdentity, get_basic_refresh_kind, get_session_id, is_shared_daemon, list_ancestors};
use crate::tree;

const RECORD_INTERVAL: Duration = Duration::from_millis(250);
/// How long after an observation a session's id is trusted not to have been reused.
const SESSION_VALIDITY: Duration = Duration::from_secs(2);
/// Its modification time is that of the last observation.
const RECORD_FILE: &str = "descendants.json";

/// A descendant's session was created by the supervisor or by another descendant, so all of its members are the run's.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Members {
    processes: BTreeSet<ProcessIdentity>,
    sessions: BTreeSet<u32>,
}

pub(super) struct Descendants {
    members: Members,
    observed_at: SystemTime,
}

impl Descendants {
    /// What was last recorded for `run`, its main process included.
    pub fn read(run: &Run) -> Self {
        let path = run.file_path(RECORD_FILE);
        let mut members: Members = read_json(&path).ok().flatten().unwrap_or_default();
        members.processes.extend(run.read_main_process());
        let observed_at = path.metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        Self { members, observed_at }
    }

    /// For a supervisor, which leads the run's first session.
    pub fn add_current_process(&mut self) {
        self.members.processes.extend(ProcessIdentity::from_pid(std::process::id()));
    }

    pub fn contains(&self, process: &Process) -> bool {
        self.members.processes.contains(&process.into())
    }

    /// Whether `process` shows that its session is still the run's: its id can be reused once it is empty.
    fn confirms_session(&self, process: &Process) -> bool {
        let started_at = SystemTime::UNIX_EPOCH + Duration::from_secs(process.start_time());
        let is_recorded = get_session_id(process).is_some_and(|id| self.members.sessions.contains(&id));
        self.contains(process) || (is_recorded && started_at <= self.observed_at + SESSION_VALIDITY)
    }

    /// Replaces the members by every process in one of their sessions, and the descendants of those.
    /// Returns whether that changed them.
    pub fn update(&mut self, system: &System) -> bool {
        let list_candidates = || system.processes().values().filter(|process| !is_shared_daemon(process));
        let sessions: HashSet<u32> =
            list_candidates().filter(|process| self.confirms_session(process)).filter_map(get_session_id).collect();
        let is_in_session = |process: &&Process| get_session_id(process).is_some_and(|id| sessions.contains(&id));
        let root_pids: HashSet<Pid> = list_candidates().filter(is_in_session).map(Process::pid).collect();
        let is_descendant = |process: &&Process| {
            let mut ancestors = list_ancestors(system, process).take_while(|ancestor| !is_shared_daemon(ancestor));
            ancestors.any(|ancestor| root_pids.contains(&ancestor.pid()))
        };
        let descendants = Vec::from_iter(list_candidates().filter(is_descendant));
        let members = Members {
            processes: descendants.iter().copied().map(ProcessIdentity::from).collect(),
            sessions: descendants.into_iter().filter_map(get_session_id).collect(),
        };
        self.observed_at = SystemTime::now();
        std::mem::replace(&mut self.members, members) != self.members
    }
}

/// Keeps the record of this supervisor's descendants current, for as long as the process lives.
pub(super) fn record_descendants(run: &Run) -> Result<()> {
    let mut system = System::new()?;
    let mut descendants = Descendants::read(run);
    descendants.add_current_process();
    let path = run.file_path(RECORD_FILE);
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(RECORD_INTERVAL);
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, get_basic_refresh_kind());
            if descendants.update(&system) {
                // On a full disk the next change is recorded instead.
                let _ = write_json(&path, &descendants.members, Durability::Unsynced);
            } else {
                tree::mark_used(&path);
            }
        }
    });
    Ok(())
}
