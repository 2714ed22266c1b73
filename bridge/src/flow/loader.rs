//! Reading a flow's files into steps.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use execbro_resources::FlowStep;
use execbro_resources::files::{LocatedNode, LocatedValue, decode_text, parse_located_documents};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::command::{parse_command, parse_condition};
use super::fields::{Fields, SyntaxError, SyntaxResult, refuse, reject};
use super::script::find_unsupported_global;
use super::step::{Block, Step, StepKind, format_step_number, is_shorthand};
use super::template::{Segment, list_strings, split_template};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// With each subflow counted once per reference.
const MAX_STEP_COUNT: usize = 5000;
const MAX_SUBFLOW_DEPTH: usize = 16;

/// A Maestro file's two documents.
pub(super) struct FlowFile {
    pub header: LocatedNode,
    pub commands: LocatedNode,
}

pub(super) struct Loader {
    /// No file outside it is read.
    root: Option<PathBuf>,
    /// The files that are being loaded, outermost first. Without any, the steps are JSON.
    open_files: Vec<PathBuf>,
    step_count: usize,
    pub source_files: Vec<PathBuf>,
    pub digest: Sha256,
}

impl Loader {
    pub fn new(root: Option<&Path>) -> Result<Self> {
        let root = root.map(fs_err::canonicalize).transpose()?;
        Ok(Self { root, open_files: Vec::new(), step_count: 0, source_files: Vec::new(), digest: Sha256::new() })
    }

    /// Relative to the root or the working directory, if it is inside.
    pub fn format_path(&self, file: &Path) -> String {
        let base = self.root.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
        file.strip_prefix(base).unwrap_or(file).display().to_string()
    }

    /// Returns the canonical path of `file` and its text.
    pub fn read_text(&mut self, file: &Path) -> Result<(PathBuf, String)> {
        let name = self.format_path(file);
        let file = file.canonicalize().with_context(|| format!("cannot read {name}"))?;
        ensure!(self.root.as_ref().is_none_or(|root| file.starts_with(root)), "{name} is outside the repository");
        let metadata = fs_err::metadata(&file)?;
        ensure!(metadata.is_file(), "{name} is not a file");
        ensure!(metadata.len() <= MAX_FILE_BYTES, "{name} is larger than the limit of 1 MiB");
        let text = decode_text(&fs_err::read(&file)?).map_err(|cause| anyhow!("{name}: {cause}"))?;
        self.digest.update(Sha256::digest(&text));
        if !self.source_files.contains(&file) {
            self.source_files.push(file.clone());
        }
        Ok((file, text))
    }

    /// Calls `read` with the documents of `file`, which relative paths then refer to.
    pub fn with_flow_file<T>(&mut self, file: &Path, read: impl FnOnce(&mut Self, FlowFile) -> Result<T>) -> Result<T> {
        let (file, text) = self.read_text(file)?;
        let name = self.format_path(&file);
        if let Some(start) = self.open_files.iter().position(|open_file| *open_file == file) {
            let names = Vec::from_iter(self.open_files[start..].iter().map(|open_file| self.format_path(open_file)));
            bail!("the subflows form a cycle: {} -> {name}", names.join(" -> "));
        }
        ensure!(
            self.open_files.len() < MAX_SUBFLOW_DEPTH,
            "subflows are nested deeper than the limit of {MAX_SUBFLOW_DEPTH}"
        );
        let documents = parse_located_documents(&text).map_err(|error| anyhow!("{name}:{error}"))?;
        let flow_file = match <[LocatedNode; 2]>::try_from(documents) {
            Ok([header, commands]) if matches!(header.value, LocatedValue::Mapping(_)) => FlowFile { header, commands },
            _ => {
                bail!("{name}:1: a flow is a header such as `appId: com.example`, then `---`, then a list of commands")
            }
        };
        self.open_files.push(file);
        let result = read(self, flow_file);
        self.open_files.pop();
        result
    }

    /// Resolves `path` against the directory of the file that is being loaded, or else against the root.
    pub fn resolve_path(&self, path: &str) -> Result<PathBuf> {
        let directory = self.open_files.last().and_then(|file| file.parent()).or(self.root.as_deref());
        Ok(directory.context("a JSON flow cannot refer to a file")?.join(path))
    }

    fn format_location(&self, node: &LocatedNode) -> Option<String> {
        Some(format!("{}:{}", self.format_path(self.open_files.last()?), node.line?))
    }

    pub fn count_step(&mut self) -> Result<()> {
        self.step_count += 1;
        ensure!(self.step_count <= MAX_STEP_COUNT, "the flow has more than the limit of {MAX_STEP_COUNT} steps");
        Ok(())
    }

    pub fn load_block(&mut self, FlowFile { header, commands }: &FlowFile, parent: &str) -> Result<Block> {
        // Maestro ignores the header's other fields.
        let read_header = || -> SyntaxResult<Block> {
            let mut fields = Fields::new("the header", &header.to_json(), None)?;
            let app_id = fields.take_text("url")?.or(fields.take_text("appId")?);
            Ok(Block { app_id, env: fields.take_variables("env")?, ..Block::default() })
        };
        let mut block = read_header().with_context(|| self.format_location(header).unwrap_or_default())?;
        let mut load_hook = |name: &str| {
            let prefix = if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") };
            header.get_field(name).map_or(Ok(Vec::new()), |steps| self.load_steps(steps, &prefix))
        };
        block.on_start = load_hook("onFlowStart")?;
        block.on_complete = load_hook("onFlowComplete")?;
        block.steps = self.load_steps(commands, parent)?;
        let env = header.get_field("env");
        if let Some(Err(SyntaxError::Unsupported(feature))) = env.map(|env| check_expressions(&env.to_json())) {
            let location = env.and_then(|env| self.format_location(env));
            let kind = StepKind::Unsupported(feature);
            block.on_start.insert(
                0,
                Step { number: "env".into(), location, description: "env".into(), is_optional: false, kind },
            );
        }
        Ok(block)
    }

    pub fn load_steps(&mut self, list: &LocatedNode, parent: &str) -> Result<Vec<Step>> {
        let LocatedValue::Sequence(nodes) = &list.value else {
            let prefix = self.format_location(list).map_or_default(|location| location + ": ");
            bail!("{prefix}expected a list of commands, each starting with `- `");
        };
        nodes.iter().enumerate().map(|(index, node)| self.load_step(node, format_step_number(parent, index))).collect()
    }

    fn load_step(&mut self, node: &LocatedNode, number: String) -> Result<Step> {
        self.count_step()?;
        let source = node.to_json();
        let mut step = Step {
            number,
            location: self.format_location(node),
            description: describe_step(&source),
            is_optional: false,
            kind: StepKind::Unsupported(String::new()),
        };
        match self.load_kind(node, &source, &mut step) {
            Ok(kind) => Ok(Step { kind, ..step }),
            Err(error) => match error.downcast::<SyntaxError>() {
                Ok(SyntaxError::Unsupported(feature)) => Ok(Step { kind: StepKind::Unsupported(feature), ..step }),
                Ok(SyntaxError::Invalid(cause)) => Err(anyhow!(LocatedError(format!("{step}: {cause}")))),
                // The innermost step has named itself.
                Err(error) if error.is::<LocatedError>() => Err(error),
                Err(error) => Err(anyhow!(LocatedError(format!("{step}: {error:#}")))),
            },
        }
    }

    fn load_kind(&mut self, node: &LocatedNode, source: &Value, step: &mut Step) -> Result<StepKind> {
        if self.open_files.is_empty() && is_shorthand(source) {
            let shorthand: FlowStep = serde_json::from_value(source.clone())?;
            shorthand.validate().map_err(|cause| anyhow!(cause))?;
            step.description = json!(shorthand).to_string();
            return Ok(StepKind::Shorthand(shorthand));
        }
        let (name, arguments) = split_command(source)?;
        step.is_optional = is_optional(&arguments);
        if !["runFlow", "runScript", "repeat", "retry"].contains(&name) {
            parse_command(name, &arguments)?;
            check_expressions(&arguments)?;
            return Ok(StepKind::Command { name: name.to_owned(), arguments });
        }
        let mut fields = Fields::new(name, &arguments, name.starts_with("run").then_some("file"))?;
        let has_commands = name != "runScript" && fields.take_value("commands").is_some();
        let commands = node.get_field(name).and_then(|node| node.get_field("commands")).filter(|_| has_commands);
        let file = if name == "repeat" { None } else { fields.take_text("file")? };
        let env = if name == "repeat" { Vec::new() } else { fields.take_variables("env")? };
        let condition = match name {
            "retry" => None,
            "repeat" => fields.take_value("while"),
            _ => fields.take_value("when"),
        };
        let condition = condition.unwrap_or_default();
        let count = match name {
            "retry" => fields.take_value("maxRetries"),
            "repeat" => fields.take_value("times"),
            _ => None,
        };
        let count = count.unwrap_or_default();
        fields.take_text("label")?;
        fields.take_flag("optional")?;
        fields.finish()?;
        parse_condition(&condition)?;
        parse_count(if name == "retry" { "maxRetries" } else { "times" }, &count)?;
        check_expressions(&json!([condition, count, env]))?;
        if name == "runScript" {
            let file_name = file.context("`runScript` needs `file`")?;
            let (_, source) = self.read_text(&self.resolve_path(&file_name)?)?;
            check_script(&source)?;
            return Ok(StepKind::Script { condition, env, file_name, source });
        }
        let block = match (file, commands) {
            (Some(file), None) => self.with_flow_file(&self.resolve_path(&file)?, |loader, flow_file| {
                loader.load_block(&flow_file, &step.number)
            })?,
            (None, Some(commands)) => Block { steps: self.load_steps(commands, &step.number)?, ..Block::default() },
            _ if name == "repeat" => bail!("`repeat` needs `commands`"),
            _ => bail!("`{name}` needs either `file` or `commands`"),
        };
        Ok(match name {
            "repeat" if count.is_null() && condition.is_null() => {
                bail!("`repeat` never ends without `times` or `while`")
            }
            "repeat" => StepKind::Repeat { condition, times: count, block },
            "retry" => StepKind::Retry { max_retries: count, env, block },
            _ => StepKind::Subflow { condition, env, block },
        })
    }
}

/// An error that names its step.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct LocatedError(String);

/// Parses the `value` of `times` or `maxRetries`.
pub(super) fn parse_count(name: &str, value: &Value) -> SyntaxResult<Option<u32>> {
    Fields::new(name, value, Some(name))?.take_integer(name)
}

/// A command is a bare word or a mapping with one key.
pub(super) fn split_command(source: &Value) -> SyntaxResult<(&str, Value)> {
    match source {
        Value::String(name) => Ok((name, Value::Null)),
        Value::Object(fields) => match Vec::from_iter(fields)[..] {
            [(name, arguments)] => Ok((name, arguments.clone())),
            [(name, _), (other_name, _), ..] => reject(format!(
                "a step has one command, but this has `{name}` and `{other_name}`; indent a command's fields under it"
            )),
            [] => reject("the step is empty"),
        },
        _ => reject(format!("expected a command, not {source}")),
    }
}

fn is_optional(arguments: &Value) -> bool {
    let has_flag = |value: &Value| {
        Fields::new("optional", value, None).and_then(|mut fields| fields.take_flag("optional")) == Ok(Some(true))
    };
    has_flag(arguments) || ["visible", "notVisible", "element", "from"].iter().any(|name| has_flag(&arguments[name]))
}

fn describe_step(source: &Value) -> String {
    match split_command(source) {
        Ok((name, Value::Null)) => name.to_owned(),
        Ok((name, mut arguments)) => {
            // The values of an `env` are often credentials.
            if let Some(fields) = arguments.as_object_mut() {
                fields.retain(|key, _| key != "commands" && key != "env");
            }
            if arguments == json!({}) { name.to_owned() } else { format!("{name}: {arguments}") }
        }
        Err(_) => source.to_string(),
    }
}

fn check_script(code: &str) -> SyntaxResult<()> {
    find_unsupported_global(code).map_or(Ok(()), |name| refuse(format!("`{name}` in JavaScript")))
}

fn check_expressions(value: &Value) -> SyntaxResult<()> {
    list_strings(value).into_iter().flat_map(split_template).try_for_each(|segment| match segment {
        Segment::Expression(code) => check_script(code),
        Segment::Literal(_) => Ok(()),
    })
}
