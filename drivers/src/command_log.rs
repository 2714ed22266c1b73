//! A record of the commands that execbro's processes run, for a bug report.
//!
//! It is kept only for a state directory in which [`create_log`] has made the log file. Each process appends one JSON line
//! when a command starts and one when it ends, so a command that hangs is on record too.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use anyhow::Result;
use execbro_disk::Home;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::shell::decode_output;

/// Relative to the state directory.
const LOG_FILE: &str = "logs/commands.jsonl";
/// Longer output keeps half of this from its start and half from its end.
const MAX_OUTPUT_LINES: usize = 2000;

/// The controller passes its state directory on to every process that it starts.
static LOG_PATH: LazyLock<Mutex<Option<PathBuf>>> = LazyLock::new(|| {
    let path = std::env::var_os(Home::ENV_VARIABLE).map(|root| Path::new(&root).join(LOG_FILE));
    Mutex::new(path.filter(|path| path.exists()))
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandRecord {
    id: String,
    pub started_at: Timestamp,
    pub command_line: String,
    /// `None` if the command is still running, or its caller was stopped first.
    pub result: Option<CommandResult>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandResult {
    pub ended_at: Timestamp,
    /// The exit status, or why there is none.
    pub status: String,
    pub output: String,
}

/// A command whose start is on record. It is empty while no log is kept.
pub struct PendingCommand(Option<CommandRecord>);

/// Starts the log of `home`, for this process and for a controller that starts there afterwards.
pub fn create_log(home: &Home) -> Result<()> {
    let path = home.root().join(LOG_FILE);
    fs_err::create_dir_all(home.logs())?;
    fs_err::File::create(&path)?;
    *LOG_PATH.lock() = Some(path);
    Ok(())
}

/// The commands in the log of `home`, in the order in which they started.
pub fn read_records(home: &Home) -> Vec<CommandRecord> {
    let bytes = std::fs::read(home.root().join(LOG_FILE)).unwrap_or_default();
    let mut records = std::collections::BTreeMap::new();
    for line in bytes.split(|byte| *byte == b'\n') {
        // The last line may be incomplete. A command's second line replaces its first.
        if let Ok(record) = serde_json::from_slice::<CommandRecord>(line) {
            records.insert((record.started_at, record.id.clone()), record);
        }
    }
    records.into_values().collect()
}

/// Records that `command` is about to run.
pub fn record_start(command: &Command) -> PendingCommand {
    if LOG_PATH.lock().is_none() {
        return PendingCommand(None);
    }
    let arguments = std::iter::once(command.get_program()).chain(command.get_args());
    let record = CommandRecord {
        id: uuid::Uuid::new_v4().to_string(),
        started_at: Timestamp::now(),
        command_line: shell_words::join(arguments.map(|argument| argument.to_string_lossy())),
        result: None,
    };
    append_record(&record);
    PendingCommand(Some(record))
}

impl PendingCommand {
    /// `read_output` is called only while a log is kept.
    pub fn finish(self, status: impl Display, read_output: impl FnOnce() -> String) {
        let Some(mut record) = self.0 else { return };
        let output = truncate_lines(&read_output());
        record.result = Some(CommandResult { ended_at: Timestamp::now(), status: format!("{status:#}"), output });
        append_record(&record);
    }

    /// For a command whose two streams were captured, or that could not be run to its end.
    pub fn finish_captured(self, result: &Result<Output, impl Display>) {
        match result {
            Ok(output) => self.finish(output.status, || {
                format!("{}\n{}", decode_stream(&output.stdout), decode_stream(&output.stderr)).trim().to_owned()
            }),
            Err(error) => self.finish(error, String::new),
        }
    }
}

fn decode_stream(bytes: &[u8]) -> String {
    if bytes.contains(&0) { format!("[{} bytes of binary data]", bytes.len()) } else { decode_output(bytes) }
}

/// Omits whole lines from the middle of `text`, so that no secret is split before it is redacted.
pub fn truncate_lines(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    let omitted_count = lines.len().saturating_sub(MAX_OUTPUT_LINES);
    if omitted_count == 0 {
        return text.to_owned();
    }
    let (head, rest) = lines.split_at(MAX_OUTPUT_LINES / 2);
    format!("{}\n[{omitted_count} lines omitted]\n{}", head.join("\n"), rest[omitted_count..].join("\n"))
}

/// A failure to log must not fail the command.
fn append_record(record: &CommandRecord) {
    let Some(path) = LOG_PATH.lock().clone() else { return };
    let Ok(mut line) = serde_json::to_vec(record) else { return };
    line.push(b'\n');
    // One write, so that the lines of concurrent processes do not interleave.
    let _ = std::fs::OpenOptions::new().append(true).open(path).and_then(|mut file| file.write_all(&line));
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::shell;

    #[test]
    fn commands_are_recorded_in_start_order() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home::open(directory.path()).unwrap();
        create_log(&home).unwrap();
        let build_script_command = |text: &str| {
            let mut command = Command::new("sh");
            command.args(["-c", text, "logged"]);
            command
        };
        let _unfinished = record_start(&build_script_command("never"));
        shell::capture_stdout(&mut build_script_command("echo out; echo err >&2; exit 3")).unwrap_err();
        shell::run_with_timeout(&mut build_script_command(r"printf '\211PNG\0'"), "", Duration::from_mins(1)).unwrap();
        shell::run_with_timeout(&mut build_script_command("exec sleep 60"), "", Duration::from_millis(20)).unwrap_err();
        shell::run_logged(&mut build_script_command("echo built"), "build").unwrap();

        let records =
            Vec::from_iter(read_records(&home).into_iter().filter(|record| record.command_line.ends_with(" logged")));
        assert_eq!(records[0].command_line, "sh -c never logged");
        let results = records.into_iter().map(|record| {
            record.result.map(|command_result| format!("{}|{}", command_result.status, command_result.output))
        });
        let expected = [
            None,
            Some("exit status: 3|out\nerr"),
            Some("exit status: 0|[5 bytes of binary data]"),
            Some("`sh`: no answer within 0 s|"),
            Some("exit status: 0|built"),
        ];
        assert_eq!(Vec::from_iter(results), expected.map(|result| result.map(String::from)));
    }

    #[test]
    fn long_output_keeps_first_and_last_lines() {
        let text = truncate_lines(&String::from_iter((1..=2005).map(|number| format!("{number}\n"))));
        assert!(text.starts_with("1\n2\n") && text.ends_with("\n2005"));
        assert!(text.contains("\n1000\n[5 lines omitted]\n1006\n"));
    }
}
