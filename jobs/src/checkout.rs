//! Locates and opens a Repo's checkout.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::compute_fingerprint;
use execbro_drivers::git::{Checkout, UnversionedDirectory};
use execbro_resources::{RepoSpec, slugify_name};

/// Returns the path of the user's checkout or of the managed clone.
pub fn get_checkout_path(repo: &RepoSpec, home: &Home) -> PathBuf {
    let Some(url) = &repo.url else { return expand_tilde(&repo.path) };
    let project = url.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).next().unwrap_or_default();
    home.clones().join(format!("{}-{:.8}", slugify_name(project, 40), compute_fingerprint([url])))
}

/// Opens the checkout, and resolves the base branch. An unversioned directory has no checkout. It starts no
/// process, but blocks if the file system hangs.
pub fn open_checkout(repo: &RepoSpec, requested_base: Option<&str>, home: &Home) -> Result<(Option<Checkout>, String)> {
    if UnversionedDirectory::is_unversioned(&expand_tilde(&repo.path)) {
        UnversionedDirectory::new(&expand_tilde(&repo.path), home)?.validate_path(home)?;
        let requires_branch = requested_base.is_some_and(|base| base != UnversionedDirectory::BASE_BRANCH)
            || repo.fetch
            || repo.tasks_from.is_some();
        ensure!(!requires_branch, "{} is not in a git checkout, so it has no branches", repo.path.display());
        return Ok((None, UnversionedDirectory::BASE_BRANCH.to_owned()));
    }
    let checkout = Checkout::open(&expand_tilde(&repo.path))?;
    let default = || if repo.url.is_some() { checkout.find_default_branch() } else { checkout.get_current_branch() };
    let mut base = requested_base.map_or_else(default, |base| Ok(base.to_owned()))?;
    if repo.fetch {
        // The remote's branch names have no prefix.
        let bare = ["origin/", "refs/remotes/origin/", "refs/heads/"].iter().find_map(|start| base.strip_prefix(start));
        let has_same_remote =
            |bare: &str| base.starts_with("refs/heads/") || checkout.find_remote(bare) == checkout.find_remote(&base);
        base = bare
            .filter(|bare| checkout.find_branch_tip(&base).is_none() && has_same_remote(bare))
            .unwrap_or(&base)
            .to_owned();
    } else {
        checkout.resolve_commit(&base)?;
    }
    Ok((Some(checkout), base))
}
