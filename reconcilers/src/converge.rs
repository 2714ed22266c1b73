//! Converges an owner's existing runs to its desired runs.

use std::collections::BTreeMap;

use anyhow::Result;
use execbro_drivers::host;
use execbro_drivers::runs::{ProcessSpec, Run, RunState};
use execbro_drivers::trash::Trash;

use crate::{ReconcileContext, ReconcileKey};

#[derive(Debug, Clone, PartialEq, Eq, strum::IntoStaticStr)]
pub(crate) enum Step<Role> {
    Start(String, Role),
    Await(String),
    Stop(String),
    Sweep(String),
    Forget(String),
}

/// No run starts while an undesired run may still have processes. This guarantees that a Task never has two agents, and
/// that its work is saved only after they have stopped writing.
pub(crate) fn plan_steps<Role>(desired: Vec<(String, Role)>, existing: &BTreeMap<String, RunState>) -> Vec<Step<Role>> {
    let is_desired = |name: &String| desired.iter().any(|(desired, _)| desired == name);
    let mut steps: Vec<Step<Role>> = existing
        .iter()
        .filter_map(|(name, state)| match (state, is_desired(name)) {
            (RunState::Abandoned, _) => Some(Step::Sweep(name.clone())),
            (RunState::Alive, true) => Some(Step::Await(name.clone())),
            (RunState::Alive, false) => Some(Step::Stop(name.clone())),
            (RunState::Ended(_), true) => None,
            (RunState::Ended(_), false) => Some(Step::Forget(name.clone())),
        })
        .collect();
    if !steps.iter().any(|step| matches!(step, Step::Stop(_) | Step::Sweep(_))) {
        let missing = desired.into_iter().filter(|(name, _)| !existing.contains_key(name));
        steps.splice(..0, missing.map(|(name, role)| Step::Start(name, role)));
    }
    steps
}

/// Applies `steps`, and enqueues `reconcile_key` when any of the runs exits.
pub(crate) fn apply_steps<Role>(
    context: &ReconcileContext,
    (owner, reconcile_key): (&str, &ReconcileKey),
    steps: Vec<Step<Role>>,
    launch: impl Fn(&Run, Role) -> Result<ProcessSpec>,
) -> Result<()> {
    for step in steps {
        let (Step::Start(name, _) | Step::Await(name) | Step::Stop(name) | Step::Sweep(name) | Step::Forget(name)) =
            &step;
        let run = context.runs.get_run(owner, name);
        let _span = tracing::debug_span!("run", %name, %owner).entered();
        if !matches!(step, Step::Await(_)) {
            tracing::debug!(step = <&str>::from(&step), "converging");
        }
        match step {
            Step::Start(_, role) => match launch(&run, role) {
                Ok(launch) => context.runs.start(&run, &launch)?,
                Err(error) if host::is_disk_full(context.home.root()) => return Err(error),
                // Recorded as an exit, so that the owner handles the error and reports it in its status.
                Err(error) => run.record_not_started(format!("{error:#}"))?,
            },
            Step::Await(_) => {}
            Step::Stop(_) => run.stop()?,
            Step::Sweep(_) => context.runs.clean_up_abandoned(&run)?,
            Step::Forget(_) => {
                if run.scratch_directory().exists() {
                    Trash(context.home.trash()).move_to_trash(&run.scratch_directory())?;
                    context.queue.add(ReconcileKey::Housekeeping);
                }
                run.remove()?;
                continue;
            }
        }
        let queue = context.queue.clone();
        let reconcile_key = reconcile_key.clone();
        context.runs.on_exit(&run, move || queue.add(reconcile_key));
    }
    context.runs.remove_owner(owner);
    Ok(())
}

#[cfg(test)]
mod tests {
    use execbro_drivers::runs::Exit;

    use super::*;

    #[test]
    fn new_run_waits_for_old_processes_to_exit() {
        let next = |old| plan_steps(vec![("new".to_owned(), ())], &BTreeMap::from([("old".to_owned(), old)]));
        assert_eq!(next(RunState::Alive), [Step::Stop("old".into())]);
        assert_eq!(next(RunState::Abandoned), [Step::Sweep("old".into())]);
        assert_eq!(next(RunState::Ended(Exit::Lost)), [Step::Start("new".into(), ()), Step::Forget("old".into())]);
    }
}
