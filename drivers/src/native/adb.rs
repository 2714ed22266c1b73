//! The Android SDK's tools, and what `adb` can do on any attached device.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_disk::expand_tilde;
use regex::Regex;

use super::tool::{self, DEVICE_TOOL_TIMEOUT, ToolOutput};

/// An attached device, by its serial.
pub(super) struct Adb(pub String);

pub(super) fn find_sdk_root() -> Option<PathBuf> {
    let configured_roots =
        ["ANDROID_HOME", "ANDROID_SDK_ROOT"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    configured_roots
        .chain(["~/Library/Android/sdk", "~/Android/Sdk"].map(|path| expand_tilde(Path::new(path))))
        .find(|root| root.is_dir())
}

/// Android Studio puts none of its tools on `PATH`.
pub(super) fn build_sdk_command(directory: &str, name: &str) -> Command {
    Command::new(
        find_sdk_root()
            .map(|root| root.join(directory).join(name))
            .filter(|path| path.exists())
            .unwrap_or_else(|| name.into()),
    )
}

fn build_adb_command() -> Command {
    build_sdk_command("platform-tools", "adb")
}

pub fn find_adb_program() -> PathBuf {
    build_adb_command().get_program().into()
}

pub(super) fn list_serials() -> Result<Vec<String>> {
    let listing = tool::run_tool(build_adb_command().arg("devices"), DEVICE_TOOL_TIMEOUT)?.into_stdout()?;
    let rows = listing.lines().filter(|row| !row.starts_with(['*', ' ']) && !row.starts_with("List of"));
    Ok(rows.filter_map(|row| row.split_whitespace().next()).map(String::from).collect())
}

impl Adb {
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = build_adb_command();
        command.args(["-s", &self.0]).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Result<ToolOutput> {
        tool::run_tool(&mut self.build_command(arguments), DEVICE_TOOL_TIMEOUT)
    }

    /// The device's shell parses the arguments again, so each is quoted.
    pub fn build_shell_command(&self, arguments: &[&str]) -> Command {
        self.build_command(&["shell", &shell_words::join(arguments)])
    }

    pub fn run_shell(&self, arguments: &[&str]) -> Result<ToolOutput> {
        tool::run_tool(&mut self.build_shell_command(arguments), DEVICE_TOOL_TIMEOUT)
    }

    pub fn query_shell(&self, arguments: &[&str]) -> Option<String> {
        self.run_shell(arguments).and_then(ToolOutput::into_stdout).ok()
    }

    pub fn capture_screenshot(&self) -> Result<Vec<u8>> {
        let mut output = self.run(&["exec-out", "screencap", "-p"])?.stdout;
        // A device with several displays puts a warning first.
        let start = output.windows(4).position(|bytes| bytes == b"\x89PNG").context("the device sent no picture")?;
        Ok(output.split_off(start))
    }

    /// The apps that did not come with the system.
    pub fn list_packages(&self) -> Result<Vec<String>> {
        let listing = self.run_shell(&["pm", "list", "packages", "-3"])?.into_stdout()?;
        Ok(listing.lines().filter_map(|row| row.trim().strip_prefix("package:")).map(String::from).collect())
    }

    pub fn install(&self, apk: &Path, timeout: Duration) -> Result<()> {
        tool::run_tool(self.build_command(&["install", "-r", "-d", "-t"]).arg(apk), timeout)?.into_stdout().map(drop)
    }

    /// Not `<id>/.MainActivity`, which is wrong whenever a flavor or suffix changes the id.
    pub fn resolve_launcher_activity(&self, app_id: &str) -> Result<String> {
        let launcher = ["-a", "android.intent.action.MAIN", "-c", "android.intent.category.LAUNCHER", app_id];
        let resolved = self
            .run_shell(&[&["cmd", "package", "resolve-activity", "--brief"][..], &launcher].concat())?
            .into_stdout()?;
        let activity = resolved.lines().rfind(|line| line.contains('/'));
        Ok(activity.with_context(|| format!("{app_id} has no launcher activity"))?.trim().to_owned())
    }

    pub fn start_activity(&self, intent: &[&str]) -> Result<()> {
        let output = self.run_shell(&[&["am", "start"], intent].concat())?;
        // `am start` also exits with 0 on failure.
        ensure!(!output.to_combined_text().contains("Error:"), "the app did not start: {}", output.to_combined_text());
        output.into_stdout().map(drop)
    }

    /// `sys.boot_completed` alone comes too early to install anything.
    pub fn is_ready(&self) -> bool {
        let has_services = |listing: String| {
            ["activity", "package", "window"]
                .iter()
                .all(|name| listing.split_whitespace().any(|token| token.strip_suffix(':') == Some(name)))
        };
        self.query_shell(&["getprop", "sys.boot_completed"]).is_some_and(|value| value == "1")
            && self.query_shell(&["getprop", "init.svc.bootanim"]).is_some_and(|animation| animation != "running")
            && self.query_shell(&["service", "list"]).is_some_and(has_services)
    }

    /// Sets or clears the Metro host that a debug build connects to. The app's other preferences in the file are
    /// preserved.
    pub fn set_debug_host(&self, app_id: &str, host: Option<&str>) -> Result<()> {
        let file = format!("shared_prefs/{app_id}_preferences.xml");
        let existing = self.query_shell(&["run-as", app_id, "cat", &file]).filter(|xml| xml.contains("</map>"));
        if existing.is_none() && host.is_none() {
            return Ok(());
        }
        let xml = existing
            .unwrap_or_else(|| "<?xml version='1.0' encoding='utf-8' standalone='yes' ?>\n<map>\n</map>".into());
        let entry = host.map_or_default(|host| format!("    <string name=\"debug_http_host\">{host}</string>\n"));
        let xml = Regex::new(r#" *<string name="debug_http_host">[^<]*</string>\n?"#)?
            .replace_all(&xml, "")
            .replace("</map>", &(entry + "</map>"));
        self.run_shell(&["run-as", app_id, "mkdir", "-p", "shared_prefs"])?.into_stdout()?;
        tool::run_with_input(
            &mut self.build_shell_command(&["run-as", app_id, "tee", &file]),
            xml.as_bytes(),
            DEVICE_TOOL_TIMEOUT,
        )?
        .into_stdout()
        .map(drop)
    }
}
