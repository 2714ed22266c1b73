use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Kind, Object, Spec};

pub type DeviceSlot = Object<DeviceSlotSpec, DeviceSlotStatus>;

impl DeviceSlot {
    /// Every name by which a Task or a setting may refer to this slot.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let aliases = [&self.spec.device_id, &self.status.device, &self.status.device_name];
        std::iter::once(&self.metadata.name).chain(aliases.into_iter().flatten())
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.names().any(|candidate| candidate.eq_ignore_ascii_case(name))
    }
}

/// In the order that a Task with no `devices` prefers them.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Platform {
    Ios,
    Android,
    Web,
}

/// A simulator, emulator or browser that one Task at a time may use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceSlotSpec {
    /// `web` is a headless Chrome or Chromium.
    pub platform: Platform,
    /// A UDID, simulator name or AVD name. `web` needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_id: Option<String>,
    /// A disabled slot is never given to a Task.
    #[serde(default = "default_true")]
    pub enabled: bool,
    /// `false` shows the device's window.
    #[serde(default = "default_true")]
    pub headless: bool,
    /// Keep the device booted while no Task holds it.
    #[serde(default)]
    pub keep_booted: bool,
    /// In a fleet: the Host that has the device. Default: each host has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

fn default_true() -> bool {
    true
}

impl DeviceSlotSpec {
    pub fn new(platform: Platform, device_id: Option<String>) -> Self {
        Self { platform, device_id, enabled: true, headless: true, keep_booted: false, host: None }
    }
}

impl Spec for DeviceSlotSpec {
    type Status = DeviceSlotStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["DeviceSlot", "deviceslot", "deviceslots", "slot"]);

    fn validate(&self) -> Result<(), String> {
        if self.platform != Platform::Web && self.device_id.as_ref().is_none_or(|id| id.trim().is_empty()) {
            return Err(format!("spec.platform: {} needs a deviceId; `execbro devices` lists them", self.platform));
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum DeviceState {
    #[default]
    Off,
    Booting,
    Booted,
    ShuttingDown,
    Unavailable,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceSlotStatus {
    /// What the device is doing.
    pub state: DeviceState,
    /// Why the slot is in this state.
    pub message: String,
    /// The Task that holds the slot, or `operation/NAME`.
    pub holder: Option<String>,
    /// The uid of the Task whose data is on the device.
    pub used_by: Option<String>,
    /// Counts boots, so that a holder notices a device that died and came back.
    pub boot: u32,
    /// Consecutive failed boots.
    pub failed_boots: u32,
    /// A simulator's boot was started, and has not been seen to finish.
    pub boot_pending: bool,
    /// The UDID or AVD name that `spec.deviceId` resolved to.
    pub device: Option<String>,
    /// The device's name.
    pub device_name: Option<String>,
    /// When a simulator was last booted. It distinguishes one boot from the next.
    pub booted_at: Option<String>,
    /// The app that a user is running on the device.
    pub busy_with: Option<String>,
    /// Whether execbro booted the device. Only such a device is ever shut down.
    pub booted_by_us: bool,
    /// Whether `state` is current. A device that no Task requests is not watched.
    pub watched: bool,
    /// Counts watches.
    pub watch: u32,
    /// The `metadata.generation` for which the device was probed.
    pub probed_generation: u64,
    /// The booted browser's DevTools port, on loopback.
    pub debug_port: Option<u16>,
    /// The `metadata.generation` that this status describes.
    pub observed_generation: u64,
    /// `Ready`: whether the slot can be allocated.
    pub conditions: Conditions,
}
