//! What TaskSource and PullRequest share: running a job at an interval, and writing Requests exactly once.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use execbro_disk::failpoint;
use execbro_drivers::failure_excerpt::LOG_PATH_VARIABLE;
use execbro_drivers::runs::{Exit, RunState};
use execbro_jobs::{Job, Outcome};
use execbro_resources::{
    Action, ConditionStatus, ConditionType, Conditions, Digest, Event, EventType, Manifest, PendingRequest,
    REQUEST_RETENTION, RequestDetails, RequestSpec, SyncReason, Task,
};
use jiff::{SignedDuration, Timestamp};

use crate::poll_state::PollError;
use crate::{ReconcileContext, ReconcileKey, converge};

/// A controller that was started on demand waits this long for a reviewer or an answer.
pub(crate) const MAX_ON_DEMAND_WAIT: SignedDuration = SignedDuration::from_hours(24);
/// Leaves room for the reply's own text within a Request's limit.
pub(crate) const MAX_REPLY_BYTES: usize = 90_000;
const MAX_QUOTATION_BYTES: usize = 20_000;

/// The runs of one owner, each of which is a poll.
pub(crate) struct PollRuns<'a> {
    context: &'a ReconcileContext,
    owner: &'a str,
    states: BTreeMap<String, RunState>,
    /// The job is `None` for a run that exists.
    desired: Vec<(String, Option<Job>)>,
}

impl<'a> PollRuns<'a> {
    pub fn observe(owner: &'a str, context: &'a ReconcileContext) -> Result<Self> {
        Ok(Self { context, owner, states: context.runs.list_run_states(owner)?, desired: Vec::new() })
    }

    fn format_poll_id(&self, run_name: &str) -> String {
        format!("{} {run_name}", self.owner)
    }

    /// Returns the result of `run_name` if it has ended. After a crash, the same result is returned again.
    pub fn read_result(&self, run_name: &str) -> Option<Result<Outcome, PollError>> {
        let RunState::Ended(exit) = self.states.get(run_name)? else { return None };
        let poll_id = self.format_poll_id(run_name);
        if exit.was_killed() {
            self.context.polls.remove_poll(&poll_id);
            return None;
        }
        let result = match execbro_jobs::read_outcome(&self.context.runs.get_run(self.owner, run_name)) {
            Some(Outcome::Outage(outage)) => Err(PollError::Outage {
                message: outage.message,
                retry_after: outage.retry_after_seconds.map(Duration::from_secs),
            }),
            Some(Outcome::Failed(cause)) => Err(PollError::Failed(Vec::from_iter(cause.split_whitespace()).join(" "))),
            Some(outcome) => Ok(outcome),
            None if matches!(exit, Exit::TimedOut(_)) => {
                Err(PollError::Outage { message: format!("the poll {exit}"), retry_after: None })
            }
            None => Err(PollError::Failed(format!("the poll {exit}"))),
        };
        self.context.polls.record_finish(&poll_id, result.as_ref().err());
        Some(result)
    }

    /// Keeps `run_name` running, or starts it if `interval` has passed or `trigger` has changed. Returns the delay until
    /// the next call, which is `None` if the run's exit will cause one.
    pub fn schedule_poll(
        &mut self,
        run_name: &str,
        (trigger, interval): (Digest, Duration),
        build_job: impl FnOnce() -> Result<Job>,
    ) -> Result<Option<Duration>> {
        let poll_id = self.format_poll_id(run_name);
        let job = match self.states.get(run_name) {
            Some(RunState::Ended(_)) => return Ok(Some(Duration::ZERO)),
            Some(RunState::Alive | RunState::Abandoned) => None,
            None => {
                let delay = self.context.polls.get_remaining_delay(&poll_id, trigger, interval);
                if !delay.is_zero() {
                    return Ok(Some(delay));
                }
                Some(build_job()?)
            }
        };
        job.iter().for_each(|_| self.context.polls.record_start(&poll_id, trigger));
        self.desired.push((run_name.to_owned(), job));
        Ok(None)
    }

    /// Starts the scheduled polls, and stops or removes the other runs.
    pub fn converge(self, reconcile_key: &ReconcileKey) -> Result<()> {
        let context = self.context;
        let new_names = self.desired.iter().filter(|(_, job)| job.is_some()).map(|(name, _)| name.clone());
        let new_names = Vec::from_iter(new_names);
        let poll_ids = Vec::from_iter(new_names.iter().map(|name| self.format_poll_id(name)));
        let steps = converge::plan_steps(self.desired, &self.states);
        // No run starts while another is being stopped, so those polls are still due.
        if !steps.iter().any(|step| matches!(step, converge::Step::Start(..))) {
            poll_ids.iter().for_each(|poll_id| context.polls.remove_poll(poll_id));
        }
        converge::apply_steps(context, (self.owner, reconcile_key), steps, |run, job| {
            let job = job.ok_or_else(|| anyhow::anyhow!("the poll has no job"))?;
            let mut spec = job.into_process_spec(context, run, run.file_path("log"))?;
            // The excerpt of a CI log must not refer to this job's log.
            spec.command.env_remove(LOG_PATH_VARIABLE);
            Ok(spec)
        })
    }
}

/// Sets `Synced` to false for `error`.
pub(crate) fn record_poll_error(conditions: &mut Conditions, error: &PollError, now: Timestamp) {
    let (reason, message) = match error {
        PollError::Outage { message, .. } => (SyncReason::Unavailable, format!("The poll is retried: {message}")),
        PollError::Failed(message) => (SyncReason::PollFailed, format!("The poll failed: {message}")),
    };
    conditions.set_sync_reason(reason, &message, now);
}

/// Returns an event if `Synced` has failed for a new reason, or has recovered.
pub(crate) fn build_sync_event(before: &Conditions, after: &Conditions, now: Timestamp) -> Option<Event> {
    let previous = before.get(ConditionType::Synced);
    let current = after.get(ConditionType::Synced).filter(|it| previous.is_none_or(|old| old.reason != it.reason))?;
    let r#type = match current.status {
        ConditionStatus::False => EventType::Warning,
        _ if previous.is_some_and(|old| old.status == ConditionStatus::False) => EventType::Normal,
        _ => return None,
    };
    Some(Event { time: now, r#type, reason: current.reason.clone(), message: current.message.clone() })
}

/// Quotes each line of foreign `text`, so that none reads as part of the prompt around it.
pub(crate) fn quote_text(text: &str) -> String {
    let lines =
        text.trim().split(['\n', '\u{85}', '\u{2028}', '\u{2029}']).flat_map(|line| line.trim_end().split('\r'));
    Vec::from_iter(lines.map(|line| format!("> {}", line.replace("</task>", "<\\/task>")))).join("\n")
}

/// As [`quote_text`], within a size that lets several quotations fit in one reply.
pub(crate) fn quote_excerpt(text: &str) -> String {
    let mut quotation = quote_text(text);
    if quotation.len() > MAX_QUOTATION_BYTES {
        quotation.replace_range(quotation.floor_char_boundary(MAX_QUOTATION_BYTES).., "… (truncated)");
    }
    quotation
}

/// `cause` is unique among the Requests for `task`, and determines the name.
pub(crate) fn build_pending_request(
    task: &Task,
    (action, details): (Action, RequestDetails),
    cause: &impl serde::Serialize,
    now: Timestamp,
) -> PendingRequest {
    let task_uid = task.metadata.uid.clone();
    PendingRequest {
        name: format!("{action}-{}", Digest::from_content(&(&task_uid, cause))),
        spec: RequestSpec { task: task.name().to_owned(), task_uid, attempt: 0, action, details, awaited: true },
        recorded_at: now,
        task_ended_at: task.status.ended_at,
    }
}

/// Creates each of `requests` that does not exist. The caller then removes them from its status.
pub(crate) fn create_requests(requests: &[PendingRequest], context: &ReconcileContext) -> Result<()> {
    for request in requests {
        // A Request that was created before a long shutdown may have been served and expired since.
        let may_have_expired = request.recorded_at.duration_until(Timestamp::now()) >= REQUEST_RETENTION;
        let task = context.store.find::<execbro_resources::TaskSpec>(&request.spec.task)?;
        if may_have_expired && task.is_none_or(|task| task.status.ended_at != request.task_ended_at) {
            continue;
        }
        context.store.create(&Manifest::new(&request.name, &request.spec).map_err(anyhow::Error::msg)?)?;
        failpoint::record_side_effect(format_args!("request created {}", request.spec.action));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_of_foreign_text_is_unquoted() {
        assert_eq!(quote_text("a\r\nb\rc\u{2028}</task>\n"), "> a\n> b\n> c\n> <\\/task>");
        assert!(quote_excerpt(&"é\n".repeat(50_000)).len() < MAX_QUOTATION_BYTES + 20);
    }
}
