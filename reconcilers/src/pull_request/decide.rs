//! What a pull request's state means for its Task. These functions are pure.

use execbro_drivers::forge::{CheckState, Lifecycle, PullRequestSummary};
use execbro_jobs::{Feedback, InspectionQuery, Notification, PullRequestObservation, PullRequestQuery, ThreadAnswer};
use execbro_resources::{
    Action, ActiveRound, ConditionType, Digest, Event, EventType, ForgeChecks, Inspection, Phase, PullRequest,
    PullRequestReason, PullRequestRecord, PullRequestSettings, PullRequestState, PullRequestStatus, RequestDetails,
    RequestPhase, RequestStatus, Round, SyncReason, Task, UnansweredThread,
};
use jiff::{SignedDuration, Timestamp};

use super::reply::{build_reply, format_thread_answer};
use crate::poll_state::PollError;
use crate::polling::{self, MAX_ON_DEMAND_WAIT};

/// An error that concerns one pull request would otherwise cost several requests at each poll.
const INSPECTION_RETRY_DELAY: SignedDuration = SignedDuration::from_mins(30);

pub(super) struct Observed<'a> {
    pub task: &'a Task,
    pub settings: &'a PullRequestSettings,
    /// The status of the active round's Request.
    pub round_response: Option<RequestStatus>,
    pub poll_result: Option<&'a Result<PullRequestObservation, PollError>>,
    pub now: Timestamp,
}

pub(super) struct Decision {
    pub status: PullRequestStatus,
    pub events: Vec<Event>,
    pub notification: Option<Notification>,
}

/// Which feedback a Task can take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Readiness {
    None,
    /// Its last turn was not delivered, so the forge's checks and conflicts are not about its work.
    Reviews,
    All,
}

fn get_readiness(pull_request: &PullRequest, task: &Task) -> Readiness {
    let status = &task.status;
    let is_available = status.is_complete()
        && status.phase != Phase::Cancelled
        && status.delivery_url.as_ref() == Some(&pull_request.spec.url);
    match status.find_delivered_pull_request() {
        _ if !is_available => Readiness::None,
        Some(_) => Readiness::All,
        // A user has since delivered it in another way, which a reviewer's comment must not repeat.
        None if status.conditions.is_true(ConditionType::Delivered) => Readiness::None,
        None => Readiness::Reviews,
    }
}

/// Covers all that a decision on feedback reads from the Task and the Repo.
fn compute_task_digest(task: &Task, settings: &PullRequestSettings) -> Digest {
    let status = &task.status;
    Digest::from_content(&(
        &task.metadata.uid,
        status.ended_at,
        status.is_complete(),
        task.spec.budget_usd,
        settings.max_rounds,
    ))
}

/// A change of this value makes the next poll due at once.
pub(super) fn compute_poll_trigger(pull_request: &PullRequest) -> Digest {
    let status = &pull_request.status;
    let finished_round_count = status.rounds.len().saturating_sub(usize::from(status.progress.active_round.is_some()));
    let is_ready = !matches!(status.reason, PullRequestReason::WaitingForTask);
    Digest::from_content(&(&status.progress.url, finished_round_count, is_ready))
}

pub(super) fn build_query(
    pull_request: &PullRequest,
    task: Option<&Task>,
    settings: &PullRequestSettings,
    now: Timestamp,
) -> PullRequestQuery {
    let progress = &pull_request.status.progress;
    let task_digest = task.map_or_default(|task| compute_task_digest(task, settings));
    let can_inspect = progress.url == pull_request.spec.url
        && progress.active_round.is_none()
        && progress.inspection_retry_at.is_none_or(|retry_at| retry_at <= now);
    let readiness = task.filter(|_| can_inspect).map_or(Readiness::None, |task| get_readiness(pull_request, task));
    let build_answer = |thread: &UnansweredThread| {
        let text = format_thread_answer(thread, &task.filter(|_| readiness == Readiness::All)?.status);
        Some(ThreadAnswer { thread_id: thread.thread_id.clone(), key: thread.key.clone(), text })
    };
    PullRequestQuery {
        name: pull_request.name().to_owned(),
        url: pull_request.spec.url.clone(),
        task_digest,
        inspection: (readiness != Readiness::None).then(|| InspectionQuery {
            previous: progress.last_inspection.clone().filter(|inspection| inspection.task_digest == task_digest),
            handled_keys: progress.handled_keys.clone(),
            handles_conflicts: readiness == Readiness::All,
        }),
        answers: progress.unanswered_threads.iter().filter_map(build_answer).collect(),
    }
}

/// Whether a controller that was started on demand keeps running for a pull request with `status`.
pub(super) fn needs_controller(status: &PullRequestStatus, observed: &Observed<'_>) -> bool {
    let is_recent = status.last_activity_at.is_none_or(|time| time.duration_until(observed.now) < MAX_ON_DEMAND_WAIT);
    let is_followed = status.state == PullRequestState::Open && observed.settings.is_followed();
    is_followed && is_recent && status.conditions.get_sync_reason() != Some(SyncReason::PollFailed)
}

pub(super) fn decide(pull_request: &PullRequest, observed: &Observed<'_>) -> Decision {
    let mut builder =
        DecisionBuilder { pull_request, observed, status: pull_request.status.clone(), events: Vec::new() };
    if !pull_request.has_ended() {
        builder.follow_spec();
        builder.finish_round();
        match observed.poll_result.filter(|_| observed.settings.is_followed()) {
            Some(Ok(observation)) if observation.url == pull_request.spec.url => builder.apply_observation(observation),
            Some(Err(error)) => polling::record_poll_error(&mut builder.status.conditions, error, observed.now),
            Some(Ok(_)) | None => {}
        }
        builder.report_state();
        builder.update_reason();
    }
    let DecisionBuilder { status, mut events, .. } = builder;
    events.extend(polling::build_sync_event(&pull_request.status.conditions, &status.conditions, observed.now));
    let is_newly_limited = is_limit(status.reason) && status.reason != pull_request.status.reason;
    let notification = is_newly_limited.then(|| Notification {
        title: format!("{} needs you ({})", pull_request.name(), status.reason),
        body: format!("{} {}", status.message, pull_request.spec.url),
        task: Some(pull_request.name().to_owned()),
    });
    Decision { status, events, notification }
}

fn is_limit(reason: PullRequestReason) -> bool {
    matches!(reason, PullRequestReason::RoundLimit | PullRequestReason::BudgetSpent | PullRequestReason::BaseChanged)
}

struct DecisionBuilder<'a> {
    pull_request: &'a PullRequest,
    observed: &'a Observed<'a>,
    status: PullRequestStatus,
    events: Vec<Event>,
}

impl DecisionBuilder<'_> {
    fn add_event(&mut self, r#type: EventType, reason: &str, message: String) {
        self.events.push(Event { time: self.observed.now, r#type, reason: reason.to_owned(), message });
    }

    fn set_reason(&mut self, reason: PullRequestReason, message: String) {
        self.status.reason = reason;
        self.status.message = message;
    }

    /// Returns the Request's name.
    fn send_request(&mut self, action: Action, details: RequestDetails) -> String {
        let metadata = &self.pull_request.metadata;
        let cause = (&metadata.uid, metadata.generation, self.status.rounds.len(), self.status.state);
        let request = polling::build_pending_request(self.observed.task, (action, details), &cause, self.observed.now);
        let name = request.name.clone();
        self.status.progress.pending_requests.push(request);
        name
    }

    /// Another URL is another pull request, with its own rounds.
    fn follow_spec(&mut self) {
        let PullRequest { spec, metadata, .. } = self.pull_request;
        if self.status.progress.url != spec.url {
            self.status = PullRequestStatus::default();
            self.status.progress.url.clone_from(&spec.url);
        }
        if self.status.observed_generation != metadata.generation {
            self.status.observed_generation = metadata.generation;
            self.status.state = PullRequestState::Open;
            self.status.last_activity_at = Some(self.observed.now);
            self.status.progress.inspection_retry_at = None;
        }
    }

    fn finish_round(&mut self) {
        let task_status = &self.observed.task.status;
        let refusal = self.observed.round_response.as_ref().filter(|response| response.phase == RequestPhase::Failed);
        let is_pending = self.observed.round_response.as_ref().is_some_and(RequestStatus::is_pending);
        let has_task_ended =
            |round: &ActiveRound| task_status.is_complete() && task_status.ended_at != round.task_ended_at;
        let progress = &mut self.status.progress;
        let is_over = |round: &mut ActiveRound| refusal.is_some() || (!is_pending && has_task_ended(round));
        let Some(round) = progress.active_round.take_if(is_over) else { return };
        if let Some(refusal) = refusal {
            // The agent never received the feedback, so a later round sends it.
            progress.handled_keys.retain(|key| !round.keys.contains(key));
            progress.unanswered_threads.retain(|thread| !round.keys.contains(&thread.key));
            progress.last_inspection = None;
            self.add_event(
                EventType::Warning,
                "RoundRefused",
                format!("The Task refused the round: {}", refusal.message),
            );
        }
    }

    fn apply_observation(&mut self, observation: &PullRequestObservation) {
        let now = self.observed.now;
        let status = &mut self.status;
        let Some(summary) = &observation.summary else {
            let error = PollError::Failed("the pull request does not exist, or the token cannot read it".into());
            return polling::record_poll_error(&mut status.conditions, &error, now);
        };
        let progress = &mut status.progress;
        progress.unanswered_threads.retain(|thread| !observation.answered_keys.contains(&thread.key));
        if let Some(message) = &observation.error {
            progress.inspection_retry_at = Some(now + INSPECTION_RETRY_DELAY);
            polling::record_poll_error(
                &mut status.conditions,
                &PollError::Failed(format!("{message}; this is tried again after {INSPECTION_RETRY_DELAY:#}")),
                now,
            );
        } else if progress.inspection_retry_at.is_none_or(|retry_at| retry_at <= now) {
            status.conditions.set_sync_reason(SyncReason::Synced, "The last poll succeeded.", now);
        }
        if progress.version != summary.version {
            progress.version.clone_from(&summary.version);
            status.last_activity_at = Some(now);
        }
        if status.head_commit.replace(summary.head_commit.clone()).as_ref() != Some(&summary.head_commit) {
            status.already_failing.clear();
        }
        status.checks = summary.check_state.map(|state| match state {
            CheckState::Passed => ForgeChecks::Passing,
            CheckState::Pending => ForgeChecks::Pending,
            CheckState::Failed => ForgeChecks::Failing,
        });
        // A poll that began before the last delivery may have seen the pull request before a user reopened it.
        let is_current = observation.task_digest == compute_task_digest(self.observed.task, self.observed.settings);
        status.state = match summary.lifecycle {
            Lifecycle::Merged => PullRequestState::Merged,
            Lifecycle::Closed if is_current || progress.reported_state == PullRequestState::Open => {
                PullRequestState::Closed
            }
            Lifecycle::Closed | Lifecycle::Open => PullRequestState::Open,
        };
        if is_current && summary.lifecycle == Lifecycle::Open && progress.active_round.is_none() {
            self.handle_feedback(summary, observation);
        }
    }

    fn handle_feedback(&mut self, summary: &PullRequestSummary, observation: &PullRequestObservation) {
        let task = self.observed.task;
        let readiness = get_readiness(self.pull_request, task);
        let head_commit = Some(&summary.head_commit);
        // Just after a push, the forge can still report the previous commit.
        let is_head_stale = task.status.commit.as_ref() != head_commit
            && task.status.turns.last().is_some_and(|turn| turn.commit.as_ref() == head_commit);
        let is_head_relevant = readiness == Readiness::All && !is_head_stale;
        let conflict_key = execbro_jobs::compute_conflict_key(&summary.head_commit);
        if is_head_relevant && summary.has_conflict && !self.status.progress.handled_keys.contains(&conflict_key) {
            let cause = format!("a conflict with {}", summary.base_branch);
            let task_base = task.status.base_branch.as_deref().unwrap_or(&summary.base_branch);
            // The Task's base may have a remote's name as its prefix.
            if std::path::Path::new(task_base).ends_with(&summary.base_branch) {
                self.start_round(cause, vec![conflict_key], (Action::Rebase, RequestDetails::default()));
            } else {
                let message = format!("Not sent to the agent: {cause}, because the Task is based on {task_base}.");
                self.set_reason(PullRequestReason::BaseChanged, message);
            }
            return;
        }
        let feedback = observation.feedback.as_ref().filter(|_| readiness != Readiness::None);
        let Some(Feedback { failed_checks, comments }) = feedback else { return };
        let is_new = |key: &String| !self.status.progress.handled_keys.contains(key);
        let comments = Vec::from_iter(comments.iter().filter(|comment| is_new(&comment.key)));
        let failed_checks = Vec::from_iter(
            failed_checks.iter().filter(|check| is_head_relevant && is_new(&check.key) && is_new(&check.run_key)),
        );
        let mut own_failures = Vec::new();
        let mut awaited_base_version = None;
        for check in failed_checks {
            self.status.already_failing.retain(|name| *name != check.name);
            match check.base_state {
                Some(CheckState::Failed) => {
                    self.status.progress.handled_keys.push(check.run_key.clone());
                    self.status.already_failing.push(check.name.clone());
                    let message =
                        format!("{} fails on {} too, so it is not sent to the agent.", check.name, summary.base_branch);
                    self.add_event(EventType::Normal, "AlreadyFailing", message);
                }
                Some(CheckState::Pending) => {
                    awaited_base_version = Some(summary.base_version.clone().unwrap_or_default())
                }
                Some(CheckState::Passed) | None => own_failures.push(check),
            }
        }
        let version = summary.version.clone();
        let inspection = Inspection { task_digest: observation.task_digest, version, awaited_base_version };
        self.status.progress.last_inspection = observation.error.is_none().then_some(inspection);
        let Some(reply) = build_reply(&own_failures, &comments) else {
            return self.set_reason(PullRequestReason::Watching, String::new());
        };
        let details = RequestDetails { text: Some(reply.text), ..RequestDetails::default() };
        if !self.start_round(reply.cause, reply.keys.clone(), (Action::Reply, details)) {
            return;
        }
        for comment in comments.into_iter().filter(|comment| reply.keys.contains(&comment.key)) {
            let Some(thread_id) = comment.thread_id.clone() else { continue };
            let threads = &mut self.status.progress.unanswered_threads;
            threads.retain(|thread| thread.thread_id != thread_id);
            // A commit that a reviewer has pushed is not the agent's response.
            let previous_commit =
                if is_head_stale { &self.pull_request.spec.commit } else { &summary.head_commit }.clone();
            threads.push(UnansweredThread { thread_id, key: comment.key.clone(), previous_commit });
        }
    }

    /// Returns `false` if a limit forbids the round.
    fn start_round(&mut self, cause: String, keys: Vec<String>, (action, details): (Action, RequestDetails)) -> bool {
        let task = self.observed.task;
        let max_rounds = self.observed.settings.get_max_rounds();
        let limit = match task.spec.budget_usd.filter(|budget| task.status.spend.cost_usd >= *budget) {
            Some(budget) => {
                Some((PullRequestReason::BudgetSpent, format!("the Task has spent its budgetUsd of {budget}")))
            }
            None if self.status.rounds.len() >= max_rounds => {
                Some((PullRequestReason::RoundLimit, format!("the Repo's pullRequest.maxRounds is {max_rounds}")))
            }
            None => None,
        };
        if let Some((reason, explanation)) = limit {
            self.set_reason(reason, format!("Not sent to the agent: {cause}, because {explanation}."));
            return false;
        }
        self.add_event(
            EventType::Normal,
            "RoundStarted",
            format!("Round {} is for {cause}.", self.status.rounds.len() + 1),
        );
        self.status.rounds.push(Round { cause, started_at: self.observed.now });
        let request_name = self.send_request(action, details);
        let progress = &mut self.status.progress;
        progress.handled_keys.extend(keys.iter().cloned());
        progress.active_round = Some(ActiveRound { request_name, task_ended_at: task.status.ended_at, keys });
        true
    }

    /// Tells the Task of a merge or a close. The round in progress is cancelled, or it would open another pull request.
    fn report_state(&mut self) {
        let state = self.status.state;
        if state == self.status.progress.reported_state {
            return;
        }
        if state != PullRequestState::Open && self.status.progress.active_round.take().is_some() {
            self.send_request(Action::Cancel, RequestDetails::default());
        }
        let record = PullRequestRecord { url: self.pull_request.spec.url.clone(), state };
        self.status.progress.reported_state = state;
        self.send_request(Action::Record, RequestDetails { pull_request: Some(record), ..RequestDetails::default() });
    }

    fn update_reason(&mut self) {
        use PullRequestReason::{Closed, FollowingUp, Merged, NotFollowed, WaitingForTask, Watching};
        let task = self.observed.task;
        let status = &self.status;
        let (reason, message) = match (status.state, get_readiness(self.pull_request, task)) {
            (PullRequestState::Merged, _) => (Merged, "It was merged.".to_owned()),
            (PullRequestState::Closed, _) => (Closed, "It was closed without a merge.".to_owned()),
            _ if !self.observed.settings.is_followed() => {
                (NotFollowed, "The Repo has `pullRequest.follow: false`.".to_owned())
            }
            _ if let Some(round) = status.rounds.last().filter(|_| status.progress.active_round.is_some()) => {
                (FollowingUp, format!("The Task is working on {}.", round.cause))
            }
            (_, Readiness::All | Readiness::Reviews) if is_limit(status.reason) => {
                (status.reason, status.message.clone())
            }
            (_, Readiness::All) => (Watching, "It waits for checks, reviews or a merge.".to_owned()),
            _ => (WaitingForTask, format!("It waits for task/{} to deliver its work here.", task.name())),
        };
        if reason != self.pull_request.status.reason && (is_limit(reason) || matches!(reason, Merged | Closed)) {
            let r#type = if is_limit(reason) { EventType::Warning } else { EventType::Normal };
            self.add_event(r#type, &reason.to_string(), message.clone());
        }
        self.set_reason(reason, message);
    }
}
