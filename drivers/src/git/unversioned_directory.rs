//! A directory without git. Its history is stored in an execbro-owned git directory, and nothing is added to the
//! directory itself.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use execbro_disk::{Home, Lock};
use walkdir::WalkDir;

use super::{Checkout, Git};
use crate::shell::Environment;
use crate::tree;

pub struct UnversionedDirectory {
    pub path: PathBuf,
    git_dir: PathBuf,
    lock: PathBuf,
}

impl UnversionedDirectory {
    /// The branch with a snapshot of the directory at the start of each Task.
    pub const BASE_BRANCH: &str = "snapshots";

    /// Whether `path` is a directory outside any git checkout.
    pub fn is_unversioned(path: &Path) -> bool {
        path.is_dir() && git2::Repository::discover(path).is_err_and(|error| error.code() == git2::ErrorCode::NotFound)
    }

    pub fn new(path: &Path, home: &Home) -> Result<Self> {
        let path = fs_err::canonicalize(path)?;
        let name = format!("snapshots-{:.12}", crate::compute_fingerprint([path.as_os_str().as_encoded_bytes()]));
        Ok(Self { git_dir: home.clones().join(format!("{name}.git")), lock: home.lock(&name), path })
    }

    /// An agent edits this directory directly, so a mistyped path must not expose much more than one project.
    pub fn validate_path(&self, home: &Home) -> Result<()> {
        let contains_path = |other: &Path| other.canonicalize().is_ok_and(|other| other.starts_with(&self.path));
        let contains_home =
            contains_path(home.root()) || std::env::home_dir().is_some_and(|user_home| contains_path(&user_home));
        ensure!(
            !contains_home,
            "{} is not in a git checkout, and holds too much to be one project",
            self.path.display()
        );
        match tree::list_children(&self.path).iter().find(|child| child.join(".git").exists()) {
            Some(child) => bail!(
                "{} is not in a git checkout, but holds one; did you mean {}?",
                self.path.display(),
                child.display()
            ),
            None => Ok(()),
        }
    }

    fn create_git(&self) -> Git {
        let mut git = Git::new(&self.path, &Environment::default())
            .with_config("core.autocrlf=false")
            .with_config("commit.gpgSign=false");
        git.environment.variables.insert("GIT_DIR".into(), self.git_dir.clone().into());
        git.environment.variables.insert("GIT_WORK_TREE".into(), self.path.clone().into());
        git.with_config("core.hooksPath=/dev/null")
    }

    pub fn open_history(&self) -> Result<Checkout> {
        let _lock = Lock::acquire(&self.lock)?;
        if !self.git_dir.join("info/exclude").exists() {
            fs_err::create_dir_all(self.git_dir.join("info"))?;
            tree::remove(&self.git_dir.join("config.lock"))?;
            self.create_git().run(["init", "--quiet", "--template=", "--initial-branch", Self::BASE_BRANCH])?;
            fs_err::write(self.git_dir.join("info/exclude"), "")?;
        }
        Checkout::open(&self.git_dir)
    }

    /// Commits the directory's current content to `branch`, excluding `private_files`, and returns the branch's commit.
    pub fn commit_snapshot(&self, branch: &str, private_files: &[String], message: &str) -> Result<String> {
        let history = self.open_history()?;
        let git = self.create_git().with_identity();
        let _lock = Lock::acquire(&self.lock)?;
        fs_err::write(
            self.git_dir.join("info/exclude"),
            format!("node_modules\n.expo\n{}\n", private_files.join("\n")),
        )?;
        for lock in ["index.lock", "HEAD.lock", super::locks::REFTABLE_LOCK, &format!("refs/heads/{branch}.lock")] {
            tree::remove(&self.git_dir.join(lock))?;
        }
        git.run(["add", "--all"])?;
        let parent = history.find_branch_tip(branch);
        let tree_id = git.run(["write-tree"])?;
        let parents = parent.iter().flat_map(|parent| ["-p", parent]);
        let commit = git.run(["commit-tree", &tree_id, "-m", message].into_iter().chain(parents))?;
        match parent {
            Some(parent) if history.has_same_tree(&parent, &commit)? => Ok(parent),
            _ => git.run(["update-ref", &format!("refs/heads/{branch}"), &commit]).map(|_| commit),
        }
    }

    /// Returns the regular files that the last snapshot omitted, other than `node_modules`, relative to the directory.
    pub fn list_unversioned_files(&self) -> Result<BTreeSet<PathBuf>> {
        // Git may list both a directory and the files in it.
        let mut files = BTreeSet::new();
        for root in self.list_files(&["--others", "--ignored", "--exclude-standard", "--directory"])? {
            let entries = WalkDir::new(self.path.join(root)).follow_root_links(false).into_iter();
            let entries = entries.filter_entry(|entry| entry.file_name() != "node_modules").flatten();
            for entry in entries.filter(|entry| entry.file_type().is_file()) {
                files.insert(entry.path().strip_prefix(&self.path)?.to_owned());
            }
        }
        Ok(files)
    }

    /// Lists the directory's files as of its last snapshot.
    pub fn list_files(&self, options: &[&str]) -> Result<Vec<PathBuf>> {
        self.create_git().list_files(options)
    }
}
