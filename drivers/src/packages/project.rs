//! A repository's apps and package roots, derived from its tracked files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ignore::overrides::OverrideBuilder;
use serde_json::Value;

use super::PackageManager;
use super::install::LIFECYCLE_SCRIPTS;
use crate::environment::shell_config::{DIRENV_CONFIG_FILE, MISE_CONFIG_FILES};
use crate::git::{Checkout, Git};
use crate::projects::{DetectedProject, detect_projects};
use crate::shell::{self, Environment};

/// The files whose content selects the app, Node and the package manager.
const DESCRIPTIVE_FILES: [&str; 9] = [
    "package.json",
    "pubspec.yaml",
    "pnpm-workspace.yaml",
    "yarn.lock",
    ".yarnrc.yml",
    ".nvmrc",
    ".node-version",
    ".tool-versions",
    ".gitmodules",
];
/// The files of which only the presence matters.
const MARKER_FILES: [&str; 9] = [
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "bun.lock",
    "bun.lockb",
    "app.json",
    "app.config.js",
    "app.config.ts",
    "lib/main.dart",
];

pub struct Project {
    pub(super) root: PathBuf,
    pub(super) tracked_files: Vec<PathBuf>,
    /// Each `package.json`, by its directory. An unparsable one is null; its package manager reports the error.
    pub(super) manifests: BTreeMap<PathBuf, Value>,
}

impl Project {
    pub fn read(root: &Path) -> Result<Self> {
        Ok(Self::from_files(root, Git::new(root, &Environment::default()).list_files(&[])?))
    }

    /// Describes `commit` without checking it out, by writing only the relevant files into the empty `directory`.
    pub fn export(checkout: &Checkout, commit: &str, directory: &Path) -> Result<Self> {
        let snapshot = checkout.read_snapshot(commit, Path::new(""))?.context("the commit has no tree")?;
        for file in snapshot.files() {
            let matches = |names: &[&str]| names.iter().any(|name| file.ends_with(name));
            let content = if matches(&DESCRIPTIVE_FILES) {
                // A symbolic link counts as empty.
                snapshot.read(file, u64::MAX).ok().flatten().unwrap_or_default()
            } else if matches(&MARKER_FILES) {
                Vec::new()
            } else if matches(&MISE_CONFIG_FILES) || matches(&[DIRENV_CONFIG_FILE]) {
                if snapshot.read(file, 0).is_err() {
                    continue;
                }
                // These are compared with the user's files, so git's filters must apply.
                let mut command = Environment::default().build_command("git", checkout.root());
                shell::capture_bytes(command.args(["cat-file", "--filters", &format!("{commit}:{}", file.display())]))?
            } else {
                continue;
            };
            if file.components().all(|component| matches!(component, std::path::Component::Normal(_))) {
                fs_err::create_dir_all(directory.join(file).with_file_name(""))?;
                fs_err::write(directory.join(file), content)?;
            }
        }
        Ok(Self::from_files(directory, snapshot.files().cloned().collect()))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn read_pnpm_workspace(&self, package_root: &Path) -> Value {
        let text = std::fs::read_to_string(self.root.join(package_root).join("pnpm-workspace.yaml"));
        text.ok().and_then(|text| serde_saphyr::from_str(&text).ok()).unwrap_or_default()
    }

    /// Returns the file that defines the workspace at `package_root`, and its patterns of member directories.
    pub(super) fn read_workspace_patterns(&self, package_root: &Path) -> (PathBuf, Vec<String>) {
        let pnpm_settings = self.read_pnpm_workspace(package_root);
        let (file_name, workspaces) = match &self.manifests[package_root]["workspaces"] {
            Value::Null => ("pnpm-workspace.yaml", &pnpm_settings),
            workspaces => ("package.json", workspaces),
        };
        let patterns = workspaces.get("packages").unwrap_or(workspaces).as_array().into_iter().flatten();
        let patterns = patterns.filter_map(Value::as_str).map(|pattern| pattern.trim_start_matches("./").to_owned());
        (package_root.join(file_name), patterns.collect())
    }

    /// Returns the directories of the other packages of the workspace at `package_root`.
    pub(super) fn list_workspace_members(&self, package_root: &Path) -> Vec<&Path> {
        let mut builder = OverrideBuilder::new(package_root);
        let (_, patterns) = self.read_workspace_patterns(package_root);
        for pattern in patterns {
            let _ = builder.add(&pattern);
        }
        let Ok(globs) = builder.build() else { return Vec::new() };
        let directories = self.manifests.keys().map(PathBuf::as_path);
        directories
            .filter(|directory| *directory != package_root && globs.matched(directory, true).is_whitelist())
            .collect()
    }

    pub fn from_files(root: &Path, tracked_files: Vec<PathBuf>) -> Self {
        let is_manifest =
            |file: &&PathBuf| file.ends_with("package.json") && !file.iter().any(|part| part == "node_modules");
        let directories = tracked_files.iter().filter(is_manifest).filter_map(|file| file.parent());
        let manifests =
            directories.map(|directory| (directory.to_owned(), read_manifest(&root.join(directory)))).collect();
        Self { root: root.to_owned(), tracked_files, manifests }
    }

    pub fn file_count(&self) -> usize {
        self.tracked_files.len()
    }

    /// Whether any package has lifecycle scripts that run on install.
    pub fn has_lifecycle_scripts(&self) -> bool {
        self.manifests
            .values()
            .any(|manifest| LIFECYCLE_SCRIPTS.iter().any(|name| manifest["scripts"].get(name).is_some()))
    }

    /// Validates and normalizes the app directory that the user has configured.
    pub fn resolve_configured_app(&self, base_directory: &Path, configured_directory: &Path) -> Result<PathBuf> {
        let directory: PathBuf = base_directory.join(configured_directory).iter().filter(|part| *part != ".").collect();
        ensure!(
            self.manifests.contains_key(&directory) || self.detect_apps().iter().any(|app| app.root == directory),
            "the Repo's appDir, {}, has no committed package.json, Flutter app or Xcode project",
            configured_directory.display()
        );
        Ok(directory)
    }

    fn detect_apps(&self) -> Vec<DetectedProject> {
        detect_projects(&self.root, &self.tracked_files)
            .into_iter()
            .filter(|package| package.is_app && package.owner.is_none())
            .collect()
    }

    /// Returns the directory of the single app at or below `base_directory`, if there is one. React Native apps take
    /// precedence.
    pub fn find_app(&self, base_directory: &Path) -> Result<Option<PathBuf>> {
        let mut candidates = self.detect_apps();
        candidates.retain(|app| app.root.starts_with(base_directory));
        let has_metro = candidates.iter().any(|app| app.framework.uses_metro());
        let mut apps = Vec::from_iter(
            candidates.iter().filter(|app| app.framework.uses_metro() == has_metro).map(|app| &app.root),
        );
        // Libraries depend on React Native too, but have no app config.
        let has_config = |directory: &&PathBuf| {
            ["app.json", "app.config.js", "app.config.ts"]
                .iter()
                .any(|name| self.root.join(directory).join(name).exists())
        };
        if apps.iter().any(has_config) {
            apps.retain(has_config);
        }
        match apps.as_slice() {
            [] => Ok(None),
            [first, rest @ ..] if rest.iter().all(|other| other.starts_with(first)) => Ok(Some((*first).clone())),
            _ => {
                let names: Vec<String> = apps.iter().map(|directory| directory.display().to_string()).collect();
                bail!("The repository has several apps ({}); choose one with the Repo's appDir.", names.join(", "))
            }
        }
    }

    /// Returns the directories to install in for an app at `app_dir`, outermost first: each ancestor that has a
    /// lockfile or, without any lockfile, the one that npm would use.
    pub fn find_package_roots(&self, app_dir: &Path) -> Vec<PathBuf> {
        let mut packages: Vec<&Path> =
            app_dir.ancestors().filter(|directory| self.manifests.contains_key(*directory)).collect();
        packages.reverse();
        let lockfile_directories =
            packages.iter().filter(|directory| PackageManager::from_lockfile(&self.root.join(directory)).is_some());
        let lockfile_directories: Vec<PathBuf> = lockfile_directories.map(PathBuf::from).collect();
        if !lockfile_directories.is_empty() {
            return lockfile_directories;
        }
        let workspace = packages.iter().find(|directory| self.manifests[**directory].get("workspaces").is_some());
        workspace.or(packages.last()).map(PathBuf::from).into_iter().collect()
    }
}

/// Resolves `name` from `directory` as Node would, without searching above the worktree.
pub fn find_in_node_modules(directory: &Path, name: &str) -> Option<PathBuf> {
    // An unversioned directory has no such bound.
    let worktree = directory.ancestors().find(|directory| directory.join(".git").exists());
    let directories =
        directory.ancestors().take_while(|directory| worktree.is_none_or(|worktree| directory.starts_with(worktree)));
    directories.map(|directory| directory.join("node_modules").join(name)).find(|path| path.exists())
}

pub fn read_manifest(directory: &Path) -> Value {
    // Reading a named pipe would block indefinitely.
    let file = Some(directory.join("package.json")).filter(|file| file.is_file());
    let text = file.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}
