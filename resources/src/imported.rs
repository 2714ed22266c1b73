//! The previous state of a Task imported from execbro-runner's queue.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Metadata, TerminalStatus};

/// The annotation that contains an [`ImportedState`], as JSON.
pub const IMPORTED_ANNOTATION: &str = "execbro.dev/imported";
/// An annotation: the Task that this one is a rerun of.
pub const RETRY_OF_ANNOTATION: &str = "execbro.dev/retry-of";
/// An annotation: the file that `execbro-task add` took the prompt from.
pub const PROMPT_FILE_ANNOTATION: &str = "execbro.dev/prompt-file";

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ImportedState {
    pub created_at: Option<Timestamp>,
    /// Set for a Task that must not run.
    #[serde(rename = "ending")]
    pub terminal_status: Option<TerminalStatus>,
    pub branch: Option<String>,
    pub base_commit: Option<String>,
    pub commit: Option<String>,
    pub session_id: Option<String>,
}

impl ImportedState {
    pub fn from_metadata(metadata: &Metadata) -> Option<Self> {
        serde_json::from_str(metadata.annotations.get(IMPORTED_ANNOTATION)?).ok()
    }
}
