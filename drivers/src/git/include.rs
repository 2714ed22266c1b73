//! The ignored files, such as `.env`, that a fresh worktree lacks and the app needs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ignore::gitignore::GitignoreBuilder;
use walkdir::WalkDir;

use super::Git;
use crate::shell::Environment;

/// The checkout's ignored files that match `patterns` or its `.worktreeinclude`, relative to it.
pub fn find_included_files(checkout: &Path, patterns: &[String]) -> Result<Vec<PathBuf>> {
    let include_file_text = std::fs::read_to_string(checkout.join(".worktreeinclude")).unwrap_or_default();
    let patterns: Vec<&str> =
        patterns.iter().map(String::as_str).chain(include_file_text.trim_start_matches('\u{feff}').lines()).collect();
    let mut builder = GitignoreBuilder::new("");
    for pattern in &patterns {
        builder.add_line(None, pattern)?;
    }
    let matcher = builder.build()?;
    let matches = |path: &Path, is_dir: bool| matcher.matched_path_or_any_parents(path, is_dir).is_ignore();
    let git = Git::new(checkout, &Environment::default());
    let mut files = Vec::new();
    // An ignored directory is listed as one entry, and is traversed only if a pattern names it: `.env*` must not search
    // node_modules.
    for entry in git.list_files(&["--others", "--ignored", "--exclude-standard", "--directory"])? {
        let is_named = patterns.iter().any(|pattern| Path::new(pattern.trim_start_matches('/')).starts_with(&entry));
        if is_named || matches(&entry, checkout.join(&entry).is_dir()) {
            let entry_files =
                WalkDir::new(checkout.join(&entry)).into_iter().flatten().filter(|file| file.path().is_file());
            let relative = entry_files.filter_map(|file| Some(file.path().strip_prefix(checkout).ok()?.to_owned()));
            files.extend(relative.filter(|file| matches(file, false)));
        }
    }
    files.sort();
    files.dedup();
    Ok(files)
}

/// Copies the files that the worktree does not have, and returns those.
pub fn copy_included_files(checkout: &Path, worktree: &Path, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    files.retain(|file| worktree.join(file).symlink_metadata().is_err());
    for file in &files {
        crate::tree::copy(&checkout.join(file).canonicalize()?, &worktree.join(file))?;
    }
    Ok(files)
}
