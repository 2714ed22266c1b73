//! The snapshot of a suspended Task's files, which protects them from the loss of its worktree.

use anyhow::Result;

use super::{CollectionScope, Collector};
use crate::git::{Checkout, Git, Worktree};
use crate::shell::Environment;

fn format_snapshot_ref(task_name: &str) -> String {
    format!("refs/execbro/saved/{task_name}/suspended")
}

impl Checkout {
    fn create_hookless_git(&self) -> Git {
        Git::new(self.root(), &Environment::default()).with_config("core.hooksPath=/dev/null")
    }

    /// Call it once the work is committed. Does nothing if there is no snapshot.
    pub(super) fn delete_suspension_snapshot(&self, task_name: &str) -> Result<()> {
        let name = format_snapshot_ref(task_name);
        if self.repository.find_reference(&name).is_ok() {
            self.create_hookless_git().run(["update-ref", "-d", &name])?;
        }
        Ok(())
    }

    /// For a Task whose worktree is lost. Moves any snapshot to a permanent ref, and returns that.
    pub fn retain_suspension_snapshot(&self, task_name: &str) -> Result<Option<String>> {
        let Ok(commit) = self.repository.refname_to_id(&format_snapshot_ref(task_name)) else { return Ok(None) };
        let saved_ref = self.save_commit(task_name, &commit.to_string())?;
        self.delete_suspension_snapshot(task_name).map(|()| Some(saved_ref))
    }
}

impl<'a> Collector<'a> {
    /// Changes neither the files, nor the index, nor the branch.
    pub fn create_suspension_snapshot(
        worktree: &'a Worktree<'a>,
        environment: &'a Environment,
        scope: CollectionScope,
        message: &str,
    ) -> Result<()> {
        let mut collector = Self::open(worktree, environment, scope)?;
        collector.skip_restricted_files();
        let commit = collector.create_snapshot(message)?;
        let task_name = &collector.scope.task;
        if commit == collector.get_branch_tip()? {
            return worktree.checkout.delete_suspension_snapshot(task_name);
        }
        worktree.checkout.create_hookless_git().run(["update-ref", &format_snapshot_ref(task_name), &commit]).map(drop)
    }
}
