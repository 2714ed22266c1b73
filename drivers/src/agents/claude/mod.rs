//! Claude Code.

mod command;
mod credentials;
mod errors;
mod mount_points;
mod settings;
mod stream;

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use execbro_disk::Home;
use semver::Version;
use serde_json::Value;

pub use self::mount_points::{clear_sandbox_leftovers, remove_git_mount_points};
use super::preflight::{VersionRequirement, check_linux_sandbox_programs, probe_linux_sandbox, probe_login};
use super::sessions::list_session_files;
use super::{AgentDriver, AgentRequest, Cli, Context, Event, Invocation, Session, SessionError, StreamParser};
use crate::shell::Environment;

const PROGRAM: &str = "claude";
/// It introduced `--permission-prompts`.
pub(super) const REQUIRED_VERSION: VersionRequirement =
    VersionRequirement { program: PROGRAM, minimum: Version::new(2, 1, 259), update_command: "claude update" };

pub(super) struct ClaudeDriver;

impl AgentDriver for ClaudeDriver {
    fn program(&self) -> &'static str {
        PROGRAM
    }

    fn login_command(&self) -> Option<&'static str> {
        Some("claude auth login")
    }

    fn accepts_session_id(&self) -> bool {
        true
    }

    fn needs_sandbox_to_plan(&self) -> bool {
        false
    }

    fn validate_request(&self, _request: &AgentRequest<'_>) -> Result<()> {
        Ok(())
    }

    fn check_available(&self, is_confined: bool, environment: &Environment) -> Result<()> {
        ensure!(
            environment.find_program(PROGRAM).is_some(),
            "claude is not on PATH; `npm install -g @anthropic-ai/claude-code` installs it"
        );
        if is_confined { check_linux_sandbox_programs(environment) } else { Ok(()) }
    }

    fn probe_installation(&self, is_confined: bool, environment: &Environment) -> Result<String> {
        self.check_available(is_confined, environment)?;
        let version = REQUIRED_VERSION.probe_version(environment)?;
        if is_confined {
            probe_linux_sandbox("bwrap", &list_bwrap_arguments(), environment)?;
        }
        Ok(version)
    }

    fn query_login(&self, environment: &Environment) -> Option<bool> {
        Some(probe_login(PROGRAM, &["auth", "status"], environment))
    }

    fn list_required_credentials(&self, _command: &[String], environment: &Environment) -> Vec<String> {
        credentials::list_required_credentials(environment)
    }

    fn list_sessions(&self) -> Vec<Session> {
        list_session_files(Cli::Claude, &settings::get_config_directory("~/.claude").join("projects"), 2)
    }

    fn run_headless(&self, home: &Home, invocation: &Invocation) -> Result<ExitCode> {
        command::exec_headless(home, invocation).map(|never| match never {})
    }

    fn is_attachable(&self) -> bool {
        true
    }

    fn build_interactive_command(&self, context: &Context<'_>, session: &str) -> Result<Command> {
        Ok(command::build_interactive_command(context, session))
    }

    fn build_completion_command(&self, instructions: &str, directory: &Path) -> Result<Command> {
        Ok(command::build_command_without_tools(instructions, directory))
    }

    fn parse_events<'a>(&self, line: &'a Value) -> Vec<Event<'a>> {
        stream::parse_events(line)
    }

    fn create_stream_parser(&self) -> Box<dyn StreamParser> {
        Box::new(stream::ClaudeParser::default())
    }

    /// A missing session has a `result` event.
    fn classify_session_error(&self, stderr: &str) -> Option<SessionError> {
        stderr.contains("is already in use").then_some(SessionError::IdInUse)
    }
}

fn list_bwrap_arguments() -> Vec<&'static str> {
    let mut arguments = vec!["--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net", "--unshare-pid"];
    // A container that forbids this mount needs Claude Code's `enableWeakerNestedSandbox`.
    if !settings::uses_weaker_nested_sandbox() {
        arguments.extend(["--proc", "/proc"]);
    }
    arguments.push("true");
    arguments
}
