//! The env files, and the worktrees with copies of them, that a confined agent cannot read.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::Home;
use execbro_drivers::environment::dotenv::is_dotenv_path;
use execbro_drivers::git::Git;
use execbro_drivers::secrets::{Redactor, is_credential_file, list_shell_profiles, read_credentials};
use execbro_drivers::shell::Environment;
use execbro_drivers::tree;

use crate::workspace::TaskWorkspace;

fn has_secret(env_file: &Path, public_names: &[String]) -> bool {
    let mut redactor = Redactor::default();
    redactor.add_env_file(env_file);
    redactor.allow_in_commits(public_names);
    !redactor.select_commit_blockers().is_empty()
}

/// Returns the untracked env files of the user's checkout, the shell profiles and the worktree's copies that hold a
/// secret, and the other Tasks' worktrees.
pub(crate) fn list_denied_paths(home: &Home, workspace: &TaskWorkspace<'_>) -> Result<Vec<PathBuf>> {
    let mut included_files = workspace.get_recorded_workspace().included_files;
    included_files.retain(|file| is_dotenv_path(file));
    let mut paths = tree::list_children(&home.worktrees());
    paths.retain(|worktree| worktree.is_dir() && *worktree != workspace.path);
    // The agent's shell would load the credentials that were withheld from it.
    paths.extend(list_shell_profiles().into_iter().filter(|profile| !read_credentials(profile).is_empty()));
    if !workspace.resolved_spec.in_place {
        let root = workspace.checkout.root();
        let untracked_files = Git::new(root, &Environment::default()).list_files(&["--others", "--directory"])?;
        let env_files = untracked_files.iter().filter(|file| is_credential_file(file)).chain(&included_files);
        paths.extend(env_files.map(|file| root.join(file)).filter(|path| !path.is_dir()));
    }
    let copies = included_files.iter().map(|file| workspace.path.join(file));
    paths.extend(copies.filter(|copy| has_secret(copy, &workspace.resolved_spec.repo.public_env)));
    Ok(paths)
}
