//! Selects the two revisions of a diff, and caches their file list.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use execbro_resources::Task;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::files::{self, ChangedFile};
use crate::{ApiError, ApiResult, Machine, Redact, Repository};

/// A page requests each file separately, so the list is needed many times.
const CACHE_CAPACITY: usize = 8;
const MAX_LISTED_COMMITS: usize = 20;

/// The commits that the base gained after the reviewed commit was made.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rebase {
    commit_count: usize,
    /// The id and subject of the newest 20.
    commits: Vec<String>,
}

pub struct Comparison {
    /// The old side: the base, the reviewed commit, or the tree of that commit merged with the current base.
    pub old_revision: String,
    pub commit: String,
    /// The full id of the reviewed commit.
    pub since: Option<String>,
    pub rebase: Option<Rebase>,
    pub files: Vec<ChangedFile>,
    pub leaks: BTreeSet<String>,
}

impl Comparison {
    fn compute(repository: &dyn Repository, redactor: &dyn Redact, key: &CacheKey) -> ApiResult<Self> {
        let CacheKey { base, commit, .. } = key;
        let resolve_since = |since: &String| {
            let error = || ApiError::invalid(format!("since: the Task's repository has no commit {since:?}"));
            repository.resolve_commit_id(since).ok_or_else(error)
        };
        let since = key.since.as_ref().map(resolve_since).transpose()?;
        let (old_revision, rebase) = match &since {
            Some(since) => rebase_reviewed_commit(repository, since, base)?,
            None => (base.clone(), None),
        };
        // From the base, so that the change cannot collapse its own files.
        let attributes = repository.read_blob(&format!("{base}:.gitattributes")).unwrap_or_default();
        let listing = repository.run_diff(files::LISTING_OPTIONS, &old_revision, commit)?;
        let files = files::parse_listing(&listing, &String::from_utf8_lossy(&attributes));
        let mut comparison =
            Self { old_revision, commit: commit.clone(), since, rebase, files, leaks: BTreeSet::new() };
        if redactor.has_secrets() {
            comparison.leaks = redactor.redact_diff(&comparison.compute_patch(repository)?).1;
        }
        Ok(comparison)
    }

    /// Returns the unified diff, which is not redacted.
    pub fn compute_patch(&self, repository: &dyn Repository) -> Result<String> {
        let options = ["--find-renames", "--src-prefix=a/", "--dst-prefix=b/"];
        repository.run_diff(&options, &self.old_revision, &self.commit)
    }
}

/// Returns `since` with the new commits of `base` merged in, so that a diff from it contains only the Task's changes.
fn rebase_reviewed_commit(repository: &dyn Repository, since: &str, base: &str) -> Result<(String, Option<Rebase>)> {
    let new_commits = repository.list_commits(base, since)?;
    if new_commits.is_empty() {
        return Ok((since.to_owned(), None));
    }
    let commits = new_commits.iter().take(MAX_LISTED_COMMITS).map(|commit| repository.describe_commit(commit));
    let rebase = Rebase { commit_count: new_commits.len(), commits: commits.collect::<Result<_>>()? };
    Ok((repository.merge_trees(since, base)?, Some(rebase)))
}

#[derive(PartialEq)]
struct CacheKey {
    task_uid: String,
    base: String,
    commit: String,
    since: Option<String>,
}

/// Newest first.
#[derive(Default)]
pub struct ComparisonCache(Mutex<VecDeque<(CacheKey, Arc<Comparison>)>>);

impl ComparisonCache {
    /// Returns `None` if `task` has no commit.
    pub fn get_or_compute(
        &self,
        machine: &dyn Machine,
        task: &Task,
        since: Option<String>,
    ) -> ApiResult<Option<Arc<Comparison>>> {
        let Some((base, commit)) = task.status.base_commit.clone().zip(task.status.commit.clone()) else {
            return Ok(None);
        };
        let key = CacheKey { task_uid: task.metadata.uid.clone(), base, commit, since };
        if let Some((_, comparison)) = self.0.lock().iter().find(|(cached_key, _)| *cached_key == key) {
            return Ok(Some(comparison.clone()));
        }
        let repository = machine.open_repository(task).map_err(ApiError::from_client_error)?;
        let comparison = Arc::new(Comparison::compute(&*repository, &*machine.load_redactor(task), &key)?);
        let mut entries = self.0.lock();
        entries.push_front((key, comparison.clone()));
        entries.truncate(CACHE_CAPACITY);
        Ok(Some(comparison))
    }
}
