//! Sweeps the routes of both commits, and repeats the visits of the routes that seem to have regressed or changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use execbro_resources::{ComparisonImages, RouteComparison, RouteVerdict};

use super::ChangedLines;
use super::device::{Instance, ProofDevice};
use crate::capture::RandomBias;
use crate::launch::PROOF_STABLE_DURATION;
use crate::sweep::{
    FindingKind, RouteFinding, RouteImages, Sweep, SweepOptions, compare_sweeps, has_routes, sweep_routes,
};

const CACHE_SUBJECT: &str = "routes";
const BASE_BIASES: [RandomBias; 2] = [RandomBias::Low, RandomBias::High];
const MAX_MESSAGE_CHARS: usize = 2000;

#[derive(Default)]
pub(super) struct RouteResults {
    /// Each comparison is without its images, which are not saved yet.
    pub routes: Vec<(RouteComparison, RouteImages)>,
    pub limitations: Vec<String>,
}

impl Instance<'_> {
    /// `is_started` is whether the app has just been started and signed in.
    fn run_sweep(
        &self,
        changed_files: &[String],
        only_routes: Option<&BTreeSet<String>>,
        is_started: bool,
    ) -> Result<Sweep> {
        let mut restart_app = || self.start_fresh(true, Duration::ZERO).map(drop);
        if !is_started {
            restart_app()?;
        }
        let options = SweepOptions { app_directory: &self.metro.app, changed_files, only_routes };
        let sweep = sweep_routes(self.bridge, &self.app, &options, &mut restart_app)?;
        // A cancelled sweep is incomplete.
        self.bridge.sleep_unless_cancelled(Duration::ZERO).map(|()| sweep)
    }
}

impl ProofDevice<'_> {
    pub fn gather_base_sweeps(&mut self) {
        if has_routes(&self.final_instance.metro.app) {
            let _ = self.get_base_sweeps();
        }
    }

    /// Returns two sweeps of the base commit, from the cache if it has them.
    fn get_base_sweeps(&mut self) -> Result<Vec<Sweep>> {
        let cache_key = self.compute_cache_key(CACHE_SUBJECT);
        let load_sweeps = |directory: &Path| -> Result<Vec<Sweep>> {
            (0..BASE_BIASES.len()).map(|index| Sweep::load(&directory.join(index.to_string()))).collect()
        };
        if let Some(sweeps) = self.get_cache().load(&cache_key, load_sweeps) {
            return Ok(sweeps);
        }
        let sweeps = BASE_BIASES.into_iter().map(|bias| self.sweep_base(bias, None)).collect::<Result<Vec<_>>>()?;
        self.get_cache().store(&cache_key, |directory| {
            sweeps.iter().enumerate().try_for_each(|(index, sweep)| sweep.save(&directory.join(index.to_string())))
        });
        Ok(sweeps)
    }

    fn sweep_base(&mut self, bias: RandomBias, only_routes: Option<&BTreeSet<String>>) -> Result<Sweep> {
        let instance = self.select_base()?;
        if let Some(bundle_error) = instance.bundle_error.as_ref().filter(|error| !error.concerns_change) {
            anyhow::bail!("{}", bundle_error.message);
        }
        instance.app.set_random_bias(bias);
        // As with a flow's `RunStart`, one sweep lets the launch settle and the other does not.
        let is_settled = bias == BASE_BIASES[0];
        if is_settled {
            instance.start_fresh(true, PROOF_STABLE_DURATION)?;
        }
        instance.run_sweep(&[], only_routes, is_settled)
    }

    pub fn compare_routes(&mut self, changed_lines: &ChangedLines, is_started: bool) -> Result<RouteResults> {
        if !has_routes(&self.final_instance.metro.app) {
            return Ok(RouteResults::default());
        }
        let changed_files = Vec::from_iter(changed_lines.keys().map(|path| path.to_string_lossy().into_owned()));
        let final_sweep = self.select_final()?.run_sweep(&changed_files, None, is_started)?;
        let mut limitations = Vec::new();
        let findings = match self.get_base_sweeps() {
            Ok(base_sweeps) => {
                let base_sweeps = Vec::from_iter(&base_sweeps);
                let mut findings = compare_sweeps(&base_sweeps, &[&final_sweep])?;
                // The backend may have changed after the base commit's sweeps, so those are not used again.
                let is_regression = |finding: &RouteFinding| finding.kind.is_regression();
                self.confirm_findings(&mut findings, is_regression, &[], &final_sweep, &changed_files)?;
                // A screen may depend on the visits before it, whose order differs between the commits.
                let is_unexplained = |finding: &RouteFinding| {
                    finding.kind == FindingKind::ScreenDiffers && !final_sweep.is_route_edited(&finding.route)
                };
                self.confirm_findings(&mut findings, is_unexplained, &base_sweeps, &final_sweep, &[])?;
                findings
            }
            Err(error) => {
                let redactor = &self.final_instance.bridge.redactor;
                let cause = redactor.redact_and_truncate(&format!("{error:#}"), MAX_MESSAGE_CHARS);
                limitations
                    .push(format!("The base commit's routes could not be opened on {}: {cause}", self.get_slot()));
                compare_sweeps(&[], &[&final_sweep])?
            }
        };
        Ok(RouteResults { routes: self.merge_findings(&final_sweep, findings), limitations })
    }

    /// Sweeps the routes of the selected `findings` again on both commits, and replaces their findings.
    fn confirm_findings(
        &mut self,
        findings: &mut Vec<RouteFinding>,
        is_selected: impl Fn(&RouteFinding) -> bool,
        earlier_base_sweeps: &[&Sweep],
        final_sweep: &Sweep,
        changed_files: &[String],
    ) -> Result<()> {
        let selected_findings = findings.iter().filter(|finding| is_selected(finding));
        let routes = BTreeSet::from_iter(selected_findings.map(|finding| finding.route.clone()));
        if routes.is_empty() {
            return Ok(());
        }
        let Ok(base_sweep) = self.sweep_base(RandomBias::None, Some(&routes)) else { return Ok(()) };
        let second_sweep = self.select_final()?.run_sweep(changed_files, Some(&routes), false)?;
        let confirmed = compare_sweeps(&[&[&base_sweep], earlier_base_sweeps].concat(), &[final_sweep, &second_sweep])?;
        findings.retain(|finding| !routes.contains(&finding.route));
        findings.extend(confirmed.into_iter().filter(|finding| routes.contains(&finding.route)));
        Ok(())
    }

    /// Returns one result for each route.
    fn merge_findings(&self, final_sweep: &Sweep, findings: Vec<RouteFinding>) -> Vec<(RouteComparison, RouteImages)> {
        let create_result = |route: &str| {
            let comparison = RouteComparison {
                route: route.to_owned(),
                device: self.get_slot().to_owned(),
                verdict: RouteVerdict::Unchanged,
                explanation: String::new(),
                new_console_errors: Vec::new(),
                images: ComparisonImages::default(),
            };
            (comparison, RouteImages::default())
        };
        let visited_routes = final_sweep.list_visited_routes().into_iter();
        let mut results = BTreeMap::from_iter(visited_routes.map(|route| (route.clone(), create_result(&route))));
        for finding in findings {
            let (comparison, images) =
                results.entry(finding.route.clone()).or_insert_with(|| create_result(&finding.route));
            let message = self.final_instance.bridge.redactor.redact_and_truncate(&finding.message, MAX_MESSAGE_CHARS);
            let Some(verdict) = to_route_verdict(finding.kind) else {
                comparison.new_console_errors.push(message);
                continue;
            };
            comparison.verdict = verdict;
            comparison.explanation = message;
            *images = finding.images;
        }
        results.into_values().collect()
    }
}

/// `None` for a finding that leaves the route's verdict as it is.
fn to_route_verdict(kind: FindingKind) -> Option<RouteVerdict> {
    Some(match kind {
        FindingKind::NewException | FindingKind::NewRouteThrows | FindingKind::Gone => RouteVerdict::Regression,
        FindingKind::Removed => RouteVerdict::Removed,
        FindingKind::Added => RouteVerdict::Added,
        FindingKind::Redirected | FindingKind::ScreenDiffers => RouteVerdict::Changed,
        FindingKind::AlreadyFailing => RouteVerdict::AlreadyFailing,
        FindingKind::Fixed => RouteVerdict::Fixed,
        FindingKind::NeedsParameters | FindingKind::NotVisited => RouteVerdict::Skipped,
        FindingKind::Flaky => RouteVerdict::Flaky,
        FindingKind::NotCompared => RouteVerdict::NotCompared,
        FindingKind::NewConsoleError => return None,
    })
}
