//! The files under `status/`: everything about an object that is not in its resource file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use execbro_disk::{Durability, Home, ignore_missing, read_json, write_atomic};
use execbro_resources::{API_VERSION, Digest, Event, Key, Kind, Manifest, Metadata, Object};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FORMAT_VERSION: u32 = 1;
const MAX_EVENTS: usize = 60;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    format: u32,
    pub uid: String,
    generation: u64,
    pub version: u64,
    #[serde(rename = "created")]
    created_at: Timestamp,
    /// The file that last held the object, relative to the state directory.
    pub source: PathBuf,
    #[serde(rename = "life")]
    pub lifecycle: Lifecycle,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    /// The last accepted spec.
    spec: Value,
    pub status: Value,
    pub events: Vec<Event>,
    /// For a synced Task: every identity that this name has had, since git can restore any of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    identities: Vec<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Lifecycle {
    Present,
    /// Deletion was requested.
    Deleted(Timestamp),
    /// No file defines the object. Once its finalizers are removed, the record is a tombstone.
    #[serde(rename = "vanished")]
    SourceRemoved(Timestamp),
}

impl Record {
    /// The record after reading `manifest` from `source`.
    pub fn admit(old: Option<&Self>, manifest: &Manifest, source: &Path) -> Self {
        let kind = manifest.key.kind;
        let is_synced = manifest.synced_from().is_some();
        let identity = kind.compute_identity(&manifest.spec);
        let had_identity = |old: &Self, identity| {
            kind.compute_identity(&old.spec) == Some(identity) || (is_synced && old.identities.contains(&identity))
        };
        let is_same_object =
            |old: &&Self| !old.is_removed() || identity.is_some_and(|identity| had_identity(old, identity));
        let mut record = match old.filter(is_same_object) {
            // The new object waits until the old object has been cleaned up.
            Some(old) if old.lifecycle != Lifecycle::Present && !old.is_removed() => return old.clone(),
            Some(old) => old.clone(),
            None => Self { identities: old.map_or_default(|old| old.identities.clone()), ..Self::new_empty() },
        };
        let is_new = |identity: &Digest| is_synced && !record.identities.contains(identity);
        record.identities.extend(identity.filter(is_new));
        // Restoring a tombstone also increments the generation: the old status no longer describes the object.
        if record.spec != manifest.spec || record.lifecycle != Lifecycle::Present {
            record.generation += 1;
            record.spec = manifest.spec.clone();
        }
        let labels = manifest.labels.clone();
        let annotations = manifest.annotations.clone();
        Self { lifecycle: Lifecycle::Present, source: source.to_owned(), labels, annotations, ..record }
    }

    fn new_empty() -> Self {
        Self {
            format: FORMAT_VERSION,
            uid: uuid::Uuid::new_v4().to_string(),
            generation: 0,
            // Differs from every version of a previous object with this name, so a stale write fails.
            version: Timestamp::now().as_microsecond().unsigned_abs(),
            created_at: Timestamp::now(),
            source: PathBuf::new(),
            lifecycle: Lifecycle::Present,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            finalizers: Vec::new(),
            spec: Value::Null,
            status: Value::Null,
            events: Vec::new(),
            identities: Vec::new(),
        }
    }

    pub fn digest(&self) -> Digest {
        Digest::from_content(&(&self.labels, &self.annotations, &self.spec))
    }

    pub fn with_lifecycle(self, lifecycle: Lifecycle) -> Self {
        Self { lifecycle, ..self }
    }

    pub fn is_removed(&self) -> bool {
        self.lifecycle != Lifecycle::Present && self.finalizers.is_empty()
    }

    pub fn into_object(self, key: &Key) -> Option<Object> {
        if self.is_removed() {
            return None;
        }
        let metadata = Metadata {
            name: key.name.clone(),
            namespace: None,
            labels: self.labels,
            annotations: self.annotations,
            uid: self.uid,
            generation: self.generation,
            resource_version: self.version.to_string(),
            creation_timestamp: Some(self.created_at),
            deletion_timestamp: match self.lifecycle {
                Lifecycle::Present => None,
                Lifecycle::Deleted(deleted_at) | Lifecycle::SourceRemoved(deleted_at) => Some(deleted_at),
            },
            finalizers: self.finalizers,
        };
        let api_version = API_VERSION.into();
        let kind = key.kind.name.into();
        Some(Object { api_version, kind, metadata, spec: self.spec, status: self.status })
    }
}

/// Each record has a hidden backup. Losing a record would rerun finished work, so a truncated or removed record is read
/// from its backup.
pub(super) struct Records(pub Home);

impl Records {
    pub fn directory(&self, kind: &Kind) -> PathBuf {
        self.0.status().join(kind.plural)
    }

    pub fn path(&self, key: &Key) -> PathBuf {
        self.directory(key.kind).join(format!("{}.json", key.name))
    }

    fn backup_path(&self, key: &Key) -> PathBuf {
        self.directory(key.kind).join(format!(".{}.json", key.name))
    }

    pub fn read(&self, key: &Key) -> Result<Option<Record>> {
        let record = match read_json::<Record>(&self.path(key)) {
            Ok(Some(record)) => Some(record),
            primary_result => {
                read_json(&self.backup_path(key)).ok().flatten().map_or(primary_result, |backup| Ok(Some(backup)))?
            }
        };
        let format = record.as_ref().map_or(FORMAT_VERSION, |record| record.format);
        ensure!(format == FORMAT_VERSION, "{} is from a newer execbro; upgrade this one", self.path(key).display());
        Ok(record)
    }

    /// Stores `record` as its next version, or deletes it if the object is removed and needs no tombstone.
    pub fn write(&self, key: &Key, mut record: Record) -> Result<()> {
        let is_tombstone = matches!(record.lifecycle, Lifecycle::SourceRemoved(_)) && key.kind.leaves_tombstone();
        if record.is_removed() && !is_tombstone {
            ignore_missing(fs_err::remove_file(self.backup_path(key)))?;
            ignore_missing(fs_err::remove_file(self.path(key)))?;
            return Ok(());
        }
        record.version += 1;
        record.events.drain(..record.events.len().saturating_sub(MAX_EVENTS));
        let bytes = serde_json::to_vec_pretty(&record)?;
        write_atomic(&self.path(key), &bytes, Durability::Synced)?;
        // The primary write succeeded, so a failed backup write is only logged.
        if let Err(error) = write_atomic(&self.backup_path(key), &bytes, Durability::Unsynced) {
            tracing::warn!("{error:#}");
        }
        Ok(())
    }
}
