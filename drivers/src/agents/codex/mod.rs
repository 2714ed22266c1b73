//! Codex.

mod command;
mod credentials;
mod errors;
mod settings;
mod stream;

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use execbro_disk::Home;
use semver::Version;
use serde_json::Value;

use super::preflight::{VersionRequirement, probe_linux_sandbox, probe_login};
use super::sessions::list_session_files;
use super::{AgentDriver, AgentRequest, Cli, Context, Event, Invocation, Session, SessionError, StreamParser};
use crate::shell::Environment;

const PROGRAM: &str = "codex";
/// Codex's limit, less room for the text that execbro adds.
const MAX_PROMPT_LENGTH: usize = (1 << 20) - 20_000;
/// A version that ignored the permission profile would run unconfined.
pub(super) const REQUIRED_VERSION: VersionRequirement = VersionRequirement {
    program: PROGRAM,
    minimum: Version::new(0, 177, 0),
    update_command: "npm install -g @openai/codex",
};

pub(super) struct CodexDriver;

impl AgentDriver for CodexDriver {
    fn program(&self) -> &'static str {
        PROGRAM
    }

    fn login_command(&self) -> Option<&'static str> {
        Some("codex login")
    }

    fn accepts_session_id(&self) -> bool {
        false
    }

    fn needs_sandbox_to_plan(&self) -> bool {
        false
    }

    fn validate_request(&self, request: &AgentRequest<'_>) -> Result<()> {
        ensure!(request.budget_usd.is_none(), "Codex reports no cost, so budgetUsd cannot be kept to; use timeout");
        ensure!(
            request.prompt.chars().count() < MAX_PROMPT_LENGTH,
            "the prompt is longer than Codex's limit of a million characters"
        );
        Ok(())
    }

    fn check_available(&self, _is_confined: bool, environment: &Environment) -> Result<()> {
        ensure!(
            environment.find_program(PROGRAM).is_some(),
            "codex is not on PATH; `npm install -g @openai/codex` installs it"
        );
        Ok(())
    }

    fn probe_installation(&self, is_confined: bool, environment: &Environment) -> Result<String> {
        self.check_available(is_confined, environment)?;
        let version = REQUIRED_VERSION.probe_version(environment)?;
        if is_confined {
            // It falls back to a bundled bwrap, so only Codex can tell.
            probe_linux_sandbox(
                PROGRAM,
                &["sandbox", "--permission-profile", ":read-only", "--", "true"],
                environment,
            )?;
        }
        Ok(version)
    }

    fn query_login(&self, environment: &Environment) -> Option<bool> {
        Some(credentials::needs_no_login(environment) || probe_login(PROGRAM, &["login", "status"], environment))
    }

    fn list_required_credentials(&self, _command: &[String], environment: &Environment) -> Vec<String> {
        credentials::list_required_credentials(environment)
    }

    fn list_sessions(&self) -> Vec<Session> {
        list_session_files(Cli::Codex, &settings::get_codex_home(&Environment::default()).join("sessions"), 4)
    }

    fn run_headless(&self, home: &Home, invocation: &Invocation) -> Result<ExitCode> {
        command::run_headless(home, invocation)
    }

    fn is_attachable(&self) -> bool {
        true
    }

    fn build_interactive_command(&self, context: &Context<'_>, session: &str) -> Result<Command> {
        Ok(command::build_interactive_command(context, session))
    }

    fn build_completion_command(&self, instructions: &str, directory: &Path) -> Result<Command> {
        command::build_command_without_tools(instructions, directory)
    }

    fn parse_events<'a>(&self, line: &'a Value) -> Vec<Event<'a>> {
        Vec::from_iter(stream::parse_event(line))
    }

    fn create_stream_parser(&self) -> Box<dyn StreamParser> {
        Box::new(stream::CodexParser::default())
    }

    fn classify_session_error(&self, stderr: &str) -> Option<SessionError> {
        stderr.contains("no rollout found").then_some(SessionError::NotFound)
    }
}
