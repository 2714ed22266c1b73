//! The time from `provision` to a running iOS app, with cold caches, against its slowest single step. The simulator and
//! the compiler are fakes with fixed durations; everything else is real.

use std::time::{Duration, Instant};

use crate::support::{IPHONE, TestEnvironment, wait_until};
use serde_json::json;

const BOOT_DURATION: Duration = Duration::from_secs(45);
const COMPILE_DURATION: Duration = Duration::from_secs(120);

pub fn bench_provision() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    hardware.lock_state().boot_time = BOOT_DURATION;
    hardware.lock_state().build_time = COMPILE_DURATION;
    env.create_example_repo(json!({}));
    env.enable_recordings();
    env.apply_resource("DeviceSlot", "iphone", json!({"platform": "ios", "deviceId": IPHONE}));
    env.start_controller();
    let print_duration = |label: &str, time: Duration| println!("{label:<52}{:>9.1} s", time.as_secs_f64());

    env.apply_task("cold", "reach cold; execbro provision; reach cold-up", json!({}));
    env.wait_for_marker("cold");
    let requested_at = Instant::now();
    env.wait_for_reason("cold", "BuildingApp");
    let build_started_at = Instant::now();
    wait_until("the build is over", || (env.get_status("cold").reason.as_str() != "BuildingApp").then_some(()));
    let build = build_started_at.elapsed();
    env.wait_for_marker("cold-up");
    let total = requested_at.elapsed();
    print_duration("boot (set)", BOOT_DURATION);
    print_duration("compile (set)", COMPILE_DURATION);
    print_duration("the whole build: copy, prebuild and compile", build);
    print_duration("provision, nothing booted or built", total);
    println!("{:<52}{:>9.1} %", "over the whole build", (total.div_duration_f64(build) - 1.0) * 100.0);
    env.wait_for_success("cold");

    env.apply_task("warm", "reach warm; execbro provision; reach warm-up", json!({}));
    env.wait_for_marker("warm");
    let requested_at = Instant::now();
    env.wait_for_marker("warm-up");
    print_duration("provision for the next Task", requested_at.elapsed());
}
