//! The differences between a browser and a device: how the app is found, started, stopped and controlled.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use execbro_drivers::metro::Metro;
use execbro_drivers::native::build::Artifact;
use execbro_drivers::native::controls::Controls;
use execbro_drivers::native::iphone::list_iphones;
use execbro_drivers::native::{Os, PowerState, list_attached_devices};
use parking_lot::Mutex;
use serde_json::json;

use super::{App, PROBE_CALL_TIMEOUT};
use crate::browser::{self, ManagedBrowser, Tab};
use crate::cdp::{CDP_CALL_TIMEOUT, Connection};
use crate::dialog::DialogResponse;
use crate::inspector::{self, Page};

pub enum AppTarget {
    Browser {
        debug_port: u16,
        /// Set if the browser does not belong to a DeviceSlot.
        _own: Option<ManagedBrowser>,
    },
    /// A Task's device, on which the bridge starts the app.
    Managed(ManagedDevice),
    /// An app that was started externally and discovered through its Metro.
    Discovered { os: Os, page: Page, controls: OnceLock<Arc<dyn Controls>> },
}

pub struct ManagedDevice {
    pub os: Os,
    pub device: String,
    pub controls: Arc<dyn Controls>,
    pub artifact: Artifact,
    pub metro: Option<Metro>,
    pub claims: DeviceClaims,
}

/// Maps Metro's device keys to the Task's devices. Metro cannot distinguish two identical emulators, so a Task's apps
/// are started sequentially, and each claims the key that has newly appeared.
pub type DeviceClaims = Arc<Mutex<BTreeMap<String, String>>>;

impl App {
    pub fn app_id(&self) -> Option<&str> {
        match &self.target {
            AppTarget::Browser { .. } => None,
            AppTarget::Managed(managed_device) => Some(&managed_device.artifact.id),
            AppTarget::Discovered { page, .. } => Some(&page.app_id),
        }
    }

    pub fn require_javascript(&self) -> Result<()> {
        ensure!(
            !matches!(self.target, AppTarget::Managed(ManagedDevice { metro: None, .. })),
            "this is no React Native app. Use screenshot, get_accessibility_tree, tap, swipe and get_logs with \
             source: native; provision builds and starts it again"
        );
        Ok(())
    }

    pub(super) fn connect_through_metro(&self) -> Result<Connection> {
        let describe_disconnection =
            || format!("the app on {} is not connected to the Metro on port {}", self.name, self.port);
        match &self.target {
            AppTarget::Browser { .. } => bail!("the app's tab is gone; reload_app opens a new one"),
            AppTarget::Discovered { page, .. } => {
                let mut pages = inspector::list_pages(self.port).with_context(describe_disconnection)?.into_iter();
                pages
                    .find(|other| other.device_key == page.device_key)
                    .with_context(describe_disconnection)?
                    .connect(self.port)
            }
            AppTarget::Managed(managed_device) => {
                managed_device.require_metro(PROBE_CALL_TIMEOUT)?;
                let mut failure = None;
                for page in inspector::list_pages(self.port)?.iter().filter(|page| managed_device.may_claim(page)) {
                    match page.connect(self.port) {
                        Ok(connection) => {
                            managed_device.claims.lock().insert(page.device_key.clone(), managed_device.device.clone());
                            return Ok(connection);
                        }
                        Err(error) => failure = Some(error),
                    }
                }
                Err(failure.unwrap_or_else(|| anyhow::anyhow!(describe_disconnection())))
            }
        }
    }

    /// Stops the app, if the bridge manages it.
    pub fn stop(&self) -> Result<()> {
        match &self.target {
            AppTarget::Discovered { .. } => Ok(()),
            AppTarget::Browser { debug_port, .. } => {
                self.disconnect();
                browser::replace_tabs_with_blank(*debug_port).map(drop)
            }
            AppTarget::Managed(managed_device) => {
                self.disconnect();
                managed_device.controls.terminate_app(&managed_device.artifact.id)
            }
        }
    }

    /// Restarts the app without waiting for it. A discovered app is only reloaded.
    pub fn start(&self, clear_storage: bool) -> Result<()> {
        match &self.target {
            AppTarget::Discovered { .. } => return self.reload(),
            AppTarget::Managed(managed_device @ ManagedDevice { metro: None, .. }) => {
                self.stop()?;
                return managed_device.controls.launch_app(&managed_device.artifact.id, None);
            }
            AppTarget::Managed(managed_device) => {
                // An iOS app whose Metro does not respond silently falls back to port 8081.
                managed_device.require_metro(CDP_CALL_TIMEOUT)?;
                self.stop()?;
                self.begin_run(&mut self.run.lock());
                managed_device.os.open_device(&managed_device.device).launch(&managed_device.artifact, self.port)?;
            }
            AppTarget::Browser { debug_port, .. } => {
                self.disconnect();
                let mut run = self.run.lock();
                self.begin_run(&mut run);
                let tab = self.attach(&mut run, browser::replace_tabs_with_blank(*debug_port)?)?;
                self.enable_profiler(&tab)?;
                let setup_script = format!("__execbro.call('biasRandom', {})", self.get_random_bias());
                browser::load_app(&tab, self.port, clear_storage, &setup_script)?;
            }
        }
        self.enable_reconnect();
        Ok(())
    }

    /// Returns once the app's JavaScript has been asked to start again.
    pub fn reload(&self) -> Result<()> {
        self.enable_reconnect();
        self.close_dialog(DialogResponse::Dismiss)?;
        self.sync_journal(PROBE_CALL_TIMEOUT)?;
        self.call_probe("reload", json!({})).map(drop)
    }

    /// Whether the app's process is known to have ended.
    pub fn has_exited(&self) -> Result<bool> {
        let AppTarget::Managed(managed_device) = &self.target else { return Ok(false) };
        Ok(!managed_device
            .os
            .open_device(&managed_device.device)
            .list_running_apps()?
            .contains(&managed_device.artifact.id))
    }

    pub fn get_controls(&self) -> Result<Arc<dyn Controls>> {
        Ok(match &self.target {
            AppTarget::Browser { debug_port, .. } => Arc::new(Tab {
                shared_connection: self.shared_connection.clone(),
                metro_port: self.port,
                debug_port: *debug_port,
            }),
            AppTarget::Managed(managed_device) => managed_device.controls.clone(),
            AppTarget::Discovered { os, page, controls } => match controls.get() {
                Some(cached_controls) => cached_controls.clone(),
                None => {
                    let device = resolve_device_id(*os, page).map(|id| os.create_controls(&id).into());
                    let device = device.or_else(|error| find_iphone(*os, page).ok_or(error))?;
                    controls.get_or_init(|| device).clone()
                }
            },
        })
    }
}

impl ManagedDevice {
    fn require_metro(&self, timeout: std::time::Duration) -> Result<()> {
        ensure!(self.metro.iter().any(|metro| metro.is_ready(timeout)), "this worktree's Metro is not running");
        Ok(())
    }

    fn may_claim(&self, page: &Page) -> bool {
        let claims = self.claims.lock();
        let is_this_device = |owner: &String| *owner == self.device;
        page.app_id == self.artifact.id
            && claims.get(&page.device_key).map_or_else(|| !claims.values().any(is_this_device), is_this_device)
    }
}

/// Metro identifies a simulator by its name and an Android device by its model, but neither by its id.
fn resolve_device_id(os: Os, page: &Page) -> Result<String> {
    let name = &page.device_name;
    let ids: Vec<String> = match os {
        Os::Ios => {
            let booted = os.discover_devices()?.into_iter().filter(|simulator| simulator.power_state == PowerState::On);
            booted.filter(|simulator| simulator.name == *name).map(|simulator| simulator.id).collect()
        }
        Os::Android => list_attached_devices()?
            .into_iter()
            .filter(|device| name.starts_with(&device.model))
            .map(|device| device.serial)
            .collect(),
    };
    match &ids[..] {
        [id] => Ok(id.clone()),
        [] => bail!("{name} is no simulator or adb device of this machine, so it cannot be touched or pictured"),
        _ => bail!("{name} could be any of {}; pass one of those as `device`", ids.join(", ")),
    }
}

/// The one attached iPhone or iPad that has the name that `page` reports.
fn find_iphone(os: Os, page: &Page) -> Option<Arc<dyn Controls>> {
    let mut phones = (os == Os::Ios).then(list_iphones)?.ok()?;
    phones.retain(|phone| phone.name() == page.device_name || phone.class.as_ref() == Some(&page.device_name));
    let [phone] = <[_; 1]>::try_from(phones).ok()?;
    Some(Arc::new(phone))
}
