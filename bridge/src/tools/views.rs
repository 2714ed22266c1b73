//! What is on the screen, and where.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{NoInput, Tool, ToolCall, format_counts, join_lines_or};
use crate::app::App;
use crate::screen::{Purpose, Screen, Selector, Source, View, contains_point, describe_frame};
use crate::sources;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "get_screen_state",
            "Start here: the route, and each visible element with its (x, y) and #testID.",
            get_screen_state,
        ),
        Tool::new(
            "get_screen_layout",
            "The visible views as a tree, with components, sizes and text.",
            get_screen_layout,
        ),
        Tool::new(
            "get_accessibility_tree",
            "The system's view of the screen, native dialogs included.",
            get_accessibility_tree,
        ),
        Tool::new("measure", "A component's frame.", measure_component),
        Tool::new(
            "inspect_at_point",
            "The components at a point, each with the source file and line that renders it.",
            inspect_at_point,
        ),
        Tool::new(
            "get_inspector_selections",
            "What a person picked with React Native's element inspector, with sources.",
            get_inspector_selections,
        )
        .with_task_scope(false),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct ScreenStateInput {
    pressables_only: bool,
    full_text: bool,
    full_params: bool,
    include_history: bool,
}

fn get_screen_state(call: &ToolCall<'_>, input: ScreenStateInput) -> Result<String> {
    let app = call.get_responsive_app()?;
    let screen = Screen::from_app(&app)?;
    let mut lines = vec![format!("{}, {:.0}x{:.0}", app.name, screen.size.0, screen.size.1)];
    if let Some(route) = &screen.route {
        let params =
            route.params.as_ref().map(|params| call.format_json(params, if input.full_params { 8000 } else { 200 }));
        lines.push(format!("route: {} {}", route.name, params.unwrap_or_default()).trim_end().to_owned());
        lines.extend(input.include_history.then(|| format!("history: {}", route.history.join(", "))));
    }
    if screen.source == Source::Accessibility {
        lines.push("A dialog or another app covers the app, so this is the accessibility tree.".into());
    }
    let listed_views = screen.get_listed_views().filter(|view| view.is_control() || !input.pressables_only);
    lines.extend(listed_views.map(|view| {
        call.bridge.redactor.redact_and_truncate(&screen.format_row(view), if input.full_text { 8000 } else { 200 })
    }));
    lines.extend(screen.keyboard.map(|[_, top, ..]| format!("The keyboard covers the screen below y = {top:.0}.")));
    lines.extend(screen.describe_unlisted_views());
    let journal = app.journal();
    let app_error = journal.app_errors.back().filter(|app_error| app_error.epoch == journal.epoch);
    lines.extend(
        app_error.map(|app_error| format!("The app has thrown: {}", app_error.data.lines().next().unwrap_or_default())),
    );
    Ok(lines.join("\n"))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ScreenLayoutInput {
    /// Also plain wrappers.
    extended: bool,
    summary: bool,
}

fn get_screen_layout(call: &ToolCall<'_>, input: ScreenLayoutInput) -> Result<String> {
    let screen = Screen::from_app(&*call.get_responsive_app()?)?;
    let visible = screen.views.iter().filter(|view| view.visible_frame.is_some());
    if input.summary {
        return Ok(format_counts(visible.flat_map(|view| view.components.clone())));
    }
    let is_wrapper =
        |view: &View| screen.format_caption(view) == "view" && view.components.iter().all(|name| name == "View");
    let mut ancestor_depths: Vec<usize> = Vec::new();
    let rows = visible.filter(|view| input.extended || !is_wrapper(view)).map(|view| {
        ancestor_depths.retain(|depth| *depth < view.depth);
        let indent = " ".repeat(ancestor_depths.len());
        let caption = call.bridge.redactor.redact_and_truncate(&screen.format_caption(view), 120);
        ancestor_depths.push(view.depth);
        let name = view.components.first().map_or_default(|name| format!("{name} "));
        format!("{indent}{name}{} {caption}", describe_frame(view.frame.unwrap_or_default()))
    });
    Ok(join_lines_or(rows, "Nothing is rendered."))
}

fn get_accessibility_tree(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    Ok(join_lines_or(
        call.get_screen_driver()?.read_accessibility_screen()?.format_rows(),
        "The accessibility tree is empty.",
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MeasureInput {
    component_name: String,
    #[serde(default)]
    index: usize,
}

fn measure_component(
    call: &ToolCall<'_>,
    MeasureInput { component_name: name, index }: MeasureInput,
) -> Result<String> {
    let screen = Screen::from_react(&*call.get_responsive_app()?)?;
    let matches = screen.find_matches(Selector::Component(&name), Purpose::Read, |view| view.frame.is_some());
    let view = matches
        .get(index)
        .with_context(|| format!("{} views are a {name}, so none is at index {index}", matches.len()))?;
    let visibility_suffix =
        if view.is_visible() { String::new() } else { format!("; it {}", screen.explain_obstruction(view)) };
    Ok(format!("{}{visibility_suffix}", describe_frame(view.frame.unwrap_or_default())))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct InspectAtPointInput {
    x: f64,
    y: f64,
    #[serde(default)]
    include_props: bool,
}

/// Innermost first: the project's own elements, or the first few if none is.
fn describe_ancestors(call: &ToolCall<'_>, app: &App, ancestors: &Value) -> Vec<String> {
    let ancestors = ancestors.as_array().map_or(&[][..], Vec::as_slice);
    let locations = sources::find_source_locations(app.port, ancestors);
    let has_locations = locations.iter().any(Option::is_some);
    let project_elements =
        ancestors.iter().zip(locations).filter(|(_, location)| location.is_some() || !has_locations).take(6);
    let row = |(element, location): (&Value, Option<String>)| {
        let props = element.get("props").map_or_default(|props| format!(" {}", call.format_json(props, 600)));
        let location = location.map_or_default(|location| format!(" at {location}"));
        format!("<{}>{location}{props}", element["name"].as_str().unwrap_or_default())
    };
    project_elements.map(row).collect()
}

fn inspect_at_point(
    call: &ToolCall<'_>,
    InspectAtPointInput { x, y, include_props }: InspectAtPointInput,
) -> Result<String> {
    let app = call.get_responsive_app()?;
    let screen = Screen::from_react(&app)?;
    // An empty overlay may cover every view, so the smallest view is selected.
    let area = |view: &&View| view.visible_frame.map_or(0, |frame| (frame[2] * frame[3]) as u64);
    let view = screen
        .views
        .iter()
        .rev()
        .filter(|view| view.visible_frame.is_some_and(|frame| contains_point(frame, (x, y))))
        .min_by_key(area);
    let view = view.with_context(|| format!("nothing is at ({x}, {y})"))?;
    let ancestors = app.call_probe("lineage", json!({"id": view.id, "withProps": include_props}))?;
    Ok(format!("{}\n{}", screen.format_row(view), describe_ancestors(call, &app, &ancestors).join("\n")))
}

fn get_inspector_selections(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let app = call.get_responsive_app()?;
    let selected_elements = app.call_probe("selections", json!({}))?;
    let rows = selected_elements.as_array().into_iter().flatten().rev().take(10);
    let rows = rows.map(|ancestors| describe_ancestors(call, &app, ancestors).join(" in "));
    Ok(join_lines_or(rows, "Nothing has been picked. The inspector is in a native app's developer menu."))
}
