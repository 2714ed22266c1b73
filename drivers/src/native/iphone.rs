//! A physical iPhone or iPad on USB, through pymobiledevice3. It can only be captured.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::controls::{Controls, Element, Point};
use super::tool::{DEVICE_TOOL_TIMEOUT, run_tool};
use crate::shell::Environment;

const PROGRAM: &str = "pymobiledevice3";
/// From iOS 17 on, each capture first opens a tunnel to the device.
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(90);
/// The first mount downloads the image.
const MOUNT_TIMEOUT: Duration = Duration::from_mins(5);
const CAPTURE_ONLY_MESSAGE: &str = "an attached iPhone or iPad can only be captured; use a simulator for this tool";

#[derive(Debug, thiserror::Error)]
#[error("an attached iPhone or iPad needs the program `{PROGRAM}` on PATH; install it with `pipx install {PROGRAM}`")]
pub struct DriverMissingError;

#[derive(Debug, Clone, Deserialize)]
pub struct Iphone {
    #[serde(rename = "Identifier")]
    pub udid: String,
    /// Null until the device trusts this computer.
    #[serde(rename = "DeviceName")]
    name: Option<String>,
    /// `iPhone` or `iPad`. From iOS 16 on, that is the device name that an app reports.
    #[serde(rename = "DeviceClass")]
    pub class: Option<String>,
}

fn create_command() -> Result<Command> {
    Ok(Command::new(Environment::default().find_program(PROGRAM).ok_or(DriverMissingError)?))
}

pub fn list_iphones() -> Result<Vec<Iphone>> {
    let output = run_tool(create_command()?.args(["usbmux", "list", "--usb"]), DEVICE_TOOL_TIMEOUT)?.into_stdout()?;
    serde_json::from_str(&output).with_context(|| format!("`{PROGRAM} usbmux list` printed no device list"))
}

impl Iphone {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.udid)
    }

    fn capture_screen(&self) -> Result<Vec<u8>> {
        let directory = tempfile::tempdir()?;
        let file = directory.path().join("screen.png");
        let mut command = create_command()?;
        command.args(["developer", "dvt", "screenshot"]).arg(&file).args(["--udid", &self.udid]);
        let output = run_tool(&mut command, CAPTURE_TIMEOUT)?;
        // Older versions log a failure and exit with 0.
        std::fs::read(&file)
            .ok()
            .with_context(|| format!("cannot capture {}: {}", self.name(), output.to_combined_text()))
    }
}

impl Controls for Iphone {
    fn capture_screenshot(&self) -> Result<Vec<u8>> {
        self.capture_screen().or_else(|error| {
            if !error.to_string().contains("auto-mount") {
                return Err(error);
            }
            // The screenshot service is on the developer disk image, which each reboot unmounts.
            run_tool(create_command()?.args(["mounter", "auto-mount", "--udid", &self.udid]), MOUNT_TIMEOUT)?
                .into_stdout()?;
            self.capture_screen()
        })
    }

    fn list_elements(&self) -> Result<Vec<Element>> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn press(&self, _point: Point, _hold_duration: Option<Duration>) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn swipe(&self, _from: Point, _to: Point, _duration: Duration) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn pinch(&self, _fingers: [(Point, Point); 2]) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn type_text(&self, _text: &str) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn press_key(&self, _key: &str) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn open_url(&self, _url: &str) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn read_system_log(&self, _app_id: &str) -> Result<String> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn list_installed_apps(&self) -> Result<Vec<String>> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn install_app(&self, _file: &Path) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn launch_app(&self, _app_id: &str, _activity: Option<&str>) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }

    fn terminate_app(&self, _app_id: &str) -> Result<()> {
        bail!(CAPTURE_ONLY_MESSAGE)
    }
}
