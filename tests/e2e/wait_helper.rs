//! The polling helper that every other test relies on for its failure messages.

use std::time::Duration;

use crate::support::{poll_with_timeout, record_observation};

#[test]
fn timeout_reports_last_value_per_source() {
    let result = poll_with_timeout(Duration::ZERO, || {
        record_observation("task/a", "Queued");
        record_observation("task/a", "Running");
        record_observation("processes", "none");
        None::<()>
    });
    assert_eq!(result, Err("- processes: none\n- task/a: Running\n".to_owned()));
}
