//! What a simulator has besides its apps: a `launchd_sim` process, displays, a window and URL scheme approvals.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use super::app::{SCALE, encode_png};
use super::{Call, Device, Hardware, Reply, reply_failure, reply_success};
use crate::support::write_file;

/// A foldable's outer and inner display, in the order of their screen ids.
const DISPLAY_NAMES: [&str; 2] = ["LCD", "LCD-1"];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum FormFactor {
    #[default]
    Phone,
    /// Each app has a window that is smaller than the screen.
    Tablet,
    ClosedFoldable,
    OpenFoldable,
}

impl FormFactor {
    /// `None` for a device with one display.
    fn get_lit_display(self) -> Option<&'static str> {
        match self {
            Self::Phone | Self::Tablet => None,
            Self::ClosedFoldable => Some(DISPLAY_NAMES[0]),
            Self::OpenFoldable => Some(DISPLAY_NAMES[1]),
        }
    }
}

/// Has the arguments of the real `launchd_sim`, and exits when its standard input closes.
pub(super) struct LaunchdProcess(Child);

impl LaunchdProcess {
    pub(super) fn spawn(data_directory: &Path) -> Self {
        let mut command = Command::new("/bin/sh");
        command.arg0("launchd_sim").args(["-c", "read line"]);
        command.arg(data_directory.join("var/run/launchd_bootstrap.plist"));
        Self(command.env_clear().stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for LaunchdProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}

pub(super) fn get_data_directory(home: &Path, udid: &str) -> PathBuf {
    home.join("Library/Developer/CoreSimulator/Devices").join(udid).join("data")
}

impl Hardware {
    /// `open`, which passes its environment on to the app.
    pub(super) fn open_window(&self, call: &Call, arguments: &[&str]) -> Option<Reply> {
        let mut state = self.lock_state();
        let requested_udid = match arguments {
            ["-a", "Simulator", ..] if !state.is_xcode_26 => {
                return reply_failure(1, "Unable to find application named 'Simulator'");
            }
            ["-a", "Simulator"] => None,
            [url] if state.is_xcode_26 => {
                return reply_failure(1, format!("No application knows how to open URL {url}"));
            }
            [url] => Some(url.strip_prefix("devices://device/open?id=")?),
            _ => return None,
        };
        for (udid, device) in &mut state.devices {
            device.windowed |= device.launchd.is_some() && requested_udid.is_none_or(|requested| requested == *udid);
        }
        state.window_environment = call.read_environment();
        reply_success("")
    }

    pub(super) fn read_simulator_variable(&self, udid: &str, name: &str) -> Option<Reply> {
        let is_foldable = self.with_device(udid, |device| device.form_factor.get_lit_display().is_some());
        match name {
            "SIMULATOR_MAINSCREEN_SCALE" => reply_success(format!("{SCALE:.6}\n")),
            "SIMULATOR_RUNTIME_VERSION" => reply_success(if is_foldable { "27.1\n" } else { "26.5\n" }),
            _ => None,
        }
    }

    /// `devicectl device info displays`.
    pub(super) fn list_displays(&self, udid: &str, json_file: &str) -> Option<Reply> {
        let lit_display = self.with_device(udid, |device| device.form_factor.get_lit_display())?;
        let displays = DISPLAY_NAMES.map(|name| {
            let state = if name == lit_display { "activeOn" } else { "off" };
            json!({"name": name, "type": {"integrated": {}}, "primary": name == "LCD", "backlightState": state})
        });
        write_file(Path::new(json_file), &json!({"result": {"displays": displays}}).to_string());
        reply_success("Current Displays:\n")
    }

    /// `simctl io`. Without `--display` it captures the display with the highest id, even if that display is off.
    pub(super) fn capture_display(&self, udid: &str, arguments: &[&str]) -> Option<Reply> {
        let display = arguments.iter().find_map(|argument| argument.strip_prefix("--display="));
        let lit_display = self.with_device(udid, |device| device.form_factor.get_lit_display());
        let is_lit = lit_display.is_none_or(|lit| lit == display.unwrap_or(DISPLAY_NAMES[1]));
        let arguments = Vec::from_iter(arguments.iter().copied().filter(|it| !it.starts_with("--display=")));
        let (file, content, stderr) = match arguments[..] {
            ["screenshot", file] if is_lit => (file, self.capture_screenshot(udid), ""),
            ["screenshot", file] => (file, encode_png((1338, 1902), [0; 3]), ""),
            ["recordVideo", "--codec=h264", "--force", file] => (file, Vec::new(), "Recording started\n"),
            ["recordVideo", "--codec=h264", "--force", file, "--interrupted"] => {
                (file, if is_lit { "whole video" } else { "black video" }.into(), "")
            }
            _ => return None,
        };
        std::fs::write(file, content).ok().map(|()| (0, Vec::new(), stderr.to_owned()))
    }

    /// `simctl get_app_container`.
    pub(super) fn locate_app_bundle(&self, udid: &str, app_id: &str) -> Option<Reply> {
        let Some(schemes) = self.with_device(udid, |device| Some(device.installed.get(app_id)?.list_schemes())) else {
            return reply_failure(2, "No such file or directory");
        };
        let schemes = String::from_iter(schemes.iter().map(|scheme| format!("<string>{scheme}</string>")));
        let url_type = format!("<dict><key>CFBundleURLSchemes</key><array>{schemes}</array></dict>");
        let info = format!(
            r#"<?xml version="1.0"?><plist version="1.0"><dict><key>CFBundleURLTypes</key><array>{url_type}</array></dict></plist>"#
        );
        let bundle = get_data_directory(&self.home, udid).join(format!("Containers/Bundle/Application/{app_id}/A.app"));
        write_file(&bundle.join("Info.plist"), &info);
        reply_success(format!("{}\n", bundle.display()))
    }

    /// Returns the directory that has the data of the app `app_id`.
    pub fn get_data_container(&self, udid: &str, app_id: &str) -> PathBuf {
        get_data_directory(&self.home, udid).join("Containers/Data/Application").join(app_id)
    }

    /// `simctl get_app_container … data`.
    pub(super) fn locate_data_container(&self, udid: &str, app_id: &str) -> Option<Reply> {
        if !self.with_device(udid, |device| device.installed.contains_key(app_id)) {
            return reply_failure(2, "No such file or directory");
        }
        let container = self.get_data_container(udid, app_id);
        write_file(&container.join(".com.apple.mobile_container_manager.metadata.plist"), app_id);
        reply_success(format!("{}\n", container.display()))
    }

    /// `simctl openurl`. Unless a custom scheme is approved for its app, it shows an alert and succeeds.
    pub(super) fn open_simulator_url(&self, udid: &str, url: &str) -> Option<Reply> {
        let scheme = url.split_once(':')?.0.to_lowercase();
        if ["http", "https"].contains(&scheme.as_str()) {
            return reply_success("");
        }
        let Some(app_id) = self.with_device(udid, |device| find_scheme_handler(device, &scheme)) else {
            return reply_failure(115, format!("Simulator device failed to open {url}."));
        };
        let key = format!("com.apple.CoreSimulator.CoreSimulatorBridge-->{scheme}");
        if self.with_device(udid, |device| device.scheme_approvals.get(&key) == Some(&app_id)) {
            return self.open_link(udid, url);
        }
        self.with_device(udid, |device| device.alert = Some("Open".into()));
        reply_success("")
    }
}

fn find_scheme_handler(device: &Device, scheme: &str) -> Option<String> {
    let has_scheme =
        |id: &&String| device.installed[*id].list_schemes().iter().any(|it| it.eq_ignore_ascii_case(scheme));
    device.running.keys().chain(device.installed.keys()).find(has_scheme).cloned()
}
