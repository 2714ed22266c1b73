//! The one file that a user attaches to a bug report: the result, the Task's events, every command, and the logs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use execbro_bridge::Redactor;
use execbro_disk::{Durability, write_atomic};
use execbro_drivers::command_log::{self, CommandRecord, truncate_lines};
use execbro_drivers::{secrets, shell, tree};
use execbro_resources::{Key, TaskSpec};
use jiff::Timestamp;

use super::sandbox::{Sandbox, TASK_NAME};

/// A command that runs more often than this counts as polled.
const MAX_UNABRIDGED_RUNS: usize = 2 * RESULTS_AT_EACH_END;
/// Of a polled command, this many of the first and of the last different results are shown.
const RESULTS_AT_EACH_END: usize = 4;
/// In the name of an environment variable whose value is redacted. `xcodebuild`, for one, prints its environment.
const CREDENTIAL_WORDS: [&str; 8] = ["AUTH", "COOKIE", "CREDENTIAL", "KEY", "PASS", "SECRET", "TOKEN", "WEBHOOK"];

pub(super) struct LogFile<'a> {
    pub path: &'a Path,
    pub device_name: &'a str,
    pub sandbox: &'a Sandbox,
}

impl LogFile<'_> {
    /// Replaces the file with all that the sandbox has so far.
    pub fn write(&self, result: &str) -> Result<()> {
        let text = redact(&self.render(result)?);
        write_atomic(self.path, text.as_bytes(), Durability::Unsynced)
            .with_context(|| format!("cannot write {}; choose another file with --output", self.path.display()))
    }

    fn render(&self, result: &str) -> Result<String> {
        let client = &self.sandbox.client;
        let mut text = String::new();
        writeln!(text, "execbro {} doctor --device {:?}", env!("CARGO_PKG_VERSION"), self.device_name)?;
        writeln!(text, "Written: {:.0}\nResult: {result}", Timestamp::now())?;

        writeln!(text, "\n== Events")?;
        for event in client.store.list_events(&Key::of::<TaskSpec>(TASK_NAME)).unwrap_or_default() {
            writeln!(text, "{} {}: {}", event.time.strftime("%T"), event.reason, event.message)?;
        }
        writeln!(text, "\n== Commands (times in UTC)\n{}", render_commands(&command_log::read_records(&client.home))?)?;

        let task_logs = tree::list_children(&client.home.task_log(TASK_NAME, "any").with_file_name(""));
        for file in
            [client.home.transcript(TASK_NAME)].into_iter().chain(task_logs).chain([client.home.controller_log()])
        {
            let content = shell::decode_output(&std::fs::read(&file).unwrap_or_default());
            if !content.is_empty() {
                let name = file.strip_prefix(client.home.root()).unwrap_or(&file);
                writeln!(text, "== {}\n{}\n", name.display(), truncate_lines(&content))?;
            }
        }
        Ok(text)
    }
}

/// Of a polled command, leaves out each run that has the result of the previous one, and the middle of a long series.
fn render_commands(records: &[CommandRecord]) -> Result<String> {
    let get_outcome = |index: usize| records[index].result.as_ref().map(|result| (&result.status, &result.output));
    let mut indexes_by_command = BTreeMap::<&str, Vec<usize>>::new();
    for (index, record) in records.iter().enumerate() {
        indexes_by_command.entry(&record.command_line).or_default().push(index);
    }
    let mut run_count_by_index = BTreeMap::new();
    for mut indexes in indexes_by_command.into_values() {
        let run_count = indexes.len();
        if run_count > MAX_UNABRIDGED_RUNS {
            indexes.dedup_by_key(|index| get_outcome(*index));
        }
        if indexes.len() > MAX_UNABRIDGED_RUNS {
            indexes.drain(RESULTS_AT_EACH_END..indexes.len() - RESULTS_AT_EACH_END);
        }
        run_count_by_index.extend(indexes.into_iter().map(|index| (index, run_count)));
    }
    let mut text = String::new();
    for (index, run_count) in run_count_by_index {
        let CommandRecord { started_at, command_line, result, .. } = &records[index];
        let repeat_suffix =
            if run_count > MAX_UNABRIDGED_RUNS { format!("; ran {run_count} times in all") } else { String::new() };
        writeln!(text, "{} $ {command_line}", started_at.strftime("%T%.3f"))?;
        let Some(result) = result else {
            writeln!(text, "  [no result: it was still running, or was stopped{repeat_suffix}]")?;
            continue;
        };
        let seconds = result.ended_at.duration_since(*started_at).as_secs_f64();
        writeln!(text, "  [{} after {seconds:.1} s{repeat_suffix}]", result.status)?;
        result.output.lines().try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    Ok(text)
}

/// Removes the values of credential variables, whatever has a credential's shape or name, and the home directory's path.
fn redact(text: &str) -> String {
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if CREDENTIAL_WORDS.iter().any(|word| name.to_uppercase().contains(word)) {
            secrets::register_variable(&name, &value.to_string_lossy());
        }
    }
    let mut text = Redactor::default().redact(&secrets::masked(text));
    let home_directory = std::env::home_dir().filter(|path| path.parent().is_some());
    for path in home_directory.iter().flat_map(|path| path.canonicalize().into_iter().chain([path.clone()])) {
        text = text.replace(path.to_string_lossy().trim_end_matches('/'), "~");
    }
    text
}
