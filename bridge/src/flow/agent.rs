//! An agent's flow: JSON steps and Maestro commands, stored as one self-contained JSON file.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use execbro_resources::files::LocatedNode;
use execbro_resources::{FlowStep, validate_sign_in};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::command::{Action, parse_command};
use super::fields::to_text;
use super::loader::{FlowFile, Loader, split_command};
use super::result::describe_unsupported;
use super::secrets::{FlowSecrets, has_handle};
use super::step::{Block, Step, StepKind};
use super::support::list_unsupported;
use super::template::list_strings;
use super::{Flow, Origin};
use crate::screen::ElementSelector;

const MAX_TOP_LEVEL_STEP_COUNT: usize = 50;

/// One of execbro's JSON steps, or a Maestro command as JSON.
#[derive(Debug, Clone, Deserialize)]
pub struct AgentStep(pub Value);

impl JsonSchema for AgentStep {
    fn schema_name() -> Cow<'static, str> {
        "AgentStep".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = FlowStep::json_schema(generator);
        schema.insert("additionalProperties".into(), json!({}));
        let description = r#"One of tap, type with into, key, swipe, expect and expectNo, whose targets are a testID or a part of a text. Or a Maestro command, whose text is a regex for the whole text: {"assertVisible": {"id": "total", "text": "6 items"}}, {"tapOn": {"text": "Add", "index": 1}}, {"launchApp": {}}, scrollUntilVisible, repeat, openLink, runFlow, takeScreenshot."#;
        schema.insert("description".into(), description.into());
        if let Some(properties) = schema.get_mut("properties") {
            properties["swipe"] = json!({"description": "The way that the finger moves: up, down, left or right."});
        }
        schema
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct StoredFlow {
    name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sign_in: Vec<FlowStep>,
    steps: Vec<Value>,
}

impl Flow {
    /// Validates an agent's `steps`, and replaces each reference to a file of `worktree` with that file's commands.
    /// With `secrets`, a secret that the steps contain becomes a handle.
    pub fn from_agent_steps(
        name: String,
        sign_in: Vec<FlowStep>,
        steps: Vec<AgentStep>,
        worktree: &Path,
        secrets: Option<&FlowSecrets>,
    ) -> Result<Self> {
        let build_flow = || {
            let steps =
                inline_subflows(&mut Loader::new(Some(worktree))?, steps.into_iter().map(|step| step.0).collect())?;
            let has_secret = steps.iter().flat_map(list_strings).any(has_handle);
            ensure!(!has_secret, "only the Repo's signIn can type secrets");
            let flow = Self::from_stored(StoredFlow { name, sign_in, steps })?;
            let unsupported = list_unsupported(&flow.block, None);
            ensure!(unsupported.is_empty(), describe_unsupported(&unsupported));
            Ok(flow)
        };
        let flow = build_flow().map_err(|error: anyhow::Error| anyhow!("not a valid flow: {error:#}"))?;
        let Some(secrets) = secrets else { return Ok(flow) };
        let stored = flow.to_stored()?;
        Self::from_stored(StoredFlow { steps: secrets.protect_json_steps(&stored.steps)?, ..stored })
    }

    pub(super) fn from_stored(stored: StoredFlow) -> Result<Self> {
        let fingerprint = hex::encode(Sha256::digest(json!([stored.sign_in, stored.steps]).to_string()));
        let StoredFlow { name, sign_in, steps } = stored;
        validate_sign_in(&sign_in).map_err(|cause| anyhow!("signIn: {cause}"))?;
        let step_count = steps.len();
        ensure!(
            step_count <= MAX_TOP_LEVEL_STEP_COUNT,
            "it has {step_count} steps, and at most {MAX_TOP_LEVEL_STEP_COUNT} are allowed"
        );
        let block = Block {
            steps: Loader::new(None)?.load_steps(&LocatedNode::from_json(&json!(steps)), "")?,
            ..Block::default()
        };
        ensure!(
            block.steps.last().is_some_and(can_end_flow),
            "its last step must be expect, expectNo, assertVisible, assertNotVisible or extendedWaitUntil, for a specific \
             text or id, and not optional"
        );
        Ok(Self {
            name,
            sign_in,
            tags: Vec::new(),
            origin: Origin::Agent(steps),
            block,
            source_files: Vec::new(),
            fingerprint,
        })
    }

    fn to_stored(&self) -> Result<StoredFlow> {
        let Origin::Agent(steps) = &self.origin else { bail!("the flow {} is not an agent's", self.name) };
        Ok(StoredFlow { name: self.name.clone(), sign_in: self.sign_in.clone(), steps: steps.clone() })
    }

    /// The file content from which [`Flow::read`] restores an agent's flow.
    pub fn to_json(&self) -> Result<Value> {
        Ok(serde_json::to_value(self.to_stored()?)?)
    }
}

/// Whether `step` asserts something about the screen. An unsupported step is reported as that instead.
fn can_end_flow(step: &Step) -> bool {
    let is_specific = |selector: &ElementSelector| {
        [&selector.text, &selector.id].into_iter().flatten().any(|pattern| !pattern.matches_text("\u{fffc}q7"))
    };
    match &step.kind {
        StepKind::Shorthand(step) => step.expect.is_some() || step.expect_no.is_some(),
        StepKind::Command { name, arguments } if !step.is_optional => {
            match parse_command(name, arguments).map(|command| command.action) {
                Ok(Action::Assert { condition, .. }) => {
                    condition.visible.iter().any(is_specific) || condition.not_visible.is_some()
                }
                _ => false,
            }
        }
        StepKind::Unsupported(_) => true,
        _ => false,
    }
}

/// The base commit must run the same steps as the final one, whatever files it has.
fn inline_subflows(loader: &mut Loader, steps: Vec<Value>) -> Result<Vec<Value>> {
    steps.into_iter().map(|step| inline_subflow(loader, step)).collect()
}

fn inline_subflow(loader: &mut Loader, step: Value) -> Result<Value> {
    loader.count_step()?;
    let Ok((name @ ("runFlow" | "retry" | "repeat" | "runScript"), arguments)) = split_command(&step) else {
        return Ok(step);
    };
    ensure!(name != "runScript", "an agent's flow cannot use runScript; use evalScript");
    let mut fields = match arguments {
        Value::Object(fields) => fields,
        Value::String(file) => serde_json::Map::from_iter([("file".to_owned(), file.into())]),
        _ => return Ok(step),
    };
    let commands = match (fields.get("commands"), fields.get("file").and_then(to_text)) {
        (Some(Value::Array(commands)), None) => inline_subflows(loader, commands.clone())?,
        (None, Some(file)) => loader.with_flow_file(&loader.resolve_path(&file)?, read_inlined_commands)?,
        _ => return Ok(step),
    };
    fields.shift_remove("file");
    fields.insert("commands".into(), commands.into());
    Ok(json!({name: fields}))
}

fn read_inlined_commands(loader: &mut Loader, FlowFile { header, commands }: FlowFile) -> Result<Vec<Value>> {
    let mut steps = Vec::new();
    for list in
        [header.get_field("onFlowStart"), Some(&commands), header.get_field("onFlowComplete")].into_iter().flatten()
    {
        steps.extend(list.to_json().as_array().context("a subflow must have a list of commands")?.iter().cloned());
    }
    let steps = inline_subflows(loader, steps)?;
    Ok(match header.get_field("env") {
        Some(env) => vec![json!({"runFlow": {"env": env.to_json(), "commands": steps}})],
        None => steps,
    })
}
