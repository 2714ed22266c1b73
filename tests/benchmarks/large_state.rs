//! With many finished Tasks: the verbs against kubectl on a local API server, a restart, and the idle controller.

use std::process::Stdio;
use std::time::Duration;

use execbro_client::to_public_document;
use execbro_resources::{Key, TaskSpec};
use serde_json::{Value, json};

use crate::large_state_fixture::{TASK_COUNT, create_finished_tasks};
use crate::measure::{compute_median, measure_milliseconds, print_timing, read_memory_megabytes};
use crate::start::{apply_yaml, time_start};
use crate::support::{Cluster, Output, TestEnvironment, format_task_yaml, read_file, wait_until, write_file};

const VERBS: [(&str, usize); 4] =
    [("get task task-5000", 21), ("apply -f new.yaml", 21), ("get tasks", 5), ("get tasks -o json", 3)];

fn fill_cluster(env: &TestEnvironment, template: &Value) {
    let port = env.first_port + 3;
    let mut proxy =
        env.create_command("kubectl").args(["proxy", &format!("--port={port}")]).stdout(Stdio::null()).spawn().unwrap();
    let url = format!("http://127.0.0.1:{port}/apis/execbro.dev/v1alpha1/tasks");
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    wait_until("the proxy is up", || agent.get(&url).call().ok());
    std::thread::scope(|scope| {
        for first in 0..8 {
            let agent = agent.clone();
            let url = &url;
            let mut task = template.clone();
            scope.spawn(move || {
                for number in (first..TASK_COUNT).step_by(8) {
                    task["metadata"] = json!({"name": format!("task-{number}")});
                    agent.post(url).send_json(&task).unwrap().body_mut().read_to_vec().unwrap();
                }
            });
        }
    });
    proxy.kill().and_then(|()| proxy.wait()).unwrap();
}

/// Linux's counts of the controller's read calls and nanoseconds on a CPU.
fn read_process_counters(pid: u32) -> (u64, u64) {
    let first_number = |text: &str| text.split_whitespace().find_map(|word| word.parse::<u64>().ok()).unwrap();
    let threads = execbro_drivers::tree::list_children(format!("/proc/{pid}/task").as_ref());
    let cpu = threads.iter().map(|thread| first_number(&(read_file(thread.join("schedstat")) + " 0"))).sum();
    (first_number(read_file(format!("/proc/{pid}/io")).split_once("syscr").unwrap().1), cpu)
}

fn measure_idle_usage(env: &TestEnvironment) {
    let pid = find_controller_pid(env);
    let sample_second = |_| {
        let before = read_process_counters(pid);
        std::thread::sleep(Duration::from_secs(1));
        let after = read_process_counters(pid);
        (after.0 - before.0, after.1.saturating_sub(before.1))
    };
    let samples: Vec<(u64, u64)> = (0..60).map(sample_second).collect();
    let idle_seconds = samples.iter().filter(|(reads, cpu)| *reads == 0 && *cpu < 1_000_000).count();
    let cpu = samples.iter().map(|(_, cpu)| cpu).sum::<u64>() / 1_000_000;
    println!(
        "idle for 60 s, with two relists: {idle_seconds} s with no read and under 1 ms of CPU; {cpu} ms of CPU in all"
    );
}

fn find_controller_pid(env: &TestEnvironment) -> u32 {
    env.wait_for_process("execbro controller").pid
}

fn time_verbs(env: &TestEnvironment, tool: &str, tag: &str) -> [f64; 4] {
    VERBS.map(|(arguments, rounds)| {
        compute_median((0..rounds).map(|round| {
            write_file(&env.root.join("new.yaml"), &format_task_yaml(&format!("{tag}-{round}"), "", "suspend: true"));
            let mut command = if tool == "execbro" { env.create_execbro_command() } else { env.create_command(tool) };
            command.args(arguments.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
            measure_milliseconds(|| assert!(command.status().unwrap().success()))
        }))
    })
}

fn time_starts(env: &TestEnvironment, tag: &str) -> f64 {
    compute_median((0..15).map(|round| time_start(env, (&format!("{tag}-{round}"), 1), &json!({}), apply_yaml)))
}

/// The time until the Tasks of two running agents are reconciled, detected through an edit made while the controller is
/// stopped.
fn time_restart(env: &mut TestEnvironment) -> f64 {
    const RUNNING_TASKS: [&str; 2] = ["live-a", "live-b"];
    RUNNING_TASKS.iter().for_each(|name| env.apply_task(name, &format!("reach {name}; exec sleep 100000"), json!({})));
    RUNNING_TASKS.iter().for_each(|name| drop(env.wait_for_reason(name, "AgentRunning")));
    let time = compute_median((2..7).map(|generation| {
        env.kill_controller();
        let edit = format!(r#"{{"spec": {{"priority": {generation}}}}}"#);
        RUNNING_TASKS
            .iter()
            .for_each(|name| drop(env.run_execbro(&["patch", "task", name, "-p", &edit]).expect_success()));
        let records = RUNNING_TASKS.map(|name| env.home().status().join(format!("tasks/{name}.json")));
        measure_milliseconds(|| {
            env.start_controller();
            while !records.iter().all(|file| read_file(file).contains(&format!("\"observedGeneration\": {generation}")))
            {
                std::thread::sleep(Duration::from_millis(2));
            }
        })
    }));
    RUNNING_TASKS.iter().for_each(|name| drop(env.run_execbro(&["delete", "task", name]).expect_success()));
    time
}

fn print_memory(env: &TestEnvironment, scenario: &str) {
    let mut node = env
        .create_command("node")
        .args(["-e", "console.log(); setInterval(() => {}, 1e6)"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(node.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    for (label, count) in [("idle memory", "VmRSS"), ("  of which not mapped files", "RssAnon")] {
        let [execbro_value, baseline] =
            [find_controller_pid(env), node.id()].map(|pid| read_memory_megabytes(pid, count).unwrap_or_default());
        println!(
            "{label}, {scenario}: {execbro_value:.1} MB, {:.0}% of an idle Node's {baseline:.1} MB",
            execbro_value / baseline * 100.0
        );
    }
    node.kill().and_then(|()| node.wait()).unwrap();
}

/// Returns an environment with `count` finished Tasks and a stopped controller.
fn create_large_state_env(count: usize) -> TestEnvironment {
    let mut env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.run_execbro(&["wait", "repo/shop", "--for=condition=Ready"]).expect_success();
    print_memory(&env, "with no Tasks");
    print_timing("apply to agent start, with no Tasks", time_starts(&env, "early"), None);
    env.kill_controller();
    create_finished_tasks(&env, "early-0-0", count);
    env.run_shell(&env.root, "sync");
    assert!(
        Output::from_command(env.create_execbro_command().args(["get", "tasks"]), "").expect_success().lines().count()
            > count
    );
    env
}

fn compare_with_kubectl(env: &mut TestEnvironment, verbs: [Option<f64>; 4], restart: Option<f64>) {
    let offline_times = time_verbs(env, "execbro", "down");
    env.start_controller();
    env.wait_for_reason("down-20", "Suspended");
    let online_times = time_verbs(env, "execbro", "up");
    for (index, (verb, _)) in VERBS.iter().enumerate() {
        verbs[index].iter().for_each(|baseline| print_timing(&format!("kubectl {verb}"), *baseline, None));
        print_timing(&format!("execbro {verb}"), online_times[index], verbs[index]);
        print_timing("  with its controller down", offline_times[index], verbs[index]);
    }
    env.run_execbro(&["delete", "tasks", "--field-selector", "spec.suspend=true"]).expect_success();
    print_timing("apply to agent start", time_starts(env, "late"), None);
    restart.iter().for_each(|baseline| print_timing("kube-apiserver, start to ready", *baseline, None));
    print_timing("controller restart to all live work adopted", time_restart(env), restart);
    if cfg!(target_os = "linux") {
        measure_idle_usage(env);
    }
    print_memory(env, "with those Tasks");
}

pub fn bench_ten_thousand_tasks() {
    let mut env = create_large_state_env(TASK_COUNT);
    let mut cluster = Cluster::with_schemaless_tasks(&env);
    fill_cluster(&env, &to_public_document(&env.client.require_object(&Key::of::<TaskSpec>("early-0-0")).unwrap()));
    let verbs = time_verbs(&env, "kubectl", "new");
    let restart = compute_median((0..3).map(|_| measure_milliseconds(|| cluster.restart(&env))));
    drop(cluster);
    compare_with_kubectl(&mut env, verbs.map(Some), Some(restart));
}

pub fn bench_hundred_thousand_tasks() {
    compare_with_kubectl(&mut create_large_state_env(10 * TASK_COUNT), [None; 4], None);
}
