//! The Repos' files that a confined agent cannot read.

use std::path::PathBuf;

use anyhow::Result;
use execbro_disk::expand_tilde;
use execbro_drivers::tree;
use execbro_jobs::get_resolved_spec;
use execbro_resources::{RepoSpec, Task};

use crate::ReconcileContext;

/// Returns every Repo's and TaskSource's `envFile`. If `task`'s is among the files copied from its checkout, also returns the copies in
/// the existing worktrees.
pub(super) fn list_env_files(task: &Task, context: &ReconcileContext) -> Result<Vec<PathBuf>> {
    let own_repo = &get_resolved_spec(task)?.repo;
    let repos = context.store.list_typed::<RepoSpec>()?;
    let specs = repos.iter().map(|repo| &repo.spec).chain([own_repo]);
    let mut paths = Vec::from_iter(specs.filter_map(|spec| spec.env_file.as_deref()).map(expand_tilde));
    let sources = context.store.list_typed::<execbro_resources::TaskSourceSpec>()?;
    paths.extend(sources.iter().filter_map(|source| source.spec.env_file.as_deref()).map(expand_tilde));
    paths.extend(context.polls.cluster_env_files.lock().iter().map(|path| expand_tilde(path)));
    paths.extend(task.spec.ticket.iter().filter_map(|ticket| ticket.env_file.as_deref()).map(expand_tilde));
    // `path` and `envFile` may name the checkout through different symbolic links.
    let Some(env_file) = own_repo.env_file.as_deref().and_then(|path| expand_tilde(path).canonicalize().ok()) else {
        return Ok(paths);
    };
    let included_files = task.status.progress.workspace.iter().flat_map(|workspace| &workspace.included_files);
    let checkout = expand_tilde(&own_repo.path);
    for copy in included_files.filter(|file| checkout.join(file).canonicalize().is_ok_and(|path| path == env_file)) {
        paths.extend(tree::list_children(&context.home.worktrees()).iter().map(|worktree| worktree.join(copy)));
    }
    Ok(paths)
}
