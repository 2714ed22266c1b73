//! The example app with its real dependencies, and a real browser to run it in.

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use execbro_drivers::metro::Metro;
use execbro_drivers::shell::Environment;
use execbro_drivers::{compute_fingerprint, tree};
use execbro_resources::{ConditionType, TaskStatus};
use serde_json::{Value, json};

use super::{Repo, TestEnvironment, acquire_lock, merge_json, project_path, read_file, tool_path};

/// A script that changes the app's accent colour.
pub fn set_accent_color_script(color: &str) -> String {
    format!("sed -i.old 's/accent: \"#[0-9a-f]*/accent: \"{color}/' src/theme.ts; rm src/theme.ts.old")
}

/// Returns the accent color in the proof, which must be equal on all of the Task's devices.
#[track_caller]
pub fn get_verified_color(status: &TaskStatus) -> String {
    assert!(status.conditions.is_true(ConditionType::Verified), "{}", status.message);
    let mut colors: Vec<String> = status
        .proof
        .iter()
        .flat_map(|proof| &proof.screenshots)
        .map(|path| TestEnvironment::read_header_color(path))
        .collect();
    colors.dedup();
    colors.join(" and ")
}

impl TestEnvironment {
    /// Lets npm install the example app from the cache that `tests/install` filled.
    pub fn use_npm_cache(&mut self) {
        self.set_variable("npm_config_cache", tool_path("npm-cache")).set_variable("npm_config_offline", "true");
        // The cache is keyed by registry, so this machine's registry setting must be preserved.
        static REGISTRY: OnceLock<String> = OnceLock::new();
        let query_npm_registry = || {
            super::Output::from_command(std::process::Command::new("npm").args(["config", "get", "registry"]), "")
                .expect_success()
        };
        self.set_variable("npm_config_registry", REGISTRY.get_or_init(query_npm_registry));
        // Cold bundles would take a third of the test time. The benchmarks must not use the shared cache.
        if env!("CARGO_CRATE_NAME") == "e2e" {
            let preload = project_path("tests/e2e/support/shared-metro-cache.js");
            self.set_variable("NODE_OPTIONS", format!("--require {}", json!(preload)));
            self.set_variable("SHARED_METRO_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("metro/metro-cache"));
        }
    }

    pub fn create_example_checkout(&self) -> Repo {
        self.create_app_checkout("examples/app")
    }

    pub fn create_app_checkout(&self, app: &str) -> Repo {
        let script = "mkdir -p \"$HOME/code/shop\" && tar -cf - --exclude=node_modules --exclude=.expo . | tar -xf - -C \"$HOME/code/shop\"";
        self.run_shell(&project_path(app), script);
        self.create_checkout("shop", &[])
    }

    pub fn warm_cache(&mut self) {
        self.warm_cache_for("examples/app");
    }

    /// Seeds the cache with the dependencies of `app`, with no capacity for a prewarmed copy, which would be unused.
    pub fn warm_cache_for(&mut self, app: &str) {
        self.use_npm_cache();
        let package_cache = fill_package_cache_once(app);
        let mut byte_count = 0.0;
        for source in tree::list_children(&package_cache) {
            let entry = self.home().cache().join("packages").join(source.file_name().unwrap());
            tree::copy(&source.join("contents.json"), &entry.join("contents.json")).unwrap();
            // A Task only reads the pristine copy. A prewarmed copy of this link would let it move the shared files.
            std::os::unix::fs::symlink(source.join("pristine"), entry.join("pristine")).unwrap();
            let manifest: Value = serde_json::from_str(&read_file(entry.join("contents.json"))).unwrap();
            byte_count += manifest["bytes"].as_f64().unwrap();
        }
        self.update_config(json!({"maxCacheGb": 1.5 * byte_count / 1e9}));
        // Whether an early proof starts depends on the machine's load.
        self.update_config(json!({"proveEarly": false, "sessionReport": {"video": "off"}}));
    }

    /// Undoes the setting of [`Self::warm_cache_for`], which saves the time of encoding.
    pub fn enable_recordings(&mut self) {
        self.update_config(json!({"sessionReport": {"video": "all"}}));
    }

    /// The example app as the Repo `shop`, with the DeviceSlot `browser`.
    pub fn create_example_repo(&mut self, spec: Value) -> Repo {
        self.warm_cache();
        let repo = self.create_example_checkout();
        self.apply_resource("Repo", "shop", merge_json(json!({"path": repo.path}), &spec));
        self.apply_resource("DeviceSlot", "browser", json!({"platform": "web"}));
        repo
    }

    /// The colour of a screenshot's top right corner, which is the app's header.
    pub fn read_header_color(screenshot: &Path) -> String {
        let file = std::io::BufReader::new(std::fs::File::open(screenshot).unwrap());
        let mut decoder = png::Decoder::new(file);
        decoder.set_transformations(png::Transformations::EXPAND);
        let mut reader = decoder.read_info().unwrap();
        let row = reader.next_row().unwrap().unwrap();
        let pixel = row.data().chunks(row.data().len() / 780).last().unwrap();
        format!("#{:02x}{:02x}{:02x}", pixel[0], pixel[1], pixel[2])
    }
}

/// A package cache that a real Task on `app` filled, kept between test runs.
fn fill_package_cache_once(app: &str) -> PathBuf {
    let name = format!("packages-{}", app.replace('/', "-"));
    let _lock = acquire_lock(&name);
    let mut env = TestEnvironment::new();
    let manifests = ["package-lock.json", "package.json"].map(|file| project_path(app).join(file));
    let sources =
        ["install.rs", "cache.rs", "relocation.rs"].map(|file| project_path("drivers/src/packages").join(file));
    let node_version = env.run_shell(&env.root, "node --version");
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let package_cache =
        parent.join(compute_fingerprint(manifests.iter().chain(&sources).map(read_file).chain([node_version])));
    if !package_cache.exists() {
        tree::remove(&parent).unwrap();
        env.use_npm_cache();
        env.apply_resource("Repo", "shop", json!({"path": env.create_app_checkout(app).path}));
        env.start_controller();
        env.apply_task("install", "true", json!({}));
        env.wait_for_success("install");
        env.kill_all_processes();
        let partial = parent.join("partial");
        for entry in tree::list_children(&env.home().cache().join("packages")) {
            for file in ["contents.json", "pristine"] {
                tree::copy(&entry.join(file), &partial.join(entry.file_name().unwrap()).join(file)).unwrap();
            }
        }
        std::fs::rename(partial, &package_cache).unwrap();
    }
    package_cache
}

impl TestEnvironment {
    /// Copies the dependencies into a checkout of the example app, and starts its Metro on `first_port` as a user
    /// would.
    pub fn start_metro(&self, app: &Path, variables: &[(&str, &str)]) -> Child {
        self.start_metro_with_installation(app, "app", variables)
    }

    /// As `start_metro`, for any app; `installation` names the directory in `target/tools` that has its dependencies.
    pub fn start_metro_with_installation(&self, app: &Path, installation: &str, variables: &[(&str, &str)]) -> Child {
        tree::copy(&tool_path(installation).join("node_modules"), &app.join("node_modules")).unwrap();
        let metro = Metro { app: app.to_owned(), port: self.first_port };
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("metro");
        std::fs::create_dir_all(&cache).unwrap();
        let template = metro.build_command(&cache, &Environment::default());
        let mut command = self.create_command(template.get_program());
        command.args(template.get_args()).current_dir(app).envs(variables.iter().copied());
        command.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        metro.wait_until_ready(Duration::from_mins(5)).unwrap();
        process
    }
}
