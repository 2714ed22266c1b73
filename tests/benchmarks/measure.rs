use std::time::Instant;

use crate::support::read_file;

pub fn measure_milliseconds(action: impl FnOnce()) -> f64 {
    let started_at = Instant::now();
    action();
    started_at.elapsed().as_secs_f64() * 1e3
}

pub fn compute_median(times: impl IntoIterator<Item = f64>) -> f64 {
    let mut times = Vec::from_iter(times);
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Returns the median of each measurement across `rounds`.
pub fn compute_medians<const COUNT: usize>(rounds: impl IntoIterator<Item = [f64; COUNT]>) -> [f64; COUNT] {
    let rounds = Vec::from_iter(rounds);
    std::array::from_fn(|index| compute_median(rounds.iter().map(|times| times[index])))
}

/// Reads the Linux memory counter `counter_name`, such as `VmRSS`, of `pid`.
pub fn read_memory_megabytes(pid: u32, counter_name: &str) -> Option<f64> {
    let status = read_file(format!("/proc/{pid}/status"));
    Some(status.split_once(&format!("{counter_name}:"))?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1e3)
}

pub fn print_timing(label: &str, time: f64, baseline: Option<f64>) {
    let ratio = baseline.map_or_default(|baseline| format!("{:>8.2}x", baseline / time));
    println!("{label:<60}{time:>10.1} ms{ratio}");
}

/// Returns the time that the threads of `pid` have spent on a CPU, on Linux.
pub fn read_cpu_milliseconds(pid: u32) -> f64 {
    let statistics = read_file(format!("/proc/{pid}/stat"));
    // The user and system times follow the command's name, in hundredths of a second.
    let fields = statistics.rsplit(')').next().unwrap().split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}
