//! A Chromium tab with mobile emulation.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use execbro_drivers::native::controls::{Controls, Element, Point};
use execbro_drivers::ports::build_loopback_client;
use execbro_drivers::web;
use serde_json::{Value, json};

use crate::app::SharedConnection;
use crate::cdp::{CDP_CALL_TIMEOUT, Connection, RESET_HISTORY_METHOD};
use crate::dialog::{Dialog, DialogKind, DialogResponse};
use crate::probe::build_probe_source;

const PIXELS_PER_POINT: f64 = 2.0;
/// In points.
const SCREEN_WIDTH: f64 = 390.0;
const SCREEN_HEIGHT: f64 = 844.0;
const NAVIGATION_COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
pub const NO_PREVIOUS_SCREEN_MESSAGE: &str = "cannot go back: the app has no previous screen";
const NO_APPS_MESSAGE: &str = "a browser has no installed apps; reload_app starts this one again";

/// Opens a new tab and closes the others: the last one may have frozen or crashed.
pub fn replace_tabs_with_blank(debug_port: u16) -> Result<Connection> {
    let targets = crate::cdp::list_targets(debug_port, CDP_CALL_TIMEOUT)?;
    let (_, tab) = open_tab(debug_port)?;
    let pages = targets.iter().filter(|target| target["type"] == "page");
    pages.filter_map(|target| target["id"].as_str()).try_for_each(|id| close_tab(debug_port, id))?;
    Ok(tab)
}

/// Returns the target id of a new blank tab, and a connection to it.
fn open_tab(debug_port: u16) -> Result<(String, Connection)> {
    let request =
        build_loopback_client(CDP_CALL_TIMEOUT).put(format!("http://127.0.0.1:{debug_port}/json/new?about:blank"));
    let page: Value = request.send_empty()?.body_mut().read_json()?;
    let (id, url) =
        page["id"].as_str().zip(page["webSocketDebuggerUrl"].as_str()).context("the tab cannot be debugged")?;
    Ok((id.to_owned(), Connection::open(debug_port, url, None)?))
}

fn close_tab(debug_port: u16, id: &str) -> Result<()> {
    Ok(build_loopback_client(CDP_CALL_TIMEOUT)
        .get(format!("http://127.0.0.1:{debug_port}/json/close/{id}"))
        .call()
        .map(drop)?)
}

fn capture_screenshot(tab: &Connection) -> Result<Vec<u8>> {
    let screenshot = tab.call("Page.captureScreenshot", json!({"format": "png", "optimizeForSpeed": true}))?;
    Ok(BASE64_STANDARD.decode(screenshot["data"].as_str().context("the browser sent no screenshot")?)?)
}

/// The screenshot of a temporary blank tab after `script` has run there. A CSS pixel is one pixel of it.
fn render_script(debug_port: u16, script: &str) -> Result<Vec<u8>> {
    let (id, tab) = open_tab(debug_port)?;
    let [width, height] = [SCREEN_WIDTH, SCREEN_HEIGHT].map(|points| (points * PIXELS_PER_POINT) as u32);
    let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
    let screenshot = tab
        .call("Emulation.setDeviceMetricsOverride", metrics)
        .and_then(|_| tab.evaluate(script, CDP_CALL_TIMEOUT))
        .and_then(|_| capture_screenshot(&tab));
    close_tab(debug_port, &id).and(screenshot)
}

/// A call that opens a dialog is answered only after the dialog has closed, but it has had its effect.
fn tolerate_dialog<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(|error| if error.is::<Dialog>() { Ok(T::default()) } else { Err(error) })
}

/// `setup_script` runs after the probe has started, and before the app's first line.
pub fn load_app(tab: &Connection, metro_port: u16, clear_storage: bool, setup_script: &str) -> Result<()> {
    let origin = format!("http://127.0.0.1:{metro_port}");
    if clear_storage {
        tab.call("Storage.clearDataForOrigin", json!({"origin": origin, "storageTypes": "all"}))?;
        tab.call("Network.clearBrowserCookies", json!({}))?;
    }
    tab.call("Page.enable", json!({}))?;
    // With `mobile`, content that is wider than the screen enlarges the layout viewport or zooms the page out. The
    // page's coordinates then differ from those of screenshots and touches.
    let [width, height] = [SCREEN_WIDTH, SCREEN_HEIGHT].map(|points| points as u32);
    let device_metrics = json!({
        "width": width, "height": height, "screenWidth": width, "screenHeight": height,
        "deviceScaleFactor": PIXELS_PER_POINT, "mobile": false,
    });
    tab.call("Emulation.setDeviceMetricsOverride", device_metrics)?;
    tab.call("Emulation.setScrollbarsHidden", json!({"hidden": true}))?;
    tab.call("Emulation.setTouchEmulationEnabled", json!({"enabled": true, "maxTouchPoints": 2}))?;
    tab.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}))?;
    let source = format!("if (window.top === window) {{ {}; {setup_script} }}", build_probe_source(true));
    tab.call("Page.addScriptToEvaluateOnNewDocument", json!({"source": source}))?;
    navigate_to_url(tab, &format!("{origin}/"))?;
    // Otherwise the app's own `history.back()` could leave for about:blank. It fails until the navigation has committed.
    let start_time = Instant::now();
    while tab.call(RESET_HISTORY_METHOD, json!({})).is_err() && start_time.elapsed() < NAVIGATION_COMMIT_TIMEOUT {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn navigate_to_url(tab: &Connection, url: &str) -> Result<()> {
    match tolerate_dialog(tab.call("Page.navigate", json!({"url": url})))?["errorText"].as_str() {
        Some(error) => bail!("the browser could not load {url}: {error}"),
        None => Ok(()),
    }
}

/// A browser that belongs to no DeviceSlot. It ends with this process, however that ends.
pub struct ManagedBrowser {
    pub debug_port: u16,
    watchdog: Child,
}

impl ManagedBrowser {
    pub fn start(program: &Path) -> Result<Self> {
        Self::start_with_profile(program, &tempfile::Builder::new().prefix("execbro-browser").tempdir()?.keep(), true)
    }

    /// The directory `profile` is removed when the browser ends.
    pub fn start_with_profile(program: &Path, profile: &Path, is_headless: bool) -> Result<Self> {
        // The watchdog's standard input closes when this process exits.
        const WATCHDOG_SCRIPT: &str =
            r#""$@" </dev/null & read -r _; kill $!; wait; rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#;
        let browser = web::build_browser_command(program, profile, is_headless);
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", WATCHDOG_SCRIPT]).arg(profile).arg(browser.get_program()).args(browser.get_args());
        watchdog.envs(browser.get_envs().filter_map(|(name, value)| Some((name, value?))));
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let mut managed_browser = Self { debug_port: 0, watchdog: watchdog.spawn()? };
        let started_at = Instant::now();
        while managed_browser.debug_port == 0 {
            ensure!(started_at.elapsed() < 4 * CDP_CALL_TIMEOUT, "{} did not start", program.display());
            std::thread::sleep(Duration::from_millis(20));
            managed_browser.debug_port = web::read_debug_port(profile).unwrap_or_default();
        }
        Ok(managed_browser)
    }
}

impl Drop for ManagedBrowser {
    fn drop(&mut self) {
        // `wait` first closes the watchdog's standard input.
        let _ = self.watchdog.wait();
    }
}

pub struct Tab {
    pub shared_connection: SharedConnection,
    pub metro_port: u16,
    pub debug_port: u16,
}

impl Tab {
    fn get_connection(&self) -> Result<std::sync::Arc<Connection>> {
        self.shared_connection.lock().clone().context("the app's tab is gone; reload_app opens a new one")
    }

    fn call_method(&self, method: &str, params: Value) -> Result<Value> {
        self.get_connection()?.call(method, params)
    }

    /// The connection, or the dialog as an error if one blocks the page.
    fn get_unblocked_connection(&self) -> Result<std::sync::Arc<Connection>> {
        let tab = self.get_connection()?;
        tab.get_dialog().map_or(Ok(tab), |dialog| Err(dialog.into()))
    }

    fn send_input(&self, method: &str, params: Value) -> Result<()> {
        tolerate_dialog(self.call_method(method, params).map(drop))
    }

    /// In the app's navigator, or else in the history of the tab, which stays on the app.
    fn go_back(&self) -> Result<()> {
        let tab = self.get_connection()?;
        let has_navigated =
            tab.evaluate("JSON.parse(__execbro.call('goBack')).value", CDP_CALL_TIMEOUT).map(|value| value == true);
        if has_navigated.or_else(|error| if error.is::<Dialog>() { Ok(true) } else { Err(error) })? {
            return Ok(());
        }
        let history = tab.call("Page.getNavigationHistory", json!({}))?;
        let previous_index = history["currentIndex"].as_u64().and_then(|index| index.checked_sub(1));
        let previous = previous_index.map(|index| &history["entries"][index as usize]);
        let previous = previous.filter(|entry| entry["url"] != "about:blank").context(NO_PREVIOUS_SCREEN_MESSAGE)?;
        self.send_input("Page.navigateToHistoryEntry", json!({"entryId": previous["id"]}))
    }

    fn press_key_in_dialog(&self, key: &str) -> Result<()> {
        let tab = self.get_connection()?;
        match key {
            "enter" => tab.close_dialog(DialogResponse::Accept),
            "escape" | "back" => tab.close_dialog(DialogResponse::Dismiss),
            "space" => self.type_text(" "),
            "backspace" => {
                tab.edit_dialog_text(|text| text.truncate(text.floor_char_boundary(text.len().saturating_sub(1))));
                Ok(())
            }
            _ => bail!("a dialog has no key {key:?}; it has enter, escape, back, space and backspace"),
        }
    }

    fn dispatch_touch(&self, phase: &str, fingers: impl Iterator<Item = Point>) -> Result<()> {
        let points = fingers
            .zip(0..)
            .map(|((x, y), id)| json!({"x": x / PIXELS_PER_POINT, "y": y / PIXELS_PER_POINT, "id": id}));
        self.send_input("Input.dispatchTouchEvent", json!({"type": phase, "touchPoints": Vec::from_iter(points)}))
    }

    fn drag_fingers(&self, fingers: &[(Point, Point)], duration: Duration) -> Result<()> {
        const STEP_COUNT: u32 = 10;
        let get_positions = |step: u32| {
            let interpolate = move |from: f64, to: f64| from + (to - from) * f64::from(step) / f64::from(STEP_COUNT);
            fingers.iter().map(move |(from, to)| (interpolate(from.0, to.0), interpolate(from.1, to.1)))
        };
        self.get_unblocked_connection()?;
        self.dispatch_touch("touchStart", get_positions(0))?;
        for step in 1..=STEP_COUNT {
            std::thread::sleep(duration / STEP_COUNT);
            self.dispatch_touch("touchMove", get_positions(step))?;
        }
        // A finger that lifts while it moves flings the list.
        std::thread::sleep(Duration::from_millis(100));
        self.dispatch_touch("touchEnd", std::iter::empty())
    }

    fn parse_element(&self, node: &Value) -> Option<Element> {
        let [role, label, value] =
            ["role", "name", "value"].map(|key| node[key]["value"].as_str().unwrap_or("").to_owned());
        if label.is_empty() || ["RootWebArea", "InlineTextBox"].contains(&role.as_str()) {
            return None;
        }
        let model = self.call_method("DOM.getBoxModel", json!({"backendNodeId": node["backendDOMNodeId"]})).ok()?;
        let get_coordinate = |index: usize| Some(model["model"]["border"][index].as_f64()? * PIXELS_PER_POINT);
        let left = get_coordinate(0)?;
        let top = get_coordinate(1)?;
        Some(Element {
            role,
            label,
            value,
            id: String::new(),
            frame: [left, top, get_coordinate(4)? - left, get_coordinate(5)? - top],
        })
    }
}

impl Controls for Tab {
    fn capture_screenshot(&self) -> Result<Vec<u8>> {
        capture_screenshot(&*self.get_connection()?).or_else(|error| {
            error.downcast::<Dialog>()?.get_screenshot(|script| render_script(self.debug_port, script))
        })
    }

    fn list_elements(&self) -> Result<Vec<Element>> {
        let tree = match self.call_method("Accessibility.getFullAXTree", json!({})) {
            Ok(tree) => tree,
            Err(error) => return Ok(error.downcast::<Dialog>()?.list_elements()),
        };
        Ok(tree["nodes"].as_array().into_iter().flatten().filter_map(|node| self.parse_element(node)).collect())
    }

    /// Uses mouse events, because the click that follows a touch event is dispatched after an unspecified delay.
    fn press(&self, (x, y): Point, hold_duration: Option<Duration>) -> Result<()> {
        if let Some(dialog) = self.get_connection()?.get_dialog() {
            return dialog
                .find_response((x, y))
                .map_or(Ok(()), |response| self.get_connection()?.close_dialog(response));
        }
        let x = x / PIXELS_PER_POINT;
        let y = y / PIXELS_PER_POINT;
        let build_mouse_event = |phase: &str| json!({"type": phase, "x": x, "y": y, "button": "left", "clickCount": 1});
        let tab = self.get_connection()?;
        let method = "Input.dispatchMouseEvent";
        match hold_duration {
            Some(hold_duration) => self
                .send_input(method, build_mouse_event("mousePressed"))
                .map(|()| std::thread::sleep(hold_duration))?,
            // Waiting for a busy browser's response would turn the tap into a long press.
            None => tab.send(method, build_mouse_event("mousePressed")),
        }
        self.send_input(method, build_mouse_event("mouseReleased"))
    }

    fn swipe(&self, from: Point, to: Point, duration: Duration) -> Result<()> {
        self.drag_fingers(&[(from, to)], duration)
    }

    fn pinch(&self, fingers: [(Point, Point); 2]) -> Result<()> {
        self.drag_fingers(&fingers, Duration::from_millis(300))?;
        // Where the app ignores a pinch the browser zooms the page, which no phone would, and which moves every point.
        self.send_input("Emulation.setPageScaleFactor", json!({"pageScaleFactor": 1}))
    }

    fn type_text(&self, text: &str) -> Result<()> {
        let tab = self.get_connection()?;
        match tab.get_dialog() {
            Some(dialog) if dialog.kind == DialogKind::Prompt => tab.edit_dialog_text(|typed| typed.push_str(text)),
            Some(dialog) => bail!(dialog),
            None => self.send_input("Input.insertText", json!({"text": text}))?,
        }
        Ok(())
    }

    fn press_key(&self, key: &str) -> Result<()> {
        if self.get_connection()?.get_dialog().is_some() {
            return self.press_key_in_dialog(key);
        }
        let (name, code, text) = match key {
            "enter" => ("Enter", 13, "\r"),
            "backspace" => ("Backspace", 8, ""),
            "tab" => ("Tab", 9, ""),
            "escape" => ("Escape", 27, ""),
            "space" => (" ", 32, " "),
            "back" => return self.go_back(),
            _ => bail!("a browser has no key {key:?}; it has enter, backspace, tab, escape, space and back"),
        };
        ["keyDown", "keyUp"].into_iter().try_for_each(|phase| {
            let event = json!({"type": phase, "key": name, "windowsVirtualKeyCode": code, "text": text});
            self.send_input("Input.dispatchKeyEvent", event)
        })
    }

    fn open_url(&self, url: &str) -> Result<()> {
        let app_url = url::Url::parse(&format!("http://127.0.0.1:{}/", self.metro_port))?;
        let url = app_url.join(url)?;
        ensure!(url.origin() == app_url.origin(), "the tab shows only this app; give a path such as /orders");
        navigate_to_url(&*self.get_unblocked_connection()?, url.as_str())
    }

    fn read_system_log(&self, _app_id: &str) -> Result<String> {
        Ok(String::new())
    }

    fn list_installed_apps(&self) -> Result<Vec<String>> {
        bail!(NO_APPS_MESSAGE)
    }

    fn install_app(&self, _file: &Path) -> Result<()> {
        bail!(NO_APPS_MESSAGE)
    }

    fn launch_app(&self, _app_id: &str, _activity: Option<&str>) -> Result<()> {
        bail!(NO_APPS_MESSAGE)
    }

    fn terminate_app(&self, _app_id: &str) -> Result<()> {
        bail!(NO_APPS_MESSAGE)
    }
}
