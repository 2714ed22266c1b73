//! Running a flow outside a Task.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Tool, ToolCall};
use crate::bridge::{Bridge, BridgeScope};
use crate::flow::{AgentStep, Flow, FlowOptions, FlowResult, FlowRunner, StepStatus};
use crate::monitor::AppMonitor;
use crate::screenshot::Screenshot;

const MAX_ATTACHED_SCREENSHOT_COUNT: usize = 5;

pub fn list_tools() -> Vec<Tool> {
    let description = "Reload the app and play a flow: a Maestro YAML file, a report's flow file, or steps.";
    vec![Tool::new("run_flow", description, run_flow).with_task_scope(false)]
}

#[derive(Deserialize, JsonSchema)]
struct RunFlowInput {
    file: Option<PathBuf>,
    steps: Option<Vec<AgentStep>>,
    /// A Maestro file's variables.
    #[serde(default)]
    env: BTreeMap<String, String>,
}

fn run_flow(call: &ToolCall<'_>, input: RunFlowInput) -> Result<String> {
    let flow = match (input.file, input.steps) {
        (Some(file), None) => Flow::read(&call.resolve_path(&file)?)?,
        (None, Some(steps)) => {
            Flow::from_agent_steps("given".into(), Vec::new(), steps, &std::env::current_dir()?, None)?
        }
        _ => bail!("give either file or steps"),
    };
    let directory = tempfile::tempdir()?;
    let options = FlowOptions { variables: input.env, ..FlowOptions::new(directory.path().to_owned()) };
    let (device_name, result) = launch_and_run(call, &flow, &options)?;
    for file in result.screenshots.iter().take(MAX_ATTACHED_SCREENSHOT_COUNT) {
        call.attach_screenshot(Screenshot::from_png(&fs_err::read(file)?)?);
    }
    result.to_result()?;
    let skipped = result.steps.iter().filter(|step| step.status != StepStatus::Passed);
    let notes = skipped.map(|step| {
        format!("\nStep {}, {}: {}", step.number, step.description, json!(step.status).as_str().unwrap_or_default())
    });
    Ok(format!("The flow {} passes on {device_name}.{}", flow.name, String::from_iter(notes)))
}

/// Returns the device's name with the result.
fn launch_and_run(call: &ToolCall<'_>, flow: &Flow, options: &FlowOptions) -> Result<(String, FlowResult)> {
    let BridgeScope::Standalone(_, secrets) = &call.bridge.scope else { bail!("in a Task, use submit_flow") };
    let app = call.get_app_with_journal()?;
    let mut runner =
        FlowRunner::new(call.bridge, &app, AppMonitor::start_app(call.bridge, &app, false, Duration::ZERO)?)?;
    runner.sign_in(&flow.sign_in, secrets)?;
    Ok((app.name.clone(), runner.run(flow, options)))
}

impl Bridge {
    /// Restarts the connected app on `device`, signs in and runs `flow`. Returns the device's name with the result.
    pub fn replay_flow(
        &self,
        device: Option<String>,
        flow: &Flow,
        options: &FlowOptions,
    ) -> Result<(String, FlowResult)> {
        self.redactor.register_variables(&options.variables);
        let mut call = ToolCall::new(self);
        call.device = device;
        let result = self.run_exclusive(Default::default(), || launch_and_run(&call, flow, options));
        result.map_err(|error| anyhow::anyhow!(self.redactor.redact(&format!("{error:#}"))))
    }
}
