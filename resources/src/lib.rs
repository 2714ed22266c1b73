//! The kinds, their status and their file formats. This crate does no I/O.

mod branch;
mod check;
mod completion;
mod condition;
mod config;
mod crd;
mod device_slot;
pub mod files;
mod finish;
mod fleet;
mod flow;
mod host;
mod human_duration;
mod imported;
mod journal;
mod kind;
mod name;
mod object;
mod operation;
mod pipeline_steps;
mod progress;
mod proof;
mod proof_details;
mod protection;
mod pull_request;
mod reason;
mod repo;
mod request;
mod review;
mod schedule;
mod summary;
mod sync_reason;
mod table;
mod task;
mod task_actions;
mod task_source;
mod task_state;
mod task_status;
mod tasks_from;
mod verdict;
mod warning;

pub use check::{CheckOutcome, CheckResult, HIDDEN_FAILURES_NOTE, describe_check_results};
pub use completion::{CompletionCriteria, OutputFormat, WaitOutcome, WaitTarget};
pub use condition::{Condition, ConditionStatus, ConditionType, Conditions};
pub use config::{CleanupWorktree, Config, Dashboard, Fleet, Notifications, PortRange, TaskSettings};
pub use device_slot::{DeviceSlot, DeviceSlotSpec, DeviceSlotStatus, DeviceState, Platform};
pub use finish::{Finish, FinishOutcome, FinishState};
pub use fleet::{ASSIGNMENT_ANNOTATION, Checkpoint, DeliveryAuthorization, FleetAssignment, MIRROR_LABEL, Placement};
pub use flow::{Direction, FlowStep, validate_flow, validate_sign_in};
pub use host::{Host, HostSlot, HostSpec, HostStatus};
pub use human_duration::HumanDuration;
pub use imported::{IMPORTED_ANNOTATION, ImportedState, PROMPT_FILE_ANNOTATION, RETRY_OF_ANNOTATION};
pub use journal::{AgentStart, JOURNAL_FILE, JournalRecord};
pub use kind::{API_VERSION, FileContext, KINDS, Kind, KindId, Spec};
pub use name::{find_closest_match, generate_numbered_names, slugify_name, validate_name};
pub use object::{Digest, Event, EventType, Key, Manifest, Metadata, Object};
pub use operation::{
    CommandLine, Diagnostic, Milestone, Operation, OperationPhase, OperationSpec, OperationStatus, OperationType,
    PlannedCommand, Severity,
};
pub use pipeline_steps::{PipelineStep, StepName, StepState};
pub use progress::{
    AgentProgress, AppProgress, Backoff, BackoffReason, BranchState, CommitState, MetroFailure, PipelineRetryCounts,
    Progress, RemoteBranch, ReportRerun, ResolvedSpec, ResourceRequirements, RunGenerations, SessionState,
    StageRetryCounts, TurnRetryCounts, Workspace,
};
pub use proof::{Coverage, Proof, ProofCounts, ProofStrength, ProvedFlow};
pub use proof_details::{
    ComparisonImages, FileCoverage, FlowComparison, FlowFailure, FlowOrigin, FlowRetirement, FlowVerdict, LineCoverage,
    ObservedException, PROOF_DETAILS_FILE, ProofDetails, ProofWrite, Regression, RetiredFlow, RouteComparison,
    RouteVerdict,
};
pub use protection::{ProtectedChange, ProtectionKind, compile_path_patterns};
pub use pull_request::{
    ActiveRound, Attachments, ForgeChecks, Inspection, PullRequest, PullRequestProgress, PullRequestReason,
    PullRequestRecord, PullRequestSettings, PullRequestSpec, PullRequestState, PullRequestStatus, Round,
    UnansweredThread,
};
pub use reason::{ConditionReason, Reason};
pub use repo::{Repo, RepoSpec, RepoStatus};
pub use request::{
    Action, PendingRequest, REQUEST_RETENTION, Request, RequestDetails, RequestPhase, RequestSpec, RequestStatus,
};
pub use review::{Approval, ReportStage, Turn};
pub use schedule::Schedule;
pub use summary::Summary;
pub use sync_reason::SyncReason;
pub use table::Columns;
pub use task::{AgentSpec, AgentType, Delivery, DeviceSelector, Permissions, Review, Task, TaskSpec, Verify};
pub use task_actions::{ActionError, UserAction};
pub use task_source::{
    ForgeIssues, JiraIssues, LinearIssues, SkippedTicket, TASK_SOURCE_LABEL, TaskSource, TaskSourceProgress,
    TaskSourceSpec, TaskSourceStatus, TicketProgress, TicketReference, TicketStatus, Trigger,
};
pub use task_state::{ActiveStage, DependencyConflict, FinalizeStep, Stage, TaskState, TerminalStatus};
pub use task_status::{AllocatedDevice, Denial, Phase, Resolution, Spend, TaskStatus};
pub use tasks_from::{FileError, SYNCED_FILE_ANNOTATION, SYNCED_FROM_LABEL, SyncStatus, TasksFrom};
pub use verdict::{Verdict, VerdictKind};
pub use warning::Warning;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
