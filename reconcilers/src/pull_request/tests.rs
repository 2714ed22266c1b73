use execbro_drivers::forge::{CheckState, Lifecycle, PullRequestSummary};
use execbro_jobs::{FailedCheck, Feedback, PullRequestObservation, ReviewComment};
use execbro_resources::{
    Action, ConditionStatus, ConditionType, Object, PendingRequest, Phase, PullRequest, PullRequestReason,
    PullRequestSettings, RequestStatus, Spec, Task,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::decide::{Observed, build_query, decide, needs_controller};
use crate::poll_state::PollError;

const URL: &str = "https://github.com/team/shop/pull/1";

fn create_object<S: Spec>(spec: Value) -> Object<S, S::Status> {
    let metadata = json!({"name": "a", "uid": "uid", "generation": 1});
    serde_json::from_value(json!({"apiVersion": "", "kind": "", "metadata": metadata, "spec": spec})).unwrap()
}

fn create_failure(name: &str, base_state: Option<CheckState>) -> Feedback {
    let check = FailedCheck {
        key: name.into(),
        run_key: format!("{name} run 1"),
        name: name.into(),
        url: None,
        output: "FAIL".into(),
        base_state,
    };
    Feedback { failed_checks: vec![check], comments: Vec::new() }
}

fn create_review(texts: &[&str]) -> Feedback {
    let create_comment = |(index, text): (usize, &&str)| ReviewComment {
        key: format!("comment {index}"),
        thread_id: Some("thread".into()),
        location: None,
        author: "writer".into(),
        text: (*text).into(),
    };
    Feedback { failed_checks: Vec::new(), comments: texts.iter().enumerate().map(create_comment).collect() }
}

struct Simulation {
    pull_request: PullRequest,
    task: Task,
    settings: PullRequestSettings,
    summary: PullRequestSummary,
    round_response: Option<RequestStatus>,
    now: Timestamp,
    notification_count: usize,
    requests: Vec<PendingRequest>,
}

impl Simulation {
    fn new() -> Self {
        let mut simulation = Self {
            pull_request: create_object(json!({"taskUid": "uid", "repo": "shop", "url": URL, "commit": "first"})),
            task: create_object(json!({"repo": "shop"})),
            settings: PullRequestSettings::default(),
            summary: PullRequestSummary {
                lifecycle: Lifecycle::Open,
                head_commit: String::new(),
                base_branch: "main".into(),
                has_conflict: false,
                check_state: None,
                has_reviews: true,
                version: "1".into(),
                base_version: Some("1".into()),
            },
            round_response: None,
            now: Timestamp::UNIX_EPOCH,
            notification_count: 0,
            requests: Vec::new(),
        };
        simulation.deliver_commit("first");
        simulation
    }

    fn set_condition(&mut self, r#type: ConditionType, reason: &str) {
        self.task.status.conditions.set(r#type, ConditionStatus::True, reason, "", self.now);
    }

    fn deliver_commit(&mut self, commit: &str) {
        self.now += SignedDuration::from_mins(1);
        self.set_condition(ConditionType::Complete, "Succeeded");
        self.set_condition(ConditionType::Delivered, "PullRequest");
        let status = &mut self.task.status;
        status.phase = Phase::Succeeded;
        status.ended_at = Some(self.now);
        status.delivery_url = Some(URL.into());
        status.commit = Some(commit.into());
        self.summary.head_commit = commit.into();
        self.reconcile(None);
    }

    fn observe<'a>(&'a self, poll_result: Option<&'a Result<PullRequestObservation, PollError>>) -> Observed<'a> {
        let round_response = self.round_response.clone();
        Observed { task: &self.task, settings: &self.settings, round_response, poll_result, now: self.now }
    }

    fn reconcile(&mut self, poll_result: Option<Result<PullRequestObservation, PollError>>) -> Vec<Action> {
        let mut decision = decide(&self.pull_request, &self.observe(poll_result.as_ref()));
        let requests = std::mem::take(&mut decision.status.progress.pending_requests);
        assert!(
            requests
                .iter()
                .all(|new| new.spec.validate().is_ok() && self.requests.iter().all(|old| old.name != new.name))
        );
        self.pull_request.status = decision.status;
        self.notification_count += usize::from(decision.notification.is_some());
        self.requests.extend(requests.clone());
        requests.iter().map(|request| request.spec.action).collect()
    }

    fn build_query(&self) -> execbro_jobs::PullRequestQuery {
        build_query(&self.pull_request, Some(&self.task), &self.settings, self.now)
    }

    fn create_observation(&self, feedback: Feedback) -> PullRequestObservation {
        PullRequestObservation {
            name: "a".into(),
            url: URL.into(),
            task_digest: self.build_query().task_digest,
            summary: Some(self.summary.clone()),
            feedback: Some(feedback),
            answered_keys: Vec::new(),
            error: None,
        }
    }

    fn apply_poll(&mut self, feedback: Feedback) -> Vec<Action> {
        self.reconcile(Some(Ok(self.create_observation(feedback))))
    }

    fn get_reason(&self) -> PullRequestReason {
        self.pull_request.status.reason
    }
}

#[test]
fn feedback_starts_a_round_only_where_the_task_can_use_it() {
    type Setup = fn(&mut Simulation);
    let cases: [(&str, Setup, [bool; 3]); 9] = [
        ("delivered", |_| {}, [true; 3]),
        ("pushed to by someone else", |it| it.summary.head_commit = "theirs".into(), [true; 3]),
        ("in progress", |it| it.task.status.conditions.remove(ConditionType::Complete), [false; 3]),
        ("cancelled", |it| it.task.status.phase = Phase::Cancelled, [false; 3]),
        (
            "last turn not delivered",
            |it| it.task.status.conditions.remove(ConditionType::Delivered),
            [false, false, true],
        ),
        ("landed directly", |it| it.set_condition(ConditionType::Delivered, "Landed"), [false; 3]),
        ("retried", |it| it.task.status.delivery_url = None, [false; 3]),
        ("not followed", |it| it.settings.follow = Some(false), [false; 3]),
        ("no rounds", |it| it.settings.max_rounds = Some(0), [false; 3]),
    ];
    for (name, setup, expected) in cases {
        let inputs = [
            (false, create_failure("test", None), Action::Reply),
            (true, Feedback::default(), Action::Rebase),
            (false, create_review(&["Round it"]), Action::Reply),
        ];
        let results = inputs.map(|(has_conflict, feedback, action)| {
            let mut simulation = Simulation::new();
            setup(&mut simulation);
            simulation.summary.has_conflict = has_conflict;
            simulation.apply_poll(feedback) == [action]
        });
        assert_eq!(results, expected, "{name}");
    }
}

#[test]
fn each_failure_comment_and_conflict_is_sent_once() {
    for (has_conflict, feedback) in
        [(false, create_failure("test", None)), (false, create_review(&["a"])), (true, Feedback::default())]
    {
        let mut simulation = Simulation::new();
        simulation.summary.has_conflict = has_conflict;
        assert_eq!(simulation.apply_poll(feedback.clone()).len(), 1);
        assert_eq!(simulation.apply_poll(feedback.clone()), []);
        simulation.deliver_commit("first");
        assert_eq!((simulation.apply_poll(feedback), simulation.get_reason()), (vec![], PullRequestReason::Watching));
    }
}

#[test]
fn poll_from_before_the_last_turn_starts_no_round() {
    let mut simulation = Simulation::new();
    let observation = simulation.create_observation(create_failure("test", None));
    simulation.deliver_commit("second");
    assert_eq!(simulation.reconcile(Some(Ok(observation))), []);
}

#[test]
fn failure_waits_for_the_base_branch_and_is_not_sent_if_that_fails_too() {
    for (base_state, expected) in [(CheckState::Passed, vec![Action::Reply]), (CheckState::Failed, vec![])] {
        let mut simulation = Simulation::new();
        assert_eq!(simulation.apply_poll(create_failure("test", Some(CheckState::Pending))), []);
        let previous = simulation.build_query().inspection.unwrap().previous.unwrap();
        assert_eq!(previous.awaited_base_version, simulation.summary.base_version);
        assert_eq!(simulation.apply_poll(create_failure("test", Some(base_state))), expected);
        // A later fix of the base branch does not make it this change's failure.
        assert_eq!(simulation.apply_poll(create_failure("test", Some(CheckState::Passed))), []);
        assert_eq!(simulation.pull_request.status.already_failing.len(), 1 - expected.len());
        let mut rerun = create_failure("test", Some(CheckState::Passed));
        rerun.failed_checks[0].run_key = "test run 2".into();
        assert_eq!(simulation.apply_poll(rerun).len(), 1 - expected.len());
        assert!(simulation.pull_request.status.already_failing.is_empty());
    }
}

#[test]
fn conflict_with_another_base_branch_starts_no_rebase() {
    for (task_base, expected) in [("origin/main", vec![Action::Rebase]), ("domain", vec![])] {
        let mut simulation = Simulation::new();
        simulation.task.status.base_branch = Some(task_base.into());
        simulation.summary.has_conflict = true;
        assert_eq!(simulation.apply_poll(Feedback::default()), expected);
        assert_eq!(simulation.apply_poll(Feedback::default()), []);
        assert_eq!(simulation.notification_count, 1 - expected.len());
    }
}

#[test]
fn reviewers_commit_is_not_the_agents_response() {
    let mut simulation = Simulation::new();
    simulation.summary.head_commit = "reviewer".into();
    simulation.apply_poll(create_review(&["Remove the cache"]));
    simulation.deliver_commit("reviewer");
    assert!(simulation.build_query().answers[0].text.contains("changed nothing"));
}

#[test]
fn limits_notify_once_and_raising_them_continues() {
    type Change = fn(&mut Simulation, u32);
    let cases: [(Change, _); 2] = [
        (|it, limit| it.settings.max_rounds = Some(limit), PullRequestReason::RoundLimit),
        (|it, limit| it.task.spec.budget_usd = Some(limit.into()), PullRequestReason::BudgetSpent),
    ];
    for (set_limit, expected) in cases {
        let mut simulation = Simulation::new();
        set_limit(&mut simulation, 1);
        simulation.apply_poll(create_failure("test", None));
        simulation.task.status.spend.cost_usd = 1.0;
        simulation.deliver_commit("second");
        for _ in 0..2 {
            assert_eq!(simulation.apply_poll(create_review(&["a"])), []);
            simulation.reconcile(None);
        }
        assert_eq!((simulation.get_reason(), simulation.notification_count), (expected, 1));
        set_limit(&mut simulation, 2);
        assert_eq!(simulation.build_query().inspection.unwrap().previous, None);
        assert_eq!(simulation.apply_poll(create_review(&["a"])), [Action::Reply]);
    }
}

#[test]
fn thread_is_answered_after_a_delivery_with_its_commit() {
    for (commit, expected) in [("second", "is in commit second, which is not proved"), ("first", "changed nothing")] {
        let mut simulation = Simulation::new();
        simulation.apply_poll(create_review(&["a", "b"]));
        assert_eq!(simulation.build_query().answers, []);
        simulation.deliver_commit(commit);
        let [answer] = simulation.build_query().answers.try_into().unwrap();
        assert!(answer.text.contains(expected) && answer.key == "comment 1", "{answer:?}");
        simulation.task.status.conditions.remove(ConditionType::Delivered);
        assert_eq!(simulation.build_query().answers, []);
    }
}

#[test]
fn feedback_that_was_refused_or_did_not_fit_goes_in_the_next_round() {
    let long_text = "a".repeat(60_000);
    let feedback = create_review(&[long_text.as_str(); 6]);
    let mut simulation = Simulation::new();
    simulation.apply_poll(feedback.clone());
    simulation.round_response = Some(RequestStatus::failed("a user is attached"));
    simulation.reconcile(None);
    simulation.round_response = None;
    simulation.apply_poll(feedback.clone());
    simulation.deliver_commit("second");
    simulation.apply_poll(feedback);
    let causes = Vec::from_iter(simulation.pull_request.status.rounds.iter().map(|round| round.cause.as_str()));
    assert_eq!(causes, ["4 review comments", "4 review comments", "2 review comments"]);
}

#[test]
fn merge_or_close_cancels_the_round_and_ends_the_following() {
    for lifecycle in [Lifecycle::Merged, Lifecycle::Closed] {
        let mut simulation = Simulation::new();
        simulation.apply_poll(create_failure("test", None));
        simulation.summary.lifecycle = lifecycle;
        assert_eq!(simulation.apply_poll(create_review(&["a"])), [Action::Cancel, Action::Record]);
        assert!(simulation.pull_request.is_quiescent());
        assert_eq!(simulation.apply_poll(create_review(&["a"])), []);
    }
}

#[test]
fn another_pull_request_of_the_task_has_its_own_rounds() {
    let mut simulation = Simulation::new();
    simulation.apply_poll(create_failure("test", None));
    simulation.summary.lifecycle = Lifecycle::Merged;
    simulation.apply_poll(Feedback::default());
    simulation.pull_request.spec.url += "2";
    simulation.pull_request.metadata.generation += 1;
    assert_eq!(simulation.apply_poll(Feedback::default()), []);
    assert!(!simulation.pull_request.has_ended() && simulation.pull_request.status.rounds.is_empty());
}

#[test]
fn on_demand_controller_stays_for_a_day_unless_polls_cannot_succeed() {
    let outage = PollError::Outage { message: "503".into(), retry_after: None };
    for (error, hours, expected) in [
        (None, 23, true),
        (None, 25, false),
        (Some(outage), 0, true),
        (Some(PollError::Failed("401".into())), 0, false),
    ] {
        let mut simulation = Simulation::new();
        simulation.reconcile(error.map(Err));
        simulation.now += SignedDuration::from_hours(hours);
        assert_eq!(needs_controller(&simulation.pull_request.status, &simulation.observe(None)), expected);
    }
}
