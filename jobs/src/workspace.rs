//! State and helpers shared by the jobs of a started Task.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::agents::claude;
use execbro_drivers::git::{
    self, Checkout, CollectionResult, CollectionScope, Collector, UnversionedDirectory, Worktree,
};
use execbro_drivers::packages::{Install, Project};
use execbro_drivers::shell::Environment;
use execbro_drivers::{secrets, tree};
use execbro_resources::{ResolvedSpec, Task, TaskSpec, Workspace};

use super::Outcome;

/// Identifies one attempt of one Task, as the owner of a branch, worktree or report.
pub fn format_owner_id(task: &Task) -> String {
    format!("task {} attempt {}", task.metadata.uid, task.status.attempt)
}

pub fn get_resolved_spec(task: &Task) -> Result<&ResolvedSpec> {
    task.status.progress.resolved_spec.as_ref().context("the Task has not started")
}

/// The repository that holds a Task's branch.
pub fn open_repository(resolved_spec: &ResolvedSpec, home: &Home) -> Result<Checkout> {
    let path = expand_tilde(&resolved_spec.repo.path);
    if resolved_spec.in_place { UnversionedDirectory::new(&path, home)?.open_history() } else { Checkout::open(&path) }
}

/// Masks before truncating, since truncation could leave part of a secret.
pub(super) fn format_masked_title(spec: &TaskSpec) -> String {
    let mask = |text: &Option<String>| text.as_deref().map(secrets::masked);
    TaskSpec { title: mask(&spec.title), prompt: mask(&spec.prompt), ..TaskSpec::default() }.title()
}

/// No agent of the Task's may be running.
pub(crate) fn mask_logs(home: &Home, task: &Task) -> Result<()> {
    let logs = tree::list_children(&home.task_log(task.name(), "").with_file_name(""));
    logs.iter().chain([&home.transcript(task.name())]).try_for_each(|log| secrets::mask_file(log))
}

/// Whether `worktree` was deleted, and a program has since created a directory at its path.
pub fn is_worktree_replaced(worktree: &Path, task_name: &str) -> bool {
    let marker = worktree.with_file_name(format!(".{task_name}.prepared"));
    let prepared_at = marker.metadata().and_then(|metadata| metadata.modified());
    let created_at = worktree.metadata().and_then(|metadata| metadata.created());
    !worktree.join(".git").exists()
        && prepared_at.is_ok_and(|prepared_at| created_at.is_ok_and(|created_at| created_at > prepared_at))
}

pub(crate) struct TaskWorkspace<'a> {
    pub home: &'a Home,
    pub task: &'a Task,
    pub resolved_spec: &'a ResolvedSpec,
    pub checkout: Checkout,
    pub path: PathBuf,
}

impl<'a> TaskWorkspace<'a> {
    pub fn open(home: &'a Home, task: &'a Task) -> Result<Self> {
        let resolved_spec = get_resolved_spec(task)?;
        Ok(Self {
            home,
            task,
            resolved_spec,
            checkout: open_repository(resolved_spec, home)?,
            path: if resolved_spec.in_place {
                fs_err::canonicalize(expand_tilde(&resolved_spec.repo.path))?
            } else {
                home.worktree(task.name())
            },
        })
    }

    /// For commits and pull requests, which other people read.
    pub fn format_title(&self) -> String {
        format_masked_title(&self.resolved_spec.task)
    }

    pub fn get_recorded_workspace(&self) -> Workspace {
        self.task.status.progress.workspace.clone().unwrap_or_default()
    }

    pub fn load_environment(&self) -> Result<Environment> {
        crate::environment::load_environment(self.task, Some(&self.path))
    }

    /// As [`Self::environment`], with the registry credentials of `package_directory`, which the status may not name yet.
    pub fn load_package_environment(&self, package_directory: &Path) -> Result<Environment> {
        let mut environment = self.load_environment()?;
        let names = crate::environment::list_allowed_variables(self.task, &self.path, package_directory, &environment);
        environment.allow_credentials(&names);
        Ok(environment)
    }

    pub fn get_worktree(&'a self, branch: &'a str) -> Worktree<'a> {
        Worktree { home: self.home, checkout: &self.checkout, path: &self.path, branch }
    }

    /// Whether the tracked files are exactly `commit`, which is the last one made.
    pub fn is_at_commit(&self, commit: &str) -> Result<bool> {
        if self.resolved_spec.in_place {
            return Ok(UnversionedDirectory::new(&self.path, self.home)?.list_files(&["--modified"])?.is_empty());
        }
        git::matches_commit(&self.path, commit)
    }

    /// Identifies the worktree's owner. It is written beside the worktree and before it, so it also covers an
    /// incomplete worktree.
    pub fn owner_file(&self) -> PathBuf {
        self.path.with_file_name(format!(".{}.owner", self.task.name()))
    }

    pub fn owns_worktree(&self) -> bool {
        std::fs::read_to_string(self.owner_file()).is_ok_and(|owner| owner == format_owner_id(self.task))
    }

    pub fn is_worktree_replaced(&self) -> bool {
        is_worktree_replaced(&self.path, self.task.name())
    }

    /// The installs that the app needs, and one key for all of them.
    pub fn plan_installs<'p>(&self, project: &'p Project, app_dir: &Path) -> Result<(Vec<Install<'p>>, String)> {
        let mut environment = self.load_package_environment(app_dir)?;
        environment.tool_dirs.clear();
        let plan = |root: &PathBuf| Install::plan(project, root, app_dir, self.home, &environment);
        let installs = project.find_package_roots(app_dir).iter().map(plan).collect::<Result<Vec<_>>>()?;
        let key = execbro_drivers::compute_fingerprint(installs.iter().map(|install| &install.key));
        Ok((installs, key))
    }

    pub fn branch(&self) -> Result<&str> {
        self.task.status.branch.as_deref().context("the Task has no branch")
    }

    pub fn base_commit(&self) -> Result<&str> {
        self.task.status.base_commit.as_deref().context("the Task has no base commit")
    }

    pub fn create_collector(
        &'a self,
        worktree: &'a Worktree<'a>,
        environment: &'a Environment,
    ) -> Result<Collector<'a>> {
        claude::clear_sandbox_leftovers(&self.path, self.checkout.common_dir());
        claude::remove_git_mount_points(self.home, self.checkout.common_dir());
        Collector::new(worktree, environment, self.build_scope()?)
    }

    pub fn build_scope(&self) -> Result<CollectionScope> {
        let status = &self.task.status;
        let Workspace { included_files: included, preexisting_paths: prepared, .. } = self.get_recorded_workspace();
        // A credential in a commit that only this machine has is still a secret.
        let bases = status.base_branch.iter().flat_map(|base| {
            let fetched = self.checkout.find_fetched_commit(base);
            match self.publishes_only_own_commits() && fetched.is_some() {
                true => [fetched, None],
                false if self.checkout.find_remote(base).is_some() => {
                    [fetched, self.checkout.find_tracking_commit(base)]
                }
                false => [Some(base.clone()), None],
            }
        });
        let bases = bases.flatten();
        let pushed = status.progress.branch.remote.iter().map(|pushed| pushed.commit.clone());
        Ok(CollectionScope {
            task: self.task.name().to_owned(),
            base: self.base_commit()?.to_owned(),
            last_commit: status.commit.as_deref().unwrap_or(self.base_commit()?).to_owned(),
            other_shared_commits: pushed
                .chain(bases)
                .filter_map(|name| self.checkout.resolve_commit(&name).ok())
                .collect(),
            local_base: status.base_branch.as_deref().and_then(|base| self.checkout.find_branch_tip(base)),
            private_files: included,
            setup_paths: prepared,
            setup_finished_at: self.prepared_at(),
        })
    }

    pub fn build_branch_outcome(&self, collected: CollectionResult, worktree_removed: bool) -> Result<Outcome> {
        let changed = !self.checkout.has_same_tree(self.base_commit()?, &collected.commit)?;
        let protected_changes = self.update_protected_changes(&collected.commit)?;
        Ok(Outcome::OnBranch { collected, changed, worktree_removed, protected_changes, checks: Vec::new() })
    }
}
