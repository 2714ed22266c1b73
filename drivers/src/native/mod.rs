//! iOS simulators and Android emulators, behind one interface, and the builds that run on them.

mod adb;
mod android;
mod android_build;
mod android_controls;
pub mod app_data;
pub mod build;
mod cocoapods;
pub mod controls;
mod flutter_build;
mod ios;
mod ios_build;
mod ios_controls;
mod ios_display;
mod ios_input;
mod ios_links;
pub mod iphone;
mod reservation;
pub mod sources;
mod tool;

use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::adb::find_adb_program;
pub use self::android::list_running_emulators;
pub use self::android_controls::{AttachedDevice, list_attached_devices};
use self::build::Artifact;
use self::controls::Controls;
pub use self::ios_build::find_build_product as xcode_product;
pub use self::ios_input::InputDriver;
pub use self::reservation::get_reservation_lock_path;

/// The predicate that picks installed apps' lines from a simulator's log.
pub const IOS_APP_LOG_PREDICATE: &str = r#"processImagePath CONTAINS "/Containers/Bundle/Application/""#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Os {
    Ios,
    Android,
}

/// A simulator or AVD that this machine has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DiscoveredDevice {
    /// The UDID or the AVD name. Never an adb serial, which the next emulator inherits.
    pub id: String,
    pub name: String,
    #[serde(rename = "power")]
    pub power_state: PowerState,
    /// Distinguishes the boots of a simulator.
    #[serde(default)]
    pub booted_at: Option<String>,
    /// For a simulator, such as `26.5`.
    #[serde(default)]
    pub os_version: Option<String>,
}

impl DiscoveredDevice {
    pub fn has_name(&self, name: &str) -> bool {
        [&self.id, &self.name].iter().any(|identifier| identifier.eq_ignore_ascii_case(name))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PowerState {
    Off,
    #[serde(rename = "Changing")]
    Transitioning,
    On,
}

/// The action that remains after the first step of a boot.
pub enum BootAction {
    Done,
    /// The device is on for as long as this program runs.
    Run(Command),
}

/// One simulator or emulator. Every call has a timeout and is idempotent.
pub trait Device {
    fn boot(&self, headless: bool, timeout: Duration) -> Result<BootAction>;
    fn shut_down(&self) -> Result<()>;
    /// The ids of the development apps that are running.
    fn list_running_apps(&self) -> Result<Vec<String>>;
    fn install(&self, app: &Artifact, timeout: Duration) -> Result<()>;
    fn uninstall(&self, app_id: &str) -> Result<()>;
    /// Restarts the app, connected to the Metro on `port`.
    fn launch(&self, app: &Artifact, port: u16) -> Result<()>;
    /// Stops the app and removes its Metro configuration.
    fn release_app(&self, app_id: &str, port: u16) -> Result<()>;
    fn save_screenshot(&self, file: &Path) -> Result<()>;
    /// Records the screen until `stop` is set, and returns once the video is complete. It may span several files, each
    /// of which is passed to `on_file_start`.
    fn record_screen(&self, file: &Path, stop: &AtomicBool, on_file_start: fn(&Path) -> Result<()>) -> Result<()>;
}

impl Os {
    pub const ALL: [Self; 2] = [Self::Ios, Self::Android];

    /// As Metro and Expo spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ios => "ios",
            Self::Android => "android",
        }
    }

    /// Every device, the newest system first.
    pub fn discover_devices(self) -> Result<Vec<DiscoveredDevice>> {
        match self {
            Self::Ios => ios::discover_devices(),
            Self::Android => android::discover_devices(),
        }
    }

    /// Finds the device with the id or name `requested_name`. Names are not unique; the newest OS version takes
    /// precedence.
    pub fn find_device(self, requested_name: &str) -> Result<DiscoveredDevice> {
        let device = self.discover_devices()?.into_iter().find(|device| device.has_name(requested_name));
        let kind = if self == Self::Ios { "simulator" } else { "AVD" };
        device.ok_or_else(|| anyhow::anyhow!("there is no {kind} {requested_name:?}; `execbro devices` lists them"))
    }

    /// `id` is a UDID, an AVD name or an adb serial.
    pub fn create_controls(self, id: &str) -> Box<dyn Controls> {
        match self {
            Self::Ios => Box::new(ios_controls::SimulatorControls::new(id)),
            Self::Android => Box::new(android_controls::AndroidControls(id.to_owned())),
        }
    }

    pub fn open_device(self, id: &str) -> Box<dyn Device> {
        match self {
            Self::Ios => Box::new(ios::Simulator(id.to_owned())),
            Self::Android => Box::new(android::Emulator(id.to_owned())),
        }
    }
}
