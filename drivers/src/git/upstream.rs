//! Which remote a base branch comes from, whatever the remotes are called.

use anyhow::{Context, Result};

use super::Checkout;

impl Checkout {
    /// The names of the remotes that have a URL, with `origin` first.
    pub(super) fn list_remotes(&self) -> Vec<String> {
        let mut names = Vec::new();
        let _ = self.repository.config().and_then(|config| {
            config.entries(Some(r"^remote\..+\.url$"))?.for_each(|entry| {
                let key = String::from_utf8_lossy(entry.name_bytes());
                names.extend(key.strip_circumfix("remote.", ".url").map(String::from));
            })
        });
        names.dedup();
        names.sort_by_key(|name| name != "origin");
        names
    }

    /// The remote and the branch in a `base` such as `upstream/main`, unless a local branch has that name.
    fn split_remote_prefix<'b>(&self, base: &'b str) -> Option<(String, &'b str)> {
        if !base.contains('/') || self.find_branch_tip(base).is_some() {
            return None;
        }
        let name = base.strip_prefix("refs/remotes/").unwrap_or(base);
        self.list_remotes().into_iter().find_map(|remote| {
            let branch = name.strip_prefix(&remote)?.strip_prefix('/')?;
            Some((remote, branch))
        })
    }

    /// The name that `base` has on its remote.
    pub(super) fn strip_remote_prefix<'b>(&self, base: &'b str) -> &'b str {
        self.split_remote_prefix(base).map_or(base, |(_, branch)| branch)
    }

    /// The remote that `base` comes from: the one that it names or tracks, else `origin`, else the only one, else the
    /// one that has such a branch.
    pub fn find_remote(&self, base: &str) -> Option<String> {
        let named_remote = self.split_remote_prefix(base).map(|(remote, _)| remote);
        let tracked_remote = || self.get_config(&format!("branch.{base}.remote")).filter(|remote| remote != ".");
        named_remote.or_else(tracked_remote).or_else(|| {
            let remotes = self.list_remotes();
            let has_branch = |remote: &&String| {
                *remote == "origin" || self.repository.find_reference(&format!("refs/remotes/{remote}/{base}")).is_ok()
            };
            remotes.iter().find(has_branch).or(remotes.first().filter(|_| remotes.len() == 1)).cloned()
        })
    }

    /// As [`Self::find_remote`], but fails with a hint.
    pub fn require_remote(&self, base: &str) -> Result<String> {
        self.find_remote(base).with_context(|| match self.list_remotes().as_slice() {
            [] => format!("{} has no remote; add one with `git remote add origin URL`", self.root().display()),
            remotes => format!(
                "{base} tracks none of the remotes {}; choose one with `git config branch.{base}.remote NAME`",
                remotes.join(", ")
            ),
        })
    }

    /// The commit of the remote-tracking branch of `base`.
    pub fn find_tracking_commit(&self, base: &str) -> Option<String> {
        let name = format!("refs/remotes/{}/{}", self.find_remote(base)?, self.strip_remote_prefix(base));
        self.repository.refname_to_id(&name).ok().map(|commit| commit.to_string())
    }

    /// Returns the remote's default branch, or else `main` or `master`. The user's current branch is not considered.
    pub fn find_default_branch(&self) -> Result<String> {
        let remote_default = self.list_remotes().into_iter().find_map(|remote| {
            let head = self.repository.find_reference(&format!("refs/remotes/{remote}/HEAD")).ok()?.resolve().ok()?;
            Some(head.name().ok()?.strip_prefix(&format!("refs/remotes/{remote}/"))?.to_owned())
        });
        let find_conventional_branch =
            || ["main", "master"].into_iter().find(|name| self.find_branch_tip(name).is_some()).map(String::from);
        remote_default
            .or_else(find_conventional_branch)
            .context("the repository has no default branch; name one in tasksFrom.branch")
    }
}
