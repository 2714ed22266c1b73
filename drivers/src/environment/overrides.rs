//! Variables that are set or removed for a project's commands, whatever the controller and the `envFile` define.

use std::collections::BTreeMap;
use std::ffi::OsString;

/// `None` removes the variable.
pub type Overrides = BTreeMap<String, Option<OsString>>;

/// The variables that select the mode of Babel, Metro, Jest and the package managers.
pub const MODE_VARIABLES: [&str; 2] = ["NODE_ENV", "BABEL_ENV"];

const PACKAGE_MANAGER_PREFIXES: [&str; 4] = ["npm_config_", "pnpm_config_", "bun_config_", "yarn_"];
/// The settings that exclude a group of dependencies from an install.
const OMISSION_SETTINGS: [&str; 7] = ["omit", "only", "production", "prod", "dev", "optional", "ignore_optional"];

/// In a linked worktree, these build systems default to the cache of the user's checkout. The paths are relative to
/// the workspace root, and `node_modules` is never committed.
const LOCAL_CACHE_VARIABLES: [(&str, &str); 4] = [
    ("TURBO_CACHE_DIR", "node_modules/.cache/turbo"),
    ("NX_CACHE_DIRECTORY", "node_modules/.cache/nx"),
    ("NX_WORKSPACE_DATA_DIRECTORY", "node_modules/.cache/nx-workspace-data"),
    // A daemon would be ended with the run that started it.
    ("NX_DAEMON", "false"),
];

/// With these, a build system runs each task instead of replaying a local or remote cache entry.
const CACHE_BYPASS_VARIABLES: [(&str, &str); 5] = [
    ("TURBO_FORCE", "true"),
    ("NX_SKIP_NX_CACHE", "true"),
    ("NX_SKIP_REMOTE_CACHE", "true"),
    ("MOON_CACHE", "off"),
    ("WIREIT_CACHE", "none"),
];

/// Returns the overrides for a development checkout whose commands would otherwise get `variables`.
pub fn build_development_overrides<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Overrides {
    let production_variables = variables.into_iter().filter(|(name, value)| selects_production(name, value));
    production_variables.map(|(name, _)| (name.to_owned(), None)).chain(to_overrides(&LOCAL_CACHE_VARIABLES)).collect()
}

/// Returns the additional overrides for commands whose result judges the agent's work.
pub fn build_check_overrides() -> Overrides {
    to_overrides(&CACHE_BYPASS_VARIABLES)
}

fn to_overrides(variables: &[(&str, &str)]) -> Overrides {
    variables.iter().map(|(name, value)| ((*name).to_owned(), Some(value.into()))).collect()
}

fn selects_production(name: &str, value: &str) -> bool {
    let lowercase_name = name.to_lowercase();
    let setting = PACKAGE_MANAGER_PREFIXES.iter().find_map(|prefix| lowercase_name.strip_prefix(prefix));
    setting.is_some_and(|setting| OMISSION_SETTINGS.contains(&setting))
        || (MODE_VARIABLES.contains(&name) && value == "production")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_that_select_production_are_removed() {
        let overrides = build_development_overrides([
            ("NODE_ENV", "production"),
            ("BABEL_ENV", "test"),
            ("APP_ENV", "production"),
            ("NPM_CONFIG_OMIT", "dev"),
            ("npm_config_registry", "http://127.0.0.1/"),
            ("YARN_PRODUCTION", "true"),
        ]);
        let removed = Vec::from_iter(overrides.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name));
        assert_eq!(removed, ["NODE_ENV", "NPM_CONFIG_OMIT", "YARN_PRODUCTION"]);
    }
}
