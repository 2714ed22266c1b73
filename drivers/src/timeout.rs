//! Running a program with a timeout.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, ExitStatus, Output};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

#[derive(Debug, thiserror::Error)]
#[error("no answer within {} s", .0.as_secs())]
pub(crate) struct TimedOut(Duration);

/// `description` names the command in the timeout error.
pub(crate) fn run_with_timeout(
    command: &mut Command,
    input: &[u8],
    timeout: Duration,
    description: &str,
) -> Result<Output> {
    let pending_command = crate::command_log::record_start(command);
    let result = capture_output(command, input, timeout, description);
    pending_command.finish_captured(&result);
    result
}

fn capture_output(command: &mut Command, input: &[u8], timeout: Duration, description: &str) -> Result<Output> {
    // Files, not pipes: a daemon that the command starts, as adb does, would keep a pipe open.
    let mut stdin = tempfile::tempfile()?;
    let stdout = tempfile::tempfile()?;
    let stderr = tempfile::tempfile()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    let spawned = command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let status = wait_with_timeout(&mut child, timeout).with_context(|| format!("`{description}`"))?;
    let read = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
    };
    Ok(Output { status, stdout: read(stdout)?, stderr: read(stderr)? })
}

/// Waits for `child`, and kills it after `timeout`.
pub(crate) fn wait_with_timeout(child: &mut Child, timeout: Duration) -> Result<ExitStatus> {
    let started_at = Instant::now();
    while started_at.elapsed() < timeout {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep((started_at.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(10)));
    }
    child.kill()?;
    child.wait()?;
    bail!(TimedOut(timeout))
}
