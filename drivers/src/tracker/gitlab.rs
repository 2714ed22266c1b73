//! GitLab issues.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Activity, Ticket, TicketSummary, Tracker, contains_label, find_urls, require_below};
use crate::api::{JsonFields, encode_component, ignore_not_found};
use crate::forge::gitlab::{GitLabProject, is_public_user_note, parse_note, parse_user};
use crate::forge::{Comment, ForgeApi, User};

pub(super) struct GitLabIssues {
    pub project: GitLabProject,
    pub labels: Vec<String>,
}

fn parse_activity(entry: &Value, user_key: &str) -> Result<Activity> {
    Ok(Activity { user: parse_user(&entry[user_key]), time: entry.get_time("/created_at")? })
}

/// The REST API records an edit only as a system note, which is in English for every user.
fn is_edit_note(note: &&Value) -> bool {
    let body = note["body"].as_str().unwrap_or_default();
    note["system"] == true && (body.contains("changed the description") || body.contains("changed title from"))
}

impl GitLabIssues {
    fn parse_summary(&self, issue: &Value) -> Result<TicketSummary> {
        let id = issue.get_text("/iid")?;
        let key = format!("{}#{id}", self.project.name.rsplit('/').next().unwrap_or_default());
        Ok(TicketSummary { id, key, url: issue.get_text("/web_url")?, version: issue.get_text("/updated_at")? })
    }

    fn list_notes(&self, ticket_id: &str) -> Result<Vec<Value>> {
        let path = self.project.format_path(&format!("/issues/{ticket_id}/notes"));
        self.project.client.list(&path, "order_by=created_at&sort=asc")
    }

    fn write_note(&self, method: &Method, path: &str, body: &str) -> Result<Value> {
        self.project.write_to_project(method, &self.project.name, path, &json!({"body": body}))
    }

    fn format_project_url(&self, path: &str) -> String {
        self.project.client.format_url(&self.project.format_path(path))
    }
}

impl Tracker for GitLabIssues {
    fn list_tickets(&self) -> Result<Vec<TicketSummary>> {
        let query =
            format!("state=opened&order_by=created_at&sort=asc&labels={}", encode_component(&self.labels.join(",")));
        let issues = ignore_not_found(self.project.client.list(&self.project.format_path("/issues"), &query))?;
        let issues = issues.with_context(|| self.project.describe_missing_project())?;
        // The agent's summary of a confidential issue would be published to everyone who reads the pull request.
        issues.iter().filter(|issue| issue["confidential"] != true).map(|issue| self.parse_summary(issue)).collect()
    }

    fn get_ticket(&self, ticket_id: &str) -> Result<Option<Ticket>> {
        let path = self.project.format_path(&format!("/issues/{ticket_id}"));
        let Some(issue) = ignore_not_found(self.project.client.get(&path))? else { return Ok(None) };
        // After the text, so that the history has every edit that the text has.
        let notes = self.list_notes(ticket_id)?;
        let label_events = self.project.client.list(&format!("{path}/resource_label_events"), "")?;
        let adds_required_label = |event: &&Value| {
            let name = event["label"]["name"].as_str().unwrap_or_default();
            event["action"] == "add" && contains_label(self.labels.iter().map(String::as_str), name)
        };
        let labellings = label_events.iter().filter(adds_required_label).map(|event| parse_activity(event, "user"));
        let labels = issue.list_items("/labels").iter().filter_map(Value::as_str);
        let description = issue.get_optional_text("/description").unwrap_or_default();
        Ok(Some(Ticket {
            summary: self.parse_summary(&issue)?,
            is_open: issue["state"] == "opened",
            is_selected: issue["state"] == "opened"
                && self.labels.iter().all(|label| contains_label(labels.clone(), label)),
            title: issue.get_text("/title")?,
            image_urls: find_urls(&description, "/uploads/").iter().map(|path| self.format_project_url(path)).collect(),
            description,
            creation: parse_activity(&issue, "author")?,
            labelling: labellings.collect::<Result<Vec<_>>>()?.into_iter().max_by_key(|labelling| labelling.time),
            edits: notes
                .iter()
                .filter(is_edit_note)
                .map(|note| parse_activity(note, "author"))
                .collect::<Result<_>>()?,
        }))
    }

    fn has_write_access(&self, _: &str, user: &User) -> Result<bool> {
        self.project.has_write_access(user)
    }

    fn is_own_user(&self, user: &User) -> Result<bool> {
        self.project.is_own_user(user)
    }

    fn list_comments(&self, ticket_id: &str) -> Result<Vec<Comment>> {
        self.list_notes(ticket_id)?.iter().filter(is_public_user_note).map(parse_note).collect()
    }

    fn create_comment(&self, ticket_id: &str, body: &str) -> Result<String> {
        self.write_note(&Method::POST, &format!("/issues/{ticket_id}/notes"), body)?.get_text("/id")
    }

    fn update_comment(&self, ticket_id: &str, comment_id: &str, body: &str) -> Result<()> {
        self.write_note(&Method::PUT, &format!("/issues/{ticket_id}/notes/{comment_id}"), body).map(drop)
    }

    fn delete_comment(&self, ticket_id: &str, comment_id: &str) -> Result<()> {
        self.project.client.delete(&self.project.format_path(&format!("/issues/{ticket_id}/notes/{comment_id}")))
    }

    fn download_image(&self, url: &str) -> Result<Vec<u8>> {
        require_below(url, &self.format_project_url("/uploads/"))?;
        self.project.client.download(url)
    }
}
