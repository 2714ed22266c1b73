//! The web app's files, which are in the binary.

use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

use crate::{ApiError, ApiResult};

#[derive(rust_embed::Embed)]
#[folder = "web"]
#[exclude = "tsconfig.json"]
#[exclude = "*.d.ts"]
struct Assets;

pub async fn serve_asset(method: Method, uri: Uri, headers: HeaderMap) -> ApiResult<Response> {
    let name = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let file = Assets::get(name).filter(|_| [Method::GET, Method::HEAD].contains(&method));
    let file = file.ok_or_else(|| ApiError::not_found("there is nothing here; /api/openapi.json lists the routes"))?;
    let etag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..12]));
    let cache_headers = [(header::CACHE_CONTROL, "no-cache"), (header::ETAG, &etag)];
    if headers.get(header::IF_NONE_MATCH).is_some_and(|client_etag| *client_etag == etag) {
        return Ok((StatusCode::NOT_MODIFIED, cache_headers).into_response());
    }
    Ok((cache_headers, [(header::CONTENT_TYPE, file.metadata.mimetype())], file.data.clone()).into_response())
}
