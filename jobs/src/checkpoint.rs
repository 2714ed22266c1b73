//! Pushes a Task's work to a ref that the fleet's other hosts can fetch.

use anyhow::{Result, bail};
use execbro_disk::Home;
use execbro_drivers::git::Collector;
use execbro_resources::{Checkpoint, Stage, Task};

use super::Outcome;
use super::workspace::TaskWorkspace;

pub(super) fn create_checkpoint(home: &Home, task: &Task, name: &str, last: Option<&Checkpoint>) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let status = &task.status;
    let environment = workspace.load_environment().unwrap_or_default();
    let base = workspace.base_commit()?;
    let commit = if status.progress.stage() == Stage::Agent {
        let worktree = workspace.get_worktree(workspace.branch()?);
        let message = format!("Unfinished: {}", workspace.format_title());
        let candidate =
            Collector::create_checkpoint_commit(&worktree, &environment, workspace.build_scope()?, &message)?;
        let previous_commit = last.map_or(base, |last| &last.commit);
        candidate.filter(|candidate| !workspace.checkout.has_same_tree(previous_commit, candidate).unwrap_or(false))
    } else {
        status.commit.clone()
    };
    let Some(commit) = commit else { return Ok(Outcome::Done) };
    // The branch of a failed or cancelled Task has unvalidated content.
    if let Some(candidate) = workspace.checkout.find_credentials(&commit, &workspace.build_scope()?)?.first() {
        bail!("the work holds the value of {}", candidate.name);
    }
    workspace
        .get_worktree(status.branch.as_deref().unwrap_or_default())
        .push_checkpoint((name, &commit), &environment)?;
    let r#ref = name.to_owned();
    let base_commit = base.to_owned();
    Ok(Outcome::Checkpointed(Checkpoint { r#ref, commit, base_commit, attempt: status.attempt }))
}
