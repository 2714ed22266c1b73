//! What the controller keeps in memory about each Repo. None of it is persisted: a restarted controller syncs at once,
//! and may have another `PATH` and other privacy grants.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use execbro_drivers::diagnostic::Diagnostic;
use execbro_resources::Repo;
use parking_lot::Mutex;

/// When each Repo's last sync ended.
pub(crate) type SyncTimes = LatestResults<()>;
/// The diagnostics of each Repo's last preflight.
pub(crate) type PreflightResults = LatestResults<Vec<Diagnostic>>;

/// The result of each Repo's last run of one job, by uid. A result applies only to the generation that produced it.
#[derive(Default)]
pub(crate) struct LatestResults<T>(Mutex<HashMap<String, Entry<T>>>);

struct Entry<T> {
    generation: u64,
    recorded_at: Instant,
    result: T,
}

impl<T> LatestResults<T> {
    pub fn record_result(&self, repo: &Repo, result: T) {
        let entry = Entry { generation: repo.metadata.generation, recorded_at: Instant::now(), result };
        self.0.lock().insert(repo.metadata.uid.clone(), entry);
    }

    pub fn get_age(&self, repo: &Repo) -> Option<Duration> {
        self.map_entry(repo, |entry| entry.recorded_at.elapsed())
    }

    fn map_entry<U>(&self, repo: &Repo, select: impl FnOnce(&Entry<T>) -> U) -> Option<U> {
        self.0.lock().get(&repo.metadata.uid).filter(|entry| entry.generation == repo.metadata.generation).map(select)
    }
}

impl PreflightResults {
    /// Returns `None` until the current generation of `repo` has been inspected.
    pub fn get_diagnostics(&self, repo: &Repo) -> Option<Vec<Diagnostic>> {
        self.map_entry(repo, |entry| entry.result.clone())
    }
}
