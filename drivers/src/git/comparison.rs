//! Reading the objects that a review compares.

use anyhow::{Context, Result, bail};

use super::{Checkout, Git};
use crate::shell::{Environment, decode_output};

impl Checkout {
    /// Returns the full id of the commit whose id starts with `prefix`. Names of refs do not resolve.
    pub fn resolve_commit_id(&self, prefix: &str) -> Option<String> {
        let is_id = prefix.len() >= 7 && prefix.bytes().all(|byte| byte.is_ascii_hexdigit());
        let id = self.repository.revparse_single(is_id.then_some(prefix)?).ok()?.into_commit().ok()?.id().to_string();
        id.starts_with(&prefix.to_lowercase()).then_some(id)
    }

    /// `revision` is a blob's id, or `TREE:PATH`.
    pub fn read_blob(&self, revision: &str) -> Result<Vec<u8>> {
        let blob = self.repository.revparse_single(revision).ok().and_then(|object| object.into_blob().ok());
        Ok(blob.with_context(|| format!("the repository has no file {revision}"))?.content().to_vec())
    }

    /// Merges two commits, and returns the id of the resulting tree. Conflicting files contain conflict markers.
    pub fn merge_trees(&self, first: &str, second: &str) -> Result<String> {
        let mut command = Git::new(self.root(), &Environment::default()).build_command(["merge-tree", "--write-tree"]);
        let output = command.args(["--allow-unrelated-histories", "--no-messages", first, second]).output()?;
        match (output.status.code(), String::from_utf8_lossy(&output.stdout).lines().next()) {
            (Some(0 | 1), Some(tree)) => Ok(tree.to_owned()),
            _ => bail!("git merge-tree failed: {}", decode_output(&output.stderr)),
        }
    }
}
