//! Converges a Repo's synced Tasks to its Task directory.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use execbro_controller::{Change, ExistingObject};
use execbro_jobs::TaskDirectory;
use execbro_resources::{
    FileError, Key, Manifest, Repo, RepoSpec, SYNCED_FILE_ANNOTATION, SYNCED_FROM_LABEL, Spec, Summary, SyncStatus,
    TaskSpec, TasksFrom,
};

use crate::ReconcileContext;

/// Keeps one reconcile short.
const WRITES_PER_BATCH: usize = 250;
const MAX_ERRORS: usize = 50;

fn is_synced_from(task: &Summary, repo: &str) -> bool {
    task.labels.get(SYNCED_FROM_LABEL).is_some_and(|owner| owner == repo)
}

/// `None` while there is more to write.
pub(super) fn sync_tasks(
    repo: &Repo,
    source: &TasksFrom,
    directory: TaskDirectory,
    context: &ReconcileContext,
) -> Result<Option<SyncStatus>> {
    let TaskDirectory { branch, commit, exists, tasks, mut errors } = directory;
    let stored = context.store.list_summaries(TaskSpec::KIND)?;
    let by_name: HashMap<&str, &Summary> = stored.iter().map(|task| (task.name.as_str(), task)).collect();
    let repos: HashMap<String, RepoSpec> =
        context.store.list_typed::<RepoSpec>()?.into_iter().map(|repo| (repo.metadata.name, repo.spec)).collect();

    let mut desired = HashSet::new();
    let mut changed = Vec::<(PathBuf, Manifest)>::new();
    for (file, mut manifest) in tasks {
        manifest.labels.insert(SYNCED_FROM_LABEL.into(), repo.name().into());
        manifest.annotations.insert(SYNCED_FILE_ANNOTATION.into(), format!("{branch}:{}", file.display()));
        let existing = by_name.get(manifest.key.name.as_str());
        let validation_result = match existing.filter(|task| !is_synced_from(task, repo.name())) {
            Some(_) => Err("a Task of this name already exists, and is not from this folder".to_owned()),
            None => validate_manifest(&manifest, repo.name(), source, &repos),
        };
        if let Err(cause) = validation_result {
            errors.push(FileError { file, line: None, message: format!("{}: {cause}", manifest.key) });
            continue;
        }
        desired.insert(manifest.key.name.clone());
        if existing.is_none_or(|task| task.digest != manifest.digest() || task.is_deleting) {
            changed.push((file, manifest));
        }
    }

    // A Task whose predecessor of the same name is being deleted appears changed until the deletion completes, so it
    // does not count towards the batch size.
    let awaits_deletion =
        |(_, manifest): &(PathBuf, Manifest)| by_name.get(&*manifest.key.name).is_some_and(|task| task.is_deleting);
    let (waiting, mut changed): (Vec<_>, Vec<_>) = changed.into_iter().partition(awaits_deletion);
    let is_last_batch = changed.len() <= WRITES_PER_BATCH;
    changed.truncate(WRITES_PER_BATCH);
    changed.extend(waiting);
    let keys: Vec<Key> = changed.iter().map(|(_, manifest)| manifest.key.clone()).collect();
    let outcomes = context.store.change_objects(&keys, &|index, existing| {
        if existing.is_some_and(|old| old.manifest.synced_from() != Some(repo.name())) {
            bail!("{} already exists, and is not from this folder", keys[index]);
        }
        Ok(Change::Put(changed[index].1.clone()))
    });
    let previous_error_count = errors.len();
    let failures = changed.into_iter().zip(outcomes).filter_map(|((file, _), outcome)| Some((file, outcome.err()?)));
    errors.extend(failures.map(|(file, error)| FileError { file, line: None, message: format!("{error:#}") }));
    if !is_last_batch && errors.len() - previous_error_count < WRITES_PER_BATCH {
        return Ok(None);
    }

    // Git does not track empty directories, so a missing one counts as empty. A typo in `path` must not prune another
    // directory's Tasks.
    let is_in_sync_scope = |task: &Summary| {
        let file = task.synced_file.as_deref().and_then(|file| file.strip_prefix(&format!("{branch}:")));
        exists || file.is_some_and(|file| Path::new(file).starts_with(source.directory()))
    };
    let is_removed = |task: &&Summary| errors.is_empty() && !desired.contains(&task.name) && is_in_sync_scope(task);
    if !withdraw_tasks(stored.iter().filter(is_removed), repo.name(), context)? {
        return Ok(None);
    }
    errors.sort_by(|a, b| a.file.cmp(&b.file));
    errors.truncate(MAX_ERRORS);
    let retained_count =
        stored.iter().filter(|task| is_synced_from(task, repo.name()) && !is_in_sync_scope(task)).count();
    Ok(Some(SyncStatus { branch, commit, tasks: desired.len() + retained_count, errors }))
}

fn validate_manifest(
    manifest: &Manifest,
    source_repo: &str,
    source: &TasksFrom,
    repos: &HashMap<String, RepoSpec>,
) -> Result<(), String> {
    let spec: TaskSpec = serde_json::from_value(manifest.spec.clone()).map_err(|error| error.to_string())?;
    if spec.repo != source_repo && !source.allow_repos.contains(&spec.repo) {
        return Err(format!(
            "it is for repo/{}, which repo/{source_repo} does not list in tasksFrom.allowRepos",
            spec.repo
        ));
    }
    spec.validate_synced_permissions(repos.get(&spec.repo).unwrap_or(&RepoSpec::default()))
}

/// Returns whether all synced Tasks of `repo` have been withdrawn.
pub(super) fn withdraw_all(repo: &str, context: &ReconcileContext) -> Result<bool> {
    withdraw_tasks(context.store.list_summaries(TaskSpec::KIND)?.iter(), repo, context)
}

fn withdraw_tasks<'a>(
    tasks: impl Iterator<Item = &'a Summary>,
    repo: &str,
    context: &ReconcileContext,
) -> Result<bool> {
    let managed_tasks = tasks.filter(|task| is_synced_from(task, repo) && !task.is_deleting);
    let keys: Vec<Key> = managed_tasks.take(WRITES_PER_BATCH).map(|task| Key::of::<TaskSpec>(&task.name)).collect();
    let is_managed = |old: &ExistingObject| old.manifest.synced_from() == Some(repo);
    let outcomes = context
        .store
        .change_objects(&keys, &|_, old| Ok(if old.is_some_and(is_managed) { Change::Withdraw } else { Change::Keep }));
    outcomes.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(keys.len() < WRITES_PER_BATCH)
}
