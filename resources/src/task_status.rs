use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Approval, ConditionStatus, ConditionType, Conditions, Placement, Platform, Progress, Proof, ProofStrength, Reason,
    Turn, Verdict,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Phase {
    #[default]
    Queued,
    Preparing,
    Running,
    AwaitingApproval,
    Finishing,
    Succeeded,
    Failed,
    Cancelled,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Resolution {
    Changed,
    NoChanges,
    NeedsDecisions,
}

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskStatus {
    /// The Task's lifecycle phase.
    pub phase: Phase,
    /// One word for what the Task is doing or waiting for, or why it ended.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// `reason` as a sentence.
    pub message: String,
    /// The `metadata.generation` that this status describes.
    pub observed_generation: u64,
    /// Starts at 1, and goes up with each `retry`.
    pub attempt: u32,
    /// Whether the branch differs from where it started, or the agent stopped to ask.
    pub resolution: Option<Resolution>,
    /// The branch that the work started from.
    pub base_branch: Option<String>,
    /// The commit that the work started from.
    pub base_commit: Option<String>,
    /// Commits of the base branch that the work leaves out, as unpushed or since removed; at most 20.
    pub excluded_commits: Vec<String>,
    /// The branch that holds the work.
    pub branch: Option<String>,
    /// The branch's last commit.
    pub commit: Option<String>,
    /// The commit's changes to CI, hooks, flows, tests, the checks' inputs and the Repo's `protectedPaths`.
    pub protected_changes: Vec<crate::ProtectedChange>,
    /// The result of each of the Repo's checks on `commit`.
    pub checks: Vec<crate::CheckResult>,
    /// The branches of earlier attempts.
    pub earlier_branches: Vec<String>,
    /// Git references to work that did not belong on the branch.
    pub saved: Vec<String>,
    /// Set while the worktree exists.
    pub worktree: Option<PathBuf>,
    /// The agent CLI's session.
    pub session_id: Option<String>,
    /// Set while the Task holds the port.
    pub metro_port: Option<u16>,
    /// The devices that the Task holds.
    pub devices: Vec<AllocatedDevice>,
    /// What was loaded on a device.
    pub proof: Option<Proof>,
    /// What the agent declared before it edited.
    pub verdict: Option<Verdict>,
    /// With `review: [plan]`: the latest plan.
    pub plan: Option<String>,
    /// Set while the Task awaits approval.
    pub approval: Option<Approval>,
    /// One for each reply and rejection.
    pub turns: Vec<Turn>,
    /// The pull request, or the page on which to open one.
    #[serde(rename = "deliveryURL")]
    pub delivery_url: Option<String>,
    /// Set once the pull request was merged or closed.
    pub pull_request: Option<crate::PullRequestRecord>,
    /// Where the report is published.
    #[serde(rename = "reportURL")]
    pub report_url: Option<String>,
    /// Seconds spent, by activity.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub time_spent: BTreeMap<String, f64>,
    /// The agent's final message, which is not verified.
    pub agent_summary: Option<String>,
    /// What a confined agent was not allowed to do.
    pub denied: Vec<Denial>,
    /// Things that a reviewer should know.
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub spend: Spend,
    #[serde(flatten)]
    pub placement: Placement,
    /// When it left the queue.
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    /// When its work was saved.
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    /// Time that counts towards `spec.timeout`.
    pub work_seconds: f64,
    /// Whether each pipeline step has passed, or why not.
    pub conditions: Conditions,
    /// The controller's internal state. Its fields may change between versions.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub progress: Progress,
}

impl TaskStatus {
    pub fn is_complete(&self) -> bool {
        self.conditions.is_true(ConditionType::Complete)
    }

    /// Whether the agent has declared that it cannot continue without a user's decisions.
    pub fn needs_decisions(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.kind == crate::VerdictKind::NeedsDecisions)
    }

    /// Sets the phase, reason and message from the Task's result, once that is decided.
    pub fn apply_terminal_status(&mut self) {
        if let Some(terminal_status) = self.progress.terminal_status().cloned() {
            self.phase = terminal_status.phase;
            self.reason = terminal_status.reason;
            self.message = terminal_status.message;
        }
    }

    /// Returns the reason and message for finished work at `location`. They never overstate the verification.
    pub fn describe_success(&self, location: &str) -> (Reason, String) {
        let location = format!("{}{location}", self.describe_protected_changes());
        let link_text = self.delivery_url.as_ref().map_or_default(|url| format!(" See {url}"));
        let strength = self.get_proof_strength();
        let detail = if strength == ProofStrength::Unverified {
            format!(" {}", self.conditions.get(ConditionType::Verified).map_or("", |verified| &verified.message))
        } else {
            self.proof.as_ref().map_or_default(|proof| proof.counts.format_caveats())
        };
        let failing_checks = self.describe_failing_checks();
        (strength.into(), format!("{location}, {}.{failing_checks}{detail}{link_text}", strength.describe()))
    }

    /// Whether the commit is pushed, or is on the base branch.
    pub fn is_delivered_beyond_branch(&self) -> bool {
        self.conditions.is_true(ConditionType::Delivered)
            && !self.conditions.has_reason(ConditionType::Delivered, crate::ConditionReason::Branch)
    }

    /// `Branch`, `Pushed`, `PullRequest` or `Landed`, once the commit is delivered; `Merged` or `Closed` once its pull
    /// request is.
    pub fn delivery_reason(&self) -> Option<&str> {
        let pull_request_state = self.get_pull_request_state();
        if pull_request_state != crate::PullRequestState::Open && self.is_complete() {
            return Some(pull_request_state.into());
        }
        let delivered = self.conditions.get(ConditionType::Delivered);
        delivered
            .filter(|condition| condition.status == ConditionStatus::True)
            .map(|condition| condition.reason.as_str())
    }

    /// Whether any host could fetch all that is committed.
    pub fn is_checkpointed(&self) -> bool {
        let pushed_commit = self.placement.checkpoint.as_ref().map(|checkpoint| &checkpoint.commit);
        self.commit.is_none() || self.commit.as_ref() == pushed_commit.or(self.base_commit.as_ref())
    }

    /// The current attempt number, which is 1 before the first reconcile.
    pub fn current_attempt(&self) -> u32 {
        self.attempt.max(1)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AllocatedDevice {
    /// The DeviceSlot's name.
    pub slot: String,
    /// The kind of device.
    pub platform: Platform,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    /// What it tried.
    pub action: String,
    /// The setting that would allow it.
    #[serde(rename = "remedy")]
    pub hint: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Spend {
    /// As the agent CLI reports it.
    pub cost_usd: f64,
    /// Cached tokens included.
    pub input_tokens: u64,
    /// As the agent CLI reports them.
    pub output_tokens: u64,
}

impl Spend {
    /// Returns the cost and the tokens, or `None` if the agent has reported neither.
    pub fn format_summary(&self) -> Option<String> {
        let Self { cost_usd, input_tokens, output_tokens } = *self;
        let price = if cost_usd > 0.0 { format!("${cost_usd:.2}") } else { "not reported".to_owned() };
        match input_tokens {
            0 => (cost_usd > 0.0).then_some(price),
            _ => Some(format!("{price} ({input_tokens} tokens in, {output_tokens} out)")),
        }
    }
}

impl std::ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cost_usd: self.cost_usd + other.cost_usd,
            input_tokens: self.input_tokens + other.input_tokens,
            output_tokens: self.output_tokens + other.output_tokens,
        }
    }
}
