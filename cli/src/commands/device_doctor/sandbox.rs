//! The state directory in which the doctor's Task runs, with its own controller, and undoing what that did to a device.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use execbro_client::{Client, poll_until};
use execbro_disk::{Durability, Home, write_json};
use execbro_drivers::native::PowerState;
use execbro_drivers::tree;
use execbro_jobs::get_native_os;
use execbro_resources::{
    Action, AgentSpec, AgentType, Config, DeviceSelector, DeviceSlot, DeviceSlotSpec, DeviceState, Metadata, RepoSpec,
    Task, TaskSpec, Verify,
};
use serde_json::json;

use crate::commands::controller::ensure_running;
use crate::commands::demo;
use crate::commands::devices::DeviceEntry;
use crate::output::print_notice;

/// Not the example's own id, so that a user's build of the example keeps its data.
const APP_ID: &str = "dev.execbro.doctor";
const SLOT_NAME: &str = "device";
pub(super) const TASK_NAME: &str = "doctor";
const AGENT_SCRIPT: &str = include_str!("agent.sh");
/// For each step. Finishing a recording can take two minutes.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_mins(3);

pub(super) struct Sandbox {
    pub client: Client,
}

impl Sandbox {
    /// An empty sandbox inside `user_home`. Its path is fixed, so that this can first clean up after a killed run.
    pub fn create(user_home: &Home) -> Result<Self> {
        let root = user_home.demos().join("doctor");
        let open = || Home::open(&root).map(|home| Self { client: Client::new(home) });
        if root.exists() {
            print_notice("Cleaning up after an earlier `execbro doctor --device`.");
            let previous_sandbox = open()?;
            previous_sandbox.restore_device().with_context(|| format!("cannot clean up {}", root.display()))?;
            previous_sandbox.remove()?;
        }
        open()
    }

    /// Queues the Task, and returns its name. Of `user_config`, only what describes this machine applies.
    pub fn submit_task(&self, device: &DeviceEntry, user_config: &Config) -> Result<String> {
        let config = json!({
            "metroPortRange": user_config.metro_port_range,
            "browserPath": user_config.browser_path,
            "readinessTimeouts": user_config.task.readiness_timeouts,
            "minFreeDiskGb": 0,
            "maxCacheGb": 0,
            "maxFixRounds": 0,
            "retryProvisioner": 0,
            "notifications": {"desktop": false},
        });
        write_json(&self.client.home.config(), &config, Durability::Unsynced)?;
        let slot = DeviceSlotSpec {
            headless: device.slot.as_ref().is_none_or(|slot| slot.spec.headless),
            ..DeviceSlotSpec::new(device.platform, get_native_os(device.platform).map(|_| device.device.id.clone()))
        };
        self.client.create(SLOT_NAME, &slot)?;
        let path = demo::create_example_checkout(&self.client.home, APP_ID)?;
        let command = Some(["sh", "-c", AGENT_SCRIPT].map(String::from).to_vec());
        let spec = TaskSpec {
            repo: self.client.ensure_repo(&RepoSpec { path, ..RepoSpec::default() })?,
            prompt: Some("Rename the button that saves a note".into()),
            devices: vec![DeviceSelector { platform: device.platform, device_id: None }],
            verify: Some(Verify::Required),
            eager: true,
            agent: Some(AgentSpec { r#type: Some(AgentType::Command), command, ..AgentSpec::default() }),
            ..TaskSpec::default()
        };
        self.client.submit_task(&Metadata { name: TASK_NAME.into(), ..Metadata::default() }, TASK_NAME, &spec)
    }

    pub fn find_slot(&self) -> Result<Option<DeviceSlot>> {
        self.client.store.find::<DeviceSlotSpec>(SLOT_NAME)
    }

    pub fn find_task(&self) -> Result<Option<Task>> {
        self.client.store.find::<TaskSpec>(TASK_NAME)
    }

    /// Ends the Task, uninstalls its app, shuts the device down if the Task booted it, and waits for the controller to exit.
    pub fn restore_device(&self) -> Result<()> {
        if let Some(task) = self.find_task()?.filter(|task| !task.status.is_complete()) {
            self.client.send_request(&task, Action::Cancel)?;
        }
        self.wait_for_controller("the Task to end", || Ok(self.find_task()?.is_none_or(|task| task.is_quiescent())))?;
        self.wait_for_controller("the device to be released", || {
            Ok(self.find_slot()?.is_none_or(|slot| slot.status.used_by.is_none()))
        })?;
        let mut uninstalled = Ok(());
        if let Some(slot) = self.find_slot()? {
            uninstalled = uninstall_app(&slot);
            self.client.store.delete(&slot.key(), &slot.metadata.uid)?;
        }
        self.wait_for_controller("the device to shut down", || {
            let Some(DeviceSlot { status, .. }) = self.find_slot()? else { return Ok(true) };
            match status.busy_with.filter(|app_id| status.booted_by_us && !app_id.starts_with(APP_ID)) {
                Some(app_id) => bail!("someone has started {app_id} on the device; it shuts down when that app closes"),
                None => Ok(false),
            }
        })?;
        poll_until(CLEAN_UP_TIMEOUT, || Ok((!self.client.is_controller_running()).then_some(())))?
            .context("timed out waiting for the controller to exit")?;
        uninstalled
    }

    fn wait_for_controller(&self, description: &str, is_reached: impl Fn() -> Result<bool>) -> Result<()> {
        let reached = poll_until(CLEAN_UP_TIMEOUT, || {
            if is_reached()? { Ok(Some(())) } else { ensure_running(&self.client).map(|()| None) }
        });
        reached?.with_context(|| format!("timed out after {} s waiting for {description}", CLEAN_UP_TIMEOUT.as_secs()))
    }

    pub fn remove(&self) -> Result<()> {
        let root = self.client.home.root();
        tree::remove(root)?;
        // It stays if `execbro demo` has a checkout there.
        let _ = root.parent().map(std::fs::remove_dir);
        Ok(())
    }
}

fn uninstall_app(slot: &DeviceSlot) -> Result<()> {
    let Some((os, device_id)) = get_native_os(slot.spec.platform).zip(slot.status.device.as_ref()) else {
        return Ok(());
    };
    if slot.status.state != DeviceState::Booted || os.find_device(device_id)?.power_state != PowerState::On {
        return Ok(());
    }
    // A build type may add a suffix to the id.
    let installed_apps = os.create_controls(device_id).list_installed_apps()?;
    let mut doctor_apps = installed_apps.iter().filter(|app_id| app_id.starts_with(APP_ID));
    doctor_apps.try_for_each(|app_id| os.open_device(device_id).uninstall(app_id))
}
