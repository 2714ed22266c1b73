//! A simulator .app, built with no device.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::cocoapods::{self, UTF8_LOCALE};
use crate::shell::{self, Environment};
use crate::tree;

/// Returns the built app and its bundle id. `project_directory` contains the Xcode project.
pub(super) fn build_app(
    repo_root: &Path,
    project_directory: PathBuf,
    environment: &Environment,
) -> Result<(PathBuf, String)> {
    if project_directory.join("Podfile").exists() {
        cocoapods::install_pods(repo_root, &project_directory, environment)?;
    }
    let find = |extension: &str| {
        tree::list_children(&project_directory)
            .into_iter()
            .find(|path| path.extension().is_some_and(|actual_extension| actual_extension == extension))
    };
    let (flag, project) = find("xcworkspace")
        .map(|path| ("-workspace", path))
        .or(find("xcodeproj").map(|path| ("-project", path)))
        .context("ios/ has no Xcode project")?;
    let architecture = if cfg!(target_arch = "aarch64") { "ARCHS=arm64" } else { "ARCHS=x86_64" };
    let xcodebuild = || {
        let mut command = environment.build_command("xcodebuild", &project_directory);
        command.envs(UTF8_LOCALE).arg(flag).arg(&project).arg("-scheme").arg(project.file_stem().unwrap_or_default());
        command
            .args(["-configuration", "Debug", "-destination", "generic/platform=iOS Simulator", "-derivedDataPath"])
            .arg(project_directory.join("build"));
        // Otherwise a build phase would start another Metro.
        command.args([architecture, "COMPILER_INDEX_STORE_ENABLE=NO"]).env("RCT_NO_LAUNCH_PACKAGER", "true");
        command
    };
    shell::run_logged(xcodebuild().arg("-quiet"), "xcodebuild")?;
    find_build_product(&mut xcodebuild())
}

/// The app that this call of xcodebuild has built, and its bundle id.
pub fn find_build_product(xcodebuild: &mut std::process::Command) -> Result<(PathBuf, String)> {
    let listing = shell::capture_stdout(xcodebuild.args(["-showBuildSettings", "-json"]))?;
    let targets: Vec<Value> = serde_json::from_str(&listing[listing.find("[\n").unwrap_or(0)..])
        .context("`xcodebuild -showBuildSettings -json` did not say where the app is")?;
    let settings =
        targets.iter().map(|target| &target["buildSettings"]).find(|settings| settings["WRAPPER_EXTENSION"] == "app");
    let get_setting =
        |name: &str| settings.and_then(|settings| settings[name].as_str()).context("the Xcode scheme builds no app");
    let app_bundle = Path::new(get_setting("TARGET_BUILD_DIR")?).join(get_setting("FULL_PRODUCT_NAME")?);
    pair_with_bundle_id(app_bundle)
}

pub(super) fn pair_with_bundle_id(app_bundle: PathBuf) -> Result<(PathBuf, String)> {
    // The project file holds only an unexpanded variable.
    let info = plist::Value::from_file(app_bundle.join("Info.plist"))?;
    let id = info
        .as_dictionary()
        .and_then(|info| info.get("CFBundleIdentifier")?.as_string())
        .context("the app has no bundle id")?;
    Ok((app_bundle, id.to_owned()))
}
