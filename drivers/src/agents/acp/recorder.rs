//! Converts the protocol's updates to the records of a transcript.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, MessageId, SessionUpdate, ToolCall, ToolCallUpdate,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::stream::Record;
use super::tool_calls::TrackedCall;
use super::usage::UsageTracker;
use crate::agents::{AgentResult, DeniedOperation};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A longer message is split, which bounds the client's memory.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[derive(Default, PartialEq)]
enum TurnState {
    /// Updates replay the session's history, which the transcript has already.
    #[default]
    OpeningSession,
    /// The session id is recorded only with the first response, when the session is known to contain the prompt.
    AwaitingModel {
        session_id: Option<String>,
    },
    Responding,
    Ended,
}

#[derive(Default)]
pub(super) struct Recorder {
    pub usage: UsageTracker,
    pub has_mcp_connection: bool,
    pub denied_hosts: BTreeSet<String>,
    /// `None` if the agent is not confined.
    writable_directories: Option<Vec<PathBuf>>,
    state: TurnState,
    unwritten_records: Vec<Record>,
    last_record_at: Option<Instant>,
    /// The chunks of the current message. Only whole lines are recorded, since a split secret could not be redacted.
    message: String,
    /// The number of bytes of `message` that have been recorded.
    recorded_length: usize,
    message_id: Option<MessageId>,
    last_message: String,
    calls: BTreeMap<String, TrackedCall>,
}

impl Recorder {
    pub fn new(writable_directories: Option<Vec<PathBuf>>) -> Self {
        Self { writable_directories, ..Self::default() }
    }

    /// Starts to record updates. `session_id` is `None` if the agent cannot open the session again.
    pub fn start_turn(&mut self, session_id: Option<String>, usage: UsageTracker) {
        self.state = TurnState::AwaitingModel { session_id };
        self.usage = usage;
    }

    pub fn has_model_response(&self) -> bool {
        self.state == TurnState::Responding
    }

    fn push_record(&mut self, record: Record) {
        if self.state != TurnState::Ended {
            self.unwritten_records.push(record);
            self.last_record_at = Some(Instant::now());
        }
    }

    fn record_model_response(&mut self) {
        if let TurnState::AwaitingModel { session_id } = &mut self.state {
            let session_id = session_id.take();
            self.state = TurnState::Responding;
            self.push_record(Record::TurnStarted { session_id });
        }
    }

    pub fn apply_update(&mut self, update: SessionUpdate) {
        if self.state == TurnState::OpeningSession {
            return;
        }
        let previous_usage = self.usage.total;
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.append_chunk(chunk),
            SessionUpdate::AgentThoughtChunk(_) | SessionUpdate::Plan(_) => self.record_model_response(),
            SessionUpdate::ToolCall(call) => {
                let id = call.tool_call_id.to_string();
                let mut tracked_call = TrackedCall::new(call);
                // A permission request may have announced it.
                tracked_call.is_recorded = self.calls.get(&id).is_some_and(|it| it.is_recorded && !it.has_ended());
                self.calls.insert(id.clone(), tracked_call);
                self.record_call_progress(&id);
            }
            SessionUpdate::ToolCallUpdate(update) => drop(self.apply_call_update(update)),
            SessionUpdate::UsageUpdate(update) => self.usage.apply_update(&update),
            _ => {}
        }
        if self.usage.total != previous_usage {
            self.push_record(Record::Usage { usage: self.usage.total });
        }
        if self.last_record_at.is_none_or(|time| time.elapsed() >= HEARTBEAT_INTERVAL) {
            self.record_message_until(self.message.rfind('\n').unwrap_or_default());
            self.push_record(Record::Heartbeat);
        }
    }

    fn append_chunk(&mut self, chunk: ContentChunk) {
        if let Some(usage) = chunk.meta.as_ref().and_then(|meta| meta.get("usage")) {
            self.usage.add_request(usage);
        }
        let ContentBlock::Text(content) = chunk.content else { return };
        if content.text.is_empty() {
            return;
        }
        self.record_model_response();
        if chunk.message_id != self.message_id || self.message.len() >= MAX_MESSAGE_BYTES {
            self.flush_message();
        }
        self.message_id = chunk.message_id;
        self.message.push_str(&content.text);
    }

    fn record_message_until(&mut self, end: usize) {
        let text = self.message.get(self.recorded_length..end).unwrap_or_default().trim().to_owned();
        if !text.is_empty() {
            self.recorded_length = end;
            self.push_record(Record::Message { text });
        }
    }

    fn flush_message(&mut self) {
        self.record_message_until(self.message.len());
        self.recorded_length = 0;
        let message = std::mem::take(&mut self.message);
        if !message.trim().is_empty() {
            message.trim().clone_into(&mut self.last_message);
        }
    }

    /// Returns the operation of the updated call, unless it had ended before.
    pub fn apply_call_update(&mut self, update: ToolCallUpdate) -> Option<DeniedOperation> {
        let id = update.tool_call_id.to_string();
        match self.calls.get_mut(&id) {
            Some(call) if call.has_ended() => return None,
            Some(call) => call.apply_update(update.fields),
            None => {
                let mut call = ToolCall::new(update.tool_call_id, "").meta(update.meta);
                call.update(update.fields);
                self.calls.insert(id.clone(), TrackedCall::new(call));
            }
        }
        self.record_call_progress(&id)
    }

    /// Records the start and the end of the call `id`, if they have happened. Returns its operation.
    fn record_call_progress(&mut self, id: &str) -> Option<DeniedOperation> {
        self.record_model_response();
        self.flush_message();
        let mut call = self.calls.remove(id)?;
        let operation = call.get_operation();
        if call.has_started() && !call.is_execbro_tool && !call.is_recorded {
            call.is_recorded = true;
            self.record_call(id.to_owned(), call.get_tool_name(), call.build_input());
        }
        if call.has_ended() {
            if call.is_recorded {
                self.record_call_result(id.to_owned(), call.build_output(), call.has_failed());
            }
            if self.writable_directories.as_ref().is_some_and(|directories| call.is_denied_edit(directories)) {
                self.record_denial(operation.clone());
            }
            call.discard_payload();
        }
        self.calls.insert(id.to_owned(), call);
        Some(operation)
    }

    pub fn record_call(&mut self, id: String, tool: String, input: Value) {
        self.record_model_response();
        self.flush_message();
        self.push_record(Record::ToolCall { id, tool, input });
    }

    pub fn record_call_result(&mut self, id: String, content: Value, is_error: bool) {
        self.push_record(Record::ToolResult { id, content, is_error });
    }

    pub fn record_denial(&mut self, operation: DeniedOperation) {
        self.push_record(Record::Denial { operation });
    }

    pub fn record_denied_host(&mut self, host: String) {
        if self.denied_hosts.insert(host.clone()) {
            self.record_denial(DeniedOperation::Host(host));
        }
    }

    /// Records that the agent has completed its turn. Returns its last message.
    pub fn complete_turn(&mut self) -> String {
        self.record_model_response();
        self.flush_message();
        if !self.has_mcp_connection {
            self.push_record(Record::McpServerMissing);
        }
        self.last_message.clone()
    }

    /// Writes the last records. `result` is `None` if the agent exited during its turn.
    pub fn end_transcript(&mut self, result: Option<AgentResult>) {
        self.flush_message();
        if let Some(result) = result {
            self.push_record(Record::Result { result });
        }
        self.state = TurnState::Ended;
    }
}

#[derive(Serialize)]
struct TimestampedRecord {
    timestamp: Timestamp,
    #[serde(flatten)]
    record: Record,
}

/// The recorder of this process's stdout.
#[derive(Clone)]
pub(super) struct SharedRecorder(Arc<Mutex<Recorder>>);

impl SharedRecorder {
    pub fn new(recorder: Recorder) -> Self {
        Self(Arc::new(Mutex::new(recorder)))
    }

    /// Calls `change`, and writes the records that it adds.
    pub fn update<T>(&self, change: impl FnOnce(&mut Recorder) -> T) -> T {
        let mut recorder = self.0.lock();
        let output = change(&mut recorder);
        for record in recorder.unwritten_records.drain(..) {
            let line = serde_json::json!(TimestampedRecord { timestamp: Timestamp::now(), record });
            if let Err(error) = std::io::stdout().write_all(format!("{line}\n").as_bytes()) {
                // The supervisor tells a full disk from other failures.
                let _ = writeln!(std::io::stderr(), "cannot write the transcript: {error}");
                std::process::exit(1);
            }
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn apply_updates(recorder: &mut Recorder, updates: &[Value]) -> Vec<Record> {
        updates.iter().for_each(|update| recorder.apply_update(serde_json::from_value(update.clone()).unwrap()));
        recorder.unwritten_records.drain(..).filter(|record| *record != Record::Heartbeat).collect()
    }

    fn create_chunk(text: &str) -> Value {
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
    }

    #[test]
    fn nothing_is_recorded_before_the_first_response() {
        let mut recorder = Recorder::new(None);
        assert_eq!(apply_updates(&mut recorder, &[create_chunk("replayed")]), []);
        recorder.start_turn(Some("a".into()), UsageTracker::default());
        assert_eq!(apply_updates(&mut recorder, &[create_chunk("")]), []);
        assert_eq!(
            apply_updates(&mut recorder, &[create_chunk("new")]),
            [Record::TurnStarted { session_id: Some("a".into()) }]
        );
        assert_eq!(recorder.complete_turn(), "new");
    }

    #[test]
    fn lines_of_a_slow_message_are_recorded_as_they_arrive() {
        let mut recorder = Recorder::new(None);
        recorder.start_turn(None, UsageTracker::default());
        apply_updates(&mut recorder, &[create_chunk("First")]);
        recorder.last_record_at = None;
        assert_eq!(
            apply_updates(&mut recorder, &[create_chunk(".\nSec")]),
            [Record::Message { text: "First.".into() }]
        );
        apply_updates(&mut recorder, &[create_chunk("ond.")]);
        assert_eq!(recorder.complete_turn(), "First.\nSecond.");
        assert_eq!(recorder.unwritten_records[0], Record::Message { text: "Second.".into() });
    }

    #[test]
    fn chunks_and_call_updates_are_merged() {
        let mut recorder = Recorder::new(None);
        recorder.start_turn(None, UsageTracker::default());
        let completion =
            json!({"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed", "rawOutput": "a"});
        let updates = [
            create_chunk("Listing "),
            create_chunk("files."),
            json!({"sessionUpdate": "tool_call", "toolCallId": "1", "title": "bash", "kind": "execute", "rawInput": {}}),
            json!({"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "in_progress", "rawInput": {"command": "ls"}}),
            completion.clone(),
            completion,
        ];
        let expected = [
            Record::TurnStarted { session_id: None },
            Record::Message { text: "Listing files.".into() },
            Record::ToolCall { id: "1".into(), tool: "Bash".into(), input: json!({"command": "ls"}) },
            Record::ToolResult { id: "1".into(), content: json!("a"), is_error: false },
        ];
        assert_eq!(apply_updates(&mut recorder, &updates), expected);
    }
}
