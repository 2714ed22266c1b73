//! Simulators, through `xcrun simctl`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use rustix::process::{Pid, Signal};
use serde::Deserialize;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::build::Artifact;
use super::ios_display::find_display_flag;
use super::tool::{self, DEVICE_TOOL_TIMEOUT, ToolOutput};
use super::{BootAction, Device, DiscoveredDevice, PowerState};
use crate::{command_log, shell};

/// Keeps the dev client's onboarding, menu and floating button off the screen.
const HIDE_DEV_MENU_ARGUMENTS: [&str; 6] = [
    "-EXDevMenuIsOnboardingFinished",
    "YES",
    "-EXDevMenuShowsAtLaunch",
    "NO",
    "-EXDevMenuShowFloatingActionButton",
    "NO",
];

/// By its UDID.
pub(super) struct Simulator(pub String);

pub(super) fn build_simctl_command(arguments: &[&str]) -> Command {
    let mut command = Command::new("xcrun");
    command.arg("simctl").args(arguments);
    command
}

pub(super) fn run_simctl(arguments: &[&str]) -> Result<ToolOutput> {
    tool::run_tool(&mut build_simctl_command(arguments), DEVICE_TOOL_TIMEOUT)
}

pub(super) fn discover_devices() -> Result<Vec<DiscoveredDevice>> {
    #[derive(Deserialize)]
    struct Listing {
        devices: BTreeMap<String, Vec<Entry>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry {
        udid: String,
        name: String,
        state: String,
        #[serde(default)]
        is_available: bool,
        /// Xcode 27 does not list it.
        last_booted_at: Option<String>,
        data_path: Option<PathBuf>,
    }
    let listing =
        run_simctl(&["list", "devices", "--json"]).context("simulators need Xcode, on a Mac")?.into_stdout()?;
    let parse_version = |runtime: &str| {
        Some(runtime.split_once(".iOS-")?.1.split('-').filter_map(|part| part.parse().ok()).collect::<Vec<u32>>())
    };
    let runtimes = serde_json::from_str::<Listing>(&listing)?.devices.into_iter();
    let by_version: BTreeMap<_, _> =
        runtimes.filter_map(|(runtime, entries)| Some((parse_version(&runtime)?, entries))).collect();
    let entries = by_version.into_iter().rev().flat_map(|(version, entries)| {
        let os_version = Vec::from_iter(version.iter().map(u32::to_string)).join(".");
        entries.into_iter().map(move |entry| (entry, os_version.clone()))
    });
    let simulators = entries.filter(|(entry, _)| entry.is_available).map(|(entry, os_version)| {
        let power_state = match entry.state.as_str() {
            "Booted" => PowerState::On,
            "Shutdown" => PowerState::Off,
            _ => PowerState::Transitioning,
        };
        let booted_at =
            entry.last_booted_at.or_else(|| identify_boot(&entry.data_path.filter(|_| power_state == PowerState::On)?));
        DiscoveredDevice { id: entry.udid, name: entry.name, power_state, booted_at, os_version: Some(os_version) }
    });
    Ok(simulators.collect())
}

/// The start time and pid of the `launchd_sim` process of the simulator whose data is in `data_directory`. Each boot has
/// its own.
fn identify_boot(data_directory: &Path) -> Option<String> {
    let mut system = System::new().ok()?;
    let refresh_kind = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, refresh_kind);
    let launchd = system.processes().values().find(|process| {
        let [program, .., bootstrap_file] = process.cmd() else { return false };
        Path::new(program).ends_with("launchd_sim") && Path::new(bootstrap_file).starts_with(data_directory)
    })?;
    let started_at = jiff::Timestamp::from_second(launchd.start_time().try_into().ok()?).ok()?;
    Some(format!("{started_at} (pid {})", launchd.pid()))
}

impl Simulator {
    /// The ids of the apps that did not come with the system.
    pub fn list_installed_apps(&self) -> Result<Vec<String>> {
        let listing = run_simctl(&["listapps", &self.0])?.into_stdout()?;
        let ids = Regex::new(r#"CFBundleIdentifier = "?([^";]+)"#)?;
        Ok(ids.captures_iter(&listing).map(|id| id[1].to_owned()).filter(|id| !id.starts_with("com.apple.")).collect())
    }

    /// Simulator.app shows every booted device. Xcode 27 has Device Hub in its place.
    fn open_window(&self) -> Result<()> {
        let open = |arguments: &[&str]| {
            let mut command = Command::new("open");
            // The app inherits `open`'s environment, and a run ends every process that has its marker variable.
            for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("EXECBRO_")) {
                command.env_remove(name);
            }
            tool::run_tool(command.args(arguments), DEVICE_TOOL_TIMEOUT)?.into_stdout().map(drop)
        };
        open(&["-a", "Simulator"]).or_else(|_| open(&[&format!("devices://device/open?id={}", self.0)]))
    }
}

impl Device for Simulator {
    fn boot(&self, headless: bool, timeout: Duration) -> Result<BootAction> {
        // The boot can lose a race with a concurrent boot; then only waiting is needed.
        tool::run_tool(&mut build_simctl_command(&["bootstatus", &self.0, "-b"]), timeout)?.into_stdout().or_else(
            |error| {
                ensure!(error.to_string().contains("current state: Booted"), error);
                tool::run_tool(&mut build_simctl_command(&["bootstatus", &self.0]), timeout)?.into_stdout()
            },
        )?;
        // The simulator works without a window, as in an SSH session.
        if !headless && let Err(error) = self.open_window() {
            eprintln!("warning: neither Simulator nor Device Hub can show simulator {}: {error:#}", self.0);
        }
        Ok(BootAction::Done)
    }

    fn shut_down(&self) -> Result<()> {
        run_simctl(&["shutdown", &self.0])?.ignore_errors_containing(&["current state: Shutdown"])
    }

    fn list_running_apps(&self) -> Result<Vec<String>> {
        let services = run_simctl(&["spawn", &self.0, "launchctl", "list"])?.into_stdout()?;
        let running = services.lines().filter(|row| row.starts_with(|c: char| c.is_ascii_digit()));
        let apps = running.filter_map(|row| Some(row.split_once("UIKitApplication:")?.1.split_once('[')?.0));
        Ok(apps.filter(|id| !id.starts_with("com.apple.")).map(String::from).collect())
    }

    fn install(&self, app: &Artifact, timeout: Duration) -> Result<()> {
        tool::run_tool(build_simctl_command(&["install", &self.0]).arg(&app.file), timeout)?.into_stdout().map(drop)
    }

    fn uninstall(&self, app_id: &str) -> Result<()> {
        run_simctl(&["uninstall", &self.0, app_id])?.into_stdout().map(drop)
    }

    fn launch(&self, app: &Artifact, port: u16) -> Result<()> {
        // Metro's address is a launch argument, so it ends with the process and is not persisted on the device.
        let mut launch = build_simctl_command(&["launch", "--terminate-running-process", &self.0, &app.id]);
        match app.dev_client_scheme {
            Some(_) => launch.args(["--initialUrl", &format!("http://127.0.0.1:{port}")]).args(HIDE_DEV_MENU_ARGUMENTS),
            None => launch.args(["-RCT_jsLocation", &format!("localhost:{port}")]),
        };
        tool::run_tool(&mut launch, 2 * DEVICE_TOOL_TIMEOUT)?.into_stdout().map(drop)
    }

    fn release_app(&self, app_id: &str, _port: u16) -> Result<()> {
        run_simctl(&["terminate", &self.0, app_id])?
            .ignore_errors_containing(&["found nothing to terminate", "current state: Shut"])
    }

    fn save_screenshot(&self, file: &Path) -> Result<()> {
        let mut screenshot = build_simctl_command(&["io", &self.0, "screenshot"]);
        tool::run_tool(screenshot.args(find_display_flag(&self.0)).arg(file), DEVICE_TOOL_TIMEOUT)?
            .into_stdout()
            .map(drop)
    }

    fn record_screen(&self, file: &Path, stop: &AtomicBool, on_file_start: fn(&Path) -> Result<()>) -> Result<()> {
        let display_flag = find_display_flag(&self.0);
        on_file_start(file)?;
        let log = tempfile::NamedTempFile::new()?;
        let mut recorder = build_simctl_command(&["io", &self.0, "recordVideo", "--codec=h264", "--force"]);
        let pending_command = command_log::record_start(recorder.args(display_flag).arg(file));
        let mut recorder = recorder.stdin(Stdio::null()).stderr(log.reopen()?).spawn()?;
        // If interrupted before it prints "Recording started", or ended in any other way, the recorder leaves an
        // unplayable file.
        for _ in 0..300 {
            if shell::read_log_tail(log.path(), 0).contains("Recording started") || recorder.try_wait()?.is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        if !tool::wait_for_stop_or_exit(&mut recorder, stop)? {
            rustix::process::kill_process(Pid::from_child(&recorder), Signal::INT)?;
        }
        let status = crate::timeout::wait_with_timeout(&mut recorder, DEVICE_TOOL_TIMEOUT)?;
        pending_command.finish(status, || shell::read_log_tail(log.path(), 0));
        ensure!(status.success(), "the recording failed: {}", shell::read_log_tail(log.path(), 0));
        Ok(())
    }
}
