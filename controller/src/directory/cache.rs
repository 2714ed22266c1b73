//! Caches values derived from files, across processes. An entry is valid only while its file's `FileMetadataKey` is
//! unchanged, so a stale entry is never used.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use execbro_disk::{Durability, write_atomic};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Fewer new entries than this are cheaper to recompute than to save.
pub(super) const MIN_ENTRIES_TO_SAVE: usize = 32;

/// Changes whenever the file does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMetadataKey {
    inode: u64,
    #[serde(rename = "bytes")]
    size_bytes: u64,
    #[serde(rename = "changed")]
    ctime: (i64, i64),
}

impl FileMetadataKey {
    /// Returns the default value if `path` does not exist.
    pub(super) fn from_path(path: &Path) -> Self {
        path.metadata().map_or_default(|metadata| Self::from(&metadata))
    }

    /// A second write within one tick of the file system's clock can leave the key unchanged, so the key is cached only
    /// if the file was older than that at `read_at`.
    pub(super) fn is_stable_at(self, read_at: Timestamp) -> bool {
        self.ctime.0 < read_at.as_second() - 1
    }

    pub(super) fn size_bytes(self) -> u64 {
        self.size_bytes
    }
}

impl From<&std::fs::Metadata> for FileMetadataKey {
    fn from(metadata: &std::fs::Metadata) -> Self {
        Self { inode: metadata.ino(), size_bytes: metadata.len(), ctime: (metadata.ctime(), metadata.ctime_nsec()) }
    }
}

/// Another build may read the same files differently.
fn get_executable_key() -> FileMetadataKey {
    std::env::current_exe().map_or_default(|exe| FileMetadataKey::from_path(&exe))
}

pub(super) fn load_entries<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let entries = postcard::take_from_bytes::<FileMetadataKey>(&bytes)
        .ok()
        .filter(|(writer_key, _)| *writer_key == get_executable_key());
    entries.and_then(|(_, entries)| postcard::from_bytes(entries).ok()).unwrap_or_default()
}

pub(super) fn save_entries<T: Serialize>(path: &Path, entries: &[T]) {
    if let Ok(bytes) = postcard::to_stdvec(&(get_executable_key(), entries)) {
        let _ = write_atomic(path, &bytes, Durability::Unsynced);
    }
}
