//! GitHub issues.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Activity, Ticket, TicketSummary, Tracker, contains_label, find_urls, is_below};
use crate::api::{JsonFields, encode_component, ignore_not_found};
use crate::forge::github::{GitHubProject, parse_actor};
use crate::forge::{Comment, ForgeApi, User};

/// One query, so that the text and its history are from the same moment. Edits are listed newest first.
const ISSUE_QUERY: &str = "
query Issue($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) {
    number url state title body createdAt updatedAt lastEditedAt
    author { __typename login }
    editor { __typename login }
    labels(first: 100) { nodes { name } }
    userContentEdits(first: 100) { nodes { editedAt editor { __typename login } } }
    timelineItems(last: 250, itemTypes: [LABELED_EVENT, RENAMED_TITLE_EVENT]) { nodes {
      __typename
      ... on LabeledEvent { createdAt actor { __typename login } label { name } }
      ... on RenamedTitleEvent { createdAt actor { __typename login } }
    } }
  } }
}";

pub(super) struct GitHubIssues {
    pub project: GitHubProject,
    pub labels: Vec<String>,
}

fn parse_activity(node: &Value, user_key: &str, time_pointer: &str) -> Result<Activity> {
    Ok(Activity { user: parse_actor(&node[user_key]), time: node.get_time(time_pointer)? })
}

impl GitHubIssues {
    fn parse_summary(&self, issue: &Value, [url, version]: [&str; 2]) -> Result<TicketSummary> {
        let id = issue.get_text("/number")?;
        let key = format!("{}#{id}", self.project.name.rsplit('/').next().unwrap_or_default());
        Ok(TicketSummary { id, key, url: issue.get_text(url)?, version: issue.get_text(version)? })
    }

    fn list_image_prefixes(&self) -> [String; 2] {
        let GitHubProject { host, name, .. } = &self.project;
        [format!("https://{host}/user-attachments/assets/"), format!("https://{host}/{name}/assets/")]
    }

    fn format_comment_path(&self, comment_id: &str) -> String {
        self.project.format_path(&format!("/issues/comments/{comment_id}"))
    }
}

impl Tracker for GitHubIssues {
    fn list_tickets(&self) -> Result<Vec<TicketSummary>> {
        let query =
            format!("state=open&sort=created&direction=asc&labels={}", encode_component(&self.labels.join(",")));
        let issues = ignore_not_found(self.project.client.list(&self.project.format_path("/issues"), &query))?;
        let issues = issues.with_context(|| self.project.describe_missing_repository())?;
        let issues = issues.iter().filter(|issue| issue["pull_request"].is_null());
        issues.map(|issue| self.parse_summary(issue, ["/html_url", "/updated_at"])).collect()
    }

    fn get_ticket(&self, ticket_id: &str) -> Result<Option<Ticket>> {
        let variables = self.project.build_variables(json!({"number": ticket_id.parse::<u64>()?}));
        let data = self.project.client.query_graphql(ISSUE_QUERY, variables)?;
        ensure!(data["repository"].is_object(), self.project.describe_missing_repository());
        let issue = &data["repository"]["issue"];
        if issue.is_null() {
            return Ok(None);
        }
        let labels = issue.list_items("/labels/nodes").iter().filter_map(|label| label["name"].as_str());
        let events = issue.list_items("/timelineItems/nodes").iter();
        let is_required_label = |event: &&Value| {
            event["label"]["name"]
                .as_str()
                .is_some_and(|name| contains_label(self.labels.iter().map(String::as_str), name))
        };
        let parse_event = |event: &Value| parse_activity(event, "actor", "/createdAt");
        let renames = events.clone().filter(|event| event["__typename"] == "RenamedTitleEvent").map(parse_event);
        let revisions = issue.list_items("/userContentEdits/nodes").iter().filter(|edit| edit.is_object());
        let revisions = revisions.map(|edit| parse_activity(edit, "editor", "/editedAt"));
        let last_edit = issue["lastEditedAt"].is_string().then(|| parse_activity(issue, "editor", "/lastEditedAt"));
        let description = issue.get_text("/body")?;
        Ok(Some(Ticket {
            summary: self.parse_summary(issue, ["/url", "/updatedAt"])?,
            is_open: issue["state"] == "OPEN",
            is_selected: issue["state"] == "OPEN"
                && self.labels.iter().all(|label| contains_label(labels.clone(), label)),
            title: issue.get_text("/title")?,
            image_urls: self.list_image_prefixes().iter().flat_map(|prefix| find_urls(&description, prefix)).collect(),
            description,
            creation: parse_activity(issue, "author", "/createdAt")?,
            labelling: events.clone().rfind(is_required_label).map(parse_event).transpose()?,
            edits: renames.chain(revisions).chain(last_edit).collect::<Result<_>>()?,
        }))
    }

    fn has_write_access(&self, _: &str, user: &User) -> Result<bool> {
        self.project.has_write_access(user)
    }

    fn is_own_user(&self, user: &User) -> Result<bool> {
        self.project.is_own_user(user)
    }

    fn list_comments(&self, ticket_id: &str) -> Result<Vec<Comment>> {
        let parse_comment = |comment: &Value| {
            Ok(Comment {
                id: comment.get_text("/id")?,
                author: parse_actor(&comment["user"]),
                body: comment.get_optional_text("/body").unwrap_or_default(),
                created_at: comment.get_time("/created_at")?,
                updated_at: comment.get_time("/updated_at")?,
            })
        };
        let path = self.project.format_path(&format!("/issues/{ticket_id}/comments"));
        self.project.client.list(&path, "")?.iter().map(parse_comment).collect()
    }

    fn create_comment(&self, ticket_id: &str, body: &str) -> Result<String> {
        let path = self.project.format_path(&format!("/issues/{ticket_id}/comments"));
        self.project.client.send_json(Method::POST, &path, &json!({"body": body}))?.get_text("/id")
    }

    fn update_comment(&self, _: &str, comment_id: &str, body: &str) -> Result<()> {
        let path = self.format_comment_path(comment_id);
        self.project.client.send_json(Method::PATCH, &path, &json!({"body": body})).map(drop)
    }

    fn delete_comment(&self, _: &str, comment_id: &str) -> Result<()> {
        self.project.client.delete(&self.format_comment_path(comment_id))
    }

    fn download_image(&self, url: &str) -> Result<Vec<u8>> {
        let is_attachment = self.list_image_prefixes().iter().any(|prefix| is_below(url, prefix));
        ensure!(is_attachment, "the image {url} is not an attachment on {}", self.project.host);
        self.project.client.download(url)
    }
}
