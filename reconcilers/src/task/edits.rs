//! Finding out whether an agent edited files before its verdict or during its planning turn. That runs git, so it is a
//! job, and the Task's next decision waits for its result.

use anyhow::Result;
use execbro_drivers::runs::RunState;
use execbro_jobs::{Job, Outcome};
use execbro_resources::{Action, Task};

use super::observe::Observed;
use super::run_name::{RunKind, RunName};
use crate::converge::{self, Step};
use crate::{ReconcileContext, ReconcileKey};

/// Sets `observed.has_edits`, or returns `false` while the job runs. No decision wants the run, so the next removes it.
pub(super) fn resolve_edits(task: &Task, observed: &mut Observed, context: &ReconcileContext) -> Result<bool> {
    let is_stopping = task.is_deleting() || observed.requests.iter().any(|it| it.spec.action == Action::Cancel);
    let Some(cutoff) = observed.edit_cutoff.filter(|_| !is_stopping) else { return Ok(true) };
    let run_name = RunName::new(&task.status, RunKind::FindEdits).as_str().to_owned();
    let step = match observed.runs.get(&run_name) {
        Some(RunState::Ended(_)) => {
            observed.has_edits = observed.ended_runs[&run_name].outcome == Some(Outcome::FoundEdits(true));
            return Ok(true);
        }
        Some(RunState::Alive) => Step::Await(run_name),
        Some(RunState::Abandoned) => Step::Sweep(run_name),
        None => Step::Start(run_name, ()),
    };
    converge::apply_steps(context, (&task.metadata.uid, &ReconcileKey::Object(task.key())), vec![step], |run, ()| {
        Job::FindEdits(Box::new(task.clone()), cutoff).into_process_spec(context, run, run.file_path("log"))
    })?;
    Ok(false)
}
