//! The latency of tool calls on a running app, against Playwright MCP on the same page.

use execbro_drivers::web;
use serde_json::json;

use crate::measure::{compute_medians, measure_milliseconds, print_timing};
use crate::start::{create_env_with_checkout, wait_for_prewarmed_copies};
use crate::support::{Mcp, TestEnvironment, tool_path, write_file};

const ROUND_COUNT: usize = 21;

/// Starts Playwright MCP with the screen of execbro's browser, on the app that Metro serves on `port`.
fn start_playwright(env: &TestEnvironment, port: u16) -> Mcp {
    let config = json!({"browser": {
        "isolated": true,
        "launchOptions": {"headless": true, "executablePath": web::find_browser(None).unwrap(), "chromiumSandbox": false},
        "contextOptions": {"viewport": {"width": 390, "height": 844}, "deviceScaleFactor": 2},
    }});
    write_file(&env.root.join("playwright.json"), &config.to_string());
    let mut command = env.create_command("node");
    command.arg(tool_path("benchmark-peers/node_modules/@playwright/mcp/cli.js"));
    let mut playwright = Mcp::attach(command.args(["--config", "playwright.json"]).current_dir(&env.root));
    playwright.call("browser_navigate", json!({"url": format!("http://127.0.0.1:{port}/")}));
    playwright.call("browser_wait_for", json!({"text": "Notes"}));
    playwright
}

pub fn bench_tools() {
    let (env, _) = create_env_with_checkout(TestEnvironment::create_example_checkout);
    env.apply_resource("DeviceSlot", "browser", json!({"platform": "web"}));
    env.apply_task("a", "execbro provision && reach running; exec sleep 100000", json!({}));
    env.wait_for_marker("running");
    wait_for_prewarmed_copies(&env, 1);
    let mut execbro = Mcp::start(env.create_execbro_command().env("EXECBRO_TASK", "a"));
    let mut playwright = start_playwright(&env, env.get_status("a").metro_port.unwrap());
    let time_call = |mcp: &mut Mcp, tool, arguments| measure_milliseconds(|| drop(mcp.call(tool, arguments)));
    // Each tap opens the other tab, so that it changes the screen.
    let run_round = |round: usize| {
        let tab = ["Notes", "Orders"][round % 2];
        let times = [
            time_call(&mut execbro, "tap", json!({"text": tab})),
            time_call(&mut playwright, "browser_click", json!({"target": format!("role=tab[name=\"{tab}\"]")})),
            time_call(&mut execbro, "get_screen_state", json!({})),
            time_call(&mut playwright, "browser_snapshot", json!({})),
            time_call(&mut execbro, "screenshot", json!({})),
            time_call(&mut playwright, "browser_take_screenshot", json!({"type": "png", "scale": "device"})),
        ];
        assert!(!execbro.images.is_empty() && !playwright.images.is_empty());
        times
    };
    let times = compute_medians((0..ROUND_COUNT).map(run_round));
    for (tool, pair) in ["tap", "get_screen_state", "screenshot"].iter().zip(times.chunks(2)) {
        print_timing(&format!("Playwright MCP's equivalent of {tool}"), pair[1], None);
        print_timing(tool, pair[0], Some(pair[1]));
    }

    let calls = [
        ("get_logs", json!({})),
        ("execute_in_app", json!({"expression": "1 + 1"})),
        ("input_text", json!({"testID": "note-input", "text": "Milk"})),
        ("reload_app", json!({})),
    ];
    let run_round = |_| {
        execbro.call("tap", json!({"text": "Notes"}));
        calls.each_ref().map(|(tool, arguments)| time_call(&mut execbro, tool, arguments.clone()))
    };
    let times = compute_medians((0..11).map(run_round));
    calls.iter().zip(times).for_each(|((tool, _), time)| print_timing(tool, time, None));
}
