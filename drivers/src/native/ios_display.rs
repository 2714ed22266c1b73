//! A simulator's displays: their scale, and which one to capture.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::Value;

use super::ios::run_simctl;
use super::tool::{self, DEVICE_TOOL_TIMEOUT};

/// Earlier runtimes have one display, and `devicectl` does not know their simulators.
const FIRST_FOLDABLE_RUNTIME: u32 = 27;
const ACTIVE_BACKLIGHT_STATES: [&str; 3] = ["activeOn", "inactiveOn", "activeDimmed"];

/// The UDIDs that are known to have one display, whose screenshots skip the display queries.
static SINGLE_DISPLAY_SIMULATORS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

fn read_variable(udid: &str, name: &str) -> Result<String> {
    run_simctl(&["getenv", udid, name])?.into_stdout()
}

/// Pixels per point. The accessibility tree cannot tell: on an iPad its root is the app's window, not the screen.
pub(super) fn read_scale(udid: &str) -> Result<f64> {
    let value = read_variable(udid, "SIMULATOR_MAINSCREEN_SCALE")?;
    let scale = value.parse::<f64>().ok().filter(|scale| *scale > 0.0);
    scale.with_context(|| format!("SIMULATOR_MAINSCREEN_SCALE of simulator {udid} is {value:?}, not a positive number"))
}

/// The `simctl io` flag that selects a foldable's lit display. Without it, `simctl` may capture the dark one and succeed.
/// `None` for a simulator with one display, or whose displays cannot be listed.
pub(super) fn find_display_flag(udid: &str) -> Option<String> {
    if SINGLE_DISPLAY_SIMULATORS.lock().contains(udid) {
        return None;
    }
    let displays = list_displays(udid)?;
    let flag = select_display(&displays).map(|name| format!("--display={name}"));
    if flag.is_none() {
        SINGLE_DISPLAY_SIMULATORS.lock().insert(udid.to_owned());
    }
    flag
}

/// Empty for a runtime that has no foldables; `None` if a query fails.
fn list_displays(udid: &str) -> Option<Vec<Value>> {
    let runtime_version = read_variable(udid, "SIMULATOR_RUNTIME_VERSION").ok()?;
    if runtime_version.split('.').next()?.parse::<u32>().ok()? < FIRST_FOLDABLE_RUNTIME {
        return Some(Vec::new());
    }
    let directory = tempfile::tempdir().ok()?;
    let json_file = directory.path().join("displays.json");
    let mut devicectl = Command::new("xcrun");
    devicectl.args(["devicectl", "device", "info", "displays", "--device", udid, "--json-output"]).arg(&json_file);
    tool::run_tool(&mut devicectl, DEVICE_TOOL_TIMEOUT).ok()?;
    let listing: Value = execbro_disk::read_json(&json_file).ok()??;
    listing["result"]["displays"].as_array().cloned()
}

/// The name of the lit built-in display, if there are several. While a fold lights both or neither, it is the primary.
fn select_display(displays: &[Value]) -> Option<&str> {
    let built_in = Vec::from_iter(displays.iter().filter(|display| display["type"].get("integrated").is_some()));
    let is_active = |display: &Value| ACTIVE_BACKLIGHT_STATES.iter().any(|state| display["backlightState"] == *state);
    let selected = built_in.iter().max_by_key(|display| (is_active(display), display["primary"] == true))?;
    selected["name"].as_str().filter(|_| built_in.len() > 1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selects_active_display_among_multiple_built_in() {
        let display = |name: &str, kind: &str, state: &str| json!({"name": name, "type": {kind: {}}, "backlightState": state, "primary": name == "LCD"});
        for (outer_state, inner_state, expected) in [
            ("activeOn", "off", "LCD"),
            ("off", "activeDimmed", "LCD-1"),
            ("activeOn", "activeOn", "LCD"),
            ("off", "unknown", "LCD"),
        ] {
            let displays = [display("LCD", "integrated", outer_state), display("LCD-1", "integrated", inner_state)];
            assert_eq!(select_display(&displays), Some(expected), "{outer_state}, {inner_state}");
        }
        let with_monitor = [display("LCD", "integrated", "off"), display("TVOut", "external", "activeOn")];
        assert_eq!(select_display(&with_monitor), None);
    }
}
