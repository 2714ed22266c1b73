//! CocoaPods, xcodebuild, and the `java` that a project's own gradlew starts.

use std::path::Path;
use std::time::Instant;

use execbro_drivers::tree;
use regex::Regex;
use serde_json::{Value, json};

use super::{Call, Hardware, Reply, reply_failure, reply_success};
use crate::support::{read_file, write_file};

fn capture_first_group(pattern: &str, file: &Path) -> Option<String> {
    Some(Regex::new(pattern).unwrap().captures(&read_file(file))?[1].to_owned())
}

/// Tests put markers such as `does-not-compile` into the native sources, or into the config that generates them.
fn contains_text_recursively(directory: &Path, arguments: &str) -> bool {
    tree::list_children(directory).iter().any(|path| {
        if path.is_dir() { contains_text_recursively(path, arguments) } else { read_file(path).contains(arguments) }
    })
}

fn has_utf8_locale(call: &Call) -> bool {
    let environment = call.read_environment();
    let find_value = |prefix: &&str| environment.iter().find_map(|pair| pair.strip_prefix(*prefix));
    ["LC_ALL=", "LC_CTYPE=", "LANG="].iter().find_map(find_value).is_some_and(|locale| locale.ends_with("UTF-8"))
}

impl Hardware {
    pub(super) fn handle_build_tool(&self, call: &Call, tool: &str, arguments: &[&str]) -> Option<Reply> {
        let toolchain = self.lock_state().toolchain;
        match (tool, arguments) {
            ("xcodebuild", ["-version"]) => {
                let major_version = if self.lock_state().is_xcode_26 { 26 } else { 27 };
                reply_success(format!("Xcode {major_version}.{toolchain}\nBuild version 17A1\n"))
            }
            ("java", ["--version"]) => reply_success(format!("openjdk 17.0.{toolchain}\n")),
            ("pod", ["--version"]) => reply_success("1.16.2\n"),
            ("pod", _) if !has_utf8_locale(call) => {
                reply_failure(1, "Unicode Normalization not appropriate for ASCII-8BIT (Encoding::CompatibilityError)")
            }
            ("pod", ["install"]) => {
                let project = tree::list_children(&call.cwd)
                    .into_iter()
                    .find(|path| path.extension().is_some_and(|extension| extension == "xcodeproj"))?;
                write_file(&project.with_extension("xcworkspace").join("contents.xcworkspacedata"), "");
                write_file(&call.cwd.join("Podfile.lock"), "PODS:\n");
                reply_success("Pod installation complete!\n")
            }
            ("xcodebuild", _) => self.handle_xcodebuild(call, arguments),
            ("java", _) if arguments.contains(&"app:assembleDebug") => self.handle_gradle(call),
            _ => None,
        }
    }

    /// Returns the artifact's contents, or `None` if the sources do not compile.
    fn simulate_compile(&self, call: &Call, platform: &'static str, id: &str) -> Option<Value> {
        self.lock_state().builds.push(platform);
        let started_at = Instant::now();
        self.block_while(call, |state| state.are_builds_blocked || started_at.elapsed() < state.build_time);
        let has_package = |package: &str| call.cwd.join("../node_modules").join(package).exists();
        let slug = capture_first_group(r#""slug": "([^"]+)""#, &call.cwd.join("../app.json"));
        let build = json!({"id": id, "reactNative": has_package("react-native"), "expo": has_package("expo"), "devClient": has_package("expo-dev-client"), "slug": slug, "crashes": contains_text_recursively(&call.cwd, "crashes-at-launch")});
        let has_dependencies = has_package("react-native") || !call.cwd.join("../package.json").exists();
        (super::is_alive(call.pid) && has_dependencies && !contains_text_recursively(&call.cwd, "does-not-compile"))
            .then_some(build)
    }

    fn handle_xcodebuild(&self, call: &Call, arguments: &[&str]) -> Option<Reply> {
        let value = |flag: &str| arguments.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1]);
        let workspace = call.cwd.join(value("-workspace").or(value("-project"))?);
        let scheme = value("-scheme")?;
        let project = workspace.with_file_name(format!("{scheme}.xcodeproj/project.pbxproj"));
        let simulator =
            value("-destination")?.strip_prefix("id=").filter(|id| self.lock_state().devices.contains_key(id));
        if !workspace.exists()
            || !project.exists()
            || (simulator.is_none() && value("-destination")? != "generic/platform=iOS Simulator")
            || value("-configuration").is_some_and(|name| name != "Debug")
        {
            return reply_failure(65, "xcodebuild: error: no such workspace, scheme or destination");
        }
        let derived = value("-derivedDataPath").map_or(self.home.join("Library/DerivedData"), Into::into);
        let products = derived.join("Build/Products/Debug-iphonesimulator");
        let name = format!("{scheme}.app");
        if arguments.ends_with(&["-showBuildSettings", "-json"]) {
            let target = |extension, name| json!({"buildSettings": {"WRAPPER_EXTENSION": extension, "TARGET_BUILD_DIR": products, "FULL_PRODUCT_NAME": name}});
            return reply_success(format!("{:#}", json!([target("appex", "Widget.appex"), target("app", &name)])));
        }
        let id = capture_first_group(r#"PRODUCT_BUNDLE_IDENTIFIER = "?([\w.]+)"#, &project)?;
        let Some(build) = self.simulate_compile(call, "ios", &id) else {
            return reply_failure(65, "AppDelegate.swift:7:1: error: cannot find 'it' in scope\n** BUILD FAILED **");
        };
        let info = format!(
            "<?xml version=\"1.0\"?><plist version=\"1.0\"><dict><key>CFBundleIdentifier</key><string>{id}</string></dict></plist>"
        );
        write_file(&products.join(&name).join("Info.plist"), &info);
        write_file(&products.join(&name).join("build.json"), &build.to_string());
        let action = if arguments.contains(&"test") { "TEST" } else { "BUILD" };
        reply_success(format!(
            "SwiftCompile normal arm64 App.swift\nApp.swift:3:9: warning: 'it' was never used\n** {action} SUCCEEDED **\n"
        ))
    }

    /// Simulates a project with flavors and id suffixes, so that neither the APK path nor the id is the default.
    fn handle_gradle(&self, call: &Call) -> Option<Reply> {
        let namespace = capture_first_group(r"applicationId '([\w.]+)'", &call.cwd.join("app/build.gradle"))?;
        let Some(mut build) = self.simulate_compile(call, "android", &namespace) else {
            return reply_failure(1, "e: MainActivity.kt:7:1 Unresolved reference\nBUILD FAILED in 1s");
        };
        build["activity"] = format!("{namespace}.MainActivity").into();
        for flavor in ["dev", "staging"] {
            let directory = call.cwd.join(format!("app/build/outputs/apk/{flavor}/debug"));
            let id = format!("{namespace}.{flavor}");
            let file = format!("app-{flavor}-debug.apk");
            build["id"] = id.clone().into();
            write_file(&directory.join(&file), &build.to_string());
            let metadata = json!({"applicationId": id, "elements": [{"outputFile": file}]});
            write_file(&directory.join("output-metadata.json"), &metadata.to_string());
        }
        reply_success("BUILD SUCCESSFUL in 1s\n")
    }
}
