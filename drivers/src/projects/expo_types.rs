//! The ignored type declarations that `expo start` maintains in a user's checkout: `expo-env.d.ts`, and Expo Router's
//! typed routes. A type check gives different results without them.

use std::path::Path;

use anyhow::Result;
use execbro_disk::ignore_missing;

use crate::metro::EXPO_FLAG_VARIABLES;
use crate::packages::find_in_node_modules;
use crate::shell::{self, Environment};
use crate::tree;

/// Expo's generator also edits these.
const PRESERVED_FILES: [&str; 2] = ["tsconfig.json", ".gitignore"];

/// Generates the declarations for the routes that are in `app_directory` now. Does nothing for an app without typed
/// routes.
pub fn generate_types(app_directory: &Path, environment: &Environment) -> Result<()> {
    let Some(expo) = find_in_node_modules(app_directory, ".bin/expo").filter(|_| may_use_typed_routes(app_directory))
    else {
        return Ok(());
    };
    let mut preserved_paths = Vec::from(PRESERVED_FILES.map(|name| app_directory.join(name)));
    // It may be tracked, and Expo deletes it if typed routes are off.
    preserved_paths.extend(Some(app_directory.join("expo-env.d.ts")).filter(|path| path.exists()));
    let contents = Vec::from_iter(preserved_paths.iter().map(|path| std::fs::read(path).ok()));
    tree::remove(&app_directory.join(".expo/types"))?;

    let mut command = environment.build_command(expo, app_directory);
    // These also keep it from installing packages.
    command.args(["customize", "tsconfig.json"]).envs(EXPO_FLAG_VARIABLES.map(|name| (name, "1")));
    let result = shell::run_logged(&mut command, "expo customize tsconfig.json");
    for (path, content) in preserved_paths.iter().zip(contents) {
        match content {
            Some(content) if std::fs::read(path).ok().as_ref() != Some(&content) => fs_err::write(path, content)?,
            Some(_) => {}
            None => drop(ignore_missing(fs_err::remove_file(path))?),
        }
    }
    result
}

/// A dynamic app config can take the `typedRoutes` setting from anywhere, so only Expo can evaluate it.
fn may_use_typed_routes(app_directory: &Path) -> bool {
    let may_enable = |path: &Path| match path.file_name().and_then(|name| name.to_str()) {
        Some("app.json" | "app.config.json") => {
            std::fs::read_to_string(path).is_ok_and(|text| text.contains("typedRoutes"))
        }
        name => name.is_some_and(|name| name.starts_with("app.config.")),
    };
    app_directory.join("tsconfig.json").exists()
        && find_in_node_modules(app_directory, "expo-router").is_some()
        && tree::list_children(app_directory).iter().any(|path| may_enable(path))
}
