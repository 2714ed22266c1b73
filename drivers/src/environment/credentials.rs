//! Withholding the controller's credentials from a project's commands.

use std::process::Command;

use crate::secrets::{DASHBOARD_TOKEN_VARIABLE, OWN_TOKENS, list_inherited_credentials};
use crate::shell::Environment;

/// Whether every command needs the variable `name` to reach the network or a package registry.
fn is_network_setting(name: &str) -> bool {
    let name = name.to_lowercase();
    let registry_prefixes = ["npm_config_", "pnpm_config_", "bun_config_", "yarn_npm_", "corepack_npm_"];
    name.ends_with("_proxy") || registry_prefixes.iter().any(|prefix| name.starts_with(prefix))
}

impl Environment {
    /// Withholds each inherited credential that `variables` does not set.
    pub fn withhold_inherited_credentials(&mut self) {
        let names = list_inherited_credentials().map(|(name, _)| name);
        let is_withheld = |name: &String| {
            OWN_TOKENS.contains(&name.as_str()) || !(is_network_setting(name) || self.variables.contains_key(name))
        };
        self.withheld.extend(names.filter(is_withheld));
    }

    /// Passes the credentials in `names` on to commands. The dashboard's token is never passed on.
    pub fn allow_credentials<'a>(&mut self, names: impl IntoIterator<Item = &'a String>) {
        for name in names.into_iter().filter(|name| *name != DASHBOARD_TOKEN_VARIABLE) {
            self.withheld.remove(name);
        }
    }

    /// Returns a copy for the commands that contact a remote or a forge as the user.
    #[must_use]
    pub fn with_credentials(&self) -> Self {
        let mut environment = self.clone();
        environment.allow_credentials(&self.withheld);
        environment
    }

    pub(crate) fn remove_withheld_variables(&self, command: &mut Command) {
        for name in &self.withheld {
            // Git fails if a variable below `GIT_CONFIG_COUNT` is missing.
            match name.trim_end_matches(|character: char| character.is_ascii_digit()) {
                "GIT_CONFIG_KEY_" => command.env(name, "execbro.withheld"),
                "GIT_CONFIG_VALUE_" => command.env(name, ""),
                _ => command.env_remove(name),
            };
        }
    }
}

/// Returns those of `names` that `text` has as a word.
pub fn list_mentioned_variables<'a>(text: &str, names: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    let is_mentioned = |name: &&str| {
        let mut words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        *name != DASHBOARD_TOKEN_VARIABLE && words.any(|word| word == *name)
    };
    names.into_iter().map(String::as_str).filter(is_mentioned).collect()
}

/// Returns `failure` with the remedy appended, if it mentions one of the variables in `withheld_names`.
pub fn append_withheld_hint<'a>(failure: &str, withheld_names: impl IntoIterator<Item = &'a String>) -> String {
    let names = list_mentioned_variables(failure, withheld_names).join(", ");
    if names.is_empty() {
        return failure.to_owned();
    }
    format!("{failure}\nCredentials are withheld from a Task's commands; `agent.env: [{names}]` passes them on.")
}
