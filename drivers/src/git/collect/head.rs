//! The state of the worktree's HEAD relative to its branch.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::Collector;
use super::listing::IndexListing;
use crate::git::parse_paths;

const UNFINISHED_OPERATIONS: [&str; 2] = ["rebase-merge", "rebase-apply"];
/// The most commits that are compared with the files of a restored worktree.
const MAX_COMPARED_COMMITS: usize = 50;

impl Collector<'_> {
    pub(super) fn format_branch_ref(&self) -> String {
        format!("refs/heads/{}", self.worktree.branch)
    }

    pub(super) fn get_branch_tip(&self) -> Result<String> {
        self.worktree.checkout.resolve_commit(&self.format_branch_ref())
    }

    pub(super) fn is_on_branch(&self) -> bool {
        let head = self.repository.find_reference("HEAD");
        head.is_ok_and(|head| head.symbolic_target_bytes() == Some(self.format_branch_ref().as_bytes()))
    }

    pub(super) fn is_merging(&self) -> bool {
        self.repository.path().join("MERGE_HEAD").exists()
    }

    pub(super) fn has_unfinished_operation(&self) -> bool {
        self.listing.has_conflicts
            || UNFINISHED_OPERATIONS.iter().any(|marker| self.repository.path().join(marker).exists())
    }

    /// HEAD, or the branch's tip where HEAD is an orphan branch with no commit yet.
    pub(super) fn resolve_head(&self) -> Result<String> {
        self.repository.refname_to_id("HEAD").map(|commit| commit.to_string()).or_else(|_| self.get_branch_tip())
    }

    /// For files that were copied or restored. Detaches HEAD at the newest commit whose changes they all have, since a
    /// commit on top of a later one would revert that.
    pub(super) fn rewind_head_to_files(&mut self) -> Result<()> {
        let checkout = self.worktree.checkout;
        let last_commit = &self.scope.last_commit;
        let tip = self.get_branch_tip()?;
        if tip == *last_commit
            || !self.is_on_branch()
            || self.has_unfinished_operation()
            || !checkout.has_commit(last_commit)
        {
            return Ok(());
        }
        let list_changed_files = |from: &str, to: &str| {
            let listing = checkout.diff_commits(&["--name-only", "--no-renames", "-z"], from, to)?;
            anyhow::Ok(HashSet::<PathBuf>::from_iter(parse_paths(listing.as_bytes())))
        };
        let snapshot = self.create_snapshot("The restored files")?;
        let mut head = last_commit.clone();
        let candidates = checkout.list_commits(std::slice::from_ref(&tip), std::slice::from_ref(last_commit))?;
        for commit in candidates.into_iter().take(MAX_COMPARED_COMMITS) {
            if list_changed_files(last_commit, &commit)?.is_disjoint(&list_changed_files(&commit, &snapshot)?) {
                head = commit;
                break;
            }
        }
        if head != tip {
            self.git.run(["read-tree", "--reset", &head])?;
            self.git.run(["update-ref", "--no-deref", "HEAD", &head])?;
            self.listing = IndexListing::read(&self.git)?;
            self.find_private_copies();
        }
        Ok(())
    }

    /// A branch that execbro did not create is never moved, so the commit is made on a detached HEAD.
    pub(super) fn detach_from_other_branch(&self) -> Result<()> {
        if !self.is_on_branch() {
            self.git.run(["update-ref", "--no-deref", "HEAD", &self.resolve_head()?])?;
        }
        Ok(())
    }
}
