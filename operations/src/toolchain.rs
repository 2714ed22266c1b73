//! The programs that a project needs: where each is, its version, and how to get it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use execbro_drivers::packages::{PackageManager, find_in_node_modules, read_manifest, resolve_pinned_node};
use execbro_drivers::projects::DetectedProject;
use execbro_drivers::shell::{self, Environment};
use serde::Serialize;

use crate::inspect::Workspace;
use crate::response::Availability;

pub(crate) const METRO_PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Long, because a version probe that times out makes a plan stale.
pub(crate) const TOOL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Tool {
    pub name: &'static str,
    pub availability: Availability,
    pub path: Option<PathBuf>,
    pub version: Option<String>,
    /// Whether a user is logged in. The account is never reported.
    pub authenticated: Option<bool>,
    pub reason: Option<String>,
}

pub(crate) struct Toolchain {
    pub directory: PathBuf,
    pub environment: Environment,
    /// The project's package manager.
    pub package_manager: &'static str,
}

fn format_install_hint(name: &str) -> String {
    let instructions = match name {
        "node" | "npm" => "install Node.js, from https://nodejs.org",
        "expo" | "react-native" => "install the project's dependencies",
        "flutter" => "install it, from https://flutter.dev",
        "xcodebuild" | "xcrun" => "install Xcode, on a Mac",
        "pod" => "`brew install cocoapods`",
        "java" => "install a JDK, and set JAVA_HOME",
        "adb" => "install the Android SDK, and set ANDROID_HOME",
        "eas" => "`npm install -g eas-cli`; only cloud builds need it",
        _ => return format!("{name} is missing; `npm install -g {name}`"),
    };
    format!("{name} is missing; {instructions}")
}

impl Toolchain {
    pub fn from_project(workspace: &Workspace, project: &DetectedProject) -> Self {
        let directory = workspace.get_project_directory(project);
        let mut environment = Environment::default();
        let node =
            project.framework.uses_metro().then(|| resolve_pinned_node(&workspace.root, &project.root, &environment));
        environment.tool_dirs.extend(node.and_then(|node| node.ok()?.1));
        let managers =
            project.root.ancestors().map(|directory| PackageManager::detect(&workspace.root.join(directory)).0);
        let manager =
            managers.into_iter().find(|manager| *manager != PackageManager::Npm).unwrap_or(PackageManager::Npm);
        Self { directory, environment, package_manager: manager.program() }
    }

    /// Probes `names` in parallel, since each tool is slow to start.
    pub fn probe_tools(&self, names: &[&'static str]) -> Vec<Tool> {
        std::thread::scope(|scope| {
            let probes = Vec::from_iter(names.iter().map(|name| scope.spawn(|| self.probe_tool(name))));
            probes.into_iter().filter_map(|probe| probe.join().ok()).collect()
        })
    }

    fn probe_tool(&self, name: &'static str) -> Tool {
        let package =
            ["expo", "react-native"].contains(&name).then(|| find_in_node_modules(&self.directory, name)).flatten();
        let java = || self.environment.get("JAVA_HOME").map(|home| Path::new(&home).join("bin/java"));
        let path = match name {
            "expo" | "react-native" => find_in_node_modules(&self.directory, &format!(".bin/{name}")),
            "adb" => self.environment.find_program(&execbro_drivers::native::find_adb_program().to_string_lossy()),
            "java" => java().filter(|java| java.exists()).or_else(|| self.environment.find_program(name)),
            "execbro" => std::env::current_exe().ok(),
            _ => self.environment.find_program(name),
        };
        let version = path.as_ref().map(|path| match (name, package) {
            (_, Some(package)) => Ok(read_manifest(&package)["version"].as_str().unwrap_or_default().to_owned()),
            ("xcrun" | "adb" | "execbro" | "expo" | "react-native", _) => Ok(String::new()),
            _ => self.run_tool(path, if name == "xcodebuild" { "-version" } else { "--version" }),
        });
        let (availability, version, reason) = match version {
            None => (Availability::Unavailable, None, Some(format_install_hint(name))),
            Some(Err(error)) => (Availability::Unverified, None, Some(format!("{error:#}"))),
            Some(Ok(text)) => (Availability::Available, text.lines().next().map(String::from), None),
        };
        Tool { name, availability, path, version, authenticated: None, reason }
    }

    pub fn run_tool(&self, program: &Path, argument: &str) -> anyhow::Result<String> {
        // Runs outside the project directory, which a tool might modify.
        shell::run_with_timeout(self.environment.build_command(program, Path::new("/")).arg(argument), "", TOOL_TIMEOUT)
    }
}
