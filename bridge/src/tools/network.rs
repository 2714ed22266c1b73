//! The requests that the app has made.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::logs::EntryId;
use super::{NoInput, Tool, ToolCall, format_counts, format_last_items, join_lines_or};
use crate::journal::{Entry, HttpExchange, HttpMessage, parse_origin};

pub const MAX_BODY_CHARS: usize = 4000;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "get_network_requests",
            "The app's latest HTTP requests. Altered ones are tagged MOCKED.",
            list_requests,
        ),
        Tool::new("search_network", "Requests whose URL contains some text.", search_requests),
        Tool::new("get_request_details", "One request's headers and bodies.", get_request_details),
        Tool::new("clear_network", "Forget the requests so far.", clear_requests),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct ListRequestsInput {
    url_pattern: String,
    method: Option<String>,
    status: Option<u64>,
    summary: bool,
    /// Default 50.
    max_requests: Option<usize>,
    epoch: Option<u32>,
}

fn list_requests(call: &ToolCall<'_>, input: ListRequestsInput) -> Result<String> {
    let redactor = &call.bridge.redactor;
    let pattern = input.url_pattern.to_lowercase();
    let mut entries = Vec::from(call.get_app_with_journal()?.journal().exchanges.clone());
    entries.retain(|Entry { data: exchange, epoch, .. }| {
        input.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&exchange.method))
            && input.status.is_none_or(|status| Some(status) == exchange.status)
            && input.epoch.is_none_or(|requested| requested == *epoch)
            && (pattern.is_empty() || redactor.redact(&exchange.url).to_lowercase().contains(&pattern))
    });
    if input.summary && !entries.is_empty() {
        let count_by = |name: fn(&HttpExchange) -> String| format_counts(entries.iter().map(|entry| name(&entry.data)));
        let methods = count_by(|exchange| exchange.method.clone());
        let outcomes = count_by(HttpExchange::format_status);
        let origins = count_by(|exchange| parse_origin(&exchange.url).unwrap_or_else(|| "other".into()));
        let mocked_count = entries.iter().filter(|entry| entry.data.mock.is_some()).count();
        return Ok(format!("{} requests, {mocked_count} mocked\n{methods}\n{outcomes}\n{origins}", entries.len()));
    }
    let format_entry = |entry: &Entry<HttpExchange>| {
        let mut truncated = entry.clone();
        truncated.data.url = redactor.redact_and_truncate(&entry.data.url, 300);
        truncated.to_string()
    };
    Ok(join_lines_or(format_last_items(&entries, input.max_requests.unwrap_or(50), format_entry), "No requests."))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SearchNetworkInput {
    url_pattern: String,
}

fn search_requests(call: &ToolCall<'_>, input: SearchNetworkInput) -> Result<String> {
    list_requests(call, ListRequestsInput { url_pattern: input.url_pattern, ..ListRequestsInput::default() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RequestDetailsInput {
    request_id: EntryId,
    /// A path in the JSON response, such as items[0].id.
    query: Option<String>,
    max_body_length: Option<usize>,
}

pub fn format_message(call: &ToolCall<'_>, message: &HttpMessage, max_body_chars: usize) -> String {
    let body = message.body.as_deref().unwrap_or_default();
    let json = serde_json::from_str::<Value>(body).ok().filter(|_| body.len() > max_body_chars);
    message.format_headers()
        + &json.map_or_else(
            || call.bridge.redactor.redact_and_truncate(body, max_body_chars),
            |json| call.format_json(&json, max_body_chars),
        )
}

fn get_request_details(call: &ToolCall<'_>, input: RequestDetailsInput) -> Result<String> {
    let entry = input.request_id.find_entry(&call.get_app_with_journal()?.journal().exchanges)?.clone();
    let max_body_chars = input.max_body_length.filter(|max| *max > 0).unwrap_or(MAX_BODY_CHARS);
    let HttpExchange { request, response, .. } = &entry.data;
    let Some(query) = &input.query else {
        let [request, response] = [request, response].map(|message| format_message(call, message, max_body_chars));
        return Ok(format!("{entry}\n-- request\n{}\n-- response\n{response}", request.trim_end()));
    };
    let body: Value =
        serde_json::from_str(response.body.as_deref().unwrap_or_default()).context("the response is not JSON")?;
    let segments = query.trim_start_matches('$').split(['.', '[', ']']).filter(|segment| !segment.is_empty());
    let pointer: String =
        segments.map(|segment| format!("/{}", segment.replace('~', "~0").replace('/', "~1"))).collect();
    let value =
        body.pointer(&pointer).with_context(|| format!("there is no {query} in {}", call.format_json(&body, 500)))?;
    Ok(format!("{query}: {}", call.format_json(value, max_body_chars)))
}

fn clear_requests(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let cleared = std::mem::take(&mut call.get_app_with_journal()?.journal().exchanges);
    Ok(format!("Cleared {} requests.", cleared.len()))
}
