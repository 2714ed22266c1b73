//! The jobs after the agent: commit its changes, check the commit, and save the work before any removal.

use std::path::Path;

use anyhow::{Result, bail};
use execbro_disk::{Home, ignore_missing};
use execbro_drivers::diagnostic::Diagnostic;
use execbro_drivers::environment::shell_config;
use execbro_drivers::git::{CollectionResult, Collector, CommitRejectedError, UNFINISHED_PREFIX, Worktree};
use execbro_drivers::packages::Project;
use execbro_drivers::shell::CommandError;
use execbro_drivers::trash::Trash;
use execbro_resources::{CleanupWorktree, Delivery, Phase, Task};

use super::Outcome;
use super::outside_git::SaveMode;
use super::workspace::TaskWorkspace;

pub(super) fn commit_changes(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let worktree = workspace.get_worktree(workspace.branch()?);
    let environment = workspace.load_environment()?;
    if let Some(commit) = &workspace.resolved_spec.task.verify_commit {
        return workspace.build_branch_outcome(workspace.reset_to_commit(commit, &environment)?, false);
    }
    let collector = workspace.create_collector(&worktree, &environment)?;
    let setup_warning = workspace.resolve_setup_edits()?;
    let mut collected = collector.commit(&workspace.build_commit_request())?;
    collected.warnings.extend(setup_warning);
    // The checks back up ignored files, but do not run when there are no changes.
    if workspace.checkout.has_same_tree(workspace.base_commit()?, &collected.commit)? {
        collected.warnings.extend(workspace.back_up_ignored_files(SaveMode::Copy)?);
    }
    workspace.build_branch_outcome(collected, false)
}

/// Runs the Repo's checks on exactly the commit, with exactly its dependencies.
pub(super) fn run_checks(home: &Home, task: &Task, run_directory: &Path) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let worktree = workspace.get_worktree(workspace.branch()?);
    let environment = workspace.load_environment()?;
    // A killed run may have left uncommitted files.
    let initial_restore = workspace.create_collector(&worktree, &environment)?.restore()?;
    let ignored_files_warning = workspace.back_up_ignored_files(SaveMode::Move)?;
    let had_caches = workspace.remove_build_caches()?;
    let refreshed = refresh_dependencies(&workspace, &worktree, ignored_files_warning.is_some() || had_caches);
    if matches!(refreshed, Ok(false)) && workspace.resolved_spec.repo.checks.is_empty() {
        return workspace.build_branch_outcome(initial_restore, false);
    }
    let check_result = refreshed.and_then(|_| {
        let _isolation = worktree.isolate()?;
        workspace.run_checks(run_directory)
    });
    let mut collector = workspace.create_collector(&worktree, &environment)?;
    if check_result.as_ref().is_ok_and(|run| run.failure_message.is_none())
        && workspace.resolved_spec.task.verify_commit.is_none()
    {
        // A check that applies fixes has passed only the fixed files, so the new commit is checked again.
        collector.commit_edits(&workspace.build_commit_request())?;
    }
    let mut collected = collector.restore()?;
    collected.saved_refs.extend(initial_restore.saved_refs);
    collected.warnings.extend(ignored_files_warning.clone());
    let append_warning =
        |message: String| format!("{message}\n{}", ignored_files_warning.unwrap_or_default()).trim_end().to_owned();
    match check_result.map_err(anyhow::Error::downcast::<CommandError>) {
        Ok(mut run) => {
            run.failure_message = run.failure_message.map(append_warning);
            run.into_outcome(|| workspace.build_branch_outcome(collected, false))
        }
        Err(Ok(command_error)) if command_error.was_killed() => bail!(command_error),
        Err(Ok(command_error)) => Ok(Outcome::Rejected(append_warning(command_error.to_string()))),
        // The agent has pinned a Node or a package manager that this machine lacks.
        Err(Err(error)) if error.downcast_ref::<Diagnostic>().is_some_and(|it| it.kind.depends_on_commit()) => {
            Ok(Outcome::Rejected(error.to_string()))
        }
        Err(Err(error)) => Err(error),
    }
}

/// Installs the dependencies as a fresh checkout of the commit would, which also verifies that the lockfile matches the
/// manifests. A changed lockfile's tree is never cached. Returns whether any command ran.
pub(super) fn refresh_dependencies(
    workspace: &TaskWorkspace<'_>,
    worktree: &Worktree<'_>,
    had_ignored_files: bool,
) -> Result<bool> {
    let project = Project::read(&workspace.path)?;
    let recorded = workspace.get_recorded_workspace();
    let (installs, key) = workspace.plan_installs(&project, &recorded.package_dir)?;
    let tampered = workspace.list_modified_dependencies()?;
    let is_missing = recorded
        .preexisting_paths
        .iter()
        .any(|path| path.ends_with("node_modules") && !workspace.path.join(path).exists());
    let must_reinstall = key != recorded.dependency_key
        || !tampered.is_empty()
        || is_missing
        || workspace.get_reinstall_marker().exists();
    if !must_reinstall && !had_ignored_files {
        return Ok(false);
    }
    let _isolation = worktree.isolate()?;
    if must_reinstall {
        tampered.iter().try_for_each(|tree| Trash(workspace.home.trash()).move_to_trash(&workspace.path.join(tree)))?;
        for install in &installs {
            if key == recorded.dependency_key {
                install.provide_dependencies(workspace.home).map(drop)?
            } else {
                install.run()?
            }
        }
    }
    let environment = workspace.load_environment()?.without_build_caches();
    workspace.resolved_spec.repo.setup.iter().try_for_each(|script| environment.run_script(script, &workspace.path))?;
    workspace.mark_prepared().map(|()| true)
}

/// Records the files of a suspended Task under a ref.
pub(super) fn create_snapshot(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let worktree = workspace.get_worktree(workspace.branch()?);
    let environment = workspace.load_environment().unwrap_or_default();
    let message = format!("{UNFINISHED_PREFIX}{}", workspace.format_title());
    Collector::create_suspension_snapshot(&worktree, &environment, workspace.build_scope()?, &message)?;
    Ok(Outcome::Done)
}

/// Commits all work, and only then removes the worktree.
pub(super) fn save_work(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let status = &task.status;
    let progress = &task.status.progress;
    // Mask while the env files that the agent read still exist. The report job retries on failure.
    let _ = super::mask_logs(home, task);
    // A cancel may have interrupted a fast-forward. The next fast-forward retries the repair and reports any error.
    let _ = workspace.checkout.recover_fast_forward(home, &workspace.load_environment().unwrap_or_default());
    let Ok(branch) = workspace.branch() else {
        // Preparing never finished, so no agent has run.
        workspace.delete_unused_branch()?;
        if workspace.owns_worktree() {
            remove_worktree(&workspace, &workspace.get_worktree(""))?;
        }
        return Ok(Outcome::Done);
    };
    let worktree = workspace.get_worktree(branch);
    let mut warnings = Vec::new();
    if !workspace.path.join(".git").exists() {
        // It imports the agent's commits, which no collector will do.
        worktree.clear_stale_locks()?;
    }
    if status.worktree.is_some() && workspace.is_worktree_replaced() {
        // Committing this directory would delete every other file from the branch.
        let destination = Worktree::archive(&workspace.path)?;
        warnings.push(format!("Files written after the worktree was deleted are in {}.", destination.display()));
    }
    if status.worktree.is_none() || !workspace.path.exists() {
        workspace.checkout.restore_branch(branch, status.commit.as_deref().unwrap_or(workspace.base_commit()?))?;
        let mut collected = CollectionResult {
            commit: workspace.checkout.resolve_commit(branch)?,
            saved_refs: Vec::from_iter(workspace.checkout.retain_suspension_snapshot(task.name())?),
            warnings,
            ..CollectionResult::default()
        };
        workspace.delete_branch_if_empty(&mut collected)?;
        if status.worktree.is_some() || workspace.owns_worktree() {
            remove_worktree(&workspace, &worktree)?;
        }
        return workspace.build_branch_outcome(collected, true);
    }

    // Saving must not depend on an envFile that has since gone missing.
    let environment = workspace.load_environment().unwrap_or_default();
    let succeeded = progress.terminal_status().is_some_and(|terminal_status| terminal_status.phase == Phase::Succeeded);
    let collector = workspace.create_collector(&worktree, &environment)?;
    let check_files = |()| if progress.commit.has_all_work { Ok(()) } else { collector.reject_restricted_files() };
    let unsaved_work = match collector.reject_nested_changes().and_then(check_files) {
        Err(error) if !error.is::<CommitRejectedError>() => return Err(error),
        checked => checked.err(),
    };
    let mut collected = if let Some(commit) = progress.verify_commit() {
        workspace.reset_to_commit(commit, &environment)?
    } else if progress.commit.has_all_work {
        collector.restore()?
    } else {
        collector.save(&format!("{UNFINISHED_PREFIX}{}", workspace.format_title()))?
    };
    if let Some((base, commit)) = status.base_branch.as_deref().zip(status.commit.as_deref())
        && !succeeded
        && workspace.resolved_spec.task.delivery == Some(Delivery::Direct)
        && commit != workspace.base_commit()?
        && workspace.checkout.is_in_branch(commit, base)?
    {
        collected.warnings.push(format!("Its commit {commit:.10} had already landed on {base}."));
    }
    let policy = workspace.resolved_spec.settings.cleanup_worktree;
    let should_remove =
        task.is_deleting() || policy == CleanupWorktree::Always || (policy == CleanupWorktree::OnSuccess && succeeded);
    let removed = should_remove && unsaved_work.is_none();
    collected.warnings.extend(
        unsaved_work.map(|error_message| format!("The worktree {} is kept: {error_message}", workspace.path.display())),
    );
    if removed {
        collected.warnings.extend(if progress.commit.has_all_work {
            workspace.back_up_edits_at_gate()?
        } else {
            workspace.back_up_ignored_files(SaveMode::Move)?
        });
        workspace.delete_branch_if_empty(&mut collected)?;
        remove_worktree(&workspace, &worktree)?;
    }
    workspace.build_branch_outcome(collected, removed)
}

fn remove_worktree(workspace: &TaskWorkspace<'_>, worktree: &Worktree<'_>) -> Result<()> {
    worktree.remove()?;
    ignore_missing(fs_err::remove_file(shell_config::get_variables_path(&workspace.path)))?;
    ignore_missing(fs_err::remove_file(workspace.prepared_file()))?;
    ignore_missing(fs_err::remove_file(workspace.get_reinstall_marker()))?;
    ignore_missing(fs_err::remove_file(workspace.owner_file()))?;
    Ok(())
}
