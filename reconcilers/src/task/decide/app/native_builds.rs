//! Requests the native builds that the Task's devices need, and waits for them.

use execbro_jobs::{BuildSource, Outcome};
use execbro_resources::{AppProgress, OperationPhase, Platform, Verify};

use super::launch::{relaunch_after_crash, relaunch_after_exit};
use super::{AppState, has_metro};
use crate::task::decide::DecisionBuilder;
use crate::task::run_name::RunKind;

/// `None` once every native device's app is built. The builds are resolved again for each launch, so a change to the
/// native code gets a new build, and an outdated build is never proved.
pub(super) fn reconcile_builds(decision: &mut DecisionBuilder<'_>, app: &mut AppProgress) -> Option<AppState> {
    if decision.status.devices.iter().all(|device| device.platform == Platform::Web) {
        return None;
    }
    let run_name = decision.get_run_name(RunKind::ResolveBuilds);
    if app.completed_launch.as_deref() == Some(run_name.as_str()) {
        return Some(AppState::Unchanged);
    }
    if has_metro(decision) {
        decision.require_run(RunKind::PrewarmBundles);
    }
    decision.require_run(RunKind::ResolveBuilds);
    // `requirements.builds` is unchanged until the run ends, so a build in progress is not cancelled.
    let Some(ended_run) = decision.find_ended_run(&run_name) else { return Some(AppState::Starting) };
    let failure = match ended_run.outcome.clone() {
        Some(Outcome::BuildsResolved(sources)) => match require_operations(decision, app, sources) {
            Ok(are_all_built) => return (!are_all_built).then_some(AppState::Starting),
            Err(failure) => failure,
        },
        Some(Outcome::Rejected(error_message)) => AppState::Failed(error_message),
        Some(Outcome::PermanentFailure(cause)) => AppState::Unavailable(cause),
        _ => relaunch_after_exit(decision, app, ended_run),
    };
    decision.progress_mut().requirements.builds.clear();
    app.completed_launch = matches!(failure, AppState::Failed(_)).then(|| run_name.as_str().to_owned());
    Some(failure)
}

pub(in crate::task::decide) fn is_building(decision: &DecisionBuilder<'_>) -> bool {
    let is_running = |name| decision.observed.operations.get(name).is_some_and(|status| !status.phase.has_ended());
    decision.status.progress.requirements.builds.iter().any(is_running)
}

/// Returns whether all of the build Operations have succeeded.
fn require_operations(
    decision: &mut DecisionBuilder<'_>,
    app: &mut AppProgress,
    sources: Vec<(Platform, BuildSource)>,
) -> Result<bool, AppState> {
    decision.progress_mut().requirements.builds.clear();
    let mut are_all_built = true;
    for (_, source) in sources {
        let BuildSource::Operation(name, spec) = source else { continue };
        match decision.observed.operations.get(&name).map(|status| (status.phase, &status.message)) {
            Some((OperationPhase::Failed, error_message)) => {
                attribute_build_failure(decision, error_message).map_or(Ok(()), Err)?;
                are_all_built = false;
            }
            Some((OperationPhase::Error | OperationPhase::Cancelled, cause)) => {
                return Err(relaunch_after_crash(decision, app, cause));
            }
            Some((phase, _)) => are_all_built &= phase == OperationPhase::Succeeded,
            None => {
                are_all_built = false;
                decision.new_operations.push((name.clone(), *spec));
            }
        }
        decision.progress_mut().requirements.builds.push(name);
    }
    Ok(are_all_built)
}

/// `None` while the base commit is being built. In a proof that neither the agent nor the user asked for, a failed build
/// is the change's fault only if the base commit builds.
fn attribute_build_failure(decision: &mut DecisionBuilder<'_>, error_message: &str) -> Option<AppState> {
    if decision.status.progress.device_requested || decision.get_spec().verify == Some(Verify::Required) {
        return Some(AppState::Failed(error_message.to_owned()));
    }
    decision.require_run(RunKind::BaseBuild);
    Some(match decision.find_ended_run(&decision.get_run_name(RunKind::BaseBuild))?.outcome {
        Some(Outcome::PermanentFailure(_)) => {
            AppState::Unavailable(format!("{error_message}\nThe base commit does not build either."))
        }
        _ => AppState::Failed(error_message.to_owned()),
    })
}
