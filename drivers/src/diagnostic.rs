//! Causes that prevent a repository's Tasks from starting, and that only the user can fix.

use serde::{Deserialize, Serialize};

/// The name of a variant is the `reason` of the Repo's `Ready` condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumString)]
pub enum DiagnosticKind {
    /// The checkout or its base branch cannot be opened.
    Unusable,
    AccessDenied,
    AccessTimedOut,
    EnvFileUnreadable,
    AppNotFound,
    NodeNotInstalled,
    PackageManagerUnavailable,
    ToolConfigUnusable,
    ExternalDependency,
    GitFilterUnavailable,
    CaseCollision,
    /// The remote or the forge that `fetch` or `delivery` needs cannot be used.
    RemoteUnusable,
    /// Metro cannot run the app. Tasks that need no device are unaffected.
    AppCannotRun,
}

impl DiagnosticKind {
    /// Whether a Task that starts from another commit, or has another delivery, may be unaffected.
    pub fn depends_on_commit(self) -> bool {
        match self {
            Self::AccessDenied | Self::AccessTimedOut | Self::EnvFileUnreadable => false,
            Self::Unusable
            | Self::AppNotFound
            | Self::NodeNotInstalled
            | Self::PackageManagerUnavailable
            | Self::ToolConfigUnusable
            | Self::ExternalDependency
            | Self::GitFilterUnavailable
            | Self::CaseCollision
            | Self::RemoteUnusable
            | Self::AppCannotRun => true,
        }
    }

    pub fn affects_only_devices(self) -> bool {
        self == Self::AppCannotRun
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    pub kind: DiagnosticKind,
    /// The cause and its remedy.
    pub message: String,
}

impl Diagnostic {
    pub fn new(kind: DiagnosticKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Returns `error` if it is a diagnostic, and otherwise wraps its message in one of `default_kind`.
    pub fn from_error(default_kind: DiagnosticKind, error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(default_kind, format!("{error:#}")))
    }

    /// Combines `diagnostics` into one, which has the kind of the first. Returns `None` if there are none.
    pub fn combine<'a>(diagnostics: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut diagnostics = diagnostics.into_iter().peekable();
        let kind = diagnostics.peek()?.kind;
        let messages: Vec<&str> = diagnostics.map(|diagnostic| diagnostic.message.trim_end_matches('.')).collect();
        Some(Self::new(kind, messages.join(". Also, ")))
    }
}
