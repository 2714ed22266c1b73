//! A flow's variables and JavaScript, which runs in a Node.js process that can reach nothing but this module.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use execbro_drivers::shell::Environment;
use execbro_resources::Platform;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::result::StepError;
use super::secrets::resolve_handles;
use super::template::{Segment, map_strings, split_template};

/// For one script or expression, with its HTTP requests.
const SCRIPT_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

/// The part of Maestro's JavaScript API that `code` uses and execbro lacks.
pub(super) fn find_unsupported_global(code: &str) -> Option<&str> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\s*//.*$|(?:^|[^\w.])(faker)\s*\.\s*\w+\s*\(|\b(multipartForm)\b").expect("a valid pattern")
    });
    PATTERN.captures_iter(code).find_map(|groups| groups.get(1).or(groups.get(2))).map(|name| name.as_str())
}

pub(super) struct ScriptEngine {
    pub variables: BTreeMap<String, String>,
    pub copied_text: Option<String>,
    /// The values of the `[secret:NAME]` handles, in a flow that has handles.
    secrets: Option<BTreeMap<String, String>>,
    platform: Platform,
    allows_http: bool,
    pub timeout: Duration,
    /// Started for the first expression that is more than a variable's name.
    process: Option<NodeProcess>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Message {
    Value(String),
    Error(String),
    Http(HttpRequest),
}

#[derive(Deserialize)]
struct HttpRequest {
    url: String,
    method: String,
    headers: Vec<(String, String)>,
    body: Option<String>,
}

impl ScriptEngine {
    pub fn for_repository(platform: Platform, variables: BTreeMap<String, String>) -> Self {
        Self {
            variables,
            copied_text: None,
            secrets: None,
            platform,
            allows_http: true,
            timeout: SCRIPT_TIMEOUT,
            process: None,
        }
    }

    /// The bridge is outside the agent's sandbox, so an agent's flow gets neither variables nor HTTP.
    pub fn for_agent(platform: Platform, secrets: BTreeMap<String, String>) -> Self {
        Self { secrets: Some(secrets), allows_http: false, ..Self::for_repository(platform, BTreeMap::new()) }
    }

    /// Returns `value` with the expressions in its strings evaluated. A handle that an expression yields stays text.
    pub fn interpolate(&mut self, value: &Value) -> Result<Value> {
        map_strings(value, &mut |text| self.interpolate_text(text))
    }

    pub fn interpolate_text(&mut self, template: &str) -> Result<String> {
        let mut text = String::new();
        for segment in split_template(template) {
            let (Segment::Literal(source) | Segment::Expression(source)) = segment;
            let source = self
                .secrets
                .as_ref()
                .map_or_else(|| Ok(source.to_owned()), |secrets| resolve_handles(source, secrets))?;
            text += &match (segment, self.variables.get(source.trim())) {
                (Segment::Literal(_), _) => source,
                (Segment::Expression(_), Some(value)) => value.clone(),
                (Segment::Expression(_), None) if source.trim().is_empty() => String::new(),
                (Segment::Expression(code), None) => self.evaluate(&source, &format!("${{{code}}}"))?,
            };
        }
        Ok(text)
    }

    /// Returns the value of the last expression of `source` as text. `name` identifies it in an error.
    pub fn evaluate(&mut self, source: &str, name: &str) -> Result<String> {
        let mut process = self.process.take().map_or_else(NodeProcess::start, Ok)?;
        let properties = json!({"platform": self.platform, "copiedText": self.copied_text});
        let mut input = json!({"source": source, "variables": self.variables, "properties": properties});
        let deadline = Instant::now() + self.timeout;
        let result = loop {
            writeln!(process.input, "{input}").context("cannot write to node")?;
            let line = match process.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) if Instant::now() < deadline => line,
                Ok(_) | Err(RecvTimeoutError::Timeout) => {
                    bail!(StepError::Flow(format!("{name} ran for more than {} s", self.timeout.as_secs())))
                }
                Err(RecvTimeoutError::Disconnected) => return Err(process.explain_exit(name)),
            };
            let message = serde_json::from_str(&line)
                .map_err(|error| StepError::Flow(format!("{name} has an invalid result or HTTP request: {error}")))?;
            match message {
                Message::Value(value) => break Ok(value),
                Message::Error(error) => break Err(StepError::Flow(format!("{name} threw {error}")).into()),
                Message::Http(request) => {
                    input = self.send_request(request).unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
                }
            }
        };
        self.process = Some(process);
        result
    }

    fn send_request(&self, HttpRequest { url, method, headers, body }: HttpRequest) -> Result<Value> {
        ensure!(self.allows_http, "an agent's flow cannot make HTTP requests");
        let builder = ureq::http::Request::builder().method(method.as_str()).uri(url);
        let builder = headers.into_iter().fold(builder, |builder, (name, value)| builder.header(name, value));
        let client = execbro_drivers::http::build_client();
        let mut response = match body {
            Some(body) => client.run(client.configure_request(builder.body(body)?).max_redirects(20).build()),
            None => client.run(client.configure_request(builder.body(())?).max_redirects(20).build()),
        }?;
        let join_values = |name: &ureq::http::HeaderName| {
            let values = response.headers().get_all(name).iter().filter_map(|value| value.to_str().ok());
            (name.to_string(), Value::from(Vec::from_iter(values).join(",")))
        };
        let headers = Map::from_iter(response.headers().keys().map(join_values));
        let body = String::from_utf8_lossy(&response.body_mut().read_to_vec()?).into_owned();
        Ok(
            json!({"ok": response.status().is_success(), "status": response.status().as_u16(), "headers": headers, "body": body}),
        )
    }
}

struct NodeProcess {
    child: Child,
    input: ChildStdin,
    lines: Receiver<String>,
    error_log: tempfile::NamedTempFile,
}

impl NodeProcess {
    fn start() -> Result<Self> {
        // A version manager's shim needs the environment, which the real program must not get.
        let mut query = Environment::default().build_command("node", std::path::Path::new("/"));
        let program = execbro_drivers::shell::capture_stdout(
            query.args(["--print", "process.execPath"]).env_remove("NODE_OPTIONS"),
        )
        .context("the flow has JavaScript, which needs Node.js")?;
        let error_log = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(program.trim());
        command.args(["--permission", "--disallow-code-generation-from-strings", "--max-old-space-size=256"]);
        command.args(["--eval", include_str!("../../flow-script.cjs")]).current_dir("/").env_clear();
        command.envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(error_log.reopen()?).spawn()?;
        let input = child.stdin.take().context("node has no standard input")?;
        let mut output = BufReader::new(child.stdout.take().context("node has no standard output")?);
        let (sender, lines) = std::sync::mpsc::sync_channel(1);
        std::thread::spawn(move || {
            loop {
                let mut line = String::new();
                let length = output.by_ref().take(MAX_MESSAGE_BYTES).read_line(&mut line).unwrap_or(0);
                if length == 0 || sender.send(line).is_err() {
                    break;
                }
            }
        });
        Ok(Self { child, input, lines, error_log })
    }

    fn explain_exit(&self, name: &str) -> anyhow::Error {
        let log = execbro_drivers::shell::read_log_tail(self.error_log.path(), 0);
        if log.contains("out of memory") {
            return StepError::Flow(format!("{name} used more than 256 MB of memory")).into();
        }
        anyhow::anyhow!("node exited while it ran {name}: {log}")
    }
}

impl Drop for NodeProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}
