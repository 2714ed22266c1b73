//! Gathers all that a Repo's decision depends on.

use std::time::Duration;

use anyhow::Result;
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::outage::Outage;
use execbro_drivers::runs::{Exit, Run, RunState};
use execbro_jobs::{Outcome, get_checkout_path, open_checkout, read_outcome};
use execbro_resources::{ConditionReason, ConditionType, Reason, Repo, RepoSpec};
use jiff::Timestamp;

use super::decide::{CheckoutState, Observed, SyncResult, format_sync_run_name};
use super::preflight;
use crate::ReconcileContext;

/// A fetch or clone that takes longer has hung.
const FETCH_TIMEOUT: Duration = Duration::from_mins(10);
const CLONE_TIMEOUT: Duration = Duration::from_hours(2);

/// Returns the spec with its `path` resolved, or a reason and a message.
pub(crate) fn resolve_usable_spec(repo: &Repo, home: &Home) -> Result<RepoSpec, (Reason, String)> {
    let path = get_checkout_path(&repo.spec, home);
    match (&repo.spec.url, repo.status.conditions.get(ConditionType::Ready)) {
        (None, _) => Ok(repo.spec.clone()),
        _ if path.exists() => Ok(RepoSpec { path, fetch: true, ..repo.spec.clone() }),
        (_, Some(ready)) if ready.has_reason(ConditionReason::CloneFailed) => {
            Err((Reason::RepoUnusable, ready.message.clone()))
        }
        _ => Err((Reason::Cloning, "it is being cloned".into())),
    }
}

pub(super) fn observe(repo: &Repo, context: &ReconcileContext) -> Result<Observed> {
    let runs = context.runs.list_run_states(&repo.metadata.uid)?;
    let run_name = format_sync_run_name(repo);
    let run = context.runs.get_run(&repo.metadata.uid, &run_name);
    let needs_clone =
        repo.spec.url.is_some() && !repo.is_deleting() && !get_checkout_path(&repo.spec, &context.home).exists();
    let timeout = if needs_clone { CLONE_TIMEOUT } else { FETCH_TIMEOUT };
    let sync_result = match runs.get(&run_name) {
        Some(RunState::Ended(Exit::Lost | Exit::Stopped)) => None,
        Some(RunState::Ended(exit)) => Some(read_sync_result(&run, exit)),
        Some(RunState::Alive) if run.get_age() > timeout => {
            Some(SyncResult::Failed("the remote did not answer".into()))
        }
        _ => None,
    };
    let usable_spec = resolve_usable_spec(repo, &context.home).ok().filter(|_| !repo.is_deleting());
    let preflight = usable_spec.as_ref().map(|_| preflight::update_schedule(repo, &runs, context));
    let diagnostics = preflight.as_ref().and_then(|_| context.preflights.get_diagnostics(repo));
    let checkout = match usable_spec.clone().zip(diagnostics.as_deref()) {
        Some((spec, diagnostics)) => read_checkout(spec, diagnostics, context),
        None if usable_spec.is_none() => CheckoutState::Missing,
        // Until the preflight has read the checkout, opening it here could block.
        None => CheckoutState::NotInspected,
    };
    Ok(Observed {
        now: Timestamp::now(),
        runs,
        needs_clone,
        sync_result,
        time_since_sync: context.last_syncs.get_age(repo),
        usable_spec,
        preflight,
        diagnostics: diagnostics.unwrap_or_default(),
        checkout,
    })
}

fn read_sync_result(run: &Run, exit: &Exit) -> SyncResult {
    match read_outcome(run) {
        Some(Outcome::Done) => SyncResult::Fetched,
        Some(Outcome::Failed(cause) | Outcome::Outage(Outage { message: cause, .. })) => {
            SyncResult::Failed(cause.split_whitespace().collect::<Vec<_>>().join(" "))
        }
        _ => SyncResult::Failed(format!("it {exit}")),
    }
}

fn read_checkout(spec: RepoSpec, diagnostics: &[Diagnostic], context: &ReconcileContext) -> CheckoutState {
    if let Some(diagnostic) = Diagnostic::combine(diagnostics.iter().filter(|it| !it.kind.depends_on_commit())) {
        return CheckoutState::Unusable(diagnostic);
    }
    let home = context.home.clone();
    let result = context.repository_reader.read(&expand_tilde(&spec.path), move |path| {
        anyhow::Ok(match open_checkout(&spec, spec.base_branch.as_deref(), &home)? {
            (Some(checkout), base_branch) => CheckoutState::Versioned { root: checkout.root().to_owned(), base_branch },
            (None, _) => CheckoutState::Unversioned { root: path.to_owned() },
        })
    });
    result.flatten().unwrap_or_else(|error| {
        CheckoutState::Unusable(Diagnostic::new(DiagnosticKind::Unusable, format!("{error:#}")))
    })
}
