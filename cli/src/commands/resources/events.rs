use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use clap_complete::ArgValueCompleter;
use execbro_client::{Client, Selection};
use execbro_resources::{API_VERSION, Event, KINDS, Key};
use serde_json::{Value, json};

use super::format::Format;
use super::targets::IgnoredKubectlFlags;
use crate::commands::warn_if_controller_is_down;
use crate::completion;
use crate::output::{StreamingTable, format_age, print_notice};

#[derive(Args, Default)]
pub struct EventsArgs {
    /// Only this object's, such as task/NAME
    #[arg(long = "for", value_name = "TYPE/NAME", add = ArgValueCompleter::new(completion::complete_resource_names))]
    object: Option<String>,
    /// Only these types
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = ["Normal", "Warning"])]
    types: Vec<String>,
    /// After listing, print each new event
    #[arg(short, long)]
    watch: bool,
    /// json, yaml or jsonpath=TEMPLATE
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Leave out the table's header
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    _habits: IgnoredKubectlFlags,
}

/// `get events`
pub fn list_all_events(client: &Client, output: Option<Format>, watch: bool) -> Result<ExitCode> {
    run_events(
        client,
        &EventsArgs { output: output.filter(|format| !matches!(format, Format::Wide)), watch, ..EventsArgs::default() },
    )
}

pub fn run_events(client: &Client, arguments: &EventsArgs) -> Result<ExitCode> {
    ensure!(arguments.output.as_ref().is_none_or(Format::is_document), "events prints a table, json, yaml or jsonpath");
    let selection =
        arguments.object.clone().map_or(Ok(Selection::Kinds(KINDS.to_vec())), |object| Selection::parse(&[object]))?;
    let changes = arguments.watch.then(|| super::subscribe_to_changes(client)).transpose()?;
    let query = execbro_client::Query { selection, labels: None, fields: None, sort_by: None };
    let selection_result = client.select_summaries(&query)?;
    if let (Some(missing), None) = (selection_result.missing.into_iter().next(), &changes) {
        return Err(missing);
    }

    let mut known_events = HashMap::<Key, Vec<Event>>::new();
    let mut read_new_events = |key: Key| {
        let events = client.store.list_events(&key)?;
        let previous_events = known_events.insert(key.clone(), events.clone()).unwrap_or_default();
        let matches_type = |event: &Event| {
            arguments.types.is_empty()
                || arguments
                    .types
                    .iter()
                    .any(|requested_type| requested_type.eq_ignore_ascii_case(&event.r#type.to_string()))
        };
        anyhow::Ok(Vec::from_iter(
            events
                .into_iter()
                .filter(|event| matches_type(event) && !previous_events.contains(event))
                .map(|event| (key.clone(), event)),
        ))
    };
    let mut initial_events =
        selection_result.items.into_iter().map(|(key, _)| read_new_events(key)).collect::<Result<Vec<_>>>()?.concat();
    initial_events.sort_by_key(|(_, event)| event.time);
    if initial_events.is_empty() && arguments.output.is_none() && changes.is_none() {
        print_notice("No events found.");
    }
    let mut table = StreamingTable::default();
    let mut needs_header = !arguments.no_headers;
    let mut print_events = |events: Vec<(Key, Event)>| match &arguments.output {
        Some(format) if !arguments.watch => format.print(events.iter().map(build_document).collect(), false),
        Some(format) => events.iter().try_for_each(|event| format.print(vec![build_document(event)], true)),
        None if events.is_empty() => Ok(()),
        None => {
            let header = ["LAST SEEN", "TYPE", "REASON", "OBJECT", "MESSAGE"].map(String::from).to_vec();
            Ok(table.print(
                std::mem::take(&mut needs_header)
                    .then_some(header)
                    .into_iter()
                    .chain(events.iter().map(build_row))
                    .collect(),
            )?)
        }
    };
    print_events(initial_events)?;
    warn_if_controller_is_down(client);
    for key in changes.into_iter().flatten().filter(|key| query.selection.includes(key)) {
        print_events(read_new_events(key)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn build_row((key, event): &(Key, Event)) -> Vec<String> {
    let object = format!("{}/{}", key.kind.name, key.name);
    let headline = event.message.lines().next().unwrap_or_default();
    vec![
        format_age(event.time.as_second()),
        event.r#type.to_string(),
        event.reason.clone(),
        object,
        headline.to_owned(),
    ]
}

fn build_document((key, event): &(Key, Event)) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "involvedObject": {"apiVersion": API_VERSION, "kind": key.kind.name, "name": key.name},
        "lastTimestamp": event.time,
        "type": event.r#type,
        "reason": event.reason,
        "message": event.message,
    })
}
