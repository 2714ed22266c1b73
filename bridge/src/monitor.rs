//! Monitoring whether an app starts and keeps running. A failure that the app caused is an [`AppError`].

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use execbro_drivers::metro::AppError;
use execbro_resources::Platform;
use serde_json::json;

use crate::app::{App, AppTarget, PROBE_CALL_TIMEOUT};
use crate::bridge::Bridge;
use crate::cdp::{CDP_CALL_TIMEOUT, ResponseTimeoutError};
use crate::dialog::{Dialog, DialogResponse};
use crate::sources;

const RENDER_TIMEOUT: Duration = Duration::from_secs(45);
/// How long a rendered app may keep loading before it counts as started.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// A new process is listed only after a delay, so it is not checked sooner or more often than this.
const PROCESS_CHECK_INTERVAL: Duration = Duration::from_secs(4);
const WEB_ERROR_DELAY: Duration = Duration::from_secs(1);
/// Hermes reports most unhandled rejections only after 2 s.
pub const HERMES_ERROR_DELAY: Duration = Duration::from_secs(3);
const MAX_STARTUP_DIALOGS: usize = 5;
pub const STOPPED_RESPONDING_MESSAGE: &str = "The app stopped responding.";

/// Monitors an app from a given point in time.
pub struct AppMonitor<'a> {
    bridge: &'a Bridge,
    pub app: &'a App,
    /// The journal's sequence number at the start; older errors are ignored.
    start_sequence: u64,
    last_response_at: Instant,
    last_process_check: Instant,
    has_responded: bool,
}

impl<'a> AppMonitor<'a> {
    pub fn new(bridge: &'a Bridge, app: &'a App) -> Self {
        let start_sequence = app.journal().sequence;
        let now = Instant::now();
        Self { bridge, app, start_sequence, last_response_at: now, last_process_check: now, has_responded: false }
    }

    /// Restarts the app, and returns once it has rendered and then kept running for `stable_duration`.
    pub fn start_app(bridge: &'a Bridge, app: &'a App, clear_storage: bool, stable_duration: Duration) -> Result<Self> {
        let old_run = app.run_id();
        app.start(clear_storage)?;
        if app.require_javascript().is_err() {
            return Ok(Self::new(bridge, app));
        }
        let mut monitor = Self::wait_for_next_run(bridge, app, old_run)?;
        monitor.wait_until_stable(stable_duration).map(|()| monitor)
    }

    /// Waits for the run that follows `old_run`, and monitors it from its first line.
    pub fn wait_for_next_run(bridge: &'a Bridge, app: &'a App, old_run: Option<String>) -> Result<Self> {
        let mut monitor = Self { start_sequence: u64::MAX, ..Self::new(bridge, app) };
        let started_at = Instant::now();
        // A run that opens a dialog in its first lines cannot report its id.
        while !monitor.check_health()?
            || app.run_id().map_or_else(|| !app.has_open_dialog(), |run| Some(run) == old_run)
        {
            ensure!(started_at.elapsed() < RENDER_TIMEOUT + bridge.connect_timeout(), "the app did not start again");
            bridge.sleep_unless_cancelled(Duration::from_millis(if app.is_connected() { 20 } else { 250 }))?;
        }
        let journal = app.journal();
        let first_error = journal.app_errors.iter().find(|app_error| app_error.epoch == journal.epoch);
        monitor.start_sequence = first_error.map_or(journal.sequence, |app_error| app_error.id - 1);
        Ok(monitor)
    }

    /// Fails if the app has thrown, frozen or exited. Otherwise returns whether it responded.
    pub fn check_health(&mut self) -> Result<bool> {
        let app = self.app;
        let sync_result = self.app.sync_journal(PROBE_CALL_TIMEOUT);
        let app_error = app.journal().app_errors.iter().find(|app_error| app_error.id > self.start_sequence).cloned();
        if let Some(app_error) = app_error {
            bail!(AppError(format!(
                "The app threw an uncaught exception:\n{}",
                sources::symbolicate_error(app.port, &app_error.data)
            )));
        }
        let Err(error) = sync_result else {
            self.last_response_at = Instant::now();
            self.has_responded = true;
            return Ok(true);
        };
        let is_unresponsive = error.is::<ResponseTimeoutError>();
        let elapsed = self.last_response_at.elapsed();
        if !app.is_connected() && self.last_process_check.elapsed() > PROCESS_CHECK_INTERVAL {
            let circumstance = if self.has_responded { "by itself" } else { "right after its launch" };
            ensure!(!app.has_exited()?, AppError(format!("The {} app closed {circumstance}.", app.platform)));
            self.last_process_check = Instant::now();
        }
        let is_tab = matches!(app.target, AppTarget::Browser { .. });
        let timeout = if self.has_responded || is_tab { CDP_CALL_TIMEOUT } else { self.bridge.connect_timeout() };
        ensure!(!is_unresponsive || elapsed < timeout, AppError(STOPPED_RESPONDING_MESSAGE.into()));
        // A closed tab cannot reconnect.
        ensure!(elapsed < timeout && (app.is_connected() || !is_tab), error);
        Ok(false)
    }

    /// `None` if the app cannot tell.
    fn has_rendered(&self) -> Option<bool> {
        let result = self.app.call_probe_with_timeout("hasRendered", json!({}), PROBE_CALL_TIMEOUT);
        result.map_or_else(|error| error.is::<Dialog>().then_some(true), |value| Some(value == true))
    }

    /// Keeps watching until an exception or unhandled rejection from the last action would have been reported.
    pub fn wait_for_late_errors(&mut self) -> Result<()> {
        self.wait_until_stable(if self.app.platform == Platform::Web { WEB_ERROR_DELAY } else { HERMES_ERROR_DELAY })
    }

    /// Accepts the dialogs with which the app starts, to see that it renders behind them.
    pub fn accept_startup_dialogs(&mut self) -> Result<()> {
        for _ in 0..MAX_STARTUP_DIALOGS {
            self.app.close_dialog(DialogResponse::Accept)?;
            self.wait_for_late_errors()?;
            if !self.app.has_open_dialog() {
                return Ok(());
            }
        }
        bail!(AppError(format!("The app still shows a dialog after {MAX_STARTUP_DIALOGS} were accepted.")))
    }

    pub fn wait_until_stable(&mut self, stable_duration: Duration) -> Result<()> {
        let started_at = Instant::now();
        let mut rendered_at = None::<Instant>;
        loop {
            let has_rendered = self.check_health()?.then(|| self.has_rendered());
            if let Some(has_rendered) = has_rendered.flatten() {
                let rendered_duration = rendered_at.map(|instant| instant.elapsed()).filter(|_| has_rendered);
                let is_loading = self.app.journal().is_loading();
                if rendered_duration.is_some_and(|rendered_duration| {
                    rendered_duration >= stable_duration && (!is_loading || rendered_duration > LOAD_TIMEOUT)
                }) {
                    return self.check_health().map(drop);
                }
                rendered_at = has_rendered.then(|| rendered_at.unwrap_or_else(Instant::now));
            }
            let is_blank = rendered_at.is_none() && started_at.elapsed() > RENDER_TIMEOUT;
            ensure!(!is_blank, AppError(format!("The app showed nothing for {} s.", RENDER_TIMEOUT.as_secs())));
            // Once it has rendered, the pause gives its first requests time to begin.
            self.bridge.sleep_unless_cancelled(Duration::from_millis(if rendered_at.is_some() { 100 } else { 20 }))?;
        }
    }
}
