//! A Task's position in its lifecycle, and the flat form in which that is stored.

use serde::{Deserialize, Serialize};

use crate::{AppProgress, Phase, Reason};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "FlatTaskState", into = "FlatTaskState")]
pub enum TaskState {
    Queued {
        conflict: Option<DependencyConflict>,
    },
    Active {
        stage: ActiveStage,
        /// Present while the app should be running on devices.
        app: Option<AppProgress>,
    },
    /// The result is decided. The work is being saved and reported.
    Finalizing {
        result: TerminalStatus,
        step: FinalizeStep,
    },
    Done {
        result: TerminalStatus,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ActiveStage {
    Prepare,
    Update,
    Agent,
    Commit,
    Checks,
    Proof,
    Approval,
    Deliver,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FinalizeStep {
    /// For `execbro attach` on an ended Task whose worktree was removed.
    RestoreWorktree,
    /// A user is attached to an ended Task. What they change is saved afterwards.
    Attached,
    Save,
    Report,
}

/// The name of a `TaskState` in the stored status and in run names, in pipeline order.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    #[default]
    Queued,
    Prepare,
    Update,
    Agent,
    Commit,
    Checks,
    Proof,
    Approval,
    Deliver,
    Save,
    Report,
    Done,
}

/// How the Task ends, once its work is saved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TerminalStatus {
    pub phase: Phase,
    pub reason: Reason,
    pub message: String,
}

impl TerminalStatus {
    pub fn succeeded(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: Phase::Succeeded, reason, message: message.into() }
    }

    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: Phase::Failed, reason, message: message.into() }
    }

    pub fn cancelled() -> Self {
        Self { phase: Phase::Cancelled, reason: Reason::Cancelled, message: "The task was cancelled.".into() }
    }
}

/// The commits of the Task's dependencies do not merge.
#[derive(Debug, Clone, PartialEq)]
pub struct DependencyConflict {
    pub commits: Vec<String>,
    pub message: String,
}

impl Default for TaskState {
    fn default() -> Self {
        Self::Queued { conflict: None }
    }
}

impl TaskState {
    /// Returns the state named `stage`. An ended Task has a `result`; only an active one keeps `app`.
    pub fn from_stage(stage: Stage, result: Option<TerminalStatus>, app: Option<AppProgress>) -> Self {
        if let Some(result) = result {
            let step = match stage {
                Stage::Done => return Self::Done { result },
                Stage::Queued | Stage::Report => FinalizeStep::Report,
                Stage::Save => FinalizeStep::Save,
                Stage::Prepare => FinalizeStep::RestoreWorktree,
                _ => FinalizeStep::Attached,
            };
            return Self::Finalizing { result, step };
        }
        let stage = match stage {
            Stage::Queued => return Self::default(),
            Stage::Prepare => ActiveStage::Prepare,
            Stage::Update => ActiveStage::Update,
            Stage::Agent => ActiveStage::Agent,
            Stage::Commit => ActiveStage::Commit,
            Stage::Checks => ActiveStage::Checks,
            Stage::Proof => ActiveStage::Proof,
            Stage::Approval => ActiveStage::Approval,
            Stage::Deliver => ActiveStage::Deliver,
            Stage::Save | Stage::Report | Stage::Done => {
                let result = TerminalStatus::failed(Reason::FinishFailed, "status.progress.ending is missing.");
                return Self::from_stage(stage, Some(result), None);
            }
        };
        Self::Active { stage, app }
    }

    pub fn stage(&self) -> Stage {
        match self {
            Self::Queued { .. } => Stage::Queued,
            Self::Active { stage, .. } => match stage {
                ActiveStage::Prepare => Stage::Prepare,
                ActiveStage::Update => Stage::Update,
                ActiveStage::Agent => Stage::Agent,
                ActiveStage::Commit => Stage::Commit,
                ActiveStage::Checks => Stage::Checks,
                ActiveStage::Proof => Stage::Proof,
                ActiveStage::Approval => Stage::Approval,
                ActiveStage::Deliver => Stage::Deliver,
            },
            Self::Finalizing { step, .. } => match step {
                FinalizeStep::RestoreWorktree => Stage::Prepare,
                FinalizeStep::Attached => Stage::Agent,
                FinalizeStep::Save => Stage::Save,
                FinalizeStep::Report => Stage::Report,
            },
            Self::Done { .. } => Stage::Done,
        }
    }

    pub fn result(&self) -> Option<&TerminalStatus> {
        match self {
            Self::Queued { .. } | Self::Active { .. } => None,
            Self::Finalizing { result, .. } | Self::Done { result } => Some(result),
        }
    }

    pub fn app(&self) -> Option<&AppProgress> {
        if let Self::Active { app, .. } = self { app.as_ref() } else { None }
    }
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct FlatTaskState {
    stage: Stage,
    app: Option<AppProgress>,
    conflict: Option<(Vec<String>, String)>,
    #[serde(rename = "ending")]
    result: Option<TerminalStatus>,
}

impl From<FlatTaskState> for TaskState {
    fn from(flat: FlatTaskState) -> Self {
        let mut state = Self::from_stage(flat.stage, flat.result, flat.app);
        if let Self::Queued { conflict } = &mut state {
            *conflict = flat.conflict.map(|(commits, message)| DependencyConflict { commits, message });
        }
        state
    }
}

impl From<TaskState> for FlatTaskState {
    fn from(state: TaskState) -> Self {
        let flat = Self { stage: state.stage(), ..Self::default() };
        match state {
            TaskState::Queued { conflict } => {
                Self { conflict: conflict.map(|conflict| (conflict.commits, conflict.message)), ..flat }
            }
            TaskState::Active { app, .. } => Self { app, ..flat },
            TaskState::Finalizing { result, .. } | TaskState::Done { result } => Self { result: Some(result), ..flat },
        }
    }
}
