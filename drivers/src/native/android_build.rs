//! A debug APK, built with no device.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::read_json;
use serde_json::Value;
use walkdir::WalkDir;

use crate::shell::{self, Environment};

/// Returns the built APK and its application id. Of several flavors, selects the one with `requested_id`, or else the
/// first.
pub(super) fn build_apk(
    app: &Path,
    requested_id: Option<&str>,
    environment: &Environment,
) -> Result<(PathBuf, String)> {
    let android = app.join("android");
    // An emulator has its host's architecture, and the template would build four.
    let abi = if cfg!(target_arch = "aarch64") { "arm64-v8a" } else { "x86_64" };
    let mut gradle = environment.build_command("sh", &android);
    // No daemon: the build's processes are ended with it.
    gradle.args(["gradlew", "app:assembleDebug", "-x", "lint", "-x", "test", "--build-cache", "--no-daemon"]);
    gradle.arg(format!("-PreactNativeArchitectures={abi}"));
    gradle.envs(
        super::adb::find_sdk_root()
            .filter(|_| environment.get("ANDROID_HOME").is_none())
            .map(|root| ("ANDROID_HOME", root)),
    );
    shell::run_logged(&mut gradle, "gradlew app:assembleDebug")?;
    find_apk(&android.join("app/build"), requested_id)
}

/// Searches Gradle's outputs in an app module's `build_directory`.
pub(super) fn find_apk(build_directory: &Path, requested_id: Option<&str>) -> Result<(PathBuf, String)> {
    let files = WalkDir::new(build_directory.join("outputs/apk")).sort_by_file_name().into_iter().flatten();
    let outputs = files.filter(|file| file.file_name() == "output-metadata.json").filter_map(|file| {
        let metadata: Value = read_json(file.path()).ok()??;
        Some((
            file.path().with_file_name(metadata["elements"][0]["outputFile"].as_str()?),
            metadata["applicationId"].as_str()?.to_owned(),
        ))
    });
    outputs.min_by_key(|(_, id)| Some(id.as_str()) != requested_id).context("Gradle built no APK")
}
