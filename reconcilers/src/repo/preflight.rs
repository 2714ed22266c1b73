//! Scheduling each Repo's preflight job.

use std::collections::BTreeMap;
use std::time::Duration;

use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::runs::{Exit, RunState};
use execbro_jobs::{self as jobs, Outcome};
use execbro_resources::{BackoffReason, Repo, Stage};

use crate::ReconcileContext;

pub(crate) const RUN_SUFFIX: &str = "-preflight";
/// The intervals between inspections.
const HEALTHY_INTERVAL: Duration = Duration::from_mins(5);
const FETCHING_INTERVAL: Duration = Duration::from_secs(30);
const FAILING_INTERVAL: Duration = Duration::from_secs(10);
const BLOCKING_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Schedule {
    /// The name of the run that should exist.
    pub desired_run: Option<String>,
    pub reconcile_after: Option<Duration>,
    /// Whether the diagnostics differ from the previous ones, so that the Repo's Tasks must be reconciled.
    pub has_new_result: bool,
}

/// Stores the result of a finished run, and decides when the next one starts.
pub(super) fn update_schedule(repo: &Repo, runs: &BTreeMap<String, RunState>, context: &ReconcileContext) -> Schedule {
    let run_name = format!("{}{RUN_SUFFIX}", repo.metadata.generation);
    let run = context.runs.get_run(&repo.metadata.uid, &run_name);
    let diagnostics = match runs.get(&run_name) {
        None => {
            let age = context.preflights.get_age(repo);
            let delay = age.map_or(Duration::ZERO, |age| select_interval(repo, context).saturating_sub(age));
            let desired_run = delay.is_zero().then_some(run_name);
            return Schedule {
                reconcile_after: desired_run.is_none().then_some(delay),
                desired_run,
                has_new_result: false,
            };
        }
        Some(RunState::Ended(Exit::Lost | Exit::Stopped)) => None,
        Some(RunState::Ended(Exit::TimedOut(timeout))) => {
            let message = format!("inspecting the checkout did not finish within {} s", timeout.as_secs());
            Some(vec![Diagnostic::new(DiagnosticKind::AccessTimedOut, message)])
        }
        // A job that could not run yields no diagnostics. Each Task repeats the inspection when it starts.
        Some(RunState::Ended(_)) => match jobs::read_outcome(&run) {
            Some(Outcome::Inspected(diagnostics)) => Some(diagnostics),
            _ => Some(Vec::new()),
        },
        Some(_) => return Schedule { desired_run: Some(run_name), reconcile_after: None, has_new_result: false },
    };
    let has_new_result = diagnostics.is_some() && diagnostics != context.preflights.get_diagnostics(repo);
    if let Some(diagnostics) = diagnostics {
        context.preflights.record_result(repo, diagnostics);
    }
    Schedule { desired_run: None, reconcile_after: Some(Duration::ZERO), has_new_result }
}

fn select_interval(repo: &Repo, context: &ReconcileContext) -> Duration {
    let diagnostics = context.preflights.get_diagnostics(repo).unwrap_or_default();
    let cache = context.cache.lock();
    let mut tasks = cache.tasks.values().filter(|task| task.repo == repo.name());
    let has_queued_task = tasks.clone().any(|task| task.stage == Stage::Queued);
    let is_failing = diagnostics.iter().any(|diagnostic| has_queued_task || !diagnostic.kind.affects_only_devices());
    if !is_failing {
        let has_blocked_task = tasks
            .any(|task| task.backoff.as_ref().is_some_and(|backoff| backoff.reason == BackoffReason::RepoUnusable));
        return if has_blocked_task { BLOCKING_INTERVAL } else { HEALTHY_INTERVAL };
    }
    if repo.spec.starts_tasks_from_remote() {
        FETCHING_INTERVAL
    } else if has_queued_task {
        BLOCKING_INTERVAL
    } else {
        FAILING_INTERVAL
    }
}
