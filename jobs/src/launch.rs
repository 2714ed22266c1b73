//! Launches the app on its devices, for the agent or for the proof, and serves the bridge that performs the launch.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_bridge::{
    Change, Evidence, FlowSecrets, LaunchRequest, Runtime, TaskScope, WorktreeProvider, remote, secret_names,
};
use execbro_disk::{Home, failpoint};
use execbro_drivers::environment::dotenv;
use execbro_drivers::metro::{AppError, Metro};
use execbro_drivers::native::Os;
use execbro_drivers::native::build::Artifact;
use execbro_drivers::projects::compute_source_fingerprint;
use execbro_drivers::trash::Trash;
use execbro_resources::{Stage, Task};
use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGTERM;

use super::{Outcome, TaskWorkspace, get_resolved_spec};
use crate::device_claim::{DeviceClaim, LaunchedApp};
use crate::get_native_os;
use crate::proof::{TaskBaseProvider, TaskWorktreeProvider};

/// One of the Task's devices, ready for the app.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Target {
    Browser { debug_port: u16 },
    Native { os: Os, id: String, build: PathBuf },
}

struct Launcher<'a> {
    home: &'a Home,
    task: &'a Task,
    /// `None` for a compiled app, which does not use Metro.
    metro: Option<Metro>,
    metro_timeout: Duration,
    install_timeout: Duration,
}

fn load_variables(task: &Task) -> Result<BTreeMap<String, String>> {
    let variables = crate::environment::project_environment(task)?.variables.into_iter();
    Ok(variables.map(|(name, value)| (name, value.to_string_lossy().into_owned())).collect())
}

/// Runs until it is stopped.
pub(super) fn serve_bridge(home: &Home, task: &Task, run_directory: &Path) -> Result<Outcome> {
    // The output of the base commit's scripts is masked with them.
    crate::environment::register_task_secrets(home, task);
    let resolved_spec = get_resolved_spec(task)?;
    let variables = load_variables(task)?;
    let included_files =
        crate::environment::list_included_files(task).into_iter().filter(|path| dotenv::is_dotenv_path(path));
    let included_variables = included_files.flat_map(|path| dotenv::read_file(&path).unwrap_or_default());
    let flow_secrets = FlowSecrets {
        variables: included_variables.chain(variables.clone()).collect(),
        store: crate::environment::open_secret_store(home, task),
    };
    let base_directory = run_directory.join("base");
    discard_on_termination(home, base_directory.clone())?;
    let worktree_provider =
        TaskWorktreeProvider { home: home.clone(), task: task.clone(), directory: run_directory.join("early") };
    let worktree_provider: Box<dyn WorktreeProvider> = Box::new(worktree_provider);
    let may_prove_early = crate::get_current_config(home).prove_early && !resolved_spec.in_place;
    let scope = TaskScope {
        worktree: task.status.worktree.clone().context("the Task has no worktree")?,
        report_directory: home.report(task.name()),
        sign_in: flow_secrets.protect_steps(&resolved_spec.repo.sign_in)?,
        variables,
        flow_secrets,
        connect_timeout: Duration::from_secs(resolved_spec.settings.readiness_timeouts.metro_ready_sec),
        base_provider: Box::new(TaskBaseProvider::new(home, task, base_directory)),
        worktree_provider: may_prove_early.then_some(worktree_provider),
        evidence_cache: home.base_evidence(),
    };
    remote::serve_bridge(scope, run_directory).map(|()| Outcome::Done)
}

/// Moves `directory` to the trash when this process is stopped, so that no reconcile has to delete its many files.
fn discard_on_termination(home: &Home, directory: PathBuf) -> Result<()> {
    let trash = Trash(home.trash());
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM])?;
    std::thread::spawn(move || {
        signals.forever().next();
        if directory.exists() {
            let _ = trash.move_to_trash(&directory);
        }
        signal_hook::low_level::emulate_default_handler(SIGTERM)
    });
    Ok(())
}

pub(super) fn launch_app(home: &Home, task: &Task, targets: &[Target]) -> Result<Outcome> {
    let status = &task.status;
    let launcher = Launcher::new(home, task)?;
    let in_browser = targets.iter().any(|target| matches!(target, Target::Browser { .. }));
    let blocker = match launcher.metro.as_ref().map(Metro::list_missing_web_packages) {
        None if in_browser => Some("A Flutter or Xcode app is proved on iOS or Android, not in a browser.".to_owned()),
        None if !get_resolved_spec(task)?.repo.sign_in.is_empty() => {
            Some("The Repo's signIn needs a React Native app.".to_owned())
        }
        Some(missing) if in_browser && !missing.is_empty() => {
            Some(format!("The app cannot run in a browser without {}.", missing.join(", ")))
        }
        _ => None,
    };
    if let Some(blocker) = blocker {
        return Ok(Outcome::PermanentFailure(blocker));
    }
    let variables = load_variables(task)?;
    if let Some(name) = secret_names(&get_resolved_spec(task)?.repo.sign_in).find(|name| !variables.contains_key(*name))
    {
        return Ok(Outcome::PermanentFailure(format!(
            "The Repo's signIn types {name}, which its envFile does not set."
        )));
    }
    let is_proof = status.progress.stage() == Stage::Proof;
    let evidence = launcher.load_app(targets, is_proof).inspect_err(|error| {
        // If Metro, a device or the bridge has just exited, the controller must observe that before it counts a
        // failure.
        if !error.is::<AppError>() {
            std::thread::sleep(Duration::from_secs(3));
        }
    })?;
    if let Some(failure) = evidence.preexisting_failure {
        return Ok(Outcome::PermanentFailure(failure));
    }
    let Some(commit) = status.commit.as_deref().filter(|_| is_proof) else {
        return Ok(Outcome::Launched(evidence.screenshots));
    };
    Ok(if TaskWorkspace::open(home, task)?.is_at_commit(commit)? {
        Outcome::Proved(evidence)
    } else {
        Outcome::CommitChanged
    })
}

/// Builds the bundles while the devices boot and the native apps build.
pub(super) fn prewarm_bundles(home: &Home, task: &Task) -> Result<Outcome> {
    Launcher::new(home, task)?.build_bundles().map(|()| Outcome::Done)
}

impl<'a> Launcher<'a> {
    fn new(home: &'a Home, task: &'a Task) -> Result<Self> {
        let timeouts = &get_resolved_spec(task)?.settings.readiness_timeouts;
        let metro_timeout = Duration::from_secs(timeouts.metro_ready_sec);
        let install_timeout = Duration::from_secs(timeouts.app_install_sec);
        let metro = task.status.metro_port.map(|_| crate::metro_command::get_metro(task)).transpose()?;
        Ok(Self { home, task, metro, metro_timeout, install_timeout })
    }

    /// On a bundle error an app shows only a blank or error screen, so the bundles are built before every launch.
    fn build_bundles(&self) -> Result<()> {
        let Some(metro) = &self.metro else { return Ok(()) };
        metro.wait_until_ready(self.metro_timeout)?;
        self.task
            .status
            .devices
            .iter()
            .try_for_each(|device| metro.build_bundles(get_native_os(device.platform), self.install_timeout))
    }

    fn load_app(&self, targets: &[Target], is_proof: bool) -> Result<Evidence> {
        let uid = &self.task.metadata.uid;
        if let (true, [Target::Browser { .. }]) = (is_proof, targets)
            && let Some(evidence) = remote::adopt_early_proof(self.home, uid, self.create_request(targets, is_proof)?)?
        {
            return Ok(evidence);
        }
        let bundle_error = match self.build_bundles() {
            // The proof compares it with the base commit's.
            Err(error) if is_proof && error.is::<AppError>() => Some(format!("{error:#}")),
            result => result.map(|()| None)?,
        };
        let mut launch = self.create_request(targets, is_proof)?;
        launch.change = launch.change.map(|change| Change { bundle_error, ..change });
        let evidence = remote::launch_app(self.home, uid, launch)?;
        failpoint::record_side_effect(format_args!("app launched"));
        Ok(evidence)
    }

    /// Also installs the app on each native device.
    fn create_request(&self, targets: &[Target], is_proof: bool) -> Result<LaunchRequest> {
        let workspace = TaskWorkspace::open(self.home, self.task)?;
        let baseline = workspace.describe_baseline()?;
        let commit = self.task.status.commit.as_deref().filter(|_| is_proof);
        let change = commit.map(|commit| workspace.describe_change(&baseline, commit)).transpose()?;
        let allocated = self.task.status.devices.iter().zip(targets);
        let devices = allocated
            .map(|(allocated, target)| Ok((allocated.slot.clone(), self.install_app(&allocated.slot, target)?)));
        Ok(LaunchRequest {
            metro: self.metro.clone(),
            devices: devices.collect::<Result<_>>()?,
            is_proof,
            baseline,
            change,
        })
    }

    fn install_app(&self, slot: &str, target: &Target) -> Result<Runtime> {
        let (os, id, build) = match target.clone() {
            Target::Browser { debug_port } => return Ok(Runtime::Browser { debug_port }),
            Target::Native { os, id, build } => (os, id, build),
        };
        let artifact = Artifact::load(&build).context("the native build is no longer in the cache")?;
        if self.metro.is_none() && self.task.status.progress.stage() == Stage::Proof {
            let workspace = TaskWorkspace::open(self.home, self.task)?;
            let source = compute_source_fingerprint(
                &workspace.path,
                &workspace.get_recorded_workspace().app_dir.unwrap_or_default(),
                &[],
            );
            ensure!(source.value == artifact.source_fingerprint, "the build is not of the worktree as it is now");
        }
        let port = self.metro.as_ref().map_or(0, |metro| metro.port);
        let launched = LaunchedApp { os, device: id.clone(), app_id: artifact.id.clone(), port };
        let data_snapshot =
            DeviceClaim { home: self.home, slot }.install_app(&launched, &artifact, self.install_timeout)?;
        Ok(Runtime::Native { os, id, artifact, data_snapshot })
    }
}
