use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use execbro_client::Client;
use execbro_disk::{Lock, expand_tilde};
use execbro_jobs::blocking::build_agent_context;
use execbro_jobs::get_agent_cli;
use execbro_jobs::stale_locks;
use execbro_resources::{Action, Task};

use super::controller::ensure_running;
use crate::output::print_notice;

/// The Task pauses, with its worktree in place, for as long as the attach lock is held.
pub fn attach_session(client: &Client, name: &str) -> Result<()> {
    let task = client.get_task(name)?;
    let host = task.status.placement.host.as_deref().unwrap_or("its host");
    ensure!(!client.is_fleet_client(), "its session is on {host}; attach there, without --kubeconfig");
    let agent = task
        .status
        .progress
        .resolved_spec
        .as_ref()
        .map_or(&task.spec, |resolved_spec| &resolved_spec.task)
        .agent()
        .agent_type();
    ensure!(
        get_agent_cli(agent).is_none_or(|cli| cli.driver().is_attachable()),
        "an `{agent}` agent has no interactive session; send it a message with `execbro reply`"
    );
    let lock_path = client.home.attach_lock(&task.metadata.uid);
    ensure!(!Lock::is_held(&lock_path)?, "someone is already attached to {}", task.key());
    let lock = Lock::acquire_for_child(&lock_path)?;
    let request_handle = client.send_request(&task, Action::Attach)?;
    print_notice(format_args!("Getting the worktree of {} ready.", task.key()));
    super::task_actions::wait_for_response(client, &request_handle)?;

    let task = client.get_task(name)?;
    isolate_worktree(client, &task)?;
    let (context, _) = build_agent_context(&task, &client.home)?;
    let cli = get_agent_cli(task.status.progress.requirements.agent).context("a command agent has no session")?;
    let mut session = cli
        .driver()
        .build_interactive_command(&context, task.status.session_id.as_deref().context("the Task has no session")?)?;
    // The session inherits the lock, so that the worktree stays even if this process is killed;
    // and Ctrl-C is for the session alone.
    rustix::io::fcntl_setfd(&lock, rustix::io::FdFlags::empty())?;
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::new(AtomicBool::default()))?;
    let exit_status = session.status().with_context(|| format!("cannot run {}", cli.driver().program()));
    lock.unlock()?;
    ensure_running(client)?;
    let next_step =
        if task.status.phase.has_ended() { "Your changes go onto its branch." } else { "Its agent carries on." };
    print_notice(format_args!("Left {}. {next_step}", task.key()));
    ensure!(exit_status?.success(), "the session ended with an error");
    Ok(())
}

/// As before an agent's run, so that the session's installs do not write to the user's git directory.
fn isolate_worktree(client: &Client, task: &Task) -> Result<()> {
    let status = &task.status;
    let Some(resolved_spec) = status.progress.resolved_spec.as_ref().filter(|resolved_spec| !resolved_spec.in_place)
    else {
        return Ok(());
    };
    let worktree = status.worktree.as_deref().context("the Task has no worktree")?;
    let branch = status.branch.as_deref().context("the Task has no branch")?;
    stale_locks::main(&client.home, &expand_tilde(&resolved_spec.repo.path), worktree, branch)
}
