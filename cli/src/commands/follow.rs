//! Showing a Task's progress until it is complete.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_client::{Client, poll_until};
use execbro_drivers::agents::format_transcript_line;
use execbro_resources::{Event, Phase, Reason, Task};

use super::controller::ensure_running;
use super::logs::{Tail, get_transcript_format};
use crate::output::{print, print_notice};

pub fn follow_task(client: &Client, name: &str) -> Result<Task> {
    print_notice(format_args!("Following task/{name}. Ctrl-C stops watching, and the task carries on."));
    follow_with_check(client, name, || Ok(()))
}

/// Stops with the first error of `check`, which is called before each poll.
pub fn follow_with_check(client: &Client, name: &str, check: impl Fn() -> Result<()>) -> Result<Task> {
    let started_at = Instant::now();
    let mut transcript = Tail::new(client.home.transcript(name));
    let mut printed_events: Vec<Event> = Vec::new();
    let completed_task = poll_until(Duration::MAX, || {
        check()?;
        ensure_running(client)?;
        let task = client.get_task(name)?;
        let is_complete = task.is_quiescent();
        let mut events = client.store.list_events(&task.key())?;
        let latest = events.clone();
        events.retain(|event| !printed_events.contains(event));
        printed_events = latest;
        // The agent's output is printed after its start event, and before any later event.
        let (before, after) = events.split_at(
            events
                .iter()
                .position(|event| {
                    [Reason::AgentRunning.as_str(), Reason::Planning.as_str()].contains(&event.reason.as_str())
                })
                .map_or(0, |index| index + 1),
        );
        let print_event = |event: &Event| {
            print_notice(format_args!(
                "{:>5.1}s  {}",
                started_at.elapsed().as_secs_f64(),
                event.message.lines().next().unwrap_or_default()
            ))
        };
        before.iter().for_each(print_event);
        if task.status.base_commit.is_some() && client.get_local_task(&task).is_ok() {
            let redactor = std::cell::LazyCell::new(|| execbro_jobs::blocking::load_redactor(&client.home, &task));
            transcript.read_new_lines(is_complete, |line| {
                let text = format_transcript_line(
                    redactor.redact(&String::from_utf8_lossy(line)).trim_end(),
                    get_transcript_format(&task),
                )
                .unwrap_or_default();
                text.lines().for_each(|line| print_notice(format_args!("        | {line}")));
                Ok(())
            })?;
        }
        after.iter().for_each(print_event);
        Ok(is_complete.then_some(task))
    })?;
    completed_task.ok_or_else(|| anyhow::anyhow!("gave up waiting for task/{name}"))
}

/// Prints the report and the artifact locations. The exit code indicates whether `task` succeeded.
pub fn print_task_result(client: &Client, task: &Task) -> Result<ExitCode> {
    print(format_args!("\n{}", client.read_report(task)?))?;
    for screenshot in task.status.proof.iter().flat_map(|proof| &proof.screenshots) {
        print(format_args!("Screenshot: {}", screenshot.display()))?;
    }
    client.get_report_location(task).iter().try_for_each(|location| print(format_args!("Report:     {location}")))?;
    task.status.branch.iter().try_for_each(|branch| print(format_args!("Branch:     {branch}")))?;
    Ok(if task.status.phase == Phase::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
