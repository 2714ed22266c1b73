//! From the debugger's events to the journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{App, PROBE_CALL_TIMEOUT};
use crate::cdp::{Connection, ResponseTimeoutError};
use crate::console;
use crate::journal::{Level, parse_timestamp};

/// The binding through which the probe pushes events.
pub const REPORT_BINDING_NAME: &str = "__execbroReport";
/// This many logged objects per batch are always fetched, and more until `EXPANSION_TIMEOUT`. The rest are only named.
const MIN_EXPANDED_OBJECTS: usize = 100;
const EXPANSION_TIMEOUT: Duration = Duration::from_secs(3);

/// One execution of the app's JavaScript, from start to restart.
#[derive(Default)]
pub struct AppRun {
    /// Assigned by the probe, since Metro reuses page ids and a killed app sends no event.
    pub id: Option<String>,
    /// Whether the epoch has been incremented for this run.
    is_counted: bool,
    last_event_time: f64,
    /// A new connection replays every event that was logged up to this time.
    replay_cutoff_time: f64,
}

impl AppRun {
    /// Whether the run has started but its probe has not responded yet.
    fn is_awaiting_probe(&self) -> bool {
        self.is_counted && self.id.is_none()
    }

    pub fn expect_replay(&mut self) {
        self.replay_cutoff_time = self.last_event_time;
    }
}

pub fn is_restart(event: &Value) -> bool {
    event["method"] == "Runtime.executionContextsCleared"
}

impl App {
    pub(super) fn begin_run(&self, run: &mut AppRun) {
        if !run.is_awaiting_probe() {
            self.journal().epoch += 1;
        }
        *run = AppRun { is_counted: true, ..AppRun::default() };
    }

    /// Returns whether this run is a new one.
    pub(super) fn register_run_id(&self, run: &mut AppRun, id: &str) -> bool {
        let is_new = run.id.as_deref() != Some(id);
        if is_new && !run.is_awaiting_probe() {
            self.begin_run(run);
        }
        run.id = Some(id.to_owned());
        is_new
    }

    /// With a responsive `connection`, the content of logged objects is fetched.
    pub(super) fn process_events(
        &self,
        run: &mut AppRun,
        events: Vec<Value>,
        mut connection: Option<&Arc<Connection>>,
    ) {
        let started_at = Instant::now();
        let mut expanded_count = 0;
        let mut expand = |id: &str| {
            expanded_count += 1;
            connection.take_if(|_| expanded_count > MIN_EXPANDED_OBJECTS && started_at.elapsed() > EXPANSION_TIMEOUT);
            let function_source = "function () { return globalThis.__execbro.show(this); }";
            let call = json!({"objectId": id, "functionDeclaration": function_source, "returnByValue": true});
            let response = connection?.call_with_timeout("Runtime.callFunctionOn", call, PROBE_CALL_TIMEOUT);
            connection.take_if(|_| response.as_ref().is_err_and(anyhow::Error::is::<ResponseTimeoutError>));
            response.ok()?["result"]["value"].as_str().map(String::from)
        };
        for event in &events {
            let details = event["params"].get("entry").unwrap_or(&event["params"]);
            if console::is_debugger_notice(details) {
                continue;
            }
            if let Some(time) = details["timestamp"].as_f64() {
                if time <= run.replay_cutoff_time {
                    continue;
                }
                run.last_event_time = run.last_event_time.max(time);
            }
            let get_field = |name: &str| details[name].as_str().unwrap_or_default();
            let (level, text, is_app_error) = match event["method"].as_str().unwrap_or_default() {
                "Runtime.consoleAPICalled" => {
                    let text = console::format_line(details["args"].as_array().map_or(&[], Vec::as_slice), &mut expand);
                    // React's message in a browser for a component that threw. React Native reports that error itself.
                    let is_app_error = text.contains("React will try to recreate this component tree");
                    (console::parse_level(get_field("type")), text, is_app_error)
                }
                "Runtime.exceptionThrown" => {
                    (Level::Error, console::format_exception(&details["exceptionDetails"]), true)
                }
                "Log.entryAdded" if !get_field("url").ends_with("/favicon.ico") => {
                    let text = format!("{} {}", get_field("text"), get_field("url"));
                    (console::parse_level(get_field("level")), text.trim_end().to_owned(), false)
                }
                "Runtime.bindingCalled" if get_field("name") == REPORT_BINDING_NAME => {
                    self.process_probe_events(&serde_json::from_str(get_field("payload")).unwrap_or_default());
                    continue;
                }
                _ if is_restart(event) => {
                    self.begin_run(run);
                    continue;
                }
                _ => continue,
            };
            self.redactor.detect_secrets(&text, None);
            let mut journal = self.journal();
            if is_app_error {
                journal.record_app_error(text.clone());
            }
            let stack = console::format_stack(&details.get("exceptionDetails").unwrap_or(details)["stackTrace"]);
            journal.record_log(parse_timestamp(&details["timestamp"]), level, self.truncate_log_text(text), stack);
        }
    }

    /// Limits the memory that one log line uses.
    fn truncate_log_text(&self, text: String) -> String {
        const MAX_CHARS: usize = 100_000;
        if text.len() > MAX_CHARS { self.redactor.redact_and_truncate(&text, MAX_CHARS) } else { text }
    }

    pub(super) fn process_probe_events(&self, events: &Value) {
        for event in events.as_array().into_iter().flatten() {
            self.journal().record_probe_event(event, &self.redactor);
            if let Some(rule) = event["mock"].as_str() {
                self.device_state.mocks.lock().count_hit(rule);
            }
        }
    }
}
