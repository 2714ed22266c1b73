//! A running stand-in from tests/services.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ServiceKind {
    GitHub,
    GitLab,
    Linear,
    JiraCloud,
    JiraDataCenter,
}

impl ServiceKind {
    /// A poll of GitHub starts gh, which costs several times as much.
    pub fn get_interval(self) -> &'static str {
        if self == Self::GitHub { "1s" } else { "400ms" }
    }

    pub fn get_git_host(self) -> &'static str {
        if self == Self::GitHub { "github.com" } else { "127.0.0.1" }
    }

    pub fn build_selector(self) -> Value {
        let issues = json!({"labels": ["execbro"]});
        match self {
            Self::GitHub => json!({"github": issues}),
            Self::GitLab => json!({"gitlab": issues}),
            Self::Linear => json!({"linear": {"labels": ["execbro"], "team": "eng"}}),
            Self::JiraCloud | Self::JiraDataCenter => json!({"jira": {"jql": "labels = execbro"}}),
        }
    }
}

pub struct Service {
    kind: ServiceKind,
    pub origin: String,
    process: Child,
    directory: tempfile::TempDir,
}

impl Service {
    pub const TOKEN: &str = "made-up-token-8f3a";

    /// `remote` is the project's bare repository. The process belongs to no environment, so it survives a reboot.
    pub fn start(kind: ServiceKind, remote: &Path) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let name = match kind {
            ServiceKind::GitHub => "github",
            ServiceKind::GitLab => "gitlab",
            ServiceKind::Linear => "linear",
            ServiceKind::JiraCloud => "jira-cloud",
            ServiceKind::JiraDataCenter => "jira-data-center",
        };
        let mut command = Command::new("node");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("SERVICE_TOOLS", tool_path("services"));
        command.env("REMOTE_DIRECTORY", remote).env("GH_SOCKET", directory.path().join("gh.sock"));
        command.arg(project_path("tests/services/main.mjs")).arg(name).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let origin = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { kind, origin, process, directory }
    }

    /// Gives `env` the service's address and a made-up token.
    pub fn connect(&self, env: &mut TestEnvironment) {
        let origin = &self.origin;
        match self.kind {
            ServiceKind::GitHub => {
                // gh then opens no other connection, whichever host a request is for.
                let config =
                    format!("version: 1\nhttp_unix_socket: {}\n", self.directory.path().join("gh.sock").display());
                write_file(&env.root.join("home/.config/gh/config.yml"), &config);
                std::os::unix::fs::symlink(tool_path("services/gh/bin/gh"), env.root.join("bin/gh")).unwrap();
                env.set_variable("GH_NO_UPDATE_NOTIFIER", "1").set_variable("GH_TELEMETRY", "0");
                env.set_variable("GH_TOKEN", format!("ghp_{}", Self::TOKEN))
            }
            ServiceKind::GitLab => {
                env.set_variable("GITLAB_BASE_URL", origin).set_variable("GITLAB_TOKEN", Self::TOKEN)
            }
            ServiceKind::Linear => env
                .set_variable("LINEAR_API_URL", origin)
                .set_variable("LINEAR_UPLOADS_URL", format!("{origin}/uploads"))
                .set_variable("LINEAR_API_KEY", Self::TOKEN),
            ServiceKind::JiraCloud | ServiceKind::JiraDataCenter => env
                .set_variable("JIRA_BASE_URL", origin)
                .set_variable("JIRA_EMAIL", if self.kind == ServiceKind::JiraCloud { "bot@example.test" } else { "" })
                .set_variable("JIRA_API_TOKEN", Self::TOKEN),
        };
    }

    /// Calls one of the `actions` in project.mjs.
    pub fn call_action(&self, action: &str, arguments: Value) -> Value {
        let response = execbro_drivers::http::build_client()
            .post(format!("{}/control/{action}", self.origin))
            .send_json(arguments);
        response.unwrap().body_mut().read_json().unwrap()
    }

    /// Fails if any request so far was invalid.
    #[track_caller]
    pub fn get_state(&self) -> Value {
        let state = self.call_action("getState", json!({}));
        assert!(state["violations"][0].is_null(), "{}", state["violations"][0].as_str().unwrap());
        state
    }

    pub fn create_issue(&self, author: &str, labeller: &str, body: &str) -> u64 {
        let issue = json!({"author": author, "labelledBy": labeller, "title": "Show the total", "body": body});
        self.call_action("createIssue", issue).as_u64().unwrap()
    }

    pub fn add_comment(&self, number: u64, author: &str, body: &str) {
        self.call_action("commentOnIssue", json!({"number": number, "author": author, "body": body}));
    }

    /// Returns the body of execbro's comment on the issue `number`. Fails if there are several.
    #[track_caller]
    pub fn get_own_comment(&self, number: u64) -> String {
        let comments = list_own_comments(&self.get_state()["issues"][number as usize - 1]);
        record_observation(format!("the comment on issue {number}"), comments.concat());
        assert!(comments.len() <= 1, "{comments:?}");
        comments.concat()
    }

    #[track_caller]
    pub fn wait_for_comment(&self, number: u64, expected: &str) -> String {
        wait_until(&format!("the comment on issue {number} has {expected:?}"), || {
            Some(self.get_own_comment(number)).filter(|comment| comment.contains(expected))
        })
    }

    pub fn list_requests(&self) -> Vec<Value> {
        self.get_state()["requests"].as_array().unwrap().clone()
    }

    /// Waits until a poll that began after this call has ended, as the start of the next one shows.
    #[track_caller]
    pub fn wait_for_poll(&self, path_suffix: &str) {
        let count_polls =
            || self.list_requests().iter().filter(|it| it["path"].as_str().unwrap().ends_with(path_suffix)).count();
        let expected_count = count_polls() + 2;
        let result = poll_with_timeout(Duration::from_mins(1), || (count_polls() >= expected_count).then_some(()));
        assert!(result.is_ok(), "no poll requested {path_suffix}");
    }
}

/// Returns the bodies of the comments that the token's account wrote on an issue or in a thread.
pub fn list_own_comments(parent: &Value) -> Vec<String> {
    let comments = parent["comments"].as_array().unwrap().iter().filter(|comment| comment["author"] == "bot");
    comments.map(|comment| comment["body"].as_str().unwrap().to_owned()).collect()
}

impl Drop for Service {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
