//! An Operation as a run: its state, waiting for it, ending it, and what it is evidence of.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use execbro_client::WaitResult;
use execbro_disk::read_json;
use execbro_drivers::projects::compute_source_fingerprint;
use execbro_resources::{Operation, OperationPhase, OperationSpec, WaitOutcome, WaitTarget};
use serde_json::{Value, json};

use crate::Operations;
use crate::apply::PLAN_ANNOTATION;
use crate::inspect::Workspace;
use crate::response::{CodedError, Response, Status};

/// Longer than the grace period that processes get to exit.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);

fn format_run_id(operation: &Operation) -> String {
    format!("run_{}", operation.metadata.uid)
}

fn outcome_to_status(outcome: Option<WaitOutcome>) -> Status {
    match outcome {
        Some(WaitOutcome::Completed) => Status::Verified,
        Some(WaitOutcome::Failed) => Status::Failed,
        _ => Status::Unverified,
    }
}

impl Operations {
    pub(crate) fn list_active_operations(&self) -> Result<Vec<Operation>> {
        let mut operations = self.client.store.list_typed::<OperationSpec>()?;
        operations.retain(|operation| !operation.status.phase.has_ended());
        Ok(operations)
    }

    /// Finds an Operation by run id or name. If `workspace` is set, the Operation must belong to that workspace.
    pub fn find_operation(&self, workspace: Option<&Path>, id: &str) -> Result<Operation> {
        let root = workspace.map(Workspace::resolve_root).transpose()?;
        let name = id.rsplit('/').next().unwrap_or(id);
        let is_match = |operation: &Operation| {
            (operation.name() == name || format_run_id(operation) == id)
                && operation.spec.planned.is_some()
                && root.as_ref().is_none_or(|root| *root == operation.spec.worktree)
        };
        let matching_operation = self.client.store.list_typed::<OperationSpec>()?.into_iter().find(is_match);
        let matching_operation =
            matching_operation.ok_or_else(|| CodedError("RUN_NOT_FOUND", format!("there is no run {id:?}")))?;
        // Only a controller brings its status up to date.
        if !matching_operation.status.phase.has_ended() {
            (self.start_controller)(&self.client)?;
        }
        Ok(matching_operation)
    }

    pub fn build_run_response(&self, operation: &Operation) -> Response {
        let Operation { spec, status, .. } = operation;
        let criteria = operation.completion_criteria();
        let state = match status.phase {
            OperationPhase::Succeeded => "succeeded",
            OperationPhase::Failed | OperationPhase::Error => "failed",
            OperationPhase::Cancelled => "cancelled",
            _ if spec.cancel => "cancelling",
            _ => "running",
        };
        let milestone = |entry: &execbro_resources::Milestone| json!({"name": entry.name, "at": entry.time, "evidence": entry.evidence});
        let completed_at = operation.completed_at();
        let phase = status.milestones.last().map_or("waiting", |last| &last.name);
        let duration =
            status.ended_at.map(|end| end.duration_since(status.started_at.unwrap_or(end)).as_millis() as i64);
        let result = json!({
            "exitCode": status.exit_code, "signal": status.signal, "cancellationRequested": spec.cancel, "durationMs": duration,
        });
        let output: Option<Value> = read_json(&self.client.home.operation_output(operation.name())).ok().flatten();
        let body = json!({
            "runId": format_run_id(operation),
            "operation": operation.key(),
            "planId": spec.planned.as_ref().map(|planned| &planned.plan_id),
            "state": state,
            "message": status.message,
            "pid": status.pid,
            "command": spec.planned.as_ref().map(|planned| &planned.command),
            "lifecycle": {
                "phase": phase,
                "milestones": Vec::from_iter(status.milestones.iter().map(milestone)),
                "completion": {
                    "expected": criteria.completion,
                    "completesOnExit": criteria.completes_on_exit,
                    "reached": completed_at.is_some(),
                    "at": completed_at,
                    "processOutlivesCompletion": !criteria.completes_on_exit,
                },
            },
            "diagnostics": status.diagnostics,
            "result": status.phase.has_ended().then_some(result),
            "output": output,
        });
        let headline = format!("{} is {state}, at {phase}. {}", operation.key(), status.message);
        let lines =
            [headline.trim_end().to_owned()].into_iter().chain(status.diagnostics.iter().map(ToString::to_string));
        let outcome = operation.get_wait_outcome(&WaitTarget::Completion).map(|(outcome, _)| outcome);
        Response::new("run.v2", outcome_to_status(outcome), body, Vec::from_iter(lines).join("\n"))
    }

    fn wait_for_operation(
        &self,
        operation: &Operation,
        wait_target: &WaitTarget,
        timeout: Duration,
    ) -> Result<WaitResult> {
        let started_at = Instant::now();
        loop {
            let poll_timeout = timeout.saturating_sub(started_at.elapsed()).min(Duration::from_secs(2));
            let wait_result = self.client.await_operation(operation.name(), wait_target, poll_timeout)?;
            if wait_result.outcome != WaitOutcome::Timeout || started_at.elapsed() >= timeout {
                return Ok(wait_result);
            }
            (self.start_controller)(&self.client)?;
        }
    }

    pub fn await_run(&self, operation: &Operation, target: &str, timeout: Duration) -> Result<Response> {
        let wait_target = target.parse()?;
        let criteria = operation.completion_criteria();
        let started_at = Instant::now();
        match &wait_target {
            WaitTarget::Milestone(name) => ensure!(
                criteria.find_milestone_index(name).is_some(),
                CodedError(
                    "INVALID_AWAIT_TARGET",
                    format!("await completion, exit, {}", criteria.expected_milestones.join(", "))
                )
            ),
            WaitTarget::Completion => ensure!(
                criteria.completion.is_some(),
                CodedError(
                    "NO_COMPLETION_CONTRACT",
                    "logs are never complete; read the run's status, or cancel it".into()
                )
            ),
            WaitTarget::Exit => {}
        }
        let WaitResult { outcome, cause, operation } = self.wait_for_operation(operation, &wait_target, timeout)?;
        let run = self.build_run_response(&operation).document;
        let waited_ms = started_at.elapsed().as_millis() as u64;
        let body = json!({"outcome": outcome, "target": target, "waitedMs": waited_ms, "cause": cause, "run": run});
        Ok(Response::new("await.v1", outcome_to_status(Some(outcome)), body, format!("{outcome}: {cause}")))
    }

    /// Returns once all processes of `operation` have exited.
    pub fn cancel_run(&self, operation: &Operation) -> Result<Response> {
        self.client.cancel_operation(operation)?;
        let ended = execbro_client::poll_until(CANCEL_TIMEOUT, || {
            Ok(Some(self.client.get_operation(operation.name())?).filter(|now| now.status.phase.has_ended()))
        })?;
        Ok(self.build_run_response(&ended.map_or_else(|| self.client.get_operation(operation.name()), Ok)?))
    }

    pub fn get_evidence(&self, operation: &Operation) -> Result<Response> {
        let spec = &operation.spec;
        let run = self.build_run_response(operation);
        let plan = operation.metadata.annotations.get(PLAN_ANNOTATION).zip(spec.planned.as_ref());
        let (plan, planned) = plan.context("the Operation has no plan")?;
        let plan: Value = serde_json::from_str(plan)?;
        let now = compute_source_fingerprint(&spec.worktree, &spec.app_dir, &planned.excluded_directories);
        let (freshness, reason) = match now.value == planned.source {
            _ if !now.complete => {
                ("unverified", format!("The source cannot be read whole: {}", now.diagnostics.join("; ")))
            }
            _ if plan["sourceFingerprint"]["complete"] != true => {
                ("unverified", "The plan saw only part of the source.".into())
            }
            true => ("fresh", "The source is what the plan was made for.".into()),
            false => ("stale", "The source has changed since the plan was made.".into()),
        };
        let status = if freshness == "fresh" { run.status } else { Status::Unverified };
        let text = format!("{}\nThe evidence is {freshness}. {reason}", run.text);
        let freshness = json!({"status": freshness, "currentSourceFingerprint": now, "reason": reason});
        Ok(Response::new(
            "evidence.v2",
            status,
            json!({"plan": plan, "run": run.document, "freshness": freshness}),
            text,
        ))
    }
}
