//! What the allocator has granted, and why others wait. Only the allocator writes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use execbro_drivers::host::SleepInhibitor;
use execbro_resources::{AgentType, AllocatedDevice, Operation, Reason};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// The holder: a Task's name, or `operation/NAME`.
    pub task: String,
    #[serde(rename = "turn")]
    pub worker_slot: bool,
    pub devices: Vec<AllocatedDevice>,
    pub port: Option<u16>,
}

/// The device and port that an Operation reserves while it runs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Claim {
    pub name: String,
    pub uid: String,
    pub created: Option<jiff::Timestamp>,
    pub device: Option<AllocatedDevice>,
    pub port: Option<u16>,
    pub has_started: bool,
}

impl Claim {
    pub fn from_operation(operation: &Operation) -> Option<Self> {
        let planned = operation.spec.planned.as_ref().filter(|_| !operation.status.phase.has_ended())?;
        let device = planned.slot.clone().zip(operation.spec.platform);
        (device.is_some() || planned.port.is_some()).then(|| Self {
            name: operation.name().to_owned(),
            uid: operation.metadata.uid.clone(),
            created: operation.metadata.creation_timestamp,
            device: device.map(|(slot, platform)| AllocatedDevice { slot, platform }),
            port: planned.port,
            has_started: operation.status.started_at.is_some(),
        })
    }
}

/// Why a Task's needs are not granted.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WaitReason {
    pub reason: Reason,
    pub message: String,
    /// No Task's completion would satisfy the needs; the user must intervene.
    pub is_unsatisfiable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// By Task uid.
    pub grants: BTreeMap<String, Grant>,
    /// The agents whose expired login or start-up failure the user has been told about.
    #[serde(rename = "told")]
    pub notified_of_login: BTreeSet<AgentType>,
    /// The agents for which the user has been notified of a usage limit.
    #[serde(default)]
    #[serde(rename = "told_of_limit")]
    pub notified_of_limit: BTreeSet<AgentType>,
}

#[derive(Default)]
pub(crate) struct AllocatorState {
    pub ledger: Mutex<Ledger>,
    pub wait_reasons: Mutex<Arc<BTreeMap<String, WaitReason>>>,
    pub throttled_until: Mutex<Option<Instant>>,
    pub sleep_inhibitor: Mutex<Option<SleepInhibitor>>,
}

impl AllocatorState {
    pub fn get_allocation(&self, uid: &str) -> (Grant, Option<WaitReason>) {
        (self.ledger.lock().grants.get(uid).cloned().unwrap_or_default(), self.wait_reasons.lock().get(uid).cloned())
    }

    /// The name and uid of the Task that holds a slot.
    pub fn find_holder(&self, slot: &str) -> Option<(String, String)> {
        let ledger = self.ledger.lock();
        let (uid, grant) =
            ledger.grants.iter().find(|(_, grant)| grant.devices.iter().any(|device| device.slot == slot))?;
        Some((grant.task.clone(), uid.clone()))
    }
}
