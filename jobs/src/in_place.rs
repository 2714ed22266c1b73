//! The stages of a Task in an unversioned directory. The Task edits the directory in place, and no file there is
//! reverted or removed.

use std::path::Path;

use anyhow::{Context, Result};
use execbro_disk::{Home, failpoint};
use execbro_drivers::git::{CollectionResult, UnversionedDirectory};
use execbro_drivers::packages::Project;
use execbro_drivers::{compute_fingerprint, tree};
use execbro_resources::{Task, Workspace};

use super::checks::run_all_checks;
use super::workspace::{TaskWorkspace, format_owner_id};
use super::{Outcome, Prepared};

impl TaskWorkspace<'_> {
    fn open_directory(&self) -> Result<UnversionedDirectory> {
        UnversionedDirectory::new(&self.path, self.home)
    }

    fn create_snapshot(&self, branch: &str, message: &str) -> Result<String> {
        self.open_directory()?.commit_snapshot(branch, &self.resolved_spec.repo.include_patterns(), message)
    }

    fn snapshot_work(&self, message: &str) -> Result<Outcome> {
        self.build_branch_outcome(
            CollectionResult { commit: self.create_snapshot(self.branch()?, message)?, ..CollectionResult::default() },
            false,
        )
    }
}

/// Each turn starts from a new snapshot of the directory, so that its diff contains only its own edits.
pub(super) fn prepare_workspace(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let environment = workspace.load_environment()?;
    workspace.resolved_spec.repo.setup.iter().try_for_each(|script| environment.run_script(script, &workspace.path))?;
    let snapshot_commit =
        workspace.create_snapshot(UnversionedDirectory::BASE_BRANCH, &format!("The folder before {}", task.name()))?;
    let owner = format!("{} turn {}", format_owner_id(task), task.status.turns.len());
    let (branch, base_commit) =
        workspace.checkout.claim_branch(&workspace.render_branch(), &owner, || Ok(snapshot_commit.clone()))?;
    failpoint::record_side_effect(format_args!("branch claimed"));

    workspace.back_up_unversioned_files()?;
    let mut warnings = Vec::new();
    let project = Project::from_files(&workspace.path, workspace.open_directory()?.list_files(&[])?);
    let (package_dir, app_dir) = super::prepare::find_app(&workspace, &project, &mut warnings)?;
    let candidate_files = [workspace.path.clone(), workspace.path.join(&package_dir)]
        .into_iter()
        .flat_map(|directory| tree::list_children(&directory));
    let is_env_file =
        |path: &std::path::PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
    let included = candidate_files
        .filter(is_env_file)
        .filter_map(|path| Some(path.strip_prefix(&workspace.path).ok()?.to_owned()))
        .collect();
    let is_compiled = super::prepare::is_compiled(&workspace, app_dir.as_deref());
    let metro_key = compute_fingerprint([owner]);
    let recorded =
        Workspace { package_dir, app_dir, is_compiled, included_files: included, metro_key, ..Workspace::default() };
    let dependencies = "the dependencies that the folder has".to_owned();
    Ok(Outcome::Prepared(Box::new(Prepared {
        worktree: workspace.path.clone(),
        branch,
        base_commit,
        workspace: recorded,
        dependencies,
        warnings,
        ..Prepared::default()
    })))
}

pub(super) fn commit_changes(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    workspace.snapshot_work(&workspace.format_title())
}

pub(super) fn run_checks(home: &Home, task: &Task, run_directory: &Path) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let environment = workspace.load_environment()?.without_build_caches();
    run_all_checks(&workspace, &environment, run_directory)?.into_outcome(|| {
        // New files are artifacts of the checks. Modified files are their fixes, which are checked again.
        if workspace.open_directory()?.list_files(&["--modified"])?.is_empty() {
            let commit = task.status.commit.clone().context("the Task has no commit")?;
            return workspace.build_branch_outcome(CollectionResult { commit, ..CollectionResult::default() }, false);
        }
        workspace.snapshot_work("Apply the checks' own fixes")
    })
}

pub(super) fn save_work(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let warnings = Vec::from_iter(workspace.prune_backup()?);
    let commit = match (
        &task.status.worktree,
        task.status.commit.clone().filter(|_| task.status.progress.commit.has_all_work),
    ) {
        (None, _) => return Ok(Outcome::Done),
        (Some(_), Some(commit)) => commit,
        (Some(_), None) => {
            workspace.create_snapshot(workspace.branch()?, &format!("Unfinished: {}", workspace.format_title()))?
        }
    };
    workspace.build_branch_outcome(CollectionResult { commit, warnings, ..CollectionResult::default() }, true)
}
