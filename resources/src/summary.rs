//! An object's summary: the fields that a table displays.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::table::Tabular;
use crate::{Digest, Kind, Object, SYNCED_FILE_ANNOTATION};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    /// `BRANCH:PATH`, for a synced Task.
    pub synced_file: Option<String>,
    /// Seconds since the epoch.
    #[serde(rename = "created")]
    pub created_at: i64,
    pub digest: Digest,
    pub is_deleting: bool,
    /// A starting controller does not need to reconcile the object.
    #[serde(rename = "is_at_rest")]
    pub is_quiescent: bool,
    /// One line for each of its kind's [`Columns`](crate::Columns).
    pub cells: Vec<String>,
}

impl Summary {
    pub fn from_object(kind: &Kind, object: Object) -> serde_json::Result<Self> {
        (kind.summarize)(object)
    }
}

pub(crate) fn summarize_object<S: Tabular>(object: Object) -> serde_json::Result<Summary> {
    let mut summary = Summary {
        name: object.name().to_owned(),
        uid: object.metadata.uid.clone(),
        labels: object.metadata.labels.clone(),
        synced_file: object.metadata.annotations.get(SYNCED_FILE_ANNOTATION).cloned(),
        created_at: object.metadata.creation_timestamp.map_or(0, Timestamp::as_second),
        digest: object.digest(),
        is_deleting: object.is_deleting(),
        ..Summary::default()
    };
    let object = object.into_typed::<S, S::Status>()?;
    summary.is_quiescent = S::is_quiescent(&object);
    summary.cells =
        S::build_cells(object).iter().map(|cell| cell.lines().next().unwrap_or_default().to_owned()).collect();
    Ok(summary)
}
