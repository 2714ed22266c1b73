//! DeviceSlots. A device's id reaches `simctl` and `adb`, so it is only ever one that discovery has just reported.

use std::time::{Duration, Instant};

use axum::Json;
use execbro_client::Patch;
use execbro_resources::{DeviceSlot, DeviceSlotSpec, DeviceState, Host, HostSpec, HostStatus, Platform};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{SUCCESS, Success};
use crate::endpoint::{ApiRequest, Created, Post};
use crate::{ApiError, ApiResult, Dashboard, DiscoveredDeviceInfo};

/// For a listing of all platforms, so that one tool that hangs does not delay the others' devices.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// The DeviceSlot's name.
    id: String,
    platform: Platform,
    device_id: Option<String>,
    enabled: bool,
    headless: bool,
    busy: bool,
    /// The id of the Task that has it, or `operation/NAME`.
    held_by: Option<String>,
    state: DeviceState,
    message: String,
}

impl From<DeviceSlot> for Slot {
    fn from(DeviceSlot { metadata, spec, status, .. }: DeviceSlot) -> Self {
        Self {
            id: metadata.name,
            platform: spec.platform,
            device_id: spec.device_id,
            enabled: spec.enabled,
            headless: spec.headless,
            busy: status.holder.is_some(),
            held_by: status.holder,
            state: status.state,
            message: status.message,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Slots {
    slots: Vec<Slot>,
    /// In a fleet.
    hosts: Vec<FleetHost>,
}

#[derive(Serialize, JsonSchema)]
pub struct FleetHost {
    id: String,
    online: bool,
    unschedulable: bool,
    /// The ids of the Tasks that run there.
    tasks: Vec<String>,
    status: HostStatus,
}

#[derive(Deserialize, JsonSchema)]
pub struct DiscoveryQuery {
    /// Only this platform's devices, for which the response waits as long as its tool's timeout.
    platform: Option<Platform>,
}

#[derive(Serialize, JsonSchema)]
pub struct DiscoveryError {
    platform: Platform,
    message: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Devices {
    devices: Vec<DiscoveredDeviceInfo>,
    /// One for each platform whose devices could not be listed.
    errors: Vec<DiscoveryError>,
}

fn get_slot(dashboard: &Dashboard, id: &str) -> ApiResult<DeviceSlot> {
    let slot = dashboard.client.store.find::<DeviceSlotSpec>(id)?.filter(|slot| !slot.is_deleting());
    slot.ok_or_else(|| ApiError::not_found(format!("there is no slot {id:?}")))
}

fn require_free_slot(dashboard: &Dashboard, id: &str) -> ApiResult<DeviceSlot> {
    let slot = get_slot(dashboard, id)?;
    match &slot.status.holder {
        Some(holder) => {
            let kind = if holder.contains('/') { "" } else { "task/" };
            Err(ApiError::conflict(format!("{kind}{holder} is using {id}; try again when it has ended")))
        }
        None => Ok(slot),
    }
}

pub fn list_slots(dashboard: &Dashboard, _: ApiRequest) -> ApiResult<Json<Slots>> {
    let slots = dashboard.client.store.list_typed::<DeviceSlotSpec>()?.into_iter().filter(|slot| !slot.is_deleting());
    let describe = |Host { metadata, spec, status, .. }| FleetHost {
        tasks: dashboard.queue.list_running_tasks(&metadata.name),
        id: metadata.name,
        online: status.is_online(),
        unschedulable: spec.unschedulable,
        status,
    };
    let hosts = dashboard.client.store.list_typed::<HostSpec>()?.into_iter().map(describe).collect();
    Ok(Json(Slots { slots: slots.map(Slot::from).collect(), hosts }))
}

pub fn list_discovered_devices(
    dashboard: &Dashboard,
    ApiRequest { query, .. }: ApiRequest<DiscoveryQuery>,
) -> ApiResult<Json<Devices>> {
    let start_discovery = |platform| {
        let machine = dashboard.machine.clone();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(machine.discover_devices(platform)));
        (platform, receiver)
    };
    let platforms =
        query.platform.map_or(vec![Platform::Ios, Platform::Android, Platform::Web], |platform| vec![platform]);
    let timeout = if query.platform.is_some() { Duration::MAX } else { DISCOVERY_TIMEOUT };
    let started_at = Instant::now();
    let mut response = Devices::default();
    for (platform, receiver) in Vec::from_iter(platforms.into_iter().map(start_discovery)) {
        let result = receiver.recv_timeout(timeout.saturating_sub(started_at.elapsed()));
        match result.unwrap_or_else(|_| Err(anyhow::anyhow!("its tool did not respond within {} s", timeout.as_secs())))
        {
            Ok(devices) => response.devices.extend(devices),
            Err(error) => {
                let is_missing =
                    error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == std::io::ErrorKind::NotFound);
                let message =
                    if is_missing { format!("{error}, which is not installed") } else { format!("{error:#}") };
                response.errors.push(DiscoveryError { platform, message });
            }
        }
    }
    Ok(Json(response))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSlot {
    platform: Platform,
    /// From `GET /api/devices/discovered`.
    device_id: String,
}

pub fn add_slot(dashboard: &Dashboard, ApiRequest { body, .. }: Post<NewSlot>) -> ApiResult<Created<Slot>> {
    let NewSlot { platform, device_id } = body;
    let mut devices = dashboard.machine.discover_devices(platform).unwrap_or_default().into_iter();
    let device = devices.find(|device| device.device_id == device_id);
    let device =
        device.ok_or_else(|| ApiError::invalid(format!("this machine has no {platform} device {device_id:?}")))?;
    if let Some(slot) = &device.slot {
        return Err(ApiError::conflict(format!("{} already has the slot {slot}", device.name)));
    }
    Ok(Created(get_slot(dashboard, &dashboard.machine.add_slot(&device)?)?.into()))
}

/// A field that is left out is left alone.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SlotChange {
    enabled: Option<bool>,
    headless: Option<bool>,
}

pub fn update_slot(dashboard: &Dashboard, ApiRequest { id, body, .. }: Post<SlotChange>) -> ApiResult<Json<Slot>> {
    let key = require_free_slot(dashboard, &id)?.key();
    dashboard.client.patch(&key, &Patch::Merge(json!({"spec": body})), false).map_err(ApiError::from_client_error)?;
    Ok(Json(get_slot(dashboard, &id)?.into()))
}

pub fn remove_slot(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Json<Success>> {
    let slot = require_free_slot(dashboard, &api_request.id)?;
    dashboard.client.store.delete(&slot.key(), &slot.metadata.uid).map_err(ApiError::from_client_error)?;
    Ok(SUCCESS)
}
