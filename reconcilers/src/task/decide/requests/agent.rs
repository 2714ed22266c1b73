//! The Requests that a running agent sends through its tools.

use execbro_jobs::list_reply_fragments;
use execbro_resources::{
    Action, ActionError, Finish, FinishOutcome, Request, RequestDetails, RequestStatus, Task, Verdict, VerdictKind,
    Warning,
};

use super::RequestResult;
use crate::task::decide::DecisionBuilder;

/// The agent stage responds once the app is running.
pub(super) fn provision_app(decision: &mut DecisionBuilder<'_>, action: Action) -> RequestResult {
    if !decision.has_stage_run() {
        return Err(ActionError::NoRunningAgent.format_message(decision.task.name()));
    }
    let is_rebuild = action == Action::Rebuild;
    let mut app = decision.replace_app(None).unwrap_or_default();
    // A repeated request reloads the app; a request during a launch waits for that launch.
    let needs_new_launch = app.completed_launch.take().is_some() || is_rebuild;
    decision.replace_app(Some(app));
    let progress = decision.progress_mut();
    progress.device_requested = true;
    progress.generations.rebuild += u32::from(is_rebuild);
    progress.generations.launch += u32::from(needs_new_launch);
    Ok(RequestStatus::default())
}

pub(super) fn record_verdict(decision: &mut DecisionBuilder<'_>, request: &Request) -> RequestResult {
    let RequestDetails { verdict: Some(kind), text: Some(text), .. } = request.spec.details.clone() else {
        return Err("a verdict needs its kind and its text".into());
    };
    // A revised verdict keeps the timing of the first.
    let after_edits =
        decision.status.verdict.as_ref().map_or(decision.observed.has_edits, |previous| previous.after_edits);
    let declared_at = request.metadata.creation_timestamp.unwrap_or(decision.observed.now);
    decision.status.verdict = Some(Verdict { kind, text, declared_at, after_edits });
    Ok(RequestStatus::done(match kind {
        VerdictKind::Proceed if decision.status.progress.agent.is_planning => {
            "has your verdict. This turn is read-only: end it with the whole plan as your last message."
        }
        VerdictKind::Proceed => "has your plan. Go ahead.",
        VerdictKind::NeedsDecisions => {
            "has your decisions. End your turn now, with no more edits; a person will answer."
        }
    }))
}

pub(super) fn record_finish(decision: &mut DecisionBuilder<'_>, details: &RequestDetails) -> RequestResult {
    let finish = details.finish.as_ref().ok_or("spec.details.finish is missing")?;
    if decision.status.progress.agent.is_planning && finish.outcome == FinishOutcome::Done {
        return Err("this turn only plans: end it with the whole plan as your last message".into());
    }
    reject_quoted_replies(decision.task, finish)?;
    decision.progress_mut().agent.finish.record(finish);
    decision.status.remove_warning(Warning::MissingFinish);
    Ok(RequestStatus::done(match finish.outcome {
        FinishOutcome::Done => "has your summary. End your turn now; execbro then commits and checks the work.",
        FinishOutcome::Blocked => "is recorded as blocked. End your turn now; your work is saved.",
    }))
}

fn reject_quoted_replies(task: &Task, finish: &Finish) -> Result<(), String> {
    let fragments = list_reply_fragments(task);
    for (field, text) in [("commitMessage", &finish.commit_message), ("title", &finish.title)] {
        let text = text.as_deref().unwrap_or_default();
        if let Some(fragment) = fragments.iter().find(|fragment| text.contains(*fragment)) {
            return Err(format!(
                "{field} repeats {fragment:?} from a reply. Replies are private and {field} is published, so reword it."
            ));
        }
    }
    Ok(())
}
