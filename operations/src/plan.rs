//! A plan: what would be run, bound to the source and the toolchain as they are now.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use execbro_disk::{Durability, read_json, write_json};
use execbro_drivers::projects::compute_source_fingerprint;
use execbro_drivers::tree;
use execbro_resources::{CommandLine, OperationSpec, OperationType, PlannedCommand, Platform};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Operations;
use crate::command_planner::{CommandPlan, CommandPlanner, ResolvedInputs};
use crate::inspect::{MAX_DEPTH, Workspace, build_project_document};
use crate::response::{Availability, CodedError, Response, Status};
use crate::toolchain::Toolchain;

const PLAN_RETENTION: Duration = Duration::from_hours(7 * 24);
/// The controller may run as a service, without the caller's variables.
const FORWARDED_VARIABLES: [&str; 4] = ["ANDROID_HOME", "ANDROID_SDK_ROOT", "DEVELOPER_DIR", "JAVA_HOME"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LogSource {
    JsConsole,
    NativeIos,
    NativeAndroid,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    pub platform: Option<Platform>,
    /// Xcode's scheme, or Flutter's flavor.
    pub scheme: Option<String>,
    /// Such as Release; Android's variant.
    pub configuration: Option<String>,
    pub destination: Option<String>,
    /// A UDID, AVD, adb serial, device name or DeviceSlot.
    pub device_id: Option<String>,
    pub port: Option<u16>,
    /// For logs.
    pub source: Option<LogSource>,
}

/// The request from which the plan can be rebuilt.
#[derive(Serialize, Deserialize)]
pub(crate) struct PlanRequest {
    pub root: PathBuf,
    project: String,
    pub operation: OperationType,
    parameters: Parameters,
}

pub(crate) struct OperationPlan {
    pub id: String,
    pub response: Response,
    /// The spec, or the reason that the plan cannot run.
    pub spec: Result<OperationSpec, String>,
}

impl Operations {
    pub fn create_plan(
        &self,
        workspace: &Workspace,
        project: Option<&str>,
        operation: OperationType,
        parameters: Parameters,
    ) -> Result<Response> {
        let plan_request = PlanRequest {
            root: workspace.root.clone(),
            project: workspace.select_project(project)?.id(),
            operation,
            parameters,
        };
        let plan = self.build_plan(workspace, &plan_request)?;
        let directory = self.client.home.plans();
        let is_expired = |file: &&PathBuf| tree::get_age(file).is_some_and(|age| age > PLAN_RETENTION);
        tree::list_children(&directory).iter().filter(is_expired).try_for_each(|file| tree::remove(file))?;
        write_json(&directory.join(&plan.id), &plan_request, Durability::Unsynced).map(|()| plan.response)
    }

    pub(crate) fn load_plan_request(&self, plan_id: &str) -> Result<PlanRequest> {
        let is_id = plan_id.strip_prefix("plan_").is_some_and(|digits| hex::decode(digits).is_ok());
        let plan_request = is_id.then(|| read_json(&self.client.home.plans().join(plan_id)).ok()).flatten().flatten();
        Ok(plan_request
            .ok_or_else(|| CodedError("PLAN_NOT_FOUND", format!("there is no plan {plan_id:?}; plan first")))?)
    }

    pub(crate) fn rebuild_plan(&self, plan_request: &PlanRequest) -> Result<OperationPlan> {
        self.build_plan(&Workspace::open(&plan_request.root, Some(MAX_DEPTH))?, plan_request)
    }

    fn build_plan(&self, workspace: &Workspace, plan_request: &PlanRequest) -> Result<OperationPlan> {
        let project = workspace.select_project(Some(&plan_request.project))?;
        let operation = plan_request.operation;
        let provided = &plan_request.parameters;
        for argument in [&provided.scheme, &provided.configuration, &provided.destination, &provided.device_id]
            .into_iter()
            .flatten()
        {
            let is_valid =
                !argument.is_empty() && !argument.starts_with(['-', '<', '{']) && !argument.contains(char::is_control);
            ensure!(is_valid, CodedError("INVALID_INPUT", format!("{argument:?} is not a name")));
        }
        ensure!(provided.port != Some(0), CodedError("INVALID_INPUT", "a port is from 1 to 65535".into()));
        let toolchain = Toolchain::from_project(workspace, project);
        let inputs = RefCell::new(ResolvedInputs { parameters: provided.clone(), ..ResolvedInputs::default() });
        let planner = CommandPlanner { operations: self, project, toolchain: &toolchain, inputs };
        let CommandPlan { tools, args, mut env, output_format, port } = planner.plan_command(operation)?;
        let ResolvedInputs { parameters, device, missing_inputs: missing } = planner.inputs.into_inner();

        let generated = ["ios", "android"].map(|name| project.root.join(name)).into_iter();
        let is_generated = |directory: &PathBuf| project.mode != "bare" && !workspace.root.join(directory).exists();
        let excluded_directories =
            Vec::from_iter(generated.filter(|directory| project.framework.uses_metro() && is_generated(directory)));
        let (source, tools) = std::thread::scope(|scope| {
            let tools = scope.spawn(|| toolchain.probe_tools(&tools));
            (
                compute_source_fingerprint(&workspace.root, &project.root, &excluded_directories),
                tools.join().unwrap_or_default(),
            )
        });
        env.extend(
            FORWARDED_VARIABLES.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))),
        );
        let executable = tools[0].path.clone().unwrap_or_else(|| tools[0].name.into());
        let command = CommandLine { executable, args, cwd: toolchain.directory.clone(), env };
        let preview = shell_words::join([tools[0].name].into_iter().chain(command.args.iter().map(String::as_str)));

        let missing_tool = tools.iter().find(|tool| tool.availability == Availability::Unavailable);
        let missing_inputs_text =
            Vec::from_iter(missing.iter().map(|(input, hint)| format!("{input} ({hint})"))).join("; ");
        let (status, availability, blocked_reason) = match missing_tool {
            _ if !missing.is_empty() => {
                (Status::NeedsInput, Availability::NeedsInput, Some(format!("give {missing_inputs_text}")))
            }
            Some(tool) => (Status::Unverified, Availability::Unavailable, tool.reason.clone()),
            None => (Status::Verified, Availability::Available, None),
        };
        let is_mutating = operation != OperationType::Logs;
        let criteria = output_format.completion_criteria();
        // Reading a device's log needs no exclusive access.
        let slot = device.as_ref().and_then(|device| device.slot.clone()).filter(|_| is_mutating);
        let mut signals_document = json!({"schemaVersion": "rundocket.signals.v1"});
        json!(criteria)
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(field, value)| signals_document[field] = value.clone());
        let mut body = json!({
            "planId": "",
            "workspace": workspace.to_document(),
            "project": build_project_document(project),
            "operation": operation,
            "parameters": remove_null_fields(json!(parameters)),
            "risk": if is_mutating { "local_mutation" } else { "read_only" },
            "requiredInputs": Vec::from_iter(missing.keys()),
            "adapter": {"id": project.framework, "intent": preview, "command": command, "signals": signals_document},
            "claims": {"deviceSlot": slot, "port": port},
            "execution": {"availability": availability, "approvalRequired": is_mutating, "reason": blocked_reason},
            "sourceFingerprint": source,
            "toolchain": Vec::from_iter(tools.iter().map(|tool| json!({"name": tool.name, "path": tool.path, "version": tool.version}))),
            "diagnostics": [],
        });
        let id = compute_plan_id(&body);
        body["planId"] = id.clone().into();

        let completion = match (criteria.completion, criteria.completes_on_exit) {
            (None, _) => "none; it runs until it is cancelled".to_owned(),
            (_, true) => "exit 0".to_owned(),
            (Some(name), false) => format!("{name} (the process keeps running afterwards)"),
        };
        let next_step = blocked_reason.as_ref().map_or_else(
            || format!("To run it: execbro apply --plan {id}{}", if is_mutating { " --approve" } else { "" }),
            |blocked_reason| format!("It cannot run yet: {blocked_reason}"),
        );
        let milestones = criteria.expected_milestones.join(" -> ");
        let text = format!(
            "Plan: {id}\nCommand preview: {preview}\nCompletion: {completion}\nMilestones: {milestones}\n{next_step}"
        );
        let device = device.filter(|device| device.is_virtual).map(|device| device.id);
        let planned = PlannedCommand {
            plan_id: id.clone(),
            command,
            output_format,
            source: source.value,
            excluded_directories,
            device,
            slot,
            port,
        };
        let spec = OperationSpec {
            r#type: operation,
            platform: parameters.platform,
            worktree: workspace.root.clone(),
            app_dir: project.root.clone(),
            tool_dirs: std::env::split_paths(&toolchain.environment.build_search_path()).collect(),
            planned: Some(planned),
            ..OperationSpec::default()
        };
        Ok(OperationPlan {
            id,
            response: Response::new("plan.v2", status, body, text),
            spec: blocked_reason.map_or(Ok(spec), Err),
        })
    }
}

fn remove_null_fields(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

fn compute_plan_id(plan: &Value) -> String {
    let mut hashed_fields = plan.clone();
    // A script that prebuild rewrites changes this, and nothing else.
    hashed_fields["sourceFingerprint"]["byteCount"].take();
    hashed_fields.sort_all_objects();
    format!("plan_{}", hex::encode(&Sha256::digest(hashed_fields.to_string())[..16]))
}
