//! Carries the secrets of a Task's replies and flows to its next host.

use anyhow::Result;
use execbro_jobs::open_secret_store;
use execbro_resources::{MIRROR_LABEL, Task};

use super::Member;

/// Whether the replies of `task` refer to a stored secret.
fn has_secret_handle(task: &Task) -> bool {
    task.status.turns.iter().any(|turn| turn.reply.contains("[secret:"))
}

impl Member {
    /// Call it before a status that refers to the secrets is published.
    pub(super) fn upload_secrets(&self, task: &Task, copy: &Task) -> Result<()> {
        let uid = &task.metadata.uid;
        let values = open_secret_store(&self.local.home, copy).get_values();
        // A store only gains values.
        if values.len() > self.shared_secret_counts.lock().get(uid).copied().unwrap_or_default() {
            self.shared_secrets.write_secrets(task.name(), uid, &values)?;
            self.shared_secret_counts.lock().insert(uid.clone(), values.len());
        }
        Ok(())
    }

    /// Call it before the copy of `task` can start.
    pub(super) fn download_secrets(&self, task: &Task) -> Result<()> {
        if !has_secret_handle(task) {
            return Ok(());
        }
        open_secret_store(&self.local.home, task).import_values(&self.shared_secrets.read_secrets(&task.metadata.uid)?)
    }

    /// `copy` is this host's copy of a deleted Task. An API server without a garbage collector would retain its Secret.
    pub(super) fn delete_secrets(&self, copy: &Task) -> Result<()> {
        let Some(uid) = copy.metadata.labels.get(MIRROR_LABEL) else { return Ok(()) };
        self.shared_secret_counts.lock().remove(uid);
        if open_secret_store(&self.local.home, copy).get_values().is_empty() {
            return Ok(());
        }
        self.shared_secrets.delete_secrets(uid)
    }
}
