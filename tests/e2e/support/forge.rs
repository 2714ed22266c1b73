//! A real bare remote behind a fake `ssh`, and fakes of GitHub's CLI and GitLab's API.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use execbro_drivers::tree;
use serde_json::{Value, json};
use tiny_http::{Method, Request, Response, Server};

use super::{Output, Repo, TestEnvironment, read_file};

/// An HTTP server on loopback that records the posted JSON bodies.
#[derive(Clone)]
pub struct RecordingServer {
    pub url: String,
    posted_bodies: Arc<Mutex<Vec<Value>>>,
}

impl RecordingServer {
    /// `handler` receives the bodies posted so far. A body is recorded if `handler` returns a 2xx status.
    pub fn start(handler: impl Fn(&Request, &[Value]) -> (u16, Value) + Send + 'static) -> Self {
        let server = Server::http("127.0.0.1:0").unwrap();
        let recorder = Self { url: format!("http://{}", server.server_addr()), posted_bodies: Arc::default() };
        let posted = recorder.posted_bodies.clone();
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let body = serde_json::from_reader::<_, Value>(request.as_reader()).ok();
                let mut posted = posted.lock().unwrap();
                let (status, reply) = handler(&request, &posted);
                posted.extend(body.filter(|_| status < 300));
                let _ = request.respond(Response::from_string(reply.to_string()).with_status_code(status));
            }
        });
        recorder
    }

    pub fn get_posted_bodies(&self) -> Vec<Value> {
        self.posted_bodies.lock().unwrap().clone()
    }
}

/// The GitLab ids of `team/shop` and of its fork `me/shop`.
const PARENT_ID: u32 = 7;
const FORK_ID: u32 = 8;

/// An update always applies to the latest merge request.
fn list_merge_requests(posted: &[Value]) -> Vec<Value> {
    let mut requests = Vec::<Value>::new();
    for body in posted {
        match requests.last_mut().filter(|_| body.get("source_branch").is_none()) {
            Some(latest) => latest["description"] = body["description"].clone(),
            None => requests.push(body.clone()),
        }
    }
    requests
}

#[derive(Clone)]
pub struct Forge {
    root: PathBuf,
    gitlab: Option<RecordingServer>,
}

impl Forge {
    pub const TOKEN: &str = "forge-token-8f3a";

    /// Call before `start_controller`.
    pub fn start_github(env: &mut TestEnvironment, repo: &Repo) -> Self {
        env.set_variable("GH_TOKEN", Self::TOKEN).write_script("gh", include_str!("gh.sh"));
        Self::new("github.com", env, repo, None)
    }

    pub fn start_gitlab(env: &mut TestEnvironment, repo: &Repo) -> Self {
        let api = RecordingServer::start(|request, posted| {
            let posted = list_merge_requests(posted);
            let render_merge_request = |index: usize| {
                let url = format!("https://gitlab.test/team/shop/-/merge_requests/{}", index + 1);
                let description = posted.get(index).map(|merge_request| &merge_request["description"]);
                let is_from_fork =
                    posted.get(index).is_some_and(|merge_request| merge_request["target_project_id"] == PARENT_ID);
                let source_id = if is_from_fork { FORK_ID } else { PARENT_ID };
                json!({"web_url": url, "state": "opened", "description": description, "source_project_id": source_id, "target_project_id": PARENT_ID})
            };
            let has_token = request
                .headers()
                .iter()
                .any(|header| header.field.equiv("PRIVATE-TOKEN") && header.value == Self::TOKEN);
            match request.url().strip_prefix("/api/v4/projects/team%2Fshop/merge_requests") {
                _ if !has_token => (401, json!({"message": "401 Unauthorized"})),
                None if request.url().starts_with("/api/v4/projects/me%2Fshop/merge_requests?") => (200, json!([])),
                Some("") => (201, render_merge_request(posted.len())),
                Some(number) if *request.method() == Method::Put && number == format!("/{}", posted.len()) => {
                    (200, render_merge_request(posted.len() - 1))
                }
                Some(query) => {
                    let matches_query = |index: &usize| {
                        query.replace("%2F", "/")
                            == format!("?source_branch={}", posted[*index]["source_branch"].as_str().unwrap())
                    };
                    (200, (0..posted.len()).filter(matches_query).map(render_merge_request).collect())
                }
                None => match request.url().trim_start_matches("/api/v4/projects/") {
                    "team%2Fshop" => (200, json!({"id": PARENT_ID})),
                    "me%2Fshop" => (200, json!({"id": FORK_ID})),
                    "me%2Fshop/merge_requests" => (201, render_merge_request(posted.len())),
                    _ => (404, json!({"message": "404 Project Not Found"})),
                },
            }
        });
        env.set_variable("GITLAB_TOKEN", Self::TOKEN).set_variable("GITLAB_BASE_URL", &api.url);
        Self::new("127.0.0.1", env, repo, Some(api))
    }

    pub fn new(host: &str, env: &TestEnvironment, repo: &Repo, gitlab: Option<RecordingServer>) -> Self {
        env.write_script("ssh", "for last; do :; done; cd $LAB; exec sh -c \"$last\"");
        env.run_git(repo, "clone -q --bare . $LAB/team/shop.git");
        env.run_git(repo, &format!("remote add origin git@{host}:team/shop.git"));
        env.run_shell(&env.root, "git clone -q team/shop.git teammate");
        Self { root: env.root.clone(), gitlab }
    }

    /// Runs `script` in a teammate's clone. The process is outside the test environment, so a simulated reboot does not
    /// kill it.
    pub fn run_as_teammate(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.root.join("home"));
        Output::from_command(
            command.args(["-ec", &format!("git fetch -q --prune\n{script}")]).current_dir(self.root.join("teammate")),
            "",
        )
        .expect_success()
    }

    /// The teammate adds a line to a file on a branch.
    pub fn push_line(&self, branch: &str, file: &str, line: &str) {
        self.run_as_teammate(&format!("git checkout -q --detach origin/{branch}; echo {line} >>{file}; git add -A; git commit -qm {line}; git push -q origin HEAD:{branch}"));
    }

    /// Each pull request's branch, its title with whether it is a draft, and its body.
    pub fn list_pull_requests(&self) -> Vec<[String; 3]> {
        let from_api = |posted: Value| {
            ["source_branch", "title", "description"].map(|field| posted[field].as_str().unwrap().to_owned())
        };
        let from_directory = |directory: PathBuf| {
            ["head", "title", "body"].map(|file| read_file(directory.join(file)).trim().to_owned())
        };
        let directories = tree::list_children(&self.root.join("marks/pulls")).into_iter().map(from_directory);
        self.gitlab
            .iter()
            .flat_map(|api| list_merge_requests(&api.get_posted_bodies()))
            .map(from_api)
            .chain(directories)
            .collect()
    }
}
