//! GitOps: a directory on a branch whose files define Tasks.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AgentType, Delivery, HumanDuration, Permissions, RepoSpec, TaskSpec, validate_name};

/// A label on a synced Task: the Repo that it is synced from.
pub const SYNCED_FROM_LABEL: &str = "execbro.dev/synced-from";
/// An annotation on a synced Task: `BRANCH:PATH` of its file.
pub const SYNCED_FILE_ANNOTATION: &str = "execbro.dev/source";

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TasksFrom {
    /// The directory, relative to the repository's root. Default: `.execbro/tasks`.
    pub path: Option<PathBuf>,
    /// The branch to follow, on the remote if there is one. Default: `baseBranch`, else the remote's default branch.
    pub branch: Option<String>,
    /// How often to fetch, such as `30s`. Default: `1m`.
    pub interval: Option<HumanDuration>,
    /// Other Repos that these Tasks may work on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_repos: Vec<String>,
}

impl TasksFrom {
    pub fn directory(&self) -> PathBuf {
        let normalize = |path: &PathBuf| path.iter().filter(|part| *part != ".").collect();
        self.path.as_ref().map_or_else(|| ".execbro/tasks".into(), normalize)
    }

    pub fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_mins(1), |duration| duration.0)
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        if !crate::repo::is_contained_path(&self.directory()) {
            return Err("spec.tasksFrom.path must be a folder inside the repository, such as .execbro/tasks".into());
        }
        let check = |name: &String| validate_name(name).map_err(|cause| format!("spec.tasksFrom.allowRepos: {cause}"));
        self.allow_repos.iter().try_for_each(check)
    }
}

impl TaskSpec {
    /// Anyone with push access can write a synced Task, so it must not exceed the permissions in `repo`.
    pub fn validate_synced_permissions(&self, repo: &RepoSpec) -> Result<(), String> {
        let requested = self.agent();
        let granted = repo.agent.clone().unwrap_or_default();
        if requested.agent_type() == AgentType::Command {
            return Err("a synced Task cannot name a `command` agent; set it on the Repo".into());
        }
        if requested.command.is_some() {
            return Err(
                "a synced Task cannot set agent.command; set it on the Repo, or name an agent in agent.type".into()
            );
        }
        if requested.state_directories.is_some() {
            return Err("a synced Task cannot set agent.stateDirectories; set it on the Repo".into());
        }
        if requested.permissions == Some(Permissions::Full) && granted.permissions != Some(Permissions::Full) {
            return Err("a synced Task cannot raise agent.permissions above its Repo's".into());
        }
        if self.ticket.is_some() {
            return Err("a synced Task cannot set `ticket`, with which a tracker's token is used".into());
        }
        if requested.session.is_some() {
            return Err("a synced Task cannot continue one of this machine's sessions".into());
        }
        if self.delivery == Some(Delivery::Direct) && repo.delivery != self.delivery {
            return Err("a synced Task cannot land on the base branch unless its Repo has `delivery: direct`".into());
        }
        if requested.allow_local_binding == Some(true) && granted.allow_local_binding != Some(true) {
            return Err("a synced Task cannot set agent.allowLocalBinding unless its Repo does".into());
        }
        let granted_variables = granted.env.unwrap_or_default();
        if let Some(name) = requested.env.iter().flatten().find(|name| !granted_variables.contains(name)) {
            return Err(format!("a synced Task cannot add {name} to its Repo's agent.env"));
        }
        let granted_servers = granted.mcp_servers.unwrap_or_default();
        if let Some(server) = requested.mcp_servers.iter().flatten().find(|server| !granted_servers.contains(server)) {
            return Err(format!("a synced Task cannot add {server} to its Repo's agent.mcpServers"));
        }
        let granted = granted.allow_domains.unwrap_or_default();
        match requested.allow_domains.iter().flatten().find(|domain| !granted.contains(domain)) {
            Some(domain) => Err(format!("a synced Task cannot add {domain} to its Repo's agent.allowDomains")),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SyncStatus {
    /// The branch that is followed.
    pub branch: String,
    /// The last commit that was read.
    pub commit: String,
    /// How many Tasks come from it.
    pub tasks: usize,
    /// The files that were rejected. While there are any, nothing is pruned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FileError>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileError {
    /// From the repository's root.
    pub file: PathBuf,
    /// The line of the error, if known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// What is wrong.
    pub message: String,
}

impl std::fmt::Display for FileError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = self.line.map_or_default(|line| format!(":{line}"));
        write!(f, "{}{line}: {}", self.file.display(), self.message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_synced_task_names_an_agent_but_no_command() {
        for (agent, is_allowed) in [
            (json!({"type": "qwen"}), true),
            (json!({"type": "acp", "command": ["sh"]}), false),
            (json!({"type": "qwen", "stateDirectories": ["~/.config"]}), false),
        ] {
            let spec: TaskSpec = serde_json::from_value(json!({"agent": agent})).unwrap();
            assert_eq!(spec.validate_synced_permissions(&RepoSpec::default()).is_ok(), is_allowed, "{agent}");
        }
    }
}
