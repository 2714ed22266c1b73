//! Deferred deletion of large directories: moving one to the trash is a rename.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Home, Lock, ignore_missing};

use crate::tree;

pub struct Trash(pub PathBuf);

/// Keeps `execbro gc` from deleting the files that the controller is recycling.
pub fn lock_trash(home: &Home) -> Result<Lock> {
    Ok(Lock::acquire(&home.lock("trash"))?)
}

impl Trash {
    pub fn move_to_trash(&self, path: &Path) -> Result<()> {
        // The rename fails across file systems, and on a full disk.
        let rename_result = std::fs::create_dir_all(&self.0)
            .and_then(|()| ignore_missing(std::fs::rename(path, self.0.join(uuid::Uuid::new_v4().to_string()))));
        if rename_result.is_ok() { Ok(()) } else { tree::remove(path) }
    }

    pub fn is_empty(&self) -> bool {
        tree::list_children(&self.0).is_empty()
    }

    pub fn purge(&self, _lock: &Lock) -> Result<()> {
        tree::list_children(&self.0).iter().try_for_each(|path| tree::remove(path))
    }
}
