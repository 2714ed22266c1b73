//! The interface between execbro and an agent CLI.

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use execbro_disk::Home;
use serde_json::Value;

use super::{Context, Event, Invocation, Session, SessionError, TranscriptSummary};
use crate::shell::Environment;

/// The parts of a Task's spec that an agent CLI may not support.
pub struct AgentRequest<'a> {
    pub prompt: &'a str,
    pub budget_usd: Option<f64>,
    /// `agent.command`, which is empty unless the Task names the program.
    pub command: &'a [String],
}

/// All that differs between agent CLIs.
pub trait AgentDriver: Sync {
    fn program(&self) -> &'static str;

    fn login_command(&self) -> Option<&'static str>;

    /// Whether execbro chooses the id of a new session. Otherwise the CLI reports the id in its stream.
    fn accepts_session_id(&self) -> bool;

    /// Whether only the sandbox keeps a plan turn from writing, so that it is confined with `permissions: full` too.
    fn needs_sandbox_to_plan(&self) -> bool;

    /// Rejects a `request` that the CLI cannot fulfil.
    fn validate_request(&self, request: &AgentRequest<'_>) -> Result<()>;

    /// Checks that the CLI, and its sandbox's programs if `is_confined`, are on `PATH`. Runs no program.
    fn check_available(&self, is_confined: bool, environment: &Environment) -> Result<()>;

    /// Checks that the CLI is recent enough and, if `is_confined`, that its sandbox starts. Returns its version or
    /// its path. It runs programs, so no reconcile may call it.
    fn probe_installation(&self, is_confined: bool, environment: &Environment) -> Result<String>;

    /// Whether the CLI has credentials. Their validity is not checked. `None` if only a run can tell.
    fn query_login(&self, environment: &Environment) -> Option<bool>;

    /// Returns those of the credentials that `environment` withholds which the CLI needs to reach its model.
    /// `command` is as in [`AgentRequest`].
    fn list_required_credentials(&self, command: &[String], environment: &Environment) -> Vec<String>;

    /// Returns the sessions that the CLI has stored on this machine.
    fn list_sessions(&self) -> Vec<Session>;

    /// Runs one turn, with this process's stdin as the prompt and its stdout as the transcript.
    fn run_headless(&self, home: &Home, invocation: &Invocation) -> Result<ExitCode>;

    /// Whether a user can open its sessions in a terminal.
    fn is_attachable(&self) -> bool;

    /// Builds the command that resumes `session` interactively.
    fn build_interactive_command(&self, context: &Context<'_>, session: &str) -> Result<Command>;

    /// Builds the command that prints one response to its stdin, without tools or a session.
    fn build_completion_command(&self, instructions: &str, directory: &Path) -> Result<Command>;

    /// Returns the events in one `line` of a transcript; none if another CLI wrote it.
    fn parse_events<'a>(&self, line: &'a Value) -> Vec<Event<'a>>;

    fn create_stream_parser(&self) -> Box<dyn StreamParser>;

    /// Classifies the `stderr` of a run that exited without a result.
    fn classify_session_error(&self, stderr: &str) -> Option<SessionError>;
}

/// Interprets the transcript of one run.
pub trait StreamParser: Send {
    /// Updates `summary` with the next `line`. An unknown line is skipped.
    fn apply_line(&mut self, line: &Value, summary: &mut TranscriptSummary);
}
