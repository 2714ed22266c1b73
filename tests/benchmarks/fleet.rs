//! A fleet's claim latency, and its request load on the API server.

use std::sync::mpsc::channel;

use execbro_resources::{Manifest, TaskSpec};
use serde_json::json;

use crate::measure::{compute_median, measure_milliseconds, read_memory_megabytes};
use crate::support::{Fleet, TestEnvironment};

const BURST_TASK_COUNT: usize = 60;

/// Returns the total and the conflicting request counts from the API server's metrics.
fn count_requests(fleet: &Fleet) -> [f64; 2] {
    let metrics = fleet.client_env.run_command_line("kubectl get --raw /metrics").expect_success();
    let is_execbro_metric = |line: &&str| {
        line.starts_with("apiserver_request_total")
            && (line.contains("group=\"execbro.dev\"") || line.contains("resource=\"events\""))
    };
    let count = |part: &str| {
        let lines = metrics.lines().filter(is_execbro_metric).filter(|line| line.contains(part));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    [count(""), count("code=\"409\"")]
}

fn measure_fleet(host_count: usize) {
    let fleet = Fleet::start(json!({"agent": {"command": ["touch", "a"]}, "delivery": "push"}));
    let host = |number| {
        let mut host = fleet.create_host(&format!("host-{number}"), fleet.cluster.port, 300);
        host.start_controller();
        host
    };
    let (hosts, client_env): (Vec<TestEnvironment>, _) = ((0..host_count).map(host).collect(), &fleet.client_env);
    (0..host_count).for_each(|number| {
        fleet.wait_for_host(&format!("host-{number}"), |it| it.repos.values().any(|it| it == "Ready"))
    });
    // From here on, reads of `client_env` come from the watch cache.
    let (sender, changes) = channel();
    let _watch = client_env.client.store.watch(Box::new(move |_| sender.send(()).unwrap_or_default())).unwrap();
    let create = |name: &str| {
        let spec = TaskSpec { repo: "shop".into(), prompt: Some("Do it".into()), ..TaskSpec::default() };
        client_env.client.store.create(&Manifest::new(name, &spec).unwrap()).unwrap();
    };
    let claim = compute_median((0..15).map(|round| {
        let name = format!("single-{round}");
        let time = measure_milliseconds(|| {
            create(&name);
            changes.iter().find(|()| client_env.get_status(&name).placement.host.is_some());
        });
        client_env.wait_for_success(&name);
        time
    }));
    let before = count_requests(&fleet);
    let names = Vec::from_iter((0..BURST_TASK_COUNT).map(|number| format!("burst-{number}")));
    let burst = measure_milliseconds(|| {
        names.iter().for_each(|name| create(name));
        names.iter().for_each(|name| drop(client_env.wait_for_success(name)));
    });
    let after = count_requests(&fleet);
    let [requests_per_task, conflicts_per_task] =
        [0, 1].map(|index| (after[index] - before[index]) / BURST_TASK_COUNT as f64);
    let memory =
        read_memory_megabytes(hosts[0].wait_for_process("execbro controller").pid, "VmRSS").unwrap_or_default();
    println!(
        "{host_count:>5}{claim:>9.0} ms{requests_per_task:>20.1}{conflicts_per_task:>10.1}{:>10.1} s{memory:>7.0} MB",
        burst / 1e3
    );
}

pub fn bench_fleet() {
    println!("hosts       claim   requests per Task  collided    60 Tasks    memory");
    [1, 3, 10].into_iter().for_each(measure_fleet);
}
