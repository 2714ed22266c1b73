//! Claims unassigned Tasks.

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_resources::{
    Checkpoint, Event, EventType, Phase, Reason, RepoSpec, Resolution, SYNCED_FROM_LABEL, Spec, Stage, Task, TaskSpec,
};
use jiff::Timestamp;

use super::Member;
use super::assignment::{TaskAssignment, TaskRequirements, assign_tasks};
use crate::ReconcileKey;
use crate::task::{BlockedReason, create_blocked_reason, find_dependencies, report_missing_work};

/// The state of a Task's assignment to a host.
pub(super) enum AssignmentState {
    Assigned(String),
    /// The Task is complete and has no pending Request.
    Idle,
    Blocked(BlockedReason),
    Ready(TaskRequirements),
}

/// Whether `task` counts towards its host's capacity.
fn consumes_capacity(task: &Task) -> bool {
    let status = &task.status;
    let waits_for_user = task.spec.suspend || status.reason == Reason::DependencyConflict;
    status.progress.stage() < Stage::Approval && status.devices.is_empty() && !waits_for_user
}

impl Member {
    pub(super) fn is_idle(&self, task: &Task) -> bool {
        task.status.is_complete() && self.cluster.cache.lock().list_requests(task.name()).is_empty()
    }

    pub(super) fn get_assignment_state(&self, task: &Task) -> Result<AssignmentState> {
        if self.is_idle(task) {
            return Ok(AssignmentState::Idle);
        }
        if let Some(host) = &task.status.placement.host {
            return Ok(AssignmentState::Assigned(host.clone()));
        }
        let blocked = |reason, message: String| Ok(AssignmentState::Blocked(create_blocked_reason(reason, message)));
        let name = &task.spec.repo;
        if let Err(cause) = task.spec.validate() {
            return blocked(Reason::Invalid, cause);
        }
        let Some(repo) = self.cluster.store.find::<RepoSpec>(name)? else {
            return blocked(
                Reason::RepoNotFound,
                format!("repo/{name} does not exist. Apply it, and this task starts by itself."),
            );
        };
        if let Some(validation_error) = super::copies::find_validation_error(&repo) {
            return blocked(Reason::RepoUnusable, format!("repo/{name}: {validation_error}"));
        }
        if task.metadata.labels.contains_key(SYNCED_FROM_LABEL)
            && let Err(violation) = task.spec.validate_synced_permissions(&repo.spec)
        {
            return blocked(Reason::NotAllowed, format!("repo/{name}: {violation}"));
        }
        if task.spec.suspend && !task.status.is_complete() {
            return blocked(
                Reason::Suspended,
                format!("Suspended; `execbro resume {}` continues the task.", task.name()),
            );
        }
        Ok(self.resolve_dependency_checkpoints(task)?.map_or_else(AssignmentState::Blocked, |_| {
            AssignmentState::Ready(TaskRequirements::from_spec(task.spec.with_defaults(&repo.spec)))
        }))
    }

    /// Returns the checkpoints of the dependencies of `task` in the same repository.
    pub(super) fn resolve_dependency_checkpoints(&self, task: &Task) -> Result<Result<Vec<Checkpoint>, BlockedReason>> {
        // The checkpoint of a started Task already contains its dependencies.
        if task.spec.depends_on.is_empty() || (task.status.placement.checkpoint.is_some() && !task.status.is_complete())
        {
            return Ok(Ok(Vec::new()));
        }
        if let Err(blocker) = find_dependencies(task, &self.cluster)? {
            return Ok(Err(blocker));
        }
        let get_repo_url =
            |task: &Task| anyhow::Ok(self.cluster.store.find::<RepoSpec>(&task.spec.repo)?.and_then(|it| it.spec.url));
        let mut checkpoints = Vec::new();
        for name in &task.spec.depends_on {
            if let Some(other) = self.cluster.store.find::<TaskSpec>(name)?
                && get_repo_url(&other)? == get_repo_url(task)?
            {
                if other.status.resolution == Some(Resolution::Changed) && !other.status.is_checkpointed() {
                    return Ok(Err(report_missing_work(name, "whose last commit is only on its host")));
                }
                checkpoints.extend(other.status.placement.checkpoint);
            }
        }
        Ok(Ok(checkpoints))
    }

    pub(super) fn update_assignment(&self, name: &str, task: Option<(&Task, &AssignmentState)>) {
        let assignment = match task {
            Some((task, AssignmentState::Assigned(host))) if consumes_capacity(task) => {
                Some(TaskAssignment::Assigned(host.clone()))
            }
            Some((task, AssignmentState::Ready(requirements))) => Some(TaskAssignment::Pending {
                requirements: requirements.clone(),
                priority: task.spec.priority,
                created: task.metadata.creation_timestamp.unwrap_or_default(),
                needs_capacity: !task.status.is_complete(),
            }),
            _ => None,
        };
        let previous = match assignment.clone() {
            Some(assignment) => self.assignments.lock().insert(name.to_owned(), assignment),
            None => self.assignments.lock().remove(name),
        };
        if previous != assignment {
            self.cluster.queue.add_to_backlog(ReconcileKey::Allocator);
        }
    }

    /// Claims a Task assigned to this host immediately, and one that another host has not claimed after `GRACE_PERIOD`.
    pub(super) fn claim_next_task(&self) -> Result<Requeue> {
        let (assigned_locally, claimable) = {
            let assignments = self.assignments.lock();
            let host_capabilities = self.host_capabilities.lock();
            let list_local_assignments = |hosts: Vec<_>| {
                let assigned = assign_tasks(&assignments, &hosts).into_iter().filter(|(_, host)| **host == self.name);
                Vec::from_iter(assigned.map(|(task, _)| task.clone()))
            };
            (
                list_local_assignments(host_capabilities.iter().collect()),
                list_local_assignments(host_capabilities.get_key_value(&self.name).into_iter().collect()),
            )
        };
        let mut unclaimed_since = self.unclaimed_since.lock();
        unclaimed_since.retain(|name, _| claimable.contains(name));
        let mut get_remaining_grace = |name: &String| {
            super::GRACE_PERIOD
                .saturating_sub(unclaimed_since.entry(name.clone()).or_insert_with(std::time::Instant::now).elapsed())
        };
        let earliest =
            claimable.iter().map(|name| (get_remaining_grace(name), name)).min_by_key(|(remaining, _)| *remaining);
        let name = match (assigned_locally.first(), earliest) {
            (Some(name), _) => name,
            (None, Some((remaining, name))) if remaining.is_zero() => name,
            (None, earliest) => return Ok(earliest.map_or(Requeue::Idle, |(remaining, _)| Requeue::After(remaining))),
        };
        self.claim_task(name).map(|()| Requeue::After(std::time::Duration::ZERO))
    }

    fn claim_task(&self, name: &String) -> Result<()> {
        let task = self.cluster.store.find::<TaskSpec>(name)?.filter(|task| !task.is_deleting());
        let is_name_available = self
            .local
            .store
            .find::<TaskSpec>(name)?
            .is_none_or(|local_task| self.is_copy(&local_task.key(), &local_task.metadata));
        let Some(task) = task.filter(|task| {
            is_name_available && matches!(self.get_assignment_state(task), Ok(AssignmentState::Ready(_)))
        }) else {
            // The Task's reconcile restores the assignment when the Task changes.
            self.assignments.lock().remove(name);
            return Ok(());
        };
        let mut status = task.status.clone();
        let message = format!("host/{} has it.", self.name);
        status.placement.host = Some(self.name.clone());
        status.placement.epoch += 1;
        if !status.is_complete() {
            status.phase = Phase::Queued;
            status.reason = Reason::Claimed;
            status.message = message.clone();
        }
        let event = Event { time: Timestamp::now(), r#type: EventType::Normal, reason: "Claimed".into(), message };
        self.cluster.store.record_status(&task, &status, false, vec![event])?;
        self.cluster.queue.add(ReconcileKey::Object(task.key()));
        let assigned = AssignmentState::Assigned(self.name.clone());
        self.update_assignment(name, Some((&Task { status, ..task }, &assigned)));
        Ok(())
    }
}
