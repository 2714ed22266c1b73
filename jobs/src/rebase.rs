//! Putting a Task's commits on a new base, without the commits that the base no longer has.

use anyhow::{Result, ensure};
use execbro_drivers::git::Updater;
use execbro_drivers::shell::Environment;

use super::base::INCLUDE_HINT;
use super::update::Updated;
use super::workspace::TaskWorkspace;

/// Rebases or merges the branch onto `base`, and records the result in `state`.
pub(super) fn rebase_branch(
    workspace: &TaskWorkspace<'_>,
    updater: &Updater<'_>,
    base: String,
    state: &mut Updated,
    environment: &Environment,
) -> Result<()> {
    let checkout = &workspace.checkout;
    let base_branch = workspace.get_base_branch()?;
    let tip = checkout.resolve_commit(workspace.branch()?)?;
    // Other people's commits are never rewritten.
    let may_rewrite = state.pushed.as_ref().is_none_or(|pushed| !pushed.is_shared);
    let removed_commits = list_removed_commits(workspace, &tip, &base)?;
    let conflicts = if removed_commits.is_empty() {
        let is_on_top = checkout.is_ancestor(&base, &tip)? || (may_rewrite && updater.rebase(&base, &base)?);
        if is_on_top { Vec::new() } else { updater.merge(&base, &format!("Merge {base_branch}"))? }
    } else {
        // A merge would keep the removed commits.
        let summary = workspace.describe_excluded_commits(&removed_commits)?.summary;
        ensure!(
            may_rewrite,
            "{base_branch} no longer has {summary}, and {} also has other people's commits; rebase it yourself",
            state.branch
        );
        let mut fork_points = workspace.find_fork_points(&tip)?;
        if updater.rebase_excluding(&fork_points, &base)? {
            Vec::new()
        } else {
            ensure!(
                !is_unpushed(workspace, &removed_commits),
                "the work depends on {summary} of the local {base_branch} that the remote lacks; push that branch or \
                 {INCLUDE_HINT}, then run `execbro deliver {}`",
                workspace.task.name()
            );
            let saved_ref = checkout.save_commit(workspace.task.name(), &tip)?;
            state
                .warnings
                .push(format!("Its commits were squashed to resolve a conflict, and are kept in {saved_ref}."));
            fork_points.extend(checkout.find_merge_base(&tip, &base));
            updater.transplant(&checkout.merge_commits(&fork_points[0], &fork_points[1..], environment)?, &base)?
        }
    };
    state.conflict = (!conflicts.is_empty()).then(|| (base_branch.to_owned(), conflicts));

    // From the recorded commit, so that a repeated job reports the same.
    let recorded_commit = workspace.task.status.commit.as_deref().filter(|commit| checkout.has_commit(commit));
    let removed_commits = list_removed_commits(workspace, recorded_commit.unwrap_or(&tip), &base)?;
    if !removed_commits.is_empty() {
        let excluded = workspace.describe_excluded_commits(&removed_commits)?;
        state.warnings.push(match is_unpushed(workspace, &removed_commits) {
            true => format_unpushed_warning(base_branch, &excluded.summary),
            false => format!("The rebase leaves out {}, which {base_branch} no longer has.", excluded.summary),
        });
        state.excluded_commits = excluded.descriptions;
    }
    state.base_commit = base;
    Ok(())
}

pub(super) fn format_unpushed_warning(base_branch: &str, summary: &str) -> String {
    format!(
        "The work is based on the remote's {base_branch}, without {summary} of the local one. To publish local commits \
         with a Task, {INCLUDE_HINT}."
    )
}

/// Returns the commits that `commit` has from the base branch, and that `base` lacks.
fn list_removed_commits(workspace: &TaskWorkspace<'_>, commit: &str, base: &str) -> Result<Vec<String>> {
    let repo = &workspace.resolved_spec.repo;
    let mut retained = vec![base.to_owned()];
    if repo.include_unpushed_commits && !repo.fetch {
        retained.extend(workspace.checkout.find_branch_tip(workspace.get_base_branch()?));
    }
    workspace.checkout.list_commits(&workspace.find_fork_points(commit)?, &retained)
}

/// Whether the newest of `removed_commits` is still on the user's base branch, and is left out only for being unpushed.
fn is_unpushed(workspace: &TaskWorkspace<'_>, removed_commits: &[String]) -> bool {
    let is_on_local_base = || workspace.checkout.is_in_branch(&removed_commits[0], workspace.get_base_branch()?);
    // The user's base branch may still have a commit that a force-push removed from the remote's.
    let previous_push = workspace.task.status.progress.branch.remote.as_ref();
    let was_pushed = previous_push
        .is_some_and(|pushed| workspace.checkout.is_ancestor(&removed_commits[0], &pushed.commit).unwrap_or(false));
    !workspace.resolved_spec.repo.fetch && !was_pushed && is_on_local_base().unwrap_or(false)
}
