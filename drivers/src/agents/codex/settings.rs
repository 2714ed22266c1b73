//! Reads the user's Codex configuration, and formats overrides of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use execbro_disk::{expand_tilde, read_json};
use serde_json::Value;

use super::PROGRAM;
use crate::agents::events::{get_text, iter_items};
use crate::shell::{self, Environment};
use crate::tree;

/// The listing connects to each HTTP server.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn get_codex_home(environment: &Environment) -> PathBuf {
    environment.get("CODEX_HOME").map_or_else(|| expand_tilde(Path::new("~/.codex")), PathBuf::from)
}

/// Returns the user's `config.toml`, or null if it is missing or malformed.
pub(super) fn read_config() -> Value {
    let file = get_codex_home(&Environment::default()).join("config.toml");
    std::fs::read_to_string(file).ok().and_then(|text| toml::from_str(&text).ok()).unwrap_or_default()
}

/// Returns the transport of each server that has an `mcp_servers` table in `directory`, by name. Plugins' have none.
pub(super) fn list_servers(directory: &Path) -> Result<BTreeMap<String, Value>> {
    let mut command = Environment::default().build_command(PROGRAM, directory);
    command.args(["mcp", "list", "--json"]).args(format_override("features.plugins", &Value::Bool(false)));
    let output = shell::run_with_timeout(&mut command, "", LIST_TIMEOUT).context("cannot list Codex's MCP servers")?;
    let servers: Value = serde_json::from_str(&output).context("`codex mcp list --json` printed invalid JSON")?;
    Ok(iter_items(&servers).map(|server| (get_text(&server["name"]).to_owned(), server["transport"].clone())).collect())
}

/// Returns the ids, `PLUGIN@MARKETPLACE`, of the installed plugins that declare the MCP server `server_name`.
pub(super) fn find_plugins_with_server(server_name: &str) -> Vec<String> {
    let declares_server = |root: &PathBuf| {
        let read_file = |name: &str| read_json::<Value>(&root.join(name)).ok().flatten().unwrap_or_default();
        let manifest = read_file(".codex-plugin/plugin.json");
        let server_file = read_file(manifest["mcpServers"].as_str().unwrap_or(".mcp.json"));
        [&manifest["mcpServers"], &server_file["mcpServers"], &server_file].iter().any(|it| it[server_name].is_object())
    };
    let format_id = |plugin: PathBuf| {
        Some(format!("{}@{}", plugin.file_name()?.to_str()?, plugin.parent()?.file_name()?.to_str()?))
    };
    let marketplaces = tree::list_children(&get_codex_home(&Environment::default()).join("plugins/cache"));
    let plugins = marketplaces.iter().flat_map(|marketplace| tree::list_children(marketplace));
    plugins.filter(|plugin| tree::list_children(plugin).iter().any(declares_server)).filter_map(format_id).collect()
}

/// Returns the arguments that set `key`. A table is merged into the user's.
pub(super) fn format_override(key: &str, value: &Value) -> [String; 2] {
    ["-c".to_owned(), format!("{key}={}", format_inline_toml(value))]
}

fn format_inline_toml(value: &Value) -> String {
    match value {
        Value::Object(table) => {
            let format_entry = |(key, value): (&String, &Value)| {
                format!("{}={}", format_inline_toml(&key.as_str().into()), format_inline_toml(value))
            };
            format!("{{{}}}", Vec::from_iter(table.iter().map(format_entry)).join(","))
        }
        // JSON's scalars and arrays of them are TOML, except that TOML requires DEL to be escaped.
        _ => value.to_string().replace('\u{7f}', "\\u007f"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_override_parses_back_as_the_same_value() {
        let value = json!({"a.b \"c\"": {"list": ["x\n\u{7f}\\", "é"], "flag": true}, "count": 3, "empty": {}});
        let [_, assignment] = format_override("key", &value);
        assert_eq!(toml::from_str::<Value>(&assignment).unwrap()["key"], value);
    }
}
