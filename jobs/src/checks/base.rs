//! The results of a Repo's checks on a Task's base commit. They are cached, and shared among Tasks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use execbro_disk::{Durability, Lock, expand_tilde, read_json, write_json};
use execbro_drivers::{compute_fingerprint, tree};
use serde::{Deserialize, Serialize};

use super::command::run_check;
use super::comparison::FailureSignature;
use crate::commit_checkout::CommitCheckout;
use crate::workspace::TaskWorkspace;

/// A result also depends on what the key lacks, such as the date, a server or a global tool.
const MAX_CACHE_AGE: Duration = Duration::from_hours(24);

#[derive(Serialize, Deserialize)]
pub(super) enum BaseResult {
    Passed,
    Failed(FailureSignature),
}

pub(super) struct BaseChecks<'a> {
    workspace: &'a TaskWorkspace<'a>,
    directory: PathBuf,
    /// Prepared at the first cache miss.
    checkout: Option<CommitCheckout>,
    /// How many of the checks have run in `checkout`.
    completed_count: usize,
}

impl<'a> BaseChecks<'a> {
    pub fn new(workspace: &'a TaskWorkspace<'a>, run_directory: &Path) -> Self {
        Self { workspace, directory: run_directory.join("base"), checkout: None, completed_count: 0 }
    }

    /// Returns the result of the check at `index`, which must be greater than in the previous call.
    pub fn get_result(&mut self, index: usize) -> Result<BaseResult> {
        let commit = self.workspace.find_true_base()?;
        let cache_directory = self.workspace.home.cache().join("checks");
        fs_err::create_dir_all(&cache_directory)?;
        remove_expired_files(&cache_directory)?;
        let cache_file = cache_directory.join(self.compute_cache_key(&commit, index)).with_extension("json");
        // Another Task that needs the same result waits for it.
        let _lock = Lock::acquire(&cache_file.with_extension("lock"))?;
        if let Ok(Some(result)) = read_json(&cache_file) {
            println!("The check's result on the base commit {commit:.10} is cached.");
            return Ok(result);
        }
        println!("Running the check on the base commit {commit:.10}, for comparison.");
        let result = self.run_checks_through(&commit, index)?;
        write_json(&cache_file, &result, Durability::Unsynced)?;
        println!("The comparison with the base commit ends here.");
        Ok(result)
    }

    /// The earlier checks run too, since a check may use their output files.
    fn run_checks_through(&mut self, commit: &str, index: usize) -> Result<BaseResult> {
        let checkout = match &mut self.checkout {
            Some(checkout) => checkout,
            empty => empty.insert(CommitCheckout::prepare(self.workspace, commit, &self.directory)?),
        };
        let environment = checkout.environment.clone().without_build_caches();
        let mut failure = None;
        for script in &self.workspace.resolved_spec.repo.checks[self.completed_count..=index] {
            failure = run_check(script, &environment, &checkout.root)?;
            self.completed_count += 1;
        }
        let signature = failure.map(|failure| failure.parse_output(&checkout.root).compute_signature());
        Ok(signature.map_or(BaseResult::Passed, BaseResult::Failed))
    }

    fn compute_cache_key(&self, commit: &str, index: usize) -> String {
        let repo = &self.workspace.resolved_spec.repo;
        let recorded = self.workspace.get_recorded_workspace();
        let origin =
            if self.workspace.resolved_spec.in_place { &self.workspace.path } else { self.workspace.checkout.root() };
        let untracked_inputs = recorded.included_files.iter().map(|file| origin.join(file));
        let untracked_inputs = untracked_inputs.chain(repo.env_file.as_deref().map(expand_tilde));
        let modification_times =
            Vec::from_iter(untracked_inputs.map(|path| path.metadata().and_then(|metadata| metadata.modified()).ok()));
        let inputs = (
            env!("CARGO_PKG_VERSION"),
            commit,
            (&repo.path, &recorded.package_dir, &repo.setup, &repo.checks[..=index]),
            (&repo.env_file, self.workspace.resolved_spec.task.agent().env, modification_times),
        );
        compute_fingerprint([format!("{inputs:?}")])
    }
}

fn remove_expired_files(directory: &Path) -> Result<()> {
    let is_expired = |path: &PathBuf| tree::get_age(path).is_some_and(|age| age > MAX_CACHE_AGE);
    tree::list_children(directory).into_iter().filter(is_expired).try_for_each(|path| tree::remove(&path))
}
