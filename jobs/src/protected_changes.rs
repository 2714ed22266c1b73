//! Reads the commits that the protection rules compare.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_drivers::git::Snapshot;
use execbro_drivers::secrets::masked;
use execbro_resources::{ProtectedChange, Stage};

use super::workspace::TaskWorkspace;
use crate::protection::{Diff, FileTree, find_protected_changes};

/// A larger file, or a symbolic link, is read as empty.
const MAX_FILE_BYTES: u64 = 4 << 20;

impl FileTree for Snapshot<'_> {
    fn list_paths(&self) -> Vec<&Path> {
        self.files().map(PathBuf::as_path).collect()
    }

    fn read_text(&self, path: &Path) -> Result<Option<String>> {
        let Some(is_symlink) = self.is_symlink(path) else { return Ok(None) };
        let bytes = if is_symlink { None } else { self.read(path, MAX_FILE_BYTES)? };
        Ok(Some(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()))
    }
}

impl TaskWorkspace<'_> {
    /// `None` leaves `status.protectedChanges` as it is.
    pub fn update_protected_changes(&self, commit: &str) -> Result<Option<Vec<ProtectedChange>>> {
        let status = &self.task.status;
        match status.progress.stage() {
            Stage::Commit => self.compare_protected_files(commit).map(Some),
            _ if status.commit.as_deref() == Some(commit) => Ok(None),
            // Saving must not fail for this, and a delivery passes the commit stage first.
            _ => Ok(self.compare_protected_files(commit).ok()),
        }
    }

    fn compare_protected_files(&self, commit: &str) -> Result<Vec<ProtectedChange>> {
        let base_commit = self.find_comparison_base()?;
        if base_commit == commit {
            return Ok(Vec::new());
        }
        let names = self.checkout.diff_commits(&["--name-only", "--no-renames", "-z"], &base_commit, commit)?;
        let read_tree = |commit| self.checkout.read_snapshot(commit, Path::new(""))?.context("the commit has no tree");
        let diff = Diff {
            base: &read_tree(&base_commit)?,
            head: &read_tree(commit)?,
            changed_paths: names.split('\0').filter(|name| !name.is_empty()).map(Path::new).collect(),
        };
        let mut changes =
            find_protected_changes(&diff, &self.resolved_spec.repo, self.find_hooks_directory().as_deref())?;
        for change in &mut changes {
            change.description = masked(&change.description);
        }
        Ok(changes)
    }

    /// The base commit includes the dependencies' commits, which a delivery sends too.
    fn find_comparison_base(&self) -> Result<String> {
        let base_commit = self.base_commit()?;
        let branch =
            self.task.status.base_branch.as_deref().filter(|_| !self.resolved_spec.dependency_commits.is_empty());
        let Some(branch) = branch else { return Ok(base_commit.to_owned()) };
        let tips =
            self.checkout.resolve_commit(branch).ok().into_iter().chain(self.checkout.find_tracking_commit(branch));
        let fork_points = tips.filter_map(|tip| self.checkout.find_merge_base(&tip, base_commit));
        let newest = fork_points
            .reduce(|left, right| if self.checkout.is_ancestor(&left, &right).unwrap_or(false) { right } else { left });
        Ok(newest.unwrap_or_else(|| base_commit.to_owned()))
    }

    /// `core.hooksPath`, relative to the repository's root.
    fn find_hooks_directory(&self) -> Option<PathBuf> {
        let directory = PathBuf::from(self.checkout.get_config("core.hooksPath")?);
        let relative = directory.strip_prefix(self.checkout.root()).or_else(|_| directory.strip_prefix("."));
        Some(relative.unwrap_or(&directory).to_owned()).filter(|directory| !directory.is_empty())
    }
}
