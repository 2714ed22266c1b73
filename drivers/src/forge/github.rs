//! GitHub's API, through `gh api`.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::model::{format_location, select_latest_checks};
use super::{
    Check, CheckState, Comment, ForgeApi, Lifecycle, PROOF_STATUS_NAME, PullRequestSummary, ReviewThread, Reviews,
    UploadVisibility, User, job_log,
};
use crate::api::{ApiClient, JsonFields, Request, ResponseCache, Transport, encode_component, ignore_not_found};
use crate::compute_fingerprint;
use crate::shell::Environment;

pub(crate) const PUBLIC_HOST: &str = "github.com";
/// Each pull request has three connections, and a query costs one point for each 100.
const SUMMARIES_PER_QUERY: usize = 50;
const FAILED_STATES: [&str; 4] = ["FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE"];
const PENDING_STATES: [&str; 6] = ["PENDING", "EXPECTED", "QUEUED", "IN_PROGRESS", "WAITING", "REQUESTED"];

const SUMMARY_FRAGMENTS: &str = "
fragment Rollup on Commit { oid statusCheckRollup { contexts {
  checkRunCountsByState { state count } statusContextCountsByState { state count }
} } }
fragment Summary on PullRequest {
  state updatedAt mergeable headRefOid baseRefName totalCommentsCount
  reviews { totalCount }
  baseRef { target { ...Rollup } }
  commits(last: 1) { nodes { commit { ...Rollup } } }
}";

const CHECKS_QUERY: &str = "
query Checks($owner: String!, $name: String!, $revision: String!, $cursor: String) {
  repository(owner: $owner, name: $name) { object(expression: $revision) { ... on Commit { statusCheckRollup {
    contexts(first: 100, after: $cursor) {
      pageInfo { hasNextPage endCursor }
      nodes {
        ... on CheckRun {
          databaseId name status conclusion detailsUrl title summary
          checkSuite { workflowRun { workflow { name } } }
        }
        ... on StatusContext { context state targetUrl description }
      }
    }
  } } } }
}";

const THREADS_QUERY: &str = "
query Threads($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $cursor) {
      pageInfo { hasNextPage endCursor }
      nodes {
        id isResolved path line originalLine
        comments(last: 100) { nodes { id state isMinimized body createdAt updatedAt author { __typename login } } }
      }
    }
  } }
}";

const REVIEWS_QUERY: &str = "
query Reviews($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    latestOpinionatedReviews(first: 100, after: $cursor) {
      pageInfo { hasNextPage endCursor }
      nodes { id state body createdAt updatedAt author { __typename login } }
    }
  } }
}";

const REPLY_MUTATION: &str = "
mutation Reply($thread: ID!, $body: String!) {
  addPullRequestReviewThreadReply(input: {pullRequestReviewThreadId: $thread, body: $body}) { comment { id } }
}";

pub(crate) struct GitHubProject {
    pub client: ApiClient,
    pub host: String,
    /// Such as `team/shop`.
    pub name: String,
}

/// Fails unless `gh` is installed.
pub(super) fn require_gh(environment: &Environment) -> Result<()> {
    ensure!(
        environment.find_program("gh").is_some(),
        "gh is not on PATH; install it from https://cli.github.com and run `gh auth login`"
    );
    Ok(())
}

/// Parses a GraphQL actor. The login of a bot gets the suffix that it has in REST, since a user can have it without.
pub(crate) fn parse_actor(actor: &Value) -> Option<User> {
    let login = actor.get_optional_text("/login")?;
    let login = if actor["__typename"] == "Bot" { format!("{login}[bot]") } else { login };
    Some(User { id: login.clone(), name: login })
}

fn parse_check_state(state: &str) -> CheckState {
    match state {
        _ if FAILED_STATES.contains(&state) => CheckState::Failed,
        _ if PENDING_STATES.contains(&state) => CheckState::Pending,
        _ => CheckState::Passed,
    }
}

/// Returns the number of checks of `commit` in each state that any check has.
fn count_checks(commit: &Value) -> Vec<(CheckState, u64)> {
    let contexts = &commit["statusCheckRollup"]["contexts"];
    let entries = ["/checkRunCountsByState", "/statusContextCountsByState"].map(|pointer| contexts.list_items(pointer));
    let parse_entry = |entry: &Value| Some((parse_check_state(entry["state"].as_str()?), entry["count"].as_u64()?));
    entries.into_iter().flatten().filter_map(parse_entry).filter(|(_, count)| *count > 0).collect()
}

fn parse_summary(node: &Value) -> Result<PullRequestSummary> {
    let counts = count_checks(&node["commits"]["nodes"][0]["commit"]);
    let failed_count: u64 = counts.iter().filter(|(state, _)| *state == CheckState::Failed).map(|it| it.1).sum();
    let activity =
        json!([node["updatedAt"], node["headRefOid"], node["totalCommentsCount"], node["reviews"], failed_count]);
    Ok(PullRequestSummary {
        lifecycle: match node.get_text("/state")?.as_str() {
            "MERGED" => Lifecycle::Merged,
            "CLOSED" => Lifecycle::Closed,
            _ => Lifecycle::Open,
        },
        head_commit: node.get_text("/headRefOid")?,
        base_branch: node.get_text("/baseRefName")?,
        has_conflict: node["mergeable"] == "CONFLICTING",
        check_state: counts.iter().map(|(state, _)| *state).max(),
        has_reviews: node["reviews"]["totalCount"] != 0,
        version: compute_fingerprint([activity.to_string()]),
        base_version: Some(compute_fingerprint([node["baseRef"].to_string()])),
    })
}

fn parse_comment(node: &Value) -> Result<Comment> {
    Ok(Comment {
        id: node.get_text("/id")?,
        author: parse_actor(&node["author"]),
        body: node.get_text("/body")?,
        created_at: node.get_time("/createdAt")?,
        updated_at: node.get_time("/updatedAt")?,
    })
}

fn parse_thread(node: &Value) -> Result<ReviewThread> {
    // The token's owner also sees the comments of a review that they have not submitted.
    let is_visible = |comment: &&Value| comment["state"] != "PENDING" && comment["isMinimized"] != true;
    let line = node.get_optional_text("/line").or_else(|| node.get_optional_text("/originalLine"));
    Ok(ReviewThread {
        id: node.get_text("/id")?,
        is_resolved: node["isResolved"] == true,
        location: format_location(node.get_optional_text("/path"), line),
        comments: node
            .list_items("/comments/nodes")
            .iter()
            .filter(is_visible)
            .map(parse_comment)
            .collect::<Result<_>>()?,
    })
}

impl GitHubProject {
    pub fn new(host: &str, name: &str, environment: &Environment, cache: Option<ResponseCache>) -> Result<Self> {
        require_gh(environment)?;
        // gh sends these to any host other than github.com.
        let has_enterprise_token =
            ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"].iter().any(|name| environment.get(name).is_some());
        ensure!(
            host == PUBLIC_HOST || !has_enterprise_token || environment.get("GH_HOST").is_some_and(|own| own == host),
            "set GH_HOST to {host}, so that GH_ENTERPRISE_TOKEN may be sent there"
        );
        let transport = Transport::Gh { host: host.to_owned(), environment: environment.with_credentials() };
        let client = ApiClient::new("GitHub", format!("https://{host}/api"), transport, cache);
        Ok(Self { client, host: host.to_owned(), name: name.to_owned() })
    }

    /// `path` is relative to the repository's REST path.
    pub fn format_path(&self, path: &str) -> String {
        format!("/repos/{}{path}", self.name)
    }

    /// Returns `variables` with the repository's `owner` and `name`.
    pub fn build_variables(&self, mut variables: Value) -> Value {
        let (owner, name) = self.name.split_once('/').unwrap_or_default();
        variables["owner"] = owner.into();
        variables["name"] = name.into();
        variables
    }

    fn get_repository(&self) -> Result<Value> {
        self.client.get_memoized(&self.format_path(""))?.with_context(|| self.describe_missing_repository())
    }

    pub fn describe_missing_repository(&self) -> String {
        format!("{}/{} does not exist, or gh's login cannot read it", self.host, self.name)
    }

    fn list_revision_checks(&self, revision: &str) -> Result<Vec<Check>> {
        let variables = self.build_variables(json!({"revision": revision}));
        let mut nodes =
            self.client.list_graphql(CHECKS_QUERY, &variables, "/repository/object/statusCheckRollup/contexts")?;
        nodes.sort_by_key(|node| node["databaseId"].as_u64());
        let parse_check = |node: &Value| {
            let find_text = |pointers: &[&str]| pointers.iter().find_map(|pointer| node.get_optional_text(pointer));
            let workflow = node.get_optional_text("/checkSuite/workflowRun/workflow/name");
            let job_id = node.get_optional_text("/databaseId").filter(|_| workflow.is_some());
            Some(Check {
                name: workflow.map_or_default(|name| format!("{name} / ")) + &find_text(&["/name", "/context"])?,
                state: parse_check_state(&find_text(&["/conclusion", "/status", "/state"])?),
                url: find_text(&["/detailsUrl", "/targetUrl"]),
                description: find_text(&["/summary", "/title", "/description"]).unwrap_or_default(),
                log_path: job_id.map(|id| self.format_path(&format!("/actions/jobs/{id}/logs"))),
            })
        };
        Ok(select_latest_checks(nodes.iter().filter_map(parse_check)))
    }
}

impl ForgeApi for GitHubProject {
    fn get_summaries(&self, numbers: &[u64]) -> Result<Vec<Option<PullRequestSummary>>> {
        let mut summaries = Vec::new();
        for batch in numbers.chunks(SUMMARIES_PER_QUERY) {
            let mut query =
                "query Summaries($owner: String!, $name: String!) { repository(owner: $owner, name: $name) {"
                    .to_owned();
            for (index, number) in batch.iter().enumerate() {
                writeln!(query, "p{index}: pullRequest(number: {number}) {{ ...Summary }}")?;
            }
            let data = self
                .client
                .query_graphql(&format!("{query} }} }} {SUMMARY_FRAGMENTS}"), self.build_variables(json!({})))?;
            ensure!(data["repository"].is_object(), self.describe_missing_repository());
            for index in 0..batch.len() {
                let node = Some(&data["repository"][format!("p{index}")]).filter(|node| node.is_object());
                summaries.push(node.map(parse_summary).transpose()?);
            }
        }
        Ok(summaries)
    }

    fn list_checks(&self, _: u64, summary: &PullRequestSummary) -> Result<Vec<Check>> {
        self.list_revision_checks(&summary.head_commit)
    }

    fn list_branch_checks(&self, branch: &str) -> Result<Vec<Check>> {
        self.list_revision_checks(&format!("refs/heads/{branch}"))
    }

    fn read_failure_log(&self, check: &Check) -> Result<Option<String>> {
        let Some(path) = &check.log_path else { return Ok(None) };
        let log = ignore_not_found(self.client.download(&self.client.format_url(path)))?;
        log.map(|log| job_log::extract_failure(&log)).transpose()
    }

    fn list_reviews(&self, number: u64) -> Result<Reviews> {
        let variables = self.build_variables(json!({"number": number}));
        let list_nodes = |query, field: &str| {
            self.client.list_graphql(query, &variables, &format!("/repository/pullRequest/{field}"))
        };
        let reviews = list_nodes(REVIEWS_QUERY, "latestOpinionatedReviews")?;
        let change_requests = reviews.iter().filter(|review| review["state"] == "CHANGES_REQUESTED");
        Ok(Reviews {
            threads: list_nodes(THREADS_QUERY, "reviewThreads")?.iter().map(parse_thread).collect::<Result<_>>()?,
            change_requests: change_requests.map(parse_comment).collect::<Result<_>>()?,
        })
    }

    fn reply_to_thread(&self, _: u64, thread_id: &str, body: &str) -> Result<()> {
        self.client.query_graphql(REPLY_MUTATION, json!({"thread": thread_id, "body": body})).map(drop)
    }

    fn has_write_access(&self, user: &User) -> Result<bool> {
        // A comment's `authorAssociation` is `MEMBER` or `COLLABORATOR` for read access too.
        let path = self.format_path(&format!("/collaborators/{}/permission", encode_component(&user.id)));
        let access = self.client.get_memoized(&path)?.unwrap_or_default();
        Ok(matches!(access["permission"].as_str(), Some("admin" | "write")))
    }

    fn is_own_user(&self, user: &User) -> Result<bool> {
        // REST's `/user` rejects the token of a GitHub App.
        let query = "query Viewer { viewer { login } }";
        let data = self.client.memoize(query, || self.client.query_graphql(query, json!({})).map(Some))?;
        Ok(data.unwrap_or_default().get_text("/viewer/login")?.eq_ignore_ascii_case(&user.id))
    }

    fn set_proof_status(&self, commit: &str, description: &str) -> Result<()> {
        let status =
            json!({"state": "success", "context": PROOF_STATUS_NAME, "description": format!("{description:.140}")});
        self.client.send_json(Method::POST, &self.format_path(&format!("/statuses/{commit}")), &status).map(drop)
    }

    fn get_upload_visibility(&self) -> Result<UploadVisibility> {
        // GitHub Enterprise Server has no upload API.
        if self.host != PUBLIC_HOST && !self.host.ends_with(".ghe.com") {
            return Ok(UploadVisibility::Unsupported);
        }
        let is_private = self.get_repository()?["private"] == true;
        Ok(if is_private { UploadVisibility::Private } else { UploadVisibility::Public })
    }

    fn upload_file(&self, file_name: &str, content_type: &str, content: Vec<u8>) -> Result<String> {
        // The request that `gh pr create --attach` sends. That option would rewrite the body after its checksum.
        let url = format!(
            "https://uploads.{}/user-attachments/assets?name={}&content_type={}&repository_id={}",
            self.host,
            encode_component(file_name),
            encode_component(content_type),
            self.get_repository()?.get_text("/id")?
        );
        self.client
            .send(&Request::new(Method::POST, url).with_body("application/octet-stream", content))?
            .get_text("/url")
    }
}
