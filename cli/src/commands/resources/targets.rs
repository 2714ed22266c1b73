//! The arguments that several of these verbs share.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use clap_complete::ArgValueCompleter;
use execbro_client::{FieldSelector, Query, Selection, Selector, read_manifests, read_manifests_from_text};
use execbro_resources::Manifest;

use crate::completion;

#[derive(Args)]
pub struct Targets {
    /// TYPE [NAME...] or TYPE/NAME...; the types are tasks, repos, deviceslots, requests and operations
    #[arg(value_name = "RESOURCE", add = ArgValueCompleter::new(completion::complete_resource_names))]
    pub words: Vec<String>,
    /// The resources that a file or directory defines
    #[arg(short = 'f', long = "filename", value_name = "PATH", conflicts_with = "words")]
    files: Vec<PathBuf>,
    /// Only those with these labels, such as team=orders
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Only those with these values, such as status.phase=Running
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<FieldSelector>,
    #[command(flatten)]
    _habits: IgnoredKubectlFlags,
}

/// kubectl flags that have no effect: there is only one namespace at a time, and directories are always read
/// recursively.
#[derive(Args, Default)]
pub struct IgnoredKubectlFlags {
    #[arg(short = 'A', long, hide = true)]
    all_namespaces: bool,
    #[arg(short = 'R', long, hide = true)]
    recursive: bool,
}

impl Targets {
    pub fn build_query(&self) -> Result<Query> {
        let selection = match self.files.as_slice() {
            [] => Selection::parse(&self.words)?,
            files => Selection::Named(load_manifests(files)?.into_iter().map(|manifest| manifest.key).collect()),
        };
        let has_names = self.files.is_empty() && matches!(selection, Selection::Named(_));
        let has_selector = self.selector.is_some() || self.field_selector.is_some();
        ensure!(!(has_names && has_selector), "name cannot be provided when a selector is specified");
        Ok(Query { selection, labels: self.selector.clone(), fields: self.field_selector.clone(), sort_by: None })
    }
}

pub fn load_manifests(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let read = |path: &PathBuf| {
        if path != Path::new("-") {
            return read_manifests(path);
        }
        read_manifests_from_text(&crate::input::read_stdin_bytes()?)
    };
    Ok(paths.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
}

#[derive(Args)]
pub struct DryRun {
    /// Only say what would happen
    #[arg(long, value_enum, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRunMode>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DryRunMode {
    None,
    Client,
    Server,
}

impl DryRun {
    pub fn is_enabled(&self) -> bool {
        !self.suffix().is_empty()
    }

    pub fn suffix(&self) -> &'static str {
        match self.dry_run {
            None | Some(DryRunMode::None) => "",
            Some(DryRunMode::Client) => " (dry run)",
            Some(DryRunMode::Server) => " (server dry run)",
        }
    }
}
