//! Making the project's own tools behave in a worktree as they do in the user's checkout.

use std::path::Path;

use anyhow::Result;
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::environment::shell_config;
use execbro_drivers::projects::expo_types;
use execbro_drivers::shell::Environment;

use super::checks::{CheckRun, run_all_checks};
use super::preflight::find_trusted_configs;
use super::workspace::TaskWorkspace;

impl TaskWorkspace<'_> {
    /// Loads the mise and direnv configs of a fresh worktree, and returns the environment that includes them.
    pub fn activate_shell_configs(&self, package_directory: &Path) -> Result<Environment> {
        let environment = crate::environment::load_environment(self.task, None)?;
        let configs =
            find_trusted_configs(&self.resolved_spec.repo, &self.path, &self.checkout, package_directory, &environment);
        // A branch that has work on it may have changed its configs. They stay untrusted, and the Task continues.
        let variables = match configs {
            Err(_) if self.task.status.commit.is_some() => Default::default(),
            configs => configs?
                .activate(&self.path, &environment)
                .map_err(|error| Diagnostic::from_error(DiagnosticKind::ToolConfigUnusable, error))?,
        };
        shell_config::save_variables(&self.path, &variables)?;
        self.load_package_environment(package_directory)
    }

    /// Generates the ignored type declarations of the app in `app_directory`, which is relative to the worktree.
    pub fn generate_types(&self, app_directory: Option<&Path>, environment: &Environment) -> Result<()> {
        app_directory.map_or(Ok(()), |directory| expo_types::generate_types(&self.path.join(directory), environment))
    }

    /// Runs the Repo's checks, with current type declarations and without cached results.
    pub fn run_checks(&self, run_directory: &Path) -> Result<CheckRun> {
        if self.resolved_spec.repo.checks.is_empty() {
            return Ok(CheckRun::default());
        }
        let environment = self.load_environment()?.without_build_caches();
        self.generate_types(self.get_recorded_workspace().app_dir.as_deref(), &environment)?;
        run_all_checks(self, &environment, run_directory)
    }
}
