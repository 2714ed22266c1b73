//! Creating, repairing and removing a linked worktree.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::{Home, failpoint};
use walkdir::{DirEntry, WalkDir};

use super::isolation::{SCRIPT_CONFIG, end_isolation};
use super::locks::{REFTABLE_LOCK, is_lock};
use super::{Checkout, Git};
use crate::shell::Environment;
use crate::trash::Trash;
use crate::tree;

const SHARED_LOCKS: [&str; 4] = ["packed-refs.new", "packed-refs.lock", "config.lock", "objects/maintenance.lock"];

pub struct Worktree<'a> {
    pub home: &'a Home,
    pub checkout: &'a Checkout,
    pub path: &'a Path,
    pub branch: &'a str,
}

/// Lists the git directory of each linked worktree, with the worktree path that it records.
pub(super) fn list_linked_worktrees(common_dir: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> + use<> {
    tree::list_children(&common_dir.join("worktrees")).into_iter().filter_map(|entry| {
        let link = std::fs::read_to_string(entry.join("gitdir")).ok()?;
        let worktree = entry.join(link.trim_end_matches('\n')).parent()?.to_owned();
        Some((entry, worktree))
    })
}

impl Worktree<'_> {
    /// Checks the branch out at the path, which must not exist.
    pub fn create(&self, environment: &Environment) -> Result<()> {
        {
            // Git fails if it reads the entry of a worktree that another git is still adding.
            let _lock = self.checkout.acquire_lock(self.home, "worktrees")?;
            self.clear_stale_locks()?;
            self.list_registrations().iter().try_for_each(|stale| tree::remove(stale))?;
            let mut add = Git::new(self.checkout.root(), environment)
                .with_config("core.fsync=none")
                .build_command(["worktree", "add"]);
            crate::shell::capture_stdout(add.args(["--quiet", "--no-checkout"]).arg(self.path).arg(self.branch))?;
        }
        failpoint::record_side_effect(format_args!("worktree added"));
        self.checkout.copy_filter_keys(&self.git_dir()?)?;
        let git = self
            .checkout
            .run_filter_scripts_in_checkout(Git::new(self.path, environment))?
            .with_config("checkout.workers=0");
        if super::PrewarmedCheckout::for_checkout(self.checkout, self.home).move_into_worktree(
            self.checkout,
            &git,
            &self.git_dir()?,
            self.home,
        )? {
            // Unlike `read-tree`, `checkout` checks the files on several cores.
            let git = git.clone().with_config("core.hooksPath=/dev/null");
            git.run(["checkout", "--quiet", "--force", "--no-recurse-submodules"])?;
        } else {
            git.run(["read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"])?;
        }
        git.refresh_unnormalized_files()?;
        self.mark_current()?;
        super::submodules::check_out_submodules(
            &Git::new(self.path, environment).with_config("checkout.workers=0"),
            self.checkout.get_submodule_source(),
        )
    }

    /// Lists the git directories that are registered for a worktree at this path.
    fn list_registrations(&self) -> Vec<PathBuf> {
        let resolve_path = |worktree: &Path| Some(worktree.parent()?.canonicalize().ok()?.join(worktree.file_name()?));
        let resolved_path = resolve_path(self.path);
        let linked = list_linked_worktrees(self.checkout.common_dir());
        linked
            .filter(|(_, path)| resolved_path.is_some() && resolve_path(path) == resolved_path)
            .map(|(entry, _)| entry)
            .collect()
    }

    pub(super) fn git_dir(&self) -> Result<PathBuf> {
        self.list_registrations()
            .pop()
            .with_context(|| format!("git no longer knows the worktree {}", self.path.display()))
    }

    /// Not opened as bare, which in a repository with reftables would give the HEAD of the user's checkout.
    pub(super) fn open_repository(&self) -> Result<git2::Repository> {
        Ok(git2::Repository::open(self.git_dir()?)?)
    }

    /// With the settings that the project's scripts have written.
    pub(super) fn create_git(&self, environment: &Environment) -> Result<Git> {
        let script_config = self.git_dir()?.join(SCRIPT_CONFIG);
        Ok(Git::new(self.path, environment).with_config(format!("include.path={}", script_config.display())))
    }

    /// Ends the isolation, removes the locks that a killed git left, and imports the agent's refs. Nothing may be running
    /// in the worktree, which may be missing.
    pub fn clear_stale_locks(&self) -> Result<()> {
        self.list_registrations().iter().try_for_each(|git_dir| end_isolation(git_dir))?;
        let worktree_files = self
            .list_registrations()
            .into_iter()
            .flat_map(|entry| [tree::list_children(&entry), vec![entry.join(REFTABLE_LOCK)]].concat());
        let locks = worktree_files.filter(|path| is_lock(path));
        let branch_lock = self.checkout.common_dir().join(format!("refs/heads/{}.lock", self.branch));
        locks.chain([branch_lock]).try_for_each(|lock| tree::remove(&lock))?;
        self.clear_shared_locks()?;
        self.restore_rewound_branch()?;
        self.import_private_refs()
    }

    /// Even `git commit` takes locks that all worktrees share, and a stale one would block the user's git.
    fn clear_shared_locks(&self) -> Result<()> {
        self.checkout.remove_stale_reftable_locks()?;
        let get_added_time = |entry: &PathBuf| entry.join("gitdir").metadata().ok()?.modified().ok();
        let Some(created_at) = self.list_registrations().iter().filter_map(get_added_time).min() else { return Ok(()) };
        let common_directory = self.checkout.common_dir();
        let refs = WalkDir::new(common_directory.join("refs")).into_iter().flatten().map(DirEntry::into_path);
        let mut locks =
            SHARED_LOCKS.iter().map(|name| common_directory.join(name)).chain(refs.filter(|path| is_lock(path)));
        locks.try_for_each(|lock| self.checkout.remove_if_abandoned(&lock, created_at))
    }

    /// Repairs the link between the worktree and its repository. No process may be running in the worktree.
    pub fn repair(&self, fallback_commit: &str, environment: &Environment) -> Result<()> {
        self.relink()?;
        self.clear_stale_locks()?;
        self.checkout.restore_branch(self.branch, fallback_commit)?;
        let link = self.path.join(".git");
        if link.is_dir() {
            // `git init` was run in the worktree. That repository is archived beside the worktrees.
            let foreign_git_dir = self.path.with_added_extension("stray-git");
            fs_err::rename(&link, &foreign_git_dir)?;
            tree::move_to_archive(&foreign_git_dir)?;
        }
        if !self.relink()? {
            self.reregister(environment)?;
            self.relink()?;
        }
        let git_dir = self.git_dir()?;
        self.checkout.copy_filter_keys(&git_dir)?;
        if !git_dir.join("index").exists() {
            Git::new(self.path, environment).run(["read-tree", "HEAD"])?;
        }
        Ok(())
    }

    /// Git adds worktrees only in empty directories, so this adds a temporary one and points its entry at `self.path`.
    fn reregister(&self, environment: &Environment) -> Result<()> {
        let _lock = self.checkout.acquire_lock(self.home, "worktrees")?;
        let scratch = tempfile::tempdir()?;
        let temporary_worktree =
            Worktree { path: &scratch.path().join(self.path.file_name().unwrap_or_default()), ..*self };
        let mut add =
            Git::new(self.checkout.root(), environment).build_command(["worktree", "add", "--force", "--no-checkout"]);
        crate::shell::capture_stdout(add.arg(temporary_worktree.path).arg(self.branch))?;
        // The branch may have moved since the files were written.
        temporary_worktree.mark_stale()?;
        Ok(fs_err::write(
            temporary_worktree.git_dir()?.join("gitdir"),
            format!("{}\n", self.path.join(".git").display()),
        )?)
    }

    /// Removes the worktree, including uncommitted changes.
    pub fn remove(&self) -> Result<()> {
        self.clear_shared_locks()?;
        Trash(self.home.trash()).move_to_trash(self.path)?;
        failpoint::record_side_effect(format_args!("worktree thrown away"));
        let _lock = self.checkout.acquire_lock(self.home, "worktrees")?;
        self.list_registrations().iter().try_for_each(|entry| tree::remove(entry))
    }

    /// Moves a previous attempt's worktree to the archive, whichever repository it belongs to.
    pub fn archive(path: &Path) -> Result<PathBuf> {
        let archive_path = tree::move_to_archive(path)?;
        if archive_path.join(".git").is_file() {
            // The repository may have been deleted; the files are preserved in either case.
            let _ = Git::new(&archive_path, &Environment::default()).run(["worktree", "repair"]);
        }
        Ok(archive_path)
    }
}
