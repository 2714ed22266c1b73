//! The crash matrix for gates, replies, rebases and deliveries: the machine reboots at each of their side effects.

use execbro_client::Client;
use execbro_drivers::tree;
use execbro_resources::{Action, TaskStatus};
use serde_json::{Value, json};

use crate::support::*;

/// Idempotent: writes one file for each requested turn.
const AGENT_SCRIPT: &str = "[ $EXECBRO_TURN = work ] || { echo A plan; exit; }
    if grep -q More; then touch $EXECBRO_TASK.2; else touch $EXECBRO_TASK.1; fi";

/// The user's actions. They continue across the reboot, so they start no process in the test environment.
type Script = fn(&Client, &Forge, &str);

fn wait_for_status(client: &Client, name: &str, predicate: impl Fn(&TaskStatus) -> bool) -> TaskStatus {
    wait_until("the Task gets there", || {
        let status = client.get_task(name).ok()?.status;
        assert!(!status.is_complete() || status.reason.as_str() == "Unverified", "{name}: {}", status.message);
        predicate(&status).then_some(status)
    })
}

fn wait_and_approve(client: &Client, name: &str, reason: &str, turn: usize) {
    let approval =
        wait_for_status(client, name, |status| status.reason.as_str() == reason && status.turns.len() == turn)
            .approval
            .unwrap();
    client.approve_task(&client.get_task(name).unwrap(), &approval.hash).unwrap();
}

fn run_crash_matrix(
    spec: Value,
    (keywords, script): (&[&str], Script),
    check: impl Fn(&TestEnvironment, &Repo, &Forge, &str),
) {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo();
    let forge = Forge::start_github(&mut env, &repo);
    env.run_shell(&env.root, "git init -q --bare reports.git");
    env.update_config(json!({"sessionReport": {"publishTo": env.root.join("reports.git")}}));
    env.enable_failpoints().start_controller();
    let mut task_count = 0;
    let mut crash_at = |env: &mut TestEnvironment, effect: &str| {
        eprintln!("Reboot at {effect}");
        task_count += 1;
        let name = format!("t{task_count}");
        let client = Client::new(env.home().clone());
        env.set_crash_points(&[effect]);
        env.apply_task(&name, AGENT_SCRIPT, spec.clone());
        std::thread::scope(|scope| {
            let user_thread = scope.spawn(|| script(&client, &forge, &name));
            wait_until("the effect is reached or the Task is over", || {
                let is_finished = user_thread.is_finished() && tree::list_children(&env.home().runs()).is_empty();
                (env.find_stopped_process(0).is_some() || is_finished).then_some(())
            });
            if env.disarm_crash_point(0).is_some() {
                // A job is interrupted only at its own failpoints, so that every run is interrupted at the same points.
                wait_until("no job is between two effects", || {
                    let running_processes = env.list_processes();
                    let is_job_stopped = running_processes
                        .iter()
                        .any(|process| process.is_stopped && process.command.contains("execbro job"));
                    (is_job_stopped
                        || !running_processes.iter().any(|process| process.command.contains("execbro supervise")))
                    .then_some(())
                });
                env.simulate_reboot();
            }
        });
        assert_eq!(env.wait_for_success(&name).warnings, [""; 0]);
        check(env, &repo, &forge, &name);
        env.assert_no_leaked_resources();
        env.find_stopped_process(0).is_some()
    };
    let mut points = discover_points(|| {
        crash_at(&mut env, "");
        env.list_traced_points()
    });
    points.retain(|point| {
        keywords.iter().any(|keyword| point.contains(keyword)) && (is_long() || point.starts_with("1 "))
    });
    assert!(points.len() >= 8, "{points:?}");
    for point in points.iter().step_by(if is_long() { 1 } else { 3 }) {
        assert_point_is_reached(point, || crash_at(&mut env, point));
    }
}

#[test]
fn review_and_reply_recover_from_crashes() {
    let script: Script = |client, forge, name| {
        wait_and_approve(client, name, "PlanReady", 0);
        wait_and_approve(client, name, "WorkReady", 0);
        wait_for_status(client, name, TaskStatus::is_complete);
        forge.push_line(&format!("task/{name}"), "theirs.txt", "theirs");
        client.send_reply(&client.get_task(name).unwrap(), "More").unwrap();
        wait_and_approve(client, name, "WorkReady", 1);
        wait_for_status(client, name, TaskStatus::is_complete);
    };
    let keywords = [
        "approval",
        "deliver",
        "status update",
        "start update",
        "pushed",
        "pull request",
        "git fetch",
        "git merge",
        "report outcome",
        "report publish",
    ];
    run_crash_matrix(
        json!({"review": ["plan", "delivery"], "delivery": "pullRequest"}),
        (&keywords, script),
        |env, _, forge, name| {
            assert_eq!(
                forge.run_as_teammate(&format!("git log --format=%s --name-only origin/main..origin/task/{name}")),
                format!("Do the work\n\n{name}.2\ntheirs\n\ntheirs.txt\nDo the work\n\n{name}.1")
            );
            assert_eq!(
                forge.list_pull_requests().iter().filter(|[branch, ..]| *branch == format!("task/{name}")).count(),
                1
            );
            assert!(read_file(env.marker_path("notifications")).matches(&format!(" {name} succeeded")).count() <= 2);
            assert_contains(
                &env.run_shell(
                    &env.root.join("reports.git"),
                    &format!("git grep -h -F {name}.2 main -- 'shop/{name}-*'"),
                ),
                &format!("{name}.2"),
            );
        },
    );
}

#[test]
fn rebase_and_fast_forward_recover_from_crashes() {
    let script: Script = |client, forge, name| {
        wait_for_status(client, name, TaskStatus::is_complete);
        forge.run_as_teammate("git -C ../home/code/shop commit -q --allow-empty -m moved");
        let details = execbro_resources::RequestDetails {
            delivery: Some(execbro_resources::Delivery::Direct),
            ..Default::default()
        };
        client.send_request_with_details(&client.get_task(name).unwrap(), Action::Deliver, details).unwrap();
        wait_for_status(client, name, |status| status.is_complete() && status.message.contains("landed"));
    };
    run_crash_matrix(
        json!({}),
        (
            &["status update", "start update", "deliver", "git rebase", "git checkout", "git merge", "git status"],
            script,
        ),
        |env, repo, _, name| {
            assert_eq!(
                env.run_git(repo, &format!("log -2 --format=%s; git status --short; ls {name}.1")),
                format!("Do the work\nmoved\n{name}.1")
            );
        },
    );
}
