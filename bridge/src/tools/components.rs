//! React's components, whether or not they are on the screen.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Tool, ToolCall, join_lines_or};
use crate::screen::{Frame, describe_frame};
use crate::screenshot::compute_scale_factor;
use crate::sources;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new("find_components", "Mounted components whose name matches a regex.", find_components),
        Tool::new("inspect_component", "A component's props, state and source file and line.", inspect_component),
        Tool::new("get_component_tree", "The component tree. It is large; prefer find_components.", get_component_tree),
    ]
}

fn get_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A frame from the probe, which is in the pixels of a screen of this size.
fn format_frame(frame: &Value, size: &Value) -> Option<String> {
    let (frame, size): (Frame, _) = serde_json::from_value(json!([frame, size])).ok()?;
    Some(describe_frame(frame.map(|length| length * compute_scale_factor(size))))
}

fn format_test_id(component: &Value) -> String {
    component["testID"].as_str().map_or_default(|id| format!(" #{id}"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct FindComponentsInput {
    pattern: String,
    /// Default 20.
    max_results: Option<usize>,
    #[serde(default)]
    visible_only: bool,
}

fn find_components(call: &ToolCall<'_>, input: FindComponentsInput) -> Result<String> {
    let response = call
        .get_responsive_app()?
        .call_probe("findComponents", json!({"pattern": input.pattern, "visibleOnly": input.visible_only}))?;
    let components = response["found"].as_array().cloned().unwrap_or_default();
    let limit = input.max_results.unwrap_or(20);
    let rows = components.iter().take(limit).map(|component| {
        let frame = format_frame(&component["frame"], &response["size"]).filter(|_| component["isVisible"] == true);
        let frame = frame.unwrap_or_else(|| "not visible".into());
        format!("{}[{}]{} {frame}", get_text(&component["name"]), component["index"], format_test_id(component))
    });
    let omission_notice = (components.len() > limit).then(|| format!("({} more)", components.len() - limit));
    Ok(join_lines_or(rows.chain(omission_notice), "No component's name matches."))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct InspectComponentInput {
    component_name: String,
    #[serde(default)]
    index: usize,
    include_state: Option<bool>,
    #[serde(default)]
    include_children: bool,
}

fn inspect_component(
    call: &ToolCall<'_>,
    InspectComponentInput { component_name: name, index, include_state, include_children }: InspectComponentInput,
) -> Result<String> {
    let app = call.get_responsive_app()?;
    let components = app.call_probe("inspectComponent", json!({"name": name, "index": index}))?;
    let source = sources::find_source_locations(app.port, std::slice::from_ref(&components)).pop().flatten();
    let part = |part: &str, is_requested: bool| {
        is_requested.then(|| format!("{part}: {}", call.format_json(&components[part], 4000)))
    };
    let lines = [
        Some(format!("{name}[{index}] of {}", components["count"])),
        source.map(|source| format!("rendered at {source}")),
        format_frame(&components["frame"], &components["size"]),
        part("props", true),
        part("state", include_state != Some(false)),
        part("children", include_children),
    ];
    Ok(join_lines_or(lines.into_iter().flatten(), ""))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct ComponentTreeInput {
    max_depth: Option<u64>,
    /// Names only.
    structure_only: bool,
}

fn get_component_tree(call: &ToolCall<'_>, input: ComponentTreeInput) -> Result<String> {
    let rows = call.get_responsive_app()?.call_probe("componentTree", json!({}))?;
    let rows = rows.as_array().into_iter().flatten().map(|row| (row["depth"].as_u64().unwrap_or_default(), row));
    let lines = rows.filter(|(depth, _)| input.max_depth.is_none_or(|max| *depth < max)).map(|(depth, row)| {
        let text_content =
            row.get("text").map_or_default(|text_content| format!(" {}", call.format_json(text_content, 80)));
        let details = if input.structure_only { String::new() } else { format_test_id(row) + &text_content };
        format!("{}{}{details}", " ".repeat(depth as usize), get_text(&row["name"]))
    });
    Ok(join_lines_or(lines, "Nothing is rendered."))
}
