//! Retry delays. This is the only module that uses the `backoff` crate, which is unmaintained.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

/// Enough to take any `initial_delay` to any `max_delay`.
const MAX_DOUBLING_COUNT: u32 = 32;

/// Returns the delay after `failure_count` consecutive failures: `initial_delay`, doubled up to `max_delay`.
pub fn compute_retry_delay(failure_count: u32, initial_delay: Duration, max_delay: Duration) -> Duration {
    let mut delays = ExponentialBackoffBuilder::new()
        .with_initial_interval(initial_delay)
        .with_max_interval(max_delay)
        .with_multiplier(2.0)
        // Decisions are pure functions, so a delay has no jitter.
        .with_randomization_factor(0.0)
        .with_max_elapsed_time(None)
        .build();
    (0..failure_count.clamp(1, MAX_DOUBLING_COUNT)).filter_map(|_| delays.next_backoff()).last().unwrap_or(max_delay)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_doubles_up_to_maximum() {
        let get_seconds =
            |count| compute_retry_delay(count, Duration::from_secs(1), Duration::from_secs(300)).as_secs();
        assert_eq!([0, 1, 2, 3, 9, 10, u32::MAX].map(get_seconds), [1, 1, 2, 4, 256, 300, 300]);
    }
}
