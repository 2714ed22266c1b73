//! The allowlist: the Repos, and the git checkouts directly inside `repoRoots`.

use std::path::{Path, PathBuf};

use axum::Json;
use execbro_disk::{Home, expand_tilde};
use execbro_resources::{
    AgentType, ConditionStatus, ConditionType, Delivery, Repo, RepoSpec, Review, slugify_name, validate_name,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::endpoint::{ApiRequest, Created, Post};
use crate::{ApiError, ApiResult, Dashboard};

/// A repo that Tasks can be queued on.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedRepo {
    pub name: String,
    path: String,
    /// Whether it is a Repo yet. One in `repoRoots` becomes one with its first Task.
    pub registered: bool,
    featured: bool,
    base_branch: Option<String>,
    /// Why its Tasks would not start.
    #[serde(rename = "problem")]
    error_message: Option<String>,
    /// What its Tasks get unless they say otherwise.
    agent: AgentType,
    /// Whether the Repo defines its agent with a command, which needs no installed agent CLI.
    has_own_agent: bool,
    delivery: Option<Delivery>,
    /// The gates that all its Tasks have.
    review: Vec<Review>,
    #[serde(skip)]
    pub spec: RepoSpec,
}

impl AllowedRepo {
    fn new(name: String, path: &Path, spec: RepoSpec) -> Self {
        Self {
            name,
            path: path.canonicalize().unwrap_or_else(|_| path.to_owned()).display().to_string(),
            registered: false,
            featured: spec.featured,
            base_branch: spec.base_branch.clone(),
            error_message: None,
            agent: spec.agent.clone().unwrap_or_default().agent_type(),
            has_own_agent: spec.agent.as_ref().is_some_and(|agent| agent.command.is_some()),
            delivery: spec.delivery,
            review: spec.review.clone(),
            spec,
        }
    }

    fn from_repo(dashboard: &Dashboard, Repo { metadata, spec, status, .. }: Repo) -> Self {
        let failed_condition =
            status.conditions.get(ConditionType::Ready).filter(|ready| ready.status == ConditionStatus::False);
        Self {
            registered: true,
            base_branch: spec.base_branch.clone().or(status.base_branch),
            error_message: failed_condition.map(|ready| ready.message.clone()),
            ..Self::new(metadata.name, &dashboard.machine.get_checkout_path(&spec), spec)
        }
    }

    /// Reads the checkout, because the Repo's status does not follow a change of the checked-out branch.
    pub fn resolve_base_branch(&self, dashboard: &Dashboard) -> Option<String> {
        let find_current = || self.error_message.is_none().then(|| dashboard.machine.find_base_branch(&self.spec))?;
        self.spec.base_branch.clone().or_else(find_current).or_else(|| self.base_branch.clone())
    }
}

/// Sorted by name. Symbolic links are excluded, since they could point anywhere.
fn list_checkouts(root: &Path) -> Vec<AllowedRepo> {
    let children = expand_tilde(root).canonicalize().and_then(std::fs::read_dir).into_iter().flatten().flatten();
    let checkout = |child: std::fs::DirEntry| {
        let name = child.file_name().into_string().ok()?;
        let path = child.path();
        let is_checkout = !name.starts_with('.') && child.file_type().ok()?.is_dir() && path.join(".git").exists();
        is_checkout.then(|| AllowedRepo::new(name, &path, RepoSpec { path: path.clone(), ..RepoSpec::default() }))
    };
    let mut checkouts = Vec::from_iter(children.filter_map(checkout));
    checkouts.sort_by(|left, right| left.name.cmp(&right.name));
    checkouts
}

/// In order of precedence for duplicate names.
fn list_candidates(dashboard: &Dashboard, roots: &[PathBuf]) -> ApiResult<Vec<AllowedRepo>> {
    let repos = dashboard.client.store.list_typed::<RepoSpec>()?.into_iter().filter(|repo| !repo.is_deleting());
    let repos = repos.map(|repo| AllowedRepo::from_repo(dashboard, repo));
    Ok(repos.chain(roots.iter().flat_map(|root| list_checkouts(root))).collect())
}

/// A directory name, or a name from execbro-runner's `repos`, still resolves after its Repo is created with a slugified
/// name.
pub fn find_repo(dashboard: &Dashboard, name: &str) -> ApiResult<Option<AllowedRepo>> {
    let config = dashboard.machine.get_config();
    let mut repos = list_candidates(dashboard, &config.repo_roots)?;
    let imported = config.repos.iter().any(|repo| repo["name"] == name).then(|| slugify_name(name, 60));
    let name_index = [imported.as_deref(), Some(name)]
        .into_iter()
        .find_map(|candidate_name| repos.iter().position(|repo| Some(&*repo.name) == candidate_name));
    let resolve_repo_index = |index: usize| {
        repos.iter().position(|repo| !repos[index].registered && repo.path == repos[index].path).unwrap_or(index)
    };
    Ok(name_index.map(resolve_repo_index).map(|index| repos.swap_remove(index)))
}

pub fn require_repo(dashboard: &Dashboard, name: &str) -> ApiResult<AllowedRepo> {
    find_repo(dashboard, name)?.ok_or_else(|| ApiError::not_found(format_unknown_repo_error(name)))
}

pub fn format_unknown_repo_error(name: &str) -> String {
    format!("{name:?} is neither a Repo nor a checkout in repoRoots")
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allowlist {
    /// The featured ones first.
    repos: Vec<AllowedRepo>,
    /// `repoRoots`
    roots: Vec<PathBuf>,
    /// The file that sets `repoRoots`.
    config_path: PathBuf,
    /// The errors in that file.
    config_errors: Vec<String>,
    /// The shell command that adds the checkout in the current directory. Absent in a fleet, which needs a `url`.
    add_command: Option<String>,
}

fn format_add_command(home: &Home) -> String {
    let is_default_home = expand_tilde(Path::new("~/.execbro")).canonicalize().is_ok_and(|path| path == home.root());
    let assignment = format!("{}={} ", Home::ENV_VARIABLE, shell_words::quote(&home.root().to_string_lossy()));
    format!("{}execbro add-repo .", if is_default_home { "" } else { &assignment })
}

pub fn list_repos(dashboard: &Dashboard, _: ApiRequest) -> ApiResult<Json<Allowlist>> {
    let config = dashboard.machine.get_config();
    let roots = config.repo_roots;
    let mut repos = Vec::<AllowedRepo>::new();
    for repo in list_candidates(dashboard, &roots)? {
        if repo.registered || repos.iter().all(|previous| previous.name != repo.name && previous.path != repo.path) {
            repos.push(repo);
        }
    }
    repos.sort_by_key(|repo| !repo.featured);
    for repo in repos.iter_mut().filter(|repo| repo.registered) {
        repo.base_branch = repo.resolve_base_branch(dashboard);
    }
    for repo in
        repos.iter_mut().filter(|repo| config.task.push_on_done && !dashboard.machine.is_unversioned(&repo.spec))
    {
        repo.delivery.get_or_insert(Delivery::Push);
    }
    let client = &dashboard.client;
    Ok(Json(Allowlist {
        repos,
        roots,
        config_path: client.home.config(),
        config_errors: dashboard.machine.list_config_diagnostics(),
        add_command: (!client.is_fleet_client()).then(|| format_add_command(&client.home)),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProject {
    /// Lower-case letters, digits, `-` and `.`.
    name: String,
    /// Which of `roots`, counting from 0.
    #[serde(default)]
    root: u16,
}

#[derive(Serialize, JsonSchema)]
pub struct Project {
    /// Its Repo's name.
    name: String,
}

pub fn create_project(dashboard: &Dashboard, ApiRequest { body, .. }: Post<NewProject>) -> ApiResult<Created<Project>> {
    validate_name(&body.name).map_err(ApiError::invalid)?;
    let roots = dashboard.machine.get_config().repo_roots;
    let root = roots.get(usize::from(body.root));
    let root =
        root.ok_or_else(|| ApiError::invalid(format!("repoRoots in config.json lists {} folders", roots.len())))?;
    // An existing directory or a missing root is not a server error.
    let name =
        dashboard.client.create_project(root, &body.name).map_err(|error| ApiError::conflict(format!("{error:#}")))?;
    Ok(Created(Project { name }))
}
