//! A Repo's next status and runs, as a pure function of what was observed.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use execbro_controller::Requeue;
use execbro_drivers::diagnostic::Diagnostic;
use execbro_drivers::runs::RunState;
use execbro_resources::{
    ConditionReason, ConditionStatus, ConditionType, Event, EventType, Repo, RepoSpec, RepoStatus, SyncStatus,
    TasksFrom,
};
use jiff::Timestamp;

use super::preflight::Schedule;
use crate::converge::{self, Step};

/// For a checkout that is unusable, and a clone that failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// A condition's status, reason and message.
type ConditionValue = (ConditionStatus, &'static str, String);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    Sync,
    Preflight,
}

pub(super) enum SyncResult {
    Failed(String),
    /// The clone or fetch succeeded.
    Fetched,
    /// The Repo's Tasks now match the Task directory at `location`, which is `BRANCH:PATH`.
    Applied {
        status: SyncStatus,
        location: String,
        directory_exists: bool,
    },
}

pub(super) enum CheckoutState {
    /// It is not cloned yet, or the Repo is being deleted.
    Missing,
    NotInspected,
    Unusable(Diagnostic),
    Unversioned {
        root: PathBuf,
    },
    Versioned {
        root: PathBuf,
        base_branch: String,
    },
}

pub(super) struct Observed {
    pub now: Timestamp,
    pub runs: BTreeMap<String, RunState>,
    pub needs_clone: bool,
    /// Set when the sync run has ended or timed out.
    pub sync_result: Option<SyncResult>,
    /// Since the previous sync of this generation.
    pub time_since_sync: Option<Duration>,
    /// The spec with its `path` resolved. It and `preflight` are `None` while `checkout` is `Missing`.
    pub usable_spec: Option<RepoSpec>,
    pub preflight: Option<Schedule>,
    pub diagnostics: Vec<Diagnostic>,
    pub checkout: CheckoutState,
}

pub(super) struct Decision {
    pub status: RepoStatus,
    pub events: Vec<Event>,
    pub steps: Vec<Step<Role>>,
    pub next: Requeue,
}

pub(super) fn format_sync_run_name(repo: &Repo) -> String {
    format!("{}-sync", repo.metadata.generation)
}

pub(super) fn get_task_source(repo: &Repo) -> Option<&TasksFrom> {
    repo.spec.tasks_from.as_ref().filter(|_| !repo.is_deleting())
}

pub(super) fn decide(repo: &Repo, observed: &Observed) -> Decision {
    let mut status = repo.status.clone();
    let source = get_task_source(repo);
    if source.is_none() {
        status.sync = None;
        status.conditions.remove(ConditionType::Synced);
    } else if status.sync.is_none() {
        // Stored before any Task is synced, so that the finalizer removes all synced Tasks.
        status.sync = Some(SyncStatus::default());
        let message = "It has not been read yet.";
        status.conditions.set(ConditionType::Synced, ConditionStatus::Unknown, "Fetching", message, observed.now);
        return Decision { status, events: Vec::new(), steps: Vec::new(), next: Requeue::After(Duration::ZERO) };
    } else if let Some(sync_result) = &observed.sync_result {
        set_synced_condition(&mut status, sync_result, observed.now);
    }
    if let Some((condition_status, reason, message)) = compute_readiness(repo, observed) {
        status.conditions.set(ConditionType::Ready, condition_status, reason, &message, observed.now);
        status.observed_generation = repo.metadata.generation;
        status.path = match &observed.checkout {
            CheckoutState::Versioned { root, .. } | CheckoutState::Unversioned { root } => Some(root.clone()),
            _ => None,
        };
        status.base_branch = match &observed.checkout {
            CheckoutState::Versioned { base_branch, .. } => Some(base_branch.clone()),
            _ => None,
        };
    }

    let interval =
        source.map(TasksFrom::interval).into_iter().chain(observed.needs_clone.then_some(RETRY_INTERVAL)).min();
    let time_since_sync = if observed.sync_result.is_some() { Some(Duration::ZERO) } else { observed.time_since_sync };
    let due_in = interval.map(|interval| time_since_sync.map_or(Duration::ZERO, |age| interval.saturating_sub(age)));
    let run_name = format_sync_run_name(repo);
    let should_sync = match observed.runs.get(&run_name) {
        Some(RunState::Ended(_)) => false,
        Some(_) => interval.is_some() && observed.sync_result.is_none(),
        None => due_in == Some(Duration::ZERO),
    };
    let preflight = observed.preflight.as_ref();
    let desired = [
        should_sync.then_some((run_name, Role::Sync)),
        preflight.and_then(|schedule| Some((schedule.desired_run.clone()?, Role::Preflight))),
    ];
    let delays = [
        due_in.filter(|_| !should_sync),
        (!status.conditions.is_true(ConditionType::Ready)).then_some(RETRY_INTERVAL),
        preflight.and_then(|schedule| schedule.reconcile_after),
    ];
    Decision {
        events: build_condition_events(&repo.status, &status, observed.now),
        steps: converge::plan_steps(desired.into_iter().flatten().collect(), &observed.runs),
        next: delays.into_iter().flatten().min().map_or(Requeue::Idle, Requeue::After),
        status,
    }
}

fn set_synced_condition(status: &mut RepoStatus, sync_result: &SyncResult, now: Timestamp) {
    let (condition_status, reason, message) = match sync_result {
        SyncResult::Fetched => return,
        SyncResult::Failed(cause) => {
            (ConditionStatus::False, "FetchFailed", format!("Nothing is changed or pruned: {cause}"))
        }
        SyncResult::Applied { status: sync, location, directory_exists } => {
            status.sync = Some(sync.clone());
            describe_applied_sync(sync, location, *directory_exists)
        }
    };
    status.conditions.set(ConditionType::Synced, condition_status, reason, &message, now);
}

fn describe_applied_sync(sync: &SyncStatus, location: &str, directory_exists: bool) -> ConditionValue {
    match sync.errors.first() {
        Some(first) => {
            (ConditionStatus::False, "FilesRefused", format!("Nothing is pruned until this is fixed: {first}"))
        }
        None if !directory_exists && sync.tasks > 0 => (
            ConditionStatus::False,
            "NoFolder",
            format!("There is no {location}, so the Tasks from before are kept; check tasksFrom."),
        ),
        None if !directory_exists => {
            (ConditionStatus::True, "NoFolder", format!("There is no {location} at {:.10}.", sync.commit))
        }
        None => (ConditionStatus::True, "Synced", format!("The Tasks are those of {location} at {:.10}.", sync.commit)),
    }
}

/// Returns the `Ready` condition, or `None` if it keeps its value.
fn compute_readiness(repo: &Repo, observed: &Observed) -> Option<ConditionValue> {
    let from_diagnostic =
        |status, diagnostic: &Diagnostic| (status, diagnostic.kind.into(), diagnostic.message.clone());
    let blocking_diagnostics = observed.diagnostics.iter().filter(|it| !it.kind.affects_only_devices());
    Some(match &observed.checkout {
        _ if repo.is_deleting() => return None,
        CheckoutState::NotInspected => return None,
        CheckoutState::Missing => describe_clone(repo, observed.sync_result.as_ref()),
        CheckoutState::Unusable(diagnostic) => from_diagnostic(ConditionStatus::False, diagnostic),
        _ if let Some(diagnostic) = Diagnostic::combine(blocking_diagnostics) => {
            from_diagnostic(ConditionStatus::False, &diagnostic)
        }
        _ if let Some(diagnostic) = observed.diagnostics.first() => from_diagnostic(ConditionStatus::True, diagnostic),
        CheckoutState::Unversioned { .. } => {
            let message = "It has no git, so Tasks work in the folder itself, one at a time.";
            (ConditionStatus::True, "PlainFolder", message.into())
        }
        CheckoutState::Versioned { .. } => {
            (ConditionStatus::True, "Found", "Tasks can start from this checkout.".into())
        }
    })
}

/// A failure is reported until a clone succeeds or the spec changes.
fn describe_clone(repo: &Repo, sync_result: Option<&SyncResult>) -> ConditionValue {
    let is_edited = repo.status.observed_generation != repo.metadata.generation;
    let (reason, message) = match (sync_result, repo.status.conditions.get(ConditionType::Ready)) {
        (Some(SyncResult::Failed(cause)), _) => {
            (ConditionReason::CloneFailed.into(), format!("It cannot be cloned: {cause}"))
        }
        (_, Some(ready)) if ready.has_reason(ConditionReason::CloneFailed) && !is_edited => {
            (ConditionReason::CloneFailed.into(), ready.message.clone())
        }
        _ => (ConditionReason::Cloning.into(), "It is being cloned.".to_owned()),
    };
    (ConditionStatus::False, reason, message)
}

/// Returns an event for each condition whose message has changed.
fn build_condition_events(before: &RepoStatus, after: &RepoStatus, now: Timestamp) -> Vec<Event> {
    let changed = after
        .conditions
        .iter()
        .filter(|new| before.conditions.get(new.r#type).is_none_or(|old| old.message != new.message));
    changed
        .map(|new| Event {
            time: now,
            r#type: if new.status == ConditionStatus::False && !new.has_reason(ConditionReason::Cloning) {
                EventType::Warning
            } else {
                EventType::Normal
            },
            reason: new.reason.clone(),
            message: new.message.clone(),
        })
        .collect()
}
