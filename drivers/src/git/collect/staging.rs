//! Staging the worktree's files in an index.

use std::path::PathBuf;

use anyhow::Result;

use super::Collector;
use crate::git::Git;
use crate::git::checkout::parse_object_id;

impl Collector<'_> {
    /// Clears the skip-worktree and assume-unchanged flags, so that git detects changes to those files.
    pub(super) fn clear_index_skip_flags(&self) -> Result<()> {
        ["--no-skip-worktree", "--no-assume-unchanged"]
            .iter()
            .try_for_each(|flag| self.git.run_on_files(&["update-index", flag], &self.listing.hidden))
    }

    /// The untracked files that belong in a commit.
    pub(super) fn list_new_files(&self) -> Vec<PathBuf> {
        let mut new_files = self.listing.untracked.clone();
        new_files.retain(|file| {
            !self.scope.private_files.contains(file) && !self.worktree.path.join(file).join(".git").exists()
        });
        let setup_paths = &self.scope.setup_paths;
        let setup_finished_at = self.scope.setup_finished_at;
        new_files.retain(|file| {
            !setup_paths.iter().any(|path| file.starts_with(path))
                || crate::tree::has_changed_since(&self.worktree.path.join(file), setup_finished_at)
        });
        new_files
    }

    pub(super) fn stage_changes(&self, git: &Git) -> Result<()> {
        git.run(["add", "--update"])?;
        git.run_on_files(&["update-index", "--add"], &self.list_new_files())?;
        // The agent may have force-added a private file.
        git.run_on_files(&["update-index", "--force-remove"], &self.scope.private_files)
    }

    /// Git with a fresh index of this name, and that index's path.
    pub(super) fn with_temporary_index(&self, name: &str) -> Result<(Git, PathBuf)> {
        let index = self.repository.path().join(name);
        crate::tree::remove(&index)?;
        crate::tree::remove(&index.with_added_extension("lock"))?;
        let mut git = self.git.clone().with_config("commit.gpgSign=false");
        git.environment.variables.insert("GIT_INDEX_FILE".into(), index.clone().into());
        Ok((git, index))
    }

    /// Commits the current worktree through a temporary index. Returns HEAD if nothing differs.
    pub(super) fn create_snapshot(&self, message: &str) -> Result<String> {
        self.create_snapshot_with_index("execbro.index", message)
    }

    pub(super) fn create_snapshot_with_index(&self, index: &str, message: &str) -> Result<String> {
        let (git, index) = self.with_temporary_index(index)?;
        let head = self.resolve_head()?;
        // A hard link preserves the index's mtime, by which git decides which files to compare by content.
        fs_err::hard_link(self.repository.path().join("index"), &index)?;
        self.stage_changes(&git)?;
        let tree = git.run(["write-tree"])?;
        if tree == self.repository.find_commit(parse_object_id(&head)?)?.tree_id().to_string() {
            return Ok(head);
        }
        git.with_identity().run(["commit-tree", &tree, "-p", &head, "-m", message])
    }
}
