//! The dashboard's interface to the host. The CLI injects the implementation, so that this crate depends on no driver.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use execbro_resources::{Config, Delivery, Platform, RepoSpec, Task};
use schemars::JsonSchema;
use serde::Serialize;

/// Calls block.
pub trait Machine: Send + Sync + 'static {
    /// Returns the last valid settings.
    fn get_config(&self) -> Config;

    /// Returns the error in `config.json`, or its ignored keys and missing `repoRoots`.
    fn list_config_diagnostics(&self) -> Vec<String>;

    fn start_controller(&self) -> Result<()>;

    fn discover_devices(&self, platform: Platform) -> Result<Vec<DiscoveredDeviceInfo>>;

    /// Adds a slot for a device that was discovered, and returns the slot's name.
    fn add_slot(&self, device: &DiscoveredDeviceInfo) -> Result<String>;

    /// Returns the names of the agents that are installed.
    fn list_agents(&self) -> Vec<String>;

    fn get_checkout_path(&self, repo: &RepoSpec) -> PathBuf;

    /// Whether `repo` is a directory without git.
    fn is_unversioned(&self, repo: &RepoSpec) -> bool;

    /// Returns the branch that a Task would start from now, if the checkout can be read.
    fn find_base_branch(&self, repo: &RepoSpec) -> Option<String>;

    /// Newest first. Empty for a directory without git, and for a Repo that is not cloned yet.
    fn list_branches(&self, repo: &RepoSpec) -> Result<Vec<String>>;

    /// Fails if the configuration of `repo` shows that `delivery` cannot work for a Task that starts from `base`.
    fn check_delivery(&self, repo: &RepoSpec, base: Option<&str>, delivery: Delivery) -> Result<()>;

    /// Opens the repository that contains the branch of `task`.
    fn open_repository(&self, task: &Task) -> Result<Box<dyn Repository>>;

    /// Parses one line of the transcript of `task`.
    fn parse_entries(&self, task: &Task, line: &str) -> Vec<Entry>;

    fn load_redactor(&self, task: &Task) -> Box<dyn Redact>;
}

/// A git repository. No method changes a ref or a working tree.
pub trait Repository {
    /// Returns the output of `git diff` with `options`.
    fn run_diff(&self, options: &[&str], old_revision: &str, new_revision: &str) -> Result<String>;

    /// Returns the full id of the commit whose id starts with `prefix`.
    fn resolve_commit_id(&self, prefix: &str) -> Option<String>;

    /// `revision` is a blob's id, or `TREE:PATH`.
    fn read_blob(&self, revision: &str) -> Result<Vec<u8>>;

    /// Returns the commits that are reachable from `tip` and not from `excluded`, newest first.
    fn list_commits(&self, tip: &str, excluded: &str) -> Result<Vec<String>>;

    /// Returns the abbreviated id and the subject of `commit`.
    fn describe_commit(&self, commit: &str) -> Result<String>;

    /// Returns the id of the merged tree, in which conflicting files contain conflict markers.
    fn merge_trees(&self, first_commit: &str, second_commit: &str) -> Result<String>;
}

/// Removes the secrets of one Task from text.
pub trait Redact {
    fn has_secrets(&self) -> bool;

    /// Returns `text` with `$NAME` in place of each secret.
    fn redact(&self, text: &str) -> String;

    /// As `redact`, for a `line` that is still being written, and so may end with the start of a secret.
    fn redact_partial_line(&self, line: &str) -> String;

    /// Returns `diff` with markers that cannot be mistaken for references to variables, and the names of the secrets that
    /// it adds.
    fn redact_diff(&self, diff: &str) -> (String, BTreeSet<String>);
}

/// A simulator, emulator or browser on this machine.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiscoveredDeviceInfo {
    pub platform: Platform,
    pub device_id: String,
    pub name: String,
    /// For a simulator, such as `26.5`.
    pub os_version: Option<String>,
    pub booted: bool,
    /// Whether it has a slot.
    pub configured: bool,
    pub slot: Option<String>,
}

/// One item of a transcript.
#[derive(Serialize, JsonSchema)]
pub struct Entry {
    pub kind: EntryKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EntryKind {
    #[serde(rename = "said")]
    AssistantText,
    #[serde(rename = "printed")]
    PlainOutput,
    Call,
    Result,
    Error,
    /// Its text is a `data:` URL.
    Screenshot,
    /// A user's message to the agent.
    Reply,
    /// The failure that the controller asked the agent to fix.
    FixRound,
}
