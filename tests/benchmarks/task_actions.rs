//! The latency of queueing, replying to and cancelling a Task, by command and over HTTP.

use serde_json::json;

use crate::measure::{compute_medians, measure_milliseconds, print_timing};
use crate::server::Server;
use crate::start::wait_for_housekeeping;
use crate::support::TestEnvironment;

const ROUNDS: usize = 15;
/// Opening a named pipe blocks until its other end is opened, so no polling is needed.
const AGENT_SCRIPT: &str = "echo work >>work.txt; : >$LAB/marks/started; exec sleep 100000";

/// `queue` returns the Task's name; `send_action` takes a verb and that name.
fn time_verbs(env: &TestEnvironment, interface: &str, queue: impl Fn() -> String, send_action: impl Fn(&str, &str)) {
    let wait_for_agent_start = || drop(std::fs::read(env.marker_path("started")).unwrap());
    let round = |_| {
        wait_for_housekeeping(env);
        let mut name = String::new();
        let queued = measure_milliseconds(|| {
            name = queue();
            wait_for_agent_start();
        });
        let replied = measure_milliseconds(|| {
            send_action("reply", &name);
            wait_for_agent_start();
        });
        let cancelled = measure_milliseconds(|| {
            send_action("cancel", &name);
            env.run_execbro(&["wait", "task", &name, "--for=condition=Complete"]).expect_success();
        });
        [queued, replied, cancelled]
    };
    let verbs = ["queue, to its agent's start", "reply, to its agent's restart", "cancel, to saved and reported"];
    for (verb, time) in verbs.iter().zip(compute_medians((0..ROUNDS).map(round))) {
        print_timing(&format!("{interface}: {verb}"), time, None);
    }
}

pub fn bench_task_actions() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[], json!({"agent": {"command": ["sh", "-c", AGENT_SCRIPT]}}));
    env.run_shell(&env.root, "mkfifo marks/started");
    let queue = || {
        let name = format!("t{}", fastrand::u64(..));
        env.run_execbro(&["run", "Do it", "--detach", "--name", &name, "--repo", repo.path.to_str().unwrap()])
            .expect_success();
        name
    };
    time_verbs(&env, "command", queue, |verb, name| {
        env.run_execbro(&[&[verb, name][..], if verb == "reply" { &["More"] } else { &[] }].concat()).expect_success();
    });

    let server = Server::start(&env);
    let queue = || {
        let queued = server.send_json("POST /api/tasks", json!({"repo": "shop", "prompt": "Do it"})).expect_status(201);
        queued["id"].as_str().unwrap().to_owned()
    };
    time_verbs(&env, "HTTP", queue, |verb, name| {
        let body = if verb == "reply" { json!({"text": "More"}) } else { json!({}) };
        server.send_json(&format!("POST /api/tasks/{name}/{verb}"), body).expect_status(200);
    });
}
