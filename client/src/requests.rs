//! Commands that control a Task through a Request, without modifying the Task's file.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use execbro_resources::{
    Action, Finish, Request, RequestDetails, RequestPhase, RequestSpec, RequestStatus, Spec, Task, VerdictKind,
};
use uuid::Uuid;

use crate::{Client, poll_until};

/// How long an agent waits while no controller is running.
const PROVISION_CONTROLLER_TIMEOUT: Duration = Duration::from_mins(15);

/// A Request that has been written, and will be served whether or not anyone waits for it.
pub struct RequestHandle(String);

impl RequestHandle {
    /// Names a Request. The name is random, or with `idempotency_key` the same for every call.
    pub fn for_action(task: &Task, action: Action, idempotency_key: Option<&str>) -> Self {
        let derive_id = |key| Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{} {key}", task.metadata.uid).as_bytes());
        Self(format!("{action}-{}", idempotency_key.map_or_else(Uuid::new_v4, derive_id).simple()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

impl From<&Request> for RequestHandle {
    fn from(request: &Request) -> Self {
        Self(request.name().to_owned())
    }
}

/// Whether a Task's agent started this process.
pub fn is_inside_task() -> bool {
    std::env::var_os("EXECBRO_TASK").is_some_and(|task| !task.is_empty())
}

/// An agent must not approve its own gates or deliver its own work.
pub(crate) fn authorize_action(action: Action) -> Result<()> {
    ensure!(!(is_inside_task() && action.requires_user()), "only a person can {action}, and this is inside a Task");
    Ok(())
}

impl Client {
    pub fn send_request(&self, task: &Task, action: Action) -> Result<RequestHandle> {
        self.send_request_with_details(task, action, RequestDetails::default())
    }

    pub fn send_request_with_details(
        &self,
        task: &Task,
        action: Action,
        details: RequestDetails,
    ) -> Result<RequestHandle> {
        self.create_request(RequestHandle::for_action(task, action, None), task, action, details)
    }

    /// Writes the Request, unless one with the name of `handle` exists.
    pub fn create_request(
        &self,
        handle: RequestHandle,
        task: &Task,
        action: Action,
        details: RequestDetails,
    ) -> Result<RequestHandle> {
        authorize_action(action)?;
        let spec = RequestSpec {
            task: task.name().to_owned(),
            task_uid: task.metadata.uid.clone(),
            // A user's request may follow a `retry` that is still pending, so it applies to the attempt of that time.
            attempt: if action.is_user_action() { 0 } else { task.status.current_attempt() },
            action,
            details,
            awaited: self.is_controller_running(),
        };
        spec.validate().map_err(|cause| anyhow!(cause))?;
        self.create(handle.name(), &spec).map(|_| handle)
    }

    /// `hash` is the `status.approval.hash` that the user was shown.
    pub fn approve_task(&self, task: &Task, hash: &str) -> Result<RequestHandle> {
        self.send_request_with_details(
            task,
            Action::Approve,
            RequestDetails { hash: Some(hash.to_owned()), ..RequestDetails::default() },
        )
    }

    pub fn reject_task(&self, task: &Task, hash: &str, reason: &str) -> Result<RequestHandle> {
        self.send_request_with_details(
            task,
            Action::Reject,
            RequestDetails { hash: Some(hash.to_owned()), text: Some(reason.to_owned()), ..RequestDetails::default() },
        )
    }

    pub fn send_reply(&self, task: &Task, text: &str) -> Result<RequestHandle> {
        self.send_request_with_details(
            task,
            Action::Reply,
            RequestDetails { text: Some(text.to_owned()), ..RequestDetails::default() },
        )
    }

    /// Returns the message for the agent.
    pub fn declare_verdict(&self, task: &str, kind: VerdictKind, text: &str) -> Result<String> {
        let task = self.get_task(task)?;
        let details = RequestDetails { verdict: Some(kind), text: Some(text.to_owned()), ..RequestDetails::default() };
        let response =
            self.wait_for_response(&self.send_request_with_details(&task, Action::Verdict, details)?, Duration::ZERO)?;
        Ok(format!(
            "{} {}",
            task.key(),
            response.map_or_else(
                || "will have your verdict once its controller is back.".to_owned(),
                |response| response.message
            )
        ))
    }

    /// Returns what to tell the agent.
    pub fn finish_turn(&self, task_name: &str, finish: Finish) -> Result<String> {
        let task = self.get_task(task_name)?;
        let details = RequestDetails { finish: Some(finish.repair_if_blocked()), ..RequestDetails::default() };
        let response =
            self.wait_for_response(&self.send_request_with_details(&task, Action::Finish, details)?, Duration::ZERO)?;
        let pending_message = || "will have your outcome once its controller is back. End your turn now.".to_owned();
        Ok(format!("{} {}", task.key(), response.map_or_else(pending_message, |response| response.message)))
    }

    /// Waits for the response; a rejection is an error. Returns `None` once no controller has run for
    /// `controller_timeout`.
    pub fn wait_for_response(
        &self,
        request_handle: &RequestHandle,
        controller_timeout: Duration,
    ) -> Result<Option<RequestStatus>> {
        let mut controller_last_seen_at = Instant::now();
        let response = poll_until(Duration::MAX, || {
            let response =
                self.store.find::<RequestSpec>(&request_handle.0)?.context("the request was deleted")?.status;
            if !response.is_pending() {
                return Ok(Some(Some(response)));
            }
            if self.is_controller_running() {
                controller_last_seen_at = Instant::now();
                return Ok(None);
            }
            Ok((controller_last_seen_at.elapsed() >= controller_timeout).then_some(None))
        });
        let Some(response) = response?.flatten() else { return Ok(None) };
        ensure!(response.phase == RequestPhase::Done, "{}", response.message);
        Ok(Some(response))
    }

    /// Gets the Task its devices with the app running on them, or reloads the app.
    /// With `rebuild`, the native app is built anew even if it is cached.
    pub fn provision_devices(&self, task: &str, rebuild: bool) -> Result<RequestStatus> {
        let request_handle =
            self.send_request(&self.get_task(task)?, if rebuild { Action::Rebuild } else { Action::Provision })?;
        self.wait_for_response(&request_handle, PROVISION_CONTROLLER_TIMEOUT)?
            .context("no controller is running, so there is no device; finish without one, and say so")
    }
}
