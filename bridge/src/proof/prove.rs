//! Proves the final commit on each of a Task's devices, and writes the results to its report directory.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail};
use execbro_disk::{Durability, read_json, write_atomic, write_json};
use execbro_drivers::metro::AppError;
use execbro_drivers::tree;
use execbro_resources::{
    ComparisonImages, FlowComparison, FlowOrigin, FlowVerdict, PROOF_DETAILS_FILE, ProofDetails, ProofWrite,
    ProvedFlow, Regression, RouteComparison,
};
use jiff::Timestamp;

use super::comparison::{DeviceComparison, FlowPlan};
use super::device::ProofDevice;
use super::early::EarlyProof;
use super::flows::FlowReport;
use super::images::ImageWriter;
use super::regressions::{carry_over_regressions, format_feedback, list_regressions};
use super::repo_flows::PlannedFlow;
use super::submission::export_flow;
use super::{BundleError, Change, FlowHistory};
use crate::app::App;
use crate::bridge::{Bridge, TaskScope};
use crate::coverage::measure_coverage;
use crate::launch::{Evidence, LaunchRequest, PROOF_STABLE_DURATION, save_screenshot};
use crate::remote::write_log::{Activity, WriteLog};
use crate::screen_recording::get_offered_recording_path;
use crate::sweep::RouteImages;

struct Prover<'a> {
    bridge: &'a Bridge,
    task: &'a TaskScope,
    launch: &'a LaunchRequest,
    change: &'a Change,
    images: ImageWriter<'a>,
    history: FlowHistory,
    details: ProofDetails,
    evidence: Evidence,
}

impl Bridge {
    /// A regression is an [`AppError`].
    pub(crate) fn prove_change(&self, launch: &LaunchRequest, write_log: &WriteLog) -> Result<Evidence> {
        self.record_proof(launch, write_log, |prover| {
            let started_at = Timestamp::now();
            let result = self.get_base_bridge().run_exclusive(self.get_cancel_flag(), || prover.run_on_devices());
            self.proof_session.proof_periods.lock().push((started_at, Timestamp::now()));
            result
        })
    }

    /// Records the early proof as that of `launch`. `None` if there is none with the same inputs.
    pub(crate) fn adopt_early_proof(&self, launch: &LaunchRequest, write_log: &WriteLog) -> Result<Option<Evidence>> {
        let task = self.require_task()?;
        // The recorder of an earlier proof may have been killed before it took its file.
        for (slot, _) in &launch.devices {
            tree::remove(&get_offered_recording_path(&task.report_directory, slot))?;
        }
        let record =
            |early_proof| self.record_proof(launch, write_log, |prover| prover.record_early_proof(early_proof));
        self.take_early_proof(launch)?.map(record).transpose()
    }

    fn record_proof(
        &self,
        launch: &LaunchRequest,
        write_log: &WriteLog,
        gather_results: impl FnOnce(&mut Prover<'_>) -> Result<()>,
    ) -> Result<Evidence> {
        let task = self.require_task()?;
        let change = launch.change.as_ref().context("the launch names no commit to prove")?;
        let details = ProofDetails {
            commit: change.commit.clone(),
            base_commit: launch.baseline.commit.clone(),
            exceptions: self.list_agent_exceptions(change.last_edit_at),
            ..ProofDetails::default()
        };
        let mut prover = Prover {
            bridge: self,
            task,
            launch,
            change,
            images: ImageWriter { report_directory: &task.report_directory, commit: &change.commit },
            history: FlowHistory::load(&task.report_directory),
            details,
            evidence: Evidence { signed_in: !task.sign_in.is_empty(), ..Evidence::default() },
        };
        gather_results(&mut prover)?;
        write_log.update(self);
        let writes = write_log.list_requests(Activity::Proof).into_iter();
        prover.details.writes =
            writes.map(|write| ProofWrite { method: write.method, url: write.url, count: write.count }).collect();
        prover.record_results()
    }
}

impl Prover<'_> {
    fn get_screenshot_path(&self, app: &App) -> PathBuf {
        self.task.report_directory.join(format!("proof-{}.png", app.name))
    }

    fn run_on_devices(&mut self) -> Result<()> {
        let apps = self.bridge.bind_devices(self.launch)?;
        for app in &apps {
            let FlowPlan { flows, limitation } = self.bridge.plan_flows(&self.launch.baseline, app.platform)?;
            self.details.limitations.extend(limitation.filter(|text| !self.details.limitations.contains(text)));
            self.evidence.screenshots.push(self.get_screenshot_path(app));
            if self.launch.metro.is_some() {
                self.prove_on_device(app, flows)?;
            } else {
                self.prove_compiled_app(app, &flows)?;
            }
            if self.evidence.preexisting_failure.is_some() || !self.details.regressions.is_empty() {
                return Ok(());
            }
        }
        self.details.coverage = Some(measure_coverage(&apps, &self.task.worktree, &self.change.changed_lines));
        Ok(())
    }

    fn record_early_proof(&mut self, early_proof: EarlyProof) -> Result<()> {
        let EarlyProof { app, launch_png, comparison, coverage, recording, .. } = early_proof;
        println!("Using the proof that ran early, on the same files.");
        write_atomic(&self.get_screenshot_path(&app), &launch_png, Durability::Unsynced)?;
        self.evidence.screenshots.push(self.get_screenshot_path(&app));
        self.details.coverage = Some(coverage);
        let offered_path = get_offered_recording_path(&self.task.report_directory, &app.name);
        recording.iter().try_for_each(|recording| tree::move_path(recording, &offered_path))?;
        self.record_comparison(&app, comparison)
    }

    fn prove_compiled_app(&mut self, app: &App, flows: &[PlannedFlow]) -> Result<()> {
        save_screenshot(app, &self.get_screenshot_path(app), self.bridge.launch_compiled_app(app))?;
        flows.iter().for_each(|flow| self.record_not_run(flow, app, "Flows run only on a React Native app."));
        Ok(())
    }

    fn prove_on_device(&mut self, app: &Arc<App>, flows: Vec<PlannedFlow>) -> Result<()> {
        let mut device = ProofDevice::open(self.bridge, self.launch, app)?;
        let to_bundle_error = |message| BundleError { message, concerns_change: true };
        device.final_instance.bundle_error = self.change.bundle_error.clone().map(to_bundle_error);
        let instance = device.select_final()?;
        if device.is_native() && instance.data_snapshot.is_none() {
            self.details
                .limitations
                .push(format!("The app's data on {} cannot be saved, so flows shared it.", app.name));
        }
        let mut launch_result = instance.check_launch();
        if instance.bundle_error.is_none() {
            launch_result = save_screenshot(app, &self.get_screenshot_path(app), launch_result);
        }
        let fresh_runner = match launch_result {
            Ok(runner) => runner,
            Err(error) => return self.record_launch_failure(&mut device, error, &flows),
        };
        self.bridge.proof_session.has_launched.store(true, Ordering::Relaxed);
        let comparison = device.compare_commits(flows, fresh_runner, &self.change.changed_lines)?;
        self.record_comparison(app, comparison)
    }

    /// The failure is the change's, unless the base commit has it too and the agent has never had the app running.
    fn record_launch_failure(
        &mut self,
        device: &mut ProofDevice<'_>,
        error: anyhow::Error,
        flows: &[PlannedFlow],
    ) -> Result<()> {
        let failure = device.final_instance.to_launch_failure(error)?;
        let must_launch = self.bridge.proof_session.has_launched.load(Ordering::Relaxed)
            || flows.iter().any(|flow| flow.origin == FlowOrigin::Agent)
            || self.change.is_located_in(&failure.message);
        if !must_launch
            && let Ok(base) = device.select_base()
            && let Err(base_error) = base.start_fresh(true, PROOF_STABLE_DURATION)
            && base.to_launch_failure(base_error).is_ok_and(|base_failure| base_failure.signature == failure.signature)
        {
            self.evidence.preexisting_failure = Some(format!(
                "The app does not start on the base commit either, for the same reason. {}",
                failure.message
            ));
            return Ok(());
        }
        let screenshot = self.evidence.screenshots.last().filter(|_| self.change.bundle_error.is_none());
        let screenshot = screenshot.and_then(|file| std::fs::read(file).ok());
        self.details.regressions.push(Regression {
            subject: "launch".into(),
            device: device.get_slot().to_owned(),
            commit: self.change.commit.clone(),
            message: failure.message,
            images: self.images.save_images("launch", device.get_slot(), [None, screenshot.as_deref(), None])?,
        });
        Ok(())
    }

    fn record_comparison(&mut self, app: &App, comparison: DeviceComparison) -> Result<()> {
        for (planned, result) in comparison.flows {
            match result {
                Ok(report) => self.record_flow(&planned, app, report)?,
                Err(cause) => self.record_not_run(&planned, app, &cause),
            }
        }
        for (route, RouteImages { before, after, difference }) in comparison.route_results.routes {
            let pngs = [&before, &after, &difference].map(Option::as_deref);
            let images = self.images.save_images(&format!("route {}", route.route), &app.name, pngs)?;
            self.details.routes.push(RouteComparison { images, ..route });
        }
        self.details.limitations.extend(comparison.route_results.limitations);
        Ok(())
    }

    fn record_flow(&mut self, planned: &PlannedFlow, app: &App, report: FlowReport) -> Result<()> {
        let PlannedFlow { name, origin, .. } = planned;
        let pngs = report.list_pngs();
        let images = self.images.save_images(&format!("flow {name} {origin}"), &app.name, pngs)?;
        let mut screenshot = images.after.as_ref().map(|image| self.task.report_directory.join(image));
        if let (FlowOrigin::Agent, Ok(flow)) = (origin, &planned.flow) {
            export_flow(self.task, app, flow, &report)?;
            self.history.record_result(flow.get_fingerprint(), &report.comparison);
            if let [_, Some(png), _] = pngs {
                let file = screenshot.insert(self.task.report_directory.join(format!("flow-{name}-{}.png", app.name)));
                write_atomic(file, png, Durability::Unsynced)?;
            }
        }
        if origin.belongs_to_change() {
            self.add_proved_flow(planned, report.comparison.verdict, screenshot);
        }
        self.details.flows.push(FlowComparison { images, ..report.comparison });
        Ok(())
    }

    fn add_proved_flow(&mut self, planned: &PlannedFlow, verdict: FlowVerdict, screenshot: Option<PathBuf>) {
        match self.evidence.flows.iter_mut().find(|flow| flow.name == planned.name) {
            Some(flow) => {
                flow.verdict = flow.verdict.min(Some(verdict));
                flow.screenshots.extend(screenshot);
            }
            None => self.evidence.flows.push(ProvedFlow {
                name: planned.name.clone(),
                file: planned.file.clone(),
                screenshots: Vec::from_iter(screenshot),
                verdict: Some(verdict),
            }),
        }
    }

    fn record_not_run(&mut self, planned: &PlannedFlow, app: &App, cause: &str) {
        self.details.flows.push(FlowComparison {
            name: planned.name.clone(),
            origin: planned.origin,
            device: app.name.clone(),
            verdict: FlowVerdict::NotRun,
            explanation: self.bridge.redactor.redact(cause),
            steps: Vec::new(),
            base_failure: None,
            final_failure: None,
            images: ComparisonImages::default(),
        });
    }

    /// Writes `proof.json`, and returns the verdict.
    fn record_results(self) -> Result<Evidence> {
        let Self { task, history, mut details, mut evidence, .. } = self;
        details.regressions.extend(list_regressions(&details));
        details.limitations.extend(evidence.preexisting_failure.clone());
        details.retired_flows.clone_from(&history.retired);
        let file = task.report_directory.join(PROOF_DETAILS_FILE);
        carry_over_regressions(read_json(&file).ok().flatten().unwrap_or_default(), &mut details);
        history.save(&task.report_directory)?;
        write_json(&file, &details, Durability::Synced)?;
        if !details.regressions.is_empty() {
            bail!(AppError(format_feedback(&details.regressions, &task.report_directory)));
        }
        let is_proved = |proved: &ProvedFlow| {
            let mut results = details.flows.iter().filter(|flow| flow.name == proved.name);
            results.all(|flow| flow.verdict.has_passed())
        };
        evidence.flows.retain(is_proved);
        let strength = details.compute_strength();
        Ok(Evidence { strength, counts: details.compute_counts(), base_commit: Some(details.base_commit), ..evidence })
    }
}
