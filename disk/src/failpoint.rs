//! Records side effects, so that the crash matrix can stop a process at each one. Without the `failpoints` feature,
//! which only tests enable, `record_side_effect` is a no-op.

#[cfg(not(feature = "failpoints"))]
#[inline]
pub fn record_side_effect(_effect: std::fmt::Arguments<'_>) {}

/// Appends the effect to `trace` in the directory `$EXECBRO_FAILPOINTS`. If line I (from 0) of that directory's
/// `stop-at` file is `N effect` and this is the effect's Nth time, links `stopped-I` to the pid and freezes the process.
#[cfg(feature = "failpoints")]
pub fn record_side_effect(effect: std::fmt::Arguments<'_>) {
    use std::io::Write;

    let Some(directory) = std::env::var_os("EXECBRO_FAILPOINTS").map(std::path::PathBuf::from) else { return };
    let effect = effect.to_string();
    if let Ok(mut trace) = std::fs::File::options().create(true).append(true).open(directory.join("trace")) {
        let _ = trace.write_all(format!("{effect}\n").as_bytes());
    }
    let read_file = |name: &str| std::fs::read_to_string(directory.join(name)).unwrap_or_default();
    // Compares with `>=`, because two processes may both append before either counts.
    let occurrence_count = read_file("trace").lines().filter(|line| *line == effect).count();
    let is_due = |stop_point: &str| {
        stop_point.split_once(' ').is_some_and(|(occurrence, name)| {
            name == effect && occurrence.parse().is_ok_and(|occurrence| occurrence_count >= occurrence)
        })
    };
    let pid = std::process::id().to_string();
    let try_claim_stop =
        |index: usize| std::os::unix::fs::symlink(&pid, directory.join(format!("stopped-{index}"))).is_ok();
    if read_file("stop-at").lines().enumerate().any(|(index, stop_point)| is_due(stop_point) && try_claim_stop(index)) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
    }
}
