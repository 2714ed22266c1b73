//! The store that is one namespace of a Kubernetes API server. While it is watched, reads come from memory.

mod cache;
mod connection;
mod events;
mod leases;
mod secrets;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use execbro_resources::{API_VERSION, Event, Key, Kind, Manifest, Metadata, Object, Summary, validate_name};
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions};
use parking_lot::Mutex;
use serde_json::json;

use self::cache::Cache;
pub use self::connection::Cluster;
use self::connection::Connection;
use self::watch::WatchMode;
use crate::{
    ApplyOutcome, Change, ChangeFn, ChangeListener, Conflict, ExistingObject, FileDiagnostic, Store, Update, Watch,
};

/// kubectl's annotation, which is not part of a manifest.
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ATTEMPTS: usize = 100;
const PAGE_SIZE: u32 = 500;

#[derive(Clone)]
pub struct KubernetesStore(Arc<Shared>);

struct Shared {
    connection: Connection,
    caches: Mutex<HashMap<&'static Kind, Cache>>,
    /// The objects that were last read with a spec that the CRD allows and execbro does not.
    diagnostics: Mutex<BTreeMap<Key, String>>,
    /// The lease as last written, which avoids a read.
    cached_lease: Mutex<Option<k8s_openapi::api::coordination::v1::Lease>>,
}

impl KubernetesStore {
    pub fn open(cluster: &Cluster) -> Result<Self> {
        Connection::open(cluster).map(Self::from_connection)
    }

    /// The same store, whose reads always ask the server.
    pub fn without_cache(&self) -> Self {
        Self::from_connection(self.0.connection.clone())
    }

    fn from_connection(connection: Connection) -> Self {
        let (caches, diagnostics, cached_lease) = Default::default();
        Self(Arc::new(Shared { connection, caches, diagnostics, cached_lease }))
    }

    fn access_cache<T>(&self, kind: &'static Kind, access: impl FnOnce(&mut Cache) -> T) -> Option<T> {
        self.0.caches.lock().get_mut(kind).filter(|cache| cache.is_synced).map(access)
    }

    fn update_cache(&self, key: &Key, object: Option<DynamicObject>) -> Option<DynamicObject> {
        self.access_cache(key.kind, |cache| cache.apply_response(&key.name, object.as_ref()));
        object
    }

    fn fetch_object(&self, key: &Key) -> Result<Option<DynamicObject>> {
        let api = self.0.connection.create_api(key.kind);
        let name = key.name.clone();
        Ok(self.update_cache(key, self.0.connection.send_conditional_request(async move { api.get(&name).await })?))
    }

    fn convert_object(&self, key: &Key, mut raw: DynamicObject) -> Result<Object> {
        let spec = key.kind.normalize(&raw.data["spec"]).map_err(|error| error.to_string());
        let spec = validate_name(&key.name).and(spec);
        match &spec {
            Ok(_) => self.0.diagnostics.lock().remove(key),
            Err(cause) => self.0.diagnostics.lock().insert(key.clone(), cause.clone()),
        };
        let spec = spec.map_err(|cause| FileDiagnostic::new(key.to_string(), cause))?;
        raw.annotations_mut().remove(LAST_APPLIED_ANNOTATION);
        let status = raw.data["status"].take();
        let raw_metadata = raw.metadata;
        let convert_time = |convert_time| serde_json::from_value(json!(convert_time)).ok();
        let metadata = Metadata {
            name: key.name.clone(),
            namespace: raw_metadata.namespace,
            labels: raw_metadata.labels.unwrap_or_default(),
            annotations: raw_metadata.annotations.unwrap_or_default(),
            uid: raw_metadata.uid.unwrap_or_default(),
            generation: raw_metadata.generation.unwrap_or_default().unsigned_abs(),
            resource_version: raw_metadata.resource_version.unwrap_or_default(),
            creation_timestamp: convert_time(raw_metadata.creation_timestamp),
            deletion_timestamp: convert_time(raw_metadata.deletion_timestamp),
            finalizers: raw_metadata.finalizers.unwrap_or_default(),
        };
        Ok(Object { api_version: API_VERSION.into(), kind: key.kind.name.into(), metadata, spec, status })
    }

    /// Loads one page at a time. An unreadable object is reported by `list_diagnostics`, and must not hide the others.
    fn filter_map_objects<T>(&self, kind: &'static Kind, transform: impl Fn(Object) -> Option<T>) -> Result<Vec<T>> {
        let read = |raw: DynamicObject| transform(self.convert_object(&Key { kind, name: raw.name_any() }, raw).ok()?);
        if let Some(names) = self.access_cache(kind, |cache| cache.list_names()) {
            return Ok(names
                .iter()
                .filter_map(|name| read(self.access_cache(kind, |cache| cache.get(name))??))
                .collect());
        }
        let mut items = Vec::new();
        let mut continue_token = None;
        loop {
            let api = self.0.connection.create_api(kind);
            let list_params = ListParams { continue_token, ..ListParams::default().limit(PAGE_SIZE) };
            let page = self.0.connection.send_request(async move { api.list(&list_params).await })?;
            items.extend(page.items.into_iter().filter_map(read));
            continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if continue_token.is_none() {
                return Ok(items);
            }
        }
    }

    /// Returns `None` if another writer changed the object concurrently.
    fn try_change(
        &self,
        key: &Key,
        decide: impl Fn(Option<&ExistingObject>) -> Result<Change>,
    ) -> Result<Option<ApplyOutcome>> {
        let raw = self.fetch_object(key)?;
        let is_deleting = raw.as_ref().is_some_and(|raw| raw.metadata.deletion_timestamp.is_some());
        let existing = raw.clone().filter(|_| !is_deleting).map(|mut raw| {
            raw.annotations_mut().remove(LAST_APPLIED_ANNOTATION);
            // An object with an invalid spec can still be replaced or deleted.
            let spec = key.kind.normalize(&raw.data["spec"]).unwrap_or_else(|_| raw.data["spec"].take());
            let labels = raw.labels().clone();
            let annotations = raw.annotations().clone();
            let manifest = Manifest { key: key.clone(), labels, annotations, spec, origin: Default::default() };
            ExistingObject { manifest, uid: raw.uid().unwrap_or_default() }
        });
        let connection = &self.0.connection;
        let name = key.name.clone();
        let api = connection.create_api(key.kind);
        let params = PostParams::default();
        let (applied, written) = match (decide(existing.as_ref())?, existing.zip(raw)) {
            (Change::Put(new), Some((old, _))) if new == old.manifest => return Ok(Some(ApplyOutcome::Unchanged)),
            (Change::Put(new), Some((_, mut raw))) => {
                raw.annotations_mut().retain(|name, _| name == LAST_APPLIED_ANNOTATION);
                raw.annotations_mut().extend(new.annotations);
                raw.metadata.labels = Some(new.labels);
                raw.data["spec"] = new.spec;
                (
                    ApplyOutcome::Configured,
                    connection
                        .send_conditional_request(async move { api.replace(&name, &params, &raw).await.map(Some) })?,
                )
            }
            (Change::Put(new), None) => {
                ensure!(!is_deleting, "{key} is still being deleted");
                let body: DynamicObject = serde_json::from_value(new.to_document())?;
                (
                    ApplyOutcome::Created,
                    connection.send_conditional_request(async move { api.create(&params, &body).await.map(Some) })?,
                )
            }
            (Change::Delete | Change::Withdraw, Some((_, raw))) => {
                let preconditions = Preconditions { resource_version: raw.resource_version(), uid: raw.uid() };
                let params = DeleteParams::default().preconditions(preconditions);
                (
                    ApplyOutcome::Deleted,
                    connection.send_conditional_request(async move { Ok(api.delete(&name, &params).await?.left()) })?,
                )
            }
            _ => return Ok(Some(ApplyOutcome::Unchanged)),
        };
        Ok(written.map(|object| {
            self.update_cache(
                key,
                object.filter(|remaining| applied != ApplyOutcome::Deleted || !remaining.finalizers().is_empty()),
            );
            applied
        }))
    }

    fn handle_write_response(&self, key: &Key, response: Option<DynamicObject>) -> Result<DynamicObject> {
        let Some(object) = response else {
            // Refreshes the cache, or each retry would read the stale object until the watch delivers the new one.
            self.fetch_object(key)?;
            bail!(Conflict(key.clone()));
        };
        let is_deleted = object.metadata.deletion_timestamp.is_some() && object.finalizers().is_empty();
        self.update_cache(key, (!is_deleted).then(|| object.clone()));
        Ok(object)
    }
}

impl Store for KubernetesStore {
    fn get(&self, key: &Key) -> Result<Option<Object>> {
        if validate_name(&key.name).is_err() {
            return Ok(None);
        }
        let raw =
            self.access_cache(key.kind, |cache| cache.get(&key.name)).map_or_else(|| self.fetch_object(key), Ok)?;
        raw.map(|raw| self.convert_object(key, raw)).transpose()
    }

    fn list(&self, kind: &'static Kind) -> Result<Vec<Object>> {
        self.filter_map_objects(kind, Some)
    }

    fn list_summaries(&self, kind: &'static Kind) -> Result<Vec<Summary>> {
        self.filter_map_objects(kind, |object| Summary::from_object(kind, object).ok())
    }

    fn change_objects(&self, keys: &[Key], decide: &ChangeFn<'_>) -> Vec<Result<ApplyOutcome>> {
        let change = |(index, key): (usize, &Key)| {
            let mut attempts = (0..MAX_ATTEMPTS).map(|_| self.try_change(key, |existing| decide(index, existing)));
            attempts.find_map(Result::transpose).with_context(|| format!("{key} keeps changing"))?
        };
        keys.iter().enumerate().map(change).collect()
    }

    fn get_source_path(&self, _: &Key) -> Option<PathBuf> {
        None
    }

    fn update(
        &self,
        key: &Key,
        Update { expected_version: replaces, status, finalizers, events }: Update,
    ) -> Result<()> {
        let connection = &self.0.connection;
        let api = connection.create_api(key.kind);
        let name = key.name.clone();
        let metadata = json!({"name": name, "resourceVersion": replaces});
        let body = json!({"apiVersion": API_VERSION, "kind": key.kind.name, "metadata": metadata, "status": status});
        let body: DynamicObject = serde_json::from_value(body)?;
        let response = connection
            .send_conditional_request(async move { api.replace_status(&name, &PostParams::default(), &body).await })?;
        let object = self.handle_write_response(key, response)?;
        if object.finalizers() != finalizers {
            let api = connection.create_api(key.kind);
            let name = key.name.clone();
            let metadata = json!({"resourceVersion": object.resource_version(), "finalizers": finalizers});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            self.handle_write_response(
                key,
                connection
                    .send_conditional_request(async move { api.patch(&name, &PatchParams::default(), &patch).await })?,
            )?;
        }
        // The status write succeeded, so a lost event is only logged.
        let uid = object.uid().unwrap_or_default();
        if let Err(error) = events.iter().enumerate().try_for_each(|event| self.write_event((key, &uid), event)) {
            tracing::warn!("{key}: an event is lost: {error:#}");
        }
        Ok(())
    }

    fn list_events(&self, key: &Key) -> Result<Vec<Event>> {
        self.get(key)?.map_or(Ok(Vec::new()), |object| self.read_events(&object.metadata.uid))
    }

    fn list_diagnostics(&self) -> Vec<FileDiagnostic> {
        self.0.diagnostics.lock().iter().map(|(key, cause)| FileDiagnostic::new(key.to_string(), cause)).collect()
    }

    fn watch(&self, changes: ChangeListener) -> Result<Watch> {
        self.start_watching(WatchMode::Controller, changes)
    }

    fn subscribe(&self, changes: ChangeListener) -> Result<Watch> {
        self.start_watching(WatchMode::Observer, changes)
    }
}
