//! The variables and secrets of a Task. These functions read the user's files, so no reconcile calls them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::environment::shell_config;
use execbro_drivers::git::{Checkout, Git};
use execbro_drivers::packages::{RegistrySettings, list_registry_credentials};
use execbro_drivers::secrets::{self, DASHBOARD_TOKEN_VARIABLE, Redactor, SecretStore};
use execbro_drivers::shell::Environment;
use execbro_drivers::tree;
use execbro_resources::{MIRROR_LABEL, Task};

/// The Repo's `envFile` and pinned tools, and the variables of its mise and direnv configs.
pub(crate) fn project_environment(task: &Task) -> Result<Environment> {
    load_environment(task, task.status.worktree.as_deref())
}

/// As [`project_environment`], for a `worktree` that the status may not name yet.
pub(crate) fn load_environment(task: &Task, worktree: Option<&Path>) -> Result<Environment> {
    let progress = &task.status.progress;
    let tool_dirs = progress.workspace.as_ref().map_or(&[][..], |workspace| &workspace.tool_dirs);
    let mut environment = Environment::load(get_env_file(task).as_deref(), tool_dirs)?;
    if let Some(worktree) =
        worktree.filter(|_| progress.resolved_spec.as_ref().is_some_and(|resolved_spec| !resolved_spec.in_place))
    {
        shell_config::apply_variables(shell_config::load_variables(worktree)?, &mut environment);
    }
    let package_directory = progress.workspace.as_ref().map_or(Path::new(""), |workspace| &workspace.package_dir);
    if let Some(worktree) = worktree.filter(|_| !environment.withheld.is_empty()) {
        environment.allow_credentials(&list_allowed_variables(task, worktree, package_directory, &environment));
    }
    environment.allow_credentials(get_agent_env(task));
    Ok(environment)
}

fn get_env_file(task: &Task) -> Option<PathBuf> {
    task.status.progress.resolved_spec.as_ref()?.repo.env_file.as_deref().map(expand_tilde)
}

/// The Task's `agent.env`, else its Repo's. It also applies to the checks, so a change of agent type does not drop it.
fn get_agent_env(task: &Task) -> &[String] {
    let agents = task
        .status
        .progress
        .resolved_spec
        .iter()
        .flat_map(|resolved_spec| [&resolved_spec.task.agent, &resolved_spec.repo.agent]);
    agents.flatten().find_map(|agent| agent.env.as_deref()).unwrap_or_default()
}

/// Returns the variables that `agent.env` names, and those that the settings of the package manager refer to. A
/// reference that the agent has added to those settings grants nothing.
pub(crate) fn list_allowed_variables(
    task: &Task,
    worktree: &Path,
    package_directory: &Path,
    environment: &Environment,
) -> BTreeSet<String> {
    let mut names = RegistrySettings::read(worktree, package_directory, environment).list_variables();
    let resolved_spec = task.status.progress.resolved_spec.as_ref().filter(|resolved_spec| !resolved_spec.in_place);
    if let Some((resolved_spec, base_commit)) = resolved_spec.zip(task.status.base_commit.as_deref())
        && let Ok(checkout) = Checkout::open(&expand_tilde(&resolved_spec.repo.path))
    {
        let user_names = RegistrySettings::read(checkout.root(), package_directory, environment).list_variables();
        let is_in_base_commit = |name: &str| {
            let arguments = ["grep", "--quiet", "--word-regexp", "-e", name, base_commit, "--"].map(String::from);
            let pathspecs = RegistrySettings::SETTINGS_FILES.map(|file| format!("*{file}"));
            Git::new(checkout.root(), &Environment::default()).run(arguments.into_iter().chain(pathspecs)).is_ok()
        };
        names.retain(|name| user_names.contains(name) || is_in_base_commit(name));
    }
    names.extend(get_agent_env(task).iter().cloned());
    names.remove(DASHBOARD_TOKEN_VARIABLE);
    names
}

/// A fleet's Task and its copies have the same store.
pub fn open_secret_store(home: &Home, task: &Task) -> SecretStore {
    SecretStore::new(home, task.name(), task.metadata.labels.get(MIRROR_LABEL).unwrap_or(&task.metadata.uid))
}

/// Returns the paths of the included files in the checkout, and then in the worktree.
pub(crate) fn list_included_files(task: &Task) -> Vec<PathBuf> {
    let progress = &task.status.progress;
    let Some((resolved_spec, workspace)) = progress.resolved_spec.as_ref().zip(progress.workspace.as_ref()) else {
        return Vec::new();
    };
    let repo_path = expand_tilde(&resolved_spec.repo.path);
    let checkout_root = Checkout::open(&repo_path).ok().map(|checkout| checkout.root().to_owned());
    let mut roots = Vec::from_iter(checkout_root.into_iter().chain([repo_path]).chain(task.status.worktree.clone()));
    roots.dedup();
    roots.iter().flat_map(|root| workspace.included_files.iter().map(move |file| root.join(file))).collect()
}

/// Returns the user's files, other than the included ones, from which an agent can come by a credential. Only the usual
/// directories are searched, since every job calls this.
fn list_settings_files(task: &Task) -> Vec<PathBuf> {
    let mut files = Vec::from(secrets::list_shell_profiles());
    let progress = &task.status.progress;
    let Some(resolved_spec) = &progress.resolved_spec else { return files };
    let Ok(checkout) = Checkout::open(&expand_tilde(&resolved_spec.repo.path)) else { return files };
    files.push(checkout.common_dir().join("config"));
    let package_directory = progress.workspace.as_ref().map_or(Path::new(""), |workspace| &workspace.package_dir);
    let directories = package_directory.ancestors().flat_map(|it| ["", "android", "ios"].map(|name| it.join(name)));
    let entries = directories.flat_map(|directory| tree::list_children(&checkout.root().join(directory)));
    files.extend(entries.filter(|path| secrets::is_credential_file(path)));
    files
}

/// Adds the secrets of `task` to `redactor`. It reads no named pipe, whose values it has by their digests.
fn add_task_secrets(home: &Home, task: &Task, redactor: &mut Redactor) {
    get_env_file(task).iter().for_each(|path| redactor.add_env_file(path));
    list_included_files(task).iter().for_each(|path| redactor.add_included_file(path));
    list_settings_files(task).iter().for_each(|path| redactor.add_settings_file(path));
    for credential in list_registry_credentials(&Environment::default()) {
        redactor.add_variable("REGISTRY_TOKEN", &credential);
    }
    let dashboard_token = std::fs::read_to_string(home.dashboard_token()).unwrap_or_default();
    redactor.add_variable(DASHBOARD_TOKEN_VARIABLE, dashboard_token.trim_start_matches('\u{feff}'));
    if let Some(resolved_spec) = &task.status.progress.resolved_spec {
        redactor.allow_in_commits(&resolved_spec.repo.public_env);
    }
    open_secret_store(home, task).load_digests(redactor);
}

/// Returns the redactor of `task`, for a process that shows its output.
pub fn load_redactor(home: &Home, task: &Task) -> Redactor {
    let mut redactor = Redactor::from_environment();
    add_task_secrets(home, task, &mut redactor);
    redactor
}

/// Adds the secrets of `task` to the redactor of this process, which must serve no other Task, and records their
/// digests for the controller.
pub(crate) fn register_task_secrets(home: &Home, task: &Task) {
    // The job reports an unreadable `envFile` when it needs the variables.
    let _ = project_environment(task);
    let mut redactor = secrets::lock_redactor();
    add_task_secrets(home, task, &mut redactor);
    // Work must be saved on a full disk too.
    let _ = open_secret_store(home, task).save_digests(&redactor);
}
