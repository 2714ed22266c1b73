//! One tool call: its target device and its attached screenshots.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use execbro_drivers::native::iphone::{Iphone, list_iphones};
use execbro_drivers::native::{Os, PowerState, list_attached_devices};
use execbro_resources::Platform;
use serde_json::Value;

use super::NOT_PROVISIONED_MESSAGE;
use crate::app::{App, AppTarget, PROBE_CALL_TIMEOUT};
use crate::bridge::{Bridge, to_platform};
use crate::cdp::CDP_CALL_TIMEOUT;
use crate::screen_driver::ScreenDriver;
use crate::screenshot::Screenshot;

const MAX_SCREENSHOTS: usize = 50;

pub struct ToolCall<'a> {
    pub bridge: &'a Bridge,
    pub device: Option<String>,
    pub platform: Option<Platform>,
    screenshots: RefCell<Vec<Screenshot>>,
    app: RefCell<Option<Arc<App>>>,
    contains_app_data: Cell<bool>,
}

/// Returns the candidates with a name that equals `requested`, or else those with a name that contains it, ignoring
/// case and separators.
fn filter_by_name<T>(requested: Option<&str>, all: Vec<T>, get_names: impl Fn(&T) -> Vec<String>) -> Vec<T> {
    let normalize = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let Some(requested) = requested.map(normalize) else { return all };
    let (exact, others): (Vec<T>, Vec<T>) =
        all.into_iter().partition(|candidate| get_names(candidate).iter().any(|name| normalize(name) == requested));
    let contains_name = |candidate: &T| get_names(candidate).iter().any(|name| normalize(name).contains(&requested));
    if exact.is_empty() { others.into_iter().filter(contains_name).collect() } else { exact }
}

impl<'a> ToolCall<'a> {
    pub fn new(bridge: &'a Bridge) -> Self {
        let (device, platform, screenshots, app, contains_app_data) = Default::default();
        Self { bridge, device, platform, screenshots, app, contains_app_data }
    }

    /// Returns the screenshots, and whether the text contains app data.
    pub fn finish(self) -> (Vec<Screenshot>, bool) {
        // The call may have signed in.
        self.app.take().inspect(|app| app.register_credentials());
        (self.screenshots.take(), self.contains_app_data.get())
    }

    pub fn mark_as_app_data(&self) {
        self.contains_app_data.set(true);
    }

    /// Lists the apps that match the call's device and platform.
    pub fn list_matching_apps(&self) -> Vec<Arc<App>> {
        let mut apps = self.bridge.apps();
        apps.retain(|app| self.platform.is_none_or(|platform| platform == app.platform));
        filter_by_name(self.device.as_deref(), apps, |app| {
            let id = if let AppTarget::Managed(pin) = &app.target { &pin.device } else { "" };
            let app_id = app.app_id().unwrap_or_default();
            vec![
                app.name.clone(),
                app.platform.to_string(),
                id.to_owned(),
                format!("{}:{}", app.name, app.port),
                app_id.into(),
            ]
        })
    }

    /// Selects the target app, whether or not it responds.
    pub fn select_app(&self) -> Result<Arc<App>> {
        let mut apps = self.list_matching_apps();
        if apps.iter().any(|app| app.is_connected()) && self.bridge.task().is_none() {
            apps.retain(|app| app.is_connected());
        }
        let format_apps = |apps: &[Arc<App>]| {
            Vec::from_iter(apps.iter().map(|app| format!("{}:{} ({})", app.name, app.port, app.platform))).join(", ")
        };
        match (&apps[..], &self.bridge.apps()[..]) {
            ([app], _) => Ok(app.clone()),
            ([], []) if self.bridge.task().is_some() => bail!(NOT_PROVISIONED_MESSAGE),
            ([], []) => bail!("No app is connected. Start the app, then call scan_metro."),
            ([], all) => bail!("no such device is connected; there is: {}", format_apps(all)),
            (matches, _) => bail!("say which one with `device`: {}", format_apps(matches)),
        }
    }

    /// Returns the target app, with its journal synced if the app responds.
    pub fn get_app_with_journal(&self) -> Result<Arc<App>> {
        let app = self.select_app()?;
        self.mark_as_app_data();
        if app.sync_journal(PROBE_CALL_TIMEOUT).is_ok() {
            app.register_credentials();
        }
        Ok(app)
    }

    /// Returns the target app, and fails unless it responds.
    pub fn get_responsive_app(&self) -> Result<Arc<App>> {
        let app = self.select_app()?;
        self.mark_as_app_data();
        app.sync_journal(CDP_CALL_TIMEOUT)?;
        app.register_credentials();
        Ok(self.app.borrow_mut().insert(app).clone())
    }

    /// Returns the driver of the target device. Outside a Task, that can be a device without a connected app.
    pub fn get_screen_driver(&self) -> Result<ScreenDriver> {
        if self.bridge.task().is_some() || !self.list_matching_apps().is_empty() {
            return ScreenDriver::from_app(&self.get_app_with_journal()?);
        }
        let simulators = Os::Ios
            .discover_devices()
            .unwrap_or_default()
            .into_iter()
            .filter(|simulator| simulator.power_state == PowerState::On);
        let simulators = simulators.map(|simulator| (Os::Ios, simulator.id, simulator.name));
        let androids = list_attached_devices()
            .unwrap_or_default()
            .into_iter()
            .map(|device| (Os::Android, device.serial, device.model));
        let on_platform = simulators
            .chain(androids)
            .filter(|(os, ..)| self.platform.is_none_or(|platform| platform == to_platform(*os)));
        let get_names = |(os, id, name): &(Os, String, String)| vec![id.clone(), name.clone(), os.name().into()];
        match &filter_by_name(self.device.as_deref(), on_platform.collect(), get_names)[..] {
            [] => self.find_iphone(),
            [(os, id, name)] => {
                // Its app may be connected under Metro's name for the device.
                let mut apps = self.bridge.apps();
                apps.retain(|app| app.platform == to_platform(*os) && app.name.starts_with(name.as_str()));
                self.mark_as_app_data();
                let app = apps.pop().filter(|_| apps.is_empty());
                Ok(ScreenDriver { name: name.clone(), controls: os.create_controls(id).into(), app })
            }
            matches => {
                bail!("say which one with `device`: {}", Vec::from_iter(matches.iter().map(|one| &*one.1)).join(", "))
            }
        }
    }

    /// Finds the matching attached iPhone or iPad, when no simulator or Android device matches.
    fn find_iphone(&self) -> Result<ScreenDriver> {
        const NO_DEVICE_MESSAGE: &str =
            "there is no such device that is on; list_devices shows them, and scan_metro connects to apps";
        ensure!(self.platform != Some(Platform::Android), NO_DEVICE_MESSAGE);
        let get_names = |phone: &Iphone| vec![phone.udid.clone(), phone.name().to_owned(), Os::Ios.name().into()];
        match &filter_by_name(self.device.as_deref(), list_iphones().context(NO_DEVICE_MESSAGE)?, get_names)[..] {
            [] => bail!(NO_DEVICE_MESSAGE),
            [phone] => {
                self.mark_as_app_data();
                Ok(ScreenDriver { name: phone.name().to_owned(), controls: Arc::new(phone.clone()), app: None })
            }
            matches => {
                bail!(
                    "say which one with `device`: {}",
                    Vec::from_iter(matches.iter().map(|one| &*one.udid)).join(", ")
                )
            }
        }
    }

    pub fn attach_screenshot(&self, screenshot: Screenshot) {
        self.screenshots.borrow_mut().push(screenshot);
    }

    /// Attaches a screenshot, and stores it for `get_images`.
    pub fn capture_screen(&self, screen_driver: &ScreenDriver, label: &str) -> Result<Screenshot> {
        let screenshot = Screenshot::from_png(&screen_driver.controls.capture_screenshot()?)?;
        let mut history = self.bridge.screenshots.lock();
        let number = history.back().map_or(1, |(last, ..)| last + 1);
        history.push_back((number, format!("{label} on {}", screen_driver.name), screenshot.clone()));
        if history.len() > MAX_SCREENSHOTS {
            history.pop_front();
        }
        self.attach_screenshot(screenshot.clone());
        Ok(screenshot)
    }

    /// Resolves the caller's `path`. The bridge runs outside a Task's sandbox, so in a Task it allows only the
    /// sandbox's directories.
    pub fn resolve_path(&self, path: &Path) -> Result<PathBuf> {
        let Some(task) = self.bridge.task() else { return Ok(std::path::absolute(execbro_disk::expand_tilde(path))?) };
        let path = task.worktree.join(path);
        let (directory, name) = path.parent().zip(path.file_name()).context("the path names no file")?;
        let directory = fs_err::canonicalize(directory)?;
        let is_inside = |root: &Path| root.canonicalize().is_ok_and(|root| directory.starts_with(root));
        // The state directory, with other Tasks' worktrees, may itself be in a temporary directory.
        let is_temporary = (is_inside(&std::env::temp_dir()) || is_inside(Path::new("/tmp")))
            && !task.worktree.ancestors().nth(2).is_some_and(is_inside);
        ensure!(
            is_inside(&task.worktree) || is_temporary,
            "{} is outside the worktree and the temporary folder",
            path.display()
        );
        Ok(directory.join(name))
    }

    /// Formats `value` as JSON of at most about `max_chars`. The deepest levels are pruned first, so that the structure
    /// stays readable.
    pub fn format_json(&self, value: &Value, max_chars: usize) -> String {
        let redactor = &self.bridge.redactor;
        // A pruned copy may contain a credential without the key name that identifies it in `value`.
        redactor.detect_secrets(&value.to_string(), None);
        if value.to_string().len() <= max_chars {
            return value.to_string();
        }
        let limits = [(8, 50), (6, 20), (4, 20), (3, 10), (2, 10)];
        let mut pruned = limits.into_iter().map(|(depth, items)| prune_json(value, depth, items).to_string());
        let output =
            pruned.find(|text| text.len() <= max_chars).unwrap_or_else(|| prune_json(value, 1, 10).to_string());
        redactor.redact_and_truncate(&output, max_chars)
    }
}

fn prune_json(value: &Value, depth: usize, max_items: usize) -> Value {
    match value {
        Value::Array(items) if depth == 0 => format!("[{} items]", items.len()).into(),
        Value::Object(fields) if depth == 0 => format!("[{} keys]", fields.len()).into(),
        Value::Array(items) => {
            let omission_notice =
                (items.len() > max_items).then(|| format!("[{} more]", items.len() - max_items).into());
            items
                .iter()
                .take(max_items)
                .map(|item| prune_json(item, depth - 1, max_items))
                .chain(omission_notice)
                .collect()
        }
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key, prune_json(field, depth - 1, max_items))).collect()
        }
        _ => value.clone(),
    }
}
