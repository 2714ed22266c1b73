//! `execbro doctor --device`: a real Task on the example app, in a state directory of its own, with a log of it all.

mod log_file;
mod sandbox;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use execbro_client::{Client, is_inside_task};
use execbro_disk::Lock;
use execbro_drivers::native::{InputDriver, Os, PowerState, get_reservation_lock_path};
use execbro_drivers::shell::{self, Environment};
use execbro_drivers::{command_log, host, ports, tree};
use execbro_jobs::{get_native_os, read_config};
use execbro_resources::{Config, DeviceSlot, DeviceSlotSpec, DeviceState, Phase, Platform, PortRange, Task};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::log_file::LogFile;
use self::sandbox::Sandbox;
use super::devices::{self, DeviceEntry};
use super::{demo, follow};
use crate::output::{print, print_error, print_notice};

const DEFAULT_LOG_FILE: &str = "execbro-doctor.log";

/// Runs the whole job on the device `device_name`, and writes the log to `output_file` however that ends.
pub fn check_device(client: &Client, device_name: &str, output_file: Option<PathBuf>) -> Result<ExitCode> {
    ensure!(!is_inside_task(), "a Task's agent cannot run `doctor --device`; `execbro provision` starts its app");
    let _doctor_lock =
        Lock::try_acquire(&client.home.lock("doctor"))?.context("another `execbro doctor --device` is running")?;
    let log_path = std::path::absolute(output_file.unwrap_or_else(|| DEFAULT_LOG_FILE.into()))?;
    let sandbox = Sandbox::create(&client.home)?;
    let log_file = LogFile { path: &log_path, device_name, sandbox: &sandbox };
    if let Err(error) = log_file.write("not finished") {
        sandbox.remove()?;
        return Err(error);
    }
    let is_interrupted = register_interrupt_flag()?;

    // The reservation is held until the device has been restored.
    let mut reservation = None;
    let result = command_log::create_log(&sandbox.client.home)
        .and_then(|()| run_task(client, &sandbox, device_name, &mut reservation, &is_interrupted));
    let mut summary = result.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), String::clone);
    // Written first in case the clean-up is interrupted; the second write reports any write error.
    let _ = log_file.write(&summary);
    print_notice("Restoring the device.");
    let restored = sandbox.restore_device();
    if let Err(error) = &restored {
        summary += &format!("\nClean-up FAILED: {error:#}");
    }
    let written = log_file.write(&summary);
    let removed = restored.and_then(|()| sandbox.remove());

    let mut exit_code = ExitCode::SUCCESS;
    let is_written = written.is_ok();
    for error in [result.and_then(|message| Ok(print(message)?)), removed, written].into_iter().filter_map(Result::err)
    {
        print_error(&error);
        exit_code = ExitCode::FAILURE;
    }
    if is_written {
        print(format_args!("Every command and its output, for a bug report: {}", log_path.display()))?;
    }
    Ok(exit_code)
}

/// The first signal sets the flag. A second Ctrl-C exits at once, and the next run finishes the clean-up.
fn register_interrupt_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    signal_hook::flag::register_conditional_shutdown(SIGINT, 130, Arc::clone(&flag))?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// Returns the message for a device that works. `client` is the user's, and is only read.
fn run_task(
    client: &Client,
    sandbox: &Sandbox,
    device_name: &str,
    reservation: &mut Option<Lock>,
    is_interrupted: &AtomicBool,
) -> Result<String> {
    let config = read_config(&client.home)?;
    let device = devices::find_device(client, device_name)?;
    if get_native_os(device.platform).is_some() {
        *reservation = Some(Lock::acquire(&get_reservation_lock_path(&client.home, &device.device.id))?);
    }
    ensure_not_held(client, &device)?;
    ensure_no_running_app(&device)?;
    check_prerequisites(client, device.platform, &config)?;

    let task_name = sandbox.submit_task(&device, &config)?;
    let task = follow::follow_with_check(&sandbox.client, &task_name, || {
        ensure!(!is_interrupted.load(Ordering::Relaxed), "interrupted");
        // A Task with `forceDevice`, or an Operation, takes the device in spite of the reservation.
        ensure_not_held(client, &device)?;
        // The Task would wait for these to change.
        let Some(DeviceSlot { status, .. }) = sandbox.find_slot()? else { return Ok(()) };
        ensure!(status.state != DeviceState::Unavailable, "{}: {}", device.device.name, status.message);
        status.busy_with.map_or(Ok(()), |app_id| bail!(describe_running_app(&app_id, &device)))
    })?;
    verify_evidence(sandbox, &task)?;
    Ok(format!("{} works: the example app ran on it, took taps and typing, and was recorded.", device.device.name))
}

/// Each Task has a browser of its own, so only a simulator or an emulator can be held.
fn ensure_not_held(client: &Client, device: &DeviceEntry) -> Result<()> {
    let is_same_device = |slot: &&DeviceSlot| {
        let id = slot.status.device.as_ref().or(slot.spec.device_id.as_ref());
        device.platform != Platform::Web && id.is_some_and(|id| device.device.has_name(id))
    };
    for slot in client.store.list_typed::<DeviceSlotSpec>()?.iter().filter(is_same_device) {
        if let Some(holder) = &slot.status.holder {
            let kind = if holder.contains('/') { "" } else { "task/" };
            bail!("{kind}{holder} is using {}; try again when it has ended", device.device.name);
        }
    }
    Ok(())
}

fn ensure_no_running_app(device: &DeviceEntry) -> Result<()> {
    let Some(os) = get_native_os(device.platform).filter(|_| device.device.power_state == PowerState::On) else {
        return Ok(());
    };
    let running_apps = os.open_device(&device.device.id).list_running_apps()?;
    running_apps.first().map_or(Ok(()), |app_id| bail!(describe_running_app(app_id, device)))
}

fn describe_running_app(app_id: &str, device: &DeviceEntry) -> String {
    format!("someone is running {app_id} on {}; close it and try again", device.device.name)
}

/// Checks requirements that would otherwise fail only after the build, or leave the Task waiting.
fn check_prerequisites(client: &Client, platform: Platform, config: &Config) -> Result<()> {
    let environment = Environment::default();
    let log_version = |program: &str, flag: &str| {
        let _ = shell::capture_stdout(environment.build_command(program, Path::new("/")).arg(flag));
    };
    log_version("uname", "-srm");
    demo::check_node(&environment)?;
    match get_native_os(platform) {
        Some(Os::Ios) if InputDriver::select(&environment)? == InputDriver::Axe => log_version("axe", "--version"),
        None => ensure!(
            environment.find_program("ffmpeg").is_some(),
            "ffmpeg is not on PATH, so a browser cannot be recorded"
        ),
        Some(_) => {}
    }
    ensure!(
        host::get_free_bytes(client.home.root()) >= config.min_free_disk_bytes(),
        "less than {} GB of disk is free (minFreeDiskGb); see `execbro gc`",
        config.min_free_disk_gb
    );
    let PortRange { from, to } = config.metro_port_range;
    ensure!((from..=to).any(ports::is_free), "every port from {from} to {to} (metroPortRange) is in use");
    Ok(())
}

fn verify_evidence(sandbox: &Sandbox, task: &Task) -> Result<()> {
    let status = &task.status;
    ensure!(status.phase == Phase::Succeeded, "{}: {}", status.reason, status.message);
    ensure!(status.proof.as_ref().is_some_and(|proof| !proof.flows.is_empty()), "the proof played no flow");
    let is_video = |file: &PathBuf| {
        file.extension().is_some_and(|extension| extension == "mp4")
            && file.metadata().is_ok_and(|metadata| metadata.len() > 0)
    };
    let report_files = tree::list_children(&sandbox.client.home.report(task.name()));
    ensure!(report_files.iter().any(is_video), "the app ran, but its screen was not recorded");
    Ok(())
}
