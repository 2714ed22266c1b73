//! Copies of a plain folder's included and ignored files, which its snapshots omit and its agent edits in place.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_drivers::git::UnversionedDirectory;
use execbro_drivers::tree;

use super::leftovers::{is_tool_state, join_paths};
use crate::workspace::TaskWorkspace;

/// Reads both files in chunks, since an ignored file may exceed the memory.
fn has_same_content(first: &Path, second: &Path) -> Result<bool> {
    let mut first_reader = BufReader::with_capacity(1 << 20, fs_err::File::open(first)?);
    let mut second_reader = BufReader::with_capacity(1 << 20, fs_err::File::open(second)?);
    loop {
        let first_chunk = first_reader.fill_buf()?;
        let second_chunk = second_reader.fill_buf()?;
        let length = first_chunk.len().min(second_chunk.len());
        if length == 0 || first_chunk[..length] != second_chunk[..length] {
            return Ok(first_chunk.is_empty() && second_chunk.is_empty());
        }
        first_reader.consume(length);
        second_reader.consume(length);
    }
}

impl TaskWorkspace<'_> {
    fn get_backup_directory(&self) -> PathBuf {
        self.home.retained_files(self.task.name()).join(".backup")
    }

    /// Call it after a snapshot.
    pub fn back_up_unversioned_files(&self) -> Result<()> {
        let backup_directory = self.get_backup_directory();
        if backup_directory.exists() {
            return Ok(());
        }
        let mut files = UnversionedDirectory::new(&self.path, self.home)?.list_unversioned_files()?;
        files.retain(|file| !is_tool_state(file));
        let partial_directory = backup_directory.with_added_extension("partial");
        tree::remove(&partial_directory)?;
        for file in files {
            tree::copy(&self.path.join(&file), &partial_directory.join(&file)).with_context(|| {
                let hint = "free disk space, or move large ignored files out of the directory";
                // A full disk would also keep the failure from being recorded.
                let _ = tree::remove(&partial_directory);
                format!("cannot back up {} before the agent edits the directory; {hint}", file.display())
            })?;
        }
        if partial_directory.exists() {
            fs_err::rename(partial_directory, backup_directory)?;
        }
        Ok(())
    }

    /// Retains the backups of the files that have changed, and returns a warning that names those.
    pub fn prune_backup(&self) -> Result<Option<String>> {
        let backup_directory = self.get_backup_directory();
        let destination = self.get_kept_directory();
        let mut changed_files = Vec::new();
        for (_, backup) in tree::list_files_by_size(&backup_directory) {
            let file = backup.strip_prefix(&backup_directory)?;
            let current = self.path.join(file);
            if current.is_file() && has_same_content(&current, &backup).unwrap_or(false) {
                continue;
            }
            if destination.join(file).exists() {
                tree::move_to_archive(&destination.join(file))?;
            }
            tree::move_path(&backup, &destination.join(file))?;
            changed_files.push(file.to_owned());
        }
        tree::remove(&backup_directory)?;
        // It fails unless the directory is empty.
        let _ = std::fs::remove_dir(self.home.retained_files(self.task.name()));
        Ok((!changed_files.is_empty()).then(|| {
            let names = join_paths(&changed_files);
            format!(
                "The Task changed {names}, which its diff omits. The earlier content is kept in {}.",
                destination.display()
            )
        }))
    }
}
