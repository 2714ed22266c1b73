//! Reads the user's and the organization's Claude Code settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use execbro_disk::expand_tilde;
use serde_json::Value;

use crate::agents::events::iter_items;
use crate::agents::mcp_servers::{MCP_SERVER, is_node_server};

const MANAGED_DIRECTORY: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };

pub(super) fn get_config_directory(default: &str) -> PathBuf {
    std::env::var_os("CLAUDE_CONFIG_DIR").map_or_else(|| expand_tilde(Path::new(default)), PathBuf::from)
}

/// Returns the value of `sandbox.KEY` in each settings file that mentions `key`. A project's files are not read: they
/// cannot loosen the sandbox that `--settings` configures.
fn read_sandbox_setting(key: &str) -> Result<Vec<Value>> {
    let user_directory = get_config_directory("~/.claude");
    let managed_directory = Path::new(MANAGED_DIRECTORY);
    let mut files = crate::tree::list_children(&managed_directory.join("managed-settings.d"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.push(managed_directory.join("managed-settings.json"));
    files.extend(["settings.json", "remote-settings.json"].map(|name| user_directory.join(name)));
    let mut values = Vec::new();
    for file in files {
        let Some(text) = std::fs::read_to_string(&file).ok().filter(|text| text.contains(key)) else { continue };
        // Claude Code applies the sandbox settings that it can recover from a malformed file.
        let settings: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} sets sandbox.{key} and is not valid JSON", file.display()))?;
        values.push(settings["sandbox"][key].clone());
    }
    Ok(values)
}

/// Returns the command patterns that Claude Code would run outside its sandbox.
pub(super) fn list_excluded_commands() -> Result<BTreeSet<String>> {
    let lists = read_sandbox_setting("excludedCommands")?;
    Ok(lists.iter().flat_map(iter_items).filter_map(Value::as_str).map(String::from).collect())
}

pub(super) fn uses_weaker_nested_sandbox() -> bool {
    read_sandbox_setting("enableWeakerNestedSandbox").is_ok_and(|values| values.contains(&Value::Bool(true)))
}

/// The names under which the repo or the user configures the Node server whose tools ours has. It would scan for any
/// Metro, and take the debugger's place in the app. One that is named as ours is replaced by ours.
pub(super) fn list_node_servers(worktree: &Path) -> BTreeSet<String> {
    let files = [worktree.join(".mcp.json"), get_config_directory("~").join(".claude.json")];
    let configs = files.iter().filter_map(|file| execbro_disk::read_json::<Value>(file).ok().flatten());
    let with_projects = |config: Value| {
        let projects = config["projects"].as_object().cloned().unwrap_or_default();
        projects.into_iter().map(|(_, project)| project).chain([config])
    };
    let servers =
        configs.flat_map(with_projects).filter_map(|scope| scope["mcpServers"].as_object().cloned()).flatten();
    servers.filter(|(name, server)| name != MCP_SERVER && is_node_server(server)).map(|(name, _)| name).collect()
}
