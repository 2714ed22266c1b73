//! The real pipeline, on a scratch copy of the example app.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use execbro_client::Client;
use execbro_disk::{Home, read_json};
use execbro_drivers::git::Git;
use execbro_drivers::packages::resolve_pinned_node;
use execbro_drivers::shell::Environment;
use execbro_drivers::{compute_fingerprint, tree, web};
use execbro_resources::{
    AgentSpec, AgentType, DeviceSelector, DeviceSlotSpec, FlowComparison, PROOF_DETAILS_FILE, Platform, ProofDetails,
    RepoSpec, TaskSpec, Verify,
};
use rust_embed::Embed;

use super::follow::{follow_task, print_task_result};
use crate::output::{print, print_notice};

const PROMPT: &str = "Show the total of all orders above the list\n\nCheck it in the running app.";
const EXAMPLE_APP_ID: &str = "dev.execbro.cornershop";
const AGENT_SCRIPT: &str = include_str!("../../bundled/demo-agent.sh");

#[derive(Embed)]
#[folder = "bundled/app"]
#[exclude = "node_modules/*"]
#[exclude = ".expo/*"]
struct ExampleApp;

pub fn run_demo(client: &Client, agent: AgentType) -> Result<ExitCode> {
    let environment = Environment::default();
    ensure!(agent != AgentType::Acp, "the demo takes no agent command; name an agent, such as `--agent qwen`");
    check_node(&environment)?;
    web::find_browser(execbro_jobs::read_config(&client.home)?.browser_path.as_deref())?;
    execbro_jobs::get_agent_cli(agent).map_or(Ok(()), |cli| cli.driver().check_available(true, &environment))?;

    let path = create_example_checkout(&client.home, EXAMPLE_APP_ID)?;
    print_notice(format_args!("The example app is in {}", path.display()));
    let repo = client.ensure_repo(&RepoSpec {
        path: path.clone(),
        checks: vec!["npm run typecheck".into()],
        ..RepoSpec::default()
    })?;
    client.ensure_device()?;
    let is_browser = |slot: &DeviceSlotSpec| slot.platform == Platform::Web && slot.enabled;
    let has_browser = client.store.list_typed::<DeviceSlotSpec>()?.iter().any(|slot| is_browser(&slot.spec));
    ensure!(
        has_browser,
        "the demo needs an enabled DeviceSlot with `platform: web`; `execbro get deviceslots` shows yours"
    );
    let command = (agent == AgentType::Command).then(|| ["sh", "-c", AGENT_SCRIPT].map(String::from).to_vec());
    let spec = TaskSpec {
        repo,
        prompt: Some(PROMPT.into()),
        devices: vec![DeviceSelector { platform: Platform::Web, device_id: None }],
        verify: Some(Verify::Required),
        agent: Some(AgentSpec { r#type: Some(agent), command, ..AgentSpec::default() }),
        ..TaskSpec::default()
    };
    let task = follow_task(client, &client.submit_task(&Default::default(), "demo", &spec)?)?;
    if let (Some(base), Some(commit)) = (&task.status.base_commit, &task.status.commit) {
        print(format_args!(
            "\n{}",
            Git::new(&path, &environment).run(["diff", "--no-color", "--no-ext-diff", base, commit])?
        ))?;
    }
    let exit_code = print_task_result(client, &task)?;
    print_flow_comparisons(&client.home.report(task.name())).map(|()| exit_code)
}

/// Prints the verdict and the images of each flow of the proof in `report_directory`.
fn print_flow_comparisons(report_directory: &Path) -> Result<()> {
    let details: ProofDetails = read_json(&report_directory.join(PROOF_DETAILS_FILE))?.unwrap_or_default();
    for FlowComparison { name, verdict, explanation, images, .. } in details.flows {
        print(format_args!("\nFlow {name}: {}. {explanation}", verdict.describe()))?;
        for (label, image) in [("Before:", images.before), ("After:", images.after), ("Difference:", images.difference)]
        {
            image
                .iter()
                .try_for_each(|image| print(format_args!("{label:<12}{}", report_directory.join(image).display())))?;
        }
    }
    Ok(())
}

pub(super) fn check_node(environment: &Environment) -> Result<()> {
    let (node, _) = resolve_pinned_node(Path::new("/"), Path::new(""), environment)?;
    ensure!(node.major >= 26, "the example app needs Node.js 26 or newer, not {node}; get it from https://nodejs.org");
    ensure!(
        environment.find_program("npm").is_some(),
        "npm is not on PATH; it comes with Node.js, from https://nodejs.org"
    );
    Ok(())
}

/// A git checkout of the example app, with `app_id` as its bundle id and package name. It is named after its content,
/// so that later demos reuse it and find the caches warm.
pub(super) fn create_example_checkout(home: &Home, app_id: &str) -> Result<PathBuf> {
    let mut files: Vec<_> = ExampleApp::iter().filter_map(|name| Some((ExampleApp::get(&name)?.data, name))).collect();
    for (content, _) in files.iter_mut().filter(|(_, name)| name == "app.json") {
        *content = String::from_utf8_lossy(content).replace(EXAMPLE_APP_ID, app_id).into_bytes().into();
    }
    let path =
        home.demos().join(format!("corner-shop-{:.6}", compute_fingerprint(files.iter().map(|(content, _)| content))));
    if !path.exists() {
        let staging_directory = path.with_added_extension(std::process::id().to_string());
        tree::remove(&staging_directory)?;
        for (content, name) in &files {
            let file = staging_directory.join(&**name);
            fs_err::create_dir_all(file.parent().context("a file needs a folder")?)?;
            fs_err::write(file, content)?;
        }
        let git = Git::new(&staging_directory, &Environment::default());
        git.run(["init", "--quiet", "--initial-branch=main"])?;
        git.run(["add", "--all"])?;
        git.with_identity().run([
            "commit",
            "--quiet",
            "--no-verify",
            "--no-gpg-sign",
            "--message",
            "Add the corner shop",
        ])?;
        fs_err::rename(staging_directory, &path)?;
    }
    Ok(path)
}
