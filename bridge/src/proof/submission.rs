//! Tells the agent what a flow that it submits will show in the proof.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_disk::{Durability, write_atomic};
use execbro_resources::{FlowComparison, FlowOrigin};

use super::device::ProofDevice;
use super::early::EarlyProofState;
use super::flows::{FlowReport, FlowSubject};
use crate::app::App;
use crate::bridge::{Bridge, TaskScope};
use crate::flow::Flow;

impl Bridge {
    /// Runs `flow` on the worktree, and if it passes also on the base commit.
    pub(crate) fn compare_submitted_flow(&self, app: &Arc<App>, flow: &Flow) -> Result<FlowComparison> {
        let (launch, _) = self.proof_session.launch.lock().clone().context("the app has not been launched")?;
        self.replace_early_state(EarlyProofState::None);
        self.cancel_background_run();
        self.get_base_bridge().run_exclusive(self.get_cancel_flag(), || {
            let mut device = ProofDevice::open(self, &launch, app)?;
            device.can_build_base = false;
            let subject = FlowSubject { name: &flow.name, origin: FlowOrigin::Agent, flow, base_flow: None };
            let report = device.compare_flow(subject, None, false)?;
            let instance = device.select_final()?;
            export_flow(instance.task, app, flow, &report)?;
            // The base commit's app has replaced the agent's.
            if device.is_native() && !app.is_connected() && !report.comparison.verdict.is_blocking() {
                instance.start_fresh(true, Duration::ZERO)?;
            }
            Ok(report.comparison)
        })
    }
}

/// Writes the agent's `flow` as Maestro YAML, with the selectors that its last run matched.
pub(super) fn export_flow(task: &TaskScope, app: &App, flow: &Flow, report: &FlowReport) -> Result<()> {
    let Some(result) = report.runs.final_runs.last().and_then(|run| run.result.as_ref()) else { return Ok(()) };
    let file = task.report_directory.join(format!("flows/{}.yaml", flow.name));
    match flow.export_maestro(app.app_id(), result) {
        Ok(yaml) => write_atomic(&file, yaml.as_bytes(), Durability::Unsynced),
        // The file may be that of a flow which this one replaces.
        Err(_) => execbro_drivers::tree::remove(&file),
    }
}
