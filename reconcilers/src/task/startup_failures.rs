//! Detects consecutive Tasks whose agent fails before the model answers, which indicates a cause that they share.
//!
//! The state is in memory. After a restart, a Task that was paused stays paused, and one more Task can fail.

use std::collections::BTreeMap;

use execbro_drivers::agents::{AgentResult, SessionError};
use execbro_jobs::get_agent_cli;
use execbro_resources::{AgentType, Task};
use parking_lot::Mutex;

use super::observe::EndedRun;
use super::runtime_state::AgentOutputState;

/// What an agent CLI's other runs have shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum AgentHealth {
    #[default]
    Unknown,
    /// The model has answered since the last failure of another Task.
    Working,
    /// Another Task failed before the model answered, and no Task has had an answer since.
    Failing,
}

enum LastOutcome {
    Answered,
    /// The first failure of a sequence, which several reconciles may observe.
    Failed {
        uid: String,
        previous_health: AgentHealth,
    },
}

#[derive(Default)]
pub(super) struct StartupFailures(Mutex<BTreeMap<AgentType, LastOutcome>>);

impl StartupFailures {
    /// Records the state of `task`'s agent run. Returns the agent's health if the run has failed for an unknown cause
    /// before the model answered.
    pub fn record_run(&self, task: &Task, output: &AgentOutputState, ended: Option<&EndedRun>) -> Option<AgentHealth> {
        let agent = task.status.progress.requirements.agent;
        if output.has_first_answer {
            self.record_answer(agent);
        }
        let has_failed = match &output.summary.result {
            Some(result) => matches!(result, AgentResult::Failed(_)),
            None => ended.is_some_and(|ended| {
                let session_error =
                    get_agent_cli(agent).and_then(|cli| cli.driver().classify_session_error(&ended.stderr_tail));
                !ended.was_killed() && session_error != Some(SessionError::NotFound)
            }),
        };
        let is_startup_failure = has_failed && !output.has_unread_output && !output.summary.has_model_response;
        is_startup_failure.then(|| self.record_failure(agent, &task.metadata.uid))
    }

    fn record_answer(&self, agent: AgentType) {
        self.0.lock().insert(agent, LastOutcome::Answered);
    }

    /// Records that the Task `uid` failed before the model answered. Returns the health before that failure.
    fn record_failure(&self, agent: AgentType, uid: &str) -> AgentHealth {
        let mut outcomes = self.0.lock();
        let health = match outcomes.get(&agent) {
            Some(LastOutcome::Failed { uid: first_uid, previous_health }) if first_uid == uid => *previous_health,
            Some(LastOutcome::Failed { .. }) => return AgentHealth::Failing,
            Some(LastOutcome::Answered) => AgentHealth::Working,
            None => AgentHealth::Unknown,
        };
        outcomes.insert(agent, LastOutcome::Failed { uid: uid.to_owned(), previous_health: health });
        health
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_tasks_failure_with_no_answer_since_counts() {
        let failures = StartupFailures::default();
        assert_eq!(failures.record_failure(AgentType::Claude, "a"), AgentHealth::Unknown);
        assert_eq!(failures.record_failure(AgentType::Claude, "a"), AgentHealth::Unknown);
        assert_eq!(failures.record_failure(AgentType::Codex, "b"), AgentHealth::Unknown);
        assert_eq!(failures.record_failure(AgentType::Claude, "c"), AgentHealth::Failing);
        failures.record_answer(AgentType::Claude);
        assert_eq!(failures.record_failure(AgentType::Claude, "c"), AgentHealth::Working);
        assert_eq!(failures.record_failure(AgentType::Claude, "c"), AgentHealth::Working);
    }
}
