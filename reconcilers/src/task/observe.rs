//! Everything that a decision about a Task may depend on.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use execbro_disk::{Lock, expand_tilde};
use execbro_drivers::git::Checkout;
use execbro_drivers::runs::{Exit, RunState};
use execbro_drivers::{host, ports};
use execbro_jobs::{self as jobs, BuildSource, Outcome};
use execbro_resources::{
    Action, DeviceSlotStatus, DeviceState, OperationSpec, OperationStatus, Platform, RepoSpec, Request, Stage, Task,
    TaskSpec,
};
use jiff::Timestamp;

use super::prerequisites::{self, Prerequisites};
use super::run_name::{RunKind, RunName};
use super::runtime_state::{AgentOutputState, TaskRuntimeState};
use crate::allocator::{Grant, WaitReason};
use crate::{ReconcileContext, device_slot};

/// Below the limit on an agent's last message, with a margin for redaction and for the note on omitted bytes.
const MAX_PLAN_BYTES: u64 = 90_000;

#[cfg_attr(test, derive(Default))]
pub(super) struct Observed {
    pub now: Timestamp,
    /// Elapsed time that is not yet recorded in the status.
    pub unrecorded_time: Duration,
    /// Only for a Task that has not started.
    pub prerequisites: Option<Prerequisites>,
    pub requests: Vec<Request>,
    /// The spec with its Repo's current defaults. Only for a Task that has a request from a user.
    pub current_spec: Option<TaskSpec>,
    /// The Repo's current spec. Only for a Task that has a request from a user.
    pub current_repo: Option<RepoSpec>,
    pub grant: Grant,
    pub wait_reason: Option<WaitReason>,
    pub device_wait_duration: Duration,
    /// The granted devices, in the grant's order.
    pub devices: Vec<Device>,
    /// The existing Operations that the latest build resolution requires.
    pub operations: BTreeMap<String, OperationStatus>,
    /// A device still has this Task's data on it.
    pub device_in_use: bool,
    /// The Task's Metro has exited, and another process listens on its port.
    pub port_is_taken: bool,
    pub runs: BTreeMap<String, RunState>,
    pub ended_runs: BTreeMap<String, EndedRun>,
    pub agent: AgentOutputState,
    pub worktree_exists: bool,
    /// The time at which the agent declared its verdict, or ended a turn that was to be read-only.
    pub edit_cutoff: Option<Timestamp>,
    /// By `edit_cutoff`.
    pub has_edits: bool,
    /// Since the commit that awaits approval.
    pub branch_has_moved: bool,
    pub user_is_attached: bool,
    pub disk_is_full: bool,
}

#[derive(Debug, Clone)]
pub(super) struct EndedRun {
    pub exit: Exit,
    /// A job's result.
    pub outcome: Option<Outcome>,
    pub stderr_tail: String,
}

impl EndedRun {
    /// The result of a `Job::ResolveBuilds`.
    pub fn build_sources(&self) -> &[(Platform, BuildSource)] {
        if let Some(Outcome::BuildsResolved(build_sources)) = &self.outcome { build_sources } else { &[] }
    }

    pub fn was_killed(&self) -> bool {
        self.exit.was_killed()
    }

    /// Describes why the job failed.
    pub fn describe_failure(&self) -> String {
        match &self.outcome {
            Some(Outcome::Failed(cause) | Outcome::Rejected(cause) | Outcome::PermanentFailure(cause)) => cause.clone(),
            Some(Outcome::Outage(outage)) => outage.to_string(),
            _ => format!("it {}\n{}", self.exit, self.stderr_tail).trim_end().to_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Device {
    Booting,
    /// With a browser's DevTools port, or a native device's UDID or AVD name.
    Ready {
        boot: u32,
        debug_port: Option<u16>,
        id: Option<String>,
    },
    Unavailable(String),
}

/// Returns `false` if the repository cannot be read. The delivery compares the commit again.
fn has_branch_moved(task: &Task, context: &ReconcileContext) -> bool {
    let status = &task.status;
    let resolved_spec = status
        .progress
        .resolved_spec
        .as_ref()
        .filter(|resolved_spec| status.progress.stage() == Stage::Approval && !resolved_spec.in_place);
    let Some((resolved_spec, branch)) = resolved_spec.zip(status.branch.clone()) else { return false };
    let read_tip = move |path: &Path| Checkout::open(path).map(|checkout| checkout.find_branch_tip(&branch));
    context
        .repository_reader
        .read(&expand_tilde(&resolved_spec.repo.path), read_tip)
        .flatten()
        .is_ok_and(|tip| tip != status.commit)
}

pub(super) fn observe(
    task: &Task,
    runtime_state: &mut TaskRuntimeState,
    context: &ReconcileContext,
) -> Result<Observed> {
    let uid = &task.metadata.uid;
    let status = &task.status;
    let progress = &task.status.progress;
    let stage_run = RunName::for_stage(status);
    let runs = context.runs.list_run_states(uid)?;
    let ended = runs.iter().filter_map(|(name, state)| {
        let (RunState::Ended(exit), run) = (state, context.runs.get_run(uid, name)) else { return None };
        // A `command` agent's output is its plan, which a user must be able to read in full.
        let is_plan = progress.agent.is_planning && progress.stage() == Stage::Agent && name == stage_run.as_str();
        let stderr_tail = match exit {
            Exit::Code(0) if is_plan => run.read_stderr(MAX_PLAN_BYTES),
            _ => run.read_stderr_tail(),
        };
        Some((name.clone(), EndedRun { exit: exit.clone(), outcome: jobs::read_outcome(&run), stderr_tail }))
    });
    let ended: BTreeMap<String, EndedRun> = ended.collect();

    // After the run states are read, so that the output of an exited agent is complete.
    let mut agent = AgentOutputState::default();
    if progress.stage() == Stage::Agent {
        let cli = execbro_jobs::get_agent_cli(progress.requirements.agent);
        let is_app_request = |request: &Request| matches!(request.spec.action, Action::Provision | Action::Rebuild);
        let is_waiting_on_controller = progress.request_statuses.values().any(|response| response.is_pending())
            || context.cache.lock().list_requests(task.name()).iter().any(is_app_request);
        agent = runtime_state.read_agent_output(
            &context.runs.get_run(uid, stage_run.as_str()),
            &context.home.transcript(task.name()),
            cli,
            is_waiting_on_controller,
        )?;
        // An ACP agent's protocol errors have no known cause either, and must fail only their own Task.
        if cli.is_some() && !progress.requirements.agent.is_acp() {
            agent.health = runtime_state.startup_failures.record_run(task, &agent, ended.get(stage_run.as_str()));
        }
    }

    let (grant, wait) = context.allocator.get_allocation(uid);
    let (requests, slots) = {
        let cache = context.cache.lock();
        (cache.list_requests(task.name()), cache.slots.clone())
    };
    let may_reopen = requests.iter().any(|request| request.spec.action.is_user_action());
    let repo = may_reopen.then(|| context.store.find::<RepoSpec>(&task.spec.repo)).transpose()?.flatten();
    let device = |name: &String| match slots.get(name) {
        None => Ok(Device::Unavailable(format!("deviceslot/{name} no longer exists"))),
        Some(slot) if slot.status.state == DeviceState::Unavailable => {
            Ok(Device::Unavailable(format!("deviceslot/{name}: {}", slot.status.message)))
        }
        Some(slot) => {
            let DeviceSlotStatus { boot, debug_port, device, .. } = slot.status.clone();
            let is_ready = device_slot::is_ready_for(slot, uid, context)?;
            anyhow::Ok(if is_ready { Device::Ready { boot, debug_port, id: device } } else { Device::Booting })
        }
    };
    let mut operations = BTreeMap::new();
    for (_, build_source) in
        ended.get(RunName::new(status, RunKind::ResolveBuilds).as_str()).map_or_default(EndedRun::build_sources)
    {
        if let BuildSource::Operation(name, _) = build_source {
            let existing = context.store.find::<OperationSpec>(name)?.filter(|operation| !operation.is_deleting());
            operations.extend(existing.map(|operation| (name.clone(), operation.status)));
        }
    }
    let is_new_verdict = |request: &&Request| {
        request.spec.action == Action::Verdict && !progress.request_statuses.contains_key(request.name())
    };
    let declared_at = requests.iter().find(is_new_verdict).and_then(|request| request.metadata.creation_timestamp);
    let has_planned =
        progress.agent.is_planning && (agent.summary.result.is_some() || ended.contains_key(stage_run.as_str()));
    let is_in_place = progress.is_in_place();
    let is_replaced = |path: &Path| !is_in_place && jobs::is_worktree_replaced(path, task.name());
    Ok(Observed {
        edit_cutoff: declared_at.or(has_planned.then(Timestamp::now)).filter(|_| progress.stage() == Stage::Agent),
        has_edits: false,
        branch_has_moved: has_branch_moved(task, context),
        operations,
        current_spec: repo.as_ref().map(|repo| task.spec.with_defaults(&repo.spec)),
        current_repo: repo.map(|repo| repo.spec),
        now: Timestamp::now(),
        unrecorded_time: runtime_state.get_unrecorded_time(),
        prerequisites: (progress.stage() == Stage::Queued)
            .then(|| prerequisites::observe(task, context))
            .transpose()?,
        requests: requests.into_iter().filter(|request| request.spec.targets_task(uid)).collect(),
        device_wait_duration: runtime_state.track_wait_duration(progress.state.app().is_some() && grant.port.is_none()),
        devices: grant.devices.iter().map(|allocated| device(&allocated.slot)).collect::<Result<_>>()?,
        device_in_use: slots.values().any(|slot| slot.status.used_by.as_ref() == Some(uid)),
        port_is_taken: ended.contains_key(RunName::new(status, RunKind::Metro).as_str())
            && status.metro_port.is_some_and(|port| !ports::is_free(port)),
        worktree_exists: status.worktree.as_ref().is_some_and(|path| path.exists() && !is_replaced(path)),
        user_is_attached: Lock::is_held(&context.home.attach_lock(uid))?,
        disk_is_full: progress.backoff.is_some() && host::is_disk_full(context.home.root()),
        grant,
        wait_reason: wait,
        runs,
        ended_runs: ended,
        agent,
    })
}
