//! A scripted model with OpenAI's Chat Completions API, which local model servers have. It returns the tool call after
//! the last one in a request's history, so a resumed session continues.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Request, Response, Server};

#[derive(Default)]
struct State {
    /// The request for this call gets no response.
    blocked_index: Option<usize>,
    pending_requests: Vec<Request>,
    conversations: String,
}

pub struct ChatModel {
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

impl ChatModel {
    /// `calls` are tool names with their arguments. The request for the call `blocked_index` is held until `unblock`.
    pub fn start(calls: Vec<(String, Value)>, blocked_index: usize) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let state = Arc::new(Mutex::new(State { blocked_index: Some(blocked_index), ..State::default() }));
        let model = Self { server: server.clone(), state: state.clone() };
        std::thread::spawn(move || {
            server.incoming_requests().for_each(|request| handle_request(request, &calls, &mut state.lock().unwrap()));
        });
        model
    }

    pub fn get_base_url(&self) -> String {
        format!("http://{}/v1", self.server.server_addr())
    }

    pub fn has_pending_request(&self) -> bool {
        !self.state.lock().unwrap().pending_requests.is_empty()
    }

    /// Responds to later requests.
    pub fn unblock(&self) {
        self.state.lock().unwrap().blocked_index = None;
    }

    /// The messages of all requests, as JSON text.
    pub fn get_conversations(&self) -> String {
        self.state.lock().unwrap().conversations.clone()
    }
}

impl Drop for ChatModel {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn handle_request(mut request: Request, calls: &[(String, Value)], state: &mut State) {
    let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
    if request.url() != "/v1/chat/completions" {
        return drop(request.respond(Response::empty(404)));
    }
    let history = body["messages"].to_string();
    let format_call_id = |index: usize| format!("call_{index}_scripted");
    let next_index =
        (0..calls.len()).rfind(|index| history.contains(&format_call_id(*index))).map_or(0, |last| last + 1);
    state.conversations.push_str(&history);
    // A request without tools is for the session's title.
    let call = calls.get(next_index).filter(|_| body["tools"].is_array());
    if call.is_some() && state.blocked_index == Some(next_index) {
        return state.pending_requests.push(request);
    }
    let delta =
        call.map_or(json!({"role": "assistant", "content": "The accent is magenta now."}), |(name, arguments)| {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let tool_call =
                json!({"index": 0, "id": format_call_id(next_index), "type": "function", "function": function});
            json!({"role": "assistant", "tool_calls": [tool_call]})
        });
    let finish_reason = if call.is_some() { "tool_calls" } else { "stop" };
    let chunks = [
        json!({"choices": [{"index": 0, "delta": delta}]}),
        json!({
            "choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050},
        }),
    ];
    let stream = chunks.map(|chunk| format!("data: {chunk}\n\n")).concat() + "data: [DONE]\n\n";
    let content_type = Header::from_bytes("content-type", "text/event-stream").unwrap();
    // Tests kill the client in mid-request.
    let _ = request.respond(Response::from_data(stream).with_header(content_type));
}
