//! Caches the active objects, so that no reconciler has to list thousands of finished Tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use execbro_controller::Store;
use execbro_resources::{
    AllocatedDevice, Backoff, BackoffReason, DeviceSlot, DeviceSlotSpec, Key, KindId, OperationSpec, Phase,
    PullRequest, PullRequestSpec, RepoSpec, Request, RequestSpec, ResourceRequirements, Spec, Stage, TASK_SOURCE_LABEL,
    Task, TaskSource, TaskSourceSpec, TaskSpec,
};
use jiff::Timestamp;

use crate::ReconcileKey;
use crate::ledger::Claim;

#[derive(Default)]
pub(crate) struct ObjectCache {
    /// Tasks that are not complete, by name.
    pub tasks: BTreeMap<String, Arc<OpenTask>>,
    pub slots: BTreeMap<String, DeviceSlot>,
    /// Each Repo's uid, by name.
    pub repos: BTreeMap<String, String>,
    /// For each Task, the queued ones that depend on it.
    dependents: BTreeMap<String, BTreeSet<String>>,
    /// By name.
    pub operations: BTreeMap<String, CachedOperation>,
    /// By name.
    pub task_sources: BTreeMap<String, TaskSource>,
    /// Those that are open or have Requests to create, by name.
    pub pull_requests: BTreeMap<String, Arc<PullRequest>>,
    /// Pending Requests, by name.
    requests: BTreeMap<String, Request>,
}

pub(crate) struct CachedOperation {
    pub uid: String,
    is_open: bool,
    claim: Option<Claim>,
}

/// The fields of a Task that other reconcilers read.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct OpenTask {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub priority: i32,
    /// The Task has a worktree, and so owns the resources in `needs.exclusive`.
    pub has_worktree: bool,
    pub repo: String,
    pub depends_on: Vec<String>,
    pub stage: Stage,
    pub needs: ResourceRequirements,
    pub backoff: Option<Backoff>,
    /// When the Task was first observed; `None` once its first reconcile has recorded its needs.
    pub unreconciled_since: Option<Instant>,
    /// The worker slot, devices and port that the Task's status lists.
    pub allocation: (bool, Vec<AllocatedDevice>, Option<u16>),
}

impl OpenTask {
    fn from_task(task: &Task, previous: Option<&Self>) -> Self {
        let status = &task.status;
        let progress = &task.status.progress;
        let get_first_observed_time =
            || previous.and_then(|previous| previous.unreconciled_since).unwrap_or_else(Instant::now);
        Self {
            name: task.name().to_owned(),
            uid: task.metadata.uid.clone(),
            created: task.metadata.creation_timestamp.unwrap_or_default(),
            priority: task.spec.priority,
            has_worktree: status.worktree.is_some(),
            repo: task.spec.repo.clone(),
            depends_on: task.spec.depends_on.clone(),
            stage: progress.stage(),
            needs: progress.requirements.clone(),
            backoff: progress.backoff.clone(),
            unreconciled_since: (status.observed_generation == 0).then(get_first_observed_time),
            allocation: (
                progress.requirements.worker_slot && status.phase != Phase::Queued,
                status.devices.clone(),
                status.metro_port,
            ),
        }
    }
}

impl ObjectCache {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.requests.is_empty() && self.operations.values().all(|cached| !cached.is_open)
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.operations.values().filter_map(|cached| cached.claim.as_ref())
    }

    pub fn open_requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.values()
    }

    /// The Task's open Requests, oldest first.
    pub fn list_requests(&self, task: &str) -> Vec<Request> {
        let mut requests: Vec<Request> =
            self.requests.values().filter(|request| request.spec.task == task).cloned().collect();
        requests.sort_by_key(|request| request.metadata.creation_timestamp);
        requests
    }

    /// Whether `reconcile_key` is a queued Task without Requests. There may be thousands of these.
    pub fn is_waiting(&self, reconcile_key: &ReconcileKey) -> bool {
        let ReconcileKey::Object(key) = reconcile_key else { return false };
        let is_queued = || self.tasks.get(&key.name).is_some_and(|task| task.stage == Stage::Queued);
        key.kind == TaskSpec::KIND && is_queued() && self.requests.values().all(|request| request.spec.task != key.name)
    }

    /// Whether `task` transitively depends on itself.
    pub fn is_in_cycle(&self, task: &str) -> bool {
        let dependencies =
            |name: &str| self.tasks.get(name).filter(|open| open.stage == Stage::Queued).map(|open| &open.depends_on);
        let mut visited = BTreeSet::new();
        let mut frontier: Vec<&String> = dependencies(task).into_iter().flatten().collect();
        while let Some(name) = frontier.pop() {
            if visited.insert(name.as_str()) {
                frontier.extend(dependencies(name).into_iter().flatten());
            }
        }
        visited.contains(task)
    }

    /// Reloads the object at `key`, and returns the keys to enqueue.
    pub fn refresh_object(&mut self, key: &Key, store: &dyn Store) -> Result<Vec<ReconcileKey>> {
        let name = &key.name;
        let mut keys_to_enqueue = vec![ReconcileKey::Object(key.clone())];
        match key.kind.id {
            KindId::Task => {
                let task = store.find::<TaskSpec>(name)?;
                let follower_keys = self.list_follower_keys(name, task.as_ref());
                return Ok([self.refresh_task(name, task), follower_keys].concat());
            }
            KindId::TaskSource => {
                drop(replace_entry(&mut self.task_sources, name, store.find::<TaskSourceSpec>(name)?))
            }
            KindId::PullRequest => {
                let open = store.find::<PullRequestSpec>(name)?.filter(|it| !it.is_quiescent() && !it.is_deleting());
                replace_entry(&mut self.pull_requests, name, open.map(Arc::new));
                keys_to_enqueue.push(ReconcileKey::PullRequestPolls);
            }
            KindId::Request => {
                let open = store.find::<RequestSpec>(name)?.filter(|request| request.status.is_pending());
                let previous = replace_entry(&mut self.requests, name, open.clone());
                keys_to_enqueue
                    .extend(open.or(previous).map(|request| ReconcileKey::for_object::<TaskSpec>(&request.spec.task)));
            }
            KindId::DeviceSlot => {
                replace_entry(&mut self.slots, name, store.find::<DeviceSlotSpec>(name)?);
                keys_to_enqueue.push(ReconcileKey::Allocator);
                keys_to_enqueue
                    .extend(self.filter_task_keys(|task| task.needs.devices.is_some() || task.stage == Stage::Done));
                keys_to_enqueue
                    .extend(self.claims().map(|claim| ReconcileKey::for_object::<OperationSpec>(&claim.name)));
            }
            KindId::Operation => {
                let cached = store.find::<OperationSpec>(name)?.map(|operation| CachedOperation {
                    claim: Claim::from_operation(&operation),
                    is_open: !operation.status.phase.has_ended(),
                    uid: operation.metadata.uid,
                });
                let claim = cached.as_ref().and_then(|cached| cached.claim.clone());
                if replace_entry(&mut self.operations, name, cached).and_then(|previous| previous.claim) != claim {
                    keys_to_enqueue.extend(
                        self.slots
                            .keys()
                            .map(|slot| ReconcileKey::for_object::<DeviceSlotSpec>(slot))
                            .chain([ReconcileKey::Allocator]),
                    );
                }
                keys_to_enqueue.extend(self.filter_task_keys(|task| task.needs.builds.contains(name)));
            }
            KindId::Repo => {
                replace_entry(&mut self.repos, name, store.get(key)?.map(|repo| repo.metadata.uid));
                keys_to_enqueue.extend(self.filter_task_keys(|task| task.stage == Stage::Queued && task.repo == *name));
                let sources = self.task_sources.values().filter(|source| source.spec.template.repo == *name);
                let pull_requests = self.pull_requests.values().filter(|pull_request| pull_request.spec.repo == *name);
                keys_to_enqueue.extend(
                    sources.map(TaskSource::key).chain(pull_requests.map(|it| it.key())).map(ReconcileKey::Object),
                );
            }
            KindId::Host => {}
        }
        Ok(keys_to_enqueue)
    }

    /// Returns the keys of the TaskSource and the PullRequest of the Task `name`, which is `None` if it was deleted.
    fn list_follower_keys(&self, name: &str, task: Option<&Task>) -> Vec<ReconcileKey> {
        let source_name = task.and_then(|task| task.metadata.labels.get(TASK_SOURCE_LABEL));
        let has_task = |source: &&TaskSource| {
            source_name == Some(&source.metadata.name) || source.status.tickets.iter().any(|ticket| ticket.task == name)
        };
        let source_keys = self.task_sources.values().filter(has_task).map(|source| ReconcileKey::Object(source.key()));
        // A PullRequest that has ended is not cached, and is deleted with its Task.
        let has_pull_request = task.is_none() || self.pull_requests.contains_key(name);
        source_keys.chain(has_pull_request.then(|| ReconcileKey::for_object::<PullRequestSpec>(name))).collect()
    }

    fn refresh_task(&mut self, name: &str, task: Option<Task>) -> Vec<ReconcileKey> {
        let open = task
            .as_ref()
            .filter(|task| !task.status.is_complete())
            .map(|task| Arc::new(OpenTask::from_task(task, self.tasks.get(name).map(Arc::as_ref))));
        let previous = replace_entry(&mut self.tasks, name, open.clone());
        let changed = previous != open;
        for other in previous.iter().flat_map(|task| &task.depends_on) {
            if self.dependents.get_mut(other).is_some_and(|names| names.remove(name) && names.is_empty()) {
                self.dependents.remove(other);
            }
        }
        for other in open.iter().filter(|task| task.stage == Stage::Queued).flat_map(|task| &task.depends_on) {
            self.dependents.entry(other.clone()).or_default().insert(name.to_owned());
        }
        let is_blocked_by_repo = |task: &&Arc<OpenTask>| {
            changed && task.backoff.as_ref().is_some_and(|backoff| backoff.reason == BackoffReason::RepoUnusable)
        };
        let blocking_repo =
            open.as_ref().filter(is_blocked_by_repo).map(|task| ReconcileKey::for_object::<RepoSpec>(&task.repo));
        let [previous_needs, needs] = [previous, open].map(|task| task.map_or_default(|task| task.needs.clone()));
        let is_idle = task.is_some_and(|task| task.is_quiescent());
        let mut keys_to_enqueue: Vec<ReconcileKey> =
            self.list_requests(name).iter().map(|request| ReconcileKey::Object(request.key())).collect();
        keys_to_enqueue.extend(
            (changed || !is_idle || !keys_to_enqueue.is_empty()).then(|| ReconcileKey::for_object::<TaskSpec>(name)),
        );
        keys_to_enqueue.extend(
            self.dependents.get(name).into_iter().flatten().map(|other| ReconcileKey::for_object::<TaskSpec>(other)),
        );
        keys_to_enqueue.extend(blocking_repo);
        keys_to_enqueue.extend([ReconcileKey::Allocator, ReconcileKey::Housekeeping].into_iter().filter(|_| changed));
        keys_to_enqueue.extend(
            self.slots
                .keys()
                .filter(|_| needs.devices != previous_needs.devices)
                .map(|slot| ReconcileKey::for_object::<DeviceSlotSpec>(slot)),
        );
        keys_to_enqueue.extend(
            previous_needs
                .builds
                .iter()
                .filter(|build| !needs.builds.contains(build))
                .map(|build| ReconcileKey::for_object::<OperationSpec>(build)),
        );
        keys_to_enqueue
    }

    fn filter_task_keys(&self, predicate: impl Fn(&OpenTask) -> bool) -> impl Iterator<Item = ReconcileKey> {
        self.tasks
            .values()
            .filter(move |task| predicate(task))
            .map(|task| ReconcileKey::for_object::<TaskSpec>(&task.name))
    }
}

fn replace_entry<T>(map: &mut BTreeMap<String, T>, name: &str, value: Option<T>) -> Option<T> {
    match value {
        Some(value) => map.insert(name.to_owned(), value),
        None => map.remove(name),
    }
}
