//! Detects every change to a directory tree without reading its files, and reverts those to a copy.
//!
//! An entry's stamp is a hash of its path, inode, size and ctime. No program can set a ctime, so an entry that still
//! has its stamp has not been written, and a directory that has its stamp has the same entries.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use execbro_disk::ignore_missing;
use rayon::prelude::*;

use crate::tree;

pub(crate) type Stamp = u64;

/// `None` on a file system whose ctime has whole seconds, since a second write may then leave it unchanged.
fn compute_stamp(path: &Path, metadata: &Metadata) -> Option<Stamp> {
    let identity = (path, metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    (metadata.ctime_nsec() != 0).then(|| BuildHasherDefault::<DefaultHasher>::default().hash_one(identity))
}

/// Returns the stamps of `path`, which is relative to `root`, and of everything below it.
pub(crate) fn collect_stamps(root: &Path, path: &Path) -> Result<Vec<Stamp>> {
    let metadata = fs_err::symlink_metadata(root.join(path))?;
    let mut stamps = Vec::from_iter(compute_stamp(path, &metadata));
    if metadata.is_dir() {
        stamps.extend(visit_children(&[root], path, |child| collect_stamps(root, child))?);
    }
    Ok(stamps)
}

/// Returns a value that changes whenever a file below `root` is written, added or removed. `is_excluded` gets paths
/// that are relative to `root`.
pub fn compute_tree_stamp(root: &Path, is_excluded: fn(&Path) -> bool) -> Result<u64> {
    fn collect_file_stamps(root: &Path, path: &Path, is_excluded: fn(&Path) -> bool) -> Result<Vec<Stamp>> {
        if is_excluded(path) {
            return Ok(Vec::new());
        }
        let metadata = fs_err::symlink_metadata(root.join(path))?;
        if metadata.is_dir() {
            return visit_children(&[root], path, |child| collect_file_stamps(root, child, is_excluded));
        }
        Ok(vec![compute_stamp(path, &metadata).context("the file system's times are too coarse")?])
    }
    Ok(BuildHasherDefault::<DefaultHasher>::default().hash_one(collect_file_stamps(root, Path::new(""), is_excluded)?))
}

/// Calls `visit` in parallel with each entry that the directory `path` has in any of `roots`.
fn visit_children(
    roots: &[&Path],
    path: &Path,
    visit: impl Fn(&Path) -> Result<Vec<Stamp>> + Sync,
) -> Result<Vec<Stamp>> {
    let mut names = BTreeSet::new();
    for root in roots {
        for entry in fs_err::read_dir(root.join(path))? {
            names.insert(entry?.file_name());
        }
    }
    Ok(names.par_iter().map(|name| visit(&path.join(name))).collect::<Result<Vec<_>>>()?.concat())
}

/// A copy of `original` that may have been changed since it had `stamps`.
pub(crate) struct StampedCopy<'a> {
    pub original: &'a Path,
    pub copy: &'a Path,
    pub stamps: HashSet<Stamp>,
}

impl StampedCopy<'_> {
    /// Makes `path` in the copy equal to `path` in the original, and returns its new stamps.
    pub fn restore_path(&self, path: &Path) -> Result<Vec<Stamp>> {
        let read_metadata = |root: &Path| ignore_missing(fs_err::symlink_metadata(root.join(path)));
        let restore_children = |roots: &[&Path]| visit_children(roots, path, |child| self.restore_path(child));
        let metadata = read_metadata(self.copy)?;
        if let Some(metadata) = &metadata
            && let Some(stamp) = compute_stamp(path, metadata).filter(|stamp| self.stamps.contains(stamp))
        {
            let mut stamps = if metadata.is_dir() { restore_children(&[self.copy])? } else { Vec::new() };
            stamps.push(stamp);
            return Ok(stamps);
        }
        match (metadata, read_metadata(self.original)?) {
            (Some(metadata), Some(original)) if metadata.is_dir() && metadata.mode() == original.mode() => {
                let mut stamps = restore_children(&[self.copy, self.original])?;
                stamps.extend(read_metadata(self.copy)?.and_then(|metadata| compute_stamp(path, &metadata)));
                Ok(stamps)
            }
            (_, Some(_)) => {
                tree::remove(&self.copy.join(path))?;
                tree::copy(&self.original.join(path), &self.copy.join(path))?;
                collect_stamps(self.copy, path)
            }
            (_, None) => tree::remove(&self.copy.join(path)).map(|()| Vec::new()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn run_script(directory: &Path, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn reverts_every_kind_of_change_and_keeps_other_files() {
        const LIST_SCRIPT: &str = "find . | sort; find . -type l; find . -perm -100 | sort; cat */*/*.js";
        for change in [
            "printf X >a/index.js",
            "touch -r a/index.js ../time; printf X >a/index.js; touch -r ../time a/index.js; rm ../time",
            "rm a/index.js",
            "rm -r a",
            "mkdir -p .cache/x; touch .cache/x/y a/extra.js",
            "mv a c; mv b a; mv c b",
            "chmod +x a/index.js",
            "chmod 600 a",
            "rm -r a; ln -s ../../outside a",
            "rm a/index.js; mkdir a/index.js",
        ] {
            let directory = tempfile::tempdir().unwrap();
            let original = directory.path().join("original");
            let copy = directory.path().join("copy");
            let path = Path::new("modules");
            run_script(
                directory.path(),
                "mkdir outside; touch outside/file
                for name in a b kept; do mkdir -p original/modules/$name; printf $name >original/modules/$name/index.js; done",
            );
            tree::copy(&original, &copy).unwrap();
            let read_kept_stamps = || collect_stamps(&copy, &path.join("kept")).unwrap();
            let kept_stamps = read_kept_stamps();
            let stamps = collect_stamps(&copy, path).unwrap().into_iter().collect();
            // Before Linux 6.13, a write within one clock tick of the copy leaves the ctime unchanged.
            run_script(directory.path(), "until touch tick && [ -n \"$(find tick -newer copy/modules)\" ]; do :; done");
            run_script(&copy.join(path), change);

            let new_stamps = StampedCopy { original: &original, copy: &copy, stamps }.restore_path(path).unwrap();
            assert_eq!(run_script(&copy, LIST_SCRIPT), run_script(&original, LIST_SCRIPT), "{change}");
            assert_eq!(read_kept_stamps(), kept_stamps, "{change}");
            assert_eq!(new_stamps.len(), 7, "{change}");
            assert!(directory.path().join("outside/file").exists(), "{change}");
        }
    }
}
