//! Gathers the base commit's evidence, and runs the early proof, while the agent works.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use execbro_resources::FlowOrigin;

use super::device::ProofDevice;
use super::flows::FlowSubject;
use super::repo_flows::plan_repo_flows;
use crate::bridge::Bridge;
use crate::launch::LaunchRequest;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// After the agent has used the app for this long, the base commit is prepared for the flow that it will submit.
const PREPARATION_DELAY: Duration = Duration::from_secs(30);

impl Bridge {
    /// Runs until the process ends. A failure is left to the proof, which meets it again and reports it.
    pub(crate) fn gather_base_evidence(&self) -> ! {
        let mut gathered_key = String::new();
        let mut prepared_key = String::new();
        loop {
            std::thread::sleep(POLL_INTERVAL);
            let latest_launch = self.proof_session.launch.lock().clone();
            let Some((launch, launched_at)) = latest_launch else { continue };
            if launch.is_proof || launch.metro.is_none() || !self.proof_session.has_launched.load(Ordering::Relaxed) {
                continue;
            }
            let key = &launch.baseline.cache_key;
            if self.is_early_proof_scheduled() {
                self.run_early_proof_if_due(&launch);
            } else if *key != gathered_key {
                if self.gather_repo_evidence(&launch).unwrap_or(true) {
                    gathered_key.clone_from(key);
                }
            } else if *key != prepared_key && launched_at.elapsed() > PREPARATION_DELAY {
                prepared_key.clone_from(key);
                for app in self.apps() {
                    let _ = ProofDevice::open(self, &launch, &app).and_then(|mut device| device.prepare_base());
                }
            }
        }
    }

    /// Runs the Repo's flows and the routes in a browser; a simulator or emulator is the agent's. Returns false if it
    /// was interrupted.
    fn gather_repo_evidence(&self, launch: &Arc<LaunchRequest>) -> Result<bool> {
        let is_cancelled = self.proof_session.begin_background_run();
        let is_interrupted = || {
            let has_proof_begun = self.proof_session.launch.lock().as_ref().is_some_and(|(latest, _)| latest.is_proof);
            has_proof_begun || is_cancelled.load(Ordering::Relaxed)
        };
        for app in self.apps() {
            let run_exclusive = |gather: &dyn Fn(&mut ProofDevice<'_>)| {
                // The device is dropped, and so stops the base commit's app, before the lock is released.
                let gather_unless_interrupted = || {
                    let mut device = ProofDevice::open(self, launch, &app)?;
                    if !device.is_native() && !is_interrupted() {
                        gather(&mut device);
                    }
                    Ok(())
                };
                let _ = self.get_base_bridge().run_exclusive(is_cancelled.clone(), gather_unless_interrupted);
            };
            let base_flows = self.read_base_flows(&launch.baseline)?;
            for planned in plan_repo_flows(&base_flows, &base_flows, app.platform) {
                let Ok(flow) = &planned.flow else { continue };
                let subject = FlowSubject { name: &planned.name, origin: FlowOrigin::Repo, flow, base_flow: None };
                run_exclusive(&|device| device.gather_base_runs(subject));
            }
            run_exclusive(&|device| device.gather_base_sweeps());
        }
        Ok(!is_interrupted())
    }
}
