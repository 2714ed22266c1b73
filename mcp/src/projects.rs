//! The tools that inspect, plan, run and await on any project. A Task's agent has none of them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use execbro_bridge::Bridge;
use execbro_bridge::tools::{self, ToolResponse, schema};
use execbro_operations::{Operations, Parameters, Response, Workspace, build_sitemap, inspect_workspace};
use execbro_resources::{Operation, OperationType, Platform};
use parking_lot::Mutex;
use rmcp::model::{CallToolResult, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Server;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ProjectPathArgs {
    /// An absolute path.
    workspace_path: PathBuf,
    /// From workspace_inspect, if there are several.
    #[serde(alias = "project")]
    project_id: Option<String>,
}

impl ProjectPathArgs {
    fn open_workspace(&self, depth: Option<u8>) -> Result<Workspace> {
        Workspace::open(require_absolute_path(&self.workspace_path)?, depth)
    }
}

/// The server's working directory is arbitrary, so `path` must be absolute.
fn require_absolute_path(path: &PathBuf) -> Result<&PathBuf> {
    ensure!(path.is_absolute() || path.starts_with("~"), "workspacePath must be an absolute path");
    Ok(path)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct InspectArgs {
    workspace_path: PathBuf,
    max_depth: Option<u8>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct DevServerArgs {
    #[serde(flatten)]
    project: ProjectPathArgs,
    /// On loopback. Default: that of the project's start or launch run.
    #[serde(alias = "expoDevServerUrl")]
    dev_server_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct RunningAppArgs {
    #[serde(flatten)]
    served: DevServerArgs,
    platform: Option<Platform>,
}

#[derive(Deserialize, JsonSchema)]
struct PlanArgs {
    #[serde(flatten)]
    project: ProjectPathArgs,
    operation: OperationType,
    #[serde(flatten)]
    flat: Parameters,
    #[schemars(skip)]
    parameters: Option<Parameters>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ApplyArgs {
    workspace_path: PathBuf,
    plan_id: String,
    /// The user agrees to the plan's command.
    #[serde(default)]
    approved: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RunArgs {
    workspace_path: PathBuf,
    run_id: String,
}

impl RunArgs {
    fn find_operation(&self, operations: &Operations) -> Result<Operation> {
        operations.find_operation(Some(require_absolute_path(&self.workspace_path)?), &self.run_id)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AwaitArgs {
    #[serde(flatten)]
    run: RunArgs,
    /// completion (the default), exit, or a milestone.
    until: Option<String>,
    /// From 1000 to 3600000; default 300000.
    timeout_ms: Option<u64>,
}

struct ToolRegistrar<'a>(&'a mut Server, &'a Operations);

impl ToolRegistrar<'_> {
    fn register_tool<Input: DeserializeOwned + JsonSchema + 'static>(
        &mut self,
        (name, description): (&'static str, &'static str),
        handler: fn(&Operations, Input) -> Result<Response>,
    ) {
        let operations = self.1.clone();
        self.0.register_raw_tool(Tool::new(name, description, schema::generate_schema::<Input>()), move |arguments| {
            let response = execbro_bridge::tools::parse_input(arguments).and_then(|input| handler(&operations, input));
            match response.unwrap_or_else(|error| Response::from_error(&error)) {
                Response { document, is_error: true, .. } => CallToolResult::structured_error(document),
                Response { document, .. } => CallToolResult::structured(document),
            }
        });
    }
}

pub fn register_tools(server: &mut Server, operations: &Operations) {
    let mut registrar = ToolRegistrar(server, operations);
    registrar.register_tool(
        ("workspace_inspect", "Find the Expo, React Native, Flutter and Xcode projects in a folder. Read-only."),
        |_, input: InspectArgs| {
            Ok(inspect_workspace(&Workspace::open(require_absolute_path(&input.workspace_path)?, input.max_depth)?))
        },
    );
    registrar.register_tool(
        (
            "capabilities_list",
            "A project's toolchains, logins, dev server and devices, each with its remedy. Read-only.",
        ),
        |operations, DevServerArgs { project: project_args, dev_server_url }| {
            operations.check_readiness(
                &project_args.open_workspace(None)?,
                project_args.project_id.as_deref(),
                dev_server_url.as_deref(),
            )
        },
    );
    registrar.register_tool(
        (
            "operation_plan",
            "Plan a start, build, test, launch or logs run: its command, and the milestone that means done.",
        ),
        |operations, PlanArgs { project: project_args, operation, flat: top_level_parameters, parameters }| {
            operations.create_plan(
                &project_args.open_workspace(None)?,
                project_args.project_id.as_deref(),
                operation,
                parameters.unwrap_or(top_level_parameters),
            )
        },
    );
    registrar.register_tool(
        ("operation_apply", "Run a plan, unless the source has changed since. The run outlives this connection."),
        |operations, input: ApplyArgs| {
            operations.apply_plan(Some(require_absolute_path(&input.workspace_path)?), &input.plan_id, input.approved)
        },
    );
    registrar.register_tool(
        (
            "operation_await",
            "Wait for a run's milestone, fatal diagnostic or exit. Only the outcome `completed` is success.",
        ),
        |operations, AwaitArgs { run, until: target, timeout_ms }| {
            let timeout = timeout_ms.unwrap_or(300_000);
            ensure!((1000..=3_600_000).contains(&timeout), "timeoutMs is from 1000 to 3600000");
            let target = target.as_deref().unwrap_or("completion");
            operations.await_run(&run.find_operation(operations)?, target, Duration::from_millis(timeout))
        },
    );
    registrar.register_tool(
        ("operation_status", "A run's state, milestones, diagnostics and output."),
        |operations, run: RunArgs| Ok(operations.build_run_response(&run.find_operation(operations)?)),
    );
    registrar.register_tool(
        ("operation_cancel", "End a run, with every process that it started."),
        |operations, run: RunArgs| operations.cancel_run(&run.find_operation(operations)?),
    );
    registrar.register_tool(
        ("evidence_get", "A run with its plan, and whether it is fresh for today's source."),
        |operations, run: RunArgs| operations.get_evidence(&run.find_operation(operations)?),
    );
    registrar.register_tool(
        ("expo_router_sitemap", "The routes of an Expo Router app."),
        |_, project_args: ProjectPathArgs| {
            build_sitemap(&project_args.open_workspace(None)?, project_args.project_id.as_deref())
        },
    );
    register_app_tools(server, operations);
}

fn register_app_tools(server: &mut Server, operations: &Operations) {
    // One for each Metro, so that no tool sees another project's app.
    let bridges = Arc::new(Mutex::new(HashMap::<(PathBuf, u16), Arc<Bridge>>::new()));
    for tool in tools::list_project_tools() {
        let mut input = schema::generate_schema::<RunningAppArgs>();
        let tool_schema = tool.input_schema();
        tool_schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, field)| input["properties"][name] = field.clone());
        let operations = operations.clone();
        let bridges = bridges.clone();
        server.register_tool(Tool::new(tool.name, tool.description, input), move |mut arguments| {
            let RunningAppArgs { served: DevServerArgs { project: project_args, dev_server_url }, platform } =
                execbro_bridge::tools::parse_input(arguments.clone())?;
            let workspace = project_args.open_workspace(None)?;
            let port = operations.find_dev_server_port(
                &workspace,
                project_args.project_id.as_deref(),
                dev_server_url.as_deref(),
            )?;
            let create_bridge = || Arc::new(Bridge::standalone(operations.client.home.clone(), Default::default()));
            let bridge = bridges.lock().entry((workspace.root, port)).or_insert_with(create_bridge).clone();
            let is_web = platform == Some(Platform::Web);
            // An open browser keeps its page; a device may have connected since the last call.
            if !is_web || bridge.call_tool("ensure_connection", json!({"device": "web", "port": port})).is_error {
                let connect_reply = bridge.call_tool("connect_metro", json!({"port": port, "web": is_web}));
                if connect_reply.is_error && (platform.is_some() || bridge.call_tool("get_apps", json!({})).is_error) {
                    return Ok(ToolResponse {
                        text: connect_reply.text.replace("connect_metro with web: true", "platform: web"),
                        ..connect_reply
                    });
                }
            }
            arguments
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|name, _| tool_schema["properties"].get(name).is_some()));
            if let Some(platform) = platform.filter(|_| arguments["device"].is_null()) {
                arguments["device"] = json!(platform);
            }
            Ok(bridge.call_tool(tool.name, arguments))
        });
    }
}
