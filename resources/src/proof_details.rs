//! All results of a proof, which are stored as `proof.json` in the Task's report directory.
//!
//! The file describes the latest proof, also one that failed: compare `commit` with the Task's. Image paths are relative
//! to the report directory. Every text comes from the app or the agent; it is redacted, and not escaped.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ProofCounts, ProofStrength};

pub const PROOF_DETAILS_FILE: &str = "proof.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProofDetails {
    pub commit: String,
    pub base_commit: String,
    /// One for each flow and device.
    pub flows: Vec<FlowComparison>,
    /// One for each route and device.
    pub routes: Vec<RouteComparison>,
    /// The failures of `commit`, which go back to the agent. Empty if the proof passed.
    pub regressions: Vec<Regression>,
    /// The failures of earlier commits that `commit` no longer has.
    pub fixed_regressions: Vec<Regression>,
    /// The failures of earlier commits that this proof did not reach, because the app did not start.
    pub unchecked_regressions: Vec<Regression>,
    /// The flows that the agent replaced or withdrew, oldest first.
    pub retired_flows: Vec<RetiredFlow>,
    /// The requests other than GET, HEAD and OPTIONS that the proof's runs sent, on both commits.
    pub writes: Vec<ProofWrite>,
    /// What the app threw while the agent drove the final code.
    pub exceptions: Vec<ObservedException>,
    /// `None` if the proof ended before it was measured.
    pub coverage: Option<LineCoverage>,
    /// Sentences about what could not be examined, such as a base commit that could not be run.
    pub limitations: Vec<String>,
}

/// Where a flow comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum FlowOrigin {
    /// From `submit_flow`.
    Agent,
    /// A Repo flow that the branch adds.
    Added,
    /// A Repo flow that the branch edits. Its new version runs on both commits.
    Edited,
    /// A Repo flow that the branch deletes or disables. The base commit's version runs on both commits.
    Deleted,
    /// A Repo flow whose file is unchanged.
    Repo,
}

impl FlowOrigin {
    /// Whether the flow is the change's own evidence, which must pass whatever the base commit does.
    pub fn belongs_to_change(self) -> bool {
        matches!(self, Self::Agent | Self::Added | Self::Edited)
    }
}

/// Ordered from the strongest evidence to the worst failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum FlowVerdict {
    /// It passes. On the base commit it fails, or ends on a different screen.
    ShowsChange,
    /// A flow of the change that passes on both commits, and ends on the same screen.
    ShowsNothing,
    /// A Repo flow that passes.
    Passed,
    /// It passes, and could not be run on the base commit.
    NotCompared,
    /// Its result changed when it was repeated.
    Flaky,
    /// It has an unsupported command, or cannot be parsed.
    NotRun,
    /// It fails, and no worse than on the base commit.
    AlreadyFailing,
    /// It fails, and the base commit does not excuse that.
    Failed,
    /// It fails. On the base commit it passes, or fails in another way.
    Regression,
}

impl FlowVerdict {
    /// Whether the verdict fails the proof.
    pub fn is_blocking(self) -> bool {
        matches!(self, Self::Failed | Self::Regression)
    }

    /// Whether every run on the final commit passed.
    pub fn has_passed(self) -> bool {
        self <= Self::NotCompared
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::ShowsChange => "shows the change",
            Self::ShowsNothing => "shows nothing",
            Self::Passed => "passes",
            Self::NotCompared => "passes, not compared",
            Self::Flaky => "flaky",
            Self::NotRun => "not run",
            Self::AlreadyFailing => "already failing",
            Self::Failed => "fails",
            Self::Regression => "regression",
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ComparisonImages {
    /// On the base commit.
    pub before: Option<PathBuf>,
    /// On the final commit.
    pub after: Option<PathBuf>,
    /// Set if the two differ by more than repeated runs of one commit do.
    pub difference: Option<PathBuf>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowComparison {
    pub name: String,
    pub origin: FlowOrigin,
    /// The DeviceSlot's name.
    pub device: String,
    pub verdict: FlowVerdict,
    /// One sentence that explains the verdict, such as the name of an unsupported command.
    pub explanation: String,
    /// One line for each step.
    pub steps: Vec<String>,
    /// `None` if the flow passed on the base commit, or was not run there.
    pub base_failure: Option<FlowFailure>,
    /// `None` if the flow passed on the final commit, or was not run there.
    pub final_failure: Option<FlowFailure>,
    pub images: ComparisonImages,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowFailure {
    /// The index in `steps`; the steps before it passed. `None` for a failure of the launch or the sign-in.
    pub step_index: Option<usize>,
    /// The app did not build or start, threw, froze or closed. Otherwise a step did not find what it expected.
    pub is_crash: bool,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RouteVerdict {
    Unchanged,
    /// It renders a different screen.
    Changed,
    /// It renders, and the base commit lacks it.
    Added,
    /// The change removes it deliberately.
    Removed,
    /// It renders, and fails on the base commit.
    Fixed,
    /// It renders, and the base commit could not be run.
    NotCompared,
    /// It was not opened, for example because it needs parameters.
    Skipped,
    Flaky,
    AlreadyFailing,
    Regression,
}

impl RouteVerdict {
    pub fn has_rendered(self) -> bool {
        matches!(self, Self::Unchanged | Self::Changed | Self::Added | Self::Fixed | Self::NotCompared)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteComparison {
    /// Such as `/account/orders`, or a navigator's screen name.
    pub route: String,
    /// The DeviceSlot's name.
    pub device: String,
    pub verdict: RouteVerdict,
    /// The exception, or why the route was skipped. It may be empty.
    pub explanation: String,
    /// The console errors that the base commit does not log.
    pub new_console_errors: Vec<String>,
    /// Only for a route that differs or fails.
    pub images: ComparisonImages,
}

/// A failure that went back to the agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Regression {
    /// Such as `flow checkout`, `route /help` or `launch`.
    pub subject: String,
    /// The DeviceSlot's name.
    pub device: String,
    /// The commit that failed.
    pub commit: String,
    pub message: String,
    pub images: ComparisonImages,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum FlowRetirement {
    Replaced,
    Withdrawn,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RetiredFlow {
    pub name: String,
    pub retirement: FlowRetirement,
    pub steps: Vec<String>,
    /// From its last run.
    pub verdict: FlowVerdict,
    pub explanation: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProofWrite {
    pub method: String,
    /// The origin and the path, with `*` for each segment that may be a secret.
    pub url: String,
    pub count: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObservedException {
    /// The DeviceSlot's name.
    pub device: String,
    pub message: String,
}

/// Which of the changed lines the proof executed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LineCoverage {
    Measured(Vec<FileCoverage>),
    /// With the reason, such as an engine that cannot measure it.
    Unavailable(String),
}

/// The changed lines of one file that contain code, numbered from 1.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileCoverage {
    /// Relative to the repository's root.
    pub path: PathBuf,
    pub executed_lines: Vec<u32>,
    pub unexecuted_lines: Vec<u32>,
}

impl ProofDetails {
    /// A flow counts as evidence only if it passed on every device.
    pub fn compute_strength(&self) -> ProofStrength {
        let has_passed_everywhere = |flow: &&FlowComparison| {
            let is_same_flow = |other: &&FlowComparison| other.name == flow.name && other.origin == flow.origin;
            self.flows.iter().filter(is_same_flow).all(|other| other.verdict.has_passed())
        };
        let strongest_verdict = self.flows.iter().filter(has_passed_everywhere).map(|flow| flow.verdict).min();
        let has_uncompared_flow =
            self.flows.iter().any(|flow| flow.origin.belongs_to_change() && flow.verdict > FlowVerdict::ShowsNothing);
        match strongest_verdict {
            _ if !self.regressions.is_empty() => ProofStrength::Unverified,
            Some(FlowVerdict::ShowsChange) => ProofStrength::Verified,
            Some(FlowVerdict::ShowsNothing) if !has_uncompared_flow => ProofStrength::NoVisibleChange,
            _ => ProofStrength::Launched,
        }
    }

    pub fn compute_counts(&self) -> ProofCounts {
        let count_flows = |predicate: &dyn Fn(&FlowComparison) -> bool| {
            BTreeSet::from_iter(self.flows.iter().filter(|flow| predicate(flow)).map(|flow| &flow.name)).len()
        };
        let count_routes = |predicate: fn(RouteVerdict) -> bool| {
            let routes = self.routes.iter().filter(|route| predicate(route.verdict));
            BTreeSet::from_iter(routes.map(|route| &route.route)).len()
        };
        let count_verdict = |verdict: FlowVerdict| count_flows(&|flow| flow.verdict == verdict);
        ProofCounts {
            repo_flows: count_flows(&|flow| !flow.origin.belongs_to_change() && flow.verdict.has_passed()),
            routes: count_routes(RouteVerdict::has_rendered),
            fixed_regressions: self.fixed_regressions.len(),
            already_failing: count_verdict(FlowVerdict::AlreadyFailing)
                + count_routes(|verdict| verdict == RouteVerdict::AlreadyFailing),
            flaky: count_verdict(FlowVerdict::Flaky) + count_routes(|verdict| verdict == RouteVerdict::Flaky),
            not_run: count_verdict(FlowVerdict::NotRun),
            not_compared: count_verdict(FlowVerdict::NotCompared),
            exceptions: self.exceptions.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FlowOrigin::{Agent, Edited, Repo};
    use super::FlowVerdict::*;
    use super::*;

    fn create_details(flows: &[(&str, FlowOrigin, FlowVerdict)]) -> ProofDetails {
        let flows = flows.iter().map(|&(name, origin, verdict)| FlowComparison {
            name: name.into(),
            origin,
            device: String::new(),
            verdict,
            explanation: String::new(),
            steps: Vec::new(),
            base_failure: None,
            final_failure: None,
            images: ComparisonImages::default(),
        });
        ProofDetails { flows: flows.collect(), ..ProofDetails::default() }
    }

    #[test]
    fn strength_says_no_more_than_the_flows_showed() {
        let cases: [(&[_], _); 10] = [
            (&[], ProofStrength::Launched),
            (&[("a", Repo, Passed), ("b", Repo, AlreadyFailing)], ProofStrength::Launched),
            (&[("a", Agent, ShowsChange), ("b", Agent, ShowsNothing)], ProofStrength::Verified),
            (&[("a", Edited, ShowsChange), ("b", Repo, Flaky)], ProofStrength::Verified),
            (&[("a", Agent, ShowsChange), ("a", Agent, ShowsNothing)], ProofStrength::Verified),
            (&[("a", Agent, ShowsChange), ("a", Agent, Flaky)], ProofStrength::Launched),
            (&[("a", Agent, ShowsNothing), ("b", Repo, NotRun)], ProofStrength::NoVisibleChange),
            (&[("a", Agent, ShowsNothing), ("b", Agent, NotCompared)], ProofStrength::Launched),
            (&[("a", Agent, NotCompared)], ProofStrength::Launched),
            (&[("a", Agent, Flaky)], ProofStrength::Launched),
        ];
        for (flows, expected) in cases {
            assert_eq!(create_details(flows).compute_strength(), expected, "{flows:?}");
        }
    }

    #[test]
    fn flow_on_several_devices_counts_once() {
        let flows =
            [("a", Repo, AlreadyFailing), ("a", Repo, AlreadyFailing), ("b", Repo, Passed), ("c", Repo, NotRun)];
        let counts = create_details(&flows).compute_counts();
        assert_eq!(counts, ProofCounts { repo_flows: 1, already_failing: 1, not_run: 1, ..ProofCounts::default() });
        assert_eq!(counts.format_caveats(), " See the report for: 1 already failing, 1 not run.");
    }
}
