//! Finding what would prevent a Repo's Tasks from starting. The Repo's status, `execbro doctor` and the start of each
//! Task all use this inspection.

use std::path::Path;

use anyhow::Result;
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::access::check_access;
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::environment::shell_config::{self, TrustedConfigs};
use execbro_drivers::git::Checkout;
use execbro_drivers::packages::{ExternalDependencies, Project, check_toolchain, yarn};
use execbro_drivers::projects::Framework;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::Environment;
use execbro_resources::{RepoSpec, Task, TaskSpec};

use super::Outcome;
use super::deliver::{check_login, check_remote};
use crate::open_checkout;

#[derive(Debug, Default)]
pub struct Inspection {
    pub diagnostics: Vec<Diagnostic>,
    /// Why no app was selected, if the repository has several.
    pub app_ambiguity: Option<String>,
    /// The app and the tools that Tasks will use.
    pub details: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum ForgeCheck {
    /// It sends no request, so it can be repeated every few seconds.
    Configuration,
    Login,
}

/// The job that the Repo's reconciler runs.
pub(super) fn run_job(home: &Home, spec: &RepoSpec) -> Outcome {
    Outcome::Inspected(inspect(spec, home, &Environment::default(), ForgeCheck::Configuration).diagnostics)
}

/// Inspects the Repo at its base commit. `spec.path` must be set, and `host` supplies variables such as `PATH`.
pub fn inspect_repo(spec: &RepoSpec, home: &Home, host: &Environment) -> Inspection {
    inspect(spec, home, host, ForgeCheck::Login)
}

fn inspect(spec: &RepoSpec, home: &Home, host: &Environment, forge_check: ForgeCheck) -> Inspection {
    let mut inspection = try_inspect_repo(spec, home, host, forge_check).unwrap_or_else(|error| Inspection {
        diagnostics: vec![Diagnostic::from_error(DiagnosticKind::Unusable, error)],
        ..Inspection::default()
    });
    inspection.diagnostics.iter_mut().for_each(|diagnostic| diagnostic.message = masked(&diagnostic.message));
    inspection
}

fn try_inspect_repo(spec: &RepoSpec, home: &Home, host: &Environment, forge_check: ForgeCheck) -> Result<Inspection> {
    check_access(&expand_tilde(&spec.path), |path| drop(Checkout::open(path).and_then(|it| it.get_current_branch())))?;
    let env_file = spec.env_file.as_deref().map(expand_tilde);
    env_file.iter().try_for_each(|path| check_access(path, |_| {}))?;
    // No agent's code runs here, and a package manager fails without the variables that its settings refer to.
    let mut environment = Environment::load(env_file.as_deref(), &[])?.with_credentials();
    environment.variables = host.variables.clone().into_iter().chain(environment.variables).collect();

    let (Some(checkout), base_branch) = open_checkout(spec, spec.base_branch.as_deref(), home)? else {
        return Ok(Inspection { details: vec!["a plain folder, edited in place".into()], ..Inspection::default() });
    };
    let inspect = |commit: String| inspect_commit(spec, &checkout, &commit, &environment);
    let mut inspection = checkout.resolve_commit(&base_branch).map_or_else(|_| Ok(Inspection::default()), inspect)?;
    // Tasks start from the remote's commit, which may contain the fix.
    if spec.starts_tasks_from_remote()
        && !inspection.diagnostics.is_empty()
        && let Ok(commit) = checkout.fetch(home, &base_branch, &environment)
    {
        inspection = inspect(commit)?;
    }
    let default_task = TaskSpec::default().with_defaults(spec);
    let remote_result = check_remote(&checkout, spec, &default_task, "NAME", &base_branch, &environment);
    if remote_result.is_ok()
        && forge_check == ForgeCheck::Login
        && let Err(error) = check_login(&checkout, &default_task, &base_branch, &environment)
    {
        inspection.diagnostics.push(Diagnostic::from_error(DiagnosticKind::RemoteUnusable, error));
    }
    inspection.diagnostics.extend(remote_result.err());
    inspection.details.extend(env_file.map(|_| "envFile read".to_owned()));
    Ok(inspection)
}

/// Fails with a [`Diagnostic`] unless a Task can start from `commit`.
pub(super) fn check_commit(
    spec: &RepoSpec,
    checkout: &Checkout,
    commit: &str,
    environment: &Environment,
) -> Result<()> {
    let inspection = inspect_commit(spec, checkout, commit, environment)?;
    let diagnostics = inspection.diagnostics.iter().filter(|diagnostic| !diagnostic.kind.affects_only_devices());
    Diagnostic::combine(diagnostics).map_or(Ok(()), |diagnostic| Err(diagnostic.into()))
}

fn inspect_commit(spec: &RepoSpec, checkout: &Checkout, commit: &str, environment: &Environment) -> Result<Inspection> {
    let mut inspection =
        Inspection { diagnostics: checkout.diagnose_commit(commit, environment)?, ..Inspection::default() };
    let export_directory = tempfile::tempdir()?;
    // A partial clone may lack the trees of `commit`. The install then reports the same diagnostics.
    if let Ok(project) = Project::export(checkout, commit, export_directory.path()) {
        inspect_packages(spec, checkout, &project, environment, &mut inspection);
    }
    Ok(inspection)
}

fn inspect_packages(
    spec: &RepoSpec,
    checkout: &Checkout,
    project: &Project,
    environment: &Environment,
    inspection: &mut Inspection,
) {
    let subdirectory = checkout.to_relative_path(&expand_tilde(&spec.path));
    let app_directory =
        match spec.app_dir.as_ref().map(|directory| project.resolve_configured_app(&subdirectory, directory)) {
            Some(Ok(directory)) => Some(directory),
            Some(Err(error)) => {
                return inspection.diagnostics.push(Diagnostic::from_error(DiagnosticKind::AppNotFound, error));
            }
            None => project.find_app(&subdirectory).unwrap_or_else(|error| {
                inspection.app_ambiguity = Some(error.to_string());
                None
            }),
        };
    let description = app_directory.as_ref().map(|directory| format!("app in ./{}", directory.display()));
    inspection.details.push(description.unwrap_or_else(|| "no app".into()));
    inspection.diagnostics.extend(app_directory.as_deref().and_then(|app| diagnose_linker(project, app, environment)));
    let package_directory = app_directory.unwrap_or(subdirectory);

    let configs = find_trusted_configs(spec, project.root(), checkout, &package_directory, environment);
    inspection.diagnostics.extend(configs.as_ref().err().cloned());
    for package_root in project.find_package_roots(&package_directory) {
        let check =
            |environment: &Environment| check_toolchain(project.root(), &package_root, &package_directory, environment);
        // mise or direnv may supply the missing program. Evaluating their configs can be slow, so it is the fallback.
        let toolchain = check(environment).or_else(|diagnostic| {
            let Ok(configs) = &configs else { return Err(diagnostic) };
            let variables =
                configs.export_variables(checkout.root(), Default::default(), environment).unwrap_or_default();
            let mut environment = environment.clone();
            shell_config::apply_variables(variables, &mut environment);
            check(&environment)
        });
        match toolchain {
            Ok(description) => inspection.details.push(description),
            Err(diagnostic) if inspection.diagnostics.contains(&diagnostic) => {}
            Err(diagnostic) => inspection.diagnostics.push(diagnostic),
        }
        let dependencies = ExternalDependencies {
            project,
            package_root: &package_root,
            checkout_root: checkout.root(),
            include_patterns: &spec.include_patterns(),
        };
        inspection.diagnostics.extend(dependencies.diagnose());
    }
}

fn diagnose_linker(project: &Project, app_directory: &Path, environment: &Environment) -> Option<Diagnostic> {
    let uses_metro = Framework::from_directory(&project.root().join(app_directory)).is_some_and(Framework::uses_metro);
    let package_root = project.find_package_roots(app_directory).pop()?;
    let message = "Metro does not support Yarn Plug'n'Play, so no Task can run the app on a device; \
                   set `nodeLinker: node-modules` in .yarnrc.yml";
    (uses_metro && yarn::uses_pnp(project.root(), &package_root, environment))
        .then(|| Diagnostic::new(DiagnosticKind::AppCannotRun, message))
}

/// Returns the mise and direnv configs in `root` that the user trusts in `checkout`.
pub(super) fn find_trusted_configs(
    spec: &RepoSpec,
    root: &Path,
    checkout: &Checkout,
    package_directory: &Path,
    environment: &Environment,
) -> Result<TrustedConfigs, Diagnostic> {
    let scripts = Vec::from_iter(spec.setup.iter().chain(&spec.checks).map(String::as_str));
    TrustedConfigs::find(root, checkout.root(), package_directory, &scripts, environment)
}

/// Turns a [`Diagnostic`] from preparing `task` into the outcome that makes the Task wait.
pub(super) fn catch_diagnostic(home: &Home, task: &Task, result: Result<Outcome>) -> Result<Outcome> {
    result.or_else(|error| {
        let diagnostic: Diagnostic = error.downcast()?;
        let message = masked(&format!("repo/{}: {diagnostic}", task.spec.repo));
        Ok(Outcome::RepoUnusable { message, has_worktree: home.worktree(task.name()).exists() })
    })
}
