//! The Node version and the package manager that a repository requires.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::{Home, Lock, expand_tilde};
use semver::{Version, VersionReq};

use super::project::read_manifest;
use super::yarn;
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::environment::shell_config::MISE_CONFIG_FILES;
use crate::outage::Client;
use crate::shell::{self, Environment};
use crate::tree;

/// Where version managers install Node: the variable that overrides the directory, its defaults, the relative path to
/// the versions, and the relative path from a version to its executables.
const NODE_STORES: [(&str, &[&str], &str, &str); 6] = [
    ("NVM_DIR", &["~/.nvm", "~/.config/nvm"], "versions/node", "bin"),
    (
        "FNM_DIR",
        &["~/.local/share/fnm", "~/Library/Application Support/fnm", "~/.fnm"],
        "node-versions",
        "installation/bin",
    ),
    ("VOLTA_HOME", &["~/.volta"], "tools/image/node", "bin"),
    ("ASDF_DATA_DIR", &["~/.asdf"], "installs/nodejs", "bin"),
    ("MISE_DATA_DIR", &["~/.local/share/mise"], "installs/node", "bin"),
    ("NODENV_ROOT", &["~/.nodenv"], "versions", "bin"),
];

const LTS_NAMES: [(&str, &str); 5] =
    [("lts/hydrogen", "18"), ("lts/iron", "20"), ("lts/jod", "22"), ("lts/krypton", "24"), ("lts/lithium", "26")];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackageManager {
    Npm,
    Yarn,
    Pnpm,
    Bun,
}

impl PackageManager {
    const ALL: [Self; 4] = [Self::Pnpm, Self::Yarn, Self::Bun, Self::Npm];

    pub fn program(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Yarn => "yarn",
            Self::Pnpm => "pnpm",
            Self::Bun => "bun",
        }
    }

    pub fn check_installed(self, environment: &Environment) -> Result<()> {
        let program = self.program();
        let hint = if self == Self::Npm {
            "it comes with Node.js".to_owned()
        } else {
            format!("`npm install -g {program}` installs it")
        };
        let message = format!("the repository needs {program}, which is not on PATH; {hint}");
        ensure!(
            environment.find_program(program).is_some(),
            Diagnostic::new(DiagnosticKind::PackageManagerUnavailable, message)
        );
        Ok(())
    }

    pub(super) fn find_lockfile(self, directory: &Path) -> Option<PathBuf> {
        let names: &[&str] = match self {
            Self::Npm => &["npm-shrinkwrap.json", "package-lock.json"],
            Self::Yarn => &["yarn.lock"],
            Self::Pnpm => &["pnpm-lock.yaml"],
            Self::Bun => &["bun.lock", "bun.lockb"],
        };
        names.iter().map(|name| directory.join(name)).find(|path| path.exists())
    }

    pub(super) fn from_lockfile(directory: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|manager| manager.find_lockfile(directory).is_some())
    }

    /// Returns the package manager of `directory`, and its version if `packageManager` pins one.
    pub fn detect(directory: &Path) -> (Self, Option<Version>) {
        let pinned = read_manifest(directory)["packageManager"].as_str().and_then(|pin| {
            let (name, version) = pin.split('+').next()?.split_once('@')?;
            Some((Self::ALL.into_iter().find(|manager| manager.program() == name)?, version.parse().ok()))
        });
        pinned.unwrap_or_else(|| (Self::from_lockfile(directory).unwrap_or(Self::Npm), None))
    }

    /// Downloads `version` from the registry once, and returns the directory of its executables.
    pub(super) fn fetch_version(self, version: &Version, home: &Home, environment: &Environment) -> Result<PathBuf> {
        let package = if self == Self::Yarn && version.major > 1 { "@yarnpkg/cli-dist" } else { self.program() };
        Ok(fetch_tool(package, &version.to_string(), home, environment)?.join(".bin"))
    }
}

/// Checks that the Node and the package manager for an install in `package_root` are available, and describes them.
pub fn check_toolchain(
    root: &Path,
    package_root: &Path,
    app_directory: &Path,
    environment: &Environment,
) -> Result<String, Diagnostic> {
    let (node_version, node_directory) = resolve_pinned_node(root, app_directory, environment)
        .map_err(|error| Diagnostic::from_error(DiagnosticKind::NodeNotInstalled, error))?;
    let mut environment = environment.clone();
    environment.tool_dirs.splice(..0, node_directory);
    let directory = root.join(package_root);
    let (manager, pinned_version) = PackageManager::detect(&directory);
    // npm fetches a pinned manager.
    let result = match pinned_version {
        Some(_) => PackageManager::Npm.check_installed(&environment),
        None => manager.check_installed(&environment).and_then(|()| check_yarn_generation(&directory, &environment)),
    };
    result.map_err(|error| Diagnostic::from_error(DiagnosticKind::PackageManagerUnavailable, error))?;
    let suffix = pinned_version.map_or_default(|version| format!(" {version}"));
    Ok(format!("Node {node_version}, {}{suffix}", manager.program()))
}

/// Yarn 1 would discard a lockfile of a later Yarn, unless `yarnPath` makes it delegate to that version.
fn check_yarn_generation(directory: &Path, environment: &Environment) -> Result<()> {
    if !yarn::is_berry(directory) || yarn::read_setting(directory, "yarnPath").is_some() {
        return Ok(());
    }
    let version = shell::capture_stdout(environment.build_command("yarn", Path::new("/")).arg("--version"))?;
    ensure!(
        !version.starts_with("1."),
        "yarn.lock was written by Yarn 2 or later, but `yarn` on PATH is {version}; commit a `packageManager` field \
         in package.json, as `yarn set version` writes it"
    );
    Ok(())
}

/// Installs a package from the registry, once, and returns the `node_modules` that holds it.
pub(crate) fn fetch_tool(package: &str, version: &str, home: &Home, environment: &Environment) -> Result<PathBuf> {
    let name = format!("{}-{version}", package.replace('/', "-"));
    let directory = home.cache().join("tools").join(&name);
    let _lock = Lock::acquire(&home.lock(&name))?;
    if !directory.exists() {
        let partial_directory = directory.with_added_extension("partial");
        tree::remove(&partial_directory)?;
        fs_err::create_dir_all(&partial_directory)?;
        let manifest = serde_json::json!({"dependencies": {package: version}, "allowScripts": {package: true}});
        fs_err::write(partial_directory.join("package.json"), manifest.to_string())?;
        shell::run_logged(
            environment.build_command("npm", &partial_directory).arg("install"),
            &format!("npm install {package}@{version}"),
        )
        .map_err(|error| Client::PackageManager.classify_error(error))?;
        fs_err::rename(partial_directory, &directory)?;
    }
    Ok(directory.join("node_modules"))
}

/// Returns the Node version for the package in `directory`, and the directory of its executables unless it is the one
/// on `PATH`. An exact match takes precedence over the same major version.
pub fn resolve_pinned_node(
    root: &Path,
    directory: &Path,
    environment: &Environment,
) -> Result<(Version, Option<PathBuf>)> {
    let node_on_path = shell::capture_stdout(environment.build_command("node", Path::new("/")).arg("--version")).ok();
    let node_on_path = node_on_path.and_then(|text| Some((parse_version(&text)?, None)));
    let pin = directory.ancestors().find_map(|directory| read_pin(&root.join(directory)));
    let Some((pin, requirement)) = pin.and_then(|pin| Some((pin.clone(), VersionReq::parse(&format!("={pin}")).ok()?)))
    else {
        return node_on_path.context("Node.js is not on PATH; install it from https://nodejs.org");
    };
    let installed: Vec<(Version, Option<PathBuf>)> =
        node_on_path.into_iter().chain(list_installed_nodes(environment)).collect();
    let has_same_major =
        |version: &Version| requirement.comparators.iter().all(|comparator| comparator.major == version.major);
    let exact_match = installed.iter().find(|(version, _)| requirement.matches(version));
    match exact_match.or_else(|| installed.iter().find(|(version, _)| has_same_major(version))) {
        Some(node) => Ok(node.clone()),
        None => bail!(Diagnostic::new(
            DiagnosticKind::NodeNotInstalled,
            format!(
                "the repository asks for Node {pin}, which is not installed; install it with nvm, fnm, volta, asdf or mise"
            )
        )),
    }
}

fn parse_version(text: &str) -> Option<Version> {
    text.trim().trim_start_matches('v').parse().ok()
}

fn read_pin(directory: &Path) -> Option<String> {
    let read = |name: &str| Some(std::fs::read_to_string(directory.join(name)).ok()?.replace('\u{feff}', ""));
    let parse_first_token =
        |text: String| text.lines().find(|line| !line.starts_with('#'))?.split_whitespace().next().map(String::from);
    let parse_tool_versions = |text: String| {
        parse_first_token(
            text.lines().find_map(|line| line.strip_prefix("nodejs ").or(line.strip_prefix("node ")))?.to_owned(),
        )
    };
    // mise gives its own files precedence too.
    let pin = MISE_CONFIG_FILES.iter().find_map(|name| parse_mise_pin(&read(name)?));
    let pin = pin.or_else(|| [".nvmrc", ".node-version"].iter().find_map(|name| parse_first_token(read(name)?)));
    let pin = pin.or_else(|| parse_tool_versions(read(".tool-versions")?));
    let pin = pin.or_else(|| read_manifest(directory)["volta"]["node"].as_str().map(String::from))?.to_lowercase();
    Some(
        LTS_NAMES
            .iter()
            .find(|(name, _)| *name == pin)
            .map_or(pin.trim_start_matches('v'), |(_, major)| major)
            .to_owned(),
    )
}

/// Returns the Node version in a mise config: a string, a table with `version`, or a list whose first entry is either.
fn parse_mise_pin(config: &str) -> Option<String> {
    let config: serde_json::Value = toml::from_str(config).ok()?;
    let entry = ["node", "nodejs", "core:node"].iter().find_map(|name| config["tools"].get(name))?;
    let entry = entry.get(0).unwrap_or(entry);
    let version = entry.get("version").unwrap_or(entry).as_str()?;
    Some(version.trim_start_matches("prefix:").replace("lts-", "lts/"))
}

/// Newest first.
fn list_installed_nodes(environment: &Environment) -> Vec<(Version, Option<PathBuf>)> {
    let mut nodes = Vec::new();
    for (variable, defaults, versions, bin_directory) in NODE_STORES {
        let stores = environment.get(variable).map(PathBuf::from).into_iter();
        for store in stores.chain(defaults.iter().map(|path| expand_tilde(Path::new(path)))) {
            nodes.extend(tree::list_children(&store.join(versions)).into_iter().filter_map(|directory| {
                Some((parse_version(directory.file_name()?.to_str()?)?, Some(directory.join(bin_directory))))
            }));
        }
    }
    nodes.sort_by(|a, b| b.cmp(a));
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_node_pin_from_each_mise_config_form() {
        for (file, content, expected) in [
            ("mise.toml", "[tools]\nnode = \"22.1\" # pinned\n", Some("22.1")),
            (".mise.toml", "\u{feff}tools.nodejs = ['24', '22']\r\n", Some("24")),
            (".config/mise/config.toml", "[tools]\nnode = { version = 'prefix:20' }", Some("20")),
            ("mise/config.toml", "[tools.node]\nversion = 'lts-jod'", Some("22")),
            ("mise.toml", "[env]\nnode = '18'\n[tools]\nruby = '3'", None),
        ] {
            let directory = tempfile::tempdir().unwrap();
            std::fs::create_dir_all(directory.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(directory.path().join(file), content).unwrap();
            assert_eq!(read_pin(directory.path()).as_deref(), expected, "{content}");
        }
    }
}
