//! Turns file events, and a timer in case some are lost, into changed keys.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_disk::{Home, Lock};
use execbro_resources::{KINDS, Key};
use jiff::Timestamp;

use super::Directory;
use super::file_watcher::FileWatcher;
use super::listing::State;
use super::record::Lifecycle;
use super::sync_state::SyncState;
use super::watch_barrier::{self, BarrierResponse};
use crate::{ChangeListener, FileDiagnostic, Watch};

const RELIST_INTERVAL: Duration = Duration::from_secs(30);
/// A partly written file can be valid, so a file must be unchanged for this long.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(100);
/// How long an object may be missing, as during a save or a move, before it counts as deleted.
const DELETION_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// After syncing keys for this long, the watch reads new events before it syncs the rest.
const SYNC_TIME_SLICE: Duration = Duration::from_millis(100);

enum Message {
    Event(notify::Result<notify::Event>),
    Stop,
}

struct StopOnDrop(Sender<Message>, Option<std::thread::JoinHandle<()>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Stop);
        self.1.take().map(std::thread::JoinHandle::join);
    }
}

struct WatchLoop {
    directory: Arc<Directory>,
    file_watcher: FileWatcher,
    /// A new directory is watched after a delay, so each is rescanned once, at this time.
    new_directories: BTreeMap<PathBuf, Instant>,
    /// Keys whose files are being debounced, or that wait for the next time slice, with their deadlines.
    debounce_deadlines: BTreeMap<Key, Instant>,
    /// Keys that were synced in earlier time slices. They are announced together with the rest, so that the Tasks of
    /// one file are scheduled by their priorities.
    unannounced_keys: Vec<Key>,
    absent_since: BTreeMap<Key, Instant>,
    retained_keys: BTreeSet<Key>,
    /// Each diagnostic with the time to log it, or `None` once logged. A partly written file's diagnostic clears before
    /// then.
    diagnostics: BTreeMap<FileDiagnostic, Option<Instant>>,
    /// Each barrier file with its response deadline, which applies even if keys are still being debounced.
    pending_barriers: BTreeMap<PathBuf, Instant>,
    /// Signals to commands that barriers are served. Without the lock they scan the files themselves.
    watch_lock: Option<Lock>,
}

fn relist_marker_path(home: &Home) -> PathBuf {
    home.generated().join(".relist")
}

/// Notifies a watch in another process of a change that modifies no resource file.
pub(super) fn request_relist(home: &Home) -> Result<()> {
    Ok(fs_err::write(relist_marker_path(home), "\n")?)
}

pub(super) fn start_watch(directory: Arc<Directory>, changes: ChangeListener) -> Result<Watch> {
    let (sender, messages) = channel();
    let events = sender.clone();
    let file_watcher = FileWatcher::new(&directory.home, move |event| drop(events.send(Message::Event(event))))?;
    *directory.listener.lock() = Some(Arc::new(changes));
    directory.watched.store(true, Ordering::Release);
    let (debounce_deadlines, absent_since, retained_keys, diagnostics, pending_barriers, watch_lock, new_directories) =
        Default::default();
    let mut state = WatchLoop {
        directory,
        file_watcher,
        debounce_deadlines,
        unannounced_keys: Vec::new(),
        absent_since,
        retained_keys,
        diagnostics,
        pending_barriers,
        watch_lock,
        new_directories,
    };
    state.run_initial_sync();
    let thread = std::thread::Builder::new().name("watch".into()).spawn(move || state.run(&messages))?;
    Ok(Box::new(StopOnDrop(sender, Some(thread))))
}

impl WatchLoop {
    fn run_initial_sync(&mut self) {
        let directory = self.directory.clone();
        watch_barrier::remove_stale_barriers(&directory.home);
        self.refresh_index(&HashSet::new(), true);
        directory.index.lock().take_changed_keys();
        let mut active_keys = Vec::new();
        for kind in KINDS {
            if !kind.generated && directory.home.schema(kind.singular).exists() {
                let _ = directory.write_schema(kind);
            }
            let rows = directory.records.list_rows(kind);
            let stale_keys = directory.find_stale_keys(kind, &rows);
            stale_keys.iter().for_each(|key| self.sync_key(key, Duration::ZERO));
            let is_active = |state: &State| matches!(state, State::Exists(summary, _) if !summary.is_quiescent);
            active_keys
                .extend(rows.into_iter().filter(|row| is_active(&row.state)).map(|row| Key { kind, name: row.name }));
            active_keys.extend(stale_keys);
        }
        directory.notify_if_changed(active_keys);
        self.finish_iteration();
    }

    fn run(mut self, messages: &Receiver<Message>) {
        let mut next_relist = Instant::now() + RELIST_INTERVAL;
        loop {
            let deadlines = self
                .debounce_deadlines
                .values()
                .chain(self.pending_barriers.values())
                .chain(self.new_directories.values())
                .copied();
            let deadlines = deadlines.chain(self.diagnostics.values().flatten().copied());
            let wake_at = deadlines
                .chain(self.absent_since.values().map(|since| *since + DELETION_GRACE_PERIOD))
                .fold(next_relist, Instant::min);
            let first = match messages.recv_timeout(wake_at.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Disconnected) => break,
                received => received.ok(),
            };
            let mut paths = HashSet::new();
            let mut relist = Instant::now() >= next_relist;
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Event(Ok(event)) if !event.need_rescan() => paths.extend(event.paths),
                    Message::Event(_) => relist = true,
                    Message::Stop => return self.stop(),
                }
            }
            if self.handle_events(&paths, relist) {
                next_relist = Instant::now() + RELIST_INTERVAL;
            }
        }
    }

    fn stop(&self) {
        self.directory.watched.store(false, Ordering::Release);
        *self.directory.listener.lock() = None;
    }

    /// Returns whether a relist was performed.
    fn handle_events(&mut self, events: &HashSet<PathBuf>, relist: bool) -> bool {
        let directory = self.directory.clone();
        let now = Instant::now();
        let mut paths = self.file_watcher.resolve_resource_paths(events);
        if self.file_watcher.includes_root(&paths) {
            self.file_watcher.renew_watches();
        }
        let new_barriers =
            events.iter().filter(|path| watch_barrier::is_barrier_file(path) && watch_barrier::is_pending(path));
        self.pending_barriers.extend(new_barriers.map(|path| (path.clone(), now + 2 * DEBOUNCE_DELAY)));
        let relist = relist || events.contains(&relist_marker_path(&directory.home));
        self.new_directories
            .extend(paths.iter().filter(|path| path.is_dir()).map(|path| (path.clone(), now + DEBOUNCE_DELAY / 2)));
        paths.extend(self.new_directories.extract_if(.., |_, deadline| *deadline <= now).map(|(path, _)| path));

        let overdue = self.absent_since.iter().filter(|(_, since)| since.elapsed() >= DELETION_GRACE_PERIOD);
        let mut keys: Vec<Key> = overdue.map(|(key, _)| key.clone()).collect();
        // The event for a move may have been lost, so scan every file before treating an object as deleted.
        let needs_full_scan = relist || !keys.is_empty();
        if needs_full_scan || !paths.is_empty() {
            self.refresh_index(&paths, needs_full_scan);
            keys.extend(self.retained_keys.iter().cloned());
        }
        let mut debounced_keys: Vec<Key> =
            self.debounce_deadlines.extract_if(.., |_, deadline| *deadline <= now).map(|(key, _)| key).collect();
        directory.index.lock().sort_keys(&mut debounced_keys);
        keys.extend(debounced_keys);
        keys.extend(directory.index.lock().take_changed_keys());
        let mut seen_keys = HashSet::new();
        keys.retain(|key| seen_keys.insert(key.clone()));
        self.sync_time_slice(keys);
        self.finish_iteration();
        if relist {
            directory.notify_listener(Vec::new());
        }
        relist
    }

    /// Syncs `keys` in order for `SYNC_TIME_SLICE`, and defers the rest. Generated kinds go first, so that a Request
    /// does not wait for a file with thousands of Tasks.
    fn sync_time_slice(&mut self, mut keys: Vec<Key>) {
        keys.sort_by_key(|key| !key.kind.generated);
        let started_at = Instant::now();
        let mut is_complete = true;
        for key in keys {
            let elapsed = started_at.elapsed();
            is_complete = elapsed < SYNC_TIME_SLICE;
            if is_complete {
                // A file's age counts as of `started_at`, so that its later objects are not admitted before the first.
                self.sync_key(&key, DEBOUNCE_DELAY + elapsed);
                self.unannounced_keys.push(key);
            } else {
                self.debounce_deadlines.insert(key, started_at);
            }
        }
        let keys = self.unannounced_keys.extract_if(.., |key| is_complete || key.kind.generated).collect();
        self.directory.notify_if_changed(keys);
    }

    fn refresh_index(&mut self, changed: &HashSet<PathBuf>, full_scan: bool) {
        // A command changes the file and then the record, under the lock. Let it finish.
        drop(self.directory.lock());
        let mut index = self.directory.index.lock();
        index.refresh_changed(changed);
        if full_scan {
            index.refresh_all();
        }
        while self.file_watcher.update_links(&index.links) {
            index.refresh_all();
        }
        let lock = || Lock::acquire(&watch_barrier::watch_lock_path(&self.directory.home)).ok();
        self.watch_lock = self.file_watcher.is_complete.then(|| self.watch_lock.take().or_else(lock)).flatten();
    }

    fn sync_key(&mut self, key: &Key, debounce_delay: Duration) {
        let absent_since = self.absent_since.remove(key).unwrap_or_else(Instant::now);
        self.retained_keys.remove(key);
        self.debounce_deadlines.remove(key);
        match self.directory.sync_record(key, debounce_delay) {
            SyncState::Current => {}
            SyncState::Stale(_, age) => {
                self.debounce_deadlines.insert(key.clone(), Instant::now() + DEBOUNCE_DELAY.saturating_sub(age));
            }
            SyncState::Retained(_) => drop(self.retained_keys.insert(key.clone())),
            SyncState::Absent(_) if absent_since.elapsed() >= DELETION_GRACE_PERIOD => {
                if let Err(error) = self.mark_source_removed(key) {
                    tracing::warn!("cannot delete {key}: {error:#}");
                    self.retained_keys.insert(key.clone());
                }
            }
            SyncState::Absent(_) => drop(self.absent_since.insert(key.clone(), absent_since)),
        }
    }

    /// Logs new diagnostics, and responds to the barriers that are due.
    fn finish_iteration(&mut self) {
        let is_stable = self.debounce_deadlines.is_empty() && self.new_directories.is_empty();
        let now = Instant::now();
        let previous_diagnostics = std::mem::take(&mut self.diagnostics);
        for diagnostic in self.directory.collect_diagnostics() {
            let mut log_at = previous_diagnostics.get(&diagnostic).copied().unwrap_or(Some(now + DEBOUNCE_DELAY));
            if log_at.take_if(|deadline| *deadline <= now).is_some() {
                tracing::warn!("{diagnostic}");
            }
            self.diagnostics.insert(diagnostic, log_at);
        }
        for (path, _) in self.pending_barriers.extract_if(.., |_, by| is_stable || *by <= now) {
            let pending_keys = self.debounce_deadlines.keys().cloned().collect();
            let duplicate_keys = self.directory.index.lock().list_duplicate_keys();
            watch_barrier::write_response(
                &path,
                &BarrierResponse {
                    diagnostics: self.diagnostics.keys().cloned().collect(),
                    pending_keys,
                    duplicate_keys,
                },
            );
        }
        if is_stable {
            self.directory.index.lock().clear_parsed_cache();
        }
    }

    fn mark_source_removed(&self, key: &Key) -> Result<()> {
        let _lock = self.directory.lock()?;
        match self.directory.get_sync_state(key)? {
            SyncState::Absent(record) => {
                self.directory.records.write(key, record.with_lifecycle(Lifecycle::SourceRemoved(Timestamp::now())))
            }
            _ => Ok(()),
        }
    }
}
