//! `execbro run ISSUE-URL`: a TaskSource for one ticket, which also writes the outcome back to it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use execbro_client::{Client, poll_until};
use execbro_drivers::tracker::TicketUrl;
use execbro_resources::{
    ConditionStatus, ConditionType, Digest, SyncReason, TaskSource, TaskSourceSpec, TaskSpec, slugify_name,
};

use super::controller::ensure_running;
use crate::output::print_notice;

/// Returns the name of the ticket's Task once the controller has created it from `template`.
pub(super) fn submit_ticket(client: &Client, (url, ticket): (&str, &TicketUrl), template: TaskSpec) -> Result<String> {
    let digest = Digest::from_content(&(format!("{ticket:?}").to_lowercase(), &template.repo));
    let name = format!("ticket-{}-{digest:.6}", slugify_name(&ticket.get_ticket_id(), 30));
    if let Some(existing) = client.store.find::<TaskSourceSpec>(&name)? {
        for task in existing.status.tickets.iter().map(|ticket| &ticket.task) {
            ensure!(
                client.store.find::<TaskSpec>(task)?.is_none(),
                "{url} already has task/{task}; `execbro retry {task}` runs it again"
            );
        }
        // Its comment must say that the Task was deleted, or the ticket stays taken.
        wait_for_source(client, &name, |source| {
            source.status.tickets.iter().all(|it| it.progress.is_released).then_some(())
        })?;
        client.store.delete(&existing.key(), &existing.metadata.uid)?;
    }
    client.create(&name, &TaskSourceSpec { ticket: Some(url.to_owned()), template, ..TaskSourceSpec::default() })?;
    client.ensure_device()?;
    wait_for_source(client, &name, |source| Some(source.status.tickets.first()?.task.clone()))
}

/// Waits out an outage. Fails if the source cannot sync, and then deletes it unless it has a ticket.
fn wait_for_source<T>(client: &Client, name: &str, find_result: impl Fn(&TaskSource) -> Option<T>) -> Result<T> {
    let reported_outage = std::cell::RefCell::new(String::new());
    let result = poll_until(Duration::MAX, || {
        ensure_running(client)?;
        let source =
            client.store.find::<TaskSourceSpec>(name)?.with_context(|| format!("tasksource/{name} was deleted"))?;
        if let Some(result) = find_result(&source) {
            return Ok(Some(result));
        }
        let status = &source.status;
        let failure = status.conditions.get(ConditionType::Synced).filter(|it| it.status == ConditionStatus::False);
        if let Some(outage) = failure.filter(|_| status.conditions.get_sync_reason() == Some(SyncReason::Unavailable)) {
            if reported_outage.replace(outage.message.clone()) != outage.message {
                print_notice(format_args!("{}", outage.message));
            }
            return Ok(None);
        }
        let refusal =
            status.skipped.first().map(|skipped| format!("{} gets no Task: {}", skipped.url, skipped.message));
        let Some(message) = refusal.or_else(|| Some(failure?.message.clone())) else { return Ok(None) };
        if status.tickets.is_empty() {
            client.store.delete(&source.key(), &source.metadata.uid)?;
        }
        bail!(message)
    })?;
    result.with_context(|| format!("gave up waiting for tasksource/{name}"))
}
