//! Metro's bundle, reloading, Fast Refresh and LogBox.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use execbro_drivers::metro::{AppError, Metro, query_project_root};
use execbro_drivers::native::Os;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{NoInput, Tool, ToolCall, format_last_items, join_lines_or};
use crate::app::{App, AppTarget, PROBE_CALL_TIMEOUT};
use crate::bridge::to_platform;
use crate::cdp::CDP_CALL_TIMEOUT;
use crate::monitor::AppMonitor;

const BUNDLE_BUILD_TIMEOUT: Duration = Duration::from_mins(5);

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "reload_app",
            "Reload the app and wait until it renders. Fast Refresh applies most edits without it.",
            reload_app,
        ),
        Tool::new(
            "get_bundle_errors",
            "Build the bundle from the files as they are, and give any error's file and line.",
            get_bundle_errors,
        ),
        Tool::new("get_bundle_status", "Whether Metro runs and the bundle builds.", get_bundle_status),
        Tool::new("get_refresh_status", "The edits that Fast Refresh has applied.", get_refresh_status),
        Tool::new("logbox", "Read, dismiss, silence or add to a native app's LogBox.", handle_log_box),
    ]
}

/// Builds the bundle, and returns its error message, if any.
fn find_bundle_error(app: &App) -> Result<Option<String>> {
    let Some(project) = query_project_root(app.port, CDP_CALL_TIMEOUT) else {
        bail!("no Metro answers on port {}", app.port)
    };
    let metro = Metro { app: project, port: app.port };
    let identity = app.call_probe_with_timeout("identify", json!({}), PROBE_CALL_TIMEOUT).unwrap_or_default();
    let build_result = match identity["bundleUrl"].as_str().and_then(|url| url.splitn(4, '/').nth(3)) {
        Some(bundle_path) => metro.rebuild_bundle(bundle_path, BUNDLE_BUILD_TIMEOUT),
        None => {
            metro.build_bundles(Os::ALL.into_iter().find(|os| to_platform(*os) == app.platform), BUNDLE_BUILD_TIMEOUT)
        }
    };
    build_result.map(|()| None).or_else(|error| error.downcast().map(|AppError(error_message)| Some(error_message)))
}

fn get_bundle_errors(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    Ok(find_bundle_error(&*call.get_app_with_journal()?)?.unwrap_or_else(|| "The bundle builds.".into()))
}

fn get_bundle_status(call: &ToolCall<'_>, input: NoInput) -> Result<String> {
    Ok(format!("Metro is running on port {}. {}", call.select_app()?.port, get_bundle_errors(call, input)?))
}

fn reload_app(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let app = call.get_app_with_journal()?;
    if let Some(error_message) = find_bundle_error(&app)? {
        bail!(error_message);
    }
    let old_run = app.run_id();
    if let Err(error) = app.reload() {
        // The app has frozen or exited.
        ensure!(!matches!(app.target, AppTarget::Discovered { .. }), error);
        app.start(false)?;
    }
    AppMonitor::wait_for_next_run(call.bridge, &app, old_run)?.wait_until_stable(Duration::ZERO)?;
    Ok(format!("The app has reloaded and rendered; this is epoch {}.", app.journal().epoch))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RefreshStatusInput {
    /// Only after this #id.
    since: Option<u64>,
    /// Only of this file.
    since_path: Option<String>,
}

fn get_refresh_status(call: &ToolCall<'_>, input: RefreshStatusInput) -> Result<String> {
    let mut entries = Vec::from(call.get_app_with_journal()?.journal().refreshes.clone());
    // Either path may be the longer one: Metro's is from its own root.
    let matches_path =
        |file: &str| input.since_path.as_ref().is_none_or(|path| path.ends_with(file) || file.ends_with(path));
    entries.retain(|entry| Some(entry.id) > input.since && matches_path(&entry.data));
    Ok(join_lines_or(
        format_last_items(&entries, 20, |entry| format!("{} {}", entry.format_heading(), entry.data)),
        "No such refresh has arrived.",
    ))
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LogBoxAction {
    Detect,
    Dismiss,
    Ignore,
    Push,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct LogBoxInput {
    action: LogBoxAction,
    /// To push.
    message: Option<String>,
    /// To ignore.
    patterns: Option<Vec<String>>,
}

fn handle_log_box(call: &ToolCall<'_>, input: LogBoxInput) -> Result<String> {
    ensure!(input.action != LogBoxAction::Push || input.message.is_some(), "push needs a message");
    ensure!(input.action != LogBoxAction::Ignore || input.patterns.is_some(), "ignore needs patterns");
    let entries: Vec<String> = serde_json::from_value(call.get_responsive_app()?.call_probe("logBox", json!(input))?)?;
    let lines = format_last_items(&entries, 20, |entry| call.bridge.redactor.redact_and_truncate(entry, 500));
    Ok(match input.action {
        LogBoxAction::Detect => join_lines_or(lines, "LogBox is empty."),
        LogBoxAction::Dismiss => format!("Dismissed {}.\n{}", entries.len(), lines.join("\n")),
        LogBoxAction::Ignore | LogBoxAction::Push => "Done.".into(),
    })
}
