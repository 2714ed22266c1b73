//! The values of a Task's `status.reason`, and of its conditions' `reason`. Each is stored as its variant's name.

use serde::{Deserialize, Serialize};

use crate::{BackoffReason, ProofStrength};

/// What a Task is doing or waiting for, or why it ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
pub enum Reason {
    /// The Task has not been reconciled yet.
    #[default]
    #[serde(rename = "")]
    #[strum(serialize = "")]
    New,

    // Waiting for a prerequisite.
    Invalid,
    NotAllowed,
    RepoNotFound,
    RepoUnusable,
    InspectingRepo,
    Cloning,
    WaitingForDependency,
    DependencyConflict,
    DependencyCycle,
    DependencyFailed,
    DependencyNeedsDecisions,
    DependencyNotFound,
    DependencyWorkMissing,

    // Waiting for the allocator.
    /// The allocator has not responded yet. This is too brief to be an event.
    Scheduling,
    WaitingForTurn,
    WaitingForDevice,
    WaitingForPort,
    DeviceInUse,
    NoSuchDevice,
    LowDiskSpace,

    // In a fleet.
    WaitingForHost,
    NoHost,
    Claimed,
    HostLost,
    Checkpointing,
    CheckpointFailed,

    // Paused.
    Suspended,
    Attached,
    UsageLimit,
    ModelLimit,
    LoginRequired,
    AgentUnavailable,
    /// Also a result, once the retries are exhausted.
    ProviderUnavailable,
    NetworkUnavailable,
    DiskFull,
    CheckoutBusy,
    Retrying,

    // Working.
    PreparingWorktree,
    Updating,
    Planning,
    AgentRunning,
    BuildingApp,
    StartingApp,
    Committing,
    RunningChecks,
    Proving,
    Delivering,
    Saving,
    Releasing,
    Reporting,

    // At a gate.
    PlanReady,
    WorkReady,

    // Succeeded.
    /// Replaced by the proof's verdict once the work is saved.
    Changed,
    Verified,
    NoVisibleChange,
    Launched,
    Unverified,
    NoChanges,
    NeedsDecisions,

    // Failed.
    AgentFailed,
    AgentStalled,
    AppFailed,
    Blocked,
    BranchKeepsChanging,
    BudgetSpent,
    ChecksFailed,
    CommitRefused,
    DeliveryFailed,
    FinishFailed,
    NoPlan,
    NotVerified,
    PrepareFailed,
    PromptMissing,
    TimedOut,
    UpdateFailed,
    WorktreeLost,

    // Other results.
    Cancelled,
    Deleted,
    Imported,

    /// Written by a fleet host that has a later version.
    #[serde(other)]
    Unknown,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether the Task makes no progress until a user acts.
    pub fn needs_user(self) -> bool {
        use Reason::*;
        let is_invalid = matches!(self, Invalid | NotAllowed | RepoNotFound | RepoUnusable | NoHost | NoSuchDevice);
        let has_broken_dependency = matches!(
            self,
            DependencyConflict | DependencyCycle | DependencyFailed | DependencyNotFound | DependencyWorkMissing
        );
        let needs_repair =
            matches!(self, LoginRequired | AgentUnavailable | CheckoutBusy | DiskFull | CheckpointFailed);
        is_invalid || has_broken_dependency || needs_repair || matches!(self, PlanReady | WorkReady | NeedsDecisions)
    }

    /// Whether a started Task's time with this reason counts as `devices` in `status.timeSpent`.
    pub fn is_device_time(self) -> bool {
        use Reason::*;
        matches!(self, BuildingApp | StartingApp | WaitingForTurn | WaitingForDevice | WaitingForPort)
    }
}

impl From<ProofStrength> for Reason {
    fn from(strength: ProofStrength) -> Self {
        match strength {
            ProofStrength::Verified => Self::Verified,
            ProofStrength::NoVisibleChange => Self::NoVisibleChange,
            ProofStrength::Launched => Self::Launched,
            ProofStrength::Unverified => Self::Unverified,
        }
    }
}

impl From<BackoffReason> for Reason {
    fn from(reason: BackoffReason) -> Self {
        match reason {
            BackoffReason::UsageLimit => Self::UsageLimit,
            BackoffReason::ModelLimit => Self::ModelLimit,
            BackoffReason::LoginRequired => Self::LoginRequired,
            BackoffReason::AgentUnavailable => Self::AgentUnavailable,
            BackoffReason::ProviderUnavailable => Self::ProviderUnavailable,
            BackoffReason::NetworkUnavailable => Self::NetworkUnavailable,
            BackoffReason::DiskFull => Self::DiskFull,
            BackoffReason::CheckoutBusy => Self::CheckoutBusy,
            BackoffReason::Retrying => Self::Retrying,
            BackoffReason::RepoUnusable => Self::RepoUnusable,
        }
    }
}

/// A condition's reason. A condition can also have a `Reason`, a `Phase` or a preflight diagnostic's kind as its reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
pub enum ConditionReason {
    Accepted,
    InProgress,

    // Of `WorkspaceReady`.
    Prepared,
    Removed,

    // Of `DevicesReady`.
    Waiting,
    Starting,
    Running,
    AppFailed,
    Unavailable,
    Released,

    // Of `ChecksPassed` and `Verified`.
    Passed,
    NoChecks,
    /// A check fails, and the base commit has each of its failures too.
    AlreadyFailing,
    NoDevice,
    /// The condition was true for an earlier commit.
    Superseded,

    // Of `Delivered`.
    Branch,
    Pushed,
    PullRequest,
    Landed,

    // Of a Repo's conditions.
    Cloning,
    CloneFailed,
    NoFolder,
}
