//! Changes to the files that judge a Task's work, and the deliveries that they stop.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CheckOutcome, Delivery, Review, TaskSpec, TaskStatus};

/// The most paths that a status message names.
const MAX_LISTED_PATHS: usize = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProtectedChange {
    /// Relative to the repository's root.
    pub path: String,
    /// Why the path is protected.
    pub kind: ProtectionKind,
    /// What changed.
    pub description: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ProtectionKind {
    #[serde(rename = "CI")]
    Ci,
    Check,
    Test,
    Hook,
    Flow,
    Custom,
}

/// Compiles gitignore `patterns` for paths that are relative to the repository's root.
pub fn compile_path_patterns(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new("");
    for pattern in patterns {
        builder.add_line(None, pattern.as_ref())?;
    }
    builder.build()
}

impl TaskStatus {
    /// Whether a protected change stops `delivery` at the gate.
    pub fn is_stopped_by_protected_change(&self, delivery: Option<Delivery>) -> bool {
        self.protected_changes.iter().any(|change| match delivery.unwrap_or(Delivery::Branch) {
            Delivery::Branch => false,
            // A push runs the branch's own CI configuration, with the repository's secrets.
            Delivery::Push | Delivery::PullRequest => change.kind == ProtectionKind::Ci,
            Delivery::Direct => true,
        })
    }

    /// Whether `commit` needs a user's approval before it is delivered or its report is published.
    pub fn needs_delivery_approval(&self, spec: &TaskSpec) -> bool {
        // A check that fails on both commits may hide a new failure, and nobody reviews a landing.
        let has_failing_check = self.checks.iter().any(|result| result.outcome == CheckOutcome::AlreadyFailing);
        let has_gate = spec.review.contains(&Review::Delivery)
            || self.is_stopped_by_protected_change(spec.delivery)
            || (has_failing_check && spec.delivery == Some(Delivery::Direct));
        has_gate && (self.commit.is_none() || self.progress.commit.approved != self.commit)
    }

    /// Whether the delivery gate is open, and so `task-report.md` describes `commit`.
    pub fn is_at_delivery_gate(&self) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.gate == Review::Delivery)
    }

    /// The sentence that starts `message`, with a trailing space. Empty without a protected change.
    pub fn describe_protected_changes(&self) -> String {
        let mut paths = Vec::from_iter(self.protected_changes.iter().map(|change| change.path.as_str()));
        paths.dedup();
        let listed = paths[..paths.len().min(MAX_LISTED_PATHS)].join(", ");
        match paths.len() {
            0 => String::new(),
            1..=MAX_LISTED_PATHS => format!("Protected files changed: {listed}. "),
            count => format!("Protected files changed: {listed} and {} more. ", count - MAX_LISTED_PATHS),
        }
    }
}
