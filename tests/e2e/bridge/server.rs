//! The server that the test apps sign in to.

use std::sync::Arc;

use serde_json::json;
use tiny_http::{Header, Method, Request, Response, Server};

pub const PASSWORD: &str = "planted-in-field-4";
const TOKEN: &str = "planted-in-body-5";

pub struct Api(Arc<Server>);

impl Api {
    pub fn start() -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let server_handle = server.clone();
        std::thread::spawn(move || server_handle.incoming_requests().for_each(handle_request));
        Self(server)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.0.server_addr())
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

fn handle_request(mut request: Request) {
    let body = std::io::read_to_string(request.as_reader()).unwrap_or_default();
    let has_header = |name: &'static str, value: &str| {
        request.headers().iter().any(|header| header.field.equiv(name) && header.value == value)
    };
    let is_authenticated = has_header("authorization", &format!("Bearer {TOKEN}")) || has_header("x-key", TOKEN);
    let (status, reply) = match request.url().split('?').next().unwrap() {
        _ if *request.method() == Method::Options => (200, json!({})),
        "/login" if body.contains(PASSWORD) => (200, json!({"accessToken": TOKEN, "note": format!("keep {TOKEN}")})),
        "/me" if is_authenticated => (200, json!({"name": "Ann", "plan": {"tier": "gold"}})),
        _ => (401, json!({"error": "who?"})),
    };
    let headers = [
        ("content-type", "application/json"),
        ("set-cookie", "sid=planted-in-cookie-6; Path=/"),
        ("access-control-allow-origin", "*"),
        ("access-control-allow-headers", "authorization, content-type, x-shop-api-key"),
    ];
    let mut response = Response::from_data(reply.to_string()).with_status_code(status);
    headers.into_iter().for_each(|(name, value)| response.add_header(Header::from_bytes(name, value).unwrap()));
    let _ = request.respond(response);
}
