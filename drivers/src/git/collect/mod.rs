//! Collecting an agent's changes onto its branch, from any git state.

mod agent_commits;
mod head;
mod listing;
mod private;
mod restricted;
mod staging;
mod suspension;
mod turn_commit;
mod unreachable_commits;
mod validation;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use git2::Repository;
use serde::{Deserialize, Serialize};

use self::listing::IndexListing;
pub use self::turn_commit::{CommitRequest, UNFINISHED_PREFIX};
use super::{Git, MergeConflict, Worktree};
use crate::shell::Environment;

/// Ends feedback that needs git, which the agent is otherwise told not to use.
const GIT_PERMISSION: &str = "You may run git for this. If git is denied, finish as `blocked`.";

/// The changes cannot be committed, for a reason that the agent can fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CommitRejectedError(pub String);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CollectionResult {
    /// The branch's tip.
    pub commit: String,
    /// References to work that is not on the branch.
    #[serde(rename = "saved")]
    pub saved_refs: Vec<String>,
    pub warnings: Vec<String>,
    /// The branch had no commit of its own, and was deleted with the worktree.
    #[serde(default)]
    pub is_branch_deleted: bool,
}

/// The data that distinguishes a Task's changes from the other content of its worktree.
pub struct CollectionScope {
    pub task: String,
    pub base: String,
    /// The last commit that the files are known to include: the one in the Task's status, or else the base.
    pub last_commit: String,
    /// Commits besides the base that may be published. Their history is never rewritten.
    pub other_shared_commits: Vec<String>,
    /// The tip of the user's base branch. A squash keeps its commits apart, so that a delivery can leave them out.
    pub local_base: Option<String>,
    /// Untracked files to leave out of every commit.
    pub private_files: Vec<PathBuf>,
    /// The paths that installs and setup created. They are also excluded, unless modified since.
    pub setup_paths: Vec<PathBuf>,
    pub setup_finished_at: SystemTime,
}

impl CollectionScope {
    /// Returns the shared commits, including the base.
    pub(super) fn list_shared_commits(&self) -> Vec<&str> {
        std::iter::once(&self.base).chain(&self.other_shared_commits).map(String::as_str).collect()
    }

    /// Builds the arguments that run `command` over the unshared commits up to `tip`.
    pub(super) fn build_unshared_range_arguments<'a>(&'a self, command: &[&'a str], tip: &'a str) -> Vec<&'a str> {
        [command, &[tip, "--not"], &self.list_shared_commits(), &["--"]].concat()
    }
}

/// The files are listed once, so create a new collector after any process has run in the worktree.
pub struct Collector<'a> {
    worktree: &'a Worktree<'a>,
    environment: &'a Environment,
    git: Git,
    /// The repository opened through the worktree, with the worktree's HEAD.
    repository: Repository,
    listing: IndexListing,
    scope: CollectionScope,
    result: CollectionResult,
}

fn find_last_head_commit(worktree: &Worktree) -> Option<String> {
    let repository = worktree.open_repository().ok()?;
    let reflog = repository.reflog("HEAD").ok()?;
    reflog.iter().map(|entry| entry.id_new()).find(|commit| !commit.is_zero()).map(|commit| commit.to_string())
}

impl<'a> Collector<'a> {
    fn open(worktree: &'a Worktree<'a>, environment: &'a Environment, scope: CollectionScope) -> Result<Self> {
        let git = worktree.create_git(environment)?;
        let repository = worktree.open_repository()?;
        let listing = IndexListing::read(&git)?;
        let result = CollectionResult::default();
        let mut collector = Self { worktree, environment, git, repository, listing, scope, result };
        collector.find_private_copies();
        Ok(collector)
    }

    /// Repairs the worktree first, so no process may be running in it.
    pub fn new(worktree: &'a Worktree<'a>, environment: &'a Environment, scope: CollectionScope) -> Result<Self> {
        // A deleted branch is restored at the worktree's last HEAD commit.
        worktree.repair(&find_last_head_commit(worktree).unwrap_or_else(|| scope.base.clone()), environment)?;
        let last_head = find_last_head_commit(worktree);
        let last_head = last_head.as_deref();
        let mut collector = Self::open(worktree, environment, scope)?;
        let was_stale = worktree.is_stale();
        if was_stale {
            collector.rewind_head_to_files()?;
            worktree.mark_current()?;
        }
        // The files still belong to the commit before the move, and committing them on top would undo it.
        let moved_from = last_head.filter(|previous_head| {
            !was_stale && collector.get_branch_tip().is_ok_and(|tip| tip != *previous_head) && collector.is_on_branch()
        });
        moved_from.iter().try_for_each(|previous_head| {
            collector.git.run(["update-ref", "--no-deref", "HEAD", previous_head]).map(drop)
        })?;
        collector.clear_index_skip_flags()?;
        collector.git.refresh_unnormalized_files()?;
        Ok(collector)
    }

    /// Commits the current changes without moving a ref. Safe while an agent runs. Returns `None` during a merge or
    /// rebase, and while the changes contain a credential.
    pub fn create_checkpoint_commit(
        worktree: &'a Worktree<'a>,
        environment: &'a Environment,
        scope: CollectionScope,
        message: &str,
    ) -> Result<Option<String>> {
        let mut collector = Self::open(worktree, environment, scope)?;
        if collector.has_unfinished_operation() || collector.is_merging() {
            return Ok(None);
        }
        collector.skip_restricted_files();
        let head = collector.create_snapshot_with_index("execbro.glimpse", message)?;
        let commit = collector.remove_private_history(&head, message)?;
        Ok(collector.find_credentials(&commit)?.is_empty().then_some(commit))
    }

    /// Commits the uncommitted changes with the user's hooks and signing, and leaves the worktree on its branch. Fails
    /// with [`CommitRejectedError`].
    pub fn commit(mut self, request: &CommitRequest) -> Result<CollectionResult> {
        let message = &request.message;
        if self.has_unfinished_operation() {
            bail!(CommitRejectedError(format!(
                "A merge or rebase is unfinished in the worktree. Finish it or abort it. {GIT_PERMISSION}"
            )));
        }
        self.reject_nested_changes()?;
        self.reject_restricted_files()?;
        self.detach_from_other_branch()?;
        self.stage_changes(&self.git)?;
        if self.is_merging() {
            self.reject_conflict_markers()?;
        }
        self.commit_index(request)?;
        let merged_commit = self.merge_with_branch(&self.resolve_head()?)?;
        let tip = self.remove_private_history(&merged_commit, message)?;
        self.check_out(&tip)?;
        self.save_unreachable_commits(&merged_commit)?;
        self.worktree.checkout.delete_suspension_snapshot(&self.scope.task)?;
        self.verify_agent_commits(&tip, request)?;
        let tip = self.get_branch_tip()?;
        self.reject_credentials(&tip)?;
        self.result.warnings.extend(self.worktree.describe_discarded_refs());
        if !self.result.saved_refs.is_empty() && self.worktree.checkout.has_same_tree(&self.scope.base, &tip)? {
            let branch = self.worktree.branch;
            let saved_refs = self.result.saved_refs.join(", ");
            bail!(CommitRejectedError(format!(
                "The branch {branch} has no changes, but there is work in {saved_refs}. Bring it onto the branch, as with `git stash apply` or `git merge`. {GIT_PERMISSION}"
            )));
        }
        Ok(CollectionResult { commit: tip, ..self.result })
    }

    /// Commits all changes to the branch without running hooks, for a Task that is being interrupted.
    pub fn save(mut self, message: &str) -> Result<CollectionResult> {
        self.skip_restricted_files();
        let head = self.create_snapshot(message)?;
        let merged_commit = match self.merge_with_branch(&head) {
            Err(error) if error.is::<CommitRejectedError>() => self.get_branch_tip()?,
            merged_commit => merged_commit?,
        };
        let tip = self.remove_private_history(&merged_commit, message)?;
        self.result.warnings.extend(self.worktree.describe_discarded_refs());
        let was_on_branch = self.is_on_branch();
        self.git.run(["update-ref", "-m", "execbro: saved", &self.format_branch_ref(), &tip])?;
        if was_on_branch {
            self.git.run(["read-tree", "--reset", "HEAD"])?;
        }
        self.save_unreachable_commits(&merged_commit)?;
        self.worktree.checkout.delete_suspension_snapshot(&self.scope.task)?;
        Ok(CollectionResult { commit: tip, ..self.result })
    }

    /// Resets the worktree to the branch's tip. Any differences, such as files that checks wrote, are saved under a
    /// separate ref.
    pub fn restore(mut self) -> Result<CollectionResult> {
        let snapshot_commit = self.create_snapshot("What was in the worktree after the final commit")?;
        let tip = self.get_branch_tip()?;
        if snapshot_commit != tip {
            self.save_ref(&snapshot_commit)?;
        }
        if snapshot_commit != tip || !self.is_on_branch() {
            // Staged first, so that the checkout also removes the new files.
            self.stage_changes(&self.git)?;
            self.check_out(&tip)?;
        }
        Ok(CollectionResult { commit: tip, ..self.result })
    }

    /// Commits changes to tracked files only, as after a formatter has run.
    pub fn commit_edits(&mut self, request: &CommitRequest) -> Result<()> {
        if self.is_on_branch() && !self.git.has_no_diff(&["HEAD"])? {
            self.git.run(["add", "--update"])?;
            self.commit_index(request)?;
        }
        Ok(())
    }

    /// For commands that make a commit.
    fn create_committing_git(&self) -> Git {
        self.git.clone().with_identity()
    }

    fn create_hookless_git(&self) -> Git {
        self.git.clone().with_config("core.hooksPath=/dev/null")
    }

    /// Checks out the branch at `tip`, without running the user's post-checkout hook.
    fn check_out(&self, tip: &str) -> Result<()> {
        let git = self.create_hookless_git();
        git.run(["checkout", "--quiet", "--force", "-B", self.worktree.branch, tip, "--"]).map(drop)
    }

    /// Returns a commit that contains both the branch and `head`.
    fn merge_with_branch(&mut self, head: &str) -> Result<String> {
        let branch = self.worktree.branch;
        match self.worktree.checkout.merge_commits(&self.get_branch_tip()?, &[head.to_owned()], self.environment) {
            Err(error) if error.is::<MergeConflict>() => {
                let saved_ref = self.save_ref(head)?;
                bail!(CommitRejectedError(format!(
                    "There is work both on {branch} and in {saved_ref}, and {error}. Merge it into {branch}. {GIT_PERMISSION}"
                )))
            }
            merged => merged,
        }
    }
}
