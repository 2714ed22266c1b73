//! GitHub, GitLab and Bitbucket: which project a remote names, its web URLs, and its API.

mod body;
mod delivery;
pub(crate) mod github;
pub(crate) mod gitlab;
mod item_url;
mod job_log;
mod model;

use anyhow::{Result, bail};
use percent_encoding::{AsciiSet, utf8_percent_encode};

pub use self::delivery::PullRequest;
use self::github::GitHubProject;
use self::gitlab::GitLabProject;
pub use self::item_url::{ProjectItemUrl, PullRequestRefs};
pub use self::model::{
    Check, CheckState, Comment, ForgeApi, Lifecycle, PROOF_STATUS_NAME, PullRequestSummary, ReviewThread, Reviews,
    UploadVisibility, User,
};
use crate::api::{QUERY_ENCODE_SET, ResponseCache};
use crate::shell::Environment;
use crate::ssh;

const PATH_ENCODE_SET: &AsciiSet = &QUERY_ENCODE_SET.remove(b'/');

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForgeKind {
    GitHub,
    GitLab,
    Bitbucket,
}

/// Each with the word that its servers' names contain, and its public host.
const BRANDS: [(ForgeKind, &str, &str); 3] = [
    (ForgeKind::GitHub, "github", "github.com"),
    (ForgeKind::GitLab, "gitlab", "gitlab.com"),
    (ForgeKind::Bitbucket, "bitbucket", "bitbucket.org"),
];

#[derive(Debug, Clone)]
pub struct Forge {
    kind: ForgeKind,
    /// Such as `https://github.com`.
    base_url: String,
    /// Such as `team/shop`.
    project: String,
    /// The project that branches are pushed to, if that is another one.
    fork: Option<String>,
    environment: Environment,
}

/// Returns the web origin and path of a git URL, without credentials or an SSH port.
fn split_git_url(url: &str) -> Option<(String, &str)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("scp", url));
    let (authority, path) = rest.split_once(if scheme == "scp" { ':' } else { '/' })?;
    let host = authority.rsplit('@').next().filter(|host| !host.is_empty() && !host.contains('/'))?;
    let origin = if scheme.starts_with("http") {
        format!("{scheme}://{host}")
    } else {
        format!("https://{}", host.split(':').next()?)
    };
    Some((origin.to_lowercase(), path.trim_matches('/').trim_end_matches(".git")))
}

fn parse_host(origin: &str) -> &str {
    origin.split_once("://").map_or(origin, |(_, host)| host).split([':', '/']).next().unwrap_or_default()
}

impl Forge {
    fn new(kind: ForgeKind, base_url: &str, project: &str, environment: &Environment) -> Self {
        let environment = environment.with_credentials();
        Self { kind, base_url: base_url.to_owned(), project: project.to_owned(), fork: None, environment }
    }

    /// The project `OWNER/NAME` on the server that `GH_HOST` names, or on github.com.
    pub fn on_github(project: &str, environment: &Environment) -> Self {
        let host = environment.get("GH_HOST").unwrap_or_else(|| github::PUBLIC_HOST.into());
        Self::new(ForgeKind::GitHub, &format!("https://{}", host.display()), project, environment)
    }

    /// The project `GROUP/NAME` on the server that `GITLAB_BASE_URL` names, or on gitlab.com.
    pub fn on_gitlab(project: &str, environment: &Environment) -> Self {
        Self::new(ForgeKind::GitLab, &gitlab::get_configured_url(environment), project, environment)
    }

    pub fn get_kind(&self) -> ForgeKind {
        self.kind
    }

    pub fn format_project_url(&self) -> String {
        format!("{}/{}", self.base_url, self.project)
    }

    /// `None` if `url` is not on a supported forge.
    pub fn from_remote_url(url: &str, environment: &Environment) -> Option<Self> {
        let (mut origin, project) = split_git_url(url)?;
        let get_setting = |name| environment.get(name)?.into_string().ok();
        let configured_gitlab_url = get_setting("GITLAB_BASE_URL").map(|base| base.trim_end_matches('/').to_owned());
        let is_own_github = |host: &str| get_setting("GH_HOST").is_some_and(|own| own == host);
        let is_below =
            |host: &str, public_host: &str| host == public_host || host.ends_with(&format!(".{public_host}"));
        let alias = parse_host(&origin).to_owned();
        let is_known = is_own_github(&alias)
            || configured_gitlab_url.as_deref().is_some_and(|base| parse_host(base) == alias)
            || BRANDS.iter().any(|(.., public_host)| is_below(&alias, public_host));
        let is_ssh = !url.starts_with("http");
        if is_ssh
            && !is_known
            && let Some(host) = ssh::resolve_host(&alias, environment)
        {
            origin = format!("https://{host}");
        }
        let host = parse_host(&origin);
        let find_brand = |name: &str| BRANDS.into_iter().find(|(_, word, _)| name.contains(word));
        // Names such as `github-work` and `github.com-work`, from a config that only `core.sshCommand` reads.
        let is_alias =
            |public_host: &str| is_ssh && host == alias && !host.trim_start_matches(public_host).contains('.');
        let (kind, base_url) = match (configured_gitlab_url, find_brand(host).or_else(|| find_brand(&alias))) {
            (Some(base), _) if parse_host(&base) == host => (ForgeKind::GitLab, base),
            _ if is_own_github(host) => (ForgeKind::GitHub, origin.clone()),
            (_, Some((kind, _, public_host))) if is_below(host, public_host) => {
                (kind, format!("https://{public_host}"))
            }
            (Some(base), Some((ForgeKind::GitLab, ..))) => (ForgeKind::GitLab, base),
            (_, Some((kind, _, public_host))) if is_alias(public_host) => (kind, format!("https://{public_host}")),
            (_, Some((kind, ..))) => (kind, origin.clone()),
            _ => return None,
        };
        // A GitLab instance may have a path prefix, which its HTTPS remotes include.
        let path_prefix = base_url.splitn(4, '/').nth(3).map_or_default(|path_prefix| format!("{path_prefix}/"));
        let project = project.strip_prefix(&path_prefix).unwrap_or(project);
        Some(Self::new(kind, &base_url, project, environment))
    }

    /// The forge for a branch that is pushed to `push_urls` and starts from a branch of `parent`.
    pub fn select(parent: Option<Self>, push_urls: &[String], environment: &Environment) -> Option<Self> {
        let targets: Vec<Self> = push_urls.iter().filter_map(|url| Self::from_remote_url(url, environment)).collect();
        let Some(parent) = parent else { return targets.into_iter().next() };
        let projects: Vec<&str> = if targets.is_empty() {
            // An alias from an SSH config does not show its host, which is taken to be the parent's.
            push_urls.iter().filter_map(|url| Some(split_git_url(url)?.1)).collect()
        } else {
            targets
                .iter()
                .filter(|target| target.base_url == parent.base_url)
                .map(|target| target.project.as_str())
                .collect()
        };
        if projects.iter().any(|project| project.eq_ignore_ascii_case(&parent.project)) {
            return Some(parent);
        }
        match projects.first() {
            Some(project) => Some(Self { fork: Some((*project).to_owned()), ..parent }),
            // A pull request cannot span two servers.
            None => targets.into_iter().next().or(Some(parent)),
        }
    }

    fn get_source_project(&self) -> &str {
        self.fork.as_deref().unwrap_or(&self.project)
    }

    /// Returns the URL of the page on which a user opens a pull request.
    pub fn format_compare_url(&self, base: &str, branch: &str) -> String {
        let encode_set = if self.kind == ForgeKind::GitHub { PATH_ENCODE_SET } else { QUERY_ENCODE_SET };
        let base = utf8_percent_encode(base, encode_set);
        let branch = utf8_percent_encode(branch, encode_set);
        let Self { base_url, project, .. } = self;
        let source_project = self.get_source_project();
        match self.kind {
            ForgeKind::GitHub => {
                let prefix = self.fork.as_ref().map_or_default(|fork| format!("{}:", fork.replace('/', ":")));
                format!("{base_url}/{project}/compare/{base}...{prefix}{branch}?expand=1")
            }
            // A fork's page targets its parent.
            ForgeKind::GitLab => format!(
                "{base_url}/{source_project}/-/merge_requests/new?merge_request%5Bsource_branch%5D={branch}&merge_request%5Btarget_branch%5D={base}"
            ),
            ForgeKind::Bitbucket => {
                let prefix = self.fork.as_ref().map_or_default(|_| format!("{project}::"));
                format!("{base_url}/{source_project}/pull-requests/new?source={branch}&dest={prefix}{base}")
            }
        }
    }

    pub fn format_file_url(&self, branch: &str, path: &str) -> String {
        let page = match self.kind {
            ForgeKind::GitHub => "blob",
            ForgeKind::GitLab => "-/blob",
            ForgeKind::Bitbucket => "src",
        };
        format!(
            "{}/{}/{page}/{}",
            self.base_url,
            self.project,
            utf8_percent_encode(&format!("{branch}/{path}"), PATH_ENCODE_SET)
        )
    }

    /// Fails if the program or the token that the API needs is missing. It sends no request.
    pub fn open_api(&self, cache: Option<ResponseCache>) -> Result<Box<dyn ForgeApi>> {
        Ok(match self.kind {
            ForgeKind::GitHub => Box::new(self.open_github(cache)?),
            ForgeKind::GitLab => Box::new(self.open_gitlab(cache)?),
            ForgeKind::Bitbucket => bail!("execbro uses the APIs of GitHub and GitLab only"),
        })
    }

    pub(crate) fn open_github(&self, cache: Option<ResponseCache>) -> Result<GitHubProject> {
        GitHubProject::new(parse_host(&self.base_url), &self.project, &self.environment, cache)
    }

    pub(crate) fn open_gitlab(&self, cache: Option<ResponseCache>) -> Result<GitLabProject> {
        GitLabProject::new(&self.base_url, (&self.project, self.get_source_project()), &self.environment, cache)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_is_allowed_only_for_configured_server() {
        let forge = |remote: &str, base: Option<&str>| {
            let variables = base.map(|base| ("GITLAB_BASE_URL".into(), base.into()));
            let variables = variables.into_iter().chain([("GITLAB_TOKEN".into(), "made-up".into())]).collect();
            let forge = Forge::from_remote_url(remote, &Environment { variables, ..Environment::default() }).unwrap();
            (forge.open_gitlab(None).is_ok(), forge.base_url)
        };
        let company = Some("https://gitlab.company.com/");
        for (remote, base, is_trusted, base_url) in [
            ("git@github.company.com:a/b", None, false, "https://github.company.com"),
            ("git@github.com-work:a/b", None, false, "https://github.com"),
            ("git@gitlab.company.com:a/b", None, false, "https://gitlab.company.com"),
            ("https://gitlab/a/b", None, false, "https://gitlab"),
            ("gitlab-work:a/b", None, true, "https://gitlab.com"),
            ("git@gitlab.company.com:a/b", company, true, "https://gitlab.company.com"),
            ("gitlab-work:a/b", company, true, "https://gitlab.company.com"),
            ("git@gitlab.com:a/b", company, false, "https://gitlab.com"),
        ] {
            assert_eq!(forge(remote, base), (is_trusted, base_url.to_owned()), "{remote}");
        }
    }

    #[test]
    fn an_ssh_alias_is_resolved_by_the_ssh_config() {
        let directory = tempfile::tempdir().unwrap();
        let program = directory.path().join("ssh");
        let script = "#!/bin/sh\ncase $3 in *work) h=github.com;; *) h=git.example.com;; esac; echo user git; echo hostname $h\n";
        std::fs::write(&program, script).unwrap();
        std::fs::set_permissions(program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let environment = Environment { tool_dirs: vec![directory.path().to_owned()], ..Environment::default() };
        for (remote, expected) in [
            ("work:a/b", Some("https://github.com")),
            ("git@github.work:a/b", Some("https://github.com")),
            ("github-enterprise:a/b", Some("https://git.example.com")),
            ("other:a/b", None),
        ] {
            assert_eq!(
                Forge::from_remote_url(remote, &environment).map(|forge| forge.base_url).as_deref(),
                expected,
                "{remote}"
            );
        }
    }

    #[test]
    fn fork_branch_is_compared_with_parent() {
        let environment = Environment::default();
        let github = "https://github.com/team/shop";
        for (parent, push_urls, expected) in [
            (github, vec!["git@github.com:me/store.git"], "github.com/team/shop/compare/main...me:store:a?"),
            (github, vec!["work:me/shop"], "github.com/team/shop/compare/main...me:shop:a?"),
            (github, vec!["git@github.com:Team/Shop.git"], "github.com/team/shop/compare/main...a?"),
            (github, vec!["git@github.com:me/shop", github], "github.com/team/shop/compare/main...a?"),
            (github, vec!["git@gitlab.com:me/shop", github], "github.com/team/shop/compare/main...a?"),
            (github, vec!["git@gitlab.com:me/shop"], "gitlab.com/me/shop/-/merge_requests/new?"),
            ("/srv/cache.git", vec![github], "github.com/team/shop/compare/main...a?"),
            ("git@gitlab.com:team/shop", vec!["git@gitlab.com:me/shop"], "gitlab.com/me/shop/-/merge_requests/new?"),
        ] {
            let push_urls = Vec::from_iter(push_urls.into_iter().map(String::from));
            let forge = Forge::select(Forge::from_remote_url(parent, &environment), &push_urls, &environment).unwrap();
            let url = forge.format_compare_url("main", "a");
            assert!(url.starts_with(&format!("https://{expected}")), "{push_urls:?}: {url}");
        }
    }

    #[test]
    fn compare_url_derives_from_remote_without_credentials() {
        let mut environment = Environment::default();
        environment.variables.insert("GITLAB_BASE_URL".into(), "https://code.example.com/lab/".into());
        let url = |remote: &str| {
            Forge::from_remote_url(remote, &environment).map(|forge| forge.format_compare_url("v1#2", "task/a"))
        };
        for remote in [
            "git@github.com:team/shop.git",
            "https://me:token@github.com/team/shop/",
            "ssh://git@ssh.github.com:443/team/shop.git",
            "github-work:team/shop",
        ] {
            assert_eq!(url(remote).unwrap(), "https://github.com/team/shop/compare/v1%232...task/a?expand=1");
        }
        let request =
            "-/merge_requests/new?merge_request%5Bsource_branch%5D=task%2Fa&merge_request%5Btarget_branch%5D=v1%232";
        assert_eq!(url("git@gitlab.com:a/b/shop.git").unwrap(), format!("https://gitlab.com/a/b/shop/{request}"));
        for remote in ["ssh://git@code.example.com:2222/a/shop.git", "https://code.example.com/lab/a/shop.git"] {
            assert_eq!(url(remote).unwrap(), format!("https://code.example.com/lab/a/shop/{request}"));
        }
        assert_eq!(
            url("https://me@bitbucket.org/team/shop.git").unwrap(),
            "https://bitbucket.org/team/shop/pull-requests/new?source=task%2Fa&dest=v1%232"
        );
        assert_eq!((url("/srv/github/shop.git"), url("git@example.com:shop.git")), (None, None));
    }
}
