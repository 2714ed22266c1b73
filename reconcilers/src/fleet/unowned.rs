//! The coordinator's reconciler for Tasks that have no host, or whose host is offline.

use std::time::Duration;

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_resources::{
    Action, ConditionStatus, ConditionType, Event, EventType, HostSpec, Phase, Reason, RequestStatus, Task, TaskState,
    TaskStatus, TerminalStatus,
};
use jiff::Timestamp;

use super::assignment::TaskRequirements;
use super::claim::AssignmentState;
use super::{GRACE_PERIOD, Member};
use crate::task::{BlockedReason, create_blocked_reason};

/// The maximum number of hosts whose unmet requirements are listed.
const MAX_LISTED_HOSTS: usize = 5;
/// A complete Task needs no capacity, so an eligible host is only slow to claim it. Its Requests are not rejected
/// before this timeout.
const CLAIM_TIMEOUT: Duration = Duration::from_mins(1);

impl Member {
    pub(super) fn reconcile_unowned_task(&self, task: &Task, assignment_state: AssignmentState) -> Result<Requeue> {
        let is_online =
            |host: &String| self.host_capabilities.lock().get(host).is_some_and(|capabilities| capabilities.is_online);
        let (action, blocker) = match assignment_state {
            AssignmentState::Assigned(host) if !is_online(&host) => {
                let wait = self.get_remaining_delay(task.name(), "release", GRACE_PERIOD).map(Requeue::After);
                return wait.map_or_else(|| self.release_task(task, &host), Ok);
            }
            AssignmentState::Assigned(_) | AssignmentState::Idle => {
                self.pending_actions.lock().remove(task.name());
                return Ok(Requeue::Idle);
            }
            AssignmentState::Blocked(blocker) => (None, blocker),
            // An immediate status write would conflict with the claim.
            AssignmentState::Ready(requirements) => (Some("explain"), self.diagnose_unclaimed_task(&requirements)),
        };
        let total_delay = if task.status.is_complete() && blocker.reason == Reason::WaitingForHost {
            CLAIM_TIMEOUT
        } else {
            GRACE_PERIOD
        };
        if let Some(remaining) = action.and_then(|action| self.get_remaining_delay(task.name(), action, total_delay)) {
            return Ok(Requeue::After(remaining.min(GRACE_PERIOD)));
        }
        self.record_blocked_status(task, blocker).map(|()| Requeue::Idle)
    }

    fn diagnose_unclaimed_task(&self, requirements: &TaskRequirements) -> BlockedReason {
        let host_capabilities = self.host_capabilities.lock();
        let unmet_requirements = host_capabilities.iter().map(|(name, capabilities)| {
            Some(format!("host/{name} {}", capabilities.find_unmet_requirement(requirements)?))
        });
        match unmet_requirements.collect::<Option<Vec<_>>>() {
            None => create_blocked_reason(
                Reason::WaitingForHost,
                "Waiting for room on a host that suits it and has no Task of its own by this name.",
            ),
            Some(messages) => create_blocked_reason(
                Reason::NoHost,
                format!("No host suits it: {}", messages[..messages.len().min(MAX_LISTED_HOSTS)].join("; ")),
            ),
        }
    }

    /// After this write, the previous host cannot obtain a permit.
    fn release_task(&self, task: &Task, host: &str) -> Result<Requeue> {
        // The watch may not have reported yet that `host` is online again.
        if self.uncached_store.find::<HostSpec>(host)?.is_some_and(|current_host| current_host.status.is_online()) {
            return Ok(Requeue::After(GRACE_PERIOD));
        }
        let mut status = TaskStatus { worktree: None, metro_port: None, devices: Vec::new(), ..task.status.clone() };
        status.placement.host = None;
        let resume_point =
            status.placement.checkpoint.as_ref().map_or("the start".into(), |it| format!("{:.10}", it.commit));
        let message = format!("host/{host} is offline, so another carries on from {resume_point}.");
        if !status.is_complete() {
            status.phase = Phase::Queued;
            status.reason = Reason::HostLost;
            status.message = message.clone();
            status.approval = None;
        }
        let event = Event { time: Timestamp::now(), r#type: EventType::Warning, reason: "HostLost".into(), message };
        self.cluster.store.record_status(task, &status, false, vec![event]).map(|()| Requeue::Idle)
    }

    /// Records why `task` is blocked, and responds to its pending Requests.
    fn record_blocked_status(&self, task: &Task, BlockedReason { reason, message }: BlockedReason) -> Result<()> {
        let mut status = task.status.clone();
        let now = Timestamp::now();
        let requests = self.list_open_requests(task);
        let can_be_cancelled = status.progress.terminal_status().is_none();
        let cancel = requests.iter().find(|request| request.spec.action == Action::Cancel && can_be_cancelled);
        status.observed_generation = task.metadata.generation;
        if cancel.is_some() {
            status.progress.state = TaskState::Done { result: TerminalStatus::cancelled() };
            status.ended_at = Some(now);
            status.attempt = status.current_attempt();
            status.conditions.set(ConditionType::Complete, ConditionStatus::True, Phase::Cancelled, "", now);
            status.apply_terminal_status();
        } else if !status.is_complete() {
            status.reason = reason;
            status.message = message.clone();
        }
        let current_reason = status.reason.to_string();
        let r#type = EventType::Normal;
        let event = Event { time: now, r#type, reason: current_reason, message: status.message.clone() };
        let events = Vec::from_iter((status.reason != task.status.reason).then_some(event));
        self.cluster.store.record_status(task, &status, false, events)?;
        for request in &requests {
            let response = match cancel.is_some_and(|cancel| cancel == request) {
                true => RequestStatus::done("cancelled"),
                false => RequestStatus::failed(format!("{} has no host yet. {message}", task.key())),
            };
            self.cluster.store.record_status(request, &response, false, Vec::new())?;
        }
        Ok(())
    }
}
