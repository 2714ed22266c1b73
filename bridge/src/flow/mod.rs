//! Flows: Maestro's YAML and execbro's JSON steps, on one engine.
//!
//! `loader` reads a flow into `step`s, `support` finds what keeps it from running, and `execution` runs it through the
//! `runner`, which has the app.

mod actions;
mod agent;
mod command;
mod execution;
mod export;
mod fields;
mod gestures;
mod lifecycle;
mod loader;
mod result;
mod runner;
mod script;
mod secrets;
mod shorthand;
mod step;
mod support;
mod template;
#[cfg(test)]
mod tests;
mod workspace;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use execbro_resources::files::Format;
use execbro_resources::{FlowStep, Platform};
use serde_json::Value;
use sha2::Digest;

pub use self::agent::AgentStep;
use self::agent::StoredFlow;
use self::command::{Action, parse_command};
use self::fields::Fields;
use self::loader::Loader;
pub use self::result::{FailureKind, FlowFailure, FlowOutcome, FlowResult, StepResult, StepStatus};
pub(crate) use self::runner::FlowRunner;
pub use self::secrets::{FlowSecrets, secret_names};
use self::step::{Block, Step, StepKind};
use self::support::Capabilities;
pub use self::workspace::{DiscoveredFlow, TagFilter, discover_flows, discover_tagged_flows};

/// A flow with its subflows and scripts, all in memory.
#[derive(Debug, Clone)]
pub struct Flow {
    pub name: String,
    /// The Repo's sign-in steps, so that an agent's flow can be replayed independently.
    pub sign_in: Vec<FlowStep>,
    tags: Vec<String>,
    origin: Origin,
    block: Block,
    source_files: Vec<PathBuf>,
    fingerprint: String,
}

#[derive(Debug, Clone)]
enum Origin {
    /// With its steps as they are stored. It gets no variables and no network access.
    Agent(Vec<Value>),
    Maestro,
}

#[derive(Debug, Clone)]
pub struct FlowOptions {
    /// Where `takeScreenshot` writes.
    pub screenshot_directory: PathBuf,
    /// What Maestro's `--env` sets. An agent's flow does not get them.
    pub variables: BTreeMap<String, String>,
    /// Whether `clearState` may erase the app's data on a simulator or an emulator.
    pub can_clear_device_data: bool,
    pub timeout: Duration,
}

impl FlowOptions {
    pub fn new(screenshot_directory: PathBuf) -> Self {
        Self {
            screenshot_directory,
            variables: BTreeMap::new(),
            can_clear_device_data: false,
            timeout: Duration::from_mins(10),
        }
    }
}

impl Flow {
    /// Reads Maestro's YAML, or the JSON in which an agent's flow is stored.
    pub fn read(file: &Path) -> Result<Self> {
        Self::load(file, None)
    }

    /// Reads no file outside `root`.
    fn load(file: &Path, root: Option<&Path>) -> Result<Self> {
        let mut loader = Loader::new(root)?;
        if Format::from_path(file) != Some(Format::Yaml) {
            let (file, text) = loader.read_text(file)?;
            let flow =
                serde_json::from_str::<StoredFlow>(&text).map_err(anyhow::Error::from).and_then(Self::from_stored);
            let flow = flow.map_err(|error| anyhow!("{} is not a flow: {error:#}", loader.format_path(&file)))?;
            return Ok(Self { source_files: loader.source_files, ..flow });
        }
        let (name, tags, block) = loader.with_flow_file(file, |loader, flow_file| {
            let block = loader.load_block(&flow_file, "")?;
            let mut header = Fields::new("the header", &flow_file.header.to_json(), None)?;
            let describe_header = || format!("{}:1", loader.format_path(file));
            Ok((
                header.take_text("name").with_context(describe_header)?,
                header.take_texts("tags").with_context(describe_header)?,
                block,
            ))
        })?;
        let file_stem = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        // A script can read it as `MAESTRO_FILENAME`.
        loader.digest.update(&file_stem);
        Ok(Self {
            name: name.unwrap_or(file_stem),
            sign_in: Vec::new(),
            tags: tags.unwrap_or_default(),
            origin: Origin::Maestro,
            block,
            source_files: loader.source_files,
            fingerprint: hex::encode(loader.digest.finalize()),
        })
    }

    /// Lists the files of the flows that were submitted for the report in `report_directory`.
    pub fn list_files(report_directory: &Path) -> Vec<PathBuf> {
        let mut files = execbro_drivers::tree::list_children(&report_directory.join("flows"));
        files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
        files.sort();
        files
    }

    /// A hash of the flow's content, subflows and scripts, wherever they are checked out.
    pub fn get_fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The flow's own file, then its subflows and scripts, as canonical paths.
    pub fn list_source_files(&self) -> &[PathBuf] {
        &self.source_files
    }

    /// Each step that keeps the flow from running on `platform`, with its location.
    pub fn list_unsupported(&self, platform: Platform) -> Vec<String> {
        support::list_unsupported(&self.block, Some(Capabilities { platform, can_clear_data: true }))
    }

    /// Each top-level step, in the order of the first part of [`StepResult::number`].
    pub fn describe_steps(&self) -> Vec<String> {
        self.block.steps.iter().map(Step::describe_for_reviewer).collect()
    }

    /// The names in the `[secret:NAME]` handles of its steps.
    pub fn list_secret_names(&self) -> Vec<&str> {
        let Origin::Agent(steps) = &self.origin else { return Vec::new() };
        steps.iter().flat_map(template::list_strings).flat_map(secrets::list_handle_names).collect()
    }

    /// Whether it starts the app itself before it uses the screen.
    pub fn launches_app(&self) -> bool {
        find_first_launch(&self.block) == Some(true)
    }
}

/// Whether the first step that concerns the app starts or stops it; `None` if no step does.
fn find_first_launch(block: &Block) -> Option<bool> {
    block.list_steps().find_map(|step| match &step.kind {
        StepKind::Command { name, arguments } => match parse_command(name, arguments).ok()?.action {
            Action::Launch { .. } | Action::Stop | Action::ClearState => Some(true),
            Action::EvaluateScript | Action::ClearKeychain | Action::SetClipboard(_) => None,
            _ => Some(false),
        },
        StepKind::Subflow { block, .. } | StepKind::Repeat { block, .. } | StepKind::Retry { block, .. } => {
            find_first_launch(block)
        }
        StepKind::Shorthand(_) => Some(false),
        StepKind::Script { .. } | StepKind::Unsupported(_) => None,
    })
}
