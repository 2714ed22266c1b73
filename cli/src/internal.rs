//! The commands by which execbro runs itself. They are parsed apart, since a Task starts a dozen and the users' grammar is large.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use execbro_disk::Home;
use execbro_drivers::agents;
use execbro_jobs::exec_run;
use execbro_jobs::stale_locks;

#[derive(Parser)]
pub enum Command {
    Supervise {
        #[arg(long)]
        sweep: bool,
        folder: PathBuf,
    },
    Job {
        result_file: PathBuf,
    },
    #[command(name = exec_run::VERB)]
    ExecRun {
        record_file: PathBuf,
    },
    #[command(name = stale_locks::SUBCOMMAND)]
    ClearUp {
        home: PathBuf,
        repo: PathBuf,
        worktree: PathBuf,
        branch: String,
    },
    #[command(name = agents::LAUNCHER_VERB)]
    RunAgent {
        invocation: String,
    },
}

pub fn is_internal_command(subcommand: &OsStr) -> bool {
    subcommand.to_str().is_some_and(Command::has_subcommand)
}

pub fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Supervise { sweep, folder: directory } => {
            execbro_drivers::runs::supervise_run(&directory, sweep).map(|()| ExitCode::SUCCESS)
        }
        Command::Job { result_file } => execbro_jobs::main(&result_file),
        Command::ExecRun { record_file } => exec_run::main(&record_file),
        Command::ClearUp { home, repo, worktree, branch } => {
            stale_locks::main(&Home::open(&home)?, &repo, &worktree, &branch).map(|()| ExitCode::SUCCESS)
        }
        Command::RunAgent { invocation } => agents::run_agent(&invocation),
    }
}
