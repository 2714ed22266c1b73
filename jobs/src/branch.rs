//! Names a Task's branch, and deletes the branch if it is empty.

use anyhow::Result;
use execbro_drivers::git::CollectionResult;
use execbro_resources::ImportedState;

use super::workspace::{TaskWorkspace, format_owner_id};

impl TaskWorkspace<'_> {
    /// Returns the branch name that the Task or its Repo specifies.
    pub fn render_branch(&self) -> String {
        self.resolved_spec.task.render_branch(self.task.name())
    }

    /// The local branch's name, unless the requested name has been changed since the branch was created.
    pub fn select_push_name(&self) -> Result<String> {
        // Every host of a fleet computes the same name, and so finds the branch that a previous host pushed.
        let local_name = self.task.status.progress.branch.first_name.as_deref().map_or_else(|| self.branch(), Ok)?;
        let requested_name = self.render_branch();
        let is_current = self.resolved_spec.task.branch.is_none()
            || local_name.strip_prefix(&requested_name).is_some_and(|suffix| {
                suffix.is_empty() || suffix.strip_prefix('-').is_some_and(|number| number.parse::<u32>().is_ok())
            });
        Ok(if is_current { local_name.to_owned() } else { requested_name })
    }

    /// Also deletes the temporary branch of a verification. Call just before the worktree is removed. A failure to delete the branch does not fail the Task.
    pub fn delete_branch_if_empty(&self, collected: &mut CollectionResult) -> Result<()> {
        let branch = self.branch()?;
        if let Some(commit) = &self.resolved_spec.task.verify_commit {
            collected.is_branch_deleted = self.delete_branch(branch, commit);
            return Ok(());
        }
        // With several dependencies, the branch is the only ref to their merge commit.
        let is_needed = self.task.status.progress.branch.remote.is_some()
            || self.resolved_spec.dependency_commits.len() > 1
            || ImportedState::from_metadata(&self.task.metadata).is_some();
        if !is_needed && self.checkout.has_same_tree(self.base_commit()?, &collected.commit)? {
            if collected.commit != self.base_commit()? {
                // Commits that cancel each other out are still the agent's work.
                collected.saved_refs.push(self.checkout.save_commit(self.task.name(), &collected.commit)?);
            }
            collected.is_branch_deleted = self.delete_branch(branch, &collected.commit);
        }
        Ok(())
    }

    /// For a Task whose worktree was never ready, so that its status names no branch.
    pub fn delete_unused_branch(&self) -> Result<()> {
        let claimed = self.checkout.find_claimed_branch(&self.render_branch(), &format_owner_id(self.task))?;
        if let Some((branch, start_commit)) = claimed {
            self.delete_branch(&branch, &start_commit);
        }
        Ok(())
    }

    /// Returns whether `branch` was deleted. A branch that the user has checked out is not deleted.
    fn delete_branch(&self, branch: &str, expected_commit: &str) -> bool {
        let is_user_checkout = |directory: std::path::PathBuf| {
            directory.exists() && directory.canonicalize().ok() != self.path.canonicalize().ok()
        };
        self.checkout.find_worktree_of_branch(branch).is_ok_and(|directory| !directory.is_some_and(is_user_checkout))
            && self.checkout.delete_branch(branch, expected_commit).is_ok()
    }
}
