//! Builds Codex's commands.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context as _, Result};
use execbro_disk::Home;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::PROGRAM;
use super::settings::{find_plugins_with_server, format_override, list_servers, read_config};
use crate::agents::confinement::{SandboxResources, convert_to_glob};
use crate::agents::mcp_servers::is_node_server;
use crate::agents::{Confinement, Context, Invocation, MCP_SERVER, TASK_VARIABLE};
use crate::runs::Exit;
use crate::shell::Environment;

/// The built-in MCP server that provides ChatGPT's connectors.
const APPS_SERVER: &str = "codex_apps";
const PERMISSION_PROFILE: &str = "execbro";

/// A resumed run keeps no flag, so each run has them all.
fn build_headless_command(home: &Home, invocation: &Invocation) -> Result<Command> {
    let mut command = Command::new(PROGRAM);
    command.args(["exec", "--json", "--skip-git-repo-check", "-C"]).arg(&invocation.worktree);
    command.args(format_override("approval_policy", &json!("never")));
    command.args(format_override("allow_login_shell", &json!(false)));
    command.args(format_override("developer_instructions", &json!(invocation.system_prompt)));
    configure_mcp_servers(&mut command, home, invocation);
    command.args(invocation.model.as_ref().map(|model| format!("--model={model}")));
    match &invocation.confinement {
        Some(confinement) => configure_sandbox(&mut command, home, invocation, confinement)?,
        None => drop(command.args(["-s", if invocation.read_only { "read-only" } else { "danger-full-access" }])),
    }
    command.args(invocation.session.iter().filter(|_| invocation.resume).flat_map(|session| ["resume", session]));
    command.arg("-");
    Ok(command)
}

/// Adds execbro's server, and approves it and `invocation.mcp_servers`. Other servers keep the user's approval modes.
fn configure_mcp_servers(command: &mut Command, home: &Home, invocation: &Invocation) {
    let approval = json!({"default_tools_approval_mode": "approve"});
    // Without the list, the user's servers are left as configured.
    let configured_servers = list_servers(&invocation.worktree).unwrap_or_else(|error| {
        eprintln!("warning: {error:#}");
        Default::default()
    });
    let mut servers = json!({});
    for name in &invocation.mcp_servers {
        if configured_servers.contains_key(name) {
            servers[name] = approval.clone();
        } else if name == APPS_SERVER {
            command.args(format_override("apps._default", &approval));
        }
    }
    // execbro's earlier Node server would compete with ours for the app's connection.
    for (name, _) in configured_servers.iter().filter(|(_, transport)| is_node_server(transport)) {
        servers[name] = json!({"enabled": false});
    }
    servers[MCP_SERVER] = json!({
        "command": home.bin().join("execbro"),
        "args": ["mcp"],
        "required": true,
        "default_tools_approval_mode": "approve",
        "tool_timeout_sec": 86400,
        "env_vars": [Home::ENV_VARIABLE, TASK_VARIABLE, "ANDROID_HOME", "ANDROID_SDK_ROOT", "DEVELOPER_DIR"],
    });
    command.args(format_override("mcp_servers", &servers));
    // A plugin's server has no table under `mcp_servers`, and Codex rejects one that has no transport.
    let mut plugins = json!({});
    for name in &invocation.mcp_servers {
        for plugin_id in find_plugins_with_server(name) {
            plugins[plugin_id]["mcp_servers"][name] = approval.clone();
        }
    }
    command.args(format_override("plugins", &plugins));
}

/// Uses a permission profile, since `--sandbox` cannot deny reads.
fn configure_sandbox(
    command: &mut Command,
    home: &Home,
    invocation: &Invocation,
    confinement: &Confinement,
) -> Result<()> {
    let SandboxResources { mut writable_directories, variables } = SandboxResources::create(home)?;
    command.envs(variables);
    let mut profile = json!({"extends": ":read-only", "filesystem": {}});
    if invocation.read_only {
        writable_directories.clear();
    } else {
        profile["extends"] = json!(":workspace");
        profile["network"] = json!({"enabled": true});
        for directory in &writable_directories {
            profile["filesystem"][directory.to_string_lossy().as_ref()] = json!("write");
        }
        writable_directories.push(std::env::temp_dir());
        // A profile ignores this setting of the user's.
        if read_config()["sandbox_workspace_write"]["exclude_slash_tmp"] == true {
            profile["filesystem"][":slash_tmp"] = json!("read");
        } else {
            writable_directories.push("/tmp".into());
        }
        let domains: Value = confinement.list_host_names().into_iter().map(|name| (name, "allow")).collect();
        let mut proxy = json!({"enabled": true, "domains": domains});
        if confinement.allow_local_binding {
            proxy["allow_local_binding"] = json!(true);
        }
        command.args(format_override("features.network_proxy", &proxy));
    }
    for path in confinement.resolve_secret_paths(&invocation.worktree, &writable_directories) {
        profile["filesystem"][convert_to_glob(&path, &['*', '?', '[', ']'])] = json!("deny");
    }
    command.args(format_override(&format!("permissions.{PERMISSION_PROFILE}"), &profile));
    command.args(format_override("default_permissions", &json!(PERMISSION_PROFILE)));
    Ok(())
}

/// Builds the command that resumes `session` interactively.
pub(super) fn build_interactive_command(context: &Context<'_>, session: &str) -> Command {
    let mut command = context.build_command(PROGRAM);
    command.args(["resume", "-C"]).arg(context.worktree).arg(session).stdin(Stdio::inherit());
    command
}

/// Codex has no flag that disables all tools, so this disables each tool that can run commands, write files or use the
/// network.
pub(super) fn build_command_without_tools(instructions: &str, directory: &Path) -> Result<Command> {
    let mut command = Environment::default().build_command(PROGRAM, directory);
    command.args(["exec", "--ephemeral", "--skip-git-repo-check", "-s", "read-only"]);
    for feature in ["shell_tool", "view_image", "apps", "plugins", "multi_agent", "image_generation"] {
        command.args(format_override(&format!("features.{feature}"), &json!(false)));
    }
    command.args(format_override("approval_policy", &json!("never")));
    command.args(format_override("web_search", &json!("disabled")));
    command.args(format_override("developer_instructions", &json!(instructions)));
    let servers: Value = list_servers(directory)?.into_keys().map(|name| (name, json!({"enabled": false}))).collect();
    command.args(format_override("mcp_servers", &servers));
    Ok(command)
}

/// Runs `codex exec` with this process's stdin as the prompt, and adds what its events lack: timestamps, and an exit
/// code that tells a kill from a failure.
pub(super) fn run_headless(home: &Home, invocation: &Invocation) -> Result<ExitCode> {
    let mut command = build_headless_command(home, invocation)?;
    let mut child = command.stdout(Stdio::piped()).spawn().context("cannot run codex")?;
    let mut output = std::io::stdout();
    let mut is_in_turn = false;
    for line in BufReader::new(child.stdout.take().context("no output")?).split(b'\n') {
        let line = line?;
        is_in_turn |= line.starts_with(br#"{"type":"thread.started""#);
        is_in_turn &=
            ![&br#"{"type":"turn.completed""#[..], br#"{"type":"turn.failed""#].iter().any(|end| line.starts_with(end));
        let timestamp_prefix = format!(r#"{{"timestamp":"{}",""#, Timestamp::now());
        let parts = line
            .strip_prefix(b"{\"")
            .map_or([&[][..], &line, b"\n"], |rest| [timestamp_prefix.as_bytes(), rest, b"\n"]);
        output.write_all(&parts.concat())?;
    }
    let status = child.wait()?;
    let was_killed = is_in_turn || status.signal().is_some();
    Ok(if was_killed { Exit::KILLED_CODE } else { status.code().unwrap_or(1) as u8 }.into())
}
