//! Creates a Task's branch and worktree, and installs its dependencies.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use execbro_disk::{Home, expand_tilde, failpoint};
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::environment::dotenv;
use execbro_drivers::git::{Git, PrewarmedCheckout, Worktree, copy_included_files, find_included_files};
use execbro_drivers::native::sources::find_ignored_native_sources;
use execbro_drivers::packages::{InstallSource, Project};
use execbro_drivers::projects::Framework;
use execbro_drivers::{compute_fingerprint, secrets};
use execbro_resources::{Checkpoint, FleetAssignment, Task, Workspace};

use super::base::require_user_action;
use super::preflight::check_commit;
use super::rebase::format_unpushed_warning;
use super::workspace::{TaskWorkspace, format_owner_id};
use super::{Outcome, Prepared};

pub(super) fn prepare_workspace(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let repo = &workspace.resolved_spec.repo;
    let checkout_root = workspace.checkout.root();
    let mut environment = workspace.load_environment()?;
    let inherited_checkpoint = task.status.placement.checkpoint.as_ref();
    let mut is_first_start = false;
    let (branch, base_commit) = match (&task.status.branch, &task.status.base_commit, inherited_checkpoint) {
        _ if let Some(commit) = &workspace.resolved_spec.task.verify_commit => {
            workspace.claim_verification_branch(commit, &environment)?
        }
        (_, _, Some(checkpoint)) => {
            let (branch, _) =
                workspace.checkout.claim_branch(&workspace.render_branch(), &format_owner_id(task), || {
                    fetch_checkpoint_commit(&workspace, checkpoint)
                })?;
            (branch, checkpoint.base_commit.clone())
        }
        (Some(branch), Some(base), _) => {
            workspace.checkout.restore_branch(branch, task.status.commit.as_ref().unwrap_or(base))?;
            (branch.clone(), base.clone())
        }
        // The branch was deleted for being empty.
        (None, Some(base), _) if let Some(commit) = &task.status.commit => {
            let (branch, _) =
                workspace
                    .checkout
                    .claim_branch(&workspace.render_branch(), &format_owner_id(task), || Ok(commit.clone()))?;
            (branch, base.clone())
        }
        _ => {
            is_first_start = true;
            workspace.checkout.claim_branch(&workspace.render_branch(), &format_owner_id(task), || {
                let commit = resolve_start_commit(&workspace)?;
                check_commit(repo, &workspace.checkout, &commit, &environment).map(|()| commit)
            })?
        }
    };
    failpoint::record_side_effect(format_args!("branch claimed"));
    let worktree = workspace.get_worktree(&branch);
    let mut warnings = Vec::from_iter(clear_worktree_path(&workspace, &worktree)?);
    let fork_points = if is_first_start { workspace.compute_initial_fork_points(&base_commit)? } else { Vec::new() };
    let unpushed_commits = if is_first_start { workspace.list_unpushed_commits()? } else { Vec::new() };
    let excluded = workspace.describe_excluded_commits(&unpushed_commits)?;
    if !unpushed_commits.is_empty() && !repo.fetch {
        warnings.push(format_unpushed_warning(workspace.get_base_branch()?, &excluded.summary));
    }
    let needs_rebase =
        workspace.publishes_only_own_commits() && fork_points.iter().any(|it| unpushed_commits.contains(it));
    let other_checkout = task
        .status
        .branch
        .as_ref()
        .map(|branch| workspace.checkout.find_worktree_of_branch(branch))
        .transpose()?
        .flatten();
    if let Some(directory) = other_checkout.filter(|directory| directory.exists()) {
        return Ok(Outcome::Blocked(format!(
            "{branch} is checked out in {}; switch to another branch there",
            directory.display()
        )));
    }

    // Searching the user's checkout takes as long as creating the worktree, so both run in parallel.
    let included = std::thread::scope(|scope| {
        let search = scope.spawn(|| find_included_files(checkout_root, &repo.include_patterns()));
        // Git LFS and submodules contact their remotes.
        worktree.create(&environment.with_credentials())?;
        search.join().map_err(|_| anyhow!("the search for included files panicked"))?
    })?;
    let mut included = copy_included_files(checkout_root, &workspace.path, included)?;
    included.iter().for_each(|file| secrets::register_env_file(&workspace.path.join(file)));
    crate::environment::open_secret_store(home, task).save_digests(&secrets::lock_redactor())?;

    let project = Project::read(&workspace.path)?;
    PrewarmedCheckout::for_checkout(&workspace.checkout, home).request_prewarm(
        &workspace.checkout,
        &base_commit,
        project.file_count(),
    )?;
    let (package_dir, app_dir) = find_app(&workspace, &project, &mut warnings)?;
    environment = workspace.activate_shell_configs(&package_dir)?;
    let (installs, dependency_key) = workspace.plan_installs(&project, &package_dir)?;
    let isolation = worktree.isolate()?;
    let sources = installs.iter().map(|install| install.provide_dependencies(home)).collect::<Result<Vec<_>>>()?;
    environment.tool_dirs = installs.last().map_or_default(|install| install.environment.tool_dirs.clone());
    if let Some(app_dir) = app_dir.as_ref().filter(|directory| !is_compiled(&workspace, Some(directory))) {
        let sources = find_ignored_native_sources(checkout_root, &workspace.path, app_dir)?;
        included.extend(copy_included_files(checkout_root, &workspace.path, sources)?);
    }
    for script in &repo.setup {
        environment.run_script(script, &workspace.path)?;
    }
    drop(isolation);

    // The agent may be asked to repair an app config that does not load. The checks report the error.
    let _ = workspace.generate_types(app_dir.as_deref(), &environment);

    // A Babel plugin can inline the env files, so worktrees share a cache only if those files are identical.
    let env_files =
        included.iter().map(|file| workspace.path.join(file)).chain(repo.env_file.as_deref().map(expand_tilde));
    let identity = [checkout_root.as_os_str().as_encoded_bytes().to_vec(), dependency_key.clone().into_bytes()];
    let metro_key =
        compute_fingerprint(identity.into_iter().chain(env_files.filter_map(|file| dotenv::read_content(&file).ok())));
    let dependencies = match sources.as_slice() {
        [] => "no dependencies to install",
        _ if sources.contains(&InstallSource::Manager) => "dependencies installed",
        _ => "dependencies from the cache",
    };
    let prepared = workspace.untracked()?;
    let ran_scripts = !repo.setup.is_empty() || project.has_lifecycle_scripts();
    let setup_edits =
        if ran_scripts { Git::new(&workspace.path, &environment).list_files(&["--modified"])? } else { Vec::new() };
    workspace.mark_prepared()?;
    let recorded = Workspace {
        package_dir,
        is_compiled: is_compiled(&workspace, app_dir.as_deref()),
        app_dir,
        tool_dirs: environment.tool_dirs,
        dependency_key,
        metro_key,
        included_files: included,
        preexisting_paths: prepared,
        setup_edits,
    };
    let worktree = workspace.path.clone();
    let dependencies = dependencies.to_owned();
    Ok(Outcome::Prepared(Box::new(Prepared {
        worktree,
        branch,
        base_commit,
        fork_points,
        excluded_commits: excluded.descriptions,
        needs_rebase,
        workspace: recorded,
        dependencies,
        warnings,
    })))
}

fn fetch_checkpoint_commit(
    workspace: &TaskWorkspace<'_>,
    Checkpoint { r#ref, commit, .. }: &Checkpoint,
) -> Result<String> {
    workspace
        .checkout
        .fetch_checkpoint(workspace.home, (r#ref, commit), &workspace.load_environment()?)
        .map(|()| commit.clone())
}

fn resolve_start_commit(workspace: &TaskWorkspace<'_>) -> Result<String> {
    let checkout = &workspace.checkout;
    let environment = workspace.load_environment()?;
    let branch = workspace.task.status.base_branch.as_deref().context("the Task has no base branch")?;
    let mut spec = workspace.resolved_spec.task.clone();
    spec.delivery.take_if(|_| workspace.resolved_spec.delivery_is_optional);
    super::deliver::check_remote(
        checkout,
        &workspace.resolved_spec.repo,
        &spec,
        workspace.task.name(),
        branch,
        &environment,
    )?;
    super::deliver::check_login(checkout, &spec, branch, &environment).map_err(require_user_action)?;
    let base = workspace.fetch_base(&environment)?;
    for checkpoint in FleetAssignment::from_metadata(&workspace.task.metadata)
        .iter()
        .flat_map(|assignment| &assignment.dependency_checkpoints)
    {
        fetch_checkpoint_commit(workspace, checkpoint)?;
    }
    // Dependencies that are already merged into the base are skipped.
    let mut unmerged = workspace.resolved_spec.dependency_commits.clone();
    unmerged.retain(|commit| !checkout.is_ancestor(commit, &base).unwrap_or(false));
    unmerged.split_first().map_or(Ok(base), |(first, others)| checkout.merge_commits(first, others, &environment))
}

/// An existing directory at the path is either this Task's incomplete worktree, in which no agent has run, or previous
/// work.
fn clear_worktree_path(workspace: &TaskWorkspace<'_>, worktree: &Worktree<'_>) -> Result<Option<String>> {
    let mut moved = None;
    match (workspace.path.exists(), workspace.owns_worktree()) {
        (true, true) => worktree.remove()?,
        (true, false) => moved = Some(Worktree::archive(&workspace.path)?),
        (false, _) => fs_err::create_dir_all(workspace.home.worktrees())?,
    }
    fs_err::write(workspace.owner_file(), format_owner_id(workspace.task))?;
    Ok(moved
        .map(|path| format!("An earlier worktree was moved to {}; `git worktree remove` removes it.", path.display())))
}

/// Returns the directory whose dependencies to install, and the app directory if there is an app.
pub(super) fn find_app(
    workspace: &TaskWorkspace<'_>,
    project: &Project,
    warnings: &mut Vec<String>,
) -> Result<(PathBuf, Option<PathBuf>)> {
    // The Repo's path may be a subdirectory of its checkout.
    let subdirectory = &workspace.checkout.to_relative_path(&expand_tilde(&workspace.resolved_spec.repo.path));
    if let Some(configured_directory) = &workspace.resolved_spec.repo.app_dir {
        let app_dir = project.resolve_configured_app(subdirectory, configured_directory);
        let app_dir = app_dir.map_err(|error| Diagnostic::from_error(DiagnosticKind::AppNotFound, error))?;
        return Ok((app_dir.clone(), Some(app_dir)));
    }
    let detected_directory = project.find_app(subdirectory).unwrap_or_else(|ambiguity| {
        warnings.push(ambiguity.to_string());
        None
    });
    Ok((detected_directory.clone().unwrap_or_else(|| subdirectory.to_owned()), detected_directory))
}

pub(super) fn is_compiled(workspace: &TaskWorkspace<'_>, app_dir: Option<&Path>) -> bool {
    app_dir
        .and_then(|directory| Framework::from_directory(&workspace.path.join(directory)))
        .is_some_and(|framework| !framework.uses_metro())
}
