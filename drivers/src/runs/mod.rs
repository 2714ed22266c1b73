//! Processes that outlive the controller. A run is a directory and a detached supervisor (the execbro binary) that
//! holds the directory's lock. While the lock is held, the run is alive. With an exit record it has ended, and all of
//! its processes have exited. With neither it is abandoned, and its processes may keep running until
//! [`Runs::clean_up_abandoned`].

mod cleanup;
mod descendants;
mod process;
mod supervisor;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_disk::{Durability, Lock, failpoint, read_json, write_json};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

pub use self::cleanup::is_inside_run;
use self::process::ProcessIdentity;
pub use self::process::get_start_time;
pub use self::supervisor::supervise_run;
use crate::{shell, tree};

/// Makes a supervisor check for a stop request. Processes ignore this signal by default, so it is harmless before the
/// handler is installed, and to an unrelated process with a reused pid.
const WAKE_SIGNAL: Signal = Signal::URG;

/// The timeout of a run that its owner stops, such as a browser. It ends the run if no controller does.
pub const SERVICE_TIMEOUT: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Exit {
    Code(i32),
    /// The run ended after a stop request.
    Stopped,
    /// Killed externally, as by a reboot. This does not indicate a failure of the program.
    Lost,
    /// It failed while the disk was full.
    OutOfSpace,
    /// It was stopped after this timeout.
    TimedOut(Duration),
    NotStarted(String),
}

impl Exit {
    /// The exit code by which a job says that one of its children was killed from outside.
    pub const KILLED_CODE: u8 = 143;

    /// Whether the run was stopped or killed externally, which does not indicate a failure of the program.
    pub fn was_killed(&self) -> bool {
        matches!(self, Self::Lost | Self::Stopped)
    }

    pub(crate) fn from_status(code: Option<i32>, signal: Option<i32>) -> Self {
        // Shells and agent CLIs report a signal as 128 plus its number.
        let code = code.or(signal.map(|signal| 128 + signal)).unwrap_or(1);
        // The signals that a shutdown, the out-of-memory killer or a user sends.
        let is_external_kill =
            [Signal::KILL, Signal::TERM, Signal::HUP].iter().any(|signal| code == 128 + signal.as_raw());
        if is_external_kill { Self::Lost } else { Self::Code(code) }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Stopped => f.write_str("was stopped"),
            Self::Lost => f.write_str("was killed"),
            Self::OutOfSpace => f.write_str("ran out of disk space"),
            Self::TimedOut(timeout) => write!(f, "exceeded its timeout of {} s", timeout.as_secs()),
            Self::NotStarted(cause) => write!(f, "could not start: {cause}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunState {
    Alive,
    Abandoned,
    Ended(Exit),
}

/// A program to run. Its environment variables are inherited and never written to disk.
pub struct ProcessSpec {
    pub command: Command,
    pub stdin: Vec<u8>,
    /// Both are appended to, and may be the same file.
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    /// Stop by interrupting only the program and waiting for its exit, as a recording requires.
    pub graceful_stop: bool,
    /// A silent command that runs before the program, which starts even if this fails.
    pub pre_command: Option<Command>,
    /// Not counting the time that the machine sleeps.
    pub timeout: Duration,
}

impl ProcessSpec {
    pub fn with_log(command: Command, log: PathBuf) -> Self {
        Self {
            command,
            stdin: Vec::new(),
            stdout: log.clone(),
            stderr: log,
            graceful_stop: false,
            pre_command: None,
            timeout: SERVICE_TIMEOUT,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct RunRecord {
    argv: Vec<String>,
    cwd: PathBuf,
    /// Each log, and its length when the run began.
    stdout: (PathBuf, u64),
    stderr: (PathBuf, u64),
    #[serde(default)]
    #[serde(rename = "gentle")]
    graceful_stop: bool,
    #[serde(rename = "first")]
    pre_command: Option<Vec<String>>,
    timeout: Option<Duration>,
}

/// One run's directory.
#[derive(Debug, Clone)]
pub struct Run(PathBuf);

impl Run {
    /// Returns the path of a file in the run's directory, which is deleted with the run.
    pub fn file_path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The name without its counters.
    fn role(&self) -> String {
        self.name().replace(|c: char| !c.is_alphabetic(), "")
    }

    pub fn read_state(&self) -> Result<RunState> {
        // The order matters: the exit record is written before the lock is released.
        if Lock::is_held(&self.file_path("lock"))? {
            return Ok(RunState::Alive);
        }
        Ok(read_json(&self.file_path("exit.json")).ok().flatten().map_or(RunState::Abandoned, RunState::Ended))
    }

    fn read_record(&self) -> Result<RunRecord> {
        read_json(&self.file_path("run.json"))?.context("the run has no record")
    }

    fn read_main_process(&self) -> Option<ProcessIdentity> {
        read_json(&self.file_path("child.json")).ok().flatten()
    }

    /// Where this run's output begins in its log.
    pub fn read_stdout_offset(&self) -> Option<u64> {
        self.read_record().ok().map(|record| record.stdout.1)
    }

    /// By the wall clock, so only for deadlines that are cheap to miss.
    pub fn get_age(&self) -> Duration {
        tree::get_age(&self.file_path("run.json")).unwrap_or_default()
    }

    pub fn read_stderr_tail(&self) -> String {
        self.read_record().map_or_default(|record| shell::read_log_tail(&record.stderr.0, record.stderr.1))
    }

    /// Returns what the run wrote to its standard error. Past `max_bytes`, a note replaces the start.
    pub fn read_stderr(&self, max_bytes: u64) -> String {
        let read_log = |record: RunRecord| shell::read_log_since(&record.stderr.0, record.stderr.1, max_bytes).ok();
        self.read_record().ok().and_then(read_log).unwrap_or_default()
    }

    /// Asks the supervisor to end the run's processes. It does not wait.
    pub fn stop(&self) -> Result<()> {
        let was_requested = self.file_path("stop").exists();
        fs_err::File::create(self.file_path("stop"))?;
        let pid = std::fs::read_to_string(self.file_path("supervisor.pid")).ok().and_then(|text| text.parse().ok());
        if let Some(pid) = pid.and_then(Pid::from_raw) {
            let _ = rustix::process::kill_process(pid, WAKE_SIGNAL);
        }
        if !was_requested {
            failpoint::record_side_effect(format_args!("stop {}", self.role()));
        }
        Ok(())
    }

    pub fn record_not_started(&self, cause: String) -> Result<()> {
        write_json(&self.file_path("exit.json"), &Exit::NotStarted(cause), Durability::Unsynced)
    }

    /// A directory for large files. Move it to the trash before removing the run, which must be fast.
    pub fn scratch_directory(&self) -> PathBuf {
        self.file_path("scratch")
    }

    pub fn remove(&self) -> Result<()> {
        tree::remove(&self.0)
    }

    /// The environment variable that marks every process of this run, including detached ones.
    fn marker_variable(&self) -> String {
        format!("EXECBRO_RUN_{}", crate::compute_fingerprint([self.0.as_os_str().as_encoded_bytes()]))
    }
}

/// All runs, grouped by owner.
pub struct Runs {
    root: PathBuf,
    exe: PathBuf,
    watched_locks: Arc<Mutex<HashSet<PathBuf>>>,
}

impl Runs {
    pub fn new(root: PathBuf, exe: PathBuf) -> Self {
        Self { root, exe, watched_locks: Arc::default() }
    }

    pub fn get_run(&self, owner: &str, name: &str) -> Run {
        Run(self.root.join(owner).join(name))
    }

    pub fn list_owners(&self) -> Vec<String> {
        tree::list_children(&self.root).into_iter().map(|directory| Run(directory).name()).collect()
    }

    pub fn list_run_states(&self, owner: &str) -> Result<BTreeMap<String, RunState>> {
        let runs = tree::list_children(&self.root.join(owner)).into_iter().map(Run);
        runs.map(|run| Ok((run.name(), run.read_state()?))).collect()
    }

    /// Removes the directory of `owner` if it contains no runs.
    pub fn remove_owner(&self, owner: &str) {
        let _ = std::fs::remove_dir(self.root.join(owner));
    }

    /// Starts a run that does not exist yet.
    pub fn start(&self, run: &Run, spec: &ProcessSpec) -> Result<()> {
        fs_err::create_dir_all(&run.0)?;
        let result = self.record_and_spawn(run, spec);
        if result.is_err() {
            // Nothing ran, so this must not count as a lost run.
            let _ = run.remove();
        }
        result
    }

    fn record_and_spawn(&self, run: &Run, spec: &ProcessSpec) -> Result<()> {
        let ProcessSpec { command, stdin, stdout, stderr, graceful_stop, pre_command, timeout } = spec;
        let to_argv = |command: &Command| {
            let arguments = std::iter::once(command.get_program()).chain(command.get_args());
            arguments.map(|argument| argument.to_string_lossy().into_owned()).collect()
        };
        let record = RunRecord {
            argv: to_argv(command),
            pre_command: pre_command.as_ref().map(to_argv),
            cwd: command.get_current_dir().unwrap_or(Path::new("/")).to_owned(),
            stdout: open_log(stdout)?,
            stderr: open_log(stderr)?,
            graceful_stop: *graceful_stop,
            timeout: Some(*timeout),
        };
        fs_err::write(run.file_path("stdin"), stdin)?;
        fs_err::write(run.file_path("run.json"), serde_json::to_vec(&record)?)?;
        failpoint::record_side_effect(format_args!("record {}", run.role()));
        let variables = command.get_envs().map(|(name, value)| (name.to_owned(), value.map(ToOwned::to_owned)));
        self.spawn_supervisor(run, &[], variables.collect())?;
        failpoint::record_side_effect(format_args!("start {}", run.role()));
        Ok(())
    }

    /// Terminates the remaining processes of an abandoned run, whose state then becomes `Ended(Lost)`.
    pub fn clean_up_abandoned(&self, run: &Run) -> Result<()> {
        // A run also appears abandoned while it is being removed.
        self.spawn_supervisor(run, &["--sweep"], Vec::new())
            .or_else(|error| if run.0.exists() { Err(error) } else { Ok(()) })
    }

    fn spawn_supervisor(&self, run: &Run, flags: &[&str], variables: Vec<(OsString, Option<OsString>)>) -> Result<()> {
        let mut command = Command::new(&self.exe);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // The lock is passed as standard input, which the supervisor's child does not inherit.
        command.stdin(Lock::acquire_for_child(&run.file_path("lock"))?).stdout(Stdio::null()).stderr(Stdio::null());
        let spawned = command.arg("supervise").args(flags).arg(&run.0).current_dir("/").spawn();
        let mut child = spawned.with_context(|| format!("cannot run {}", self.exe.display()))?;
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    /// Calls `callback` once the run's supervisor has exited, for any reason. A repeated call has no effect.
    pub fn on_exit(&self, run: &Run, callback: impl FnOnce() + Send + 'static) {
        let lock = run.file_path("lock");
        let watched_locks = self.watched_locks.clone();
        if watched_locks.lock().insert(lock.clone()) {
            std::thread::spawn(move || {
                let _ = Lock::wait_until_released(&lock);
                watched_locks.lock().remove(&lock);
                callback();
            });
        }
    }
}

/// Creates a log, terminates an incomplete last line from a killed run, and returns the offset of new output.
fn open_log(path: &Path) -> Result<(PathBuf, u64)> {
    fs_err::create_dir_all(path.parent().context("a log needs a folder")?)?;
    let mut log = fs_err::OpenOptions::new().create(true).append(true).read(true).open(path)?;
    let mut last_byte = *b"\n";
    log.file().read_at(&mut last_byte, log.metadata()?.len().saturating_sub(1))?;
    if last_byte != *b"\n" {
        log.write_all(b"\n")?;
    }
    Ok((path.to_owned(), log.metadata()?.len()))
}
