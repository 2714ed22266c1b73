//! Deleting obsolete checkpoints from a fleet's remotes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Home, read_json};
use execbro_drivers::git::Checkout;
use execbro_drivers::shell::Environment;
use execbro_drivers::tree;
use serde::{Deserialize, Serialize};

use super::Outcome;

/// A request to delete checkpoints of one Task.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointCleanup {
    pub clone_path: PathBuf,
    /// In a checkpoint's name, the epoch and one letter follow it.
    pub ref_prefix: String,
    /// A later epoch is that of a host to which the Task has moved since.
    pub max_epoch: u32,
    pub retained_ref: Option<String>,
}

impl CheckpointCleanup {
    pub fn get_directory(home: &Home) -> PathBuf {
        home.fleet_runs().with_file_name("checkpoint-cleanup")
    }

    pub fn get_path(home: &Home, task_uid: &str) -> PathBuf {
        Self::get_directory(home).join(format!("{}.json", execbro_drivers::compute_fingerprint([task_uid])))
    }

    pub fn list_paths(home: &Home) -> Vec<PathBuf> {
        let mut paths = tree::list_children(&Self::get_directory(home));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        paths
    }

    fn is_obsolete(&self, name: &str) -> bool {
        let epoch = name.strip_prefix(&self.ref_prefix).and_then(|rest| rest.strip_suffix(['a', 'b'])?.parse().ok());
        epoch.is_some_and(|epoch: u32| epoch <= self.max_epoch) && self.retained_ref.as_deref() != Some(name)
    }
}

/// Tries every request, and fails with the last error.
pub(super) fn delete_checkpoints(home: &Home) -> Result<Outcome> {
    let mut result = Ok(Outcome::Done);
    for path in CheckpointCleanup::list_paths(home) {
        if let Err(error) = apply_request(&path) {
            result = Err(error);
        }
    }
    result
}

fn apply_request(path: &Path) -> Result<()> {
    let read_request = || read_json::<CheckpointCleanup>(path).ok().flatten();
    let Some(request) = read_request().filter(|request| request.clone_path.exists()) else { return tree::remove(path) };
    let checkout = Checkout::open(&request.clone_path)?;
    let environment = Environment::default();
    let checkpoints = checkout.list_checkpoints(&request.ref_prefix, &environment)?;
    // A Task that is reopened withdraws its request before it pushes again.
    let is_current = || read_request().as_ref() == Some(&request);
    for (name, commit) in checkpoints.iter().filter(|(name, _)| request.is_obsolete(name) && is_current()) {
        checkout.delete_checkpoint(name, commit, &environment)?;
    }
    if is_current() { tree::remove(path) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retained_checkpoint_and_those_of_later_hosts_are_not_obsolete() {
        let request = CheckpointCleanup {
            clone_path: PathBuf::new(),
            ref_prefix: "t/uid-".to_owned(),
            max_epoch: 2,
            retained_ref: Some("t/uid-2b".to_owned()),
        };
        let names = ["t/uid-1b", "t/uid-2a", "t/uid-2b", "t/uid-10a", "t/other-1a"];
        assert_eq!(names.map(|name| request.is_obsolete(name)), [true, true, false, false, false]);
    }
}
