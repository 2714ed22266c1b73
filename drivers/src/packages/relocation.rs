//! What ties an installed dependency tree to the path of its worktree.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use execbro_disk::{Durability, write_atomic};
use regex::bytes::{NoExpand, Regex};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

/// The files in which the package manager wrote the worktree's path. pnpm does so in its state files and, before
/// version 11, in the scripts in `.bin`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Relocation {
    origin: PathBuf,
    /// Relative to the worktree.
    files: Vec<PathBuf>,
}

impl Relocation {
    /// Inspects `paths` in `worktree`. Fails if they have a link that would not work in another worktree.
    pub fn from_installation(worktree: &Path, paths: &[PathBuf]) -> Result<Self> {
        let origin = fs_err::canonicalize(worktree)?;
        let mut files = Vec::new();
        for entry in paths.iter().flat_map(|path| WalkDir::new(origin.join(path)).follow_root_links(false)).flatten() {
            let path = entry.path().strip_prefix(&origin)?;
            if entry.path_is_symlink() {
                let target = fs_err::read_link(entry.path())?;
                let is_absolute_link = target.starts_with(worktree) || target.starts_with(&origin);
                ensure!(!is_absolute_link, "{} is an absolute link into this worktree", path.display());
                let parent_count = target.components().take_while(|part| *part == Component::ParentDir).count();
                ensure!(
                    parent_count < path.iter().count(),
                    "{} is a relative link out of this worktree",
                    path.display()
                );
            } else if is_written_by_manager(&entry)
                && memchr::memmem::find(&fs_err::read(entry.path())?, origin.as_os_str().as_bytes()).is_some()
            {
                files.push(path.to_owned());
            }
        }
        Ok(Self { origin, files })
    }

    /// Writes the path of `worktree` into its copies of the files at or below `path`.
    pub fn apply_to(&self, worktree: &Path, path: &Path) -> Result<()> {
        let files = Vec::from_iter(self.files.iter().filter(|file| file.starts_with(path)));
        if files.is_empty() {
            return Ok(());
        }
        let destination = fs_err::canonicalize(worktree)?;
        let origin_regex = Regex::new(&regex::escape(&self.origin.to_string_lossy()))?;
        for file in files.into_iter().map(|file| worktree.join(file)) {
            let content = fs_err::read(&file)?;
            let content = origin_regex.replace_all(&content, NoExpand(destination.as_os_str().as_bytes()));
            write_atomic(&file, &content, Durability::Unsynced)?;
        }
        Ok(())
    }
}

/// Whether `entry` is a script in `.bin`, or a hidden file in `node_modules`.
fn is_written_by_manager(entry: &DirEntry) -> bool {
    let directory = entry.path().parent().unwrap_or(entry.path());
    let is_hidden = entry.file_name().as_bytes().starts_with(b".");
    entry.file_type().is_file() && (directory.ends_with(".bin") || (is_hidden && directory.ends_with("node_modules")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::tree;

    #[test]
    fn rewrites_worktree_path_in_scripts() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second $1"].map(|name| directory.path().canonicalize().unwrap().join(name));
        let script = "node_modules/.pnpm/a/node_modules/.bin/a";
        let format_script = |worktree: &Path| format!("export NODE_PATH=\"{0}/a:{0}/b\"", worktree.display());
        write_atomic(&first.join(script), format_script(&first).as_bytes(), Durability::Unsynced).unwrap();
        let relocation = Relocation::from_installation(&first, &["node_modules".into()]).unwrap();
        tree::copy(&first, &second).unwrap();
        relocation.apply_to(&second, Path::new("node_modules")).unwrap();
        assert_eq!(std::fs::read_to_string(second.join(script)).unwrap(), format_script(&second));
    }

    #[test]
    fn rejects_links_that_depend_on_worktree_path() {
        let directory = tempfile::tempdir().unwrap();
        let worktree = directory.path();
        std::fs::create_dir(worktree.join("node_modules")).unwrap();
        for (target, is_relocatable) in [
            (PathBuf::from("../packages/a"), true),
            ("/usr/bin/python3".into(), true),
            ("../../store/links/a".into(), false),
            (worktree.join("packages/a"), false),
        ] {
            let link = worktree.join("node_modules/a");
            symlink(&target, &link).unwrap();
            let result = Relocation::from_installation(worktree, &["node_modules".into()]);
            assert_eq!(result.is_ok(), is_relocatable, "{target:?}");
            std::fs::remove_file(link).unwrap();
        }
    }
}
