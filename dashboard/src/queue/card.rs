//! A Task's summary, and its position in the queue.

use execbro_client::{Client, get_creation_time};
use execbro_resources::{
    ConditionReason, ConditionStatus, ConditionType, Phase, ProofStrength, PullRequestSpec, PullRequestState,
    PullRequestStatus, Task,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    /// The Task is waiting for a user.
    Attention,
    Running,
    Queued,
    Ended,
}

impl Section {
    pub fn from_task(task: &Task) -> Self {
        let status = &task.status;
        match status.phase {
            _ if status.needs_user() => Self::Attention,
            phase if phase.has_ended() => Self::Ended,
            Phase::Queued => Self::Queued,
            _ => Self::Running,
        }
    }
}

/// A Task as the queue shows it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    id: String,
    title: String,
    repo: String,
    /// In a fleet.
    host: Option<String>,
    section: Section,
    phase: Phase,
    reason: String,
    /// Its first line, with the next if that is the cause.
    message: String,
    suspended: bool,
    /// Absent if they have not been run.
    checks_passed: Option<bool>,
    verified: bool,
    /// How much the proof of the current commit showed.
    strength: ProofStrength,
    /// `Branch`, `Pushed`, `PullRequest` or `Landed`.
    delivered: Option<String>,
    /// The state of its pull request, once that is followed.
    pull_request: Option<PullRequestState>,
    /// The number of warnings.
    #[serde(rename = "warnings")]
    warning_count: usize,
    cost_usd: f64,
    /// When it was queued, started or ended, whichever was last.
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
}

/// Returns the status of the pull request that `task` opened.
pub fn find_pull_request(client: &Client, task: &Task) -> Option<PullRequestStatus> {
    task.status.delivery_url.as_ref()?;
    let pull_request = client.store.find::<PullRequestSpec>(task.name()).ok()??;
    (pull_request.spec.task_uid == task.metadata.uid).then_some(pull_request.status)
}

impl Card {
    pub fn from_task(task: &Task, client: &Client) -> Self {
        let status = &task.status;
        let checks = status.conditions.get(ConditionType::ChecksPassed);
        let checks = checks.filter(|condition| {
            condition.status != ConditionStatus::Unknown && !condition.has_reason(ConditionReason::Superseded)
        });
        Self {
            id: task.name().to_owned(),
            title: task.spec.title(),
            repo: task.spec.repo.clone(),
            host: status.placement.host.clone(),
            section: Section::from_task(task),
            phase: status.phase,
            reason: status.reason.to_string(),
            message: summarize_message(&status.message).chars().take(300).collect(),
            suspended: task.spec.suspend,
            checks_passed: checks.map(|condition| condition.status == ConditionStatus::True),
            verified: status.conditions.is_true(ConditionType::Verified),
            strength: status.get_proof_strength(),
            delivered: status.delivery_reason().map(String::from),
            pull_request: find_pull_request(client, task).map(|pull_request| pull_request.state),
            warning_count: status.warnings.len(),
            cost_usd: status.spend.cost_usd,
            since: status.ended_at.or(status.started_at).or_else(|| get_creation_time(task)),
        }
    }
}

fn summarize_message(message: &str) -> String {
    let mut lines = message.lines();
    let first = lines.next().unwrap_or_default();
    lines.next().filter(|_| first.ends_with(':')).map_or_else(|| first.to_owned(), |cause| format!("{first} {cause}"))
}

/// Sorts open Tasks as the allocator serves them, and ended ones newest first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// Negated, so that a higher priority sorts first.
    pub negated_priority: i64,
    pub time: i128,
    pub name: String,
}

impl Rank {
    pub fn from_task(task: &Task) -> Self {
        let name = task.name().to_owned();
        let created = task.metadata.creation_timestamp.unwrap_or_default();
        if task.status.phase.has_ended() {
            return Self { negated_priority: 0, time: -task.status.ended_at.unwrap_or(created).as_nanosecond(), name };
        }
        Self { negated_priority: -i64::from(task.spec.priority), time: created.as_nanosecond(), name }
    }
}
