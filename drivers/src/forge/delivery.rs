//! Finding, opening and updating the pull request of a branch.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::body::{append_checksum, is_unedited};
use super::{Forge, ForgeKind, github, parse_host};
use crate::api::{JsonFields, encode_component};
use crate::outage::{Client, Outage};
use crate::shell::{self, CommandError};

#[derive(Debug, Clone, PartialEq)]
pub struct PullRequest {
    pub url: String,
    pub is_open: bool,
    /// The head commit, if the pull request was merged.
    pub merged_commit: Option<String>,
    body: String,
}

impl PullRequest {
    /// `keys` are the JSON pointers of the URL, the head commit and the body in `entry`.
    fn from_entry(entry: &Value, [url, commit, body]: [&str; 3]) -> Option<Self> {
        let state = entry["state"].as_str()?.to_lowercase();
        Some(Self {
            url: entry.get_optional_text(url)?,
            is_open: state.starts_with("open"),
            merged_commit: entry.get_optional_text(commit).filter(|_| state == "merged"),
            body: entry.get_optional_text(body).unwrap_or_default(),
        })
    }
}

impl Forge {
    /// Fails if a pull request cannot be opened, as far as that is known without a request.
    pub fn check_access(&self) -> Result<()> {
        if self.kind == ForgeKind::GitLab { self.open_gitlab(None).map(drop) } else { self.check_gh() }
    }

    /// Sends a request that needs the login. Fails with an [`Outage`], or with the remedy for a rejected login.
    pub fn check_login(&self, branch: &str) -> Result<()> {
        self.list_pull_requests(branch).map(drop).map_err(|error| {
            if error.is::<Outage>() || error.downcast_ref::<CommandError>().is_some_and(CommandError::was_killed) {
                return error;
            }
            let hint = if self.kind == ForgeKind::GitLab { "check GITLAB_TOKEN" } else { "check `gh auth status`" };
            anyhow::anyhow!("the pull requests of {} cannot be read; {hint}: {error:#}", self.project)
        })
    }

    /// Lists the pull requests from `branch` of the source project, excluding other forks' branches of the same name.
    pub fn list_pull_requests(&self, branch: &str) -> Result<Vec<PullRequest>> {
        if self.kind == ForgeKind::GitLab { self.list_on_gitlab(branch) } else { self.list_on_github(branch) }
    }

    /// Returns the URL of the branch's open pull request, and creates a draft if there is none. `render_body` is not
    /// called if a user has edited the body.
    pub fn open_pull_request(
        &self,
        (base, branch): (&str, &str),
        title: &str,
        render_body: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        if let Some(open_request) = self.list_pull_requests(branch)?.into_iter().find(|entry| entry.is_open) {
            if is_unedited(&open_request.body) {
                let number = open_request.url.rsplit('/').next().unwrap_or_default();
                self.update_body(number, &append_checksum(&render_body()?))?;
            }
            return Ok(open_request.url);
        }
        let body = append_checksum(&render_body()?);
        let url = match self.kind {
            ForgeKind::GitLab => self.create_on_gitlab((base, branch), title, &body)?,
            _ => self.create_on_github((base, branch), title, &body)?,
        };
        execbro_disk::failpoint::record_side_effect(format_args!("pull request opened"));
        url.context("the forge did not say where the pull request is")
    }

    fn update_body(&self, number: &str, body: &str) -> Result<()> {
        if self.kind != ForgeKind::GitLab {
            return self.run_gh(&["edit", number, "--body-file=-"], body).map(drop);
        }
        let path = format!("/merge_requests/{number}");
        self.open_gitlab(None)?
            .write_to_project(&Method::PUT, &self.project, &path, &json!({"description": body}))
            .map(drop)
    }

    fn list_on_gitlab(&self, branch: &str) -> Result<Vec<PullRequest>> {
        let gitlab = self.open_gitlab(None)?;
        let path = format!("/merge_requests?source_branch={}", encode_component(branch));
        let listing = gitlab.get_from_project(&self.project, &path)?;
        let fork = self.fork.as_deref().map(|fork| gitlab.get_from_project(fork, "")).transpose()?;
        let is_from_source_project = |entry: &&Value| {
            entry["source_project_id"] == *fork.as_ref().map_or(&entry["target_project_id"], |fork| &fork["id"])
        };
        let entries = listing.list_items("").iter().filter(is_from_source_project);
        Ok(entries.filter_map(|entry| PullRequest::from_entry(entry, ["/web_url", "/sha", "/description"])).collect())
    }

    fn create_on_gitlab(&self, (base, branch): (&str, &str), title: &str, body: &str) -> Result<Option<String>> {
        let gitlab = self.open_gitlab(None)?;
        let mut request = json!({"source_branch": branch, "target_branch": base, "title": format!("Draft: {title}"), "description": body});
        if self.fork.is_some() {
            request["target_project_id"] = gitlab.get_from_project(&self.project, "")?["id"].clone();
        }
        let created = gitlab.write_to_project(&Method::POST, self.get_source_project(), "/merge_requests", &request)?;
        Ok(created.get_optional_text("/web_url"))
    }

    fn list_on_github(&self, branch: &str) -> Result<Vec<PullRequest>> {
        let fields = "--json=url,state,headRefOid,isCrossRepository,headRepositoryOwner,body";
        let listing = self.run_gh(&["list", &format!("--head={branch}"), "--state=all", fields], "")?;
        let listing: Value = serde_json::from_str(&listing).context("gh did not list the pull requests")?;
        let is_from_source_project = |entry: &&Value| match self.get_fork_owner() {
            Some(owner) => {
                entry["headRepositoryOwner"]["login"].as_str().is_some_and(|login| login.eq_ignore_ascii_case(owner))
            }
            None => entry["isCrossRepository"] != true,
        };
        let entries = listing.list_items("").iter().filter(is_from_source_project);
        Ok(entries.filter_map(|entry| PullRequest::from_entry(entry, ["/url", "/headRefOid", "/body"])).collect())
    }

    fn create_on_github(&self, (base, branch): (&str, &str), title: &str, body: &str) -> Result<Option<String>> {
        let owner_prefix = self.get_fork_owner().map_or_default(|owner| format!("{owner}:"));
        let flags = [format!("--base={base}"), format!("--head={owner_prefix}{branch}"), format!("--title={title}")];
        let output = self.run_gh(&["create", "--draft", &flags[0], &flags[1], &flags[2], "--body-file=-"], body)?;
        Ok(output.lines().last().map(String::from))
    }

    fn get_fork_owner(&self) -> Option<&str> {
        self.fork.as_deref()?.split('/').next()
    }

    fn check_gh(&self) -> Result<()> {
        ensure!(
            self.kind == ForgeKind::GitHub,
            "execbro opens pull requests on GitHub and GitLab only; use `delivery: push`"
        );
        github::require_gh(&self.environment)?;
        let parent_prefix = self.get_fork_owner().map(|owner| format!("{owner}/").to_lowercase());
        ensure!(
            parent_prefix.is_none_or(|prefix| !self.project.to_lowercase().starts_with(&prefix)),
            "gh cannot open a pull request from {} on {}, which has the same owner; use `delivery: push`",
            self.get_source_project(),
            self.project
        );
        Ok(())
    }

    fn run_gh(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.check_gh()?;
        let mut command = self.environment.build_command("gh", Path::new("/"));
        command.arg("pr").args(arguments).arg(format!("--repo={}/{}", parse_host(&self.base_url), self.project));
        command.env("GH_PROMPT_DISABLED", "1").env("NO_COLOR", "1");
        shell::run_with_timeout(&mut command, input, Duration::from_mins(2))
            .map_err(|error| Client::Gh.classify_error(error))
    }
}
