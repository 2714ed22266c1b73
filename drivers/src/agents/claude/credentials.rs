//! Which of the inherited credentials Claude Code needs to reach its model.

use std::path::{Path, PathBuf};

use execbro_disk::{expand_tilde, read_json};
use serde_json::Value;

use crate::shell::Environment;

const API_KEY_VARIABLE: &str = "ANTHROPIC_API_KEY";
/// Claude Code records its user's approval of a key by this many trailing characters.
const APPROVED_KEY_SUFFIX_LENGTH: usize = 20;
/// Each variable that selects a cloud provider for Claude Code, with the prefix of that provider's variables.
const PROVIDER_PREFIXES: [(&str, &str); 6] = [
    ("CLAUDE_CODE_USE_BEDROCK", "AWS_"),
    ("CLAUDE_CODE_USE_MANTLE", "AWS_"),
    ("CLAUDE_CODE_USE_ANTHROPIC_AWS", "AWS_"),
    ("CLAUDE_CODE_USE_VERTEX", "GOOGLE_"),
    ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "GOOGLE_"),
    ("CLAUDE_CODE_USE_FOUNDRY", "AZURE_"),
];

pub(super) fn list_required_credentials(environment: &Environment) -> Vec<String> {
    let config = ClaudeConfig::read(environment);
    environment.withheld.iter().filter(|name| config.requires_variable(name)).cloned().collect()
}

struct ClaudeConfig<'a> {
    environment: &'a Environment,
    /// `settings.json`
    settings: Value,
    /// `.claude.json`
    state: Value,
    has_credentials_file: bool,
}

impl<'a> ClaudeConfig<'a> {
    fn read(environment: &'a Environment) -> Self {
        let custom_directory = environment.get("CLAUDE_CONFIG_DIR").map(PathBuf::from);
        let directory = custom_directory.clone().unwrap_or_else(|| expand_tilde(Path::new("~/.claude")));
        let state_directory = custom_directory.unwrap_or_else(|| expand_tilde(Path::new("~")));
        let read_value = |path: PathBuf| read_json::<Value>(&path).ok().flatten().unwrap_or_default();
        Self {
            environment,
            settings: read_value(directory.join("settings.json")),
            state: read_value(state_directory.join(".claude.json")),
            has_credentials_file: read_value(directory.join(".credentials.json"))["claudeAiOauth"].is_object(),
        }
    }

    fn is_set(&self, name: &str) -> bool {
        let value = match &self.settings["env"][name] {
            Value::Null => self.environment.get(name).unwrap_or_default().to_string_lossy().into_owned(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        !["", "0", "false"].contains(&value.as_str())
    }

    fn requires_variable(&self, name: &str) -> bool {
        if name == API_KEY_VARIABLE {
            return self.requires_api_key();
        }
        ["ANTHROPIC_", "CLAUDE_"].iter().any(|prefix| name.starts_with(prefix))
            || PROVIDER_PREFIXES.iter().any(|(selector, prefix)| name.starts_with(prefix) && self.is_set(selector))
    }

    /// An interactive session asks before it prefers an exported key to the login. A headless one does not ask, and
    /// would bill the key, which may be the app's.
    fn requires_api_key(&self) -> bool {
        let key = self.environment.get(API_KEY_VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
        let key_suffix = &key[key.floor_char_boundary(key.len().saturating_sub(APPROVED_KEY_SUFFIX_LENGTH))..];
        let approved_suffixes = self.state["customApiKeyResponses"]["approved"].as_array();
        if approved_suffixes.is_some_and(|suffixes| suffixes.iter().any(|suffix| suffix == key_suffix)) {
            return true;
        }
        if PROVIDER_PREFIXES.iter().any(|(selector, _)| self.is_set(selector))
            || self.settings["apiKeyHelper"].is_string()
        {
            return false;
        }
        // macOS keeps a login in the keychain, and only its account in the file. `primaryApiKey` is a Console login.
        let has_stored_login = self.has_credentials_file
            || self.state["primaryApiKey"].is_string()
            || (cfg!(target_os = "macos") && self.state["oauthAccount"].is_object());
        // A gateway must get its own key, not the personal login.
        !self.is_set("CLAUDE_CODE_OAUTH_TOKEN") && (!has_stored_login || self.is_set("ANTHROPIC_BASE_URL"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns which of `variables` Claude Code gets, given the content of its `.claude.json`.
    fn list_claude_credentials(variables: &[&str], state: &Value) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(".claude.json"), state.to_string()).unwrap();
        let mut environment = Environment::default();
        let selectors = PROVIDER_PREFIXES.map(|(selector, _)| selector);
        for name in selectors.into_iter().chain(["ANTHROPIC_BASE_URL", "CLAUDE_CODE_OAUTH_TOKEN"]) {
            environment.overrides.insert(name.into(), None);
        }
        environment.overrides.insert("CLAUDE_CONFIG_DIR".into(), Some(directory.path().into()));
        for name in variables {
            environment.overrides.insert((*name).into(), Some("made-up".into()));
            environment.withheld.extend(crate::secrets::is_credential(name, "made-up").then(|| (*name).to_owned()));
        }
        list_required_credentials(&environment)
    }

    #[test]
    fn an_exported_api_key_does_not_replace_a_subscription() {
        let login = json!({"primaryApiKey": "made-up-login"});
        let approval = json!({"primaryApiKey": "made-up-login", "customApiKeyResponses": {"approved": ["made-up"]}});
        let cases: [(&[&str], &Value, &[&str]); 8] = [
            (&[API_KEY_VARIABLE, "EXPO_TOKEN"], &json!({}), &[API_KEY_VARIABLE]),
            (&[API_KEY_VARIABLE], &login, &[]),
            (&[API_KEY_VARIABLE], &approval, &[API_KEY_VARIABLE]),
            (&[API_KEY_VARIABLE, "ANTHROPIC_BASE_URL"], &login, &[API_KEY_VARIABLE]),
            (&[API_KEY_VARIABLE, "CLAUDE_CODE_OAUTH_TOKEN"], &json!({}), &["CLAUDE_CODE_OAUTH_TOKEN"]),
            (
                &[API_KEY_VARIABLE, "GOOGLE_TOKEN", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"],
                &json!({}),
                &["GOOGLE_TOKEN"],
            ),
            (&["AWS_SESSION_TOKEN"], &login, &[]),
            (&["AWS_SESSION_TOKEN", "CLAUDE_CODE_USE_BEDROCK"], &login, &["AWS_SESSION_TOKEN"]),
        ];
        for (variables, state, expected) in cases {
            assert_eq!(list_claude_credentials(variables, state), expected, "{variables:?} {state}");
        }
    }
}
