//! The names of a Task's runs. Their format is stored: a controller adopts the runs that an earlier version started.

use execbro_resources::{Stage, TaskStatus};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RunKind {
    /// The stage's job, or the agent.
    Stage(Stage),
    Metro,
    /// Tests whether Metro starts on the base commit.
    BaseMetro,
    /// Tests whether the native app builds on the base commit.
    BaseBuild,
    Bridge,
    ResolveBuilds,
    PrewarmBundles,
    Launch,
    /// Records the device at this index of `status.devices`.
    Record(usize),
    FindEdits,
    /// Records a suspended Task's files under a ref.
    Snapshot,
}

impl RunKind {
    /// Returns the kind of any generation's run.
    pub fn from_run_name(name: &str) -> Option<Self> {
        let mut parts = name.split_once('-')?.1.split('.');
        let label = parts.next()?;
        let device_index = parts.next().and_then(|index| index.parse().ok()).unwrap_or_default();
        let kinds = [
            Self::Metro,
            Self::BaseMetro,
            Self::BaseBuild,
            Self::Bridge,
            Self::ResolveBuilds,
            Self::PrewarmBundles,
            Self::Launch,
            Self::Record(device_index),
            Self::FindEdits,
            Self::Snapshot,
        ];
        label.parse().ok().map(Self::Stage).or_else(|| kinds.into_iter().find(|kind| kind.get_label() == label))
    }

    /// Whether the run uses the Task's devices or its port.
    pub fn uses_devices(self) -> bool {
        matches!(self, Self::Metro | Self::BaseMetro | Self::Bridge | Self::Launch | Self::Record(_))
    }

    fn get_label(self) -> &'static str {
        match self {
            Self::Stage(stage) => stage.into(),
            Self::Metro => "metro",
            Self::BaseMetro => "metro-base",
            Self::BaseBuild => "build-base",
            Self::Bridge => execbro_bridge::remote::RUN_LABEL,
            Self::ResolveBuilds => "survey",
            Self::PrewarmBundles => "warm",
            Self::Launch => "launch",
            Self::Record(_) => "record",
            Self::FindEdits => "edits",
            Self::Snapshot => "snapshot",
        }
    }
}

/// `ATTEMPT.GENERATION-LABEL`, followed by the numbers of whatever else the run depends on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct RunName {
    pub kind: RunKind,
    text: String,
}

impl RunName {
    /// Returns the name of the current generation's run.
    pub fn new(status: &TaskStatus, kind: RunKind) -> Self {
        let generations = &status.progress.generations;
        let (generation, qualifier) = match kind {
            RunKind::Stage(_) | RunKind::FindEdits | RunKind::Snapshot => (generations.stage, None),
            RunKind::Metro | RunKind::BaseMetro | RunKind::PrewarmBundles => (generations.metro, None),
            RunKind::Bridge => (generations.bridge, None),
            RunKind::ResolveBuilds | RunKind::BaseBuild => (generations.launch, None),
            RunKind::Launch => (generations.launch, Some(generations.metro.to_string())),
            RunKind::Record(device_index) => (generations.metro, Some(device_index.to_string())),
        };
        let qualifier = qualifier.map_or_default(|number| format!(".{number}"));
        Self { kind, text: format!("{}.{generation}-{}{qualifier}", status.attempt, kind.get_label()) }
    }

    pub fn for_stage(status: &TaskStatus) -> Self {
        Self::new(status, RunKind::Stage(status.progress.stage()))
    }

    /// Makes the run depend on a device's boot, so that a new boot starts a new run.
    pub fn with_boot(self, boot_generation: u32) -> Self {
        Self { text: format!("{}.{boot_generation}", self.text), ..self }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use execbro_resources::RunGenerations;

    use super::*;

    #[test]
    fn names_keep_the_stored_format() {
        let mut status = TaskStatus { attempt: 1, ..TaskStatus::default() };
        status.progress.generations =
            RunGenerations { stage: 2, metro: 3, bridge: 4, launch: 5, rebuild: 0, update: 0 };
        for (kind, expected) in [
            (RunKind::Stage(Stage::Agent), "1.2-agent"),
            (RunKind::FindEdits, "1.2-edits"),
            (RunKind::Metro, "1.3-metro"),
            (RunKind::BaseMetro, "1.3-metro-base"),
            (RunKind::PrewarmBundles, "1.3-warm"),
            (RunKind::Record(6), "1.3-record.6"),
            (RunKind::Bridge, "1.4-bridge"),
            (RunKind::ResolveBuilds, "1.5-survey"),
            (RunKind::Launch, "1.5-launch.3"),
        ] {
            let name = RunName::new(&status, kind);
            assert_eq!(name.as_str(), expected);
            assert_eq!(RunKind::from_run_name(name.with_boot(7).as_str()), Some(kind));
        }
    }
}
