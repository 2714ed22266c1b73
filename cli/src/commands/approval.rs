//! `approve` without `--hash`, which must not approve something other than what the user reviewed.

use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use execbro_client::Client;
use execbro_drivers::shell::strip_control_characters;
use execbro_resources::{Approval, Review, Task};

use crate::output::print_notice;

/// Prints what awaits approval, and returns its hash. A terminal user confirms it. Without a terminal it must be
/// the only version that the Task has had.
pub(super) fn confirm_pending_approval(client: &Client, task: &Task) -> Result<String> {
    let approval =
        task.status.approval.as_ref().with_context(|| format!("{} is not waiting for approval", task.key()))?;
    print_notice(strip_control_characters(&describe_approval(client, task, approval)));
    let hash = &approval.hash;
    if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
        print_notice(format_args!("Approve {hash:.12}? [y/N]"));
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "{} is not approved", task.key());
    } else {
        ensure!(
            is_only_version(task, approval),
            "{} has had an earlier plan or commit, so --hash is required. Review this one, and run `execbro approve {} --hash {hash:.12}`",
            task.key(),
            task.name()
        );
    }
    Ok(hash.clone())
}

fn is_only_version(task: &Task, approval: &Approval) -> bool {
    let status = &task.status;
    let is_first_hash = status.progress.commit.first_approval_hash.as_ref().is_none_or(|hash| *hash == approval.hash);
    is_first_hash && status.turns.is_empty() && status.current_attempt() == 1
}

fn describe_approval(client: &Client, task: &Task, approval: &Approval) -> String {
    let status = &task.status;
    if approval.gate == Review::Plan {
        return status.plan.clone().unwrap_or_default();
    }
    let read_diff_stat = || {
        client.get_local_task(task).ok()?;
        let history =
            execbro_jobs::blocking::open_repository(status.progress.resolved_spec.as_ref()?, &client.home).ok()?;
        history.diff_commits(&["--stat=100", "--stat-count=200"], status.base_commit.as_ref()?, &approval.hash).ok()
    };
    let protected_changes = status.describe_protected_changes();
    let report = client.get_report_location(task).map_or_default(|location| format!("\nReport: {location}"));
    format!("{protected_changes}Commit {:.12}:\n{}{report}", approval.hash, read_diff_stat().unwrap_or_default())
}
