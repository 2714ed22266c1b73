//! The hooks that the user and the project's scripts had installed before an agent first ran in the worktree. execbro
//! restores them before each commit and push, so that the agent cannot disable them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::read_json;

use super::{HooksLocation, OVERLAY_DIRECTORY, SCRIPT_CONFIG, end_isolation};
use crate::git::{Git, Worktree};
use crate::shell::Environment;
use crate::tree;

/// In the worktree's git directory. It has copies of [`CONFIG_FILES`], and the two directories below.
const PIN_DIRECTORY: &str = "execbro.hooks";
/// The files that scripts wrote to the overlay's `hooks`.
const OVERLAY_FILES: &str = "overlay";
/// The untracked files of a hooks directory in the worktree, such as `.husky/_`.
const WORKTREE_FILES: &str = "worktree";
/// The files in the worktree's git directory that `git config` writes to.
const CONFIG_FILES: [&str; 2] = [SCRIPT_CONFIG, "config.worktree"];
const HOOKS_PATH_KEY: &str = "core.hooksPath";

fn read_hooks_path(config_file: &Path) -> Option<String> {
    git2::Config::open(config_file).ok()?.get_string(HOOKS_PATH_KEY).ok()
}

/// Copies each file below `source` to `target`, unless it is there with the same content and permissions.
fn restore_files(source: &Path, target: &Path) -> Result<()> {
    let read_state = |path: &Path| {
        (path.read_link().ok(), std::fs::read(path).ok(), path.symlink_metadata().map(|it| it.permissions()).ok())
    };
    for (_, file) in tree::list_files_by_size(source) {
        let destination = target.join(file.strip_prefix(source)?);
        if read_state(&file) != read_state(&destination) {
            tree::remove(&destination)?;
            tree::copy(&file, &destination)?;
        }
    }
    Ok(())
}

impl Worktree<'_> {
    /// Records the hooks, unless they are recorded already.
    pub(super) fn pin_hooks(&self, git_dir: &Path) -> Result<()> {
        let pin_directory = git_dir.join(PIN_DIRECTORY);
        if pin_directory.exists() {
            return Ok(());
        }
        let partial_directory = pin_directory.with_added_extension("partial");
        tree::remove(&partial_directory)?;
        fs_err::create_dir(&partial_directory)?;
        for name in CONFIG_FILES.into_iter().filter(|name| git_dir.join(name).exists()) {
            tree::copy(&git_dir.join(name), &partial_directory.join(name))?;
        }
        let overlay_hooks = git_dir.join(OVERLAY_DIRECTORY).join("hooks");
        let mirrored_hashes: serde_json::Value =
            read_json(&overlay_hooks.with_extension("json")).ok().flatten().unwrap_or_default();
        for (_, hook) in tree::list_files_by_size(&overlay_hooks) {
            let name = hook.strip_prefix(&overlay_hooks)?;
            let hash = crate::compute_fingerprint([std::fs::read(&hook).unwrap_or_default()]);
            if mirrored_hashes[name.to_string_lossy().as_ref()] != hash {
                tree::copy(&hook, &partial_directory.join(OVERLAY_FILES).join(name))?;
            }
        }
        for file in self.list_untracked_hook_files(git_dir).into_iter().filter(|file| !self.path.join(file).is_dir()) {
            tree::copy(&self.path.join(&file), &partial_directory.join(WORKTREE_FILES).join(file))?;
        }
        Ok(fs_err::rename(partial_directory, pin_directory)?)
    }

    /// Returns nothing unless `core.hooksPath` names a directory in the worktree.
    fn list_untracked_hook_files(&self, git_dir: &Path) -> Vec<PathBuf> {
        let script_setting = CONFIG_FILES.iter().rev().find_map(|name| read_hooks_path(&git_dir.join(name)));
        let Some(directory) = script_setting.or_else(|| self.checkout.get_config(HOOKS_PATH_KEY)) else {
            return Vec::new();
        };
        let git = Git::new(self.path, &Environment::default());
        git.list_files(&["--others", "--", &format!(":(literal){directory}")]).unwrap_or_default()
    }

    /// Ends any isolation, and reverts the changes to the pinned hooks. It deletes the overlay's version of each hook
    /// of the user's, which the next isolation mirrors again.
    pub(super) fn restore_pinned_hooks(&self) -> Result<()> {
        let git_dir = self.git_dir()?;
        let pin_directory = git_dir.join(PIN_DIRECTORY);
        if !pin_directory.exists() {
            return Ok(());
        }
        end_isolation(&git_dir)?;
        for name in CONFIG_FILES {
            let pinned_path = read_hooks_path(&pin_directory.join(name));
            if read_hooks_path(&git_dir.join(name)) != pinned_path {
                let mut config = git2::Config::open(&git_dir.join(name))?;
                // It fails if the key is missing.
                let _ = config.remove_multivar(HOOKS_PATH_KEY, ".*");
                pinned_path.map_or(Ok(()), |path| config.set_str(HOOKS_PATH_KEY, &path))?;
            }
        }
        let user_hooks = match self.checkout.locate_hooks()? {
            HooksLocation::External(directory) => directory,
            HooksLocation::Default | HooksLocation::PerWorktree => self.checkout.common_dir().join("hooks"),
        };
        let overlay_hooks = git_dir.join(OVERLAY_DIRECTORY).join("hooks");
        if overlay_hooks.is_symlink() || overlay_hooks.is_file() {
            fs_err::remove_file(&overlay_hooks)?;
        }
        for hook in tree::list_children(&user_hooks) {
            tree::remove(&overlay_hooks.join(hook.file_name().unwrap_or_default()))?;
        }
        restore_files(&pin_directory.join(OVERLAY_FILES), &overlay_hooks)?;
        restore_files(&pin_directory.join(WORKTREE_FILES), self.path)
    }

    /// Returns the paths that the hook `name` had before an agent ran, without changing the worktree. The first one
    /// that exists is the hook.
    pub(in crate::git) fn list_pinned_hook_paths(&self, name: &str) -> Result<Vec<PathBuf>> {
        let git_dir = self.git_dir()?;
        let pin_directory = git_dir.join(PIN_DIRECTORY);
        let is_pinned = pin_directory.exists();
        let config_directory = if is_pinned { &pin_directory } else { &git_dir };
        let script_setting = CONFIG_FILES.iter().rev().find_map(|file| read_hooks_path(&config_directory.join(file)));
        let script_hooks =
            if is_pinned { pin_directory.join(OVERLAY_FILES) } else { git_dir.join(OVERLAY_DIRECTORY).join("hooks") };
        let directories = match (script_setting, self.checkout.locate_hooks()?) {
            (Some(directory), _) => vec![self.path.join(directory)],
            (None, HooksLocation::PerWorktree) => {
                vec![self.path.join(self.checkout.get_config(HOOKS_PATH_KEY).unwrap_or_default())]
            }
            (None, HooksLocation::External(directory)) => vec![script_hooks, directory],
            (None, HooksLocation::Default) => vec![script_hooks, self.checkout.common_dir().join("hooks")],
        };
        Ok(directories.into_iter().map(|directory| directory.join(name)).collect())
    }
}
