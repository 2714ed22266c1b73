//! Devices and the apps on them. In a Task, only its own.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use execbro_drivers::native::iphone::list_iphones;
use execbro_drivers::native::{BootAction, Os, PowerState, list_attached_devices};
use execbro_resources::Platform::{Android, Ios};
use schemars::JsonSchema;
use serde::Deserialize;

use super::touch::{PostActionOptions, perform_action};
use super::{NoInput, Tool, ToolCall, join_lines_or};
use crate::app::AppTarget;
use crate::monitor::AppMonitor;

const BOOT_TIMEOUT: Duration = Duration::from_mins(10);

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new("list_devices", "The devices that can be used.", list_devices).without_device(),
        Tool::new("open_url", "Open a deep link; on the web, a path.", open_url),
        Tool::new("ios_boot_simulator", "Boot a simulator.", boot_ios).with_platform(Ios).with_task_scope(false),
        Tool::new("ios_launch_app", "Launch an app.", launch_ios_app).with_platform(Ios),
        Tool::new("ios_terminate_app", "End an app.", terminate_ios_app).with_platform(Ios),
        Tool::new("ios_open_url", "As open_url.", open_url).with_platform(Ios),
        Tool::new("ios_list_apps", "List installed apps.", list_installed_apps)
            .with_platform(Ios)
            .with_task_scope(false),
        Tool::new("ios_install_app", "Install an .app.", install_app).with_platform(Ios).with_task_scope(false),
        Tool::new("android_boot_emulator", "Boot an AVD.", boot_android).with_platform(Android).with_task_scope(false),
        Tool::new("android_launch_app", "Launch an app.", launch_package).with_platform(Android),
        Tool::new("android_terminate_app", "End an app.", terminate_package).with_platform(Android),
        Tool::new("android_list_packages", "List installed apps.", list_installed_apps).with_platform(Android),
        Tool::new("android_install_app", "Install an .apk.", install_app).with_platform(Android).with_task_scope(false),
    ]
}

fn list_devices(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    if call.bridge.task().is_some() {
        let task_devices = call.list_matching_apps().into_iter().map(|app| match &app.target {
            AppTarget::Managed(managed_device) => format!("{} ({}, {})", app.name, app.platform, managed_device.device),
            _ => format!("{} ({})", app.name, app.platform),
        });
        return Ok(join_lines_or(task_devices, super::NOT_PROVISIONED_MESSAGE));
    }
    let mut lines = Vec::new();
    for os in Os::ALL {
        match os.discover_devices() {
            Ok(all) => lines.extend(all.iter().map(|discovered| {
                format!("{} ({}, {}): {:?}", discovered.name, os.name(), discovered.id, discovered.power_state)
            })),
            Err(error) => lines.push(format!("{}: {error}", os.name())),
        }
    }
    let adb = list_attached_devices()
        .unwrap_or_default()
        .into_iter()
        .map(|device| format!("{} (adb, {})", device.model, device.serial));
    let phones = list_iphones().unwrap_or_default();
    lines.extend(
        phones.iter().map(|phone| format!("{} (ios, {}): on USB, for screenshots only", phone.name(), phone.udid)),
    );
    Ok(join_lines_or(lines.into_iter().chain(adb), "This machine has no devices."))
}

fn boot_device(call: &ToolCall<'_>, os: Os) -> Result<String> {
    let discovered = os.find_device(call.device.as_deref().context("name the device; list_devices shows them")?)?;
    // The device belongs to the user from here on, so it gets a window and outlives this server.
    if let BootAction::Run(mut command) = os.open_device(&discovered.id).boot(false, BOOT_TIMEOUT)? {
        let mut emulator =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
        let started_at = Instant::now();
        while os.find_device(&discovered.id)?.power_state != PowerState::On {
            ensure!(
                emulator.try_wait()?.is_none(),
                "the emulator exited; `execbro doctor --device {}` shows why",
                discovered.id
            );
            ensure!(started_at.elapsed() < BOOT_TIMEOUT, "{} did not boot in time", discovered.name);
            call.bridge.sleep_unless_cancelled(Duration::from_millis(400))?;
        }
        std::thread::spawn(move || emulator.wait());
    }
    Ok(format!("{} is on.", discovered.name))
}

fn boot_ios(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    boot_device(call, Os::Ios)
}

fn boot_android(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    boot_device(call, Os::Android)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct BundleIdInput {
    bundle_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PackageInput {
    package_name: String,
    activity_name: Option<String>,
}

fn validate_app_id(app_id: &str) -> Result<&str> {
    let is_id =
        app_id.starts_with(char::is_alphanumeric) && app_id.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    is_id.then_some(app_id).with_context(|| format!("{app_id:?} is not an app's id"))
}

fn launch_ios_app(call: &ToolCall<'_>, input: BundleIdInput) -> Result<String> {
    launch_package(call, PackageInput { package_name: input.bundle_id, activity_name: None })
}

fn launch_package(
    call: &ToolCall<'_>,
    PackageInput { package_name: id, activity_name }: PackageInput,
) -> Result<String> {
    let screen_driver = call.get_screen_driver()?;
    match screen_driver.app.filter(|app| matches!(&app.target, AppTarget::Managed(pin) if pin.artifact.id == id)) {
        // Launched without its Metro configuration, the app would connect to another Metro.
        Some(task_app) => AppMonitor::start_app(call.bridge, &task_app, false, Duration::ZERO).map(|_| ())?,
        None => screen_driver.controls.launch_app(validate_app_id(&id)?, activity_name.as_deref())?,
    }
    Ok(format!("Launched {id} on {}.", screen_driver.name))
}

fn terminate_ios_app(call: &ToolCall<'_>, input: BundleIdInput) -> Result<String> {
    terminate_package(call, PackageInput { package_name: input.bundle_id, activity_name: None })
}

fn terminate_package(call: &ToolCall<'_>, PackageInput { package_name: id, .. }: PackageInput) -> Result<String> {
    let screen_driver = call.get_screen_driver()?;
    screen_driver
        .controls
        .terminate_app(validate_app_id(&id)?)
        .map(|()| format!("Ended {id} on {}.", screen_driver.name))
}

#[derive(Deserialize, JsonSchema)]
struct OpenUrlInput {
    url: String,
}

fn open_url(call: &ToolCall<'_>, OpenUrlInput { url }: OpenUrlInput) -> Result<String> {
    ensure!(url.starts_with(|c: char| c.is_alphanumeric() || c == '/'), "{url:?} is not a URL");
    let selects_metro = url.starts_with("exp:") || url.contains("expo-development-client");
    ensure!(
        !(selects_metro && call.bridge.task().is_some()),
        "a Task's app stays on its own Metro; provision starts it again"
    );
    perform_action(call, false, &PostActionOptions::default(), |screen_driver, _| {
        screen_driver.controls.open_url(&url)?;
        // A tab reloads the app. If the app throws, the reported changes include the error.
        if let Some(app) = screen_driver.app.as_deref().filter(|app| matches!(app.target, AppTarget::Browser { .. })) {
            let _ = AppMonitor::new(call.bridge, app).wait_until_stable(Duration::ZERO);
        }
        Ok(format!("Opened {url}"))
    })
}

#[derive(Deserialize, JsonSchema)]
struct ListAppsInput {
    #[serde(default)]
    filter: String,
}

fn list_installed_apps(call: &ToolCall<'_>, input: ListAppsInput) -> Result<String> {
    let all = call.get_screen_driver()?.controls.list_installed_apps()?.into_iter();
    Ok(join_lines_or(
        all.filter(|id| id.to_lowercase().contains(&input.filter.to_lowercase())),
        "No such app is installed.",
    ))
}

#[derive(Deserialize, JsonSchema)]
struct InstallAppInput {
    #[serde(alias = "apkPath", alias = "appPath")]
    path: PathBuf,
}

fn install_app(call: &ToolCall<'_>, input: InstallAppInput) -> Result<String> {
    let file = fs_err::canonicalize(call.resolve_path(&input.path)?)?;
    let screen_driver = call.get_screen_driver()?;
    screen_driver
        .controls
        .install_app(&file)
        .map(|()| format!("Installed {} on {}.", file.display(), screen_driver.name))
}
