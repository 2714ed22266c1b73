use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{API_VERSION, Kind, Spec};

/// An object's identifier: its kind and name, independent of its file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Key {
    pub kind: &'static Kind,
    pub name: String,
}

impl Key {
    pub fn of<S: Spec>(name: impl Into<String>) -> Self {
        Self { kind: S::KIND, name: name.into() }
    }

    /// As kubectl prints it: `task.execbro.dev/NAME`.
    pub fn qualified_name(&self) -> String {
        format!("{}.execbro.dev/{}", self.kind.singular, self.name)
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (kind, name) = text.split_once('/').ok_or("expected KIND/NAME")?;
        Ok(Self { kind: Kind::find(kind).ok_or("unknown kind")?, name: name.to_owned() })
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.singular, self.name)
    }
}

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Metadata {
    /// Lower-case letters, digits, `-` and `.`; unique within the kind.
    pub name: String,
    /// Ignored in files. A fleet is the namespace that its kubeconfig names.
    pub namespace: Option<String>,
    /// Free key-value pairs to select by.
    pub labels: BTreeMap<String, String>,
    /// Free key-value pairs.
    pub annotations: BTreeMap<String, String>,
    /// Set by the store: distinguishes this object from a previous one of the same name.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub uid: String,
    /// Set by the store: counts changes to the spec.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub generation: u64,
    /// Set by the store: changes with every write.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub resource_version: String,
    /// Set by the store.
    #[schemars(with = "Option<String>")]
    pub creation_timestamp: Option<Timestamp>,
    /// Set by the store once deletion has begun.
    #[schemars(with = "Option<String>")]
    pub deletion_timestamp: Option<Timestamp>,
    /// Set by the controller: clean-up that must finish before the object is removed.
    pub finalizers: Vec<String>,
}

/// A stored object. The store handles it untyped; reconcilers and commands convert it with `into_typed`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Object<S = Value, T: Default = Value> {
    /// Always `execbro.dev/v1alpha1`.
    pub api_version: String,
    /// The kind of object.
    pub kind: String,
    /// Its name and labels.
    pub metadata: Metadata,
    pub spec: S,
    /// Written by the controller, and ignored in files.
    #[serde(default)]
    pub status: T,
}

impl<S, T: Default> Object<S, T> {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

impl<S: Spec> Object<S, S::Status> {
    pub fn key(&self) -> Key {
        Key::of::<S>(self.name())
    }
}

impl Object {
    pub fn digest(&self) -> Digest {
        Digest::from_content(&(&self.metadata.labels, &self.metadata.annotations, &self.spec))
    }

    /// Returns the fields that a resource file defines.
    pub fn into_manifest(self, key: Key) -> Manifest {
        let Metadata { labels, annotations, .. } = self.metadata;
        Manifest { key, labels, annotations, spec: self.spec, origin: Origin::default() }
    }

    pub fn into_typed<S: DeserializeOwned, T: DeserializeOwned + Default>(self) -> serde_json::Result<Object<S, T>> {
        let status = if self.status.is_null() { T::default() } else { serde_json::from_value(self.status)? };
        let spec = serde_json::from_value(self.spec)?;
        Ok(Object { api_version: self.api_version, kind: self.kind, metadata: self.metadata, spec, status })
    }
}

/// A content hash, for equality comparison only.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(u64, u64);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:016x}{:016x}", self.0, self.1))
    }
}

impl Digest {
    pub fn from_content(content: &impl Serialize) -> Self {
        let bytes = serde_json::to_vec(content).unwrap_or_default();
        let (high, low) = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, &bytes).as_u64_pair();
        Self(high, low)
    }
}

/// One object as defined in a file: validated, with its spec in normal form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub key: Key,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: Value,
    #[serde(skip)]
    pub origin: Origin,
}

/// The uid and generation in a file that `get` produced. Manifest comparison ignores them.
#[derive(Debug, Clone, Default)]
pub struct Origin(String, u64);

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Origin {
    pub fn is_older_than(&self, current: &Metadata) -> bool {
        self.0 == current.uid && (1..current.generation).contains(&self.1)
    }

    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }
}

impl Manifest {
    pub fn new<S: Spec>(name: &str, spec: &S) -> Result<Self, String> {
        crate::validate_name(name)?;
        let key = Key::of::<S>(name);
        spec.validate().map_err(|cause| format!("{key}: {cause}"))?;
        let spec = serde_json::to_value(spec).map_err(|error| format!("{key}: {error}"))?;
        Ok(Self { key, labels: BTreeMap::new(), annotations: BTreeMap::new(), spec, origin: Origin::default() })
    }

    #[must_use]
    pub fn with_labels_of(self, metadata: &Metadata) -> Self {
        let origin = Origin(metadata.uid.clone(), metadata.generation);
        Self { labels: metadata.labels.clone(), annotations: metadata.annotations.clone(), origin, ..self }
    }

    /// Equal to [`Object::digest`] once the object matches this manifest.
    pub fn digest(&self) -> Digest {
        Digest::from_content(&(&self.labels, &self.annotations, &self.spec))
    }

    /// For a synced Task, the Repo that it is synced from.
    pub fn synced_from(&self) -> Option<&str> {
        self.labels.get(crate::SYNCED_FROM_LABEL).map(String::as_str)
    }

    /// Whether it is a host's own copy of a fleet's object.
    pub fn is_mirror(&self) -> bool {
        self.labels.contains_key(crate::MIRROR_LABEL)
    }

    /// Removes the sync and mirror metadata, because a copy is neither synced nor a mirror.
    #[must_use]
    pub fn without_source(mut self) -> Self {
        self.labels.remove(crate::SYNCED_FROM_LABEL);
        self.annotations.remove(crate::SYNCED_FILE_ANNOTATION);
        self.labels.remove(crate::MIRROR_LABEL);
        self.labels.remove(crate::TASK_SOURCE_LABEL);
        self.annotations.remove(crate::ASSIGNMENT_ANNOTATION);
        self
    }

    pub fn to_document(&self) -> Value {
        let metadata = Metadata {
            name: self.key.name.clone(),
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            ..Metadata::default()
        };
        serde_json::json!({"apiVersion": API_VERSION, "kind": self.key.kind.name, "metadata": metadata, "spec": self.spec})
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum EventType {
    Normal,
    Warning,
}

/// A user-readable record of something that happened to an object.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub r#type: EventType,
    pub reason: String,
    pub message: String,
}
