//! RunDocket's command line.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use execbro_mcp::ServerMode;

use crate::commands::mcp::{self, SkillCommand};
use crate::commands::projects::{self, ProjectCommand, ReadinessArgs};

/// RunDocket's commands, served by execbro.
#[derive(Parser)]
#[command(name = "rundocket", version)]
pub enum Command {
    #[command(flatten)]
    Projects(ProjectCommand),
    /// Check a project's toolchains, logins, dev server and devices
    Doctor(ReadinessArgs),
    /// The Agent Skill
    #[command(subcommand)]
    Skill(SkillCommand),
    /// Serve the tools over MCP, on standard input and output
    Mcp,
}

pub fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Projects(command) => return projects::dispatch(command),
        Command::Doctor(readiness) => return projects::run_doctor(readiness),
        Command::Skill(SkillCommand::Path) => mcp::print_skills_path("execbro-operations"),
        Command::Mcp => mcp::serve_mcp(ServerMode::RunDocket),
    }?;
    Ok(ExitCode::SUCCESS)
}
