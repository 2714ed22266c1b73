//! The web URLs of pull requests and issues.

use anyhow::{Context, Result};
use url::Url;

use super::{Forge, ForgeKind, gitlab};
use crate::shell::Environment;

/// A numbered page of a project on GitHub or GitLab, on any host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProjectItemUrl {
    pub(crate) kind: ForgeKind,
    origin: String,
    /// The project's path, after the path prefix of a GitLab server that has one.
    path: String,
    pub number: u64,
}

/// What to fetch for a pull request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullRequestRefs {
    /// Such as `refs/pull/7/head`. The project has it even if the branch is in a fork.
    pub head_ref: String,
    pub head_commit: String,
    pub base_branch: String,
}

impl ProjectItemUrl {
    /// Returns `None` unless `url` is the page of a pull or merge request, or one of its tabs.
    pub fn parse_pull_request(url: &str) -> Option<Self> {
        Self::parse(url, "pull", &["merge_requests"])
    }

    pub fn parse_issue(url: &str) -> Option<Self> {
        Self::parse(url, "issues", &["issues", "work_items"])
    }

    fn parse(url: &str, github_collection: &str, gitlab_collections: &[&str]) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let segments = Vec::from_iter(url.path_segments()?);
        let (kind, project, number) = match segments.iter().position(|segment| *segment == "-") {
            Some(index) if index >= 2 && gitlab_collections.contains(segments.get(index + 1)?) => {
                (ForgeKind::GitLab, &segments[..index], segments.get(index + 2)?)
            }
            _ if *segments.get(2)? == github_collection => (ForgeKind::GitHub, &segments[..2], segments.get(3)?),
            _ => return None,
        };
        // GraphQL's `Int` has 32 bits.
        let number = u64::try_from(number.parse::<i32>().ok()?).ok()?;
        Some(Self { kind, origin: url.origin().ascii_serialization(), path: project.join("/"), number })
    }

    /// Returns the project's web URL, which git can fetch from.
    pub fn format_project_url(&self) -> String {
        format!("{}/{}", self.origin, self.path)
    }

    pub fn to_forge(&self, environment: &Environment) -> Forge {
        let configured_url = gitlab::get_configured_url(environment);
        let project_url = self.format_project_url();
        let (base_url, project) = match project_url.strip_prefix(&format!("{configured_url}/")) {
            Some(project) if self.kind == ForgeKind::GitLab => (configured_url.as_str(), project),
            _ => (self.origin.as_str(), self.path.as_str()),
        };
        Forge::new(self.kind, base_url, project, environment)
    }

    /// Asks the forge for the head and the base of this pull request.
    pub fn fetch_pull_request_refs(&self, environment: &Environment) -> Result<PullRequestRefs> {
        let number = self.number;
        let summary = self.to_forge(environment).open_api(None)?.get_summaries(&[number])?.pop().flatten();
        let summary = summary.with_context(|| format!("{} has no pull request {number}", self.format_project_url()))?;
        let collection = if self.kind == ForgeKind::GitLab { "merge-requests" } else { "pull" };
        Ok(PullRequestRefs {
            head_ref: format!("refs/{collection}/{number}/head"),
            head_commit: summary.head_commit,
            base_branch: summary.base_branch,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pull_request_urls_name_a_project_and_a_number() {
        let mut environment = Environment::default();
        environment.variables.insert("GITLAB_BASE_URL".into(), "https://code.test/lab/".into());
        for (url, expected) in [
            ("https://github.com/team/shop/pull/7", Some("GitHub https://github.com team/shop 7")),
            ("https://ann:pw@GitHub.com/team/shop/pull/7/files?w=1#r3", Some("GitHub https://github.com team/shop 7")),
            ("https://gitlab.com/a/b/shop/-/merge_requests/12/diffs", Some("GitLab https://gitlab.com a/b/shop 12")),
            ("https://code.test/lab/a/shop/-/merge_requests/1", Some("GitLab https://code.test/lab a/shop 1")),
            ("https://gitlab.com/a/shop/-/merge_requests/new", None),
            ("https://github.com/team/shop/issues/7", None),
            ("https://github.com/team/shop/pull/99999999999", None),
            ("https://github.com/team/shop/pull/-1", None),
            ("ssh://github.com/team/shop/pull/7", None),
            ("task/a", None),
        ] {
            let description = ProjectItemUrl::parse_pull_request(url).map(|item| {
                let Forge { kind, base_url, project, .. } = item.to_forge(&environment);
                format!("{kind:?} {base_url} {project} {}", item.number)
            });
            assert_eq!(description.as_deref(), expected, "{url}");
        }
    }
}
