//! The prewarmed copies of a cache entry. A Task claims one with a rename, and its copy is recycled once its worktree
//! is in the trash.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_disk::{Durability, failpoint, read_json, write_json};
use walkdir::WalkDir;

use super::CacheEntry;
use crate::stamps::{Stamp, StampedCopy, collect_stamps};
use crate::trash::Trash;
use crate::tree;

const COPY_PREFIX: &str = "spare";
const STAMPS_FILE: &str = ".execbro-stamps.json";
/// A worktree may be kept, or deleted by the user, and so never reach the trash.
const MAX_CLAIM_AGE: Duration = Duration::from_hours(7 * 24);
/// A temporary checkout is this far below the directory that is moved to the trash.
const MAX_WORKTREE_DEPTH: usize = 2;

impl CacheEntry<'_> {
    pub fn list_prewarmed_copies(&self) -> Vec<PathBuf> {
        let mut copies = tree::list_children(&self.directory);
        copies.retain(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(COPY_PREFIX)));
        copies.retain(|path| *path != self.get_partial_directory());
        copies
    }

    fn get_partial_directory(&self) -> PathBuf {
        self.directory.join("spare.partial")
    }

    fn get_claims_directory(&self) -> PathBuf {
        self.directory.join("claims")
    }

    /// The file with the stamps of the copy that `worktree` claimed. The inode identifies it in the trash too.
    fn get_claim_file(&self, worktree: &Path) -> Result<PathBuf> {
        Ok(self.get_claims_directory().join(fs_err::symlink_metadata(worktree)?.ino().to_string()))
    }

    pub(super) fn take_prewarmed_copy(&self, worktree: &Path) -> Result<bool> {
        let Some(manifest) = self.read_manifest() else { return Ok(false) };
        // One atomic rename claims a prewarmed copy, so two Tasks cannot each get a part.
        let claimed_directory = worktree.join(".execbro-spare");
        if !self.list_prewarmed_copies().iter().any(|copy| std::fs::rename(copy, &claimed_directory).is_ok()) {
            return Ok(false);
        }
        failpoint::record_side_effect(format_args!("spare taken"));
        manifest
            .deliver_paths(worktree, |path| tree::move_path(&claimed_directory.join(path), &worktree.join(path)))?;
        // Without its stamps, the copy is only not recycled.
        let _ = std::fs::rename(claimed_directory.join(STAMPS_FILE), self.get_claim_file(worktree)?);
        tree::remove(&claimed_directory)?;
        self.mark_used();
        Ok(true)
    }

    pub fn create_prewarmed_copy(&self) -> Result<()> {
        let manifest = self.read_manifest().context("the cache entry is incomplete")?;
        let partial_directory = self.get_partial_directory();
        tree::remove(&partial_directory)?;
        tree::copy(&self.get_pristine_directory(), &partial_directory)?;
        let stamps = manifest.paths.iter().map(|path| collect_stamps(&partial_directory, path));
        self.publish_partial_copy(&stamps.collect::<Result<Vec<_>>>()?.concat())
    }

    fn publish_partial_copy(&self, stamps: &[Stamp]) -> Result<()> {
        let partial_directory = self.get_partial_directory();
        fs_err::create_dir_all(self.get_claims_directory())?;
        write_json(&partial_directory.join(STAMPS_FILE), &stamps, Durability::Unsynced)?;
        tree::sync_directory(&partial_directory)?;
        failpoint::record_side_effect(format_args!("spare copied"));
        Ok(fs_err::rename(partial_directory, self.directory.join(format!("{COPY_PREFIX}-{}", uuid::Uuid::new_v4())))?)
    }

    /// Discards the prewarmed copies beyond `copy_limit`, and the claims that are too old.
    pub fn trim_prewarmed_copies(&self, copy_limit: usize) -> Result<()> {
        let trash = Trash(self.home.trash());
        self.list_prewarmed_copies().iter().skip(copy_limit).try_for_each(|copy| trash.move_to_trash(copy))?;
        let is_expired = |claim: &&PathBuf| tree::get_age(claim).is_some_and(|age| age > MAX_CLAIM_AGE);
        let claims = tree::list_children(&self.get_claims_directory());
        claims.iter().filter(is_expired).try_for_each(|claim| tree::remove(claim))
    }

    /// Turns the copies in `trashed_directories` into prewarmed copies, until there are `copy_limit`. The caller must
    /// keep those directories from being deleted meanwhile.
    pub fn recycle_copies(&self, trashed_directories: &[PathBuf], copy_limit: usize) -> Result<()> {
        if tree::list_children(&self.get_claims_directory()).is_empty() {
            return Ok(());
        }
        let walk = |directory| WalkDir::new(directory).follow_root_links(false).max_depth(MAX_WORKTREE_DEPTH);
        let entries = trashed_directories.iter().flat_map(walk).flatten().filter(|entry| entry.file_type().is_dir());
        for worktree in Vec::from_iter(entries.map(walkdir::DirEntry::into_path)) {
            let Ok(claim_file) = self.get_claim_file(&worktree) else { continue };
            let Ok(Some(stamps)) = read_json::<Vec<Stamp>>(&claim_file) else { continue };
            fs_err::remove_file(claim_file)?;
            if self.list_prewarmed_copies().len() < copy_limit {
                self.recycle_copy(&worktree, stamps)?;
            }
        }
        Ok(())
    }

    fn recycle_copy(&self, worktree: &Path, stamps: Vec<Stamp>) -> Result<()> {
        let manifest = self.read_manifest().context("the cache entry is incomplete")?;
        let partial_directory = self.get_partial_directory();
        tree::remove(&partial_directory)?;
        let worktree = fs_err::canonicalize(worktree)?;
        for path in &manifest.paths {
            let source = worktree.join(path);
            // The Task may have replaced a directory with a link to someone else's files.
            if !source.canonicalize().is_ok_and(|canonical_path| canonical_path == source) {
                return Ok(());
            }
            tree::move_path(&source, &partial_directory.join(path))?;
        }
        let original = self.get_pristine_directory();
        let copy = StampedCopy { original: &original, copy: &partial_directory, stamps: stamps.into_iter().collect() };
        let stamps = manifest.paths.iter().map(|path| copy.restore_path(path));
        self.publish_partial_copy(&stamps.collect::<Result<Vec<_>>>()?.concat())
    }
}
