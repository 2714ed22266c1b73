//! The state that clean and smudge filters need in a fresh worktree.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::{Checkout, Git};
use crate::tree;

/// git-crypt looks for its keys in `git rev-parse --git-dir`, which each worktree has its own of.
const KEY_DIRECTORY: &str = "git-crypt";

/// One `filter.NAME.clean`, `smudge` or `process` setting.
pub(super) struct FilterCommand {
    pub key: String,
    pub filter_name: String,
    pub command: String,
}

impl FilterCommand {
    pub fn split_arguments(&self) -> Vec<String> {
        shell_words::split(&self.command).unwrap_or_default()
    }
}

impl Checkout {
    /// A copy, not a link: `git-crypt lock` in the worktree would delete the user's key through a link.
    pub(super) fn copy_filter_keys(&self, git_dir: &Path) -> Result<()> {
        let candidates = [self.repository.path(), self.common_dir()].map(|directory| directory.join(KEY_DIRECTORY));
        let destination = git_dir.join(KEY_DIRECTORY);
        match candidates.iter().find(|path| path.is_dir()) {
            Some(source) if !destination.exists() => tree::copy(&source.canonicalize()?, &destination),
            _ => Ok(()),
        }
    }

    pub(super) fn list_filter_commands(&self) -> Result<Vec<FilterCommand>> {
        let mut commands = BTreeMap::new();
        self.repository.config()?.entries(Some(r"^filter\..+\.(clean|smudge|process)$"))?.for_each(|entry| {
            if entry.has_value() {
                let key = String::from_utf8_lossy(entry.name_bytes()).into_owned();
                commands.insert(key, String::from_utf8_lossy(entry.value_bytes()).into_owned());
            }
        })?;
        let parse = |(key, command): (String, String)| {
            let filter_name = key.strip_prefix("filter.")?.rsplit_once('.')?.0.to_owned();
            Some(FilterCommand { key, filter_name, command })
        };
        Ok(commands.into_iter().filter_map(parse).collect())
    }

    /// The filter commands that name a file of the checkout by a relative path.
    pub(super) fn list_script_filters(&self) -> Result<Vec<FilterCommand>> {
        let is_script = |argument: &String| Path::new(argument).is_relative() && self.root().join(argument).is_file();
        let mut filters = self.list_filter_commands()?;
        filters.retain(|filter| filter.split_arguments().iter().any(is_script));
        Ok(filters)
    }

    /// Makes the filters of [`Self::list_script_filters`] run in the user's checkout. While a worktree is first checked
    /// out it may not have the script yet, and git would silently write the file unfiltered.
    pub(super) fn run_filter_scripts_in_checkout(&self, mut git: Git) -> Result<Git> {
        // Git expands `%f` and `%%` in a filter's command.
        let root = shell_words::quote(&self.root().to_string_lossy()).replace('%', "%%");
        for filter in self.list_script_filters()? {
            git = git.with_config(format!("{}=cd {root} && {}", filter.key, filter.command));
        }
        Ok(git)
    }

    pub(super) fn has_clean_filter(&self, name: &str) -> bool {
        self.get_config(&format!("filter.{name}.clean"))
            .or(self.get_config(&format!("filter.{name}.process")))
            .is_some()
    }

    /// Changes with the settings outside a commit that decide what a checkout writes.
    pub(super) fn hash_conversion_settings(&self) -> Result<String> {
        let mut parts = vec![std::fs::read(self.common_dir().join("info/attributes")).unwrap_or_default()];
        let keys = Some(r"^(filter\..*|core\.(autocrlf|eol|symlinks|attributesfile|sparsecheckout))$");
        self.repository.config()?.entries(keys)?.for_each(|entry| {
            parts.push(entry.name_bytes().to_vec());
            parts.extend(entry.has_value().then(|| entry.value_bytes().to_vec()));
        })?;
        Ok(crate::compute_fingerprint(parts))
    }
}
