//! Updating the paths in a started Task's status after the state directory or the Repo has moved.

use std::path::Path;

use anyhow::Result;
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::git::Checkout;
use execbro_jobs::get_checkout_path;
use execbro_resources::{RepoSpec, Stage, Task, TaskStatus};

use crate::ReconcileContext;

pub(super) fn relocate_task(task: &mut Task, context: &ReconcileContext) -> Result<()> {
    let name = task.name().to_owned();
    let status = &mut task.status;
    relocate_state_directory(status, &name, &context.home);
    let has_ended = status.progress.stage() == Stage::Done;
    let commit = status.commit.clone().or_else(|| status.base_commit.clone());
    let Some(resolved_spec) = status.progress.resolved_spec.as_mut().filter(|resolved_spec| !resolved_spec.in_place)
    else {
        return Ok(());
    };
    let Some(repo) = context.store.find::<RepoSpec>(&task.spec.repo)? else { return Ok(()) };
    // It is the remedy for a delivery that was refused.
    resolved_spec.repo.include_unpushed_commits |= has_ended && repo.spec.include_unpushed_commits;
    if repo.spec.url.is_some() || resolved_spec.repo.url.is_some() || repo.spec.path == resolved_spec.repo.path {
        return Ok(());
    }
    let old_path = expand_tilde(&resolved_spec.repo.path);
    let new_path = expand_tilde(&repo.spec.path);
    let is_same_repository = context.repository_reader.read(&new_path, move |path| {
        let has_work = |checkout: Checkout| commit.is_none_or(|commit| checkout.has_commit(&commit));
        (has_ended || !old_path.is_dir()) && Checkout::open(path).is_ok_and(has_work)
    });
    if is_same_repository.unwrap_or(false) {
        resolved_spec.repo.path = repo.spec.path;
        resolved_spec.repo.env_file = repo.spec.env_file;
    }
    Ok(())
}

fn relocate_state_directory(status: &mut TaskStatus, task_name: &str, home: &Home) {
    let progress = &mut status.progress;
    let Some(resolved_spec) = progress.resolved_spec.as_mut().filter(|resolved_spec| !resolved_spec.in_place) else {
        return;
    };
    if resolved_spec.repo.url.is_some() {
        resolved_spec.repo.path = get_checkout_path(&resolved_spec.repo, home);
    }
    let worktree = home.worktree(task_name);
    let Some(old_worktree) = status.worktree.take_if(|path| *path != worktree) else { return };
    let old_root = old_worktree.parent().and_then(Path::parent).unwrap_or(&old_worktree);
    for directory in progress.workspace.iter_mut().flat_map(|workspace| &mut workspace.tool_dirs) {
        if let Ok(relative_path) = directory.strip_prefix(old_root) {
            *directory = home.root().join(relative_path);
        }
    }
    status.worktree = Some(worktree);
}
