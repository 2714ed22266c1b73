//! The host's local copies of cluster objects, and the reconcilers for Repo and DeviceSlot copies.

use anyhow::Result;
use execbro_controller::{Change, Requeue};
use execbro_resources::{
    ConditionStatus, ConditionType, DeviceSlotSpec, Key, MIRROR_LABEL, Manifest, Metadata, Repo, RepoSpec, Spec,
};
use jiff::Timestamp;

use super::Member;
use crate::{ReconcileKey, converge, repo};

/// A host may have a local Repo with the same name.
const REPO_PREFIX: &str = "fleet.";

pub(super) fn format_local_repo_name(name: &str) -> String {
    format!("{REPO_PREFIX}{name}")
}

/// Returns the cluster key for the local `key`.
pub(super) fn to_cluster_key(key: &Key) -> Key {
    let name = key.name.strip_prefix(REPO_PREFIX).filter(|_| key.kind == RepoSpec::KIND).unwrap_or(&key.name);
    Key { kind: key.kind, name: name.to_owned() }
}

pub(super) fn find_validation_error(repo: &Repo) -> Option<String> {
    let has_no_url = repo.spec.url.is_none().then(|| "a fleet's Repo needs a `url`, for each host to clone".to_owned());
    has_no_url.or_else(|| Manifest::new(&format_local_repo_name(repo.name()), &repo.spec).err())
}

pub(super) fn build_copy_manifest<S: Spec>(name: &str, spec: &S, original: &Metadata) -> Result<Manifest, String> {
    let mut manifest = Manifest::new(name, spec)?;
    manifest.labels.insert(MIRROR_LABEL.into(), original.uid.clone());
    Ok(manifest)
}

impl Member {
    /// A user's file is never a copy, regardless of its labels.
    pub(super) fn is_copy(&self, key: &Key, metadata: &Metadata) -> bool {
        metadata.labels.contains_key(MIRROR_LABEL)
            && self.local.store.get_source_path(key).is_some_and(|file| file.starts_with(self.local.home.generated()))
    }

    /// Updates the copy at `key` to `desired`, unless the host has a local object with that key.
    pub(super) fn sync_copy(&self, key: &Key, desired: Option<Manifest>) -> Result<()> {
        let change = match (self.local.store.get(key)?, desired) {
            (Some(existing), _) if existing.is_deleting() || !self.is_copy(key, &existing.metadata) => return Ok(()),
            (Some(existing), Some(desired)) if existing.digest() == desired.digest() => return Ok(()),
            (None, None) => return Ok(()),
            (_, desired) => desired.map_or(Change::Delete, Change::Put),
        };
        self.local.store.change_object(key, |_| Ok(change.clone())).map(drop)
    }

    pub(super) fn copy_repo(&self, name: &str) -> Result<Requeue> {
        let repo = self.cluster.store.find::<RepoSpec>(name)?;
        let local_name = format_local_repo_name(name);
        let copy = repo.as_ref().filter(|repo| !repo.is_deleting() && find_validation_error(repo).is_none()).and_then(
            |repo| {
                build_copy_manifest(&local_name, &RepoSpec { tasks_from: None, ..repo.spec.clone() }, &repo.metadata)
                    .ok()
            },
        );
        self.sync_copy(&Key::of::<RepoSpec>(local_name), copy)?;
        self.cluster.queue.add(ReconcileKey::Housekeeping);
        let Some(repo) = repo else { return Ok(Requeue::Idle) };
        match find_validation_error(&repo).filter(|_| !repo.is_deleting()) {
            _ if !self.is_coordinator() => {
                // A local sync result would be stale by the time this host is the coordinator again.
                let uid = &repo.metadata.uid;
                let reconcile_key = ReconcileKey::Object(repo.key());
                let steps = converge::plan_steps::<()>(Vec::new(), &self.cluster.runs.list_run_states(uid)?);
                converge::apply_steps(&self.cluster, (uid, &reconcile_key), steps, |_, ()| {
                    anyhow::bail!("no run is wanted")
                })?;
            }
            Some(validation_error) => {
                let mut status = repo.status.clone();
                status.conditions.set(
                    ConditionType::Ready,
                    ConditionStatus::False,
                    "Unusable",
                    &validation_error,
                    Timestamp::now(),
                );
                status.observed_generation = repo.metadata.generation;
                self.cluster.store.record_status(&repo, &status, status.sync.is_some(), Vec::new())?;
            }
            None => return repo::reconcile(name, &self.cluster),
        }
        Ok(Requeue::Idle)
    }

    pub(super) fn copy_slot(&self, name: &str) -> Result<Requeue> {
        let slot = self.cluster.store.find::<DeviceSlotSpec>(name)?;
        let slot = slot.filter(|slot| !slot.is_deleting() && slot.spec.host.iter().all(|host| *host == self.name));
        let copy = slot.as_ref().map(|slot| build_copy_manifest(name, &slot.spec, &slot.metadata)).transpose();
        self.sync_copy(&Key::of::<DeviceSlotSpec>(name), copy.clone().ok().flatten())?;
        // A slot without `spec.host` is reported in each Host's status instead.
        let Some(slot) = slot.filter(|slot| slot.spec.host.is_some()) else { return Ok(Requeue::Idle) };
        let mut status = self.local.store.find::<DeviceSlotSpec>(name)?.map_or_default(|local_slot| local_slot.status);
        status.observed_generation = slot.metadata.generation;
        status.message = copy.err().unwrap_or(status.message);
        self.cluster.store.record_status(&slot, &status, false, Vec::new()).map(|()| Requeue::Idle)
    }
}
