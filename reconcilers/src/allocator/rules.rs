//! The allocation policy, a pure function of the Task queue. Tasks are ordered by priority, then FIFO. At most
//! `maxDeviceFreeTasks` run without a device. Devices are granted all or none. A serial Task holds devices exclusively,
//! and no later Task is granted any before it. A Task that needs no device bypasses Tasks that wait for one. An
//! Operation has a waiting caller, so it is granted its device and port before any Task, and blocks no Task that needs
//! other ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use execbro_resources::{
    AgentType, AllocatedDevice, Backoff, Config, DeviceSelector, DeviceSlot, DeviceState, Platform, Reason, Stage,
};

use super::{Claim, Grant, WaitReason};
use crate::object_cache::OpenTask;

pub(super) struct Observed {
    /// In queue order.
    pub tasks: Vec<Arc<OpenTask>>,
    /// The oldest first.
    pub claims: Vec<Claim>,
    /// Tasks at this index or later get no new grant yet.
    pub eligible_count: usize,
    pub slots: Vec<Slot>,
    pub disk_is_low: bool,
    pub config: Config,
}

#[derive(Debug, Clone)]
pub(super) struct Slot {
    pub name: String,
    /// The UDID or AVD name, so that two slots for one device are never both granted.
    pub device: String,
    pub platform: Platform,
    pub names: Vec<String>,
    /// Why the slot cannot be granted.
    pub unavailable_reason: Option<String>,
    /// The slot's device has not been probed yet.
    pub is_unprobed: bool,
    /// The app that a user is running on the device.
    pub running_app: Option<String>,
}

impl Slot {
    pub fn from_device_slot(slot: &DeviceSlot) -> Self {
        let is_unprobed = slot.spec.platform != Platform::Web && !slot.status.watched;
        let unavailable_reason = match slot.status.state {
            _ if slot.is_deleting() => Some("it is being deleted".to_owned()),
            _ if !slot.spec.enabled => Some("it is disabled".to_owned()),
            DeviceState::Unavailable if !is_unprobed => Some(slot.status.message.clone()),
            _ => None,
        };
        Self {
            name: slot.name().to_owned(),
            device: slot.status.device.clone().unwrap_or_else(|| slot.key().to_string()),
            is_unprobed: is_unprobed && unavailable_reason.is_none(),
            running_app: slot.status.busy_with.clone(),
            platform: slot.spec.platform,
            names: slot.names().cloned().collect(),
            unavailable_reason,
        }
    }

    fn has_name(&self, id: &str) -> bool {
        self.names.iter().any(|slot_name| slot_name.eq_ignore_ascii_case(id))
    }

    fn matches_selector(&self, selector: &DeviceSelector) -> bool {
        self.platform == selector.platform && selector.device_id.as_ref().is_none_or(|id| self.has_name(id))
    }
}

fn create_wait_reason(reason: Reason, message: impl Into<String>) -> WaitReason {
    WaitReason { reason, message: message.into(), is_unsatisfiable: false }
}

/// Returns the backoff of `task` if its cause affects every Task of the same agent type.
pub(crate) fn get_provider_backoff(task: &OpenTask) -> Option<&Backoff> {
    task.backoff.as_ref().filter(|backoff| backoff.reason.is_provider_wide() && !task.needs.agent.needs_command())
}

struct AllocationPass<'a, F> {
    observed: &'a Observed,
    port_is_free: F,
    grants: BTreeMap<String, Grant>,
    provider_backoffs: BTreeMap<AgentType, &'a Backoff>,
    /// The owner of each directory or session that is exclusive to one Task.
    owners: BTreeMap<String, String>,
    /// Devices that are held, or that an earlier Task is waiting for.
    reserved_devices: BTreeSet<String>,
    /// An earlier Task holds devices or waits for them.
    devices_in_demand: bool,
    /// An earlier serial Task holds devices or waits for them.
    has_serial_barrier: bool,
}

/// Returns the new grants and the wait reason of each unsatisfied Task, both by uid.
pub(super) fn allocate(
    previous_grants: &BTreeMap<String, Grant>,
    observed: &Observed,
    port_is_free: impl Fn(u16) -> bool,
) -> (BTreeMap<String, Grant>, BTreeMap<String, WaitReason>) {
    let mut pass = AllocationPass {
        observed,
        port_is_free,
        grants: BTreeMap::new(),
        provider_backoffs: observed
            .tasks
            .iter()
            .rev()
            .filter_map(|task| Some((task.needs.agent, get_provider_backoff(task)?)))
            .collect(),
        owners: BTreeMap::new(),
        reserved_devices: BTreeSet::new(),
        devices_in_demand: false,
        has_serial_barrier: false,
    };
    for (task, grant) in observed.tasks.iter().filter_map(|task| Some((task, previous_grants.get(&task.uid)?))) {
        pass.retain_grant(task, grant.clone());
    }
    let has_worker_slot = |task: &OpenTask| {
        previous_grants.get(&task.uid).is_some_and(|grant| grant.worker_slot) && task.needs.worker_slot
    };
    observed
        .tasks
        .iter()
        .filter(|task| task.has_worktree || has_worker_slot(task))
        .for_each(|task| pass.acquire_exclusive_resources(task));
    let (granted_claims, pending_claims): (Vec<&Claim>, Vec<_>) =
        observed.claims.iter().partition(|claim| previous_grants.contains_key(&claim.uid));
    granted_claims.into_iter().for_each(|claim| pass.grant_claim(claim));
    let mut waits = BTreeMap::new();
    for claim in pending_claims {
        match pass.find_blocker(claim) {
            Some(wait) => drop(waits.insert(claim.uid.clone(), wait)),
            None => pass.grant_claim(claim),
        }
    }
    for (position, task) in observed.tasks.iter().enumerate() {
        let mut grant =
            pass.grants.remove(&task.uid).unwrap_or_else(|| Grant { task: task.name.clone(), ..Grant::default() });
        if position < observed.eligible_count || grant.worker_slot {
            waits.extend(pass.allocate_for_task(task, &mut grant).err().map(|wait| (task.uid.clone(), wait)));
        }
        if grant.worker_slot {
            pass.acquire_exclusive_resources(task);
        }
        if grant.worker_slot || !grant.devices.is_empty() {
            pass.grants.insert(task.uid.clone(), grant);
        }
    }
    (pass.grants, waits)
}

impl<F: Fn(u16) -> bool> AllocationPass<'_, F> {
    /// Retains the parts of `grant` that `task` still needs.
    fn retain_grant(&mut self, task: &OpenTask, mut grant: Grant) {
        grant.worker_slot &= task.needs.worker_slot;
        if task.needs.devices.is_none() {
            grant.devices.clear();
        }
        grant.port = grant.port.filter(|port| !grant.devices.is_empty() && !task.needs.excluded_ports.contains(port));
        if !grant.devices.is_empty() {
            self.reserve_devices(task, &grant.devices);
        }
        self.grants.insert(task.uid.clone(), grant);
    }

    fn find_slot(&self, held: &AllocatedDevice) -> Option<&Slot> {
        self.observed.slots.iter().find(|slot| slot.name == held.slot)
    }

    fn grant_claim(&mut self, claim: &Claim) {
        let device = claim.device.as_ref().and_then(|held| self.find_slot(held)).map(|slot| slot.device.clone());
        self.reserved_devices.extend(device);
        let task = format!("operation/{}", claim.name);
        let devices = Vec::from_iter(claim.device.clone());
        self.grants.insert(claim.uid.clone(), Grant { task, worker_slot: false, devices, port: claim.port });
    }

    fn find_blocker(&self, claim: &Claim) -> Option<WaitReason> {
        let holder = |predicate: &dyn Fn(&Grant) -> bool| {
            let holder = self.grants.values().find(|grant| predicate(grant))?;
            Some(if holder.task.contains('/') { holder.task.clone() } else { format!("task/{}", holder.task) })
        };
        if let Some(held) = &claim.device {
            let selector = DeviceSelector { platform: held.platform, device_id: Some(held.slot.clone()) };
            let Some(slot) = self.find_slot(held).filter(|slot| slot.unavailable_reason.is_none()) else {
                return Some(self.describe_missing_device(&[selector]));
            };
            let is_same_device =
                |other: &AllocatedDevice| self.find_slot(other).is_some_and(|other| other.device == slot.device);
            match holder(&|grant| grant.devices.iter().any(is_same_device)) {
                Some(holder) => {
                    return Some(create_wait_reason(
                        Reason::WaitingForDevice,
                        format!("{holder} has deviceslot/{}.", slot.name),
                    ));
                }
                None if slot.is_unprobed => {
                    return Some(create_wait_reason(Reason::WaitingForDevice, "Looking at the devices."));
                }
                None => {}
            }
        }
        let port = claim.port?;
        let foreign_process =
            || (!claim.has_started && !(self.port_is_free)(port)).then(|| "Another program".to_owned());
        let holder = holder(&|grant| grant.port == Some(port)).or_else(foreign_process)?;
        Some(create_wait_reason(Reason::WaitingForPort, format!("{holder} has port {port}.")))
    }

    fn acquire_exclusive_resources(&mut self, task: &OpenTask) {
        for resource in &task.needs.exclusive_resources {
            self.owners.entry(resource.clone()).or_insert_with(|| task.name.clone());
        }
    }

    fn reserve_devices(&mut self, task: &OpenTask, devices: &[AllocatedDevice]) {
        let slots = self.observed.slots.iter().filter(|slot| devices.iter().any(|device| device.slot == slot.name));
        self.reserved_devices.extend(slots.map(|slot| slot.device.clone()));
        self.devices_in_demand = true;
        self.has_serial_barrier |= !task.needs.parallel;
    }

    fn allocate_for_task(&mut self, task: &OpenTask, grant: &mut Grant) -> Result<(), WaitReason> {
        let needs_worker_slot = task.needs.worker_slot && !grant.worker_slot;
        if needs_worker_slot {
            self.check_preconditions(task)?;
        }
        if needs_worker_slot && !task.needs.devices_first {
            self.check_capacity(grant)?;
            grant.worker_slot = true;
        }
        if let Some(selectors) = &task.needs.devices {
            let devices =
                if grant.devices.is_empty() { self.claim_devices(task, selectors)? } else { grant.devices.clone() };
            grant.port = Some(grant.port.map_or_else(|| self.find_free_port(task), Ok)?);
            grant.devices = devices;
            grant.worker_slot = task.needs.worker_slot;
        }
        Ok(())
    }

    fn check_preconditions(&self, task: &OpenTask) -> Result<(), WaitReason> {
        if self.observed.disk_is_low && task.stage == Stage::Queued {
            let min_free_gb = self.observed.config.min_free_disk_gb;
            return Err(create_wait_reason(
                Reason::LowDiskSpace,
                format!("Less than {min_free_gb} GB of disk is free (minFreeDiskGb); `execbro gc` shows what uses it."),
            ));
        }
        if let Some((resource, owner)) = task
            .needs
            .exclusive_resources
            .iter()
            .find_map(|resource| self.owners.get_key_value(resource).filter(|(_, owner)| **owner != task.name))
        {
            return Err(create_wait_reason(
                Reason::WaitingForTurn,
                format!("task/{owner} has {resource}, which is for one task at a time."),
            ));
        }
        // A Task that hit the usage limit itself runs first, to test whether the limit has reset.
        let backoff = self.provider_backoffs.get(&task.needs.agent).filter(|_| get_provider_backoff(task).is_none());
        backoff.map_or(Ok(()), |backoff| Err(create_wait_reason(backoff.reason.into(), &backoff.message)))
    }

    fn check_capacity(&self, grant: &Grant) -> Result<(), WaitReason> {
        let limit = self.observed.config.max_device_free_tasks;
        let active_count = self.grants.values().filter(|other| other.worker_slot && other.devices.is_empty()).count();
        if active_count < limit || !grant.devices.is_empty() {
            return Ok(());
        }
        Err(create_wait_reason(
            Reason::WaitingForTurn,
            format!("Earlier tasks are running; maxDeviceFreeTasks allows {limit} at once."),
        ))
    }

    fn claim_devices(
        &mut self,
        task: &OpenTask,
        selectors: &[DeviceSelector],
    ) -> Result<Vec<AllocatedDevice>, WaitReason> {
        // Regardless of `device_id`: a device's name is available only after a probe.
        if self.filter_slots_by_platform(selectors).any(|slot| slot.is_unprobed) {
            self.reserve_devices(task, &[]);
            return Err(create_wait_reason(Reason::WaitingForDevice, "Looking at the devices."));
        }
        let usable = self.observed.slots.iter().filter(|slot| slot.unavailable_reason.is_none());
        let default_selector =
            usable.map(|slot| slot.platform).min().map(|platform| DeviceSelector { platform, device_id: None });
        let selectors = if selectors.is_empty() { default_selector.as_slice() } else { selectors };
        let Some(devices_when_free) = self.select_slots(selectors, &BTreeSet::new()) else {
            return Err(self.describe_missing_device(selectors));
        };
        let is_eligible = !self.has_serial_barrier && (task.needs.parallel || !self.devices_in_demand);
        let busy: Vec<&Slot> = self
            .filter_matching_slots(selectors)
            .filter(|slot| slot.running_app.is_some() && !task.needs.force_device)
            .collect();
        let in_use = busy
            .iter()
            .filter(|slot| !self.reserved_devices.contains(&slot.device))
            .map(|slot| slot.device.clone())
            .collect();
        // A user may occupy a device for days, so this Task blocks no later Task.
        if let (None, Some(slot)) = (self.select_slots(selectors, &in_use), busy.first()) {
            let app = slot.running_app.as_deref().unwrap_or_default();
            return Err(create_wait_reason(
                Reason::DeviceInUse,
                format!("Someone is running {app} on deviceslot/{}; close it, or set forceDevice.", slot.name),
            ));
        }
        let selected = self.select_slots(selectors, &(&self.reserved_devices | &in_use));
        self.reserve_devices(task, selected.as_ref().unwrap_or(&devices_when_free));
        match selected {
            Some(devices) if is_eligible => Ok(devices),
            Some(_) => Err(create_wait_reason(
                Reason::WaitingForDevice,
                "Another task has a device, and only `parallel` tasks hold devices side by side.",
            )),
            None => {
                Err(create_wait_reason(Reason::WaitingForDevice, "Other tasks hold the devices that this one needs."))
            }
        }
    }

    /// Returns one slot per selector, in the order of `selectors`.
    fn select_slots(&self, selectors: &[DeviceSelector], excluded: &BTreeSet<String>) -> Option<Vec<AllocatedDevice>> {
        let mut order: Vec<(usize, &DeviceSelector)> = selectors.iter().enumerate().collect();
        // Pinned selectors first, or an unpinned one could take the only slot that they match.
        order.sort_by_key(|(_, selector)| selector.device_id.is_none());
        let mut selected = BTreeMap::<usize, &Slot>::new();
        for (index, selector) in order {
            let is_free = |slot: &&Slot| {
                !excluded.contains(&slot.device) && selected.values().all(|other| other.device != slot.device)
            };
            let is_default = |slot: &Slot| {
                self.observed.config.default_device.get(&slot.platform).is_some_and(|id| slot.has_name(id))
            };
            let matching_slots = self
                .observed
                .slots
                .iter()
                .filter(|slot| slot.unavailable_reason.is_none() && slot.matches_selector(selector));
            let slot = matching_slots.filter(is_free).min_by_key(|slot| !is_default(slot))?;
            selected.insert(index, slot);
        }
        let held = selected.values().map(|slot| AllocatedDevice { slot: slot.name.clone(), platform: slot.platform });
        (!selected.is_empty()).then(|| held.collect())
    }

    fn filter_slots_by_platform(&self, selectors: &[DeviceSelector]) -> impl Iterator<Item = &Slot> {
        let matches_platform = move |slot: &&Slot| {
            selectors.is_empty() || selectors.iter().any(|selector| selector.platform == slot.platform)
        };
        self.observed.slots.iter().filter(matches_platform)
    }

    fn filter_matching_slots(&self, selectors: &[DeviceSelector]) -> impl Iterator<Item = &Slot> {
        self.observed.slots.iter().filter(move |slot| {
            selectors.is_empty() || selectors.iter().any(|selector| slot.matches_selector(selector))
        })
    }

    fn describe_missing_device(&self, selectors: &[DeviceSelector]) -> WaitReason {
        let describe = |selector: &DeviceSelector| {
            format!("{} {}", selector.platform, selector.device_id.as_deref().unwrap_or_default()).trim().to_owned()
        };
        let requested = if selectors.is_empty() {
            "a device".to_owned()
        } else {
            selectors.iter().map(describe).collect::<Vec<_>>().join(" and ")
        };
        let matching_slots = self.filter_matching_slots(selectors);
        let unavailable_reasons: Vec<String> = matching_slots
            .filter_map(|slot| Some(format!("deviceslot/{}: {}", slot.name, slot.unavailable_reason.as_ref()?)))
            .collect();
        let platform_slots: Vec<&str> = self.filter_slots_by_platform(selectors).map(|slot| &*slot.name).collect();
        let hint = match (unavailable_reasons.is_empty(), platform_slots.is_empty()) {
            (false, _) => unavailable_reasons.join("; "),
            (true, true) => "`execbro init` adds slots for this machine's devices".to_owned(),
            (true, false) => {
                format!("there is only {}; `execbro devices --enable NAME` adds more", platform_slots.join(", "))
            }
        };
        WaitReason {
            is_unsatisfiable: true,
            ..create_wait_reason(Reason::NoSuchDevice, format!("No usable DeviceSlot for {requested}: {hint}."))
        }
    }

    fn find_free_port(&self, task: &OpenTask) -> Result<u16, WaitReason> {
        let range = self.observed.config.metro_port_range;
        let is_granted = |port: u16| self.grants.values().any(|grant| grant.port == Some(port));
        let free = (range.from..=range.to)
            .find(|port| !is_granted(*port) && !task.needs.excluded_ports.contains(port) && (self.port_is_free)(*port));
        free.ok_or_else(|| {
            create_wait_reason(
                Reason::WaitingForPort,
                format!("Every port from {} to {} (metroPortRange) is in use.", range.from, range.to),
            )
        })
    }
}
