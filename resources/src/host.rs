use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AgentType, ConditionType, Conditions, DeviceState, Kind, Object, Platform, Spec};

pub type Host = Object<HostSpec, HostStatus>;

/// One machine of a fleet. Its controller makes it, and it exists only on Kubernetes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HostSpec {
    /// Finish the assigned Tasks, and accept no more.
    #[serde(default)]
    pub unschedulable: bool,
}

impl Spec for HostSpec {
    type Status = HostStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["Host", "host", "hosts", "ho"]);
    const GENERATED: bool = true;

    fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HostStatus {
    /// The host's execbro version.
    pub version: String,
    /// The maximum number of concurrent Tasks, excluding those that hold devices.
    pub capacity: usize,
    /// The agents that are installed and logged in.
    pub agents: Vec<AgentType>,
    /// The platforms for which the host has a usable slot.
    pub platforms: Vec<Platform>,
    /// Its DeviceSlots.
    pub slots: Vec<HostSlot>,
    /// For each Repo, `Ready` or why this host cannot use it.
    pub repos: BTreeMap<String, String>,
    /// The `metadata.generation` that this status describes.
    pub observed_generation: u64,
    /// `Ready`: whether it is online.
    pub conditions: Conditions,
}

impl HostStatus {
    pub const REPO_READY: &str = "Ready";

    pub fn is_online(&self) -> bool {
        self.conditions.is_true(ConditionType::Ready)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostSlot {
    /// The slot's name, followed by its aliases.
    pub names: Vec<String>,
    /// The kind of device.
    pub platform: Platform,
    /// Whether the slot is enabled and its device exists.
    pub usable: bool,
    /// What the device is doing.
    pub state: DeviceState,
    /// The Task that holds it.
    pub holder: Option<String>,
}
