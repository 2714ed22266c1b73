//! The native build of the base commit.

use std::path::Path;

use anyhow::{Context, Result, bail};
use execbro_disk::Home;
use execbro_drivers::metro::AppError;
use execbro_drivers::native::build::Artifact;
use execbro_drivers::trash::Trash;
use execbro_resources::{OperationSpec, Platform, Task};

use crate::Outcome;
use crate::commit_checkout::CommitCheckout;
use crate::native_build::{build_app, create_build_spec, find_cached_build};
use crate::workspace::TaskWorkspace;

pub(super) fn create_base_spec(task: &Task, checkout: &CommitCheckout, platform: Platform) -> Result<OperationSpec> {
    let tool_dirs = checkout.environment.tool_dirs.clone();
    Ok(OperationSpec { worktree: checkout.root.clone(), tool_dirs, ..create_build_spec(task, platform)? })
}

/// Builds `spec` below `directory` into the cache. An error of the compiler is an [`AppError`].
pub(super) fn build_base_app(home: &Home, spec: &OperationSpec, directory: &Path) -> Result<Artifact> {
    let scratch = directory.join("build/source");
    let trash = Trash(home.trash());
    trash.move_to_trash(&scratch)?;
    let outcome = build_app(home, spec, &scratch);
    trash.move_to_trash(&scratch)?;
    match outcome? {
        Outcome::Built(build_directory) => Artifact::load(&build_directory).context("the native build is incomplete"),
        Outcome::Rejected(cause) => bail!(AppError(cause)),
        other => bail!("the native build ended with {other:?}"),
    }
}

/// `Done` if the base commit builds for each of the Task's devices, and `PermanentFailure` if it does not.
pub(crate) fn test_base_build(home: &Home, task: &Task, run_directory: &Path) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let checkout = CommitCheckout::prepare(&workspace, &workspace.find_true_base()?, &run_directory.join("base"))?;
    for device in task.status.devices.iter().filter(|device| device.platform != Platform::Web) {
        let spec = create_base_spec(task, &checkout, device.platform)?;
        if find_cached_build(home, &spec)?.is_none()
            && let Err(error) = build_base_app(home, &spec, run_directory)
        {
            return Ok(Outcome::PermanentFailure(error.downcast::<AppError>()?.0));
        }
    }
    Ok(Outcome::Done)
}
