//! Installing one package root, from the cache where that gives the same result.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::Home;

use super::registries::SETTINGS_FILES;
use super::{PackageCache, PackageManager, Project, RegistrySettings, resolve_pinned_node, yarn};
use crate::git::Git;
use crate::outage::Client;
use crate::shell::{self, Environment};

/// The lifecycle scripts that a package runs when it is installed, in order.
pub(super) const LIFECYCLE_SCRIPTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];

pub struct Install<'a> {
    project: &'a Project,
    /// Relative to the project's root.
    directory: PathBuf,
    manager: PackageManager,
    is_berry: bool,
    /// With the pinned Node and package manager first on `PATH`.
    pub environment: Environment,
    /// Changes whenever the result of an install could differ.
    pub key: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstallSource {
    Cache,
    Manager,
}

impl<'a> Install<'a> {
    pub fn plan(
        project: &'a Project,
        directory: &Path,
        app_dir: &Path,
        home: &Home,
        environment: &Environment,
    ) -> Result<Self> {
        let mut environment = environment.clone();
        let (node, node_dir) = resolve_pinned_node(&project.root, app_dir, &environment)?;
        environment.tool_dirs.splice(..0, node_dir);
        let root = project.root.join(directory);
        let (manager, version) = PackageManager::detect(&root);
        if let Some(version) = &version {
            let bin_directory = manager.fetch_version(version, home, &environment)?;
            environment.tool_dirs.insert(0, bin_directory);
        }
        manager.check_installed(&environment)?;

        let is_input = |file: &&PathBuf| {
            let is_patch = file.extension().is_some_and(|extension| extension == "patch");
            file.starts_with(directory) && (file.ends_with("package.json") || is_patch)
        };
        let mut inputs: BTreeSet<PathBuf> =
            project.tracked_files.iter().filter(is_input).map(|file| project.root.join(file)).collect();
        inputs.extend(manager.find_lockfile(&root).into_iter().chain(SETTINGS_FILES.map(|name| root.join(name))));
        let contents = inputs.iter().flat_map(|path| {
            let name = path.strip_prefix(&project.root).unwrap_or(path).as_os_str().as_encoded_bytes().to_vec();
            [name, std::fs::read(path).unwrap_or_default()]
        });
        let forbids_scripts = RegistrySettings::read(&project.root, directory, &environment).has_scripts_disabled();
        let host_description =
            format!("{} {} {node} {manager:?} {forbids_scripts}", std::env::consts::OS, std::env::consts::ARCH);
        let key = crate::compute_fingerprint(contents.chain([host_description.into_bytes()]));
        Ok(Self {
            project,
            directory: directory.to_owned(),
            manager,
            is_berry: yarn::is_berry(&root),
            environment,
            key,
        })
    }

    /// Installs the dependencies of a new worktree.
    pub fn provide_dependencies(&self, home: &Home) -> Result<InstallSource> {
        if !self.is_cacheable() {
            return self.run().map(|()| InstallSource::Manager);
        }
        let entry = PackageCache::new(home).entry(&self.key);
        if !entry.take_prewarmed_copy(&self.project.root)? {
            // Tasks that need the same tree wait here for the first one to install it.
            let _lock = entry.lock()?;
            if !entry.take_prewarmed_copy(&self.project.root)? && !entry.copy_into(&self.project.root)? {
                let installed_paths = self.install_and_list_outputs()?;
                if let Err(error) = entry.populate(&self.project.root, &installed_paths) {
                    println!("These dependencies are not cached: {error:#}");
                }
                return Ok(InstallSource::Manager);
            }
        }
        // Lifecycle scripts may read any source file, so their results are never taken from the cache.
        for script in self.list_lifecycle_scripts(&self.directory) {
            self.run_manager(&["run", script])?;
        }
        Ok(InstallSource::Cache)
    }

    /// Runs the package manager with a frozen lockfile.
    pub fn run(&self) -> Result<()> {
        let lockfile = self.manager.find_lockfile(&self.root());
        // The user's settings for the manager may omit development dependencies too.
        self.run_manager(match (self.manager, lockfile.is_some()) {
            (PackageManager::Npm, true) => &["ci", "--no-audit", "--no-fund", "--prefer-offline", "--include=dev"],
            (PackageManager::Npm, false) => {
                &["install", "--no-audit", "--no-fund", "--no-package-lock", "--include=dev"]
            }
            (PackageManager::Yarn, true) if self.is_berry => &["install", "--immutable"],
            (PackageManager::Yarn, false) if self.is_berry => &["install", "--no-immutable"],
            (PackageManager::Yarn, true) => &["install", "--frozen-lockfile", "--production=false"],
            (PackageManager::Pnpm, true) => {
                &["install", "--frozen-lockfile", "--prefer-offline", "--config.confirmModulesPurge=false"]
            }
            (_, true) => &["install", "--frozen-lockfile"],
            (PackageManager::Bun, false) => &["install", "--no-save"],
            (_, false) => &["install", "--no-lockfile"],
        })
    }

    fn root(&self) -> PathBuf {
        self.project.root.join(&self.directory)
    }

    fn run_manager(&self, arguments: &[&str]) -> Result<()> {
        let program = self.manager.program();
        let mut command = self.environment.build_command(program, &self.root());
        // These managers default to hard links into a global store, which an edit in node_modules would corrupt. pnpm's
        // `clone-or-copy` also creates hard links.
        match (self.manager, arguments.first()) {
            (PackageManager::Pnpm, Some(&"install")) => command.args(arguments).arg("--package-import-method=copy"),
            (PackageManager::Bun, Some(&"install")) if cfg!(target_os = "linux") => {
                command.args(arguments).arg("--backend=copyfile")
            }
            (PackageManager::Yarn, _) if self.is_berry => command.args(arguments).env("YARN_NM_MODE", "classic"),
            _ => command.args(arguments),
        };
        let result = shell::run_logged(&mut command, &format!("{program} {}", arguments.join(" ")));
        result.map_err(|error| if arguments[0] == "run" { error } else { Client::PackageManager.classify_error(error) })
    }

    /// Installs, and returns the paths that a cache hit must restore.
    fn install_and_list_outputs(&self) -> Result<Vec<PathBuf>> {
        let git = Git::new(&self.project.root, &self.environment);
        let list_untracked =
            || git.list_files(&["--others", "--directory"]).context("cannot list what the install made");
        let previous_paths = list_untracked()?;
        self.run()?;
        let is_dependencies = |path: &PathBuf| {
            path.iter()
                .any(|part| part == "node_modules" || part == ".yarn" || part.as_encoded_bytes().starts_with(b".pnp."))
        };
        let has_lifecycle_scripts = !self.list_lifecycle_scripts(&self.directory).is_empty();
        Ok(list_untracked()?
            .into_iter()
            .filter(|path| !previous_paths.contains(path) && (!has_lifecycle_scripts || is_dependencies(path)))
            .collect())
    }

    fn list_lifecycle_scripts(&self, directory: &Path) -> Vec<&'static str> {
        let mut scripts = LIFECYCLE_SCRIPTS.to_vec();
        scripts.retain(|name| self.project.manifests[directory]["scripts"].get(name).is_some());
        if self.is_berry {
            // Berry runs a workspace's scripts regardless of `enableScripts`, but never `prepare`.
            scripts.retain(|name| *name != "prepare");
        } else if !scripts.is_empty()
            && RegistrySettings::read(&self.project.root, &self.directory, &self.environment).has_scripts_disabled()
        {
            scripts.clear();
        }
        scripts
    }

    /// Whether the key determines the entire tree, and the tree is relocatable.
    fn is_cacheable(&self) -> bool {
        let copies_sources = self.manager != PackageManager::Npm
            && self.project.manifests.values().any(|manifest| manifest.to_string().contains("\"file:"));
        // pnpm also copies the workspace members that it injects.
        let injects_sources = |lockfile: &Path| {
            self.manager == PackageManager::Pnpm
                && std::fs::read_to_string(lockfile).is_ok_and(|text| text.contains("type: directory"))
        };
        self.manager.find_lockfile(&self.root()).is_some_and(|lockfile| !injects_sources(&lockfile))
            && !copies_sources
            && (!self.is_berry || self.uses_node_modules_linker())
            && self
                .project
                .list_workspace_members(&self.directory)
                .iter()
                .all(|member| self.list_lifecycle_scripts(member).is_empty())
    }

    /// Berry's other linkers refer to a store outside the project, which can be cleared at any time.
    fn uses_node_modules_linker(&self) -> bool {
        let linker = self.environment.get("YARN_NODE_LINKER").and_then(|value| value.into_string().ok());
        linker.or_else(|| yarn::read_setting(&self.root(), "nodeLinker")).as_deref() == Some("node-modules")
    }
}
