//! One declaration makes both a route and its entry in the OpenAPI document, so the two cannot drift.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, RawPathParams, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{ApiError, ApiResult, Dashboard, api};

/// A request, parsed.
pub struct ApiRequest<Q = Empty, B = Empty> {
    /// The path's parameter, if it has one.
    pub id: String,
    pub query: Q,
    pub body: B,
    /// The `Idempotency-Key` header. A repeated request with the same key has no further effect.
    pub idempotency_key: Option<String>,
}

pub type Post<B> = ApiRequest<Empty, B>;

#[derive(Deserialize, JsonSchema)]
pub struct Empty {}

/// What a handler returns.
pub trait Reply: IntoResponse + Send + 'static {
    /// The OpenAPI responses, by status.
    fn describe_responses(schemas: &mut SchemaGenerator) -> Value;
}

pub fn describe_content(description: &str, media_type: &str, schema: impl Serialize) -> Value {
    json!({"description": description, "content": {media_type: {"schema": schema}}})
}

pub fn describe_json_content<T: JsonSchema>(description: &str, schemas: &mut SchemaGenerator) -> Value {
    describe_content(description, "application/json", schemas.subschema_for::<T>())
}

impl<T: Serialize + JsonSchema + Send + 'static> Reply for Json<T> {
    fn describe_responses(schemas: &mut SchemaGenerator) -> Value {
        json!({"200": describe_json_content::<T>("Done", schemas)})
    }
}

pub struct Created<T>(pub T);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl<T: Serialize + JsonSchema + Send + 'static> Reply for Created<T> {
    fn describe_responses(schemas: &mut SchemaGenerator) -> Value {
        json!({"201": describe_json_content::<T>("Created", schemas)})
    }
}

/// Text of the media type `M`.
pub struct Text<M>(pub M, pub String);

pub trait MediaType: Send + 'static {
    const NAME: &str;
}

impl<M: MediaType> IntoResponse for Text<M> {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, M::NAME)], self.1).into_response()
    }
}

impl<M: MediaType> Reply for Text<M> {
    fn describe_responses(_: &mut SchemaGenerator) -> Value {
        json!({"200": describe_content("Done", M::NAME, json!({}))})
    }
}

/// Runs code that reads the disk or waits, away from the thread that serves connections.
pub async fn run_blocking<R: Send + 'static>(
    operation: impl FnOnce() -> ApiResult<R> + Send + 'static,
) -> ApiResult<R> {
    tokio::task::spawn_blocking(operation).await?
}

pub fn parse_query<Q: DeserializeOwned>(uri: &axum::http::Uri) -> ApiResult<Q> {
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|rejection| ApiError::invalid(rejection.body_text()))
}

async fn parse_request<Q: DeserializeOwned, B: DeserializeOwned>(request: Request) -> ApiResult<ApiRequest<Q, B>> {
    let (mut parts, body) = request.into_parts();
    let parameters = RawPathParams::from_request_parts(&mut parts, &()).await;
    let parameters = parameters.map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
    let id = parameters.iter().next().map_or_default(|(_, value)| value.to_owned());
    // The guard has already limited the body size.
    let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(|error| ApiError::invalid(error.to_string()))?;
    let body: Value = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
        .map_err(|error| ApiError::invalid(format!("the body is not JSON: {error}")))?;
    if !body.is_object() {
        return Err(ApiError::invalid("the body must be a JSON object"));
    }
    let body = serde_path_to_error::deserialize(body).map_err(|error| ApiError::invalid(error.to_string()))?;
    let idempotency_key = parts.headers.get("idempotency-key").filter(|key| !key.is_empty());
    // A digest, so that any value is safe to store.
    let idempotency_key = idempotency_key.map(|key| hex::encode(&Sha256::digest(key.as_bytes())[..16]));
    Ok(ApiRequest { id, query: parse_query(&parts.uri)?, body, idempotency_key })
}

pub struct Endpoints {
    router: Router<Arc<Dashboard>>,
    schemas: SchemaGenerator,
    paths: Value,
}

impl Endpoints {
    pub fn new() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), schemas: settings.into_generator(), paths: json!({}) }
    }

    /// `route` is as in `GET /api/tasks/{id}`. The handler may block.
    pub fn add_route<Q, B, R>(
        &mut self,
        route: &str,
        summary: &str,
        handler: fn(&Dashboard, ApiRequest<Q, B>) -> ApiResult<R>,
    ) where
        Q: DeserializeOwned + JsonSchema + Send + 'static,
        B: DeserializeOwned + JsonSchema + Send + 'static,
        R: Reply,
    {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        let filter = method.parse::<Method>().ok().and_then(|method| MethodFilter::try_from(method).ok());
        let serve = move |State(dashboard): State<Arc<Dashboard>>, request: Request| async move {
            let api_request = parse_request(request).await?;
            run_blocking(move || handler(&dashboard, api_request).map(IntoResponse::into_response)).await
        };
        let responses = R::describe_responses(&mut self.schemas);
        self.add_raw_route::<Q>(route, summary, responses, on(filter.expect("a method"), serve));
        if B::schema_id() != Empty::schema_id() {
            let mut body = describe_json_content::<B>("At most 512 KiB", &mut self.schemas);
            body["required"] = true.into();
            self.paths[path][method.to_lowercase()]["requestBody"] = body;
        }
    }

    /// For a handler that streams, and so reads its request itself.
    pub fn add_raw_route<Q: JsonSchema>(
        &mut self,
        route: &str,
        summary: &str,
        mut responses: Value,
        handler: MethodRouter<Arc<Dashboard>>,
    ) {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        self.router = std::mem::take(&mut self.router).route(path, handler);
        let documented_path = path.replace('*', "");
        let path_parameters = documented_path.split('/').filter_map(|part| part.strip_circumfix('{', '}'));
        let path_parameters = path_parameters
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let query = Q::json_schema(&mut self.schemas);
        let query_parameters = query.get("properties").and_then(Value::as_object).into_iter().flatten();
        let query_parameters =
            query_parameters.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        responses["4XX"] = describe_json_content::<ApiError>("Refused, for the reason given", &mut self.schemas);
        let mut operation = json!({"summary": summary, "parameters": Vec::from_iter(path_parameters.chain(query_parameters)), "responses": responses});
        if !api::needs_token(path) {
            operation["security"] = json!([]);
        }
        self.paths[&documented_path][method.to_lowercase()] = operation;
    }

    /// Adds the document itself, at `path`.
    pub fn into_router(mut self, path: &str) -> Router<Arc<Dashboard>> {
        let responses = json!({"200": describe_content("Done", "application/json", json!({"type": "object"}))});
        self.add_raw_route::<Empty>(&format!("GET {path}"), "This document", responses, MethodRouter::new());
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "execbro", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": self.schemas.take_definitions(true),
            },
        });
        let method_not_allowed =
            async || ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method");
        let document = document.to_string();
        let serve = move || std::future::ready(([(header::CONTENT_TYPE, "application/json")], document.clone()));
        self.router.route(path, get(serve)).method_not_allowed_fallback(method_not_allowed)
    }
}
