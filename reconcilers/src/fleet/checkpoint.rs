//! Schedules pushes of a Task's work: each commit, and periodically the agent's uncommitted changes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_controller::compute_retry_delay;
use execbro_drivers::git::CHECKPOINTS;
use execbro_drivers::runs::RunState;
use execbro_jobs::{self as jobs, Job, Outcome};
use execbro_resources::{Checkpoint, Review, Stage, Task, TaskStatus};
use parking_lot::Mutex;

use super::Member;
use crate::{ReconcileKey, converge};

/// By Task name.
#[derive(Default)]
pub(super) struct PushAttempts(Mutex<HashMap<String, PushAttempt>>);

struct PushAttempt {
    attempted_at: Instant,
    failure_count: u32,
    cause: Option<String>,
}

impl PushAttempts {
    pub fn remove(&self, task: &str) {
        self.0.lock().remove(task);
    }

    /// Returns the number of consecutive failed pushes and the last error.
    pub fn get_last_failure(&self, task: &str) -> Option<(u32, String)> {
        self.0.lock().get(task).and_then(|last| Some((last.failure_count, last.cause.clone()?)))
    }
}

fn format_run_name(task: &Task) -> String {
    format!("{}-checkpoint", task.status.placement.epoch)
}

pub(super) fn format_ref_prefix(task_name: &str, uid: &str) -> String {
    format!("{CHECKPOINTS}{task_name}/{uid:.8}-")
}

/// Whether the latest work has yet to pass a delivery gate. Everyone who can read the remote can fetch a checkpoint.
pub(super) fn is_behind_gate(status: &TaskStatus) -> bool {
    let progress = &status.progress;
    let has_gate = progress
        .resolved_spec
        .as_ref()
        .is_some_and(|resolved_spec| resolved_spec.task.review.contains(&Review::Delivery))
        || status.approval.as_ref().is_some_and(|approval| approval.gate == Review::Delivery);
    let is_approved =
        is_committed(status) && progress.commit.approved.is_some() && progress.commit.approved == status.commit;
    has_gate && !is_approved
}

/// Alternates between two names, so that the recorded ref is never overwritten, even by a disconnected host.
fn select_next_ref(task: &Task, last: Option<&Checkpoint>) -> String {
    let prefix = format_ref_prefix(task.name(), &task.metadata.uid);
    let name = |suffix| format!("{prefix}{}{suffix}", task.status.placement.epoch);
    if last.is_some_and(|last| last.r#ref == name('a')) { name('b') } else { name('a') }
}

impl Member {
    /// Returns the latest checkpoint of the attempt of `copy`, and the run states at the time of that read.
    pub(super) fn observe_checkpoint(&self, task: &Task, copy: &Task) -> Result<(Option<Checkpoint>, Runs)> {
        let runs = self.cluster.runs.list_run_states(&task.metadata.uid)?;
        let name = format_run_name(task);
        let mut latest = task.status.placement.checkpoint.clone();
        if let Some(RunState::Ended(exit)) = runs.get(&name) {
            let cause = match jobs::read_outcome(&self.cluster.runs.get_run(&task.metadata.uid, &name)) {
                Some(Outcome::Checkpointed(new)) => latest.replace(new).and(None),
                Some(Outcome::Done) => None,
                Some(Outcome::Failed(cause)) => Some(cause),
                Some(Outcome::Outage(outage)) => Some(outage.message),
                _ => Some(format!("it {exit}")),
            };
            let mut attempts = self.push_attempts.0.lock();
            let failure_count =
                cause.as_ref().map_or(0, |_| attempts.get(task.name()).map_or(0, |last| last.failure_count) + 1);
            attempts.insert(task.name().to_owned(), PushAttempt { attempted_at: Instant::now(), failure_count, cause });
        }
        let status = &copy.status;
        let is_reverted = is_committed(status) && status.commit.is_some() && status.commit == status.base_commit;
        Ok((latest.filter(|latest| latest.attempt == status.attempt && !is_reverted), runs))
    }

    /// Call only after `published_status` is stored. Returns the delay until the next push.
    pub(super) fn push_checkpoint(
        &self,
        task: &Task,
        (copy, published_status): (&Task, &TaskStatus),
        runs: &Runs,
    ) -> Result<Option<Duration>> {
        let uid = &task.metadata.uid;
        let name = format_run_name(task);
        let last = published_status.placement.checkpoint.as_ref();
        let due_in = {
            let mut attempts = self.push_attempts.0.lock();
            let last_attempt = attempts.entry(task.name().to_owned()).or_insert(PushAttempt {
                attempted_at: Instant::now(),
                failure_count: 0,
                cause: None,
            });
            let interval = match copy.status.progress.stage() {
                _ if is_behind_gate(&copy.status) => None,
                Stage::Agent if copy.status.progress.is_timer_running => {
                    Some(Duration::from_secs(self.local.config().fleet.checkpoint_seconds.into()))
                }
                _ if !is_committed(&copy.status)
                    || published_status.is_checkpointed()
                    || published_status.is_complete() =>
                {
                    None
                }
                _ if last_attempt.failure_count == 0 => Some(Duration::ZERO),
                _ => Some(compute_retry_delay(
                    last_attempt.failure_count,
                    Duration::from_secs(1),
                    Duration::from_mins(5),
                )),
            };
            interval.map(|interval| interval.saturating_sub(last_attempt.attempted_at.elapsed()))
        };
        let (is_desired, next) = match runs.get(&name) {
            Some(RunState::Ended(_)) => (false, Some(Duration::ZERO)),
            Some(_) => (true, None),
            None => (due_in == Some(Duration::ZERO), due_in.filter(|remaining| !remaining.is_zero())),
        };
        let steps = converge::plan_steps(Vec::from_iter(is_desired.then_some((name, ()))), runs);
        converge::apply_steps(&self.cluster, (uid, &ReconcileKey::Object(task.key())), steps, |run, ()| {
            Job::Checkpoint(Box::new(copy.clone()), select_next_ref(task, last), last.cloned()).into_process_spec(
                &*self.cluster,
                run,
                run.file_path("log"),
            )
        })?;
        if published_status.is_complete() {
            self.push_attempts.remove(task.name());
        }
        Ok(next)
    }
}

type Runs = std::collections::BTreeMap<String, RunState>;

/// Whether `status.commit` contains all of the current work.
fn is_committed(status: &TaskStatus) -> bool {
    status.progress.stage() >= Stage::Checks && status.progress.stage() != Stage::Save
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_approved_commit_of_a_gated_task_may_be_pushed() {
        for (review, stage, approved, expected) in [
            ("plan", "Agent", None, false),
            ("delivery", "Agent", None, true),
            ("delivery", "Agent", Some("new"), true),
            ("delivery", "Approval", Some("old"), true),
            ("delivery", "Done", None, true),
            ("delivery", "Deliver", Some("new"), false),
        ] {
            let plan = json!({"task": {"review": [review]}, "repo": {}, "settings": {}, "buildsOn": []});
            let fields = json!({"commit": "new", "progress": {"stage": stage, "approved": approved, "plan": plan}});
            assert_eq!(is_behind_gate(&serde_json::from_value(fields).unwrap()), expected, "{review} {stage}");
        }
    }
}
