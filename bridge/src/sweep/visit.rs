//! Opening one route, and observing what the app does.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_drivers::metro::AppError;
use execbro_resources::Platform;
use serde::Deserialize;
use serde_json::json;

use super::{Route, Router};
use crate::app::{App, PROBE_CALL_TIMEOUT};
use crate::bridge::Bridge;
use crate::capture::{ScreenCapture, capture_screen, wait_until_loaded};
use crate::cdp::ResponseTimeoutError;
use crate::dialog::{Dialog, DialogResponse};
use crate::journal::Level;
use crate::monitor::{AppMonitor, HERMES_ERROR_DELAY, STOPPED_RESPONDING_MESSAGE};
use crate::sources::{strip_bundle_urls, symbolicate_error};

const MAX_MESSAGE_COUNT: usize = 10;
const MAX_MESSAGE_CHARACTERS: usize = 1500;
/// Expo Router queues a navigation, so its lazy bundle is requested only after this delay.
const NAVIGATION_DELAY: Duration = Duration::from_millis(100);

/// The probe's view of a visit.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VisitState {
    /// Empty if no navigator is mounted, as after an exception, or if a dialog blocks the page.
    pub focused_path: Vec<String>,
    /// The time until the last timer that the screen has set is due.
    timer_delay_ms: u64,
    pub has_read_parameters: bool,
    has_native_overlay: bool,
}

pub struct Observation {
    pub state: VisitState,
    pub exceptions: Vec<String>,
    pub console_errors: Vec<String>,
    pub capture: Option<ScreenCapture>,
}

impl Observation {
    /// Whether the next visit needs a new launch.
    pub fn requires_restart(&self) -> bool {
        !self.exceptions.is_empty() || self.state.has_native_overlay || self.state.focused_path.is_empty()
    }
}

pub struct Visitor<'a> {
    pub bridge: &'a Bridge,
    pub app: &'a App,
    pub app_directory: &'a Path,
}

impl Visitor<'_> {
    /// With `tracks_parameters`, a React Navigation route gets empty `params` that record each read.
    pub fn visit_route(&self, route: &Route, tracks_parameters: bool) -> Result<Observation> {
        self.app.sync_journal(PROBE_CALL_TIMEOUT).ok();
        let start_sequence = self.app.journal().sequence;
        let mut capture = None;
        let failure = match self.open_and_observe(route, tracks_parameters, &mut capture) {
            Ok(()) => None,
            Err(error) if error.is::<ResponseTimeoutError>() => Some(STOPPED_RESPONDING_MESSAGE.to_owned()),
            Err(error) if error.is::<AppError>() => Some(error.to_string()),
            Err(error) => Some(self.diagnose_failure(error)?),
        };
        let is_frozen = failure.as_deref() == Some(STOPPED_RESPONDING_MESSAGE);
        let state = if is_frozen { VisitState::default() } else { self.read_state().unwrap_or_default() };
        let mut exceptions = self.list_exceptions(start_sequence);
        exceptions.extend(failure);
        let console_errors = self.list_console_errors(start_sequence);
        Ok(Observation { state, exceptions, console_errors, capture })
    }

    fn open_and_observe(
        &self,
        route: &Route,
        tracks_parameters: bool,
        capture: &mut Option<ScreenCapture>,
    ) -> Result<()> {
        let href = (route.router == Router::ExpoRouter).then(|| format_href(&route.path));
        let input = json!({"path": route.path, "href": href, "tracksParameters": tracks_parameters});
        self.app.call_probe("openRoute", input).map(drop).or_else(ignore_dialog)?;
        self.bridge.sleep_unless_cancelled(NAVIGATION_DELAY)?;
        wait_until_loaded(self.bridge, self.app)?;
        self.wait_for_timers()?;
        let timers_finished_at = Instant::now();
        *capture = Some(capture_screen(self.bridge, self.app)?);
        self.app.close_dialog(DialogResponse::Dismiss)?;
        // The screen may have set a timer only after its data arrived.
        if self.wait_for_timers()? {
            *capture = Some(capture_screen(self.bridge, self.app)?);
        }
        if self.app.platform != Platform::Web {
            self.bridge.sleep_unless_cancelled(HERMES_ERROR_DELAY.saturating_sub(timers_finished_at.elapsed()))?;
        }
        self.app.sync_journal(PROBE_CALL_TIMEOUT)
    }

    /// Returns whether a timer was pending.
    fn wait_for_timers(&self) -> Result<bool> {
        let delay = Duration::from_millis(self.read_state()?.timer_delay_ms);
        self.bridge.sleep_unless_cancelled(delay).map(|()| !delay.is_zero())
    }

    pub fn read_state(&self) -> Result<VisitState> {
        match self.app.call_probe("describeVisit", json!({})) {
            Err(error) if error.is::<Dialog>() => Ok(VisitState { has_native_overlay: true, ..VisitState::default() }),
            response => Ok(serde_json::from_value(response?)?),
        }
    }

    /// Returns the app's failure behind `error`, such as the exit of its process, or else fails with `error`.
    fn diagnose_failure(&self, error: anyhow::Error) -> Result<String> {
        self.bridge.sleep_unless_cancelled(Duration::ZERO)?;
        if format!("{error:#}").contains(crate::cdp::PAGE_CRASH_REASON) {
            return Ok("The page crashed.".into());
        }
        let mut monitor = AppMonitor::new(self.bridge, self.app);
        loop {
            match monitor.check_health() {
                Ok(true) => return Ok(format!("The route could not be opened: {error:#}")),
                Ok(false) => self.bridge.sleep_unless_cancelled(Duration::from_millis(250))?,
                Err(failure) if failure.is::<AppError>() => return Ok(failure.to_string()),
                Err(_) => return Err(error),
            }
        }
    }

    fn list_exceptions(&self, start_sequence: u64) -> Vec<String> {
        let entries = self.app.journal().app_errors.clone();
        let texts = entries.into_iter().filter(|entry| entry.id > start_sequence).map(|entry| entry.data);
        deduplicate_messages(texts)
            .iter()
            .map(|text| self.format_message(&symbolicate_error(self.app.port, text)))
            .collect()
    }

    /// Only those of the current run.
    pub fn list_console_errors(&self, start_sequence: u64) -> Vec<String> {
        let journal = self.app.journal();
        let entries = journal.logs.iter().filter(|entry| entry.id > start_sequence && entry.epoch == journal.epoch);
        let texts = entries.filter(|entry| entry.data.level == Level::Error).map(|entry| entry.data.text.clone());
        let texts = deduplicate_messages(texts);
        drop(journal);
        texts.iter().map(|text| self.format_message(&strip_bundle_urls(text))).collect()
    }

    /// Redacts and truncates `text`, and makes its paths relative to the app's directory.
    fn format_message(&self, text: &str) -> String {
        let directory = self.app_directory.canonicalize().unwrap_or_else(|_| self.app_directory.to_owned());
        let text = self.app.redact(text).replace(&format!("{}/", directory.display()), "");
        text.chars().take(MAX_MESSAGE_CHARACTERS).collect()
    }
}

fn ignore_dialog(error: anyhow::Error) -> Result<()> {
    if error.is::<Dialog>() { Ok(()) } else { Err(error) }
}

/// Keeps the groups, which select one of several routes with the same URL.
fn format_href(path: &[String]) -> String {
    let href = format!("/{}", path.join("/"));
    href.strip_suffix("/index").map_or(href.as_str(), |parent| if parent.is_empty() { "/" } else { parent }).to_owned()
}

fn deduplicate_messages(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut signatures = std::collections::HashSet::new();
    texts.filter(|text| signatures.insert(super::compare::compute_signature(text))).take(MAX_MESSAGE_COUNT).collect()
}
