//! Determines whether a queued Task can start, and from which commits. A missing prerequisite blocks the Task instead
//! of failing it, so the user only has to fix the cause.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_resources::{
    CleanupWorktree, Delivery, FleetAssignment, Reason, Repo, RepoSpec, ResolvedSpec, Review, SYNCED_FROM_LABEL, Stage,
    Task, Verify, find_closest_match,
};

use super::dependencies::{DependencyWork, find_dependencies, resolve_dependency_work};
use crate::{ReconcileContext, repo};

#[derive(Debug, Clone)]
pub(crate) struct BlockedReason {
    pub reason: Reason,
    pub message: String,
}

#[derive(Debug, Clone)]
pub(super) enum Prerequisites {
    /// The Task, its Repo or its agent is invalid or unavailable.
    Rejected(BlockedReason),
    Accepted {
        spec: Box<ResolvedSpec>,
        base_branch: String,
        blocked_by: Option<BlockedReason>,
    },
}

pub(crate) fn create_blocked_reason(reason: Reason, message: impl Into<String>) -> BlockedReason {
    BlockedReason { reason, message: message.into() }
}

/// Returns how long to postpone a queued Task whose Repo has no preflight result yet. The Task's status is unchanged,
/// so that it keeps its queue position. The preflight result enqueues the Task sooner.
pub(super) fn get_preflight_delay(task: &Task, context: &ReconcileContext) -> Result<Option<Duration>> {
    let has_requests = || !context.cache.lock().list_requests(task.name()).is_empty();
    if task.status.progress.stage() != Stage::Queued || task.is_deleting() || has_requests() {
        return Ok(None);
    }
    let is_pending = |repo: &Repo| {
        context.preflights.get_diagnostics(repo).is_none() && repo::resolve_usable_spec(repo, &context.home).is_ok()
    };
    Ok(context.store.find::<RepoSpec>(&task.spec.repo)?.filter(is_pending).map(|_| Duration::from_secs(5)))
}

pub(super) fn observe(task: &Task, context: &ReconcileContext) -> Result<Prerequisites> {
    let reject = |reason, message: String| Ok(Prerequisites::Rejected(create_blocked_reason(reason, message)));
    let repo_name = &task.spec.repo;
    let Some(repo) = context.store.find::<RepoSpec>(repo_name)? else {
        let existing_repos = context.store.list_typed::<RepoSpec>()?;
        let suggestion = find_closest_match(repo_name, existing_repos.iter().map(|repo| repo.name()));
        let hint = suggestion.map_or("Apply it, and this task starts by itself.".into(), |suggestion| {
            format!("Did you mean `repo: {suggestion}`?")
        });
        return reject(Reason::RepoNotFound, format!("repo/{repo_name} does not exist. {hint}"));
    };
    if task.metadata.labels.contains_key(SYNCED_FROM_LABEL)
        && let Err(violation) = task.spec.validate_synced_permissions(&repo.spec)
    {
        return reject(Reason::NotAllowed, format!("repo/{repo_name}: {violation}"));
    }
    let repo = match repo::resolve_usable_spec(&repo, &context.home) {
        Ok(spec) => Repo { spec, ..repo },
        Err((reason, message)) => return reject(reason, format!("repo/{repo_name}: {message}")),
    };
    let Some(diagnostics) = context.preflights.get_diagnostics(&repo) else {
        return reject(Reason::InspectingRepo, format!("repo/{repo_name} is being inspected."));
    };
    // Before the checkout is opened, which would block if the preflight could not read it.
    if let Some(diagnostic) = Diagnostic::combine(diagnostics.iter().filter(|it| !it.kind.depends_on_commit())) {
        return reject(Reason::RepoUnusable, format!("repo/{repo_name}: {diagnostic}"));
    }
    let mut spec = task.spec.with_defaults(&repo.spec);
    // The branch that was checked out at acceptance remains the base, unless the Task has been edited since.
    let accepted_base =
        task.status.base_branch.as_deref().filter(|_| task.status.observed_generation == task.metadata.generation);
    let chosen_base = spec.base_branch.as_deref().or(accepted_base).map(String::from);
    let dependencies = find_dependencies(task, context)?;
    let repository = match read_repository(&repo, chosen_base, dependencies, context) {
        Ok(repository) => repository,
        Err(error) => return reject(Reason::RepoUnusable, format!("repo/{repo_name}: {error:#}")),
    };
    let RepositoryState { plain_directory, base_branch, is_local_branch, dependency_work } = repository;
    // A Task with another base, or on top of other work, has its own starting commit inspected when it is prepared.
    let starts_from_repo_base = repo.status.base_branch.as_ref() == Some(&base_branch)
        && spec.depends_on.is_empty()
        && spec.verify_commit.is_none()
        && task.status.commit.is_none();
    // Likewise for its remote, since a Task may have another delivery than its Repo.
    let shared_diagnostics = diagnostics.iter().filter(|diagnostic| diagnostic.kind != DiagnosticKind::RemoteUnusable);
    let needs_device = spec.verify == Some(Verify::Required);
    let shared_diagnostics = shared_diagnostics.filter(|it| needs_device || !it.kind.affects_only_devices());
    if let Some(diagnostic) = Diagnostic::combine(shared_diagnostics).filter(|_| starts_from_repo_base) {
        return reject(Reason::RepoUnusable, format!("repo/{repo_name}: {diagnostic}"));
    }
    if spec.has_agent()
        && let Err(error) = execbro_jobs::check_agent(&spec)
    {
        return reject(Reason::AgentUnavailable, format!("{error:#}"));
    }
    let in_place = plain_directory.is_some();
    let mut settings = context.config().task;
    if spec.verify_commit.is_some() {
        if in_place {
            return reject(Reason::NotAllowed, format!("repo/{repo_name} has no git, so it has no commit to verify."));
        }
        settings.max_fix_rounds = 0;
        settings.cleanup_worktree = CleanupWorktree::Always;
    }
    if in_place
        && (spec.delivery.is_some_and(|delivery_mode| delivery_mode != Delivery::Branch)
            || spec.review.contains(&Review::Delivery))
    {
        return reject(
            Reason::NotAllowed,
            format!("repo/{repo_name} is a plain folder, which is edited in place, so there is no delivery."),
        );
    }
    let merges_locally = spec.delivery == Some(Delivery::Direct) && !repo.spec.fetch;
    if merges_locally && !is_local_branch {
        return reject(Reason::NotAllowed, format!("{base_branch} is not a local branch, so nothing can land on it."));
    }
    let delivery_is_optional = settings.push_on_done && spec.delivery.is_none() && !in_place;
    spec.delivery = spec.delivery.or(delivery_is_optional.then_some(Delivery::Push));
    let blocked_by = dependency_work.as_ref().err().cloned();
    let DependencyWork { mut commits, fork_points } = dependency_work.unwrap_or_default();
    let checkpoints = FleetAssignment::from_metadata(&task.metadata)
        .into_iter()
        .flat_map(|assignment| assignment.dependency_checkpoints);
    commits.extend(checkpoints.map(|checkpoint| checkpoint.commit));
    let path = plain_directory.unwrap_or_else(|| repo.spec.path.clone());
    let spec = Box::new(ResolvedSpec {
        task: spec,
        repo: RepoSpec { path, ..repo.spec },
        settings,
        dependency_commits: commits,
        dependency_fork_points: fork_points,
        in_place,
        delivery_is_optional,
    });
    Ok(Prerequisites::Accepted { spec, base_branch, blocked_by })
}

struct RepositoryState {
    /// For a Repo without git: its canonical path, since two Repos may name one directory in two ways.
    plain_directory: Option<PathBuf>,
    base_branch: String,
    is_local_branch: bool,
    dependency_work: Result<DependencyWork, BlockedReason>,
}

fn read_repository(
    repo: &Repo,
    chosen_base: Option<String>,
    dependencies: Result<Vec<Task>, BlockedReason>,
    context: &ReconcileContext,
) -> Result<RepositoryState> {
    let repo_name = repo.name().to_owned();
    let spec = repo.spec.clone();
    let home = context.home.clone();
    context.repository_reader.read(&execbro_disk::expand_tilde(&spec.path), move |path| {
        let (checkout, base_branch) = execbro_jobs::open_checkout(&spec, chosen_base.as_deref(), &home)?;
        let dependency_work = dependencies.and_then(|tasks| match &checkout {
            Some(checkout) => resolve_dependency_work(&tasks, (&repo_name, &spec), checkout, &base_branch),
            None => Ok(DependencyWork::default()),
        });
        Ok(RepositoryState {
            plain_directory: checkout.is_none().then(|| path.canonicalize()).transpose()?,
            is_local_branch: checkout.is_some_and(|checkout| checkout.find_branch_tip(&base_branch).is_some()),
            base_branch,
            dependency_work,
        })
    })?
}
