//! `apply`, and `diff`, which shows what it would do.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Error, Result, ensure};
use clap::Args;
use execbro_client::{Client, Preview, Selector, to_public_document};
use execbro_resources::Manifest;
use execbro_resources::files::to_yaml;
use similar::TextDiff;

use super::format::Format;
use super::targets::{DryRun, IgnoredKubectlFlags, load_manifests};
use crate::commands::warn_if_controller_is_down;
use crate::output::{print, report_errors};

#[derive(Args)]
pub struct FileArgs {
    /// A YAML, JSON or Markdown file, a directory of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// Only the objects with these labels, such as team=orders
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Also delete the objects with those labels that were applied earlier and are no longer in the files
    #[arg(long, requires = "selector")]
    prune: bool,
    #[command(flatten)]
    _habits: IgnoredKubectlFlags,
}

#[derive(Args)]
#[command(mut_arg("files", |files| files.required(false).required_unless_present("plan")))]
pub struct ApplyArgs {
    /// Instead of files: run this plan from `execbro plan`, as an Operation
    #[arg(long, value_name = "ID", conflicts_with_all = ["files", "selector", "dry_run"])]
    plan: Option<String>,
    /// You have read the plan's command, and agree to it
    #[arg(long, requires = "plan")]
    approve: bool,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    dry_run: DryRun,
    /// name, json, yaml or jsonpath=TEMPLATE
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl FileArgs {
    /// Returns all manifests in the files, and the subset that the selector matches.
    fn load_manifests(&self) -> Result<(Vec<Manifest>, Vec<Manifest>)> {
        let all_manifests = load_manifests(&self.files)?;
        let is_selected =
            |manifest: &&Manifest| self.selector.as_ref().is_none_or(|selector| selector.matches(&manifest.labels));
        let selected: Vec<Manifest> = all_manifests.iter().filter(is_selected).cloned().collect();
        ensure!(!selected.is_empty(), "no objects passed to apply: none has those labels");
        Ok((all_manifests, selected))
    }

    fn prune_selector(&self) -> Option<&Selector> {
        self.selector.as_ref().filter(|_| self.prune)
    }
}

pub fn run_apply(client: &Client, arguments: &ApplyArgs) -> Result<ExitCode> {
    let ApplyArgs { files, dry_run, output, plan, approve } = arguments;
    if let Some(id) = plan {
        ensure!(matches!(output, None | Some(Format::Json)), "a plan's run is printed as a line, or as json");
        return crate::commands::projects::apply_plan(id, *approve, output.is_some());
    }
    ensure!(!matches!(output, Some(Format::Wide | Format::Columns(_))), "apply prints name, json, yaml or jsonpath");
    let (all_manifests, manifests) = files.load_manifests()?;
    let mut errors = Vec::new();
    let mut applied_objects = Vec::new();
    let mut documents = Vec::new();
    for outcome in client.apply(&manifests, dry_run.is_enabled()) {
        match outcome {
            Ok(Preview { after, .. }) if output.as_ref().is_some_and(Format::is_document) => {
                documents.push(if dry_run.is_enabled() {
                    after.to_document()
                } else {
                    to_public_document(&client.require_object(&after.key)?)
                });
            }
            Ok(preview) => applied_objects.push((preview.outcome().to_string(), preview.after.key)),
            Err(error) => errors.push(error),
        }
    }
    if let Some(selector) = files.prune_selector().filter(|_| errors.is_empty()) {
        let to_prune = client.list_prunable(selector, &all_manifests)?;
        for (outcome, (key, _)) in client.delete(&to_prune, dry_run.is_enabled()).into_iter().zip(to_prune) {
            outcome.map_or_else(|error| errors.push(error), |_| applied_objects.push(("pruned".to_owned(), key)));
        }
    }
    match output {
        Some(format) if format.is_document() => format.print(documents, manifests.len() == 1)?,
        Some(_) => applied_objects.iter().try_for_each(|(_, key)| print(key.qualified_name()))?,
        None => applied_objects
            .iter()
            .try_for_each(|(verb, key)| print(format_args!("{} {verb}{}", key.qualified_name(), dry_run.suffix())))?,
    }
    if !dry_run.is_enabled() {
        warn_if_controller_is_down(client);
    }
    Ok(report_errors(errors))
}

pub fn run_diff(client: &Client, files: &FileArgs) -> Result<ExitCode> {
    let (all_manifests, manifests) = files.load_manifests()?;
    let mut pairs = Vec::new();
    for preview in client.apply(&manifests, true) {
        let Preview { before, after } = preview?;
        pairs.push((after.key.clone(), before, Some(after)));
    }
    for (key, _) in
        files.prune_selector().map_or(Ok(Vec::new()), |selector| client.list_prunable(selector, &all_manifests))?
    {
        pairs.push((key.clone(), Some(client.require_object(&key)?.into_manifest(key)), None));
    }
    pairs.retain(|(_, before, after)| before != after);
    for (key, before, after) in &pairs {
        let text =
            |side: &Option<Manifest>| side.as_ref().map_or(Ok(String::new()), |side| to_yaml(&side.to_document()));
        let old = text(before).map_err(Error::msg)?;
        let new = text(after).map_err(Error::msg)?;
        let live = format!("LIVE/{key}");
        let merged = format!("MERGED/{key}");
        let hunks = TextDiff::from_lines(&old, &new).unified_diff().header(&live, &merged).to_string();
        // The exit code reports the difference even if stdout is closed.
        let _ = print(format_args!("diff -u -N {live} {merged}\n{}", hunks.trim_end()));
    }
    Ok(if pairs.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
