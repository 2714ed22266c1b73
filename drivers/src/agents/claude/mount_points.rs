//! Removes the empty files and directories that Claude Code's Linux sandbox creates as mount points.
//!
//! Those in the shared git directory serve every confined agent of the repository, and deleting one would detach its
//! read-only mount. So each agent holds a shared lock, and they are removed only under the exclusive lock.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Home, read_json};

use crate::tree;

/// An empty directory that the sandbox puts into the directories that it protects from being replaced.
const MARKER: &str = ".claude-sandbox-noreplace";

/// Relative to a git directory, children before their parents. Git treats each the same whether empty or missing.
const GIT_MOUNT_POINTS: [&str; 13] = [
    "NOTES_MERGE_WORKTREE",
    "branches",
    "config.worktree",
    "glab-cli",
    "hooks",
    "info",
    "lfs/tmp",
    "lfs",
    "modules",
    "objects/info/alternates",
    "objects/info/commit-graphs",
    "objects/info",
    "remotes",
];

/// The mount points in one repository's git directory.
pub(super) struct GitMountPoints {
    common_dir: PathBuf,
    lock_file: PathBuf,
    /// Lists the candidates that existed before the first agent started, which are the user's.
    snapshot_file: PathBuf,
}

impl GitMountPoints {
    pub fn new(home: &Home, common_dir: &Path) -> Result<Self> {
        let common_dir = fs_err::canonicalize(common_dir)?;
        let key = crate::compute_fingerprint([common_dir.as_os_str().as_encoded_bytes()]);
        let directory = home.root().join("runs/sandboxes");
        let lock_file = directory.join(format!("{key}.lock"));
        Ok(Self { common_dir, lock_file, snapshot_file: directory.join(format!("{key}.json")) })
    }

    /// Returns a shared lock that survives `exec`. No mount point is removed while a process has it open.
    pub fn acquire_shared_lock(&self) -> Result<File> {
        let directory = self.lock_file.parent().unwrap_or(Path::new("/"));
        fs_err::create_dir_all(directory)?;
        let lock = self.open_lock_file()?;
        lock.lock_shared()?;
        rustix::io::fcntl_setfd(&lock, rustix::io::FdFlags::empty())?;
        let existing_paths = self.list_candidates().filter(|path| self.common_dir.join(path).exists());
        let snapshot = tempfile::NamedTempFile::new_in(directory)?;
        serde_json::to_writer(&snapshot, &Vec::from_iter(existing_paths.map(|path| path.display().to_string())))?;
        // An existing snapshot is older, and so has none of another agent's mount points.
        match snapshot.persist_noclobber(&self.snapshot_file) {
            Err(error) if error.error.kind() != std::io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(lock),
        }
    }

    /// Does nothing while an agent runs in the repository; the last one's commit or save step removes them.
    fn remove_if_unused(&self) -> Result<()> {
        if !self.snapshot_file.exists() {
            return Ok(());
        }
        let lock = self.open_lock_file()?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(()),
            result => result?,
        }
        // A power cut can leave the snapshot empty.
        if let Ok(Some(existing_paths)) = read_json::<BTreeSet<PathBuf>>(&self.snapshot_file) {
            for path in self.list_candidates().filter(|path| !existing_paths.contains(path)) {
                remove_if_empty(&self.common_dir.join(path));
            }
        }
        let config_lock = self.common_dir.join("config.lock");
        if is_read_only_placeholder(&config_lock) {
            fs_err::remove_file(config_lock)?;
        }
        execbro_disk::ignore_missing(fs_err::remove_file(&self.snapshot_file))?;
        Ok(())
    }

    fn open_lock_file(&self) -> Result<File> {
        Ok(fs_err::OpenOptions::new().create(true).append(true).open(&self.lock_file)?.into_file())
    }

    /// Returns paths relative to the common directory, children before their parents.
    fn list_candidates(&self) -> impl Iterator<Item = PathBuf> {
        let worktrees = tree::list_children(&self.common_dir.join("worktrees"));
        let git_dirs =
            worktrees.into_iter().filter_map(|path| Some(path.strip_prefix(&self.common_dir).ok()?.to_owned()));
        let mount_points =
            git_dirs.chain([PathBuf::new()]).flat_map(|git_dir| GIT_MOUNT_POINTS.map(|name| git_dir.join(name)));
        mount_points.flat_map(|path| [path.join(MARKER), path])
    }
}

fn remove_if_empty(path: &Path) {
    let is_empty_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0);
    // `remove_dir` fails for anything but an empty directory.
    let _ = if is_empty_file { std::fs::remove_file(path) } else { std::fs::remove_dir(path) };
}

fn is_read_only_placeholder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| {
        metadata.is_file() && metadata.len() == 0 && metadata.permissions().mode() & 0o777 == 0o444
    })
}

/// Removes the mount points that a killed sandbox leaves in `worktree`, where they would be committed. No process may be
/// running in `worktree`.
pub fn clear_sandbox_leftovers(worktree: &Path, git_common_dir: &Path) {
    let is_dotfile = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let dotfiles = tree::list_children(worktree).into_iter().filter(is_dotfile);
    let mut placeholders = Vec::from_iter(dotfiles.chain(tree::list_children(&worktree.join(".claude"))));
    placeholders.retain(|path| is_read_only_placeholder(path));
    // A killed sandbox's `config.lock` blocks the user's `git config`, so it cannot wait.
    if !placeholders.is_empty() {
        placeholders.extend(Some(git_common_dir.join("config.lock")).filter(|path| is_read_only_placeholder(path)));
    }
    for path in placeholders {
        let _ = std::fs::remove_file(path);
    }
}

/// Removes the mount points in `git_common_dir`, unless a confined agent is running in that repository.
pub fn remove_git_mount_points(home: &Home, git_common_dir: &Path) {
    if let Err(error) = GitMountPoints::new(home, git_common_dir).and_then(|it| it.remove_if_unused()) {
        eprintln!("warning: cannot remove the sandbox's mount points from {}: {error:#}", git_common_dir.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_empty_mount_points_are_removed_and_only_after_the_last_agent() {
        let root = tempfile::tempdir().unwrap();
        let git_dir = root.path().join(".git");
        std::fs::create_dir_all(git_dir.join("branches")).unwrap();
        let mount_points = GitMountPoints::new(&Home::open(&root.path().join("state")).unwrap(), &git_dir).unwrap();
        let first_lock = mount_points.acquire_shared_lock().unwrap();
        std::fs::create_dir_all(git_dir.join("lfs/tmp").join(MARKER)).unwrap();
        std::fs::write(git_dir.join("config.worktree"), "[core]\n").unwrap();
        let second_lock = mount_points.acquire_shared_lock().unwrap();
        drop(first_lock);
        mount_points.remove_if_unused().unwrap();
        assert!(git_dir.join("lfs/tmp").exists());
        drop(second_lock);
        mount_points.remove_if_unused().unwrap();
        let remaining_paths = BTreeSet::from_iter(tree::list_children(&git_dir));
        assert_eq!(remaining_paths, ["branches", "config.worktree"].map(|name| git_dir.join(name)).into());
    }
}
