use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::branch::validate_branch;
use crate::{FileContext, HumanDuration, Kind, Object, Platform, RepoSpec, Spec, TaskStatus, validate_name};

pub type Task = Object<TaskSpec, TaskStatus>;

/// A piece of work for an agent.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    bool => #[serde(default, skip_serializing_if = "crate::is_default")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskSpec {
    /// The name of the Repo to work on. A synced Task may leave it out.
    #[serde(default)]
    pub repo: String,
    /// One line for the commit and the report. Default: the prompt's first line.
    pub title: Option<String>,
    /// What to do.
    pub prompt: Option<String>,
    /// A file that holds the prompt, relative to this one.
    pub prompt_file: Option<PathBuf>,
    /// Where to start. Default: the Repo's base branch.
    pub base_branch: Option<String>,
    /// The full ID of an existing commit to verify against its base, instead of making a change. An agent runs only if
    /// this Task sets `agent`, and only writes flows.
    pub verify_commit: Option<String>,
    /// The branch to create and push; `{name}` is the Task's name. Default: the Repo's `branchTemplate`.
    pub branch: Option<String>,
    /// What the agent gets if it asks. Default: one device of the first platform that has a slot.
    pub devices: Vec<DeviceSelector>,
    /// When the final commit is loaded on a device. Default: `auto`.
    pub verify: Option<Verify>,
    /// Take the devices and start the app before the agent starts.
    pub eager: bool,
    /// Hold devices while other parallel Tasks hold theirs.
    pub parallel: bool,
    /// Allocate a device even if a user is using it. A browser is always private, so `web` ignores this.
    pub force_device: bool,
    /// Build the native app even if it is cached. `web` has none, so it ignores this.
    pub force_rebuild: bool,
    /// The agent. Fields left out come from the Repo.
    pub agent: Option<AgentSpec>,
    /// Tasks that must succeed first. This one starts from their branches.
    pub depends_on: Vec<String>,
    /// Stop, keep the worktree and session, and wait.
    pub suspend: bool,
    /// The most work time, such as `90m`; waiting does not count. Default: `2h`.
    pub timeout: Option<HumanDuration>,
    /// Stop the agent once it has spent this many US dollars.
    pub budget_usd: Option<f64>,
    /// A higher one goes first in the queue. Default: 0.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub priority: i32,
    /// Gates that wait for a user's approval, in addition to the Repo's.
    pub review: Vec<Review>,
    /// What happens to the finished branch. Default: `branch`, which stays local.
    pub delivery: Option<Delivery>,
    /// Set by a TaskSource: the ticket that the Task is for.
    pub ticket: Option<crate::TicketReference>,
    /// In a fleet: labels that its Host must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_selector: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceSelector {
    /// The kind of device.
    pub platform: Platform,
    /// Pins one slot, by its `deviceId` or its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_id: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentSpec {
    /// Default: `claude`.
    pub r#type: Option<AgentType>,
    /// A model name or alias that the agent CLI knows.
    pub model: Option<String>,
    /// Default: `confined`. A `command` agent is never confined.
    pub permissions: Option<Permissions>,
    /// For `type: acp` or `type: command`: the program and its arguments. A `command` agent gets the prompt on stdin.
    pub command: Option<Vec<String>>,
    /// A session of this agent to continue; `execbro sessions` lists them.
    pub session: Option<String>,
    /// Hosts that a confined agent's commands and web fetches may reach, besides the repo's package registries.
    pub allow_domains: Option<Vec<String>>,
    /// Whether a confined agent's commands may listen on and connect to local ports on macOS. Default: false.
    pub allow_local_binding: Option<bool>,
    /// Names of your MCP servers whose tools the agent may call, besides execbro's and those that your own rules allow.
    pub mcp_servers: Option<Vec<String>>,
    /// The names of credentials, from the `envFile` or the controller, that the agent and the Repo's commands get.
    pub env: Option<Vec<String>>,
    /// For a confined ACP agent: directories outside the worktree in which it stores its sessions and login.
    pub state_directories: Option<Vec<PathBuf>>,
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AgentType {
    #[default]
    Claude,
    Codex,
    Command,
    Acp,
    Qwen,
    Opencode,
    Gemini,
    Copilot,
}

impl AgentType {
    /// Whether it runs through the Agent Client Protocol.
    pub fn is_acp(self) -> bool {
        match self {
            Self::Claude | Self::Codex | Self::Command => false,
            Self::Acp | Self::Qwen | Self::Opencode | Self::Gemini | Self::Copilot => true,
        }
    }

    /// Whether `agent.command` names the program, so that Tasks of this type need not share a CLI or a login.
    pub fn needs_command(self) -> bool {
        matches!(self, Self::Acp | Self::Command)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Permissions {
    /// Writes only in the worktree, temporary directories and package caches.
    Confined,
    /// Anything that the user may do.
    Full,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::EnumString)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Verify {
    /// Prove every change to an app for which a device can be had.
    Auto,
    /// Prove the commit only if the agent asked for a device.
    OnRequest,
    /// Always prove it, and fail without a proof.
    Required,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Review {
    Plan,
    Delivery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Delivery {
    Branch,
    Push,
    PullRequest,
    Direct,
}

impl AgentSpec {
    pub fn agent_type(&self) -> AgentType {
        self.r#type.unwrap_or(if self.command.is_some() { AgentType::Command } else { AgentType::Claude })
    }

    fn with_defaults(self, defaults: Self) -> Self {
        let overrides_type = self.r#type.is_some() || self.command.is_some();
        if overrides_type && self.agent_type() != defaults.agent_type() {
            return self;
        }
        Self {
            r#type: self.r#type.or(defaults.r#type),
            model: self.model.or(defaults.model),
            permissions: self.permissions.or(defaults.permissions),
            command: self.command.or(defaults.command),
            session: self.session,
            env: self.env.or(defaults.env),
            allow_domains: self.allow_domains.or(defaults.allow_domains),
            allow_local_binding: self.allow_local_binding.or(defaults.allow_local_binding),
            state_directories: self.state_directories.or(defaults.state_directories),
            mcp_servers: self.mcp_servers.or(defaults.mcp_servers),
        }
    }
}

impl TaskSpec {
    /// This spec with the Repo's defaults filled in.
    #[must_use]
    pub fn with_defaults(&self, repo: &RepoSpec) -> Self {
        let mut spec = self.clone();
        spec.agent = Some(spec.agent.unwrap_or_default().with_defaults(repo.agent.clone().unwrap_or_default()));
        spec.base_branch = spec.base_branch.or_else(|| repo.base_branch.clone());
        spec.branch = spec.branch.or_else(|| repo.branch_template.clone());
        spec.verify = spec.verify.or(repo.verify);
        spec.delivery = spec.delivery.or(repo.delivery);
        spec.review.extend(&repo.review);
        spec.review.sort();
        spec.review.dedup();
        if spec.devices.is_empty() {
            spec.devices.clone_from(&repo.devices);
        }
        if spec.verify_commit.is_some() {
            spec.agent.take_if(|_| self.agent.is_none());
            spec.verify = self.verify.or(Some(Verify::Required));
            spec.delivery = Some(Delivery::Branch);
            spec.review.clear();
        }
        spec
    }

    pub fn has_agent(&self) -> bool {
        self.verify_commit.is_none() || self.agent.is_some()
    }

    pub fn agent(&self) -> AgentSpec {
        self.agent.clone().unwrap_or_default()
    }

    pub fn prompt(&self) -> &str {
        self.prompt.as_deref().unwrap_or_default()
    }

    /// One line of at most 72 characters.
    pub fn title(&self) -> String {
        let title_lines = self.title.as_deref().unwrap_or_default().lines();
        let lines = title_lines.chain(self.prompt().lines().map(strip_heading_marker));
        let mut lines = lines.map(|line| strip_ansi_escapes::strip_str(line.replace('\t', " ")));
        let line = lines.find(|line| !line.trim().is_empty()).unwrap_or_else(|| "Untitled".to_owned());
        let line = line.trim().replace(char::is_control, " ");
        match line.char_indices().nth(71) {
            Some((end, _)) => format!("{}…", line[..end].trim_end()),
            None => line,
        }
    }

    fn validate_verification(&self, commit: &str) -> Result<(), String> {
        if ![40, 64].contains(&commit.len()) || !commit.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
        {
            return Err(format!(
                "spec.verifyCommit {commit:?} is not a full commit ID; `git rev-parse REF` prints one"
            ));
        }
        let delivers_work = self.delivery.is_some_and(|delivery| delivery != Delivery::Branch);
        (!delivers_work && self.review.is_empty() && self.depends_on.is_empty())
            .ok_or_else(|| "spec.verifyCommit makes no change, so remove delivery, review and dependsOn".into())
    }

    pub fn timeout(&self) -> HumanDuration {
        self.timeout.unwrap_or(HumanDuration(Duration::from_hours(2)))
    }
}

/// Returns the text of a Markdown heading, and any other line unchanged: `#123` is no heading.
fn strip_heading_marker(line: &str) -> &str {
    let text = line.trim_start_matches('#');
    if text.is_empty() || text.starts_with(char::is_whitespace) { text } else { line }
}

impl Task {
    /// Whether a reconcile would have nothing to do.
    pub fn is_quiescent(&self) -> bool {
        self.status.is_complete()
            && self.status.observed_generation == self.metadata.generation
            && self.status.progress.request_statuses.is_empty()
            && !self.is_deleting()
    }
}

impl Spec for TaskSpec {
    type Status = TaskStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["Task", "task", "tasks", "tk"]);
    const IDENTITY: Option<&'static str> = Some("prompt");

    fn resolve(&mut self, file_context: &dyn FileContext) -> Result<(), String> {
        if self.repo.is_empty() {
            self.repo = file_context.default_repo().unwrap_or_default().to_owned();
        }
        let Some(file) = self.prompt_file.take() else { return Ok(()) };
        if self.prompt.is_some() {
            return Err("set spec.prompt or spec.promptFile, not both".into());
        }
        let text = file_context.read(&file).and_then(|bytes| crate::files::decode_text(&bytes));
        self.prompt = Some(text.map_err(|cause| format!("spec.promptFile: {cause}"))?);
        Ok(())
    }

    fn validate(&self) -> Result<(), String> {
        if self.repo.is_empty() {
            return Err("`repo` is missing: name the Repo to work on".into());
        }
        validate_name(&self.repo).map_err(|cause| format!("spec.repo is the name of a Repo, and {cause}"))?;
        if let Some(commit) = &self.verify_commit {
            self.validate_verification(commit)?;
        } else if self.prompt().trim().is_empty() {
            return Err("the prompt is empty: set spec.prompt or spec.promptFile".into());
        }
        self.branch.as_deref().map_or(Ok(()), validate_branch).map_err(|cause| format!("spec.branch: {cause}"))?;
        for name in &self.depends_on {
            validate_name(name).map_err(|cause| format!("spec.dependsOn: {cause}"))?;
        }
        if self.budget_usd.is_some_and(|budget| !budget.is_finite() || budget <= 0.0) {
            return Err("spec.budgetUsd must be more than 0".into());
        }
        validate_agent(self.agent.as_ref())
    }
}

/// Rejects unsupported `agent` settings instead of ignoring them.
pub(crate) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || "_.-".contains(character))
}

pub(crate) fn validate_agent(agent: Option<&AgentSpec>) -> Result<(), String> {
    let agent = agent.cloned().unwrap_or_default();
    let is_command = agent.agent_type() == AgentType::Command;
    let is_acp = agent.agent_type().is_acp();
    let is_state_directory = |path: &PathBuf| (path.is_absolute() || path.starts_with("~")) && path.iter().count() > 1;
    let rules = [
        (
            is_acp && agent.session.is_some(),
            "spec.agent.session: only claude and codex can continue a session of yours",
        ),
        (
            !is_acp && agent.r#type.is_some() && agent.state_directories.is_some(),
            "spec.agent.stateDirectories applies only to an ACP agent",
        ),
        (
            !agent.state_directories.iter().flatten().all(is_state_directory),
            "spec.agent.stateDirectories takes directories below / or ~, such as ~/.my-agent",
        ),
        (is_command && agent.session.is_some(), "spec.agent.session: a command agent has no sessions"),
        (
            agent.session.as_ref().is_some_and(|id| id.len() != 36 || uuid::Uuid::try_parse(id).is_err()),
            "spec.agent.session is not a session's id; `execbro sessions` lists them",
        ),
        (
            agent.env.iter().flatten().any(|name| !is_variable_name(name)),
            "spec.agent.env takes exact variable names, such as EXPO_TOKEN; put values in the Repo's envFile",
        ),
        (agent.command.as_ref().is_some_and(Vec::is_empty), "spec.agent.command is empty: name a program"),
        (
            agent.command.is_some() && !agent.agent_type().needs_command(),
            "spec.agent.command needs `type: command` or `type: acp`",
        ),
        (
            is_command && agent.permissions == Some(Permissions::Confined),
            "spec.agent.permissions: a command agent cannot be confined; remove the field",
        ),
    ];
    rules.iter().find(|(is_violated, _)| *is_violated).map_or(Ok(()), |(_, message)| Err((*message).to_owned()))
}
