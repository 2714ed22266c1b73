//! Running flows on one app, and waiting for its screen.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use execbro_resources::files::LocatedNode;
use execbro_resources::{FlowStep, Platform};
use serde_json::json;

use super::command::{Command, Condition};
use super::execution::{Execution, StepExecutor};
use super::export::{Resolution, SIGN_IN_PREFIX};
use super::lifecycle::AppState;
use super::loader::Loader;
use super::result::{FailureKind, FlowFailure, FlowOutcome, FlowResult, StepError, StepResult, StepStatus};
use super::script::ScriptEngine;
use super::step::Block;
use super::support::{Capabilities, list_unsupported};
use super::{Flow, FlowOptions, Origin};
use crate::app::{App, AppTarget};
use crate::bridge::Bridge;
use crate::monitor::AppMonitor;
use crate::screen::Screen;
use crate::screen::resolver::{Fallback, ResolveError};
use crate::screen_driver::ScreenDriver;

/// The fallbacks are slow, and most targets only need time to render, so they first run after this delay, which then doubles.
const FIRST_FALLBACK_DELAY: Duration = Duration::from_secs(2);
/// The interval grows with the wait. The longest is shorter than a toast is shown.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(400);
/// How long a step waits beyond its timeout for a screen that cannot be read.
const UNREADABLE_SCREEN_TIMEOUT: Duration = Duration::from_secs(105);
const MAX_LISTED_ROW_COUNT: usize = 40;

pub(crate) struct FlowRunner<'a> {
    pub(super) bridge: &'a Bridge,
    pub(super) monitor: AppMonitor<'a>,
    pub(super) screen_driver: ScreenDriver,
    pub(super) app_state: AppState,
    /// Maestro's timeouts count from the latest input.
    pub(super) last_input_at: Instant,
    /// No step has run since the caller's launch, so a `launchApp` need not repeat it.
    pub(super) is_launch_unused: bool,
    /// The device's pixels per point, which only React's snapshots report.
    pub(super) pixel_ratio: f64,
    pub(super) resolutions: BTreeMap<String, Resolution>,
    pub(super) run: RunState,
}

/// What belongs to the flow that is running.
#[derive(Default)]
pub(super) struct RunState {
    pub secrets: BTreeMap<String, String>,
    /// The header's `appId` or `url`.
    pub app_id: Option<String>,
    pub screenshot_directory: PathBuf,
    pub screenshots: Vec<PathBuf>,
    /// When it started, and how long it may take.
    time_limit: Option<(Instant, Duration)>,
}

impl<'a> FlowRunner<'a> {
    /// `monitor` is that of a launch which has just finished.
    pub fn new(bridge: &'a Bridge, app: &Arc<App>, monitor: AppMonitor<'a>) -> Result<Self> {
        Ok(Self {
            bridge,
            monitor,
            screen_driver: ScreenDriver::from_app(app)?,
            app_state: AppState::Foreground,
            last_input_at: Instant::now(),
            is_launch_unused: true,
            pixel_ratio: 2.0,
            resolutions: BTreeMap::new(),
            run: RunState::default(),
        })
    }

    /// Does nothing if the app is signed in already, as a device's app stays between launches.
    pub fn sign_in(&mut self, steps: &[FlowStep], secrets: &BTreeMap<String, String>) -> Result<()> {
        self.run = RunState { secrets: secrets.clone(), ..RunState::default() };
        if self.is_signed_in(steps)? {
            return Ok(());
        }
        let block = Block {
            steps: Loader::new(None)?.load_steps(&LocatedNode::from_json(&json!(steps)), "")?,
            ..Block::default()
        };
        let scripts = ScriptEngine::for_agent(self.get_platform(), secrets.clone());
        let (_, failure) = Execution::new(self, scripts).run("The Repo's sign-in", &block);
        let resolutions = std::mem::take(&mut self.resolutions).into_iter();
        self.resolutions =
            resolutions.map(|(number, resolution)| (format!("{SIGN_IN_PREFIX}.{number}"), resolution)).collect();
        self.create_result(failure.map_or(FlowOutcome::Passed, FlowOutcome::Failed), Vec::new()).to_result()
    }

    /// Runs `flow`, and keeps watching its last screen for a moment. The app is running afterwards, unless it crashed.
    pub fn run(&mut self, flow: &Flow, options: &FlowOptions) -> FlowResult {
        let platform = self.get_platform();
        let can_clear_data = match self.monitor.app.target {
            AppTarget::Browser { .. } => true,
            AppTarget::Managed(_) => options.can_clear_device_data,
            AppTarget::Discovered { .. } => false,
        };
        self.run = RunState {
            secrets: self.bridge.load_flow_secrets(),
            app_id: flow.block.app_id.clone(),
            screenshot_directory: options.screenshot_directory.clone(),
            screenshots: Vec::new(),
            time_limit: Some((Instant::now(), options.timeout)),
        };
        self.last_input_at = Instant::now();
        let unsupported = list_unsupported(&flow.block, Some(Capabilities { platform, can_clear_data }));
        if !unsupported.is_empty() {
            return self.create_result(FlowOutcome::NotRun { unsupported }, Vec::new());
        }
        let scripts = match flow.origin {
            Origin::Agent(_) => ScriptEngine::for_agent(platform, self.run.secrets.clone()),
            Origin::Maestro => {
                let file_stem =
                    flow.source_files.first().and_then(|file| file.file_stem()?.to_str()).unwrap_or_default();
                let defaults =
                    [("MAESTRO_FILENAME", file_stem), ("MAESTRO_SHARD_ID", "1"), ("MAESTRO_SHARD_INDEX", "0")];
                let mut variables = options.variables.clone();
                variables.extend(defaults.map(|(name, value)| (name.to_owned(), value.to_owned())));
                ScriptEngine::for_repository(platform, variables)
            }
        };
        let title = format!("The flow {}", flow.name);
        let (steps, failure) = Execution::new(self, scripts).run(&title, &flow.block);
        let failure = failure.or_else(|| {
            let error = self.check_last_screen(flow).err()?;
            Some(FlowFailure::from_error(&format!("{title} failed after its last step"), None, &error))
        });
        let has_crashed = failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::AppCrash);
        if self.app_state != AppState::Foreground && !has_crashed {
            // The flow's result does not depend on it.
            let _ = self.bring_to_foreground();
        }
        self.create_result(failure.map_or(FlowOutcome::Passed, FlowOutcome::Failed), steps)
    }

    fn check_last_screen(&mut self, flow: &Flow) -> Result<()> {
        match (self.app_state, &flow.origin) {
            (AppState::Foreground, _) => self.monitor.wait_for_late_errors(),
            (_, Origin::Agent(_)) => {
                bail!(StepError::Flow("the app was not on the screen for the last assertion".into()))
            }
            (_, Origin::Maestro) => Ok(()),
        }
    }

    fn create_result(&mut self, mut outcome: FlowOutcome, mut steps: Vec<StepResult>) -> FlowResult {
        let redact = |text: &mut String| *text = self.bridge.redactor.redact(text);
        steps.iter_mut().for_each(|step| redact(&mut step.description));
        match &mut outcome {
            FlowOutcome::Passed => {}
            FlowOutcome::Failed(FlowFailure { step, message, signature, .. }) => {
                [message, signature]
                    .into_iter()
                    .chain(step.as_mut().map(|step| &mut step.description))
                    .for_each(redact);
            }
            FlowOutcome::NotRun { unsupported } => unsupported.iter_mut().for_each(redact),
        }
        FlowResult {
            outcome,
            steps,
            screenshots: std::mem::take(&mut self.run.screenshots),
            resolutions: self.resolutions.clone(),
        }
    }

    /// Fails if the app has crashed or the flow has timed out. Otherwise returns whether the screen can be read.
    pub(super) fn poll_health(&mut self) -> Result<bool> {
        self.bridge.sleep_unless_cancelled(Duration::ZERO)?;
        // The system suspends an app in the background.
        let has_responded = self.app_state != AppState::Foreground || self.monitor.check_health()?;
        if let Some((started_at, timeout)) = self.run.time_limit {
            ensure!(
                started_at.elapsed() < timeout,
                StepError::Flow(format!("it did not end within the limit of {} s", timeout.as_secs()))
            );
        }
        Ok(has_responded)
    }

    /// The current snapshot, for a step that has no target.
    pub(super) fn wait_for_screen(&mut self) -> Result<Screen> {
        self.retry_until_resolved(Duration::ZERO, &[], |_, screen, _| Ok(screen.clone()))
    }

    /// Calls `attempt` with new snapshots until it succeeds, at least once. A [`ResolveError`] at the `timeout`, with all
    /// of `fallbacks`, is a failed assertion.
    pub(super) fn retry_until_resolved<T>(
        &mut self,
        timeout: Duration,
        fallbacks: &[Fallback],
        attempt: impl Fn(&ScreenDriver, &Screen, &[Fallback]) -> Result<T>,
    ) -> Result<T> {
        let started_at = Instant::now();
        let mut last_fallback_at = started_at;
        let mut fallback_delay = FIRST_FALLBACK_DELAY;
        loop {
            let has_timed_out = started_at.elapsed() >= timeout;
            let uses_fallbacks = has_timed_out || last_fallback_at.elapsed() > fallback_delay;
            let screen = match (self.poll_health()?, self.app_state) {
                (false, _) => Err(anyhow!("the app did not answer")),
                (true, AppState::Foreground) => self.screen_driver.read_screen(),
                (true, AppState::Background) => self.screen_driver.read_accessibility_screen(),
                (true, AppState::Stopped { .. }) => {
                    bail!(StepError::Assertion("the app is stopped; `launchApp` starts it".into()))
                }
            };
            self.pixel_ratio = screen.as_ref().ok().and_then(|screen| screen.pixel_ratio).unwrap_or(self.pixel_ratio);
            let rows = screen.as_ref().ok().filter(|_| has_timed_out).map(Screen::format_rows);
            let fallbacks = if uses_fallbacks { fallbacks } else { &[] };
            let error = match screen.and_then(|screen| attempt(&self.screen_driver, &screen, fallbacks)) {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            if let Some(mut rows) = rows.filter(|_| error.is::<ResolveError>()) {
                rows.truncate(MAX_LISTED_ROW_COUNT);
                bail!(StepError::Assertion(format!("{error}\nThe screen has:\n{}", rows.join("\n"))));
            }
            if started_at.elapsed() > timeout + UNREADABLE_SCREEN_TIMEOUT {
                return Err(error);
            }
            if uses_fallbacks {
                last_fallback_at = Instant::now();
                fallback_delay *= 2;
            }
            let poll_interval = (started_at.elapsed() / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            self.bridge.sleep_unless_cancelled(poll_interval)?;
        }
    }
}

impl StepExecutor for FlowRunner<'_> {
    fn get_platform(&self) -> Platform {
        self.monitor.app.platform
    }

    fn run_shorthand(&mut self, number: &str, step: &FlowStep) -> Result<()> {
        if let Some(resolution) = self.execute_shorthand(step)? {
            self.resolutions.entry(number.to_owned()).or_insert(resolution);
        }
        Ok(())
    }

    fn run_command(
        &mut self,
        command: Command,
        is_optional: bool,
        copied_text: &mut Option<String>,
    ) -> Result<StepStatus> {
        self.execute_command(command, is_optional, copied_text)
    }

    fn check_screen(&mut self, condition: &Condition) -> Result<bool> {
        Ok(super::actions::to_option(self.wait_for_condition(condition, super::actions::OPTIONAL_LOOKUP_TIMEOUT))?
            .is_some())
    }

    fn record_script_run(&mut self) {
        self.last_input_at = Instant::now();
    }

    fn finish_step(&mut self) -> Result<()> {
        self.is_launch_unused = false;
        self.poll_health().map(drop)
    }
}
