//! The base commit's evidence, shared among Tasks. An entry is a directory that appears atomically.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use execbro_drivers::tree;

/// A backend's data changes, and so does what the app shows of it.
const MAX_ENTRY_AGE: Duration = Duration::from_hours(24);
const MAX_CACHE_BYTES: u64 = 256 << 20;
const PARTIAL_PREFIX: &str = ".partial";

pub(crate) struct EvidenceCache<'a>(pub &'a Path);

impl EvidenceCache<'_> {
    /// `None` if the entry with `key` is missing, expired or unreadable.
    pub fn load<T>(&self, key: &str, read: impl FnOnce(&Path) -> Result<T>) -> Option<T> {
        let directory = self.0.join(key);
        tree::get_age(&directory).filter(|age| *age < MAX_ENTRY_AGE).and_then(|_| read(&directory).ok())
    }

    /// Replaces the entry with `key`. A failure only costs a later base run, so it is logged.
    pub fn store(&self, key: &str, write: impl FnOnce(&Path) -> Result<()>) {
        let store_entry = || {
            fs_err::create_dir_all(self.0)?;
            let partial_directory = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempdir_in(self.0)?;
            write(partial_directory.path())?;
            tree::remove(&self.0.join(key))?;
            fs_err::rename(partial_directory.path(), self.0.join(key))?;
            self.evict_entries(MAX_CACHE_BYTES)
        };
        if let Err(error) = store_entry() {
            eprintln!("warning: the base commit's evidence is not cached: {error:#}");
        }
    }

    /// Removes the expired entries, and the oldest of those that exceed `capacity_bytes`.
    fn evict_entries(&self, capacity_bytes: u64) -> Result<()> {
        let with_age = |entry: PathBuf| (tree::get_age(&entry).unwrap_or_default(), entry);
        let mut entries = Vec::from_iter(tree::list_children(self.0).into_iter().map(with_age));
        entries.sort();
        let mut used_bytes = 0;
        for (age, entry) in entries {
            used_bytes += tree::get_disk_usage(&entry);
            if age >= MAX_ENTRY_AGE || used_bytes > capacity_bytes {
                tree::remove(&entry)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn evidence_cache_is_bounded_in_age_and_size() {
        let directory = tempfile::tempdir().unwrap();
        let cache = EvidenceCache(directory.path());
        for (key, age_hours) in [("new", 0), ("older", 1), ("oldest", 2), ("expired", 25)] {
            cache.store(key, |entry| Ok(std::fs::write(entry.join("data"), vec![1; 100_000])?));
            let modified_at = SystemTime::now() - Duration::from_hours(age_hours);
            std::fs::File::open(directory.path().join(key)).unwrap().set_modified(modified_at).unwrap();
        }
        cache.store("failed", |_| anyhow::bail!("the disk is full"));
        let list_loadable_keys = || {
            let can_load = |key: &&str| cache.load(key, |entry| Ok(std::fs::read(entry.join("data"))?)).is_some();
            Vec::from_iter(["new", "older", "oldest", "expired", "failed"].into_iter().filter(can_load))
        };
        assert_eq!(list_loadable_keys(), ["new", "older", "oldest"]);
        cache.evict_entries(250_000).unwrap();
        assert_eq!(list_loadable_keys(), ["new", "older"]);
        assert_eq!(tree::list_children(directory.path()).len(), 2);
    }
}
