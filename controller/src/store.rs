use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use execbro_resources::{Event, Key, Kind, Manifest, Object, Spec, Summary};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FINALIZER: &str = "execbro.dev/cleanup";

/// Object storage. Reconcilers and commands use only this trait, so they are independent of the backend. Calls block.
pub trait Store: Send + Sync {
    fn get(&self, key: &Key) -> Result<Option<Object>>;

    /// Every object of a kind, by name.
    fn list(&self, kind: &'static Kind) -> Result<Vec<Object>>;

    /// Like `list`, but returns summaries, which is much cheaper.
    fn list_summaries(&self, kind: &'static Kind) -> Result<Vec<Summary>>;

    /// Applies the result of `decide` to each object's spec, labels and annotations, or to its existence. The call and
    /// the write are atomic. A failure affects only its own key.
    fn change_objects(&self, keys: &[Key], decide: &ChangeFn<'_>) -> Vec<Result<ApplyOutcome>>;

    /// The file in which a user would edit the object.
    fn get_source_path(&self, key: &Key) -> Option<PathBuf>;

    /// Writes the controller-owned fields of an object. Fails with [`Conflict`] if the object has changed since
    /// `update.expected_version` was read.
    fn update(&self, key: &Key, update: Update) -> Result<()>;

    /// The latest events, oldest first.
    fn list_events(&self, key: &Key) -> Result<Vec<Event>>;

    /// Input errors that are not part of any object's status.
    fn list_diagnostics(&self) -> Vec<FileDiagnostic>;

    /// For the single controller. Reports every non-quiescent key before returning, then each key that may have
    /// changed, until the watch is dropped. Objects that arrive together are reported together. An empty report marks a
    /// relist, which triggers periodic work.
    fn watch(&self, changes: ChangeListener) -> Result<Watch>;

    /// For other processes: reports the keys that change from now on.
    fn subscribe(&self, changes: ChangeListener) -> Result<Watch>;
}

/// Receives the key's index in the list and the current object.
pub type ChangeFn<'a> = dyn Fn(usize, Option<&ExistingObject>) -> Result<Change> + 'a;

#[derive(Debug, Clone)]
pub struct ExistingObject {
    pub manifest: Manifest,
    pub uid: String,
}

#[derive(Debug, Clone)]
pub enum Change {
    Keep,
    Put(Manifest),
    /// Removes the object once its finalizers are removed, and leaves no tombstone.
    Delete,
    /// Like `Delete`, but as if the file had been removed: a recreated object keeps its identity.
    Withdraw,
}

pub type ChangeListener = Box<dyn Fn(Vec<Key>) + Send + Sync>;

/// Ends the watch when dropped.
pub type Watch = Box<dyn Send>;

#[derive(Debug, Clone)]
pub struct Update {
    /// The `resourceVersion` that this write is based on.
    pub expected_version: String,
    pub status: Value,
    pub finalizers: Vec<String>,
    pub events: Vec<Event>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} changed while it was being reconciled")]
pub struct Conflict(pub Key);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApplyOutcome {
    Created,
    Configured,
    Unchanged,
    Deleted,
}

impl fmt::Display for ApplyOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileDiagnostic {
    pub path: PathBuf,
    /// Line and column.
    pub position: Option<(u64, u64)>,
    pub message: String,
}

impl FileDiagnostic {
    pub fn new(path: impl Into<PathBuf>, message: impl Into<String>) -> Self {
        Self { path: path.into(), position: None, message: message.into() }
    }
}

impl fmt::Display for FileDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position = self.position.map_or_default(|(line, column)| format!(":{line}:{column}"));
        write!(f, "{}{position}: {}", self.path.display(), self.message)
    }
}

impl std::error::Error for FileDiagnostic {}

impl dyn Store + '_ {
    pub fn change_object(
        &self,
        key: &Key,
        decide: impl Fn(Option<&ExistingObject>) -> Result<Change>,
    ) -> Result<ApplyOutcome> {
        self.change_objects(std::slice::from_ref(key), &|_, existing| decide(existing)).remove(0)
    }

    /// Creates the object or replaces its spec, labels and annotations.
    pub fn apply(&self, manifest: &Manifest) -> Result<ApplyOutcome> {
        self.change_object(&manifest.key, |_| Ok(Change::Put(manifest.clone())))
    }

    /// Creates the object unless there is one of that name, and returns whether it did.
    pub fn create(&self, manifest: &Manifest) -> Result<bool> {
        let put = || Change::Put(manifest.clone());
        Ok(self.change_object(&manifest.key, |old| Ok(old.map_or_else(put, |_| Change::Keep)))?
            == ApplyOutcome::Created)
    }

    /// Begins deleting the object if it still has this uid.
    pub fn delete(&self, key: &Key, uid: &str) -> Result<()> {
        let has_same_uid = |old: &ExistingObject| old.uid == uid;
        self.change_object(key, |old| Ok(if old.is_some_and(has_same_uid) { Change::Delete } else { Change::Keep }))
            .map(drop)
    }

    pub fn find<S: Spec>(&self, name: &str) -> Result<Option<Object<S, S::Status>>> {
        Ok(self.get(&Key::of::<S>(name))?.map(Object::into_typed).transpose()?)
    }

    pub fn list_typed<S: Spec>(&self) -> Result<Vec<Object<S, S::Status>>> {
        Ok(self.list(S::KIND)?.into_iter().map(Object::into_typed).collect::<Result<_, _>>()?)
    }

    /// Records a reconcile's result in one write, or in none if nothing changed.
    ///
    /// While `needs_cleanup`, the object carries our finalizer and so outlasts its deletion.
    /// Record that before the first side effect, and take it back only after the last.
    pub fn record_status<S: Spec>(
        &self,
        object: &Object<S, S::Status>,
        status: &S::Status,
        needs_cleanup: bool,
        events: Vec<Event>,
    ) -> Result<()> {
        let mut finalizers = object.metadata.finalizers.clone();
        finalizers.retain(|name| name != FINALIZER);
        finalizers.extend(needs_cleanup.then(|| FINALIZER.to_owned()));
        if *status == object.status && finalizers == object.metadata.finalizers && events.is_empty() {
            return Ok(());
        }
        let expected_version = object.metadata.resource_version.clone();
        self.update(
            &object.key(),
            Update { expected_version, status: serde_json::to_value(status)?, finalizers, events },
        )
    }

    /// Adds an event, unless it only repeats the last one.
    pub fn record_event(&self, key: &Key, event: Event) -> Result<()> {
        let is_duplicate = self.list_events(key)?.last().is_some_and(|last| last.message == event.message);
        let Some(Object { metadata, status, .. }) = self.get(key)?.filter(|_| !is_duplicate) else { return Ok(()) };
        let expected_version = metadata.resource_version;
        let finalizers = metadata.finalizers;
        self.update(key, Update { expected_version, status, finalizers, events: vec![event] })
    }
}
