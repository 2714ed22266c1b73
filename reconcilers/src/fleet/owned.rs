//! A Task that this host owns: its spec is written to the local copy, and the copy's status to the cluster.

use anyhow::{Result, anyhow};
use execbro_controller::{Requeue, Update};
use execbro_jobs::open_secret_store;
use execbro_resources::{
    ASSIGNMENT_ANNOTATION, Checkpoint, ConditionReason, ConditionStatus, ConditionType, DeliveryAuthorization,
    FleetAssignment, Key, Phase, Placement, Reason, Stage, Task, TaskSpec, TaskState, TaskStatus,
};
use jiff::Timestamp;

use super::Member;
use super::checkpoint::is_behind_gate;
use super::copies::{build_copy_manifest, format_local_repo_name};

/// Pushes of work that must be delivered are retried indefinitely.
const MAX_FINAL_PUSH_ATTEMPTS: u32 = 3;
const MAX_SUMMARY_BYTES: usize = 4_000;
/// An API server limits an object to about one megabyte, so earlier turns are truncated to `MAX_SUMMARY_BYTES`.
const UNTRUNCATED_TURN_COUNT: usize = 3;

fn truncate_text(text: &mut String) {
    if text.len() > MAX_SUMMARY_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_SUMMARY_BYTES).., "…");
    }
}

fn build_copy_spec(task: &Task) -> TaskSpec {
    TaskSpec { repo: format_local_repo_name(&task.spec.repo), depends_on: Vec::new(), ..task.spec.clone() }
}

impl Member {
    /// Deleting the copy stops its agent, and keeps its work on its local branch.
    pub(super) fn delete_copy(&self, name: &str) -> Result<()> {
        self.push_attempts.remove(name);
        self.sync_copy(&Key::of::<TaskSpec>(name), None)
    }

    pub(super) fn sync_owned_task(&self, task: &Task) -> Result<Requeue> {
        let copy = match self.local.store.find::<TaskSpec>(task.name())? {
            Some(copy) if !copy.is_copy_of(task) || copy.is_deleting() => {
                return self.delete_copy(task.name()).map(|()| Requeue::Idle);
            }
            None if self.is_idle(task) => return Ok(Requeue::Idle),
            Some(copy) if copy.status.attempt > 0 => copy,
            _ => {
                self.download_secrets(task)?;
                let previous_status = (task.status.attempt > 0).then(|| Box::new(task.status.clone()));
                return self
                    .write_assignment(task, FleetAssignment { previous_status, ..FleetAssignment::default() })
                    .map(|()| Requeue::Idle);
            }
        };
        // Again, since the local reconciler deletes a store that has no Task yet.
        if open_secret_store(&self.local.home, &copy).get_values().is_empty() {
            self.download_secrets(task)?;
        }
        let permit =
            FleetAssignment::from_metadata(&copy.metadata).and_then(|assignment| assignment.delivery_authorization);
        // Before the Requests, so that a retry runs the current spec.
        self.write_assignment(task, FleetAssignment { delivery_authorization: permit, ..FleetAssignment::default() })?;
        let responses = self.forward_requests(task, &copy)?;
        // Read again, so that a response is never stored before its effect.
        let Some(copy) = self.local.store.find::<TaskSpec>(task.name())? else { return Ok(Requeue::Idle) };
        let (checkpoint, runs) = self.observe_checkpoint(task, &copy)?;
        let mut published_status = self.build_published_status(task, &copy, checkpoint);
        self.update_cleanup_request(task, &copy, &published_status)?;
        self.upload_secrets(task, &copy)?;
        crate::pull_request::register_delivery(task, &published_status, &self.cluster)?;
        let renew_in = self.publish_status(task, &copy, &mut published_status)?;
        for (request, response) in responses {
            self.record_response(&request, &response)?;
        }
        let push_in = self.push_checkpoint(task, (&copy, &published_status), &runs)?;
        Ok(renew_in.into_iter().chain(push_in).min().map_or(Requeue::Idle, Requeue::After))
    }

    fn write_assignment(&self, task: &Task, assignment: FleetAssignment) -> Result<()> {
        let (builds_on, blocked_by) = self
            .resolve_dependency_checkpoints(task)?
            .map_or_else(|blocker| (Vec::new(), Some(blocker.message)), |checkpoints| (checkpoints, None));
        let assignment = FleetAssignment {
            epoch: task.status.placement.epoch,
            dependency_checkpoints: builds_on,
            blocked_by,
            ..assignment
        };
        // After an invalid edit, the last valid spec remains in effect.
        let copy_last_valid_spec = || {
            let copy = self.local.store.find::<TaskSpec>(task.name())?.ok_or_else(|| anyhow!("its spec is invalid"))?;
            build_copy_manifest(task.name(), &copy.spec, &task.metadata).map_err(anyhow::Error::msg)
        };
        let mut manifest = build_copy_manifest(task.name(), &build_copy_spec(task), &task.metadata)
            .or_else(|_| copy_last_valid_spec())?;
        manifest.annotations.insert(ASSIGNMENT_ANNOTATION.into(), serde_json::to_string(&assignment)?);
        self.sync_copy(&task.key(), Some(manifest))
    }

    fn build_published_status(&self, task: &Task, copy: &Task, checkpoint: Option<Checkpoint>) -> TaskStatus {
        let mut published_status = copy.status.clone();
        let previous_status = &task.status;
        let is_current = published_status.observed_generation == copy.metadata.generation;
        published_status.observed_generation =
            if is_current { task.metadata.generation } else { previous_status.observed_generation };
        let Placement { host, epoch, .. } = previous_status.placement.clone();
        published_status.placement = Placement { host, epoch, checkpoint, ..Placement::default() };
        for turn in published_status.turns.iter_mut().rev().skip(UNTRUNCATED_TURN_COUNT) {
            turn.agent.iter_mut().chain([&mut turn.reply]).for_each(truncate_text);
        }
        // These fields contain this machine's paths, which another host regenerates.
        let progress = &mut published_status.progress;
        progress.delivery_mode =
            progress.resolved_spec.take().map_or(progress.delivery_mode, |resolved_spec| resolved_spec.task.delivery);
        progress.workspace = None;
        progress.request_statuses = Default::default();
        progress.last_forwarded_event_at = previous_status.progress.last_forwarded_event_at;

        let failure = self.push_attempts.get_last_failure(task.name());
        let are_retries_exhausted = failure.as_ref().is_some_and(|(count, _)| *count >= MAX_FINAL_PUSH_ATTEMPTS)
            || (previous_status.is_complete() && previous_status.commit == published_status.commit);
        if published_status.is_complete() && !published_status.is_checkpointed() && is_behind_gate(&copy.status) {
            published_status
                .warnings
                .push(format!("Its last commit was not approved, so it is only on host/{}.", self.name));
        } else if published_status.is_complete() && !published_status.is_checkpointed() && are_retries_exhausted {
            published_status
                .warnings
                .push(format!("Its last commit could not be pushed for the fleet, and is only on host/{}.", self.name));
        } else if published_status.is_complete() && !published_status.is_checkpointed() {
            // Any successor of a complete Task must be able to fetch its work.
            published_status.conditions.set(
                ConditionType::Complete,
                ConditionStatus::False,
                ConditionReason::InProgress,
                "",
                published_status.ended_at.unwrap_or_default(),
            );
            published_status.phase = Phase::Finishing;
            let result = published_status.progress.terminal_status().cloned();
            published_status.progress.state = TaskState::from_stage(Stage::Report, result, None);
            published_status.reason = Reason::Checkpointing;
            published_status.message = "Pushing the work for the fleet.".into();
        }
        if let Some((_, cause)) = failure.filter(|_| published_status.reason == Reason::Checkpointing) {
            published_status.reason = Reason::CheckpointFailed;
            published_status.message = format!("The work cannot be pushed for the fleet; it is tried again.\n{cause}");
        }
        if published_status.is_complete() || published_status.is_at_delivery_gate() {
            let home = &self.local.home;
            // The report of a Task that ended on another host stays on that host until it is regenerated.
            let report = std::fs::read_to_string(home.task_report(task.name()))
                .ok()
                .filter(|_| published_status.progress.generations.stage > 0);
            published_status.placement.artifacts = match report {
                Some(_) => Some(format!("{}:{}", self.name, home.report(task.name()).display())),
                None => previous_status.placement.artifacts.clone(),
            };
            published_status.placement.report_summary =
                report.or_else(|| previous_status.placement.report_summary.clone());
            published_status.placement.report_summary.iter_mut().for_each(truncate_text);
        }
        published_status
    }

    /// Records the status with the new events. A Task that is ready to deliver gets its permit from the same write,
    /// which fails if the Task has been reassigned. Returns the delay until the permit must be renewed.
    fn publish_status(
        &self,
        task: &Task,
        copy: &Task,
        published_status: &mut TaskStatus,
    ) -> Result<Option<std::time::Duration>> {
        let mut events = self.local.store.list_events(&copy.key())?;
        events.retain(|event| Some(event.time) > published_status.progress.last_forwarded_event_at);
        published_status.progress.last_forwarded_event_at =
            events.last().map(|last| last.time).or(published_status.progress.last_forwarded_event_at);
        let now = Timestamp::now();
        let permit_duration = self.get_grace_period() / 2;
        let deliverable_commit = published_status
            .commit
            .clone()
            .filter(|_| published_status.progress.stage() == Stage::Deliver && published_status.is_checkpointed());
        let assignment = FleetAssignment::from_metadata(&copy.metadata).unwrap_or_default();
        let needs_permit =
            |commit: &String| assignment.find_delivery_authorization(Some(commit), now + permit_duration / 2).is_none();
        let commit = match deliverable_commit.clone().filter(needs_permit) {
            Some(commit) if !self.has_pending_request(task)? => commit,
            _ => {
                return self
                    .cluster
                    .store
                    .record_status(task, published_status, false, events)
                    .map(|()| deliverable_commit.map(|_| permit_duration / 4));
            }
        };
        let replaces = task.metadata.resource_version.clone();
        let finalizers = task.metadata.finalizers.clone();
        self.cluster.store.update(
            &task.key(),
            Update { expected_version: replaces, status: serde_json::to_value(&published_status)?, finalizers, events },
        )?;
        self.write_assignment(
            task,
            FleetAssignment {
                delivery_authorization: Some(DeliveryAuthorization { commit, expires_at: now + permit_duration }),
                ..FleetAssignment::default()
            },
        )?;
        Ok(Some(permit_duration / 4))
    }
}
