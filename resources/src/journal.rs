//! The facts about a Task's output that the output itself lacks. They are JSON lines in its report directory.

use serde::{Deserialize, Serialize};

pub const JOURNAL_FILE: &str = ".journal";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum JournalRecord {
    AgentStarted(AgentStart),
    /// `file_stem` has no directory and no extension.
    RecordingStarted {
        file_stem: String,
        commit: Option<String>,
    },
    ProofEnded {
        passed: bool,
    },
}

/// The state at the start of one run of the agent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentStart {
    /// The size of the transcript, in bytes.
    pub transcript_size: u64,
    /// The size of the tool call log, which the report merges into its copy of the transcript.
    pub call_log_size: u64,
    /// The length of `status.turns`.
    pub reply_count: usize,
    pub fix_round_count: u32,
    /// The controller's message to the agent.
    pub feedback: Option<String>,
}
