//! `execbro replay`: runs flows on an app that the user is running.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use execbro_bridge::tools::strip_app_data_tags;
use execbro_bridge::{
    Bridge, DiscoveredFlow, Flow, FlowOptions, FlowOutcome, StepStatus, TagFilter, discover_tagged_flows, secret_names,
};
use execbro_client::Client;
use execbro_disk::Home;
use execbro_drivers::shell::Environment;
use execbro_resources::{Platform, slugify_name};
use serde_json::json;

use crate::output::{print, print_notice};

#[derive(Args)]
pub struct ReplayArgs {
    /// A Maestro YAML file, a JSON file from reports/TASK/flows/, or a directory of either
    path: PathBuf,
    /// The port of the app's Metro
    #[arg(long, default_value_t = 8081)]
    port: u16,
    /// Play it in a headless browser
    #[arg(long)]
    web: bool,
    /// Part of the device's name, if several are connected
    #[arg(long, conflicts_with = "web")]
    device: Option<String>,
    /// A file with the flows' variables and the sign-in's secrets
    #[arg(long)]
    env_file: Option<PathBuf>,
    /// A variable for the flows
    #[arg(short, long = "env", value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// Of a directory, only the flows with one of these tags
    #[arg(long, value_delimiter = ',', value_name = "TAGS")]
    include_tags: Vec<String>,
    /// Of a directory, only the flows with none of these tags
    #[arg(long, value_delimiter = ',', value_name = "TAGS")]
    exclude_tags: Vec<String>,
    /// Where takeScreenshot writes, in a directory for each flow
    #[arg(long, default_value = "screenshots", value_name = "DIRECTORY")]
    output: PathBuf,
    /// Run nothing; say which flows are valid and supported on ios, android or web
    #[arg(long, value_name = "PLATFORM", value_parser = parse_platform)]
    check: Option<Platform>,
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

fn parse_platform(text: &str) -> Result<Platform, &'static str> {
    serde_json::from_value(text.to_lowercase().into()).map_err(|_| "expected ios, android or web")
}

pub fn replay_flows(home: Home, arguments: &ReplayArgs) -> Result<()> {
    let entries = find_flows(arguments)?;
    let flow_count = entries.len();
    let flows = Vec::from_iter(entries.iter().filter_map(|entry| entry.flow.as_ref().ok()));
    let mut replay = None;
    if arguments.check.is_none() && !flows.is_empty() {
        replay = Some(Replay::connect(home, arguments, &flows)?);
    }
    let mut passed_count = 0;
    for DiscoveredFlow { flow, .. } in entries {
        let report = flow.and_then(|flow| match &replay {
            Some(replay) => replay.run_flow(arguments, &flow),
            None => check_flow(&flow, arguments.check.context("no platform to check")?),
        });
        match report {
            Ok(report) => {
                passed_count += 1;
                print(report)?;
            }
            Err(error) if !arguments.path.is_dir() => return Err(error),
            Err(error) => print(format!("{error:#}"))?,
        }
    }
    let summary =
        format!("{passed_count} of {flow_count} flows {}", if replay.is_some() { "passed" } else { "can run" });
    ensure!(passed_count == flow_count, summary);
    if arguments.path.is_dir() {
        print(summary + ".")?;
    }
    Ok(())
}

fn find_flows(ReplayArgs { path, include_tags, exclude_tags, .. }: &ReplayArgs) -> Result<Vec<DiscoveredFlow>> {
    ensure!(path.exists(), "there is no file or directory {}", path.display());
    let tags = TagFilter { included: include_tags.clone(), excluded: exclude_tags.clone() };
    let mut flows = discover_tagged_flows(path, None, &tags)?;
    let mut stored_files = execbro_drivers::tree::list_children(path);
    stored_files.retain(|file| include_tags.is_empty() && is_stored_flow(file));
    stored_files.sort();
    // A report has each flow in both forms.
    flows.retain(|entry| !stored_files.contains(&entry.file.with_extension("json")));
    flows.extend(stored_files.into_iter().map(|file| DiscoveredFlow { flow: Flow::read(&file), file }));
    ensure!(!flows.is_empty(), "{} has no flows, or none with the selected tags", path.display());
    Ok(flows)
}

/// A workspace may also have JSON files with its scripts' data.
fn is_stored_flow(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "json")
        && std::fs::read_to_string(file).is_ok_and(|text| text.contains("\"steps\""))
}

fn check_flow(flow: &Flow, platform: Platform) -> Result<String> {
    let unsupported = flow.list_unsupported(platform);
    ensure!(unsupported.is_empty(), describe_not_run(flow, &unsupported));
    Ok(format!("The flow {} can run on {platform}.", flow.name))
}

fn describe_not_run(flow: &Flow, unsupported: &[String]) -> String {
    format!("The flow {} is not run, because execbro does not support:\n  {}", flow.name, unsupported.join("\n  "))
}

struct Replay {
    bridge: Bridge,
    variables: BTreeMap<String, String>,
}

impl Replay {
    fn connect(home: Home, arguments: &ReplayArgs, flows: &[&Flow]) -> Result<Self> {
        let environment = Environment::load(arguments.env_file.as_deref(), &[])?;
        // A flow file that is still in its Task's report also finds the passwords that were removed from it.
        let path = arguments.path.canonicalize()?;
        let report_name =
            path.ancestors().nth(if path.is_dir() { 1 } else { 2 }).and_then(|path| path.file_name()?.to_str());
        let task = report_name.and_then(|name| Client::new(home.clone()).get_task(name).ok());
        let mut variables =
            BTreeMap::from_iter(task.map_or_default(|task| execbro_jobs::open_secret_store(&home, &task).get_values()));
        let inherited = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let inherited = inherited.filter(|(name, _)| name.starts_with("MAESTRO_"));
        variables.extend(
            inherited
                .chain(environment.variables.clone())
                .map(|(name, value)| (name, value.to_string_lossy().into_owned())),
        );
        variables.extend(arguments.env.iter().cloned());
        let mut secrets = BTreeMap::new();
        for flow in flows {
            let sign_in_names = secret_names(&flow.sign_in).map(|name| ("sign-in", name));
            for (user, name) in sign_in_names.chain(flow.list_secret_names().into_iter().map(|name| ("flow", name))) {
                let Some(value) = variables.get(name).cloned().or_else(|| std::env::var(name).ok()) else {
                    bail!("the {user} types {name}; set it, or give --env-file");
                };
                secrets.insert(name.to_owned(), value);
            }
        }
        let bridge = Bridge::standalone(home, secrets);
        let response = bridge.call_tool("connect_metro", json!({"port": arguments.port, "web": arguments.web}));
        ensure!(!response.is_error, strip_app_data_tags(&response.text));
        print_notice(strip_app_data_tags(&response.text));
        Ok(Self { bridge, variables })
    }

    /// Returns the report of a flow that passed.
    fn run_flow(&self, arguments: &ReplayArgs, flow: &Flow) -> Result<String> {
        let screenshot_directory = arguments.output.join(slugify_name(&flow.name, 80));
        let options = FlowOptions { variables: self.variables.clone(), ..FlowOptions::new(screenshot_directory) };
        let replay_result = self.bridge.replay_flow(arguments.device.clone(), flow, &options);
        let (device_name, result) = replay_result.with_context(|| format!("The flow {} did not start", flow.name))?;
        if let FlowOutcome::NotRun { unsupported } = &result.outcome {
            bail!(describe_not_run(flow, unsupported));
        }
        for step in &result.steps {
            match step.status {
                StepStatus::Skipped => print_notice(format!("Skipped step {}, {}", step.number, step.description)),
                StepStatus::Warned => {
                    print_notice(format!("Ignored the failure of step {}, {}", step.number, step.description))
                }
                StepStatus::Passed | StepStatus::Failed => {}
            }
        }
        result.screenshots.iter().for_each(|file| print_notice(format!("Saved {}", file.display())));
        result.to_result().map(|()| format!("The flow {} passes on {device_name}.", flow.name))
    }
}
