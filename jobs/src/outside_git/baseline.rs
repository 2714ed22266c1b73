//! The ignored files that a worktree had when it was prepared, by which the agent's changes to them are found.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use execbro_drivers::{compute_fingerprint, tree};
use serde::{Deserialize, Serialize};

/// Files are hashed smallest first up to this total. The rest are compared by modification time.
const MAX_HASHED_BYTES: u64 = 32 << 20;

/// The hash of each file, by its path relative to the worktree.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Baseline(BTreeMap<String, Option<String>>);

fn hash_file(path: &Path) -> Option<String> {
    // Reading a FIFO would block, and a link's target is compared by itself.
    path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
    std::fs::read(path).ok().map(|content| compute_fingerprint([content]))
}

impl Baseline {
    /// Records the files at or below `entries`, which are relative to `worktree`.
    pub fn record(worktree: &Path, entries: &[PathBuf]) -> Self {
        let mut files =
            Vec::from_iter(entries.iter().flat_map(|entry| tree::list_files_by_size(&worktree.join(entry))));
        files.sort();
        let mut total_bytes = 0;
        let hashes = files.iter().filter_map(|(byte_count, file)| {
            total_bytes += byte_count;
            let hash = (total_bytes <= MAX_HASHED_BYTES).then(|| hash_file(file)).flatten();
            Some((file.strip_prefix(worktree).ok()?.to_string_lossy().into_owned(), hash))
        });
        Self(hashes.collect())
    }

    /// Whether a recorded file is at or below `entry`.
    pub fn has_files_in(&self, entry: &Path) -> bool {
        self.0.keys().any(|file| Path::new(file).starts_with(entry))
    }

    /// Whether `file`, which is relative to `worktree`, is new or differs from its state at `recorded_at`.
    pub fn has_changed(&self, worktree: &Path, file: &Path, recorded_at: SystemTime) -> bool {
        match self.0.get(&*file.to_string_lossy()) {
            None => true,
            Some(None) => tree::has_changed_since(&worktree.join(file), recorded_at),
            Some(hash) => hash_file(&worktree.join(file)) != *hash,
        }
    }
}
