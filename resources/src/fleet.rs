//! A Task's placement in a fleet, and the assignment passed to its host's local copy.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Metadata, Task, TaskStatus};

/// A label on a host's copy of a fleet object. Its value is the original's uid.
pub const MIRROR_LABEL: &str = "execbro.dev/mirrors";
/// An annotation on a Task with `MIRROR_LABEL`: its [`FleetAssignment`], as JSON.
pub const ASSIGNMENT_ANNOTATION: &str = "execbro.dev/orders";

#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Placement {
    /// In a fleet: the Host that the Task is assigned to.
    pub host: Option<String>,
    /// In a fleet: the number of hosts that the Task has been assigned to.
    pub epoch: u32,
    /// In a fleet: the Task's latest commit that any host can fetch.
    pub checkpoint: Option<Checkpoint>,
    /// In a fleet: the start of the Task's report.
    pub report_summary: Option<String>,
    /// In a fleet: the report directory, as `HOST:PATH`.
    pub artifacts: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// The reference on the Repo's remote.
    pub r#ref: String,
    /// The commit that it points at.
    pub commit: String,
    /// The commit that this work started from.
    pub base_commit: String,
    /// The attempt that it belongs to.
    pub attempt: u32,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetAssignment {
    pub epoch: u32,
    /// The status from previous hosts, until the local copy has imported it.
    #[serde(rename = "past")]
    pub previous_status: Option<Box<TaskStatus>>,
    /// The checkpoints of the Task's dependencies.
    #[serde(rename = "buildsOn")]
    pub dependency_checkpoints: Vec<Checkpoint>,
    /// The reason that the Task must not start.
    #[serde(rename = "heldBy")]
    pub blocked_by: Option<String>,
    #[serde(rename = "permit")]
    pub delivery_authorization: Option<DeliveryAuthorization>,
}

/// The fleet has recorded that this commit is the one to deliver, so no other host will deliver another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeliveryAuthorization {
    pub commit: String,
    #[serde(rename = "until")]
    pub expires_at: Timestamp,
}

impl Task {
    /// Whether this Task is the currently assigned host's copy of `original`.
    pub fn is_copy_of(&self, original: &Self) -> bool {
        self.metadata.labels.get(MIRROR_LABEL) == Some(&original.metadata.uid)
            && FleetAssignment::from_metadata(&self.metadata)
                .is_some_and(|assignment| assignment.epoch == original.status.placement.epoch)
    }
}

impl FleetAssignment {
    /// Returns `None` for a Task that does not belong to a fleet.
    pub fn from_metadata(metadata: &Metadata) -> Option<Self> {
        metadata.labels.get(MIRROR_LABEL)?;
        Some(
            metadata
                .annotations
                .get(ASSIGNMENT_ANNOTATION)
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default(),
        )
    }

    pub fn find_delivery_authorization(&self, commit: Option<&str>, now: Timestamp) -> Option<&DeliveryAuthorization> {
        self.delivery_authorization
            .as_ref()
            .filter(|authorization| Some(authorization.commit.as_str()) == commit && now < authorization.expires_at)
    }
}
