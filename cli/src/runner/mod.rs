//! `execbro-task`: execbro-runner's commands, over the same operations as `execbro`.

mod import;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args, Parser};
use execbro_client::{Bucket, Client, get_creation_time};
use execbro_controller::SourceFile;
use execbro_disk::Home;
use execbro_drivers::git::Checkout;
use execbro_resources::{
    DeviceSelector, Metadata, PROMPT_FILE_ANNOTATION, Platform, RepoSpec, Resolution, Task, TaskSpec, Verify,
};

pub use self::import::{ensure_legacy_worker_stopped, import_runner_state, list_descriptor_errors};
use crate::arguments::SetUpCommand;
use crate::commands::task_actions::{self, SharedCommand};
use crate::commands::{dispatch_setup, warn_if_controller_is_down};
use crate::output::{format_table, print, print_notice};

/// execbro-runner's commands. `execbro` has these and more.
#[derive(Parser)]
#[command(name = "execbro-task", version)]
pub enum Command {
    /// Queue a prompt file
    Add(AddArgs),
    /// List all tasks, by bucket
    List,
    /// Show a task's descriptor, log path, session and report
    Show { id: String },
    /// Queue a failed task again as a new one, and remove the original. Its branch stays
    Retry { id: String },
    /// Remove tasks with their worktrees and logs. Their branches stay
    Clean(CleanArgs),
    #[command(flatten)]
    SetUp(SetUpCommand),
    #[command(flatten)]
    Shared(SharedCommand),
}

#[derive(Args)]
pub struct AddArgs {
    /// The prompt, in Markdown
    file: PathBuf,
    /// The checkout [default: the one that holds FILE]
    #[arg(long, value_name = "PATH")]
    repo: Option<PathBuf>,
    /// Such as ios,android [default: ios, else what this machine has]
    #[arg(long, value_name = "PLATFORMS", value_delimiter = ',')]
    devices: Vec<Platform>,
    /// Pin one device, by its UDID or name
    #[arg(long, value_name = "ID")]
    device: Option<String>,
    /// Hold devices while other parallel tasks hold theirs
    #[arg(long)]
    parallel: bool,
    /// Queue it even if a task for this file is queued or running
    #[arg(long)]
    force: bool,
    /// Build the native app even if it is cached
    #[arg(long)]
    force_rebuild: bool,
    /// Allocate a device even if a user is using it
    #[arg(long)]
    force_device: bool,
    /// Start the app before the agent
    #[arg(long)]
    eager: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "all_done", "all_failed", "all_running"])))]
pub struct CleanArgs {
    id: Option<String>,
    /// Every task that is done
    #[arg(long)]
    all_done: bool,
    /// Every task that has failed
    #[arg(long)]
    all_failed: bool,
    /// Every running task, which is stopped and has its work saved
    #[arg(long)]
    all_running: bool,
    /// Allow the id of a queued or running task
    #[arg(long)]
    force: bool,
}

pub fn dispatch(command: Command) -> Result<ExitCode> {
    let client = Client::new(Home::from_env()?);
    if !client.is_controller_running() {
        ensure_legacy_worker_stopped(&client.home)?;
        import_runner_state(&client).iter().for_each(|error| print_notice(format_args!("warning: {error:#}")));
    }
    match command {
        Command::Add(arguments) => add_task(&client, arguments),
        Command::List => list_tasks(&client),
        Command::Show { id } => show_task(&client, &client.get_task(&id)?),
        Command::Retry { id } => {
            let task = client.get_task(&id)?;
            let name = client.retry_as_new(&task)?;
            import::remove_legacy_worktree(&client, &task)?;
            print_queued(&client, &name)
        }
        Command::Clean(arguments) => clean_tasks(&client, &arguments),
        Command::SetUp(command) => dispatch_setup(&client, command),
        Command::Shared(command) => task_actions::dispatch_shared(&client, command),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn print_queued(client: &Client, name: &str) -> Result<()> {
    print(format_args!("Queued {name}"))?;
    warn_if_controller_is_down(client);
    Ok(())
}

fn add_task(client: &Client, mut arguments: AddArgs) -> Result<()> {
    let file = fs_err::canonicalize(&arguments.file)?;
    let prompt = SourceFile::new(&file).read_text()?;
    let path = file.display().to_string();
    let checkout =
        Checkout::open(arguments.repo.as_deref().or(file.parent()).unwrap_or(&file)).context("pass --repo PATH")?;
    if arguments.device.is_some() {
        ensure!(arguments.devices.len() <= 1, "--device needs exactly one entry in --devices");
        arguments.devices.resize(1, Platform::Ios);
    }
    if !arguments.force {
        for active_task in client
            .store
            .list_summaries(<TaskSpec as execbro_resources::Spec>::KIND)?
            .iter()
            .filter(|task| !task.is_quiescent)
        {
            let task = client.get_task(&active_task.name)?;
            if task.metadata.annotations.get(PROMPT_FILE_ANNOTATION) == Some(&path)
                && Bucket::from_task(&task) < Bucket::Done
                && !task.is_deleting()
            {
                bail!("{} is already queued or running for this file; --force queues another", task.name());
            }
        }
    }
    let repo = client.ensure_repo(&RepoSpec { path: checkout.root().to_owned(), ..RepoSpec::default() })?;
    let repo_verify = client.store.find::<RepoSpec>(&repo)?.and_then(|repo| repo.spec.verify);
    let spec = TaskSpec {
        prompt: Some(prompt),
        base_branch: Some(checkout.get_current_branch()?),
        devices: arguments
            .devices
            .iter()
            .map(|platform| DeviceSelector { platform: *platform, device_id: arguments.device.clone() })
            .collect(),
        parallel: arguments.parallel,
        force_rebuild: arguments.force_rebuild,
        force_device: arguments.force_device,
        eager: arguments.eager,
        // As in execbro-runner, unless the Repo has a setting of its own.
        verify: repo_verify.is_none().then_some(Verify::OnRequest),
        repo,
        ..TaskSpec::default()
    };
    let metadata = Metadata { annotations: [(PROMPT_FILE_ANNOTATION.to_owned(), path)].into(), ..Metadata::default() };
    print_queued(
        client,
        &client.submit_with_timestamp(&file.file_stem().unwrap_or_default().to_string_lossy(), &metadata, &spec)?,
    )
}

fn list_tasks(client: &Client) -> Result<()> {
    let mut tasks = client.store.list_typed::<TaskSpec>()?;
    tasks.sort_by_cached_key(get_creation_time);
    let row = |task: &Task| {
        let spec = &task.spec;
        let status = &task.status;
        let list = |items: Vec<String>| if items.is_empty() { "-".to_owned() } else { items.join(",") };
        vec![
            format!("  {}", task.name()),
            if status.resolution == Some(Resolution::NeedsDecisions) {
                "NEEDS DECISIONS".to_owned()
            } else {
                status.reason.to_string()
            },
            (if spec.parallel { "parallel" } else { "serial" }).to_owned(),
            list(spec.devices.iter().map(|selector| selector.platform.to_string()).collect()),
            format!("slots={}", list(status.devices.iter().map(|device| device.slot.clone()).collect())),
            format!("port={}", list(status.metro_port.iter().map(ToString::to_string).collect())),
            format!("session={}", list(Vec::from_iter(status.session_id.clone()))),
            spec.repo.clone(),
        ]
    };
    for bucket in Bucket::ALL {
        let rows: Vec<_> = tasks.iter().filter(|task| Bucket::from_task(task) == bucket).map(row).collect();
        print(format!("{bucket} ({})\n{}", rows.len(), format_table(rows)).trim_end())?;
    }
    warn_if_controller_is_down(client);
    Ok(())
}

fn show_task(client: &Client, task: &Task) -> Result<()> {
    print(format_args!("{:#}\nLog: {}", client.build_descriptor(task), client.home.transcript(task.name()).display()))?;
    task.status
        .session_id
        .iter()
        .try_for_each(|id| print(format_args!("Session: {id} (`execbro attach {}` opens it)", task.name())))?;
    let report =
        std::fs::read_to_string(client.home.task_report(task.name())).ok().filter(|_| task.status.is_complete());
    Ok(report.iter().try_for_each(|report| print(format_args!("\n{}", report.trim_end())))?)
}

fn clean_tasks(client: &Client, arguments: &CleanArgs) -> Result<()> {
    let tasks = match &arguments.id {
        Some(id) => {
            let task = client.get_task(id)?;
            ensure!(
                arguments.force || Bucket::from_task(&task) >= Bucket::Done,
                "{id} is queued or running; --force stops and removes it"
            );
            vec![task]
        }
        None => {
            let flags = [
                (arguments.all_done, Bucket::Done),
                (arguments.all_failed, Bucket::Failed),
                (arguments.all_running, Bucket::Running),
            ];
            client
                .store
                .list_typed::<TaskSpec>()?
                .into_iter()
                .filter(|task| flags.contains(&(true, Bucket::from_task(task))))
                .collect()
        }
    };
    for task in &tasks {
        import::remove_legacy_worktree(client, task)?;
        client.clean_task(task)?;
        print(format_args!("Removed {}", task.name()))?;
    }
    Ok(())
}
