//! The slow steps. Each runs as `execbro job` under a supervisor: it reads its input from stdin, writes its result to
//! its run directory, and is safe to rerun after a crash at any point.
//!
//! The crate exports job inputs, job outputs, entry points and functions that do not block, apart from [`blocking`].

mod agent_command;
mod base;
mod branch;
mod cache_cleanup;
mod checkout;
mod checkpoint;
mod checkpoint_cleanup;
mod checks;
mod child_metro;
mod commit_checkout;
mod deliver;
mod denied_paths;
mod device;
mod device_claim;
mod environment;
pub mod exec_run;
mod finish;
mod in_place;
mod launch;
mod metro_command;
mod native_build;
mod notification;
mod operate;
mod output;
mod outside_git;
mod preflight;
mod prepare;
mod privacy;
mod project_tools;
pub mod prompts;
mod proof;
mod protected_changes;
mod protection;
mod publication;
mod pull_request;
mod rebase;
mod report;
mod settings;
mod signals;
pub mod stale_locks;
mod sync;
pub mod templates;
mod tickets;
mod timeouts;
mod update;
mod user_commits;
mod verify_commit;
mod workspace;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Result;
use execbro_disk::{Durability, Home, failpoint, read_json, write_json};
use execbro_drivers::diagnostic::Diagnostic;
use execbro_drivers::environment::credentials::append_withheld_hint;
use execbro_drivers::git::{CollectionResult, CommitRejectedError, MergeConflict};
use execbro_drivers::metro::{AppError, MetroTimeoutError};
use execbro_drivers::native::Os;
use execbro_drivers::outage::Outage;
use execbro_drivers::runs::{Exit, ProcessSpec, Run};
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::CommandError;
use execbro_resources::{CheckResult, Checkpoint, OperationSpec, Platform, RepoSpec, Task, Workspace};
use serde::{Deserialize, Serialize};

pub use self::agent_command::{check_agent, get_agent_cli, list_installed_agents};
pub use self::cache_cleanup::{CleanupPlan, PrewarmRequest, list_app_caches};
pub use self::checkout::{get_checkout_path, open_checkout};
pub use self::checkpoint_cleanup::CheckpointCleanup;
pub use self::deliver::Delivered;
pub use self::device::{DeviceJob, PROBE_FILE, Probe, get_native_os};
pub use self::environment::open_secret_store;
use self::environment::{project_environment, register_task_secrets};
pub use self::launch::Target;
pub use self::native_build::BuildSource;
pub use self::notification::Notification;
pub use self::privacy::list_reply_fragments;
pub use self::pull_request::{
    FailedCheck, Feedback, InspectionQuery, PullRequestObservation, PullRequestPoll, PullRequestQuery, ReviewComment,
    ThreadAnswer, compute_conflict_key,
};
pub use self::settings::{get_current_config, load_config, read_config};
pub use self::signals::{PARSED_OUTPUT_FILE, ParsedOutput};
pub use self::sync::{TASK_DIRECTORY_FILE, TaskDirectory};
pub use self::tickets::{
    AdmittedTicket, TicketAnswer, TicketContent, TicketReport, TicketSync, TicketSyncResult, TicketUpdate,
    TrackedTicket,
};
pub use self::update::Updated;
use self::workspace::{TaskWorkspace, mask_logs, open_repository};
pub use self::workspace::{format_owner_id, get_resolved_spec, is_worktree_replaced};

/// The functions for `cli` that run child processes or read the user's files. `reconcilers` must not use this module.
pub mod blocking {
    pub use crate::agent_command::build_agent_context;
    pub use crate::deliver::check_remote;
    pub use crate::environment::load_redactor;
    pub use crate::preflight::{Inspection, inspect_repo};
    pub use crate::workspace::open_repository;
}

const RESULT_FILE: &str = "result.json";

/// What the caller provides to build the command of a child process.
pub trait SpawnContext {
    /// The path of the `execbro` binary.
    fn get_executable(&self) -> &Path;
    fn get_home(&self) -> &Home;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    Prepare(Box<Task>),
    Update(Box<Task>),
    Commit(Box<Task>),
    Checks(Box<Task>),
    #[serde(rename = "Survey")]
    ResolveBuilds(Box<Task>),
    /// With the build directory.
    Build(OperationSpec, PathBuf),
    /// A planned Operation, with its name.
    #[serde(rename = "Operate")]
    RunOperation(String, OperationSpec),
    #[serde(rename = "Warm")]
    PrewarmBundles(Box<Task>),
    BaseMetro(Box<Task>),
    BaseBuild(Box<Task>),
    Bridge(Box<Task>),
    #[serde(rename = "Launch")]
    LaunchApp(Box<Task>, Vec<Target>),
    Device(Os, DeviceJob),
    /// The browser's DevTools port and the output file.
    #[serde(rename = "Film")]
    RecordBrowser(u16, PathBuf),
    Deliver(Box<Task>),
    /// Pushes to this ref, unless the last checkpoint has the same content.
    Checkpoint(Box<Task>, String, Option<Checkpoint>),
    DeleteCheckpoints,
    /// Whether the agent had edited a file by this time.
    FindEdits(Box<Task>, jiff::Timestamp),
    Snapshot(Box<Task>),
    Save(Box<Task>),
    Report(Box<Task>),
    /// Writes `task-report.md` for the delivery gate.
    DraftReport(Box<Task>),
    Sync(String, Box<RepoSpec>),
    Preflight(Box<RepoSpec>),
    SyncTickets(Box<TicketSync>),
    PollPullRequests(PullRequestPoll),
    #[serde(rename = "Tidy")]
    CleanCaches(CleanupPlan),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Prepared(Box<Prepared>),
    /// The state of the branch; `changed` is whether it differs from its base.
    OnBranch {
        collected: CollectionResult,
        changed: bool,
        worktree_removed: bool,
        /// `None` if they were not determined again.
        #[serde(default)]
        protected_changes: Option<Vec<execbro_resources::ProtectedChange>>,
        /// Only from the checks job. None is `Failed`.
        #[serde(default)]
        checks: Vec<CheckResult>,
    },
    /// A check has a failure that the agent must fix.
    ChecksFailed {
        message: String,
        checks: Vec<CheckResult>,
    },
    #[serde(rename = "Surveyed")]
    BuildsResolved(Vec<(Platform, BuildSource)>),
    /// The directory that contains the built app.
    Built(PathBuf),
    /// The exit status of a plan's command.
    Exited {
        code: Option<i32>,
        signal: Option<i32>,
    },
    /// The app launched. One screenshot per device.
    Launched(Vec<PathBuf>),
    Proved(execbro_bridge::Evidence),
    /// The worktree is no longer the commit that was to be proved.
    #[serde(rename = "Moved")]
    CommitChanged,
    Updated(Box<Updated>),
    Delivered(Delivered),
    Checkpointed(Checkpoint),
    FoundEdits(bool),
    Reported {
        warnings: Vec<String>,
        url: Option<String>,
    },
    TicketsSynced(Box<TicketSyncResult>),
    PullRequestsPolled(Vec<PullRequestObservation>),
    /// The result of a Repo's preflight.
    Inspected(Vec<Diagnostic>),
    /// The Task cannot be prepared until the user fixes the cause in `message`.
    RepoUnusable {
        message: String,
        has_worktree: bool,
    },
    /// The job is blocked until the user resolves the cause in this message.
    Blocked(String),
    Done,
    /// The Task's changes caused the failure, and the agent can fix it.
    Rejected(String),
    /// The dependencies' branches do not merge.
    Conflict(String),
    /// A retry would fail in the same way.
    #[serde(rename = "Impossible")]
    PermanentFailure(String),
    /// A command that the job ran was killed, as by a shutdown or the out-of-memory killer. Holds its output.
    CommandKilled(String),
    /// Metro is running, but did not answer in time.
    MetroTimedOut(String),
    /// A server was unreachable or overloaded.
    Outage(Outage),
    Failed(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    pub worktree: PathBuf,
    pub branch: String,
    pub base_commit: String,
    /// Empty unless the branch is new.
    #[serde(default)]
    pub fork_points: Vec<String>,
    #[serde(default)]
    pub excluded_commits: Vec<String>,
    /// A dependency is based on commits that must not be published.
    #[serde(default)]
    pub needs_rebase: bool,
    pub workspace: Workspace,
    /// A description of the dependencies' source.
    pub dependencies: String,
    pub warnings: Vec<String>,
}

impl Job {
    pub fn into_process_spec(self, context: &impl SpawnContext, run: &Run, log: PathBuf) -> Result<ProcessSpec> {
        let mut command = Command::new(context.get_executable());
        command
            .arg("job")
            .arg(run.file_path(RESULT_FILE))
            .env(execbro_drivers::failure_excerpt::LOG_PATH_VARIABLE, &log);
        let timeout = self.get_timeout();
        Ok(ProcessSpec {
            stdin: serde_json::to_vec(&(context.get_home(), self))?,
            timeout,
            ..ProcessSpec::with_log(command, log)
        })
    }

    /// Returns the Task, if the job handles its files or its output.
    fn get_task(&self) -> Option<&Task> {
        match self {
            Self::Prepare(task)
            | Self::Commit(task)
            | Self::Checks(task)
            | Self::ResolveBuilds(task)
            | Self::PrewarmBundles(task)
            | Self::BaseBuild(task)
            | Self::LaunchApp(task, _)
            | Self::Update(task)
            | Self::Deliver(task)
            | Self::Checkpoint(task, ..)
            | Self::Snapshot(task)
            | Self::Save(task) => Some(task),
            _ => None,
        }
    }

    fn run(self, home: &Home, run_directory: &Path) -> Result<Outcome> {
        if let Some(task) = self.get_task() {
            register_task_secrets(home, task);
        }
        if let Self::Prepare(task) = &self {
            tickets::download_ticket_images(home, task)?;
        }
        match &self {
            Self::Commit(task) => drop(mask_logs(home, task)),
            // The report's transcript is a link to the log, to which the next turn adds unmasked lines.
            Self::Prepare(task) | Self::Update(task) if !task.status.turns.is_empty() => {
                crate::report::withdraw_transcript(home, task.name())?;
            }
            _ => {}
        }
        let in_place = |task: &Task| task.status.progress.is_in_place();
        match self {
            Self::Prepare(task) if in_place(&task) => {
                preflight::catch_diagnostic(home, &task, in_place::prepare_workspace(home, &task))
            }
            Self::Commit(task) if in_place(&task) => in_place::commit_changes(home, &task),
            Self::Checks(task) if in_place(&task) => in_place::run_checks(home, &task, run_directory),
            Self::Save(task) if in_place(&task) => in_place::save_work(home, &task),
            Self::Update(task) => update::update_branch(home, &task),
            Self::Deliver(task) => deliver::deliver_commit(home, &task),
            Self::Checkpoint(task, name, last) => checkpoint::create_checkpoint(home, &task, &name, last.as_ref()),
            Self::DeleteCheckpoints => checkpoint_cleanup::delete_checkpoints(home),
            Self::FindEdits(task, cutoff) => {
                TaskWorkspace::open(home, &task)?.has_edits(cutoff.try_into()?).map(Outcome::FoundEdits)
            }
            Self::RecordBrowser(debug_port, file) => device::record_browser(debug_port, &file, run_directory),
            Self::Prepare(task) => preflight::catch_diagnostic(home, &task, prepare::prepare_workspace(home, &task)),
            Self::Preflight(repo) => Ok(preflight::run_job(home, &repo)),
            Self::Commit(task) => finish::commit_changes(home, &task),
            Self::Checks(task) => finish::run_checks(home, &task, run_directory),
            Self::ResolveBuilds(task) => native_build::resolve_builds(home, &task),
            Self::Build(spec, scratch) => native_build::build_app(home, &spec, &scratch),
            Self::RunOperation(name, spec) => operate::run_operation(home, &name, &spec, run_directory),
            Self::BaseBuild(task) => proof::test_base_build(home, &task, run_directory),
            Self::BaseMetro(task) => child_metro::test_base_metro(home, &task, run_directory),
            Self::PrewarmBundles(task) => launch::prewarm_bundles(home, &task),
            Self::Bridge(task) => launch::serve_bridge(home, &task, run_directory),
            Self::LaunchApp(task, targets) => launch::launch_app(home, &task, &targets),
            Self::Device(os, job) => device::run_job(home, os, job, run_directory),
            Self::Snapshot(task) => finish::create_snapshot(home, &task),
            Self::Save(task) => finish::save_work(home, &task),
            Self::Report(task) => crate::report::write_report(home, *task),
            Self::DraftReport(task) => report::write_draft_report(home, *task),
            Self::Sync(name, repo) => sync::sync_repo(home, (&name, &repo), run_directory),
            Self::SyncTickets(sync) => tickets::sync_tickets(home, &sync),
            Self::PollPullRequests(poll) => pull_request::poll_pull_requests(home, &poll),
            Self::CleanCaches(cleanup_plan) => cache_cleanup::clean_caches(home, &cleanup_plan),
        }
    }
}

pub fn read_outcome(run: &Run) -> Option<Outcome> {
    read_json(&run.file_path(RESULT_FILE)).ok().flatten()
}

/// The entry point of `execbro job`.
pub fn main(result_file: &Path) -> Result<ExitCode> {
    let (home, job): (Home, Job) = serde_json::from_str(&std::io::read_to_string(std::io::stdin())?)?;
    let is_stage_job = matches!(job, Job::Prepare(_) | Job::Update(_) | Job::Commit(_) | Job::Checks(_));
    let task = job.get_task().cloned();
    let result = job.run(&home, result_file.parent().unwrap_or(result_file));
    if let Some(task) = task.as_ref().filter(|_| result.is_err()) {
        // The job may have detected a token in the work.
        let _ = environment::open_secret_store(&home, task).save_digests(&execbro_drivers::secrets::lock_redactor());
    }
    // `CommitRejectedError` names a variable to say that its value leaked, not that it is missing.
    let task = task.filter(|_| !result.as_ref().is_err_and(|error| error.is::<CommitRejectedError>()));
    let mut outcome = match result {
        Ok(outcome) => outcome,
        Err(error) if error.downcast_ref::<CommandError>().is_some_and(CommandError::was_killed) => {
            if is_stage_job {
                write_json(result_file, &Outcome::CommandKilled(masked(&format!("{error:#}"))), Durability::Unsynced)?;
            }
            return Ok(Exit::KILLED_CODE.into());
        }
        Err(error) if error.is::<CommitRejectedError>() || error.is::<AppError>() => {
            Outcome::Rejected(masked(&format!("{error:#}")))
        }
        Err(ref error) if let Some(outage) = error.downcast_ref::<Outage>() => {
            Outcome::Outage(Outage { message: masked(&format!("{error:#}")), ..outage.clone() })
        }
        Err(error) if error.is::<MetroTimeoutError>() => Outcome::MetroTimedOut(error.to_string()),
        Err(error) if error.is::<MergeConflict>() => Outcome::Conflict(format!("{error:#}")),
        Err(error) => Outcome::Failed(masked(&format!("{error:#}"))),
    };
    if let Outcome::Failed(cause) | Outcome::Rejected(cause) | Outcome::ChecksFailed { message: cause, .. } =
        &mut outcome
        && let Some(Ok(environment)) = task.as_ref().map(project_environment)
    {
        *cause = append_withheld_hint(cause, &environment.withheld);
    }
    failpoint::record_side_effect(format_args!("job done"));
    write_json(result_file, &outcome, Durability::Unsynced)?;
    let (Outcome::Failed(cause) | Outcome::Rejected(cause) | Outcome::ChecksFailed { message: cause, .. }) = outcome
    else {
        return Ok(ExitCode::SUCCESS);
    };
    eprintln!("error: {}", cause.lines().next().unwrap_or_default().trim_end_matches(':'));
    Ok(ExitCode::FAILURE)
}
