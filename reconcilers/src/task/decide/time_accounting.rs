//! Maintains `status.workSeconds` and `status.timeSpent`.

use std::time::Duration;

use execbro_resources::{Phase, Stage, TaskStatus};

use super::DecisionBuilder;

/// A status in which only the time has changed is written at most this often.
const TIME_WRITE_INTERVAL: Duration = Duration::from_secs(30);

/// The keys of `status.timeSpent`.
#[derive(strum::Display)]
#[strum(serialize_all = "lowercase")]
enum TimeCategory {
    Waiting,
    Devices,
    Worktree,
    Agent,
    Commit,
    Checks,
    Proof,
    Approval,
    Delivery,
}

pub(super) fn add_work_time(decision: &mut DecisionBuilder<'_>) {
    let status = &mut decision.status;
    if status.progress.is_timer_running {
        status.work_seconds =
            round_to_milliseconds(status.work_seconds + decision.observed.unrecorded_time.as_secs_f64());
    }
}

/// Work is measured with the monotonic clock, as `workSeconds` is, and waiting with the wall clock.
pub(super) fn update_time_spent(decision: &mut DecisionBuilder<'_>) {
    let previous = &decision.task.status;
    let status = &mut decision.status;
    let now = decision.observed.now;
    let has_only_time_changed = TaskStatus { work_seconds: previous.work_seconds, ..status.clone() } == *previous;
    if has_only_time_changed && decision.observed.unrecorded_time < TIME_WRITE_INTERVAL {
        status.work_seconds = previous.work_seconds;
    }
    let was_timer_running = previous.progress.is_timer_running;
    let has_activity_changed =
        status.reason != previous.reason || status.progress.is_timer_running != was_timer_running;
    let activity_started_at = has_activity_changed.then(|| status.progress.reason_changed_at.replace(now)).flatten();
    let seconds = if was_timer_running {
        status.work_seconds - previous.work_seconds
    } else {
        activity_started_at.map_or_default(|started_at| now.duration_since(started_at).as_secs_f64())
    };
    if let Some(category) = get_time_category(previous).filter(|_| seconds > 0.0) {
        let total = status.time_spent.entry(category.to_string()).or_default();
        *total = round_to_milliseconds(*total + seconds);
    }
}

fn get_time_category(status: &TaskStatus) -> Option<TimeCategory> {
    let progress = &status.progress;
    let waits_for_app = progress.state.app().is_some() && !progress.is_timer_running;
    Some(match progress.stage() {
        _ if status.phase == Phase::Queued => TimeCategory::Waiting,
        _ if status.reason.is_device_time() => TimeCategory::Devices,
        Stage::Agent | Stage::Proof if waits_for_app => TimeCategory::Devices,
        Stage::Queued | Stage::Prepare | Stage::Update => TimeCategory::Worktree,
        Stage::Agent => TimeCategory::Agent,
        Stage::Commit => TimeCategory::Commit,
        Stage::Checks => TimeCategory::Checks,
        Stage::Proof => TimeCategory::Proof,
        Stage::Approval => TimeCategory::Approval,
        Stage::Deliver => TimeCategory::Delivery,
        Stage::Save | Stage::Report | Stage::Done => return None,
    })
}

fn round_to_milliseconds(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}
