//! Writes a Task's journal. It only annotates the output, so a failure to write it does not fail the reconcile.

use std::io::Write;
use std::path::Path;

use execbro_bridge::remote::call_log;
use execbro_disk::Home;
use execbro_resources::{AgentStart, ConditionType, JOURNAL_FILE, JournalRecord, Phase, Stage, Task, TaskStatus};

fn append_record(home: &Home, task: &Task, record: &JournalRecord) {
    let path = home.report(task.name()).join(JOURNAL_FILE);
    let line = format!("{}\n", serde_json::json!(record));
    let file = fs_err::OpenOptions::new().create(true).append(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
        tracing::warn!("{}: {error}", task.key());
    }
}

pub(super) fn record_agent_start(home: &Home, task: &Task) {
    let get_size = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
    let start = AgentStart {
        transcript_size: get_size(&home.transcript(task.name())),
        call_log_size: get_size(&call_log::get_path(home, task.name())),
        reply_count: task.status.turns.len(),
        fix_round_count: task.status.progress.turn_retries.fix_round_count,
        feedback: task.status.progress.agent.feedback.clone(),
    };
    append_record(home, task, &JournalRecord::AgentStarted(start));
}

pub(super) fn record_recording_start(home: &Home, task: &Task, video: &Path) {
    let file_stem = video.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let commit = task.status.commit.clone().filter(|_| task.status.progress.stage() == Stage::Proof);
    append_record(home, task, &JournalRecord::RecordingStarted { file_stem, commit });
}

/// Records the result if `next_status` ends the proof of `task`. An interrupted proof has none.
pub(super) fn record_proof_end(home: &Home, task: &Task, next_status: &TaskStatus) {
    let progress = &task.status.progress;
    let next_progress = &next_status.progress;
    if progress.stage() != Stage::Proof || next_progress.stage() == Stage::Proof {
        return;
    }
    let passed = next_status.conditions.is_true(ConditionType::Verified);
    let has_failed = next_progress.turn_retries.fix_round_count > progress.turn_retries.fix_round_count
        || next_progress.terminal_status().is_some_and(|terminal_status| terminal_status.phase == Phase::Failed);
    if passed || has_failed {
        append_record(home, task, &JournalRecord::ProofEnded { passed });
    }
}
