//! Agent CLIs: building their commands and parsing their output. Each has a directory that implements [`AgentDriver`].

mod acp;
pub mod claude;
mod codex;
mod confinement;
mod denials;
mod driver;
mod events;
mod launcher;
mod mcp_servers;
mod preflight;
mod result;
mod sessions;
mod transcript_summary;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use execbro_disk::Home;
use serde::{Deserialize, Serialize};

pub use self::confinement::{Confinement, register_kubeconfig};
pub use self::denials::DeniedOperation;
pub use self::driver::{AgentDriver, AgentRequest, StreamParser};
pub use self::events::{
    Event, Image, TranscriptFormat, describe_call, describe_call_without_prefix, for_each_event_in_line,
    format_transcript_line, read_events, truncate_first_line,
};
pub use self::launcher::{Invocation, LAUNCHER_VERB, run_agent};
use self::mcp_servers::MCP_SERVER;
pub use self::result::{AgentResult, SessionError};
pub use self::sessions::Session;
pub use self::transcript_summary::{TranscriptParser, TranscriptSummary, Usage};
use crate::secrets::OWN_TOKENS;
use crate::shell::{self, Environment};

/// The variable that identifies the Task to an agent and to the execbro commands that it runs.
pub const TASK_VARIABLE: &str = "EXECBRO_TASK";

/// Set by an agent CLI that started the controller. They describe the parent session, not the Task's.
const PARENT_SESSION_VARIABLES: [&str; 15] = [
    "CLAUDECODE",
    "AI_AGENT",
    "CLAUDE_PID",
    "CLAUDE_EFFORT",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_SESSION_ATTENDED",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_EXECPATH",
    "CODEX_THREAD_ID",
    "CODEX_SESSION_ID",
    "CODEX_TOOL_CALL_ID",
    "CODEX_SANDBOX_NETWORK_DISABLED",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
pub enum Cli {
    Claude,
    Codex,
    /// Any program that implements the Agent Client Protocol. The variants after it are presets of such programs.
    Acp,
    Qwen,
    Opencode,
    Gemini,
    Copilot,
}

impl Cli {
    pub fn driver(self) -> &'static dyn AgentDriver {
        match self {
            Self::Claude => &claude::ClaudeDriver,
            Self::Codex => &codex::CodexDriver,
            Self::Acp => &acp::CUSTOM,
            Self::Qwen => &acp::QWEN,
            Self::Opencode => &acp::OPENCODE,
            Self::Gemini => &acp::GEMINI,
            Self::Copilot => &acp::COPILOT,
        }
    }

    /// Requests one response from the model, without tools or a session.
    pub fn request_completion(
        self,
        model: Option<&str>,
        instructions: &str,
        input: &str,
        timeout: Duration,
    ) -> Result<String> {
        let empty_directory = tempfile::tempdir()?;
        let driver = self.driver();
        let mut command = driver.build_completion_command(instructions, empty_directory.path())?;
        let mut environment = Environment::default();
        environment.withhold_inherited_credentials();
        environment.allow_credentials(&driver.list_required_credentials(&[], &environment));
        environment.remove_withheld_variables(&mut command);
        for name in PARENT_SESSION_VARIABLES {
            command.env_remove(name);
        }
        let response =
            shell::run_with_timeout(command.args(model.map(|model| format!("--model={model}"))), input, timeout)?;
        ensure!(!response.is_empty(), "{} gave no answer", driver.program());
        Ok(response)
    }
}

/// The context of every agent: the worktree as its working directory, and `execbro` on its `PATH`.
pub struct Context<'a> {
    pub home: &'a Home,
    pub task: &'a str,
    pub worktree: &'a Path,
    /// Only what the repo's package registries need.
    pub environment: Environment,
}

impl Context<'_> {
    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut environment = self.environment.clone();
        environment.tool_dirs.insert(0, self.home.bin());
        let mut command = environment.build_command(program, self.worktree);
        command.env(Home::ENV_VARIABLE, self.home.root()).env(TASK_VARIABLE, self.task).env("PWD", self.worktree);
        let tokens = OWN_TOKENS.into_iter().filter(|name| !environment.variables.contains_key(*name));
        for name in tokens.chain(PARENT_SESSION_VARIABLES) {
            command.env_remove(name);
        }
        command
    }

    /// Returns the command for one headless run, which reads its prompt on stdin. `executable` is execbro's.
    pub fn build_headless_command(&self, executable: &Path, invocation: &Invocation) -> Result<Command> {
        let mut command = self.build_command(executable);
        command.args([LAUNCHER_VERB, &serde_json::to_string(invocation)?]);
        Ok(command)
    }
}
