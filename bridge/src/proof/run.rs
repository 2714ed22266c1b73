//! One run of one flow on one commit, from the same app data as every other run.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail};
use execbro_disk::{Durability, ignore_missing, write_json};
use execbro_drivers::compute_fingerprint;
use execbro_drivers::metro::AppError;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::device::Instance;
use super::repo_flows::describe_unsupported;
use super::verdict::RunFailure;
use crate::capture::{ScreenCapture, capture_screen};
use crate::flow::{FailureKind, Flow, FlowOptions, FlowOutcome, FlowResult, FlowRunner, StepResult};
use crate::launch::{PROOF_STABLE_DURATION, StartError};
use crate::monitor::STOPPED_RESPONDING_MESSAGE;

const MAX_MESSAGE_CHARS: usize = 5000;
/// The statuses with which a server says that it cannot serve any request now.
const UNAVAILABLE_STATUSES: [u64; 4] = [429, 502, 503, 504];

/// The directory of a path, and a number.
static VOLATILE_TEXT_REGEX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"/[^\s:]*/|[0-9]+").expect("a valid pattern"));

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FlowRun {
    /// `None` if it passed.
    pub failure: Option<RunFailure>,
    /// `None` if the app did not start.
    pub result: Option<FlowResult>,
    /// The hashes of the URLs whose server did not answer, or was unavailable.
    unreachable_urls: BTreeSet<String>,
    /// The hashes of the other URLs that it requested.
    reached_urls: BTreeSet<String>,
    /// The last screen, in the form that can be compared.
    #[serde(skip)]
    pub capture: Option<ScreenCapture>,
    /// The last screen as a PNG, if there is no `capture`.
    #[serde(skip)]
    screenshot: Option<Vec<u8>>,
}

/// The app started, and the flow could not be run on it, which says nothing about the app.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct FlowNotRunError(pub String);

impl FlowRun {
    pub fn get_png(&self) -> Option<&[u8]> {
        self.capture.as_ref().map(|capture| capture.png.as_slice()).or(self.screenshot.as_deref())
    }

    /// Whether a server failed this run, and served `other`.
    pub fn lacked_server_of(&self, other: &Self) -> bool {
        self.unreachable_urls.difference(&other.unreachable_urls).any(|url| other.reached_urls.contains(url))
    }

    /// Whether it may have failed only for lack of a server.
    pub fn has_failed_offline(&self) -> bool {
        self.failure.is_some() && !self.unreachable_urls.is_empty()
    }

    /// Writes it into the new `directory`.
    pub fn save(&self, directory: &Path) -> Result<()> {
        write_json(&directory.join("run.json"), self, Durability::Unsynced)?;
        self.screenshot.iter().try_for_each(|png| fs_err::write(directory.join("screenshot.png"), png))?;
        self.capture.iter().try_for_each(|capture| capture.save(&directory.join("capture.png")))
    }

    pub fn load(directory: &Path) -> Result<Self> {
        let capture_file = directory.join("capture.png");
        Ok(Self {
            capture: capture_file.exists().then(|| ScreenCapture::load(&capture_file)).transpose()?,
            screenshot: ignore_missing(fs_err::read(directory.join("screenshot.png")))?,
            ..serde_json::from_slice(&fs_err::read(directory.join("run.json"))?)?
        })
    }
}

/// When a flow takes its first step. A screen can depend on whether the launch's timers and animations had ended by
/// then, so the runs of each commit differ in it, and such a dependence shows as noise.
pub(super) enum RunStart<'a> {
    /// In an app that has just been started for it.
    Started(Box<FlowRunner<'a>>),
    /// As soon as a new launch has rendered.
    Immediate,
    Settled,
}

impl RunStart<'_> {
    pub fn from_run_index(index: usize) -> Self {
        if index == 0 { Self::Immediate } else { Self::Settled }
    }
}

impl Instance<'_> {
    /// Starts the app from the data that it had at the claim, without mocks.
    pub fn start_fresh(&self, must_sign_in: bool, stable_duration: Duration) -> Result<FlowRunner<'_>> {
        if let Some(bundle_error) = &self.bundle_error {
            bail!(AppError(bundle_error.message.clone()));
        }
        if let Some(snapshot) = &self.data_snapshot {
            self.app.disconnect();
            snapshot.restore()?;
        }
        let sign_in = if must_sign_in { self.task.sign_in.as_slice() } else { &[] };
        self.bridge.start_and_sign_in(&self.app, sign_in, true, stable_duration)
    }

    /// Returns the failure that `error` from a start of the app describes, or `error` if the app did not cause it.
    pub fn to_launch_failure(&self, error: anyhow::Error) -> Result<RunFailure> {
        if !error.is::<AppError>() {
            return Err(error);
        }
        let message = self.bridge.redactor.redact_and_truncate(&format!("{error:#}"), MAX_MESSAGE_CHARS);
        let is_crash = !error.is::<StartError>();
        Ok(RunFailure { position: Vec::new(), is_crash, signature: compute_launch_signature(&message), message })
    }

    /// An error says nothing about the app.
    pub fn run_flow(&self, flow: &Flow, start: RunStart<'_>, must_capture: bool) -> Result<FlowRun> {
        let first_epoch = self.app.journal().epoch + u32::from(!matches!(start, RunStart::Started(_)));
        let runner = match start {
            RunStart::Started(runner) => Ok(*runner),
            RunStart::Immediate => self.start_fresh(needs_sign_in(flow), Duration::ZERO),
            RunStart::Settled => self.start_fresh(needs_sign_in(flow), PROOF_STABLE_DURATION),
        };
        let mut run = FlowRun::default();
        match runner {
            Err(error) => run.failure = Some(self.to_launch_failure(error)?),
            Ok(mut runner) => {
                let options = FlowOptions {
                    variables: self.task.variables.clone(),
                    can_clear_device_data: self.data_snapshot.is_some(),
                    ..FlowOptions::new(self.screenshot_directory.clone())
                };
                let result = runner.run(flow, &options);
                run.failure = find_failure(&result)?;
                run.result = Some(result);
            }
        }
        self.record_requests(&mut run, first_epoch);
        if must_capture && run.failure.is_none() {
            run.capture = capture_screen(self.bridge, &self.app).ok();
        }
        let is_frozen =
            run.failure.as_ref().is_some_and(|failure| failure.message.contains(STOPPED_RESPONDING_MESSAGE));
        if run.capture.is_none() && !is_frozen && self.bundle_error.is_none() {
            run.screenshot = self.app.get_controls().and_then(|controls| controls.capture_screenshot()).ok();
        }
        // A cancelled run may have failed for that reason.
        self.bridge.sleep_unless_cancelled(Duration::ZERO).map(|()| run)
    }

    fn record_requests(&self, run: &mut FlowRun, first_epoch: u32) {
        let journal = self.app.journal();
        for entry in journal.exchanges.iter().filter(|entry| entry.epoch >= first_epoch) {
            let exchange = &entry.data;
            let url = exchange.url.split(['?', '#']).next().unwrap_or_default();
            let hash = compute_fingerprint([&exchange.method, &url.replace(&format!(":{}/", self.app.port), "/")]);
            match exchange.status.filter(|status| *status > 0) {
                Some(status) if !UNAVAILABLE_STATUSES.contains(&status) => run.reached_urls.insert(hash),
                None if exchange.duration_ms.is_none() => false,
                _ => run.unreachable_urls.insert(hash),
            };
        }
    }
}

/// A Maestro flow that launches the app is written to sign in itself.
pub(super) fn needs_sign_in(flow: &Flow) -> bool {
    !flow.launches_app() || !flow.sign_in.is_empty()
}

fn find_failure(result: &FlowResult) -> Result<Option<RunFailure>> {
    let failure = match &result.outcome {
        FlowOutcome::Passed => return Ok(None),
        FlowOutcome::NotRun { unsupported } => bail!(FlowNotRunError(describe_unsupported(unsupported))),
        FlowOutcome::Failed(failure) if failure.kind == FailureKind::Infrastructure => {
            bail!(FlowNotRunError(failure.message.clone()))
        }
        FlowOutcome::Failed(failure) => failure,
    };
    let parse_position =
        |step: &StepResult| Vec::from_iter(step.number.split('.').filter_map(|part| part.parse().ok()));
    let top_level_count = result.steps.iter().filter(|step| !step.number.contains('.')).count();
    Ok(Some(RunFailure {
        position: failure.step.as_ref().map_or_else(|| vec![top_level_count + 1], parse_position),
        is_crash: failure.kind == FailureKind::AppCrash,
        message: failure.message.clone(),
        signature: failure.signature.clone(),
    }))
}

/// Returns the first lines of `message`, without what differs between two checkouts of the same code.
fn compute_launch_signature(message: &str) -> String {
    let is_cause = |line: &&str| !line.starts_with("    at ") && *line != "The screen has:";
    let cause = Vec::from_iter(message.lines().take_while(is_cause).take(2)).join("\n");
    VOLATILE_TEXT_REGEX.replace_all(&cause, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launch_signature_ignores_checkout_and_line() {
        let [base, moved, other] = [
            "The app threw an uncaught exception:\nError: no till in /runs/base/source/App.js\n    at /runs/App.js:3",
            "The app threw an uncaught exception:\nError: no till in /worktrees/a/App.js\n    at /worktrees/App.js:40",
            "The app threw an uncaught exception:\nError: no cart in /worktrees/a/App.js\n    at /worktrees/App.js:3",
        ]
        .map(compute_launch_signature);
        assert_eq!(base, moved);
        assert_ne!(base, other);
    }
}
