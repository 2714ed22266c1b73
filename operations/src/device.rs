//! Resolves a plan's device, and the DeviceSlot through which Tasks use that device.

use anyhow::Result;
use execbro_drivers::native::{Os, list_running_emulators};
use execbro_resources::{CommandLine, DeviceSlot, DeviceSlotSpec, Platform};

use crate::Operations;

#[derive(Debug, Clone, Default)]
pub(crate) struct Device {
    pub id: String,
    /// It is one of this machine's simulators or AVDs, and not a phone.
    pub is_virtual: bool,
    pub slot: Option<String>,
}

impl Device {
    /// The device identifier that adb and Flutter use.
    pub fn address(&self, platform: Platform) -> &str {
        if self.is_virtual && platform == Platform::Android { CommandLine::SERIAL_PLACEHOLDER } else { &self.id }
    }
}

impl Operations {
    /// Without `requested`, returns the default device or the first slot's device. Never lets a tool choose, since it
    /// could choose a Task's device.
    pub(crate) fn resolve_device(&self, platform: Platform, requested: Option<&str>) -> Result<Option<Device>> {
        let os = if platform == Platform::Ios { Os::Ios } else { Os::Android };
        let mut slots = self.client.store.list_typed::<DeviceSlotSpec>()?;
        slots.retain(|slot| slot.spec.platform == platform);
        let default_device = (self.load_config)(&self.client.home).default_device.remove(&platform);
        let first_slot_name = slots.iter().find(|slot| slot.spec.enabled).map(|slot| slot.name());
        let Some(requested) = requested.or(default_device.as_deref()).or(first_slot_name) else { return Ok(None) };

        let emulators =
            requested.starts_with("emulator-").then(list_running_emulators).transpose()?.unwrap_or_default();
        let avd = emulators.iter().find(|(_, serial)| serial == requested).map(|(name, _)| name);
        let slot_device_id =
            slots.iter().find(|slot| slot.name() == requested).and_then(|slot| slot.spec.device_id.as_ref());
        let requested = avd.or(slot_device_id).map_or(requested, String::as_str);
        let devices = os.discover_devices().unwrap_or_default();
        let find_device_id =
            |name: &str| devices.iter().find(|device| device.has_name(name)).map(|device| device.id.clone());
        let Some(id) = find_device_id(requested) else {
            return Ok(Some(Device { id: requested.to_owned(), ..Device::default() }));
        };
        let matches_device = |slot: &&DeviceSlot| {
            slot.spec.enabled && slot.spec.device_id.as_deref().and_then(find_device_id).as_ref() == Some(&id)
        };
        let slot = slots.iter().find(matches_device).map(|slot| slot.name().to_owned());
        Ok(Some(Device { id, is_virtual: true, slot }))
    }
}
