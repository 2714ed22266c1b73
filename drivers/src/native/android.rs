//! Emulators, through `emulator` and `adb`.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_disk::{Durability, expand_tilde, write_atomic};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::adb::{Adb, build_sdk_command, list_serials};
use super::build::Artifact;
use super::tool::{self, DEVICE_TOOL_TIMEOUT};
use super::{BootAction, Device, DiscoveredDevice, PowerState};
use crate::{command_log, shell, timeout, tree};

/// From API 37, a debug build requests this permission and loads no bundle until a user responds, regardless of Metro's
/// host.
const LOCAL_NETWORK_PERMISSION: &str = "android.permission.ACCESS_LOCAL_NETWORK";

/// By its AVD name. The serial is looked up for every operation, since serials get reused.
pub(super) struct Emulator(pub String);

/// Returns the AVD name and serial of each running emulator.
pub fn list_running_emulators() -> Result<Vec<(String, String)>> {
    Ok(list_emulator_connections()?.into_iter().map(|(name, adb)| (name, adb.0)).collect())
}

/// The running emulators, each with its AVD name.
fn list_emulator_connections() -> Result<Vec<(String, Adb)>> {
    let serials = list_serials()?.into_iter().filter(|serial| serial.starts_with("emulator-"));
    let pair_with_name = |adb: Adb| {
        Some((adb.run(&["emu", "avd", "name"]).ok()?.into_stdout().ok()?.lines().next()?.trim().to_owned(), adb))
    };
    Ok(serials.map(Adb).filter_map(pair_with_name).collect())
}

pub(super) fn discover_devices() -> Result<Vec<DiscoveredDevice>> {
    let listing = tool::run_tool(build_sdk_command("emulator", "emulator").arg("-list-avds"), DEVICE_TOOL_TIMEOUT);
    let listing = listing.context("emulators need the Android SDK; set ANDROID_HOME")?.into_stdout()?;
    let running = list_emulator_connections()?;
    // Log lines are mixed in; AVD names have no spaces.
    let devices = listing.lines().map(str::trim).filter(|name| !name.is_empty() && !name.contains(' ')).map(|name| {
        let power_state = match running.iter().find(|(other, _)| other == name) {
            Some((_, adb)) if adb.is_ready() => PowerState::On,
            Some(_) => PowerState::Transitioning,
            None => PowerState::Off,
        };
        DiscoveredDevice { id: name.to_owned(), name: name.to_owned(), power_state, booted_at: None, os_version: None }
    });
    Ok(devices.collect())
}

impl Emulator {
    fn find_adb(&self) -> Result<Option<Adb>> {
        Ok(list_emulator_connections()?.into_iter().find(|(name, _)| *name == self.0).map(|(_, adb)| adb))
    }

    pub fn require_adb(&self) -> Result<Adb> {
        self.find_adb()?.with_context(|| format!("the emulator {} is not running", self.0))
    }

    /// A killed emulator leaves locks, with which the next start reports that the AVD is in use.
    fn clear_stale_locks(&self) -> Result<()> {
        let mut system = System::new()?;
        system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always),
        );
        let matches_avd_name =
            |argument: &std::ffi::OsString| argument.to_string_lossy().trim_start_matches('@') == self.0;
        if system.processes().values().any(|process| process.cmd().iter().any(matches_avd_name)) {
            return Ok(());
        }
        let avds = std::env::var_os("ANDROID_AVD_HOME")
            .map_or_else(|| expand_tilde(Path::new("~/.android/avd")), PathBuf::from);
        let files = tree::list_children(&avds.join(format!("{}.avd", self.0)));
        files
            .iter()
            .filter(|file| file.extension().is_some_and(|extension| extension == "lock"))
            .try_for_each(|lock| tree::remove(lock))
    }
}

impl Device for Emulator {
    fn boot(&self, headless: bool, _deadline: Duration) -> Result<BootAction> {
        if self.find_adb()?.is_some() {
            return Ok(BootAction::Done);
        }
        self.clear_stale_locks()?;
        let mut emulator = build_sdk_command("emulator", "emulator");
        emulator
            .args(["-avd", &self.0, "-no-audio", "-no-boot-anim", "-no-snapshot-save"])
            .args(headless.then_some("-no-window"));
        Ok(BootAction::Run(emulator))
    }

    fn shut_down(&self) -> Result<()> {
        self.find_adb()?.map_or(Ok(()), |adb| adb.run(&["emu", "kill"])?.into_stdout().map(drop))
    }

    fn list_running_apps(&self) -> Result<Vec<String>> {
        let adb = self.require_adb()?;
        // Store apps keep running in the background; only a debuggable app indicates that the device is in use.
        let is_in_use = |id: &String| {
            adb.query_shell(&["pidof", id]).is_some() && adb.query_shell(&["run-as", id, "true"]).is_some()
        };
        Ok(adb.list_packages()?.into_iter().filter(is_in_use).collect())
    }

    fn install(&self, app: &Artifact, timeout: Duration) -> Result<()> {
        let adb = self.require_adb()?;
        let install = || adb.install(&app.file, timeout);
        install().or_else(|error| {
            let has_conflicting_install =
                ["UPDATE_INCOMPATIBLE", "VERSION_DOWNGRADE"].iter().any(|code| error.to_string().contains(code));
            ensure!(has_conflicting_install, error);
            adb.run(&["uninstall", &app.id])?;
            install()
        })
    }

    fn uninstall(&self, app_id: &str) -> Result<()> {
        self.require_adb()?.run(&["uninstall", app_id])?.into_stdout().map(drop)
    }

    fn launch(&self, app: &Artifact, port: u16) -> Result<()> {
        let adb = self.require_adb()?;
        adb.run_shell(&["am", "force-stop", &app.id])?.into_stdout()?;
        // This fails on an earlier API and for an app that does not declare it; neither shows the dialog.
        adb.run_shell(&["pm", "grant", &app.id, LOCAL_NETWORK_PERMISSION])?;
        // Expo's server rejects a `Host` header that is not a loopback name, such as the emulator's alias 10.0.2.2.
        adb.run(&["reverse", &format!("tcp:{port}"), &format!("tcp:{port}")])?.into_stdout()?;
        let mut intent_arguments = vec!["-n".to_owned(), adb.resolve_launcher_activity(&app.id)?];
        if let Some(scheme) = &app.dev_client_scheme {
            let url = utf8_percent_encode(&format!("http://127.0.0.1:{port}"), NON_ALPHANUMERIC).to_string();
            let link = format!(
                "{scheme}://expo-development-client/?url={url}&disableOnboarding=1&disableAutoLaunch=1&disableFab=1"
            );
            intent_arguments.extend([
                "-d".into(),
                link,
                "--ez".into(),
                "EXDevMenuDisableAutoLaunch".into(),
                "true".into(),
            ]);
        } else {
            // `adb reverse` alone is insufficient: the app connects to the host on its compiled-in port.
            adb.set_debug_host(&app.id, Some(&format!("localhost:{port}")))?;
        }
        adb.start_activity(&Vec::from_iter(intent_arguments.iter().map(String::as_str)))
    }

    fn release_app(&self, app_id: &str, port: u16) -> Result<()> {
        let Some(adb) = self.find_adb()? else { return Ok(()) };
        adb.run_shell(&["am", "force-stop", app_id])?.into_stdout()?;
        // The command fails if there is no such mapping.
        adb.run(&["reverse", "--remove", &format!("tcp:{port}")])?;
        adb.set_debug_host(app_id, None)
    }

    fn save_screenshot(&self, file: &Path) -> Result<()> {
        write_atomic(file, &self.require_adb()?.capture_screenshot()?, Durability::Unsynced)
    }

    /// Before Android 14 a recording ends after three minutes, so a longer one comes in numbered parts.
    fn record_screen(&self, file: &Path, stop: &AtomicBool, on_file_start: fn(&Path) -> Result<()>) -> Result<()> {
        const DEVICE_VIDEO_PATH: &str = "/sdcard/execbro.mp4";
        let adb = self.require_adb()?;
        let has_no_limit =
            adb.query_shell(&["getprop", "ro.build.version.sdk"]).and_then(|level| level.parse::<u32>().ok())
                >= Some(34);
        let limit = if has_no_limit { "0" } else { "180" };
        for part in 1.. {
            let target = if part == 1 { file.to_owned() } else { file.with_extension(format!("{part}.mp4")) };
            on_file_start(&target)?;
            let mut command = adb.build_shell_command(&["screenrecord", "--time-limit", limit, DEVICE_VIDEO_PATH]);
            let log = tempfile::NamedTempFile::new()?;
            let log_file = log.reopen()?;
            let pending_command = command_log::record_start(&command);
            let mut recorder = command.stdin(Stdio::null()).stdout(log_file.try_clone()?).stderr(log_file).spawn()?;
            let has_exited = tool::wait_for_stop_or_exit(&mut recorder, stop)?;
            // The signal is repeated, in case `screenrecord` had not started yet.
            for _ in 0..30 {
                if recorder.try_wait()?.is_some() {
                    break;
                }
                adb.run_shell(&["pkill", "-INT", "-f", DEVICE_VIDEO_PATH])?;
                std::thread::sleep(Duration::from_millis(200));
            }
            let status = timeout::wait_with_timeout(&mut recorder, DEVICE_TOOL_TIMEOUT)?;
            let output = shell::read_log_tail(log.path(), 0);
            if !status.success() {
                eprintln!("warning: screenrecord failed ({status}): {output}");
            }
            pending_command.finish(status, || output);
            tool::run_tool(adb.build_command(&["pull", DEVICE_VIDEO_PATH]).arg(target), 2 * DEVICE_TOOL_TIMEOUT)?
                .into_stdout()?;
            adb.run_shell(&["rm", "-f", DEVICE_VIDEO_PATH])?;
            if !has_exited || !status.success() {
                break;
            }
        }
        Ok(())
    }
}
