//! Removes a killed agent's stale files and isolates the worktree's git directory. This can block on locks, so it is the
//! first command of each agent run.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::agents::claude;
use execbro_drivers::git::{Checkout, Worktree};
use execbro_resources::Task;

use crate::SpawnContext;

pub const SUBCOMMAND: &str = "clear-up";

/// `None` where the Task has no worktree.
pub fn build_command(task: &Task, context: &impl SpawnContext) -> Option<Command> {
    let status = &task.status;
    let resolved_spec = status.progress.resolved_spec.as_ref().filter(|resolved_spec| !resolved_spec.in_place)?;
    let mut command = Command::new(context.get_executable());
    command.args([SUBCOMMAND, "--"]).arg(context.get_home().root()).arg(expand_tilde(&resolved_spec.repo.path));
    command.arg(status.worktree.as_ref()?).arg(status.branch.as_ref()?);
    Some(command)
}

/// The entry point of `execbro clear-up`. Stale files that it misses are visible to the agent, and the commit step
/// repairs them.
pub fn main(home: &Home, repo: &Path, worktree: &Path, branch: &str) -> Result<()> {
    let checkout = Checkout::open(repo)?;
    claude::clear_sandbox_leftovers(worktree, checkout.common_dir());
    let worktree = Worktree { home, checkout: &checkout, path: worktree, branch };
    let cleanup_result = worktree.relink().and_then(|_| worktree.clear_stale_locks());
    worktree.isolate_until_next_job().and(cleanup_result)
}
