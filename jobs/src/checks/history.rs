//! `failed-checks.json` in the report directory: each check failure that went back to the agent.

use std::path::Path;

use anyhow::Result;
use execbro_disk::{Durability, read_json, write_json};
use serde::{Deserialize, Serialize};

const HISTORY_FILE: &str = "failed-checks.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct FailedCheck {
    pub command: String,
    pub commit: String,
    /// An excerpt, with secrets masked.
    pub output: String,
}

pub(crate) fn read_failed_checks(report_directory: &Path) -> Vec<FailedCheck> {
    read_json(&report_directory.join(HISTORY_FILE)).ok().flatten().unwrap_or_default()
}

/// Replaces an entry for the same command and commit, so that a repeated job adds none.
pub(super) fn record_failed_check(report_directory: &Path, failed_check: FailedCheck) -> Result<()> {
    let mut history = read_failed_checks(report_directory);
    history.retain(|entry| entry.command != failed_check.command || entry.commit != failed_check.commit);
    history.push(failed_check);
    write_json(&report_directory.join(HISTORY_FILE), &history, Durability::Unsynced)
}
