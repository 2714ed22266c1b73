//! Builds Claude Code's commands.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result};
use execbro_disk::Home;
use serde_json::{Value, json};

use super::PROGRAM;
use super::mount_points::GitMountPoints;
use super::settings::{list_excluded_commands, list_node_servers};
use crate::agents::confinement::{SandboxResources, convert_to_glob};
use crate::agents::{Confinement, Context, Invocation, MCP_SERVER};
use crate::git::Checkout;
use crate::packages::pnpm;
use crate::shell::Environment;

/// Hosts that a confined agent's `WebFetch` may read, besides those that its commands may connect to.
const DOCUMENTATION_HOSTS: [&str; 6] = [
    "developer.android.com",
    "developer.apple.com",
    "docs.expo.dev",
    "react.dev",
    "reactnative.dev",
    "reactnavigation.org",
];

/// Replaces this process with one headless run, which reads its prompt on stdin.
pub(super) fn exec_headless(home: &Home, invocation: &Invocation) -> Result<Infallible> {
    // If the checkout cannot be opened, the commit step reports that for this Task alone.
    let checkout = invocation.checkout.as_deref().and_then(|path| Checkout::open(path).ok());
    let git_common_dir = checkout.as_ref().map(Checkout::common_dir);
    let mut command = build_headless_command(home, invocation, git_common_dir)?;
    let has_mount_points = invocation.confinement.is_some() && cfg!(target_os = "linux");
    let acquire_lock = |directory| GitMountPoints::new(home, directory)?.acquire_shared_lock();
    let _lock = git_common_dir.filter(|_| has_mount_points).map(acquire_lock).transpose()?;
    Err(command.exec()).context("cannot run claude")
}

fn build_headless_command(home: &Home, invocation: &Invocation, git_common_dir: Option<&Path>) -> Result<Command> {
    let mut command = Command::new(PROGRAM);
    let server = json!({"command": home.bin().join("execbro"), "args": ["mcp"]});
    command.args(["--mcp-config", &json!({"mcpServers": {MCP_SERVER: server}}).to_string()]);
    command.args(["--print", "--output-format", "stream-json", "--verbose"]);
    command.args(
        invocation.session.iter().flat_map(|id| [if invocation.resume { "--resume" } else { "--session-id" }, id]),
    );
    command.args(["--append-system-prompt", &invocation.system_prompt]);
    command.args(invocation.model.as_ref().map(|model| format!("--model={model}")));
    command.args(invocation.budget_usd.map(|budget| format!("--max-budget-usd={budget}")));
    let mut settings = json!({"permissions": {"allow": ["WebFetch"]}});
    if let Some(confinement) = &invocation.confinement {
        let resources = SandboxResources::create(home)?;
        settings = build_sandbox_settings(invocation, confinement, &resources)?;
        command.envs(resources.variables);
        if invocation.read_only {
            // The sandbox otherwise lets a linked worktree's commands write to the repository's git directory.
            let directories = git_common_dir.into_iter().chain([invocation.worktree.as_path()]);
            settings["sandbox"]["filesystem"]["denyWrite"] = json!(Vec::from_iter(directories));
        }
    }
    let denied_servers = list_node_servers(&invocation.worktree).into_iter().map(|name| json!({"serverName": name}));
    settings["deniedMcpServers"] = denied_servers.collect();
    command.args(["--settings", &settings.to_string()]);
    let servers = invocation.mcp_servers.iter().map(String::as_str).chain([MCP_SERVER]);
    let tools = format!("Read,WebSearch,{}", Vec::from_iter(servers.map(format_mcp_rule)).join(","));
    match &invocation.confinement {
        // Outside the sandbox, only commands that Claude Code knows to be read-only run.
        _ if invocation.read_only => command
            .args(["--permission-mode", "dontAsk", "--disallowedTools", "Edit,Write,NotebookEdit"])
            .args(["--allowedTools", &tools]),
        None => command.args(["--permission-mode", "bypassPermissions"]),
        // Without `Bash` here, loops and variables would be refused. Deny rules cover what would leave the sandbox.
        Some(_) => command
            .args(["--permission-mode", "acceptEdits", "--permission-prompts", "none"])
            .args(["--allowedTools", &format!("Bash,{tools}")]),
    };
    // Long enough for a command to wait on `execbro provision`.
    command.env("BASH_MAX_TIMEOUT_MS", "3600000");
    // Most start-up failures otherwise have no event.
    command.env("CLAUDE_CODE_STARTUP_FAILURE_RESULTS", "1");
    Ok(command)
}

/// Returns the permission rule for all tools of `server`, whose name Claude Code normalizes in the same way.
fn format_mcp_rule(server: &str) -> String {
    format!("mcp__{}", server.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_"))
}

/// Builds the command that resumes `session` interactively.
pub(super) fn build_interactive_command(context: &Context<'_>, session: &str) -> Command {
    let mut command = context.build_command(PROGRAM);
    command.args(["--resume", session]).stdin(std::process::Stdio::inherit());
    command
}

pub(super) fn build_command_without_tools(instructions: &str, directory: &Path) -> Command {
    let mut command = Environment::default().build_command(PROGRAM, directory);
    command.args(["--print", "--tools", "", "--strict-mcp-config", "--safe-mode", "--no-session-persistence"]);
    command.arg(format!("--system-prompt={instructions}")).env("CLAUDE_CODE_MAX_RETRIES", "1");
    command
}

fn build_sandbox_settings(
    invocation: &Invocation,
    confinement: &Confinement,
    resources: &SandboxResources,
) -> Result<Value> {
    let mut writable_directories = resources.writable_directories.clone();
    writable_directories.extend(pnpm::create_lock_directories(Path::new("/tmp"), &Environment::default()));
    // A `Read` rule applies to the file tools and to sandboxed commands.
    let secret_paths = confinement.resolve_secret_paths(&invocation.worktree, &writable_directories);
    let read_rules =
        secret_paths.iter().map(|path| format!("Read(/{})", convert_to_glob(path, &['*', '[', ']', '(', ')', '\\'])));
    let command_rules = list_excluded_commands()?.into_iter().map(|pattern| format!("Bash({pattern})"));
    // A `WebFetch` rule would also open a host's other ports to commands.
    let portless_hosts = confinement.hosts.iter().map(String::as_str).filter(|host| !host.contains(':'));
    let fetch_rules = portless_hosts.chain(DOCUMENTATION_HOSTS).map(|host| format!("WebFetch(domain:{host})"));
    let mut settings = json!({
        "permissions": {"allow": Vec::from_iter(fetch_rules), "deny": Vec::from_iter(read_rules.chain(command_rules))},
        "sandbox": {
            "enabled": true,
            "failIfUnavailable": true,
            "autoAllowBashIfSandboxed": true,
            "allowUnsandboxedCommands": false,
            "filesystem": {"allowWrite": writable_directories, "denyWrite": confinement.read_only_paths, "disabled": false},
            "network": {"allowedDomains": confinement.hosts},
        },
    });
    if confinement.allow_local_binding {
        settings["sandbox"]["network"]["allowLocalBinding"] = json!(true);
    }
    // The sandbox's proxy is the only network route, and `NO_PROXY` makes commands bypass it for local addresses.
    let host_names = confinement.list_host_names();
    if host_names.iter().any(|name| *name == "localhost" || name.parse::<Ipv4Addr>().is_ok()) {
        let direct_hosts = Vec::from_iter(["localhost", "127.0.0.1"].into_iter().filter(|it| !host_names.contains(it)));
        let script = format!("echo 'export NO_PROXY={0} no_proxy={0}' >> \"$CLAUDE_ENV_FILE\"", direct_hosts.join(","));
        settings["hooks"] =
            json!({"SessionStart": [{"matcher": "", "hooks": [{"type": "command", "command": script}]}]});
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_name_yields_one_rule() {
        assert_eq!(format_mcp_rule("claude.ai Google-Drive"), "mcp__claude_ai_Google-Drive");
        assert_eq!(format_mcp_rule("a,Bash(*)"), "mcp__a_Bash___");
    }
}
