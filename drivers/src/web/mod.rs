//! The `web` platform: Chrome or Chromium with mobile emulation.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

const BROWSER_PROGRAMS: [&str; 7] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
];

/// Disables the browser's prompts and background network requests.
const BROWSER_FLAGS: [&str; 14] = [
    "--remote-debugging-port=0",
    "--window-size=390,844",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-breakpad",
    // These internal pages are preloaded even in headless mode, and use most of the startup CPU time.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup",
    "--use-mock-keychain",
    "--password-store=basic",
];

pub fn find_browser(configured: Option<&Path>) -> Result<PathBuf> {
    match configured {
        Some(path) => which::which(execbro_disk::expand_tilde(path))
            .ok()
            .with_context(|| format!("browserPath in config.json names {}, which is not a program", path.display())),
        None => BROWSER_PROGRAMS.iter().find_map(|program| which::which(program).ok()).context(
            "no Chrome or Chromium was found; install one (`brew install --cask google-chrome`, \
             `sudo apt-get install chromium`), or set browserPath in config.json",
        ),
    }
}

/// Starts a browser with a profile of its own, so the user's is never touched.
pub fn build_browser_command(program: &Path, profile: &Path, headless: bool) -> Command {
    let mut command = Command::new(program);
    command.args(BROWSER_FLAGS).arg(format!("--user-data-dir={}", profile.display()));
    command.args(headless.then_some("--headless=new"));
    // Chromium refuses to run as root with its sandbox on.
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    command.arg("about:blank").env("BREAKPAD_DUMP_LOCATION", profile);
    command
}

/// Returns the DevTools port of the browser that uses `profile`, once it has started.
pub fn read_debug_port(profile: &Path) -> Option<u16> {
    std::fs::read_to_string(profile.join("DevToolsActivePort")).ok()?.split_once('\n')?.0.parse().ok()
}

/// Whether the browser on `debug_port` is headless. A window may render text differently.
pub fn query_headless(debug_port: u16) -> Result<bool> {
    let client = crate::ports::build_loopback_client(std::time::Duration::from_secs(30));
    let mut response = client.get(format!("http://127.0.0.1:{debug_port}/json/version")).call()?;
    Ok(response.body_mut().read_to_string()?.contains("Headless"))
}
