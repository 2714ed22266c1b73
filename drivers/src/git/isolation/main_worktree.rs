//! The directory that git reports as the main worktree during isolation.
//!
//! Scripts locate the user's checkout with `git worktree list` or `--git-common-dir`, in order to copy files such as
//! `.env` from it. This directory has copies of those and no link into the checkout, so no write reaches the checkout.

use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use crate::git::Git;
use crate::shell::Environment;
use crate::tree;

/// An untracked entry of the checkout that exceeds either limit is not copied. Such entries are build output.
const MAX_ENTRY_FILE_COUNT: usize = 50;
const MAX_ENTRY_BYTES: u64 = 10_000_000;

pub(super) struct MainWorktree<'a> {
    pub path: PathBuf,
    pub checkout_root: &'a Path,
    pub task_worktree: &'a Path,
}

/// Returns the untracked and ignored entries of `worktree`, a directory as one entry.
fn list_untracked_entries(worktree: &Path) -> Result<Vec<PathBuf>> {
    let options = ["--others", "--directory", "--no-empty-directory", "--exclude=node_modules"];
    Git::new(worktree, &Environment::default()).list_files(&options)
}

/// Returns the files at or below `entry`, following links; `None` if they exceed the limits.
fn list_files_within_limits(entry: &Path) -> Option<Vec<PathBuf>> {
    let entries = WalkDir::new(entry).follow_links(true).into_iter();
    let entries = entries.filter_entry(|entry| entry.file_name() != "node_modules" && entry.file_name() != ".git");
    let files = entries.flatten().filter(|entry| entry.file_type().is_file());
    let files = Vec::from_iter(files.take(MAX_ENTRY_FILE_COUNT + 1));
    let byte_count: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum();
    (files.len() <= MAX_ENTRY_FILE_COUNT && byte_count <= MAX_ENTRY_BYTES)
        .then(|| files.into_iter().map(walkdir::DirEntry::into_path).collect())
}

impl MainWorktree<'_> {
    /// Adds the checkout's small untracked entries and the files beside them. Each other directory becomes a link to the
    /// Task's version of it. Existing files stay, since the Task's worktree may have links to them.
    pub fn populate(&self) -> Result<()> {
        let untracked = list_untracked_entries(self.checkout_root)?;
        self.populate_directory(Path::new(""), &untracked)
    }

    fn populate_directory(&self, directory: &Path, untracked: &[PathBuf]) -> Result<()> {
        fs_err::create_dir_all(self.path.join(directory))?;
        for source in tree::list_children(&self.checkout_root.join(directory)) {
            let entry = source.strip_prefix(self.checkout_root)?;
            let destination = self.path.join(entry);
            if entry.ends_with(".git") || entry.ends_with("node_modules") {
                continue;
            }
            if destination.is_symlink() {
                fs_err::remove_file(&destination)?;
            }
            if !source.is_dir() || untracked.iter().any(|other| other == entry) {
                self.copy_missing_files(&source)?;
            } else if untracked.iter().any(|other| other.starts_with(entry)) {
                self.populate_directory(entry, untracked)?;
            } else if !destination.exists() && self.task_worktree.join(entry).is_dir() {
                fs_err::os::unix::fs::symlink(self.task_worktree.join(entry), destination)?;
            }
        }
        Ok(())
    }

    fn copy_missing_files(&self, source: &Path) -> Result<()> {
        for file in list_files_within_limits(source).unwrap_or_default() {
            let destination = self.path.join(file.strip_prefix(self.checkout_root)?);
            if destination.symlink_metadata().is_err() {
                // A file that cannot be read or has just been deleted is missing for the script too.
                let _ = file.canonicalize().map(|target| tree::copy(&target, &destination));
            }
        }
        Ok(())
    }

    /// Removes every file that no link in the Task's worktree refers to. An agent may be denied the originals.
    pub fn remove_unreferenced_files(&self) -> Result<()> {
        let links = list_untracked_entries(self.task_worktree)?.into_iter().map(|entry| self.task_worktree.join(entry));
        let targets =
            Vec::from_iter(links.filter(|link| link.is_symlink()).filter_map(|link| link.canonicalize().ok()));
        let root = fs_err::canonicalize(&self.path)?;
        let entries = WalkDir::new(&root).into_iter().filter_entry(|entry| entry.path() != root.join(".git"));
        for entry in entries.flatten().filter(|entry| !entry.file_type().is_dir()) {
            if !targets.iter().any(|target| entry.path().starts_with(target)) {
                fs_err::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
