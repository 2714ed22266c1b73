//! Removing a Task's secrets from what a reconcile observes, before any of it reaches the status or an event.

use anyhow::Result;
use execbro_disk::Home;
use execbro_drivers::agents::AgentResult;
use execbro_drivers::environment::credentials::append_withheld_hint;
use execbro_drivers::runs::Exit;
use execbro_drivers::secrets::{Redactor, SecretStore};
use execbro_jobs::exec_run::{StartRecord, read_start_record};
use execbro_jobs::open_secret_store;
use execbro_resources::{RequestSpec, Stage, Task, TaskStatus};

use super::observe::Observed;
use super::run_name::RunName;
use crate::ReconcileContext;

/// Returns the redactor of `task`, from the digests that its runs have recorded. It reads no file of the user's.
fn load_recorded_redactor(home: &Home, task: &Task) -> Redactor {
    let mut redactor = Redactor::from_environment();
    open_secret_store(home, task).load_digests(&mut redactor);
    redactor
}

pub(super) fn redact_observation(observed: &mut Observed, task: &Task, context: &ReconcileContext) -> Result<()> {
    if observed.requests.is_empty() && observed.ended_runs.is_empty() && task.status.progress.stage() != Stage::Agent {
        return Ok(());
    }
    for request in &mut observed.requests {
        request.spec = redact_request(&request.spec, task, &context.home)?;
    }
    let redactor = load_recorded_redactor(&context.home, task);
    observed.agent.summary.redact_messages(&redactor);
    for (run_name, ended) in &mut observed.ended_runs {
        ended.stderr_tail = redactor.redact(&ended.stderr_tail);
        match read_start_record(&context.runs.get_run(&task.metadata.uid, run_name)) {
            Some(StartRecord::Failed { cause }) if matches!(ended.exit, Exit::Code(_)) => {
                ended.exit = Exit::NotStarted(cause);
            }
            Some(StartRecord::Started { withheld_variables }) if ended.exit != Exit::Code(0) => {
                ended.stderr_tail = append_withheld_hint(&ended.stderr_tail, &withheld_variables);
                if let Some(AgentResult::Failed(cause)) = &mut observed.agent.summary.result
                    && run_name == RunName::for_stage(&task.status).as_str()
                {
                    *cause = append_withheld_hint(cause, &withheld_variables);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns `request` without secrets. Those of a reply move to the Task's secret store, from which the agent gets them.
fn redact_request(request: &RequestSpec, task: &Task, home: &Home) -> Result<RequestSpec> {
    let redactor = load_recorded_redactor(home, task);
    let mut redacted = request.clone();
    if request.has_user_text() {
        let protect_text = |text: &String| open_secret_store(home, task).protect_reply(text, &redactor);
        redacted.details.text = request.details.text.as_ref().map(protect_text).transpose()?;
    } else if request.details.hash.is_none() {
        let mut details = serde_json::to_value(&request.details)?;
        redactor.redact_json(&mut details);
        redacted.details = serde_json::from_value(details)?;
    }
    Ok(redacted)
}

/// As [`redact_request`], but stores nothing. `task` is `None` if it no longer exists.
pub(crate) fn redact_answered_request(request: &RequestSpec, task: Option<&Task>, home: &Home) -> Result<RequestSpec> {
    if let Some(task) = task.filter(|_| !request.has_user_text()) {
        return redact_request(request, task, home);
    }
    let store = task.map_or_else(|| SecretStore::new(home, &request.task, ""), |task| open_secret_store(home, task));
    let redactor = task.map_or_else(Redactor::from_environment, |task| load_recorded_redactor(home, task));
    let mut redacted = request.clone();
    redacted.details.text = request.details.text.as_ref().map(|text| store.redact_reply(text, &redactor));
    Ok(redacted)
}

/// Redacts the replies in `status` that arrived before the prepare job had read the Task's env files.
pub(super) fn redact_early_replies(status: &mut TaskStatus, task: &Task, home: &Home) -> Result<()> {
    if task.status.progress.stage() != Stage::Prepare {
        return Ok(());
    }
    // A reply that a newer commit follows has been through an earlier prepare job.
    let latest_turns = status.turns.chunk_by_mut(|turn, next_turn| turn.commit == next_turn.commit).next_back();
    for turn in latest_turns.unwrap_or_default() {
        let redactor = load_recorded_redactor(home, task);
        turn.reply = open_secret_store(home, task).protect_reply(&turn.reply, &redactor)?;
    }
    Ok(())
}
