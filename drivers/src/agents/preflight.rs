//! Tries an agent CLI and its sandbox before a run. It runs programs, so no reconcile may call it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use semver::Version;

use crate::shell::{self, Environment};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const LOGIN_STATUS_TIMEOUT: Duration = Duration::from_secs(30);

/// The oldest supported version of a CLI.
pub(super) struct VersionRequirement {
    pub program: &'static str,
    pub minimum: Version,
    pub update_command: &'static str,
}

impl VersionRequirement {
    /// Checks the installed version, and returns what `--version` prints.
    pub fn probe_version(&self, environment: &Environment) -> Result<String> {
        let version_output = run_probe(self.program, &["--version"], environment)?;
        self.check_version(&version_output)?;
        Ok(version_output)
    }

    /// Output with no version number, as from a wrapper script or a development build, is accepted.
    fn check_version(&self, version_output: &str) -> Result<()> {
        let Self { program, minimum, update_command } = self;
        let version = version_output.split_whitespace().find_map(|token| Version::parse(token).ok());
        let Some(version) = version.filter(|version| *version != Version::new(0, 0, 0)) else { return Ok(()) };
        ensure!(
            version >= *minimum,
            "{program} {version} is older than {minimum}, which execbro requires; `{update_command}` updates it"
        );
        Ok(())
    }
}

/// On Linux, checks that the programs of Anthropic's sandbox are on `PATH`. Runs none.
pub(super) fn check_linux_sandbox_programs(environment: &Environment) -> Result<()> {
    let has_sandbox =
        !cfg!(target_os = "linux") || ["bwrap", "socat"].iter().all(|tool| environment.find_program(tool).is_some());
    ensure!(
        has_sandbox,
        "a confined agent needs bwrap and socat; `sudo apt-get install bubblewrap socat` installs them"
    );
    Ok(())
}

/// On Linux, checks that `program`, which starts a sandbox, succeeds with `arguments`.
pub(super) fn probe_linux_sandbox(program: &str, arguments: &[&str], environment: &Environment) -> Result<()> {
    if cfg!(target_os = "linux") {
        run_probe(program, arguments, environment)
            .context("the sandbox of a confined agent does not start; it needs unprivileged user namespaces")?;
    }
    Ok(())
}

/// Whether `program` succeeds with `status_arguments`, which query its login.
pub(super) fn probe_login(program: &str, status_arguments: &[&str], environment: &Environment) -> bool {
    let mut command = environment.build_command(program, Path::new("/"));
    shell::run_with_timeout(command.args(status_arguments), "", LOGIN_STATUS_TIMEOUT).is_ok()
}

fn run_probe(program: &str, arguments: &[&str], environment: &Environment) -> Result<String> {
    shell::run_with_timeout(environment.build_command(program, Path::new("/")).args(arguments), "", PROBE_TIMEOUT)
}

#[cfg(test)]
mod tests {
    use crate::agents::{claude, codex};

    #[test]
    fn only_a_version_below_the_minimum_is_refused() {
        let cases = [
            (claude::REQUIRED_VERSION, "2.1.258 (Claude Code)", false),
            (claude::REQUIRED_VERSION, "2.1.259 (Claude Code)", true),
            (claude::REQUIRED_VERSION, "wrapper", true),
            (codex::REQUIRED_VERSION, "codex-cli 0.99.0", false),
            (codex::REQUIRED_VERSION, "codex-cli 0.177.4", true),
            (codex::REQUIRED_VERSION, "codex-cli 0.0.0", true),
        ];
        for (requirement, output, is_accepted) in cases {
            assert_eq!(requirement.check_version(output).is_ok(), is_accepted, "{output}");
        }
    }
}
