//! The user's SSH client and its configuration.

use std::path::Path;
use std::time::Duration;

use crate::shell::{self, Environment};

/// With these, a dead connection fails within about a minute.
const KEEP_ALIVE_OPTIONS: &str = "-o ConnectTimeout=30 -o ServerAliveInterval=15 -o ServerAliveCountMax=4";
const CONFIG_TIMEOUT: Duration = Duration::from_secs(10);

/// Appends the keep-alive options to the shell command `command`. Returns `None` unless it is a plain call of OpenSSH.
pub(crate) fn add_keep_alive(command: &str) -> Option<String> {
    let arguments = shell_words::split(command).ok()?;
    let is_openssh = Path::new(arguments.first()?).ends_with("ssh");
    let is_plain = !command.contains([';', '|', '&', '#']);
    (is_openssh && is_plain).then(|| format!("{command} {KEEP_ALIVE_OPTIONS}"))
}

/// Returns the `HostName` that the SSH configuration gives `alias`. It opens no connection.
pub(crate) fn resolve_host(alias: &str, environment: &Environment) -> Option<String> {
    let mut command = environment.build_command("ssh", Path::new("/"));
    let settings = shell::run_with_timeout(command.args(["-G", "--", alias]), "", CONFIG_TIMEOUT).ok()?;
    settings.lines().find_map(|line| line.strip_prefix("hostname ")).map(str::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_openssh_gets_the_keep_alive_options() {
        assert_eq!(
            add_keep_alive("/usr/bin/ssh -i 'my key'"),
            Some(format!("/usr/bin/ssh -i 'my key' {KEEP_ALIVE_OPTIONS}"))
        );
        assert_eq!(["plink -batch", "ssh -i key # work", ""].map(add_keep_alive), [None, None, None]);
    }
}
