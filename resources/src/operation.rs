use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Kind, Object, OutputFormat, Platform, Spec};

pub type Operation = Object<OperationSpec, OperationStatus>;

/// One run on a project: an applied plan, or a native build that exists while any Task needs it.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default)],
    bool => #[serde(default, skip_serializing_if = "crate::is_default")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OperationSpec {
    /// The type of operation.
    pub r#type: OperationType,
    /// The target platform.
    pub platform: Option<Platform>,
    /// The workspace. A Task's build works on a scratch copy of it.
    pub worktree: PathBuf,
    /// The app directory, relative to `worktree`.
    pub app_dir: PathBuf,
    /// Ignored files that the copy needs too.
    pub included: Vec<PathBuf>,
    /// A dotenv file of variables for the build.
    pub env_file: Option<PathBuf>,
    /// The credentials in the controller's environment that the build gets, by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// Directories to prepend to `PATH`.
    pub tool_dirs: Vec<PathBuf>,
    /// The command from the plan. A Task's build has none.
    pub planned: Option<PlannedCommand>,
    /// Terminate the Operation and every process that it started.
    pub cancel: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PlannedCommand {
    /// The plan's id.
    pub plan_id: String,
    /// What is run.
    pub command: CommandLine,
    /// The format of the command's output.
    #[serde(rename = "dialect")]
    pub output_format: OutputFormat,
    /// The fingerprint of the source that the plan is bound to.
    pub source: String,
    /// Directories that the command generates, which are excluded from the source.
    #[serde(rename = "leftOut")]
    pub excluded_directories: Vec<PathBuf>,
    /// A simulator's UDID or an AVD's name.
    pub device: Option<String>,
    /// The DeviceSlot to hold.
    pub slot: Option<String>,
    /// The port to hold.
    pub port: Option<u16>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandLine {
    /// The program.
    pub executable: PathBuf,
    /// `{serial}` stands for the emulator's adb serial, which is known only once it has booted.
    pub args: Vec<String>,
    /// The working directory.
    pub cwd: PathBuf,
    /// Variables to add.
    pub env: BTreeMap<String, String>,
}

impl CommandLine {
    pub const SERIAL_PLACEHOLDER: &str = "{serial}";
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum OperationType {
    Start,
    #[default]
    Build,
    Test,
    Launch,
    Logs,
}

impl Spec for OperationSpec {
    type Status = OperationStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["Operation", "operation", "operations", "op"]);
    const GENERATED: bool = true;

    fn validate(&self) -> Result<(), String> {
        let is_native_build =
            self.r#type == OperationType::Build && self.platform.is_some_and(|platform| platform != Platform::Web);
        if self.planned.is_some() || is_native_build {
            return Ok(());
        }
        Err("only a build for ios or android needs no plan; `execbro plan` makes one".into())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum OperationPhase {
    /// For its device or its port.
    Waiting,
    #[default]
    Running,
    Succeeded,
    /// The project caused the failure.
    Failed,
    /// The Operation could not run, for a reason unrelated to the project.
    Error,
    Cancelled,
}

impl OperationPhase {
    /// Whether the phase is terminal, in which case all of the Operation's processes have exited.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OperationStatus {
    /// The state of the process. The work may complete long before the process exits.
    pub phase: OperationPhase,
    /// What it waits for, or why it ended.
    pub message: String,
    /// The milestones reached, in order.
    pub milestones: Vec<Milestone>,
    /// The errors and warnings in its output.
    pub diagnostics: Vec<Diagnostic>,
    /// The directory that contains a Task's built app.
    pub artifact: Option<PathBuf>,
    /// The command's process.
    pub pid: Option<u32>,
    /// How the command ended.
    pub exit_code: Option<i32>,
    /// The signal that ended it instead.
    pub signal: Option<i32>,
    /// When the Operation acquired its device and port, and started.
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    /// When it ended.
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    /// Counts runs that were killed from outside.
    #[serde(rename = "losses")]
    pub kill_count: u32,
    /// The `metadata.generation` that this status describes.
    pub observed_generation: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Milestone {
    /// What was reached.
    pub name: String,
    /// When.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The line of output that showed it.
    #[serde(default)]
    pub evidence: String,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    /// The diagnostic's severity.
    pub severity: Severity,
    /// Such as `COMPILER_ERROR`.
    pub code: String,
    /// The tool's message.
    pub message: String,
    /// The work cannot succeed any more, whether or not the process ends.
    pub fatal: bool,
    /// The source file that it is about.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The column in that line.
    pub column: Option<u32>,
    /// When it was printed.
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    #[default]
    Error,
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: ", self.code)?;
        self.file.iter().try_for_each(|file| write!(f, "{file}:{}: ", self.line.unwrap_or(1)))?;
        f.write_str(&self.message)
    }
}
