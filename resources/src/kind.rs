use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::files::{self, ParseError};
use crate::table::{PrinterColumn, Tabular};
use crate::{Columns, Digest, Manifest, Object, Summary};

pub const API_VERSION: &str = "execbro.dev/v1alpha1";

macro_rules! register_kinds {
    ($($id:ident: $spec:ty,)*) => {
        /// A kind, for code that must handle each one in an exhaustive `match`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum KindId {
            $($id,)*
        }

        /// Every kind, each before the kinds that refer to it.
        pub const KINDS: [&Kind; [$(KindId::$id),*].len()] = [$(<$spec>::KIND),*];

        $(impl Registered for $spec {
            const ID: KindId = KindId::$id;
        })*
    };
}

// Each kind comes before the kinds that refer to it.
register_kinds! {
    Repo: crate::RepoSpec,
    DeviceSlot: crate::DeviceSlotSpec,
    Task: crate::TaskSpec,
    TaskSource: crate::TaskSourceSpec,
    PullRequest: crate::PullRequestSpec,
    Request: crate::RequestSpec,
    Operation: crate::OperationSpec,
    Host: crate::HostSpec,
}

#[diagnostic::on_unimplemented(message = "`{Self}` is not listed in `register_kinds!` in resources/src/kind.rs")]
pub(crate) trait Registered {
    const ID: KindId;
}

/// The location of a resource file, for specs that refer to other files.
pub trait FileContext {
    /// Resolves `path` against the file's directory. A leading `~` is preserved.
    fn resolve_path(&self, path: &Path) -> PathBuf;
    fn read(&self, path: &Path) -> Result<Vec<u8>, String>;

    /// The Repo of a Task that names none.
    fn default_repo(&self) -> Option<&str> {
        None
    }
}

/// The desired state of one kind.
pub trait Spec: Serialize + DeserializeOwned + JsonSchema + Clone {
    type Status: Serialize + DeserializeOwned + JsonSchema + Default + Clone + PartialEq;
    const KIND: &'static Kind;
    /// The field that identifies an object whose file is removed and later restored. Kinds without one leave no
    /// tombstone.
    const IDENTITY: Option<&'static str> = None;
    /// Whether programs create objects of this kind, rather than users.
    const GENERATED: bool = false;

    /// Makes the spec independent of where its file is.
    fn resolve(&mut self, _surroundings: &dyn FileContext) -> Result<(), String> {
        Ok(())
    }

    fn validate(&self) -> Result<(), String>;
}

/// A kind, for code that handles all of them alike.
#[derive(Debug)]
pub struct Kind {
    pub id: KindId,
    pub name: &'static str,
    pub singular: &'static str,
    pub plural: &'static str,
    pub short_name: &'static str,
    pub generated: bool,
    columns: Columns,
    pub(crate) printer_columns: &'static [PrinterColumn],
    pub(crate) summarize: fn(Object) -> serde_json::Result<Summary>,
    identity: Option<&'static str>,
    pub(crate) parse: fn(&str, &dyn FileContext) -> Result<Manifest, ParseError>,
    schema: fn() -> Schema,
    normalize: fn(&Value) -> serde_json::Result<Value>,
}

impl Kind {
    pub(crate) const fn new<S: Tabular + Registered>([name, singular, plural, short_name]: [&'static str; 4]) -> Self {
        Self {
            id: S::ID,
            name,
            singular,
            plural,
            short_name,
            generated: S::GENERATED,
            columns: S::COLUMNS,
            printer_columns: S::PRINTER_COLUMNS,
            summarize: crate::summary::summarize_object::<S>,
            identity: S::IDENTITY,
            parse: files::parse_document::<S>,
            schema: generate_schema::<S>,
            normalize: |spec| serde_json::to_value(S::deserialize(spec)?),
        }
    }

    /// Finds a kind by any of its names, as kubectl does.
    pub fn find(name: &str) -> Option<&'static Self> {
        let name = name.to_lowercase();
        let name = name.strip_suffix(".execbro.dev").unwrap_or(&name).trim_end_matches(".v1alpha1");
        KINDS.into_iter().find(|kind| {
            [kind.singular, kind.plural, kind.short_name, &format!("{}s", kind.short_name)].contains(&name)
        })
    }

    /// Converts a `spec` written by another program to execbro's normal form.
    pub fn normalize(&self, spec: &Value) -> serde_json::Result<Value> {
        (self.normalize)(spec)
    }

    pub fn columns(&self) -> Columns {
        self.columns
    }

    pub fn leaves_tombstone(&self) -> bool {
        self.identity.is_some()
    }

    /// Returns a digest that is equal for two specs of the same object.
    pub fn compute_identity(&self, spec: &Value) -> Option<Digest> {
        // Editors add and drop final newlines.
        Some(Digest::from_content(&spec.get(self.identity?)?.as_str()?.trim()))
    }

    /// The JSON Schema of a whole object.
    pub fn schema(&self) -> Schema {
        let mut schema = (self.schema)();
        schema.insert("title".into(), self.name.into());
        let description = schema.pointer("/properties/spec/description").cloned().unwrap_or_default();
        schema.insert("description".into(), description);
        for (field, value) in [("apiVersion", API_VERSION), ("kind", self.name)] {
            if let Some(Value::Object(property)) = schema.pointer_mut(&format!("/properties/{field}")) {
                property.insert("enum".into(), vec![value].into());
            }
        }
        schema
    }
}

fn generate_schema<S: Spec>() -> Schema {
    // Kubernetes rejects `$ref`, and editors support draft 7 best.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Object<S, S::Status>>()
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kind {}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
