//! The hosts and credentials with which an agent reaches its model. The whole agent is confined, not only its commands.

use std::collections::BTreeSet;

use regex::Regex;
use url::Url;

use super::presets::{Preset, resolve_path};
use crate::shell::Environment;

/// Model APIs that every agent may connect to.
const PROVIDER_HOSTS: [&str; 8] = [
    "api.anthropic.com",
    "api.deepseek.com",
    "api.groq.com",
    "api.mistral.ai",
    "api.openai.com",
    "api.x.ai",
    "generativelanguage.googleapis.com",
    "openrouter.ai",
];

/// Variables whose value is the URL of a model API.
const ENDPOINT_VARIABLES: [&str; 6] = [
    "ANTHROPIC_BASE_URL",
    "AZURE_OPENAI_ENDPOINT",
    "COPILOT_PROVIDER_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
    "OPENAI_API_BASE",
    "OPENAI_BASE_URL",
];

/// Returns the user's configuration of the agent. A project's is not read, since the agent can edit it.
fn read_config_text(preset: &Preset, environment: &Environment) -> String {
    let paths = preset.config_files.iter().filter_map(|path| resolve_path(path, environment));
    let file_contents = paths.filter_map(|path| std::fs::read_to_string(path).ok());
    let variable_content = preset.config_variable.and_then(|name| environment.get(name)?.into_string().ok());
    Vec::from_iter(file_contents.chain(variable_content)).join("\n")
}

/// Returns those of the withheld credentials that the agent reads by default, or that its configuration names.
pub(super) fn list_required_credentials(preset: &Preset, environment: &Environment) -> Vec<String> {
    let config = read_config_text(preset, environment);
    let config_tokens =
        BTreeSet::from_iter(config.split(|character: char| !character.is_ascii_alphanumeric() && character != '_'));
    let is_required = |name: &&String| {
        preset.credential_prefixes.iter().any(|prefix| name.starts_with(prefix))
            || config_tokens.contains(name.as_str())
    };
    environment.withheld.iter().filter(is_required).cloned().collect()
}

/// Returns the hosts of the agent's models, each with an optional port.
pub(super) fn list_model_hosts(preset: Option<&Preset>, environment: &Environment) -> BTreeSet<String> {
    let config = preset.map_or_default(|preset| read_config_text(preset, environment));
    let url_pattern = Regex::new(r#"(?i-u:base_?url)["']?[ \t]*[:=][ \t]*["']?(https?://[^"' \t\r\n]+)"#).unwrap();
    let configured_urls = url_pattern.captures_iter(&config).map(|captures| captures[1].to_owned());
    let variable_urls = ENDPOINT_VARIABLES.iter().filter_map(|name| environment.get(name)?.into_string().ok());
    let format_host = |url: String| {
        let url = Url::parse(url.trim()).ok()?;
        // A placeholder such as `{region}` is no host, and the sandbox would reject its settings.
        let host = url.host_str().filter(|host| !host.contains(['{', '$', '*']))?;
        Some(format!("{host}:{}", url.port_or_known_default()?))
    };
    let default_hosts = PROVIDER_HOSTS.iter().chain(preset.map_or_default(|preset| preset.hosts));
    configured_urls
        .chain(variable_urls)
        .filter_map(format_host)
        .chain(default_hosts.map(|host| (*host).to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::acp::presets::OPENCODE;

    fn create_environment(config: &str) -> Environment {
        let variables = [
            ("XDG_CONFIG_HOME", "/missing"),
            ("OPENCODE_CONFIG", "/missing"),
            ("OPENCODE_CONFIG_CONTENT", config),
            ("OPENAI_BASE_URL", "https://user:key@gateway.test/v1"),
            ("API_BASE_URL", "https://app.test"),
        ];
        let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect();
        Environment { variables, ..Environment::default() }
    }

    #[test]
    fn configured_endpoints_are_model_hosts() {
        let environment = create_environment(
            r#"{"$schema": "https://schema.test", "baseURL" : "http://localhost:11434/v1", "baseUrl": "https://{region}.test"}"#,
        );
        let hosts = list_model_hosts(Some(&OPENCODE), &environment);
        assert!(hosts.contains("localhost:11434") && hosts.contains("opencode.ai"), "{hosts:?}");
        assert_eq!(Vec::from_iter(hosts.iter().filter(|host| host.contains(".test"))), ["gateway.test:443"]);
    }

    #[test]
    fn only_provider_credentials_are_required() {
        let mut environment = create_environment(r#"{"apiKey": "{env:GATEWAY_TOKEN}"}"#);
        environment.withheld = ["EXPO_TOKEN", "GATEWAY_TOKEN", "OPENAI_API_KEY", "TOKEN"].map(String::from).into();
        assert_eq!(list_required_credentials(&OPENCODE, &environment), ["GATEWAY_TOKEN", "OPENAI_API_KEY"]);
    }
}
