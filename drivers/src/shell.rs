//! Running programs from inside a job, and capturing their output.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::environment::dotenv;
use crate::environment::overrides::{self, Overrides};
use crate::secrets::{OWN_TOKENS, masked};
use crate::{command_log, timeout};

const TAIL_BYTES: u64 = 4000;

/// Inherited from a git hook or alias, these would point git at the wrong repository.
const GIT_LOCATION_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// The variables that a project's programs get in addition to this process's environment.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    pub variables: BTreeMap<String, OsString>,
    /// Searched before `PATH`.
    pub tool_dirs: Vec<PathBuf>,
    /// Applied after `variables`.
    pub overrides: Overrides,
    /// The credentials that commands do not get. [`Self::get`] still returns them.
    pub withheld: BTreeSet<String>,
}

impl Environment {
    /// Returns the environment of a development checkout. Fails with a [`Diagnostic`] if `env_file` is unreadable.
    pub fn load(env_file: Option<&Path>, tool_dirs: &[PathBuf]) -> Result<Self> {
        let inherited =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let inherited = Vec::from_iter(inherited);
        let overrides = overrides::build_development_overrides(
            inherited.iter().map(|(name, value)| (name.as_str(), value.as_str())),
        );
        let mut environment = Self { tool_dirs: tool_dirs.to_vec(), overrides, ..Self::default() };
        environment.withhold_inherited_credentials();
        let variables = env_file.map(dotenv::read_file).transpose().map_err(|error| {
            Diagnostic::new(DiagnosticKind::EnvFileUnreadable, format!("cannot read the Repo's envFile: {error:#}"))
        })?;
        variables.into_iter().flatten().for_each(|(name, value)| environment.add_variable(name, value));
        Ok(environment)
    }

    /// Adds a variable of the project's, whose `value` is masked from now on.
    pub(crate) fn add_variable(&mut self, name: String, value: String) {
        crate::secrets::register_variable(&name, &value);
        self.overrides.extend(overrides::build_development_overrides([(name.as_str(), value.as_str())]));
        match OWN_TOKENS.contains(&name.as_str()) {
            true => self.withheld.insert(name.clone()),
            false => self.withheld.remove(&name),
        };
        self.variables.insert(name, value.into());
    }

    /// Returns a copy in which build systems run each task instead of replaying a cached result.
    #[must_use]
    pub fn without_build_caches(mut self) -> Self {
        self.overrides.extend(overrides::build_check_overrides());
        self
    }

    pub fn get(&self, name: &str) -> Option<OsString> {
        let get_default = || self.variables.get(name).cloned().or_else(|| std::env::var_os(name));
        self.overrides.get(name).cloned().unwrap_or_else(get_default)
    }

    pub fn build_search_path(&self) -> OsString {
        let inherited = self.get("PATH").unwrap_or_default();
        std::env::join_paths(self.tool_dirs.iter().cloned().chain(std::env::split_paths(&inherited)))
            .unwrap_or(inherited)
    }

    pub fn find_program(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, Some(self.build_search_path()), "/").ok()
    }

    pub fn build_command(&self, program: impl AsRef<OsStr>, directory: &Path) -> Command {
        let mut command = Command::new(program);
        for name in GIT_LOCATION_VARIABLES {
            command.env_remove(name);
        }
        command.current_dir(directory).stdin(Stdio::null());
        command.envs(&self.variables).env("GIT_TERMINAL_PROMPT", "0");
        self.remove_withheld_variables(&mut command);
        for (name, value) in &self.overrides {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // `PATH` is set only if necessary, because it makes the command start with a fork, which is slower.
        if !self.tool_dirs.is_empty() {
            command.env("PATH", self.build_search_path());
        }
        command
    }

    /// Runs a user's shell command, as [`run_logged`] does.
    pub fn run_script(&self, script: &str, directory: &Path) -> Result<()> {
        run_logged(self.build_command("sh", directory).args(["-c", script]), script)
    }
}

/// A program that exited with a failure status, as opposed to one that could not be started.
#[derive(Debug, thiserror::Error)]
#[error("`{description}` failed ({status}){}{output}", if output.is_empty() { "" } else { ":\n" })]
pub struct CommandError {
    pub description: String,
    pub status: ExitStatus,
    pub output: String,
}

impl CommandError {
    /// Whether the program was killed externally, which does not indicate a failure of the program.
    pub fn was_killed(&self) -> bool {
        crate::runs::Exit::from_status(self.status.code(), self.status.signal()) == crate::runs::Exit::Lost
    }
}

pub fn describe_command(command: &Command) -> String {
    let arguments = std::iter::once(command.get_program()).chain(command.get_args());
    arguments.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

/// The program's standard output, or an error that carries its standard error.
pub fn capture_bytes(command: &mut Command) -> Result<Vec<u8>> {
    let pending_command = command_log::record_start(command);
    let result = command.output();
    pending_command.finish_captured(&result);
    let output = result.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(
        output.status.success(),
        CommandError {
            description: describe_command(command),
            status: output.status,
            output: masked(&decode_output(&output.stderr))
        }
    );
    Ok(output.stdout)
}

pub fn capture_stdout(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&capture_bytes(command)?).trim_end().to_owned())
}

/// As [`capture_stdout`], with `input` on the program's standard input. The program is killed after `timeout`.
pub fn run_with_timeout(command: &mut Command, input: &str, timeout: Duration) -> Result<String> {
    let program = command.get_program().display().to_string();
    let Output { status, stdout: stdout_bytes, stderr } =
        timeout::run_with_timeout(command, input.as_bytes(), timeout, &program)?;
    let stderr_tail = read_tail(std::io::Cursor::new(stderr), 0)?;
    let output = if stderr_tail.is_empty() { masked(&decode_output(&stdout_bytes)) } else { stderr_tail };
    ensure!(status.success(), CommandError { description: program, status, output });
    Ok(String::from_utf8_lossy(&stdout_bytes).trim().to_owned())
}

/// Runs a program and forwards its output to stdout. A failure is a [`CommandError`] with an excerpt of the output.
pub fn run_logged(command: &mut Command, description: &str) -> Result<()> {
    run_observed(command, description, |_| {})
}

/// As [`run_logged`], and calls `observe_line` with each line of output, its secrets masked.
pub fn run_observed(command: &mut Command, description: &str, mut observe_line: impl FnMut(&str)) -> Result<()> {
    let mut log = std::io::stdout();
    writeln!(log, "$ {description}")?;
    // A file, not a pipe, so that a daemon that the program starts cannot block the read.
    let output = tempfile::NamedTempFile::new()?;
    let mut reader = BufReader::new(output.reopen()?);
    let writer = output.into_file();
    let pending_command = command_log::record_start(command);
    let spawned = command.stdout(writer.try_clone()?).stderr(writer).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let status = std::thread::scope(|scope| {
        let (sender, exit_receiver) = std::sync::mpsc::channel();
        scope.spawn(move || sender.send(child.wait()));
        let mut line = Vec::new();
        loop {
            let exit_result = exit_receiver.recv_timeout(Duration::from_millis(200));
            // Only complete lines are masked, so that no secret is split.
            while crate::lines::read_bounded_line(&mut reader, &mut line).is_ok()
                && (line.ends_with(b"\n") || (exit_result.is_ok() && !line.is_empty()))
            {
                let text = masked(&String::from_utf8_lossy(&std::mem::take(&mut line)));
                let _ = log.write_all(text.as_bytes());
                observe_line(&text);
            }
            if let Ok(status) = exit_result {
                return status;
            }
        }
    })?;
    log.flush()?;
    pending_command.finish(status, || {
        let mut bytes = Vec::new();
        let _ = reader.rewind().and_then(|()| reader.read_to_end(&mut bytes));
        decode_output(&bytes)
    });
    if status.success() {
        return Ok(());
    }
    reader.rewind()?;
    let mut output = crate::failure_excerpt::read_excerpt(reader, |line| masked(&strip_control_characters(line)))?;
    if command.get_current_dir().is_some_and(|directory| has_git_path_error(&output, directory)) {
        output.push_str(GIT_PATH_ADVICE);
    }
    Err(CommandError { description: description.to_owned(), status, output }.into())
}

const GIT_PATH_ADVICE: &str = "\nIn a linked worktree `.git` is a file, so no path below it exists. Instead of a literal \
    path such as `.git/hooks`, a script must use `$(git rev-parse --git-path hooks)`.";

/// Whether `directory` is in a linked worktree, and `output` has a file system error for a path below its `.git`.
fn has_git_path_error(output: &str, directory: &Path) -> bool {
    const ERRORS: [&str; 5] = ["Not a directory", "ENOTDIR", "Directory nonexistent", "No such file", "not found"];
    let git_path = directory.ancestors().map(|ancestor| ancestor.join(".git")).find(|path| path.exists());
    let has_error = |line: &str| {
        line.replace(".git/worktrees/", "").contains(".git/") && ERRORS.iter().any(|error| line.contains(error))
    };
    let is_mkdir_error =
        |line: &str| line.contains("mkdir") && line.contains(".git") && !line.contains(".git/worktrees/");
    git_path.is_some_and(|path| path.is_file()) && output.lines().any(|line| has_error(line) || is_mkdir_error(line))
}

/// The last lines that a log gained after `offset`; empty if it cannot be read.
pub fn read_log_tail(log: &Path, offset: u64) -> String {
    std::fs::File::open(log).and_then(|file| read_tail(BufReader::new(file), offset)).unwrap_or_default()
}

/// Returns what `log` gained after `offset`. Past `max_bytes`, a note replaces the start.
pub(crate) fn read_log_since(log: &Path, offset: u64, max_bytes: u64) -> std::io::Result<String> {
    let file = std::fs::File::open(log)?;
    let length = file.metadata()?.len().saturating_sub(offset);
    let note = format!("(The start is omitted: the output has {length} bytes, and the limit is {max_bytes}.)\n\n");
    let text = read_last_bytes(BufReader::new(file), offset, max_bytes)?;
    Ok(if length > max_bytes { note + &text } else { text })
}

fn read_tail(reader: impl BufRead + Seek, offset: u64) -> std::io::Result<String> {
    read_last_bytes(reader, offset, TAIL_BYTES)
}

fn read_last_bytes(mut reader: impl BufRead + Seek, offset: u64, max_bytes: u64) -> std::io::Result<String> {
    let start = reader.seek(SeekFrom::End(0))?.saturating_sub(max_bytes).max(offset);
    reader.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    reader.take(max_bytes).read_to_end(&mut bytes)?;
    let text = masked(&decode_output(&bytes));
    Ok(text
        .split_once('\n')
        .filter(|_| start > offset)
        .map_or(text.as_str(), |(_, complete_lines)| complete_lines)
        .to_owned())
}

/// A program's output as trimmed text. Each state of a progress line becomes a line.
pub fn decode_output(bytes: &[u8]) -> String {
    strip_control_characters(&String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n"))
        .trim()
        .to_owned()
}

/// Returns `text` without ANSI escape sequences and other terminal control characters.
pub fn strip_control_characters(text: &str) -> String {
    if !text.contains(|c: char| c.is_control() && c != '\n') {
        return text.to_owned();
    }
    strip_ansi_escapes::strip_str(text.replace('\t', "    "))
}
