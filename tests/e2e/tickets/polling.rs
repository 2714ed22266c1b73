//! Outages, rate limits, tokens, and several hosts on one tracker.

use execbro_jobs::{InspectionQuery, Job, Outcome, PullRequestObservation, PullRequestPoll, PullRequestQuery};
use execbro_resources::{Inspection, Phase};

use super::*;

#[test]
fn outages_empty_replies_and_relabels_cancel_and_repeat_nothing() {
    let Fixture { mut env, service, .. } = Fixture::new(ServiceKind::GitLab, &[], json!({}));
    let set_override = |response: Value| service.call_action("setOverrides", json!({"overrides": [response]}));
    let clear_overrides = || service.call_action("setOverrides", json!({"overrides": []}));
    let env_file = env.root.join("tracker.env");
    write_file(&env_file, "GITLAB_TOKEN=made-up-wrong-token\n");
    let numbers = [(); 2].map(|()| service.create_issue("writer", "writer", "Add it"));
    let spec = json!({"envFile": env_file, "maxActiveTasks": 1, "template": {"repo": "shop", "suspend": true}});
    apply_source(&env, ServiceKind::GitLab, spec);
    env.start_controller();
    assert_contains(&wait_for_sync_reason(&env, "PollFailed").message, "GitLab answered 401 Unauthorized");
    write_file(&env_file, &format!("\u{feff}GITLAB_TOKEN={}\r\n", Service::TOKEN));
    service.wait_for_comment(numbers[0], "is queued");
    let task = find_task_name(&env, numbers[0]).unwrap();
    service.wait_for_poll("/issues");
    assert_eq!(service.list_requests().last().unwrap()["status"], 304);
    assert_eq!(get_source_status(&env).waiting_tickets, 1);

    for response in [json!({"status": 502}), json!({"status": 200})] {
        set_override(merge_json(json!({"pattern": ""}), &response));
        wait_for_sync_reason(&env, "Unavailable");
        set_override(json!({"pattern": "GET .*/(issues|notes)$", "body": []}));
        wait_for_sync_reason(&env, "Synced");
    }
    service.wait_for_poll("/issues");
    clear_overrides();
    assert_eq!(env.get_status(&task).phase, Phase::Queued);

    service.call_action("updateIssue", json!({"number": numbers[1], "isOpen": false}));
    service.call_action("updateIssue", json!({"number": numbers[0], "labels": [], "body": "Add it twice"}));
    env.wait_for_completion(&task, Phase::Cancelled);
    service.call_action("labelIssue", json!({"number": numbers[0], "actor": "writer"}));
    wait_until("the Task is queued again", || (env.get_status(&task).attempt == 2).then_some(()));
    assert_contains(env.client.get_task(&task).unwrap().spec.prompt(), "Add it twice");

    // Neither the ticket's record nor its Task is left, so only the comment prevents another Task.
    env.run_execbro(&["delete", "task", &task]).expect_success();
    service.wait_for_comment(numbers[0], "was deleted");
    service.call_action("updateIssue", json!({"number": numbers[0], "labels": []}));
    wait_until("the ticket has ended", || get_source_status(&env).tickets.is_empty().then_some(()));
    service.call_action("labelIssue", json!({"number": numbers[0], "actor": "writer"}));
    assert_contains(&wait_until("it is skipped", || get_source_status(&env).skipped.pop()).message, "has had a Task");
    assert_eq!(list_task_names(&env), [""; 0]);

    set_override(json!({"pattern": "", "status": 429, "headers": {"retry-after": "600"}}));
    assert_contains(&wait_for_sync_reason(&env, "Unavailable").message, "rate limit is reached until");
    let request_count = service.list_requests().len();
    env.simulate_reboot();
    apply_source(&env, ServiceKind::GitLab, json!({}));
    wait_until("the new spec is read", || (get_source_status(&env).observed_generation == 2).then_some(()));
    wait_for_sync_reason(&env, "Unavailable");
    assert_eq!(service.list_requests().len(), request_count);
}

#[test]
fn two_hosts_without_a_shared_store_make_one_task() {
    let Fixture { env, service, repo, .. } = Fixture::new(ServiceKind::GitLab, &[], json!({}));
    let mut hosts = [env, TestEnvironment::new()];
    service.connect(&mut hosts[1]);
    hosts[1].apply_resource("Repo", "shop", json!({"path": repo.path}));
    let number = service.create_issue("writer", "writer", "Add it");
    // Each host finds no claim, and so posts its own.
    service.call_action("setOverrides", json!({"overrides": [{"pattern": "GET .*/notes$", "body": []}]}));
    for host in &mut hosts {
        host.enable_failpoints().set_crash_points(&["1 ticket comment created"]);
        apply_source(host, ServiceKind::GitLab, json!({"template": {"repo": "shop", "suspend": true}}));
        host.start_controller();
    }
    let job_pids = hosts.each_ref().map(|host| wait_until("the host has posted", || host.find_stopped_process(0)));
    service.call_action("setOverrides", json!({"overrides": []}));
    for (host, pid) in hosts.iter().zip(job_pids) {
        wait_until("the job has stopped", || {
            host.list_processes().iter().find(|it| it.pid == pid && it.is_stopped).map(drop)
        });
        host.send_signal(pid, rustix::process::Signal::CONT);
        wait_for_sync_reason(host, "Synced");
    }
    service.wait_for_comment(number, "is queued");
    assert_eq!(hosts.iter().flat_map(list_task_names).count(), 1);
}

#[test]
fn hundred_pull_requests_use_under_a_fifth_of_githubs_rate_limit() {
    const HOURLY_LIMIT: u64 = 5000;
    let mut env = TestEnvironment::new();
    let service = Service::start(ServiceKind::GitHub, &env.root);
    service.connect(&mut env);
    let commit = "a".repeat(40);
    service.call_action("createPulls", json!({"count": 100, "commit": commit}));
    service.call_action(
        "addChecks",
        json!({"checks": [{"commit": commit, "name": "test", "state": "pending", "log": ""}]}),
    );
    service.call_action("review", json!({"number": 600, "threads": [{"comments": [["writer", "Round it"]]}]}));
    let format_url = |index: usize| format!("https://github.com/team/shop/pull/{}", 501 + index);
    let run_poll = |previous: &[PullRequestObservation]| {
        let build_query = |index: usize| {
            let version = previous.get(index).map(|observation| observation.summary.clone().unwrap().version);
            let previous = version.map(|version| Inspection {
                task_digest: Default::default(),
                version,
                awaited_base_version: None,
            });
            let inspection = Some(InspectionQuery { previous, handled_keys: Vec::new(), handles_conflicts: true });
            PullRequestQuery {
                name: index.to_string(),
                url: format_url(index),
                task_digest: Default::default(),
                inspection,
                answers: Vec::new(),
            }
        };
        let job =
            Job::PollPullRequests(PullRequestPoll { env_file: None, queries: (0..100).map(build_query).collect() });
        let result_file = env.root.join("result.json");
        let request_count = service.list_requests().len();
        Output::from_command(
            env.create_execbro_command().arg("job").arg(&result_file),
            &json!([env.home(), job]).to_string(),
        )
        .expect_success();
        let Ok(Outcome::PullRequestsPolled(observations)) = serde_json::from_str(&read_file(&result_file)) else {
            panic!("{}", read_file(result_file));
        };
        let points: u64 =
            service.list_requests()[request_count..].iter().map(|it| it["points"].as_u64().unwrap()).sum();
        (observations, points)
    };
    let (observations, first_points) = run_poll(&[]);
    assert_eq!(observations[99].feedback.as_ref().unwrap().comments[0].text, "Round it");
    let (observations, steady_points) = run_poll(&observations);
    assert!(observations.iter().all(|observation| observation.feedback.is_none()));
    // An hour of polls at the default interval, in which every pull request also gets a review.
    let hourly_points = 60 * steady_points + 100 * (first_points - steady_points);
    assert!(hourly_points < HOURLY_LIMIT / 5, "{first_points} and then {steady_points} points for each poll");
}
