//! `execbro tool`: listing, describing and calling a Task's tools from a shell.

use anyhow::{Context, Result, ensure};
use clap::Args;
use execbro_bridge::tools::{self, Tool};
use execbro_client::Client;
use execbro_disk::Home;
use execbro_drivers::agents::TASK_VARIABLE;
use execbro_mcp::Caller;
use serde_json::Value;

use crate::output::{format_table, print};

const USAGE: &str = "Usage: execbro tool [--task TASK] NAME ['{\"parameter\": value}']";

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct ToolArguments {
    /// Such as get_screen_state. Without it, the tools are listed
    name: Option<String>,
    /// A JSON object
    #[arg(default_value = "{}")]
    arguments: String,
    /// The Task whose app is meant
    #[arg(long, env = TASK_VARIABLE)]
    task: Option<String>,
    /// List the tools, or the parameters of the named tool
    #[arg(short, long)]
    help: bool,
}

pub fn run_tool_command(home: Home, options: ToolArguments) -> Result<()> {
    let Some(name) = options.name else { return Ok(print(format_tool_list())?) };
    if options.help {
        return Ok(print(format_tool_help(tools::find_tool(&name, true)?))?);
    }
    let arguments = serde_json::from_str(&options.arguments).context("the arguments are not JSON")?;
    let task = options.task.with_context(|| format!("name the Task with --task, or set {TASK_VARIABLE}"))?;
    let caller = if std::env::var(TASK_VARIABLE).is_ok_and(|current_task| current_task == task) {
        Caller::Agent
    } else {
        Caller::User
    };
    let reply = execbro_mcp::call_task_tool(&Client::new(home), &task, caller, &name, arguments)?;
    ensure!(!reply.is_error, "{}", reply.text);
    Ok(print(reply.text)?)
}

fn format_tool_list() -> String {
    let rows = format_table(
        tools::list_available_tools(true).map(|tool| vec![tool.name.to_owned(), tool.description.to_owned()]),
    );
    format!(
        "For agents: call a tool on a Task's running app\n\n{USAGE}\n\n--task defaults to ${TASK_VARIABLE}. \
         `execbro tool NAME --help` lists a tool's parameters.\n\n{rows}"
    )
}

fn format_tool_help(tool: &Tool) -> String {
    let mut rows = Vec::new();
    collect_parameters(&Value::from(tool.input_schema()), "", &mut rows);
    let parameters = if rows.is_empty() { "It has no parameters.".to_owned() } else { format_table(rows) };
    format!("{}\n\n{}\n\n{parameters}", tool.description, USAGE.replace("NAME", tool.name))
}

/// Adds a row for each property of `schema`, and for those of its nested objects under `prefix`.
fn collect_parameters(schema: &Value, prefix: &str, rows: &mut Vec<Vec<String>>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let description = property["description"].as_str().unwrap_or_default().replace('\n', " ");
        let requirement = if is_required { "Required. " } else { "" };
        rows.push(vec![format!("{prefix}{name}"), format_type(property), format!("{requirement}{description}")]);
        collect_parameters(property, &format!("{prefix}{name}."), rows);
        collect_parameters(&property["items"], &format!("{prefix}{name}[]."), rows);
    }
    for variant in list_variants(schema) {
        collect_parameters(variant, prefix, rows);
    }
}

fn list_variants(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten()
}

fn format_type(schema: &Value) -> String {
    let constants = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")).map(Value::to_string);
    let variants = list_variants(schema).map(format_type).filter(|variant| variant != "null");
    let alternatives = Vec::from_iter(constants.chain(variants));
    if alternatives.is_empty() { schema["type"].as_str().unwrap_or("any").to_owned() } else { alternatives.join(" | ") }
}
