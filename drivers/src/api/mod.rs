//! The HTTP layer for forges and trackers: conditional requests, paging, rate limits and errors.

mod cache;
mod json;
mod rate_limit;
mod transport;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use self::cache::CachedResponse;
pub use self::cache::ResponseCache;
pub(crate) use self::json::JsonFields;
pub(crate) use self::transport::Transport;
use crate::outage::{self, Outage};

pub(crate) const QUERY_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
pub(crate) const PAGE_SIZE: usize = 100;
/// Bounds the requests to a server whose pages never end.
const MAX_PAGE_COUNT: usize = 100;

/// Percent-encodes `text` as one path segment or query value.
pub(crate) fn encode_component(text: &str) -> String {
    utf8_percent_encode(text, QUERY_ENCODE_SET).to_string()
}

/// A response that a retry would repeat.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: u16,
    message: String,
}

/// Maps an [`ApiError`] for a missing or deleted object to `None`.
pub fn ignore_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|it| matches!(it.status, 404 | 410)) => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) struct Request {
    pub method: Method,
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<Vec<u8>>,
    /// Follow redirects, without the credential once they leave the server.
    pub follows_redirects: bool,
}

impl Request {
    pub fn new(method: Method, url: String) -> Self {
        Self { method, url, headers: Vec::new(), body: None, follows_redirects: false }
    }

    pub fn with_body(mut self, content_type: &str, body: Vec<u8>) -> Self {
        self.headers.push(("Content-Type", content_type.to_owned()));
        Self { body: Some(body), ..self }
    }
}

pub(crate) struct Response {
    pub status: u16,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Response {
    fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Returns the query string of the `Link` header's next page. The link's host is unused, so no token follows it.
    fn find_next_query(&self) -> Option<String> {
        let link = self.headers.get("link")?.split('<').find(|link| link.contains("rel=\"next\""))?;
        Some(link.split_once('>')?.0.split_once('?')?.1.to_owned())
    }
}

/// A client for one server. The caller gets an [`Outage`] for a failure that is worth a retry.
pub(crate) struct ApiClient {
    /// The service's name in error messages.
    service: &'static str,
    /// The prefix of each request's path, without a trailing slash.
    base_url: String,
    transport: Transport,
    cache: Option<ResponseCache>,
    memoized_responses: RefCell<HashMap<String, Option<Value>>>,
}

impl ApiClient {
    pub fn new(service: &'static str, base_url: String, transport: Transport, cache: Option<ResponseCache>) -> Self {
        Self { service, base_url, transport, cache, memoized_responses: RefCell::default() }
    }

    pub fn format_url(&self, path: &str) -> String {
        format!("{}{path}", self.base_url)
    }

    /// Returns any response except a rate limit or a server error. Sends nothing during a known rate limit.
    pub fn send_unchecked(&self, request: &Request) -> Result<Response> {
        // GitHub limits GraphQL and REST separately.
        let limit_key = format!("{} {}", self.base_url, request.url.ends_with("graphql"));
        let now = Timestamp::now();
        if let Some(reset_at) = self.cache.as_ref().and_then(|cache| cache.read_reset_time(&limit_key))
            && reset_at > now
        {
            bail!(self.build_rate_limit_outage(reset_at, now));
        }
        let response = self.transport.send(request)?;
        let now = Timestamp::now();
        let reset_at = rate_limit::find_reset_time(&response, now);
        if let Some((cache, reset_at)) = self.cache.as_ref().zip(reset_at) {
            cache.write_reset_time(&limit_key, reset_at);
        }
        match reset_at {
            Some(reset_at) if rate_limit::is_rejected(&response) => bail!(self.build_rate_limit_outage(reset_at, now)),
            _ if outage::is_transient_status(response.status) => bail!(Outage {
                message: self.describe_failure(&response),
                retry_after_seconds: reset_at.map(|reset_at| rate_limit::count_seconds(now, reset_at)),
            }),
            _ => Ok(response),
        }
    }

    fn build_rate_limit_outage(&self, reset_at: Timestamp, now: Timestamp) -> Outage {
        Outage {
            message: format!("{}'s rate limit is reached until {reset_at:.0}", self.service),
            retry_after_seconds: Some(rate_limit::count_seconds(now, reset_at)),
        }
    }

    fn describe_failure(&self, response: &Response) -> String {
        let body = response.parse_json();
        let pointers = ["/message", "/error_description", "/error", "/errorMessages/0", "/errors/0/message", "/errors"];
        let detail = pointers.iter().find_map(|pointer| body.pointer(pointer));
        let detail = detail.map(|detail| detail.as_str().map_or_else(|| detail.to_string(), String::from));
        let status = StatusCode::from_u16(response.status).map_or_default(|status| status.to_string());
        format!("{} answered {status}{}", self.service, detail.map_or_default(|detail| format!(": {detail:.500}")))
    }

    pub fn require_success(&self, response: Response) -> Result<Response> {
        if !(200..300).contains(&response.status) {
            bail!(ApiError { status: response.status, message: self.describe_failure(&response) });
        }
        Ok(response)
    }

    /// A success without a JSON body comes from a proxy or an interrupted transfer, so it is an outage.
    pub fn read_json(&self, response: Response) -> Result<Value> {
        let response = self.require_success(response)?;
        match response.parse_json() {
            Value::Null if response.status != 204 => {
                bail!(Outage::new(format!("{} answered {} without a JSON body", self.service, response.status)))
            }
            value => Ok(value),
        }
    }

    pub fn send(&self, request: &Request) -> Result<Value> {
        self.read_json(self.send_unchecked(request)?)
    }

    pub fn send_json(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.send(&Request::new(method, self.format_url(path)).with_body("application/json", body.to_string().into()))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.send(&Request::new(Method::DELETE, self.format_url(path))).map(drop)
    }

    /// `url` must be on the client's own server.
    pub fn download(&self, url: &str) -> Result<Vec<u8>> {
        let request = Request { follows_redirects: true, ..Request::new(Method::GET, url.to_owned()) };
        Ok(self.require_success(self.send_unchecked(&request)?)?.body)
    }

    /// Sends a conditional request if the cache has an earlier response.
    fn get_page(&self, path: &str) -> Result<CachedResponse> {
        let mut request = Request { follows_redirects: true, ..Request::new(Method::GET, self.format_url(path)) };
        let cached = self.cache.as_ref().and_then(|cache| cache.read_response(&request.url));
        request.headers.extend(cached.as_ref().map(|cached| ("If-None-Match", cached.etag.clone())));
        let response = self.send_unchecked(&request)?;
        if let Some(cached) = cached.filter(|_| response.status == 304) {
            return Ok(cached);
        }
        let etag = response.headers.get("etag").cloned().unwrap_or_default();
        let next_query = response.find_next_query();
        let page = CachedResponse { etag, next_query, body: self.read_json(response)? };
        // The ETag covers only the body, so a full last page would stay valid after it gains a successor.
        let is_full_last_page = page.next_query.is_none() && page.body.list_items("").len() >= PAGE_SIZE;
        if let Some(cache) = self.cache.as_ref().filter(|_| !page.etag.is_empty() && !is_full_last_page) {
            cache.write_response(&request.url, &page);
        }
        Ok(page)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(self.get_page(path)?.body)
    }

    /// As [`Self::get`], but sends one request per `path` in the client's lifetime. `None` for a 404.
    pub fn get_memoized(&self, path: &str) -> Result<Option<Value>> {
        self.memoize(path, || ignore_not_found(self.get(path)))
    }

    pub fn memoize(&self, key: &str, fetch: impl FnOnce() -> Result<Option<Value>>) -> Result<Option<Value>> {
        if let Some(value) = self.memoized_responses.borrow().get(key) {
            return Ok(value.clone());
        }
        let value = fetch()?;
        self.memoized_responses.borrow_mut().insert(key.to_owned(), value.clone());
        Ok(value)
    }

    /// Returns the items of all pages, following the `Link` header.
    pub fn list(&self, path: &str, query: &str) -> Result<Vec<Value>> {
        let first_query = format!("{query}{}per_page={PAGE_SIZE}", if query.is_empty() { "" } else { "&" });
        collect_pages(|query| {
            let page = self.get_page(&format!("{path}?{}", query.unwrap_or(&first_query)))?;
            let Value::Array(items) = page.body else { bail!("{} answered {path} without a list", self.service) };
            Ok((items, page.next_query))
        })
    }

    /// Returns the response's `data`. An object that does not exist is `null`; any other error fails the query.
    pub fn query_graphql(&self, query: &str, variables: Value) -> Result<Value> {
        let mut response =
            self.send_json(Method::POST, "/graphql", &json!({"query": query, "variables": variables}))?;
        if let Some(error) = response.list_items("/errors").iter().find(|error| error["type"] != "NOT_FOUND") {
            let message = error.get_optional_text("/message").unwrap_or_default();
            // Linear has no error type for a missing object.
            let status = if message.starts_with("Entity not found") { 404 } else { 400 };
            bail!(ApiError { status, message: format!("{} rejected the query: {message:.500}", self.service) });
        }
        let data = response.get_mut("data").map(Value::take).filter(Value::is_object);
        data.with_context(|| format!("{} answered a query without data", self.service))
    }

    /// Returns the nodes of the connection at `pointer` in all pages. `query` takes the variable `$cursor`.
    pub fn list_graphql(&self, query: &str, variables: &Value, pointer: &str) -> Result<Vec<Value>> {
        collect_pages(|cursor| {
            let mut variables = variables.clone();
            variables["cursor"] = cursor.into();
            let data = self.query_graphql(query, variables)?;
            let connection = data.pointer(pointer).unwrap_or(&Value::Null);
            let next_cursor = connection.get_optional_text("/pageInfo/endCursor");
            let nodes = connection.list_items("/nodes").iter().filter(|node| !node.is_null()).cloned().collect();
            Ok((nodes, next_cursor.filter(|_| connection["pageInfo"]["hasNextPage"] == true)))
        })
    }
}

/// Calls `get_page` with each page's cursor, which is `None` for the first, until it returns no next cursor.
pub(crate) fn collect_pages(
    mut get_page: impl FnMut(Option<&str>) -> Result<(Vec<Value>, Option<String>)>,
) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    let mut cursor: Option<String> = None;
    for _ in 0..MAX_PAGE_COUNT {
        let (page_items, next_cursor) = get_page(cursor.as_deref())?;
        items.extend(page_items);
        cursor = next_cursor;
        if cursor.is_none() {
            return Ok(items);
        }
    }
    bail!("the list has more than the limit of {MAX_PAGE_COUNT} pages")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn next_page_keeps_only_the_query_of_its_link() {
        for (link, expected) in [
            (
                r#"<https://a.test/1/issues?labels=a,b&page=2>; rel="next", <https://a.test/?page=9>; rel="last""#,
                Some("labels=a,b&page=2"),
            ),
            (r#"<https://a.test/i?page=1>; rel="prev", <https://b.test/i?page=3>; rel="next""#, Some("page=3")),
            (r#"<https://a.test/i?page=1>; rel="first""#, None),
        ] {
            let response = Response { status: 200, headers: [("link".into(), link.into())].into(), body: Vec::new() };
            assert_eq!(response.find_next_query().as_deref(), expected);
        }
    }

    #[test]
    fn endless_pages_are_an_error() {
        let error = collect_pages(|_| Ok((Vec::new(), Some("same".into())))).unwrap_err();
        assert_eq!(error.to_string(), "the list has more than the limit of 100 pages");
    }
}
