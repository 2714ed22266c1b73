//! The store that is a directory: specs in the user's files, everything else under `status/`.
//!
//! Several processes use it at once, and every write happens under one file lock. Each makes sure
//! that a record is up to date with the files before using it: by asking the controller's watch
//! where there is one, and by looking at the files itself where there is not.

mod cache;
mod change;
mod entry_poller;
mod file_watcher;
mod index;
mod listing;
mod record;
mod source;
mod sync_state;
mod watch;
mod watch_barrier;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_disk::{Home, Lock};
use execbro_resources::{Event, KINDS, Key, Kind, Object, Summary};
use parking_lot::Mutex;
use rayon::prelude::*;

pub use self::file_watcher::watch_file;
use self::index::Index;
use self::listing::{Row, State};
use self::record::Records;
pub use self::source::{SourceFile, list_resource_files};
use crate::{ApplyOutcome, ChangeFn, ChangeListener, Conflict, FileDiagnostic, Store, Update, Watch};

#[derive(Clone)]
pub struct DirectoryStore(Arc<Directory>);

struct Directory {
    home: Home,
    records: Records,
    /// Never held while waiting for the file lock.
    index: Mutex<Index>,
    /// Objects that could not be brought up to date, and why.
    sync_errors: Mutex<BTreeMap<Key, FileDiagnostic>>,
    /// Set while this process's watch keeps the records current.
    watched: AtomicBool,
    listener: Mutex<Option<Arc<ChangeListener>>>,
}

/// Returns each of `items` with its result. Uses threads only for 64 items or more.
fn map_in_parallel<T: Send, R: Send>(items: Vec<T>, transform: impl Fn(&T) -> R + Sync) -> Vec<(T, R)> {
    let with_result = |item| {
        let result = transform(&item);
        (item, result)
    };
    if items.len() < 64 {
        items.into_iter().map(with_result).collect()
    } else {
        items.into_par_iter().map(with_result).collect()
    }
}

impl DirectoryStore {
    pub fn new(home: Home) -> Self {
        Self(Arc::new(Directory {
            records: Records(home.clone()),
            index: Mutex::new(Index::new(home.clone())),
            home,
            sync_errors: Mutex::default(),
            watched: AtomicBool::new(false),
            listener: Mutex::default(),
        }))
    }
}

impl Directory {
    fn lock(&self) -> Result<Lock> {
        Ok(Lock::acquire(&self.home.lock("store"))?)
    }

    fn is_watched_locally(&self) -> bool {
        self.watched.load(Ordering::Acquire)
    }

    /// Whether a watch has brought the records up to date, for every object of this kind.
    fn is_current(&self, kind: &Kind) -> bool {
        self.is_watched_locally()
            || watch_barrier::wait_for_barrier(&self.home)
                .is_some_and(|response| response.pending_keys.iter().all(|key| key.kind != kind))
    }

    /// Ensures that the index, or a record, includes each file that defines one of `keys`.
    fn refresh_sources(&self, keys: &[Key]) {
        if self.is_watched_locally() {
            return;
        }
        if keys.iter().all(|key| key.kind.generated) {
            // Generated files are never moved.
            let get_generated_path =
                |key: &Key| self.home.generated().join(key.kind.plural).join(format!("{}.yaml", key.name));
            return keys.iter().for_each(|key| self.index.lock().refresh(&get_generated_path(key)));
        }
        let uncertain_keys = watch_barrier::wait_for_barrier(&self.home)
            .map(|response| [response.pending_keys, response.duplicate_keys].concat());
        if uncertain_keys.is_none_or(|uncertain_keys| keys.iter().any(|key| uncertain_keys.contains(key))) {
            self.index.lock().refresh_all();
        }
    }

    /// Syncs the records of `kind` with the index, which must be current.
    fn sync_records(&self, kind: &'static Kind) -> Vec<Row> {
        let rows = self.records.list_rows(kind);
        let stale_keys = self.find_stale_keys(kind, &rows);
        stale_keys.iter().for_each(|key| drop(self.sync_record(key, Duration::ZERO)));
        if stale_keys.is_empty() { rows } else { self.records.list_rows(kind) }
    }

    fn list_current_rows(&self, kind: &'static Kind) -> Vec<Row> {
        if self.is_current(kind) {
            return self.records.list_rows(kind);
        }
        self.index.lock().refresh_all();
        self.sync_records(kind)
    }

    fn collect_diagnostics(&self) -> Vec<FileDiagnostic> {
        let mut diagnostics = self.index.lock().collect_diagnostics();
        diagnostics.extend(self.sync_errors.lock().values().cloned());
        diagnostics.sort();
        diagnostics
    }

    fn notify_if_changed(&self, keys: Vec<Key>) {
        if !keys.is_empty() {
            self.notify_listener(keys);
        }
    }

    fn notify_listener(&self, keys: Vec<Key>) {
        let listener = self.listener.lock().clone();
        listener.into_iter().for_each(|listener| listener(keys.clone()));
    }
}

impl Store for DirectoryStore {
    fn get(&self, key: &Key) -> Result<Option<Object>> {
        if execbro_resources::validate_name(&key.name).is_err() {
            return Ok(None);
        }
        let mut record = self.0.records.read(key)?;
        if !self.0.is_watched_locally()
            && !record.as_ref().is_some_and(|record| self.0.matches_source_file(key, record))
        {
            self.0.refresh_sources(std::slice::from_ref(key));
            self.0.sync_record(key, Duration::ZERO);
            record = self.0.records.read(key)?;
        }
        Ok(record.and_then(|record| record.into_object(key)))
    }

    fn list(&self, kind: &'static Kind) -> Result<Vec<Object>> {
        if !self.0.is_current(kind) {
            self.0.index.lock().refresh_all();
            self.0.sync_records(kind);
        }
        // An unreadable record is reported by `list_diagnostics`, and must not hide the others.
        let read = |name: &String| {
            let key = Key { kind, name: name.clone() };
            self.0.records.read(&key).ok()??.into_object(&key)
        };
        Ok(map_in_parallel(self.0.records.list_names(kind), read)
            .into_iter()
            .filter_map(|(_, object)| object)
            .collect())
    }

    fn list_summaries(&self, kind: &'static Kind) -> Result<Vec<Summary>> {
        let summary = |row: Row| if let State::Exists(summary, _) = row.state { Some(summary) } else { None };
        Ok(self.0.list_current_rows(kind).into_iter().filter_map(summary).collect())
    }

    fn change_objects(&self, keys: &[Key], decide: &ChangeFn<'_>) -> Vec<Result<ApplyOutcome>> {
        self.0.apply_changes(keys, decide)
    }

    fn get_source_path(&self, key: &Key) -> Option<PathBuf> {
        Some(self.0.home.root().join(self.0.records.read(key).ok()??.source))
    }

    fn update(&self, key: &Key, update: Update) -> Result<()> {
        let lock = self.0.lock()?;
        let current = self.0.records.read(key)?.filter(|record| record.version.to_string() == update.expected_version);
        let mut record = current.filter(|record| !record.is_removed()).ok_or_else(|| Conflict(key.clone()))?;
        record.status = update.status;
        record.finalizers = update.finalizers;
        record.events.extend(update.events);
        let is_removed = record.is_removed();
        self.0.records.write(key, record)?;
        if is_removed {
            self.0.admit_object(key, &lock).with_context(|| format!("cannot admit the new {key}"))?;
        }
        drop(lock);
        self.0.notify_if_changed(vec![key.clone()]);
        Ok(())
    }

    fn list_events(&self, key: &Key) -> Result<Vec<Event>> {
        Ok(self.0.records.read(key)?.map_or_default(|record| record.events))
    }

    fn list_diagnostics(&self) -> Vec<FileDiagnostic> {
        if !self.0.is_watched_locally() {
            if let Some(response) = watch_barrier::wait_for_barrier(&self.0.home) {
                return response.diagnostics;
            }
            self.0.index.lock().refresh_all();
            KINDS.into_iter().for_each(|kind| drop(self.0.sync_records(kind)));
        }
        self.0.collect_diagnostics()
    }

    fn watch(&self, changes: ChangeListener) -> Result<Watch> {
        watch::start_watch(self.0.clone(), changes)
    }

    fn subscribe(&self, changes: ChangeListener) -> Result<Watch> {
        file_watcher::follow_records(&self.0.home, changes)
    }
}
