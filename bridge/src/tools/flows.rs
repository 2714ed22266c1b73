//! Submitting and withdrawing flows for the proof.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use execbro_disk::{Durability, ignore_missing, write_json};
use execbro_drivers::metro::AppError;
use execbro_resources::{FlowComparison, FlowRetirement, FlowVerdict, validate_name};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{NoInput, Tool, ToolCall};
use crate::flow::{AgentStep, Flow};
use crate::proof::FlowHistory;

const MAX_FLOWS: usize = 10;

pub fn list_tools() -> Vec<Tool> {
    let submit = Tool::new(
        "submit_flow",
        r#"Submit a short flow that ends in an expectation that was false before your change, such as [{"tap": "Orders"}, {"expect": "Total"}]. It runs now, also on the base commit, and you are told whether it shows your change. It runs again in each proof, always from a fresh, signed-in launch, without mocks and against the real backend. It stays submitted even if it fails; the same name replaces it."#,
        submit_flow,
    );
    vec![
        submit.without_device().with_task_scope(true),
        Tool::new("withdraw_flow", "Remove a submitted flow from the proof, unless it crashed the app.", withdraw_flow)
            .without_device()
            .with_task_scope(true),
        Tool::new("get_usage_guide", "How to debug with these tools.", get_usage_guide).without_device(),
    ]
}

fn get_usage_guide(_: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let skill = include_str!("../../usage-guide.md");
    Ok(skill.rsplit_once("---\n\n").map_or(skill, |(_front_matter, guide)| guide).to_owned())
}

#[derive(Deserialize, JsonSchema)]
struct SubmitFlowInput {
    /// Such as add-note.
    name: String,
    steps: Vec<AgentStep>,
}

fn submit_flow(call: &ToolCall<'_>, SubmitFlowInput { name, steps }: SubmitFlowInput) -> Result<String> {
    let task = call.bridge.task().context("only a Task has a proof")?;
    let apps = call.list_matching_apps();
    ensure!(!apps.is_empty(), super::NOT_PROVISIONED_MESSAGE);
    validate_name(&name).map_err(|cause| anyhow!("name: {cause}"))?;
    let flow = Flow::from_agent_steps(name, task.sign_in.clone(), steps, &task.worktree, Some(&task.flow_secrets))?;
    let file = get_flow_path(&task.report_directory, &flow.name);
    ensure!(
        file.exists() || Flow::list_files(&task.report_directory).len() < MAX_FLOWS,
        "a Task has at most {MAX_FLOWS} flows"
    );
    call.mark_as_app_data();
    let mut results = Vec::new();
    for app in &apps {
        // A flow that this machine cannot run would only make the proof fail.
        let result = call.bridge.compare_submitted_flow(app, &flow).with_context(|| format!("On {}", app.name));
        results.push(result.context("The flow could not be played, so it is not submitted")?);
        if results.last().is_some_and(|result| result.verdict.is_blocking()) {
            break;
        }
    }
    // A failure on any device decides. Otherwise one device on which it shows the change is enough.
    let failed_result =
        results.iter().filter(|result| !result.verdict.has_passed()).max_by_key(|result| result.verdict);
    let result = failed_result.or(results.iter().min_by_key(|result| result.verdict)).context("no device")?;
    let mut history = FlowHistory::load(&task.report_directory);
    history.record_result(flow.get_fingerprint(), result);
    history.save(&task.report_directory)?;
    write_json(&file, &flow.to_json()?, Durability::Synced)?;
    if has_crashed_app(result) {
        fs_err::write(get_crash_marker_path(&file), "")?;
    } else {
        ignore_missing(fs_err::remove_file(get_crash_marker_path(&file)))?;
    }
    if result.verdict.has_passed() {
        call.bridge.schedule_early_proof();
    }
    describe_result(result, &describe_submitted_flows(&task.report_directory))
}

fn has_crashed_app(result: &FlowComparison) -> bool {
    result.final_failure.as_ref().is_some_and(|failure| failure.is_crash && failure.step_index.is_some())
}

/// Tells the agent what `result` means for the proof. It is an error if the flow fails.
fn describe_result(result: &FlowComparison, submitted_flows: &str) -> Result<String> {
    let FlowComparison { name, device, explanation, .. } = result;
    let failure = result.final_failure.as_ref().map_or("", |failure| &failure.message);
    let description = match result.verdict {
        FlowVerdict::ShowsChange => format!("passes, and shows the change. {explanation}"),
        FlowVerdict::ShowsNothing => format!(
            "passes, but does not show the change. {explanation} That is right for a refactoring. Otherwise submit it \
             again, ending on the screen that you changed."
        ),
        FlowVerdict::Flaky => format!("is flaky, and so shows nothing. {explanation} {failure}"),
        verdict if verdict.is_blocking() => {
            let alternative = if has_crashed_app(result) { "" } else { ", or remove it with withdraw_flow" };
            bail!(AppError(format!(
                "{submitted_flows} The flow {name} fails, and will fail the proof. Fix the app or the steps and submit \
                 it again under the same name{alternative}: On {device}: {failure}"
            )));
        }
        _ => format!("passes. The proof will try again to compare it with the base commit. {explanation}\n"),
    };
    Ok(format!("The flow {name} {description} {submitted_flows}"))
}

#[derive(Deserialize, JsonSchema)]
struct Withdraw {
    name: String,
}

fn withdraw_flow(call: &ToolCall<'_>, Withdraw { name }: Withdraw) -> Result<String> {
    let task = call.bridge.task().context("only a Task has a proof")?;
    validate_name(&name).map_err(|cause| anyhow!("name: {cause}"))?;
    let file = get_flow_path(&task.report_directory, &name);
    ensure!(file.exists(), "there is no flow {name}. {}", describe_submitted_flows(&task.report_directory));
    ensure!(
        !get_crash_marker_path(&file).exists(),
        "the flow {name} crashed the app, so it stays in the proof; fix the app and submit it again"
    );
    ignore_missing(fs_err::remove_file(file.with_extension("yaml")))?;
    let mut history = FlowHistory::load(&task.report_directory);
    history.retire_flow(&name, FlowRetirement::Withdrawn);
    history.save(&task.report_directory)?;
    fs_err::remove_file(file)?;
    call.bridge.schedule_early_proof();
    Ok(format!("The flow {name} is withdrawn. {}", describe_submitted_flows(&task.report_directory)))
}

fn get_flow_path(report_directory: &Path, name: &str) -> PathBuf {
    report_directory.join(format!("flows/{name}.json"))
}

/// Exists if the submitted flow made the app throw, freeze or close.
fn get_crash_marker_path(flow_path: &Path) -> PathBuf {
    flow_path.with_extension("crashed")
}

fn describe_submitted_flows(report_directory: &Path) -> String {
    let files = Flow::list_files(report_directory);
    let names = Vec::from_iter(files.iter().filter_map(|file| file.file_stem()?.to_str()));
    format!("Submitted flows: {}.", if names.is_empty() { "none".to_owned() } else { names.join(", ") })
}
