//! Creating and deleting the branches of Tasks.
//!
//! The first entry of a branch's reflog names its owner, so a repeated job finds its own earlier work and never takes
//! over anyone else's branch.

use anyhow::{Result, bail};
use git2::ErrorCode;

use super::checkout::parse_object_id;
use super::{Checkout, Git};
use crate::shell::Environment;

fn format_reflog_message(owner: &str) -> String {
    format!("execbro: created for {owner}")
}

/// `stem` for the number 1, then `stem-2` and so on.
pub(super) fn format_numbered_name(stem: &str, number: u32) -> String {
    if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") }
}

impl Checkout {
    /// Finds the branch created for `owner`, or creates it at `start()` under the first free name that is based on
    /// `requested_name`. Returns the name and the commit that it started from.
    pub fn claim_branch(
        &self,
        requested_name: &str,
        owner: &str,
        start: impl Fn() -> Result<String>,
    ) -> Result<(String, String)> {
        if let Some(claimed) = self.find_claimed_branch(requested_name, owner)? {
            return Ok(claimed);
        }
        let stem = self.resolve_prefix_conflicts(requested_name);
        for number in 1.. {
            let branch = format_numbered_name(&stem, number);
            let is_prefix = self.repository.references_glob(&format!("refs/heads/{branch}/*"))?.next().is_some();
            if is_prefix || self.find_branch_tip(&branch).is_some() {
                continue;
            }
            let commit = start()?;
            match self.create_branch(&branch, &commit, &format_reflog_message(owner)) {
                Err(error) if error.downcast_ref().map(git2::Error::code) == Some(ErrorCode::Exists) => {}
                created => return created.map(|()| (branch, commit)),
            }
        }
        bail!("no free branch name is based on {requested_name}")
    }

    /// The result of an earlier [`Self::claim_branch`] with these arguments, if that branch exists.
    pub fn find_claimed_branch(&self, requested_name: &str, owner: &str) -> Result<Option<(String, String)>> {
        let message = format_reflog_message(owner);
        let pattern = format!("refs/heads/{}*", self.resolve_prefix_conflicts(requested_name));
        for reference in self.repository.references_glob(&pattern)?.flatten() {
            let Ok(name) = reference.name() else { continue };
            let reflog = self.repository.reflog(name)?;
            if let Some(entry) = reflog.iter().find(|entry| entry.message_bytes() == Some(message.as_bytes())) {
                return Ok(Some((reference.shorthand()?.to_owned(), entry.id_new().to_string())));
            }
        }
        Ok(None)
    }

    /// Git cannot have both a branch `task` and a branch `task/a`, so the latter becomes `task-a`.
    fn resolve_prefix_conflicts(&self, name: &str) -> String {
        let components = name.split('/').map(String::from);
        let join = |prefix: String, component| {
            let separator = if self.find_branch_tip(&prefix).is_some() { '-' } else { '/' };
            format!("{prefix}{separator}{component}")
        };
        components.reduce(join).unwrap_or_default()
    }

    /// Recreates a Task's branch if it was deleted.
    pub fn restore_branch(&self, branch: &str, commit: &str) -> Result<()> {
        if self.find_branch_tip(branch).is_none() {
            self.create_branch(branch, commit, "execbro: restored")?;
        }
        Ok(())
    }

    /// Keeps `commit` under a ref of the Task `task_name`, and returns that ref.
    pub fn save_commit(&self, task_name: &str, commit: &str) -> Result<String> {
        let name = format!("refs/execbro/saved/{task_name}/{commit:.10}");
        Git::new(self.root(), &Environment::default()).run(["update-ref", &name, commit])?;
        Ok(name)
    }

    /// Fails unless `branch` is at `expected_commit`.
    pub fn delete_branch(&self, branch: &str, expected_commit: &str) -> Result<()> {
        let git = Git::new(self.root(), &Environment::default()).with_config("core.hooksPath=/dev/null");
        git.run(["update-ref", "-d", &format!("refs/heads/{branch}"), expected_commit]).map(drop)
    }

    /// Git holds a ref lock only briefly, so a persistent lock on a nonexistent branch was left by a killed process,
    /// and would block that name permanently.
    fn create_branch(&self, branch: &str, commit: &str, message: &str) -> Result<()> {
        let name = format!("refs/heads/{branch}");
        let commit = parse_object_id(commit)?;
        let lock = self.common_dir().join(format!("{name}.lock"));
        if super::locks::is_lock_persistent(&lock) && self.find_branch_tip(branch).is_none() {
            let _ = std::fs::remove_file(lock);
        }
        self.write_refs(|| {
            self.repository.reference_ensure_log(&name)?;
            self.repository.reference(&name, commit, false, message).map(drop)
        })
    }
}
