//! What a Task's dependencies contribute to its start, or why it has to wait for them.

use anyhow::Result;
use execbro_drivers::git::Checkout;
use execbro_resources::{FleetAssignment, Phase, Reason, RepoSpec, Resolution, Task, TaskSpec};

use super::prerequisites::{BlockedReason, create_blocked_reason};
use crate::ReconcileContext;

#[derive(Debug, Default)]
pub(super) struct DependencyWork {
    pub commits: Vec<String>,
    /// The commits of the base branch that `commits` are based on.
    pub fork_points: Vec<String>,
}

/// Returns the dependencies of `task` once all have succeeded, and until then what blocks it.
pub(crate) fn find_dependencies(task: &Task, context: &ReconcileContext) -> Result<Result<Vec<Task>, BlockedReason>> {
    if let Some(assignment) = FleetAssignment::from_metadata(&task.metadata) {
        return Ok(assignment
            .blocked_by
            .map_or(Ok(Vec::new()), |message| Err(create_blocked_reason(Reason::WaitingForDependency, message))));
    }
    if !task.spec.depends_on.is_empty() && context.cache.lock().is_in_cycle(task.name()) {
        let message = "Its dependsOn leads back to itself; remove one of the dependencies.";
        return Ok(Err(create_blocked_reason(Reason::DependencyCycle, message)));
    }
    let mut succeeded = Vec::new();
    let mut unfinished = Vec::new();
    for name in &task.spec.depends_on {
        let Some(other) = context.store.find::<TaskSpec>(name)? else {
            let message = format!("It depends on task/{name}, which does not exist.");
            return Ok(Err(create_blocked_reason(Reason::DependencyNotFound, message)));
        };
        match other.status.phase {
            Phase::Succeeded if other.status.resolution == Some(Resolution::NeedsDecisions) => {
                let message =
                    format!("It depends on task/{name}, which needs decisions; `execbro reply {name}` gives them.");
                return Ok(Err(create_blocked_reason(Reason::DependencyNeedsDecisions, message)));
            }
            Phase::Succeeded => succeeded.push(other),
            Phase::Failed if other.status.reason == Reason::Blocked => {
                let message =
                    format!("It depends on task/{name}, which is blocked; `execbro reply {name}` continues that.");
                return Ok(Err(create_blocked_reason(Reason::DependencyFailed, message)));
            }
            phase if phase.has_ended() => {
                let message = format!(
                    "It depends on task/{name}, which ended as {phase}; `execbro retry {name}` runs that again."
                );
                return Ok(Err(create_blocked_reason(Reason::DependencyFailed, message)));
            }
            _ => unfinished.push(format!("task/{name}")),
        }
    }
    let waiting = || {
        create_blocked_reason(Reason::WaitingForDependency, format!("It starts after {}.", unfinished.join(" and ")))
    };
    Ok(if unfinished.is_empty() { Ok(succeeded) } else { Err(waiting()) })
}

pub(crate) fn report_missing_work(name: &str, cause: &str) -> BlockedReason {
    let hint = format!("Restore that work, run `execbro retry {name}`, or remove it from dependsOn");
    create_blocked_reason(Reason::DependencyWorkMissing, format!("It depends on task/{name}, {cause}. {hint}."))
}

/// Finds the commits of `dependencies` in `checkout`, which is that of the Repo `repo_name`.
pub(super) fn resolve_dependency_work(
    dependencies: &[Task],
    (repo_name, repo): (&str, &RepoSpec),
    checkout: &Checkout,
    base_branch: &str,
) -> Result<DependencyWork, BlockedReason> {
    let mut work = DependencyWork::default();
    for dependency in dependencies {
        let status = &dependency.status;
        let resolved_spec = status.progress.resolved_spec.as_ref();
        let Some(commit) =
            status.commit.as_deref().filter(|_| resolved_spec.is_none_or(|resolved_spec| !resolved_spec.in_place))
        else {
            continue;
        };
        let has_work = status.resolution == Some(Resolution::Changed) || !dependency.spec.depends_on.is_empty();
        if !checkout.has_commit(commit) {
            // Across repositories a dependency only sets the order.
            let is_same_repo = dependency.spec.repo == repo_name
                || resolved_spec.is_some_and(|resolved_spec| resolved_spec.repo.path == repo.path);
            if is_same_repo && has_work {
                let cause = format!("whose commit {commit:.10} is not in {}", checkout.root().display());
                return Err(report_missing_work(dependency.name(), &cause));
            }
            continue;
        }
        let contains_work = |tip: &str| checkout.is_ancestor(commit, tip).unwrap_or(false);
        let is_merged = || checkout.resolve_commit(base_branch).is_ok_and(|tip| contains_work(&tip));
        match status.branch.as_deref().and_then(|branch| Some((branch, checkout.find_branch_tip(branch)?))) {
            // The branch's tip, so that a user can resolve a conflict by committing there.
            Some((_, tip)) if contains_work(&tip) => work.commits.push(tip),
            Some((branch, _)) if has_work && !is_merged() => {
                let cause = format!("whose branch {branch} no longer contains its commit {commit:.10}");
                return Err(report_missing_work(dependency.name(), &cause));
            }
            _ => work.commits.push(commit.to_owned()),
        }
        work.fork_points.extend(status.progress.branch.fork_points.iter().cloned());
        if status.progress.branch.fork_points.is_empty() && dependency.spec.depends_on.is_empty() {
            work.fork_points.extend(status.base_commit.clone());
        }
    }
    Ok(work)
}
