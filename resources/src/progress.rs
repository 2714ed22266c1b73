//! A Task's pipeline state: everything that a restarted controller needs to resume. It is stored as one flat object.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    AgentType, Delivery, DeviceSelector, FinishState, RepoSpec, ReportStage, RequestStatus, Spend, Stage, TaskSettings,
    TaskSpec, TaskState, TerminalStatus,
};

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    bool => #[serde(skip_serializing_if = "crate::is_default")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    #[serde(flatten)]
    pub state: TaskState,
    /// Set once the Task has started. An ended Task keeps it for follow-ups.
    #[serde(rename = "plan")]
    pub resolved_spec: Option<ResolvedSpec>,
    pub workspace: Option<Workspace>,
    #[serde(rename = "needs", skip_serializing_if = "crate::is_default")]
    pub requirements: ResourceRequirements,
    #[serde(flatten)]
    pub generations: RunGenerations,
    #[serde(flatten)]
    pub agent: AgentProgress,
    #[serde(flatten)]
    pub session: SessionState,
    #[serde(flatten)]
    pub commit: CommitState,
    #[serde(flatten)]
    pub branch: BranchState,
    #[serde(flatten)]
    pub stage_retries: StageRetryCounts,
    #[serde(flatten)]
    pub turn_retries: TurnRetryCounts,
    #[serde(flatten)]
    pub pipeline_retries: PipelineRetryCounts,
    #[serde(rename = "hold")]
    pub backoff: Option<Backoff>,
    /// The agent requested a device, so its commit gets a proof.
    #[serde(rename = "askedForDevice")]
    pub device_requested: bool,
    /// The app has rendered at least once, so a later launch failure is attributed to the change.
    pub app_has_run: bool,
    /// A user is attached to the session, or is about to attach.
    pub attached: bool,
    /// Whether time counts towards the timeout.
    #[serde(rename = "working")]
    pub is_timer_running: bool,
    /// The `workSeconds` of earlier turns, which do not count towards this one's timeout.
    #[serde(rename = "earlierWork", skip_serializing_if = "crate::is_default")]
    pub previous_work_seconds: f64,
    /// When `status.reason` last changed.
    #[serde(rename = "since")]
    pub reason_changed_at: Option<Timestamp>,
    /// When a running save is abandoned, because the Task was cancelled or deleted.
    pub save_deadline: Option<Timestamp>,
    /// In a fleet: the delivery mode of a Task that has changed hosts, and so has to restart.
    #[serde(rename = "way")]
    pub delivery_mode: Option<Delivery>,
    /// In a fleet: the time of the last forwarded event.
    #[serde(rename = "eventsUntil")]
    pub last_forwarded_event_at: Option<Timestamp>,
    /// Set while the report is written again on request.
    pub rerun: Option<ReportRerun>,
    /// The entries of `status.warnings` that writing the report again replaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub report_warnings: Vec<String>,
    /// After `retry`: the final status of the attempt whose worktree remains, until a new worktree replaces it.
    pub worktree_owner: Option<Box<crate::TaskStatus>>,
    /// Deletion has already attempted to remove the worktree.
    #[serde(rename = "clearedForDeletion")]
    pub deletion_cleanup_attempted: bool,
    /// The statuses of consumed Requests, by name, until each Request has recorded its status.
    #[serde(rename = "answers", skip_serializing_if = "BTreeMap::is_empty")]
    pub request_statuses: BTreeMap<String, RequestStatus>,
}

impl Progress {
    pub fn stage(&self) -> Stage {
        self.state.stage()
    }

    /// How the Task ends, once that is decided.
    pub fn terminal_status(&self) -> Option<&TerminalStatus> {
        self.state.result()
    }

    /// The existing commit that the Task verifies, instead of making a change.
    pub fn verify_commit(&self) -> Option<&str> {
        self.resolved_spec.as_ref()?.task.verify_commit.as_deref()
    }

    /// Whether the Task edits a directory without git.
    pub fn is_in_place(&self) -> bool {
        self.resolved_spec.as_ref().is_some_and(|spec| spec.in_place)
    }
}

/// The numbers in run names. A new number is a new process; a run with the same number is adopted.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunGenerations {
    #[serde(rename = "run")]
    pub stage: u32,
    pub metro: u32,
    pub bridge: u32,
    pub launch: u32,
    /// Counts `rebuild` Requests.
    #[serde(rename = "rebuilds")]
    pub rebuild: u32,
    /// Counts the entries into the update stage.
    #[serde(rename = "updates")]
    pub update: u32,
}

/// How far the agent's work has got. It does not depend on a session, so it moves with the Task to another host.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentProgress {
    /// The agent has run in this attempt, so its next run continues instead of starting.
    #[serde(rename = "agentHasRun")]
    pub has_run: bool,
    /// The agent has reported completion, and no further work has been requested.
    #[serde(rename = "agentFinished")]
    pub is_finished: bool,
    /// The agent's turns are read-only until its plan is approved.
    #[serde(rename = "planning")]
    pub is_planning: bool,
    pub finish: FinishState,
    /// The message for the agent's next run.
    pub feedback: Option<String>,
}

/// The agent CLI's session, which exists only on this host.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SessionState {
    /// The agent CLI may have stored `status.sessionId`.
    #[serde(rename = "sessionOpen")]
    pub is_open: bool,
    /// The session has received the Task's prompt, and `acknowledged_reply_count` replies.
    #[serde(rename = "taskHeard")]
    pub prompt_acknowledged: bool,
    #[serde(rename = "repliesHeard")]
    pub acknowledged_reply_count: usize,
    /// The total spend of previous sessions.
    #[serde(rename = "earlierSpend")]
    pub previous_spend: Spend,
}

/// What `status.commit` has passed.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CommitState {
    /// All work is in `status.commit`, so any later file change is a by-product.
    #[serde(rename = "committed")]
    pub has_all_work: bool,
    /// The commit that has had its checks and its proof.
    #[serde(rename = "proved")]
    pub verified: Option<String>,
    /// The commit whose delivery a user has approved.
    pub approved: Option<String>,
    /// The first plan or commit that awaited approval in this attempt.
    pub first_approval_hash: Option<String>,
}

/// How the Task's branch relates to its base and to the remote.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BranchState {
    #[serde(rename = "pushed")]
    pub remote: Option<RemoteBranch>,
    /// The commits of the base branch that the work is based on. What follows them is the Task's or its dependencies'.
    pub fork_points: Vec<String>,
    /// In a fleet: the branch name on the first host, which is also the remote branch name.
    #[serde(rename = "firstBranch")]
    pub first_name: Option<String>,
    /// The branch may have been modified externally since the Task last used it.
    pub needs_update: bool,
    #[serde(rename = "wantsRebase")]
    pub rebase_requested: bool,
    /// The branch has been rebased since the agent last worked.
    pub is_rebased: bool,
}

/// Reset at each transition.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StageRetryCounts {
    /// Runs that were killed from outside.
    #[serde(rename = "losses")]
    pub kill_count: u32,
    /// Runs in which a command was killed and the job was not.
    pub command_kill_count: u32,
    /// Runs that failed and were retried.
    #[serde(rename = "failures")]
    pub failure_count: u32,
}

/// Reset by each reply.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TurnRetryCounts {
    /// The number of times that the agent was stopped for producing no output.
    #[serde(rename = "stalls")]
    pub stall_count: u32,
    /// The number of times that the agent was asked to fix its work.
    #[serde(rename = "fixRounds")]
    pub fix_round_count: u32,
}

/// Reset when an ended Task is reopened.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PipelineRetryCounts {
    /// The number of times that the worktree changed during the checks or the proof.
    #[serde(rename = "restarts")]
    pub restart_count: u32,
    /// The number of delivery attempts that found new commits on the target branch.
    #[serde(rename = "catchUps")]
    pub delivery_retry_count: u32,
}

/// The specs and settings, frozen when the Task starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResolvedSpec {
    /// With the Repo's defaults filled in.
    pub task: TaskSpec,
    pub repo: RepoSpec,
    pub settings: TaskSettings,
    /// The dependencies' commits.
    #[serde(rename = "buildsOn")]
    pub dependency_commits: Vec<String>,
    /// The commits of the base branch that those are based on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependency_fork_points: Vec<String>,
    /// The Repo is a directory without git.
    #[serde(default)]
    pub in_place: bool,
    /// The delivery comes from `pushOnDone`, so its failure does not fail the Task.
    #[serde(default)]
    pub delivery_is_optional: bool,
}

/// The Task's branch on the remote, as it was last seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RemoteBranch {
    pub branch: String,
    pub commit: String,
    /// The branch contains other authors' commits, so it is never rewritten.
    pub is_shared: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReportRerun {
    pub from: ReportStage,
    pub model: Option<String>,
}

/// The results of preparing the worktree.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Workspace {
    /// The directory whose dependencies are installed, relative to the worktree.
    pub package_dir: PathBuf,
    /// Relative to the worktree; absent when the repo has no app.
    pub app_dir: Option<PathBuf>,
    /// The app is Flutter's or Xcode's: all its code is in the build, so it has no Metro.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub is_compiled: bool,
    /// The repo's pinned Node and package manager, to go first on `PATH`.
    pub tool_dirs: Vec<PathBuf>,
    /// Identifies the installed dependencies.
    pub dependency_key: String,
    /// Identifies the Metro cache that is safe to share.
    pub metro_key: String,
    /// Files copied from the user's checkout, which must never be committed.
    #[serde(rename = "included")]
    pub included_files: Vec<PathBuf>,
    /// Untracked paths that existed before the agent ran. A directory is one entry.
    #[serde(rename = "prepared")]
    pub preexisting_paths: Vec<PathBuf>,
    /// The tracked files that installs and `setup` changed.
    pub setup_edits: Vec<PathBuf>,
}

/// The resources that the Task requests from the allocator and other reconcilers.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceRequirements {
    #[serde(rename = "turn")]
    pub worker_slot: bool,
    /// Devices and a Metro port. An empty list means one device of any platform.
    pub devices: Option<Vec<DeviceSelector>>,
    /// Start nothing until the devices are also allocated.
    pub devices_first: bool,
    pub parallel: bool,
    pub force_device: bool,
    /// The Operations that it waits for or uses.
    pub builds: Vec<String>,
    /// Directories or sessions that only one Task at a time may use.
    #[serde(rename = "exclusive")]
    pub exclusive_resources: Vec<String>,
    /// The agent type whose usage limit or login the worker slot depends on.
    pub agent: AgentType,
    /// Ports that other processes were found to be using.
    #[serde(rename = "notPorts")]
    pub excluded_ports: Vec<u16>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AppProgress {
    /// The launch whose result has been handled, so that it is not run again.
    #[serde(rename = "settledLaunch")]
    pub completed_launch: Option<String>,
    /// Consecutive exits of Metro or a launch before the app was ready.
    #[serde(rename = "crashes")]
    pub crash_count: u32,
    #[serde(rename = "notPorts")]
    pub excluded_ports: Vec<u16>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub metro_failure: Option<MetroFailure>,
    /// Metro started on the base commit, so a failure to start is the change's fault.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub metro_starts_on_base: bool,
}

/// Metro exited repeatedly without starting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetroFailure {
    /// It applies while `progress.metro` has this value.
    pub metro_index: u32,
    pub cause: String,
    /// The agent has been told.
    pub is_reported: bool,
}

/// A retry delay that does not count as a failure.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    #[serde(rename = "kind")]
    pub reason: BackoffReason,
    pub message: String,
    /// When to try again.
    #[serde(rename = "until")]
    pub retry_at: Timestamp,
    /// Consecutive attempts that failed for the same reason.
    #[serde(rename = "tries")]
    pub attempt_count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum BackoffReason {
    UsageLimit,
    /// A usage limit of the Task's model, which other models' Tasks do not wait for.
    ModelLimit,
    LoginRequired,
    /// The agent CLI does not start.
    AgentUnavailable,
    ProviderUnavailable,
    NetworkUnavailable,
    DiskFull,
    CheckoutBusy,
    Retrying,
    RepoUnusable,
}

impl BackoffReason {
    /// Whether the cause affects every Task with the same agent type.
    pub fn is_provider_wide(self) -> bool {
        matches!(self, Self::UsageLimit | Self::LoginRequired | Self::AgentUnavailable)
    }

    pub fn is_usage_limit(self) -> bool {
        matches!(self, Self::UsageLimit | Self::ModelLimit)
    }

    /// Whether the agent's Tasks stay paused until the user repairs its login or its setup.
    pub fn needs_agent_repair(self) -> bool {
        matches!(self, Self::LoginRequired | Self::AgentUnavailable)
    }
}
