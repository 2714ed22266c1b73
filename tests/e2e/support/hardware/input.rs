//! Touch, keys and the accessibility tree. AXe and idb use points, and Android's tools use pixels.

use serde_json::{Value, json};

use super::app::{SCALE, get_screen_size};
use super::{Call, FormFactor, Hardware, Reply, reply_failure, reply_success};

/// The frame of the system alert's button.
const ALERT_FRAME: [f64; 4] = [200.0, 20.0, 300.0, 60.0];

fn parse_scaled_numbers(arguments: &[&str], factor: f64) -> Option<Vec<f64>> {
    arguments.iter().map(|argument| Some(argument.parse::<f64>().ok()? * factor)).collect()
}

impl Hardware {
    /// Each finger's start and end, in pixels.
    fn send_touch(&self, device: &str, path: &[f64], millis: f64) -> Option<Reply> {
        let path = if path.len() == 2 { path.repeat(2) } else { path.to_vec() };
        self.with_device(device, |device| device.touches.push(path.clone()));
        let [left, top, width, height] = ALERT_FRAME;
        let is_on_alert = (left..left + width).contains(&path[0]) && (top..top + height).contains(&path[1]);
        if self.with_device(device, |device| device.alert.take_if(|_| is_on_alert)).is_none() {
            self.send_app_command(device, json!(["touch", Vec::from_iter(path.chunks(4)), millis]));
        }
        reply_success("")
    }

    fn type_keys(&self, device: &str, keys: &str) -> Option<Reply> {
        self.send_app_command(device, json!(["type", keys]));
        reply_success("")
    }

    fn record_button(&self, device: &str, button: &str) -> Option<Reply> {
        self.with_device(device, |device| device.buttons.push(button.to_lowercase()));
        reply_success("")
    }

    pub(super) fn open_link(&self, device: &str, url: &str) -> Option<Reply> {
        self.send_app_command(device, json!(["openUrl", url]));
        reply_success("")
    }

    fn list_elements(&self, device: &str) -> Vec<Value> {
        let alert = self.with_device(device, |device| device.alert.clone());
        let alert =
            alert.map(|label| json!({"role": "button", "label": label, "value": "", "id": "", "frame": ALERT_FRAME}));
        self.send_app_command(device, json!(["elements"]))
            .as_array()
            .into_iter()
            .flatten()
            .cloned()
            .chain(alert)
            .collect()
    }

    fn render_ios_tree(&self, udid: &str, is_flat: bool) -> Option<Reply> {
        let frame = |pixels: &Value| {
            let side = |index: usize| pixels[index].as_f64().unwrap() / SCALE;
            json!({"x": side(0), "y": side(1), "width": side(2), "height": side(3)})
        };
        let node = |element: &Value| {
            let kinds = json!({"button": "Button", "field": "TextField", "other": "StaticText"});
            let text = |key: &str| element[key].as_str().filter(|text| !text.is_empty());
            json!({"type": kinds[text("role").unwrap()], "AXLabel": text("label"), "AXUniqueId": text("id"), "AXValue": text("value"), "frame": frame(&element["frame"])})
        };
        let (width, height) = get_screen_size(udid);
        let mut nodes = Vec::from_iter(self.list_elements(udid).iter().map(node));
        let is_tablet = self.with_device(udid, |device| device.form_factor == FormFactor::Tablet);
        let window = if is_tablet { [0, 0, width / 2, height / 2] } else { [0, 0, width, height] };
        let mut application = json!({"type": "Application", "AXLabel": "Shop", "frame": frame(&json!(window))});
        if !is_flat {
            application["children"] = std::mem::take(&mut nodes).into();
        }
        nodes.insert(0, application);
        if is_tablet {
            let window = json!([width / 2, 0, width / 2, height]);
            nodes.push(json!({"type": "Application", "AXLabel": "Files", "frame": frame(&window)}));
        }
        reply_success(json!(nodes).to_string())
    }

    pub(super) fn handle_ios_input(&self, call: &Call, tool: &str, arguments: &[&str]) -> Option<Reply> {
        let arguments = if tool == "idb" { arguments.strip_prefix(&["ui"])? } else { arguments };
        if (tool, arguments) == ("axe", &["--version"]) {
            return reply_success("2.4.1\n");
        }
        let [verb, "--udid", udid, rest @ ..] = arguments else { return None };
        if !self.lock_state().devices.get(udid).is_some_and(super::Device::is_ready) {
            return reply_failure(1, format!("Error: Simulator {udid} is not booted"));
        }
        let touch = |points: &[&str], seconds: &str| {
            self.send_touch(udid, &parse_scaled_numbers(points, SCALE)?, parse_scaled_numbers(&[seconds], 1e3)?[0])
        };
        match (tool, *verb, rest) {
            ("axe", "describe-ui", []) | ("idb", "describe-all", []) => self.render_ios_tree(udid, tool == "idb"),
            ("axe", "tap", ["-x", x, "-y", y]) | ("idb", "tap", [x, y]) => touch(&[x, y], "0"),
            ("axe", "touch", ["-x", x, "-y", y, "--down", "--up", "--delay", time])
            | ("idb", "tap", [x, y, "--duration", time]) => touch(&[x, y], time),
            (
                "axe",
                "swipe",
                ["--start-x", x, "--start-y", y, "--end-x", to_x, "--end-y", to_y, "--duration", time],
            )
            | ("idb", "swipe", [x, y, to_x, to_y, "--duration", time]) => touch(&[x, y, to_x, to_y], time),
            ("axe", "gesture", ["pinch", "-x", x, "-y", y, "--radius", radius, "--scale", scale]) => {
                let [x, y, start_radius] = parse_scaled_numbers(&[x, y, radius], SCALE)?[..] else { return None };
                let end_radius =
                    start_radius * scale.parse::<f64>().ok().filter(|scale| *scale > 0.0 && *scale != 1.0)?;
                let path = [-1.0, 1.0].map(|side| [x + side * start_radius, y, x + side * end_radius, y]);
                self.send_touch(udid, path.as_flattened(), 0.0)
            }
            ("axe", "type", ["--stdin"]) => self.type_keys(udid, &call.stdin),
            ("idb", "text", ["--", text]) => self.type_keys(udid, text),
            (_, "key", ["40"]) => self.type_keys(udid, "\n"),
            (_, "key", ["42"]) => self.type_keys(udid, "\u{8}"),
            ("axe", "button", [button @ "home"]) | ("idb", "button", [button @ "HOME"]) => {
                self.record_button(udid, button)
            }
            _ => None,
        }
    }

    pub(super) fn render_android_tree(&self, avd: &str) -> Option<Reply> {
        let node = |element: &Value| {
            let text = |key: &str| {
                element[key].as_str().unwrap().replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
            };
            let side = |index: usize| element["frame"][index].as_f64().unwrap();
            let class = json!({"button": "Button", "field": "EditText", "other": "TextView"})[text("role")].take();
            let bounds = format!("[{},{}][{},{}]", side(0), side(1), side(0) + side(2), side(1) + side(3));
            let class = class.as_str().unwrap();
            let arguments = text("label") + &text("value");
            let id = text("id");
            format!(
                r#"<node text="{arguments}" resource-id="{id}" class="android.widget.{class}" content-desc="" bounds="{bounds}" />"#
            )
        };
        let nodes = String::from_iter(self.list_elements(avd).iter().map(node));
        reply_success(format!(
            "<?xml version='1.0' ?><hierarchy rotation=\"0\">{nodes}</hierarchy>UI hierchary dumped to: /dev/tty\n"
        ))
    }

    pub(super) fn handle_android_input(&self, avd: &str, words: &[&str]) -> Option<Reply> {
        match words {
            ["input", "tap", point @ ..] => self.send_touch(avd, &parse_scaled_numbers(point, 1.0)?, 0.0),
            ["input", "swipe", path @ .., millis] => {
                self.send_touch(avd, &parse_scaled_numbers(path, 1.0)?, millis.parse().ok()?)
            }
            ["input", "text", text] if !text.contains(' ') => self.type_keys(avd, &text.replace("%s", " ")),
            ["input", "keyevent", "ENTER"] => self.type_keys(avd, "\n"),
            ["input", "keyevent", "DEL"] => self.type_keys(avd, "\u{8}"),
            ["input", "keyevent", key] => self.record_button(avd, key),
            ["monkey", "--pct-syskeys", "0", "-f", file, "1"] => {
                let script = self.with_device(avd, |device| device.files.get(*file).cloned())?;
                let arguments = script.split_once("start data >>\nPinchZoom(")?.1.split_once(')')?.0;
                self.send_touch(avd, parse_scaled_numbers(&Vec::from_iter(arguments.split(',')), 1.0)?.get(..8)?, 0.0)
            }
            _ => None,
        }
    }
}
