//! The actions on one Task.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use clap_complete::ArgValueCompleter;
use execbro_client::{Client, RequestHandle};
use execbro_controller::SourceFile;
use execbro_drivers::agents::TASK_VARIABLE;
use execbro_drivers::runs::is_inside_run;
use execbro_resources::{
    Action, Delivery, Finish, FinishOutcome, Key, OperationSpec, ReportStage, RequestDetails, Review, Spec, Task,
    VerdictKind,
};
use strum::VariantNames;

use super::approval::confirm_pending_approval;
use super::warn_if_controller_is_down;
use crate::completion;
use crate::output::{print, print_notice};

#[derive(Subcommand)]
pub enum TaskActionCommand {
    /// Stop a Task, keeping its work on its branch; or with operation/NAME, an Operation
    Cancel(TaskName),
    /// Run an ended Task again on a new branch, keeping the old one
    Retry(TaskName),
    /// Stop a Task for now, keeping its worktree and session
    Suspend(TaskName),
    /// Resume a suspended Task
    Resume(TaskName),
    /// Take over a Task's agent session yourself
    Attach(TaskName),
    /// Let a Task go on with the plan or commit that it shows
    Approve(GateArgs),
    /// Send a Task's plan or commit back to its agent
    Reject {
        #[command(flatten)]
        gate: GateArgs,
        /// What should be different
        #[arg(short, long)]
        message: String,
    },
    /// Answer a Task's questions or ask it for more, in the same session and on the same branch
    Reply {
        #[command(flatten)]
        name: TaskName,
        /// What to tell the agent, or - for standard input
        text: String,
    },
    /// Put a Task's finished work on top of its base branch as that is now
    Rebase(TaskName),
    /// Deliver a Task's finished work, again or in another way
    Deliver {
        #[command(flatten)]
        name: TaskName,
        /// Instead of the Task's own delivery
        #[arg(long = "as", value_name = "push|pullRequest|direct")]
        way: Option<Delivery>,
    },
    #[command(flatten)]
    Shared(SharedCommand),
}

/// Those that `execbro-task` has too.
#[derive(Subcommand)]
pub enum SharedCommand {
    /// Write an ended Task's report again, and print it
    Report {
        #[command(flatten)]
        name: TaskName,
        /// The first stage to make again
        #[arg(long, value_name = "STAGE", value_parser = parse_report_stage)]
        from: Option<ReportStage>,
        /// The model that writes the report's summary
        #[arg(long)]
        model: Option<String>,
    },
    /// For agents: get a device with the app running on it, or reload the app
    Provision(CurrentTaskArgs),
    /// For agents: the same, with the native app built anew
    Rebuild(CurrentTaskArgs),
    /// For agents: declare a plan, or the decisions that only a user can make
    Verdict {
        #[command(flatten)]
        own: CurrentTaskArgs,
        /// The file holds a short plan
        #[arg(long, required_unless_present = "needs_decisions", conflicts_with = "needs_decisions")]
        proceed: bool,
        /// The file holds the decisions, each with its options and why nothing settles it
        #[arg(long)]
        needs_decisions: bool,
        /// A Markdown file, or - for standard input
        #[arg(long, value_name = "PATH")]
        file: PathBuf,
    },
    /// For agents: declare that the task is done or blocked, before exiting
    Finish {
        #[command(flatten)]
        own: CurrentTaskArgs,
        /// With blocked, the Task fails, and its work is saved and not delivered
        #[arg(long, value_name = "done|blocked", value_parser = parse_outcome)]
        outcome: FinishOutcome,
        /// What changed, or what blocks the task, for the report and the pull request
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true, default_value = "", hide_default_value = true)]
        summary: String,
        /// The message of this turn's commit [default: the Task's title]
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        commit_message: Option<String>,
        /// The pull request's title [default: the Task's title]
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        title: Option<String>,
    },
}

#[derive(Args)]
pub struct TaskName {
    /// The Task's name
    #[arg(add = ArgValueCompleter::new(completion::complete_task_names))]
    pub task: String,
}

#[derive(Args)]
pub struct CurrentTaskArgs {
    /// The Task's name
    #[arg(env = TASK_VARIABLE, hide_env_values = true)]
    task: String,
}

#[derive(Args)]
pub struct GateArgs {
    #[command(flatten)]
    name: TaskName,
    /// The hash of the plan or commit that you reviewed. Without it, approve prints the pending one and asks for confirmation
    #[arg(long)]
    hash: Option<String>,
}

fn parse_report_stage(text: &str) -> Result<ReportStage> {
    text.parse().ok().with_context(|| format!("the stages are {}", ReportStage::VARIANTS.join(", ")))
}

fn parse_outcome(text: &str) -> Result<FinishOutcome> {
    text.parse().ok().context("the outcomes are done and blocked")
}

pub fn dispatch(client: &Client, command: TaskActionCommand) -> Result<()> {
    let send_simple_request =
        |name: TaskName, action| send_request(client, &name.task, action, |task| client.send_request(task, action));
    match command {
        TaskActionCommand::Cancel(name) => match Key::try_from(name.task.clone()) {
            Ok(key) if key.kind == OperationSpec::KIND => super::projects::cancel_operation(&key.name),
            _ => send_simple_request(name, Action::Cancel),
        },
        TaskActionCommand::Retry(name) => send_simple_request(name, Action::Retry),
        TaskActionCommand::Rebase(name) => send_simple_request(name, Action::Rebase),
        TaskActionCommand::Suspend(name) => set_suspended(client, &name.task, true),
        TaskActionCommand::Resume(name) => set_suspended(client, &name.task, false),
        TaskActionCommand::Attach(name) => super::attach::attach_session(client, &name.task),
        TaskActionCommand::Approve(gate) => send_request(client, &gate.name.task, Action::Approve, |task| {
            let hash = gate.hash.clone().map_or_else(|| confirm_pending_approval(client, task), Ok)?;
            client.approve_task(task, &hash)
        }),
        TaskActionCommand::Reject { gate, message } => send_request(client, &gate.name.task, Action::Reject, |task| {
            client.reject_task(task, &gate.resolve_approval_hash(task)?, &message)
        }),
        TaskActionCommand::Reply { name, text } => {
            let text = if text == "-" { crate::input::read_stdin_text()? } else { text };
            send_request(client, &name.task, Action::Reply, |task| client.send_reply(task, &text))
        }
        TaskActionCommand::Deliver { name, way: delivery_mode } => {
            let details = RequestDetails { delivery: delivery_mode, ..RequestDetails::default() };
            send_request(client, &name.task, Action::Deliver, |task| {
                client.send_request_with_details(task, Action::Deliver, details)
            })
        }
        TaskActionCommand::Shared(command) => dispatch_shared(client, command),
    }
}

pub fn dispatch_shared(client: &Client, command: SharedCommand) -> Result<()> {
    match command {
        SharedCommand::Provision(current_task) => provision_devices(client, &current_task.task, false),
        SharedCommand::Rebuild(current_task) => provision_devices(client, &current_task.task, true),
        SharedCommand::Verdict { own: current_task, proceed, file, .. } => {
            let text = if file.as_os_str() == "-" {
                crate::input::read_stdin_text()?
            } else {
                SourceFile::new(&file).read_text()?
            };
            let kind = if proceed { VerdictKind::Proceed } else { VerdictKind::NeedsDecisions };
            Ok(print(client.declare_verdict(&current_task.task, kind, &text)?)?)
        }
        SharedCommand::Finish { own: current_task, outcome, summary, commit_message, title } => {
            Ok(print(client.finish_turn(&current_task.task, Finish { outcome, summary, commit_message, title })?)?)
        }
        SharedCommand::Report { name, from, model } => {
            let task = client.get_task(&name.task)?;
            if task.status.is_at_delivery_gate() && from.is_none() && model.is_none() {
                return Ok(print(client.read_report(&task)?.trim_end())?);
            }
            wait_for_response(
                client,
                &client.send_request_with_details(
                    &task,
                    Action::Report,
                    RequestDetails { from, model, ..RequestDetails::default() },
                )?,
            )?;
            let task = client.get_task(task.name())?;
            task.status
                .warnings
                .iter()
                .filter(|warning| warning.starts_with("The report"))
                .for_each(|warning| print_notice(format_args!("warning: {warning}")));
            Ok(print(client.read_report(&task)?.trim_end())?)
        }
    }
}

impl GateArgs {
    fn resolve_approval_hash(&self, task: &Task) -> Result<String> {
        if let Some(hash) = &self.hash {
            return Ok(hash.clone());
        }
        let approval =
            task.status.approval.as_ref().with_context(|| format!("{} is not waiting for approval", task.key()))?;
        task.status.plan.iter().filter(|_| approval.gate == Review::Plan).for_each(print_notice);
        Ok(approval.hash.clone())
    }
}

/// Waits for the response, starting a controller if none is running.
pub(super) fn wait_for_response(client: &Client, request_handle: &RequestHandle) -> Result<()> {
    while client.wait_for_response(request_handle, Duration::ZERO)?.is_none() {
        super::controller::ensure_running(client)?;
    }
    Ok(())
}

fn send_request(
    client: &Client,
    name: &str,
    action: Action,
    write: impl FnOnce(&Task) -> Result<RequestHandle>,
) -> Result<()> {
    ensure!(
        !(action.requires_user() && is_inside_run(&client.home.runs())?),
        "only a person can {action}, and this is inside a Task"
    );
    let task = client.get_task(name)?;
    let response = client.wait_for_response(&write(&task)?, Duration::ZERO)?;
    let is_pending = response.is_none();
    print(format_args!(
        "{} {}",
        task.key().qualified_name(),
        response.map_or_else(|| format!("{action} requested"), |response| response.message)
    ))?;
    if is_pending {
        warn_if_controller_is_down(client);
    }
    Ok(())
}

fn set_suspended(client: &Client, name: &str, suspend: bool) -> Result<()> {
    let task = client.get_task(name)?;
    client.set_suspended(&task, suspend)?;
    print(format_args!("{} {}", task.key().qualified_name(), if suspend { "suspended" } else { "resumed" }))?;
    warn_if_controller_is_down(client);
    Ok(())
}

fn provision_devices(client: &Client, task: &str, rebuild: bool) -> Result<()> {
    warn_if_controller_is_down(client);
    let response = client.provision_devices(task, rebuild)?;
    print(&response.message)?;
    Ok(response.screenshots.iter().try_for_each(|path| print(format_args!("Screenshot: {}", path.display())))?)
}
