//! Git. Refs and history go through libgit2; anything that touches a working tree or a remote goes
//! through the `git` program, which alone honours filters, hooks, signing and credentials.

mod branches;
mod checkout;
mod checkpoints;
mod collect;
mod comparison;
mod credentials;
mod deliver;
mod diagnostics;
mod edits;
mod export;
mod fast_forward;
mod fast_forward_recovery;
mod filters;
mod history;
mod include;
mod isolation;
mod locks;
mod normalization;
mod prewarmed_checkout;
mod publish;
mod pull_request;
mod push_target;
mod relink;
mod remote;
mod snapshot;
mod submodules;
mod unversioned_directory;
mod update;
mod upstream;
mod worktree;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use execbro_disk::failpoint;

pub use self::checkout::{Checkout, MergeConflict};
pub use self::checkpoints::CHECKPOINTS;
pub use self::collect::{
    CollectionResult, CollectionScope, Collector, CommitRejectedError, CommitRequest, UNFINISHED_PREFIX,
};
pub use self::credentials::Credential;
pub use self::deliver::{FastForwardResult, PushResult};
pub use self::edits::{UncommittedChange, list_edits_since, matches_commit};
pub use self::include::{copy_included_files, find_included_files};
pub use self::isolation::{Isolation, build_agent_config_variable};
pub use self::prewarmed_checkout::PrewarmedCheckout;
pub use self::publish::publish_file;
pub use self::remote::clone_repository;
pub use self::snapshot::Snapshot;
pub use self::unversioned_directory::UnversionedDirectory;
pub use self::update::Updater;
pub use self::worktree::Worktree;
use crate::shell::{self, CommandError, Environment};

/// GitHub, and the free plan of GitLab, reject a larger file.
const MAX_BLOB_BYTES: u64 = 100 << 20;
/// Few enough for any command line.
const PATHS_PER_COMMAND: usize = 500;

/// The `git` program, run in one directory.
#[derive(Clone)]
pub struct Git {
    directory: PathBuf,
    environment: Environment,
    settings: Vec<String>,
}

impl Git {
    pub fn new(directory: &Path, environment: &Environment) -> Self {
        // Disables background helpers, which the run's cleanup would kill mid-operation, and syncs commits to disk.
        let settings = [
            "gc.auto=0",
            "maintenance.auto=false",
            "core.fsmonitor=false",
            "core.ignoreStat=false",
            "core.fsync=objects,reference",
            // The git processes of all Tasks share the reftable lock.
            "reftable.lockTimeout=10000",
        ];
        Self {
            directory: directory.to_owned(),
            environment: environment.clone(),
            settings: settings.map(String::from).into(),
        }
    }

    #[must_use]
    fn with_config(mut self, setting: impl Into<String>) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// Commits with the user's identity if one is configured, and otherwise as execbro.
    #[must_use]
    pub fn with_identity(mut self) -> Self {
        let settings = self.run(["config", "--get-regexp", r"^user\.(name|email)$"]).unwrap_or_default();
        for (key, fallback) in [("user.name", "execbro"), ("user.email", "execbro@localhost")] {
            // The last value takes precedence.
            if settings
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix(key))
                .is_none_or(|value| value.trim().is_empty())
            {
                self = self.with_config(format!("{key}={fallback}"));
            }
        }
        self
    }

    fn build_command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut command = self.environment.build_command("git", &self.directory);
        // As variables, so that error messages show only the command that matters.
        let inherited_count =
            self.environment.get("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
        for (index, (key, value)) in
            (inherited_count..).zip(self.settings.iter().filter_map(|setting| setting.split_once('=')))
        {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command.env("GIT_CONFIG_COUNT", (inherited_count + self.settings.len()).to_string());
        command.env("GIT_OPTIONAL_LOCKS", "0").env("LANGUAGE", "en").args(arguments);
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<String> {
        let mut command = self.build_command(arguments);
        let output = shell::capture_stdout(&mut command)?;
        failpoint::record_side_effect(format_args!("git {}", command.get_args().next().unwrap_or_default().display()));
        Ok(output)
    }

    /// Runs a command whose exit code 1 means a negative result, which is returned as `None`.
    fn run_optional<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<Option<String>> {
        match self.run(arguments) {
            Err(error)
                if error
                    .downcast_ref::<CommandError>()
                    .is_some_and(|command_error| command_error.status.code() == Some(1)) =>
            {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn run_predicate<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<bool> {
        Ok(self.run_optional(arguments)?.is_some())
    }

    /// Returns the NUL-terminated entries of `git ls-files` with `options`.
    fn list_index_entries(&self, options: &[&str]) -> Result<Vec<u8>> {
        shell::capture_bytes(self.build_command(["ls-files", "-z"]).args(options))
    }

    /// `git ls-files` with these options.
    pub fn list_files(&self, options: &[&str]) -> Result<Vec<PathBuf>> {
        Ok(parse_paths(&self.list_index_entries(options)?))
    }

    fn build_diff_command(self) -> Command {
        // A text diff takes about 16 times the file's size in memory, so a larger file is compared as binary.
        let git = self.with_config("core.quotePath=false").with_config("core.bigFileThreshold=16m");
        git.build_command(["diff", "--no-color", "--no-ext-diff", "--no-textconv"])
    }

    /// Whether `git diff` with `arguments` is empty. If external drivers are allowed, git computes the whole diff.
    fn has_no_diff(&self, arguments: &[&str]) -> Result<bool> {
        self.run_predicate([&["diff", "--quiet", "--no-ext-diff", "--no-textconv"], arguments, &["--"]].concat())
    }

    /// Runs `command` on `files`, in batches that fit a command line. Does nothing if `files` is empty.
    fn run_on_files(&self, command: &[&str], files: &[PathBuf]) -> Result<()> {
        for batch in files.chunks(PATHS_PER_COMMAND) {
            let arguments = command.iter().chain(&["--"]).map(OsStr::new);
            self.run(arguments.chain(batch.iter().map(|file| file.as_os_str())))?;
        }
        Ok(())
    }
}

/// Parses NUL-terminated paths.
fn parse_paths(listing: &[u8]) -> Vec<PathBuf> {
    listing.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(parse_path).collect()
}

/// Strips the slash that git appends to a directory's name.
fn parse_path(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name)).into()
}
