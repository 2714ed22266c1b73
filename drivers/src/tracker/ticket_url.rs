//! The web URL of one ticket.

use anyhow::{Result, ensure};
use url::Url;

use super::{LinearFilter, Tracker, jira, open_forge_issues, open_jira, open_linear};
use crate::api::ResponseCache;
use crate::forge::ProjectItemUrl;
use crate::shell::Environment;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TicketUrl {
    Forge(ProjectItemUrl),
    Linear { key: String },
    Jira { base_url: String, key: String },
}

/// Whether `text` has the form `ENG-12`.
fn is_issue_key(text: &str) -> bool {
    text.rsplit_once('-').is_some_and(|(project, number)| {
        !project.is_empty()
            && project.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
            && number.parse::<u64>().is_ok()
    })
}

impl TicketUrl {
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        if text.trim().contains(char::is_whitespace) {
            return None;
        }
        if let Some(issue) = ProjectItemUrl::parse_issue(text) {
            return Some(Self::Forge(issue));
        }
        let segments = Vec::from_iter(url.path().trim_end_matches('/').split('/'));
        match segments.as_slice() {
            ["", _, "issue", key, ..] if url.host_str() == Some("linear.app") && is_issue_key(key) => {
                Some(Self::Linear { key: key.to_uppercase() })
            }
            [prefix @ .., "browse", key] if is_issue_key(key) => {
                let base_url = url.origin().ascii_serialization() + &prefix.join("/");
                Some(Self::Jira { base_url, key: key.to_uppercase() })
            }
            _ => None,
        }
    }

    /// Returns a value that [`Tracker::get_ticket`] accepts.
    pub fn get_ticket_id(&self) -> String {
        match self {
            Self::Forge(issue) => issue.number.to_string(),
            Self::Linear { key } | Self::Jira { key, .. } => key.clone(),
        }
    }

    /// Opens the ticket's tracker, with a filter that matches every open ticket. It sends no request.
    pub fn open_tracker(&self, environment: &Environment, cache: Option<ResponseCache>) -> Result<Box<dyn Tracker>> {
        match self {
            Self::Forge(issue) => open_forge_issues(&issue.to_forge(environment), &[], cache),
            Self::Linear { .. } => open_linear(LinearFilter::default(), environment, cache),
            Self::Jira { base_url, .. } => {
                ensure!(
                    jira::get_base_url(environment).is_ok_and(|own_url| own_url.eq_ignore_ascii_case(base_url)),
                    "set JIRA_BASE_URL to {base_url}, so that JIRA_API_TOKEN may be sent there"
                );
                open_jira(None, environment, cache)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticket_urls_of_each_tracker_are_recognized() {
        for (url, expected) in [
            ("https://github.com/team/shop/issues/12#issuecomment-3", Some("12")),
            ("https://gitlab.com/a/b/shop/-/issues/3", Some("3")),
            ("https://gitlab.com/a/shop/-/work_items/4", Some("4")),
            ("https://linear.app/team/issue/eng-12/fix-the-cart", Some("ENG-12")),
            ("https://team.atlassian.net/browse/SHOP_2-7?focus=1", Some("SHOP_2-7")),
            ("https://jira.test/jira/browse/SHOP-7/", Some("SHOP-7")),
            ("https://github.com/team/shop/pull/12", None),
            ("https://github.com/team/shop/issues/12/ is about the cart", None),
            ("https://other.test/team/issue/ENG-12", None),
            ("https://jira.test/browse/SHOP", None),
            ("Fix the cart", None),
        ] {
            assert_eq!(TicketUrl::parse(url).map(|ticket| ticket.get_ticket_id()).as_deref(), expected, "{url}");
        }
    }

    #[test]
    fn jira_token_is_not_sent_to_the_server_of_a_url() {
        let variables = [("JIRA_BASE_URL", "https://jira.test/jira/"), ("JIRA_API_TOKEN", "made-up")];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        let environment = Environment { variables, ..Environment::default() };
        let open_tracker = |url| TicketUrl::parse(url).unwrap().open_tracker(&environment, None).map(drop);
        assert!(open_tracker("https://jira.test/jira/browse/SHOP-7").is_ok());
        let error = open_tracker("https://other.test/browse/SHOP-7").unwrap_err();
        assert!(error.to_string().starts_with("set JIRA_BASE_URL to https://other.test,"));
    }
}
