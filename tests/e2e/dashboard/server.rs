//! A running `execbro dashboard`, and a client for it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use crate::support::{TestEnvironment, read_file, wait_until};

pub struct Server {
    /// Without a trailing slash.
    pub url: String,
    pub token: String,
    /// The server's output at startup.
    pub startup_output: String,
    agent: ureq::Agent,
    process: Child,
}

pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl HttpResponse {
    /// Asserts `status`, and returns the body, parsed as JSON if possible.
    #[track_caller]
    pub fn expect_status(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or(self.text.into())
    }

    #[track_caller]
    pub fn expect_error(self, status: u16, expected_message: &str) {
        crate::support::assert_contains(self.expect_status(status)["error"].as_str().unwrap(), expected_message);
    }
}

impl Server {
    pub fn start(env: &TestEnvironment) -> Self {
        Self::start_with_command(env, env.create_execbro_command().arg("dashboard"))
    }

    pub fn start_with_command(env: &TestEnvironment, command: &mut Command) -> Self {
        let log = env.root.join("dashboard.log");
        let output = std::fs::File::create(&log).unwrap();
        let command = command.args(["--port", "0"]).stdout(output.try_clone().unwrap()).stderr(output);
        let mut process = command.spawn().unwrap();
        let startup_output = wait_until("the dashboard listens", || {
            assert!(process.try_wait().unwrap().is_none(), "{}", read_file(&log));
            Some(read_file(&log)).filter(|startup_output| startup_output.contains("--link` prints"))
        });
        let url = startup_output.lines().find_map(|line| line.strip_circumfix("The dashboard is at ", '/'));
        Self {
            url: url.unwrap().to_owned(),
            token: read_file(env.home().dashboard_token()).trim().to_owned(),
            agent: ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into(),
            startup_output,
            process,
        }
    }

    pub fn sign_in_link(&self) -> &str {
        self.startup_output.lines().find_map(|line| line.strip_prefix("Sign in: ")).unwrap()
    }

    fn open_request(&self, route: &str, headers: &[(&str, &str)], body: &str) -> ureq::http::Response<ureq::Body> {
        let (method, path) = route.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        match method {
            "POST" | "PATCH" => self.agent.run(request.body(body).unwrap()),
            _ => self.agent.run(request.body(()).unwrap()),
        }
        .unwrap()
    }

    /// Sends only `headers`. `route` has the form `GET /api/tasks`.
    pub fn send_raw_request(&self, route: &str, headers: &[(&str, &str)], body: &str) -> HttpResponse {
        let (head, mut body) = self.open_request(route, headers, body).into_parts();
        let text = String::from_utf8_lossy_owned(body.read_to_vec().unwrap());
        HttpResponse { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub fn format_bearer_header(&self) -> String {
        format!("Bearer {}", self.token)
    }

    pub fn send_json(&self, route: &str, body: Value) -> HttpResponse {
        self.send_raw_request(route, &[("Authorization", &self.format_bearer_header())], &body.to_string())
    }

    pub fn send_request(&self, route: &str) -> HttpResponse {
        self.send_raw_request(route, &[("Authorization", &self.format_bearer_header())], "")
    }

    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        self.send_request(&format!("GET {path}")).expect_status(200)
    }

    /// Each event as `NAME ID`, from after the opening `reset`.
    pub fn stream_events(&self, query: &str) -> impl Iterator<Item = String> + Send + use<> {
        let response = self.open_request(
            &format!("GET /api/events{query}"),
            &[("Authorization", &self.format_bearer_header())],
            "",
        );
        let mut lines = BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok);
        let mut events = std::iter::from_fn(move || {
            let name = lines.find_map(|line| line.strip_prefix("event: ").map(String::from))?;
            let data: Value = serde_json::from_str(lines.next()?.strip_prefix("data: ")?).ok()?;
            Some(format!("{name} {}", data["id"].as_str().unwrap_or_default()).trim_end().to_owned())
        });
        assert_eq!(events.next().as_deref(), Some("reset"));
        events
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Runs a script that drives Chromium through browser.mjs.
pub fn create_browser_command(env: &TestEnvironment, script: &str) -> Command {
    let mut node = env.create_command("node");
    node.arg(crate::support::project_path(script)).env("TOOLS", crate::support::tool_path("programs/package.json"));
    node.env("BROWSER", execbro_drivers::web::find_browser(None).unwrap());
    node.envs(std::env::vars().filter(|(name, _)| name.starts_with("EXECBRO_TEST_")));
    node
}
