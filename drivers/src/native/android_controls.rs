//! An Android device's screen and touch, through `adb`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::adb::{Adb, list_serials};
use super::android::Emulator;
use super::controls::{Controls, Element, Point, ensure_typeable};
use super::tool::{self, DEVICE_TOOL_TIMEOUT};

const PINCH_SCRIPT: &str = "/data/local/tmp/execbro-pinch";

/// An attached device, real or emulated.
pub struct AttachedDevice {
    pub serial: String,
    /// Metro's name for the device starts with it.
    pub model: String,
}

pub fn list_attached_devices() -> Result<Vec<AttachedDevice>> {
    let describe = |serial: String| {
        let model = Adb(serial.clone()).query_shell(&["getprop", "ro.product.model"])?;
        Some(AttachedDevice { serial, model })
    };
    Ok(list_serials()?.into_iter().filter_map(describe).collect())
}

/// By its AVD name, or by its serial.
pub(super) struct AndroidControls(pub String);

impl AndroidControls {
    fn resolve_adb(&self) -> Result<Adb> {
        if list_serials()?.contains(&self.0) { Ok(Adb(self.0.clone())) } else { Emulator(self.0.clone()).require_adb() }
    }

    fn send_input(&self, subcommand: &str, numbers: &[f64]) -> Result<()> {
        let numbers: Vec<String> = numbers.iter().map(|number| format!("{number:.0}")).collect();
        let arguments: Vec<&str> =
            ["input", subcommand].into_iter().chain(numbers.iter().map(String::as_str)).collect();
        self.resolve_adb()?.run_shell(&arguments)?.into_stdout().map(drop)
    }
}

fn parse_element(node: roxmltree::Node<'_, '_>) -> Option<Element> {
    let get_attribute = |name: &str| node.attribute(name).unwrap_or_default().to_owned();
    let corners: Vec<f64> =
        get_attribute("bounds").split(['[', ']', ',']).filter_map(|part| part.parse().ok()).collect();
    let [left, top, right, bottom] = corners[..] else { return None };
    // A view that is scrolled out of its parent has empty or inverted bounds.
    if right <= left || bottom <= top {
        return None;
    }
    let role = get_attribute("class").rsplit('.').next()?.to_owned();
    let hint = get_attribute("hint");
    // An empty field reports its hint as its text.
    let shows_hint = get_attribute("text") == hint && get_attribute("hint-showing") != "false";
    let text = if get_attribute("password") == "true" || shows_hint { String::new() } else { get_attribute("text") };
    let (label, value) = match get_attribute("content-desc") {
        description if !description.is_empty() => (description, text),
        _ if role == "EditText" => (hint, text),
        _ => (text, String::new()),
    };
    let id = get_attribute("resource-id");
    // A native layout has an id such as `android:id/content`, which is no `testID`.
    let is_layout =
        id.contains(":id/") && label.is_empty() && role != "EditText" && get_attribute("clickable") != "true";
    (!is_layout).then_some(Element { role, label, id, value, frame: [left, top, right - left, bottom - top] })
}

impl Controls for AndroidControls {
    fn capture_screenshot(&self) -> Result<Vec<u8>> {
        self.resolve_adb()?.capture_screenshot()
    }

    fn list_elements(&self) -> Result<Vec<Element>> {
        let output = self.resolve_adb()?.run(&["exec-out", "uiautomator", "dump", "/dev/tty"])?.into_stdout()?;
        // A status line follows the XML or replaces it.
        let xml = output.find("<hierarchy").zip(output.rfind('>')).and_then(|(start, end)| output.get(start..=end));
        let tree = roxmltree::Document::parse(xml.with_context(|| format!("no accessibility tree: {output}"))?)?;
        Ok(tree.descendants().filter_map(parse_element).collect())
    }

    fn press(&self, point: Point, hold_duration: Option<Duration>) -> Result<()> {
        hold_duration.map_or_else(
            || self.send_input("tap", &[point.0, point.1]),
            |hold_duration| self.swipe(point, point, hold_duration),
        )
    }

    fn swipe(&self, from: Point, to: Point, duration: Duration) -> Result<()> {
        self.send_input("swipe", &[from.0, from.1, to.0, to.1, duration.as_secs_f64() * 1e3])
    }

    /// `input` supports one pointer. A script for `monkey`, which every Android device has, supports two.
    fn pinch(&self, fingers: [(Point, Point); 2]) -> Result<()> {
        let paths = fingers.map(|((x, y), (end_x, end_y))| format!("{x:.0},{y:.0},{end_x:.0},{end_y:.0}"));
        let script =
            format!("type= raw events\ncount= 1\nspeed= 1.0\nstart data >>\nPinchZoom({},20)\n", paths.join(","));
        let adb = self.resolve_adb()?;
        tool::run_with_input(
            &mut adb.build_shell_command(&["tee", PINCH_SCRIPT]),
            script.as_bytes(),
            DEVICE_TOOL_TIMEOUT,
        )?
        .into_stdout()?;
        // Without `--pct-syskeys 0`, `monkey` fails on a device that has no hardware keys.
        adb.run_shell(&["monkey", "--pct-syskeys", "0", "-f", PINCH_SCRIPT, "1"])?.into_stdout().map(drop)
    }

    fn type_text(&self, text: &str) -> Result<()> {
        ensure_typeable(text)?;
        let adb = self.resolve_adb()?;
        // `%s` encodes a space, so a literal `%s` must be sent in two parts.
        text.split_inclusive('%')
            .try_for_each(|part| adb.run_shell(&["input", "text", &part.replace(' ', "%s")])?.into_stdout().map(drop))
    }

    fn press_key(&self, key: &str) -> Result<()> {
        // `input keyevent` silently ignores an unknown name.
        const KEYS: &str =
            "enter backspace del tab escape space back home menu app_switch search power volume_up volume_down";
        let key = key.trim_start_matches("keycode_");
        let is_known = KEYS.split(' ').any(|key_name| key_name == key) || key.parse::<u16>().is_ok();
        ensure!(is_known, "Android has no key {key:?}; it takes a key code or one of: {KEYS}");
        self.resolve_adb()?
            .run_shell(&["input", "keyevent", &key.replace("backspace", "del").to_uppercase()])?
            .into_stdout()
            .map(drop)
    }

    fn open_url(&self, url: &str) -> Result<()> {
        self.resolve_adb()?.start_activity(&["-a", "android.intent.action.VIEW", "-d", url])
    }

    fn read_system_log(&self, app_id: &str) -> Result<String> {
        let adb = self.resolve_adb()?;
        let pid = adb.query_shell(&["pidof", app_id]).and_then(|pids| Some(pids.split_whitespace().next()?.to_owned()));
        // An app that has exited has log lines only in the crash buffer.
        let source = pid.as_ref().map_or(["-b", "crash"], |pid| ["--pid", pid]);
        adb.run_shell(&[&["logcat", "-d", "-t", "1000"][..], &source].concat())?.into_stdout()
    }

    fn list_installed_apps(&self) -> Result<Vec<String>> {
        self.resolve_adb()?.list_packages()
    }

    fn install_app(&self, file: &Path) -> Result<()> {
        self.resolve_adb()?.install(file, 10 * DEVICE_TOOL_TIMEOUT)
    }

    fn launch_app(&self, app_id: &str, activity: Option<&str>) -> Result<()> {
        let adb = self.resolve_adb()?;
        let component =
            activity.map_or_else(|| adb.resolve_launcher_activity(app_id), |name| Ok(format!("{app_id}/{name}")))?;
        adb.start_activity(&["-n", &component])
    }

    fn terminate_app(&self, app_id: &str) -> Result<()> {
        self.resolve_adb()?.run_shell(&["am", "force-stop", app_id])?.into_stdout().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_labels_and_omits_layout_and_clipped_nodes() {
        let cases = [
            (r#"class="a.EditText" text="Name" hint="Name""#, Some(("Name", ""))),
            (r#"class="a.EditText" text="Name" hint="Name" hint-showing="false""#, Some(("Name", "Name"))),
            (r#"class="a.EditText" text="Ann" hint="Name" content-desc="Full name""#, Some(("Full name", "Ann"))),
            (r#"class="a.EditText" text="hunter2" hint="Password" password="true""#, Some(("Password", ""))),
            (r#"class="a.Button" text="Allow" resource-id="p:id/allow""#, Some(("Allow", ""))),
            (r#"class="a.ImageButton" resource-id="p:id/close" clickable="true""#, Some(("", ""))),
            (r#"class="a.ViewGroup" resource-id="test-id""#, Some(("", ""))),
            (r#"class="a.FrameLayout" resource-id="android:id/content""#, None),
        ];
        let parse = |attributes: &str, bounds: &str| {
            let xml = format!(r#"<node {attributes} bounds="{bounds}" />"#);
            parse_element(roxmltree::Document::parse(&xml).unwrap().root_element())
        };
        for (attributes, expected) in cases {
            let element = parse(attributes, "[0,10][90,50]");
            assert_eq!(element.as_ref().map(|it| (&*it.label, &*it.value)), expected, "{attributes}");
        }
        assert_eq!(parse(r#"class="a.TextView" text="Below""#, "[90,3400][990,2000]"), None);
    }
}
