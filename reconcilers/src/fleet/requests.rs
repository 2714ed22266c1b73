//! Forwards a cluster Request to the host's copy of the Task, and copies the response back.

use anyhow::Result;
use execbro_resources::{Action, Request, RequestSpec, RequestStatus, Task};

use super::Member;
use super::copies::build_copy_manifest;

fn format_local_name(request: &Request) -> String {
    format!("fleet-{}", request.metadata.uid)
}

impl Member {
    pub(super) fn list_open_requests(&self, task: &Task) -> Vec<Request> {
        let mut requests = self.cluster.cache.lock().list_requests(task.name());
        requests.retain(|request| request.spec.targets_task(&task.metadata.uid));
        requests
    }

    /// Bypasses the cache: after a disconnection, the watch may not have delivered a cancel yet.
    pub(super) fn has_pending_request(&self, task: &Task) -> Result<bool> {
        let is_open = |request: &Request| {
            request.status.is_pending()
                && request.spec.task == task.name()
                && request.spec.targets_task(&task.metadata.uid)
        };
        Ok(self.uncached_store.list_typed::<RequestSpec>()?.iter().any(is_open))
    }

    /// Also replaces the text of `request` with that of its local copy, which has no secrets.
    pub(super) fn record_response(&self, request: &Request, response: &RequestStatus) -> Result<()> {
        let local_request = self.local.store.find::<RequestSpec>(&format_local_name(request))?;
        let details = local_request.map_or_else(|| request.spec.details.clone(), |it| it.spec.details);
        crate::request::replace_spec(request, &RequestSpec { details, ..request.spec.clone() }, &self.cluster)?;
        let Some(request) = self.cluster.store.find::<RequestSpec>(request.name())? else { return Ok(()) };
        self.cluster.store.record_status(&request, response, false, Vec::new())
    }

    /// Forwards new Requests, and returns those that have a response.
    pub(super) fn forward_requests(&self, task: &Task, copy: &Task) -> Result<Vec<(Request, RequestStatus)>> {
        let mut completed = Vec::new();
        for request in self.list_open_requests(task) {
            let name = format_local_name(&request);
            let action = request.spec.action;
            let spec = RequestSpec { task_uid: copy.metadata.uid.clone(), ..request.spec.clone() };
            let response = match (
                self.local.store.find::<RequestSpec>(&name)?,
                build_copy_manifest(&name, &spec, &request.metadata),
            ) {
                _ if matches!(
                    action,
                    Action::Provision | Action::Rebuild | Action::Verdict | Action::Finish | Action::Attach
                ) =>
                {
                    RequestStatus::failed(format!("{action} works only on host/{}, without --kubeconfig", self.name))
                }
                (Some(local_request), _) => local_request.status,
                (None, Ok(manifest)) => self.local.store.create(&manifest).map(|_| RequestStatus::default())?,
                (None, Err(cause)) => RequestStatus::failed(cause),
            };
            completed.extend((!response.is_pending()).then_some((request, response)));
        }
        Ok(completed)
    }
}
