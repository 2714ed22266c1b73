use std::cell::LazyCell;
use std::collections::{HashMap, VecDeque};
use std::io::{BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use execbro_client::{Client, poll_until};
use execbro_disk::ignore_missing;
use execbro_drivers::agents::{TranscriptFormat, format_transcript_line};
use execbro_drivers::lines::read_bounded_line;
use execbro_drivers::shell::strip_control_characters;
use execbro_jobs::blocking::load_redactor;
use execbro_resources::{AgentType, Key, OperationSpec, Spec, Task, TaskSpec, validate_name};

use super::warn_if_controller_is_down;
use crate::arguments::{LogSource, LogsArgs};
use crate::output::print_notice;

/// Reads the complete lines appended to a log.
pub struct Tail {
    path: PathBuf,
    offset: u64,
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }

    /// With `include_partial_line`, also reads a last line that has no newline.
    pub fn read_new_lines(
        &mut self,
        include_partial_line: bool,
        mut on_line: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<()> {
        let Some(file) = ignore_missing(fs_err::File::open(&self.path))? else { return Ok(()) };
        let mut reader = BufReader::new(file);
        let mut line = Vec::new();
        reader.seek(SeekFrom::Start(self.offset))?;
        while let byte_count @ 1.. = read_bounded_line(&mut reader, &mut line)?
            && (include_partial_line || line.ends_with(b"\n"))
        {
            self.offset += byte_count as u64;
            on_line(&line)?;
            line.clear();
        }
        Ok(())
    }
}

pub fn get_transcript_format(task: &Task) -> TranscriptFormat {
    let spec = task.status.progress.resolved_spec.as_ref().map_or(&task.spec, |resolved_spec| &resolved_spec.task);
    if spec.agent().agent_type() == AgentType::Command { TranscriptFormat::Text } else { TranscriptFormat::Events }
}

/// The files that hold a Task's output from one source, in order.
fn list_log_files(client: &Client, task: &str, source: LogSource) -> Vec<PathBuf> {
    let log = |name: &str| client.home.task_log(task, name);
    match source {
        LogSource::Agent => vec![client.home.transcript(task)],
        LogSource::Install => vec![log("install")],
        LogSource::Metro => vec![log("metro")],
        LogSource::App => vec![log("app")],
        LogSource::Checks => vec![log("checks")],
        // Links, which a rebuild points at another Operation's log.
        LogSource::Build => {
            ["build", "build-ios", "build-android"].iter().filter_map(|name| log(name).canonicalize().ok()).collect()
        }
    }
}

/// Returns the files to read now, and whether this is the final read.
fn get_log_state(client: &Client, key: &Key, arguments: &LogsArgs) -> Result<(Vec<PathBuf>, bool)> {
    if key.kind == OperationSpec::KIND {
        let operation = client.store.find::<OperationSpec>(&key.name)?;
        let has_ended = operation.is_none_or(|operation| operation.status.phase.has_ended());
        return Ok((vec![client.home.operation_log(&key.name)], has_ended || !arguments.follow));
    }
    let task = client.store.find::<TaskSpec>(&key.name)?;
    let is_final_read = !arguments.follow || task.as_ref().is_none_or(|task| task.status.is_complete());
    // Until it has a worktree, the path may still hold an earlier attempt's log.
    let is_current = task
        .is_none_or(|task| task.status.started_at.is_some() && (is_final_read || task.status.base_commit.is_some()));
    Ok((if is_current { list_log_files(client, &key.name, arguments.source) } else { Vec::new() }, is_final_read))
}

pub fn print_logs(client: &Client, arguments: &LogsArgs) -> Result<()> {
    let key = match Key::try_from(arguments.task.clone()).ok().filter(|key| key.kind == OperationSpec::KIND) {
        // An Operation's log outlasts it.
        Some(key) if validate_name(&key.name).is_ok() && client.home.operation_log(&key.name).exists() => key,
        Some(key) => client.require_object(&key).map(|_| key)?,
        None => client.get_local_task(&client.get_task(&arguments.task)?)?.key(),
    };
    let mut tails = HashMap::<PathBuf, Tail>::new();
    // While `last_lines` is set, output is buffered and only its last lines are printed.
    let mut last_lines =
        arguments.tail.and_then(|count| usize::try_from(count).ok()).map(|count| (count, VecDeque::new()));
    if client.store.find::<TaskSpec>(&key.name)?.is_some_and(|task| !task.status.is_complete()) {
        warn_if_controller_is_down(client);
    }
    poll_until(Duration::MAX, || {
        let (files, is_final_read) = get_log_state(client, &key, arguments)?;
        // The other logs are programs' output, which may also be JSON.
        let is_transcript = key.kind == TaskSpec::KIND && matches!(arguments.source, LogSource::Agent);
        let task = client.store.find::<TaskSpec>(&key.name)?.filter(|_| key.kind == TaskSpec::KIND);
        let format = task.as_ref().filter(|_| is_transcript).map_or(TranscriptFormat::Text, get_transcript_format);
        let mut stdout = BufWriter::new(std::io::stdout().lock());
        let redactor = LazyCell::new(|| task.map_or_default(|task| load_redactor(&client.home, &task)));
        for file in files {
            tails.entry(file.clone()).or_insert_with(|| Tail::new(file)).read_new_lines(is_final_read, |line| {
                let line = &*redactor.redact_bytes(line);
                let render_line = || {
                    format_transcript_line(String::from_utf8_lossy(line).trim_end(), format)
                        .map(|text| strip_control_characters(&text) + "\n")
                };
                let text = if arguments.raw { line.to_vec() } else { render_line().unwrap_or_default().into_bytes() };
                let Some((count, lines)) = &mut last_lines else { return stdout.write_all(&text) };
                lines.extend(text.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec));
                lines.drain(..lines.len().saturating_sub(*count));
                Ok(())
            })?;
        }
        last_lines.take().into_iter().flat_map(|(_, lines)| lines).try_for_each(|line| stdout.write_all(&line))?;
        stdout.flush()?;
        Ok(is_final_read.then_some(()))
    })?;
    if tails.values().all(|tail| tail.offset == 0) {
        print_notice(format_args!(
            "{key} has no such output; `--source` picks another log, and `execbro describe {key}` says where it stands"
        ));
    }
    Ok(())
}
