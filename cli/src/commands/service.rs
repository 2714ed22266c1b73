use std::process::ExitCode;

use anyhow::{Context, Result};
use execbro_client::Client;
use execbro_drivers::host::executable::find_stable_path;
use execbro_drivers::host::service::{Service, ServiceManager};
use execbro_drivers::host::service_environment::is_copied;
use execbro_drivers::secrets::{DASHBOARD_TOKEN_VARIABLE, list_inherited_credentials};

use crate::arguments::ServiceAction;
use crate::output::{print, print_notice};

pub fn run_service_action(client: &Client, action: ServiceAction, with_dashboard: bool) -> Result<ExitCode> {
    let manager = ServiceManager::detect();
    let installed =
        Vec::from_iter(Service::ALL.into_iter().filter(|service| manager.service_file_path(*service).exists()));
    match action {
        ServiceAction::Install => install_services(client, manager, with_dashboard)?,
        ServiceAction::Uninstall if installed.is_empty() => print("The service is not installed.")?,
        ServiceAction::Uninstall => {
            installed.into_iter().try_for_each(|service| uninstall_service(manager, service))?
        }
        ServiceAction::Status => return print_status(manager, &installed),
    }
    Ok(ExitCode::SUCCESS)
}

fn install_services(client: &Client, manager: ServiceManager, with_dashboard: bool) -> Result<()> {
    for service in Service::ALL {
        if service == Service::Dashboard && !with_dashboard {
            uninstall_service(manager, service)?;
            continue;
        }
        let file = manager.service_file_path(service).display().to_string();
        manager
            .install(service, &find_stable_path()?, &client.home)
            .with_context(|| format!("cannot start the service in {file}"))?;
        print(format_args!(
            "Installed {file}, with this shell's PATH and its proxy, certificate, SSH and provider settings."
        ))?;
    }
    manager.enable_start_at_boot().into_iter().for_each(print_notice);
    let credentials = list_inherited_credentials().filter(|(name, value)| !is_copied(name, value));
    let names = Vec::from_iter(credentials.map(|(name, _)| name).filter(|name| name != DASHBOARD_TOKEN_VARIABLE));
    if !names.is_empty() {
        print_notice(format_args!(
            "Credentials are not copied into the service: {}. Log the agent in or put its key in its own settings, and put \
             the others in the Repo's envFile.",
            names.join(", ")
        ));
    }
    if std::env::var("SSH_AUTH_SOCK").is_ok_and(|path| path.starts_with("/tmp/ssh-")) {
        print_notice(
            "SSH_AUTH_SOCK belongs to this login session. Start ssh-agent with a fixed socket (`-a`), and install again.",
        );
    }
    if with_dashboard {
        print_notice("`execbro dashboard --link` signs you in to the dashboard.");
        if std::env::var_os(DASHBOARD_TOKEN_VARIABLE).is_some() {
            let file = client.home.dashboard_token();
            print_notice(format_args!("The service takes its token from {}, not from this shell.", file.display()));
        }
    }
    Ok(())
}

fn uninstall_service(manager: ServiceManager, service: Service) -> Result<()> {
    if manager.uninstall(service)? {
        print(format_args!("Removed {}.", manager.service_file_path(service).display()))?;
    }
    Ok(())
}

fn print_status(manager: ServiceManager, installed: &[Service]) -> Result<ExitCode> {
    if installed.is_empty() {
        print("The service is not installed; `execbro service install` installs it.")?;
    }
    let mut all_running = !installed.is_empty();
    for service in installed {
        let is_running = manager.is_running(*service);
        let status_text = if is_running { "and is running" } else { "but is not running" };
        print(format_args!(
            "The {} is installed as {}, {status_text}.",
            service.name(),
            manager.service_file_path(*service).display()
        ))?;
        all_running &= is_running;
    }
    Ok(if all_running { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
