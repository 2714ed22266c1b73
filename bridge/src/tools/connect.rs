//! Finding Metros and their apps. A Task's bridge is bound already, so there these only report.

use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::Home;
use execbro_drivers::metro::query_project_root;
use execbro_drivers::native::Os;
use execbro_drivers::web::find_browser;
use execbro_resources::{Config, Platform};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{NoInput, Tool, ToolCall, format_last_items, join_lines_or};
use crate::app::{App, AppTarget, PROBE_CALL_TIMEOUT};
use crate::bridge::{BridgeScope, to_platform};
use crate::browser::ManagedBrowser;
use crate::cdp::CDP_CALL_TIMEOUT;
use crate::inspector::{self, Page};
use crate::monitor::AppMonitor;
use crate::probe::build_probe_source;

const DEFAULT_PORTS: [RangeInclusive<u16>; 2] = [8081..=8090, 19000..=19002];
const MAX_PORTS: usize = 200;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new("scan_metro", "Find running Metros and connect to their apps. Not needed in a Task.", scan_metro)
            .without_device(),
        Tool::new("connect_metro", "Connect to the apps of the Metro on one port.", connect_metro).without_device(),
        Tool::new("ensure_connection", "Check that the app answers, and reconnect if not.", ensure_connection),
        Tool::new(
            "get_apps",
            "List the connected apps. Any tool's `device` takes part of a name, or a platform.",
            list_apps,
        )
        .without_device(),
        Tool::new("get_connection_status", "Each connection's state and history.", get_connection_status),
        Tool::new("disconnect_metro", "Let go of the apps, as for another debugger.", disconnect_metro)
            .with_task_scope(false),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ScanMetroInput {
    start_port: Option<u16>,
    end_port: Option<u16>,
}

fn scan_metro(call: &ToolCall<'_>, input: ScanMetroInput) -> Result<String> {
    let BridgeScope::Standalone(home, _) = &call.bridge.scope else { return list_apps(call, NoInput {}) };
    let ports: Vec<u16> = match (input.start_port, input.end_port) {
        (None, None) => DEFAULT_PORTS.into_iter().flatten().collect(),
        (start, end) => {
            let start = start.unwrap_or(*DEFAULT_PORTS[0].start());
            (start..=end.unwrap_or(start.saturating_add(9))).collect()
        }
    };
    ensure!((1..=MAX_PORTS).contains(&ports.len()), "startPort to endPort must span 1 to {MAX_PORTS} ports");
    let metros: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            ports.iter().map(|port| scope.spawn(|| Some((*port, query_project_root(*port, PROBE_CALL_TIMEOUT)?)))),
        );
        threads.into_iter().filter_map(|answer| answer.join().ok()?).collect()
    });
    let report = metros.into_iter().map(|(port, project)| {
        let connection_summary = if project.starts_with(home.worktrees()) {
            "it is a Task's, so it is left alone".to_owned()
        } else {
            connect_to_apps(call, port).unwrap_or_else(|error| format!("{error:#}"))
        };
        format!("Metro on port {port} for {}: {connection_summary}", project.display())
    });
    Ok(join_lines_or(report, "No Metro answers on those ports. Start it, or give startPort and endPort."))
}

#[derive(Deserialize, JsonSchema)]
struct ConnectMetroInput {
    port: u16,
    /// Open the web app in a headless browser.
    #[serde(default)]
    web: bool,
}

fn connect_metro(call: &ToolCall<'_>, ConnectMetroInput { port, web }: ConnectMetroInput) -> Result<String> {
    let BridgeScope::Standalone(home, _) = &call.bridge.scope else {
        let task_port = call.bridge.apps().first().map(|app| app.port).context(super::NOT_PROVISIONED_MESSAGE)?;
        ensure!(port == task_port, "a Task reaches only its own Metro, which is on port {task_port}");
        return list_apps(call, NoInput {});
    };
    query_project_root(port, CDP_CALL_TIMEOUT).with_context(|| format!("no Metro answers on port {port}"))?;
    if web { open_browser(call, home, port) } else { connect_to_apps(call, port) }
}

fn open_browser(call: &ToolCall<'_>, home: &Home, port: u16) -> Result<String> {
    let config = std::fs::read(home.config()).ok().and_then(|bytes| Config::parse(&bytes).ok()).unwrap_or_default();
    let browser = ManagedBrowser::start(&find_browser(config.browser_path.as_deref())?)?;
    let target = AppTarget::Browser { debug_port: browser.debug_port, _own: Some(browser) };
    let app = App::new("browser", Platform::Web, port, target, Default::default(), &call.bridge.redactor);
    call.bridge.apps.lock().retain(|other| (other.platform, other.port) != (Platform::Web, port));
    call.bridge.apps.lock().push(app.clone());
    call.mark_as_app_data();
    execbro_drivers::metro::Metro { app: Default::default(), port }.build_bundles(None, 10 * CDP_CALL_TIMEOUT)?;
    AppMonitor::start_app(call.bridge, &app, false, Duration::ZERO)?;
    Ok(format!("connected to {}", describe_app(&app)))
}

fn connect_to_apps(call: &ToolCall<'_>, port: u16) -> Result<String> {
    let pages = inspector::list_pages(port)?;
    ensure!(!pages.is_empty(), "no app is attached to it; open the app, or use connect_metro with web: true");
    let outcomes = pages.into_iter().map(|page| {
        let name = page.device_name.clone();
        connect_to_page(call, port, page)
            .map_or_else(|error| format!("{name}: {error:#}"), |app| format!("connected to {app}"))
    });
    Ok(Vec::from_iter(outcomes).join("; "))
}

fn connect_to_page(call: &ToolCall<'_>, port: u16, page: Page) -> Result<String> {
    let has_same_device = |app: &App| matches!(&app.target, AppTarget::Discovered { page: task_port, .. } if task_port.device_key == page.device_key);
    let app = match call.bridge.apps().into_iter().find(|app| app.port == port && has_same_device(app)) {
        Some(existing) => existing,
        None => {
            let identify = format!("{}, __execbro.call('identify')", build_probe_source(false));
            let answer = page.connect(port)?.evaluate(&identify, CDP_CALL_TIMEOUT)?;
            let identity: Value = serde_json::from_str(answer.as_str().unwrap_or_default())?;
            let os = Os::ALL.into_iter().find(|os| identity["value"]["platform"] == os.name());
            let os = os.context("its bundle has not loaded yet, or is for neither iOS nor Android")?;
            let name = page.device_name.clone();
            let target = AppTarget::Discovered { os, page, controls: OnceLock::new() };
            let app = App::new(&name, to_platform(os), port, target, Default::default(), &call.bridge.redactor);
            call.bridge.apps.lock().push(app.clone());
            app
        }
    };
    app.enable_reconnect();
    app.sync_journal(CDP_CALL_TIMEOUT)?;
    Ok(describe_app(&app))
}

fn describe_app(app: &App) -> String {
    let id = app.app_id().map_or_default(|id| format!(", {id}"));
    format!("{} ({}{id}, port {})", app.name, app.platform, app.port)
}

fn describe_connection_state(app: &App) -> String {
    let state = app.sync_journal(PROBE_CALL_TIMEOUT).map_or_else(|error| format!("{error:#}"), |()| "connected".into());
    format!("{}: {state}; epoch {}", describe_app(app), app.journal().epoch)
}

fn list_apps(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    get_connection_status(call, ConnectionStatusInput::default())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct ConnectionStatusInput {
    events: bool,
    event_limit: Option<usize>,
}

fn get_connection_status(call: &ToolCall<'_>, input: ConnectionStatusInput) -> Result<String> {
    let apps = call.list_matching_apps();
    let mut lines = Vec::new();
    if apps.is_empty() {
        call.select_app()?;
    }
    for app in apps {
        lines.push(describe_connection_state(&app));
        let events = Vec::from_iter(app.journal().connections.iter().filter(|_| input.events).cloned());
        lines.extend(format_last_items(&events, input.event_limit.unwrap_or(10), |event| {
            format!("  {} {}", event.format_heading(), event.data)
        }));
    }
    Ok(lines.join("\n"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EnsureConnectionInput {
    port: Option<u16>,
    #[serde(default)]
    force_refresh: bool,
}

fn ensure_connection(call: &ToolCall<'_>, input: EnsureConnectionInput) -> Result<String> {
    let connection_summary = match input.port {
        Some(port) if call.list_matching_apps().iter().all(|app| app.port != port) => {
            connect_metro(call, ConnectMetroInput { port, web: false })?
        }
        None if call.bridge.apps().is_empty() => scan_metro(call, ScanMetroInput::default())?,
        _ => String::new(),
    };
    let mut apps = call.list_matching_apps();
    apps.retain(|app| input.port.is_none_or(|port| port == app.port));
    if apps.is_empty() {
        bail!("no such app is connected. {connection_summary}");
    }
    for app in &apps {
        // A browser tab cannot be rediscovered after a disconnect.
        if input.force_refresh && app.platform != Platform::Web {
            app.disconnect();
        }
        app.enable_reconnect();
        app.sync_journal(CDP_CALL_TIMEOUT)?;
    }
    Ok(join_lines_or(apps.iter().map(|app| describe_connection_state(app)), ""))
}

fn disconnect_metro(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let removed_apps = call.list_matching_apps();
    call.bridge.apps.lock().retain(|app| !removed_apps.iter().any(|other| std::sync::Arc::ptr_eq(app, other)));
    for app in &removed_apps {
        // After the disconnect, nothing could remove the mocks.
        app.device_state.mocks.lock().clear();
        let _ = app.sync_journal(PROBE_CALL_TIMEOUT).and_then(|()| app.send_mocks());
        app.disconnect();
    }
    Ok(join_lines_or(
        removed_apps.iter().map(|app| format!("disconnected from {}", describe_app(app))),
        "Nothing was connected.",
    ))
}
