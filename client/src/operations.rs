//! Waiting for an Operation, and ending one.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_resources::{Key, Operation, OperationSpec, WaitOutcome, WaitTarget};
use serde_json::json;

use crate::{Client, Patch, poll_until};

pub struct WaitResult {
    pub outcome: WaitOutcome,
    pub cause: String,
    pub operation: Operation,
}

impl Client {
    pub fn get_operation(&self, name: &str) -> Result<Operation> {
        Ok(self.require_object(&Key::of::<OperationSpec>(name))?.into_typed()?)
    }

    /// Returns when `target` is reached, on a fatal diagnostic, when the process exits, or after `timeout`.
    pub fn await_operation(&self, name: &str, target: &WaitTarget, timeout: Duration) -> Result<WaitResult> {
        let mut operation = self.get_operation(name)?;
        let key = operation.key();
        let criteria = operation.completion_criteria();
        match target {
            WaitTarget::Milestone(name) => criteria.find_milestone_index(name).map(drop).with_context(|| {
                format!("{key} has no milestone {name:?}; it has {}", criteria.expected_milestones.join(", "))
            })?,
            WaitTarget::Completion => {
                ensure!(criteria.completion.is_some(), "{key} is never complete; wait for its exit")
            }
            WaitTarget::Exit => {}
        }
        let wait_outcome = poll_until(timeout, || {
            operation = self.get_operation(name)?;
            Ok(operation.get_wait_outcome(target))
        })?;
        let (outcome, cause) = wait_outcome.unwrap_or_else(|| {
            let last = operation.status.milestones.last().map(|last| format!("It has reached {}.", last.name));
            (WaitOutcome::Timeout, last.unwrap_or_else(|| format!("It has not begun. {}", operation.status.message)))
        });
        Ok(WaitResult { outcome, cause: cause.trim_end_matches([' ', ':']).to_owned(), operation })
    }

    /// Requests termination of the processes of `operation`.
    pub fn cancel_operation(&self, operation: &Operation) -> Result<()> {
        let key = operation.key();
        ensure!(operation.spec.planned.is_some(), "{key} is a build for Tasks; cancel those instead");
        if !operation.status.phase.has_ended() {
            self.patch(&key, &Patch::Merge(json!({"spec": {"cancel": true}})), false)?;
        }
        Ok(())
    }
}
