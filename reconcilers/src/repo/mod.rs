//! A Repo's status reports whether Tasks can use it. A Repo with a `url` is cloned. A Repo with `tasksFrom` is fetched
//! at each interval, and its Tasks are synced.

mod decide;
mod observe;
pub(crate) mod preflight;
mod synced;

use std::time::Duration;

use anyhow::{Context, Result};
use execbro_controller::Requeue;
use execbro_disk::read_json;
use execbro_jobs::{Job, TASK_DIRECTORY_FILE, TaskDirectory};
use execbro_resources::{Repo, RepoSpec};

use self::decide::{Role, SyncResult, format_sync_run_name, get_task_source};
pub(crate) use self::observe::resolve_usable_spec;
use crate::{ReconcileContext, ReconcileKey, converge};

pub(crate) fn reconcile(name: &str, context: &ReconcileContext) -> Result<Requeue> {
    let Some(repo) = context.store.find::<RepoSpec>(name)? else { return Ok(Requeue::Idle) };
    let mut observed = observe::observe(&repo, context)?;
    if observed.preflight.as_ref().is_some_and(|schedule| schedule.has_new_result) {
        context.handle_changes(&[repo.key()]);
    }
    if !converge_tasks(&repo, &mut observed.sync_result, context)? {
        return Ok(Requeue::After(Duration::ZERO));
    }
    if observed.sync_result.is_some() {
        context.last_syncs.record_result(&repo, ());
    }
    let decision = decide::decide(&repo, &observed);
    context.store.record_status(&repo, &decision.status, decision.status.sync.is_some(), decision.events)?;
    let reconcile_key = ReconcileKey::Object(repo.key());
    converge::apply_steps(context, (&repo.metadata.uid, &reconcile_key), decision.steps, |run, role| {
        let job = match role {
            Role::Sync => Job::Sync(name.to_owned(), Box::new(repo.spec.clone())),
            Role::Preflight => Job::Preflight(Box::new(observed.usable_spec.clone().context("it has no checkout")?)),
        };
        job.into_process_spec(context, run, run.file_path("log"))
    })?;
    Ok(decision.next)
}

/// Writes one batch of the changes to the Repo's synced Tasks, and returns whether none is left. A `Fetched` result
/// then becomes `Applied`.
fn converge_tasks(repo: &Repo, sync_result: &mut Option<SyncResult>, context: &ReconcileContext) -> Result<bool> {
    // The finalizer is stored with `status.sync`, before any Task is synced.
    if repo.status.sync.is_none() {
        return Ok(true);
    }
    let Some(source) = get_task_source(repo) else { return synced::withdraw_all(repo.name(), context) };
    if let Some(SyncResult::Fetched) = sync_result {
        let run = context.runs.get_run(&repo.metadata.uid, &format_sync_run_name(repo));
        let directory: TaskDirectory =
            read_json(&run.file_path(TASK_DIRECTORY_FILE))?.context("the sync left no result")?;
        let directory_exists = directory.exists;
        let location = format!("{}:{}", directory.branch, source.directory().display());
        let Some(status) = synced::sync_tasks(repo, source, directory, context)? else { return Ok(false) };
        *sync_result = Some(SyncResult::Applied { status, location, directory_exists });
    }
    Ok(true)
}
