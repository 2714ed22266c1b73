//! The files that a native build starts from.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Os;
use crate::git::{Git, UnversionedDirectory, find_included_files};
use crate::packages::find_in_node_modules;
use crate::shell::Environment;
use crate::tree;

/// The files that builds and IDEs generate in a native directory. Many contain the directory's absolute path.
const NATIVE_GENERATED_PATTERNS: [&str; 9] =
    ["Pods/", "build/", "DerivedData/", "xcuserdata/", ".xcode.env.local", ".gradle/", ".cxx/", ".kotlin/", ".idea/"];

/// The sources in the checkout's ignored `ios/` and `android/`, if the app has no Expo to generate them.
pub fn find_ignored_native_sources(checkout: &Path, worktree: &Path, app_dir: &Path) -> Result<Vec<PathBuf>> {
    let directories = [Os::Ios, Os::Android].map(|os| app_dir.join(os.name()));
    let directories =
        directories.iter().filter(|directory| checkout.join(directory).is_dir() && !worktree.join(directory).exists());
    let mut patterns: Vec<String> = directories.map(|directory| format!("/{}/", directory.display())).collect();
    if patterns.is_empty() || find_in_node_modules(&worktree.join(app_dir), ".bin/expo").is_some() {
        return Ok(Vec::new());
    }
    patterns.extend(NATIVE_GENERATED_PATTERNS.map(|pattern| format!("!{pattern}")));
    find_included_files(checkout, &patterns)
}

/// Copies a worktree's sources, dependencies and `extra_files`. Other ignored files are omitted: generated native
/// directories contain absolute paths, so they are regenerated.
pub fn copy_for_build(worktree: &Path, scratch_directory: &Path, extra_files: &[PathBuf]) -> Result<()> {
    if UnversionedDirectory::is_unversioned(worktree) {
        tree::remove(scratch_directory)?;
        tree::copy(worktree, scratch_directory)?;
        return Git::new(scratch_directory, &Environment::default()).run(["init", "--quiet"]).map(drop);
    }
    let git = Git::new(worktree, &Environment::default());
    let is_dependencies = |path: &PathBuf| path.iter().any(|part| part == "node_modules");
    let mut paths = git.list_files(&["--cached", "--others", "--exclude-standard", "--exclude=node_modules"])?;
    paths.extend(
        git.list_files(&["--others", "--ignored", "--exclude=node_modules", "--directory"])?
            .into_iter()
            .filter(is_dependencies),
    );
    for path in paths.iter().chain(extra_files) {
        if worktree.join(path).symlink_metadata().is_ok() && scratch_directory.join(path).symlink_metadata().is_err() {
            tree::copy(&worktree.join(path), &scratch_directory.join(path))?;
        }
    }
    // The fingerprint tool uses git to find ignored files.
    Git::new(scratch_directory, &Environment::default()).run(["init", "--quiet"]).map(drop)
}
