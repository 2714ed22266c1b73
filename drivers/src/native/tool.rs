//! Device tools can hang indefinitely, so each call has a timeout.

use std::process::{Child, Command, ExitStatus, Output};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::shell::{CommandError, decode_output, describe_command};
use crate::timeout;

pub(super) const DEVICE_TOOL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct ToolOutput {
    description: String,
    status: ExitStatus,
    pub stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl ToolOutput {
    /// The standard output of a command that succeeded.
    pub fn into_stdout(self) -> Result<String> {
        ensure!(
            self.status.success(),
            CommandError { output: self.to_combined_text(), description: self.description, status: self.status }
        );
        Ok(decode_output(&self.stdout))
    }

    /// Also succeeds if the output of a failure contains one of `ignored_messages`. Exit codes change between versions
    /// of the tools; their messages do not.
    pub fn ignore_errors_containing(self, ignored_messages: &[&str]) -> Result<()> {
        if ignored_messages.iter().any(|message| self.to_combined_text().contains(message)) {
            Ok(())
        } else {
            self.into_stdout().map(drop)
        }
    }

    pub fn to_combined_text(&self) -> String {
        decode_output(&[&self.stdout[..], b"\n", &self.stderr].concat())
    }
}

pub(super) fn run_tool(command: &mut Command, timeout: Duration) -> Result<ToolOutput> {
    run_with_input(command, b"", timeout)
}

pub(super) fn run_with_input(command: &mut Command, input: &[u8], timeout: Duration) -> Result<ToolOutput> {
    let description = describe_command(command);
    let Output { status, stdout, stderr } = timeout::run_with_timeout(command, input, timeout, &description)?;
    Ok(ToolOutput { description, status, stdout, stderr })
}

/// Waits until `stop` is set or `child` has exited, and returns whether it has exited.
pub(super) fn wait_for_stop_or_exit(child: &mut Child, stop: &AtomicBool) -> Result<bool> {
    while !stop.load(Ordering::Relaxed) && child.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(child.try_wait()?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hanging_tool_times_out() {
        let error = run_tool(Command::new("sleep").arg("600"), Duration::from_millis(20)).err().unwrap();
        assert_eq!(format!("{error:#}"), "`sleep 600`: no answer within 0 s");
    }
}
