//! Files that no pushed commit may hold: those that forges reject for their size, and plain text where git-crypt is
//! locked. Deleting one in a later commit would not help, so it is caught before the commit.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use git2::AttrCheckFlags;

use super::{Collector, CommitRejectedError};
use crate::git::checkout::parse_object_id;
use crate::git::{MAX_BLOB_BYTES, parse_paths};
use crate::shell;

const GIT_CRYPT_HEADER: &[u8] = b"\0GITCRYPT\0";

enum Restriction {
    Oversized { byte_count: u64 },
    Unencrypted,
}

impl Restriction {
    fn describe(&self, file: &Path) -> String {
        let file = file.display();
        match self {
            Self::Oversized { byte_count } => format!(
                "{file} is {} MiB, and forges reject a file over {} MiB. Delete it, add it to .gitignore or track it with Git LFS.",
                byte_count.div_ceil(1 << 20),
                MAX_BLOB_BYTES >> 20
            ),
            Self::Unencrypted => {
                format!("{file} would be committed unencrypted, because git-crypt is locked. Undo the change to it.")
            }
        }
    }
}

impl Collector<'_> {
    /// Fails with [`CommitRejectedError`] if a new or changed file in the worktree is restricted.
    pub fn reject_restricted_files(&self) -> Result<()> {
        let mut diff = self.git.build_command(["diff-index", "--name-only", "-z", &self.scope.base, "--"]);
        let changed_files = parse_paths(&shell::capture_bytes(&mut diff)?);
        let files = changed_files.into_iter().chain(self.list_new_files());
        let messages: Vec<String> =
            files.filter_map(|file| Some(self.find_restriction(&file)?.describe(&file))).collect();
        ensure!(messages.is_empty(), CommitRejectedError(messages.join("\n")));
        Ok(())
    }

    /// Keeps restricted untracked files out of a snapshot, and so out of the object database.
    pub(super) fn skip_restricted_files(&mut self) {
        let mut files: Vec<PathBuf> = std::mem::take(&mut self.listing.untracked);
        files.retain(|file| self.find_restriction(file).is_none());
        self.listing.untracked = files;
    }

    /// Whether a commit of the Task's must not hold `blob` at `file`.
    pub(super) fn is_restricted_blob(&self, file: &str, blob: &str) -> bool {
        let is_oversized = self.get_blob_size(blob).is_some_and(|size| size > MAX_BLOB_BYTES);
        let is_plain_text = || {
            let blob = parse_object_id(blob).and_then(|id| self.repository.find_blob(id));
            blob.is_ok_and(|blob| blob.size() > 0 && !blob.content().starts_with(GIT_CRYPT_HEADER))
        };
        (is_oversized && !self.is_oversized_upstream(file))
            || (self.needs_encryption(Path::new(file))
                && is_plain_text()
                && !self.list_shared_blobs(file).iter().any(|shared| shared == blob))
    }

    fn find_restriction(&self, file: &Path) -> Option<Restriction> {
        let path = self.worktree.path.join(file);
        let byte_count = path.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?.len();
        let name = file.to_string_lossy();
        // These filters store a pointer in place of the content.
        let is_pointer = || {
            self.get_filter(file).is_some_and(|filter| {
                ["lfs", "annex", "fat"].contains(&filter) && self.worktree.checkout.has_clean_filter(filter)
            })
        };
        if byte_count > MAX_BLOB_BYTES && !is_pointer() && !self.is_oversized_upstream(&name) {
            return Some(Restriction::Oversized { byte_count });
        }
        let has_clean_filter =
            || self.get_filter(file).is_some_and(|name| self.worktree.checkout.has_clean_filter(name));
        if byte_count == 0 || !self.needs_encryption(file) || has_clean_filter() {
            return None;
        }
        let mut header = Vec::new();
        std::fs::File::open(&path).ok()?.take(GIT_CRYPT_HEADER.len() as u64).read_to_end(&mut header).ok()?;
        (header != GIT_CRYPT_HEADER).then_some(Restriction::Unencrypted)
    }

    fn get_filter(&self, file: &Path) -> Option<&str> {
        self.repository.get_attr(file, "filter", AttrCheckFlags::FILE_THEN_INDEX).ok().flatten()
    }

    fn needs_encryption(&self, file: &Path) -> bool {
        // A named key has the filter `git-crypt-NAME`.
        self.get_filter(file).is_some_and(|filter| filter.starts_with("git-crypt"))
    }

    fn get_blob_size(&self, blob: &str) -> Option<u64> {
        Some(self.repository.odb().ok()?.read_header(parse_object_id(blob).ok()?).ok()?.0 as u64)
    }

    fn list_shared_blobs(&self, file: &str) -> Vec<String> {
        self.scope.list_shared_commits().iter().filter_map(|commit| self.find_blob_id(commit, file)).collect()
    }

    /// A repository that already has the file at such a size has no such limit.
    fn is_oversized_upstream(&self, file: &str) -> bool {
        self.list_shared_blobs(file)
            .iter()
            .filter_map(|blob| self.get_blob_size(blob))
            .any(|size| size > MAX_BLOB_BYTES)
    }
}
