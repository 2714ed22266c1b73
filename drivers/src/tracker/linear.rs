//! Linear's GraphQL API.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Activity, Ticket, TicketSummary, Tracker, contains_label, find_urls, find_variable, require_below, require_variable,
};
use crate::api::{ApiClient, JsonFields, ResponseCache, Transport, ignore_not_found};
use crate::forge::{Comment, User};
use crate::shell::Environment;

const CLOSED_STATE_TYPES: [&str; 3] = ["completed", "canceled", "duplicate"];

const ISSUES_QUERY: &str = "
query Issues($filter: IssueFilter, $cursor: String) {
  issues(filter: $filter, first: 100, after: $cursor) {
    pageInfo { hasNextPage endCursor }
    nodes { id identifier url createdAt updatedAt }
  }
}";

const ISSUE_QUERY: &str = "
query Issue($id: String!) {
  issue(id: $id) {
    id identifier url title description createdAt updatedAt archivedAt
    state { type } team { key } project { name } creator { id name } externalUserCreator { id }
    labels(first: 100) { nodes { name } }
  }
}";

const HISTORY_QUERY: &str = "
query History($id: String!, $cursor: String) {
  issue(id: $id) { history(first: 50, after: $cursor) {
    pageInfo { hasNextPage endCursor }
    nodes {
      createdAt updatedAt updatedDescription toTitle
      actor { id name } botActor { type } addedLabels { name } descriptionUpdatedBy { id name }
    }
  } }
}";

const COMMENTS_QUERY: &str = "
query Comments($id: String!, $cursor: String) {
  issue(id: $id) { comments(first: 100, after: $cursor) {
    pageInfo { hasNextPage endCursor }
    nodes { id body createdAt editedAt user { id name } externalUser { id } }
  } }
}";

const USER_QUERY: &str = "query User($id: String!) { user(id: $id) { active guest app isMe } }";
const CREATE_MUTATION: &str = "
mutation CreateComment($id: String!, $body: String!) {
  commentCreate(input: {issueId: $id, body: $body}) { comment { id } }
}";
const UPDATE_MUTATION: &str =
    "mutation UpdateComment($id: String!, $body: String!) { commentUpdate(id: $id, input: {body: $body}) { success } }";
const DELETE_MUTATION: &str = "mutation DeleteComment($id: String!) { commentDelete(id: $id) { success } }";

#[derive(Debug, Clone, Default)]
pub struct LinearFilter {
    /// An issue must have all of them.
    pub labels: Vec<String>,
    /// A team's key, such as `ENG`.
    pub team: Option<String>,
    /// A project's name.
    pub project: Option<String>,
}

pub(super) struct Linear {
    client: ApiClient,
    filter: LinearFilter,
    uploads_url: String,
}

fn parse_user(user: &Value) -> Option<User> {
    Some(User { id: user.get_optional_text("/id")?, name: user.get_optional_text("/name")? })
}

fn is_open(issue: &Value) -> bool {
    issue["archivedAt"].is_null() && CLOSED_STATE_TYPES.iter().all(|state_type| issue["state"]["type"] != *state_type)
}

fn parse_summary(issue: &Value) -> Result<TicketSummary> {
    Ok(TicketSummary {
        id: issue.get_text("/id")?,
        key: issue.get_text("/identifier")?,
        url: issue.get_text("/url")?,
        version: issue.get_text("/updatedAt")?,
    })
}

impl Linear {
    pub fn new(filter: LinearFilter, environment: &Environment, cache: Option<ResponseCache>) -> Result<Self> {
        let transport = Transport::with_credential("Authorization", require_variable("LINEAR_API_KEY", environment)?);
        let get_url = |name: &str, default_url: &str| {
            find_variable(name, environment).as_deref().unwrap_or(default_url).trim_end_matches('/').to_owned()
        };
        let client = ApiClient::new("Linear", get_url("LINEAR_API_URL", "https://api.linear.app"), transport, cache);
        Ok(Self { client, filter, uploads_url: get_url("LINEAR_UPLOADS_URL", "https://uploads.linear.app") + "/" })
    }

    fn is_selected(&self, issue: &Value) -> bool {
        let labels = issue.list_items("/labels/nodes").iter().filter_map(|label| label["name"].as_str());
        let matches_field = |expected: &Option<String>, actual: &Value| {
            expected.as_ref().is_none_or(|expected| contains_label(actual.as_str(), expected))
        };
        is_open(issue)
            && self.filter.labels.iter().all(|label| contains_label(labels.clone(), label))
            && matches_field(&self.filter.team, &issue["team"]["key"])
            && matches_field(&self.filter.project, &issue["project"]["name"])
    }

    fn get_account(&self, user: &User) -> Result<Value> {
        let fetch_account = || ignore_not_found(self.client.query_graphql(USER_QUERY, json!({"id": user.id})));
        Ok(self.client.memoize(&user.id, fetch_account)?.unwrap_or_default()["user"].clone())
    }
}

impl Tracker for Linear {
    fn list_tickets(&self) -> Result<Vec<TicketSummary>> {
        let LinearFilter { labels, team, project } = &self.filter;
        let mut conditions = vec![json!({"state": {"type": {"nin": CLOSED_STATE_TYPES}}})];
        conditions.extend(labels.iter().map(|label| json!({"labels": {"some": {"name": {"eqIgnoreCase": label}}}})));
        conditions.extend(team.iter().map(|key| json!({"team": {"key": {"eqIgnoreCase": key}}})));
        conditions.extend(project.iter().map(|name| json!({"project": {"name": {"eqIgnoreCase": name}}})));
        let mut issues = self.client.list_graphql(ISSUES_QUERY, &json!({"filter": {"and": conditions}}), "/issues")?;
        issues.sort_by_cached_key(|issue| issue.get_time("/createdAt").ok());
        issues.iter().map(parse_summary).collect()
    }

    fn get_ticket(&self, ticket_id: &str) -> Result<Option<Ticket>> {
        let variables = json!({"id": ticket_id});
        let Some(data) = ignore_not_found(self.client.query_graphql(ISSUE_QUERY, variables.clone()))? else {
            return Ok(None);
        };
        let issue = &data["issue"];
        let mut labellings = Vec::new();
        let mut edits = Vec::new();
        // After the text, so that the history has every edit that the text has.
        for entry in self.client.list_graphql(HISTORY_QUERY, &variables, "/issue/history")? {
            // An integration acts for whoever uses the other service.
            let actor = parse_user(&entry["actor"]).filter(|_| entry["botActor"].is_null());
            let added_labels = entry.list_items("/addedLabels").iter().filter_map(|label| label["name"].as_str());
            if self.filter.labels.iter().any(|label| contains_label(added_labels.clone(), label)) {
                labellings.push(Activity { user: actor.clone(), time: entry.get_time("/createdAt")? });
            }
            if entry["updatedDescription"] == true || entry["toTitle"].is_string() {
                // Linear merges successive edits into one entry.
                let time = entry.get_time("/updatedAt")?;
                let editors = entry.list_items("/descriptionUpdatedBy").iter().map(parse_user).chain([actor]);
                edits.extend(editors.map(|user| Activity { user, time }));
            }
        }
        let description = issue.get_optional_text("/description").unwrap_or_default();
        let author = parse_user(&issue["creator"]).filter(|_| issue["externalUserCreator"].is_null());
        Ok(Some(Ticket {
            summary: parse_summary(issue)?,
            is_open: is_open(issue),
            is_selected: self.is_selected(issue),
            title: issue.get_text("/title")?,
            image_urls: find_urls(&description, &self.uploads_url),
            description,
            creation: Activity { user: author, time: issue.get_time("/createdAt")? },
            labelling: labellings.into_iter().max_by_key(|labelling| labelling.time),
            edits,
        }))
    }

    /// Linear has no read-only role, so this is whether `user` is a full member of the workspace.
    fn has_write_access(&self, _: &str, user: &User) -> Result<bool> {
        let account = self.get_account(user)?;
        Ok(account["active"] == true && account["guest"] == false && account["app"] == false)
    }

    fn is_own_user(&self, user: &User) -> Result<bool> {
        Ok(self.get_account(user)?["isMe"] == true)
    }

    fn list_comments(&self, ticket_id: &str) -> Result<Vec<Comment>> {
        let parse_comment = |node: &Value| {
            let created_at = node.get_time("/createdAt")?;
            Ok(Comment {
                id: node.get_text("/id")?,
                author: parse_user(&node["user"]).filter(|_| node["externalUser"].is_null()),
                body: node.get_text("/body")?,
                created_at,
                // `updatedAt` also changes with replies and reactions.
                updated_at: node.get_time("/editedAt").unwrap_or(created_at),
            })
        };
        let nodes = self.client.list_graphql(COMMENTS_QUERY, &json!({"id": ticket_id}), "/issue/comments")?;
        let mut comments = nodes.iter().map(parse_comment).collect::<Result<Vec<_>>>()?;
        comments.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
        Ok(comments)
    }

    fn create_comment(&self, ticket_id: &str, body: &str) -> Result<String> {
        let data = self.client.query_graphql(CREATE_MUTATION, json!({"id": ticket_id, "body": body}))?;
        data.get_text("/commentCreate/comment/id")
    }

    fn update_comment(&self, _: &str, comment_id: &str, body: &str) -> Result<()> {
        self.client.query_graphql(UPDATE_MUTATION, json!({"id": comment_id, "body": body})).map(drop)
    }

    fn delete_comment(&self, _: &str, comment_id: &str) -> Result<()> {
        self.client.query_graphql(DELETE_MUTATION, json!({"id": comment_id})).map(drop)
    }

    fn download_image(&self, url: &str) -> Result<Vec<u8>> {
        require_below(url, &self.uploads_url)?;
        self.client.download(url)
    }
}
