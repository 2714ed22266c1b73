//! Checking a commit out as a repository of its own, which is not registered in the user's.

use std::path::Path;

use anyhow::Result;

use super::{Checkout, Git};
use crate::shell::Environment;

impl Checkout {
    /// Writes the files of `commit`, with its submodules, into `root`, which must not exist. `root` becomes a repository
    /// with a detached HEAD that borrows this one's objects, so removing the directory leaves nothing behind.
    pub fn export_commit(&self, commit: &str, root: &Path, environment: &Environment) -> Result<()> {
        fs_err::create_dir_all(root)?;
        let git = Git::new(root, environment).with_config("core.hooksPath=/dev/null");
        let object_format = self.get_config("extensions.objectFormat").unwrap_or_else(|| "sha1".into());
        git.run(["init", "--quiet", "--template=", &format!("--object-format={object_format}")])?;
        let git_dir = root.join(".git");
        fs_err::create_dir_all(git_dir.join("objects/info"))?;
        let objects = self.common_dir().join("objects");
        fs_err::write(git_dir.join("objects/info/alternates"), objects.as_os_str().as_encoded_bytes())?;
        execbro_disk::ignore_missing(fs_err::copy(self.common_dir().join("shallow"), git_dir.join("shallow")))?;

        // The user's repository writes the files, since it has the filters, the LFS objects and the promisor remote.
        let mut source_environment = environment.clone();
        source_environment.variables.insert("GIT_DIR".into(), self.common_dir().into());
        source_environment.variables.insert("GIT_WORK_TREE".into(), root.into());
        source_environment.variables.insert("GIT_INDEX_FILE".into(), git_dir.join("index").into());
        self.run_filter_scripts_in_checkout(Git::new(root, &source_environment))?
            .with_config("core.hooksPath=/dev/null")
            .with_config("core.splitIndex=false")
            .with_config("index.sparse=false")
            .run(["read-tree", "--reset", "-u", "--no-sparse-checkout", "--no-recurse-submodules", commit])?;
        git.run(["update-ref", "--no-deref", "HEAD", commit])?;
        super::submodules::check_out_submodules(&git, self.get_submodule_source())
    }

    /// Returns the git directory that has the user's clones of the submodules.
    pub(super) fn get_submodule_source(&self) -> &Path {
        if self.repository.path().join("modules").exists() { self.repository.path() } else { self.common_dir() }
    }

    /// Returns the id of the tree of `commit`.
    pub fn resolve_tree(&self, commit: &str) -> Result<String> {
        Ok(self.get_graph().find_commit(super::checkout::parse_object_id(commit)?)?.tree_id().to_string())
    }
}
