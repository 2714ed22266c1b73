//! Listing commits, and finding those that a remote lacks.

use anyhow::Result;
use execbro_disk::Home;

use super::Checkout;
use super::checkout::parse_object_id;
use crate::shell::Environment;

/// The most branches that are fetched to find out whether they contain a commit.
const MAX_FETCHED_BRANCHES: usize = 5;

impl Checkout {
    pub fn has_commit(&self, commit: &str) -> bool {
        parse_object_id(commit).is_ok_and(|id| self.repository.find_commit(id).is_ok())
    }

    /// Returns the commits that are reachable from `tips` and not from `excluded`, newest first. Entries of `excluded`
    /// that this repository lacks are ignored.
    pub fn list_commits(&self, tips: &[String], excluded: &[String]) -> Result<Vec<String>> {
        let mut walk = self.get_graph().revwalk()?;
        walk.set_sorting(git2::Sort::TOPOLOGICAL)?;
        for tip in tips {
            walk.push(parse_object_id(tip)?)?;
        }
        for commit in excluded.iter().filter(|commit| self.has_commit(commit)) {
            walk.hide(parse_object_id(commit)?)?;
        }
        walk.map(|id| Ok(id?.to_string())).collect()
    }

    /// Returns the abbreviated id and the subject of `commit`.
    pub fn describe_commit(&self, commit: &str) -> Result<String> {
        let object = self.repository.find_commit(parse_object_id(commit)?)?;
        let message = String::from_utf8_lossy(object.message_bytes());
        let subject = crate::secrets::masked(message.lines().next().unwrap_or_default());
        Ok(format!("{commit:.10} {:.100}", crate::shell::strip_control_characters(&subject)))
    }

    /// Returns the commits reachable from `tips` that no branch or tag has on the remote of `base`. It asks the
    /// remote, because a remote-tracking branch can have commits that were since removed there.
    pub fn list_unpublished_commits(
        &self,
        home: &Home,
        base: &str,
        tips: &[String],
        environment: &Environment,
    ) -> Result<Vec<String>> {
        let remote = self.require_remote(base)?;
        let listing = self.run_ls_remote(&["--heads", "--tags", "--", &remote], environment)?;
        let references = Vec::from_iter(listing.lines().filter_map(|line| line.split_once('\t')));
        let mut published = Vec::from_iter(references.iter().map(|(commit, _)| (*commit).to_owned()));
        let mut unpublished = self.list_commits(tips, &published)?;

        // A branch that has advanced on the remote shows its history only once it is fetched.
        let default_branch = self.find_default_branch().ok();
        let mut advanced_branches: Vec<&str> = references
            .iter()
            .filter(|(commit, _)| !self.has_commit(commit))
            .filter_map(|(_, name)| name.strip_prefix("refs/heads/"))
            .collect();
        let base_name = self.strip_remote_prefix(base);
        let had_commit = |branch: &str| {
            let tracking_tip = self.resolve_commit(&format!("refs/remotes/{remote}/{branch}"));
            tracking_tip
                .is_ok_and(|tip| unpublished.first().is_some_and(|it| self.is_ancestor(it, &tip).unwrap_or(false)))
        };
        advanced_branches
            .retain(|branch| *branch == base_name || Some(*branch) == default_branch.as_deref() || had_commit(branch));
        advanced_branches.sort_by_key(|branch| *branch != base_name);
        for branch in advanced_branches.into_iter().take(MAX_FETCHED_BRANCHES) {
            if unpublished.is_empty() {
                break;
            }
            published.push(self.fetch_remote_branch(home, (&remote, branch), environment)?);
            unpublished = self.list_commits(tips, &published)?;
        }
        Ok(unpublished)
    }
}
