//! What pnpm needs in order to work inside an agent's sandbox.

use std::ffi::OsString;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::shell::Environment;

const LOCK_NAMES: [&str; 4] = ["dir", "metadata-mutation", "store-operation", "verify-deps-install"];

/// Creates pnpm's lock directories, which are under `XDG_RUNTIME_DIR` or else `/tmp`, regardless of `TMPDIR`.
pub(crate) fn create_lock_directories(parent: &Path, environment: &Environment) -> Vec<PathBuf> {
    let user_id = rustix::process::geteuid().as_raw();
    let is_owned_by_user = |directory: &PathBuf| {
        let _ = std::fs::DirBuilder::new().mode(0o700).create(directory);
        // Any user can create a symlink at this path.
        directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user_id)
    };
    let directories = LOCK_NAMES.iter().map(|name| parent.join(format!("pnpm-{name}-locks-{user_id}")));
    environment.find_program("pnpm").map_or_default(|_| directories.filter(is_owned_by_user).collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModulesManifest {
    /// Ends in the version of the store's layout.
    store_dir: PathBuf,
}

/// Returns the variable that pins pnpm to the store from which `directory` was installed. A sandbox allows no hard
/// links from that store, so pnpm would select another one and then reject changes to the installed packages.
pub fn read_store_variable(root: &Path, directory: &Path) -> Option<(String, OsString)> {
    let files = directory.ancestors().map(|directory| root.join(directory).join("node_modules/.modules.yaml"));
    let text = files.filter(|file| file.is_file()).find_map(|file| std::fs::read_to_string(file).ok())?;
    let ModulesManifest { store_dir } = serde_saphyr::from_str(&text).ok()?;
    let manager = if store_dir.ends_with("v3") || store_dir.ends_with("v10") { "npm" } else { "pnpm" };
    Some((format!("{manager}_config_store_dir"), store_dir.parent()?.into()))
}
