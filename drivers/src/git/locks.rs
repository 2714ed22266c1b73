//! Distinguishing a stale lock of a killed git process in the user's repository from a lock in use.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use git2::ErrorCode;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::Checkout;
use crate::tree;

/// One lock for all refs, in a repository that keeps them in tables.
pub(super) const REFTABLE_LOCK: &str = "reftable/tables.list.lock";
/// Git holds most locks only briefly.
const LOCK_RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// The number of scans for git processes that may hold a lock. Most belong to other Tasks and exit soon.
const MAX_PROCESS_SCANS: usize = 3;

pub(super) fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}

/// Whether `lock` still exists after `LOCK_RELEASE_TIMEOUT`.
pub(super) fn is_lock_persistent(lock: &Path) -> bool {
    let started_at = Instant::now();
    while lock.exists() {
        if started_at.elapsed() >= LOCK_RELEASE_TIMEOUT {
            return true;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    false
}

impl Checkout {
    /// Removes `lock` only if it was modified at or after `min_modified_time` and no git process in this repository can
    /// hold it.
    pub(super) fn remove_if_abandoned(&self, lock: &Path, min_modified_time: SystemTime) -> Result<()> {
        let get_modified_time =
            || lock.metadata().and_then(|metadata| metadata.modified()).ok().filter(|time| *time >= min_modified_time);
        let Some(time) = get_modified_time() else { return Ok(()) };
        for _ in 0..MAX_PROCESS_SCANS {
            if is_lock_persistent(lock)
                && !has_git_process_started_before(time, &self.list_repository_directories())?
                && get_modified_time() == Some(time)
            {
                return tree::remove(lock);
            }
        }
        Ok(())
    }

    /// A reftable lock blocks every git process in the repository, so a stale one is removed regardless of its origin
    /// and age.
    pub(super) fn remove_stale_reftable_locks(&self) -> Result<()> {
        self.write_refs(|| Ok(()))
    }

    /// For writes through libgit2, which a scan for git processes cannot detect.
    pub(super) fn write_refs(&self, write: impl Fn() -> Result<(), git2::Error>) -> Result<()> {
        let reftable_directory = self.common_dir().join("reftable");
        let directory_lock = std::fs::File::open(&reftable_directory).ok();
        directory_lock.iter().try_for_each(std::fs::File::lock)?;
        let started_at = Instant::now();
        loop {
            for lock in tree::list_children(&reftable_directory).iter().filter(|path| is_lock(path)) {
                self.remove_if_abandoned(lock, SystemTime::UNIX_EPOCH)?;
            }
            match write() {
                Err(error) if error.code() == ErrorCode::Locked && started_at.elapsed() < 10 * LOCK_RELEASE_TIMEOUT => {
                }
                result => return Ok(result?),
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The repository and each of its worktrees.
    fn list_repository_directories(&self) -> Vec<PathBuf> {
        let linked = super::worktree::list_linked_worktrees(self.common_dir()).map(|(_, worktree)| worktree);
        let directories = linked.chain(self.common_dir().parent().map(Path::to_owned));
        directories.filter_map(|directory| directory.canonicalize().ok()).chain([self.root().to_owned()]).collect()
    }
}

/// `git commit` holds the index for as long as its editor is open.
fn has_git_process_started_before(time: SystemTime, directories: &[PathBuf]) -> Result<bool> {
    // Process start times have a resolution of one second, and may be off by one.
    let latest_start_time = time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs() + 2;
    let mut system = System::new()?;
    let refresh_kind = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, refresh_kind.with_cwd(UpdateKind::Always));
    let is_in_repository =
        |working_directory: &Path| directories.iter().any(|directory| working_directory.starts_with(directory));
    Ok(system
        .processes_by_exact_name("git".as_ref())
        .any(|git| git.start_time() <= latest_start_time && git.cwd().is_some_and(is_in_repository)))
}
