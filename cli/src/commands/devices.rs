//! This machine's devices: finding them and giving them slots.

use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use execbro_client::{Client, Patch};
use execbro_drivers::native::{DiscoveredDevice, PowerState};
use execbro_drivers::web;
use execbro_jobs::{get_native_os, read_config};
use execbro_resources::{DeviceSlot, DeviceSlotSpec, Platform, slugify_name};
use serde_json::json;

use crate::output::{format_table, print, print_notice};

/// A device on this machine, and its slot if it has one.
pub(super) struct DeviceEntry {
    pub platform: Platform,
    pub device: DiscoveredDevice,
    pub slot: Option<DeviceSlot>,
}

impl DeviceEntry {
    fn has_name(&self, name: &str) -> bool {
        self.device.has_name(name) || self.slot.iter().any(|slot| slot.name().eq_ignore_ascii_case(name))
    }

    fn add_slot(&self, client: &Client, enabled: bool) -> Result<String> {
        add_slot(client, self.platform, (&self.device.id, &self.device.name), enabled)
    }
}

/// Adds a slot for a device under the first free name derived from `name`, and returns the slot's name.
pub(super) fn add_slot(client: &Client, platform: Platform, (id, name): (&str, &str), enabled: bool) -> Result<String> {
    let spec =
        DeviceSlotSpec { enabled, ..DeviceSlotSpec::new(platform, get_native_os(platform).map(|_| id.to_owned())) };
    for name in execbro_resources::generate_numbered_names(&slugify_name(name, 60)) {
        if client.create(&name, &spec)? {
            return Ok(name);
        }
    }
    unreachable!("the names never run out")
}

fn find_browser(client: &Client) -> Result<DiscoveredDevice> {
    let path = web::find_browser(read_config(&client.home).unwrap_or_default().browser_path.as_deref())?;
    Ok(DiscoveredDevice {
        id: path.display().to_string(),
        name: "browser".into(),
        power_state: PowerState::Off,
        booted_at: None,
        os_version: None,
    })
}

/// Returns the devices of `platform`, each with its entry of `slots`.
pub(super) fn discover_platform_devices(
    client: &Client,
    platform: Platform,
    mut slots: Vec<DeviceSlot>,
) -> Result<Vec<DeviceEntry>> {
    let devices =
        get_native_os(platform).map_or_else(|| Ok(vec![find_browser(client)?]), |os| os.discover_devices())?;
    let create_entry = |device: DiscoveredDevice| {
        let matches_device = |slot: &DeviceSlot| {
            slot.spec.platform == platform
                && (platform == Platform::Web || slot.spec.device_id.iter().any(|id| device.has_name(id)))
        };
        // A name refers to the first device that has it.
        let slot = slots.iter().position(matches_device).map(|index| slots.remove(index));
        DeviceEntry { platform, device, slot }
    };
    Ok(devices.into_iter().map(create_entry).collect())
}

/// With `report_errors`, prints why a platform has no devices.
pub(super) fn discover_devices(client: &Client, report_errors: bool) -> Result<Vec<DeviceEntry>> {
    let slots = client.store.list_typed::<DeviceSlotSpec>()?;
    let mut entries = Vec::new();
    for platform in [Platform::Ios, Platform::Android, Platform::Web] {
        let discovered = discover_platform_devices(client, platform, slots.clone());
        if let (Err(error), true) = (&discovered, report_errors) {
            print_notice(format_args!("No {platform} devices: {}", format!("{error:#}").replace('\n', " ")));
        }
        entries.extend(discovered.unwrap_or_default());
    }
    Ok(entries)
}

/// Returns the device whose name, id or slot name is `name`.
pub(super) fn find_device(client: &Client, name: &str) -> Result<DeviceEntry> {
    // Of several slots for one device, `discover_devices` lists only the first.
    let named_slot = client.store.list_typed::<DeviceSlotSpec>()?.into_iter().find(|slot| slot.name() == name);
    if let Some(slot) = named_slot {
        let platform = slot.spec.platform;
        let discovered = match get_native_os(platform) {
            Some(os) => os.find_device(slot.spec.device_id.as_deref().unwrap_or_default())?,
            None => find_browser(client)?,
        };
        return Ok(DeviceEntry { platform, device: discovered, slot: Some(slot) });
    }
    let search = |report_errors| {
        anyhow::Ok(discover_devices(client, report_errors)?.into_iter().find(|entry| entry.has_name(name)))
    };
    // A failed discovery tool may explain the missing device, so retry with errors reported.
    let discovered = search(false)?.map_or_else(|| search(true), |entry| Ok(Some(entry)))?;
    discovered.with_context(|| format!("there is no device {name:?}; `execbro devices` lists them"))
}

fn render_device_table<'a>(entries: impl IntoIterator<Item = &'a DeviceEntry>) -> String {
    let row = |DeviceEntry { platform, device: discovered, slot }: &DeviceEntry| {
        let state = if discovered.power_state == PowerState::Off { "off" } else { "on" };
        let slot = slot
            .as_ref()
            .map(|slot| format!("{} ({})", slot.name(), if slot.spec.enabled { "enabled" } else { "disabled" }));
        vec![
            platform.to_string(),
            discovered.name.clone(),
            discovered.id.clone(),
            state.into(),
            slot.unwrap_or_else(|| "-".into()),
        ]
    };
    format_table(
        std::iter::once(["PLATFORM", "NAME", "ID", "STATE", "SLOT"].map(String::from).to_vec())
            .chain(entries.into_iter().map(row)),
    )
}

pub fn list_devices(client: &Client) -> Result<()> {
    Ok(print(render_device_table(&discover_devices(client, true)?))?)
}

pub fn set_enabled(client: &Client, name: &str, enabled: bool) -> Result<()> {
    // A slot whose device no longer exists can still be disabled.
    let slot_name = match client
        .store
        .find::<DeviceSlotSpec>(name)?
        .map_or_else(|| find_device(client, name).map(Err), |slot| Ok(Ok(slot)))?
    {
        Ok(slot) | Err(DeviceEntry { slot: Some(slot), .. }) => client
            .patch(&slot.key(), &Patch::Merge(json!({"spec": {"enabled": enabled}})), false)
            .map(|_| slot.metadata.name)?,
        Err(entry) => entry.add_slot(client, enabled)?,
    };
    Ok(print(format_args!("deviceslot.execbro.dev/{slot_name} {}", if enabled { "enabled" } else { "disabled" }))?)
}

/// Existing slots are left exactly as they are.
pub fn init_slots(client: &Client, skip_confirmation: bool) -> Result<()> {
    read_config(&client.home)?;
    let entries = discover_devices(client, true)?;
    // Xcode makes dozens of simulators: take the booted ones, or else the newest iPhone.
    let simulators = || entries.iter().filter(|entry| entry.platform == Platform::Ios);
    let has_simulator = simulators().any(|entry| entry.slot.is_some() || entry.device.power_state == PowerState::On);
    let newest = simulators()
        .find(|entry| !has_simulator && entry.device.name.starts_with("iPhone"))
        .map(|entry| &entry.device.id);
    let should_add = |entry: &&DeviceEntry| {
        entry.platform != Platform::Ios
            || entry.device.power_state == PowerState::On
            || Some(&entry.device.id) == newest
    };
    let new_entries: Vec<&DeviceEntry> =
        entries.iter().filter(|entry| entry.slot.is_none()).filter(should_add).collect();
    if new_entries.is_empty() {
        return Ok(print("There are no new devices; `execbro devices --enable NAME` adds any other.")?);
    }
    if !skip_confirmation {
        print_notice(render_device_table(new_entries.iter().copied()));
        ensure!(std::io::stdin().is_terminal(), "nothing was written; `execbro init --yes` adds slots for these");
        print_notice("Add slots for these? [y/N]");
        let input = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(input.trim().to_lowercase().starts_with('y'), "nothing was written");
    }
    new_entries.iter().try_for_each(|entry| {
        Ok(print(format_args!("deviceslot.execbro.dev/{} created", entry.add_slot(client, true)?))?)
    })
}
