//! Compares records with their files, and syncs them.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use execbro_disk::Lock;
use execbro_resources::{Key, Kind, Summary};

use super::Directory;
use super::index::SourceEntry;
use super::listing::{Row, State};
use super::record::{Lifecycle, Record};
use crate::FileDiagnostic;

pub(super) enum SyncState {
    Current,
    /// The updated record, and how long its file has been unchanged.
    Stale(Box<Record>, Duration),
    /// No file defines the object, and no error explains the absence.
    Absent(Box<Record>),
    /// No file defines the object, but the absence does not indicate a deletion.
    Retained(Option<FileDiagnostic>),
}

impl Directory {
    /// Refreshes the files that could define `key`, since the index may be slightly stale.
    pub(super) fn refresh_source_entries(&self, key: &Key, record: Option<&Record>) -> Vec<SourceEntry> {
        let mut index = self.index.lock();
        let last_source = record.map(|record| self.home.root().join(&record.source));
        let paths: HashSet<_> = index
            .get_source_entries(key)
            .iter()
            .map(|source_entry| source_entry.path.clone())
            .chain(last_source)
            .collect();
        paths.iter().for_each(|path| index.refresh(path));
        index.get_source_entries(key).to_vec()
    }

    fn is_source(&self, source_entry: &SourceEntry, source: &Path) -> bool {
        source_entry.path.strip_prefix(self.home.root()).is_ok_and(|path| path.as_os_str() == source)
    }

    /// Whether `record` matches its source file. Reads no other file.
    pub(super) fn matches_source_file(&self, key: &Key, record: &Record) -> bool {
        let matches_record = |single_source: &SourceEntry| {
            single_source.digest == record.digest() && self.is_source(single_source, &record.source)
        };
        record.lifecycle == Lifecycle::Present
            && matches!(self.refresh_source_entries(key, Some(record)).as_slice(), [only] if matches_record(only))
    }

    pub(super) fn get_sync_state(&self, key: &Key) -> Result<SyncState> {
        let record = self.records.read(key)?;
        if record.as_ref().is_some_and(|record| self.matches_source_file(key, record)) {
            return Ok(SyncState::Current);
        }
        let definition = match self.refresh_source_entries(key, record.as_ref()).as_slice() {
            [] => None,
            [single_source] => self
                .index
                .lock()
                .get_manifest(key, &single_source.path)
                .map(|manifest_with_age| (single_source.path.clone(), manifest_with_age)),
            _ => return Ok(SyncState::Current),
        };
        Ok(match (definition, record) {
            (Some((path, (manifest, unchanged_for))), record) => {
                let admitted = Record::admit(record.as_ref(), &manifest, path.strip_prefix(self.home.root())?);
                let is_current = record.as_ref() == Some(&admitted);
                if is_current { SyncState::Current } else { SyncState::Stale(admitted.into(), unchanged_for) }
            }
            (None, Some(record)) if record.lifecycle == Lifecycle::Present => self.classify_missing_source(key, record),
            _ => SyncState::Current,
        })
    }

    fn classify_missing_source(&self, key: &Key, record: Record) -> SyncState {
        let source = self.home.root().join(&record.source);
        // For a dangling link, the target's parent directory is checked.
        let target_path =
            source.read_link().map_or_else(|_| source.clone(), |target| source.with_file_name("").join(target));
        let directory = target_path.parent().unwrap_or(&target_path);
        if self.index.lock().find_file_error(&source).is_some() {
            return SyncState::Retained(None);
        }
        let Ok(canonical_directory) = directory.canonicalize() else {
            let message = format!("this folder is gone, so {key} is kept; `execbro delete {key}` removes it");
            return SyncState::Retained(Some(FileDiagnostic::new(directory, message)));
        };
        if canonical_directory.ancestors().any(is_git_busy) {
            SyncState::Retained(None)
        } else {
            SyncState::Absent(record.into())
        }
    }

    /// Brings the record up to date with the files.
    pub(super) fn admit_object(&self, key: &Key, _lock: &Lock) -> Result<()> {
        match self.get_sync_state(key)? {
            SyncState::Stale(record, _) => self.records.write(key, *record),
            _ => Ok(()),
        }
    }

    /// Admits file content that has been unchanged for `debounce_delay`, taking the lock only if needed. A failure
    /// affects only `key`, and is reported by `list_diagnostics`.
    pub(super) fn sync_record(&self, key: &Key, debounce_delay: Duration) -> SyncState {
        let outcome = self.get_sync_state(key).and_then(|sync_state| match sync_state {
            SyncState::Stale(_, age) if age >= debounce_delay => {
                let _lock = self.lock()?;
                // Checked again under the lock, because the file may have changed again.
                match self.get_sync_state(key)? {
                    SyncState::Stale(record, age) if age >= debounce_delay => {
                        self.records.write(key, *record).map(|()| SyncState::Current)
                    }
                    other => Ok(other),
                }
            }
            other => Ok(other),
        });
        let sync_state = outcome.unwrap_or_else(|error| {
            SyncState::Retained(Some(FileDiagnostic::new(
                self.records.path(key),
                format!("{key} is on hold: {error:#}"),
            )))
        });
        match &sync_state {
            SyncState::Retained(Some(diagnostic)) => self.sync_errors.lock().insert(key.clone(), diagnostic.clone()),
            _ => self.sync_errors.lock().remove(key),
        };
        sync_state
    }

    /// Returns the keys on which `rows` and the index differ, in file order.
    pub(super) fn find_stale_keys(&self, kind: &'static Kind, rows: &[Row]) -> Vec<Key> {
        let index = self.index.lock();
        let is_in_sync = |key: &Key, summary: &Summary, source: &Path| matches!(index.get_source_entries(key), [only] if only.digest == summary.digest && self.is_source(only, source));
        let differing = rows.iter().filter_map(|row| {
            let key = Key { kind, name: row.name.clone() };
            let differs = match &row.state {
                State::Exists(summary, source) => !is_in_sync(&key, summary, source),
                State::Tombstone => !index.get_source_entries(&key).is_empty(),
                State::Unreadable => true,
            };
            differs.then_some(key)
        });
        let is_new = |key: &&Key| key.kind == kind && rows.binary_search_by(|row| row.name.cmp(&key.name)).is_err();
        let mut keys: Vec<Key> = differing.chain(index.sources_by_key().keys().filter(is_new).cloned()).collect();
        index.sort_keys(&mut keys);
        keys
    }
}

/// Whether `directory` is a checkout or linked worktree whose files git is changing.
fn is_git_busy(directory: &Path) -> bool {
    let link = std::fs::read_to_string(directory.join(".git")).unwrap_or_default();
    let git_dir = directory.join(link.strip_prefix("gitdir: ").map_or(".git", str::trim_end));
    ["index.lock", "rebase-merge", "rebase-apply"].iter().any(|marker| git_dir.join(marker).exists())
}
