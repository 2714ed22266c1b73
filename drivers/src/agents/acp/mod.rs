//! Any agent that implements the Agent Client Protocol. The client runs in the supervised run, where it holds the
//! agent's pipes and writes the transcript.

mod client;
mod errors;
mod mcp_relay;
mod model_access;
mod presets;
mod process;
mod recorder;
mod sandbox;
mod session_options;
mod stream;
mod tool_calls;
mod turn;
mod usage;

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context as _, Result, bail, ensure};
use execbro_disk::Home;
use serde_json::Value;

use self::presets::Preset;
use super::{AgentDriver, AgentRequest, Context, Event, Invocation, Session, SessionError, StreamParser};
use crate::shell::Environment;

pub(super) const CUSTOM: AcpDriver = AcpDriver { preset: None };
pub(super) const QWEN: AcpDriver = AcpDriver { preset: Some(&presets::QWEN) };
pub(super) const OPENCODE: AcpDriver = AcpDriver { preset: Some(&presets::OPENCODE) };
pub(super) const GEMINI: AcpDriver = AcpDriver { preset: Some(&presets::GEMINI) };
pub(super) const COPILOT: AcpDriver = AcpDriver { preset: Some(&presets::COPILOT) };

pub(super) struct AcpDriver {
    /// `None` if the Task gives the command.
    preset: Option<&'static Preset>,
}

impl AcpDriver {
    /// Returns this driver's preset, or the preset of the agent that a Task's `command` starts.
    fn find_preset(&self, command: &[String]) -> Option<&'static Preset> {
        self.preset.or_else(|| presets::find_by_command(command))
    }
}

impl AgentDriver for AcpDriver {
    fn program(&self) -> &'static str {
        self.preset.map_or("the ACP agent", |preset| preset.program)
    }

    fn login_command(&self) -> Option<&'static str> {
        self.preset.map(|preset| preset.login_command)
    }

    fn accepts_session_id(&self) -> bool {
        false
    }

    fn needs_sandbox_to_plan(&self) -> bool {
        true
    }

    fn validate_request(&self, request: &AgentRequest<'_>) -> Result<()> {
        if let Some(preset) = self.find_preset(request.command) {
            ensure!(
                preset.reports_cost || request.budget_usd.is_none(),
                "{} reports no cost, so budgetUsd cannot be enforced; use timeout",
                preset.program
            );
        }
        if self.preset.is_none() {
            let program =
                request.command.first().context("`agent.type: acp` needs `agent.command`, in the Task or its Repo")?;
            // A path may name a file in the worktree, which does not exist yet.
            ensure!(
                program.contains('/') || Environment::default().find_program(program).is_some(),
                "{program}, which `agent.command` names, is not on PATH"
            );
        }
        Ok(())
    }

    fn check_available(&self, is_confined: bool, environment: &Environment) -> Result<()> {
        if let Some(Preset { program, package, .. }) = self.preset {
            ensure!(
                environment.find_program(program).is_some(),
                "{program} is not on PATH; `npm install -g {package}` installs it"
            );
        }
        if !is_confined {
            return Ok(());
        }
        self.preset.map_or(Ok(()), |preset| sandbox::check_env_file(preset, environment))?;
        sandbox::check_available(environment)
    }

    /// The protocol negotiates its own version, so the agent is not started.
    fn probe_installation(&self, is_confined: bool, environment: &Environment) -> Result<String> {
        self.check_available(is_confined, environment)?;
        if is_confined {
            sandbox::probe_installation(environment)?;
        }
        let path = self.preset.and_then(|preset| environment.find_program(preset.program));
        Ok(path.map_or_default(|path| path.display().to_string()))
    }

    fn query_login(&self, _environment: &Environment) -> Option<bool> {
        None
    }

    fn list_required_credentials(&self, command: &[String], environment: &Environment) -> Vec<String> {
        self.find_preset(command).map_or_default(|preset| model_access::list_required_credentials(preset, environment))
    }

    fn list_sessions(&self) -> Vec<Session> {
        Vec::new()
    }

    fn run_headless(&self, home: &Home, invocation: &Invocation) -> Result<ExitCode> {
        let command = self.preset.map_or_else(|| invocation.command.clone(), Preset::build_command_line);
        turn::run_turn(home, invocation, command, self.find_preset(&invocation.command))
    }

    fn is_attachable(&self) -> bool {
        self.preset.is_some()
    }

    fn build_interactive_command(&self, context: &Context<'_>, session: &str) -> Result<Command> {
        let preset = self.preset.context("the protocol has no interactive session")?;
        let mut command = context.build_command(preset.program);
        command.arg(format!("{}={session}", preset.resume_flag)).stdin(Stdio::inherit());
        Ok(command)
    }

    fn build_completion_command(&self, _instructions: &str, _directory: &Path) -> Result<Command> {
        bail!("the Agent Client Protocol cannot request a response without tools")
    }

    fn parse_events<'a>(&self, line: &'a Value) -> Vec<Event<'a>> {
        Vec::from_iter(stream::parse_event(line))
    }

    fn create_stream_parser(&self) -> Box<dyn StreamParser> {
        Box::new(stream::AcpParser::default())
    }

    /// The client reports a missing session as a result.
    fn classify_session_error(&self, _stderr: &str) -> Option<SessionError> {
        None
    }
}
