//! Pull requests, checks and reviews, in the same form for GitHub and GitLab.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The name of the commit status that a proof sets.
pub const PROOF_STATUS_NAME: &str = "execbro/proof";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    /// The key by which the service looks up the user's access.
    pub id: String,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Comment {
    pub id: String,
    /// `None` for a deleted account, an integration or an external user.
    pub author: Option<User>,
    pub body: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifecycle {
    Open,
    Merged,
    Closed,
}

/// The part of a pull request that is cheap enough to read at each poll.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PullRequestSummary {
    pub lifecycle: Lifecycle,
    pub head_commit: String,
    pub base_branch: String,
    /// `false` while the forge is still computing it.
    pub has_conflict: bool,
    /// Failed if any check has failed, else pending if any is. `None` without checks.
    pub check_state: Option<CheckState>,
    pub has_reviews: bool,
    /// Changes with each push, review, comment and failed check.
    pub version: String,
    /// Changes with the base branch's commit and its checks. `None` if the summary does not show that.
    pub base_version: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CheckState {
    /// Also a check that was skipped or cancelled, or is allowed to fail.
    Passed,
    Pending,
    Failed,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    pub url: Option<String>,
    pub description: String,
    /// The API path of the job's log. `None` for an external CI service.
    pub(super) log_path: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReviewThread {
    pub id: String,
    pub is_resolved: bool,
    /// `PATH:LINE` or `PATH`; `None` for a thread on the whole pull request.
    pub location: Option<String>,
    /// Oldest first.
    pub comments: Vec<Comment>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reviews {
    pub threads: Vec<ReviewThread>,
    /// The summaries of the reviewers whose latest review requests changes.
    pub change_requests: Vec<Comment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UploadVisibility {
    /// The repository is private, and only those who can read it can read an upload.
    Private,
    /// The repository is not private, or anyone who has an upload's URL can read it.
    Public,
    Unsupported,
}

/// One project's API. Each method fails with an [`crate::outage::Outage`] if a retry may succeed.
pub trait ForgeApi {
    /// Returns one entry for each of `numbers`, which is `None` if the pull request does not exist.
    fn get_summaries(&self, numbers: &[u64]) -> Result<Vec<Option<PullRequestSummary>>>;

    /// Returns the latest run of each check of the head commit, without execbro's own status.
    fn list_checks(&self, number: u64, summary: &PullRequestSummary) -> Result<Vec<Check>>;

    /// As [`Self::list_checks`], for the last commit of `branch`.
    fn list_branch_checks(&self, branch: &str) -> Result<Vec<Check>>;

    /// Returns the part of the log of `check` that explains its failure. `None` if there is no log.
    fn read_failure_log(&self, check: &Check) -> Result<Option<String>>;

    fn list_reviews(&self, number: u64) -> Result<Reviews>;

    fn reply_to_thread(&self, number: u64, thread_id: &str, body: &str) -> Result<()>;

    fn has_write_access(&self, user: &User) -> Result<bool>;

    /// Whether `user` is the account that the requests are sent as.
    fn is_own_user(&self, user: &User) -> Result<bool>;

    /// Sets [`PROOF_STATUS_NAME`] to success on `commit`. Safe to repeat.
    fn set_proof_status(&self, commit: &str, description: &str) -> Result<()>;

    fn get_upload_visibility(&self) -> Result<UploadVisibility>;

    /// Returns the URL by which Markdown in this project refers to the file. An upload cannot be undone.
    fn upload_file(&self, file_name: &str, content_type: &str, content: Vec<u8>) -> Result<String>;
}

/// Keeps the last of each name, since a rerun adds a check, and drops execbro's own status.
pub(super) fn select_latest_checks(checks: impl IntoIterator<Item = Check>) -> Vec<Check> {
    let checks = checks.into_iter().filter(|check| check.name != PROOF_STATUS_NAME);
    std::collections::BTreeMap::from_iter(checks.map(|check| (check.name.clone(), check))).into_values().collect()
}

pub(super) fn format_location(path: Option<String>, line: Option<String>) -> Option<String> {
    Some(format!("{}{}", path?, line.map_or_default(|line| format!(":{line}"))))
}
