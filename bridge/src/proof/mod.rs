//! The proof: the same evidence on the base commit and on the final commit, and the difference between the two.
//!
//! `device` starts either commit's app, `run` runs a flow on it, and `verdict` decides which runs are needed and what
//! they show. `comparison` does so for every flow and route, and `prove` records the results. While the agent works,
//! `background` fills the `cache`, and `early` makes the comparison in advance.

mod background;
mod cache;
mod comparison;
mod device;
mod early;
mod flows;
mod history;
mod images;
mod prove;
mod regressions;
mod repo_flows;
mod routes;
mod run;
mod session;
mod submission;
mod verdict;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use execbro_drivers::metro::Metro;
use execbro_drivers::native::app_data::AppDataSnapshot;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::early::{WorktreeApp, WorktreeProvider};
pub(crate) use self::history::FlowHistory;
pub(crate) use self::session::ProofSession;
use crate::launch::Runtime;

/// What a Task's work is compared with.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Baseline {
    pub commit: String,
    /// Identifies the commit's files, and everything else outside the flow and the device that its runs depend on.
    pub cache_key: String,
    /// Relative to the checkout.
    pub flow_directory: PathBuf,
    /// Whether `commit` has `flow_directory`.
    pub has_flows: bool,
}

/// The numbers of the added and changed lines of each changed file, by its path in the repository.
pub type ChangedLines = BTreeMap<PathBuf, Vec<u32>>;

/// The commit that a proof is for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Change {
    pub commit: String,
    pub changed_lines: ChangedLines,
    /// From this time on, the worktree has had the commit's code.
    pub last_edit_at: Timestamp,
    /// Why its bundle does not build.
    pub bundle_error: Option<String>,
}

impl Change {
    /// Whether `message` has the `file:line` of a changed line.
    fn is_located_in(&self, message: &str) -> bool {
        self.changed_lines.iter().any(|(path, lines)| {
            let prefix = format!("{}:", path.display());
            let mut numbers =
                message.split(&prefix).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
            numbers.any(|number| number.parse().is_ok_and(|number| lines.contains(&number)))
        })
    }
}

/// The base commit's app, ready to be started.
#[derive(Clone)]
pub struct BaseApp {
    pub metro: Metro,
    pub runtime: Runtime,
    pub bundle_error: Option<BundleError>,
}

#[derive(Clone)]
pub struct BundleError {
    pub message: String,
    /// Whether the Task changed what the message is about. If not, the cause may be in how the commit was checked out.
    pub concerns_change: bool,
}

/// Supplies the base commit's files and app. No error of its says anything about that commit's code.
pub trait BaseProvider: Send + Sync {
    /// Returns a directory with the files of `commit`.
    fn export_files(&self, commit: &str) -> Result<PathBuf>;

    /// Prepares `commit` for the device of `slot`, on which the Task's app has `runtime`. It does not touch that device.
    /// Without `can_build`, it fails if there is no native build yet.
    fn prepare_app(&self, commit: &str, slot: &str, runtime: &Runtime, can_build: bool) -> Result<BaseApp>;

    /// Makes the app of `runtime` ready to start with the Metro on `port`, and returns its data as of the claim.
    fn activate_app(
        &self,
        slot: &str,
        runtime: &Runtime,
        port: u16,
        must_install: bool,
    ) -> Result<Option<AppDataSnapshot>>;
}
