//! The reconciler of each kind, and the state that only that reconciler uses.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use execbro_controller::{Queue, Reconciler, Requeue, Store, Watch, watch_file};
use execbro_disk::{Home, ignore_missing};
use execbro_resources::{DeviceSlot, DeviceState, Event, EventType, Key, KindId};
use jiff::Timestamp;

use crate::{
    ReconcileContext, ReconcileKey, allocator, device_slot, housekeeping, operation, pull_request, repo, request, task,
    task_source,
};

pub struct Reconcilers {
    context: Arc<ReconcileContext>,
    task_runtime_states: task::TaskRuntimeStates,
    last_cleanup: housekeeping::LastCleanup,
}

impl Reconciler for Reconcilers {
    type Key = ReconcileKey;

    fn reconcile(&self, reconcile_key: &ReconcileKey) -> Result<Requeue> {
        let context = &*self.context;
        match reconcile_key {
            ReconcileKey::Allocator => allocator::reconcile(context),
            ReconcileKey::Housekeeping => housekeeping::reconcile(&self.last_cleanup, context),
            ReconcileKey::PullRequestPolls => pull_request::poller::reconcile(context),
            ReconcileKey::Object(Key { kind, name }) => match kind.id {
                KindId::Repo => repo::reconcile(name, context),
                KindId::DeviceSlot => device_slot::reconcile(name, context),
                KindId::Task => task::reconcile(name, &self.task_runtime_states, context),
                KindId::TaskSource => task_source::reconcile(name, context),
                KindId::PullRequest => pull_request::reconcile(name, context),
                KindId::Request => request::reconcile(name, context),
                KindId::Operation => operation::reconcile(name, context),
                // Hosts are reconciled only in a fleet.
                KindId::Host => Ok(Requeue::Idle),
            },
        }
    }

    fn handle_failure(&self, reconcile_key: &ReconcileKey, error: &anyhow::Error) {
        if let ReconcileKey::Object(key) = reconcile_key {
            let reason = "ReconcileFailed".into();
            let message = format!("{error:#}");
            let event = Event { time: Timestamp::now(), r#type: EventType::Warning, reason, message };
            let _ = self.context.store.record_event(key, event);
        }
    }
}

impl Reconcilers {
    /// Enqueues every stored object, and then each change until the watches are dropped. There is no recovery step: the
    /// first reconciles observe the state that a crash left.
    pub fn start(
        store: Arc<dyn Store>,
        home: Home,
        exe: PathBuf,
        queue: Queue<ReconcileKey>,
    ) -> Result<(Arc<Self>, [Watch; 2])> {
        ["execbro", "execbro-task"].iter().try_for_each(|name| install_symlink(&exe, name, &home))?;
        execbro_jobs::templates::install_defaults(&home).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        let runs = home.runs();
        let config = execbro_jobs::load_config(&home);
        let context = Arc::new(ReconcileContext::new(store, (home, runs), exe, queue, config));
        let settings_context = context.clone();
        let objects_context = context.clone();
        let settings = watch_file(&context.home.config(), move || settings_context.reload_settings())?;
        let objects = context.store.watch(Box::new(move |keys| objects_context.handle_changes(&keys)))?;
        allocator::load_ledger(&context);
        context.queue.add(ReconcileKey::Allocator);
        context.queue.add(ReconcileKey::Housekeeping);
        context.queue.add(ReconcileKey::PullRequestPolls);
        let reconcilers = Self { context, task_runtime_states: Default::default(), last_cleanup: Default::default() };
        Ok((Arc::new(reconcilers), [settings, objects]))
    }

    /// Whether no Task or Request is open, nothing needs polling, and the only runs are preflights and idle booted devices.
    pub fn is_idle(&self) -> bool {
        let runs = &self.context.runs;
        let cache = self.context.cache.lock();
        let is_idle_slot =
            |slot: &&DeviceSlot| slot.status.state == DeviceState::Booted && slot.status.used_by.is_none();
        let idle_slot_uids: Vec<&String> =
            cache.slots.values().filter(is_idle_slot).map(|slot| &slot.metadata.uid).collect();
        let is_preflight = |name: &String| name.ends_with(repo::preflight::RUN_SUFFIX);
        let has_only_preflights =
            |owner: &str| runs.list_run_states(owner).is_ok_and(|runs| runs.keys().all(is_preflight));
        cache.is_empty()
            && self.context.polls.is_idle()
            && runs.list_owners().iter().all(|owner| idle_slot_uids.contains(&owner) || has_only_preflights(owner))
    }

    pub fn get_context(&self) -> Arc<ReconcileContext> {
        self.context.clone()
    }
}

/// Links `exe` as `name` in the directory where agents look up the binary.
fn install_symlink(exe: &Path, name: &str, home: &Home) -> Result<()> {
    let link = home.bin().join(name);
    let new_link = home.bin().join(".new");
    if link.read_link().is_ok_and(|target| target == exe) {
        return Ok(());
    }
    fs_err::create_dir_all(home.bin())?;
    ignore_missing(fs_err::remove_file(&new_link))?;
    fs_err::os::unix::fs::symlink(exe, &new_link)?;
    Ok(fs_err::rename(new_link, link)?)
}
