//! The test's side of `execbro_disk::failpoint`. A point is `N effect`: the Nth time that an effect occurs in one Task.

use std::collections::HashMap;

use super::{TestEnvironment, read_file, write_file};

/// Some effects depend on timing, so a point is tried this often before it counts as never reached.
const MAX_ATTEMPTS: usize = 10;

impl TestEnvironment {
    pub fn enable_failpoints(&mut self) -> &mut Self {
        self.set_variable("EXECBRO_FAILPOINTS", self.root.join("marks/failpoints"))
    }

    /// Starts a new trace, in which the process that reaches one of `points` is stopped.
    pub fn set_crash_points(&self, points: &[&str]) {
        execbro_drivers::tree::remove(&self.marker_path("failpoints")).unwrap();
        write_file(&self.marker_path("failpoints/stop-at"), &points.join("\n"));
    }

    /// The pid of the process that has reached the point with this index.
    pub fn find_stopped_process(&self, index: usize) -> Option<u32> {
        self.marker_path(&format!("failpoints/stopped-{index}")).read_link().ok()?.to_str()?.parse().ok()
    }

    /// As [`Self::find_stopped_process`], and no process stops at that point afterwards.
    pub fn disarm_crash_point(&self, index: usize) -> Option<u32> {
        // This fails if a process has made the link first.
        let _ = std::os::unix::fs::symlink("disarmed", self.marker_path(&format!("failpoints/stopped-{index}")));
        self.find_stopped_process(index)
    }

    /// Every point in the current trace, in order.
    pub fn list_traced_points(&self) -> Vec<String> {
        let trace = read_file(self.marker_path("failpoints/trace"));
        let mut counts = HashMap::<&str, usize>::new();
        let number_effect = |effect| format!("{} {effect}", counts.entry(effect).and_modify(|n| *n += 1).or_insert(1));
        trace.lines().map(number_effect).collect()
    }
}

/// Returns the points that two uninterrupted Tasks both reach. `trace_task` runs one Task and returns its points.
pub fn discover_points(mut trace_task: impl FnMut() -> Vec<String>) -> Vec<String> {
    let first_trace = trace_task();
    trace_task().into_iter().filter(|point| first_trace.contains(point)).collect()
}

/// Repeats `crash_task`, which returns whether its Task reached `point`, until one does.
#[track_caller]
pub fn assert_point_is_reached(point: &str, mut crash_task: impl FnMut() -> bool) {
    assert!((0..MAX_ATTEMPTS).any(|_| crash_task()), "none of {MAX_ATTEMPTS} Tasks reached the point {point:?}");
}
