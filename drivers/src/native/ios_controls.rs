//! A simulator's screen and touch. `simctl` has no input, so that goes through AXe or idb, which count in points.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::controls::{Controls, Element, Point, ensure_typeable};
use super::ios::{Simulator, build_simctl_command, run_simctl};
use super::ios_input::InputDriver;
use super::tool::{self, DEVICE_TOOL_TIMEOUT};
use super::{Device, ios_display, ios_links};
use crate::shell::Environment;

/// USB keyboard codes.
const KEYS: [(&str, &str); 5] =
    [("enter", "40"), ("escape", "41"), ("backspace", "42"), ("tab", "43"), ("space", "44")];
const BUTTONS: [&str; 5] = ["home", "lock", "side-button", "siri", "apple-pay"];

pub(super) struct SimulatorControls {
    udid: String,
    pixels_per_point: OnceLock<f64>,
}

impl SimulatorControls {
    pub fn new(udid: &str) -> Self {
        Self { udid: udid.to_owned(), pixels_per_point: OnceLock::new() }
    }

    /// Runs `axe_arguments` or `idb_arguments`, depending on the selected driver.
    fn run_selected_driver(&self, axe_arguments: &[&str], idb_arguments: &[&str], input: &str) -> Result<String> {
        let driver = InputDriver::select(&Environment::default())?;
        self.run_driver(driver, if driver == InputDriver::Idb { idb_arguments } else { axe_arguments }, input)
    }

    fn run_driver(&self, driver: InputDriver, arguments: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new(driver.program());
        command.args((driver == InputDriver::Idb).then_some("ui"));
        command.arg(arguments[0]).args(["--udid", &self.udid]).args(&arguments[1..]);
        tool::run_with_input(&mut command, input.as_bytes(), 2 * DEVICE_TOOL_TIMEOUT)?.into_stdout()
    }

    /// Every node, depth first. An iPad has an application node for each window.
    fn list_nodes(&self) -> Result<Vec<Value>> {
        let listing = self.run_selected_driver(&["describe-ui"], &["describe-all"], "")?;
        let mut pending_nodes: Vec<Value> =
            serde_json::from_str(&listing).context("cannot read the accessibility tree")?;
        let mut nodes = Vec::new();
        pending_nodes.reverse();
        while let Some(mut node) = pending_nodes.pop() {
            if let Some(Value::Array(children)) = node.get_mut("children").map(Value::take) {
                pending_nodes.extend(children.into_iter().rev());
            }
            nodes.push(node);
        }
        Ok(nodes)
    }

    fn get_scale(&self) -> Result<f64> {
        if let Some(scale) = self.pixels_per_point.get() {
            return Ok(*scale);
        }
        let scale = ios_display::read_scale(&self.udid)?;
        Ok(*self.pixels_per_point.get_or_init(|| scale))
    }

    fn format_in_points(&self, (x, y): Point) -> Result<[String; 2]> {
        let scale = self.get_scale()?;
        Ok([x, y].map(|pixels| format!("{:.0}", pixels / scale)))
    }
}

fn parse_frame(node: &Value) -> [f64; 4] {
    ["x", "y", "width", "height"].map(|side| node["frame"][side].as_f64().unwrap_or_default())
}

impl Controls for SimulatorControls {
    fn capture_screenshot(&self) -> Result<Vec<u8>> {
        let file = tempfile::Builder::new().suffix(".png").tempfile()?;
        Simulator(self.udid.clone()).save_screenshot(file.path())?;
        Ok(fs_err::read(file.path())?)
    }

    fn list_elements(&self) -> Result<Vec<Element>> {
        let scale = self.get_scale()?;
        let parse_element = |node: &Value| {
            let [role, label, id, value] = ["type", "AXLabel", "AXUniqueId", "AXValue"]
                .map(|key| node[key].as_str().unwrap_or_default().to_owned());
            Element { role, label, id, value, frame: parse_frame(node).map(|points| points * scale) }
        };
        Ok(self.list_nodes()?.iter().filter(|node| node["type"] != "Application").map(parse_element).collect())
    }

    fn press(&self, point: Point, hold_duration: Option<Duration>) -> Result<()> {
        let [x, y] = &self.format_in_points(point)?;
        match &hold_duration.map(|hold_duration| hold_duration.as_secs_f64().to_string()) {
            None => self.run_selected_driver(&["tap", "-x", x, "-y", y], &["tap", x, y], ""),
            Some(seconds) => self.run_selected_driver(
                &["touch", "-x", x, "-y", y, "--down", "--up", "--delay", seconds],
                &["tap", x, y, "--duration", seconds],
                "",
            ),
        }
        .map(drop)
    }

    fn swipe(&self, from: Point, to: Point, duration: Duration) -> Result<()> {
        let [x, y] = &self.format_in_points(from)?;
        let [end_x, end_y] = &self.format_in_points(to)?;
        let seconds = &duration.as_secs_f64().to_string();
        let axe_arguments =
            ["swipe", "--start-x", x, "--start-y", y, "--end-x", end_x, "--end-y", end_y, "--duration", seconds];
        self.run_selected_driver(&axe_arguments, &["swipe", x, y, end_x, end_y, "--duration", seconds], "").map(drop)
    }

    /// AXe takes a centre, a radius and a scale, so the angle between the fingers is its own.
    fn pinch(&self, [(first_start, first_end), (second_start, second_end)]: [(Point, Point); 2]) -> Result<()> {
        const REQUIREMENT: &str = "pinch on a simulator needs AXe 2 or later (`brew install cameroncooke/axe/axe`)";
        ensure!(Environment::default().find_program(InputDriver::Axe.program()).is_some(), REQUIREMENT);
        let distance = |from: Point, to: Point| (to.0 - from.0).hypot(to.1 - from.1);
        let start_distance = distance(first_start, second_start);
        ensure!(start_distance > 0.0, "the fingers of a pinch must start at different points");
        let centre = (first_start.0.midpoint(second_start.0), first_start.1.midpoint(second_start.1));
        let [x, y] = &self.format_in_points(centre)?;
        let radius = &format!("{:.2}", start_distance / 2.0 / self.get_scale()?);
        let scale = &format!("{:.4}", distance(first_end, second_end) / start_distance);
        let arguments = ["gesture", "pinch", "-x", x, "-y", y, "--radius", radius, "--scale", scale];
        self.run_driver(InputDriver::Axe, &arguments, "").map(drop).map_err(|error| {
            // AXe 1 rejects the gesture's name or its options as a usage error.
            if error.to_string().contains("Usage:") { error.context(REQUIREMENT) } else { error }
        })
    }

    fn type_text(&self, text: &str) -> Result<()> {
        ensure_typeable(text)?;
        self.run_selected_driver(&["type", "--stdin"], &["text", "--", text], text).map(drop)
    }

    fn press_key(&self, key: &str) -> Result<()> {
        let button = key.replace('_', "-");
        match KEYS.iter().find(|(name, _)| *name == key) {
            Some((_, code)) => self.run_selected_driver(&["key", code], &["key", code], ""),
            None if BUTTONS.contains(&button.as_str()) => {
                self.run_selected_driver(&["button", &button], &["button", &key.replace('-', "_").to_uppercase()], "")
            }
            None => {
                bail!("iOS has no key {key:?}; it has {}, {}", KEYS.map(|key| key.0).join(", "), BUTTONS.join(", "))
            }
        }
        .map(drop)
    }

    fn open_url(&self, url: &str) -> Result<()> {
        ios_links::open_url(&Simulator(self.udid.clone()), url)
    }

    /// Filters by the directory of installed apps, since a crashed app has no process to query.
    fn read_system_log(&self, _app_id: &str) -> Result<String> {
        run_simctl(&[
            "spawn",
            &self.udid,
            "log",
            "show",
            "--last",
            "5m",
            "--style",
            "compact",
            "--predicate",
            super::IOS_APP_LOG_PREDICATE,
        ])?
        .into_stdout()
    }

    fn list_installed_apps(&self) -> Result<Vec<String>> {
        Simulator(self.udid.clone()).list_installed_apps()
    }

    fn install_app(&self, file: &Path) -> Result<()> {
        tool::run_tool(build_simctl_command(&["install", &self.udid]).arg(file), 10 * DEVICE_TOOL_TIMEOUT)?
            .into_stdout()
            .map(drop)
    }

    fn launch_app(&self, app_id: &str, _activity: Option<&str>) -> Result<()> {
        run_simctl(&["launch", &self.udid, app_id])?.into_stdout().map(drop)
    }

    fn terminate_app(&self, app_id: &str) -> Result<()> {
        Simulator(self.udid.clone()).release_app(app_id, 0)
    }
}
