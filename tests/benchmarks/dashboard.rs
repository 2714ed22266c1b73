//! The dashboard with 10,000 Tasks and 50 open event streams, against one with an empty queue.

use std::time::Instant;

use crate::large_state_fixture::{TASK_COUNT, create_finished_tasks};
use crate::measure::{compute_median, compute_medians, measure_milliseconds, read_memory_megabytes};
use crate::server::{Server, create_browser_command};
use crate::support::{Output, TestEnvironment};
use serde_json::json;

const STREAM_COUNT: usize = 50;

/// The rounds are interleaved, so that background load affects both servers equally.
fn print_comparison(label: &str, rounds: impl Iterator<Item = [f64; 2]>) {
    let [empty, full] = compute_medians(rounds);
    println!("{label:<34}{empty:>9.2} ms{full:>11.2} ms{:>8.2}x", full / empty);
}

pub fn bench_dashboard() {
    let empty_env = TestEnvironment::with_running_controller();
    let mut env = TestEnvironment::with_running_controller();
    [&empty_env, &env].into_iter().for_each(|env| drop(env.create_repo()));
    env.apply_task("original", "touch a", json!({}));
    env.wait_for_success("original");
    env.kill_controller();
    create_finished_tasks(&env, "original", TASK_COUNT);
    env.run_shell(&env.root, "sync");
    env.start_controller();
    env.apply_task("waiting", "true", json!({"suspend": true}));
    env.wait_for_reason("waiting", "Suspended");
    let script =
        "mkdir src; for index in $(seq 300); do seq -f 'export const value%g = 1;' 20 >src/file$index.ts; done";
    env.apply_task("wide", script, json!({"review": ["delivery"]}));
    env.wait_for_reason("wide", "WorkReady");

    let empty = Server::start(&empty_env);
    let started_at = Instant::now();
    let full = Server::start(&env);
    let startup_time = started_at.elapsed();
    assert!(full.get_json("/api/tasks")["totals"]["done"] == TASK_COUNT + 1);
    let mut streams = Vec::from_iter((0..STREAM_COUNT).map(|_| full.stream_events("")));

    println!("{:<34}{:>12}{:>14}", "median", "empty", format!("{TASK_COUNT} Tasks"));
    for route in [
        "GET /api/queue?limit=10",
        "GET /api/queue",
        "GET /api/queue?q=the+work",
        "GET /api/tasks",
        "GET /api/tasks?repo=shop",
        "GET /api/repos",
    ] {
        let measure_request =
            |server: &Server| measure_milliseconds(|| assert_eq!(server.send_request(route).status, 200));
        print_comparison(route, (0..1001).map(|_| [&empty, &full].map(measure_request)));
    }
    let mut node = create_browser_command(&env, "tests/benchmarks/dashboard.mjs");
    let pages = [
        ("", format!("{}/#/", empty.url), ".empty"),
        ("the queue page, loaded and drawn", format!("{}/#/", full.url), ".rows"),
        ("a search, loaded and drawn", format!("{}/#/?q=the+work", full.url), ".rows"),
        ("a diff of 300 files", format!("{}/#/tasks/wide/changes", full.url), ".line"),
    ];
    let page_inputs = Vec::from_iter(pages.iter().map(|(_, url, selector)| json!([url, selector])));
    let input = json!({"signInLink": full.sign_in_link(), "pages": page_inputs}).to_string();
    let output = Output::from_command(node.args([empty.sign_in_link(), "phone", &input]), "").expect_success();
    let rounds: Vec<Vec<f64>> = serde_json::from_str(&output).unwrap();
    for (index, (label, ..)) in pages.iter().enumerate().skip(1) {
        print_comparison(label, rounds.iter().map(|times| [times[0], times[index]]));
    }

    let time_broadcast = |round: usize| {
        let name = format!("new-{round}");
        env.apply_task(&name, "true", json!({"suspend": true}));
        measure_milliseconds(|| {
            streams.iter_mut().for_each(|events| assert!(events.any(|event| event.ends_with(&name))))
        })
    };
    println!("a new Task reaches all {STREAM_COUNT} streams in {:.0} ms", compute_median((0..11).map(time_broadcast)));
    let memory = read_memory_megabytes(env.wait_for_process("execbro dashboard").pid, "VmRSS").unwrap_or_default();
    println!("start-up takes {} ms; resident memory is {memory:.0} MB", startup_time.as_millis());
}
