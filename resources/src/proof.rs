//! The part of a proof that is in a Task's status, and the verdict's wording.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AllocatedDevice, ConditionType, FlowVerdict, TaskStatus};

/// How much a proof showed. It is the reason of a succeeded Task and of its `Verified` condition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ProofStrength {
    /// No regression, and a flow that shows the change.
    Verified,
    /// No regression, and the change's flows pass alike on both commits.
    NoVisibleChange,
    /// No regression, and no flow of the change was compared with the base.
    #[default]
    Launched,
    /// The commit was not proved.
    Unverified,
}

impl ProofStrength {
    /// Returns a clause that follows "The work is on BRANCH, ".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Verified => "proved on the running app by a flow that shows the change",
            Self::NoVisibleChange => "run on the app, where its flows show no difference from the base commit",
            Self::Launched => "launched on the app, with no flow that shows the change",
            Self::Unverified => "not proved on a running app",
        }
    }
}

/// The controller ran this commit on these devices, and found no regression.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proof {
    /// The commit that was loaded.
    pub commit: String,
    /// The commit that it was compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_commit: Option<String>,
    /// How much the comparison showed.
    #[serde(default)]
    pub strength: ProofStrength,
    /// The devices that it was loaded on.
    pub devices: Vec<AllocatedDevice>,
    /// One per device, in the same order.
    pub screenshots: Vec<PathBuf>,
    /// How far the app was driven.
    #[serde(default)]
    pub covers: Coverage,
    /// The flows that the agent submitted, added or edited. Each passed on every device from a fresh launch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<ProvedFlow>,
    /// Counts of the entries in the report's `proof.json`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub counts: ProofCounts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Coverage {
    #[default]
    Launch,
    SignIn,
    Flows,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProvedFlow {
    /// As the agent named it, or its path in the Repo's flow directory.
    pub name: String,
    /// Its steps, which `execbro replay` plays again.
    pub file: PathBuf,
    /// Its last screen on each device.
    pub screenshots: Vec<PathBuf>,
    /// Its strongest verdict on any device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<FlowVerdict>,
}

/// A flow or route counts once, on however many devices it ran.
#[serde_with::apply(usize => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProofCounts {
    /// The Repo's unchanged flows that passed.
    pub repo_flows: usize,
    /// The routes that rendered.
    pub routes: usize,
    /// Failures of earlier commits of the Task, which the agent fixed.
    pub fixed_regressions: usize,
    /// Flows and routes that fail on the base commit too.
    pub already_failing: usize,
    /// Flows and routes whose result changed when they were repeated.
    pub flaky: usize,
    /// Flows that could not be run.
    pub not_run: usize,
    /// Flows that passed, and could not be run on the base commit.
    pub not_compared: usize,
    /// Exceptions that the app threw while the agent drove the final code.
    pub exceptions: usize,
}

impl ProofCounts {
    /// Returns a sentence about the results that qualify the verdict, with a leading space; or an empty string.
    pub fn format_caveats(&self) -> String {
        let labelled_counts = [
            (self.already_failing, "already failing"),
            (self.flaky, "flaky"),
            (self.not_run, "not run"),
            (self.not_compared, "not compared with the base commit"),
            (self.exceptions, "uncaught while the agent drove the final code"),
        ];
        let caveats = labelled_counts.iter().filter(|(count, _)| *count > 0);
        let caveats = Vec::from_iter(caveats.map(|(count, label)| format!("{count} {label}")));
        if caveats.is_empty() { String::new() } else { format!(" See the report for: {}.", caveats.join(", ")) }
    }
}

impl Proof {
    /// Describes what the proof does and does not cover.
    pub fn format_summary(&self) -> String {
        let device_labels =
            self.devices.iter().map(|device| format!("{} (deviceslot/{})", device.platform, device.slot));
        let device_labels = Vec::from_iter(device_labels).join(" and ");
        let pluralize = |count: usize| if count == 1 { "" } else { "s" };
        let names = Vec::from_iter(self.flows.iter().map(|flow| flow.name.as_str()));
        let ProofCounts { repo_flows, routes, .. } = self.counts;
        let subjects = [
            (!names.is_empty()).then(|| format!("the flow{} {}", pluralize(names.len()), names.join(", "))),
            (repo_flows > 0).then(|| format!("{repo_flows} Repo flow{}", pluralize(repo_flows))),
            (routes > 0).then(|| format!("{routes} route{}", pluralize(routes))),
        ];
        let subjects = Vec::from_iter(subjects.into_iter().flatten());
        let coverage = match self.covers {
            _ if !subjects.is_empty() => subjects.join(" and "),
            Coverage::SignIn => "the launch and the sign-in only".to_owned(),
            Coverage::Launch | Coverage::Flows => "the launch only".to_owned(),
        };
        let caveats = self.counts.format_caveats();
        format!("Commit {:.10} launched on {device_labels}. The proof covers {coverage}.{caveats}", self.commit)
    }
}

impl TaskStatus {
    /// Returns the verdict on the Task's current commit. Every interface labels the work with it.
    pub fn get_proof_strength(&self) -> ProofStrength {
        if !self.conditions.is_true(ConditionType::Verified) {
            return ProofStrength::Unverified;
        }
        self.proof.as_ref().map_or_default(|proof| proof.strength)
    }
}
