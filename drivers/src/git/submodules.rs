//! Submodules for a fresh worktree.

use std::path::Path;

use anyhow::Result;
use git2::Repository;

use super::Git;

/// Recursively checks out the submodules below `git`'s directory. Each is cloned from the user's clone under
/// `user_git_dir` if that has the commit, which needs no network or login.
pub(super) fn check_out_submodules(git: &Git, user_git_dir: &Path) -> Result<()> {
    if !git.directory.join(".gitmodules").exists() {
        return Ok(());
    }
    let listing = git
        .run(["config", "--file", ".gitmodules", "--null", "--get-regexp", r"^submodule\..*\.path$"])
        .unwrap_or_default();
    for (key, path) in listing.split('\0').filter_map(|entry| entry.split_once('\n')) {
        let Some(name) = key.strip_circumfix("submodule.", ".path") else { continue };
        // .gitmodules can still list one that was removed.
        let Ok(commit) = git.run(["rev-parse", &format!("HEAD:{path}")]) else { continue };
        let local_clone = user_git_dir.join("modules").join(name);
        // Instead of `--init`, which writes to the user's git config.
        let mut update = git.clone().with_config("submodule.active=.");
        if Repository::open_bare(&local_clone).is_ok_and(|clone| clone.revparse_single(&commit).is_ok()) {
            update = update
                .with_config(format!("submodule.{name}.url={}", local_clone.display()))
                .with_config("protocol.file.allow=always");
        }
        update.run(["submodule", "update", "--", path])?;
        check_out_submodules(&Git { directory: git.directory.join(path), ..git.clone() }, &local_clone)?;
    }
    Ok(())
}
