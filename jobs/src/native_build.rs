//! Resolves the native builds that a Task needs, and runs one build.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::{Home, expand_tilde, failpoint, ignore_missing};
use execbro_drivers::compute_fingerprint;
use execbro_drivers::native::build::{Artifact, NativeApp};
use execbro_drivers::native::sources::copy_for_build;
use execbro_drivers::shell::{CommandError, Environment};
use execbro_resources::{OperationSpec, OutputFormat, Platform, Task};
use serde::{Deserialize, Serialize};

use super::{Outcome, format_owner_id};
use crate::get_native_os;
use crate::signals::Parser;

/// Where the app for one platform comes from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum BuildSource {
    Cached(PathBuf),
    /// The Operation's name contains the build key, so Tasks with identical native sources share the Operation.
    Operation(String, Box<OperationSpec>),
}

/// Owns the values that a [`NativeApp`] borrows.
struct SourceTree {
    root: PathBuf,
    app: PathBuf,
    environment: Environment,
    env_files: Vec<PathBuf>,
    platform: Option<Platform>,
}

impl SourceTree {
    fn new(root: &Path, spec: &OperationSpec) -> Result<Self> {
        let env_file = spec.env_file.as_deref().map(expand_tilde);
        let mut environment = Environment::load(env_file.as_deref(), &spec.tool_dirs)?;
        environment.allow_credentials(&spec.env);
        let env_files = spec.included.iter().map(|file| root.join(file)).chain(env_file).collect();
        Ok(Self {
            root: root.to_owned(),
            app: root.join(&spec.app_dir),
            environment,
            env_files,
            platform: spec.platform,
        })
    }

    fn to_native_app(&self) -> Result<NativeApp<'_>> {
        Ok(NativeApp {
            os: self.platform.and_then(get_native_os).context("the web has no native build")?,
            root: &self.root,
            app: &self.app,
            environment: &self.environment,
        })
    }
}

/// Attributes the failure to the project if the tool ran and exited with an error.
fn classify_build_error(message_prefix: &str, error: anyhow::Error) -> Result<Outcome> {
    match error.downcast_ref::<CommandError>() {
        Some(command_error) if !command_error.was_killed() => {
            Ok(Outcome::Rejected(format!("{message_prefix}: {command_error}")))
        }
        _ => Err(error),
    }
}

/// Describes the build of the Task's worktree for `platform`.
pub(crate) fn create_build_spec(task: &Task, platform: Platform) -> Result<OperationSpec> {
    let resolved_spec = crate::workspace::get_resolved_spec(task)?;
    let workspace = task.status.progress.workspace.as_ref().context("the Task has no workspace")?;
    let withheld_by_default =
        Environment::load(resolved_spec.repo.env_file.as_deref().map(expand_tilde).as_deref(), &[])?.withheld;
    let allowed_credentials = &withheld_by_default - &crate::environment::project_environment(task)?.withheld;
    Ok(OperationSpec {
        platform: Some(platform),
        worktree: task.status.worktree.clone().context("the Task has no worktree")?,
        app_dir: workspace.app_dir.clone().context("the repo has no app")?,
        included: workspace.included_files.clone(),
        env_file: resolved_spec.repo.env_file.clone(),
        env: allowed_credentials.into_iter().collect(),
        tool_dirs: workspace.tool_dirs.clone(),
        ..OperationSpec::default()
    })
}

pub(crate) fn find_cached_build(home: &Home, spec: &OperationSpec) -> Result<Option<Artifact>> {
    let tree = SourceTree::new(&spec.worktree, spec)?;
    let native = tree.to_native_app()?;
    let build_environment = native.hash_build_environment(&tree.env_files)?;
    let key = native.format_cache_key(&native.compute_fingerprint(home)?, &build_environment);
    Ok(Artifact::load(&home.builds().join(key)))
}

pub(super) fn resolve_builds(home: &Home, task: &Task) -> Result<Outcome> {
    let progress = &task.status.progress;
    let resolved_spec = crate::workspace::get_resolved_spec(task)?;
    let mut platforms: Vec<Platform> = task.status.devices.iter().map(|device| device.platform).collect();
    platforms.retain(|platform| get_native_os(*platform).is_some());
    platforms.sort();
    platforms.dedup();
    let is_forced = resolved_spec.task.force_rebuild || progress.generations.rebuild > 0;
    let forced_build_suffix = is_forced.then(|| {
        format!("-{:.8}", compute_fingerprint([format_owner_id(task), progress.generations.rebuild.to_string()]))
    });

    let mut build_sources = Vec::new();
    for platform in platforms {
        let spec = create_build_spec(task, platform)?;
        let tree = SourceTree::new(&spec.worktree, &spec)?;
        let native = tree.to_native_app()?;
        let build_environment = match native.hash_build_environment(&tree.env_files) {
            Ok(build_environment) => build_environment,
            Err(error) => return Ok(Outcome::PermanentFailure(format!("The app cannot be built here: {error:#}"))),
        };
        let key = match native.compute_fingerprint(home) {
            Ok(source_fingerprint) => native.format_cache_key(&source_fingerprint, &build_environment),
            Err(error) => return classify_build_error("The app's native side cannot be read", error),
        };
        let directory = home.builds().join(&key);
        let operation = format!("build-{key}{}", forced_build_suffix.as_deref().unwrap_or_default());
        // The log belongs to every Task that uses the build.
        let link = home.task_log(task.name(), &format!("build-{platform}"));
        ignore_missing(fs_err::remove_file(&link))?;
        fs_err::os::unix::fs::symlink(home.operation_log(&operation), link)?;
        let is_cached = forced_build_suffix.is_none() && Artifact::load(&directory).is_some();
        build_sources.push((
            platform,
            if is_cached { BuildSource::Cached(directory) } else { BuildSource::Operation(operation, spec.into()) },
        ));
    }
    Ok(Outcome::BuildsResolved(build_sources))
}

/// The build is cached under the key of the sources that were built, even if the worktree has changed since the
/// request.
pub(super) fn build_app(home: &Home, spec: &OperationSpec, scratch: &Path) -> Result<Outcome> {
    let parser = RefCell::new(Parser::new(OutputFormat::SharedBuild)?);
    let run_directory = scratch.with_file_name("");
    let record_milestone = |milestone: &str| {
        parser.borrow_mut().record_milestone(milestone, "");
        let _ = parser.borrow_mut().save_output(&run_directory);
        failpoint::record_side_effect(format_args!("build {milestone}"));
    };
    copy_for_build(&spec.worktree, scratch, &spec.included)?;
    record_milestone("copied");
    let tree = SourceTree::new(scratch, spec)?;
    tree.env_files.iter().for_each(|path| execbro_drivers::secrets::register_env_file(path));
    let native = tree.to_native_app()?;
    let initial_environment = native.hash_build_environment(&tree.env_files)?;
    let artifact = match native
        .compute_fingerprint(home)
        .and_then(|source_fingerprint| native.build(source_fingerprint, &record_milestone))
    {
        Ok(built) => built,
        Err(error) => {
            let mut parser = parser.into_inner();
            format!("{error:#}").lines().for_each(|line| parser.parse_line(line));
            parser.save_output(&run_directory)?;
            return classify_build_error(&format!("The {} app does not build", native.os.name()), error);
        }
    };
    // If Xcode or the env file changed during the build, no key describes the result, so it is stored under a key that
    // no Task looks up.
    let is_environment_unchanged = native.hash_build_environment(&tree.env_files)? == initial_environment;
    let directory = home.builds().join(native.format_cache_key(
        &artifact.source_fingerprint,
        &if is_environment_unchanged { initial_environment } else { scratch.display().to_string() },
    ));
    artifact.store(&directory, home)?;
    Ok(Outcome::Built(directory))
}
