//! The commands that follow kubectl's syntax, messages and exit codes.

mod apply;
mod delete;
mod describe;
mod edit;
mod events;
mod explain;
mod format;
mod get;
mod targets;
mod wait;

use std::process::ExitCode;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use execbro_client::Client;
use execbro_resources::Key;

#[derive(Subcommand)]
pub enum ResourceCommand {
    /// Create or update resources from files
    Apply(apply::ApplyArgs),
    /// Show what `apply` would change. Exits 1 if there is something, and 2 on an error
    Diff(apply::FileArgs),
    /// List resources, or show some
    Get(get::GetArgs),
    /// Show a resource's state, conditions and events, and why it waits
    Describe(targets::Targets),
    /// Change a resource in your editor
    Edit(edit::EditArgs),
    /// Change some of a resource's fields
    Patch(edit::PatchArgs),
    /// Delete resources. A Task is stopped and its work saved; its branch and report stay
    Delete(delete::DeleteArgs),
    /// Wait until resources meet a condition
    Wait(wait::WaitArgs),
    /// List what has happened to resources
    Events(events::EventsArgs),
    /// Show a type's fields and what they mean
    Explain(explain::ExplainArgs),
}

pub fn dispatch(client: &Client, command: ResourceCommand) -> Result<ExitCode> {
    match command {
        ResourceCommand::Apply(arguments) => apply::run_apply(client, &arguments),
        ResourceCommand::Diff(arguments) => apply::run_diff(client, &arguments),
        ResourceCommand::Get(arguments) => get::run_get(client, &arguments),
        ResourceCommand::Describe(targets) => describe::run_describe(client, &targets),
        ResourceCommand::Edit(arguments) => edit::run_edit(client, &arguments),
        ResourceCommand::Patch(arguments) => edit::run_patch(client, &arguments),
        ResourceCommand::Delete(arguments) => delete::run_delete(client, &arguments),
        ResourceCommand::Wait(arguments) => wait::run_wait(client, &arguments),
        ResourceCommand::Events(arguments) => events::run_events(client, &arguments),
        ResourceCommand::Explain(arguments) => explain::run_explain(&arguments),
    }
}

/// Returns the keys that change from now on. Call it before listing, so that no change is missed.
fn subscribe_to_changes(client: &Client) -> Result<impl Iterator<Item = Key>> {
    let (sender, receiver) = channel();
    let watch =
        client.store.subscribe(Box::new(move |keys| keys.into_iter().for_each(|key| drop(sender.send(key)))))?;
    let mut was_running = client.is_controller_running();
    Ok(std::iter::from_fn(move || {
        let _watch_guard = &watch;
        loop {
            match receiver.recv_timeout(Duration::from_secs(1)) {
                Err(RecvTimeoutError::Timeout) if was_running => {
                    was_running = super::warn_if_controller_is_down(client)
                }
                Err(RecvTimeoutError::Timeout) => was_running = client.is_controller_running(),
                received => return received.ok(),
            }
        }
    }))
}
