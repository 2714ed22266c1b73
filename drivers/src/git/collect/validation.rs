//! Validation of changes that must not be committed.

use anyhow::{Result, ensure};

use super::{Collector, CommitRejectedError};
use crate::git::Git;

impl Collector<'_> {
    /// Fails with [`CommitRejectedError`] if a submodule or nested repository has changes, which the Task's commits
    /// cannot include and which would be deleted with the worktree.
    pub fn reject_nested_changes(&self) -> Result<()> {
        let candidates = self.listing.untracked.iter().chain(&self.listing.submodules);
        for path in candidates.filter(|path| self.worktree.path.join(path).join(".git").exists()) {
            let nested_git = Git::new(&self.worktree.path.join(path), self.environment);
            let pinned_commit = self.git.run(["rev-parse", &format!("{}:{}", self.scope.base, path.display())]).ok();
            let unpublished_arguments =
                ["rev-list", "-1", "--all", "--not", "--remotes", "--tags"].into_iter().chain(pinned_commit.as_deref());
            let has_changes = !nested_git.run(["status", "--porcelain"])?.is_empty()
                || !nested_git.run(unpublished_arguments)?.is_empty();
            ensure!(
                !has_changes,
                CommitRejectedError(format!(
                    "{} is a git repository of its own, with work that the branch cannot hold.",
                    path.display()
                ))
            );
        }
        Ok(())
    }

    pub(super) fn reject_credentials(&self, commit: &str) -> Result<()> {
        self.worktree.checkout.refuse_credentials(commit, &self.scope)
    }

    pub(super) fn reject_conflict_markers(&self) -> Result<()> {
        let files =
            self.git.run(["diff", "--cached", "--name-only", "--diff-filter=AM", "-G^(<{7}|>{7}) ", "HEAD", "--"])?;
        let has_markers = |file: &&str| {
            std::fs::read(self.worktree.path.join(file))
                .is_ok_and(|text| text.windows(8).any(|window| window == b"<<<<<<< " || window == b">>>>>>> "))
        };
        let unresolved: Vec<&str> = files.lines().filter(has_markers).collect();
        ensure!(
            unresolved.is_empty(),
            CommitRejectedError(format!("There are still conflict markers in {}.", unresolved.join(", ")))
        );
        Ok(())
    }
}
