//! What the pollers keep in memory. After a restart, every poll is due.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use execbro_controller::compute_retry_delay;
use execbro_jobs::PullRequestObservation;
use execbro_resources::{Digest, Key};
use parking_lot::Mutex;

/// The owner of the runs that poll pull requests.
pub(crate) const PULL_REQUEST_RUN_OWNER: &str = "pull-requests";
const MAX_BACKOFF: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PollError {
    /// A later poll may succeed. `retry_after` is what the server asked for.
    Outage { message: String, retry_after: Option<Duration> },
    /// A user has to act.
    Failed(String),
}

#[derive(Debug, Clone, Copy)]
struct LastPoll {
    /// Covers the inputs whose change makes the next poll due at once.
    trigger: Digest,
    finished_at: Instant,
    failure_count: u32,
    retry_after: Duration,
}

impl LastPoll {
    fn compute_delay(&self, interval: Duration) -> Duration {
        compute_retry_delay(self.failure_count, interval, MAX_BACKOFF.max(interval)).max(self.retry_after)
    }
}

#[derive(Default)]
pub(crate) struct PollState {
    /// By poll id.
    last_polls: Mutex<HashMap<String, LastPoll>>,
    /// The results that each PullRequest's reconciler has yet to apply, by name.
    pub observations: Mutex<HashMap<String, Result<PullRequestObservation, PollError>>>,
    /// The `envFile` of each TaskSource in the fleet, which confined agents on this host must not read.
    pub cluster_env_files: Mutex<HashSet<std::path::PathBuf>>,
    /// The objects for which a controller that was started on demand keeps running.
    busy_keys: Mutex<HashSet<Key>>,
}

impl PollState {
    /// Returns the time until the poll `id` is due.
    pub fn get_remaining_delay(&self, id: &str, trigger: Digest, interval: Duration) -> Duration {
        let last_poll = self.last_polls.lock().get(id).copied().filter(|last_poll| last_poll.trigger == trigger);
        last_poll.map_or_default(|last_poll| {
            last_poll.compute_delay(interval).saturating_sub(last_poll.finished_at.elapsed())
        })
    }

    pub fn record_start(&self, id: &str, trigger: Digest) {
        let mut last_polls = self.last_polls.lock();
        let failure_count = last_polls.get(id).map_or(0, |last_poll| last_poll.failure_count);
        let last_poll = LastPoll { trigger, finished_at: Instant::now(), failure_count, retry_after: Duration::ZERO };
        last_polls.insert(id.to_owned(), last_poll);
    }

    pub fn record_finish(&self, id: &str, error: Option<&PollError>) {
        if let Some(last_poll) = self.last_polls.lock().get_mut(id) {
            last_poll.finished_at = Instant::now();
            last_poll.failure_count = error.map_or(0, |_| last_poll.failure_count + 1);
            if let Some(PollError::Outage { retry_after: Some(retry_after), .. }) = error {
                last_poll.retry_after = *retry_after;
            }
        }
    }

    /// Makes the poll `id` due.
    pub fn remove_poll(&self, id: &str) {
        self.last_polls.lock().remove(id);
    }

    pub fn set_busy(&self, key: &Key, is_busy: bool) {
        let mut busy_keys = self.busy_keys.lock();
        let _ = if is_busy { busy_keys.insert(key.clone()) } else { busy_keys.remove(key) };
    }

    pub fn is_idle(&self) -> bool {
        self.busy_keys.lock().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_grows_with_failures_and_respects_retry_after() {
        let polls = PollState::default();
        let trigger = Digest::default();
        let get_minutes =
            |trigger| (polls.get_remaining_delay("a", trigger, Duration::from_mins(1)).as_secs_f64() / 60.0).round();
        assert_eq!(get_minutes(trigger), 0.0);
        let failure = PollError::Failed(String::new());
        let rate_limit = PollError::Outage { message: String::new(), retry_after: Some(Duration::from_mins(45)) };
        let errors = [None, Some(&failure), Some(&failure), Some(&rate_limit), Some(&failure), Some(&failure), None];
        let minutes = errors.map(|error| {
            polls.record_start("a", trigger);
            polls.record_finish("a", error);
            get_minutes(trigger)
        });
        assert_eq!(minutes, [1.0, 1.0, 2.0, 45.0, 8.0, 10.0, 1.0]);
        assert_eq!(get_minutes(Digest::from_content(&"other")), 0.0);
    }
}
