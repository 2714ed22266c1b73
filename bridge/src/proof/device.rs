//! Switches one of a Task's devices between the final commit's app and the base commit's.
//!
//! A simulator or emulator runs one of them at a time. On the web the base commit has a browser of its own.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use execbro_drivers::compute_fingerprint;
use execbro_drivers::metro::Metro;
use execbro_drivers::native::app_data::AppDataSnapshot;

use super::cache::EvidenceCache;
use super::{BaseApp, BundleError};
use crate::app::{App, DeviceClaims};
use crate::bridge::{Bridge, TaskScope};
use crate::launch::{LaunchRequest, Runtime};

/// One commit's app on a device.
#[derive(Clone)]
pub(super) struct Instance<'a> {
    pub bridge: &'a Bridge,
    pub task: &'a TaskScope,
    pub app: Arc<App>,
    pub metro: Metro,
    /// `None` in a browser, whose storage is cleared instead, and if the data cannot be read.
    pub data_snapshot: Option<AppDataSnapshot>,
    pub bundle_error: Option<BundleError>,
    /// Where a flow's `takeScreenshot` writes.
    pub screenshot_directory: PathBuf,
}

pub(super) struct ProofDevice<'a> {
    /// The Task's bridge.
    bridge: &'a Bridge,
    pub launch: &'a LaunchRequest,
    pub final_instance: Instance<'a>,
    runtime: &'a Runtime,
    /// Whether to wait for a native build of the base commit.
    pub can_build_base: bool,
    /// The error is kept, so that one proof does not wait for the same failure repeatedly.
    base_app: Option<Result<BaseApp, String>>,
    active_base: Option<Instance<'a>>,
}

impl<'a> ProofDevice<'a> {
    pub fn open(bridge: &'a Bridge, launch: &'a LaunchRequest, app: &Arc<App>) -> Result<Self> {
        let task = bridge.require_task()?;
        let (_, runtime) = launch.devices.iter().find(|(name, _)| *name == app.name).context("the device is gone")?;
        app.require_javascript()?;
        let metro = launch.metro.clone().context("the app has no Metro")?;
        let data_snapshot = match runtime {
            Runtime::Native { data_snapshot, .. } => data_snapshot.clone(),
            Runtime::Browser { .. } => None,
        };
        let screenshot_directory = task.report_directory.join("screenshots").join(&app.name);
        let final_instance =
            Instance { bridge, task, app: app.clone(), metro, data_snapshot, bundle_error: None, screenshot_directory };
        Ok(Self { bridge, launch, final_instance, runtime, can_build_base: true, base_app: None, active_base: None })
    }

    pub fn get_slot(&self) -> &str {
        &self.final_instance.app.name
    }

    pub fn is_native(&self) -> bool {
        matches!(self.runtime, Runtime::Native { .. })
    }

    pub fn get_cache(&self) -> EvidenceCache<'a> {
        EvidenceCache(&self.final_instance.task.evidence_cache)
    }

    /// Returns the key of the base commit's evidence about `subject` on this device.
    pub fn compute_cache_key(&self, subject: &str) -> String {
        let device = match self.runtime {
            Runtime::Native { id, .. } => id.as_str(),
            Runtime::Browser { .. } => self.get_slot(),
        };
        let platform = self.final_instance.app.platform.to_string();
        compute_fingerprint([self.launch.baseline.cache_key.as_str(), &platform, device, subject])
    }

    /// Prepares the base commit without touching the device.
    pub fn prepare_base(&mut self) -> Result<BaseApp> {
        let Instance { task, app, .. } = &self.final_instance;
        let prepare = || {
            let commit = &self.launch.baseline.commit;
            let result = task.base_provider.prepare_app(commit, &app.name, self.runtime, self.can_build_base);
            result.map_err(|error| format!("{error:#}"))
        };
        self.base_app.get_or_insert_with(prepare).clone().map_err(anyhow::Error::msg)
    }

    pub fn select_base(&mut self) -> Result<Instance<'a>> {
        if let Some(instance) = &self.active_base {
            return Ok(instance.clone());
        }
        let BaseApp { metro, runtime, bundle_error } = self.prepare_base()?;
        let bridge = self.bridge;
        let Instance { task, app: final_app, .. } = self.final_instance.clone();
        if self.is_native() {
            final_app.stop()?;
        }
        let device_state = bridge.proof_session.base_device_state.clone();
        let app = bridge.create_app(&final_app.name, &runtime, Some(&metro), &DeviceClaims::default(), device_state);
        let must_install = self.has_other_build();
        let bridge = bridge.get_base_bridge();
        let screenshot_directory = task.report_directory.join("comparison/base-screenshots").join(&app.name);
        // It is active before the installation, which `select_final` undoes even if it fails.
        let instance = self.active_base.insert(Instance {
            bridge,
            task,
            app,
            metro,
            data_snapshot: None,
            bundle_error,
            screenshot_directory,
        });
        match task.base_provider.activate_app(&final_app.name, &runtime, instance.metro.port, must_install) {
            Ok(data_snapshot) => {
                instance.data_snapshot = data_snapshot;
                Ok(instance.clone())
            }
            Err(error) => self.select_final().and(Err(error)),
        }
    }

    /// On a simulator or emulator, the app must then be started again.
    pub fn select_final(&mut self) -> Result<Instance<'a>> {
        let Some(base) = self.active_base.take() else { return Ok(self.final_instance.clone()) };
        let stop_result = base.app.stop();
        if let Runtime::Native { os, id, .. } = self.runtime {
            let Instance { task, metro, .. } = &self.final_instance;
            task.base_provider.activate_app(self.get_slot(), self.runtime, metro.port, self.has_other_build())?;
            stop_result?;
            os.open_device(id).release_app(base.app.app_id().unwrap_or_default(), base.metro.port)?;
        }
        Ok(self.final_instance.clone())
    }

    fn has_other_build(&self) -> bool {
        match (&self.base_app, self.runtime) {
            (
                Some(Ok(BaseApp { runtime: Runtime::Native { artifact: base, .. }, .. })),
                Runtime::Native { artifact, .. },
            ) => base.file != artifact.file,
            _ => false,
        }
    }
}

impl Drop for ProofDevice<'_> {
    fn drop(&mut self) {
        // Every launch installs the Task's app again.
        let _ = self.select_final();
    }
}
