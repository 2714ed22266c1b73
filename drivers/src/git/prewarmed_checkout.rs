//! A prewarmed checkout of a large repository. The next worktree claims its files with a few renames, and git then
//! writes only the differences.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Durability, Home, failpoint, read_json, write_json};
use serde::{Deserialize, Serialize};

use super::{Checkout, Git};
use crate::shell::Environment;
use crate::tree;

/// With fewer files, a checkout is about as fast as verifying a prewarmed one.
const MIN_FILE_COUNT: usize = 1_000;
/// In a cache entry, describes the checkout to create; in a prewarmed checkout, describes its content.
const REQUEST_FILE: &str = "order.json";

#[derive(Serialize, Deserialize)]
struct PrewarmRequest {
    repository: PathBuf,
    commit: String,
    /// From [`Checkout::hash_conversion_settings`].
    #[serde(default)]
    conversion_hash: String,
}

/// One repository's directory in the cache.
pub struct PrewarmedCheckout(pub PathBuf);

impl PrewarmedCheckout {
    pub fn for_checkout(checkout: &Checkout, home: &Home) -> Self {
        Self(home.checkouts().join(crate::compute_fingerprint([checkout.common_dir().as_os_str().as_encoded_bytes()])))
    }

    /// Requests a prewarmed checkout of `commit`, for a worktree with `file_count` files.
    pub fn request_prewarm(&self, checkout: &Checkout, commit: &str, files: usize) -> Result<()> {
        let is_sparse = checkout.repository.config()?.get_bool("core.sparseCheckout").unwrap_or(false);
        if files < MIN_FILE_COUNT || is_sparse || !checkout.list_script_filters()?.is_empty() {
            return Ok(());
        }
        let request = PrewarmRequest {
            repository: checkout.common_dir().to_owned(),
            commit: commit.to_owned(),
            conversion_hash: checkout.hash_conversion_settings()?,
        };
        write_json(&self.0.join(REQUEST_FILE), &request, Durability::Unsynced)
    }

    /// Returns the time of the request, unless the checkout already exists.
    pub fn get_pending_request_time(&self) -> Option<std::time::SystemTime> {
        self.0.join(REQUEST_FILE).metadata().ok()?.modified().ok().filter(|_| !self.0.join("spare").exists())
    }

    /// A failed prewarm is not retried until it is requested again.
    pub fn prewarm(&self) -> Result<()> {
        let Some(request) = read_json::<PrewarmRequest>(&self.0.join(REQUEST_FILE))? else { return Ok(()) };
        let partial_directory = self.0.join("spare.partial");
        tree::remove(&partial_directory)?;
        fs_err::create_dir_all(partial_directory.join("files"))?;
        let mut environment = Environment::default();
        let git_paths = [
            ("GIT_DIR", request.repository.clone()),
            ("GIT_WORK_TREE", partial_directory.join("files")),
            ("GIT_INDEX_FILE", partial_directory.join("index")),
        ];
        environment.variables.extend(git_paths.map(|(name, path)| (name.to_owned(), path.into())));
        let git = Git::new(&partial_directory.join("files"), &environment)
            .with_config("core.splitIndex=false")
            .with_config("core.hooksPath=/dev/null");
        if let Err(error) =
            git.run(["read-tree", "--reset", "-u", "--no-recurse-submodules", "--no-sparse-checkout", &request.commit])
        {
            return tree::remove(&self.0).and(Err(error));
        }
        write_json(&partial_directory.join(REQUEST_FILE), &request, Durability::Unsynced)?;
        tree::sync_directory(&partial_directory)?;
        failpoint::record_side_effect(format_args!("spare checked out"));
        Ok(fs_err::rename(partial_directory, self.0.join("spare"))?)
    }

    /// Moves the prewarmed files and their index into an empty worktree, if they are compatible. Returns whether they
    /// were moved.
    pub(super) fn move_into_worktree(
        &self,
        checkout: &Checkout,
        git: &Git,
        git_dir: &Path,
        home: &Home,
    ) -> Result<bool> {
        // One atomic rename claims the prewarmed checkout. Any remainder is deleted with the worktree.
        let claimed_directory = git.directory.join(".execbro-spare");
        if std::fs::rename(self.0.join("spare"), &claimed_directory).is_err() {
            return Ok(false);
        }
        // Git would not write a file again just because its line endings or its filter have changed.
        let has_same_attributes = |request: PrewarmRequest| {
            checkout.hash_conversion_settings().is_ok_and(|hash| hash == request.conversion_hash)
                && git
                    .run_predicate(["diff-tree", "--quiet", "-r", &request.commit, "HEAD", "--", "*.gitattributes"])
                    .unwrap_or(false)
        };
        if read_json(&claimed_directory.join(REQUEST_FILE)).ok().flatten().is_some_and(has_same_attributes) {
            for entry in tree::list_children(&claimed_directory.join("files")) {
                fs_err::rename(&entry, git.directory.join(entry.file_name().unwrap_or_default()))?;
            }
            // The index is rewritten, because git reads every file that is not older than the index.
            fs_err::write(git_dir.join("index"), fs_err::read(claimed_directory.join("index"))?)?;
            return tree::remove(&claimed_directory).map(|()| true);
        }
        crate::trash::Trash(home.trash()).move_to_trash(&claimed_directory).map(|()| false)
    }
}
