//! Jira Cloud and Jira Data Center, through version 2 of the REST API, in which text is wiki markup.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Activity, Ticket, TicketSummary, Tracker, find_variable, require_below, require_variable};
use crate::api::{
    ApiClient, JsonFields, PAGE_SIZE, ResponseCache, Transport, collect_pages, encode_component, ignore_not_found,
};
use crate::forge::{Comment, User};
use crate::outage::Outage;
use crate::shell::Environment;

/// A quoted string, a parenthesis, or a word.
static JQL_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"'(),=!~<>]+"#).expect("the pattern is a constant")
});

#[derive(Clone, Copy, PartialEq)]
enum Deployment {
    Cloud,
    DataCenter,
}

pub(super) struct Jira {
    client: ApiClient,
    base_url: String,
    deployment: Deployment,
    /// The query without its `ORDER BY` clause.
    condition: Option<String>,
    order_clause: String,
}

pub(super) fn get_base_url(environment: &Environment) -> Result<String> {
    Ok(require_variable("JIRA_BASE_URL", environment)?.trim_end_matches('/').to_owned())
}

/// Splits `jql` before its `ORDER BY` clause, which cannot be in parentheses.
fn split_order_clause(jql: &str) -> (&str, &str) {
    let tokens = Vec::from_iter(JQL_TOKEN.find_iter(jql));
    let is_clause_start = |pair: &&[regex::Match<'_>]| {
        pair[0].as_str().eq_ignore_ascii_case("order") && pair[1].as_str().eq_ignore_ascii_case("by")
    };
    tokens.windows(2).find(is_clause_start).map_or((jql, "ORDER BY created ASC"), |pair| jql.split_at(pair[0].start()))
}

/// Whether the changelog `item` gives a field a value that `condition` names, as adding a label does.
fn adds_queried_value(item: &Value, condition: &str) -> bool {
    let get_value = |key: &str| item[key].as_str().unwrap_or_default();
    let added_values = match get_value("field") {
        "labels" => {
            let is_new = |label: &&str| get_value("fromString").split(' ').all(|old_label| old_label != *label);
            get_value("toString").split(' ').filter(is_new).collect()
        }
        "status" | "assignee" | "Component" => vec![get_value("toString"), get_value("to")],
        _ => Vec::new(),
    };
    let mut tokens = JQL_TOKEN.find_iter(condition).map(|token| token.as_str().trim_matches(['"', '\'']));
    tokens.any(|token| !token.is_empty() && added_values.iter().any(|value| value.eq_ignore_ascii_case(token)))
}

/// Cloud identifies a user by `accountId`, and Data Center by `name`.
fn parse_user(user: &Value) -> Option<User> {
    let id = user.get_optional_text("/accountId").or_else(|| user.get_optional_text("/name"))?;
    Some(User { name: user.get_optional_text("/displayName").unwrap_or_else(|| id.clone()), id })
}

fn parse_activity(entry: &Value, user_key: &str) -> Result<Activity> {
    Ok(Activity { user: parse_user(&entry[user_key]), time: entry.get_time("/created")? })
}

impl Jira {
    pub fn new(jql: Option<&str>, environment: &Environment, cache: Option<ResponseCache>) -> Result<Self> {
        let base_url = get_base_url(environment)?;
        let token = require_variable("JIRA_API_TOKEN", environment)?;
        let (deployment, authorization) = match find_variable("JIRA_EMAIL", environment) {
            Some(email) => (Deployment::Cloud, format!("Basic {}", BASE64_STANDARD.encode(format!("{email}:{token}")))),
            None => {
                ensure!(
                    !base_url.ends_with(".atlassian.net"),
                    "Jira Cloud needs JIRA_EMAIL, the address of the token's account"
                );
                (Deployment::DataCenter, format!("Bearer {token}"))
            }
        };
        let transport = Transport::with_credential("Authorization", authorization);
        let client = ApiClient::new("Jira", format!("{base_url}/rest/api/2"), transport, cache);
        let (condition, order_clause) = jql.map(split_order_clause).unzip();
        let order_clause = order_clause.unwrap_or_default().to_owned();
        Ok(Self { client, base_url, deployment, condition: condition.map(|it| it.trim().to_owned()), order_clause })
    }

    /// Fails if the token is rejected. Other requests are then answered as an anonymous user's, with empty results.
    fn get_own_user(&self) -> Result<User> {
        let account = self.client.get_memoized("/myself")?;
        account.as_ref().and_then(parse_user).with_context(|| format!("{} is not a Jira server", self.base_url))
    }

    /// Returns the array `key` of all pages of `path`, which ends with `?` or `&`.
    fn list_by_offset(&self, path: &str, key: &str) -> Result<Vec<Value>> {
        let mut item_count = 0;
        collect_pages(|_| {
            let page = self.client.get(&format!("{path}maxResults={PAGE_SIZE}&startAt={item_count}"))?;
            let items = page[key].as_array().with_context(|| format!("Jira's response has no {key}"))?.clone();
            item_count += items.len() as u64;
            let has_next_page = !items.is_empty() && Some(item_count) < page["total"].as_u64();
            Ok((items, has_next_page.then(String::new)))
        })
    }

    fn search_issues(&self, jql: &str) -> Result<Vec<Value>> {
        self.get_own_user()?;
        let query = format!("jql={}&fields=updated&", encode_component(jql));
        if self.deployment == Deployment::DataCenter {
            return self.list_by_offset(&format!("/search?{query}"), "issues");
        }
        collect_pages(|token| {
            let token_parameter = token.map_or_default(|token| format!("&nextPageToken={}", encode_component(token)));
            let page = self.client.get(&format!("/search/jql?{query}maxResults={PAGE_SIZE}{token_parameter}"))?;
            let issues = page["issues"].as_array().context("Jira's response has no issues")?.clone();
            Ok((issues, page.get_optional_text("/nextPageToken").filter(|_| page["isLast"] != true)))
        })
    }

    fn matches_query(&self, issue_id: &str) -> Result<bool> {
        let Some(condition) = &self.condition else { return Ok(true) };
        if !self.search_issues(&format!("id = {issue_id} AND ({condition})"))?.is_empty() {
            return Ok(true);
        }
        let is_indexed = !self.search_issues(&format!("id = {issue_id}"))?.is_empty();
        ensure!(is_indexed, Outage::new(format!("Jira's search index does not have the issue {issue_id}")));
        Ok(false)
    }

    fn parse_summary(&self, issue: &Value) -> Result<TicketSummary> {
        let key = issue.get_text("/key")?;
        let url = format!("{}/browse/{key}", self.base_url);
        Ok(TicketSummary { id: issue.get_text("/id")?, key, url, version: issue.get_text("/fields/updated")? })
    }
}

impl Tracker for Jira {
    fn list_tickets(&self) -> Result<Vec<TicketSummary>> {
        let condition = self.condition.as_ref().map_or_default(|condition| format!("({condition}) AND "));
        let issues = self.search_issues(&format!("{condition}statusCategory != Done {}", self.order_clause))?;
        issues.iter().map(|issue| self.parse_summary(issue)).collect()
    }

    fn get_ticket(&self, ticket_id: &str) -> Result<Option<Ticket>> {
        self.get_own_user()?;
        // A `reporter` can be set to anyone; the `creator` cannot.
        let field_names = "summary,description,status,creator,created,updated,attachment";
        let path = format!("/issue/{ticket_id}?fields={field_names}&expand=changelog");
        let Some(issue) = ignore_not_found(self.client.get(&path))? else { return Ok(None) };
        let mut history = issue.list_items("/changelog/histories").to_vec();
        // Only Cloud truncates it, and only Cloud has this path.
        if issue["changelog"]["total"].as_u64() > Some(history.len() as u64) {
            history = self.list_by_offset(&format!("/issue/{ticket_id}/changelog?"), "values")?;
        }
        let list_changes = |predicate: &dyn Fn(&Value) -> bool| {
            let entries = history.iter().filter(|entry| entry.list_items("/items").iter().any(predicate));
            entries.map(|entry| parse_activity(entry, "author")).collect::<Result<Vec<_>>>()
        };
        let labellings = list_changes(&|item| adds_queried_value(item, self.condition.as_deref().unwrap_or_default()))?;
        let mut edits = list_changes(&|item| matches!(item["field"].as_str(), Some("summary" | "description")))?;
        let fields = &issue["fields"];
        let mut image_urls = Vec::new();
        for attachment in fields.list_items("/attachment") {
            if attachment["mimeType"].as_str().is_some_and(|mime_type| mime_type.starts_with("image/")) {
                edits.push(parse_activity(attachment, "author")?);
                image_urls.push(attachment.get_text("/content")?);
            }
        }
        let summary = self.parse_summary(&issue)?;
        let is_open = fields["status"]["statusCategory"]["key"] != "done";
        Ok(Some(Ticket {
            is_open,
            is_selected: is_open && self.matches_query(&summary.id)?,
            summary,
            title: fields.get_text("/summary")?,
            description: fields.get_optional_text("/description").unwrap_or_default(),
            image_urls,
            creation: parse_activity(fields, "creator")?,
            labelling: labellings.into_iter().max_by_key(|labelling| labelling.time),
            edits,
        }))
    }

    /// Only an administrator may ask for another user's permissions, so this is whether `user` can be assigned the issue.
    fn has_write_access(&self, ticket_id: &str, user: &User) -> Result<bool> {
        let issue = self.client.get_memoized(&format!("/issue/{ticket_id}?fields=updated"))?.unwrap_or_default();
        let parameter = if self.deployment == Deployment::Cloud { "accountId" } else { "username" };
        let query = format!("issueKey={}&{parameter}={}", issue.get_text("/key")?, encode_component(&user.id));
        let accounts = self.client.get_memoized(&format!("/user/assignable/search?{query}"))?.unwrap_or_default();
        // Data Center also returns the users whose names start with this one.
        Ok(accounts.list_items("").iter().filter_map(parse_user).any(|account| account.id == user.id))
    }

    fn is_own_user(&self, user: &User) -> Result<bool> {
        Ok(self.get_own_user()?.id == user.id)
    }

    fn list_comments(&self, ticket_id: &str) -> Result<Vec<Comment>> {
        let parse_comment = |comment: &Value| {
            Ok(Comment {
                id: comment.get_text("/id")?,
                author: parse_user(&comment["author"]),
                body: comment.get_text("/body")?,
                created_at: comment.get_time("/created")?,
                updated_at: comment.get_time("/updated")?,
            })
        };
        let comments = self.list_by_offset(&format!("/issue/{ticket_id}/comment?orderBy=created&"), "comments")?;
        comments.iter().filter(|comment| comment["visibility"].is_null()).map(parse_comment).collect()
    }

    fn create_comment(&self, ticket_id: &str, body: &str) -> Result<String> {
        let path = format!("/issue/{ticket_id}/comment");
        self.client.send_json(Method::POST, &path, &json!({"body": body}))?.get_text("/id")
    }

    fn update_comment(&self, ticket_id: &str, comment_id: &str, body: &str) -> Result<()> {
        let path = format!("/issue/{ticket_id}/comment/{comment_id}");
        self.client.send_json(Method::PUT, &path, &json!({"body": body})).map(drop)
    }

    fn delete_comment(&self, ticket_id: &str, comment_id: &str) -> Result<()> {
        self.client.delete(&format!("/issue/{ticket_id}/comment/{comment_id}"))
    }

    fn download_image(&self, url: &str) -> Result<Vec<u8>> {
        require_below(url, &format!("{}/", self.base_url))?;
        self.client.download(url)
    }

    fn format_literal(&self, text: &str) -> String {
        static BLOCK_END: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)\{(noformat)").expect("the pattern is a constant"));
        format!("{{noformat}}\n{}\n{{noformat}}", BLOCK_END.replace_all(text.trim(), "{ $1"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_clause_is_found_outside_strings() {
        for (jql, expected) in [
            ("labels = a order  By rank DESC", ("labels = a ", "order  By rank DESC")),
            (r#"summary ~ "order by \" date""#, (r#"summary ~ "order by \" date""#, "ORDER BY created ASC")),
        ] {
            assert_eq!(split_order_clause(jql), expected);
        }
    }

    #[test]
    fn only_a_value_that_the_query_names_approves_an_issue() {
        let condition = r#"project=SHOP AND (labels in (execbro,bug) OR status = "Ready for agent")"#;
        for (field, from, to, expected) in [
            ("labels", "ui", "execbro ui", true),
            ("labels", "execbro", "execbro ui", false),
            ("labels", "execbro", "", false),
            ("labels", "", "exec", false),
            ("status", "Open", "Ready for Agent", true),
            ("status", "Open", "Ready", false),
            ("summary", "a", "execbro", false),
        ] {
            let item = json!({"field": field, "fromString": from, "toString": to});
            assert_eq!(adds_queried_value(&item, condition), expected, "{item}");
        }
    }
}
