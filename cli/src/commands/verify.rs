//! `execbro verify`: the proof for an existing branch or pull request.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use execbro_client::Client;
use execbro_drivers::forge::ProjectItemUrl;
use execbro_drivers::git::Checkout;
use execbro_drivers::shell::Environment;
use execbro_resources::{
    Action, AgentSpec, AgentType, DeviceSelector, Metadata, Phase, Platform, Reason, RepoSpec, Spec, TaskSpec,
};

use super::follow::{follow_with_check, print_task_result};
use crate::output::print_notice;

/// The commit was not verified, for a cause other than a regression.
pub const ERROR_EXIT_CODE: u8 = 2;

#[derive(Args)]
pub struct VerifyArgs {
    /// A branch, tag or commit, or the URL of a pull request
    #[arg(value_name = "REF")]
    revision: String,
    /// What REF would be merged into [default: the pull request's base, the Repo's baseBranch, or the default branch]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Let an agent that cannot edit the code write flows for the change [default: the Repo's agent]
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true)]
    agent: Option<Option<AgentType>>,
    /// The platforms to verify on [default: the Repo's devices]
    #[arg(long, value_name = "web|ios|android", value_delimiter = ',')]
    platform: Vec<Platform>,
    /// The checkout [default: the current directory]
    #[arg(long, value_name = "PATH")]
    repo: Option<PathBuf>,
}

struct Commits {
    commit: String,
    base_name: String,
    base_commit: String,
}

pub fn verify_revision(client: &Client, arguments: VerifyArgs) -> Result<ExitCode> {
    let checkout = Checkout::open(&arguments.repo.clone().map_or_else(std::env::current_dir, Ok)?)?;
    let repo_name = client.ensure_repo(&RepoSpec { path: checkout.root().to_owned(), ..RepoSpec::default() })?;
    let repo = client.store.find::<RepoSpec>(&repo_name)?.with_context(|| format!("repo/{repo_name} was deleted"))?;
    let Commits { commit, base_name, base_commit } = resolve_commits(client, &checkout, &repo.spec, &arguments)?;
    let spec = TaskSpec {
        repo: repo_name,
        title: Some(format!("Verify {} against {base_name}", arguments.revision)),
        verify_commit: Some(commit.clone()),
        base_branch: Some(base_commit),
        agent: arguments.agent.map(|r#type| AgentSpec { r#type, ..AgentSpec::default() }),
        devices: arguments.platform.iter().map(|&platform| DeviceSelector { platform, device_id: None }).collect(),
        ..TaskSpec::default()
    };
    spec.validate().map_err(anyhow::Error::msg)?;
    client.ensure_device()?;
    let name = client.submit_task(&Metadata::default(), &format!("verify-{commit:.7}"), &spec)?;
    print_notice(format_args!("Verifying commit {commit:.10} as task/{name}."));
    let task = follow_with_check(client, &name, || cancel_if_blocked(client, &name))?;
    let exit_code = print_task_result(client, &task)?;
    let has_verdict =
        task.status.phase == Phase::Succeeded || matches!(task.status.reason, Reason::ChecksFailed | Reason::AppFailed);
    Ok(if has_verdict { exit_code } else { ERROR_EXIT_CODE.into() })
}

/// Resolves both names now, so that a branch that moves while the Task is queued does not change what is verified.
fn resolve_commits(client: &Client, checkout: &Checkout, repo: &RepoSpec, arguments: &VerifyArgs) -> Result<Commits> {
    let environment = Environment::default();
    let pull_request = ProjectItemUrl::parse_pull_request(&arguments.revision)
        .map(|url| checkout.fetch_pull_request(&client.home, &url, &environment))
        .transpose()?;
    let commit = match &pull_request {
        Some(pull_request) => pull_request.head_commit.clone(),
        None => checkout.resolve_revision(&arguments.revision)?,
    };
    let (base_name, base_commit) = match (&arguments.base, pull_request) {
        (Some(name), _) => (name.clone(), checkout.resolve_revision(name)?),
        (None, Some(pull_request)) => (pull_request.base_branch, pull_request.base_commit),
        (None, None) => {
            let name = repo.base_branch.clone().or_else(|| checkout.find_default_branch().ok());
            let name = name.context("the repository has no default branch; pass --base")?;
            let tip = if repo.fetch {
                checkout.fetch(&client.home, &name, &environment)?
            } else {
                checkout.resolve_commit(&name)?
            };
            (name, tip)
        }
    };
    ensure!(
        !checkout.is_ancestor(&commit, &base_commit)?,
        "{} has no commit that {base_name} lacks; pass --base with an earlier commit",
        arguments.revision
    );
    Ok(Commits { commit, base_name, base_commit })
}

/// In CI nobody could fix the cause, so the command fails instead of waiting.
fn cancel_if_blocked(client: &Client, name: &str) -> Result<()> {
    let task = client.get_task(name)?;
    if task.status.needs_user() && !task.status.phase.has_ended() {
        client.send_request(&task, Action::Cancel)?;
        bail!("{}: {}", task.status.reason, task.status.message);
    }
    Ok(())
}
