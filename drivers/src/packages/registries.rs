//! The registry settings of the package managers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use execbro_disk::expand_tilde;
use regex::Regex;

use crate::shell::Environment;

pub(super) const PUBLIC_HOSTS: [&str; 2] = ["registry.npmjs.org", "registry.yarnpkg.com"];
pub(super) const SETTINGS_FILES: [&str; 5] = [".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "pnpm-workspace.yaml"];
const BERRY_REGISTRY_VARIABLE: &str = "YARN_NPM_REGISTRY_SERVER";
const PNPM_USER_FILES: [&str; 3] = ["auth.ini", "config.yaml", "rc"];
const PNPM_USER_DIRECTORY: &str = if cfg!(target_os = "macos") { "~/Library/Preferences" } else { "~/.config" };

/// The variables that give a setting. Since version 11, pnpm reads only its own.
fn list_setting_variables(setting: &str) -> impl Iterator<Item = String> {
    ["npm", "pnpm"]
        .map(|manager| format!("{manager}_config_{setting}"))
        .into_iter()
        .flat_map(|name| [name.to_uppercase(), name])
}

pub(super) fn get_pnpm_user_directory(environment: &Environment) -> PathBuf {
    expand_tilde(environment.get("XDG_CONFIG_HOME").unwrap_or_else(|| PNPM_USER_DIRECTORY.into()).as_ref()).join("pnpm")
}

/// The text of every settings file that applies to one package directory. It may contain tokens.
pub struct RegistrySettings(String);

impl RegistrySettings {
    pub const SETTINGS_FILES: [&str; 5] = SETTINGS_FILES;

    pub fn read(root: &Path, directory: &Path, environment: &Environment) -> Self {
        let directories = directory.ancestors().map(|directory| root.join(directory)).chain(std::env::home_dir());
        let files = directories.flat_map(|directory| SETTINGS_FILES.map(|name| directory.join(name)));
        let files = files.chain(PNPM_USER_FILES.map(|name| get_pnpm_user_directory(environment).join(name)));
        let mut lines: Vec<String> = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
        for setting in ["registry", "ignore_scripts"] {
            let values = list_setting_variables(setting).filter_map(|name| environment.get(&name));
            lines.extend(values.map(|value| format!("{setting}={}", value.display())));
        }
        let berry_registry = environment.get(BERRY_REGISTRY_VARIABLE);
        lines.extend(berry_registry.map(|value| format!("registry={}", value.display())));
        Self(lines.join("\n"))
    }

    /// The public registries' hosts and the configured ones', with any port.
    pub fn list_hosts(&self) -> BTreeSet<String> {
        let mut hosts = self.collect_captures(r"(?m)^[^#;\n]*?https?://(?:[^/@\s]*@)?([A-Za-z0-9.-]+(?::[0-9]+)?)");
        hosts.extend(PUBLIC_HOSTS.map(String::from));
        hosts
    }

    /// The variables, such as tokens, that the settings refer to.
    pub fn list_variables(&self) -> BTreeSet<String> {
        let mut names = self.collect_captures(r"\$\{?([A-Za-z_][[:word:]]*)");
        names.extend(list_setting_variables("registry"));
        names.extend([BERRY_REGISTRY_VARIABLE, "YARN_NPM_AUTH_TOKEN", "YARN_NPM_AUTH_IDENT"].map(String::from));
        names
    }

    pub(super) fn as_text(&self) -> &str {
        &self.0
    }

    pub(super) fn has_scripts_disabled(&self) -> bool {
        !self.collect_captures(r"(?m)^\s*(ignore[-_]scripts[ =]+true)").is_empty()
    }

    fn collect_captures(&self, pattern: &str) -> BTreeSet<String> {
        let pattern = Regex::new(pattern).expect("the pattern is valid");
        pattern.captures_iter(&self.0).map(|groups| groups[1].to_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_hosts_and_variables_for_every_manager() {
        let settings = RegistrySettings(
            "@acme:registry=https://me:pw@npm.acme.test:8443/x\n//npm.acme.test/:_authToken=${NPM_TOKEN}\n\
             # see https://docs.test\nnpmRegistryServer: \"http://yarn.test\"\n"
                .into(),
        );
        assert_eq!(
            Vec::from_iter(settings.list_hosts()),
            ["npm.acme.test:8443", PUBLIC_HOSTS[0], PUBLIC_HOSTS[1], "yarn.test"]
        );
        assert!(settings.list_variables().contains("NPM_TOKEN"));
    }
}
