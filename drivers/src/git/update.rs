//! Integrating upstream commits into a Task's branch.

use anyhow::Result;
use execbro_disk::{Durability, write_atomic};

use super::{Git, Worktree, parse_paths};
use crate::shell::{CommandError, Environment};
use crate::tree;

/// In the worktree's git directory: the commit that the branch had before [`Updater::transplant`] moved it.
const PREVIOUS_TIP_FILE: &str = "execbro.update.tip";

pub struct Updater<'a> {
    worktree: &'a Worktree<'a>,
    git: Git,
}

impl<'a> Updater<'a> {
    pub fn new(worktree: &'a Worktree<'a>, environment: &Environment) -> Result<Self> {
        // The commits have already passed the hooks, and the checks run next.
        Ok(Self {
            worktree,
            git: worktree.create_git(environment)?.with_identity().with_config("core.hooksPath=/dev/null"),
        })
    }

    /// Calls `save` on the first call with this `id`. A repeated call discards the previous run's partial changes.
    pub fn begin(&self, id: &str, save: impl FnOnce() -> Result<()>) -> Result<()> {
        let marker = self.worktree.git_dir()?.join("execbro.update");
        let previous_tip_file = marker.with_file_name(PREVIOUS_TIP_FILE);
        if !std::fs::read_to_string(&marker).is_ok_and(|recorded_id| recorded_id == id) {
            save()?;
            tree::remove(&previous_tip_file)?;
            fs_err::write(marker, id)?;
        } else if let Ok(tip) = std::fs::read_to_string(previous_tip_file) {
            self.git.run(["update-ref", &format!("refs/heads/{}", self.worktree.branch), &tip])?;
        }
        self.force_checkout(self.worktree.branch)
    }

    /// Checks out `branch`, and discards any unfinished merge or rebase.
    pub fn force_checkout(&self, branch: &str) -> Result<()> {
        self.worktree.clear_stale_locks()?;
        for state in ["rebase-merge", "rebase-apply", "MERGE_HEAD"] {
            tree::remove(&self.worktree.git_dir()?.join(state))?;
        }
        self.git.run(["checkout", "--quiet", "--force", branch, "--"])?;
        self.git.refresh_unnormalized_files()
    }

    /// Rebases the branch's commits after `upstream` onto `base`, and returns whether there was no conflict. The branch
    /// moves once, at the end.
    pub fn rebase(&self, upstream: &str, base: &str) -> Result<bool> {
        let branch = self.worktree.branch;
        for git in [self.git.clone(), self.git.clone().with_config("commit.gpgSign=false")] {
            git.run(["checkout", "--quiet", "--detach"])?;
            match git.with_config("rebase.updateRefs=false").run([
                "rebase",
                "--quiet",
                "--no-autosquash",
                "--no-autostash",
                "--onto",
                base,
                upstream,
            ]) {
                Ok(_) => {
                    self.git.refresh_unnormalized_files()?;
                    return self.git.run(["checkout", "--quiet", "-B", branch]).map(|_| true);
                }
                Err(error) if error.downcast_ref::<CommandError>().is_none_or(CommandError::was_killed) => {
                    return Err(error);
                }
                Err(_) => self.force_checkout(branch)?,
            }
        }
        Ok(false)
    }

    /// As [`Self::rebase`], for the commits that neither `base` nor any of `fork_points` contains.
    pub fn rebase_excluding(&self, fork_points: &[String], base: &str) -> Result<bool> {
        let parents = Vec::from_iter(std::iter::once(base).chain(fork_points.iter().map(String::as_str)));
        self.rebase(&self.create_commit(base, &parents)?, base)
    }

    /// Moves the branch to `base`, and stages the changes that it had beyond `fork_point`. Returns the files that
    /// conflict, which are left as by [`Self::merge`]. The caller must first save the branch's tip under another ref.
    pub fn transplant(&self, fork_point: &str, base: &str) -> Result<Vec<String>> {
        let branch = self.worktree.branch;
        let tip = self.worktree.checkout.resolve_commit(branch)?;
        let squashed = self.create_commit(&tip, &[fork_point])?;
        let git_dir = self.worktree.git_dir()?;
        write_atomic(&git_dir.join(PREVIOUS_TIP_FILE), tip.as_bytes(), Durability::Unsynced)?;
        self.git.run(["checkout", "--quiet", "--detach", base])?;
        let result = self.git.run(["cherry-pick", "--no-commit", &squashed]);
        // Git keeps the branch's version of a file that `base` lacks, and with it the content of a removed commit.
        let deleted =
            self.git.run(["diff", "--name-only", "--no-renames", "--diff-filter=D", "-z", fork_point, base])?;
        let mut restored_files = self.git.list_files(&["--unmerged", "--format=%(path)"])?;
        let deleted_files = parse_paths(deleted.as_bytes());
        restored_files.retain(|file| deleted_files.contains(file));
        let conflicts = self.stage_conflicts(result)?;
        self.git
            .run_on_files(&["--literal-pathspecs", "rm", "--quiet", "--force", "--ignore-unmatch"], &restored_files)?;
        self.git.run(["checkout", "--quiet", "-B", branch])?;
        // The next commit is then checked for conflict markers. Git drops the duplicate parent.
        fs_err::write(
            git_dir.join("MERGE_HEAD"),
            format!(
                "{base}
"
            ),
        )?;
        Ok(conflicts)
    }

    /// Returns an unreferenced commit with the tree of `source`.
    fn create_commit(&self, source: &str, parents: &[&str]) -> Result<String> {
        let tree = format!("{source}^{{tree}}");
        let arguments = ["commit-tree", "--no-gpg-sign", "-m", "The Task's changes", &tree];
        self.git.run(arguments.into_iter().chain(parents.iter().flat_map(|parent| ["-p", parent])))
    }

    /// Merges `other`, and returns the conflicting files. They keep their markers and are staged: a confined agent can
    /// edit files but not run git, and execbro's next commit concludes the merge.
    pub fn merge(&self, other: &str, message: &str) -> Result<Vec<String>> {
        let merged =
            self.git.run(["merge", "--quiet", "--ff", "--no-edit", "--no-gpg-sign", "--message", message, other]);
        self.stage_conflicts(merged)
    }

    /// `merged` is the result of the command that may have left conflicts.
    fn stage_conflicts(&self, merged: Result<String>) -> Result<Vec<String>> {
        self.git.refresh_unnormalized_files()?;
        let mut conflicts: Vec<String> = self
            .git
            .list_files(&["--unmerged", "--format=%(path)"])?
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        conflicts.dedup();
        if conflicts.is_empty() { merged } else { self.git.run(["add", "--update"]) }.map(|_| conflicts)
    }
}
