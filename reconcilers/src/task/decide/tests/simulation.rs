//! One Task in a simulated environment. Each reconcile checks the invariants.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use execbro_drivers::runs::{Exit, RunState};
use execbro_resources::{
    Action, AllocatedDevice, Delivery, Metadata, Object, Platform, RepoSpec, Request, RequestDetails, RequestSpec,
    RequestStatus, ResolvedSpec, Review, Stage, Task, TaskSettings, TaskSpec,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::decide;
use crate::allocator::{Grant, WaitReason};
use crate::converge::Step;
use crate::task::observe::{Device, EndedRun, Observed};
use crate::task::prerequisites::Prerequisites;
use crate::task::run_name::RunKind;

pub const BASE_COMMIT: &str = "commit-0000";

pub struct SimulatedRun {
    pub kind: RunKind,
    /// The Task's stage when the run started.
    pub stage: Stage,
    pub state: RunState,
    pub result: Option<EndedRun>,
    pub is_stop_requested: bool,
}

impl SimulatedRun {
    pub fn has_processes(&self) -> bool {
        !matches!(self.state, RunState::Ended(_))
    }

    pub fn is_agent(&self) -> bool {
        self.kind == RunKind::Stage(Stage::Agent)
    }

    pub fn is_stage_run(&self) -> bool {
        matches!(self.kind, RunKind::Stage(_))
    }

    pub fn end(&mut self, result: EndedRun) {
        self.state = RunState::Ended(result.exit.clone());
        self.result = Some(result);
    }
}

#[derive(Default)]
pub struct SimulatedGit {
    pub worktree_exists: bool,
    pub has_uncommitted_work: bool,
    pub commit_count: u32,
    pub checked_commits: BTreeSet<String>,
    pub approved_hashes: BTreeSet<String>,
}

impl SimulatedGit {
    pub fn get_head(&self) -> String {
        format!("commit-{:04}", self.commit_count)
    }
}

pub struct Simulation {
    pub task: Task,
    pub repo: RepoSpec,
    pub settings: TaskSettings,
    pub now: Timestamp,
    pub runs: BTreeMap<String, SimulatedRun>,
    pub git: SimulatedGit,
    /// Why the allocator grants no device.
    pub device_wait: Option<WaitReason>,
    pub is_user_attached: bool,
    /// The store has removed the deleted Task.
    pub is_removed: bool,
    /// The final answer to each request, in the order given.
    pub answers: Vec<Option<RequestStatus>>,
    requests: BTreeMap<usize, Request>,
    grant: Grant,
    unrecorded_time: Duration,
}

fn build_object<S, T: Default>(name: &str, spec: S) -> Object<S, T> {
    let metadata = Metadata { name: name.to_owned(), uid: "uid".to_owned(), generation: 1, ..Metadata::default() };
    Object { api_version: String::new(), kind: String::new(), metadata, spec, status: T::default() }
}

impl Simulation {
    /// `spec_fields` are added to the spec of a Task with a `command` agent.
    pub fn new(mut spec_fields: Value) -> Self {
        spec_fields["repo"] = json!("shop");
        spec_fields["prompt"] = json!("Edit");
        spec_fields["agent"] = json!({"command": ["agent"]});
        let spec: TaskSpec = serde_json::from_value(spec_fields).unwrap();
        Self {
            task: build_object("t", spec),
            repo: RepoSpec { checks: vec!["npm test".to_owned()], ..RepoSpec::default() },
            settings: TaskSettings::default(),
            now: Timestamp::UNIX_EPOCH,
            runs: BTreeMap::new(),
            git: SimulatedGit::default(),
            device_wait: None,
            is_user_attached: false,
            is_removed: false,
            answers: Vec::new(),
            requests: BTreeMap::new(),
            grant: Grant::default(),
            unrecorded_time: Duration::ZERO,
        }
    }

    pub fn get_stage(&self) -> Stage {
        self.task.status.progress.stage()
    }

    /// Writes a request as a command does while the controller is down.
    pub fn send_request(&mut self, action: Action) {
        let hash = self.task.status.approval.as_ref().map(|approval| approval.hash.clone());
        self.git.approved_hashes.extend(hash.clone().filter(|_| action == Action::Approve));
        self.is_user_attached |= action == Action::Attach;
        let details = RequestDetails { text: Some("More".to_owned()), hash, ..RequestDetails::default() };
        let spec = serde_json::from_value(json!({"task": "t", "action": action})).unwrap();
        let index = self.answers.len();
        self.requests.insert(index, build_object(&format!("request-{index}"), RequestSpec { details, ..spec }));
        self.answers.push(None);
    }

    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.task.spec.suspend = is_suspended;
        self.task.metadata.generation += 1;
    }

    pub fn delete_task(&mut self) {
        self.task.metadata.deletion_timestamp = Some(self.now);
    }

    pub fn delete_worktree(&mut self) {
        self.git.worktree_exists = false;
        self.git.has_uncommitted_work = false;
    }

    /// Kills every supervisor, as a reboot does.
    pub fn abandon_runs(&mut self) {
        self.runs.values_mut().filter(|run| run.has_processes()).for_each(|run| run.state = RunState::Abandoned);
    }

    pub fn advance_time(&mut self, duration: Duration) {
        self.now += duration;
        self.unrecorded_time += duration;
    }

    /// Reconciles, and ends the runs that were told to stop, until nothing changes.
    pub fn settle(&mut self) {
        for _ in 0..50 {
            let has_changed = self.reconcile();
            let mut stopping_runs = self.runs.values_mut().filter(|run| run.is_stop_requested && run.has_processes());
            if let Some(run) = stopping_runs.next() {
                let exit = if run.state == RunState::Alive { Exit::Stopped } else { Exit::Lost };
                run.end(EndedRun { exit, outcome: None, stderr_tail: String::new() });
            } else if !has_changed {
                let has_run = self.find_active_run().is_some();
                assert!(
                    has_run || !self.task.status.progress.is_timer_running,
                    "a working Task has no run: {}",
                    self.describe()
                );
                return;
            }
        }
        panic!("the Task does not settle: {}", self.describe());
    }

    /// Returns whether anything changed.
    pub fn reconcile(&mut self) -> bool {
        if self.is_removed {
            return false;
        }
        let decision = decide(&self.task, &self.observe());
        let mut has_changed = decision.status != self.task.status;
        if has_changed {
            self.unrecorded_time = Duration::ZERO;
        }
        self.task.status = decision.status;
        for step in decision.steps {
            has_changed |= self.apply_step(step);
        }
        if self.task.is_deleting() && !decision.needs_cleanup {
            assert!(!self.runs.values().any(|run| run.is_agent() && run.has_processes()), "an agent outlives its Task");
            self.is_removed = true;
        }
        has_changed | self.collect_answers() | self.allocate()
    }

    pub fn describe(&self) -> String {
        let status = &self.task.status;
        format!("{} {} {}: {}", status.progress.stage(), status.phase, status.reason, status.message)
    }

    fn observe(&self) -> Observed {
        let spec = self.task.spec.with_defaults(&self.repo);
        let has_requests = !self.requests.is_empty();
        let build_prerequisites = || Prerequisites::Accepted {
            spec: Box::new(self.build_resolved_spec(&spec)),
            base_branch: "main".to_owned(),
            blocked_by: None,
        };
        let ready_device = Device::Ready { boot: 1, debug_port: Some(9222), id: None };
        Observed {
            now: self.now,
            unrecorded_time: self.unrecorded_time,
            prerequisites: (self.get_stage() == Stage::Queued).then(build_prerequisites),
            requests: self.requests.values().cloned().collect(),
            current_repo: has_requests.then(|| self.repo.clone()),
            current_spec: has_requests.then_some(spec),
            grant: self.grant.clone(),
            wait_reason: self.device_wait.clone().filter(|_| self.task.status.progress.requirements.devices.is_some()),
            devices: vec![ready_device; self.grant.devices.len()],
            runs: self.runs.iter().map(|(name, run)| (name.clone(), run.state.clone())).collect(),
            ended_runs: self.runs.iter().filter_map(|(name, run)| Some((name.clone(), run.result.clone()?))).collect(),
            worktree_exists: self.git.worktree_exists && self.task.status.worktree.is_some(),
            user_is_attached: self.is_user_attached,
            ..Observed::default()
        }
    }

    fn build_resolved_spec(&self, spec: &TaskSpec) -> ResolvedSpec {
        let fields = json!({"task": spec, "repo": self.repo, "settings": self.settings, "buildsOn": []});
        serde_json::from_value(fields).unwrap()
    }

    fn apply_step(&mut self, step: Step<RunKind>) -> bool {
        match step {
            Step::Start(name, kind) => {
                let stage = self.get_stage();
                let run = SimulatedRun { kind, stage, state: RunState::Alive, result: None, is_stop_requested: false };
                self.check_start(&run);
                if run.is_agent() {
                    self.task.status.session_id = Some("session".to_owned());
                }
                self.git.has_uncommitted_work |= run.is_agent() && self.git.worktree_exists;
                self.runs.insert(name, run);
                true
            }
            Step::Stop(name) | Step::Sweep(name) => {
                self.runs.get_mut(&name).unwrap().is_stop_requested = true;
                false
            }
            Step::Forget(name) => self.runs.remove(&name).is_some(),
            Step::Await(_) => false,
        }
    }

    fn check_start(&self, run: &SimulatedRun) {
        if !run.is_stage_run() {
            return;
        }
        let has_stage_run = self.runs.values().any(|other| other.is_stage_run() && other.has_processes());
        assert!(!has_stage_run, "the {} run starts beside another stage's run or agent", run.stage);
        let status = &self.task.status;
        let spec = &status.progress.resolved_spec.as_ref().map_or(&self.task.spec, |resolved_spec| &resolved_spec.task);
        if run.is_agent() && spec.review.contains(&Review::Plan) && !status.progress.agent.is_planning {
            assert!(!self.git.approved_hashes.is_empty(), "the agent edits before its plan is approved");
        }
        if run.stage == Stage::Deliver && spec.delivery.is_some_and(|delivery| delivery != Delivery::Branch) {
            let commit = status.commit.as_ref().unwrap();
            assert!(self.git.checked_commits.contains(commit), "{commit} is delivered without checks");
            let is_approved = !spec.review.contains(&Review::Delivery) || self.git.approved_hashes.contains(commit);
            assert!(is_approved, "{commit} is delivered past the gate");
        }
    }

    fn collect_answers(&mut self) -> bool {
        let request_count = self.requests.len();
        self.requests.retain(|index, request| {
            let answer =
                self.task.status.progress.request_statuses.get(request.name()).filter(|answer| !answer.is_pending());
            self.answers[*index] = answer.cloned();
            answer.is_none()
        });
        self.requests.len() != request_count
    }

    fn allocate(&mut self) -> bool {
        let needs = &self.task.status.progress.requirements;
        let has_device = needs.devices.is_some() && (self.device_wait.is_none() || self.grant.port.is_some());
        let device = has_device.then(|| AllocatedDevice { slot: "browser".to_owned(), platform: Platform::Web });
        let grant = Grant {
            task: String::new(),
            worker_slot: needs.worker_slot,
            devices: device.into_iter().collect(),
            port: has_device.then_some(8081),
        };
        std::mem::replace(&mut self.grant, grant) != self.grant
    }
}
