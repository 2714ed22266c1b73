//! What a ticket's comment says about its Task. A Task's messages can quote logs and local paths, so none is used.

use execbro_jobs::TicketReport;
use execbro_resources::{Digest, Phase, PullRequestState, Reason, Resolution, Task, TaskStatus, TicketStatus};

const ANSWER_HINT: &str = "A comment here from someone with write access continues the Task.";

/// Returns the agent's decisions, or its obstacle, if the Task has ended to wait for an answer.
fn find_question(status: &TaskStatus) -> Option<&str> {
    match status.reason {
        _ if !status.is_complete() || status.get_pull_request_state() != PullRequestState::Open => None,
        Reason::NeedsDecisions => status.verdict.as_ref().map(|verdict| verdict.text.as_str()),
        Reason::Blocked => status.agent_summary.as_deref(),
        _ => None,
    }
}

fn describe_result(status: &TaskStatus) -> String {
    let commit = format!("{:.10}", status.commit.as_deref().unwrap_or_default());
    let verdict = status.get_proof_strength().describe();
    match status.delivery_reason() {
        _ if status.resolution != Some(Resolution::Changed) => "finished without changing anything.".to_owned(),
        Some("Landed") => format!("has landed commit {commit} on the base branch, {verdict}."),
        Some("Branch") | None => format!("has finished commit {commit}, {verdict}. It is on a local branch."),
        Some(_) => format!("has pushed commit {commit}, {verdict}."),
    }
}

fn describe_task(ticket: &TicketStatus, status: &TaskStatus) -> String {
    let state = status.get_pull_request_state();
    let predicate = match status.phase {
        _ if state == PullRequestState::Merged && status.is_complete() => "is done.".to_owned(),
        _ if state == PullRequestState::Closed && status.is_complete() => "has ended.".to_owned(),
        _ if ticket.progress.is_withdrawn => {
            "was cancelled before it started, because this ticket was closed or is no longer selected.".to_owned()
        }
        Phase::Queued if status.started_at.is_none() => "is queued.".to_owned(),
        Phase::AwaitingApproval => "waits for its owner's approval.".to_owned(),
        _ if !status.is_complete() => "is in progress.".to_owned(),
        _ if status.reason == Reason::NeedsDecisions => format!("needs decisions. {ANSWER_HINT}"),
        _ if status.reason == Reason::Blocked => format!("is blocked. {ANSWER_HINT}"),
        Phase::Succeeded => describe_result(status),
        Phase::Cancelled => "was cancelled.".to_owned(),
        _ => format!("failed with the reason {}. Its report has the details.", status.reason),
    };
    let link = status.delivery_url.as_ref().map_or_default(|url| match state {
        PullRequestState::Open => format!("\n\nSee {url}"),
        PullRequestState::Merged => format!("\n\nIts pull request was merged: {url}"),
        PullRequestState::Closed => format!("\n\nIts pull request was closed without a merge: {url}"),
    });
    format!("{predicate}{link}")
}

/// `task` is `None` if it was deleted.
pub(super) fn build_report(ticket: &TicketStatus, task: Option<&Task>) -> TicketReport {
    let description = task.map_or_else(|| "was deleted.".to_owned(), |task| describe_task(ticket, &task.status));
    let text = format!("execbro's Task {} {description}", ticket.task);
    let question = task.and_then(|task| Some((find_question(&task.status)?.to_owned(), Box::new(task.clone()))));
    let question_id = question.as_ref().map(|(text, task)| (text, task.status.ended_at));
    let digest = format!("{:.12}", Digest::from_content(&(&text, question_id)));
    TicketReport { text, question, is_task_deleted: task.is_none(), digest }
}
