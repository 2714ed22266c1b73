//! A Task's pull request: publishing it with the proof, and polling it.

mod attachments;
mod body;
mod poll;
mod template;

use anyhow::Result;
use execbro_disk::failpoint;
use execbro_drivers::api::ResponseCache;
use execbro_drivers::forge::{Forge, PROOF_STATUS_NAME};
use execbro_drivers::outage::Outage;
use execbro_resources::ProofStrength;

pub(crate) use self::poll::poll_pull_requests;
pub use self::poll::{
    FailedCheck, Feedback, InspectionQuery, PullRequestObservation, PullRequestPoll, PullRequestQuery, ReviewComment,
    ThreadAnswer, compute_conflict_key,
};
use crate::workspace::TaskWorkspace;

/// Sets the proof's status on the pushed commit, and opens or updates the pull request. Returns its URL.
pub(crate) fn publish_pull_request(
    workspace: &TaskWorkspace<'_>,
    forge: &Forge,
    branches: (&str, &str),
) -> Result<String> {
    let status_notice = match set_proof_status(workspace, forge) {
        Ok(()) => None,
        Err(error) if error.is::<Outage>() => return Err(error),
        // A token may open pull requests without being allowed to set statuses.
        Err(error) => {
            println!("The status {PROOF_STATUS_NAME} was not set: {error:#}");
            Some(format!(
                "The forge refused the commit status `{PROOF_STATUS_NAME}`; the delivery's log has the cause."
            ))
        }
    };
    let render_body = || Ok(body::render_body(workspace, forge, status_notice));
    forge.open_pull_request(branches, &workspace.build_pull_request_title(), render_body)
}

/// A commit that was not proved gets no status.
fn set_proof_status(workspace: &TaskWorkspace<'_>, forge: &Forge) -> Result<()> {
    let status = &workspace.task.status;
    let strength = status.get_proof_strength();
    let proof = status.proof.as_ref().filter(|proof| Some(&proof.commit) == status.commit.as_ref());
    if let Some(proof) = proof.filter(|_| strength != ProofStrength::Unverified) {
        let api = forge.open_api(Some(ResponseCache::new(workspace.home)))?;
        api.set_proof_status(&proof.commit, &format!("{strength}: {}", strength.describe()))?;
        failpoint::record_side_effect(format_args!("forge status set"));
    }
    Ok(())
}
