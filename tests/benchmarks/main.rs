//! Every benchmark, each against its baseline in the same run. `tests/bench NAME…` runs only those.

mod app;
mod dashboard;
mod fleet;
mod growth;
mod inputs;
mod large_state;
mod large_state_fixture;
mod mcp;
mod measure;
mod operations;
mod proof;
mod provision;
mod report;
#[allow(dead_code)]
#[path = "../e2e/dashboard/server.rs"]
mod server;
mod start;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;
mod task_actions;
mod throughput;
mod tools;

fn main() {
    let benchmarks: [(&str, fn()); 19] = [
        ("start", start::bench_example_app),
        ("router", start::bench_router_app),
        ("monorepo", start::bench_monorepo),
        ("pnpm", start::bench_pnpm_app),
        ("disk", start::bench_disk_usage),
        ("frame", app::bench_first_frame),
        ("throughput", throughput::bench_throughput),
        ("many", large_state::bench_ten_thousand_tasks),
        ("most", large_state::bench_hundred_thousand_tasks),
        ("mcp", mcp::bench_mcp_startup),
        ("tools", tools::bench_tools),
        ("proof", proof::bench_proof),
        ("growth", growth::bench_growth),
        ("steering", task_actions::bench_task_actions),
        ("operations", operations::bench_operations),
        ("dashboard", dashboard::bench_dashboard),
        ("report", report::bench_report),
        ("fleet", fleet::bench_fleet),
        ("provision", provision::bench_provision),
    ];
    let requested = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let names = benchmarks.map(|(name, _)| name);
    assert!(requested.iter().all(|name| names.contains(&name.as_str())), "the benchmarks are {}", names.join(", "));
    for (name, run) in
        benchmarks.into_iter().filter(|(name, _)| requested.is_empty() || requested.iter().any(|it| it == name))
    {
        println!("\n## {name}");
        run();
    }
}
