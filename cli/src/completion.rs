//! Shell completion, with the names of the objects that exist.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, CompletionCandidate};
use execbro_client::Client;
use execbro_disk::Home;
use execbro_resources::{KINDS, Kind, Spec, TaskSpec};

use crate::arguments::Arguments;

const COMPLETE_VARIABLE: &str = "EXECBRO_COMPLETE";

/// If the shell started this process for completion, prints the candidates and exits.
pub fn handle_completion_request() {
    CompleteEnv::with_factory(Arguments::command).var(COMPLETE_VARIABLE).complete();
}

pub fn print_script(shell: &str) -> Result<()> {
    let shells = Shells::builtins();
    let shell = shells.completer(shell).with_context(|| format!("there is no completion for {shell}"))?;
    Ok(shell.write_registration(COMPLETE_VARIABLE, "execbro", "execbro", "execbro", &mut std::io::stdout())?)
}

fn list_names(kind: &'static Kind) -> Vec<String> {
    let summaries = Home::from_env().and_then(|home| Client::new(home).store.list_summaries(kind));
    summaries.unwrap_or_default().into_iter().map(|summary| summary.name).collect()
}

fn filter_by_prefix(prefix: &str, candidates: impl IntoIterator<Item = String>) -> Vec<CompletionCandidate> {
    candidates.into_iter().filter(|word| word.starts_with(prefix)).map(CompletionCandidate::new).collect()
}

pub fn complete_task_names(prefix: &OsStr) -> Vec<CompletionCandidate> {
    filter_by_prefix(&prefix.to_string_lossy(), list_names(TaskSpec::KIND))
}

pub fn complete_resource_names(prefix: &OsStr) -> Vec<CompletionCandidate> {
    let prefix = prefix.to_string_lossy();
    if let Some((word, _)) = prefix.split_once('/') {
        let names = Kind::find(word).map_or_default(list_names);
        return filter_by_prefix(&prefix, names.iter().map(|name| format!("{word}/{name}")));
    }
    // A completer receives only the word under the cursor; the other words are this process's arguments.
    let other_arguments = std::env::args_os().filter_map(|word| word.into_string().ok()).filter(|word| *word != prefix);
    let kind = other_arguments.filter_map(|word| Kind::find(&word)).next();
    filter_by_prefix(&prefix, kind.map_or_else(|| KINDS.map(|kind| kind.plural.to_owned()).to_vec(), list_names))
}
