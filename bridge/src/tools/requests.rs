//! Making requests, from inside the app or from this machine, with credentials that the caller never sees.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::logs::EntryId;
use super::network::{MAX_BODY_CHARS, format_message};
use super::{NoInput, Tool, ToolCall, join_lines_or};
use crate::app::App;
use crate::cdp::CDP_CALL_TIMEOUT;
use crate::journal::{HttpMessage, parse_origin};

const MAX_BODY_BYTES: u64 = 1_000_000;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "app_request",
            "Send a request from inside the app, with its cookies, trust and mocks.",
            send_app_request,
        ),
        Tool::new("network_replay", "Send a captured request again, with any part changed.", replay_request),
        Tool::new(
            "http_request",
            "Send a request from this machine, to tell a server's bug from the app's.",
            send_host_request,
        )
        .without_device(),
        Tool::new("list_secrets", "The handles of known credentials, and where each may be sent.", list_secrets)
            .without_device(),
        Tool::new(
            "vault_capture",
            "Read a credential out of the app into a handle, without showing it.",
            capture_secret,
        ),
    ]
}

pub fn to_body_text(body: &Value) -> String {
    body.as_str().map_or_else(|| body.to_string(), String::from)
}

#[derive(Deserialize, JsonSchema)]
struct RequestOverrides {
    method: Option<String>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<Value>,
}

struct Request {
    method: String,
    url: String,
    origin: String,
    message: HttpMessage,
}

impl RequestOverrides {
    /// Applies these overrides to another request.
    fn apply_to(self, method: &str, url: &str, mut message: HttpMessage) -> Result<Request> {
        let url = self.url.unwrap_or_else(|| url.to_owned());
        let origin = parse_origin(&url).context("url must be a whole http or https address")?;
        if let Some(body) = &self.body {
            message.body = Some(to_body_text(body));
            if !body.is_string() {
                message.headers.insert("content-type".into(), "application/json".into());
            }
        }
        message.headers.extend(self.headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
        let request = Request { method: self.method.as_deref().unwrap_or(method).to_uppercase(), url, origin, message };
        let request_text = format!("{} {} {:?}", request.url, request.message.format_headers(), request.message.body);
        ensure!(!request_text.contains("[secret:"), "a handle is not its value; use the `auth` parameter");
        Ok(request)
    }

    fn into_request(self) -> Result<Request> {
        self.apply_to("GET", "", HttpMessage::default())
    }
}

fn send_in_app(call: &ToolCall<'_>, app: &App, request: Request, initiator: &str) -> Result<String> {
    let Request { method, url, message: HttpMessage { headers, body }, .. } = request;
    let response = app.call_probe(
        "request",
        json!({"method": method, "url": url, "headers": headers, "body": body, "via": initiator}),
    )?;
    app.sync_journal(CDP_CALL_TIMEOUT)?;
    let recorded_entry =
        app.journal().exchanges.iter().rfind(|entry| entry.data.initiator.as_deref() == Some(initiator)).cloned();
    let tag = recorded_entry.and_then(|entry| entry.data.mock).map_or_default(|mock| format!(" [MOCKED: {mock}]"));
    Ok(format!(
        "{}{tag}\n{}",
        response["status"],
        format_message(call, &HttpMessage::from_json(&response), MAX_BODY_CHARS)
    ))
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AppAuth {
    #[default]
    Auto,
    None,
}

#[derive(Deserialize, JsonSchema)]
struct AppRequestInput {
    #[serde(flatten)]
    parts: RequestOverrides,
    /// auto adds the app's own credential for that origin.
    #[serde(default)]
    auth: AppAuth,
}

fn send_app_request(call: &ToolCall<'_>, input: AppRequestInput) -> Result<String> {
    let mut request = input.parts.into_request()?;
    let app = call.get_responsive_app()?;
    let previous_credential = app.journal().exchanges.iter().rev().map(|entry| &entry.data).find_map(|previous| {
        let has_same_origin =
            previous.is_initiated_by_app() && parse_origin(&previous.url).as_ref() == Some(&request.origin);
        previous.request.headers.get("authorization").filter(|_| has_same_origin).cloned()
    });
    let get_stored_credential = || {
        call.bridge
            .redactor
            .resolve_secret(&request.origin, &request.origin)
            .ok()
            .map(|token| format!("Bearer {token}"))
    };
    if let Some(credential) = previous_credential.or_else(get_stored_credential).filter(|_| input.auth == AppAuth::Auto)
    {
        request.message.headers.entry("authorization".into()).or_insert(credential);
    }
    send_in_app(call, &app, request, "app_request")
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ReplayInput {
    request_id: EntryId,
    #[serde(flatten)]
    parts: RequestOverrides,
}

/// The probe replaces a non-text body with a name such as `[FormData]`, and marks a truncated body.
fn is_complete_body(body: &str) -> bool {
    let partial = regex::Regex::new(r"^\[(?:binary|[A-Z]\w+)\]$|\.\.\. \(\d+ characters\)$");
    partial.is_ok_and(|partial| !partial.is_match(body))
}

fn replay_request(call: &ToolCall<'_>, input: ReplayInput) -> Result<String> {
    let app = call.get_responsive_app()?;
    let original = input.request_id.find_entry(&app.journal().exchanges)?.data.clone();
    ensure!(
        input.parts.body.is_some() || original.request.body.as_deref().is_none_or(is_complete_body),
        "its body was a form, binary or too long, and was not captured whole; give `body`, or repeat it in the app"
    );
    let request = input.parts.apply_to(&original.method, &original.url, original.request)?;
    let is_same_origin = parse_origin(&original.url).as_ref() == Some(&request.origin);
    ensure!(is_same_origin, "a replay carries the request's credentials, so it stays on its origin");
    send_in_app(call, &app, request, "network_replay")
}

#[derive(Deserialize, JsonSchema)]
struct HostAuth {
    /// A handle or a host.
    secret: String,
    /// Default Authorization.
    header: Option<String>,
    /// Default Bearer, for Authorization.
    scheme: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct HttpRequestInput {
    #[serde(flatten)]
    parts: RequestOverrides,
    auth: Option<HostAuth>,
}

fn send_host_request(call: &ToolCall<'_>, input: HttpRequestInput) -> Result<String> {
    let Request { method, url, origin, mut message } = input.parts.into_request()?;
    let apps = call.bridge.apps();
    apps.iter().for_each(|app| drop(app.sync_journal(crate::app::PROBE_CALL_TIMEOUT)));
    // The bridge runs outside the agent's sandbox, and must not allow bypassing it.
    let has_called = |app: &Arc<App>| {
        let journal = app.journal();
        let mut app_exchanges = journal.exchanges.iter().filter(|entry| entry.data.is_initiated_by_app());
        app_exchanges.any(|entry| parse_origin(&entry.data.url).as_ref() == Some(&origin))
    };
    ensure!(
        call.bridge.task().is_none() || apps.iter().any(has_called),
        "in a Task this reaches only what the app itself has called, and it has not called {origin}"
    );
    if let Some(auth) = input.auth {
        let header = auth.header.unwrap_or_else(|| "authorization".into()).to_lowercase();
        let scheme = auth.scheme.unwrap_or_else(|| if header == "authorization" { "Bearer" } else { "" }.into());
        let value = format!("{scheme} {}", call.bridge.redactor.resolve_secret(&auth.secret, &origin)?);
        message.headers.insert(header, value.trim_start().to_owned());
    }
    let builder = ureq::http::Request::builder().method(method.as_str()).uri(&url);
    let request = message.headers.iter().fold(builder, |request, (name, value)| request.header(name, value));
    let client = build_host_client(&origin);
    let response = match message.body {
        Some(body) => client.run(request.body(body)?),
        None => client.run(request.body(())?),
    };
    let (head, body) = response.with_context(|| format!("no answer from {origin}"))?.into_parts();
    let mut bytes = Vec::new();
    body.into_reader().take(MAX_BODY_BYTES).read_to_end(&mut bytes)?;
    let headers =
        head.headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    let response_message = HttpMessage { headers: headers.collect(), body: Some(String::from_utf8_lossy_owned(bytes)) };
    call.bridge.redactor.detect_secrets(response_message.body.as_deref().unwrap_or_default(), Some(&origin));
    call.mark_as_app_data();
    Ok(format!("{}\n{}", head.status.as_u16(), format_message(call, &response_message, MAX_BODY_CHARS)))
}

/// The client follows no redirect, which could send a credential to another origin.
fn build_host_client(origin: &str) -> ureq::Agent {
    let is_local = origin.parse().is_ok_and(|url| execbro_drivers::ports::is_loopback(&url));
    let config = ureq::Agent::config_builder()
        .tls_config(execbro_drivers::http::build_tls_config())
        .max_redirects(0)
        .http_status_as_error(false);
    config
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
        .timeout_global(Some(CDP_CALL_TIMEOUT))
        .build()
        .into()
}

fn list_secrets(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    for app in call.bridge.apps().iter().filter(|app| app.sync_journal(crate::app::PROBE_CALL_TIMEOUT).is_ok()) {
        app.register_credentials();
    }
    Ok(join_lines_or(call.bridge.redactor.describe_secrets(), "No credential has been seen yet."))
}

#[derive(Deserialize, JsonSchema)]
struct CaptureSecretInput {
    /// JavaScript that gives the credential.
    expression: String,
    /// The only one that it may be sent to.
    origin: String,
}

fn capture_secret(call: &ToolCall<'_>, input: CaptureSecretInput) -> Result<String> {
    let origin = parse_origin(&input.origin).or_else(|| parse_origin(&format!("https://{}", input.origin)));
    let origin = origin.context("origin must be like https://api.acme.io")?;
    let value = call.get_responsive_app()?.evaluate(&input.expression, true, crate::cdp::CDP_CALL_TIMEOUT)?;
    let value = value.as_str().filter(|value| *value != "undefined").context("the expression gave no string")?;
    let handle = call.bridge.redactor.bind_to_origin(value.trim_start_matches("Bearer "), &origin)?;
    Ok(format!("Kept as [secret:{handle}], for {origin}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_complete_body_is_replayed() {
        assert_eq!(["[FormData]", "[binary]", "a... (70000 characters)"].map(super::is_complete_body), [false; 3]);
        assert_eq!(["[1]", "[true]", "a=b"].map(super::is_complete_body), [true; 3]);
    }
}
