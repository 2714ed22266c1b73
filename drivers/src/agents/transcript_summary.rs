//! The state of an agent CLI run, parsed incrementally from its event stream. Unknown events and truncated lines are
//! skipped.

use std::collections::BTreeSet;
use std::io::{BufReader, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::events::{get_text, read_line};
use super::launcher::STARTUP_FAILURE_EVENT;
use super::{AgentResult, Cli, DeniedOperation, StreamParser};
use crate::secrets::Redactor;

/// The maximum number of bytes per call, so that a large backlog cannot block the caller.
const BYTES_PER_READ: u64 = 8 << 20;
const MAX_DENIAL_COUNT: usize = 50;

/// The parsed output of one agent run so far.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TranscriptSummary {
    /// The last result; `None` if the agent has continued since.
    pub result: Option<AgentResult>,
    /// The number of background commands whose exit would resume the agent.
    pub background_task_count: usize,
    /// The model has responded, so the login is valid and no usage limit applies.
    pub has_model_response: bool,
    /// The status of execbro's MCP server, unless it is "connected".
    pub mcp_failure_status: Option<String>,
    /// Cumulative for the session, including previous runs.
    pub usage: Usage,
    pub denials: BTreeSet<DeniedOperation>,
    /// The session id, if the CLI generates it.
    pub session: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub cost_usd: f64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl TranscriptSummary {
    pub fn redact_messages(&mut self, redactor: &Redactor) {
        if let Some(message) = self.result.as_mut().and_then(AgentResult::get_message_mut) {
            *message = redactor.redact(message);
        }
        self.denials =
            std::mem::take(&mut self.denials).into_iter().map(|denial| denial.redact_message(redactor)).collect();
    }

    pub(super) fn record_denials(&mut self, denials: impl IntoIterator<Item = DeniedOperation>) {
        let remaining_capacity = MAX_DENIAL_COUNT.saturating_sub(self.denials.len());
        self.denials.extend(denials.into_iter().take(remaining_capacity));
    }
}

/// Follows the transcript of one run.
pub struct TranscriptParser {
    offset: u64,
    stream_parser: Box<dyn StreamParser>,
    summary: TranscriptSummary,
}

impl TranscriptParser {
    /// `offset` is the position in the transcript, in bytes, at which the run's output starts.
    pub fn new(cli: Cli, offset: u64) -> Self {
        Self { offset, stream_parser: cli.driver().create_stream_parser(), summary: TranscriptSummary::default() }
    }

    pub fn summary(&self) -> &TranscriptSummary {
        &self.summary
    }

    /// Parses the new lines of `log`. Returns whether the end of the file was reached.
    pub fn read_new_events(&mut self, log: &Path) -> Result<bool> {
        let Some(file) = execbro_disk::ignore_missing(fs_err::File::open(log))? else { return Ok(true) };
        let mut reader = BufReader::new(file);
        let mut line = Vec::new();
        let end_offset = self.offset + BYTES_PER_READ;
        reader.seek(SeekFrom::Start(self.offset))?;
        while self.offset < end_offset {
            let (length, is_terminated) = read_line(&mut reader, &mut line)?;
            if !is_terminated {
                return Ok(true);
            }
            self.offset += length;
            if let Ok(value) = serde_json::from_slice(&line) {
                self.apply_line(&value);
            }
        }
        Ok(false)
    }

    fn apply_line(&mut self, line: &Value) {
        if line["type"] == STARTUP_FAILURE_EVENT {
            self.summary.result = Some(AgentResult::StartupFailed(get_text(&line["message"]).to_owned()));
        } else {
            self.stream_parser.apply_line(line, &mut self.summary);
        }
    }
}
