//! Keeping included files, such as `.env`, and the credentials in them off the branch.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::expand_tilde;

use super::Collector;
use crate::git::{Credential, Git, PATHS_PER_COMMAND};
use crate::secrets;

impl Collector<'_> {
    fn list_private_source_paths(&self) -> Vec<PathBuf> {
        self.scope.private_files.iter().map(|file| self.worktree.checkout.root().join(file)).collect()
    }

    /// Treats a copy of a private file under another name as private too.
    pub(super) fn find_private_copies(&mut self) {
        let originals = self.list_private_source_paths();
        let size = |file: &Path| file.metadata().ok().map(|metadata| metadata.len()).filter(|bytes| *bytes > 0);
        let sizes: Vec<Option<u64>> = originals.iter().map(|file| size(file)).collect();
        for file in if originals.is_empty() { Vec::new() } else { self.list_new_files() } {
            let path = self.worktree.path.join(&file);
            let file_size = size(&self.worktree.path.join(&file));
            let is_same = |(original, size): (&PathBuf, &Option<u64>)| {
                size.is_some() && *size == file_size && std::fs::read(original).ok() == std::fs::read(&path).ok()
            };
            if originals.iter().zip(&sizes).any(is_same) {
                self.result
                    .warnings
                    .push(format!("{} is a copy of an included file, so it is not committed.", file.display()));
                self.scope.private_files.push(file);
            }
        }
    }

    fn run_on_unshared_history(&self, command: &[&str], tip: &str) -> Result<String> {
        self.git.run(self.scope.build_unshared_range_arguments(command, tip))
    }

    pub(super) fn find_credentials(&self, commit: &str) -> Result<Vec<Credential>> {
        self.worktree.checkout.find_credentials(commit, &self.scope)
    }

    /// Returns `tip`, or a squash of its unshared commits if any of them contains private data: a later deletion would
    /// leave that data in the pushed history.
    pub(super) fn remove_private_history(&mut self, tip: &str, message: &str) -> Result<String> {
        let files = self.find_private_files(tip)?;
        // A credential that is still in a file is reported to the agent first.
        let credentials = self.find_credentials(tip)?.into_iter().filter(|metadata| metadata.files.is_empty());
        let mut leaks =
            files.keys().cloned().chain(credentials.map(|metadata| format!("the value of {}", metadata.name)));
        let worktree_path = self.worktree.path.to_string_lossy();
        let home_prefix = expand_tilde(Path::new("~")).join("").to_string_lossy().into_owned();
        let has_local_path =
            |text: &str| text.contains(&*worktree_path) || (home_prefix != "/" && text.contains(&home_prefix));
        let has_path_in_message =
            !has_local_path(message) && has_local_path(&self.run_on_own_history(&["log", "--format=%B"], tip)?);
        let Some(leaked) = leaks.next().or_else(|| has_path_in_message.then(|| "a local path".to_owned())) else {
            return Ok(tip.to_owned());
        };
        self.result
            .warnings
            .push(format!("The agent's commits held {leaked}, so they were squashed into one without it."));
        let parents = self.find_shared_parents(tip)?;
        let remaining = files.iter().filter_map(|(file, is_in_tip)| is_in_tip.then_some(file));
        let tree = self.write_tree_without(tip, remaining, &parents)?;
        let subjects = secrets::masked(&self.run_on_own_history(&["log", "--reverse", "--format=- %s"], tip)?);
        let subjects = subjects.replace(&*worktree_path, ".");
        let subjects = if home_prefix == "/" { subjects } else { subjects.replace(&home_prefix, "~/") };
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        self.create_committing_git()
            .run(["commit-tree", &tree, "-m", message, "-m", &subjects].into_iter().chain(parents))
    }

    /// Runs `command` over the unshared commits up to `tip` that the user's base branch does not have.
    pub(super) fn run_on_own_history(&self, command: &[&str], tip: &str) -> Result<String> {
        let excluded_base = self.scope.local_base.as_ref().map(|commit| format!("^{commit}"));
        self.run_on_unshared_history(&[command, excluded_base.as_deref().as_slice()].concat(), tip)
    }

    /// Returns the commits on which the Task's own unshared commits up to `tip` are based.
    fn find_shared_parents(&self, tip: &str) -> Result<Vec<String>> {
        let history = self.run_on_own_history(&["rev-list", "--boundary"], tip)?;
        if history.is_empty() {
            return Ok(vec![tip.to_owned()]);
        }
        let boundary = history.lines().filter_map(|line| line.strip_prefix('-'));
        let latest = self.git.run(["merge-base", "--independent", &self.scope.base].into_iter().chain(boundary))?;
        Ok(latest.lines().map(String::from).collect())
    }

    /// Returns the paths at which the unshared commits add a private file, its content or a restricted file, each with
    /// whether `tip` still contains it.
    fn find_private_files(&self, tip: &str) -> Result<BTreeMap<String, bool>> {
        let log = self
            .run_on_unshared_history(&["log", "-z", "--format=", "--raw", "--no-abbrev", "--no-renames", "-m"], tip)?;
        // Each change is `:MODE MODE OLD NEW STATUS`, and then its path.
        let mut fields = log.split('\0');
        let mut changes = Vec::new();
        while let Some(change) = fields.find(|field| field.trim_start().starts_with(':')) {
            changes.extend(fields.next().zip(change.split(' ').nth(3)));
        }
        let mut private_blobs = self.hash_private_files()?;
        private_blobs.retain(|blob| changes.iter().any(|(_, new_blob)| new_blob == blob));
        for commit in if private_blobs.is_empty() { Vec::new() } else { self.scope.list_shared_commits() } {
            // A `.env` may be no more than a copy of the committed `.env.example`.
            let shared_blobs = self.git.run(["ls-tree", "-r", "--format=%(objectname)", commit])?;
            private_blobs.retain(|blob| !shared_blobs.contains(blob));
        }
        let is_private = |file: &str, blob: &str| {
            private_blobs.contains(blob)
                || self.scope.private_files.iter().any(|private_file| *private_file == *file)
                || self.is_restricted_blob(file, blob)
        };
        let is_in_tip = |file: &str| self.find_blob_id(tip, file).is_some_and(|blob| is_private(file, &blob));
        let leaks = changes.into_iter().filter(|(file, blob)| is_private(file, blob));
        Ok(leaks.map(|(file, _)| (file.to_owned(), is_in_tip(file))).collect())
    }

    /// The ids that the private files would have in git.
    fn hash_private_files(&self) -> Result<BTreeSet<String>> {
        let mut originals = self.list_private_source_paths();
        let mut blobs = BTreeSet::new();
        originals.retain(|file| file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0));
        let git = Git::new(self.worktree.checkout.root(), self.environment);
        for batch in originals.chunks(PATHS_PER_COMMAND) {
            let arguments =
                ["hash-object", "--"].map(OsString::from).into_iter().chain(batch.iter().map(OsString::from));
            blobs.extend(git.run(arguments)?.lines().map(String::from));
        }
        Ok(blobs)
    }

    pub(super) fn find_blob_id(&self, commit: &str, file: &str) -> Option<String> {
        // Through the tree, because a partial clone may lack the blob.
        let tree = self.repository.revparse_single(commit).ok()?.peel_to_tree().ok()?;
        Some(tree.get_path(Path::new(file)).ok()?.id().to_string())
    }

    /// Writes the tree of `commit` with `files` reset to their version in `parents`, or removed if absent there.
    fn write_tree_without<'f>(
        &self,
        commit: &str,
        files: impl Iterator<Item = &'f String>,
        parents: &[String],
    ) -> Result<String> {
        let (git, _) = self.with_temporary_index("execbro.private")?;
        git.run(["read-tree", commit])?;
        for file in files {
            let source =
                parents.iter().find(|parent| self.find_blob_id(parent, file).is_some()).unwrap_or(&self.scope.base);
            git.run(["reset", "--quiet", "--no-refresh", source, "--", &format!(":(literal){file}")])?;
        }
        git.run(["write-tree"])
    }
}
