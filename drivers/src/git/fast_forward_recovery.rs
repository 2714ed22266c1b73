//! Rolls back git's changes to the user's checkout after an interrupted fast-forward, and preserves the user's later
//! changes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use execbro_disk::{Durability, read_json, write_json};
use serde::{Deserialize, Serialize};

use super::{Checkout, Git};
use crate::shell::{self, Environment};
use crate::tree;

/// An interrupted write ends at a multiple of this size. A file of another length was truncated by the user.
const DISK_BLOCK_BYTES: usize = 512;

/// Stored on disk while git moves the branch. Changes older than the intent file were not made by git.
#[derive(Serialize, Deserialize)]
pub(super) struct FastForwardIntent {
    pub base: String,
    /// Where `base` is checked out.
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    pub from: String,
    pub to: String,
}

impl FastForwardIntent {
    pub fn path(checkout: &Checkout) -> PathBuf {
        checkout.common_dir().join("execbro-landing.json")
    }

    pub fn write(&self, checkout: &Checkout) -> Result<()> {
        write_json(&Self::path(checkout), self, Durability::Synced)
    }

    pub fn remove(checkout: &Checkout) -> Result<()> {
        tree::remove(&Self::path(checkout))
    }
}

/// Unlike the mtime, the ctime cannot be set.
fn get_ctime(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

impl Checkout {
    pub(super) fn roll_back_fast_forward(&self, environment: &Environment) -> Result<()> {
        let Some(intent) = read_json::<FastForwardIntent>(&FastForwardIntent::path(self))? else { return Ok(()) };
        let intent_metadata = fs_err::metadata(FastForwardIntent::path(self))?;
        let base_checkout = intent
            .directory
            .as_deref()
            .filter(|directory| directory.join(".git").exists())
            .map(Self::open)
            .transpose()?;
        let worktree_files = base_checkout.iter().flat_map(|base_checkout| {
            ["index", "HEAD", "ORIG_HEAD", "AUTO_MERGE", "reftable/tables.list"]
                .map(|name| base_checkout.repository.path().join(name))
        });
        let shared_files =
            ["packed-refs", &format!("refs/heads/{}", intent.base)].map(|name| self.common_dir().join(name));
        for lock in worktree_files.chain(shared_files).map(|file| file.with_added_extension("lock")) {
            self.remove_if_abandoned(&lock, intent_metadata.modified()?)?;
        }
        self.remove_stale_reftable_locks()?;
        // The branch moves last, so once it has, every change to the files is the user's.
        if let Some(base_checkout) = base_checkout
            && !self.is_in_branch(&intent.to, &intent.base)?
        {
            base_checkout.restore_files(&intent, &intent_metadata, &Git::new(base_checkout.root(), environment))?;
        }
        FastForwardIntent::remove(self)
    }

    pub(super) fn ensure_index_unlocked(&self) -> Result<()> {
        let lock = self.repository.path().join("index.lock");
        ensure!(!lock.exists(), "another git holds {}", lock.display());
        Ok(())
    }

    /// Safe to interrupt and repeat.
    fn restore_files(&self, intent: &FastForwardIntent, intent_metadata: &Metadata, git: &Git) -> Result<()> {
        self.ensure_index_unlocked()?;
        let list_differences = |subcommand: &str, diff_arguments: [&str; 2]| {
            let mut diff = git.build_command([subcommand, "-r", "-z", "--name-only", "--no-renames"]);
            anyhow::Ok(BTreeSet::from_iter(super::parse_paths(&shell::capture_bytes(
                diff.args(diff_arguments).arg("--"),
            )?)))
        };
        let from = intent.from.as_str();
        let to = intent.to.as_str();
        let committed = list_differences("diff-tree", [from, "HEAD"])?;
        let staged =
            &list_differences("diff-index", ["--cached", from])? & &list_differences("diff-index", ["--cached", to])?;
        let mut files = Vec::from_iter(&(&list_differences("diff-tree", [from, to])? - &committed) - &staged);
        let is_recently_written = |file: &Path| {
            self.read_file_metadata(file).map(|metadata| get_ctime(&metadata) >= get_ctime(intent_metadata))
        };
        files.retain(|file| {
            is_recently_written(file).is_none_or(|is_new| is_new && self.is_written_by_git(file, intent, git))
        });

        git.run_on_files(&["--literal-pathspecs", "reset", "--quiet", "HEAD"], &files)?;
        for file in &Vec::from_iter(files.iter().filter(|file| self.read_file_metadata(file).is_some())) {
            fs_err::remove_file(self.root().join(file))?;
            // An empty directory may occupy the path of a file to restore.
            let directories = file.ancestors().skip(1).filter(|directory| !directory.is_empty());
            let _ = directories.map(|directory| self.root().join(directory)).try_for_each(std::fs::remove_dir);
        }
        let missing = BTreeSet::from_iter(git.list_files(&["--deleted"])?);
        files.retain(|file| missing.contains(file));
        git.run_on_files(&["checkout-index", "--index"], &files)
    }

    /// `None` for a directory, and for a path through a symlink, which may lead outside the checkout.
    fn read_file_metadata(&self, file: &Path) -> Option<Metadata> {
        let is_link = |directory: &Path| self.root().join(directory).is_symlink();
        let metadata = self.root().join(file).symlink_metadata().ok()?;
        (!metadata.is_dir() && !file.ancestors().skip(1).any(is_link)).then_some(metadata)
    }

    /// Whether `file` contains the new version, or a partial write of either version.
    fn is_written_by_git(&self, file: &Path, intent: &FastForwardIntent, git: &Git) -> bool {
        let path = self.root().join(file);
        let target = std::fs::read_link(&path).map(|target| target.into_os_string().into_vec());
        let Ok(content) = target.or_else(|_| std::fs::read(&path)) else { return false };
        let format_object_name = |commit: &str| [OsStr::new(commit), file.as_os_str()].join(OsStr::new(":"));
        let read_filtered = |commit| {
            shell::capture_bytes(git.build_command(["cat-file", "--filters"]).arg(format_object_name(commit))).ok()
        };
        let is_partial_write =
            |full_content: &[u8]| content.len() % DISK_BLOCK_BYTES == 0 && full_content.starts_with(&content);
        // Most files have no filter, and need no process.
        let stored_object = self.repository.revparse_single(&format_object_name(&intent.to).to_string_lossy());
        stored_object.is_ok_and(|stored_object| stored_object.as_blob().is_some_and(|blob| blob.content() == content))
            || read_filtered(&intent.to)
                .is_some_and(|full_content| full_content == content || is_partial_write(&full_content))
            || read_filtered(&intent.from)
                .is_some_and(|full_content| full_content != content && is_partial_write(&full_content))
    }
}
