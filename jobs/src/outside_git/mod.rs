//! What an agent changes that no commit can hold: ignored files, env files and `node_modules`.
//! The checks and the proof must not lean on any of it, and none of it may vanish unsaid.

mod backup;
mod baseline;
mod leftovers;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use execbro_disk::{Durability, ignore_missing, write_json};
use execbro_drivers::git::{self, Git, UnversionedDirectory};
use execbro_drivers::packages::{is_build_cache, yarn};
use execbro_drivers::trash::Trash;
use execbro_drivers::tree;

use self::baseline::Baseline;
pub(super) use self::leftovers::SaveMode;
use super::workspace::TaskWorkspace;

/// Whether the entry `path` of a `node_modules` holds packages, and not a tool's state.
fn is_package(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name == ".pnpm" || !name.as_encoded_bytes().starts_with(b"."))
}

impl TaskWorkspace<'_> {
    /// Everything that is not in git, a folder as one entry.
    pub fn untracked(&self) -> Result<Vec<PathBuf>> {
        Git::new(&self.path, &Default::default()).list_files(&["--others", "--directory", "--no-empty-directory"])
    }

    /// From now on, a newer file is the agent's doing.
    pub fn mark_prepared(&self) -> Result<()> {
        let mut entries = self.list_ignored()?;
        entries.retain(|entry| !self.is_dependencies(entry) && !leftovers::is_tool_state(entry));
        write_json(&self.prepared_file(), &Baseline::record(&self.path, &entries), Durability::Unsynced)?;
        Ok(ignore_missing(fs_err::remove_file(self.get_reinstall_marker())).map(drop)?)
    }

    /// It exists while files that an install or `setup` made are missing, because they were moved to `kept/`.
    pub fn get_reinstall_marker(&self) -> PathBuf {
        self.owner_file().with_extension("reinstall")
    }

    pub fn prepared_at(&self) -> SystemTime {
        self.prepared_file().metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn prepared_file(&self) -> PathBuf {
        self.owner_file().with_extension("prepared")
    }

    /// Whether the agent, or a person, had changed anything by then.
    pub fn has_edits(&self, by: SystemTime) -> Result<bool> {
        let workspace = self.get_recorded_workspace();
        let status = &self.task.status;
        let files = match self.resolved_spec.in_place {
            true => UnversionedDirectory::new(&self.path, self.home)?.list_files(&[
                "--modified",
                "--others",
                "--exclude-standard",
            ])?,
            false => git::list_edits_since(&self.path, status.commit.as_deref().unwrap_or(self.base_commit()?))?,
        };
        let is_prepared = |file: &PathBuf| {
            workspace.preexisting_paths.iter().chain(&workspace.setup_edits).any(|path| file.starts_with(path))
        };
        let is_edit = |file: &PathBuf| {
            let Ok(metadata) = self.path.join(file).symlink_metadata() else { return !is_prepared(file) };
            let written = metadata.modified().unwrap_or(by);
            // An agent's sandbox leaves empty read-only files while a command runs.
            let is_placeholder = metadata.len() == 0 && metadata.permissions().readonly();
            written <= by && !is_placeholder && !(is_prepared(file) && written <= self.prepared_at())
        };
        Ok(files.iter().any(is_edit))
    }

    /// What set-up changed in tracked files is no work of the agent's. On its own it is undone;
    /// beside real work it stays, since that work may rest on it, and the returned warning says so.
    pub fn resolve_setup_edits(&self) -> Result<Option<String>> {
        let edits = self.get_recorded_workspace().setup_edits;
        if edits.is_empty() || self.task.status.commit.is_some() {
            return Ok(None);
        }
        if self.has_edits(SystemTime::now())? {
            let names: Vec<String> = edits.iter().take(20).map(|file| file.display().to_string()).collect();
            return Ok(Some(format!(
                "The install or `setup` changed {}, which is committed with the work.",
                names.join(", ")
            )));
        }
        let restore = ["restore", "--source=HEAD", "--"].map(PathBuf::from).into_iter().chain(edits);
        Git::new(&self.path, &Default::default()).run(restore).map(|_| None)
    }

    /// The installed trees, if anything but a tool's cache in one of them has changed.
    pub fn list_modified_dependencies(&self) -> Result<Vec<PathBuf>> {
        let untracked = self.untracked()?;
        let mut trees = untracked.clone();
        trees.retain(|path| self.is_dependencies(path));
        // A zero-install repository tracks these, and then git shows the change.
        let mut pnp_artifacts = Vec::new();
        for directory in self.get_recorded_workspace().package_dir.ancestors() {
            let artifacts = yarn::list_pnp_artifacts(&self.path.join(directory)).into_iter();
            pnp_artifacts
                .extend(artifacts.filter(|path| untracked.iter().any(|entry| path.starts_with(self.path.join(entry)))));
        }
        let packages =
            trees.iter().flat_map(|path| tree::list_children(&self.path.join(path))).filter(|path| is_package(path));
        let mut packages = Vec::from_iter(packages).into_iter().chain(pnp_artifacts.clone());
        trees.extend(pnp_artifacts);
        let since = self.prepared_at();
        let has_changed =
            self.get_reinstall_marker().exists() || packages.any(|package| tree::has_changed_since(&package, since));
        Ok(if has_changed { trees } else { Vec::new() })
    }

    fn is_dependencies(&self, path: &Path) -> bool {
        path.ends_with("node_modules") && self.path.join(path).with_file_name("package.json").exists()
    }

    /// Returns the ignored paths, a directory as one entry.
    fn list_ignored(&self) -> Result<Vec<PathBuf>> {
        let options = [
            "--others",
            "--ignored",
            "--exclude-standard",
            "--exclude=node_modules",
            "--directory",
            "--no-empty-directory",
        ];
        Git::new(&self.path, &Default::default()).list_files(&options)
    }

    /// Removes the caches of build systems and linters that were written after the worktree was prepared, so that no
    /// check replays the agent's result. Returns whether one of them may have held the output of `setup`.
    pub fn remove_build_caches(&self) -> Result<bool> {
        if self.resolved_spec.repo.checks.is_empty() {
            return Ok(false);
        }
        let since = self.prepared_at();
        let mut has_removed_shared_cache = false;
        for path in self.list_ignored()? {
            let is_shared = self.is_dependencies(&path);
            let caches = match self.path.join(&path) {
                directory if is_shared => tree::list_children(&directory.join(".cache")),
                cache => Vec::from_iter(is_build_cache(&path).then_some(cache)),
            };
            for cache in caches.iter().filter(|cache| tree::has_changed_since(cache, since)) {
                Trash(self.home.trash()).move_to_trash(cache)?;
                has_removed_shared_cache |= is_shared;
            }
        }
        Ok(has_removed_shared_cache)
    }
}
