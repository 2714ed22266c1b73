//! The host's single allocator of worker slots, devices and ports. Tasks declare their needs in their status, and
//! Operations in their spec. The ledger records their grants, and their status only mirrors the ledger.

mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_disk::{Durability, failpoint, read_json, write_json};
use execbro_drivers::host::{self, SleepInhibitor};
use execbro_drivers::ports;
use execbro_jobs::Notification;
use execbro_resources::{BackoffReason, DeviceSlotSpec, OperationSpec, Stage, TaskSpec};

pub(crate) use self::rules::get_provider_backoff;
use self::rules::{Observed, Slot};
use crate::ledger::Ledger;
pub(crate) use crate::ledger::{Claim, Grant, WaitReason};
use crate::object_cache::OpenTask;
use crate::{ReconcileContext, ReconcileKey};

/// For conditions that emit no event: free ports, free disk space and a new Task's first reconcile.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long an unreconciled Task keeps its queue position. Long enough for a busy disk.
const QUEUE_RESERVATION_TIMEOUT: Duration = Duration::from_secs(30);
const LONG_QUEUE_LENGTH: usize = 100;

/// Reads the ledger, or rebuilds it from the Tasks' status if it is lost.
pub(crate) fn load_ledger(context: &ReconcileContext) {
    let rebuild = || {
        let to_grant = |task: &Arc<OpenTask>| {
            let (worker_slot, devices, port) = task.allocation.clone();
            (task.uid.clone(), Grant { task: task.name.clone(), worker_slot, devices, port })
        };
        Ledger { grants: context.cache.lock().tasks.values().map(to_grant).collect(), ..Ledger::default() }
    };
    *context.allocator.ledger.lock() = read_json(&context.home.ledger()).ok().flatten().unwrap_or_else(rebuild);
}

pub(crate) fn reconcile(context: &ReconcileContext) -> Result<Requeue> {
    let allocator = &context.allocator;
    // A pass is linear in the queue length, so a long queue is throttled to batch several changes.
    let started_at = Instant::now();
    let throttled_until = *allocator.throttled_until.lock();
    if let Some(remaining) = throttled_until.and_then(|deadline| deadline.checked_duration_since(started_at)) {
        return Ok(Requeue::After(remaining));
    }
    let observed = observe(context);
    let previous_ledger = allocator.ledger.lock().clone();
    let (grants, waits) = rules::allocate(&previous_ledger.grants, &observed, ports::is_free);
    let list_backoffs = || observed.tasks.iter().filter_map(|task| Some((task.needs.agent, task.backoff.as_ref()?)));
    let list_blocked_agents = |has_kind: fn(BackoffReason) -> bool| {
        list_backoffs().filter(|(_, backoff)| has_kind(backoff.reason)).map(|(agent, _)| agent).collect()
    };
    let ledger = Ledger {
        grants,
        notified_of_login: list_blocked_agents(BackoffReason::needs_agent_repair),
        notified_of_limit: list_blocked_agents(BackoffReason::is_usage_limit),
    };

    if ledger != previous_ledger {
        // No fsync: a power failure that loses this write also kills every process that holds one of its grants.
        write_json(&context.home.ledger(), &ledger, Durability::Unsynced)?;
        let grant_summaries = ledger.grants.values().map(|grant| (grant.worker_slot, grant.devices.len()));
        failpoint::record_side_effect(format_args!("ledger {:?}", Vec::from_iter(grant_summaries)));
        *allocator.ledger.lock() = ledger.clone();
    }
    let waits = Arc::new(waits);
    let previous_waits = std::mem::replace(&mut *allocator.wait_reasons.lock(), waits.clone());
    for task in &observed.tasks {
        let uid = &task.uid;
        let has_new_wait = previous_waits.get(uid) != waits.get(uid);
        if previous_ledger.grants.get(uid) != ledger.grants.get(uid) || (has_new_wait && task.stage != Stage::Queued) {
            context.queue.add(ReconcileKey::for_object::<TaskSpec>(&task.name));
        } else if has_new_wait {
            context.queue.add_to_backlog(ReconcileKey::for_object::<TaskSpec>(&task.name));
        }
    }
    for Claim { name, uid, .. } in &observed.claims {
        if (previous_ledger.grants.get(uid), previous_waits.get(uid)) != (ledger.grants.get(uid), waits.get(uid)) {
            context.queue.add(ReconcileKey::for_object::<OperationSpec>(name));
        }
    }
    for (ledger_version, other) in [(&previous_ledger, &ledger), (&ledger, &previous_ledger)] {
        let changed = ledger_version.grants.iter().filter(|(uid, grant)| other.grants.get(*uid) != Some(grant));
        changed
            .flat_map(|(_, grant)| &grant.devices)
            .for_each(|device| context.queue.add(ReconcileKey::for_object::<DeviceSlotSpec>(&device.slot)));
    }
    for agent in ledger
        .notified_of_login
        .difference(&previous_ledger.notified_of_login)
        .chain(ledger.notified_of_limit.difference(&previous_ledger.notified_of_limit))
    {
        let reason = list_backoffs()
            .find(|(other, backoff)| {
                other == agent && (backoff.reason.is_provider_wide() || backoff.reason.is_usage_limit())
            })
            .map(|(_, backoff)| backoff.message.clone());
        Notification {
            title: format!("execbro has paused its {agent} tasks"),
            body: reason.unwrap_or_default(),
            task: None,
        }
        .send_in_background(observed.config.clone());
    }

    // Also during a usage limit, or the machine would sleep past the reset. A dev server does not inhibit sleep.
    let is_busy = observed.tasks.iter().any(|task| task.backoff.is_some() || ledger.grants.contains_key(&task.uid));
    let mut sleep_inhibitor = allocator.sleep_inhibitor.lock();
    *sleep_inhibitor = is_busy.then(|| {
        sleep_inhibitor.take().unwrap_or_else(|| SleepInhibitor::start(|message| tracing::warn!("{message}")))
    });
    let is_stable = waits.is_empty() && observed.tasks.iter().all(|task| task.unreconciled_since.is_none());
    *allocator.throttled_until.lock() = (observed.tasks.len() > LONG_QUEUE_LENGTH)
        .then(|| Instant::now() + 8 * started_at.elapsed().min(POLL_INTERVAL / 16));
    Ok(if is_stable { Requeue::Idle } else { Requeue::After(POLL_INTERVAL) })
}

fn observe(context: &ReconcileContext) -> Observed {
    let config = context.config();
    let disk_is_low = host::get_free_bytes(context.home.root()) < config.min_free_disk_bytes();
    let cache = context.cache.lock();
    let mut tasks: Vec<Arc<OpenTask>> = cache.tasks.values().cloned().collect();
    tasks.sort_by_key(|task| (std::cmp::Reverse(task.priority), task.created));
    // A new Task keeps its queue position during its first reconcile, for at most `QUEUE_RESERVATION_TIMEOUT`.
    let is_new =
        |task: &Arc<OpenTask>| task.unreconciled_since.is_some_and(|since| since.elapsed() < QUEUE_RESERVATION_TIMEOUT);
    let eligible_count = tasks.iter().position(is_new).unwrap_or(tasks.len());
    let mut claims: Vec<Claim> = cache.claims().cloned().collect();
    claims.sort_by_key(|claim| (!claim.has_started, claim.created));
    Observed {
        tasks,
        claims,
        eligible_count,
        slots: cache.slots.values().map(Slot::from_device_slot).collect(),
        disk_is_low,
        config,
    }
}
