//! The inputs and the accumulated outputs of one decision. It has accessors only; the rules are in the other modules.

use std::fmt::Display;
use std::time::Duration;

use execbro_controller::Requeue;
use execbro_resources::{
    Action, AppProgress, ConditionStatus, ConditionType, Delivery, Event, EventType, FleetAssignment, OperationSpec,
    Progress, RequestStatus, Stage, Task, TaskSettings, TaskSpec, TaskState, TaskStatus, Warning,
};

use crate::task::observe::{EndedRun, Observed};
use crate::task::run_name::{RunKind, RunName};

/// How often a working Task is reconciled without an event, to read its agent's output and check its deadlines.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The reason of an event that is not a change of `status.reason`.
#[derive(Debug, Clone, Copy, strum::Display)]
pub(super) enum EventReason {
    Approved,
    Conflict,
    FinishRequested,
    LaunchFailed,
    MetroDied,
    NewBranch,
    NoDevice,
    Replied,
    Retried,
    RunLost,
    Warning,
}

pub(super) struct DecisionBuilder<'a> {
    /// With the status from before this decision.
    pub task: &'a Task,
    pub observed: &'a Observed,
    pub status: TaskStatus,
    pub events: Vec<Event>,
    pub desired_runs: Vec<RunName>,
    pub new_operations: Vec<(String, OperationSpec)>,
    pub requeue: Requeue,
}

impl<'a> DecisionBuilder<'a> {
    pub fn new(task: &'a Task, observed: &'a Observed) -> Self {
        Self {
            task,
            observed,
            status: task.status.clone(),
            events: Vec::new(),
            desired_runs: Vec::new(),
            new_operations: Vec::new(),
            requeue: Requeue::Idle,
        }
    }

    /// A stage states all that it needs each time that it is evaluated.
    pub fn clear_desired_state(&mut self) {
        self.desired_runs.clear();
        self.new_operations.clear();
        self.requeue = Requeue::Idle;
        self.status.progress.is_timer_running = false;
        self.status.progress.requirements.worker_slot = false;
    }

    pub fn progress_mut(&mut self) -> &mut Progress {
        &mut self.status.progress
    }

    pub fn get_stage(&self) -> Stage {
        self.status.progress.stage()
    }

    pub fn get_settings(&self) -> TaskSettings {
        self.status.progress.resolved_spec.as_ref().map_or_default(|spec| spec.settings.clone())
    }

    /// Returns the frozen spec, or the current one if the Task has not started.
    pub fn get_spec(&self) -> &TaskSpec {
        self.status.progress.resolved_spec.as_ref().map_or(&self.task.spec, |spec| &spec.task)
    }

    pub fn get_delivery(&self) -> Delivery {
        self.get_spec().delivery.unwrap_or(Delivery::Branch)
    }

    pub fn get_fleet_assignment(&self) -> Option<FleetAssignment> {
        FleetAssignment::from_metadata(&self.task.metadata)
    }

    /// Returns the previous value. Only an active Task has an app.
    pub fn replace_app(&mut self, new_app: Option<AppProgress>) -> Option<AppProgress> {
        let TaskState::Active { app, .. } = &mut self.status.progress.state else { return None };
        std::mem::replace(app, new_app)
    }

    /// Requests that the app run on devices, unless that is requested already.
    pub fn request_app(&mut self) {
        if let TaskState::Active { app, .. } = &mut self.status.progress.state {
            app.get_or_insert_default();
        }
    }

    pub fn get_run_name(&self, kind: RunKind) -> RunName {
        RunName::new(&self.status, kind)
    }

    pub fn has_run(&self, name: &RunName) -> bool {
        self.observed.runs.contains_key(name.as_str())
    }

    pub fn find_ended_run(&self, name: &RunName) -> Option<&'a EndedRun> {
        self.observed.ended_runs.get(name.as_str())
    }

    pub fn has_stage_run(&self) -> bool {
        self.has_run(&RunName::for_stage(&self.status))
    }

    pub fn require_run(&mut self, kind: RunKind) {
        self.desired_runs.push(self.get_run_name(kind));
    }

    pub fn require_stage_run(&mut self) {
        self.require_run(RunKind::Stage(self.get_stage()));
    }

    /// Renames the stage's run, so that the existing process is stopped and the next one is new.
    pub fn discard_stage_run(&mut self) {
        if !self.has_stage_run() {
            return;
        }
        let progress = &mut self.status.progress;
        progress.generations.stage += 1;
        if progress.stage() == Stage::Agent {
            progress.agent.has_run = true;
            progress.session.is_open = self.status.session_id.is_some();
        }
    }

    /// Keeps the shortest of the requested delays.
    pub fn requeue_after(&mut self, delay: Duration) {
        self.requeue = match self.requeue {
            Requeue::After(previous_delay) => Requeue::After(previous_delay.min(delay)),
            Requeue::Idle => Requeue::After(delay),
        };
    }

    pub fn set_condition(
        &mut self,
        r#type: ConditionType,
        status: ConditionStatus,
        reason: impl Display,
        message: &str,
    ) {
        self.status.conditions.set(r#type, status, reason, message, self.observed.now);
    }

    pub fn record_event(&mut self, r#type: EventType, reason: impl Display, message: impl Into<String>) {
        self.events.push(Event {
            time: self.observed.now,
            r#type,
            reason: reason.to_string(),
            message: message.into(),
        });
    }

    /// Does nothing if the status already has `warning`.
    pub fn add_warning(&mut self, warning: Warning<'_>) {
        if !self.status.has_warning(warning) {
            self.status.warnings.push(warning.to_string());
            self.record_event(EventType::Warning, EventReason::Warning, warning.to_string());
        }
    }

    pub fn add_job_warnings(&mut self, messages: &[String]) {
        messages.iter().for_each(|message| self.add_warning(Warning::Message(message)));
    }

    /// Responds to every pending Request for one of `actions`.
    pub fn respond_to_pending(&mut self, actions: &[Action], response: &RequestStatus) {
        for request in self.observed.requests.iter().filter(|request| actions.contains(&request.spec.action)) {
            let recorded = self.status.progress.request_statuses.get_mut(request.name());
            if let Some(pending) = recorded.filter(|recorded| recorded.is_pending()) {
                pending.clone_from(response);
            }
        }
    }

    pub fn respond_to_provision_requests(&mut self, response: &RequestStatus) {
        self.respond_to_pending(&[Action::Provision, Action::Rebuild], response);
    }

    pub fn has_pending_request(&self) -> bool {
        self.status.progress.request_statuses.values().any(RequestStatus::is_pending)
    }
}
