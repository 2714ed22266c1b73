//! Running the controller and the dashboard at login, under launchd or systemd.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use execbro_disk::{Durability, Home, expand_tilde, has_macos_limits, ignore_missing, write_atomic};
use serde::{Deserialize, Serialize};
use serde_json::Deserializer;

use super::service_environment::list_copied_variables;
use crate::shell::capture_stdout;

/// What launchd and systemd set for each service of a user, to the same values as in the user's shell.
const SESSION_VARIABLES: [&str; 6] =
    ["HOME", "USER", "LOGNAME", "SHELL", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];

/// Longer than the 20 s after which launchd kills a job that it is unloading.
const LAUNCHD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServiceManager {
    Launchd,
    Systemd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Controller,
    Dashboard,
}

impl Service {
    pub const ALL: [Self; 2] = [Self::Controller, Self::Dashboard];

    /// A sign-in link does not belong in a log.
    fn arguments(self) -> &'static [&'static str] {
        if self == Self::Controller { &["controller"] } else { &["dashboard", "--no-link"] }
    }

    pub fn name(self) -> &'static str {
        self.arguments()[0]
    }

    fn label(self) -> String {
        format!("dev.execbro.{}", self.name())
    }

    fn unit(self) -> &'static str {
        if self == Self::Controller { "execbro.service" } else { "execbro-dashboard.service" }
    }

    fn launchd_target(self) -> String {
        format!("{}/{}", get_launchd_domain(), self.label())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LaunchAgent {
    label: String,
    program_arguments: Vec<String>,
    environment_variables: BTreeMap<String, String>,
    run_at_load: bool,
    keep_alive: bool,
    /// Agents must outlive a controller that restarts.
    abandon_process_group: bool,
    /// The default throttles CPU and disk.
    process_type: String,
    standard_error_path: PathBuf,
}

pub struct InstalledService {
    pub program: PathBuf,
    /// Every variable that the service starts with.
    pub environment: BTreeMap<String, String>,
}

fn parse_assignment(assignment: &str) -> Option<(String, String)> {
    assignment.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
}

impl ServiceManager {
    pub fn detect() -> Self {
        if has_macos_limits() { Self::Launchd } else { Self::Systemd }
    }

    pub fn service_file_path(self, service: Service) -> PathBuf {
        match self {
            Self::Launchd => {
                expand_tilde(Path::new("~/Library/LaunchAgents")).join(format!("{}.plist", service.label()))
            }
            Self::Systemd => {
                let config = std::env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty());
                expand_tilde(Path::new(&config.unwrap_or_else(|| "~/.config".into())))
                    .join("systemd/user")
                    .join(service.unit())
            }
        }
    }

    /// Writes the service file and (re)starts the service.
    pub fn install(self, service: Service, exe: &Path, home: &Home) -> Result<()> {
        fs_err::create_dir_all(home.logs())?;
        write_atomic(
            &self.service_file_path(service),
            &self.render_service_file(service, exe, home, &list_copied_variables(home))?,
            Durability::Synced,
        )?;
        if self == Self::Launchd {
            return reload_launch_agent(&service.launchd_target(), &self.service_file_path(service));
        }
        for arguments in [&["daemon-reload"][..], &["enable", service.unit()], &["restart", service.unit()]] {
            run_systemctl(arguments)?;
        }
        Ok(())
    }

    /// Enables start at boot where possible. Returns instructions for any remaining manual step.
    pub fn enable_start_at_boot(self) -> Option<&'static str> {
        if self == Self::Launchd {
            return Some("It starts when you log in; turn on automatic login if this Mac reboots unattended.");
        }
        let is_linger_enabled =
            capture_stdout(Command::new("loginctl").args(["--no-ask-password", "enable-linger"])).is_ok();
        (!is_linger_enabled)
            .then_some("It starts when you log in; `sudo loginctl enable-linger $USER` makes that at boot.")
    }

    /// Returns whether `service` was installed. The processes of running Tasks are not stopped.
    pub fn uninstall(self, service: Service) -> Result<bool> {
        if !self.service_file_path(service).exists() {
            return Ok(false);
        }
        // Each command fails if the service is not loaded, which is the desired state.
        let _ = match self {
            Self::Launchd => run_launchctl(&["bootout", &service.launchd_target()]),
            Self::Systemd => run_systemctl(&["disable", "--now", service.unit()]),
        };
        fs_err::remove_file(self.service_file_path(service))?;
        Ok(true)
    }

    pub fn is_running(self, service: Service) -> bool {
        match self {
            Self::Launchd => run_launchctl(&["print", &service.launchd_target()])
                .is_ok_and(|report| report.contains("state = running")),
            Self::Systemd => run_systemctl(&["is-active", service.unit()]).is_ok(),
        }
    }

    /// Returns the installed controller service, if it serves the state directory `home`.
    pub fn read_installed(self, home: &Home) -> Result<Option<InstalledService>> {
        let Some(text) = ignore_missing(fs_err::read_to_string(self.service_file_path(Service::Controller)))? else {
            return Ok(None);
        };
        let (program, variables) = match self {
            Self::Launchd => {
                let agent = plist::from_bytes::<LaunchAgent>(text.as_bytes()).context("unreadable service file")?;
                (agent.program_arguments.into_iter().next(), agent.environment_variables)
            }
            Self::Systemd => {
                let list_values = |key: &'static str| {
                    let values = text.lines().filter_map(move |line| line.strip_prefix(key));
                    let unquoted =
                        values.filter_map(|value| Deserializer::from_str(value).into_iter::<String>().next()?.ok());
                    unquoted.map(|value| value.replace("%%", "%"))
                };
                let variables = list_values("Environment=").filter_map(|assignment| parse_assignment(&assignment));
                (list_values("ExecStart=").next(), variables.collect())
            }
        };
        if variables.get(Home::ENV_VARIABLE).is_none_or(|root| Path::new(root) != home.root()) {
            return Ok(None);
        }
        let environment = self.list_manager_variables().into_iter().chain(variables).collect();
        Ok(Some(InstalledService { program: program.unwrap_or_default().into(), environment }))
    }

    /// Returns the variables that a service gets besides those in its file.
    fn list_manager_variables(self) -> BTreeMap<String, String> {
        let get_variable = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
        let mut variables = BTreeMap::from_iter(SESSION_VARIABLES.into_iter().filter_map(get_variable));
        match self {
            Self::Launchd => variables.extend(["TMPDIR", "SSH_AUTH_SOCK"].into_iter().filter_map(get_variable)),
            Self::Systemd => {
                let output = run_systemctl(&["show-environment"]).unwrap_or_default();
                // A value with special characters is printed as `$'…'`.
                let unquote = |value: &str| value.strip_circumfix("$'", '\'').unwrap_or(value).to_owned();
                variables
                    .extend(output.lines().filter_map(parse_assignment).map(|(name, value)| (name, unquote(&value))));
            }
        }
        variables
    }

    fn render_service_file(
        self,
        service: Service,
        exe: &Path,
        home: &Home,
        variables: &[(String, String)],
    ) -> Result<Vec<u8>> {
        let exe = exe.to_string_lossy();
        if self == Self::Launchd {
            let agent = LaunchAgent {
                label: service.label(),
                program_arguments: [&*exe]
                    .iter()
                    .chain(service.arguments())
                    .map(|argument| (*argument).to_owned())
                    .collect(),
                environment_variables: variables.iter().cloned().collect(),
                run_at_load: true,
                keep_alive: true,
                abandon_process_group: true,
                process_type: "Interactive".into(),
                standard_error_path: if service == Service::Controller {
                    home.controller_log()
                } else {
                    home.dashboard_log()
                },
            };
            let mut bytes = Vec::new();
            plist::to_writer_xml(&mut bytes, &agent)?;
            return Ok(bytes);
        }
        // systemd reads C-style strings, in which `%` starts a specifier.
        let quote = |text: &str| serde_json::Value::from(text.replace('%', "%%")).to_string();
        let environment: String = variables
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quote(&format!("{name}={value}"))))
            .collect();
        let unit = format!(
            "[Unit]\nDescription=execbro {}\nStartLimitIntervalSec=0\n\n\
             [Service]\nExecStart={} {}\n{environment}Restart=always\nRestartSec=2\n\
             # Agents must outlive a controller that restarts, and it must outlive a killed agent.\n\
             KillMode=process\nOOMPolicy=continue\n\n\
             [Install]\nWantedBy=default.target\n",
            service.name(),
            quote(&exe),
            service.arguments().join(" ")
        );
        Ok(unit.into_bytes())
    }
}

/// `bootout` returns before the job is gone, its `--wait` is a usage error on macOS 15, and on macOS 26 `bootstrap`
/// fails for some seconds afterwards.
fn reload_launch_agent(target: &str, plist_path: &Path) -> Result<()> {
    // This fails if no earlier copy is loaded.
    let _ = run_launchctl(&["bootout", target]);
    retry_launchctl(|| {
        ensure!(run_launchctl(&["print", target]).is_err(), "launchd did not unload {target}");
        Ok(())
    })?;
    retry_launchctl(|| run_launchctl(&["bootstrap", &get_launchd_domain(), &plist_path.to_string_lossy()]).map(drop))
}

fn retry_launchctl(attempt: impl Fn() -> Result<()>) -> Result<()> {
    let started_at = Instant::now();
    loop {
        let result = attempt();
        if result.is_ok() || started_at.elapsed() > LAUNCHD_TIMEOUT {
            return result;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn get_launchd_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn run_launchctl(arguments: &[&str]) -> Result<String> {
    capture_stdout(Command::new("launchctl").args(arguments))
}

fn run_systemctl(arguments: &[&str]) -> Result<String> {
    capture_stdout(Command::new("systemctl").arg("--user").args(arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launch_agent_preserves_special_characters_in_paths() {
        let directory = tempfile::tempdir().unwrap();
        let variables = [("PATH".to_owned(), "/a <b> & é:/usr/bin".to_owned())];
        let bytes = ServiceManager::Launchd
            .render_service_file(
                Service::Dashboard,
                Path::new("/my tools/execbro"),
                &Home::open(directory.path()).unwrap(),
                &variables,
            )
            .unwrap();
        let agent: LaunchAgent = plist::from_bytes(&bytes).unwrap();
        assert_eq!(agent.program_arguments, ["/my tools/execbro", "dashboard", "--no-link"]);
        assert_eq!(agent.environment_variables["PATH"], variables[0].1);
        assert!(agent.abandon_process_group && agent.keep_alive && agent.run_at_load);
    }
}
