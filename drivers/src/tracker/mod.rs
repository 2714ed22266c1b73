//! Issue trackers: GitHub, GitLab, Linear and Jira behind one trait.

mod github;
mod gitlab;
mod jira;
mod linear;
mod ticket_url;
mod trust;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::linear::LinearFilter;
pub use self::ticket_url::TicketUrl;
pub use self::trust::{Distrust, check_trust};
use crate::api::ResponseCache;
use crate::forge::{Comment, Forge, ForgeKind, User};
use crate::shell::Environment;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TicketSummary {
    /// The ticket's key in the tracker's API. It survives a rename of the project.
    pub id: String,
    /// What users call it, such as `shop#12` or `ENG-12`.
    pub key: String,
    pub url: String,
    /// Changes whenever the ticket does.
    pub version: String,
}

/// Who did something to a ticket, and when.
#[derive(Debug, Clone, PartialEq)]
pub struct Activity {
    /// `None` for a deleted account, an integration or an external user.
    pub user: Option<User>,
    pub time: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ticket {
    pub summary: TicketSummary,
    pub is_open: bool,
    /// It is open, and the tracker's filter matches it.
    pub is_selected: bool,
    pub title: String,
    pub description: String,
    /// Only images that the tracker stores.
    pub image_urls: Vec<String>,
    pub creation: Activity,
    /// The latest addition of a label that the filter asks for.
    pub labelling: Option<Activity>,
    /// The changes of the title, the description and the images.
    pub edits: Vec<Activity>,
}

/// One tracker with a filter. Each method fails with an [`crate::outage::Outage`] if a retry may succeed.
pub trait Tracker {
    /// Returns the open tickets that the filter matches, oldest first.
    fn list_tickets(&self) -> Result<Vec<TicketSummary>>;

    /// Returns `None` if the ticket does not exist.
    fn get_ticket(&self, ticket_id: &str) -> Result<Option<Ticket>>;

    fn has_write_access(&self, ticket_id: &str, user: &User) -> Result<bool>;

    /// Whether `user` is the account that the requests are sent as.
    fn is_own_user(&self, user: &User) -> Result<bool>;

    /// Oldest first, without comments that only some of the ticket's readers see.
    fn list_comments(&self, ticket_id: &str) -> Result<Vec<Comment>>;

    /// Returns the comment's id.
    fn create_comment(&self, ticket_id: &str, body: &str) -> Result<String>;

    fn update_comment(&self, ticket_id: &str, comment_id: &str, body: &str) -> Result<()>;

    fn delete_comment(&self, ticket_id: &str, comment_id: &str) -> Result<()>;

    /// Fails without a request unless `url` is on the tracker's own server.
    fn download_image(&self, url: &str) -> Result<Vec<u8>>;

    /// Formats untrusted `text` as a block of a comment, in which no markup, mention or command has an effect.
    fn format_literal(&self, text: &str) -> String {
        let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        // GitLab finds quick actions with a pattern that ends a block at any fence, so no line starts with a slash.
        format!(
            "{fence}text\n{}\n{fence}",
            format!("\n{}", text.trim()).replace("\n/", "\n /").trim_start_matches('\n')
        )
    }
}

/// Opens the issues of `forge` that have all of `labels`.
pub fn open_forge_issues(forge: &Forge, labels: &[String], cache: Option<ResponseCache>) -> Result<Box<dyn Tracker>> {
    let labels = labels.to_vec();
    Ok(match forge.get_kind() {
        ForgeKind::GitHub => Box::new(github::GitHubIssues { project: forge.open_github(cache)?, labels }),
        ForgeKind::GitLab => Box::new(gitlab::GitLabIssues { project: forge.open_gitlab(cache)?, labels }),
        ForgeKind::Bitbucket => bail!("execbro does not read Bitbucket's issues"),
    })
}

pub fn open_linear(
    filter: LinearFilter,
    environment: &Environment,
    cache: Option<ResponseCache>,
) -> Result<Box<dyn Tracker>> {
    Ok(Box::new(linear::Linear::new(filter, environment, cache)?))
}

/// Without `jql`, every open issue is selected.
pub fn open_jira(
    jql: Option<&str>,
    environment: &Environment,
    cache: Option<ResponseCache>,
) -> Result<Box<dyn Tracker>> {
    Ok(Box::new(jira::Jira::new(jql, environment, cache)?))
}

fn find_variable(name: &str, environment: &Environment) -> Option<String> {
    Some(environment.get(name)?.to_str()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn require_variable(name: &str, environment: &Environment) -> Result<String> {
    find_variable(name, environment)
        .with_context(|| format!("{name} is not set; give it to the controller, or put it in the envFile"))
}

/// Whether `labels` has `label`. All four trackers match labels in any case.
fn contains_label<'a>(labels: impl IntoIterator<Item = &'a str>, label: &str) -> bool {
    labels.into_iter().any(|candidate| candidate.to_lowercase() == label.to_lowercase())
}

/// Returns the distinct URLs in `text` that start with `prefix`, and have only plain path segments after it.
fn find_urls(text: &str, prefix: &str) -> Vec<String> {
    let is_delimiter = |character: char| character.is_whitespace() || "()<>[]\"'".contains(character);
    let mut urls = Vec::new();
    for word in text.split(is_delimiter).map(|word| word.split(['?', '#']).next().unwrap_or_default()) {
        if is_below(word, prefix) && !urls.iter().any(|url| url == word) {
            urls.push(word.to_owned());
        }
    }
    urls
}

/// Whether `url` is below `prefix`, which ends with a slash. A dot segment could name any API path of the server.
fn is_below(url: &str, prefix: &str) -> bool {
    url.strip_prefix(prefix).is_some_and(|path| {
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        !path.contains(['{', '\\']) && path.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
    })
}

fn require_below(url: &str, prefix: &str) -> Result<()> {
    anyhow::ensure!(is_below(url, prefix), "the image {url} is not below {prefix}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_below_the_prefix_are_found() {
        let text = r#"![a](https://a.test/up/1) <img src="https://a.test/up/2?s=3"> https://a.test/up/1
            https://a.test/up/../user https://a.test/up/%2e%2E/user https://a.test.other.test/up/4
            https://b.test/?https://a.test/up/5"#;
        assert_eq!(find_urls(text, "https://a.test/up/"), ["https://a.test/up/1", "https://a.test/up/2"]);
    }
}
