//! Planning, applying and awaiting a project's tests, by command and over MCP, against running them directly.

use serde_json::{Value, json};

use crate::measure::{compute_median, compute_medians, measure_milliseconds, print_timing};
use crate::support::{Mcp, Output, TestEnvironment, merge_json, write_file};

const ROUNDS: usize = 11;
const MANIFEST: &str = r#"{"dependencies": {"expo": "1"}, "scripts": {"test": "true"}}"#;

/// `step` takes a step's name and the result of the previous step.
fn time_steps(interface: &str, baseline: f64, mut step: impl FnMut(&str, &Value) -> Value) {
    const STEPS: [&str; 3] = ["plan", "apply", "wait"];
    let times = compute_medians((0..ROUNDS).map(|_| {
        let mut previous_result = Value::Null;
        STEPS.map(|name| measure_milliseconds(|| previous_result = step(name, &previous_result)))
    }));
    STEPS.iter().zip(times).for_each(|(name, time)| print_timing(&format!("{interface}: {name}"), time, None));
    print_timing(&format!("{interface}: all three"), times.iter().sum(), Some(baseline));
}

pub fn bench_operations() {
    let env = TestEnvironment::with_running_controller();
    let app = env.create_checkout("shop", &[("package.json", MANIFEST), (".gitignore", "node_modules/\n")]).path;
    write_file(&app.join("node_modules/.bin/expo"), "");
    let baseline = compute_median((0..ROUNDS).map(|_| measure_milliseconds(|| drop(env.run_shell(&app, "npm test")))));
    print_timing("npm test, of a script that does nothing", baseline, None);

    let execbro = |arguments: &[&str]| {
        Output::from_command(env.create_execbro_command().args(arguments).current_dir(&app), "").expect_success()
    };
    time_steps("command", baseline, |step, previous_result| match step {
        "plan" => serde_json::from_str(&execbro(&["plan", "test", "--json"])).unwrap(),
        "apply" => execbro(&["apply", "--plan", previous_result["planId"].as_str().unwrap(), "--approve"]).into(),
        _ => {
            execbro(&["wait", previous_result.as_str().unwrap().split(' ').next().unwrap(), "--for=completion"]).into()
        }
    });

    let mut mcp = Mcp::start(&mut env.create_execbro_command());
    let with_workspace = |extra_arguments: Value| merge_json(json!({"workspacePath": app}), &extra_arguments);
    time_steps("MCP", baseline, |step, previous_result| match step {
        "plan" => mcp.call_for_json("operation_plan", with_workspace(json!({"operation": "test"}))),
        "apply" => mcp.call_for_json(
            "operation_apply",
            with_workspace(json!({"planId": previous_result["planId"], "approved": true})),
        ),
        _ => {
            let awaited =
                mcp.call_for_json("operation_await", with_workspace(json!({"runId": previous_result["runId"]})));
            assert_eq!(awaited["outcome"], "completed", "{awaited:#}");
            awaited
        }
    });
}
