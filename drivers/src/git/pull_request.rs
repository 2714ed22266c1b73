//! Fetches the commits of a pull request.

use anyhow::{Context, Result};
use execbro_disk::Home;

use super::Checkout;
use crate::forge::{Forge, ProjectItemUrl};
use crate::shell::Environment;

pub struct FetchedPullRequest {
    pub head_commit: String,
    pub base_branch: String,
    pub base_commit: String,
}

impl Checkout {
    /// Fetches from the remote for the project of `url`, into refs of execbro's. Fails if the checkout has no such remote.
    pub fn fetch_pull_request(
        &self,
        home: &Home,
        url: &ProjectItemUrl,
        environment: &Environment,
    ) -> Result<FetchedPullRequest> {
        let project_url = url.format_project_url();
        let is_project = |remote: &String| {
            let remote_url = self.get_config(&format!("remote.{remote}.url")).unwrap_or_default();
            Forge::from_remote_url(&remote_url, environment)
                .is_some_and(|forge| forge.format_project_url().eq_ignore_ascii_case(&project_url))
        };
        let remote = self.list_remotes().into_iter().find(is_project);
        let remote = remote.with_context(|| format!("{} has no remote for {project_url}", self.root().display()))?;
        let refs = url.fetch_pull_request_refs(environment)?;
        Ok(FetchedPullRequest {
            head_commit: self.fetch_ref(home, (&remote, &refs.head_ref), environment)?,
            base_commit: self.fetch_remote_branch(home, (&remote, &refs.base_branch), environment)?,
            base_branch: refs.base_branch,
        })
    }
}
