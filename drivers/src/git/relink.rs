//! Reconnecting a worktree and its repository after either was moved, copied or restored from a backup.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Worktree;
use super::worktree::list_linked_worktrees;

/// In the worktree's git directory: identifies the copy of the files that its `HEAD` and index describe.
const STAMP_FILE: &str = "execbro.stamp";

impl Worktree<'_> {
    /// Makes the worktree's `.git` file and the repository's entry for it name each other. Returns `false` if the
    /// repository has no such entry.
    pub fn relink(&self) -> Result<bool> {
        let link = self.path.join(".git");
        if self.git_dir().is_err() {
            let Some(entry) = self.find_previous_registration() else { return Ok(false) };
            let _lock = self.checkout.acquire_lock(self.home, "worktrees")?;
            fs_err::write(entry.join("gitdir"), format!("{}\n", link.display()))?;
        }
        let expected = format!("gitdir: {}\n", self.git_dir()?.display());
        if !link.is_dir() && !std::fs::read_to_string(&link).is_ok_and(|content| content == expected) {
            let was_stale = self.is_stale();
            fs_err::write(&link, expected)?;
            if !was_stale {
                self.mark_current()?;
            }
        }
        Ok(true)
    }

    /// Returns the entry that the `.git` file names, if it is for this worktree in another state directory.
    fn find_previous_registration(&self) -> Option<PathBuf> {
        let link = std::fs::read_to_string(self.path.join(".git")).ok()?;
        let entry_name = Path::new(link.trim_end_matches('\n')).file_name()?;
        let relative_path = self.path.strip_prefix(self.home.root()).ok()?;
        list_linked_worktrees(self.checkout.common_dir())
            .find(|(entry, path)| entry.ends_with(entry_name) && path.ends_with(relative_path))
            .map(|(entry, _)| entry)
    }

    /// Copying or restoring the `.git` file changes its status change time, and moving its directory does not.
    fn compute_stamp(&self) -> Option<String> {
        let metadata = self.path.join(".git").metadata().ok().filter(|metadata| metadata.is_file())?;
        Some(format!("{}.{}", metadata.ctime(), metadata.ctime_nsec()))
    }

    /// Whether the files may be older than the commit that `HEAD` names.
    pub(super) fn is_stale(&self) -> bool {
        let recorded = self.git_dir().ok().and_then(|git_dir| std::fs::read_to_string(git_dir.join(STAMP_FILE)).ok());
        recorded.is_some_and(|recorded| recorded.is_empty() || self.compute_stamp().is_some_and(|it| it != recorded))
    }

    pub(super) fn mark_stale(&self) -> Result<()> {
        Ok(fs_err::write(self.git_dir()?.join(STAMP_FILE), "")?)
    }

    pub(super) fn mark_current(&self) -> Result<()> {
        Ok(fs_err::write(self.git_dir()?.join(STAMP_FILE), self.compute_stamp().unwrap_or_default())?)
    }
}
