//! Starting a Task's app on its devices.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use execbro_disk::{Durability, write_atomic};
use execbro_drivers::metro::{AppError, Metro};
use execbro_drivers::native::Os;
use execbro_drivers::native::app_data::AppDataSnapshot;
use execbro_drivers::native::build::Artifact;
use execbro_resources::{AllocatedDevice, Coverage, FlowStep, Platform, Proof, ProofCounts, ProofStrength, ProvedFlow};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::app::{App, AppTarget, DeviceClaims, DeviceState, ManagedDevice};
use crate::bridge::{Bridge, to_platform};
use crate::dialog::Dialog;
use crate::flow::FlowRunner;
use crate::monitor::{AppMonitor, STOPPED_RESPONDING_MESSAGE};
use crate::proof::{Baseline, Change};
use crate::remote::write_log::WriteLog;

/// The time that a started app gets to load its first screen, or to crash.
pub(crate) const PROOF_STABLE_DURATION: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LaunchRequest {
    /// `None` for an app without JavaScript, which is seen only from outside.
    pub metro: Option<Metro>,
    /// Each with its DeviceSlot's name.
    pub devices: Vec<(String, Runtime)>,
    pub is_proof: bool,
    #[serde(default)]
    pub baseline: Baseline,
    /// Set in a proof.
    pub change: Option<Change>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Runtime {
    Browser {
        debug_port: u16,
    },
    /// With the app installed.
    Native {
        os: Os,
        id: String,
        artifact: Artifact,
        /// The app's data when the device was claimed.
        data_snapshot: Option<AppDataSnapshot>,
    },
}

/// The results of a launch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// One per device.
    pub screenshots: Vec<PathBuf>,
    pub signed_in: bool,
    pub flows: Vec<ProvedFlow>,
    pub base_commit: Option<String>,
    pub strength: ProofStrength,
    pub counts: ProofCounts,
    /// Set if nothing was proved, because the app fails to start as it does on the base commit.
    pub preexisting_failure: Option<String>,
}

impl Evidence {
    pub fn into_proof(self, commit: String, devices: Vec<AllocatedDevice>) -> Proof {
        let Self { screenshots, signed_in, flows, base_commit, strength, counts, .. } = self;
        let covers = match (flows.is_empty() && counts.repo_flows == 0, signed_in) {
            (false, _) => Coverage::Flows,
            (true, true) => Coverage::SignIn,
            (true, false) => Coverage::Launch,
        };
        Proof { commit, base_commit, strength, devices, screenshots, covers, flows, counts }
    }
}

/// The context of an [`AppError`] from an app that runs, and may fail for a cause outside its code.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("The app is not signed in")]
    SignIn,
    #[error("The wrong code is loaded")]
    WrongBundle,
}

impl Bridge {
    pub(crate) fn launch_apps(&self, launch: LaunchRequest, write_log: &WriteLog) -> Result<Evidence> {
        let task = self.require_task()?;
        let launch = Arc::new(launch);
        *self.proof_session.launch.lock() = Some((launch.clone(), Instant::now()));
        if launch.is_proof {
            return self.prove_change(&launch, write_log);
        }
        let mut evidence = Evidence::default();
        for app in self.bind_devices(&launch)? {
            let file = task.report_directory.join(format!("latest-{}.png", app.name));
            let result = match launch.metro {
                Some(_) => self.start_and_sign_in(&app, &task.sign_in, false, Duration::ZERO).map(drop),
                None => self.launch_compiled_app(&app),
            };
            save_screenshot(&app, &file, result)?;
            evidence.screenshots.push(file);
        }
        *self.proof_session.launch.lock() = Some((launch, Instant::now()));
        self.proof_session.has_launched.store(true, Ordering::Relaxed);
        Ok(evidence)
    }

    /// Makes these devices the only ones that the tools reach, with no app running on any.
    pub(crate) fn bind_devices(&self, launch: &LaunchRequest) -> Result<Vec<Arc<App>>> {
        let previous_apps = self.apps();
        let claims = DeviceClaims::default();
        previous_apps.iter().for_each(|app| app.disconnect());
        let bound_apps = launch.devices.iter().map(|(name, runtime)| {
            let device_state = previous_apps.iter().find(|app| app.name == *name).map(|app| app.device_state.clone());
            self.create_app(name, runtime, launch.metro.as_ref(), &claims, device_state.unwrap_or_default())
        });
        let apps: Vec<Arc<App>> = bound_apps.collect();
        self.apps.lock().clone_from(&apps);
        // A previously started app would connect to the new Metro and be mistaken for the new launch.
        apps.iter().try_for_each(|app| app.stop())?;
        Ok(apps)
    }

    pub(crate) fn create_app(
        &self,
        name: &str,
        runtime: &Runtime,
        metro: Option<&Metro>,
        claims: &DeviceClaims,
        device_state: Arc<DeviceState>,
    ) -> Arc<App> {
        let (platform, target) = match runtime.clone() {
            Runtime::Browser { debug_port } => (Platform::Web, AppTarget::Browser { debug_port, _own: None }),
            Runtime::Native { os, id, artifact, .. } => {
                let controls = os.create_controls(&id).into();
                let device =
                    ManagedDevice { os, device: id, controls, artifact, metro: metro.cloned(), claims: claims.clone() };
                (to_platform(os), AppTarget::Managed(device))
            }
        };
        App::new(name, platform, metro.map_or(0, |metro| metro.port), target, device_state, &self.redactor)
    }

    /// For a compiled app, the only possible check is that its process keeps running.
    pub(crate) fn launch_compiled_app(&self, app: &App) -> Result<()> {
        app.start(false)?;
        self.sleep_unless_cancelled(PROOF_STABLE_DURATION)?;
        ensure!(!app.has_exited()?, AppError(format!("The {} app closed right after its launch.", app.platform)));
        Ok(())
    }

    /// Starts the app and runs `sign_in`. With `is_proof`, the agent's state is cleared: the mocks and, in a browser, the
    /// storage.
    pub(crate) fn start_and_sign_in<'a>(
        &'a self,
        app: &'a Arc<App>,
        sign_in: &[FlowStep],
        is_proof: bool,
        stable_duration: Duration,
    ) -> Result<FlowRunner<'a>> {
        app.require_javascript()?;
        if is_proof {
            app.device_state.mocks.lock().clear();
        }
        let monitor = AppMonitor::start_app(self, app, is_proof, stable_duration)?;
        check_loaded_app(app, is_proof).or_else(|error| if error.is::<Dialog>() { Ok(()) } else { Err(error) })?;
        let mut sign_in_monitor = AppMonitor::new(self, app);
        let mut runner = FlowRunner::new(self, app, monitor)?;
        runner.sign_in(sign_in, &self.load_flow_secrets()).map_err(|error| {
            let has_crashed = sign_in_monitor.check_health().is_err_and(|error| error.is::<AppError>());
            if has_crashed { error } else { error.context(StartError::SignIn) }
        })?;
        if !stable_duration.is_zero() && !sign_in.is_empty() {
            sign_in_monitor.wait_for_late_errors()?;
        }
        Ok(runner)
    }
}

/// Fails if the app runs another Metro's code, or in a proof if it shows its not-found page.
pub(crate) fn check_loaded_app(app: &App, is_proof: bool) -> Result<()> {
    let identity = app.call_probe("identify", json!({}))?;
    let source = identity["bundleUrl"].as_str().unwrap_or("a bundle of its own");
    if url::Url::parse(source).ok().and_then(|url| url.port()) != Some(app.port) {
        let message = format!("The app runs {source}, and not this worktree's code from port {}.", app.port);
        return Err(anyhow!(AppError(message)).context(StartError::WrongBundle));
    }
    let is_not_found_page = is_proof && app.call_probe("isLost", json!({}))? == true;
    ensure!(!is_not_found_page, AppError("The app opens on its not-found page: no route matches its start.".into()));
    Ok(())
}

/// Saves a screenshot, also of an app that has failed, and returns `result`.
pub(crate) fn save_screenshot<T>(app: &App, file: &Path, result: Result<T>) -> Result<T> {
    let save = || write_atomic(file, &app.get_controls()?.capture_screenshot()?, Durability::Unsynced);
    match result.as_ref().map_err(anyhow::Error::downcast_ref) {
        Ok(_) => save()?,
        Err(Some(AppError(app_error))) if app_error != STOPPED_RESPONDING_MESSAGE => drop(save()),
        Err(_) => {}
    }
    result
}
