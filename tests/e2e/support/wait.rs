//! Polling for a condition, with the last observed values in the failure message.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

/// A Task with a proof takes minutes on a slow machine that runs other tests too.
const TIMEOUT: Duration = Duration::from_mins(10);

thread_local! {
    /// The latest value from each source since the innermost [`wait_until`] began.
    static OBSERVATIONS: RefCell<Option<BTreeMap<String, String>>> = const { RefCell::new(None) };
}

/// Records what a test helper has read, for the message of a [`wait_until`] that times out.
pub fn record_observation(source: impl Display, value: impl Display) {
    OBSERVATIONS.with_borrow_mut(|observations| {
        if let Some(observations) = observations {
            observations.insert(format!("{source:.200}"), format!("{value:.4000}"));
        }
    });
}

/// Calls `poll` until it returns a value.
#[track_caller]
pub fn wait_until<T>(condition: &str, poll: impl FnMut() -> Option<T>) -> T {
    match poll_with_timeout(TIMEOUT, poll) {
        Ok(value) => value,
        Err(observed) => panic!("timed out after {TIMEOUT:?} waiting until {condition}. Last observed:\n{observed}"),
    }
}

/// On timeout, returns the last observed values, one per source.
pub fn poll_with_timeout<T>(timeout: Duration, mut poll: impl FnMut() -> Option<T>) -> Result<T, String> {
    let started_at = Instant::now();
    let outer_observations = OBSERVATIONS.replace(Some(BTreeMap::new()));
    let result = loop {
        let polled_at = Instant::now();
        let result = poll();
        if result.is_some() || started_at.elapsed() >= timeout {
            break result;
        }
        // An expensive poll, such as a process scan, must not starve the awaited work of CPU time.
        let cost_delay = (12 * polled_at.elapsed()).min(Duration::from_millis(500));
        let backoff_delay = (started_at.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(100));
        std::thread::sleep(cost_delay.max(backoff_delay));
    };
    let observations = OBSERVATIONS.replace(outer_observations).unwrap_or_default();
    result.ok_or_else(|| observations.iter().map(|(source, value)| format!("- {source}: {value}\n")).collect())
}
