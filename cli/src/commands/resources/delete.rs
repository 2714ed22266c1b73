use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use execbro_client::{Client, SelectionResult, WaitCondition};
use execbro_resources::{Key, Spec, TaskSpec};

use super::targets::{DryRun, Targets};
use crate::commands::warn_if_controller_is_down;
use crate::output::{print, print_notice, report_errors};

#[derive(Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    targets: Targets,
    /// Delete every resource of the type
    #[arg(long)]
    all: bool,
    /// Wait until they are gone
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    wait: bool,
    /// Give up waiting after this long
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// A name that nothing has is no error
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

pub fn run_delete(client: &Client, arguments: &DeleteArgs) -> Result<ExitCode> {
    let query = arguments.targets.build_query()?;
    let dry_run = &arguments.dry_run;
    ensure!(query.is_specific() || arguments.all, "name what to delete, or pass -l or --all");
    let SelectionResult { items, missing: mut errors } = client.select_summaries(&query)?;
    if items.is_empty() && errors.is_empty() {
        print("No resources found")?;
    }
    errors.retain(|_| !arguments.ignore_not_found);
    let has_worktree = |key: &Key| key.kind == TaskSpec::KIND && client.home.worktree(&key.name).exists();
    let had_worktrees: Vec<bool> = items.iter().map(|(key, _)| has_worktree(key)).collect();
    let mut deleted = Vec::new();
    for ((outcome, (key, summary)), had_worktree) in
        client.delete(&items, dry_run.is_enabled()).into_iter().zip(items).zip(had_worktrees)
    {
        match outcome {
            Ok(_) => deleted.push((key, summary.uid, had_worktree)),
            Err(error) => errors.push(error),
        }
    }
    for (key, ..) in &deleted {
        // A closed stdout must not skip the wait.
        let _ = print(format_args!("{}.execbro.dev {:?} deleted{}", key.kind.singular, key.name, dry_run.suffix()));
    }
    let exit_code = report_errors(errors);
    let started_at = Instant::now();
    for (key, uid, had_worktree) in deleted.iter().filter(|_| arguments.wait && !dry_run.is_enabled()) {
        while client.wait_for_condition(key, uid, &WaitCondition::Deleted, Duration::from_millis(200)).is_err() {
            let timed_out =
                arguments.timeout.is_some_and(|timeout| !timeout.is_zero() && started_at.elapsed() > timeout);
            ensure!(!timed_out, "timed out waiting for the condition on {}/{}", key.kind.plural, key.name);
            if !warn_if_controller_is_down(client) {
                return Ok(exit_code);
            }
        }
        if has_worktree(key) {
            let worktree = client.home.worktree(&key.name);
            print_notice(format_args!(
                "warning: {} holds work that could not be saved in git, so it stays",
                worktree.display()
            ));
        } else if *had_worktree {
            print_notice(format_args!("{} says where its work is", client.home.task_report(&key.name).display()));
        }
    }
    Ok(exit_code)
}
