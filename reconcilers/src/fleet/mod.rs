//! A host's fleet membership. The host keeps its local store; this module claims Tasks from the cluster store, copies
//! them into the local store and publishes their status. A disconnected host therefore keeps working. There is no
//! leader election. The first online Host by name is the coordinator, which handles host-independent work. Every write
//! is a compare-and-swap, so two simultaneous coordinators are safe.

mod assignment;
mod checkpoint;
mod claim;
mod cleanup;
mod copies;
mod heartbeat;
mod host;
mod owned;
mod requests;
mod secrets;
mod unowned;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use execbro_controller::{Leases, Queue, Reconciler, Requeue, SharedSecrets, Store, Watch};
use execbro_resources::{
    AgentType, DeviceSlotSpec, HostSpec, Key, KindId, MIRROR_LABEL, PullRequestSpec, RepoSpec, RequestSpec, Spec,
    Stage, TaskSourceSpec, TaskSpec, validate_name,
};
use parking_lot::Mutex;

use self::assignment::{HostCapabilities, TaskAssignment};
use crate::{ReconcileContext, ReconcileKey, housekeeping, pull_request, request, task_source};

/// How long to wait for another host to act, or for an in-flight watch event.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

pub struct Member {
    name: String,
    local: Arc<ReconcileContext>,
    cluster: Arc<ReconcileContext>,
    /// The cluster store, bypassing the watch cache.
    uncached_store: Arc<dyn Store>,
    leases: Arc<dyn Leases>,
    shared_secrets: Arc<dyn SharedSecrets>,
    /// For each Task's uid, the number of its secrets that the cluster is known to have.
    shared_secret_counts: Mutex<HashMap<String, usize>>,
    /// The time until which the last heartbeat permits this host to act.
    lease_valid_until: Mutex<Option<Instant>>,
    logged_in_agents: Mutex<Option<Vec<AgentType>>>,
    /// Every Host, by name.
    host_capabilities: Mutex<BTreeMap<String, HostCapabilities>>,
    /// The Tasks that consume or request host capacity, by name.
    assignments: Mutex<HashMap<String, TaskAssignment>>,
    /// For each Task, the coordinator's pending action and its start time.
    pending_actions: Mutex<HashMap<String, (&'static str, Instant)>>,
    /// The Tasks that are assigned to another host and that this host could claim, each with the time first observed.
    unclaimed_since: Mutex<HashMap<String, Instant>>,
    push_attempts: checkpoint::PushAttempts,
    cleanup_failed_at: Mutex<Option<Instant>>,
}

impl Member {
    /// The member is inactive until [`Member::join_fleet`] is called.
    pub fn new(
        name: &str,
        local: Arc<ReconcileContext>,
        [store, uncached_store]: [Arc<dyn Store>; 2],
        leases: Arc<dyn Leases>,
        shared_secrets: Arc<dyn SharedSecrets>,
        queue: Queue<ReconcileKey>,
    ) -> Result<Arc<Self>> {
        validate_name(name).map_err(|cause| anyhow!("--host: {cause}"))?;
        anyhow::ensure!(name.len() <= 63, "--host: a host's name is a label, of at most 63 characters");
        let assignments = (local.home.clone(), local.home.fleet_runs());
        let cluster = Arc::new(ReconcileContext::new(store, assignments, local.exe.clone(), queue, local.config()));
        let name = name.to_owned();
        Ok(Arc::new(Self {
            name,
            local,
            cluster,
            uncached_store,
            leases,
            shared_secrets,
            shared_secret_counts: Default::default(),
            lease_valid_until: Default::default(),
            logged_in_agents: Default::default(),
            host_capabilities: Default::default(),
            assignments: Default::default(),
            pending_actions: Default::default(),
            unclaimed_since: Default::default(),
            push_attempts: Default::default(),
            cleanup_failed_at: Mutex::default(),
        }))
    }

    /// Maintains fleet membership for the lifetime of the process, whether or not the cluster is currently reachable.
    pub fn join_fleet(self: &Arc<Self>) -> Result<()> {
        let heartbeat_member = self.clone();
        let login_member = self.clone();
        let identity = heartbeat::load_or_create_identity(&self.local.home)?;
        std::thread::Builder::new()
            .name("heartbeat".into())
            .spawn(move || heartbeat_member.run_heartbeat_loop(&identity))?;
        std::thread::Builder::new().name("logins".into()).spawn(move || login_member.run_login_check_loop())?;
        Ok(())
    }

    fn start_watches(self: &Arc<Self>) -> Result<[Watch; 2]> {
        let cluster = self.cluster.clone();
        let member = self.clone();
        let cluster_watch = self.cluster.store.watch(Box::new(move |keys| cluster.handle_changes(&keys)))?;
        let local_watch = self
            .local
            .store
            .subscribe(Box::new(move |keys| keys.iter().for_each(|key| member.handle_local_change(key))))?;
        Ok([cluster_watch, local_watch])
    }

    /// After joining, and after each gap in the heartbeat.
    fn enqueue_all_objects(&self) -> Result<()> {
        for kind in [HostSpec::KIND, RepoSpec::KIND, DeviceSlotSpec::KIND, RequestSpec::KIND] {
            let keys =
                self.cluster.store.list_summaries(kind)?.into_iter().map(|summary| Key { kind, name: summary.name });
            keys.for_each(|key| self.cluster.queue.add(ReconcileKey::Object(key)));
        }
        for kind in [RepoSpec::KIND, DeviceSlotSpec::KIND, TaskSpec::KIND] {
            let copies =
                self.local.store.list_summaries(kind)?.into_iter().filter(|it| it.labels.contains_key(MIRROR_LABEL));
            let keys = copies.map(|copy| copies::to_cluster_key(&Key { kind, name: copy.name }));
            keys.for_each(|key| self.cluster.queue.add_to_backlog(ReconcileKey::Object(key)));
        }
        self.enqueue_open_objects();
        self.cluster.queue.add(ReconcileKey::Housekeeping);
        Ok(())
    }

    fn enqueue_open_objects(&self) {
        let cache = self.cluster.cache.lock();
        let mut tasks = Vec::from_iter(cache.tasks.values());
        tasks.sort_by_key(|task| (-i64::from(task.priority), task.created));
        let requested_tasks = cache.open_requests().map(|request| &request.spec.task);
        let tasks = tasks
            .into_iter()
            .map(|task| &task.name)
            .chain(requested_tasks)
            .map(|name| ReconcileKey::for_object::<TaskSpec>(name));
        let repos = cache.repos.keys().map(|name| ReconcileKey::for_object::<RepoSpec>(name));
        let sources = cache.task_sources.keys().map(|name| ReconcileKey::for_object::<TaskSourceSpec>(name));
        let pull_requests = cache.pull_requests.keys().map(|name| ReconcileKey::for_object::<PullRequestSpec>(name));
        let followers = sources.chain(pull_requests).chain([ReconcileKey::PullRequestPolls]);
        repos.chain(tasks).chain(followers).for_each(|reconcile_key| self.cluster.queue.add_to_backlog(reconcile_key));
    }

    /// In case a file event was lost.
    fn enqueue_started_tasks(&self) {
        for context in [&self.local, &self.cluster] {
            let cache = context.cache.lock();
            let started = cache.tasks.values().filter(|task| task.stage != Stage::Queued);
            started
                .for_each(|task| self.cluster.queue.add_to_backlog(ReconcileKey::for_object::<TaskSpec>(&task.name)));
        }
    }

    fn handle_local_change(&self, key: &Key) {
        let enqueue = |reconcile_key| self.cluster.queue.add(reconcile_key);
        if key.kind == RequestSpec::KIND {
            let request = self.local.store.find::<RequestSpec>(&key.name).ok().flatten();
            request.into_iter().for_each(|request| enqueue(ReconcileKey::for_object::<TaskSpec>(&request.spec.task)));
        } else if !key.kind.generated {
            enqueue(ReconcileKey::Object(copies::to_cluster_key(key)));
            enqueue(ReconcileKey::Housekeeping);
        }
    }

    fn is_coordinator(&self) -> bool {
        self.find_coordinator().is_some_and(|name| name == self.name)
    }

    fn find_coordinator(&self) -> Option<String> {
        self.host_capabilities
            .lock()
            .iter()
            .find(|(_, capabilities)| capabilities.is_online)
            .map(|(name, _)| name.clone())
    }

    /// Returns the remaining part of `total_delay`, if any.
    fn get_remaining_delay(&self, task: &str, action: &'static str, total_delay: Duration) -> Option<Duration> {
        let mut pending_actions = self.pending_actions.lock();
        let now = (action, Instant::now());
        let pending_action = pending_actions.entry(task.to_owned()).or_insert(now);
        *pending_action = if pending_action.0 == action { *pending_action } else { now };
        total_delay.checked_sub(pending_action.1.elapsed())
    }

    fn reconcile_task_source(&self, name: &str) -> Result<Requeue> {
        let source = self.cluster.store.find::<TaskSourceSpec>(name)?;
        self.local.polls.cluster_env_files.lock().extend(source.and_then(|source| source.spec.env_file));
        if self.is_coordinator() {
            task_source::reconcile(name, &self.cluster)
        } else {
            task_source::stop_polls(name, &self.cluster)
        }
    }

    fn reconcile_task(&self, name: &str) -> Result<Requeue> {
        let task = self.cluster.store.find::<TaskSpec>(name)?.filter(|task| !task.is_deleting());
        self.request_cleanup_if_deleted(name, task.as_ref())?;
        let assignment_state = task.as_ref().map(|task| self.get_assignment_state(task)).transpose()?;
        self.update_assignment(name, task.as_ref().zip(assignment_state.as_ref()));
        match task.zip(assignment_state) {
            Some((task, _)) if task.status.placement.host.as_ref() == Some(&self.name) => {
                self.pending_actions.lock().remove(name);
                self.sync_owned_task(&task)
            }
            other => {
                self.delete_copy(name)?;
                let (Some((task, assignment_state)), true) = (other, self.is_coordinator()) else {
                    self.pending_actions.lock().remove(name);
                    return Ok(Requeue::Idle);
                };
                self.reconcile_unowned_task(&task, assignment_state)
            }
        }
    }
}

impl Reconciler for Member {
    type Key = ReconcileKey;

    fn reconcile(&self, reconcile_key: &ReconcileKey) -> Result<Requeue> {
        // Skipping is safe: the next successful heartbeat enqueues all objects.
        if !self.has_valid_lease() {
            return Ok(Requeue::Idle);
        }
        match reconcile_key {
            ReconcileKey::Allocator => self.claim_next_task(),
            ReconcileKey::Housekeeping => {
                housekeeping::stop_orphaned_runs(&self.cluster)?;
                Ok(match (self.run_cleanup()?, self.publish_host()?) {
                    (Requeue::After(first), Requeue::After(second)) => Requeue::After(first.min(second)),
                    (Requeue::Idle, next) | (next, Requeue::Idle) => next,
                })
            }
            ReconcileKey::PullRequestPolls if self.is_coordinator() => pull_request::poller::reconcile(&self.cluster),
            ReconcileKey::PullRequestPolls => pull_request::poller::stop_polls(&self.cluster),
            ReconcileKey::Object(Key { kind, name }) => match kind.id {
                KindId::Task => self.reconcile_task(name),
                KindId::Host => self.update_host_capabilities(name),
                KindId::Repo => self.copy_repo(name),
                KindId::DeviceSlot => self.copy_slot(name),
                KindId::Request if self.is_coordinator() => request::reconcile(name, &self.cluster),
                KindId::PullRequest if self.is_coordinator() => pull_request::reconcile(name, &self.cluster),
                KindId::TaskSource => self.reconcile_task_source(name),
                KindId::Request | KindId::PullRequest | KindId::Operation => Ok(Requeue::Idle),
            },
        }
    }

    /// The error is already logged, and the cluster is its most likely source.
    fn handle_failure(&self, _: &ReconcileKey, _: &anyhow::Error) {}
}
