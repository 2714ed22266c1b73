//! Builds the command that runs a Task's Metro.

use std::process::Command;

use anyhow::{Context, Result};
use execbro_disk::Home;
use execbro_drivers::metro::{self, Metro};
use execbro_drivers::shell::Environment;
use execbro_drivers::tree;
use execbro_resources::Task;

use crate::environment::project_environment;

pub(crate) fn get_metro(task: &Task) -> Result<Metro> {
    let app_dir = task.status.progress.workspace.as_ref().and_then(|workspace| workspace.app_dir.as_ref());
    let app = task
        .status
        .worktree
        .as_ref()
        .context("the Task has no worktree")?
        .join(app_dir.context("the repo has no app")?);
    Ok(Metro { app, port: task.status.metro_port.context("the Task has no port")? })
}

pub(super) fn build_metro_command(task: &Task, home: &Home) -> Result<Command> {
    let cache_key = &task.status.progress.workspace.as_ref().context("no workspace")?.metro_key;
    build_cached_metro_command(home, &get_metro(task)?, cache_key, &project_environment(task)?)
}

/// Builds the command of a Metro that adds the probe to its bundles, and shares the cache with `cache_key`.
pub(crate) fn build_cached_metro_command(
    home: &Home,
    metro: &Metro,
    cache_key: &str,
    environment: &Environment,
) -> Result<Command> {
    let cache = home.metro_caches().join(cache_key);
    fs_err::create_dir_all(&cache)?;
    tree::mark_used(&cache);
    metro.check_linker()?;
    let mut command = metro.build_command(&cache, environment);
    // An unversioned directory belongs to the user, so no file is added to it.
    if metro.app.starts_with(home.worktrees()) || metro.app.starts_with(home.runs()) {
        metro.share_compile_cache(&mut command, &cache.join("compiled"))?;
    }
    let script_directory = cache.join("execbro-probe");
    let node_options = metro::add_cache_guard(environment.get("NODE_OPTIONS"), &script_directory)?;
    execbro_bridge::add_probe_to_bundles(&mut command, Some(node_options), &script_directory)?;
    Ok(command)
}
