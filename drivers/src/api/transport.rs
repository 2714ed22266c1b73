//! Sending one request: directly with a token, or through `gh`, which holds the user's GitHub login.

use std::io::Write;
use std::path::Path;
use std::process::Output;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::{Request, Response};
use crate::outage::{Client, Outage};
use crate::secrets::masked;
use crate::shell::{self, CommandError, Environment};
use crate::timeout;

const MAX_REDIRECT_COUNT: usize = 5;
const MAX_BODY_BYTES: u64 = 100 << 20;
const GH_TIMEOUT: Duration = Duration::from_mins(2);
/// Without it, gh withholds a text body that has colour codes. It rejects the flag in versions that print them.
const ESCAPE_SEQUENCE_FLAG: &str = "--allow-escape-sequences";

pub(crate) enum Transport {
    /// `credential` is a header's name and value. It is sent to the origin of a request's own URL, and no other.
    Direct { agent: ureq::Agent, credential: (&'static str, String) },
    /// A URL that starts with `https://HOST/api` is relative to the API of `host`.
    Gh { host: String, environment: Environment },
}

impl Transport {
    pub fn with_credential(header_name: &'static str, header_value: String) -> Self {
        Self::Direct { agent: crate::http::build_client(), credential: (header_name, header_value) }
    }

    pub(super) fn send(&self, request: &Request) -> Result<Response> {
        match self {
            Self::Direct { agent, credential } => send_directly(agent, credential, request),
            Self::Gh { host, environment } => send_with_gh(host, environment, request),
        }
    }
}

fn send_directly(agent: &ureq::Agent, credential: &(&str, String), request: &Request) -> Result<Response> {
    let mut url = Url::parse(&request.url).with_context(|| format!("{} is not a URL", request.url))?;
    let own_origin = url.origin();
    for _ in 0..=MAX_REDIRECT_COUNT {
        let mut builder = ureq::http::Request::builder().method(request.method.clone()).uri(url.as_str());
        for (name, value) in request.headers.iter().chain((url.origin() == own_origin).then_some(credential)) {
            builder = builder.header(*name, value);
        }
        let result = match &request.body {
            Some(body) => agent.run(builder.body(body.as_slice())?),
            None => agent.run(builder.body(())?),
        };
        let response = result.and_then(read_response).map_err(|error| classify_error(&url, error))?;
        match response.headers.get("location") {
            Some(location) if request.follows_redirects && matches!(response.status, 301..=303 | 307 | 308) => {
                url = url.join(location)?;
            }
            _ => return Ok(response),
        }
    }
    bail!("{} redirects more than {MAX_REDIRECT_COUNT} times", own_origin.ascii_serialization())
}

fn read_response(mut response: ureq::http::Response<ureq::Body>) -> Result<Response, ureq::Error> {
    let headers = response.headers().iter();
    let headers = headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
    Ok(Response {
        status: response.status().as_u16(),
        headers: headers.collect(),
        body: response.body_mut().with_config().limit(MAX_BODY_BYTES).read_to_vec()?,
    })
}

fn classify_error(url: &Url, error: ureq::Error) -> anyhow::Error {
    let message = format!("{} cannot be reached: {error}", url.origin().ascii_serialization());
    match error {
        // A rejected certificate is reported as invalid data.
        ureq::Error::Io(error) if error.kind() != std::io::ErrorKind::InvalidData => Outage::new(message).into(),
        ureq::Error::Timeout(_) | ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => {
            Outage::new(message).into()
        }
        _ => anyhow::Error::msg(message),
    }
}

fn send_with_gh(host: &str, environment: &Environment, request: &Request) -> Result<Response> {
    let mut command = environment.build_command("gh", Path::new("/"));
    command.env("GH_PROMPT_DISABLED", "1").env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE").env_remove("GH_FORCE_TTY");
    command.args(["api", "--include", &format!("--hostname={host}"), &format!("--method={}", request.method)]);
    command.args(request.headers.iter().map(|(name, value)| format!("--header={name}: {value}")));
    // gh sends a `Content-Length`, which uploads need, only for a file.
    let mut body_file = None;
    if let Some(body) = &request.body {
        let file = body_file.insert(tempfile::NamedTempFile::new()?);
        file.write_all(body)?;
        command.arg("--input").arg(file.path());
    }
    command.arg(request.url.strip_prefix(&format!("https://{host}/api/")).unwrap_or(&request.url));
    let run_command = |command: &mut std::process::Command| {
        timeout::run_with_timeout(command, b"", GH_TIMEOUT, "gh api").map_err(|error| Client::Gh.classify_error(error))
    };
    let mut output = run_command(&mut command)?;
    if request.follows_redirects && shell::decode_output(&output.stderr).contains(ESCAPE_SEQUENCE_FLAG) {
        output = run_command(command.arg(ESCAPE_SEQUENCE_FLAG))?;
    }
    let Output { status, stdout, stderr } = output;
    // gh also fails for an error status and for GraphQL errors, which the caller handles.
    let is_complete =
        |response: &Response| status.success() || response.status >= 300 || response.parse_json().is_object();
    if let Some(response) = parse_gh_output(&stdout).filter(is_complete) {
        return Ok(response);
    }
    ensure!(!status.success(), "`gh api` printed no HTTP response");
    let error = CommandError { description: "gh api".into(), status, output: masked(&shell::decode_output(&stderr)) };
    Err(Client::Gh.classify_error(error.into()))
}

/// Parses the status line, headers and body that `gh api --include` prints.
fn parse_gh_output(output: &[u8]) -> Option<Response> {
    const SEPARATOR: &[u8] = b"\n\r\n";
    let head_length = memchr::memmem::find(output, SEPARATOR)?;
    let head = String::from_utf8_lossy(&output[..head_length]);
    let mut lines = head.lines();
    let status = lines.next()?.strip_prefix("HTTP/")?.split(' ').nth(1)?.parse().ok()?;
    let headers = lines.filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    Some(Response { status, headers, body: output[head_length + SEPARATOR.len()..].to_vec() })
}
