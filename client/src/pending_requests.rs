//! Users' Requests that no controller has handled yet.

use anyhow::{Result, ensure};
use execbro_controller::{Conflict, Update};
use execbro_resources::{Event, EventType, Request, RequestSpec, Task};
use jiff::Timestamp;

use crate::Client;
use crate::requests::authorize_action;

fn is_open(request: &Request) -> bool {
    request.status.is_pending() && request.spec.action.is_user_action() && !request.is_deleting()
}

/// A Task records a Request's effect before the Request gets its own status.
fn has_consumed(task: &Task, request: &Request) -> bool {
    task.status.progress.request_statuses.contains_key(request.name())
}

impl Client {
    /// Returns the users' Requests that have no response yet, oldest first.
    pub fn list_open_requests(&self) -> Result<Vec<Request>> {
        let mut requests = self.store.list_typed::<RequestSpec>()?;
        requests.retain(is_open);
        requests.sort_by_key(|request| request.metadata.creation_timestamp);
        Ok(requests)
    }

    /// Returns the users' Requests that `task` has not acted on, oldest first.
    pub fn list_pending_requests(&self, task: &Task) -> Result<Vec<Request>> {
        let mut requests = self.list_open_requests()?;
        requests.retain(|request| {
            request.spec.task == task.name()
                && request.spec.targets_task(&task.metadata.uid)
                && !has_consumed(task, request)
        });
        Ok(requests)
    }

    /// Deletes `request`. Fails if its Task has acted on it.
    pub fn withdraw_request(&self, request: &Request) -> Result<()> {
        let action = request.spec.action;
        authorize_action(action)?;
        let task = self.get_task(&request.spec.task)?;
        let handled_message = format!("the controller has already handled the request to {action}");
        ensure!(is_open(request) && !has_consumed(&task, request), "{handled_message}");
        if self.is_fleet_client() {
            let is_unassigned = task.status.placement.host.is_none() || task.status.is_complete();
            ensure!(is_unassigned && !self.is_controller_running(), "a host may already have the request to {action}");
            return self.store.delete(&request.key(), &request.metadata.uid);
        }
        self.store.delete(&request.key(), &request.metadata.uid)?;
        // A listing waits until a running controller has observed the deletion.
        self.store.list_summaries(request.key().kind)?;
        // The event changes the Task's version, so a reconcile that read the Request earlier cannot record its effect.
        let message = format!("A user withdrew the request to {action}.");
        loop {
            let current = self.get_task(task.name())?;
            let has_left_gate = current.status.approval != task.status.approval;
            let has_new_turn = current.status.turns.len() != task.status.turns.len();
            ensure!(!has_consumed(&current, request) && !has_left_gate && !has_new_turn, "{handled_message}");
            let event = Event {
                time: Timestamp::now(),
                r#type: EventType::Normal,
                reason: "RequestWithdrawn".into(),
                message: message.clone(),
            };
            let update = Update {
                expected_version: current.metadata.resource_version,
                status: serde_json::to_value(current.status)?,
                finalizers: current.metadata.finalizers,
                events: vec![event],
            };
            match self.store.update(&task.key(), update) {
                Err(error) if error.is::<Conflict>() => {}
                result => return result,
            }
        }
    }
}
