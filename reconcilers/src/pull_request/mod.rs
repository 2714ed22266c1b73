//! A PullRequest observes the forge and writes Requests to its Task. One poll serves all pull requests of a project.

mod decide;
pub(crate) mod poller;
mod reply;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_disk::failpoint;
use execbro_resources::{
    Key, Manifest, PullRequest, PullRequestSettings, PullRequestSpec, RepoSpec, RequestSpec, Task, TaskSpec, TaskStatus,
};
use jiff::Timestamp;

use self::decide::Observed;
use crate::{ReconcileContext, ReconcileKey, polling};

fn find_repo(name: &str, context: &ReconcileContext) -> Result<RepoSpec> {
    Ok(context.store.find::<RepoSpec>(name)?.map_or_default(|repo| repo.spec))
}

fn find_task(pull_request: &PullRequest, context: &ReconcileContext) -> Result<Option<Task>> {
    let task = context.store.find::<TaskSpec>(pull_request.name())?;
    Ok(task.filter(|task| task.metadata.uid == pull_request.spec.task_uid && !task.is_deleting()))
}

/// Creates or updates the PullRequest of `task`, whose latest status is `status`. It must be called before the Task is
/// recorded as complete, since a starting controller skips complete Tasks.
pub(crate) fn register_delivery(task: &Task, status: &TaskStatus, context: &ReconcileContext) -> Result<()> {
    let delivery = status.find_delivered_pull_request().zip(status.commit.clone());
    let Some((url, commit)) = delivery.filter(|_| !task.status.is_complete() && !task.is_deleting()) else {
        return Ok(());
    };
    let repo = task.spec.repo.clone();
    let spec = PullRequestSpec { task_uid: task.metadata.uid.clone(), repo, url: url.to_owned(), commit };
    let existing = context.store.find::<PullRequestSpec>(task.name())?;
    if existing.is_none_or(|it| it.spec != spec) && find_repo(&spec.repo, context)?.pull_request.is_followed() {
        context.store.apply(&Manifest::new(task.name(), &spec).map_err(anyhow::Error::msg)?)?;
        failpoint::record_side_effect(format_args!("follower registered"));
    }
    Ok(())
}

pub(crate) fn reconcile(name: &str, context: &ReconcileContext) -> Result<Requeue> {
    let key = Key::of::<PullRequestSpec>(name);
    let pull_request = context.store.find::<PullRequestSpec>(name)?;
    let Some(pull_request) = pull_request.filter(|pull_request| !pull_request.is_deleting()) else {
        context.polls.observations.lock().remove(name);
        context.polls.set_busy(&key, false);
        return Ok(Requeue::Idle);
    };
    if !pull_request.status.progress.pending_requests.is_empty() {
        let mut status = pull_request.status.clone();
        polling::create_requests(&std::mem::take(&mut status.progress.pending_requests), context)?;
        context.store.record_status(&pull_request, &status, false, Vec::new())?;
        return Ok(Requeue::Idle);
    }
    let round_request_name = pull_request.status.progress.active_round.as_ref().map(|round| &round.request_name);
    let round_request = round_request_name.map(|name| context.store.find::<RequestSpec>(name)).transpose()?.flatten();
    let Some(task) = find_task(&pull_request, context)? else {
        return context.store.delete(&key, &pull_request.metadata.uid).map(|()| Requeue::Idle);
    };
    let settings: PullRequestSettings = find_repo(&pull_request.spec.repo, context)?.pull_request;
    let poll_result = context.polls.observations.lock().get(name).cloned();
    let observed = Observed {
        task: &task,
        settings: &settings,
        round_response: round_request.map(|request| request.status),
        poll_result: poll_result.as_ref(),
        now: Timestamp::now(),
    };
    let decision = decide::decide(&pull_request, &observed);
    context.polls.set_busy(&key, decide::needs_controller(&decision.status, &observed));
    for event in &decision.events {
        tracing::info!("{key}: {}: {}", event.reason, event.message);
    }
    // Recorded first: a Request's name is in the status before the Request exists, so a crash repeats no reply.
    context.store.record_status(&pull_request, &decision.status, false, decision.events)?;
    if !decision.status.progress.pending_requests.is_empty() {
        failpoint::record_side_effect(format_args!("follower recorded {}", decision.status.reason));
    }
    context.polls.observations.lock().retain(|other, result| other != name || Some(&*result) != poll_result.as_ref());
    if let Some(notification) = decision.notification {
        notification.send_in_background(context.config());
    }
    // The Repo's settings may have changed.
    context.queue.add_to_backlog(ReconcileKey::PullRequestPolls);
    // A refused Request does not change the Task, so nothing else would report it.
    let awaits_response = observed.round_response.is_some_and(|response| response.is_pending());
    Ok(if awaits_response { Requeue::After(Duration::from_secs(1)) } else { Requeue::Idle })
}
