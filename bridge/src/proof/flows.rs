//! Runs one flow on both commits, as often as its verdict needs.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use execbro_drivers::tree;
use execbro_resources::{ComparisonImages, FlowComparison, FlowFailure, FlowOrigin, FlowVerdict};

use super::device::ProofDevice;
use super::run::{FlowNotRunError, FlowRun, RunStart};
use super::verdict::{Decision, Observations, RunFailure, decide};
use crate::capture::{RandomBias, ScreenDifference, compare_screens};
use crate::flow::{Flow, FlowRunner};

const MAX_ERROR_CHARS: usize = 1000;
const MAX_LISTED_CHANGES: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct FlowSubject<'a> {
    pub name: &'a str,
    pub origin: FlowOrigin,
    pub flow: &'a Flow,
    /// The version for the base commit, if it differs.
    pub base_flow: Option<&'a Flow>,
}

/// The runs of a flow, oldest first.
#[derive(Default)]
pub(super) struct FlowRuns {
    pub base_runs: Vec<FlowRun>,
    /// In the cache: the passing runs, before and after `base_runs`, that confirmed a difference.
    pub final_runs: Vec<FlowRun>,
    /// Cached runs that were repeated. A screen that one of them shows is still no change.
    earlier_base_runs: Vec<FlowRun>,
    /// Why the base commit could not be run.
    base_error: Option<String>,
}

pub(super) struct FlowReport {
    /// Without its images.
    pub comparison: FlowComparison,
    pub runs: FlowRuns,
    difference: Option<ScreenDifference>,
}

impl FlowSubject<'_> {
    fn get_base_flow(&self) -> &Flow {
        self.base_flow.unwrap_or(self.flow)
    }
}

impl FlowRuns {
    fn save(&self, directory: &Path, has_confirmed_difference: bool) -> Result<()> {
        let save_runs = |side: &str, runs: &[FlowRun]| {
            runs.iter().enumerate().try_for_each(|(index, run)| run.save(&directory.join(side).join(index.to_string())))
        };
        save_runs("base", &self.base_runs)?;
        save_runs("final", if has_confirmed_difference { &self.final_runs } else { &[] })
    }

    fn load(directory: &Path) -> Result<Self> {
        let load_runs = |side: &str| -> Result<Vec<FlowRun>> {
            tree::list_children(&directory.join(side)).iter().map(|run| FlowRun::load(run)).collect()
        };
        Ok(Self { base_runs: load_runs("base")?, final_runs: load_runs("final")?, ..Self::default() })
    }

    fn has_base_failure(&self) -> bool {
        self.base_runs.iter().any(|run| run.failure.is_some())
    }

    /// Returns the next step, and the difference between the last screens if there is one.
    fn evaluate(&self, subject: FlowSubject<'_>) -> Result<(Decision, Option<ScreenDifference>)> {
        let screen_comparison =
            compare_last_screens(self.base_runs.iter().rev().chain(&self.earlier_base_runs), &self.final_runs)?;
        let observations = Observations {
            origin: subject.origin,
            is_same_version: subject.base_flow.is_none(),
            base_runs: self.base_runs.iter().map(|run| run.failure.as_ref()).collect(),
            final_runs: self.final_runs.iter().map(|run| run.failure.as_ref()).collect(),
            can_run_base: self.base_error.is_none(),
            screens_differ: screen_comparison.as_ref().map(Option::is_some),
        };
        Ok((decide(&observations), screen_comparison.flatten()))
    }
}

/// `None` if a side has no capture.
fn compare_last_screens<'a>(
    before: impl IntoIterator<Item = &'a FlowRun>,
    after: &[FlowRun],
) -> Result<Option<Option<ScreenDifference>>> {
    let before = Vec::from_iter(before.into_iter().filter_map(|run| run.capture.as_ref()));
    let after = Vec::from_iter(after.iter().rev().filter_map(|run| run.capture.as_ref()));
    (!before.is_empty() && !after.is_empty()).then(|| compare_screens(&before, &after)).transpose()
}

impl ProofDevice<'_> {
    /// `fresh_runner` is the final commit's app, if it has just been started. With `must_repeat_failure` false, a
    /// failure of the first run is the result.
    pub fn compare_flow(
        &mut self,
        subject: FlowSubject<'_>,
        fresh_runner: Option<FlowRunner<'_>>,
        must_repeat_failure: bool,
    ) -> Result<FlowReport> {
        let cache_key = self.compute_cache_key(subject.get_base_flow().get_fingerprint());
        let cached = self.get_cache().load(&cache_key, FlowRuns::load);
        let must_capture =
            subject.origin.belongs_to_change() && !cached.as_ref().is_some_and(FlowRuns::has_base_failure);
        let start = fresh_runner.map_or(RunStart::Immediate, |runner| RunStart::Started(Box::new(runner)));
        let first_run = self.run_on_final(subject, start, must_capture)?;
        let mut runs = FlowRuns { final_runs: vec![first_run], ..FlowRuns::default() };
        if runs.final_runs[0].failure.is_some() && !must_repeat_failure {
            return Ok(self.create_report(subject, FlowVerdict::Failed, runs, None));
        }
        if let Some(mut cached) = cached {
            // A confirmation holds for the screen that it saw.
            let is_confirmed = runs.final_runs[0].failure.is_none()
                && (cached.has_base_failure()
                    || matches!(compare_last_screens(&cached.final_runs, &runs.final_runs)?, Some(None)));
            cached.final_runs.retain(|_| is_confirmed);
            cached.final_runs.append(&mut runs.final_runs);
            if let (Decision::Conclude(verdict), difference) = cached.evaluate(subject)? {
                return Ok(self.create_report(subject, verdict, cached, difference));
            }
            runs.final_runs.extend(cached.final_runs.pop());
            runs.earlier_base_runs = cached.base_runs;
        }
        loop {
            match runs.evaluate(subject)? {
                (Decision::RunFinal, _) => {
                    let must_capture = subject.origin.belongs_to_change() && !runs.has_base_failure();
                    runs.final_runs.push(self.run_on_final(subject, RunStart::Settled, must_capture)?);
                }
                (Decision::RunBase, _) => self.add_base_run(subject, &mut runs),
                (Decision::Conclude(verdict), difference) => {
                    if verdict != FlowVerdict::Flaky {
                        self.cache_runs(&cache_key, &runs, verdict == FlowVerdict::ShowsChange);
                    }
                    return Ok(self.create_report(subject, verdict, runs, difference));
                }
            }
        }
    }

    /// Runs a Repo flow on the base commit alone, unless its result is cached.
    pub fn gather_base_runs(&mut self, subject: FlowSubject<'_>) {
        let cache_key = self.compute_cache_key(subject.flow.get_fingerprint());
        if self.get_cache().load(&cache_key, |_| Ok(())).is_some() {
            return;
        }
        let mut runs = FlowRuns::default();
        self.add_base_run(subject, &mut runs);
        if runs.has_base_failure() {
            self.add_base_run(subject, &mut runs);
        }
        if runs.base_runs.iter().all(|run| run.failure.is_some() == runs.has_base_failure()) {
            self.cache_runs(&cache_key, &runs, false);
        }
    }

    fn cache_runs(&self, cache_key: &str, runs: &FlowRuns, has_confirmed_difference: bool) {
        // A confirmed difference has the final commit's runs as a control for the network.
        let is_reliable = has_confirmed_difference || !runs.base_runs.iter().any(FlowRun::has_failed_offline);
        if is_reliable && runs.base_error.is_none() && !runs.base_runs.is_empty() {
            self.get_cache().store(cache_key, |directory| runs.save(directory, has_confirmed_difference));
        }
    }

    /// Repeats a Repo flow that could not be run, since a broken device then fails the start and so the proof.
    fn run_on_final(&mut self, subject: FlowSubject<'_>, start: RunStart<'_>, must_capture: bool) -> Result<FlowRun> {
        let instance = self.select_final()?;
        match instance.run_flow(subject.flow, start, must_capture) {
            Err(error) if error.is::<FlowNotRunError>() && subject.origin != FlowOrigin::Agent => {
                instance.run_flow(subject.flow, RunStart::Immediate, must_capture)
            }
            result => result,
        }
    }

    /// Adds a run on the base commit to `runs`, or sets its `base_error` after two attempts.
    fn add_base_run(&mut self, subject: FlowSubject<'_>, runs: &mut FlowRuns) {
        match self.run_on_base(subject, runs).or_else(|_| self.run_on_base(subject, runs)) {
            Ok(run) => runs.base_runs.push(run),
            Err(error) => {
                let redactor = &self.final_instance.bridge.redactor;
                runs.base_error = Some(redactor.redact_and_truncate(&format!("{error:#}"), MAX_ERROR_CHARS));
            }
        }
    }

    /// Fails unless the run's result is due to the base commit's code.
    fn run_on_base(&mut self, subject: FlowSubject<'_>, runs: &FlowRuns) -> Result<FlowRun> {
        let instance = self.select_base()?;
        if let Some(bundle_error) = instance.bundle_error.as_ref().filter(|error| !error.concerns_change) {
            bail!("{}", bundle_error.message);
        }
        instance.app.set_random_bias(if runs.base_runs.is_empty() { RandomBias::Low } else { RandomBias::High });
        let start = RunStart::from_run_index(runs.base_runs.len());
        let run = instance.run_flow(subject.get_base_flow(), start, subject.origin.belongs_to_change())?;
        if let Some(failure) = run.failure.as_ref().filter(|failure| failure.position.is_empty() && !failure.is_crash) {
            bail!("{}", failure.message);
        }
        let lacked_server = runs.final_runs.iter().any(|final_run| run.lacked_server_of(final_run));
        ensure!(!lacked_server, "a server that answered the final commit's requests did not answer the base commit's");
        Ok(run)
    }

    fn create_report(
        &self,
        subject: FlowSubject<'_>,
        verdict: FlowVerdict,
        runs: FlowRuns,
        difference: Option<ScreenDifference>,
    ) -> FlowReport {
        let base_failure = runs.base_runs.iter().find_map(|run| run.failure.as_ref());
        let final_failure = runs.final_runs.iter().find_map(|run| run.failure.as_ref());
        let difference = difference.filter(|_| verdict == FlowVerdict::ShowsChange);
        let explanation = explain_verdict(verdict, &runs, base_failure, difference.as_ref());
        let redactor = &self.final_instance.bridge.redactor;
        let comparison = FlowComparison {
            name: subject.name.to_owned(),
            origin: subject.origin,
            device: self.get_slot().to_owned(),
            verdict,
            explanation: redactor.redact(&explanation),
            steps: subject.flow.describe_steps().iter().map(|step| redactor.redact(step)).collect(),
            base_failure: base_failure.map(to_flow_failure),
            final_failure: final_failure.map(to_flow_failure),
            images: ComparisonImages::default(),
        };
        FlowReport { comparison, runs, difference }
    }
}

impl FlowReport {
    /// Returns the before, after and difference images. A run that failed takes precedence.
    pub fn list_pngs(&self) -> [Option<&[u8]>; 3] {
        fn select_png(runs: &[FlowRun]) -> Option<&[u8]> {
            runs.iter().rfind(|run| run.failure.is_some()).or(runs.last())?.get_png()
        }
        let difference = self.difference.as_ref().map(|difference| difference.image.as_slice());
        [select_png(&self.runs.base_runs), select_png(&self.runs.final_runs), difference]
    }
}

fn to_flow_failure(failure: &RunFailure) -> FlowFailure {
    let step_index = failure.position.first().map(|number| number.saturating_sub(1));
    FlowFailure { step_index, is_crash: failure.is_crash, message: failure.message.clone() }
}

fn explain_verdict(
    verdict: FlowVerdict,
    runs: &FlowRuns,
    base_failure: Option<&RunFailure>,
    difference: Option<&ScreenDifference>,
) -> String {
    let base_result = match (base_failure.map(|failure| failure.position.first()), &runs.base_error) {
        (_, Some(error)) => format!("The base commit could not be run: {error}"),
        (Some(Some(number)), None) => format!("On the base commit it fails at step {number}."),
        (Some(None), None) => "On the base commit the app does not start.".to_owned(),
        (None, None) if runs.base_runs.is_empty() => "It was not run on the base commit.".to_owned(),
        (None, None) => "It passes on the base commit.".to_owned(),
    };
    match (verdict, difference) {
        (FlowVerdict::ShowsChange, Some(difference)) => {
            let changes = &difference.changes[..difference.changes.len().min(MAX_LISTED_CHANGES)];
            format!("It ends on a different screen than on the base commit: {}.", changes.join("; "))
        }
        (FlowVerdict::ShowsNothing, _) => "It also passes on the base commit, and ends on the same screen.".into(),
        (FlowVerdict::NotCompared, _) if runs.base_error.is_none() => "Its last screen could not be captured.".into(),
        (FlowVerdict::Flaky, _) => {
            let has_final_flip =
                runs.final_runs.windows(2).any(|pair| pair[0].failure.is_some() != pair[1].failure.is_some());
            format!("It both passed and failed on the {} commit.", if has_final_flip { "final" } else { "base" })
        }
        (FlowVerdict::Regression, _) if base_failure.is_some() => format!("{base_result} That is another failure."),
        _ => base_result,
    }
}
