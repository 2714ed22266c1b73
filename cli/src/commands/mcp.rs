//! The commands for agents' tools.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use clap::Subcommand;
use execbro_bridge::Bridge;
use execbro_disk::{Durability, Home, write_atomic};
use execbro_drivers::agents::TASK_VARIABLE;
use execbro_mcp::ServerMode;
use serde_json::json;

use super::replay::{ReplayArgs, replay_flows};
use super::tool::{ToolArguments, run_tool_command};
use crate::output::{print, print_notice};

const SKILLS: [(&str, &str); 3] = [
    ("execbro-operations", include_str!("../../bundled/skills/execbro-operations/SKILL.md")),
    ("execbro-debug", include_str!("../../bundled/skills/execbro-debug/SKILL.md")),
    ("execbro-tasks", include_str!("../../bundled/skills/execbro-tasks/SKILL.md")),
];

#[derive(Subcommand)]
pub enum ToolCommand {
    /// For agents: serve execbro's tools over MCP, on standard input and output
    Mcp,
    /// For agents: call one of those tools on a Task's running app
    Tool(ToolArguments),
    /// Play Maestro flows, or those of a Task's report, on an app that you are running
    Replay(ReplayArgs),
    /// The Agent Skills that come with execbro
    #[command(subcommand)]
    Skill(SkillCommand),
    /// What a `logs` Operation runs for the JavaScript console.
    #[command(hide = true)]
    Console { port: u16 },
}

#[derive(Subcommand)]
pub enum SkillCommand {
    /// Print the directory that contains the skills, to copy into an agent's skills directory
    Path,
}

pub fn dispatch(command: ToolCommand) -> Result<()> {
    let home = Home::from_env()?;
    match command {
        ToolCommand::Mcp => serve_mcp(ServerMode::Standalone),
        ToolCommand::Console { port } => follow_console(home, port),
        ToolCommand::Tool(arguments) => run_tool_command(home, arguments),
        ToolCommand::Replay(arguments) => replay_flows(home, &arguments),
        ToolCommand::Skill(SkillCommand::Path) => print_skills_path(""),
    }
}

/// Inside a Task, serves that Task's tools regardless of `mode`.
pub fn serve_mcp(mode: ServerMode) -> Result<()> {
    let task = std::env::var(TASK_VARIABLE).ok().filter(|task| !task.is_empty());
    execbro_mcp::serve(
        &super::projects::create_operations(super::create_local_client()?),
        task.map_or(mode, ServerMode::Task),
    )
}

/// Prints the directory of the skill `name`, or of all skills if `name` is empty.
pub fn print_skills_path(name: &str) -> Result<()> {
    let directory = Home::from_env()?.cache().join("skills");
    for (name, text) in SKILLS {
        write_atomic(&directory.join(name).join("SKILL.md"), text.as_bytes(), Durability::Unsynced)?;
    }
    Ok(print(directory.join(name).components().as_path().display())?)
}

fn follow_console(home: Home, port: u16) -> Result<()> {
    let bridge = Bridge::standalone(home, BTreeMap::new());
    let mut log_cursors = HashMap::new();
    let mut last_status = String::new();
    loop {
        let connection_status = bridge.call_tool("connect_metro", json!({"port": port})).text;
        if connection_status != last_status {
            print_notice(&connection_status);
            last_status = connection_status;
        }
        for _ in 0..10 {
            bridge.read_new_logs(&mut log_cursors).iter().try_for_each(print)?;
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }
}
