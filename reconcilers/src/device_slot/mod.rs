//! A slot's device is booted while a Task holds the slot, and is then restored to its previous state.

mod browser;
mod native;

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_disk::failpoint;
use execbro_drivers::runs::RunState;
use execbro_jobs::get_native_os;
use execbro_resources::{
    ConditionStatus, ConditionType, DeviceSlot, DeviceSlotSpec, DeviceSlotStatus, DeviceState, Platform,
};
use jiff::{SignedDuration, Timestamp};

use crate::ReconcileContext;

const MAX_FAILED_BOOTS: u32 = 3;
/// The delay before a device that fails to boot is retried.
const BOOT_COOLDOWN: SignedDuration = SignedDuration::from_mins(1);

/// The name and uid of the Task that holds a slot.
type Holder = Option<(String, String)>;

pub(crate) fn reconcile(name: &str, context: &ReconcileContext) -> Result<Requeue> {
    let Some(slot) = context.store.find::<DeviceSlotSpec>(name)? else { return Ok(Requeue::Idle) };
    let holder = context.allocator.find_holder(name);
    match get_native_os(slot.spec.platform) {
        Some(os) => native::reconcile(&slot, os, holder, context),
        None => browser::reconcile(&slot, holder, context),
    }
}

/// Whether the device is booted for `holder_uid`. After a reboot the slot's status is briefly stale.
pub(crate) fn is_ready_for(slot: &DeviceSlot, holder_uid: &str, context: &ReconcileContext) -> Result<bool> {
    if slot.status.state != DeviceState::Booted || slot.status.used_by.as_deref() != Some(holder_uid) {
        return Ok(false);
    }
    let (name, is_current) = match slot.spec.platform {
        Platform::Web => (browser::format_run_name(&slot.status), true),
        _ => (native::format_watch_run_name(&slot.status), slot.status.watched),
    };
    Ok(is_current && context.runs.get_run(&slot.metadata.uid, &name).read_state()? == RunState::Alive)
}

/// Builds the initial status of every decision.
fn initialize_status(slot: &DeviceSlot, holder: &Holder, now: Timestamp) -> DeviceSlotStatus {
    let mut status = slot.status.clone();
    let unready_since = status.conditions.get(ConditionType::Ready).map_or(now, |ready| ready.last_transition_time);
    let has_cooldown_elapsed =
        status.failed_boots >= MAX_FAILED_BOOTS && now.duration_since(unready_since).abs() > BOOT_COOLDOWN;
    if has_cooldown_elapsed || status.observed_generation != slot.metadata.generation {
        status.failed_boots = 0;
        status.conditions.remove(ConditionType::Ready);
    }
    status.observed_generation = slot.metadata.generation;
    status.holder = holder.as_ref().map(|(name, _)| name.clone());
    status
}

/// Completes a decision: sets whether the slot can be granted, and the reason if it cannot.
fn set_ready_condition(
    slot: &DeviceSlot,
    status: &mut DeviceSlotStatus,
    unavailable_reason: Option<String>,
    now: Timestamp,
) {
    if status.state == DeviceState::Booted {
        status.failed_boots = 0;
    }
    let (condition_status, reason, message) = match (unavailable_reason, &status.busy_with) {
        (Some(unavailable_reason), _) => (ConditionStatus::False, "Unavailable", unavailable_reason),
        _ if !slot.spec.enabled => (ConditionStatus::False, "Disabled", "it is disabled".to_owned()),
        (None, Some(app)) => (ConditionStatus::False, "InUse", format!("someone is running {app} on it")),
        (None, None) => (ConditionStatus::True, "Usable", String::new()),
    };
    status.conditions.set(ConditionType::Ready, condition_status, reason, &message, now);
    status.message = message;
}

fn record_status(slot: &DeviceSlot, status: &DeviceSlotStatus, in_use: bool, context: &ReconcileContext) -> Result<()> {
    context.store.record_status(slot, status, in_use, Vec::new())?;
    if status.state != slot.status.state {
        failpoint::record_side_effect(format_args!("device {}", status.state));
    }
    Ok(())
}
