//! Installed dependency trees by key. Each entry has a pristine copy, which no Task modifies, and may have prewarmed
//! copies of it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use execbro_disk::{Durability, Home, Lock, failpoint, read_json, write_json};
use serde::{Deserialize, Serialize};

use super::relocation::Relocation;
use crate::trash::Trash;
use crate::tree;

pub struct PackageCache<'a>(&'a Home);

pub struct CacheEntry<'a> {
    pub(super) home: &'a Home,
    pub key: String,
    pub(super) directory: PathBuf,
}

/// Written last: an entry without it is unfinished.
#[derive(Serialize, Deserialize)]
pub(super) struct EntryManifest {
    /// Relative to the worktree.
    pub paths: Vec<PathBuf>,
    #[serde(rename = "bytes")]
    byte_count: u64,
    #[serde(default)]
    relocation: Relocation,
}

impl EntryManifest {
    /// Calls `deliver` with each path that `worktree` lacks, and adapts the result to that worktree.
    pub fn deliver_paths(&self, worktree: &Path, deliver: impl Fn(&Path) -> Result<()>) -> Result<()> {
        for path in self.paths.iter().filter(|path| !worktree.join(path).exists()) {
            deliver(path)?;
            self.relocation.apply_to(worktree, path)?;
        }
        Ok(())
    }
}

impl<'a> PackageCache<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self(home)
    }

    pub fn directory(&self) -> PathBuf {
        self.0.cache().join("packages")
    }

    pub fn entry(&self, key: &str) -> CacheEntry<'a> {
        CacheEntry { home: self.0, key: key.to_owned(), directory: self.directory().join(key) }
    }

    pub fn list_entries(&self) -> Vec<CacheEntry<'a>> {
        tree::list_children(&self.directory())
            .iter()
            .filter_map(|directory| Some(self.entry(directory.file_name()?.to_str()?)))
            .collect()
    }
}

impl CacheEntry<'_> {
    fn lock_path(&self) -> PathBuf {
        self.home.lock(&format!("packages-{}", self.key))
    }

    /// Held while the pristine copy is made or read by a Task.
    pub(super) fn lock(&self) -> Result<Lock> {
        Ok(Lock::acquire(&self.lock_path())?)
    }

    fn manifest_path(&self) -> PathBuf {
        self.directory.join("contents.json")
    }

    pub(super) fn read_manifest(&self) -> Option<EntryManifest> {
        read_json(&self.manifest_path()).ok().flatten()
    }

    /// The size of one copy; `None` while the entry is unfinished.
    pub fn get_copy_size(&self) -> Option<u64> {
        self.read_manifest().map(|manifest| manifest.byte_count)
    }

    pub fn get_last_used_time(&self) -> SystemTime {
        self.manifest_path().metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub(super) fn mark_used(&self) {
        tree::mark_used(&self.manifest_path());
    }

    pub(super) fn get_pristine_directory(&self) -> PathBuf {
        self.directory.join("pristine")
    }

    pub(super) fn copy_into(&self, worktree: &Path) -> Result<bool> {
        let pristine = self.get_pristine_directory();
        let Some(manifest) = self.read_manifest().filter(|_| pristine.exists()) else { return Ok(false) };
        manifest.deliver_paths(worktree, |path| tree::copy(&pristine.join(path), &worktree.join(path)))?;
        self.mark_used();
        Ok(true)
    }

    /// Stores the output of an install, before any agent can modify it.
    pub(super) fn populate(&self, worktree: &Path, paths: &[PathBuf]) -> Result<()> {
        let relocation = Relocation::from_installation(worktree, paths)?;
        Trash(self.home.trash()).move_to_trash(&self.directory)?;
        let pristine = self.get_pristine_directory();
        fs_err::create_dir_all(&pristine)?;
        paths.iter().try_for_each(|path| tree::copy(&worktree.join(path), &pristine.join(path)))?;
        tree::sync_directory(&pristine)?;
        failpoint::record_side_effect(format_args!("cache filled"));
        let manifest = EntryManifest { paths: paths.to_vec(), byte_count: tree::get_disk_usage(&pristine), relocation };
        write_json(&self.manifest_path(), &manifest, Durability::Unsynced)
    }

    /// Deletes the entry, unless a Task is using it.
    pub fn evict(&self) -> Result<()> {
        match Lock::try_acquire(&self.lock_path())? {
            Some(_lock) => Trash(self.home.trash()).move_to_trash(&self.directory),
            None => Ok(()),
        }
    }
}
