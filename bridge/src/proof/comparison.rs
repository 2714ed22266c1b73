//! Compares the two commits on one device, flow by flow and then route by route. The results are only in memory.

use anyhow::Result;
use execbro_resources::{FlowOrigin, Platform};

use super::device::{Instance, ProofDevice};
use super::flows::{FlowReport, FlowSubject};
use super::repo_flows::{PlannedFlow, RepoFlow, plan_repo_flows, read_repo_flows};
use super::routes::RouteResults;
use super::run::{FlowNotRunError, needs_sign_in};
use super::{Baseline, ChangedLines};
use crate::bridge::Bridge;
use crate::flow::{Flow, FlowRunner};
use crate::launch::{PROOF_STABLE_DURATION, check_loaded_app};
use crate::monitor::AppMonitor;

pub(super) struct FlowPlan {
    /// The agent's flows, and then the Repo's.
    pub flows: Vec<PlannedFlow>,
    pub limitation: Option<String>,
}

pub(super) struct DeviceComparison {
    /// Each flow with its result, or with why it was not run.
    pub flows: Vec<(PlannedFlow, Result<FlowReport, String>)>,
    pub route_results: RouteResults,
}

impl Bridge {
    pub(super) fn read_base_flows(&self, baseline: &Baseline) -> Result<Vec<RepoFlow>> {
        let Some(task) = self.task().filter(|_| baseline.has_flows) else { return Ok(Vec::new()) };
        let root = task.base_provider.export_files(&baseline.commit)?;
        // The final commit's flows report a workspace configuration that is still invalid.
        Ok(read_repo_flows(&root, &baseline.flow_directory).unwrap_or_default())
    }

    pub(super) fn plan_flows(&self, baseline: &Baseline, platform: Platform) -> Result<FlowPlan> {
        let task = self.require_task()?;
        let mut flows = Vec::new();
        for file in Flow::list_files(&task.report_directory) {
            let flow = Flow::read(&file)?;
            let name = flow.name.clone();
            flows.push(PlannedFlow { name, file, origin: FlowOrigin::Agent, flow: Ok(flow), base_flow: None });
        }
        let final_flows = read_repo_flows(&task.worktree, &baseline.flow_directory);
        let limitation =
            final_flows.as_ref().err().map(|error| format!("The final commit's flows cannot be listed: {error:#}"));
        flows.extend(plan_repo_flows(&self.read_base_flows(baseline)?, &final_flows.unwrap_or_default(), platform));
        Ok(FlowPlan { flows, limitation })
    }
}

impl Instance<'_> {
    /// Checks the launch and the sign-in. Returns a runner if the app is as a flow expects to find it.
    pub fn check_launch(&self) -> Result<Option<FlowRunner<'_>>> {
        self.app.start_coverage();
        let runner = self.start_fresh(true, PROOF_STABLE_DURATION)?;
        if !self.app.has_open_dialog() {
            return Ok(Some(runner));
        }
        // A flow responds to such dialogs itself, so it then needs a separate launch.
        AppMonitor::new(self.bridge, &self.app).accept_startup_dialogs()?;
        check_loaded_app(&self.app, true).map(|()| None)
    }
}

impl ProofDevice<'_> {
    /// `fresh_runner` is the result of [`Instance::check_launch`].
    pub fn compare_commits(
        &mut self,
        planned_flows: Vec<PlannedFlow>,
        mut fresh_runner: Option<FlowRunner<'_>>,
        changed_lines: &ChangedLines,
    ) -> Result<DeviceComparison> {
        let has_sign_in = !self.final_instance.task.sign_in.is_empty();
        let mut flows = Vec::new();
        for planned in planned_flows {
            let result = match &planned.flow {
                Ok(flow) => {
                    let runner = fresh_runner.take().filter(|_| needs_sign_in(flow) || !has_sign_in);
                    let PlannedFlow { name, origin, base_flow, .. } = &planned;
                    let subject = FlowSubject { name, origin: *origin, flow, base_flow: base_flow.as_ref() };
                    match self.compare_flow(subject, runner, true) {
                        Err(error) if error.is::<FlowNotRunError>() && *origin != FlowOrigin::Agent => {
                            Err(error.to_string())
                        }
                        result => Ok(result?),
                    }
                }
                Err(cause) => Err(cause.clone()),
            };
            flows.push((planned, result));
        }
        let route_results = self.compare_routes(changed_lines, fresh_runner.is_some())?;
        self.select_final()?;
        Ok(DeviceComparison { flows, route_results })
    }
}
