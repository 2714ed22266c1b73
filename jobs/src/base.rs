//! The commit that a Task starts from, and which commits under its branch are not its own.

use anyhow::{Context, Result};
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::outage::Outage;
use execbro_drivers::shell::{CommandError, Environment};
use execbro_resources::Delivery;

use super::workspace::TaskWorkspace;

pub(super) const INCLUDE_HINT: &str = "set `includeUnpushedCommits: true` in the Repo";
const MAX_LISTED_COMMITS: usize = 20;

/// Commits of the base branch that are not under the Task's branch.
#[derive(Debug, Default)]
pub(super) struct ExcludedCommits {
    /// Abbreviated ids and subjects.
    pub descriptions: Vec<String>,
    /// The count and the ids. It has no subjects, because warnings can be published.
    pub summary: String,
}

/// Makes `error` a diagnostic, on which the Task waits for the user, unless a retry may succeed.
pub(super) fn require_user_action(error: anyhow::Error) -> anyhow::Error {
    let is_transient =
        error.is::<Outage>() || error.downcast_ref::<CommandError>().is_some_and(CommandError::was_killed);
    if is_transient { error } else { Diagnostic::from_error(DiagnosticKind::RemoteUnusable, error).into() }
}

impl TaskWorkspace<'_> {
    pub fn get_base_branch(&self) -> Result<&str> {
        self.task.status.base_branch.as_deref().context("the Task has no base branch")
    }

    /// Whether the delivery goes to a remote, which must get no commit but the Task's and its dependencies'.
    pub fn publishes_only_own_commits(&self) -> bool {
        let repo = &self.resolved_spec.repo;
        match self.resolved_spec.task.delivery {
            Some(Delivery::Push | Delivery::PullRequest) => repo.fetch || !repo.include_unpushed_commits,
            Some(Delivery::Direct) => repo.fetch,
            Some(Delivery::Branch) | None => false,
        }
    }

    /// Returns the commit of the base branch to start from, which is the remote's if the work will be published.
    pub fn fetch_base(&self, environment: &Environment) -> Result<String> {
        let base = self.get_base_branch()?;
        if !self.publishes_only_own_commits() {
            return match self.resolved_spec.repo.fetch {
                true => self.checkout.fetch(self.home, base, environment),
                false => self.checkout.resolve_commit(base),
            };
        }
        if self.resolved_spec.task.delivery == Some(Delivery::Direct)
            && let Some(commit) =
                self.checkout.fetch_base_branch(self.home, base, environment).map_err(require_user_action)?
        {
            return Ok(commit);
        }
        match self.fetch_published_base(environment) {
            // The delivery of `pushOnDone` may fail, and checks the base itself.
            Err(_) if self.resolved_spec.delivery_is_optional && !self.resolved_spec.repo.fetch => {
                self.checkout.resolve_commit(base)
            }
            Ok(_) if self.resolved_spec.task.delivery == Some(Delivery::Direct) => {
                self.checkout.fetch_base_tip(self.home, base, environment)
            }
            result => result.map_err(require_user_action),
        }
    }

    /// Returns the remote's commit for the base. Fails if the remote lacks it.
    pub fn fetch_published_base(&self, environment: &Environment) -> Result<String> {
        let base = self.get_base_branch()?;
        let hint = match self.resolved_spec.repo.fetch {
            true => "push it, or set baseBranch".to_owned(),
            false => format!("push it, set baseBranch, or {INCLUDE_HINT} to publish it with the work"),
        };
        let commit = self.checkout.fetch_if_exists(self.home, base, environment)?;
        let commit = commit.with_context(|| format!("the remote has no branch or tag {base:?}; {hint}"))?;
        // A commit id is resolved without asking the remote.
        if commit.starts_with(base) {
            let tips = std::slice::from_ref(&commit);
            let unpublished = self.checkout.list_unpublished_commits(self.home, base, tips, environment)?;
            anyhow::ensure!(unpublished.is_empty(), "the remote does not have the base commit {commit:.10}; {hint}");
        }
        Ok(commit)
    }

    /// Returns the fork points of a branch that was just created at `start_commit`. It sends no request.
    pub fn compute_initial_fork_points(&self, start_commit: &str) -> Result<Vec<String>> {
        if self.resolved_spec.dependency_commits.is_empty() {
            return Ok(vec![start_commit.to_owned()]);
        }
        let base = self.get_base_branch()?;
        let is_fetched = self.resolved_spec.repo.fetch || self.publishes_only_own_commits();
        let fetched = is_fetched.then(|| self.checkout.find_fetched_commit(base)).flatten();
        let base_tip = fetched.or_else(|| self.checkout.resolve_commit(base).ok());
        Ok(self
            .find_merge_bases(start_commit, self.resolved_spec.dependency_fork_points.iter().cloned().chain(base_tip)))
    }

    /// Returns the newest commits in the history of `commit` that came from the base branch, and not from a Task.
    pub fn find_fork_points(&self, commit: &str) -> Result<Vec<String>> {
        let status = &self.task.status;
        let mut candidates = status.progress.branch.fork_points.clone();
        let local_tip = self.checkout.find_branch_tip(self.get_base_branch()?);
        if self.resolved_spec.dependency_commits.is_empty() {
            if candidates.is_empty() {
                candidates.push(self.base_commit()?.to_owned());
            }
            // The agent may have merged the local base. Once that has the Task's commits, it cannot be told from them.
            let own_commits = status.turns.iter().filter_map(|turn| turn.commit.as_deref());
            let own_commits = Vec::from_iter(own_commits.chain(status.commit.as_deref()).chain([commit]));
            let has_own_commit = |tip: &String| {
                own_commits.iter().any(|own_commit| self.checkout.is_ancestor(own_commit, tip).unwrap_or(false))
            };
            candidates.extend(local_tip.filter(|tip| !has_own_commit(tip) && self.publishes_only_own_commits()));
        } else if candidates.is_empty() {
            candidates.extend(local_tip.and_then(|tip| self.checkout.find_merge_base(self.base_commit().ok()?, &tip)));
        }
        Ok(self.find_merge_bases(commit, candidates))
    }

    fn find_merge_bases(&self, commit: &str, others: impl IntoIterator<Item = String>) -> Vec<String> {
        let merge_bases = others.into_iter().filter_map(|other| self.checkout.find_merge_base(commit, &other));
        Vec::from_iter(std::collections::BTreeSet::from_iter(merge_bases))
    }

    /// Whether a push of `commit` would publish a commit of the base branch. `published` are commits that the remote is
    /// known to have, which can spare a request.
    pub fn has_unpublished_base(&self, commit: &str, published: &[String], environment: &Environment) -> Result<bool> {
        if !self.publishes_only_own_commits() {
            return Ok(false);
        }
        let fork_points = self.find_fork_points(commit)?;
        if self.checkout.list_commits(&fork_points, published)?.is_empty() {
            return Ok(false);
        }
        let base = self.get_base_branch()?;
        Ok(!self.checkout.list_unpublished_commits(self.home, base, &fork_points, environment)?.is_empty())
    }

    pub(super) fn describe_excluded_commits(&self, commits: &[String]) -> Result<ExcludedCommits> {
        let listed = &commits[..commits.len().min(MAX_LISTED_COMMITS)];
        let ids = Vec::from_iter(listed.iter().map(|commit| format!("{commit:.10}"))).join(", ");
        let ellipsis = if listed.len() < commits.len() { ", …" } else { "" };
        let noun = if commits.len() == 1 { "commit" } else { "commits" };
        Ok(ExcludedCommits {
            descriptions: listed.iter().map(|commit| self.checkout.describe_commit(commit)).collect::<Result<_>>()?,
            summary: format!("{} {noun} ({ids}{ellipsis})", commits.len()),
        })
    }

    /// Returns the commits of the user's base branch that were left out by starting from the remote's.
    pub fn list_unpushed_commits(&self) -> Result<Vec<String>> {
        let base = self.get_base_branch()?;
        let is_from_remote = self.resolved_spec.repo.url.is_none()
            && (self.resolved_spec.repo.fetch || self.publishes_only_own_commits());
        match self
            .checkout
            .find_branch_tip(base)
            .filter(|_| is_from_remote)
            .zip(self.checkout.find_fetched_commit(base))
        {
            Some((local_tip, remote_tip)) => self.checkout.list_commits(&[local_tip], &[remote_tip]),
            None => Ok(Vec::new()),
        }
    }
}
