//! Which actions a Task allows. The controller enforces this, and the interfaces offer it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Action, Phase, Resolution, SYNCED_FROM_LABEL, Stage, Task, TaskStatus};

/// Why a Task's status does not allow an action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ActionError {
    AlreadyEnded,
    NotEnded,
    NoRunningAgent,
    NoSession,
    NotAwaitingApproval,
    NoBranch,
    NoFinishedWork,
    VerifiesOnly,
}

impl ActionError {
    pub fn format_message(self, task_name: &str) -> String {
        let cause = match self {
            Self::AlreadyEnded => "has already ended".to_owned(),
            Self::NotEnded => format!("has not ended; `execbro cancel {task_name}` ends it"),
            Self::NoRunningAgent => "has no running agent".to_owned(),
            Self::NoSession => "has no agent session to attach to".to_owned(),
            Self::NotAwaitingApproval => "is not waiting for approval".to_owned(),
            Self::NoBranch => "worked in a plain folder, which has no branches".to_owned(),
            Self::VerifiesOnly => "only verifies a commit, so it has no work of its own".to_owned(),
            Self::NoFinishedWork => {
                format!("has no finished work; `execbro describe task {task_name}` shows its status")
            }
        };
        format!("task/{task_name} {cause}")
    }
}

impl TaskStatus {
    pub fn check_action(&self, action: Action) -> Result<(), ActionError> {
        let progress = &self.progress;
        let stage = progress.stage();
        let require_ended = || (stage == Stage::Done).ok_or(ActionError::NotEnded);
        match action {
            Action::Attach | Action::Reply | Action::Rebase | Action::Deliver if progress.verify_commit().is_some() => {
                Err(ActionError::VerifiesOnly)
            }
            Action::Provision | Action::Rebuild | Action::Verdict | Action::Finish => {
                (stage == Stage::Agent).ok_or(ActionError::NoRunningAgent)
            }
            Action::Cancel => (stage != Stage::Done).ok_or(ActionError::AlreadyEnded),
            Action::Retry | Action::Report => require_ended(),
            Action::Attach => {
                (self.session_id.is_some() && progress.resolved_spec.is_some()).ok_or(ActionError::NoSession)
            }
            Action::Approve | Action::Reject => self.approval.is_some().ok_or(ActionError::NotAwaitingApproval),
            Action::Reply | Action::Record => Ok(()),
            Action::Rebase => self.require_finished_work(),
            Action::Deliver => self.require_finished_work().and_then(|()| require_ended()),
        }
    }

    fn require_finished_work(&self) -> Result<(), ActionError> {
        let progress = &self.progress;
        if progress.is_in_place() {
            return Err(ActionError::NoBranch);
        }
        let has_finished_work = progress.agent.is_finished
            && self.resolution == Some(Resolution::Changed)
            && matches!(progress.stage(), Stage::Done | Stage::Approval);
        has_finished_work.ok_or(ActionError::NoFinishedWork)
    }

    /// Whether the Task makes no progress until a user acts.
    pub fn needs_user(&self) -> bool {
        let backoff_needs_user = |backoff: &crate::Backoff| crate::Reason::from(backoff.reason).needs_user();
        match self.phase {
            Phase::Succeeded => self.resolution == Some(Resolution::NeedsDecisions),
            phase if phase.has_ended() => false,
            _ => self.reason.needs_user() || self.progress.backoff.as_ref().is_some_and(backoff_needs_user),
        }
    }
}

/// What an interface offers a user: a Request, or an edit of the Task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum UserAction {
    Approve,
    Reject,
    Reply,
    Suspend,
    Resume,
    Cancel,
    Rebase,
    Deliver,
    Rerun,
    Delete,
}

impl Task {
    /// Lists the actions that are allowed and would have an effect now.
    pub fn list_available_actions(&self) -> Vec<UserAction> {
        let actions = <UserAction as strum::VariantArray>::VARIANTS.iter().copied();
        actions.filter(|action| self.is_action_available(*action)).collect()
    }

    fn is_action_available(&self, action: UserAction) -> bool {
        let status = &self.status;
        let progress = &status.progress;
        let is_allowed = |action| status.check_action(action).is_ok();
        let is_editable = !self.metadata.labels.contains_key(SYNCED_FROM_LABEL);
        let is_active = !status.phase.has_ended() && progress.terminal_status().is_none() && !self.is_deleting();
        let has_branch = progress.resolved_spec.is_some() || status.placement.checkpoint.is_some();
        match action {
            UserAction::Approve | UserAction::Reject => {
                is_allowed(Action::Approve) && status.phase == Phase::AwaitingApproval
            }
            UserAction::Reply => {
                is_allowed(Action::Reply)
                    && (progress.agent.has_run || progress.stage() == Stage::Agent)
                    && (is_active || status.is_complete())
            }
            UserAction::Suspend => is_active && is_editable && !self.spec.suspend,
            UserAction::Resume => is_active && is_editable && self.spec.suspend,
            UserAction::Cancel => is_active,
            UserAction::Rebase => has_branch && is_allowed(Action::Rebase),
            UserAction::Deliver => has_branch && is_allowed(Action::Deliver),
            UserAction::Rerun => status.is_complete(),
            UserAction::Delete => status.phase.has_ended() && is_editable,
        }
    }
}
