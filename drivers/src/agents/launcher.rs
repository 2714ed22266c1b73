//! The first process of an agent CLI's run. It does the steps that run programs or read the user's settings, which a
//! reconcile must not, and then starts the CLI.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use execbro_disk::Home;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Cli, Confinement, Usage};
use crate::shell::Environment;

/// The hidden command whose body is [`run_agent`].
pub const LAUNCHER_VERB: &str = "run-agent";
/// The `type` of the event that reports why the CLI was not started.
pub(super) const STARTUP_FAILURE_EVENT: &str = "execbro.startup_failed";

/// One headless run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub cli: Cli,
    /// `agent.command`, which is empty unless the Task names the program.
    pub command: Vec<String>,
    /// It is removed with the run.
    pub run_directory: PathBuf,
    pub worktree: PathBuf,
    /// The repository that `worktree` belongs to; `None` for a plain directory.
    pub checkout: Option<PathBuf>,
    /// `None` in the first run of a CLI that chooses the id.
    pub session: Option<String>,
    pub resume: bool,
    pub model: Option<String>,
    /// What remains of the budget.
    pub budget_usd: Option<f64>,
    /// The session's usage in previous runs.
    pub previous_usage: Usage,
    pub system_prompt: String,
    /// `None` for `permissions: full`.
    pub confinement: Option<Confinement>,
    /// Where a confined agent may store its own state.
    pub state_directories: Vec<PathBuf>,
    /// The user's MCP servers whose tools are approved, besides execbro's.
    pub mcp_servers: Vec<String>,
    /// A turn that only plans.
    pub read_only: bool,
}

/// Runs the CLI that the JSON-encoded [`Invocation`] describes, in this process's environment.
pub fn run_agent(encoded_invocation: &str) -> Result<ExitCode> {
    let invocation: Invocation = serde_json::from_str(encoded_invocation)?;
    start_cli(&invocation).or_else(|error| {
        let message = format!("{error:#}");
        eprintln!("{message}");
        println!("{}", json!({"timestamp": Timestamp::now(), "type": STARTUP_FAILURE_EVENT, "message": message}));
        Ok(ExitCode::FAILURE)
    })
}

fn start_cli(invocation: &Invocation) -> Result<ExitCode> {
    let home = Home::from_env()?;
    let driver = invocation.cli.driver();
    driver.probe_installation(invocation.confinement.is_some(), &Environment::default())?;
    driver.run_headless(&home, invocation)
}
