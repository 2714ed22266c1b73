use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use execbro_client::{Client, Selection, SelectionResult, WaitCondition};

use super::targets::Targets;
use crate::commands::warn_if_controller_is_down;
use crate::output::{print, report_errors};

#[derive(Args)]
pub struct WaitArgs {
    #[command(flatten)]
    targets: Targets,
    /// condition=NAME[=STATUS], jsonpath={.PATH}[=VALUE], create or delete; for an Operation also milestone=NAME, completion or exit
    #[arg(long = "for", value_name = "GOAL")]
    goal: WaitCondition,
    /// Wait for every resource of the type
    #[arg(long)]
    all: bool,
    /// How long to wait, such as 90s or 2h; 0 looks once, and a negative time means a week
    #[arg(long, default_value = "30s", value_parser = parse_timeout, allow_hyphen_values = true)]
    timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text.trim_start_matches('-'))?;
    Ok(if text.starts_with('-') { Duration::from_hours(7 * 24) } else { duration })
}

pub fn run_wait(client: &Client, arguments: &WaitArgs) -> Result<ExitCode> {
    let query = arguments.targets.build_query()?;
    let wait_condition = &arguments.goal;
    ensure!(query.is_specific() || arguments.all, "name what to wait for, or pass -l or --all");
    let (targets, mut errors) = match (wait_condition, &query.selection) {
        (WaitCondition::Created, Selection::Named(keys)) => {
            (keys.iter().map(|key| (key.clone(), String::new())).collect(), Vec::new())
        }
        _ => {
            let SelectionResult { items, missing } = client.select_summaries(&query)?;
            (Vec::from_iter(items.into_iter().map(|(key, summary)| (key, summary.uid))), missing)
        }
    };
    if matches!(wait_condition, WaitCondition::Deleted) {
        errors.clear();
    } else {
        ensure!(!targets.is_empty() || !errors.is_empty(), "no matching resources found");
    }
    if matches!(wait_condition, WaitCondition::Progress(_)) && !targets.is_empty() {
        // Only a controller brings an Operation's status up to date.
        crate::commands::controller::ensure_running(client)?;
    }
    let was_running = warn_if_controller_is_down(client);
    let started_at = Instant::now();
    for (key, uid) in targets {
        // `remaining` stays above zero unless the timeout is 0, which has a different error message.
        let remaining =
            arguments.timeout.saturating_sub(started_at.elapsed()).max(arguments.timeout.min(Duration::from_nanos(1)));
        match client.wait_for_condition(&key, &uid, wait_condition, remaining) {
            Ok(message) => drop(print(format_args!("{} {message}", key.qualified_name()))),
            Err(error) => errors.push(error),
        }
    }
    if was_running && !errors.is_empty() {
        warn_if_controller_is_down(client);
    }
    Ok(report_errors(errors))
}
