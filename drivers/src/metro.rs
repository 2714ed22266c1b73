//! Metro, as `expo start` or `react-native start` runs it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::{Durability, write_atomic};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::environment::overrides::MODE_VARIABLES;
use crate::native::Os;
use crate::packages::find_in_node_modules;
use crate::ports::build_loopback_client;
use crate::shell::{Environment, decode_output};

/// Any of these makes Metro stop watching files and serve old code, or move its origin.
pub const REMOVED_VARIABLES: [&str; 6] =
    ["CI", "CONTINUOUS_INTEGRATION", "BUILD_NUMBER", "RUN_ID", "GITHUB_ACTIONS", "REACT_NATIVE_PACKAGER_HOSTNAME"];

/// With these set to 1, Expo requires no login, downloads nothing, and edits none of the project's files.
pub const EXPO_FLAG_VARIABLES: [&str; 4] =
    ["EXPO_OFFLINE", "EXPO_UNSTABLE_HEADLESS", "EXPO_NO_TELEMETRY", "EXPO_NO_TYPESCRIPT_SETUP"];

/// An error in the app's code, which its author can fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AppError(pub String);

#[derive(Debug, thiserror::Error)]
#[error("Metro did not answer on port {port} within {} s", timeout.as_secs())]
pub struct MetroTimeoutError {
    port: u16,
    timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Metro {
    pub app: PathBuf,
    pub port: u16,
}

impl Metro {
    /// `cache` stores transformed modules, and may be shared by worktrees with the same build configuration.
    pub fn build_command(&self, cache: &Path, environment: &Environment) -> Command {
        let mut command = match find_in_node_modules(&self.app, ".bin/expo") {
            Some(expo) => {
                let mut command = environment.build_command(expo, &self.app);
                // Without `--dev-client`, Expo would serve Expo Go instead of the development build.
                command.args(["start", "--localhost", "--dev-client"]);
                command
            }
            None => {
                let program = find_in_node_modules(&self.app, ".bin/react-native")
                    .unwrap_or_else(|| self.app.join("node_modules/.bin/react-native"));
                let mut command = environment.build_command(program, &self.app);
                command.args(["start", "--host", "127.0.0.1", "--no-interactive"]);
                command
            }
        };
        command.args(["--port", &self.port.to_string()]).env("TMPDIR", cache);
        command.envs(EXPO_FLAG_VARIABLES.map(|variable| (variable, "1")));
        for name in REMOVED_VARIABLES.into_iter().chain(MODE_VARIABLES) {
            command.env_remove(name);
        }
        command
    }

    /// Makes Node store Metro's compiled code in `cache`. Node keys a file by its path relative to the cache directory,
    /// so that directory must be a symlink at the same relative path in each worktree.
    pub fn share_compile_cache(&self, command: &mut Command, cache: &Path) -> Result<()> {
        let Some(link) = find_in_node_modules(&self.app, ".bin").map(|bin| bin.with_file_name(".execbro-compiled"))
        else {
            return Ok(());
        };
        fs_err::create_dir_all(cache)?;
        let _ = std::fs::remove_file(&link);
        // Without the compile cache Metro is only slower.
        if std::os::unix::fs::symlink(cache, &link).is_ok() {
            command.env("NODE_COMPILE_CACHE", link).env("NODE_COMPILE_CACHE_PORTABLE", "1");
        }
        Ok(())
    }

    /// Fails if the app's packages are installed in a form that Metro cannot resolve.
    pub fn check_linker(&self) -> Result<()> {
        let has_cli =
            [".bin/expo", ".bin/react-native"].iter().any(|name| find_in_node_modules(&self.app, name).is_some());
        ensure!(
            has_cli || !self.app.ancestors().any(|directory| directory.join(".pnp.cjs").exists()),
            "Metro does not support Yarn Plug'n'Play; set `nodeLinker: node-modules` in .yarnrc.yml"
        );
        Ok(())
    }

    /// Lists the packages that the app lacks to run in a browser.
    pub fn list_missing_web_packages(&self) -> Vec<&'static str> {
        ["expo", "react-dom", "react-native-web"]
            .into_iter()
            .filter(|name| find_in_node_modules(&self.app, name).is_none())
            .collect()
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    /// Whether the port is served by a Metro for this very app.
    pub fn is_ready(&self, timeout: Duration) -> bool {
        let served_root = query_project_root(self.port, timeout).and_then(|root| root.canonicalize().ok());
        served_root.is_some() && served_root == self.app.canonicalize().ok()
    }

    pub fn wait_until_ready(&self, timeout: Duration) -> Result<()> {
        let started_at = Instant::now();
        while !self.is_ready(timeout) {
            if started_at.elapsed() > timeout {
                bail!(MetroTimeoutError { port: self.port, timeout });
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Returns the response body. An error response is an [`AppError`].
    fn fetch_url(&self, url: &str, headers: &[(&str, &str)], timeout: Duration) -> Result<String> {
        let request = headers
            .iter()
            .fold(build_loopback_client(timeout).get(url), |request, (name, value)| request.header(*name, *value));
        let mut response = match request.call() {
            Err(ureq::Error::Timeout(_)) => bail!(MetroTimeoutError { port: self.port, timeout }),
            response => response?,
        };
        let body = response.body_mut().with_config().limit(u64::MAX).lossy_utf8(true).read_to_string()?;
        // Expo Router's page for an unmatched route, which loads the app like any other.
        let is_page = response.status() == 404 && body.starts_with("<!DOCTYPE html>") && body.contains(".bundle?");
        if !response.status().is_success() && !is_page {
            bail!(AppError(format!("The bundle does not build: {}", format_bundle_error(&body))));
        }
        Ok(body)
    }

    /// Builds the bundle for `os`, or for the web, with the URL that the app will request. On a bundle error the app
    /// shows only a blank or red screen; this returns Metro's message as an [`AppError`].
    pub fn build_bundles(&self, os: Option<Os>, timeout: Duration) -> Result<()> {
        let bundles: Vec<String> = match os {
            None => {
                let page = self.fetch_url(&self.url(), &[("accept", "text/html")], timeout)?;
                let scripts = Regex::new(r#"<script[^>]* src="/([^"]*\.bundle[^"]*)""#)?;
                scripts.captures_iter(&page).map(|script| script[1].replace("&amp;", "&")).collect()
            }
            Some(os) if find_in_node_modules(&self.app, "expo").is_some() => {
                let manifest = self.fetch_url(
                    &self.url(),
                    &[("accept", "application/json"), ("expo-platform", os.name())],
                    timeout,
                )?;
                let manifest: Value = serde_json::from_str(&manifest)?;
                // Only the path is used, so that the app's config cannot choose the host.
                let path = manifest["launchAsset"]["url"].as_str().and_then(|url| url.splitn(4, '/').nth(3));
                vec![path.context("Expo's manifest names no bundle")?.to_owned()]
            }
            Some(os) => vec![format!("index.bundle?platform={}&dev=true&lazy=true&minify=false", os.name())],
        };
        bundles.iter().try_for_each(|path| self.rebuild_bundle(path, timeout))
    }

    /// Builds a bundle from the current sources, including the app's lazily loaded modules.
    pub fn rebuild_bundle(&self, path_and_query: &str, timeout: Duration) -> Result<()> {
        let url = format!("{}{}", self.url(), path_and_query.trim_start_matches('/'));
        if has_lazy_app_modules(&self.fetch_url(&url, &[], timeout)?) {
            self.fetch_url(&url.replace("lazy=true", "lazy=false"), &[], timeout)?;
        }
        Ok(())
    }
}

/// Returns `node_options` with a preload script, written into `directory`, that keeps Metro from using a cached
/// transform whose inputs have changed.
pub fn add_cache_guard(node_options: Option<OsString>, directory: &Path) -> Result<OsString> {
    let script_path = directory.join("metro-cache.cjs");
    write_atomic(&script_path, include_bytes!("../js/metro-cache.cjs"), Durability::Unsynced)?;
    let mut node_options = node_options.unwrap_or_default();
    node_options.push(format!(" --require {}", Value::from(script_path.to_string_lossy())));
    Ok(node_options)
}

/// Returns the project root of the Metro on `port`. Empty if that Metro version does not report it.
pub fn query_project_root(port: u16, timeout: Duration) -> Option<PathBuf> {
    let mut response = build_loopback_client(timeout).get(format!("http://127.0.0.1:{port}/status")).call().ok()?;
    let root = response.headers().get("x-react-native-project-root").and_then(|root| root.to_str().ok());
    let root = PathBuf::from(&*percent_decode_str(root.unwrap_or_default()).decode_utf8_lossy());
    (response.body_mut().read_to_string().ok()? == "packager-status:running").then_some(root)
}

/// Metro lists what a module imports with `import()` under `paths`.
fn has_lazy_app_modules(bundle: &str) -> bool {
    let lists = bundle.split(r#""paths":{"#).skip(1).filter_map(|rest| rest.split('}').next());
    lists.flat_map(|list| list.split(',')).any(|entry| entry.contains(".bundle?") && !entry.contains("node_modules"))
}

/// A page that Expo Router could not render on the server holds the error as data.
fn parse_page_error(page: &str) -> Option<Value> {
    let (_, data) = page.split_once(r#"<script id="_expo-static-error" type="application/json">"#)?;
    let log = serde_json::from_str::<Value>(data.split_once("</script>")?.0).ok()?["logs"][0].take();
    let parts = [&log["message"]["content"], &log["codeFrame"]["fileName"], &log["codeFrame"]["content"]];
    Some(json!({"message": Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join("\n")}))
}

fn format_bundle_error(body: &str) -> String {
    let error = parse_page_error(body).or_else(|| serde_json::from_str(body).ok()).unwrap_or_default();
    let location = error["filename"].as_str().zip(error["lineNumber"].as_u64());
    let location = location.map_or_default(|(file, line)| format!("{file}:{line}: "));
    (location + &decode_output(error["message"].as_str().unwrap_or(body).as_bytes())).chars().take(3000).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pnp_install_error_names_linker_setting() {
        let directory = tempfile::tempdir().unwrap();
        let metro = Metro { app: directory.path().join("apps/mobile"), port: 0 };
        metro.check_linker().unwrap();
        std::fs::write(directory.path().join(".pnp.cjs"), "").unwrap();
        assert!(metro.check_linker().unwrap_err().to_string().contains("nodeLinker: node-modules"));
    }
}
