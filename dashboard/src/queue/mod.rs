//! The one view of the queue that all requests and event streams share.

mod card;
mod filter;
mod index;
pub mod order;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use execbro_client::Client;
use execbro_resources::{HostSpec, Key, PullRequestSpec, RepoSpec, RequestSpec, Spec, Summary, Task, TaskSpec};
use parking_lot::{Mutex, RwLock};
use tokio::sync::broadcast;

pub use self::card::{Card, Rank, Section, find_pull_request};
pub use self::filter::{ResultFilter, TaskFilter};
pub use self::index::{IDEMPOTENCY_KEY_ANNOTATION, Row, TaskGroup, TaskIndex};
use crate::Machine;

/// Changes within this interval are reported together.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(50);
const CONTROLLER_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// For lost events, and for files that nobody has read because no controller runs.
const RELIST_INTERVAL: Duration = Duration::from_secs(30);
const MAX_DIAGNOSTICS: usize = 10;

#[derive(Clone)]
pub enum QueueEvent {
    Changed(Key),
    ControllerChanged,
    DiagnosticsChanged,
    ConfigChanged,
}

pub struct Queue {
    client: Client,
    machine: Arc<dyn Machine>,
    pub task_index: RwLock<TaskIndex>,
    /// Errors in files, which may define Tasks that are missing from `task_index`.
    pub diagnostics: RwLock<Vec<String>>,
    pub events: broadcast::Sender<QueueEvent>,
    /// Prevents an older read from replacing a newer one.
    refresh_lock: Mutex<()>,
}

/// A cleaned Task is hidden immediately, though its deletion may have to wait for a controller.
pub fn is_listed(task: &Task) -> bool {
    !(task.is_deleting() && task.status.phase.has_ended())
}

/// What a relist compares.
struct Listing {
    tasks: BTreeMap<String, Summary>,
    /// Their paths are in the Tasks' descriptors.
    repos: Vec<(String, std::path::PathBuf)>,
}

impl Queue {
    pub fn start_watching(client: Client, machine: Arc<dyn Machine>) -> Result<Arc<Self>> {
        let (sender, changes) = channel();
        let watch = client.store.subscribe(Box::new(move |keys| drop(sender.send(keys))))?;
        let queue = Self {
            client,
            machine,
            task_index: RwLock::default(),
            diagnostics: RwLock::default(),
            events: broadcast::channel(256).0,
            refresh_lock: Mutex::new(()),
        };
        let listing = queue.load_listing()?;
        // One at a time: loading all Tasks at once would use many times the memory of their rows.
        listing.tasks.keys().for_each(|name| queue.refresh_task(name));
        queue.refresh_diagnostics();
        let queue = Arc::new(queue);
        let watched_queue = queue.clone();
        std::thread::Builder::new().name("queue-watch".into()).spawn(move || {
            let _watch = watch;
            watched_queue.run_watch_loop(&changes, listing);
        })?;
        Ok(queue)
    }

    fn build_row(&self, task: &Task) -> Option<Row> {
        is_listed(task).then(|| Row::from_task(task, &self.client).ok()).flatten()
    }

    /// Also called after each change made through the API, so that the client's next request reflects the change.
    pub fn refresh_task(&self, name: &str) {
        let _refresh_guard = self.refresh_lock.lock();
        match self.client.store.find::<TaskSpec>(name) {
            Ok(task) => {
                let row = task.and_then(|task| self.build_row(&task));
                self.task_index.write().put(name, row);
            }
            Err(error) => tracing::warn!("cannot read task/{name}: {error:#}"),
        }
    }

    fn refresh_diagnostics(&self) {
        // An absolute path would fill a line on a phone screen.
        let directory = format!("{}/", self.client.home.root().display());
        let diagnostics = self.client.store.list_diagnostics().into_iter().take(MAX_DIAGNOSTICS);
        let mut messages = self.machine.list_config_diagnostics();
        messages.extend(diagnostics.map(|diagnostic| diagnostic.to_string().replace(&directory, "")));
        if *self.diagnostics.read() != messages {
            *self.diagnostics.write() = messages;
            let _ = self.events.send(QueueEvent::DiagnosticsChanged);
        }
    }

    pub fn list_running_tasks(&self, host: &str) -> Vec<String> {
        let task_index = self.task_index.read();
        let rows = task_index
            .get_group_rows(TaskGroup::Section(Section::Running), None)
            .filter(|row| row.host.as_deref() == Some(host));
        rows.map(|row| row.rank.name.clone()).collect()
    }

    fn load_listing(&self) -> Result<Listing> {
        let tasks = self.client.store.list_summaries(TaskSpec::KIND)?;
        let repos = self.client.store.list_typed::<RepoSpec>()?;
        Ok(Listing {
            tasks: tasks.into_iter().map(|task| (task.name.clone(), task)).collect(),
            repos: repos
                .into_iter()
                .map(|repo| (repo.metadata.name, repo.status.path.unwrap_or(repo.spec.path)))
                .collect(),
        })
    }

    /// The Tasks that differ from `old`, which is brought up to date.
    fn relist(&self, old: &mut Listing) -> Vec<Key> {
        let Ok(new) = self.load_listing().inspect_err(|error| tracing::warn!("{error:#}")) else { return Vec::new() };
        let names = old.tasks.keys().chain(new.tasks.keys());
        let mut keys =
            Vec::from_iter(names.filter(|name| old.tasks.get(*name) != new.tasks.get(*name)).map(Key::of::<TaskSpec>));
        let task_index = self.task_index.read();
        for (repo, _) in new.repos.iter().filter(|repo| !old.repos.contains(repo)) {
            keys.extend(
                task_index.iter_rows().filter(|row| row.repo == *repo).map(|row| Key::of::<TaskSpec>(&row.rank.name)),
            );
        }
        *old = new;
        keys
    }

    /// Returns the modification times of `config.json` and of each of `repoRoots`, which change with a new checkout.
    fn read_config_times(&self) -> Vec<Option<SystemTime>> {
        let roots = self.machine.get_config().repo_roots.into_iter().map(|root| execbro_disk::expand_tilde(&root));
        roots.chain([self.client.home.config()]).map(|path| path.metadata().ok()?.modified().ok()).collect()
    }

    /// Replaces the key of a Request or a PullRequest with that of its Task, whose page shows it.
    fn resolve_task_key(&self, key: Key) -> Option<Key> {
        if key.kind == PullRequestSpec::KIND {
            return Some(Key::of::<TaskSpec>(&key.name));
        }
        if key.kind != RequestSpec::KIND {
            return Some(key);
        }
        let request = self.client.store.find::<RequestSpec>(&key.name).ok()??;
        request.spec.action.is_user_action().then(|| Key::of::<TaskSpec>(&request.spec.task))
    }

    fn run_watch_loop(&self, changes: &Receiver<Vec<Key>>, mut listing: Listing) {
        let mut listed_at = Instant::now();
        let mut had_controller = self.client.is_controller_running();
        let mut config_times = self.read_config_times();
        loop {
            let mut keys = BTreeSet::from_iter(changes.recv_timeout(CONTROLLER_POLL_INTERVAL).unwrap_or_default());
            std::thread::sleep(DEBOUNCE_DELAY);
            keys.extend(changes.try_iter().flatten());
            let is_due = listed_at.elapsed() >= RELIST_INTERVAL;
            let previous_config_times = std::mem::replace(&mut config_times, self.read_config_times());
            let has_config_changed = previous_config_times != config_times;
            if has_config_changed {
                let _ = self.events.send(QueueEvent::ConfigChanged);
            }
            // A change may have fixed an invalid file.
            if is_due
                || has_config_changed
                || (had_controller && !keys.is_empty() && !self.diagnostics.read().is_empty())
            {
                self.refresh_diagnostics();
            }
            if is_due {
                keys.extend(self.relist(&mut listing));
                listed_at = Instant::now();
            }
            let keys = BTreeSet::from_iter(keys.into_iter().filter_map(|key| self.resolve_task_key(key)));
            for key in keys.into_iter().filter(|key| !key.kind.generated || key.kind == HostSpec::KIND) {
                if key.kind == TaskSpec::KIND {
                    self.refresh_task(&key.name);
                }
                // Sending fails only when nobody listens.
                let _ = self.events.send(QueueEvent::Changed(key));
            }
            if had_controller != self.client.is_controller_running() {
                had_controller = !had_controller;
                let _ = self.events.send(QueueEvent::ControllerChanged);
            }
        }
    }
}
