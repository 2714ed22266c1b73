//! Runs Metro. If it does not start, the change is at fault unless Metro also fails on the base commit.

use execbro_jobs::Outcome;
use execbro_resources::{AppProgress, EventType, MetroFailure, Stage};

use super::{AppState, MAX_CRASHES, has_metro};
use crate::task::decide::DecisionBuilder;
use crate::task::decide::builder::EventReason;
use crate::task::run_name::RunKind;

/// `None` while Metro is running or starting, and for an app that has no Metro.
pub(super) fn reconcile_metro(decision: &mut DecisionBuilder<'_>, app: &mut AppProgress) -> Option<AppState> {
    if !has_metro(decision) {
        return None;
    }
    if let Some(state) = reconcile_start_failure(decision, app) {
        return Some(state);
    }
    if let Some(ended_run) = decision.find_ended_run(&decision.get_run_name(RunKind::Metro)) {
        decision.progress_mut().generations.metro += 1;
        if decision.observed.port_is_taken {
            app.excluded_ports.extend(decision.status.metro_port);
            return Some(AppState::Waiting);
        }
        let message = format!("Metro {}, and is started again on the same port.", ended_run.exit);
        decision.record_event(EventType::Warning, EventReason::MetroDied, message);
        app.crash_count += u32::from(!ended_run.was_killed());
        if app.crash_count >= MAX_CRASHES {
            record_start_failure(decision, app, &ended_run.describe_failure());
            return reconcile_start_failure(decision, app);
        }
    }
    decision.require_run(RunKind::Metro);
    None
}

/// Applies to the current generation of Metro, which must not have started.
pub(super) fn record_start_failure(decision: &DecisionBuilder<'_>, app: &mut AppProgress, cause: &str) {
    app.crash_count = 0;
    app.metro_failure = Some(MetroFailure {
        metro_index: decision.status.progress.generations.metro,
        cause: format!("Metro does not start: {cause}"),
        is_reported: false,
    });
}

/// `None` if Metro should run. After a failure it stays stopped until the next `provision` or the next stage.
fn reconcile_start_failure(decision: &mut DecisionBuilder<'_>, app: &mut AppProgress) -> Option<AppState> {
    let progress = &decision.status.progress;
    app.metro_failure.take_if(|failure| {
        failure.metro_index != progress.generations.metro || (failure.is_reported && decision.has_pending_request())
    });
    let failure = app.metro_failure.as_mut()?;
    if failure.is_reported {
        return Some(AppState::Unchanged);
    }
    if progress.stage() == Stage::Agent && !progress.agent.has_run && !decision.has_stage_run() {
        return Some(AppState::Unavailable(failure.cause.clone()));
    }
    if !progress.app_has_run && !app.metro_starts_on_base {
        let Some(base_run) = decision.find_ended_run(&decision.get_run_name(RunKind::BaseMetro)) else {
            decision.require_run(RunKind::BaseMetro);
            return Some(AppState::Starting);
        };
        match base_run.outcome {
            Some(Outcome::PermanentFailure(_)) => {
                return Some(AppState::Unavailable(format!("{}\nIt fails on the base commit too.", failure.cause)));
            }
            Some(Outcome::Done) => app.metro_starts_on_base = true,
            // The base could not be tested, so the change remains the presumed cause.
            _ => {}
        }
    }
    failure.is_reported = true;
    Some(AppState::Failed(failure.cause.clone()))
}
