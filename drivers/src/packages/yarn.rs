//! Yarn 2 and later, called Berry, which shares little more than its name with Yarn 1.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::PackageManager;
use crate::environment::overrides::Overrides;
use crate::shell::Environment;

/// What an install writes outside `node_modules`, relative to the package root.
const INSTALL_ARTIFACTS: [&str; 6] =
    [".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json", ".yarn/cache", ".yarn/unplugged", ".yarn/install-state.gz"];

/// Whether the package in `directory` is installed by Berry.
pub(super) fn is_berry(directory: &Path) -> bool {
    let lockfile = || std::fs::read_to_string(directory.join("yarn.lock")).unwrap_or_default();
    match PackageManager::detect(directory) {
        (PackageManager::Yarn, Some(version)) if version.major > 1 => true,
        (PackageManager::Yarn, _) => lockfile().lines().any(|line| line == "__metadata:"),
        _ => false,
    }
}

/// Returns the setting `name` from the `.yarnrc.yml` in `directory`.
pub(super) fn read_setting(directory: &Path, name: &str) -> Option<String> {
    let settings: Value = serde_saphyr::from_str(&std::fs::read_to_string(directory.join(".yarnrc.yml")).ok()?).ok()?;
    settings[name].as_str().map(String::from)
}

/// Whether an install in `package_root`, which is relative to `root`, uses Plug'n'Play. That is Berry's default.
pub fn uses_pnp(root: &Path, package_root: &Path, environment: &Environment) -> bool {
    let home_directory = environment.get("HOME").map(PathBuf::from);
    let mut directories = package_root.ancestors().map(|directory| root.join(directory)).chain(home_directory);
    let linker = environment.get("YARN_NODE_LINKER").and_then(|value| value.into_string().ok());
    let linker = linker.or_else(|| directories.find_map(|directory| read_setting(&directory, "nodeLinker")));
    is_berry(&root.join(package_root)) && linker.is_none_or(|linker| linker == "pnp")
}

/// Whether `path` is, or is inside, something that an install writes.
pub fn is_install_artifact(path: &Path) -> bool {
    path.ancestors().any(|ancestor| INSTALL_ARTIFACTS.iter().any(|artifact| ancestor.ends_with(artifact)))
}

/// Returns the files in `directory` that hold the packages of a Plug'n'Play install, or map to them.
pub fn list_pnp_artifacts(directory: &Path) -> Vec<PathBuf> {
    let artifacts = [".pnp.cjs", ".pnp.loader.mjs", ".yarn/unplugged"].iter().map(|name| directory.join(name));
    artifacts.filter(|path| path.exists()).collect()
}

/// Returns the variables with which Berry uses the proxy of an agent's sandbox. It ignores `HTTP_PROXY`, whose value
/// is known only inside the sandbox, but expands references in its own settings.
pub fn get_sandbox_overrides(root: &Path, package_directory: &Path) -> Overrides {
    let uses_berry = package_directory.ancestors().any(|directory| is_berry(&root.join(directory)));
    let names = ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().filter(|_| uses_berry);
    names.map(|name| (format!("YARN_{name}"), Some(format!("${{{name}:-}}").into()))).collect()
}

/// Returns the directories in which Berry caches packages, if `environment` moves them.
pub(crate) fn list_relocated_caches(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let data_directory = environment.get("XDG_DATA_HOME").map(|path| Path::new(&path).join("yarn/berry"));
    environment.get("YARN_GLOBAL_FOLDER").map(PathBuf::from).into_iter().chain(data_directory)
}
