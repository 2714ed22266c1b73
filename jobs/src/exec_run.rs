//! Starting a Task's agent or Metro. Their commands depend on the user's files, so the run's own process builds the
//! command, and then replaces itself with it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use execbro_disk::{Durability, Home, read_json, write_json};
use execbro_drivers::runs::{ProcessSpec, Run};
use execbro_drivers::{command_log, secrets};
use execbro_resources::Task;
use serde::{Deserialize, Serialize};

use super::environment::{open_secret_store, register_task_secrets};
use crate::{SpawnContext, agent_command, metro_command};

pub const VERB: &str = "exec-run";
const RECORD_FILE: &str = "start.json";

#[derive(Debug, Serialize, Deserialize)]
pub enum Program {
    Agent { denied_paths: Vec<PathBuf> },
    Metro,
}

/// How the program started.
#[derive(Debug, Serialize, Deserialize)]
pub enum StartRecord {
    Started { withheld_variables: BTreeSet<String> },
    Failed { cause: String },
}

pub fn read_start_record(run: &Run) -> Option<StartRecord> {
    read_json(&run.file_path(RECORD_FILE)).ok().flatten()
}

pub fn build_launch(
    program: Program,
    task: &Task,
    run: &Run,
    context: &impl SpawnContext,
    log: PathBuf,
) -> Result<ProcessSpec> {
    let mut command = Command::new(context.get_executable());
    command.arg(VERB).arg(run.file_path(RECORD_FILE));
    // On macOS, the cleanup finds a run's orphaned shells by the directory that the run started in.
    if let Some(worktree) = task.status.worktree.as_ref().filter(|worktree| worktree.is_dir()) {
        command.current_dir(worktree);
    }
    Ok(ProcessSpec {
        stdin: serde_json::to_vec(&(context.get_home(), program, task))?,
        timeout: crate::timeouts::compute_service_timeout(task),
        ..ProcessSpec::with_log(command, log)
    })
}

/// The body of `execbro exec-run`. It returns only if the program cannot start.
pub fn main(record_file: &Path) -> Result<ExitCode> {
    let Err(error) = exec_program(record_file);
    let cause = secrets::masked(&format!("{error:#}"));
    write_json(record_file, &StartRecord::Failed { cause }, Durability::Unsynced)?;
    Ok(ExitCode::FAILURE)
}

fn exec_program(record_file: &Path) -> Result<Infallible> {
    let (home, program, task): (Home, Program, Task) =
        serde_json::from_str(&std::io::read_to_string(std::io::stdin())?)?;
    register_task_secrets(&home, &task);
    let (mut command, prompt) = match program {
        Program::Agent { denied_paths } => {
            let run_directory = record_file.parent().context("the start record has no directory")?;
            agent_command::build_agent_command(&task, &home, run_directory, denied_paths)?
        }
        Program::Metro => (metro_command::build_metro_command(&task, &home)?, String::new()),
    };
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(open_secret_store(&home, &task).restore_replies(&prompt).as_bytes())?;
    stdin.rewind()?;
    let is_removed = |name: &String| command.get_envs().any(|(key, value)| key == name.as_str() && value.is_none());
    let withheld_variables = secrets::list_inherited_credentials().map(|(name, _)| name).filter(is_removed).collect();
    write_json(record_file, &StartRecord::Started { withheld_variables }, Durability::Unsynced)?;
    command_log::record_start(&command).finish("started", String::new);
    Err(command.stdin(stdin).exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}
