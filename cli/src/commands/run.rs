use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use execbro_client::{Client, read_manifests};
use execbro_controller::SourceFile;
use execbro_drivers::git::{Checkout, Git, UnversionedDirectory};
use execbro_drivers::shell::Environment;
use execbro_resources::files::{Format, parse_markdown_spec};
use execbro_resources::{AgentType, Metadata, RepoSpec, Spec, TaskSpec};

use super::controller::ensure_running;
use super::follow::{follow_task, print_task_result};
use crate::arguments::RunArgs;
use crate::output::{print, print_notice};

pub fn run_tasks(client: &Client, arguments: RunArgs) -> Result<ExitCode> {
    let detach = arguments.detach;
    let path = Path::new(&arguments.prompt);
    let names = if matches!(Format::from_path(path), Some(Format::Yaml | Format::Json)) && path.is_file() {
        let RunArgs { repo, name, model, verify, command, agent, session, review, delivery, .. } = &arguments;
        let has_options = [
            repo.is_some(),
            name.is_some(),
            model.is_some(),
            verify.is_some(),
            agent.is_some(),
            session.is_some(),
            delivery.is_some(),
        ]
        .contains(&true)
            || !command.is_empty()
            || !review.is_empty();
        ensure!(!has_options, "{} says everything about its tasks, so it takes no option but --detach", path.display());
        apply_file(client, path)?
    } else {
        vec![submit_prompt(client, arguments)?]
    };
    client.ensure_device()?;
    ensure_running(client)?;
    let mut exit_code = ExitCode::SUCCESS;
    for name in names {
        if detach {
            print(format_args!("task.execbro.dev/{name} created"))?;
        } else if print_task_result(client, &follow_task(client, &name)?)? != ExitCode::SUCCESS {
            exit_code = ExitCode::FAILURE;
        }
    }
    Ok(exit_code)
}

fn apply_file(client: &Client, path: &Path) -> Result<Vec<String>> {
    let manifests = read_manifests(path)?;
    let tasks = manifests.iter().filter(|manifest| manifest.key.kind == TaskSpec::KIND);
    let names: Vec<String> = tasks.map(|manifest| manifest.key.name.clone()).collect();
    ensure!(!names.is_empty(), "{} holds no Task", path.display());
    client.apply(&manifests, false).into_iter().collect::<Result<Vec<_>>>()?;
    Ok(names)
}

fn submit_prompt(client: &Client, arguments: RunArgs) -> Result<String> {
    const INFERRED_REPO_PLACEHOLDER: &str = "to-be-inferred";
    let ticket = execbro_drivers::tracker::TicketUrl::parse(&arguments.prompt);
    ensure!(
        ticket.is_none() || arguments.name.is_none(),
        "--name does not apply to a ticket, whose Task is named after it"
    );
    let path = Path::new(&arguments.prompt);
    let is_file = path.exists() && !path.is_dir();
    let looks_like_file = Format::from_path(path).is_some() && !arguments.prompt.contains(char::is_whitespace);
    ensure!(is_file || !looks_like_file, "the file {} does not exist", path.display());
    let mut metadata = Metadata::default();
    let (mut spec, hint) = if is_file {
        let file = SourceFile::new(path);
        let (mut spec, front_matter_metadata) =
            parse_markdown_spec(&file.read_text()?).map_err(|error| file.to_diagnostic(error))?;
        metadata = front_matter_metadata;
        if spec.repo.is_empty() {
            spec.repo = INFERRED_REPO_PLACEHOLDER.into();
        }
        spec.resolve(&file).map_err(anyhow::Error::msg)?;
        (spec, path.file_stem().unwrap_or_default().to_string_lossy().into_owned())
    } else {
        let spec = TaskSpec {
            repo: INFERRED_REPO_PLACEHOLDER.into(),
            prompt: Some(arguments.prompt.clone()),
            ..TaskSpec::default()
        };
        let title = spec.title();
        (spec, title)
    };
    spec.verify = arguments.verify.or(spec.verify);
    spec.delivery = arguments.delivery.or(spec.delivery);
    spec.review.extend(arguments.review);
    let mut agent = spec.agent();
    agent.model = arguments.model.or(agent.model);
    agent.session = arguments.session.or(agent.session);
    agent.r#type = arguments.agent.or(agent.r#type);
    if !arguments.command.is_empty() {
        agent.r#type = arguments.agent.or(Some(AgentType::Command));
        agent.command = Some(arguments.command);
    }
    spec.agent = Some(agent).filter(|agent| *agent != Default::default());
    spec.validate().map_err(anyhow::Error::msg)?;

    if let Some(directory) = arguments.repo.as_ref().filter(|path| UnversionedDirectory::is_unversioned(path)) {
        let directory = UnversionedDirectory::new(directory, &client.home)?;
        directory.validate_path(&client.home)?;
        print_notice(format_args!("{} has no git, so the task edits it in place.", directory.path.display()));
        spec.repo = client.ensure_repo(&RepoSpec { path: directory.path, ..RepoSpec::default() })?;
    } else if spec.repo == INFERRED_REPO_PLACEHOLDER || arguments.repo.is_some() {
        let file_checkout = std::path::absolute(path)?
            .parent()
            .filter(|_| is_file)
            .and_then(|directory| Checkout::open(directory).ok());
        let checkout = match (&arguments.repo, file_checkout) {
            (None, Some(checkout)) => checkout,
            (repo_argument, _) => Checkout::open(&repo_argument.clone().map_or_else(std::env::current_dir, Ok)?)?,
        };
        let branch = checkout.get_current_branch()?;
        if client.is_fleet_client() {
            spec.repo = super::fleet::find_fleet_repo(client, &checkout)?;
            print_notice(format_args!(
                "The task starts from the remote of repo/{}, not from this checkout.",
                spec.repo
            ));
        } else if !Git::new(checkout.root(), &Environment::default())
            .run(["status", "--porcelain", "--untracked-files=no"])?
            .is_empty()
        {
            print_notice(format_args!(
                "Your uncommitted changes are left out: the task starts from the last commit of {branch}."
            ));
        }
        if !client.is_fleet_client() {
            spec.repo = client.ensure_repo(&RepoSpec { path: checkout.root().to_owned(), ..RepoSpec::default() })?;
        }
    }
    // The user is at the terminal, so report a missing requirement now instead of queueing a blocked Task.
    let repo = client
        .require_object(&execbro_resources::Key::of::<RepoSpec>(&spec.repo))?
        .into_typed::<RepoSpec, serde_json::Value>()?;
    if !client.is_fleet_client() && !client.is_controller_running() {
        execbro_jobs::check_agent(&spec.with_defaults(&repo.spec))?;
    }
    if let Some(ticket) = &ticket {
        return super::ticket::submit_ticket(
            client,
            (arguments.prompt.trim(), ticket),
            TaskSpec { prompt: None, ..spec },
        );
    }
    client.submit_task(&Metadata { name: arguments.name.unwrap_or_default(), ..metadata }, &hint, &spec)
}
