//! The registry credentials in the package managers' per-user settings, and hiding them from a confined agent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Durability, Home, expand_tilde, write_atomic};
use regex::Regex;

use super::registries::{PUBLIC_HOSTS, get_pnpm_user_directory};
use super::{PackageManager, RegistrySettings, find_in_node_modules, read_manifest, yarn};
use crate::shell::Environment;

const USER_CONFIG_VARIABLES: [&str; 2] = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"];
/// With a number, names the variables that the copy of the settings refers to.
const CREDENTIAL_VARIABLE_PREFIX: &str = "EXECBRO_REGISTRY_AUTH_";
const CREDENTIAL_KEYS: [&str; 4] = ["_authToken", "_auth", "_password", "key"];
const BERRY_USER_FILE: &str = "~/.yarnrc.yml";
const BUN_USER_FILE: &str = "~/.bunfig.toml";

/// Returns the user's files in `.npmrc` syntax, in ascending precedence.
fn list_npmrc_files(environment: &Environment) -> [PathBuf; 2] {
    let custom_file = USER_CONFIG_VARIABLES.iter().find_map(|name| environment.get(name));
    let npmrc = expand_tilde(custom_file.as_deref().map_or(Path::new("~/.npmrc"), Path::new));
    [npmrc, get_pnpm_user_directory(environment).join("auth.ini")]
}

fn read_files(files: &[PathBuf]) -> String {
    let contents = files.iter().filter(|file| file.is_file()).filter_map(|file| std::fs::read(file).ok());
    contents.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned() + "\n").collect()
}

/// Returns the tokens and passwords that the user's settings contain literally.
pub fn list_registry_credentials(environment: &Environment) -> Vec<String> {
    let other_files = [BERRY_USER_FILE, BUN_USER_FILE].map(|file| expand_tilde(Path::new(file)));
    let text = read_files(&[list_npmrc_files(environment), other_files].concat());
    let assignments = text
        .lines()
        .flat_map(|line| line.split([',', '{', '}']))
        .filter_map(|assignment| assignment.split_once('=').or_else(|| assignment.split_once(": ")));
    let is_credential_key = |key: &str| {
        ["token", "_auth", "password", "authident"].iter().any(|suffix| key.trim().to_lowercase().ends_with(suffix))
    };
    let values = assignments.filter(|(key, _)| is_credential_key(key)).map(|(_, value)| unquote(value).to_owned());
    values.filter(|value| !value.starts_with('$')).collect()
}

fn unquote(value: &str) -> &str {
    value.trim().trim_matches(['"', '\''])
}

/// `.npmrc` settings without a literal credential.
#[derive(Debug, Default, PartialEq)]
struct FilteredSettings {
    text: String,
    /// The credentials that `text` refers to.
    variables: BTreeMap<String, String>,
    has_removed_credentials: bool,
}

/// Moves the credentials for `required_hosts` from `settings` to variables, and drops those for other hosts.
fn filter_settings(settings: &str, required_hosts: &BTreeSet<String>) -> FilteredSettings {
    let mut filtered = FilteredSettings::default();
    for line in settings.lines().map(str::trim) {
        let Some((key, value)) = line.split_once('=') else { continue };
        let key = key.trim();
        let setting = key.rsplit(':').next().unwrap_or(key).trim_start_matches(['#', ';', ' ']);
        let is_credential = (CREDENTIAL_KEYS.contains(&setting) || (value.contains("://") && value.contains('@')))
            && !value.contains("${");
        let host = key.strip_prefix("//").and_then(|location| location.split('/').next());
        filtered.has_removed_credentials |= is_credential;
        if line.starts_with(['#', ';']) || (is_credential && host.is_some_and(|host| !required_hosts.contains(host))) {
            continue;
        }
        if is_credential {
            let name = format!("{CREDENTIAL_VARIABLE_PREFIX}{}", filtered.variables.len() + 1);
            filtered.text += &format!("{key}=${{{name}}}\n");
            filtered.variables.insert(name, unquote(value).to_owned());
        } else {
            filtered.text += &format!("{line}\n");
        }
    }
    filtered
}

/// Whether an installed dependency of the package in `directory` looks private: it is scoped, and restricted or unlicensed.
fn has_private_dependency(directory: &Path) -> bool {
    let manifest = read_manifest(directory);
    let groups = ["dependencies", "devDependencies"].into_iter().filter_map(|group| manifest[group].as_object());
    let scoped_names = groups.flat_map(|group| group.keys()).filter(|name| name.starts_with('@'));
    scoped_names.filter_map(|name| find_in_node_modules(directory, name)).map(|it| read_manifest(&it)).any(|package| {
        package["publishConfig"]["access"] == "restricted"
            || package["license"].as_str().is_none_or(|license| license == "UNLICENSED")
    })
}

/// What a confined agent gets in place of the user's registry settings.
#[derive(Default)]
pub struct SandboxSettings {
    pub denied_files: Vec<PathBuf>,
    pub variables: BTreeMap<String, String>,
}

impl SandboxSettings {
    /// `allowed_hosts` get their credentials, as do the registries that the settings select. `package_directory` is
    /// relative to `root`.
    pub fn create(
        home: &Home,
        root: &Path,
        package_directory: &Path,
        allowed_hosts: &[String],
        environment: &Environment,
    ) -> Result<Self> {
        let directories = Vec::from_iter(package_directory.ancestors().map(|directory| root.join(directory)));
        let uses_manager = |manager| directories.iter().any(|directory| PackageManager::detect(directory).0 == manager);
        let uses_berry = directories.iter().any(|directory| yarn::is_berry(directory));
        let mut sandbox_settings = Self::default();
        for (file, is_used) in [(BERRY_USER_FILE, uses_berry), (BUN_USER_FILE, uses_manager(PackageManager::Bun))] {
            // Yarn 1 reads `.yarnrc.yml` for `yarnPath`.
            let is_read = is_used || (file == BERRY_USER_FILE && uses_manager(PackageManager::Yarn));
            sandbox_settings.denied_files.extend((!is_read).then(|| expand_tilde(Path::new(file))));
        }
        // Yarn 1 fails if it cannot read `~/.npmrc`.
        if uses_manager(PackageManager::Yarn) && !uses_berry {
            return Ok(sandbox_settings);
        }
        let files = list_npmrc_files(environment);
        let settings = read_files(&files);
        let registry_settings = RegistrySettings::read(root, package_directory, environment);
        let mut required_hosts = registry_settings.list_hosts();
        // A login to the public registry is usually for publishing.
        let scope_pattern = Regex::new(r"(?m)^\s*@[^:\s]+:registry\s*=\s*\S*//registry\.npmjs\.org")?;
        let has_private_scope = scope_pattern.is_match(registry_settings.as_text());
        if !has_private_scope && !directories.iter().any(|directory| has_private_dependency(directory)) {
            required_hosts.retain(|host| !PUBLIC_HOSTS.contains(&host.as_str()));
        }
        required_hosts.extend(allowed_hosts.iter().cloned());
        let filtered = filter_settings(&settings, &required_hosts);
        if !filtered.has_removed_credentials {
            return Ok(sandbox_settings);
        }
        let copy = home.cache().join(format!("agents/npmrc-{:.12}", crate::compute_fingerprint([&filtered.text])));
        write_atomic(&copy, filtered.text.as_bytes(), Durability::Unsynced)?;
        sandbox_settings.denied_files.extend(files);
        sandbox_settings.variables = filtered.variables;
        let copy_variables = USER_CONFIG_VARIABLES.map(|name| (name.to_owned(), copy.to_string_lossy().into_owned()));
        sandbox_settings.variables.extend(copy_variables);
        Ok(sandbox_settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_of_required_hosts_are_passed_on() {
        let settings = "@acme:registry=https://npm.acme.test/\r\n//npm.acme.test/:_authToken = \"acme-1234\"\r\n\
                        //registry.npmjs.org/:_authToken=publish-1234\n; //old.test/:_authToken=old-1234\n\
                        //other.test/:_authToken=${OTHER_TOKEN}\nproxy=http://me:proxy-1234@proxy.test\n";
        let filtered = filter_settings(settings, &["npm.acme.test".to_owned()].into());
        let expected = "@acme:registry=https://npm.acme.test/\n//npm.acme.test/:_authToken=${EXECBRO_REGISTRY_AUTH_1}\n\
                        //other.test/:_authToken=${OTHER_TOKEN}\nproxy=${EXECBRO_REGISTRY_AUTH_2}\n";
        assert_eq!(filtered.text, expected);
        assert_eq!(Vec::from_iter(filtered.variables.values()), ["acme-1234", "http://me:proxy-1234@proxy.test"]);
        assert!(!filter_settings("fund=false\n", &BTreeSet::new()).has_removed_credentials);
    }
}
