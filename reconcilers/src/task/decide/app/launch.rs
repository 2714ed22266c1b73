//! Runs the bridge, and the job that launches the app through it.

use std::time::Duration;

use execbro_jobs::Outcome;
use execbro_resources::{AppProgress, EventType};

use super::{AppState, MAX_CRASHES};
use crate::task::decide::DecisionBuilder;
use crate::task::decide::builder::EventReason;
use crate::task::observe::{Device, EndedRun};
use crate::task::run_name::RunKind;

/// `None` while the bridge is running or starting.
pub(super) fn reconcile_bridge(decision: &mut DecisionBuilder<'_>, app: &mut AppProgress) -> Option<AppState> {
    if let Some(ended_run) = decision.find_ended_run(&decision.get_run_name(RunKind::Bridge)) {
        decision.progress_mut().generations.bridge += 1;
        // A new bridge has no app until it has launched one.
        if let state @ AppState::Unavailable(_) = relaunch_after_exit(decision, app, ended_run) {
            return Some(state);
        }
    }
    decision.require_run(RunKind::Bridge);
    None
}

pub(super) fn reconcile_launch(decision: &mut DecisionBuilder<'_>, app: &mut AppProgress) -> AppState {
    let mut name = decision.get_run_name(RunKind::Launch);
    for device in &decision.observed.devices {
        let Device::Ready { boot, .. } = device else { return AppState::Starting };
        name = name.with_boot(*boot);
    }
    if app.completed_launch.as_deref() == Some(name.as_str()) {
        return AppState::Unchanged;
    }
    app.completed_launch = None;
    let Some(ended_run) = decision.find_ended_run(&name) else {
        decision.desired_runs.push(name);
        return AppState::Starting;
    };
    let state = match ended_run.outcome.clone() {
        Some(Outcome::Launched(screenshots)) => AppState::Running(screenshots),
        Some(Outcome::Proved(evidence)) => AppState::Proved(Box::new(evidence)),
        Some(Outcome::Rejected(error_message)) => AppState::Failed(error_message),
        Some(Outcome::PermanentFailure(cause)) => AppState::Unavailable(cause),
        Some(Outcome::CommitChanged) => AppState::CommitChanged,
        Some(Outcome::MetroTimedOut(cause)) if app.crash_count + 1 >= MAX_CRASHES => {
            decision.progress_mut().generations.metro += 1;
            super::metro::record_start_failure(decision, app, &cause);
            return relaunch(decision);
        }
        Some(Outcome::MetroTimedOut(cause)) => return relaunch_after_crash(decision, app, &cause),
        _ => return relaunch_after_exit(decision, app, ended_run),
    };
    decision.progress_mut().app_has_run |= matches!(state, AppState::Running(_) | AppState::Proved(_));
    app.completed_launch = Some(name.as_str().to_owned());
    app.crash_count = 0;
    state
}

/// A run that was killed from outside does not count as a crash.
pub(super) fn relaunch_after_exit(
    decision: &mut DecisionBuilder<'_>,
    app: &mut AppProgress,
    ended_run: &EndedRun,
) -> AppState {
    if ended_run.was_killed() {
        return relaunch(decision);
    }
    relaunch_after_crash(decision, app, &ended_run.describe_failure())
}

pub(super) fn relaunch_after_crash(decision: &mut DecisionBuilder<'_>, app: &mut AppProgress, cause: &str) -> AppState {
    app.crash_count += 1;
    if app.crash_count >= MAX_CRASHES {
        return AppState::Unavailable(format!("The app could not be launched: {cause}"));
    }
    decision.record_event(EventType::Warning, EventReason::LaunchFailed, format!("Trying again: {cause}"));
    relaunch(decision)
}

fn relaunch(decision: &mut DecisionBuilder<'_>) -> AppState {
    decision.progress_mut().generations.launch += 1;
    decision.requeue_after(Duration::ZERO);
    AppState::Starting
}
