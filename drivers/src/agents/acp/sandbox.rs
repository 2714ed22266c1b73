//! Confines an agent with Anthropic's sandbox runtime, `srt`, which uses bubblewrap on Linux and Seatbelt on macOS.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use execbro_disk::{Home, expand_tilde};
use semver::Version;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::model_access::list_model_hosts;
use super::presets::{InitialContent, Preset, resolve_path};
use crate::agents::confinement::SandboxResources;
use crate::agents::preflight::{VersionRequirement, check_linux_sandbox_programs, probe_linux_sandbox};
use crate::agents::{Confinement, Invocation};
use crate::packages::pnpm;
use crate::shell::Environment;

const PROGRAM: &str = "srt";
const INSTALL_COMMAND: &str = "npm install -g @anthropic-ai/sandbox-runtime";
/// The version whose settings and log format the tests use.
const REQUIRED_VERSION: VersionRequirement =
    VersionRequirement { program: PROGRAM, minimum: Version::new(0, 0, 84), update_command: INSTALL_COMMAND };
const ENTRY_SCRIPT: &str = include_str!("sandbox-entry.sh");
const LOG_PREFIX: &str = "[SandboxDebug] ";

pub(super) fn check_available(environment: &Environment) -> Result<()> {
    ensure!(
        environment.find_program(PROGRAM).is_some(),
        "an ACP agent needs the sandbox runtime `srt` to be confined or to plan; `{INSTALL_COMMAND}` installs it"
    );
    check_linux_sandbox_programs(environment)
}

pub(super) fn probe_installation(environment: &Environment) -> Result<()> {
    REQUIRED_VERSION.probe_version(environment)?;
    let arguments =
        ["--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net", "--unshare-pid", "--proc", "/proc", "true"];
    probe_linux_sandbox("bwrap", &arguments, environment)
}

/// The sandbox of one run.
pub(super) struct Sandbox {
    pub writable_directories: Vec<PathBuf>,
    read_only_paths: Vec<PathBuf>,
    secret_paths: BTreeSet<PathBuf>,
    hosts: BTreeSet<String>,
    allow_local_binding: bool,
    variables: Vec<(&'static str, std::ffi::OsString)>,
    /// The agent's `TMPDIR`. `/tmp` itself may contain other Tasks' files, or the user's checkout.
    temporary_directory: TempDir,
}

impl Sandbox {
    /// Creates the directories that the agent may write, and the settings that it may not.
    pub fn create(
        home: &Home,
        invocation: &Invocation,
        confinement: &Confinement,
        preset: Option<&Preset>,
    ) -> Result<Self> {
        let environment = Environment::default();
        let preset_directories = preset.iter().flat_map(|preset| preset.state_directories);
        let mut state_directories =
            Vec::from_iter(preset_directories.filter_map(|path| resolve_path(path, &environment)));
        state_directories.extend(invocation.state_directories.iter().cloned());
        state_directories.iter().try_for_each(fs_err::create_dir_all)?;
        let mut confinement = confinement.clone();
        confinement.allow_agent_logins(&state_directories);

        let temporary_directory = tempfile::Builder::new().prefix("execbro-agent-").tempdir()?;
        let SandboxResources { mut writable_directories, variables } = SandboxResources::create(home)?;
        writable_directories.extend(pnpm::create_lock_directories(Path::new("/tmp"), &environment));
        let mut read_only_paths =
            preset.map_or(Ok(Vec::new()), |preset| create_read_only_entries(preset, &environment))?;
        writable_directories.extend(state_directories.iter().flat_map(|it| list_writable_state(it, &read_only_paths)));
        writable_directories.push(temporary_directory.path().to_owned());
        if invocation.read_only {
            read_only_paths.push(invocation.worktree.clone());
        } else {
            writable_directories.push(invocation.worktree.clone());
            read_only_paths.extend(Some(invocation.worktree.join(".git")).filter(|path| path.exists()));
        }
        let mut secret_paths = confinement.resolve_secret_paths(&invocation.worktree, &writable_directories);
        // The whole directory also covers the worktrees that appear or disappear later.
        let worktrees_directory = home.worktrees();
        secret_paths.retain(|path| path.starts_with(&invocation.worktree) || !path.starts_with(&worktrees_directory));
        secret_paths.insert(worktrees_directory);
        Ok(Self {
            secret_paths,
            hosts: &confinement.hosts | &list_model_hosts(preset, &environment),
            allow_local_binding: confinement.allow_local_binding
                || preset.is_some_and(|preset| preset.needs_local_binding),
            writable_directories,
            read_only_paths,
            variables,
            temporary_directory,
        })
    }

    /// Builds the command that runs `command_line` in this sandbox, in the worktree of `invocation`.
    pub fn build_command(&self, invocation: &Invocation, command_line: &[String]) -> Result<Command> {
        // srt creates mount points for dotfiles in a writable working directory, which would be committed.
        let directory = invocation.run_directory.join("sandbox");
        let settings_file = directory.join("settings.json");
        let entry_script = directory.join("entry.sh");
        fs_err::create_dir_all(&directory)?;
        fs_err::write(
            &settings_file,
            self.build_settings(&[directory.clone(), invocation.worktree.clone()]).to_string(),
        )?;
        fs_err::write(&entry_script, ENTRY_SCRIPT)?;
        let forwarded_addresses =
            Vec::from_iter(self.list_loopback_ports().into_values().filter(|_| cfg!(target_os = "linux")));
        let mut command = Command::new(PROGRAM);
        // Only its debug log names the hosts that it denies.
        command.args(["--debug", "--settings"]).arg(settings_file).args(["--", "/bin/sh"]).arg(entry_script);
        command.arg(&invocation.worktree).arg(forwarded_addresses.join(" ")).args(command_line);
        command.current_dir(&directory).env("PWD", &directory).envs(self.variables.iter().cloned());
        command.env("CLAUDE_CODE_TMPDIR", self.temporary_directory.path());
        command.env("EXECBRO_GIT_CONFIG", std::env::var_os("GIT_CONFIG_PARAMETERS").unwrap_or_default());
        Ok(command)
    }

    /// Returns the allowed addresses on the host's loopback interface, by port.
    fn list_loopback_ports(&self) -> BTreeMap<u16, &str> {
        let parse_port = |address: &str| {
            let port = address.strip_prefix("localhost:").or(address.strip_prefix("127.0.0.1:"))?;
            port.parse().ok()
        };
        self.hosts.iter().filter_map(|address| Some((parse_port(address)?, address.as_str()))).collect()
    }

    /// `readable_directories` are below secret paths.
    fn build_settings(&self, readable_directories: &[PathBuf]) -> Value {
        let format_entry = |path: &PathBuf| json!({"path": path, "literal": true});
        json!({
            "network": {
                "allowedDomains": self.hosts,
                "deniedDomains": [],
                "allowLocalBinding": self.allow_local_binding,
                "allowLocalPorts": Vec::from_iter(self.list_loopback_ports().into_keys()),
            },
            "filesystem": {
                "denyRead": Vec::from_iter(self.secret_paths.iter().map(format_entry)),
                "allowRead": Vec::from_iter(readable_directories.iter().map(format_entry)),
                "allowWrite": Vec::from_iter(self.writable_directories.iter().map(format_entry)),
                "denyWrite": Vec::from_iter(self.read_only_paths.iter().map(format_entry)),
            },
            // Agents run their commands in a pseudo-terminal.
            "allowPty": true,
            // It would search srt's working directory, which has nothing to protect.
            "ripgrep": {"command": "true"},
        })
    }
}

/// Returns `state_directory`, or its existing entries if it has one of `read_only_paths` as a symbolic link: a sandbox
/// protects only the link's target, and in a writable directory the link itself could be replaced.
fn list_writable_state(state_directory: &Path, read_only_paths: &[PathBuf]) -> Vec<PathBuf> {
    if !read_only_paths.iter().any(|path| path.starts_with(state_directory) && path.is_symlink()) {
        return vec![state_directory.to_owned()];
    }
    let entries = crate::tree::list_children(state_directory).into_iter();
    entries.filter(|entry| !read_only_paths.contains(entry)).collect()
}

/// A sandbox protects only existing files, and creating the agent's own env file would hide the user's `~/.env`.
pub(super) fn check_env_file(preset: &Preset, environment: &Environment) -> Result<()> {
    let env_files = preset.read_only_entries.iter().filter(|(_, content)| matches!(content, InitialContent::EnvFile));
    for path in env_files.filter_map(|(path, _)| resolve_path(path, environment)) {
        ensure!(
            path.symlink_metadata().is_ok() || !expand_tilde(Path::new("~/.env")).exists(),
            "{} reads ~/.env only while {} is missing, and a confined agent could create that file; create it yourself, with \
             the variables that the agent needs",
            preset.program,
            path.display()
        );
    }
    Ok(())
}

fn create_read_only_entries(preset: &Preset, environment: &Environment) -> Result<Vec<PathBuf>> {
    check_env_file(preset, environment)?;
    let mut paths = Vec::new();
    for (path, initial_content) in preset.read_only_entries {
        let Some(path) = resolve_path(path, environment) else { continue };
        if path.symlink_metadata().is_err() {
            path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
            match initial_content {
                InitialContent::Directory => fs_err::create_dir_all(&path)?,
                InitialContent::File(content) => fs_err::write(&path, content)?,
                InitialContent::EnvFile => {
                    fs_err::write(&path, "# Created by execbro. While this file exists, ~/.env may be ignored.\n")?
                }
            }
        }
        paths.push(path);
    }
    Ok(paths)
}

/// A line of the stderr that srt shares with the agent.
#[derive(Debug, PartialEq)]
pub(super) enum LogLine {
    Agent,
    Debug,
    /// With the entry of `allowDomains` that would allow the connection.
    DeniedHost(String),
}

#[derive(Default)]
pub(super) struct LogParser {
    /// srt is printing a JSON object, of which only the first line has its prefix.
    is_in_object: bool,
}

impl LogParser {
    pub fn classify_line(&mut self, line: &str) -> LogLine {
        if self.is_in_object {
            self.is_in_object = line != "}";
            return LogLine::Debug;
        }
        let Some(message) = line.strip_prefix(LOG_PREFIX) else { return LogLine::Agent };
        self.is_in_object = message == "{";
        let address =
            message.strip_prefix("Connection blocked to ").or(message.strip_prefix("HTTP request blocked to "));
        address.map_or(LogLine::Debug, |address| {
            LogLine::DeniedHost(
                address.strip_suffix(":443").or(address.strip_suffix(":80")).unwrap_or(address).to_owned(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directory_with_linked_settings_is_not_writable() {
        let directory = tempfile::tempdir().unwrap();
        let read_only_paths = [directory.path().join("settings.json")];
        std::fs::create_dir(directory.path().join("sessions")).unwrap();
        assert_eq!(list_writable_state(directory.path(), &read_only_paths), [directory.path()]);
        std::os::unix::fs::symlink("../dotfiles/settings.json", &read_only_paths[0]).unwrap();
        assert_eq!(list_writable_state(directory.path(), &read_only_paths), [directory.path().join("sessions")]);
    }

    #[test]
    fn debug_lines_are_separated_from_agent_output() {
        let mut parser = LogParser::default();
        for (line, expected) in [
            ("[SandboxDebug] {", LogLine::Debug),
            ("  \"allowedHosts\": []", LogLine::Debug),
            ("}", LogLine::Debug),
            ("}", LogLine::Agent),
            ("[SandboxDebug] Connection blocked to a.test:443", LogLine::DeniedHost("a.test".into())),
            ("[SandboxDebug] HTTP request blocked to 10.0.0.2:8080", LogLine::DeniedHost("10.0.0.2:8080".into())),
        ] {
            assert_eq!(parser.classify_line(line), expected, "{line}");
        }
    }
}
