//! Copying, measuring and removing directory trees.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::ignore_missing;
use fs_err::os::unix::fs::OpenOptionsExt;
use rayon::prelude::*;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt as _;

/// Makes an independent copy of a file or directory: a reflink where the file system supports it, and never a link,
/// which would share later edits and make Metro serve another worktree's code.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    if let Some(parent) = to.parent() {
        fs_err::create_dir_all(parent)?;
    }
    if cfg!(target_os = "macos") && !from.is_symlink() && reflink_copy::reflink(from, to).is_ok() {
        return Ok(());
    }
    copy_entry(from, to, fs_err::symlink_metadata(from)?.file_type())
}

fn copy_entry(from: &Path, to: &Path, kind: std::fs::FileType) -> Result<()> {
    if kind.is_dir() {
        fs_err::create_dir(to)?;
        let entries = fs_err::read_dir(from)?.collect::<Result<Vec<_>, _>>()?;
        entries
            .par_iter()
            .try_for_each(|entry| copy_entry(&entry.path(), &to.join(entry.file_name()), entry.file_type()?))?;
    } else if kind.is_symlink() {
        fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, to)?;
    } else if kind.is_file() {
        let source = fs_err::File::open(from)?;
        let target =
            fs_err::OpenOptions::new().write(true).create_new(true).mode(source.metadata()?.mode()).open(to)?;
        if reflink_copy::reflink_file(source.file(), target.file()).is_err() {
            std::io::copy(&mut source.file(), &mut target.file())?;
        }
    }
    Ok(())
}

/// Renames a file or directory, or across file systems copies and then removes it. `to` must not exist.
pub fn move_path(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    std::fs::rename(from, to).or_else(|_| copy(from, to).and_then(|()| remove(from)))
}

/// Removes a file or directory if it exists, including read-only subdirectories.
pub fn remove(path: &Path) -> Result<()> {
    let metadata = path.symlink_metadata();
    if metadata.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotADirectory) {
        return Ok(());
    }
    if !metadata.is_ok_and(|metadata| metadata.is_dir()) {
        ignore_missing(fs_err::remove_file(path))?;
    } else if std::fs::remove_dir_all(path).is_err() {
        for directory in WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
            let _ = std::fs::set_permissions(directory.path(), std::fs::Permissions::from_mode(0o700));
        }
        ignore_missing(fs_err::remove_dir_all(path))?;
    }
    Ok(())
}

/// Bytes on disk.
pub fn get_disk_usage(path: &Path) -> u64 {
    WalkDir::new(path)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok())
        .map(|file| file.blocks() * 512)
        .sum()
}

/// Every file at or below `path` with its length, smallest first.
pub fn list_files_by_size(path: &Path) -> Vec<(u64, PathBuf)> {
    let files =
        WalkDir::new(path).follow_root_links(false).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
    let mut sized_files: Vec<_> =
        files.map(|file| (file.metadata().map_or(0, |metadata| metadata.len()), file.into_path())).collect();
    sized_files.sort();
    sized_files
}

/// How long ago a file was written.
pub fn get_age(path: &Path) -> Option<std::time::Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// Updates the mtime of `path`, by which caches choose entries to evict.
pub fn mark_used(path: &Path) {
    let _ = std::fs::File::open(path).and_then(|file| file.set_modified(std::time::SystemTime::now()));
}

/// Whether any file at or below `path` was written after `time`.
pub fn has_changed_since(path: &Path, time: std::time::SystemTime) -> bool {
    list_changed_files(path, time).next().is_some()
}

/// The files at or below `path` that were written after `time`.
pub fn list_changed_files(path: &Path, time: std::time::SystemTime) -> impl Iterator<Item = PathBuf> + use<> {
    let files =
        WalkDir::new(path).follow_root_links(false).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
    files.filter_map(move |file| (file.metadata().ok()?.modified().ok()? > time).then(|| file.into_path()))
}

/// Lists the entries of `directory`, sorted by name; empty if it is missing.
pub fn list_children(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Renames `path` to `<its parent>/.earlier/<its name>.<n>`, and returns the new path.
pub fn move_to_archive(path: &Path) -> Result<PathBuf> {
    let archive = path.with_file_name(".earlier");
    fs_err::create_dir_all(&archive)?;
    let name = path.file_name().unwrap_or_default().display();
    let mut number = 1;
    while archive.join(format!("{name}.{number}")).exists() {
        number += 1;
    }
    let target = archive.join(format!("{name}.{number}"));
    fs_err::rename(path, &target)?;
    Ok(target)
}

/// Syncs `directory` to disk, so that a power failure cannot leave a cache entry that appears complete but has empty
/// files.
pub fn sync_directory(directory: &Path) -> Result<()> {
    let handle = std::fs::File::open(directory)?;
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(&handle)?;
    #[cfg(not(target_os = "linux"))]
    sync_each_entry(directory)?;
    // On macOS only this call empties the drive's own cache.
    Ok(handle.sync_all()?)
}

/// For systems without `syncfs`: sends each file and directory below `directory` to the drive. Returns their count.
#[cfg(any(test, not(target_os = "linux")))]
fn sync_each_entry(directory: &Path) -> Result<usize> {
    let entries = WalkDir::new(directory).into_iter().collect::<Result<Vec<_>, _>>()?;
    // Opening a link would follow it, and opening a FIFO would block.
    let syncable = entries.iter().filter(|entry| entry.file_type().is_file() || entry.file_type().is_dir());
    let paths = Vec::from_iter(syncable.map(|entry| entry.path()));
    paths.par_iter().try_for_each(|path| anyhow::Ok(rustix::fs::fsync(fs_err::File::open(path)?.file())?))?;
    Ok(paths.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syncs_every_entry_without_following_links() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("package")).unwrap();
        std::fs::write(directory.path().join("package/index.js"), "1").unwrap();
        std::os::unix::fs::symlink("missing", directory.path().join("link")).unwrap();
        assert_eq!(sync_each_entry(directory.path()).unwrap(), 3);
    }
}
