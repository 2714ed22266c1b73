//! The shared implementation of every command. A command only writes resources and reads status, so it behaves the same
//! in every interface, and a request made while the controller is down is served when it restarts.

mod change;
mod fleet;
mod input;
mod jsonpath;
mod operations;
mod pending_requests;
mod requests;
mod runner;
mod selection;
mod selectors;
mod submit;
mod wait;

use std::sync::Arc;

use anyhow::Result;
use execbro_controller::{DirectoryStore, Store};
use execbro_disk::{Home, Lock};
use execbro_resources::{Key, Object, Request, RequestSpec, Spec, Task, TaskSpec, find_closest_match};
use serde_json::{Value, json};

pub use self::change::{Patch, Preview};
pub use self::input::{read_manifests, read_manifests_from_text};
pub use self::jsonpath::Template;
pub use self::operations::WaitResult;
pub use self::requests::{RequestHandle, is_inside_task};
pub use self::runner::{Bucket, get_creation_time};
pub use self::selection::{Query, Selection, SelectionResult, find_kind};
pub use self::selectors::{FieldSelector, Selector};
pub use self::wait::{WaitCondition, poll_until};

#[derive(Debug, thiserror::Error)]
#[error("{}.execbro.dev {:?} not found{hint}", key.kind.plural, key.name)]
pub struct NotFound {
    key: Key,
    hint: String,
}

/// Returns `object` without the controller's internal `status.progress`, and without the text of a pending Request.
pub fn to_public_document(object: &Object) -> Value {
    let mut document = json!(object);
    let is_pending_request = object.kind == RequestSpec::KIND.name
        && object.clone().into_typed().is_ok_and(|request: Request| request.status.is_pending());
    if let Some(text) = document.pointer_mut("/spec/details/text").filter(|_| is_pending_request) {
        *text = json!("(hidden until the controller has removed its secrets)");
    }
    match &mut document["status"] {
        Value::Object(status) => drop(status.shift_remove("progress")),
        missing_status => *missing_status = json!({}),
    }
    document
}

#[derive(Clone)]
pub struct Client {
    pub store: Arc<dyn Store>,
    pub home: Home,
    /// Set if the store is a fleet's.
    fleet: Option<Arc<fleet::Fleet>>,
}

impl Client {
    pub fn new(home: Home) -> Self {
        Self { store: Arc::new(DirectoryStore::new(home.clone())), home, fleet: None }
    }

    pub fn is_controller_running(&self) -> bool {
        let is_running_locally = || Lock::is_held(&self.home.controller_lock()).unwrap_or(false);
        self.fleet.as_ref().map_or_else(is_running_locally, |fleet| fleet.has_live_host())
    }

    pub fn require_object(&self, key: &Key) -> Result<Object> {
        self.store.get(key)?.ok_or_else(|| self.build_not_found_error(key))
    }

    /// The error suggests a name similar to `key.name`.
    fn build_not_found_error(&self, key: &Key) -> anyhow::Error {
        let summaries = self.store.list_summaries(key.kind).unwrap_or_default();
        let suggestion = find_closest_match(&key.name, summaries.iter().map(|summary| summary.name.as_str()));
        let mut hint = suggestion.map_or_default(|suggestion| format!("; did you mean {suggestion:?}?"));
        let mut diagnostics = self.store.list_diagnostics();
        let has_matching_stem = |path: &std::path::Path| path.file_stem().is_some_and(|stem| *stem == *key.name);
        if diagnostics.iter().any(|diagnostic| has_matching_stem(&diagnostic.path)) {
            diagnostics.retain(|diagnostic| has_matching_stem(&diagnostic.path));
            hint.clear();
        }
        hint.extend(
            diagnostics
                .iter()
                .take(3)
                .map(|diagnostic| format!("\nit may be in a file that cannot be read: {diagnostic}")),
        );
        NotFound { key: key.clone(), hint }.into()
    }

    /// A Task by `NAME` or `task/NAME`.
    pub fn get_task(&self, name: &str) -> Result<Task> {
        let key = Key::try_from(name.to_owned()).ok().filter(|key| key.kind == TaskSpec::KIND);
        Ok(self.require_object(&key.unwrap_or_else(|| Key::of::<TaskSpec>(name)))?.into_typed()?)
    }
}
