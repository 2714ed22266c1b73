//! Middleware that authorizes every request. An authorized client can run code on this machine.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::Url;

use crate::{ApiError, ApiResult, Dashboard, api};

const MAX_BODY_BYTES: usize = 512 << 10;
const PAGE_CSP: &str = "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; \
                           form-action 'none'; frame-ancestors 'none'";

/// The names under which the dashboard is reached.
pub struct Addresses {
    bind: String,
    pub public_url: Option<Url>,
}

impl Addresses {
    pub fn new(bind: &str, public_url: Option<&str>) -> Result<Self> {
        let parse = |text: &str| {
            let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
            url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.query().or(url.fragment()).is_none())
                .with_context(|| {
                    format!("dashboard.publicUrl is {text:?}, not an address like https://mac.example.com")
                })
        };
        Ok(Self { bind: bind.to_owned(), public_url: public_url.map(parse).transpose()? })
    }

    /// Another site can resolve its own domain name to this machine, but cannot have this machine's IP address as its
    /// host.
    fn is_allowed_host(&self, host: &str) -> bool {
        let names = [Some("localhost"), Some(&self.bind), self.public_url.as_ref().and_then(Url::host_str)];
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.into_iter().flatten().any(|name| name.eq_ignore_ascii_case(host))
    }

    fn check_host_and_origin(&self, headers: &HeaderMap) -> ApiResult<()> {
        let forbid = |reason: &str| ApiError::new(StatusCode::FORBIDDEN, reason);
        let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.filter(|host| self.is_allowed_host(host.host())).ok_or_else(|| {
            forbid("this Host is not the dashboard's; set dashboard.publicUrl in config.json, and restart it")
        })?;
        let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
        let public_origin = self.public_url.as_ref().map(|url| url.origin().ascii_serialization());
        let is_allowed_origin =
            public_origin.into_iter().chain([format!("http://{host}")]).any(|allowed_origin| *origin == allowed_origin);
        is_allowed_origin.ok_or_else(|| forbid("this Origin is neither the dashboard's nor dashboard.publicUrl"))
    }
}

fn check_token(dashboard: &Dashboard, headers: &HeaderMap) -> ApiResult<()> {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    match authorization {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") && dashboard.token.matches_secret(token) => {
            Ok(())
        }
        _ => {
            Err(ApiError::new(StatusCode::UNAUTHORIZED, "send the dashboard's token as `Authorization: Bearer TOKEN`"))
        }
    }
}

pub async fn guard_request(State(dashboard): State<Arc<Dashboard>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let mut auth_result = dashboard.addresses.check_host_and_origin(request.headers());
    if request.uri().path().starts_with("/api/") && api::needs_token(route) {
        auth_result = auth_result.and_then(|()| check_token(&dashboard, request.headers()));
    }
    // The body of a rejected request is read too: an unread body closes the connection during the client's next
    // request.
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| {
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a request may have {} KiB at most", MAX_BODY_BYTES >> 10))
    });
    let is_unread = body.is_err();
    let mut response = match auth_result.and(body) {
        Ok(body) => next.run(Request::from_parts(head, body.into())).await,
        Err(failure) => failure.into_response(),
    };
    if is_unread {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    dashboard.request_counts.record_request(route, response.status());
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let defaults = [
        (header::CONTENT_SECURITY_POLICY, PAGE_CSP),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in defaults.into_iter().chain(challenge) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
