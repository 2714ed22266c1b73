//! A Request's status mirrors the response that its Task recorded, and the Request then expires.

use std::time::Duration;

use anyhow::Result;
use execbro_controller::{Change, Requeue};
use execbro_resources::{Manifest, Request, RequestSpec, RequestStatus, Spec, Task, TaskSpec};
use jiff::Timestamp;

use crate::ReconcileContext;

fn decide(request: &Request, task: Option<&Task>) -> RequestStatus {
    match task.filter(|task| request.spec.targets_task(&task.metadata.uid)) {
        Some(task) => task.status.progress.request_statuses.get(request.name()).cloned().unwrap_or_default(),
        None => RequestStatus::failed(format!("task/{} no longer exists", request.spec.task)),
    }
}

/// Replaces the spec of `request` with `redacted`. Returns whether that changed it.
pub(crate) fn replace_spec(request: &Request, redacted: &RequestSpec, context: &ReconcileContext) -> Result<bool> {
    if *redacted == request.spec || redacted.validate().is_err() {
        return Ok(false);
    }
    let spec = serde_json::to_value(redacted)?;
    context.store.change_object(&request.key(), |existing| {
        Ok(existing.map_or(Change::Keep, |it| Change::Put(Manifest { spec: spec.clone(), ..it.manifest.clone() })))
    })?;
    Ok(true)
}

/// Removes the secrets from the text of `request`, which `get` shows once it is answered. Returns whether it had any.
fn redact_spec(request: &Request, context: &ReconcileContext) -> Result<bool> {
    if request.spec.details.text.is_none() && request.spec.details.finish.is_none() {
        return Ok(false);
    }
    let task = context.store.find::<TaskSpec>(&request.spec.task)?;
    replace_spec(request, &crate::task::redact_answered_request(&request.spec, task.as_ref(), &context.home)?, context)
}

pub(crate) fn reconcile(name: &str, context: &ReconcileContext) -> Result<Requeue> {
    let Some(request) = context.store.find::<RequestSpec>(name)? else { return Ok(Requeue::Idle) };
    if request.status.is_pending() {
        let task = context.store.find::<TaskSpec>(&request.spec.task)?;
        let response = decide(&request, task.as_ref());
        if !response.is_pending() && redact_spec(&request, context)? {
            return Ok(Requeue::After(Duration::ZERO));
        }
        context.store.record_status(&request, &response, false, Vec::new())?;
        return Ok(Requeue::Idle);
    }
    redact_spec(&request, context)?;
    let expires = request.metadata.creation_timestamp.unwrap_or_default() + execbro_resources::REQUEST_RETENTION;
    match Timestamp::now().duration_until(expires).try_into() {
        Ok(remaining) => Ok(Requeue::After(remaining)),
        Err(_) => context.store.delete(&request.key(), &request.metadata.uid).map(|()| Requeue::Idle),
    }
}
