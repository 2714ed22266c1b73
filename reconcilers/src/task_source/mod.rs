//! A TaskSource writes Tasks, and Requests to them: one Task for each ticket, or for each tick of a schedule.

mod report;
mod schedule;
#[cfg(test)]
mod tests;
mod tickets;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use execbro_controller::{Change, Requeue};
use execbro_disk::failpoint;
use execbro_jobs::{Job, Outcome, TicketSync};
use execbro_resources::{
    Digest, Event, EventType, Key, Manifest, PullRequestSpec, RepoSpec, Schedule, Spec, Summary, SyncReason,
    TASK_SOURCE_LABEL, Task, TaskSource, TaskSourceSpec, TaskSourceStatus, TaskSpec,
};
use jiff::Timestamp;

use crate::polling::{self, PollRuns};
use crate::{ReconcileContext, ReconcileKey};

/// Timers stop while the machine sleeps, so the clock is read at least this often.
const MAX_TICK_DELAY: Duration = Duration::from_mins(1);
/// Kubernetes's limit for a label's value.
const MAX_NAME_LENGTH: usize = 63;

/// A Task of the source.
pub(super) struct SourceTask {
    pub task: Task,
    /// It has a PullRequest that has not reported its end.
    pub is_followed: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct TaskWrite {
    pub name: String,
    pub spec: TaskSpec,
    /// Replace the spec of the source's existing Task, which is about to be retried.
    pub is_replacement: bool,
}

#[derive(Default)]
pub(super) struct Decision {
    pub status: TaskSourceStatus,
    pub task_writes: Vec<TaskWrite>,
    /// Each with its name and uid.
    pub deleted_tasks: Vec<(String, String)>,
    pub events: Vec<Event>,
}

impl Decision {
    fn from_source(source: &TaskSource) -> Self {
        Self { status: source.status.clone(), ..Self::default() }
    }

    fn add_event(&mut self, r#type: EventType, (reason, message): (&str, String), now: Timestamp) {
        self.events.push(Event { time: now, r#type, reason: reason.to_owned(), message });
    }
}

fn is_from_source(labels: &BTreeMap<String, String>, source: &TaskSource) -> bool {
    labels.get(TASK_SOURCE_LABEL).is_some_and(|owner| owner == source.name())
}

fn list_task_summaries(source: &TaskSource, context: &ReconcileContext) -> Result<Vec<Summary>> {
    let summaries = context.store.list_summaries(TaskSpec::KIND)?;
    Ok(summaries.into_iter().filter(|summary| is_from_source(&summary.labels, source)).collect())
}

/// Returns the Tasks with `names` that exist and are from `source`.
fn load_tasks<'a>(
    names: impl Iterator<Item = &'a String>,
    source: &TaskSource,
    context: &ReconcileContext,
) -> Result<BTreeMap<String, SourceTask>> {
    let mut tasks = BTreeMap::new();
    for name in names {
        let task = context.store.find::<TaskSpec>(name)?;
        let Some(task) = task.filter(|task| !task.is_deleting() && is_from_source(&task.metadata.labels, source))
        else {
            continue;
        };
        let is_open = task.status.get_pull_request_state() == execbro_resources::PullRequestState::Open;
        let is_followed = is_open && context.store.get(&Key::of::<PullRequestSpec>(name))?.is_some();
        tasks.insert(name.clone(), SourceTask { task, is_followed });
    }
    Ok(tasks)
}

/// Tasks are written before the status. Their names are deterministic, so a repeat after a crash creates none twice.
fn apply_decision(source: &TaskSource, mut decision: Decision, context: &ReconcileContext) -> Result<()> {
    for write in &decision.task_writes {
        let mut manifest = Manifest::new(&write.name, &write.spec).map_err(anyhow::Error::msg)?;
        manifest.labels.clone_from(&source.metadata.labels);
        manifest.labels.insert(TASK_SOURCE_LABEL.into(), source.name().to_owned());
        context.store.change_object(&manifest.key, |existing| {
            let is_writable =
                existing.is_none_or(|it| write.is_replacement && is_from_source(&it.manifest.labels, source));
            Ok(if is_writable { Change::Put(manifest.clone()) } else { Change::Keep })
        })?;
        failpoint::record_side_effect(format_args!("source task written"));
    }
    for (name, uid) in &decision.deleted_tasks {
        context.store.delete(&Key::of::<TaskSpec>(name), uid)?;
    }
    decision.status.observed_generation = source.metadata.generation;
    decision.events.extend(polling::build_sync_event(
        &source.status.conditions,
        &decision.status.conditions,
        Timestamp::now(),
    ));
    for event in &decision.events {
        tracing::info!("{}: {}: {}", source.key(), event.reason, event.message);
    }
    context.store.record_status(source, &decision.status, false, decision.events)?;
    // After a crash, a ticket is recorded although its Task exists already.
    let has_new_task = !decision.task_writes.is_empty() || decision.status.tickets.len() > source.status.tickets.len();
    if has_new_task || !decision.status.progress.pending_requests.is_empty() {
        failpoint::record_side_effect(format_args!("source recorded"));
    }
    Ok(())
}

pub(crate) fn reconcile(name: &str, context: &ReconcileContext) -> Result<Requeue> {
    let key = Key::of::<TaskSourceSpec>(name);
    let Some(source) = context.store.find::<TaskSourceSpec>(name)?.filter(|source| !source.is_deleting()) else {
        context.polls.set_busy(&key, false);
        context.queue.add(ReconcileKey::Housekeeping);
        return Ok(Requeue::Idle);
    };
    if !source.status.progress.pending_requests.is_empty() {
        let mut status = source.status.clone();
        polling::create_requests(&std::mem::take(&mut status.progress.pending_requests), context)?;
        return context.store.record_status(&source, &status, false, Vec::new()).map(|()| Requeue::Idle);
    }
    let repo = context.store.find::<RepoSpec>(&source.spec.template.repo)?;
    let (reason, message) = match (source.spec.validate().and_then(|()| source.spec.parse_schedule()), repo) {
        _ if name.len() > MAX_NAME_LENGTH => {
            (SyncReason::Invalid, format!("The name has more than {MAX_NAME_LENGTH} characters."))
        }
        // kubectl does not validate all that `execbro apply` does.
        (Err(cause), _) => (SyncReason::Invalid, format!("The spec is invalid: {cause}")),
        (Ok(_), None) => (SyncReason::RepoNotFound, format!("There is no repo/{}.", source.spec.template.repo)),
        (Ok(Some(schedule)), Some(_)) => return reconcile_schedule(&source, &schedule, context),
        (Ok(None), Some(repo)) => return reconcile_tickets(&source, repo, context),
    };
    let mut decision = Decision::from_source(&source);
    decision.status.conditions.set_sync_reason(reason, &message, Timestamp::now());
    context.polls.set_busy(&key, false);
    apply_decision(&source, decision, context)?;
    stop_polls(name, context)
}

/// Also for a fleet's host that is not the coordinator.
pub(crate) fn stop_polls(name: &str, context: &ReconcileContext) -> Result<Requeue> {
    if let Some(source) = context.store.find::<TaskSourceSpec>(name)? {
        PollRuns::observe(&source.metadata.uid, context)?.converge(&ReconcileKey::Object(source.key()))?;
    }
    Ok(Requeue::Idle)
}

fn reconcile_schedule(source: &TaskSource, schedule: &Schedule, context: &ReconcileContext) -> Result<Requeue> {
    let summaries = list_task_summaries(source, context)?;
    let tasks = load_tasks(summaries.iter().map(|summary| &summary.name), source, context)?;
    let now = Timestamp::now();
    let decision = schedule::decide(source, schedule, &tasks, now);
    let next_tick = decision.status.next_schedule_time.filter(|_| !source.spec.suspend);
    context.polls.set_busy(&source.key(), next_tick.is_some());
    apply_decision(source, decision, context)?;
    stop_polls(source.name(), context)?;
    // A tick that is already due waits for a Task to end, which enqueues the source.
    let get_delay =
        |tick| Duration::try_from(now.duration_until(tick)).map_or(MAX_TICK_DELAY, |it| it.min(MAX_TICK_DELAY));
    Ok(next_tick.map(get_delay).map_or(Requeue::Idle, Requeue::After))
}

fn reconcile_tickets(
    source: &TaskSource,
    repo: execbro_resources::Repo,
    context: &ReconcileContext,
) -> Result<Requeue> {
    let mut runs = PollRuns::observe(&source.metadata.uid, context)?;
    // A result for an earlier spec is discarded.
    let run_name = format!("{}-poll", source.metadata.generation);
    let poll_result = runs.read_result(&run_name).and_then(|result| match result {
        Ok(Outcome::TicketsSynced(result)) => Some(Ok(*result)),
        Ok(_) => None,
        Err(error) => Some(Err(error)),
    });
    let admitted_names = poll_result.iter().flatten().flat_map(|result| &result.admitted).map(|it| &it.task_name);
    let task_names = source.status.tickets.iter().map(|ticket| &ticket.task).chain(admitted_names);
    let tasks = load_tasks(task_names, source, context)?;
    let now = Timestamp::now();
    let decision = tickets::decide(source, &tasks, poll_result.as_ref(), now);
    let is_settled = decision.status == source.status && decision.task_writes.is_empty();
    apply_decision(source, decision, context)?;

    let tracked_tickets = tickets::list_tracked_tickets(source, &tasks);
    let demand = tickets::get_poll_demand(source, &tracked_tickets, now);
    context.polls.set_busy(&source.key(), !is_settled || demand == tickets::PollDemand::Required);
    // The next reconcile sees the new status, and the Tasks that were just created.
    if !is_settled && poll_result.is_none() {
        return Ok(Requeue::After(Duration::ZERO));
    }
    let mut delay = None;
    if demand != tickets::PollDemand::None {
        let capacity = tickets::compute_capacity(source);
        let has_capacity_for_waiting = capacity > 0 && source.status.waiting_tickets > 0;
        let digests = Vec::from_iter(tracked_tickets.iter().map(|tracked| &tracked.report.digest));
        let trigger = Digest::from_content(&(digests, has_capacity_for_waiting, repo.metadata.generation));
        let build_job = || {
            Ok(Job::SyncTickets(Box::new(TicketSync {
                source: source.spec.clone(),
                base_branch: repo.status.base_branch.or_else(|| repo.spec.base_branch.clone()).unwrap_or_default(),
                repo: repo.spec,
                owner_id: format!("{:.12}", Digest::from_content(&source.metadata.uid)),
                capacity,
                tracked_tickets: tracked_tickets.clone(),
                skipped_tickets: source.status.skipped.clone(),
                task_names: list_task_summaries(source, context)?.into_iter().map(|summary| summary.name).collect(),
            })))
        };
        delay = runs.schedule_poll(&run_name, (trigger, source.spec.get_interval()), build_job)?;
    }
    runs.converge(&ReconcileKey::Object(source.key()))?;
    Ok(delay.map_or(Requeue::Idle, Requeue::After))
}
