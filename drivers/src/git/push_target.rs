//! Where `git push` would send a branch, and which repository gets its pull request.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{Checkout, Git};
use crate::forge::Forge;
use crate::shell::Environment;

/// One repository that a push updates. Each field is a remote's name where that is equivalent to the URL, so that the
/// remote's other settings apply and hooks get its name.
pub(super) struct Endpoint {
    pub fetch_argument: String,
    pub push_argument: String,
}

pub(super) struct PushTarget {
    /// A remote's name, or a URL.
    pub remote: String,
    /// The first is where others add commits. Any others are mirrors.
    pub endpoints: Vec<Endpoint>,
    /// As configured, and then after `insteadOf` and `pushInsteadOf`.
    urls: Vec<String>,
    /// The values of `remote.NAME.push`.
    refspecs: Vec<String>,
}

impl PushTarget {
    /// The remote branch that `git push REMOTE branch` would update.
    pub fn map_branch(&self, branch: &str) -> Result<String> {
        map_branch(&self.refspecs, branch).with_context(|| format!("remote.{}.push is not supported", self.remote))
    }
}

fn map_branch(refspecs: &[String], branch: &str) -> Result<String> {
    let name = format!("refs/heads/{branch}");
    for refspec in refspecs {
        let Some((source, destination)) = refspec.trim_start_matches('+').split_once(':') else { continue };
        let mapped = match source.split_once('*') {
            Some((prefix, suffix)) => name.strip_circumfix(prefix, suffix).map(|stem| destination.replace('*', stem)),
            // `HEAD:refs/heads/main` is for the user's own branch, and a Task must not be pushed over it.
            None if source == "HEAD" && destination.starts_with("refs/heads/") => None,
            None if source == "HEAD" => destination.starts_with("refs/").then(|| destination.to_owned()),
            None => (source == name || source == branch).then(|| destination.to_owned()),
        };
        let Some(mapped) = mapped else { continue };
        match mapped.strip_prefix("refs/heads/") {
            Some(remote_branch) => return Ok(remote_branch.to_owned()),
            None if !mapped.starts_with("refs/") => return Ok(mapped),
            None => bail!("{refspec} pushes to {mapped}, which is not a branch; use `delivery: branch` and push it"),
        }
    }
    Ok(branch.to_owned())
}

/// The `remote.*` and `branch.*` settings. They are read by git, since libgit2 skips some includes and the environment.
struct RemoteConfig(Vec<(String, String)>);

impl RemoteConfig {
    fn read(git: &Git) -> Result<Self> {
        let listing =
            git.run_optional(["config", "--null", "--get-regexp", r"^(remote|branch)\."])?.unwrap_or_default();
        let entries = listing.split('\0').filter_map(|entry| entry.split_once('\n'));
        Ok(Self(entries.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
    }

    fn get_all(&self, key: &str) -> Vec<String> {
        self.0.iter().filter(|(name, _)| name == key).map(|(_, value)| value.clone()).collect()
    }

    fn list_push_urls(&self, remote: &str) -> Vec<String> {
        let push_urls = self.get_all(&format!("remote.{remote}.pushurl"));
        if push_urls.is_empty() { self.get_all(&format!("remote.{remote}.url")) } else { push_urls }
    }

    /// The remote that `gh repo set-default` chose.
    fn find_gh_default(&self) -> Option<String> {
        let mut keys = self.0.iter().filter(|(_, value)| value == "base").map(|(key, _)| key);
        keys.find_map(|key| key.strip_circumfix("remote.", ".gh-resolved")).map(String::from)
    }
}

impl Checkout {
    /// For a branch that starts from `base`.
    pub(super) fn find_push_target(&self, base: &str, environment: &Environment) -> Result<PushTarget> {
        let git = Git::new(self.root(), environment);
        let config = RemoteConfig::read(&git)?;
        // A global `remote.pushDefault` may name a remote that this repository lacks.
        let is_usable = |remote: &String| remote.contains([':', '/']) || !config.list_push_urls(remote).is_empty();
        let keys = [format!("branch.{base}.pushremote"), "remote.pushdefault".to_owned()];
        let configured_remote = keys.iter().filter_map(|key| config.get_all(key).pop()).find(is_usable);
        let remote = configured_remote.map_or_else(|| self.require_remote(base), Ok)?;
        let configured_urls = config.list_push_urls(&remote);
        let refspecs = config.get_all(&format!("remote.{remote}.push"));
        if configured_urls.is_empty() {
            let url = self.resolve_relative_url(&remote);
            let endpoints = vec![Endpoint { fetch_argument: url.clone(), push_argument: url.clone() }];
            return Ok(PushTarget { remote, endpoints, urls: vec![url], refspecs });
        }
        let fetch_url = git.run(["remote", "get-url", "--", &remote])?;
        let listing = git.run(["remote", "get-url", "--push", "--all", "--", &remote])?;
        let push_urls: Vec<&str> = listing.lines().collect();
        let build_endpoint = |url: &&str| {
            let absolute_url = self.resolve_relative_url(url);
            // Git would resolve a relative path from the Task's worktree.
            let is_name_equivalent = push_urls.len() == 1 && absolute_url == *url;
            Endpoint {
                fetch_argument: if *url == fetch_url { remote.clone() } else { absolute_url.clone() },
                push_argument: if is_name_equivalent { remote.clone() } else { absolute_url },
            }
        };
        let mut endpoints: Vec<Endpoint> = push_urls.iter().map(build_endpoint).collect();
        endpoints.sort_by_key(|endpoint| endpoint.fetch_argument != remote);
        let urls = configured_urls.into_iter().chain(push_urls.iter().map(|url| (*url).to_owned())).collect();
        Ok(PushTarget { remote, endpoints, urls, refspecs })
    }

    fn resolve_relative_url(&self, url: &str) -> String {
        let path = self.root().join(url);
        if Path::new(url).is_relative() && path.exists() { path.display().to_string() } else { url.to_owned() }
    }

    /// The project that `base` comes from, with the fork that branches are pushed to if that is another project.
    pub fn find_forge(&self, base: &str, environment: &Environment) -> Option<Forge> {
        let git = Git::new(self.root(), environment);
        let config = RemoteConfig::read(&git).ok()?;
        let target = self.find_push_target(base, environment).ok()?;
        let parent = config.find_gh_default().or_else(|| self.find_remote(base)).and_then(|remote| {
            let configured_url = config.get_all(&format!("remote.{remote}.url")).into_iter().next();
            let expand_url = || git.run(["ls-remote", "--get-url", "--", &remote]).ok();
            configured_url
                .and_then(|url| Forge::from_remote_url(&url, environment))
                .or_else(|| Forge::from_remote_url(&expand_url()?, environment))
        });
        Forge::select(parent, &target.urls, environment)
    }

    /// Fails if `branch`, started from `base`, cannot be pushed, as far as the configuration shows.
    pub fn check_push_target(&self, base: &str, branch: &str, environment: &Environment) -> Result<()> {
        self.find_push_target(base, environment)?.map_branch(branch).map(drop)
    }

    /// As [`Self::find_forge`], but fails unless pull requests can be opened on the forge.
    pub fn require_forge(&self, base: &str, environment: &Environment) -> Result<Forge> {
        let forge = self
            .find_forge(base, environment)
            .context("the remote is on neither GitHub nor GitLab; for your own, set GH_HOST or GITLAB_BASE_URL")?;
        forge.check_access().map(|()| forge)
    }

    /// The branch for a pull request to target: `base`, or the default branch if that is a tag or a commit.
    pub fn find_pull_request_base(&self, base: &str) -> String {
        let is_branch = self.find_branch_tip(base).is_some() || self.find_tracking_commit(base).is_some();
        let is_revision = !is_branch && self.resolve_commit(base).is_ok();
        let default_branch = is_revision.then(|| self.find_default_branch().ok()).flatten();
        default_branch.unwrap_or_else(|| self.strip_remote_prefix(base).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn push_refspec_mapping_matches_git() {
        for (refspec, expected) in [
            ("refs/heads/*:refs/heads/users/me/*", Some("users/me/task/a")),
            ("+refs/heads/task/*:refs/heads/bot/*-wip", Some("bot/a-wip")),
            ("task/a:other", Some("other")),
            ("refs/heads/main:refs/heads/production", Some("task/a")),
            ("refs/tags/*:refs/tags/*", Some("task/a")),
            ("HEAD", Some("task/a")),
            (":", Some("task/a")),
            ("HEAD:refs/heads/main", Some("task/a")),
            ("HEAD:main", Some("task/a")),
            ("HEAD:refs/for/main", None),
            ("refs/heads/*:refs/for/*", None),
        ] {
            assert_eq!(map_branch(&[refspec.to_owned()], "task/a").ok().as_deref(), expected, "{refspec}");
        }
    }
}
