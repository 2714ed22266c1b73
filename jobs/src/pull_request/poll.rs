//! Reads the pull requests of one project, and answers their review threads. Only the text of users with write access
//! leaves this job.

use std::path::PathBuf;

use anyhow::{Context, Result};
use execbro_disk::{Home, expand_tilde, failpoint};
use execbro_drivers::api::ResponseCache;
use execbro_drivers::compute_fingerprint;
use execbro_drivers::forge::{
    Check, CheckState, Comment, ForgeApi, Lifecycle, ProjectItemUrl, PullRequestSummary, ReviewThread,
};
use execbro_drivers::outage::Outage;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::Environment;
use execbro_resources::{Digest, Inspection};
use serde::{Deserialize, Serialize};

use crate::Outcome;

/// The failures after these are listed by name and link.
const MAX_LOG_COUNT: usize = 5;
const ANSWER_MARKER_PREFIX: &str = "<!-- execbro answer ";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PullRequestPoll {
    pub env_file: Option<PathBuf>,
    /// All in one project.
    pub queries: Vec<PullRequestQuery>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PullRequestQuery {
    pub name: String,
    pub url: String,
    /// Identifies the state of the Task for which the query was made.
    pub task_digest: Digest,
    /// `None` while no feedback could be acted on.
    pub inspection: Option<InspectionQuery>,
    pub answers: Vec<ThreadAnswer>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InspectionQuery {
    pub previous: Option<Inspection>,
    pub handled_keys: Vec<String>,
    /// A conflict would be handled first, so no other feedback is needed while there is one.
    pub handles_conflicts: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ThreadAnswer {
    pub thread_id: String,
    /// The key of the comment that it answers.
    pub key: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PullRequestObservation {
    pub name: String,
    pub url: String,
    pub task_digest: Digest,
    /// `None` if the forge has no such pull request.
    pub summary: Option<PullRequestSummary>,
    /// `None` unless the checks and reviews were read.
    pub feedback: Option<Feedback>,
    pub answered_keys: Vec<String>,
    /// Why reading them, or answering a thread, failed.
    pub error: Option<String>,
}

/// What is not in the query's `handled_keys`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Feedback {
    pub failed_checks: Vec<FailedCheck>,
    pub comments: Vec<ReviewComment>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedCheck {
    /// Identifies the check and the commit, so that a rerun has the same key.
    pub key: String,
    /// Differs for a rerun, which may fail after the base branch has recovered.
    pub run_key: String,
    pub name: String,
    pub url: Option<String>,
    /// The failing part of its log, or else its description.
    pub output: String,
    /// The check of the same name on the base branch.
    pub base_state: Option<CheckState>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReviewComment {
    pub key: String,
    /// `None` for the summary of a review that requests changes.
    pub thread_id: Option<String>,
    pub location: Option<String>,
    pub author: String,
    pub text: String,
}

pub(crate) fn poll_pull_requests(home: &Home, poll: &PullRequestPoll) -> Result<Outcome> {
    let environment = Environment::load(poll.env_file.as_deref().map(expand_tilde).as_deref(), &[])?;
    let parse_url = |query: &PullRequestQuery| {
        ProjectItemUrl::parse_pull_request(&query.url)
            .with_context(|| format!("{} is not a pull request's URL", query.url))
    };
    let urls = poll.queries.iter().map(parse_url).collect::<Result<Vec<_>>>()?;
    let cache = ResponseCache::new(home);
    cache.remove_expired_entries();
    let api = urls.first().context("the poll has no pull request")?.to_forge(&environment).open_api(Some(cache))?;
    let numbers = Vec::from_iter(urls.iter().map(|url| url.number));
    let mut observations = Vec::new();
    for ((query, number), summary) in poll.queries.iter().zip(&numbers).zip(api.get_summaries(&numbers)?) {
        let mut observation = PullRequestObservation {
            name: query.name.clone(),
            url: query.url.clone(),
            task_digest: query.task_digest,
            summary: summary.clone(),
            feedback: None,
            answered_keys: Vec::new(),
            error: None,
        };
        if let Some(summary) = summary.filter(|summary| summary.lifecycle == Lifecycle::Open) {
            let inspector = Inspector { api: &*api, number: *number, summary };
            match inspector.process_query(query, &mut observation) {
                Err(error) if error.is::<Outage>() => return Err(error),
                result => observation.error = result.err().map(|error| masked(&format!("{error:#}"))),
            }
        }
        observations.push(observation);
    }
    Ok(Outcome::PullRequestsPolled(observations))
}

pub fn compute_conflict_key(head_commit: &str) -> String {
    compute_fingerprint(["conflict", head_commit])
}

fn format_answer_marker(key: &str) -> String {
    format!("{ANSWER_MARKER_PREFIX}{key} -->")
}

/// execbro posts as the user, who may also review, so only the marker tells its comments apart. A quote does not count.
fn is_answer(comment: &Comment) -> bool {
    comment.body.trim_end().lines().last().is_some_and(|line| line.starts_with(ANSWER_MARKER_PREFIX))
}

struct Inspector<'a> {
    api: &'a dyn ForgeApi,
    number: u64,
    summary: PullRequestSummary,
}

impl Inspector<'_> {
    fn process_query(&self, query: &PullRequestQuery, observation: &mut PullRequestObservation) -> Result<()> {
        let inspection = query.inspection.as_ref().filter(|inspection| self.is_due(inspection));
        let needs_reviews = !query.answers.is_empty() || (inspection.is_some() && self.summary.has_reviews);
        let reviews = if needs_reviews { self.api.list_reviews(self.number)? } else { Default::default() };
        for answer in &query.answers {
            // A thread that was deleted needs no answer.
            if let Some(thread) = reviews.threads.iter().find(|thread| thread.id == answer.thread_id) {
                self.answer_thread(thread, answer)?;
            }
            observation.answered_keys.push(answer.key.clone());
        }
        let Some(InspectionQuery { handled_keys, .. }) = inspection else { return Ok(()) };
        let open_threads = reviews.threads.iter().filter(|thread| !thread.is_resolved);
        let thread_comments = open_threads.flat_map(|thread| thread.comments.iter().map(move |it| (Some(thread), it)));
        let mut comments = Vec::new();
        for (thread, comment) in reviews.change_requests.iter().map(|comment| (None, comment)).chain(thread_comments) {
            let key = compute_fingerprint(["comment", &comment.id]);
            let is_new = !handled_keys.contains(&key) && !is_answer(comment) && !comment.body.trim().is_empty();
            if let Some(author) = comment.author.as_ref().filter(|_| is_new)
                && self.api.has_write_access(author)?
            {
                comments.push(ReviewComment {
                    key,
                    thread_id: thread.map(|thread| thread.id.clone()),
                    location: thread.and_then(|thread| thread.location.clone()),
                    author: author.name.clone(),
                    text: masked(&comment.body),
                });
            }
        }
        // The reviews count even if the token cannot read the checks.
        let feedback = observation.feedback.insert(Feedback { failed_checks: Vec::new(), comments });
        feedback.failed_checks = self.list_failed_checks(handled_keys).context("cannot read the checks")?;
        Ok(())
    }

    fn is_due(&self, query: &InspectionQuery) -> bool {
        let summary = &self.summary;
        let is_current = |Inspection { version, awaited_base_version, .. }: &Inspection| {
            *version == summary.version
                && (awaited_base_version.is_none() || *awaited_base_version == summary.base_version)
        };
        let has_new_conflict =
            summary.has_conflict && !query.handled_keys.contains(&compute_conflict_key(&summary.head_commit));
        !(query.handles_conflicts && has_new_conflict) && !query.previous.as_ref().is_some_and(is_current)
    }

    /// Posts `answer` unless an earlier job has.
    fn answer_thread(&self, thread: &ReviewThread, answer: &ThreadAnswer) -> Result<()> {
        let marker = format_answer_marker(&answer.key);
        let marked_comments = thread.comments.iter().filter(|comment| comment.body.trim_end().ends_with(&marker));
        for author in marked_comments.filter_map(|comment| comment.author.as_ref()) {
            if self.api.has_write_access(author)? || self.api.is_own_user(author)? {
                return Ok(());
            }
        }
        self.api.reply_to_thread(self.number, &thread.id, &format!("{}\n\n{marker}", answer.text))?;
        failpoint::record_side_effect(format_args!("forge thread answered"));
        Ok(())
    }

    fn list_failed_checks(&self, handled_keys: &[String]) -> Result<Vec<FailedCheck>> {
        if self.summary.check_state != Some(CheckState::Failed) {
            return Ok(Vec::new());
        }
        let compute_key = |name: &str| compute_fingerprint(["check", &self.summary.head_commit, name]);
        let mut checks = self.api.list_checks(self.number, &self.summary)?;
        let compute_run_key = |check: &Check| compute_key(&format!("{}\n{:?}", check.name, check.url));
        let is_handled = |check: &Check| {
            [compute_key(&check.name), compute_run_key(check)].iter().any(|key| handled_keys.contains(key))
        };
        checks.retain(|check| check.state == CheckState::Failed && !is_handled(check));
        let base_checks =
            if checks.is_empty() { Vec::new() } else { self.api.list_branch_checks(&self.summary.base_branch)? };
        let mut failed_checks = Vec::new();
        let mut log_count = 0;
        for check in checks {
            let base_state = base_checks.iter().find(|other| other.name == check.name).map(|other| other.state);
            let needs_log = base_state.is_none_or(|state| state == CheckState::Passed) && log_count < MAX_LOG_COUNT;
            log_count += usize::from(needs_log);
            let log = match needs_log.then(|| self.api.read_failure_log(&check)).transpose() {
                Err(error) if error.is::<Outage>() => return Err(error),
                Err(error) => Some(format!("The log could not be read: {error:#}")),
                Ok(log) => log.flatten(),
            };
            failed_checks.push(FailedCheck {
                key: compute_key(&check.name),
                run_key: compute_run_key(&check),
                output: masked(&log.unwrap_or(check.description)),
                name: check.name,
                url: check.url,
                base_state,
            });
        }
        Ok(failed_checks)
    }
}
