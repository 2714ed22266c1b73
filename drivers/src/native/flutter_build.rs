//! A Flutter app's debug build, made with no device.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cocoapods::UTF8_LOCALE;
use super::{Os, android_build, ios_build};
use crate::shell::{self, Environment};
use crate::tree;

/// The built app and its id.
pub(super) fn build_app(os: Os, app: &Path, environment: &Environment) -> Result<(PathBuf, String)> {
    let target: &[&str] = if os == Os::Ios { &["ios", "--simulator"] } else { &["apk"] };
    let mut flutter = environment.build_command("flutter", app);
    if os == Os::Ios {
        flutter.envs(UTF8_LOCALE);
    }
    shell::run_logged(flutter.arg("build").args(target).arg("--debug"), "flutter build")?;
    if os == Os::Android {
        return android_build::find_apk(&app.join("build/app"), None);
    }
    let mut app_bundle = tree::list_children(&app.join("build/ios/iphonesimulator")).into_iter();
    let app_bundle = app_bundle.find(|path| path.extension().is_some_and(|extension| extension == "app"));
    ios_build::pair_with_bundle_id(app_bundle.context("Flutter built no app")?)
}
