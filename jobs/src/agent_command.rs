//! Builds the command that runs a Task's agent.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::agents::{AgentRequest, Cli, Confinement, Context, Invocation, Usage};
use execbro_drivers::git::build_agent_config_variable;
use execbro_drivers::packages::{RegistrySettings, SandboxSettings, pnpm, yarn};
use execbro_drivers::shell::Environment;
use execbro_resources::{AgentSpec, AgentType, Permissions, Review, Task, TaskSpec};
use strum::VariantArray;

use crate::denied_paths::list_denied_paths;
use crate::environment::{list_allowed_variables, project_environment};
use crate::workspace::TaskWorkspace;
use crate::{get_resolved_spec, prompts};

/// What an agent, or a person in its place, runs with; and the registries that it may reach.
/// Of the `envFile` it gets only what `agent.env` and the package manager's settings refer to.
pub fn build_agent_context<'a>(task: &'a Task, home: &'a Home) -> Result<(Context<'a>, BTreeSet<String>)> {
    let worktree = task.status.worktree.as_deref().context("the Task has no worktree")?;
    let package_dir = &task.status.progress.workspace.as_ref().context("the Task has no workspace")?.package_dir;
    let mut environment = project_environment(task)?;
    let registries = RegistrySettings::read(worktree, package_dir, &environment);
    let allowed_names = list_allowed_variables(task, worktree, package_dir, &environment);
    let allowed_variables = allowed_names.iter().filter_map(|name| Some((name.clone(), environment.get(name)?)));
    let git_config = build_agent_config_variable(worktree, &Environment::default());
    environment.variables =
        allowed_variables.chain(pnpm::read_store_variable(worktree, package_dir)).chain(git_config).collect();
    // Again, for the inherited credentials that the `envFile` shadowed.
    environment.withhold_inherited_credentials();
    environment.allow_credentials(&allowed_names);
    let agent = get_resolved_spec(task)?.task.agent();
    if let Some(cli) = get_agent_cli(agent.agent_type()) {
        let command = agent.command.unwrap_or_default();
        environment.allow_credentials(&cli.driver().list_required_credentials(&command, &environment));
    }
    Ok((Context { home, task: task.name(), worktree, environment }, registries.list_hosts()))
}

/// `None` for a `command` agent.
pub fn get_agent_cli(agent: AgentType) -> Option<Cli> {
    match agent {
        AgentType::Claude => Some(Cli::Claude),
        AgentType::Codex => Some(Cli::Codex),
        AgentType::Acp => Some(Cli::Acp),
        AgentType::Qwen => Some(Cli::Qwen),
        AgentType::Opencode => Some(Cli::Opencode),
        AgentType::Gemini => Some(Cli::Gemini),
        AgentType::Copilot => Some(Cli::Copilot),
        AgentType::Command => None,
    }
}

/// Returns the agents that a name alone selects and whose CLI is on `PATH`.
pub fn list_installed_agents() -> Vec<AgentType> {
    let is_installed = |agent: &AgentType| {
        get_agent_cli(*agent).is_some_and(|cli| cli.driver().check_available(false, &Environment::default()).is_ok())
    };
    AgentType::VARIANTS.iter().copied().filter(|agent| !agent.needs_command()).filter(is_installed).collect()
}

/// Checks that this machine has the agent of `spec`, which has its Repo's defaults, and that the agent supports `spec`.
/// Runs no program.
pub fn check_agent(spec: &TaskSpec) -> Result<()> {
    let agent = spec.agent();
    let Some(cli) = get_agent_cli(agent.agent_type()) else {
        ensure!(agent.command.is_some(), "`agent.type: command` needs `agent.command`, in the Task or its Repo");
        return Ok(());
    };
    let driver = cli.driver();
    let command = agent.command.as_deref().unwrap_or_default();
    driver.validate_request(&AgentRequest { prompt: spec.prompt(), budget_usd: spec.budget_usd, command })?;
    let is_stored = |id: &String| driver.list_sessions().iter().any(|session| session.id.eq_ignore_ascii_case(id));
    ensure!(
        agent.session.as_ref().is_none_or(is_stored),
        "{} has no such session; `execbro sessions` lists them",
        driver.program()
    );
    driver.check_available(needs_sandbox(&agent, cli, spec.review.contains(&Review::Plan)), &Environment::default())
}

fn needs_sandbox(agent: &AgentSpec, cli: Cli, is_planning: bool) -> bool {
    agent.permissions != Some(Permissions::Full) || (is_planning && cli.driver().needs_sandbox_to_plan())
}

/// Adds the limits that depend on the Task's repository to `confinement`, and their variables to `context`.
fn restrict_project_access(
    task: &Task,
    allowed_hosts: &[String],
    context: &mut Context<'_>,
    confinement: &mut Confinement,
) -> Result<()> {
    let workspace = TaskWorkspace::open(context.home, task)?;
    let package_directory = workspace.get_recorded_workspace().package_dir;
    let environment = &mut context.environment;
    environment.overrides.extend(yarn::get_sandbox_overrides(context.worktree, &package_directory));
    let settings =
        SandboxSettings::create(context.home, context.worktree, &package_directory, allowed_hosts, environment)?;
    environment.overrides.extend(settings.variables.into_iter().map(|(name, value)| (name, Some(value.into()))));
    confinement.secret_paths.extend(settings.denied_files);
    confinement.secret_paths.extend(list_denied_paths(context.home, &workspace)?);
    confinement.read_only_paths = workspace.checkout.list_user_state_paths();
    Ok(())
}

/// Returns the command and its standard input. A confined agent cannot read `denied_paths`.
pub(super) fn build_agent_command(
    task: &Task,
    home: &Home,
    run_directory: &Path,
    denied_paths: Vec<PathBuf>,
) -> Result<(Command, String)> {
    let status = &task.status;
    let progress = &task.status.progress;
    let resolved_spec = get_resolved_spec(task)?;
    let agent = resolved_spec.task.agent();
    let (mut context, mut hosts) = build_agent_context(task, home)?;
    let Some(cli) = get_agent_cli(agent.agent_type()) else {
        let (program, arguments) = agent.command.as_deref().and_then(<[_]>::split_first).context("no agent command")?;
        let mut command = context.build_command(program);
        command.args(arguments).env("EXECBRO_TURN", if progress.agent.is_planning { "plan" } else { "work" });
        return Ok((command, prompts::build_command_prompt(task, resolved_spec, home)));
    };
    let is_confined = needs_sandbox(&agent, cli, progress.agent.is_planning);
    let allowed_hosts = agent.allow_domains.unwrap_or_default();
    hosts.extend(allowed_hosts.iter().cloned());
    let mut confinement = Confinement::new(home, hosts);
    confinement.secret_paths.extend(denied_paths);
    confinement.allow_local_binding = agent.allow_local_binding.unwrap_or_default();
    if is_confined {
        restrict_project_access(task, &allowed_hosts, &mut context, &mut confinement)?;
    }
    let system_prompt = prompts::build_system_prompt(home, is_confined.then_some(&confinement.hosts))?;
    let previous_spend = progress.session.previous_spend;
    let invocation = Invocation {
        cli,
        command: agent.command.unwrap_or_default(),
        run_directory: run_directory.to_owned(),
        previous_usage: Usage {
            cost_usd: status.spend.cost_usd - previous_spend.cost_usd,
            input_tokens: status.spend.input_tokens.saturating_sub(previous_spend.input_tokens),
            output_tokens: status.spend.output_tokens.saturating_sub(previous_spend.output_tokens),
        },
        state_directories: agent.state_directories.iter().flatten().map(|path| expand_tilde(path)).collect(),
        worktree: context.worktree.to_owned(),
        checkout: (!resolved_spec.in_place).then(|| expand_tilde(&resolved_spec.repo.path)),
        session: status.session_id.clone(),
        read_only: progress.agent.is_planning || progress.verify_commit().is_some(),
        resume: progress.session.is_open,
        model: agent.model,
        budget_usd: task.spec.budget_usd.map(|budget| budget - status.spend.cost_usd),
        system_prompt: system_prompt.clone(),
        confinement: is_confined.then_some(confinement),
        mcp_servers: agent.mcp_servers.unwrap_or_default(),
    };
    let prompt = prompts::build_session_prompt(task, resolved_spec, home, &system_prompt)?;
    Ok((context.build_headless_command(&std::env::current_exe()?, &invocation)?, prompt))
}
