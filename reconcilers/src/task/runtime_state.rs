//! Timers and read offsets. Losing them only delays timeouts. The timers use the monotonic clock, which neither jumps
//! nor advances while the machine sleeps.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_disk::Lock;
use execbro_drivers::agents::{Cli, TranscriptParser, TranscriptSummary};
use execbro_drivers::runs::Run;
use execbro_resources::Task;
use parking_lot::Mutex;

use super::startup_failures::{AgentHealth, StartupFailures};
use crate::{ReconcileContext, ReconcileKey};

#[derive(Default)]
pub(crate) struct TaskRuntimeStates {
    by_task: Mutex<HashMap<String, TaskRuntimeState>>,
    startup_failures: Arc<StartupFailures>,
}

impl TaskRuntimeStates {
    pub(super) fn take(&self, uid: &str) -> TaskRuntimeState {
        self.by_task.lock().remove(uid).unwrap_or_else(|| TaskRuntimeState {
            recorded_until: Instant::now(),
            waiting_since: None,
            transcript_reader: None,
            detach_watcher: None,
            startup_failures: self.startup_failures.clone(),
        })
    }

    pub(super) fn insert(&self, uid: String, runtime_state: TaskRuntimeState) {
        self.by_task.lock().insert(uid, runtime_state);
    }
}

pub(super) struct TaskRuntimeState {
    /// Shared by all Tasks.
    pub startup_failures: Arc<StartupFailures>,
    recorded_until: Instant,
    waiting_since: Option<Instant>,
    transcript_reader: Option<TranscriptReader>,
    detach_watcher: Option<JoinHandle<()>>,
}

struct TranscriptReader {
    run: String,
    /// `None` for a `command` agent, whose output has no events.
    parser: Option<TranscriptParser>,
    log_bytes: u64,
    last_output_at: Instant,
}

/// The output state of the agent's current run.
#[derive(Debug, Clone, Default)]
pub(super) struct AgentOutputState {
    pub summary: TranscriptSummary,
    /// More of the transcript is waiting to be read.
    pub has_unread_output: bool,
    pub idle_duration: Duration,
    /// The model's first answer in this run is among the lines that were just read.
    pub has_first_answer: bool,
    /// Only for an agent CLI that has failed for an unknown cause before the model answered.
    pub health: Option<AgentHealth>,
}

impl TaskRuntimeState {
    pub fn get_unrecorded_time(&self) -> Duration {
        self.recorded_until.elapsed()
    }

    pub fn record_elapsed(&mut self, time: Duration) {
        self.recorded_until += time;
    }

    /// How long `waiting` has been true.
    pub fn track_wait_duration(&mut self, waiting: bool) -> Duration {
        self.waiting_since = waiting.then(|| self.waiting_since.unwrap_or_else(Instant::now));
        self.waiting_since.map_or_default(|since| since.elapsed())
    }

    /// Time during which `is_waiting_on_controller` is true does not count towards `idle_duration`.
    pub fn read_agent_output(
        &mut self,
        run: &Run,
        log: &Path,
        cli: Option<Cli>,
        is_waiting_on_controller: bool,
    ) -> Result<AgentOutputState> {
        let Some(offset) = run.read_stdout_offset() else { return Ok(AgentOutputState::default()) };
        let create_reader = || TranscriptReader {
            run: run.name(),
            parser: cli.map(|cli| TranscriptParser::new(cli, offset)),
            log_bytes: 0,
            last_output_at: Instant::now(),
        };
        let reader =
            self.transcript_reader.take().filter(|reader| reader.run == run.name()).unwrap_or_else(create_reader);
        let reader = self.transcript_reader.insert(reader);
        let log_bytes = log.metadata().map_or(0, |file| file.len());
        if is_waiting_on_controller || log_bytes != reader.log_bytes {
            reader.log_bytes = log_bytes;
            reader.last_output_at = Instant::now();
        }
        let idle_duration = reader.last_output_at.elapsed();
        let Some(parser) = &mut reader.parser else {
            return Ok(AgentOutputState { idle_duration, ..AgentOutputState::default() });
        };
        let had_answer = parser.summary().has_model_response;
        let has_unread_output = !parser.read_new_events(log)?;
        Ok(AgentOutputState {
            summary: parser.summary().clone(),
            has_unread_output,
            idle_duration,
            has_first_answer: parser.summary().has_model_response && !had_answer,
            health: None,
        })
    }

    /// Enqueues `task` when the attached user detaches.
    pub fn watch_for_detach(&mut self, task: &Task, context: &ReconcileContext) {
        if self.detach_watcher.as_ref().is_none_or(JoinHandle::is_finished) {
            let lock = context.home.attach_lock(&task.metadata.uid);
            let queue = context.queue.clone();
            let reconcile_key = ReconcileKey::Object(task.key());
            self.detach_watcher = Some(std::thread::spawn(move || {
                let _ = Lock::wait_until_released(&lock);
                queue.add(reconcile_key);
            }));
        }
    }
}
