use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::branch::validate_branch_template;
use crate::task::{is_variable_name, validate_agent};
use crate::{
    AgentSpec, Conditions, Delivery, DeviceSelector, FileContext, FlowStep, Kind, Object, Review, Spec, SyncStatus,
    TasksFrom, Verify,
};

pub type Repo = Object<RepoSpec, RepoStatus>;

/// A project that Tasks work on.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    bool => #[serde(default, skip_serializing_if = "crate::is_default")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RepoSpec {
    /// A git checkout, of which Tasks get worktrees; or a directory without git, in which Tasks work in place.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub path: PathBuf,
    /// Instead of `path`: a git URL. execbro keeps a clone, and fetches it before each Task.
    pub url: Option<String>,
    /// Where Tasks start. Default: the branch checked out when the Task is accepted.
    pub base_branch: Option<String>,
    /// The name of each Task's branch, in which `{name}` is the Task's name. Default: `task/{name}`.
    pub branch_template: Option<String>,
    /// Fetch the base branch before each Task, and start from the remote's commit.
    pub fetch: bool,
    /// Start work that is pushed from the local base branch, and so publish its unpushed commits too.
    pub include_unpushed_commits: bool,
    /// The app directory, relative to the checkout. Default: detected.
    pub app_dir: Option<PathBuf>,
    /// Ignored files to copy into worktrees, as gitignore patterns; never committed. Default: `.env*`.
    pub include: Option<Vec<String>>,
    /// A dotenv file of variables for installs, setup, checks, commit hooks and Metro.
    pub env_file: Option<PathBuf>,
    /// Variables whose values are no secrets, so that commits may contain them.
    pub public_env: Vec<String>,
    /// Shell commands to run in the worktree's root once dependencies are there.
    pub setup: Vec<String>,
    /// Shell commands that the final commit must pass, run in the worktree's root.
    pub checks: Vec<String>,
    /// Gitignore patterns to protect besides CI, hooks, flows, tests and the checks' inputs. `!PATTERN` exempts paths.
    pub protected_paths: Vec<String>,
    /// The directory of the Maestro flows that every proof runs, relative to the checkout. Default: `.maestro`, in the
    /// app directory or else at the root.
    pub flows: Option<PathBuf>,
    /// A flow that signs in after each launch. It can type `[secret:NAME]`, a variable of `envFile`.
    pub sign_in: Vec<FlowStep>,
    /// Defaults for this Repo's Tasks, field by field.
    pub agent: Option<AgentSpec>,
    /// The default for this Repo's Tasks.
    pub devices: Vec<DeviceSelector>,
    /// The default for this Repo's Tasks.
    pub verify: Option<Verify>,
    /// Gates for all of this Repo's Tasks.
    pub review: Vec<Review>,
    /// The default for this Repo's Tasks.
    pub delivery: Option<Delivery>,
    /// How pull requests are published and followed.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub pull_request: crate::PullRequestSettings,
    /// List it first in the dashboard.
    pub featured: bool,
    /// A directory in the repository whose files define Tasks.
    pub tasks_from: Option<TasksFrom>,
}

impl RepoSpec {
    /// Whether a Task with this Repo's `delivery` starts from the remote's commit.
    pub fn starts_tasks_from_remote(&self) -> bool {
        let is_pushed = matches!(self.delivery, Some(Delivery::Push | Delivery::PullRequest));
        self.fetch || self.url.is_some() || (is_pushed && !self.include_unpushed_commits)
    }

    pub fn include_patterns(&self) -> Vec<String> {
        self.include.clone().unwrap_or_else(|| vec![".env*".to_owned()])
    }
}

impl Spec for RepoSpec {
    type Status = RepoStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["Repo", "repo", "repos", "rp"]);

    fn resolve(&mut self, file_context: &dyn FileContext) -> Result<(), String> {
        if !self.path.is_empty() {
            self.path = file_context.resolve_path(&self.path);
        }
        self.env_file = self.env_file.as_deref().map(|path| file_context.resolve_path(path));
        Ok(())
    }

    fn validate(&self) -> Result<(), String> {
        if self.path.is_empty() == self.url.is_none() {
            return Err("set either spec.path, a git checkout, or spec.url".into());
        }
        if self.app_dir.as_deref().is_some_and(|directory| !is_contained_path(directory)) {
            return Err("spec.appDir must be a folder inside the checkout, such as apps/mobile".into());
        }
        if self.flows.as_deref().is_some_and(|directory| !is_contained_path(directory)) {
            return Err("spec.flows must be a directory inside the checkout, such as e2e/flows".into());
        }
        if !self.public_env.iter().all(|name| is_variable_name(name)) {
            return Err("spec.publicEnv takes exact variable names, such as MAPS_KEY".into());
        }
        self.url.as_deref().map_or(Ok(()), validate_url)?;
        let template_result = self.branch_template.as_deref().map_or(Ok(()), validate_branch_template);
        template_result.map_err(|cause| format!("spec.branchTemplate: {cause}"))?;
        self.tasks_from.as_ref().map_or(Ok(()), TasksFrom::validate)?;
        crate::compile_path_patterns(&self.protected_paths).map_err(|cause| format!("spec.protectedPaths: {cause}"))?;
        crate::validate_sign_in(&self.sign_in).map_err(|cause| format!("spec.signIn: {cause}"))?;
        if self.agent.as_ref().is_some_and(|agent| agent.session.is_some()) {
            return Err("spec.agent.session belongs in the one Task that continues it".into());
        }
        validate_agent(self.agent.as_ref())
    }
}

pub(crate) fn is_contained_path(directory: &Path) -> bool {
    directory.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}

fn validate_url(url: &str) -> Result<(), String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let user_info = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    if scheme.starts_with("http") && user_info.is_some_and(|(user_info, _)| user_info.contains(':')) {
        return Err("spec.url holds a password, which `get` would show; give it to git's credential helper".into());
    }
    let is_git_url = url.starts_with('/') || (url.contains(':') && !url.starts_with('-') && !url.starts_with("ext::"));
    if is_git_url { Ok(()) } else { Err("spec.url is not a git URL such as git@example.com:team/shop.git".into()) }
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RepoStatus {
    /// The checkout that holds the Tasks' branches.
    pub path: Option<PathBuf>,
    /// The branch that a new Task would start from.
    pub base_branch: Option<String>,
    /// The sync status of `tasksFrom`.
    pub sync: Option<SyncStatus>,
    /// The `metadata.generation` that this status describes.
    pub observed_generation: u64,
    /// `Ready`, and with `tasksFrom` also `Synced`.
    pub conditions: Conditions,
}
