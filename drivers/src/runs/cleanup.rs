//! Finding and ending every process that a run started, and no other.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_disk::has_macos_limits;
use sysinfo::{Pid, Process, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind};

use super::descendants::Descendants;
use super::process::{ProcessIdentity, get_basic_refresh_kind, is_shared_daemon, list_ancestors};
use super::{Run, RunState};
use crate::tree;

/// Between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// macOS reports an empty environment for its own programs. Tests apply the same limit on Linux.
fn get_visible_environment(process: &Process) -> &[OsString] {
    let is_system_program = |path: &Path| path.starts_with("/bin") || path.starts_with("/usr/bin");
    let is_hidden = cfg!(target_os = "linux") && has_macos_limits() && process.exe().is_some_and(is_system_program);
    if is_hidden { &[] } else { process.environ() }
}

/// The run's working directory, if it is inside the state directory, as a Task's worktree is.
fn find_private_directory(run: &Run) -> Option<PathBuf> {
    // A run is at `runs/owners/<uid>/<name>`.
    let state_directory = run.0.ancestors().nth(4)?;
    run.read_record()
        .ok()
        .map(|record| record.cwd)
        .filter(|cwd| cwd.starts_with(state_directory) && cwd != state_directory)
}

/// A session whose leader exits between two records leaves its system programs nothing but their working directory.
/// A user's shell there is not affected, since its session still has a leader.
fn is_hidden_orphan_in(directory: &Path, process: &Process, system: &System) -> bool {
    process.cwd().is_some_and(|cwd| cwd.starts_with(directory))
        && get_visible_environment(process).is_empty()
        && process.session_id().is_some_and(|leader| leader.as_u32() > 1 && system.process(leader).is_none())
}

/// Returns once none of the run's processes is left. They are the ones that carry its marker, its recorded
/// descendants (Chromium overwrites its environment), the members of their sessions and of ours, and the
/// descendants of all those.
pub(super) fn terminate_run_processes(run: &Run) -> Result<()> {
    let supervisor_pid = Pid::from_u32(std::process::id());
    let marker = OsString::from(format!("{}=1", run.marker_variable()));
    let started_at = Instant::now();
    let mut descendants = Descendants::read(run);
    descendants.add_current_process();
    let private_directory = has_macos_limits().then(|| find_private_directory(run)).flatten();
    let mut signalled: HashSet<ProcessIdentity> = HashSet::new();
    let mut system = System::new()?;
    let refresh_kind = get_basic_refresh_kind()
        .with_environ(UpdateKind::Always)
        .with_exe(UpdateKind::Always)
        .with_cwd(UpdateKind::Always);
    loop {
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, refresh_kind);
        descendants.update(&system);
        // The marker alone says nothing about a session: a service manager may have passed the variable on.
        let is_root = |process: &&Process| {
            descendants.contains(process)
                || signalled.contains(&ProcessIdentity::from(*process))
                || get_visible_environment(process).contains(&marker)
                || private_directory.as_ref().is_some_and(|directory| is_hidden_orphan_in(directory, process, &system))
        };
        let root_pids: HashSet<Pid> = system.processes().values().filter(is_root).map(Process::pid).collect();
        let is_target = |process: &&Process| {
            process.pid() != supervisor_pid
                && process.status() != ProcessStatus::Zombie
                && !is_shared_daemon(process)
                && list_ancestors(&system, process).any(|ancestor| root_pids.contains(&ancestor.pid()))
        };
        let mut is_waiting = false;
        for process in system.processes().values().filter(is_target) {
            let is_new = signalled.insert(process.into());
            // One that we may not signal, such as a child of sudo, cannot be waited for either.
            is_waiting |= if started_at.elapsed() > GRACE_PERIOD {
                process.kill_with(Signal::Kill) == Some(true)
            } else {
                !is_new || process.kill_with(Signal::Term).is_some()
            };
        }
        if !is_waiting {
            return Ok(());
        }
        std::thread::sleep((started_at.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// Whether this process belongs to a live run below `runs_directory`: by ancestry, by session or by marker.
pub fn is_inside_run(runs_directory: &Path) -> Result<bool> {
    let mut system = System::new()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        true,
        get_basic_refresh_kind().with_cmd(UpdateKind::Always),
    );
    let Some(process) = system.process(Pid::from_u32(std::process::id())) else { return Ok(false) };
    let is_supervisor = |ancestor: &Process| matches!(ancestor.cmd(), [_, verb, .., run] if verb == "supervise" && Path::new(run).starts_with(runs_directory));
    let is_member_of = |run: Run| {
        let mut descendants = Descendants::read(&run);
        descendants.update(&system);
        descendants.contains(process) || std::env::var_os(run.marker_variable()).is_some()
    };
    let runs = tree::list_children(runs_directory).into_iter().flat_map(|owner| tree::list_children(&owner)).map(Run);
    let mut live_runs = runs.filter(|run| !matches!(run.read_state(), Ok(RunState::Ended(_))));
    Ok(list_ancestors(&system, process).any(is_supervisor) || live_runs.any(is_member_of))
}
