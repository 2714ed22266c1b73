//! Fast-forwarding the user's own branch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::Home;

use super::fast_forward_recovery::FastForwardIntent;
use super::{Checkout, FastForwardResult, Git, parse_paths};
use crate::shell::Environment;

impl Checkout {
    /// Fast-forwards the local `base`, and its files if it is checked out.
    pub fn fast_forward(
        &self,
        home: &Home,
        (base, base_commit): (&str, &str),
        commit: &str,
        environment: &Environment,
    ) -> Result<FastForwardResult> {
        let _lock = self.acquire_lock(home, "land")?;
        if let Err(error) = self.roll_back_fast_forward(environment) {
            return Ok(FastForwardResult::Blocked(format!("an earlier landing is half done: {error:#}")));
        }
        let tip = self
            .find_branch_tip(base)
            .with_context(|| format!("{base} is not a local branch, so nothing can land on it"))?;
        if let Some(result) = self.check_fast_forward(&tip, base_commit, commit)? {
            return Ok(result);
        }
        let directory = self.find_worktree_of_branch(base)?;
        let git = Git::new(directory.as_deref().unwrap_or(self.root()), environment)
            .with_config("core.fsync=committed,added");
        if let Some(directory) = &directory {
            // A fast-forward never updates a submodule's files, so a previous one may have left them outdated.
            let status =
                ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=all"];
            let changes = git.run(status)?;
            let mut unnormalized_files = if changes.is_empty() { Vec::new() } else { git.find_unnormalized_files()? };
            let mut entries = changes.split('\0').filter_map(|entry| entry.split_at_checked(3));
            if let Some((_, file)) = entries
                .find(|(code, file)| *code != " M " || !unnormalized_files.iter().any(|path| path == Path::new(file)))
            {
                return Ok(FastForwardResult::Blocked(format!(
                    "{} has uncommitted changes, such as {file}",
                    directory.display()
                )));
            }
            if let Err(lock_error) = Self::open(directory)?.ensure_index_unlocked() {
                return Ok(FastForwardResult::Blocked(lock_error.to_string()));
            }
            if !unnormalized_files.is_empty() {
                // Git does not update a file that it considers modified.
                let updated_files =
                    parse_paths(self.diff_commits(&["--name-only", "--no-renames", "-z"], &tip, commit)?.as_bytes());
                unnormalized_files.retain(|file| updated_files.contains(file));
                git.refresh_stat_cache(&unnormalized_files)?;
            }
        }
        let intent = FastForwardIntent { base: base.to_owned(), directory, from: tip, to: commit.to_owned() };
        intent.write(self)?;
        let update_result = match intent.directory {
            Some(_) => git.run(["merge", "--ff-only", "--no-overwrite-ignore", "--no-autostash", "--quiet", commit]),
            // Unlike `update-ref`, `fetch` rejects a branch that is being rebased.
            None => git.run(["fetch", "--quiet", "--no-write-fetch-head", ".", &format!("{commit}:refs/heads/{base}")]),
        };
        let Err(command_error) = update_result else {
            return FastForwardIntent::remove(self).map(|()| FastForwardResult::Done);
        };
        // The update may be partial, as on a full disk. If the rollback fails, the next attempt reports the cause.
        let _ = self.roll_back_fast_forward(environment);
        Ok(FastForwardResult::Blocked(format!("{command_error:#}")))
    }

    /// Rolls back an interrupted fast-forward, if there was one.
    pub fn recover_fast_forward(&self, home: &Home, environment: &Environment) -> Result<()> {
        if !FastForwardIntent::path(self).exists() {
            return Ok(());
        }
        let _lock = self.acquire_lock(home, "land")?;
        self.roll_back_fast_forward(environment)
    }

    /// Whether the local branch `base` contains `commit`.
    pub fn is_in_branch(&self, commit: &str, base: &str) -> Result<bool> {
        self.find_branch_tip(base).map_or(Ok(false), |tip| self.is_ancestor(commit, &tip))
    }

    /// The worktree in which a branch is checked out.
    pub fn find_worktree_of_branch(&self, branch: &str) -> Result<Option<PathBuf>> {
        let worktrees =
            Git::new(self.root(), &Environment::default()).run(["worktree", "list", "--porcelain", "-z"])?;
        let has_branch = |entry: &&str| entry.split('\0').any(|line| line == format!("branch refs/heads/{branch}"));
        let entry = worktrees.split("\0\0").find(has_branch);
        let Some(path) = entry.and_then(|entry| entry.split('\0').next()?.strip_prefix("worktree ")) else {
            return Ok(None);
        };
        // For a submodule, and with `--separate-git-dir`, git lists the git directory as the main worktree.
        if Path::new(path) != self.common_dir() {
            return Ok(Some(path.into()));
        }
        Ok(Some(if self.repository.is_worktree() {
            Self::open(Path::new(path))?.root().into()
        } else {
            self.root().into()
        }))
    }
}
