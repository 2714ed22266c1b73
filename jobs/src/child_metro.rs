//! Runs Metro as a child of a job, rather than as a run of its own.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::Home;
use execbro_drivers::compute_fingerprint;
use execbro_drivers::metro::Metro;
use execbro_resources::Task;

use crate::Outcome;
use crate::commit_checkout::CommitCheckout;
use crate::metro_command::{build_cached_metro_command, build_metro_command, get_metro};
use crate::workspace::TaskWorkspace;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A running Metro, which is killed when this is dropped.
pub(crate) struct ChildMetro {
    pub metro: Metro,
    process: Child,
}

/// `metroPortRange` is the allocator's, so the system chooses the port.
pub(crate) fn find_free_port() -> Result<u16> {
    Ok(TcpListener::bind(("127.0.0.1", 0))?.local_addr()?.port())
}

impl ChildMetro {
    pub fn start_in_checkout(workspace: &TaskWorkspace<'_>, checkout: &CommitCheckout, port: u16) -> Result<Self> {
        let recorded = workspace.get_recorded_workspace();
        let metro = Metro { app: checkout.root.join(recorded.app_dir.context("the repo has no app")?), port };
        let cache_key = if checkout.dependency_key == recorded.dependency_key {
            recorded.metro_key
        } else {
            compute_fingerprint([&recorded.metro_key, &checkout.dependency_key])
        };
        let command = build_cached_metro_command(workspace.home, &metro, &cache_key, &checkout.environment)?;
        Self::start(workspace, metro, command)
    }

    /// With the command of the Task's own Metro.
    pub fn start_in_worktree(workspace: &TaskWorkspace<'_>, port: u16) -> Result<Self> {
        let mut task = workspace.task.clone();
        task.status.metro_port = Some(port);
        Self::start(workspace, get_metro(&task)?, build_metro_command(&task, workspace.home)?)
    }

    /// Returns once `metro` answers. Fails if it exits or times out.
    fn start(workspace: &TaskWorkspace<'_>, metro: Metro, mut command: Command) -> Result<Self> {
        let mut child_metro = Self { metro, process: command.spawn().context("Metro cannot be run")? };
        let timeout = Duration::from_secs(workspace.resolved_spec.settings.readiness_timeouts.metro_ready_sec);
        let started_at = Instant::now();
        while !child_metro.metro.is_ready(timeout) {
            if let Some(status) = child_metro.process.try_wait()? {
                bail!("Metro ended with {status}");
            }
            ensure!(started_at.elapsed() < timeout, "Metro did not answer within {} s", timeout.as_secs());
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(child_metro)
    }
}

impl Drop for ChildMetro {
    fn drop(&mut self) {
        // Its workers exit with it, and the run's supervisor ends any that remain.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// `Done` if Metro starts on the base commit, and `PermanentFailure` if it exits or times out.
pub(super) fn test_base_metro(home: &Home, task: &Task, run_directory: &Path) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let base_commit = workspace.find_true_base()?;
    let checkout = CommitCheckout::prepare(&workspace, &base_commit, &run_directory.join("base"))?;
    let port = task.status.metro_port.context("the Task has no port")?;
    println!("Starting Metro on the base commit {base_commit:.10}, for comparison.");
    if let Err(error) = ChildMetro::start_in_checkout(&workspace, &checkout, port) {
        return Ok(Outcome::PermanentFailure(format!("{error:#}")));
    }
    println!("Metro starts on the base commit.");
    Ok(Outcome::Done)
}
