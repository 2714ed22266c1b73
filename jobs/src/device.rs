//! Jobs that control a simulator or emulator.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_disk::{Durability, Home, write_json};
use execbro_drivers::command_log;
use execbro_drivers::native::{BootAction, DiscoveredDevice, Os, PowerState};
use execbro_resources::Platform;
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::device_claim::DeviceClaim;
use crate::report::record_start_time;

pub const PROBE_FILE: &str = "probe.json";

/// The device and its running development apps, or the lookup error.
pub type Probe = Result<(DiscoveredDevice, Vec<String>), String>;

/// `None` for the web.
pub fn get_native_os(platform: Platform) -> Option<Os> {
    match platform {
        Platform::Ios => Some(Os::Ios),
        Platform::Android => Some(Os::Android),
        Platform::Web => None,
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum DeviceJob {
    /// Runs until it is stopped.
    Watch {
        #[serde(rename = "wanted")]
        device_id: String,
    },
    Boot {
        id: String,
        headless: bool,
        #[serde(rename = "deadline")]
        timeout: Duration,
    },
    Release {
        slot: String,
    },
    ShutDown {
        id: String,
    },
    /// Runs until it is interrupted.
    Record {
        id: String,
        file: PathBuf,
    },
}

pub(super) fn run_job(home: &Home, os: Os, job: DeviceJob, run_directory: &Path) -> Result<Outcome> {
    match job {
        DeviceJob::Watch { device_id } => watch_device(os, &device_id, &run_directory.join(PROBE_FILE))?,
        DeviceJob::Boot { id, headless, timeout } => {
            if let BootAction::Run(mut emulator) = os.open_device(&id).boot(headless, timeout)? {
                command_log::record_start(&emulator)
                    .finish("it takes over this job, whose entry has its output", String::new);
                return Err(emulator.exec()).context("cannot run the emulator");
            }
        }
        DeviceJob::Release { slot } => DeviceClaim { home, slot: &slot }.release()?,
        DeviceJob::ShutDown { id } => os.open_device(&id).shut_down()?,
        DeviceJob::Record { id, file } => {
            os.open_device(&id).record_screen(&file, &*register_interrupt_flag()?, record_start_time)?
        }
    }
    Ok(Outcome::Done)
}

/// Runs until interrupted. The video is written in `run_directory`, since a file truncated by a crash is unplayable.
pub(super) fn record_browser(debug_port: u16, file: &Path, run_directory: &Path) -> Result<Outcome> {
    let stop = register_interrupt_flag()?;
    let temporary_file = run_directory.join("film.mp4");
    record_start_time(file)?;
    execbro_bridge::record_screen(debug_port, &temporary_file, &stop)?;
    let recording = execbro_bridge::find_offered_recording(file).unwrap_or(temporary_file);
    execbro_disk::ignore_missing(fs_err::copy(&recording, file).and_then(|_| fs_err::remove_file(&recording)))?;
    Ok(Outcome::Done)
}

/// A flag that an interrupt sets.
fn register_interrupt_flag() -> Result<Arc<AtomicBool>> {
    let stop = Arc::default();
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::clone(&stop))?;
    Ok(stop)
}

fn watch_device(os: Os, device_id: &str, file: &Path) -> Result<()> {
    let mut written = None::<Probe>;
    let mut failure_count = 0;
    loop {
        let probe: Probe = os.find_device(device_id).map_err(|error| format!("{error:#}")).map(|device| {
            let apps = (device.power_state == PowerState::On)
                .then(|| os.open_device(&device.id).list_running_apps().ok())
                .flatten();
            (device, apps.unwrap_or_default())
        });
        failure_count = if probe.is_err() { failure_count + 1 } else { 0 };
        let is_starting = probe.as_ref().is_ok_and(|(device, _)| device.power_state != PowerState::On);
        // One transient tool failure must not revoke a Task's device.
        let should_write =
            written.as_ref().is_none_or(|written| *written != probe && (probe.is_ok() || failure_count >= 3));
        if should_write {
            write_json(file, &probe, Durability::Unsynced)?;
            written = Some(probe);
        }
        std::thread::sleep(Duration::from_millis(if is_starting { 400 } else { 2000 }));
    }
}
