//! A temporary checkout of any commit of a Task's repository, prepared as the Task's worktree is.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_drivers::git::{MergeConflict, copy_included_files};
use execbro_drivers::packages::Project;
use execbro_drivers::shell::Environment;
use execbro_drivers::trash::Trash;

use crate::workspace::TaskWorkspace;

/// It is moved to the trash when it is dropped.
pub(crate) struct CommitCheckout {
    pub root: PathBuf,
    /// With the tools that the commit pins.
    pub environment: Environment,
    /// Identifies the installed dependencies.
    pub dependency_key: String,
    _directory: TemporaryDirectory,
}

struct TemporaryDirectory {
    path: PathBuf,
    trash: Trash,
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        // What remains is removed with the run's directory.
        let _ = self.trash.move_to_trash(&self.path);
    }
}

impl CommitCheckout {
    /// Checks `commit` out below `directory`, with the included files and its own dependencies, and runs the Repo's
    /// `setup`. `directory` is replaced. It belongs inside a run's directory, which is also removed after a crash.
    pub fn prepare(task_workspace: &TaskWorkspace<'_>, commit: &str, directory: &Path) -> Result<Self> {
        let TaskWorkspace { home, task, resolved_spec, .. } = *task_workspace;
        let directory = TemporaryDirectory { path: directory.to_owned(), trash: Trash(home.trash()) };
        directory.trash.move_to_trash(&directory.path)?;
        let root = directory.path.join("source");
        let export_environment = task_workspace.load_environment()?.with_credentials();
        task_workspace.checkout.export_commit(commit, &root, &export_environment)?;
        let recorded = task_workspace.get_recorded_workspace();
        let origin = if resolved_spec.in_place { &task_workspace.path } else { task_workspace.checkout.root() };
        copy_included_files(origin, &root, recorded.included_files)?;

        let workspace = TaskWorkspace { path: root.clone(), ..TaskWorkspace::open(home, task)? };
        let mut environment = if resolved_spec.in_place {
            workspace.load_package_environment(&recorded.package_dir)?
        } else {
            workspace.activate_shell_configs(&recorded.package_dir)?
        };
        let project = Project::read(&root)?;
        let (installs, dependency_key) = workspace.plan_installs(&project, &recorded.package_dir)?;
        for install in &installs {
            install.provide_dependencies(home)?;
        }
        environment.tool_dirs = installs.last().map_or_default(|install| install.environment.tool_dirs.clone());
        resolved_spec.repo.setup.iter().try_for_each(|script| environment.run_script(script, &root))?;
        // An app config that does not load is reported by whatever runs in the checkout.
        let _ = workspace.generate_types(recorded.app_dir.as_deref(), &environment);
        Ok(Self { root, environment, dependency_key, _directory: directory })
    }
}

impl TaskWorkspace<'_> {
    /// Returns a commit that has all but the Task's own changes. After a rebase, `status.baseCommit` lacks the
    /// dependencies' commits, so they are merged into it.
    pub fn find_true_base(&self) -> Result<String> {
        let base_commit = self.base_commit()?;
        let mut dependency_commits = self.resolved_spec.dependency_commits.clone();
        dependency_commits.retain(|commit| self.checkout.has_commit(commit));
        match self.checkout.merge_commits(base_commit, &dependency_commits, &Environment::default()) {
            Ok(merged) if !self.checkout.has_same_tree(base_commit, &merged)? => Ok(merged),
            Err(error) if !error.is::<MergeConflict>() => Err(error),
            _ => Ok(base_commit.to_owned()),
        }
    }
}
