//! The git steps of a Task that verifies an existing commit. It works on a temporary branch, and never commits.

use anyhow::{Context, Result, ensure};
use execbro_drivers::git::{CollectionResult, Git};
use execbro_drivers::shell::Environment;

use crate::preflight::check_commit;
use crate::workspace::{TaskWorkspace, format_owner_id};

impl TaskWorkspace<'_> {
    /// Creates the temporary branch at `commit`. Returns its name, and the commit where it forks from the base branch.
    pub fn claim_verification_branch(&self, commit: &str, environment: &Environment) -> Result<(String, String)> {
        ensure!(self.checkout.has_commit(commit), "{} has no commit {commit}", self.checkout.root().display());
        let base_commit = match &self.task.status.base_commit {
            Some(recorded) => recorded.clone(),
            None => {
                let base_branch = self.get_base_branch()?;
                let merge_base = self.checkout.find_merge_base(commit, &self.fetch_base(environment)?);
                merge_base
                    .with_context(|| format!("commit {commit:.10} has no history in common with {base_branch}"))?
            }
        };
        let (branch, _) = self.checkout.claim_branch(&self.render_branch(), &format_owner_id(self.task), || {
            check_commit(&self.resolved_spec.repo, &self.checkout, commit, environment).map(|()| commit.to_owned())
        })?;
        Ok((branch, base_commit))
    }

    /// Resets the worktree and the temporary branch to `commit`. Whatever differed is saved under a ref.
    pub fn reset_to_commit(&self, commit: &str, environment: &Environment) -> Result<CollectionResult> {
        self.resolve_setup_edits()?;
        let worktree = self.get_worktree(self.branch()?);
        let mut collected = self.create_collector(&worktree, environment)?.restore()?;
        if collected.commit != commit {
            collected.saved_refs.push(self.checkout.save_commit(self.task.name(), &collected.commit)?);
            Git::new(&self.path, environment).run(["reset", "--quiet", "--hard", commit, "--"])?;
            collected.commit = commit.to_owned();
        }
        Ok(collected)
    }
}
