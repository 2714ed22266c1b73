use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Keys waiting for a reconcile. Each key is queued at most once, at the earliest requested time, and is never dequeued
/// while its reconcile runs.
#[derive(Clone)]
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    due_times: HashMap<K, Instant>,
    /// The keys of `due_times` that are not running, earliest first.
    pending: BTreeSet<(Instant, K)>,
    running: HashSet<K>,
    /// In order of arrival, and as a set.
    backlog: (VecDeque<K>, HashSet<K>),
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = State {
            due_times: HashMap::new(),
            pending: BTreeSet::new(),
            running: HashSet::new(),
            backlog: Default::default(),
        };
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new() }))
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn schedule(&mut self, key: K, due_at: Instant) {
        if self.due_times.get(&key).is_some_and(|existing_due_at| *existing_due_at <= due_at) {
            return;
        }
        if let Some(replaced_due_at) = self.due_times.insert(key.clone(), due_at) {
            self.pending.remove(&(replaced_due_at, key.clone()));
        }
        if !self.running.contains(&key) {
            self.pending.insert((due_at, key));
        }
    }
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn add(&self, key: K) {
        self.add_after(key, Duration::ZERO);
    }

    /// For bulk keys: `key` is dequeued only while no other key is due.
    pub fn add_to_backlog(&self, key: K) {
        let mut state = self.0.state.lock();
        if state.backlog.1.insert(key.clone()) {
            state.backlog.0.push_back(key);
            self.0.changed.notify_one();
        }
    }

    pub fn add_after(&self, key: K, delay: Duration) {
        self.0.state.lock().schedule(key, Instant::now() + delay);
        self.0.changed.notify_one();
    }

    /// Waits for a key that is due. The caller owns the key until [`Queue::mark_done`]. Supports one consumer.
    pub(crate) async fn next(&self) -> K {
        loop {
            match self.take_due() {
                Ok(key) => return key,
                Err(Some(due_at)) => drop(tokio::time::timeout_at(due_at, self.0.changed.notified()).await),
                Err(None) => self.0.changed.notified().await,
            }
        }
    }

    fn take_due(&self) -> Result<K, Option<Instant>> {
        let mut state = self.0.state.lock();
        let now = Instant::now();
        while state.pending.first().is_none_or(|(due_at, _)| *due_at > now) {
            let Some(key) = state.backlog.0.pop_front() else {
                return Err(state.pending.first().map(|(due_at, _)| *due_at));
            };
            state.backlog.1.remove(&key);
            state.schedule(key, now);
        }
        let (_, key) = state.pending.pop_first().ok_or(None)?;
        state.due_times.remove(&key);
        state.running.insert(key.clone());
        Ok(key)
    }

    pub(crate) fn mark_done(&self, key: K) {
        let mut state = self.0.state.lock();
        state.running.remove(&key);
        if let Some(&due_at) = state.due_times.get(&key) {
            state.pending.insert((due_at, key));
            self.0.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    async fn next_key_with_timeout(queue: &Queue<char>) -> Option<char> {
        tokio::time::timeout(24 * HOUR, queue.next()).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn duplicate_key_runs_once_at_earliest_time() {
        let queue = Queue::default();
        let start = Instant::now();
        for hours in [3, 1, 2] {
            queue.add_after('a', hours * HOUR);
        }
        assert_eq!(queue.next().await, 'a');
        assert_eq!(start.elapsed(), HOUR);
        queue.mark_done('a');
        assert_eq!(next_key_with_timeout(&queue).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn backlog_is_fifo_with_lower_priority() {
        let queue = Queue::default();
        ['z', 'y', 'z'].into_iter().for_each(|key| queue.add_to_backlog(key));
        queue.add('a');
        for expected in [Some('a'), Some('z'), Some('y'), None] {
            assert_eq!(next_key_with_timeout(&queue).await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn running_key_is_requeued_after_completion() {
        let queue = Queue::default();
        queue.add('a');
        assert_eq!(queue.next().await, 'a');
        queue.add('a');
        queue.add('b');
        assert_eq!(queue.next().await, 'b');
        assert_eq!(next_key_with_timeout(&queue).await, None);
        queue.mark_done('a');
        assert_eq!(next_key_with_timeout(&queue).await, Some('a'));
    }
}
