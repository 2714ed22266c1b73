//! Which of the inherited credentials Codex needs to reach its model.

use super::settings::get_codex_home;
use crate::shell::Environment;

fn read_config_text(environment: &Environment) -> String {
    std::fs::read_to_string(get_codex_home(environment).join("config.toml")).unwrap_or_default()
}

/// `codex login status` detects neither an API key in the environment nor another model provider.
pub(super) fn needs_no_login(environment: &Environment) -> bool {
    environment.get("CODEX_API_KEY").is_some()
        || read_config_text(environment).lines().any(|line| line.starts_with("model_provider"))
}

pub(super) fn list_required_credentials(environment: &Environment) -> Vec<String> {
    let config = read_config_text(environment);
    environment.withheld.iter().filter(|name| is_variable_required(name, &config)).cloned().collect()
}

/// A provider in `config` names its variables in `env_key` and `env_http_headers`.
fn is_variable_required(name: &str, config: &str) -> bool {
    let config = config.parse::<toml::Table>().unwrap_or_default();
    let providers =
        config.get("model_providers").and_then(toml::Value::as_table).into_iter().flat_map(|all| all.values());
    let mut provider_variables = providers.flat_map(|provider| {
        let headers = provider.get("env_http_headers").and_then(toml::Value::as_table);
        provider.get("env_key").into_iter().chain(headers.into_iter().flat_map(|headers| headers.values()))
    });
    let provider_name = config.get("model_provider").and_then(toml::Value::as_str).unwrap_or_default();
    name.starts_with("CODEX_")
        || (name.starts_with("AWS_") && provider_name.contains("bedrock"))
        || provider_variables.any(|variable| variable.as_str() == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codex_gets_the_variables_that_its_providers_name() {
        let config = "[model_providers.a]\nenv_key = 'A_KEY'\nenv_http_headers = {X = 'B_TOKEN'}\n";
        let mut names = vec!["A_KEY", "B_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY", "AWS_SESSION_TOKEN"];
        names.retain(|name| is_variable_required(name, config));
        assert_eq!(names, ["A_KEY", "B_TOKEN", "CODEX_API_KEY"]);
    }
}
