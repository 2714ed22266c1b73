//! Inspecting, planning and running on any project, with RunDocket's documents and exit codes.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use execbro_client::Client;
use execbro_operations::{LogSource, MAX_DEPTH, Operations, Parameters, Response, Workspace, inspect_workspace};
use execbro_resources::{OperationType, Platform};

use crate::output::{print, print_notice};

/// Those that `rundocket` has too.
#[derive(Subcommand)]
pub enum ProjectCommand {
    /// Find the Expo, React Native, Flutter and Xcode projects in a directory
    Inspect {
        /// [default: the current directory]
        path: Option<PathBuf>,
        /// The maximum directory depth to search [default: 4]
        #[arg(long, value_parser = clap::value_parser!(u8).range(..=i64::from(MAX_DEPTH)))]
        max_depth: Option<u8>,
        #[command(flatten)]
        shape: OutputOptions,
    },
    /// Show what a run on a project would be, for `apply --plan`
    Plan(PlanArgs),
    /// Show an Operation's result, and whether it is valid for the current source
    Evidence {
        /// Its name or run id
        operation: String,
        #[command(flatten)]
        shape: OutputOptions,
    },
}

#[derive(Args, Clone, Copy, Default)]
pub struct OutputOptions {
    /// Print the whole document, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct ProjectPathArgs {
    /// A directory that contains a project
    path: Option<PathBuf>,
    /// Which project, by the id that `inspect` gives
    #[arg(long, value_name = "ID")]
    project: Option<String>,
}

#[derive(Args)]
pub struct ReadinessArgs {
    #[command(flatten)]
    place: ProjectPathArgs,
    /// Your own Metro, on loopback
    #[arg(long, value_name = "URL")]
    expo_dev_server_url: Option<String>,
    #[command(flatten)]
    shape: OutputOptions,
}

impl ReadinessArgs {
    pub fn targets_project(&self) -> bool {
        let Self { place: project_args, expo_dev_server_url, shape: output_options } = self;
        project_args.path.is_some()
            || project_args.project.is_some()
            || expo_dev_server_url.is_some()
            || output_options.json
    }
}

#[derive(Args)]
pub struct PlanArgs {
    #[arg(value_name = "start|build|test|launch|logs")]
    operation: OperationType,
    #[command(flatten)]
    place: ProjectPathArgs,
    #[arg(long, value_name = "ios|android|web")]
    platform: Option<Platform>,
    /// Xcode's scheme, or Flutter's flavor
    #[arg(long)]
    scheme: Option<String>,
    /// Such as Release; on Android, the variant
    #[arg(long)]
    configuration: Option<String>,
    /// For xcodebuild
    #[arg(long)]
    destination: Option<String>,
    /// A UDID, AVD, adb serial, device name or DeviceSlot [default: defaultDevice, else the first slot]
    #[arg(long, value_name = "DEVICE")]
    device_id: Option<String>,
    /// The dev server's [default: 8081]
    #[arg(long)]
    port: Option<u16>,
    /// Whose logs
    #[arg(long, value_name = "js_console|native_ios|native_android")]
    source: Option<LogSource>,
    #[command(flatten)]
    shape: OutputOptions,
}

pub fn create_operations(client: Client) -> Operations {
    Operations {
        client,
        start_controller: super::controller::ensure_running,
        load_config: execbro_jobs::get_current_config,
    }
}

fn open_workspace(path: Option<PathBuf>, max_depth: Option<u8>) -> Result<Workspace> {
    Workspace::open(&path.unwrap_or_else(|| ".".into()), max_depth)
}

pub fn dispatch(command: ProjectCommand) -> Result<ExitCode> {
    let operations = || super::create_local_client().map(create_operations);
    match command {
        ProjectCommand::Inspect { path, max_depth, shape: output_options } => {
            print_response(open_workspace(path, max_depth).map(|target| inspect_workspace(&target)), output_options)
        }
        ProjectCommand::Plan(plan) => {
            let PlanArgs {
                operation,
                place: project_args,
                platform,
                scheme,
                configuration,
                destination,
                device_id,
                port,
                source,
                shape: output_options,
            } = plan;
            let parameters = Parameters { platform, scheme, configuration, destination, device_id, port, source };
            let plan = |workspace| {
                operations()?.create_plan(&workspace, project_args.project.as_deref(), operation, parameters)
            };
            print_response(open_workspace(project_args.path, None).and_then(plan), output_options)
        }
        ProjectCommand::Evidence { operation, shape: output_options } => {
            let operations = operations()?;
            print_response(
                operations.find_operation(None, &operation).and_then(|target| operations.get_evidence(&target)),
                output_options,
            )
        }
    }
}

pub fn run_doctor(
    ReadinessArgs { place: project_args, expo_dev_server_url, shape: output_options }: ReadinessArgs,
) -> Result<ExitCode> {
    let operations = create_operations(super::create_local_client()?);
    let check = |workspace| {
        operations.check_readiness(&workspace, project_args.project.as_deref(), expo_dev_server_url.as_deref())
    };
    print_response(open_workspace(project_args.path, None).and_then(check), output_options)
}

/// Exits with 0 once the Operation is created, whatever its later outcome.
pub fn apply_plan(plan_id: &str, is_approved: bool, json: bool) -> Result<ExitCode> {
    let applied = create_operations(super::create_local_client()?).apply_plan(None, plan_id, is_approved);
    print_response(
        applied.map(|response| Response { status: execbro_operations::Status::Verified, ..response }),
        OutputOptions { json },
    )
}

pub fn cancel_operation(name: &str) -> Result<()> {
    let operations = create_operations(super::create_local_client()?);
    let operation = operations.client.get_operation(name)?;
    operations.client.cancel_operation(&operation)?;
    Ok(print(operations.cancel_run(&operations.find_operation(None, name)?)?.text)?)
}

fn print_response(response: Result<Response>, output_options: OutputOptions) -> Result<ExitCode> {
    let response = response.unwrap_or_else(|error| Response::from_error(&error));
    match response.is_error {
        _ if output_options.json => print(format_args!("{:#}", response.document))?,
        true => print_notice(format_args!("error: {}", response.text)),
        false => print(&response.text)?,
    }
    Ok(ExitCode::from(response.status as u8))
}
