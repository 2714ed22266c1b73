//! Runs one poll for the open pull requests of each project, and hands each result to its PullRequest.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_drivers::compute_fingerprint;
use execbro_jobs::{Job, Outcome, PullRequestPoll};
use execbro_resources::{Digest, PullRequest, PullRequestSpec};
use jiff::Timestamp;

use super::decide::{build_query, compute_poll_trigger};
use super::{find_repo, find_task};
use crate::poll_state::PULL_REQUEST_RUN_OWNER;
use crate::polling::PollRuns;
use crate::{ReconcileContext, ReconcileKey};

/// Identifies the Repo and the project, which is the URL without `/pull/N` or `/merge_requests/N`.
fn format_run_name(spec: &PullRequestSpec) -> String {
    format!("{}-poll", compute_fingerprint([&spec.repo, spec.url.rsplitn(3, '/').last().unwrap_or_default()]))
}

pub(crate) fn reconcile(context: &ReconcileContext) -> Result<Requeue> {
    let mut groups = BTreeMap::<String, Vec<Arc<PullRequest>>>::new();
    for pull_request in context.cache.lock().pull_requests.values().filter(|it| !it.has_ended()) {
        groups.entry(format_run_name(&pull_request.spec)).or_default().push(pull_request.clone());
    }
    let mut runs = PollRuns::observe(PULL_REQUEST_RUN_OWNER, context)?;
    let mut delays = Vec::new();
    for (run_name, pull_requests) in &groups {
        let results = match runs.read_result(run_name) {
            Some(Ok(Outcome::PullRequestsPolled(observations))) => {
                Vec::from_iter(observations.into_iter().map(|observation| (observation.name.clone(), Ok(observation))))
            }
            Some(Err(error)) => pull_requests.iter().map(|it| (it.name().to_owned(), Err(error.clone()))).collect(),
            Some(Ok(_)) | None => Vec::new(),
        };
        for (name, result) in results {
            context.polls.observations.lock().insert(name.clone(), result);
            context.queue.add(ReconcileKey::for_object::<PullRequestSpec>(&name));
        }
        let repo = find_repo(&pull_requests[0].spec.repo, context)?;
        let settings = &repo.pull_request;
        if !settings.is_followed() {
            continue;
        }
        let triggers = Vec::from_iter(pull_requests.iter().map(|pull_request| compute_poll_trigger(pull_request)));
        let trigger = Digest::from_content(&(triggers, settings, &repo.env_file));
        let build_job = || {
            let mut queries = Vec::new();
            for pull_request in pull_requests {
                let task = find_task(pull_request, context)?;
                queries.push(build_query(pull_request, task.as_ref(), settings, Timestamp::now()));
            }
            Ok(Job::PollPullRequests(PullRequestPoll { env_file: repo.env_file.clone(), queries }))
        };
        delays.extend(runs.schedule_poll(run_name, (trigger, settings.get_interval()), build_job)?);
    }
    runs.converge(&ReconcileKey::PullRequestPolls)?;
    Ok(delays.into_iter().min().map_or(Requeue::Idle, Requeue::After))
}

/// For a fleet's host that is not the coordinator.
pub(crate) fn stop_polls(context: &ReconcileContext) -> Result<Requeue> {
    context.polls.observations.lock().clear();
    PollRuns::observe(PULL_REQUEST_RUN_OWNER, context)?
        .converge(&ReconcileKey::PullRequestPolls)
        .map(|()| Requeue::Idle)
}
