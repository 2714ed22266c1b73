//! Runs the proof before the commit exists: on the worktree, with a new Metro and browser, while the agent and the checks
//! finish. The result is used only if nothing failed, and none of its inputs has changed since it began.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use execbro_drivers::metro::Metro;
use execbro_resources::{FlowVerdict, LineCoverage, Platform, RouteVerdict};
use jiff::{SignedDuration, Timestamp};

use super::ChangedLines;
use super::comparison::DeviceComparison;
use super::device::ProofDevice;
use crate::app::{App, DeviceClaims};
use crate::bridge::{Bridge, TaskScope};
use crate::browser::ManagedBrowser;
use crate::coverage::measure_coverage;
use crate::flow::Flow;
use crate::launch::{LaunchRequest, Runtime};
use crate::screen_recording::record_during;

/// After a submission, since the agent may submit another flow or exit at once.
const START_DELAY: Duration = Duration::from_secs(2);
/// The backend's data changes, and so does what the app shows of it.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(30);
const MAX_ERROR_CHARS: usize = 500;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Supplies the worktree's state, and an app on it that the agent's tools do not reach.
pub trait WorktreeProvider: Send + Sync {
    /// Returns a value that changes whenever one of the worktree's files is written, ignored files included.
    fn compute_stamp(&self) -> Result<u64>;

    fn list_changed_lines(&self, base_commit: &str) -> Result<ChangedLines>;

    /// Starts Metro, builds the bundle, and starts a browser like the one on `debug_port`.
    fn start_app(&self, debug_port: u16) -> Result<WorktreeApp>;
}

/// Its processes end when it is dropped.
pub struct WorktreeApp {
    pub metro: Metro,
    pub browser: ManagedBrowser,
    /// Where to record its screen, if at all.
    pub video_file: Option<PathBuf>,
    pub _metro_process: Box<dyn Any>,
}

/// Everything that a proof depends on.
#[derive(Clone, PartialEq)]
pub(super) struct ProofInputs {
    baseline_key: String,
    slot: String,
    worktree_stamp: u64,
    changed_lines: ChangedLines,
    /// The content of each submitted flow's file.
    agent_flows: Vec<Vec<u8>>,
}

pub(super) struct EarlyProof {
    pub app: Arc<App>,
    pub launch_png: Vec<u8>,
    pub comparison: DeviceComparison,
    pub coverage: LineCoverage,
    pub recording: Option<PathBuf>,
    finished_at: Timestamp,
}

#[derive(Default)]
pub(super) enum EarlyProofState {
    #[default]
    None,
    DueAt(Instant),
    Running(ProofInputs),
    Finished(ProofInputs, Box<EarlyProof>),
}

impl ProofInputs {
    fn read(task: &TaskScope, launch: &LaunchRequest) -> Result<Self> {
        let provider = task.worktree_provider.as_ref().context("proveEarly is off")?;
        let [(slot, Runtime::Browser { .. })] = &launch.devices[..] else { bail!("the device is not one browser") };
        Ok(Self {
            baseline_key: launch.baseline.cache_key.clone(),
            slot: slot.clone(),
            worktree_stamp: provider.compute_stamp()?,
            changed_lines: match &launch.change {
                Some(change) => change.changed_lines.clone(),
                None => provider.list_changed_lines(&launch.baseline.commit)?,
            },
            agent_flows: Flow::list_files(&task.report_directory).iter().map(fs_err::read).collect::<Result<_, _>>()?,
        })
    }
}

impl DeviceComparison {
    /// Whether every result passes and is certain. Any other may be due to the load of the agent and the checks.
    fn is_conclusive(&self) -> bool {
        let is_conclusive_flow = |verdict: FlowVerdict| {
            !verdict.is_blocking() && !matches!(verdict, FlowVerdict::Flaky | FlowVerdict::NotCompared)
        };
        let mut routes = self.route_results.routes.iter().map(|(route, _)| route.verdict);
        self.flows.iter().all(|(planned, result)| match result {
            Ok(report) => is_conclusive_flow(report.comparison.verdict),
            Err(_) => planned.flow.is_err(),
        }) && self.route_results.limitations.is_empty()
            && !routes.any(|verdict| {
                matches!(verdict, RouteVerdict::Regression | RouteVerdict::Flaky | RouteVerdict::NotCompared)
            })
    }
}

impl Bridge {
    /// Replaces the early proof, since the submitted flows have changed.
    pub(crate) fn schedule_early_proof(&self) {
        if self.task().is_some_and(|task| task.worktree_provider.is_some()) {
            self.replace_early_state(EarlyProofState::DueAt(Instant::now() + START_DELAY));
            // The early proof gathers only the base commit's evidence that it needs.
            self.cancel_background_run();
        }
    }

    /// Cancels the early proof if it is running, and returns its state.
    pub(super) fn replace_early_state(&self, new_state: EarlyProofState) -> EarlyProofState {
        let mut state = self.proof_session.early_state.lock();
        if matches!(*state, EarlyProofState::Running(_)) {
            self.cancel_background_run();
        }
        std::mem::replace(&mut state, new_state)
    }

    pub(super) fn is_early_proof_scheduled(&self) -> bool {
        matches!(*self.proof_session.early_state.lock(), EarlyProofState::DueAt(_))
    }

    /// `launch` is the agent's.
    pub(super) fn run_early_proof_if_due(&self, launch: &LaunchRequest) {
        let mut state = self.proof_session.early_state.lock();
        if !matches!(*state, EarlyProofState::DueAt(due_at) if due_at <= Instant::now()) {
            return;
        }
        let inputs = match self.require_task().and_then(|task| ProofInputs::read(task, launch)) {
            Ok(inputs) => inputs,
            Err(error) => {
                *state = EarlyProofState::None;
                return self.log_early_outcome(&format!("cannot run: {error:#}"));
            }
        };
        let is_cancelled = self.proof_session.begin_background_run();
        *state = EarlyProofState::Running(inputs.clone());
        drop(state);
        println!("Running the proof early.");
        let result = self.run_early_proof(launch, &inputs, &is_cancelled);
        let mut state = self.proof_session.early_state.lock();
        if matches!(*state, EarlyProofState::Running(_)) {
            let outcome =
                result.as_ref().map_or_else(|error| format!("is not used: {error:#}"), |_| "has passed.".into());
            self.log_early_outcome(&outcome);
            *state = result.map_or_default(|early_proof| EarlyProofState::Finished(inputs, Box::new(early_proof)));
        }
    }

    fn log_early_outcome(&self, outcome: &str) {
        println!("The early proof {}", self.redactor.redact_and_truncate(outcome, MAX_ERROR_CHARS));
    }

    fn run_early_proof(
        &self,
        launch: &LaunchRequest,
        inputs: &ProofInputs,
        is_cancelled: &Arc<AtomicBool>,
    ) -> Result<EarlyProof> {
        let task = self.require_task()?;
        let provider = task.worktree_provider.as_ref().context("proveEarly is off")?;
        let [(slot, Runtime::Browser { debug_port })] = &launch.devices[..] else {
            bail!("the device is not one browser")
        };
        let plan = self.plan_flows(&launch.baseline, Platform::Web)?;
        ensure!(plan.limitation.is_none(), "the Repo's flows cannot be listed");
        let WorktreeApp { metro, browser, video_file, _metro_process } = provider.start_app(*debug_port)?;
        let runtime = Runtime::Browser { debug_port: browser.debug_port };
        let device_state = self.proof_session.early_device_state.clone();
        let app = self.create_app(slot, &runtime, Some(&metro), &DeviceClaims::default(), device_state);
        *self.proof_session.early_app.lock() = Some(app.clone());
        let launch = LaunchRequest { metro: Some(metro), devices: vec![(slot.clone(), runtime)], ..launch.clone() };
        let compare_commits = || {
            let mut device = ProofDevice::open(self, &launch, &app)?;
            device.final_instance.bridge = self.get_base_bridge();
            let instance = device.select_final()?;
            let fresh_runner = instance.check_launch()?;
            let launch_png = app.get_controls()?.capture_screenshot()?;
            Ok((launch_png, device.compare_commits(plan.flows, fresh_runner, &inputs.changed_lines)?))
        };
        let run_exclusive = || self.get_base_bridge().run_exclusive(is_cancelled.clone(), compare_commits);
        let (result, recording) = record_during(browser.debug_port, video_file, run_exclusive);
        let result = result.and_then(|(launch_png, comparison)| {
            ensure!(!is_cancelled.load(Ordering::Relaxed), "it was cancelled");
            ensure!(comparison.is_conclusive(), "a flow or a route failed, or was not compared");
            let coverage = measure_coverage(std::slice::from_ref(&app), &task.worktree, &inputs.changed_lines);
            Ok(EarlyProof {
                app: app.clone(),
                launch_png,
                comparison,
                coverage,
                recording,
                finished_at: Timestamp::now(),
            })
        });
        app.disconnect();
        result
    }

    /// Returns the early proof if it has the inputs of the proof `launch`, and waits for it if it is still running.
    pub(super) fn take_early_proof(&self, launch: &LaunchRequest) -> Result<Option<EarlyProof>> {
        let task = self.require_task()?;
        let is_current = |inputs: &ProofInputs| ProofInputs::read(task, launch).is_ok_and(|current| current == *inputs);
        let get_running_inputs = || match &*self.proof_session.early_state.lock() {
            EarlyProofState::Running(inputs) => Some(inputs.clone()),
            _ => None,
        };
        if get_running_inputs().as_ref().is_some_and(is_current) {
            while get_running_inputs().is_some() {
                self.sleep_unless_cancelled(POLL_INTERVAL)?;
            }
        }
        let EarlyProofState::Finished(inputs, early_proof) = self.replace_early_state(EarlyProofState::None) else {
            return Ok(None);
        };
        let is_recent = Timestamp::now().duration_since(early_proof.finished_at) < MAX_AGE;
        Ok((is_recent && is_current(&inputs)).then_some(*early_proof))
    }
}
