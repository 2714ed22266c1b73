//! The evidence for a review: the proof, the recordings, and what the user reviewed last.

use execbro_resources::{Event, PROOF_DETAILS_FILE, ProofDetails, Reason, Task, TaskStatus};
use schemars::JsonSchema;
use serde::Serialize;

use super::artifacts::Artifact;
use super::output::read_report_file;
use crate::Dashboard;
use crate::journal::{Journal, ProofResult};

/// A reply with another reason interrupted the work or followed a failure, so its commit may not have been read.
const REVIEWED_REASONS: [Reason; 5] =
    [Reason::WorkReady, Reason::Verified, Reason::NoVisibleChange, Reason::Launched, Reason::Unverified];

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct LastReview {
    /// The `since` of a diff that shows what has changed since the review.
    commit: String,
    /// Otherwise the user asked for changes.
    approved: bool,
}

pub fn find_last_review(status: &TaskStatus, events: &[Event]) -> Option<LastReview> {
    let last_turn = status.turns.iter().rfind(|turn| REVIEWED_REASONS.contains(&turn.reason));
    let approved_at = events.iter().rfind(|event| event.reason == "Approved").map(|event| event.time);
    let is_approval_latest = last_turn.is_none_or(|turn| approved_at.is_some_and(|time| time > turn.time));
    // After the approval of the current commit, no later round exists.
    match status.progress.commit.approved.clone().filter(|_| is_approval_latest) {
        Some(commit) => (status.commit.as_ref() != Some(&commit)).then_some(LastReview { commit, approved: true }),
        None => Some(LastReview { commit: last_turn?.commit.clone()?, approved: false }),
    }
}

/// Returns the results of the latest proof, if it is of the current commit.
pub fn read_proof_details(dashboard: &Dashboard, task: &Task) -> Option<ProofDetails> {
    let details: ProofDetails =
        serde_json::from_str(&read_report_file(dashboard, task, PROOF_DETAILS_FILE).ok()?).ok()?;
    (task.status.commit.as_ref() == Some(&details.commit)).then_some(details)
}

#[derive(Serialize, JsonSchema)]
pub struct Recording {
    /// The `path` of its artifact.
    path: String,
    /// Otherwise it shows the agent's session.
    proof: bool,
    /// For a proof.
    commit: Option<String>,
    /// Absent if the proof has not ended, or was interrupted.
    result: Option<ProofResult>,
    /// Whether `commit` is the Task's commit.
    current: bool,
}

/// The proof of the current commit is first, and the others follow newest first.
pub fn list_recordings(dashboard: &Dashboard, task: &Task, artifacts: &[Artifact]) -> Vec<Recording> {
    let journal = Journal::read(&dashboard.client.home, task);
    let is_video = |file: &&Artifact| file.path.ends_with(".mp4") && !file.path.contains('/') && file.size > 0;
    let mut videos = Vec::from_iter(artifacts.iter().filter(is_video));
    videos.sort_by_key(|video| std::cmp::Reverse(video.modified));
    let describe_video = |video: &Artifact| {
        let (commit, result) = journal.find_recorded_proof(&video.path).unzip();
        Recording {
            path: video.path.clone(),
            proof: video.path.starts_with("proof"),
            commit: commit.map(String::from),
            result: result.flatten(),
            current: commit.is_some() && commit == task.status.commit.as_deref(),
        }
    };
    let mut recordings = Vec::from_iter(videos.into_iter().map(describe_video));
    recordings.sort_by_key(|recording| !recording.current);
    recordings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn last_review_is_latest_approval_or_reply_to_finished_work() {
        let format_time = |minute: u32| format!("2027-01-01T00:{minute:02}:00Z");
        // Each case has turns as (reason, commit, minute), an approval as (commit, minute), and the expected review.
        let cases: [(&[_], _, _); 6] = [
            (&[], None, None),
            (&[("WorkReady", "a", 1), ("AgentRunning", "b", 2)], None, Some(("a", false))),
            (&[("ChecksFailed", "a", 1)], None, None),
            (&[("WorkReady", "a", 1)], Some(("b", 2)), Some(("b", true))),
            (&[("WorkReady", "b", 3)], Some(("a", 2)), Some(("b", false))),
            (&[("WorkReady", "a", 1)], Some(("current", 2)), None),
        ];
        for (turns, approval, expected) in cases {
            let turns = Vec::from_iter(turns.iter().map(|(reason, commit, minute)| {
                json!({"reason": reason, "commit": commit, "reply": "", "time": format_time(*minute)})
            }));
            let progress = json!({"approved": approval.map(|(commit, _)| commit)});
            let status = json!({"commit": "current", "turns": turns, "progress": progress});
            let events = Vec::from_iter(approval.map(|(_, minute)| {
                json!({"time": format_time(minute), "type": "Normal", "reason": "Approved", "message": ""})
            }));
            let events: Vec<Event> = serde_json::from_value(json!(events)).unwrap();
            let actual = find_last_review(&serde_json::from_value(status.clone()).unwrap(), &events);
            let expected = expected.map(|(commit, approved): (&str, _)| LastReview { commit: commit.into(), approved });
            assert_eq!(actual, expected, "{status}");
        }
    }
}
