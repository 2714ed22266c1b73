//! Builds the agents' prompts.

use std::collections::BTreeSet;

use anyhow::Result;
use execbro_disk::Home;
use execbro_resources::{Reason, ResolvedSpec, Task, TaskStatus, Turn};

use crate::templates::{self, PREAMBLE, SUFFIX_MULTI, SUFFIX_SINGLE, SYSTEM};
use crate::tickets::describe_ticket_images;

const INTERRUPTED_PROMPT: &str = "\
You were interrupted, through no fault of yours. Your edits are still in the worktree. See where \
you were and finish the task. If you need the app, call `provision` again.";

const PLAN_ONLY_PROMPT: &str = "\
This turn is read-only: change nothing. Your last message must be your whole plan, which takes the \
place of the `proceed` verdict and of `finish` in this turn. A person reads it, and you carry it out only \
once they have approved it.";

/// Not in a template, so that a customized system prompt has it too.
const FINISH_INSTRUCTIONS: &str = "\
End your work by calling the execbro tool `finish`: with `done` if the whole task is complete, and \
otherwise with `blocked` and the obstacle, of which one is enough. Its summary goes into the pull \
request and replaces any earlier one, so describe the whole change, what you tested and what you \
assumed, under the headings of the repository's pull request template if it has one. \
Give it a commit message in the repository's convention, and a title. All three are published: \
leave out credentials, local paths, denied commands and the text of the user's replies.";

pub const FINISH_REMINDER: &str = "\
You ended without calling the execbro tool `finish`. Call it now, with `done` if the whole task is \
complete, and otherwise with `blocked` and the obstacle.";

/// The whole instructions of a Task that verifies an existing commit.
fn format_verification_prompt(status: &TaskStatus, spec: &ResolvedSpec, commit: &str) -> String {
    format!(
        "This is an execbro task. Someone else has changed this app, and you verify that change. You cannot edit files, \
         and do not need to call `verdict`.\n\n\
         Read the change with `git log {base}..{commit}` and `git diff {base} {commit}`. Start the app with the execbro tool \
         `provision`, and look at what the change affects. With `submit_flow`, submit flows that assert what the change is \
         meant to do, and that would fail without it. If the app does not do what the change intends, leave that failing \
         flow submitted. The app talks to its real backend, so do not order, pay, send or delete anything. Then call \
         `finish` with `done` and your findings.\n\n{}",
        spec.task.prompt().trim(),
        base = status.base_commit.as_deref().unwrap_or_default(),
    )
}

/// `allowed_hosts` is `None` for an agent that is not confined.
pub(super) fn build_system_prompt(home: &Home, allowed_hosts: Option<&BTreeSet<String>>) -> Result<String> {
    let sandbox = allowed_hosts.map(|hosts| {
        format!(
            "Your commands run in a sandbox. They can write only to the worktree, temporary directories and package \
             caches, and reach only these hosts: {}. Credential files are unreadable. Do not work around a \
             denial: execbro reports it to the user, and if the task needs it, you are blocked. Watchman does not \
             work there, so run `jest --no-watchman`.",
            Vec::from_iter(hosts.iter().map(String::as_str)).join(", ")
        )
    });
    Ok(join_paragraphs(
        [SYSTEM.load_text(home)?.trim().to_owned(), FINISH_INSTRUCTIONS.to_owned()].into_iter().chain(sandbox),
    ))
}

pub fn format_approval_prompt(plan: &str) -> String {
    format!("Your plan is approved, and you can edit now. Carry it out:\n\n{plan}")
}

pub fn format_fix_prompt(error_message: &str) -> String {
    format!(
        "Your work is not accepted yet.\n\n{error_message}\n\nFix the cause, without weakening any check, and call `finish` \
         again with a summary of the whole change. If the cause is outside the task, finish as `blocked`."
    )
}

pub fn format_conflict_prompt(merge_description: &str, files: &[String]) -> String {
    format!(
        "Your branch is being merged with {merge_description}, and they conflict in {}. Edit those files so that both \
         sides' intent is kept and no conflict marker is left. Run no git command; execbro ends the merge.",
        files.join(", ")
    )
}

fn format_replies<'a>(turns: impl IntoIterator<Item = &'a Turn>) -> impl Iterator<Item = String> {
    turns.into_iter().map(|turn| {
        let rejection_clause = match turn.reason {
            Reason::PlanReady => "did not approve the plan that you proposed, and ",
            Reason::WorkReady => "does not approve this work, and ",
            _ => "",
        };
        format!("The person who gave you this task {rejection_clause}says:\n\n{}", turn.reply)
    })
}

fn join_paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn build_placeholders(task: &Task, resolved_spec: &ResolvedSpec) -> Vec<(&'static str, String)> {
    let status = &task.status;
    let deferred_value = || "(given by `provision`)".to_owned();
    let allocated = status.devices.iter().map(|device| (device.platform.to_string(), device.slot.clone()));
    let requested = resolved_spec
        .task
        .devices
        .iter()
        .map(|selector| (selector.platform.to_string(), selector.device_id.clone().unwrap_or_else(deferred_value)));
    let mut devices: Vec<(String, String)> =
        if status.devices.is_empty() { requested.collect() } else { allocated.collect() };
    let describe_device = |(platform, id): &(String, String)| match *id == deferred_value() {
        true => format!("- one {platform} device"),
        false => format!("- {platform} {id}"),
    };
    let mut device_lines = Vec::from_iter(devices.iter().map(describe_device));
    if devices.is_empty() {
        devices.push((deferred_value(), deferred_value()));
        device_lines.push("- one device, of the first platform that this machine has".to_owned());
    }
    let check_instructions = match resolved_spec.repo.checks.as_slice() {
        [] => String::new(),
        checks => {
            format!("execbro will run these checks on your work; run them yourself first:\n- {}", checks.join("\n- "))
        }
    };
    let join = |parts: Vec<String>, separator| parts.join(separator);
    let mut values = vec![
        ("taskId", task.name().to_owned()),
        ("worktreePath", status.worktree.clone().unwrap_or_default().display().to_string()),
        (
            "checks",
            if resolved_spec.repo.checks.is_empty() { "none".to_owned() } else { resolved_spec.repo.checks.join("; ") },
        ),
        ("metroPort", status.metro_port.map_or_else(deferred_value, |port| port.to_string())),
        ("deviceCount", devices.len().to_string()),
        ("checkInstructions", check_instructions),
        ("devices", device_lines.join("\n")),
        ("platformList", join(devices.iter().map(|(platform, _)| platform.clone()).collect(), ", ")),
    ];
    if let [(platform, id)] = devices.as_slice() {
        values.extend([("platform", platform.clone()), ("deviceId", id.clone()), ("bundleId", deferred_value())]);
    }
    values
}

pub(super) fn build_session_prompt(
    task: &Task,
    resolved_spec: &ResolvedSpec,
    home: &Home,
    system_prompt: &str,
) -> Result<String> {
    let status = &task.status;
    let progress = &task.status.progress;
    let is_external_session = resolved_spec.task.agent().session.is_some();
    let plan_only = progress.agent.is_planning.then(|| PLAN_ONLY_PROMPT.to_owned());
    let values = build_placeholders(task, resolved_spec);
    let fill = |template: templates::Template| {
        template.load_text(home).map(|text| templates::substitute_placeholders(text.trim(), &values))
    };
    let suffix = if resolved_spec.task.devices.len() > 1 { SUFFIX_MULTI } else { SUFFIX_SINGLE };
    if progress.session.is_open && (progress.session.prompt_acknowledged || !is_external_session) {
        let new_messages = join_paragraphs(
            format_replies(status.turns.iter().skip(progress.session.acknowledged_reply_count))
                .chain(progress.agent.feedback.clone()),
        );
        // The plan turn got `PLAN_ONLY_PROMPT` in place of the suffix.
        let starts_approved_plan =
            status.plan.as_deref().is_some_and(|plan| progress.agent.feedback == Some(format_approval_prompt(plan)));
        let closing = if starts_approved_plan { Some(fill(suffix)?) } else { plan_only };
        return Ok(join_paragraphs(
            [if new_messages.is_empty() { INTERRUPTED_PROMPT.to_owned() } else { new_messages }]
                .into_iter()
                .chain(closing),
        ));
    }
    if let Some(commit) = &resolved_spec.task.verify_commit {
        return Ok(format_verification_prompt(status, resolved_spec, commit));
    }
    let preamble = [
        // This line comes first: a prompt that starts with a slash would be run as a command.
        "This is an execbro task.".to_owned(),
        // A session keeps the system prompt that it began with.
        if is_external_session { system_prompt.to_owned() } else { String::new() },
        if progress.agent.has_run {
            "An earlier session may have begun it; look at the state of the worktree first."
        } else {
            ""
        }
        .to_owned(),
        fill(PREAMBLE)?,
        format!("<task>\n{}\n</task>", resolved_spec.task.prompt().trim()),
        describe_ticket_images(home, task.name(), resolved_spec),
        describe_history(status),
    ];
    Ok(join_paragraphs(preamble.into_iter().chain([plan_only.map_or_else(|| fill(suffix), Ok)?])))
}

/// A `command` agent has no session, so every prompt includes the full history.
pub(super) fn build_command_prompt(task: &Task, resolved_spec: &ResolvedSpec, home: &Home) -> String {
    let images = describe_ticket_images(home, task.name(), resolved_spec);
    join_paragraphs([resolved_spec.task.prompt().to_owned(), images, describe_history(&task.status)])
}

/// The replies, the approved plan and the pending feedback, in order.
fn describe_history(status: &TaskStatus) -> String {
    let approved_plan =
        status.plan.as_deref().filter(|_| !status.progress.agent.is_planning).map(format_approval_prompt);
    let feedback = status.progress.agent.feedback.clone().filter(|feedback| Some(feedback) != approved_plan.as_ref());
    // Rejections of previous plans precede the approval of the current plan.
    let rejections = status.turns.iter().rposition(|turn| turn.reason == Reason::PlanReady).map_or(0, |last| last + 1);
    let (before, after) = status.turns.split_at(rejections);
    let history = format_replies(before).chain(approved_plan).chain(format_replies(after));
    join_paragraphs(history.chain(feedback))
}
