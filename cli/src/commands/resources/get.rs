use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use execbro_client::{Client, Query, Selection, Template, to_public_document};
use execbro_resources::{Key, Kind, Object, Summary};

use super::format::Format;
use super::targets::Targets;
use crate::commands::{warn_about_invalid_files, warn_if_controller_is_down};
use crate::output::{StreamingTable, format_age, print, print_notice, report_errors};

#[derive(Args)]
pub struct GetArgs {
    #[command(flatten)]
    targets: Targets,
    /// json, yaml, wide, name, jsonpath=TEMPLATE or custom-columns=TITLE:.PATH,...
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Sort by a field, such as .metadata.creationTimestamp
    #[arg(long, value_name = "PATH", value_parser = Template::from_field)]
    sort_by: Option<Template>,
    /// After listing, print each object again when it changes
    #[arg(short, long)]
    watch: bool,
    /// The same without listing first
    #[arg(long)]
    watch_only: bool,
    /// Add a column for each of these labels
    #[arg(short = 'L', long, value_name = "LABELS", value_delimiter = ',')]
    label_columns: Vec<String>,
    /// Add a column of all labels
    #[arg(long)]
    show_labels: bool,
    /// Leave out the table's header
    #[arg(long)]
    no_headers: bool,
    /// A name that nothing has is no error
    #[arg(long)]
    ignore_not_found: bool,
}

struct Printer<'a> {
    arguments: &'a GetArgs,
    /// Whether names carry their kind.
    has_multiple_kinds: bool,
    table: StreamingTable,
    /// The kind whose header was printed last.
    last_header_kind: Option<&'static Kind>,
}

pub fn run_get(client: &Client, arguments: &GetArgs) -> Result<ExitCode> {
    if let [argument] = arguments.targets.words.as_slice()
        && ["events", "event", "ev"].contains(&argument.as_str())
    {
        return super::events::list_all_events(client, arguments.output.clone(), arguments.watch);
    }
    let query = Query { sort_by: arguments.sort_by.clone(), ..arguments.targets.build_query()? };
    let (has_multiple_kinds, is_single) = match &query.selection {
        Selection::Kinds(kinds) => (kinds.len() > 1, false),
        Selection::Named(keys) => (keys.iter().any(|key| key.kind != keys[0].kind), keys.len() == 1),
    };
    let mut printer =
        Printer { arguments, has_multiple_kinds, table: StreamingTable::default(), last_header_kind: None };
    let changes = (arguments.watch || arguments.watch_only).then(|| super::subscribe_to_changes(client)).transpose()?;
    let is_table = matches!(arguments.output, None | Some(Format::Wide));
    let mut displayed_objects = HashMap::new();
    let mut missing = Vec::new();
    let object_count = match &arguments.output {
        None | Some(Format::Wide | Format::Name) if changes.is_none() => {
            let selection_result = client.select_summaries(&query)?;
            printer.print_summaries(&selection_result.items)?;
            missing.extend(selection_result.missing);
            selection_result.items.len()
        }
        format => {
            let selection_result = client.select_objects(&query)?;
            missing.extend(selection_result.missing);
            let object_count = selection_result.items.len();
            match format.as_ref().filter(|format| format.is_document() && changes.is_none()) {
                Some(_) if object_count == 0 && !missing.is_empty() => {}
                Some(format) => format.print(
                    selection_result.items.iter().map(|(_, object)| to_public_document(object)).collect(),
                    is_single,
                )?,
                None if arguments.watch_only => {}
                None => printer.print_objects(&selection_result.items)?,
            }
            displayed_objects.extend(selection_result.items.into_iter().filter(|_| changes.is_some()));
            object_count
        }
    };
    missing.retain(|_| !arguments.ignore_not_found);
    if is_table {
        if object_count == 0 && missing.is_empty() && changes.is_none() && !arguments.ignore_not_found {
            print_notice("No resources found");
        }
        warn_about_invalid_files(client);
    }
    warn_if_controller_is_down(client);
    match changes {
        Some(changes) if missing.is_empty() => watch_objects(client, &query, changes, displayed_objects, &mut printer),
        _ => Ok(report_errors(missing)),
    }
}

fn watch_objects(
    client: &Client,
    query: &Query,
    changes: impl Iterator<Item = Key>,
    mut displayed_objects: HashMap<Key, Object>,
    printer: &mut Printer<'_>,
) -> Result<ExitCode> {
    for key in changes.filter(|key| query.selection.includes(key)) {
        let current = client.store.get(&key)?;
        let before = match current.clone().filter(|object| query.matches(object)) {
            Some(object) => displayed_objects.insert(key.clone(), object),
            None => displayed_objects.remove(&key),
        };
        let has_changed = match (&before, displayed_objects.get(&key)) {
            (Some(before), Some(current)) => printer.has_visible_change(&key, before, current)?,
            (before, current) => before.is_some() || current.is_some(),
        };
        // As in kubectl, a deleted object is printed once more.
        let get_deleted_object = || {
            before.map(|mut deleted| {
                deleted.metadata.deletion_timestamp.get_or_insert_default();
                deleted
            })
        };
        if let Some(object) = current.or_else(get_deleted_object).filter(|_| has_changed) {
            printer.print_objects(&[(key, object)])?;
        }
    }
    bail!("the watch ended")
}

impl Printer<'_> {
    fn has_visible_change(&self, key: &Key, a: &Object, b: &Object) -> Result<bool> {
        if !matches!(self.arguments.output, None | Some(Format::Wide)) {
            return Ok(a.metadata.resource_version != b.metadata.resource_version);
        }
        let row = |object: &Object| {
            Summary::from_object(key.kind, object.clone()).map(|summary| self.build_row(key, &summary))
        };
        Ok(row(a)? != row(b)?)
    }

    fn print_objects(&mut self, objects: &[(Key, Object)]) -> Result<()> {
        match &self.arguments.output {
            Some(Format::Columns(columns)) => {
                let header = columns.iter().map(|(title, _)| title.clone()).collect();
                let row = |(_, object): &(Key, Object)| {
                    let document = to_public_document(object);
                    columns
                        .iter()
                        .map(|(_, path)| {
                            replace_empty_with_none(path.query_strings(&document).join(",").replace('\n', " "))
                        })
                        .collect()
                };
                let needs_header =
                    self.last_header_kind.replace(execbro_resources::KINDS[0]).is_none() && !self.arguments.no_headers;
                Ok(self
                    .table
                    .print(needs_header.then_some(header).into_iter().chain(objects.iter().map(row)).collect())?)
            }
            Some(format) if format.is_document() => objects.iter().try_for_each(|(key, object)| {
                if matches!(format, Format::Yaml) && self.last_header_kind.replace(key.kind).is_some() {
                    print("---")?;
                }
                format.print(vec![to_public_document(object)], true)
            }),
            _ => {
                let summarize =
                    |(key, object): &(Key, Object)| Ok((key.clone(), Summary::from_object(key.kind, object.clone())?));
                self.print_summaries(&objects.iter().map(summarize).collect::<Result<Vec<_>>>()?)
            }
        }
    }

    fn print_summaries(&mut self, summaries: &[(Key, Summary)]) -> Result<()> {
        for group in summaries.chunk_by(|(a, _), (b, _)| a.kind == b.kind) {
            if matches!(self.arguments.output, Some(Format::Name)) {
                print(group.iter().map(|(key, _)| key.qualified_name()).collect::<Vec<_>>().join("\n"))?;
                continue;
            }
            let kind = group[0].0.kind;
            let mut rows = Vec::new();
            if self.last_header_kind != Some(kind) {
                self.last_header_kind.replace(kind).map_or(Ok(()), |_| print(""))?;
                self.table = StreamingTable::default();
                rows.extend((!self.arguments.no_headers).then(|| self.build_header(kind)));
            }
            rows.extend(group.iter().map(|(key, summary)| self.build_row(key, summary)));
            self.table.print(rows)?;
        }
        Ok(())
    }

    fn build_header(&self, kind: &Kind) -> Vec<String> {
        let columns = kind.columns();
        let is_wide = self.arguments.output.is_some();
        let titles = [&["NAME"][..], columns.default, &["AGE"], if is_wide { columns.wide } else { &[] }].concat();
        let labels = self.arguments.label_columns.iter().map(|label| label.rsplit('/').next().unwrap_or_default());
        titles
            .into_iter()
            .chain(labels)
            .chain(self.arguments.show_labels.then_some("LABELS"))
            .map(str::to_uppercase)
            .collect()
    }

    fn build_row(&self, key: &Key, summary: &Summary) -> Vec<String> {
        let (default_cells, wide) = summary.cells.split_at(key.kind.columns().default.len());
        let cell = |cell: &String| if cell.is_empty() { "-".to_owned() } else { cell.clone() };
        let mut row = vec![if self.has_multiple_kinds { key.qualified_name() } else { key.name.clone() }];
        row.extend(default_cells.iter().map(cell).chain([format_age(summary.created_at)]));
        row.extend(wide.iter().filter(|_| self.arguments.output.is_some()).map(cell));
        let to_single_line = |text: &String| text.replace('\n', " ");
        row.extend(
            self.arguments.label_columns.iter().map(|label| summary.labels.get(label).map_or_default(to_single_line)),
        );
        let pairs =
            || summary.labels.iter().map(|(label, value)| format!("{label}={value}")).collect::<Vec<_>>().join(",");
        row.extend(self.arguments.show_labels.then(|| replace_empty_with_none(to_single_line(&pairs()))));
        row
    }
}

fn replace_empty_with_none(text: String) -> String {
    if text.is_empty() { "<none>".to_owned() } else { text }
}
