//! A Task's pull request, which the controller follows until it is merged or closed.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::{PrinterColumn, Tabular, format_condition_status};
use crate::{
    Columns, ConditionType, Conditions, Digest, HumanDuration, Kind, Object, PendingRequest, Spec, TaskStatus,
    validate_name,
};

pub type PullRequest = Object<PullRequestSpec, PullRequestStatus>;

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PullRequestSettings {
    /// Send failed checks, reviews and conflicts back to the Task. Default: true.
    pub follow: Option<bool>,
    /// How many times one pull request may do that. Default: 3.
    pub max_rounds: Option<u32>,
    /// When the proof's images and video are uploaded. Default: `auto`, only where they stay private.
    pub attachments: Option<Attachments>,
    /// How often to poll the forge, such as `5m`. Default: `1m`.
    pub interval: Option<HumanDuration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Attachments {
    #[default]
    Auto,
    Always,
    Never,
}

impl PullRequestSettings {
    pub fn is_followed(&self) -> bool {
        self.follow.unwrap_or(true)
    }

    pub fn get_max_rounds(&self) -> usize {
        self.max_rounds.unwrap_or(3) as usize
    }

    pub fn get_interval(&self) -> Duration {
        self.interval.map_or(Duration::from_mins(1), |interval| interval.0)
    }
}

/// The pull request of the Task of the same name. The controller creates it; deleting it stops the following.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PullRequestSpec {
    /// The Task's uid.
    pub task_uid: String,
    /// The Repo whose `pullRequest` settings and `envFile` apply.
    pub repo: String,
    /// Its page on GitHub or GitLab.
    pub url: String,
    /// The commit that the Task delivered last.
    pub commit: String,
}

impl Spec for PullRequestSpec {
    type Status = PullRequestStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["PullRequest", "pullrequest", "pullrequests", "pr"]);
    const GENERATED: bool = true;

    fn validate(&self) -> Result<(), String> {
        validate_name(&self.repo).map_err(|cause| format!("spec.repo: {cause}"))
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::IntoStaticStr,
)]
pub enum PullRequestState {
    #[default]
    Open,
    Merged,
    Closed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum PullRequestReason {
    #[default]
    Watching,
    FollowingUp,
    WaitingForTask,
    RoundLimit,
    BudgetSpent,
    BaseChanged,
    NotFollowed,
    Merged,
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ForgeChecks {
    Passing,
    Pending,
    Failing,
}

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PullRequestStatus {
    /// As the forge last reported it.
    pub state: PullRequestState,
    /// One word for what the controller does about it.
    pub reason: PullRequestReason,
    /// `reason` as a sentence.
    pub message: String,
    /// The `metadata.generation` that this status describes.
    pub observed_generation: u64,
    /// The forge's head commit, which differs from `spec.commit` after someone else's push.
    pub head_commit: Option<String>,
    /// The forge's checks of `headCommit`, if it has any.
    pub checks: Option<ForgeChecks>,
    /// The failed checks that fail on the base branch too, and so were not sent to the agent.
    pub already_failing: Vec<String>,
    /// One for each time that the work went back to the Task.
    pub rounds: Vec<Round>,
    /// When a push, review, comment or failed check was last seen.
    #[schemars(with = "Option<String>")]
    pub last_activity_at: Option<Timestamp>,
    /// `Synced`: whether the last poll succeeded.
    pub conditions: Conditions,
    /// The controller's internal state. Its fields may change between versions.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub progress: PullRequestProgress,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    /// Such as `1 failed check and 2 review comments`.
    pub cause: String,
    /// When the Task was asked.
    #[schemars(with = "String")]
    pub started_at: Timestamp,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PullRequestProgress {
    /// The `spec.url` that the status describes.
    pub url: String,
    /// The failures, comments and conflicts that must not start another round.
    pub handled_keys: Vec<String>,
    pub active_round: Option<ActiveRound>,
    pub unanswered_threads: Vec<UnansweredThread>,
    /// The forge's version of the pull request at the last poll.
    pub version: String,
    pub last_inspection: Option<Inspection>,
    /// After an error, the checks and reviews are not read before this time.
    pub inspection_retry_at: Option<Timestamp>,
    pub pending_requests: Vec<PendingRequest>,
    /// The state that the Task was last told.
    pub reported_state: PullRequestState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveRound {
    pub request_name: String,
    /// The round is over once the Task is complete with another `endedAt`.
    pub task_ended_at: Option<Timestamp>,
    /// The entries that the round added to `handled_keys`.
    pub keys: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnansweredThread {
    pub thread_id: String,
    /// The key of the thread's last comment that the agent received.
    pub key: String,
    /// The pull request's head commit at that time.
    pub previous_commit: String,
}

/// The inputs with which the checks and reviews were last read. They are read again only if one changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    /// Covers the Task's last turn and the limits.
    pub task_digest: Digest,
    pub version: String,
    /// Set while a failure waits for the same check on the base branch.
    pub awaited_base_version: Option<String>,
}

/// The state of a Task's pull request, as its PullRequest has reported it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequestRecord {
    /// The pull request's page.
    pub url: String,
    /// Whether it is open, merged or closed.
    pub state: PullRequestState,
}

impl PullRequest {
    /// A later delivery to the same URL means that a user has reopened it.
    pub fn has_ended(&self) -> bool {
        self.status.state != PullRequestState::Open && self.status.observed_generation == self.metadata.generation
    }

    /// Whether a reconcile would have nothing to do.
    pub fn is_quiescent(&self) -> bool {
        self.has_ended() && self.status.progress.pending_requests.is_empty()
    }
}

impl TaskStatus {
    /// Returns the URL of the pull request, if the Task's commit was delivered to one.
    pub fn find_delivered_pull_request(&self) -> Option<&str> {
        let is_delivered = self.conditions.has_reason(ConditionType::Delivered, crate::ConditionReason::PullRequest);
        self.delivery_url.as_deref().filter(|_| is_delivered)
    }

    /// Returns `Open` unless the pull request at `delivery_url` is known to have ended.
    pub fn get_pull_request_state(&self) -> PullRequestState {
        let record = self.pull_request.as_ref().filter(|record| Some(&record.url) == self.delivery_url.as_ref());
        record.map_or_default(|record| record.state)
    }
}

impl Tabular for PullRequestSpec {
    const COLUMNS: Columns =
        Columns { default: &["STATE", "REASON", "CHECKS", "ROUNDS", "SYNCED", "URL"], wide: &["MESSAGE"] };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::Field("State", ".status.state"),
        PrinterColumn::Field("Reason", ".status.reason"),
        PrinterColumn::Field("Checks", ".status.checks"),
        PrinterColumn::ConditionStatus("Synced", ConditionType::Synced),
        PrinterColumn::Field("URL", ".spec.url"),
        PrinterColumn::Field("Message", ".status.message"),
    ];

    fn build_cells(PullRequest { spec, status, .. }: PullRequest) -> Vec<String> {
        let sync_error = status.conditions.iter().find(|it| it.status == crate::ConditionStatus::False);
        vec![
            status.state.to_string(),
            status.reason.to_string(),
            status.checks.map_or_default(|checks| checks.to_string()),
            status.rounds.len().to_string(),
            format_condition_status(&status.conditions, ConditionType::Synced),
            spec.url,
            sync_error.map_or(&status.message, |condition| &condition.message).clone(),
        ]
    }

    fn is_quiescent(pull_request: &PullRequest) -> bool {
        pull_request.is_quiescent()
    }
}
