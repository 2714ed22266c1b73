//! The state shared by all reconcilers, and the mapping from changes to reconcile keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use execbro_controller::{Queue, Store};
use execbro_disk::Home;
use execbro_drivers::runs::Runs;
use execbro_resources::{Config, DeviceSlotSpec, Key, RepoSpec};
use parking_lot::Mutex;

use crate::ReconcileKey;
use crate::ledger::AllocatorState;
use crate::object_cache::ObjectCache;
use crate::poll_state::PollState;
use crate::repo_state::{PreflightResults, SyncTimes};
use crate::repository_reader::RepositoryReader;

pub struct ReconcileContext {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) home: Home,
    /// The execbro binary, which also runs supervisors and jobs.
    pub(crate) exe: PathBuf,
    pub(crate) runs: Runs,
    pub(crate) queue: Queue<ReconcileKey>,
    pub(crate) cache: Mutex<ObjectCache>,
    pub(crate) allocator: AllocatorState,
    pub(crate) last_syncs: SyncTimes,
    pub(crate) preflights: PreflightResults,
    pub(crate) repository_reader: RepositoryReader,
    pub(crate) polls: PollState,
    config: Mutex<Config>,
}

impl execbro_jobs::SpawnContext for ReconcileContext {
    fn get_executable(&self) -> &Path {
        &self.exe
    }

    fn get_home(&self) -> &Home {
        &self.home
    }
}

impl ReconcileContext {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        (home, runs): (Home, PathBuf),
        exe: PathBuf,
        queue: Queue<ReconcileKey>,
        config: Config,
    ) -> Self {
        Self {
            runs: Runs::new(runs, exe.clone()),
            config: Mutex::new(config),
            cache: Mutex::default(),
            allocator: AllocatorState::default(),
            last_syncs: SyncTimes::default(),
            preflights: PreflightResults::default(),
            repository_reader: RepositoryReader::default(),
            polls: PollState::default(),
            store,
            home,
            exe,
            queue,
        }
    }

    pub(crate) fn config(&self) -> Config {
        self.config.lock().clone()
    }

    pub(crate) fn reload_settings(&self) {
        *self.config.lock() = execbro_jobs::load_config(&self.home);
        let slots: Vec<ReconcileKey> =
            self.cache.lock().slots.keys().map(|name| ReconcileKey::for_object::<DeviceSlotSpec>(name)).collect();
        slots
            .into_iter()
            .chain([ReconcileKey::Allocator, ReconcileKey::Housekeeping])
            .for_each(|reconcile_key| self.queue.add(reconcile_key));
    }

    pub(crate) fn handle_changes(&self, keys: &[Key]) {
        // Held across the reads, so that an older copy of an object never replaces a newer one.
        let mut cache = self.cache.lock();
        let mut keys_to_enqueue = Vec::new();
        if keys.is_empty() {
            keys_to_enqueue.extend(
                cache
                    .repos
                    .keys()
                    .map(|name| ReconcileKey::for_object::<RepoSpec>(name))
                    .chain([ReconcileKey::Housekeeping]),
            );
        }
        for key in keys {
            match cache.refresh_object(key, &*self.store) {
                Ok(reconcile_key) => keys_to_enqueue.extend(reconcile_key),
                Err(_) => keys_to_enqueue.push(ReconcileKey::Object(key.clone())),
            }
        }
        let (mut waiting, urgent): (Vec<ReconcileKey>, Vec<ReconcileKey>) =
            keys_to_enqueue.into_iter().partition(|reconcile_key| cache.is_waiting(reconcile_key));
        // Oldest first, since no later Task starts until the head of the queue is reconciled.
        waiting.sort_by_key(|reconcile_key| {
            if let ReconcileKey::Object(key) = reconcile_key {
                cache.tasks.get(&key.name).map(|task| task.created)
            } else {
                None
            }
        });
        drop(cache);
        urgent.into_iter().for_each(|reconcile_key| self.queue.add(reconcile_key));
        waiting.into_iter().for_each(|reconcile_key| self.queue.add_to_backlog(reconcile_key));
    }
}
