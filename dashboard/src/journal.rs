//! Reads a Task's journal, which locates replies in the transcript and links each recording to a commit.

use execbro_disk::Home;
use execbro_resources::{AgentStart, JOURNAL_FILE, JournalRecord, Task, Turn};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Entry, EntryKind};

pub struct Journal(Vec<JournalRecord>);

/// An entry that belongs in the transcript before the byte at `offset`.
pub struct Annotation {
    pub offset: u64,
    pub entry: Entry,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProofResult {
    Passed,
    Failed,
}

impl Journal {
    /// A missing file has no records, and an invalid line is skipped.
    pub fn read(home: &Home, task: &Task) -> Self {
        let text = std::fs::read_to_string(home.report(task.name()).join(JOURNAL_FILE)).unwrap_or_default();
        Self(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// Returns the replies and fix rounds in order. A reply that no run has received has the offset `u64::MAX`.
    /// With `includes_call_log`, the offsets are for the report's copy of the transcript.
    pub fn list_annotations(&self, turns: &[Turn], includes_call_log: bool) -> Vec<Annotation> {
        let create_reply = |offset, turn: &Turn| Annotation {
            offset,
            entry: Entry { kind: EntryKind::Reply, text: turn.reply.clone() },
        };
        let mut annotations = Vec::new();
        let mut previous = &AgentStart::default();
        for record in &self.0 {
            let JournalRecord::AgentStarted(start) = record else { continue };
            let offset = start.transcript_size + if includes_call_log { start.call_log_size } else { 0 };
            let new_turns = turns.get(previous.reply_count..start.reply_count).unwrap_or_default();
            annotations.extend(new_turns.iter().map(|turn| create_reply(offset, turn)));
            // A reply resets the count.
            let previous_round_count = if new_turns.is_empty() { previous.fix_round_count } else { 0 };
            if let Some(feedback) = start.feedback.clone().filter(|_| start.fix_round_count > previous_round_count) {
                annotations.push(Annotation { offset, entry: Entry { kind: EntryKind::FixRound, text: feedback } });
            }
            previous = start;
        }
        annotations.extend(turns.iter().skip(previous.reply_count).map(|turn| create_reply(u64::MAX, turn)));
        annotations
    }

    /// Returns the commit that the video `file_name` shows, and the result of its proof if that has ended.
    pub fn find_recorded_proof(&self, file_name: &str) -> Option<(&str, Option<ProofResult>)> {
        let (index, commit) = self.0.iter().enumerate().rev().find_map(|(index, record)| match record {
            JournalRecord::RecordingStarted { file_stem, commit } => {
                // A later part is named `STEM.2.mp4`.
                file_name.strip_prefix(file_stem.as_str())?.starts_with('.').then_some((index, commit.as_deref()))
            }
            _ => None,
        })?;
        let commit = commit?;
        let belongs_to_proof = |record: &&JournalRecord| match record {
            JournalRecord::AgentStarted(_) => false,
            JournalRecord::RecordingStarted { commit: other_commit, .. } => other_commit.as_deref() == Some(commit),
            JournalRecord::ProofEnded { .. } => true,
        };
        let result = self.0[index..].iter().take_while(belongs_to_proof).find_map(|record| match record {
            JournalRecord::ProofEnded { passed: true } => Some(ProofResult::Passed),
            JournalRecord::ProofEnded { passed: false } => Some(ProofResult::Failed),
            _ => None,
        });
        Some((commit, result))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_start(transcript_size: u64, reply_count: usize, fix_round_count: u32) -> JournalRecord {
        let feedback = (fix_round_count > 0).then(|| format!("fix {fix_round_count}"));
        JournalRecord::AgentStarted(AgentStart {
            transcript_size,
            call_log_size: 1,
            reply_count,
            fix_round_count,
            feedback,
        })
    }

    #[test]
    fn each_reply_and_fix_round_is_annotated_once() {
        let create_turn = |reply| {
            serde_json::from_value(json!({"reason": "WorkReady", "reply": reply, "time": "2027-01-01T00:00:00Z"}))
        };
        let turns: [Turn; 2] = ["first", "second"].map(|reply| create_turn(reply).unwrap());
        // The third run resumes the second after a crash.
        let starts = [(0, 0, 0), (10, 0, 1), (15, 0, 1), (20, 1, 0), (30, 1, 1)];
        let journal = Journal(starts.map(|(size, replies, rounds)| create_start(size, replies, rounds)).into());
        let annotations = journal.list_annotations(&turns, false);
        let actual = Vec::from_iter(annotations.iter().map(|annotation| (annotation.offset, &*annotation.entry.text)));
        assert_eq!(actual, [(10, "fix 1"), (20, "first"), (30, "fix 1"), (u64::MAX, "second")]);
        assert_eq!(journal.list_annotations(&turns, true)[0].offset, 11);
    }

    #[test]
    fn each_recording_has_its_own_commit_and_result() {
        let create_recording = |file_stem: &str, commit: Option<&str>| JournalRecord::RecordingStarted {
            file_stem: file_stem.into(),
            commit: commit.map(String::from),
        };
        let journal = Journal(vec![
            create_recording("session-web-1", None),
            create_recording("proof-web-1", Some("a")),
            create_recording("proof-ios-1", Some("a")),
            JournalRecord::ProofEnded { passed: true },
            create_recording("proof-web-2", Some("b")),
            create_start(0, 1, 0),
            create_recording("proof-web-10", Some("c")),
            JournalRecord::ProofEnded { passed: false },
        ]);
        let cases = [
            ("session-web-1.mp4", None),
            ("proof-web-1.mp4", Some(("a", Some(ProofResult::Passed)))),
            ("proof-ios-1.2.mp4", Some(("a", Some(ProofResult::Passed)))),
            ("proof-web-2.mp4", Some(("b", None))),
            ("proof-web-10.mp4", Some(("c", Some(ProofResult::Failed)))),
            ("proof-unknown-1.mp4", None),
        ];
        for (file_name, expected) in cases {
            assert_eq!(journal.find_recorded_proof(file_name), expected, "{file_name}");
        }
    }
}
