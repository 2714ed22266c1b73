//! Keeping credentials and the values of env files out of commits, logs, status and reports.
//!
//! A job serves one Task, so it has one process-wide [`Redactor`], which the functions here use. A process that serves
//! many Tasks, such as the controller, never adds to it, and builds a `Redactor` for each Task.

mod classify;
mod decoding;
mod redactor;
mod settings_files;
mod store;
mod text;
mod tokens;

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};

pub use self::classify::{Sensitivity, classify_value, is_credential, is_password_field, is_worth_masking};
pub(crate) use self::decoding::{ArchiveLimitError, visit_decoded_text};
pub use self::redactor::{Redactor, SecretMatch};
pub use self::settings_files::{is_credential_file, list_shell_profiles, read_credentials};
pub use self::store::SecretStore;
pub(crate) use self::tokens::find_tokens;

pub const DASHBOARD_TOKEN_VARIABLE: &str = "EXECBRO_DASHBOARD_TOKEN";
/// Credentials for execbro's own work. They are withheld from a project's commands even if the `envFile` sets them.
pub const OWN_TOKENS: [&str; 8] = [
    "LINEAR_API_KEY",
    "JIRA_API_TOKEN",
    "GITLAB_TOKEN",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    DASHBOARD_TOKEN_VARIABLE,
];
const AGENT_KEYS: [&str; 5] =
    ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY"];

static PROCESS_REDACTOR: LazyLock<Mutex<Redactor>> = LazyLock::new(|| Mutex::new(Redactor::from_environment()));

/// Returns the name and value of each credential in this process's environment.
pub fn list_inherited_credentials() -> impl Iterator<Item = (String, String)> {
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
    variables.filter(|(name, value)| is_credential(name, value))
}

pub fn is_execbro_or_agent_credential(variable: &str) -> bool {
    OWN_TOKENS.contains(&variable) || AGENT_KEYS.contains(&variable)
}

/// Locks the redactor of this process. The other functions of this module block until the guard is dropped.
pub fn lock_redactor() -> MutexGuard<'static, Redactor> {
    PROCESS_REDACTOR.lock()
}

pub fn register_variable(name: &str, value: &str) {
    lock_redactor().add_variable(name, value);
}

/// See [`Redactor::add_included_file`].
pub fn register_env_file(path: &Path) {
    lock_redactor().add_included_file(path);
}

/// See [`Redactor::redact`].
pub fn masked(text: &str) -> String {
    lock_redactor().redact(text)
}

/// See [`Redactor::redact_file`].
pub fn mask_file(path: &Path) -> Result<()> {
    lock_redactor().redact_file(path)
}
