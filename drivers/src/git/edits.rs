//! Read-only queries for the changes in a worktree.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Git, parse_paths};
use crate::shell::Environment;

/// Whether the tracked files are exactly `commit`. Safe while Metro runs.
pub fn matches_commit(worktree: &Path, commit: &str) -> Result<bool> {
    Ok(list_changed_files(&Git::new(worktree, &Environment::default()), commit)?.is_empty())
}

fn list_changed_files(git: &Git, commit: &str) -> Result<Vec<PathBuf>> {
    let listing = git.run(["diff", "--name-only", "--no-renames", "-z", commit, "--"])?;
    let mut files = parse_paths(listing.as_bytes());
    if !files.is_empty() {
        let unnormalized_files = git.find_unnormalized_files()?;
        files.retain(|file| !unnormalized_files.contains(file));
    }
    Ok(files)
}

/// The files that differ from `commit`, or are new. Safe while an agent works.
pub fn list_edits_since(worktree: &Path, commit: &str) -> Result<Vec<PathBuf>> {
    let git = Git::new(worktree, &Environment::default());
    Ok([list_changed_files(&git, commit)?, list_new_files(&git)?].concat())
}

fn list_new_files(git: &Git) -> Result<Vec<PathBuf>> {
    git.list_files(&["--others", "--exclude-standard", "--exclude=node_modules", "--exclude=.expo"])
}

/// The worktree as a commit of all its files would have it. Safe while an agent works.
pub struct UncommittedChange {
    git: Git,
    _index_directory: tempfile::TempDir,
}

impl UncommittedChange {
    /// The untracked files at or below `excluded_paths` are not part of it.
    pub fn open(worktree: &Path, excluded_paths: &[PathBuf]) -> Result<Self> {
        let mut git = Git::new(worktree, &Environment::default()).with_config("core.splitIndex=false");
        let mut new_files = list_new_files(&git)?;
        new_files.retain(|file| !excluded_paths.iter().any(|path| file.starts_with(path)));
        let index_directory = tempfile::tempdir()?;
        let index = index_directory.path().join("index");
        fs_err::copy(worktree.join(git.run(["rev-parse", "--git-path", "index"])?), &index)?;
        git.environment.variables.insert("GIT_INDEX_FILE".into(), index.into());
        git.run_on_files(&["--literal-pathspecs", "add", "--intent-to-add"], &new_files)?;
        Ok(Self { git, _index_directory: index_directory })
    }

    /// `git diff` with these options, from `commit`.
    pub fn diff_from(&self, commit: &str, options: &[&str]) -> Result<String> {
        crate::shell::capture_stdout(self.git.clone().build_diff_command().args(options).args([commit, "--"]))
    }
}
