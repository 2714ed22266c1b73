//! GitLab's REST API.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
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

const DEVELOPER_ACCESS_LEVEL: u64 = 30;

pub(crate) struct GitLabProject {
    pub client: ApiClient,
    /// Such as `team/shop`.
    pub name: String,
    /// The project that branches are pushed to.
    source_name: String,
}

/// Returns the only server to which `GITLAB_TOKEN` may be sent.
pub(crate) fn get_configured_url(environment: &Environment) -> String {
    let url = environment.get("GITLAB_BASE_URL").unwrap_or_else(|| "https://gitlab.com".into());
    url.to_string_lossy().trim_end_matches('/').to_owned()
}

pub(crate) fn parse_user(user: &Value) -> Option<User> {
    Some(User { id: user.get_optional_text("/id")?, name: user.get_optional_text("/username")? })
}

pub(crate) fn parse_note(note: &Value) -> Result<Comment> {
    Ok(Comment {
        id: note.get_text("/id")?,
        author: parse_user(&note["author"]),
        body: note.get_text("/body")?,
        created_at: note.get_time("/created_at")?,
        updated_at: note.get_time("/updated_at")?,
    })
}

/// Whether a user wrote `note` for all readers. An agent could repeat an internal note in public.
pub(crate) fn is_public_user_note(note: &&Value) -> bool {
    note["system"] != true && note["internal"] != true && note["confidential"] != true
}

fn format_project_path(project: &str, path: &str) -> String {
    format!("/projects/{}{path}", encode_component(project))
}

impl GitLabProject {
    pub fn new(
        base_url: &str,
        (name, source_name): (&str, &str),
        environment: &Environment,
        cache: Option<ResponseCache>,
    ) -> Result<Self> {
        let token = environment.get("GITLAB_TOKEN").and_then(|token| token.into_string().ok());
        let token =
            token.context("GITLAB_TOKEN is not set; give it to the controller, or put it in the Repo's envFile")?;
        ensure!(
            get_configured_url(environment).eq_ignore_ascii_case(base_url),
            "set GITLAB_BASE_URL to {base_url}, so that the token may be sent there"
        );
        let transport = Transport::with_credential("PRIVATE-TOKEN", token.trim().to_owned());
        let client = ApiClient::new("GitLab", format!("{base_url}/api/v4"), transport, cache);
        Ok(Self { client, name: name.to_owned(), source_name: source_name.to_owned() })
    }

    /// `path` is relative to the project's API path.
    pub fn format_path(&self, path: &str) -> String {
        format_project_path(&self.name, path)
    }

    /// Sends the request that `build_request` makes for the URL of `path` in `project`, which may have been renamed.
    fn send_to_project(&self, project: &str, path: &str, build_request: impl Fn(String) -> Request) -> Result<Value> {
        let format_url = |project: &str, path: &str| self.client.format_url(&format_project_path(project, path));
        let mut response = self.client.send_unchecked(&build_request(format_url(project, path)))?;
        // The old path of a renamed project redirects a GET, and rejects other methods.
        if matches!(response.status, 301 | 405) {
            let redirect = self.client.send_unchecked(&Request::new(Method::GET, format_url(project, "")))?;
            // Only the project's id or path is used, so that the token goes to no other server.
            if let Some((_, location)) =
                redirect.headers.get("location").and_then(|url| url.split_once("/api/v4/projects/"))
            {
                let new_project = percent_decode_str(location.split(['/', '?']).next().unwrap_or_default());
                response =
                    self.client.send_unchecked(&build_request(format_url(&new_project.decode_utf8_lossy(), path)))?;
            }
        }
        self.client.read_json(response)
    }

    pub fn get_from_project(&self, project: &str, path: &str) -> Result<Value> {
        self.send_to_project(project, path, |url| Request::new(Method::GET, url))
    }

    pub fn write_to_project(&self, method: &Method, project: &str, path: &str, body: &Value) -> Result<Value> {
        self.send_to_project(project, path, |url| {
            Request::new(method.clone(), url).with_body("application/json", body.to_string().into())
        })
    }

    fn get_merge_request(&self, number: u64) -> Result<Option<Value>> {
        self.client.get_memoized(&self.format_path(&format!("/merge_requests/{number}")))
    }

    /// Lists the jobs and the external statuses of `commit` in `project`.
    fn list_commit_checks(&self, project: &str, commit: &str) -> Result<Vec<Check>> {
        let path = format_project_path(project, &format!("/repository/commits/{commit}/statuses"));
        let mut statuses = ignore_not_found(self.client.list(&path, ""))?.unwrap_or_default();
        statuses.sort_by_key(|status| status["id"].as_u64());
        let parse_check = |status: &Value| {
            Some(Check {
                name: status.get_optional_text("/name")?,
                state: match status["status"].as_str()? {
                    "failed" if status["allow_failure"] != true => CheckState::Failed,
                    "created" | "waiting_for_resource" | "preparing" | "pending" | "running" => CheckState::Pending,
                    _ => CheckState::Passed,
                },
                url: status.get_optional_text("/target_url"),
                description: status.get_optional_text("/description").unwrap_or_default(),
                // An external status has no trace, which is a 404.
                log_path: Some(format_project_path(project, &format!("/jobs/{}/trace", status["id"]))),
            })
        };
        Ok(select_latest_checks(statuses.iter().filter_map(parse_check)))
    }

    fn list_merge_request_checks(&self, merge_request: &Value) -> Result<Vec<Check>> {
        let head_commit = merge_request.get_text("/sha")?;
        let Some(project) = merge_request.get_optional_text("/head_pipeline/project_id") else { return Ok(Vec::new()) };
        let pipeline_commit = merge_request.get_text("/head_pipeline/sha")?;
        // A merged results pipeline runs on a merge of the head commit. After a push, the old pipeline lingers.
        let is_current = pipeline_commit == head_commit || {
            let path = format_project_path(&project, &format!("/repository/commits/{pipeline_commit}"));
            let commit = self.client.get_memoized(&path)?.unwrap_or_default();
            commit.list_items("/parent_ids").iter().any(|parent| *parent == *head_commit)
        };
        self.list_commit_checks(&project, if is_current { &pipeline_commit } else { &head_commit })
    }

    fn build_summary(&self, merge_request: &Value) -> Result<PullRequestSummary> {
        let lifecycle = match merge_request.get_text("/state")?.as_str() {
            "merged" => Lifecycle::Merged,
            "closed" => Lifecycle::Closed,
            _ => Lifecycle::Open,
        };
        let checks = self.list_merge_request_checks(merge_request)?;
        let failed_count = checks.iter().filter(|check| check.state == CheckState::Failed).count();
        let activity =
            ["updated_at", "sha", "user_notes_count", "detailed_merge_status"].map(|key| &merge_request[key]);
        let is_computing =
            matches!(merge_request["detailed_merge_status"].as_str(), Some("checking" | "unchecked" | "preparing"));
        Ok(PullRequestSummary {
            lifecycle,
            head_commit: merge_request.get_text("/sha")?,
            base_branch: merge_request.get_text("/target_branch")?,
            has_conflict: merge_request["has_conflicts"] == true && !is_computing,
            check_state: checks.iter().map(|check| check.state).max(),
            has_reviews: merge_request["user_notes_count"] != 0,
            version: compute_fingerprint([json!([activity, failed_count]).to_string()]),
            base_version: None,
        })
    }

    fn get_project(&self) -> Result<Value> {
        self.client.get_memoized(&self.format_path(""))?.with_context(|| self.describe_missing_project())
    }

    pub fn describe_missing_project(&self) -> String {
        format!("the project {} does not exist, or GITLAB_TOKEN cannot read it", self.name)
    }
}

impl ForgeApi for GitLabProject {
    fn get_summaries(&self, numbers: &[u64]) -> Result<Vec<Option<PullRequestSummary>>> {
        let get_summary = |number: &u64| self.get_merge_request(*number)?.map(|it| self.build_summary(&it)).transpose();
        numbers.iter().map(get_summary).collect()
    }

    fn list_checks(&self, number: u64, _: &PullRequestSummary) -> Result<Vec<Check>> {
        self.list_merge_request_checks(&self.get_merge_request(number)?.unwrap_or_default())
    }

    fn list_branch_checks(&self, branch: &str) -> Result<Vec<Check>> {
        let path = self.format_path(&format!("/repository/branches/{}", encode_component(branch)));
        let Some(branch) = self.client.get_memoized(&path)? else { return Ok(Vec::new()) };
        self.list_commit_checks(&self.name, &branch.get_text("/commit/id")?)
    }

    fn read_failure_log(&self, check: &Check) -> Result<Option<String>> {
        let Some(path) = &check.log_path else { return Ok(None) };
        let log = ignore_not_found(self.client.download(&self.client.format_url(path)))?;
        log.map(|log| job_log::extract_failure(&log)).transpose()
    }

    fn list_reviews(&self, number: u64) -> Result<Reviews> {
        let list_items = |collection: &str| {
            self.client.list(&self.format_path(&format!("/merge_requests/{number}/{collection}")), "")
        };
        let reviewers = list_items("reviewers")?;
        let requests_changes = |comment: &Comment| {
            reviewers.iter().any(|it| it["state"] == "requested_changes" && parse_user(&it["user"]) == comment.author)
        };
        let mut reviews = Reviews::default();
        for discussion in list_items("discussions")? {
            let notes = discussion.list_items("/notes").iter().filter(is_public_user_note);
            let comments = notes.map(parse_note).collect::<Result<Vec<_>>>()?;
            let first_note = &discussion["notes"][0];
            // The summary of a review is a plain comment.
            if first_note["resolvable"] != true {
                reviews.change_requests.extend(comments.into_iter().filter(requests_changes));
                continue;
            }
            let position = &first_note["position"];
            let line = position.get_optional_text("/new_line").or_else(|| position.get_optional_text("/old_line"));
            reviews.threads.push(ReviewThread {
                id: discussion.get_text("/id")?,
                is_resolved: discussion.list_items("/notes").iter().all(|note| note["resolved"] != false),
                location: format_location(position.get_optional_text("/new_path"), line),
                comments,
            });
        }
        Ok(reviews)
    }

    fn reply_to_thread(&self, number: u64, thread_id: &str, body: &str) -> Result<()> {
        let path = format!("/merge_requests/{number}/discussions/{}/notes", encode_component(thread_id));
        self.write_to_project(&Method::POST, &self.name, &path, &json!({"body": body})).map(drop)
    }

    fn has_write_access(&self, user: &User) -> Result<bool> {
        let member =
            self.client.get_memoized(&self.format_path(&format!("/members/all/{}", encode_component(&user.id))))?;
        Ok(member.unwrap_or_default()["access_level"].as_u64() >= Some(DEVELOPER_ACCESS_LEVEL))
    }

    fn is_own_user(&self, user: &User) -> Result<bool> {
        Ok(self.client.get_memoized("/user")?.unwrap_or_default().get_text("/id")? == user.id)
    }

    fn set_proof_status(&self, commit: &str, description: &str) -> Result<()> {
        let status =
            json!({"state": "success", "name": PROOF_STATUS_NAME, "description": format!("{description:.255}")});
        self.write_to_project(&Method::POST, &self.source_name, &format!("/statuses/{commit}"), &status).map(drop)
    }

    fn get_upload_visibility(&self) -> Result<UploadVisibility> {
        let project = self.get_project()?;
        // Without that setting, anyone who has the URL of an image can see it.
        let is_private = project["visibility"] == "private" && project["enforce_auth_checks_on_uploads"] == true;
        Ok(if is_private { UploadVisibility::Private } else { UploadVisibility::Public })
    }

    fn upload_file(&self, file_name: &str, content_type: &str, content: Vec<u8>) -> Result<String> {
        let boundary = uuid::Uuid::new_v4().simple();
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{}\"\r\nContent-Type: {content_type}\r\n\r\n",
            encode_component(file_name)
        );
        let body = [head.into_bytes(), content, format!("\r\n--{boundary}--\r\n").into_bytes()].concat();
        let body_type = format!("multipart/form-data; boundary={boundary}");
        let build_request = |url| Request::new(Method::POST, url).with_body(&body_type, body.clone());
        self.send_to_project(&self.name, "/uploads", build_request)?.get_text("/url")
    }
}
