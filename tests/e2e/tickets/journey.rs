//! From a labelled issue through a pull request, a failed job, a review and a conflict to a merge.

use execbro_resources::{PullRequestReason, PullRequestState, RequestSpec};
use serde_json::{Value, json};

use super::service::list_own_comments;
use super::*;

const TEMPLATE: &str = "\u{feff}## Type\r\n- [ ] Fix\r\n\r\n## Description\r\n<!-- What changed? -->\r\n";
const PULL_NUMBER: u64 = 501;
/// Each side effect of a TaskSource and a PullRequest, at each time that differs in what follows it.
const CRASH_POINTS: [&str; 14] = [
    "1 ticket comment created",
    "1 source task written",
    "1 source recorded",
    "1 ticket comment updated",
    "2 source recorded",
    "1 request created reply",
    "1 follower registered",
    "1 follower recorded FollowingUp",
    "2 request created reply",
    "1 forge thread answered",
    "3 follower recorded FollowingUp",
    "1 request created rebase",
    "1 follower recorded Merged",
    "1 request created record",
];

struct Journey {
    fixture: Fixture,
    /// Whether each of the crash points has been reached.
    crashes: Vec<bool>,
}

impl Journey {
    /// As `wait_until`, and reboots whenever a process stops at a crash point.
    #[track_caller]
    fn wait_for<T>(&mut self, condition: &str, mut poll: impl FnMut(&Fixture) -> Option<T>) -> T {
        wait_until(condition, || {
            for (index, has_crashed) in self.crashes.iter_mut().enumerate() {
                if !*has_crashed && self.fixture.env.find_stopped_process(index).is_some() {
                    *has_crashed = true;
                    self.fixture.env.simulate_reboot();
                }
            }
            self.fixture.service.get_state();
            poll(&self.fixture)
        })
    }

    #[track_caller]
    fn wait_for_comment(&mut self, expected: &str) -> String {
        self.wait_for(expected, |it| Some(it.service.get_own_comment(1)).filter(|comment| comment.contains(expected)))
    }

    /// Returns the agent's last prompt.
    #[track_caller]
    fn wait_for_rounds(&mut self, task: &str, round_count: usize, reason: PullRequestReason) -> String {
        self.wait_for(&format!("round {round_count} is over"), |it| {
            let status = get_pull_request_status(&it.env, task);
            let is_current = status.head_commit == it.env.get_status(task).commit;
            let is_over = status.rounds.len() >= round_count && status.progress.unanswered_threads.is_empty();
            (is_over && is_current && status.reason == reason).then(|| assert_eq!(status.rounds.len(), round_count))
        });
        read_file(self.fixture.env.marker_path(&format!("prompt-{task}")))
    }

    fn call_action(&self, action: &str, arguments: Value) {
        self.fixture.service.call_action(action, merge_json(json!({"number": PULL_NUMBER}), &arguments));
    }

    fn get_pull(&self) -> Value {
        let [pull] = self.fixture.service.get_state()["pulls"].as_array().unwrap().clone().try_into().unwrap();
        pull
    }
}

fn run_journey(kind: ServiceKind, crash_points: &[&str]) {
    let files =
        [(".github/PULL_REQUEST_TEMPLATE.md", TEMPLATE), (".gitlab/merge_request_templates/Default.md", TEMPLATE)];
    let repo_spec = json!({"delivery": "pullRequest", "checks": ["echo $$ >>$LAB/marks/checks"]});
    let mut fixture = Fixture::new(kind, &files, repo_spec);
    fixture.env.enable_failpoints().set_crash_points(crash_points);
    fixture.service.create_issue("outsider", "writer", "In which currency? <!-- untrusted hidden --> ![](IMAGE-URL)");
    apply_source(&fixture.env, kind, json!({}));
    fixture.env.start_controller();
    let mut journey = Journey { fixture, crashes: vec![false; crash_points.len()] };

    assert_contains(&journey.wait_for_comment("is blocked"), "Which currency for ./cart.ts?");
    let task = &find_task_name(&journey.fixture.env, 1).unwrap();
    journey.fixture.service.add_comment(1, "outsider", "untrusted answer");
    journey.fixture.service.add_comment(1, "writer", "Euros");
    journey.wait_for_comment(&format!("/{PULL_NUMBER}"));
    let prompt = journey.wait_for_rounds(task, 0, PullRequestReason::Watching);
    let image = journey.fixture.env.home().report(task).join("ticket-1.png");
    assert!(prompt.contains(image.to_str().unwrap()) && std::fs::read(image).unwrap().ends_with(b"ticket image"));
    let body = journey.get_pull()["body"].as_str().unwrap().to_owned();
    assert_contains(
        &body,
        "/issues/1\n\n## Type\n\n- [ ] Fix\n\n## Description\n\n> Adds the total.\n\n<!-- What changed? -->",
    );
    assert_contains(&body, "(Unverified)");
    assert_eq!(journey.fixture.service.get_state()["checks"], json!([]), "an unproved commit gets no status");

    let branch = format!("task/{task}");
    journey.call_action(
        "addChecks",
        json!({"checks": [
            {"branch": "main", "name": "lint", "state": "failed", "log": "old lint error"},
            {"branch": "main", "name": "test", "state": "passed", "log": ""},
            {"branch": branch, "name": "lint", "state": "failed", "log": "old lint error"},
            {"branch": branch, "name": "build", "state": "pending", "log": ""},
            {"branch": branch, "name": "test", "state": "failed", "log": "FAIL cart.test.ts"},
            {"branch": branch, "name": "size", "state": "failed", "description": "The bundle is too large"},
        ]}),
    );
    let prompt = journey.wait_for_rounds(task, 1, PullRequestReason::Watching);
    assert!(prompt.contains("> FAIL cart.test.ts\n") && prompt.contains("> The bundle is too large"), "{prompt}");
    assert!(["lint", "900 packages", "cleanup"].iter().all(|text| !prompt.contains(text)), "{prompt}");

    journey.call_action(
        "review",
        json!({
            "threads": [
                {"comments": [["writer", "Round it"], ["outsider", "untrusted reply"]]},
                {"comments": [["triager", "untrusted thread"]]},
                {"comments": [["writer", "resolved thread"]], "isResolved": true},
            ],
            "changeRequests": [["outsider", "untrusted review"], ["writer", "Add a test"]],
        }),
    );
    let prompt = journey.wait_for_rounds(task, 2, PullRequestReason::Watching);
    assert_contains(
        &prompt,
        "writer requests changes:\n> Add a test\n\nThe reviewer writer comments on work.txt:1:\n> Round it",
    );
    assert!(!prompt.contains("untrusted") && !prompt.contains("resolved thread"), "{prompt}");
    let reviewed_commit = journey.fixture.env.get_status(task).commit.unwrap();

    journey.fixture.forge.push_line("main", "work.txt", "theirs");
    journey.wait_for_rounds(task, 3, PullRequestReason::Watching);
    let merged_file = journey.fixture.forge.run_as_teammate(&format!(
        "git merge-base --is-ancestor origin/main origin/{branch}; git show origin/{branch}:work.txt"
    ));
    assert_eq!(merged_file, "merged");

    journey.call_action(
        "addChecks",
        json!({"checks": [{"branch": branch, "name": "test", "state": "failed", "log": "again"}]}),
    );
    journey.wait_for_rounds(task, 3, PullRequestReason::RoundLimit);
    let notifications_file = journey.fixture.env.marker_path("notifications");
    journey.wait_for("the user is notified", |_| read_file(&notifications_file).contains("RoundLimit").then_some(()));

    journey.call_action("updatePull", json!({"state": "merged"}));
    journey.call_action("updateIssue", json!({"number": 1, "isOpen": false}));
    journey.wait_for_comment("Its pull request was merged");
    journey.wait_for("the ticket has ended", |it| get_source_status(&it.env).tickets.is_empty().then_some(()));

    let Fixture { env, .. } = &journey.fixture;
    assert_eq!(list_task_names(env), [task.as_str()]);
    assert_eq!(get_pull_request_status(env, task).state, PullRequestState::Merged);
    assert_contains(&env.run_execbro(&["get", "tasks"]).expect_success(), "Merged");
    assert_eq!(env.get_status(task).turns.len(), 3, "one for the answer, the failed checks and the review");
    let requests = env.client.store.list_typed::<RequestSpec>().unwrap();
    assert_eq!(requests.iter().filter(|it| it.spec.action == execbro_resources::Action::Rebase).count(), 1);
    assert!(read_file(env.marker_path("checks")).lines().count() >= 4, "each commit is checked");
    assert_eq!(read_file(notifications_file).matches("RoundLimit").count(), 1);
    let answers = Vec::from_iter(journey.get_pull()["threads"].as_array().unwrap().iter().map(list_own_comments));
    assert!(answers.concat().len() == 1 && answers[0][0].contains(&reviewed_commit), "{answers:?}");
    assert!(!read_file(env.marker_path("variables")).contains(Service::TOKEN));
    let search = format!("grep -rlE 'untrusted|{}' generated status logs reports || true", Service::TOKEN);
    assert_eq!(env.run_shell(env.home().root(), &search), "");
    assert_eq!(journey.crashes, vec![true; crash_points.len()], "{crash_points:?}");

    env.run_execbro(&["delete", "task", task]).expect_success();
    wait_until("the PullRequest is deleted", || {
        env.client.store.find::<PullRequestSpec>(task).unwrap().is_none().then_some(())
    });
}

#[test]
fn github_issue_goes_through_ci_review_and_conflict_to_a_merge() {
    run_journey(ServiceKind::GitHub, &[]);
}

#[test]
fn run_takes_an_issue_url_and_its_controller_lasts_until_the_close() {
    let Fixture { env, service, repo, .. } = Fixture::new(ServiceKind::GitLab, &[], json!({}));
    let number = service.create_issue("outsider", "", "Add it");
    let run_ticket = |number: u64| {
        let url = format!("{}/team/shop/-/issues/{number}", service.origin);
        Output::from_command(
            env.create_execbro_command().args(["run", &url, "--delivery", "pullRequest"]).current_dir(&repo.path),
            "",
        )
    };
    assert_contains(&run_ticket(9).expect_failure(), "issues/9 does not exist");
    assert_contains(&run_ticket(number).expect_success(), "**Succeeded**");
    let task = find_task_name(&env, number).unwrap();
    assert_contains(&run_ticket(number).expect_failure(), &format!("already has task/{task}"));
    service.wait_for_comment(number, "/merge_requests/501");
    service.wait_for_poll("/merge_requests/501");
    service.call_action("updatePull", json!({"number": PULL_NUMBER, "state": "closed"}));
    wait_until("the controller exits", || (!env.client.is_controller_running()).then_some(()));
    assert_contains(&service.get_own_comment(number), "closed without a merge");

    env.run_execbro(&["delete", "task", &task]).expect_success();
    assert_contains(&run_ticket(number).expect_success(), "**Succeeded**");
    service.wait_for_comment(number, "/merge_requests/502");
}

mod long {
    use super::*;

    #[test]
    fn gitlab_issue_reaches_a_merge_through_a_crash_at_each_side_effect() {
        run_journey(ServiceKind::GitLab, &CRASH_POINTS);
    }

    #[test]
    fn github_issue_reaches_a_merge_through_a_crash_at_each_side_effect() {
        run_journey(ServiceKind::GitHub, &CRASH_POINTS);
    }
}
