mod add_repo;
mod approval;
mod attach;
mod controller;
pub mod dashboard;
mod demo;
mod device_doctor;
mod devices;
mod doctor;
mod fleet;
mod follow;
mod gc;
mod logs;
mod machine;
pub mod mcp;
pub mod projects;
mod replay;
pub mod resources;
mod run;
mod service;
mod sessions;
pub mod task_actions;
mod templates;
mod ticket;
mod tool;
pub mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use execbro_client::Client;
use execbro_disk::{Home, expand_tilde};
use execbro_jobs::read_config;

use crate::arguments::{Arguments, Command, SetUpCommand};
use crate::output::{print, print_notice};

/// For this machine's own state directory.
pub fn create_local_client() -> Result<Client> {
    Home::from_env().map(Client::new)
}

pub fn dispatch(Arguments { command, fleet }: Arguments) -> Result<ExitCode> {
    // The other commands are about this machine.
    let client = create_local_client;
    let create_fleet_aware_client = || fleet::create_client(&fleet);
    match command {
        Command::Run(arguments) => return run::run_tasks(&create_fleet_aware_client()?, arguments),
        Command::Verify(arguments) => return verify::verify_revision(&client()?, arguments),
        Command::Demo { agent } => return demo::run_demo(&client()?, agent),
        Command::Projects(command) => return projects::dispatch(command),
        Command::Doctor { project, .. } if project.targets_project() => return projects::run_doctor(project),
        Command::Doctor { device: None, .. } => return doctor::run_doctor(&client()?),
        Command::Doctor { device: Some(name), output, .. } => {
            return device_doctor::check_device(&client()?, &name, output);
        }
        Command::SetUp(command) => dispatch_setup(&client()?, command),
        Command::AddRepo { path } => add_repo::add_repo(&create_fleet_aware_client()?, &path),
        Command::New { name, root } => create_project(&client()?, &name, root),
        Command::Sessions { agent, limit } => sessions::list_sessions(agent, limit),
        Command::Service { action, no_dashboard } => {
            return service::run_service_action(&client()?, action, !no_dashboard);
        }
        Command::Dashboard(options) => dashboard::run_dashboard(create_fleet_aware_client()?, options),
        Command::Controller { on_demand, host } => {
            let client = client()?;
            let membership = if on_demand { None } else { fleet::resolve_membership(&client.home, fleet, host)? };
            controller::run_controller(client, on_demand, membership)
        }
        Command::Tools(command) => mcp::dispatch(command),
        Command::Resources(command) => return resources::dispatch(&create_fleet_aware_client()?, command),
        Command::Completion { shell } => crate::completion::print_script(&shell),
        Command::TaskAction(command) => task_actions::dispatch(&create_fleet_aware_client()?, command),
        Command::Logs(arguments) => logs::print_logs(&create_fleet_aware_client()?, &arguments),
        Command::Gc { caches, kept } => gc::collect_garbage(&client()?.home, caches, kept),
    }?;
    Ok(ExitCode::SUCCESS)
}

pub fn dispatch_setup(client: &Client, command: SetUpCommand) -> Result<()> {
    match command {
        SetUpCommand::Init { yes } => devices::init_slots(client, yes),
        SetUpCommand::Devices { enable: Some(name), .. } => devices::set_enabled(client, &name, true),
        SetUpCommand::Devices { disable: Some(name), .. } => devices::set_enabled(client, &name, false),
        SetUpCommand::Devices { .. } => devices::list_devices(client),
        SetUpCommand::Templates { refresh } => templates::print_templates(&client.home, refresh),
    }
}

fn create_project(client: &Client, name: &str, root: Option<PathBuf>) -> Result<()> {
    let canonicalize = |path: &PathBuf| expand_tilde(path).canonicalize().ok();
    let is_selected = |configured_root: &PathBuf| {
        root.as_ref().is_none_or(|root| canonicalize(root) == canonicalize(configured_root))
    };
    let root = read_config(&client.home)?.repo_roots.into_iter().find(is_selected);
    let root = root.with_context(|| {
        format!("list the folder for your projects under `repoRoots` in {}", client.home.config().display())
    })?;
    Ok(print(format_args!("repo.execbro.dev/{} created", client.create_project(&root, name)?))?)
}

/// Returns whether a controller runs.
pub fn warn_if_controller_is_down(client: &Client) -> bool {
    let is_running = client.is_controller_running();
    if !is_running && client.is_fleet_client() {
        print_notice(format_args!("warning: {}", fleet::NO_HOST_MESSAGE));
    } else if !is_running {
        print_notice(
            "warning: no controller is running, so nothing changes until one does: `execbro controller`, or `execbro service install`",
        );
    }
    is_running
}

fn warn_about_invalid_files(client: &Client) {
    for diagnostic in client.store.list_diagnostics() {
        print_notice(format_args!("warning: {diagnostic}"));
    }
}
