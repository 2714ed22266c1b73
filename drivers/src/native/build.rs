//! Native builds, and the key under which each is made once.
//!
//! React Native's debug build holds no JavaScript and no address, so one serves every worktree and port. Flutter's
//! and Xcode's hold all the code.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::{Durability, Home, read_json, write_json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Os, android_build, flutter_build, ios_build};
use crate::packages::{fetch_tool, find_in_node_modules, read_manifest};
use crate::projects::{Framework, compute_source_fingerprint};
use crate::shell::{self, Environment};
use crate::trash::Trash;
use crate::tree;

/// For apps without Expo, which includes its own version.
const FINGERPRINT_VERSION: &str = "0.23.1";
const DESCRIPTION_FILE: &str = "artifact.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    /// The .app or .apk.
    pub file: PathBuf,
    pub id: String,
    /// Set when the app has Expo's dev client.
    pub dev_client_scheme: Option<String>,
    /// The fingerprint of what was built.
    #[serde(default)]
    #[serde(rename = "made_from")]
    pub source_fingerprint: String,
}

impl Artifact {
    /// Returns the build in the cache `directory`, if it is complete.
    pub fn load(directory: &Path) -> Option<Self> {
        let artifact: Self = read_json(&directory.join(DESCRIPTION_FILE)).ok()??;
        tree::mark_used(directory);
        Some(Self { file: directory.join(artifact.file), ..artifact }).filter(|artifact| artifact.file.exists())
    }

    /// Moves the build into the cache `directory`, replacing its content.
    pub fn store(&self, directory: &Path, home: &Home) -> Result<()> {
        let name = self.file.file_name().context("the artifact has no name")?;
        let partial_directory = self.file.with_file_name("for-the-cache");
        fs_err::create_dir_all(&partial_directory)?;
        fs_err::rename(&self.file, partial_directory.join(name))?;
        write_json(
            &partial_directory.join(DESCRIPTION_FILE),
            &Self { file: name.into(), ..self.clone() },
            Durability::Unsynced,
        )?;
        tree::sync_directory(&partial_directory)?;
        Trash(home.trash()).move_to_trash(directory)?;
        fs_err::create_dir_all(home.builds())?;
        Ok(fs_err::rename(partial_directory, directory)?)
    }
}

/// One app in one tree, for one system.
pub struct NativeApp<'a> {
    pub os: Os,
    pub root: &'a Path,
    pub app: &'a Path,
    pub environment: &'a Environment,
}

impl NativeApp<'_> {
    /// `None` for an app whose code Metro serves.
    fn detect_compiled_framework(&self) -> Option<Framework> {
        Framework::from_directory(self.app).filter(|framework| !framework.uses_metro())
    }

    fn build_expo_command(&self, arguments: &[&str]) -> Option<std::process::Command> {
        let mut command = self.environment.build_command(find_in_node_modules(self.app, ".bin/expo")?, self.app);
        command.args(arguments).env("EXPO_NO_TELEMETRY", "1").env("EXPO_OFFLINE", "1");
        Some(command)
    }

    /// The id that `package.json` gives under `execbro`, which overrides the built one.
    fn read_configured_id(&self) -> Option<String> {
        let key = if self.os == Os::Ios { "iosBundleId" } else { "androidPackageName" };
        read_manifest(self.app)["execbro"][key].as_str().map(String::from)
    }

    /// Changes only with the native sources and dependencies. Compute it before prebuild, which modifies its inputs.
    pub fn compute_fingerprint(&self, home: &Home) -> Result<String> {
        if self.detect_compiled_framework().is_some() {
            let source_hash = compute_source_fingerprint(self.root, self.app.strip_prefix(self.root)?, &[]);
            ensure!(source_hash.complete, "the source cannot be read whole: {}", source_hash.diagnostics.join("; "));
            return Ok(source_hash.value);
        }
        let script = "@expo/fingerprint/bin/cli.js";
        let bundled_script = find_in_node_modules(self.app, "expo")
            .and_then(|expo| find_in_node_modules(&expo.canonicalize().ok()?, script));
        let fetch = || {
            fetch_tool("@expo/fingerprint", FINGERPRINT_VERSION, home, self.environment)
                .map(|modules| modules.join(script))
        };
        let script = bundled_script.map_or_else(fetch, Ok)?;
        let generate = |options: &[&str]| {
            shell::capture_stdout(
                self.environment.build_command("node", self.app).arg(&script).arg("fingerprint:generate").args(options),
            )
        };
        // A version with presets ignores, by default, the app's version and edits inside native packages.
        let has_presets = generate(&["--help"])?.contains("--preset");
        let preset_arguments: &[&str] = if has_presets { &["--preset", "strict"] } else { &[] };
        let output = generate(&[&["--platform", self.os.name()], preset_arguments].concat())?;
        let report: Value =
            serde_json::from_str(output.lines().last().unwrap_or_default()).context("unreadable fingerprint")?;
        let has_dev_client = find_in_node_modules(self.app, "expo-dev-client").is_some();
        Ok(format!(
            "{} {:?} {has_dev_client}",
            report["hash"].as_str().context("no fingerprint")?,
            self.read_configured_id()
        ))
    }

    /// Hashes the other build inputs: the compiler, the CPU architecture, and the env files that the build may embed.
    pub fn hash_build_environment(&self, env_files: &[PathBuf]) -> Result<String> {
        let java =
            self.environment.get("JAVA_HOME").map_or_else(|| "java".into(), |home| Path::new(&home).join("bin/java"));
        let (program, flag, requirement) = match self.os {
            Os::Android if self.detect_compiled_framework() == Some(Framework::Xcode) => {
                bail!("an Xcode project is not for Android")
            }
            _ if self.detect_compiled_framework() == Some(Framework::Flutter) => {
                ("flutter".into(), "--version", "it needs Flutter")
            }
            Os::Ios => ("xcodebuild".into(), "-version", "building for iOS needs Xcode"),
            Os::Android => (java, "--version", "building for Android needs a JDK; set JAVA_HOME"),
        };
        let toolchain = shell::capture_stdout(self.environment.build_command(program, Path::new("/")).arg(flag))
            .context(requirement)?;
        // Flutter's output also includes the age of the release.
        let toolchain = Vec::from_iter(toolchain.lines().filter(|line| !line.contains(" ago)"))).join("\n");
        let host_inputs = [toolchain, std::env::consts::ARCH.to_owned()].map(String::into_bytes);
        let contents = env_files.iter().filter_map(|file| crate::environment::dotenv::read_content(file).ok());
        Ok(crate::compute_fingerprint(host_inputs.into_iter().chain(contents)))
    }

    pub fn format_cache_key(&self, fingerprint: &str, environment_hash: &str) -> String {
        format!("{}-{}", self.os.name(), crate::compute_fingerprint([fingerprint, environment_hash]))
    }

    /// Builds in place, which edits tracked files: call it only on a scratch copy.
    pub fn build(&self, source_fingerprint: String, on_milestone: &dyn Fn(&str)) -> Result<Artifact> {
        if self.detect_compiled_framework().is_none() && !self.app.join(self.os.name()).exists() {
            let prebuild = self.build_expo_command(&["prebuild", "--no-install", "--platform", self.os.name()]);
            let mut prebuild = prebuild
                .with_context(|| format!("the app has no {}/ folder, and no Expo to generate one", self.os.name()))?;
            shell::run_logged(&mut prebuild, "expo prebuild")?;
            on_milestone("generated");
        }
        let configured_id = self.read_configured_id();
        let (file, built_id) = match (self.detect_compiled_framework(), self.os) {
            (Some(Framework::Flutter), os) => flutter_build::build_app(os, self.app, self.environment)?,
            (Some(_), _) => ios_build::build_app(self.root, self.app.to_owned(), self.environment)?,
            (None, Os::Ios) => ios_build::build_app(self.root, self.app.join("ios"), self.environment)?,
            (None, Os::Android) => android_build::build_apk(self.app, configured_id.as_deref(), self.environment)?,
        };
        on_milestone("built");
        let id = configured_id.unwrap_or(built_id);
        let is_valid_id =
            id.starts_with(char::is_alphabetic) && id.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
        ensure!(is_valid_id, "{id:?} is not an app id");
        Ok(Artifact { file, id, dev_client_scheme: self.read_dev_client_scheme()?, source_fingerprint })
    }

    /// The scheme derives from the slug, not from the app's own scheme.
    fn read_dev_client_scheme(&self) -> Result<Option<String>> {
        let Some(mut config) = find_in_node_modules(self.app, "expo-dev-client")
            .and_then(|_| self.build_expo_command(&["config", "--json"]))
        else {
            return Ok(None);
        };
        let config: Value = serde_json::from_str(&shell::capture_stdout(&mut config)?)?;
        let slug = config["slug"].as_str().context("the app's config has no slug")?;
        Ok(Some(format!(
            "exp+{}",
            slug.replace(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c), "").to_lowercase()
        )))
    }
}
