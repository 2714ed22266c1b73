//! Checks everything that a Task relies on, as the controller would see it.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};
use execbro_client::Client;
use execbro_drivers::agents::AgentDriver;
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::host::executable::is_same_installation;
use execbro_drivers::host::service::ServiceManager;
use execbro_drivers::native::{InputDriver, Os};
use execbro_drivers::packages::resolve_pinned_node;
use execbro_drivers::shell::{Environment, capture_stdout};
use execbro_drivers::{host, web};
use execbro_jobs::blocking::{Inspection, inspect_repo};
use execbro_jobs::{get_checkout_path, get_native_os, read_config};
use execbro_resources::{AgentType, ConditionStatus, Config, DeviceSlotSpec, Repo, RepoSpec};
use strum::VariantArray;

use crate::output::{format_bytes, format_table, print};

const MIN_GIT_VERSION: (u32, u32) = (2, 38);
/// Set once this process has replaced its environment with the service's.
const RESTARTED_VARIABLE: &str = "EXECBRO_DOCTOR_RESTARTED";

pub fn run_doctor(client: &Client) -> Result<ExitCode> {
    let installed_service = ServiceManager::detect().read_installed(&client.home)?;
    if let Some(service) = installed_service.as_ref().filter(|_| std::env::var_os(RESTARTED_VARIABLE).is_none()) {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env_clear().envs(&service.environment).env(RESTARTED_VARIABLE, "1");
        return Err(command.exec()).context("cannot restart with the service's environment");
    }
    let environment = Environment::default();
    let config = read_config(&client.home);
    let settings = config.as_ref().cloned().unwrap_or_default();

    let mut required_checks = vec![
        ("git".to_owned(), check_git(&environment)),
        (
            "node".to_owned(),
            resolve_pinned_node(Path::new("/"), Path::new(""), &environment).map(|(version, _)| version.to_string()),
        ),
        ("settings".to_owned(), config.map(|_| client.home.config().display().to_string())),
        ("disk".to_owned(), check_disk_space(client, &settings)),
    ];
    required_checks.extend(
        client.store.list_diagnostics().into_iter().map(|diagnostic| ("file".to_owned(), Err(diagnostic.into()))),
    );
    required_checks.extend(
        client
            .store
            .list_typed::<RepoSpec>()?
            .iter()
            .map(|repo| (repo.key().to_string(), check_repo(client, repo, &environment))),
    );
    let running = client.is_controller_running().then(|| "running".to_owned());
    let controller_program = client.home.bin().join("execbro").read_link().ok().filter(|_| running.is_some());
    let service_program = installed_service.as_ref().map(|service| service.program.clone());
    for (name, program, hint) in [
        ("controller", controller_program, "restart the controller"),
        ("service", service_program, "run `execbro service install` again"),
    ] {
        if let Some(program) = program.filter(|program| !program.exists()) {
            required_checks
                .push((name.to_owned(), Err(anyhow!("its binary {} was removed; {hint}", program.display()))));
        }
    }
    let service = installed_service.map(|_| "installed; these checks used its environment".to_owned());
    let browser = web::find_browser(settings.browser_path.as_deref()).map(|path| path.display().to_string());
    let mut optional_checks = vec![("browser", browser)];
    optional_checks
        .extend(list_agent_drivers(&environment).map(|driver| (driver.program(), check_agent(driver, &environment))));
    optional_checks.extend([
        ("ffmpeg", find_program("ffmpeg", &environment).context("not on PATH, so browsers are not recorded")),
        ("tesseract", find_program("tesseract", &environment).ok_or(execbro_bridge::ocr::TesseractMissingError.into())),
        ("execbro", check_conflicting_executables(&environment)),
        (
            "controller",
            running.ok_or_else(|| anyhow!("not running; `execbro run` starts one, as does `execbro controller`")),
        ),
        (
            "service",
            service
                .ok_or_else(|| anyhow!("not installed; `execbro service install` lets tasks carry on after a reboot")),
        ),
    ]);

    let slots = client.store.list_typed::<DeviceSlotSpec>()?;
    let systems: BTreeSet<Os> = slots.iter().filter_map(|slot| get_native_os(slot.spec.platform)).collect();
    optional_checks.extend(
        systems.iter().map(|os| (os.name(), os.discover_devices().map(|devices| format!("{} devices", devices.len())))),
    );
    for (platform, id) in &settings.default_device {
        if !slots.iter().any(|slot| slot.spec.platform == *platform && slot.has_name(id)) {
            optional_checks
                .push(("settings", Err(anyhow!("defaultDevice.{platform}: no DeviceSlot is known as {id:?}"))));
        }
    }
    if systems.contains(&Os::Ios) {
        let driver = InputDriver::select(&environment).map(|driver| driver.program().to_owned());
        optional_checks.push(("ios touch", driver));
    }
    optional_checks.extend(settings.ignored_key_warnings.iter().map(|warning| ("settings", Err(anyhow!("{warning}")))));
    optional_checks
        .extend(crate::runner::list_descriptor_errors(&client.home).into_iter().map(|error| ("old queue", Err(error))));

    let row = |name: &str, check_result: &Result<String>, failure_label: &str| match check_result {
        Ok(detail) => vec!["ok".to_owned(), name.to_owned(), detail.clone()],
        Err(error) => vec![failure_label.to_owned(), name.to_owned(), format!("{error:#}")],
    };
    let rows = required_checks.iter().map(|(name, check_result)| row(name, check_result, "FAIL"));
    print(format_table(
        rows.chain(optional_checks.iter().map(|(name, check_result)| row(name, check_result, "warn"))),
    ))?;
    Ok(if required_checks.iter().all(|(_, check_result)| check_result.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn capture_output(program: &str, arguments: &[&str], environment: &Environment) -> Result<String> {
    capture_stdout(environment.build_command(program, Path::new("/")).args(arguments))
}

fn check_git(environment: &Environment) -> Result<String> {
    let (major, minor) = MIN_GIT_VERSION;
    let hint = format!("install git {major}.{minor} or newer, from https://git-scm.com");
    let version = capture_output("git", &["--version"], environment)
        .map_err(|_| anyhow!("not on PATH; {hint}"))?
        .replace("git version ", "");
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    ensure!(
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= MIN_GIT_VERSION,
        "{version} is too old; {hint}"
    );
    Ok(version)
}

fn check_disk_space(client: &Client, config: &Config) -> Result<String> {
    let free_bytes = host::get_free_bytes(client.home.root());
    ensure!(
        free_bytes >= config.min_free_disk_bytes(),
        "only {} free, so new tasks wait; see `execbro gc`",
        format_bytes(free_bytes)
    );
    Ok(format!("{} free", format_bytes(free_bytes)))
}

fn find_program(program: &str, environment: &Environment) -> Option<String> {
    environment.find_program(program).map(|path| path.display().to_string())
}

/// Returns the drivers of the agents that a name selects. The ACP agents are many, so only installed ones are included.
fn list_agent_drivers(environment: &Environment) -> impl Iterator<Item = &'static dyn AgentDriver> {
    let named_agents = AgentType::VARIANTS.iter().filter(|agent| !agent.needs_command());
    named_agents.filter_map(|agent| {
        let driver = execbro_jobs::get_agent_cli(*agent)?.driver();
        (!agent.is_acp() || driver.check_available(false, environment).is_ok()).then_some(driver)
    })
}

fn check_agent(driver: &dyn AgentDriver, environment: &Environment) -> Result<String> {
    let version = driver.probe_installation(true, environment)?;
    let Some(is_logged_in) = driver.query_login(environment) else { return Ok(version) };
    ensure!(is_logged_in, "{version}, but not logged in; run `{}`", driver.login_command().unwrap_or(driver.program()));
    Ok(format!("{version}, logged in"))
}

/// The earlier Node programs have the same executable names.
fn check_conflicting_executables(environment: &Environment) -> Result<String> {
    let current_executable = std::env::current_exe()?.canonicalize()?;
    let directories: Vec<_> = std::env::split_paths(&environment.build_search_path()).collect();
    let programs = directories.iter().flat_map(|directory| {
        ["execbro", "execbro-task", "execbro-worker", "rundocket"].map(|name| directory.join(name))
    });
    let is_conflicting = |program: &std::path::PathBuf| {
        program.canonicalize().is_ok_and(|canonical_path| !is_same_installation(&canonical_path, &current_executable))
    };
    let conflicting_paths: Vec<String> =
        programs.filter(is_conflicting).map(|program| program.display().to_string()).collect();
    ensure!(conflicting_paths.is_empty(), "another execbro is on PATH; remove {}", conflicting_paths.join(", "));
    Ok(current_executable.display().to_string())
}

fn check_repo(client: &Client, Repo { spec, status, .. }: &Repo, host: &Environment) -> Result<String> {
    let mut stale_message = None;
    for condition in status.conditions.iter().filter(|condition| condition.status == ConditionStatus::False) {
        match condition.reason.parse() {
            Ok(_) if !client.is_controller_running() => {}
            // macOS grants access per process, so only the controller's own attempt counts.
            Ok(DiagnosticKind::AccessDenied | DiagnosticKind::AccessTimedOut) | Err(_) => {
                bail!("{}", condition.message)
            }
            Ok(_) => stale_message = Some(format!("but the controller last reported: {}", condition.message)),
        }
    }
    let path = get_checkout_path(spec, &client.home);
    if spec.url.is_some() && !path.exists() {
        return Ok("not cloned yet; the controller does that".to_owned());
    }
    let spec = RepoSpec { path, fetch: spec.fetch || spec.url.is_some(), ..spec.clone() };
    let Inspection { diagnostics, app_ambiguity, mut details } = inspect_repo(&spec, &client.home, host);
    if let Some(message) = Diagnostic::combine(&diagnostics).map(|diagnostic| diagnostic.message).or(app_ambiguity) {
        bail!(message);
    }
    details.extend(stale_message);
    Ok(details.join(", "))
}
