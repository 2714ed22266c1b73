//! Pushing a finished branch to a remote: as a branch, or onto the base branch.

use anyhow::{Context, Result, ensure};
use execbro_disk::Home;

use super::branches::format_numbered_name;
use super::push_target::Endpoint;
use super::remote::disable_prompts;
use super::{Checkout, Git, Worktree};
use crate::outage::Client;
use crate::shell::{self, CommandError, Environment};

#[derive(Debug, PartialEq)]
pub enum PushResult {
    /// The remote has the commit, as this branch.
    Done(String),
    /// The remote branch has new commits, which must be merged first.
    Behind,
}

#[derive(Debug, PartialEq)]
pub enum FastForwardResult {
    Done,
    /// The base has moved on or has lost commits since the rebase.
    Behind,
    /// The user's changes block the fast-forward; the string gives the reason.
    Blocked(String),
}

impl Checkout {
    /// The commit that `branch` has on `remote`, fetched; `None` if there is no such branch.
    fn fetch_branch(
        &self,
        home: &Home,
        remote: &str,
        branch: &str,
        environment: &Environment,
    ) -> Result<Option<String>> {
        let remote_ref = self.find_first_remote_ref(remote, &[format!("refs/heads/{branch}")], environment)?;
        remote_ref.map(|_| self.fetch_remote_branch(home, (remote, branch), environment)).transpose()
    }

    /// The commit that `base` has on the remote that it comes from.
    pub fn fetch_base_branch(&self, home: &Home, base: &str, environment: &Environment) -> Result<Option<String>> {
        self.fetch_branch(home, &self.require_remote(base)?, self.strip_remote_prefix(base), environment)
    }

    /// The commit that `branch` has on the remote that branches of `base` are pushed to.
    pub fn fetch_pushed_branch(
        &self,
        home: &Home,
        base: &str,
        branch: &str,
        environment: &Environment,
    ) -> Result<Option<String>> {
        let target = self.find_push_target(base, environment)?;
        let endpoint = target.endpoints.first().with_context(|| format!("the remote {} has no URL", target.remote))?;
        self.fetch_branch(home, &endpoint.fetch_argument, branch, environment)
    }

    /// The commit of the remote's `base`, which has to be a branch.
    pub fn fetch_base_tip(&self, home: &Home, base: &str, environment: &Environment) -> Result<String> {
        let tip = self.fetch_base_branch(home, base, environment)?;
        tip.with_context(|| format!("{base} is not a branch of the remote, so nothing can land on it"))
    }

    /// As [`Self::check_fast_forward`], and also `Behind` if `tip` no longer contains `base_commit`, on which `commit`
    /// is based. A fast-forward would then restore commits that were removed.
    pub(super) fn check_fast_forward(
        &self,
        tip: &str,
        base_commit: &str,
        commit: &str,
    ) -> Result<Option<FastForwardResult>> {
        let has_lost_commits = !self.is_ancestor(base_commit, tip)?;
        Ok(self.check_ancestry(tip, commit)?.or(has_lost_commits.then_some(FastForwardResult::Behind)))
    }

    fn check_ancestry(&self, tip: &str, commit: &str) -> Result<Option<FastForwardResult>> {
        if self.is_ancestor(commit, tip)? {
            return Ok(Some(FastForwardResult::Done));
        }
        Ok((!self.is_ancestor(tip, commit)?).then_some(FastForwardResult::Behind))
    }
}

/// Appends the settings that choose the branch name to `error`, if the remote rejected `branch`.
fn add_branch_name_hint(mut error: anyhow::Error, branch: &str) -> anyhow::Error {
    if let Some(command_error) =
        error.downcast_mut::<CommandError>().filter(|command_error| command_error.output.contains("[remote rejected]"))
    {
        command_error.output.push_str(&format!(
            "\nIf the branch name {branch} is not allowed, set Repo.spec.branchTemplate, such as `feature/{{name}}`, or Task.spec.branch."
        ));
    }
    error
}

impl Worktree<'_> {
    /// Pushes `commit`, which started from `base` at `base_commit`. `previous_push` is the remote branch and commit of
    /// the Task's last push; only that commit is ever overwritten.
    pub fn push(
        &self,
        (base, base_commit): (&str, &str),
        commit: &str,
        previous_push: Option<(&str, &str)>,
        environment: &Environment,
    ) -> Result<PushResult> {
        let checkout = self.checkout;
        let target = checkout.find_push_target(base, environment)?;
        // The record of a previous push may have been lost in a crash.
        let is_replaceable = |tip: &str| {
            let is_recorded = tip == commit || previous_push.is_some_and(|(_, pushed_commit)| tip == pushed_commit);
            anyhow::Ok(is_recorded || (checkout.is_ancestor(tip, commit)? && !checkout.is_ancestor(tip, base_commit)?))
        };
        let mut number = 0;
        'names: loop {
            number += 1;
            let name = match previous_push {
                Some((name, _)) => name.to_owned(),
                None => format_numbered_name(&target.map_branch(self.branch)?, number),
            };
            let mut tips = Vec::new();
            for (index, endpoint) in target.endpoints.iter().enumerate() {
                let tip = checkout.fetch_branch(self.home, &endpoint.fetch_argument, &name, environment)?;
                if !tip.as_deref().map_or(Ok(true), is_replaceable)? {
                    if previous_push.is_none() {
                        continue 'names;
                    }
                    ensure!(index == 0, "{name} has other commits on push URL {} of {}", index + 1, target.remote);
                    return Ok(PushResult::Behind);
                }
                tips.push(tip);
            }
            for (endpoint, tip) in target.endpoints.iter().zip(tips).filter(|(_, tip)| tip.as_deref() != Some(commit)) {
                let push_result = self.push_with_lease(endpoint, &name, tip.as_deref(), commit, environment);
                push_result.map_err(|error| {
                    if previous_push.is_none() { add_branch_name_hint(error, &name) } else { error }
                })?;
            }
            return Ok(PushResult::Done(name));
        }
    }

    /// Fast-forwards `base` wherever `git push` would send it.
    pub fn fast_forward_remote(
        &self,
        (base, base_commit): (&str, &str),
        commit: &str,
        environment: &Environment,
    ) -> Result<FastForwardResult> {
        let checkout = self.checkout;
        let base_tip = checkout.fetch_base_tip(self.home, base, environment)?;
        if checkout.check_fast_forward(&base_tip, base_commit, commit)? == Some(FastForwardResult::Behind) {
            return Ok(FastForwardResult::Behind);
        }
        let base_remote = checkout.require_remote(base)?;
        let branch = checkout.strip_remote_prefix(base);
        let target = checkout.find_push_target(base, environment)?;
        for endpoint in &target.endpoints {
            let tip = match endpoint.fetch_argument == base_remote {
                true => Some(base_tip.clone()),
                false => checkout.fetch_branch(self.home, &endpoint.fetch_argument, branch, environment)?,
            };
            let result = match tip.as_deref().map(|tip| checkout.check_ancestry(tip, commit)).transpose()?.flatten() {
                Some(FastForwardResult::Done) => continue,
                Some(_) => Err(anyhow::anyhow!(
                    "{branch} has commits where {} is pushed to that it lacks where {base_remote} is fetched from",
                    target.remote
                )),
                None => self.push_with_lease(endpoint, branch, tip.as_deref(), commit, environment),
            };
            if result.is_err() {
                let current_tip = checkout.fetch(self.home, base, environment)?;
                if current_tip != base_tip && !checkout.is_ancestor(commit, &current_tip)? {
                    return Ok(FastForwardResult::Behind);
                }
            }
            result?;
        }
        Ok(FastForwardResult::Done)
    }

    /// Only if the remote `branch` is still at `expected_tip`, or with `None` does not exist. The user's hooks run.
    fn push_with_lease(
        &self,
        endpoint: &Endpoint,
        branch: &str,
        expected_tip: Option<&str>,
        commit: &str,
        environment: &Environment,
    ) -> Result<()> {
        ensure!(self.path.exists(), "the worktree is gone");
        let remote = &endpoint.push_argument;
        let _isolation = self.isolate_for_hooks(Some(remote))?;
        let mut git = disable_prompts(Git::new(self.path, environment));
        if !remote.contains(':') && !remote.starts_with('/') {
            // A mirror push would send all of the user's refs, and git rejects a refspec with it.
            git = git.with_config(format!("remote.{remote}.mirror=false"));
        }
        let mut push = git.build_command(["push", "--quiet", "--no-follow-tags", "--recurse-submodules=no"]);
        push.arg(format!("--force-with-lease=refs/heads/{branch}:{}", expected_tip.unwrap_or_default()));
        push.args(["--", remote, &format!("{commit}:refs/heads/{branch}")]);
        shell::run_logged(&mut push, "git push").map_err(|error| Client::Git.classify_error(error))?;
        execbro_disk::failpoint::record_side_effect(format_args!("pushed"));
        Ok(())
    }
}
