//! The process that owns one run: it starts the program, outlives it, and records how it ended.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use execbro_disk::{Durability, has_macos_limits, write_json};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use signal_hook::iterator::Signals;

use super::cleanup::terminate_run_processes;
use super::descendants::record_descendants;
use super::process::ProcessIdentity;
use super::{Exit, Run, WAKE_SIGNAL};
use crate::host;

/// The body of `execbro supervise`. Standard input is the run's lock, held until this process exits.
pub fn supervise_run(directory: &Path, is_cleanup_only: bool) -> Result<()> {
    let run = Run(directory.to_owned());
    rustix::process::setsid()?;
    // On Linux the supervisor is a child subreaper, so it finds even an orphan that clears its environment.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper((!has_macos_limits()).then(rustix::process::getpid))?;
    if has_macos_limits() && !is_cleanup_only {
        record_descendants(&run)?;
    }
    let exit = if is_cleanup_only {
        Exit::Lost
    } else {
        execute_run(&run).unwrap_or_else(|error| Exit::NotStarted(format!("{error:#}")))
    };
    let is_out_of_space = !matches!(exit, Exit::Code(0) | Exit::Stopped | Exit::Lost) && host::is_disk_full(directory);
    let exit = if is_out_of_space { Exit::OutOfSpace } else { exit };
    if let Some(main) = run.read_main_process().filter(|_| run.read_record().is_ok_and(|record| record.graceful_stop)) {
        main.interrupt_and_wait();
    }
    // A subreaper without children has no descendants, so the process scan is skipped.
    let is_childless =
        || rustix::process::wait(WaitOptions::NOHANG).is_err_and(|error| error == rustix::io::Errno::CHILD);
    if is_cleanup_only || has_macos_limits() || !is_childless() {
        terminate_run_processes(&run)?;
    }
    reap_children(None);
    // On a full disk the run stays alive until its exit can be recorded.
    while write_json(&run.file_path("exit.json"), &exit, Durability::Unsynced).is_err() && directory.exists() {
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok(())
}

fn execute_run(run: &Run) -> Result<Exit> {
    let mut signals = Signals::new([Signal::CHILD.as_raw(), WAKE_SIGNAL.as_raw()])?;
    fs_err::write(run.file_path("supervisor.pid"), std::process::id().to_string())?;
    let record = run.read_record()?;
    let timeout = record.timeout.map(Deadline::start);
    let append =
        |log: &Path| fs_err::OpenOptions::new().create(true).append(true).open(log).map(fs_err::File::into_file);
    if let Some(pre_command) = &record.pre_command {
        let mut command = build_command(pre_command)?;
        let exit = run_until_exit_or_stop(run, command.stdin(Stdio::null()), &mut signals, timeout.as_ref());
        if let Some(exit) = exit.ok().filter(Exit::was_killed) {
            return Ok(exit);
        }
    }
    let mut command = build_command(&record.argv)?;
    command.current_dir(&record.cwd).stdin(fs_err::File::open(run.file_path("stdin"))?.into_file());
    command.stdout(append(&record.stdout.0)?).stderr(append(&record.stderr.0)?);
    let pending_command = crate::command_log::record_start(&command);
    let exit = run_until_exit_or_stop(run, &mut command, &mut signals, timeout.as_ref());
    let status = exit.as_ref().map_or_else(|error| format!("{error:#}"), Exit::to_string);
    // A log inside the run's directory is deleted with it; any other is read where it is.
    let log = &record.stdout.0;
    pending_command.finish(status, || match log.starts_with(&run.0) {
        true => crate::shell::decode_output(&std::fs::read(log).unwrap_or_default()),
        false => format!("[output in {}]", log.file_name().unwrap_or_default().display()),
    });
    exit
}

fn build_command(argv: &[String]) -> Result<Command> {
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

struct Deadline {
    started_at: Instant,
    timeout: Duration,
}

impl Deadline {
    /// Also wakes this process after `timeout`.
    fn start(timeout: Duration) -> Self {
        let started_at = Instant::now();
        std::thread::spawn(move || {
            // A sleep and `Instant` may count a suspension of the machine differently.
            while let Some(remaining) = timeout.checked_sub(started_at.elapsed()) {
                std::thread::sleep(remaining);
            }
            let _ = rustix::process::kill_process(rustix::process::getpid(), WAKE_SIGNAL);
        });
        Self { started_at, timeout }
    }
}

/// Returns when the command ends, the run is asked to stop, or `deadline` passes.
fn run_until_exit_or_stop(
    run: &Run,
    command: &mut Command,
    signals: &mut Signals,
    timeout: Option<&Deadline>,
) -> Result<Exit> {
    // A separate process group keeps a script's `kill 0` from signalling the supervisor.
    let spawned = command.env(run.marker_variable(), "1").process_group(0).spawn();
    let child = spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let _ = write_json(&run.file_path("child.json"), &ProcessIdentity::from_pid(child.id()), Durability::Unsynced);
    loop {
        if let Some(status) = reap_children(Some(Pid::from_child(&child))) {
            return Ok(Exit::from_status(status.exit_status(), status.terminating_signal()));
        }
        if run.file_path("stop").exists() {
            return Ok(Exit::Stopped);
        }
        if let Some(timeout) = timeout.filter(|timeout| timeout.started_at.elapsed() >= timeout.timeout) {
            return Ok(Exit::TimedOut(timeout.timeout));
        }
        signals.wait().for_each(drop);
    }
}

/// Reaps every exited child, and returns the status of `main_pid` if it was among them.
fn reap_children(main: Option<Pid>) -> Option<WaitStatus> {
    let exited_children = std::iter::from_fn(|| rustix::process::wait(WaitOptions::NOHANG).ok().flatten());
    exited_children.filter(|(pid, _)| Some(*pid) == main).last().map(|(_, status)| status)
}
