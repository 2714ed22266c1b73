//! Builds the command for each of a Task's runs.

use anyhow::{Context as _, Result, bail};
use execbro_disk::{Home, ignore_missing};
use execbro_drivers::runs::{ProcessSpec, Run};
use execbro_drivers::tree;
use execbro_jobs::exec_run::{self, Program};
use execbro_jobs::{
    BuildSource, DeviceJob, Job, Target, format_owner_id, get_native_os, get_resolved_spec, stale_locks,
};
use execbro_resources::{AgentType, AllocatedDevice, ImportedState, Stage, Task};

use super::journal;
use super::observe::{Device, Observed};
use super::run_name::{RunKind, RunName};
use super::secret_paths::list_env_files;
use crate::ReconcileContext;

pub(super) fn build_process_spec(
    kind: RunKind,
    task: &Task,
    observed: &Observed,
    run: &Run,
    context: &ReconcileContext,
) -> Result<ProcessSpec> {
    let home = &context.home;
    claim_artifacts(task, home)?;
    let log = |source: &str| home.task_log(task.name(), source);
    let job_input = || Box::new(task.clone());
    let (job, source) = match kind {
        RunKind::Metro => return exec_run::build_launch(Program::Metro, task, run, context, log("metro")),
        RunKind::Stage(Stage::Agent) => {
            let transcript = home.transcript(task.name());
            let is_command = get_resolved_spec(task)?.task.agent().agent_type() == AgentType::Command;
            let stderr = if is_command { transcript.clone() } else { log("agent") };
            let program = Program::Agent { denied_paths: list_env_files(task, context)? };
            let launch = exec_run::build_launch(program, task, run, context, transcript)?;
            journal::record_agent_start(home, task);
            return Ok(ProcessSpec { pre_command: stale_locks::build_command(task, context), stderr, ..launch });
        }
        RunKind::Record(index) => return build_recorder_spec(index, task, observed, run, context),
        RunKind::ResolveBuilds => (Job::ResolveBuilds(job_input()), "build"),
        RunKind::Bridge => (Job::Bridge(job_input()), "metro"),
        RunKind::BaseBuild => (Job::BaseBuild(job_input()), "build"),
        RunKind::BaseMetro => (Job::BaseMetro(job_input()), "metro"),
        RunKind::PrewarmBundles => (Job::PrewarmBundles(job_input()), "metro"),
        RunKind::Snapshot => (Job::Snapshot(job_input()), "checks"),
        RunKind::Launch => {
            (Job::LaunchApp(job_input(), resolve_targets(task, observed).context("a device is not ready")?), "metro")
        }
        RunKind::Stage(Stage::Prepare) => (Job::Prepare(job_input()), "install"),
        RunKind::Stage(Stage::Update) => (Job::Update(job_input()), "install"),
        RunKind::Stage(Stage::Deliver) => (Job::Deliver(job_input()), "checks"),
        RunKind::Stage(Stage::Commit) => (Job::Commit(job_input()), "checks"),
        RunKind::Stage(Stage::Checks) => (Job::Checks(job_input()), "checks"),
        RunKind::Stage(Stage::Save) => (Job::Save(job_input()), "checks"),
        RunKind::Stage(Stage::Report) => (Job::Report(job_input()), "report"),
        RunKind::Stage(Stage::Approval) => (Job::DraftReport(job_input()), "report"),
        RunKind::Stage(Stage::Queued | Stage::Proof | Stage::Done) | RunKind::FindEdits => {
            bail!("no decision starts a {kind:?} run")
        }
    };
    job.into_process_spec(context, run, log(source))
}

fn resolve_targets(task: &Task, observed: &Observed) -> Option<Vec<Target>> {
    let build_for = |platform| {
        let (_, build_source) = observed
            .ended_runs
            .get(RunName::new(&task.status, RunKind::ResolveBuilds).as_str())?
            .build_sources()
            .iter()
            .find(|(other, _)| *other == platform)?;
        match build_source {
            BuildSource::Cached(directory) => Some(directory.clone()),
            BuildSource::Operation(name, _) => observed.operations.get(name)?.artifact.clone(),
        }
    };
    let target = |(allocated, device): (&AllocatedDevice, &Device)| {
        let Device::Ready { debug_port, id, .. } = device.clone() else { return None };
        Some(match get_native_os(allocated.platform) {
            Some(os) => Target::Native { os, id: id?, build: build_for(allocated.platform)? },
            None => Target::Browser { debug_port: debug_port? },
        })
    };
    task.status.devices.iter().zip(&observed.devices).map(target).collect()
}

fn build_recorder_spec(
    index: usize,
    task: &Task,
    observed: &Observed,
    run: &Run,
    context: &ReconcileContext,
) -> Result<ProcessSpec> {
    let allocated = &task.status.devices[index];
    let home = &context.home;
    let purpose = if task.status.progress.stage() == Stage::Proof { "proof" } else { "session" };
    let mut files =
        (1..).map(|number| home.report(task.name()).join(format!("{purpose}-{}-{number}.mp4", allocated.slot)));
    let file = files.find(|file| !file.exists()).unwrap_or_default();
    journal::record_recording_start(home, task, &file);
    let job = match (get_native_os(allocated.platform), observed.devices[index].clone()) {
        (Some(os), Device::Ready { id: Some(id), .. }) => Job::Device(os, DeviceJob::Record { id, file }),
        (None, Device::Ready { debug_port: Some(port), .. }) => Job::RecordBrowser(port, file),
        _ => bail!("deviceslot/{} cannot be recorded", allocated.slot),
    };
    Ok(ProcessSpec { graceful_stop: true, ..job.into_process_spec(context, run, home.task_log(task.name(), "metro"))? })
}

/// A Task's log and report paths belong to its latest attempt; the files of a previous attempt are archived.
fn claim_artifacts(task: &Task, home: &Home) -> Result<()> {
    let directory = home.report(task.name());
    let owner = format_owner_id(task);
    let marker = directory.join(".owner");
    if std::fs::read_to_string(&marker).is_ok_and(|stored_owner| stored_owner == owner) {
        return Ok(());
    }
    fs_err::create_dir_all(&directory)?;
    // Files that execbro-runner wrote under this name belong to this imported Task.
    if task.status.attempt == 1 && !marker.exists() && ImportedState::from_metadata(&task.metadata).is_some() {
        return Ok(fs_err::write(marker, owner)?);
    }
    if home.transcript(task.name()).exists() {
        // The two paths may be hard links to one file, in which case a rename has no effect.
        ignore_missing(fs_err::remove_file(directory.join("transcript.jsonl")))?;
        fs_err::rename(home.transcript(task.name()), directory.join("transcript.jsonl"))?;
    }
    if tree::list_children(&directory).iter().any(|path| *path != marker) {
        tree::move_to_archive(&directory)?;
        fs_err::create_dir(&directory)?;
    }
    Ok(fs_err::write(marker, owner)?)
}
