//! A Task's pipeline as users see it: a list of steps. A step is done only if the status confirms it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    ConditionReason, ConditionStatus, ConditionType, Delivery, Phase, Reason, Review, Stage, TaskSpec, TaskStatus,
};

#[derive(Serialize, JsonSchema)]
pub struct PipelineStep {
    pub name: StepName,
    pub state: StepState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::VariantArray)]
pub enum StepName {
    Queue,
    #[serde(rename = "Set-up")]
    Setup,
    Plan,
    Agent,
    Checks,
    Proof,
    Review,
    Deliver,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    #[serde(rename = "ahead")]
    Pending,
    Current,
    Done,
    Skipped,
    Failed,
}

impl StepName {
    fn applies_to(self, spec: &TaskSpec) -> bool {
        match self {
            Self::Queue | Self::Setup | Self::Checks | Self::Proof => true,
            Self::Agent => spec.verify_commit.is_none() || spec.agent.is_some(),
            Self::Plan => spec.review.contains(&Review::Plan),
            Self::Review => spec.review.contains(&Review::Delivery),
            Self::Deliver => spec.delivery.is_some_and(|delivery| delivery != Delivery::Branch),
        }
    }
}

impl TaskStatus {
    /// `spec` has the Repo's defaults filled in.
    pub fn list_pipeline_steps(&self, spec: &TaskSpec) -> Vec<PipelineStep> {
        let current_step = self.find_current_step();
        let failed_step = self.find_failed_step();
        let build_step = |name: StepName| {
            let state = match () {
                () if Some(name) == failed_step => StepState::Failed,
                () if Some(name) == current_step => StepState::Current,
                () if current_step.is_some_and(|current_step| name > current_step) => StepState::Pending,
                () if self.is_step_done(name) => StepState::Done,
                () => StepState::Skipped,
            };
            PipelineStep { name, state }
        };
        let names = <StepName as strum::VariantArray>::VARIANTS.iter().copied();
        names.filter(|name| name.applies_to(spec) || Some(*name) == current_step).map(build_step).collect()
    }

    fn find_current_step(&self) -> Option<StepName> {
        Some(match self.progress.stage() {
            Stage::Queued => StepName::Queue,
            Stage::Prepare | Stage::Update => StepName::Setup,
            Stage::Agent | Stage::Approval if self.progress.agent.is_planning => StepName::Plan,
            Stage::Agent | Stage::Commit => StepName::Agent,
            Stage::Checks => StepName::Checks,
            Stage::Proof => StepName::Proof,
            Stage::Approval => StepName::Review,
            Stage::Deliver => StepName::Deliver,
            Stage::Save | Stage::Report | Stage::Done => return None,
        })
    }

    fn is_step_done(&self, name: StepName) -> bool {
        let progress = &self.progress;
        match name {
            StepName::Queue => self.started_at.is_some(),
            StepName::Setup => {
                self.conditions.is_true(ConditionType::WorkspaceReady)
                    || progress.agent.has_run
                    || progress.agent.is_finished
            }
            StepName::Plan => self.plan.is_some() && !progress.agent.is_planning,
            StepName::Agent => {
                progress.agent.is_finished
                    || self.phase == Phase::Succeeded
                    || matches!(self.find_failed_step(), Some(StepName::Checks | StepName::Proof))
            }
            StepName::Checks => self.conditions.is_true(ConditionType::ChecksPassed),
            StepName::Proof => self.conditions.is_true(ConditionType::Verified),
            StepName::Review => progress.commit.approved.is_some() && progress.commit.approved == self.commit,
            StepName::Deliver => self.conditions.is_true(ConditionType::Delivered),
        }
    }

    fn find_failed_step(&self) -> Option<StepName> {
        let has_failed = |condition_type| {
            self.conditions.get(condition_type).is_some_and(|condition| {
                condition.status == ConditionStatus::False
                    && !condition.has_reason(ConditionReason::Superseded)
                    && !condition.has_reason(ConditionReason::AlreadyFailing)
            })
        };
        (self.phase == Phase::Failed).then(|| match () {
            () if !self.is_step_done(StepName::Queue) => StepName::Queue,
            () if !self.is_step_done(StepName::Setup) => StepName::Setup,
            () if self.progress.agent.is_planning => StepName::Plan,
            () if has_failed(ConditionType::Delivered) => StepName::Deliver,
            () if has_failed(ConditionType::ChecksPassed) => StepName::Checks,
            () if matches!(self.reason, Reason::AppFailed | Reason::NotVerified) => StepName::Proof,
            () => StepName::Agent,
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn already_failing_check_is_not_the_failed_step() {
        let now = Timestamp::UNIX_EPOCH;
        let mut status =
            TaskStatus { phase: Phase::Failed, reason: Reason::AppFailed, started_at: Some(now), ..Default::default() };
        status.progress.agent.has_run = true;
        let reason = ConditionReason::AlreadyFailing;
        status.conditions.set(ConditionType::ChecksPassed, ConditionStatus::False, reason, "", now);
        assert!(status.find_failed_step() == Some(StepName::Proof));
    }
}
