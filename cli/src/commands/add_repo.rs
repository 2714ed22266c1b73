//! `execbro add-repo`: a Repo for a checkout, without a Task.

use std::path::Path;

use anyhow::Result;
use execbro_client::Client;
use execbro_drivers::git::{Checkout, UnversionedDirectory};
use execbro_resources::{RepoSpec, Spec};

use crate::output::{print, print_notice};

pub fn add_repo(client: &Client, path: &Path) -> Result<()> {
    let root = if UnversionedDirectory::is_unversioned(path) {
        let directory = UnversionedDirectory::new(path, &client.home)?;
        directory.validate_path(&client.home)?;
        print_notice(format_args!("{} has no git, so tasks edit it in place.", directory.path.display()));
        directory.path
    } else {
        Checkout::open(path)?.root().to_owned()
    };
    let existing_repos = client.store.list_summaries(RepoSpec::KIND)?;
    let name = client.ensure_repo(&RepoSpec { path: root, ..RepoSpec::default() })?;
    client.ensure_device()?;
    let outcome = if existing_repos.iter().any(|repo| repo.name == name) { "unchanged" } else { "created" };
    Ok(print(format_args!("repo.execbro.dev/{name} {outcome}"))?)
}
