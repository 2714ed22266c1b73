//! One directory of one commit, read from git's objects without a working tree.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use git2::{FileMode, ObjectType, Oid};

use super::checkout::parse_object_id;
use super::remote::disable_prompts;
use super::{Checkout, Git};
use crate::shell::{self, Environment};

pub struct Snapshot<'a> {
    checkout: &'a Checkout,
    /// Each with whether it is a symbolic link.
    files: BTreeMap<PathBuf, (Oid, bool)>,
}

impl Checkout {
    /// `None` if `commit` has no such directory.
    pub fn read_snapshot(&self, commit: &str, directory: &Path) -> Result<Option<Snapshot<'_>>> {
        let root_id = self.repository.find_commit(parse_object_id(commit)?)?.tree_id();
        if !self.repository.odb()?.exists(root_id) {
            // In a treeless clone only the git program can fetch the missing tree. It fetches the subtrees too.
            disable_prompts(Git::new(self.root(), &Environment::default())).run(["ls-tree", "-d", commit])?;
        }
        let root = self.repository.find_commit(parse_object_id(commit)?)?.tree()?;
        let subtree_id = match root.get_path(directory) {
            _ if directory.is_empty() => root.id(),
            Ok(entry) if entry.kind() == Some(ObjectType::Tree) => entry.id(),
            _ => return Ok(None),
        };
        let mut files = BTreeMap::new();
        let mut pending_directories = vec![(PathBuf::new(), subtree_id)];
        while let Some((directory, id)) = pending_directories.pop() {
            for entry in self.repository.find_tree(id)?.iter() {
                let path = directory.join(OsStr::from_bytes(entry.name_bytes()));
                match entry.kind() {
                    Some(ObjectType::Tree) => pending_directories.push((path, entry.id())),
                    Some(ObjectType::Blob) => {
                        files.insert(path, (entry.id(), entry.filemode() == i32::from(FileMode::Link)));
                    }
                    _ => {}
                }
            }
        }
        Ok(Some(Snapshot { checkout: self, files }))
    }
}

impl Snapshot<'_> {
    /// Relative to the directory, sorted by name.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys()
    }

    /// `None` if there is no such file.
    pub fn is_symlink(&self, file: &Path) -> Option<bool> {
        self.files.get(file).map(|(_, is_link)| *is_link)
    }

    /// `None` for a file larger than `max_bytes`.
    pub fn read(&self, file: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let (id, is_link) =
            *self.files.get(file).with_context(|| format!("the folder has no file {}", file.display()))?;
        ensure!(!is_link, "{} is a symbolic link, which is not followed", file.display());
        let objects = self.checkout.repository.odb()?;
        if !objects.exists(id) {
            // In a partial clone only the git program can fetch the missing blob.
            let git = Git::new(self.checkout.root(), &Environment::default());
            shell::capture_stdout(&mut git.build_command(["cat-file", "-s", &id.to_string()]))?;
        }
        let is_within_limit = objects.read_header(id)?.0 as u64 <= max_bytes;
        Ok(is_within_limit.then(|| objects.read(id).map(|object| object.data().to_vec())).transpose()?)
    }
}
