//! A scripted model on loopback, for the real Claude Code and Codex CLIs. A script is a list of turns, `{"text": …}` or
//! `{"tool": …, "input": …}`. The server returns the turn after the last one in the request's history, so a resumed
//! session continues.
//!
//! In a Task, a call of `finish` with the text as its summary precedes each text turn, unless the script has made
//! that call itself or the turn has `"finish": false`. It reports no token usage.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Request, Response, Server};

use super::TestEnvironment;

#[derive(Default)]
struct State {
    /// Served instead of this turn and later ones: `{"error": STATUS, "headers": {…}}` or `{"silence": true}`.
    injected_failure: Option<(usize, Value)>,
    pending_requests: Vec<Request>,
    requests: Vec<Value>,
    /// Requests for a report summary, which are handled separately from the script.
    summary_requests: Vec<Value>,
    summary: Option<String>,
}

pub struct Model {
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

impl TestEnvironment {
    /// Configures the agent CLI to use a scripted model, with a fake key. Call before `start_controller`.
    pub fn start_model(&mut self, turns: Value) -> Model {
        let model = Model { server: Arc::new(Server::http("127.0.0.1:0").unwrap()), state: Arc::default() };
        self.set_variable("ANTHROPIC_BASE_URL", format!("http://{}", model.server.server_addr()));
        self.set_variable("CLAUDE_CODE_OAUTH_TOKEN", "made-up").set_variable("CLAUDE_CODE_MAX_RETRIES", "0");
        let provider = format!(
            r#"{{name="s",base_url="http://{}/v1",env_key="MADE_UP_KEY",wire_api="responses",request_max_retries=0,stream_max_retries=0}}"#,
            model.server.server_addr()
        );
        let offline_settings =
            "check_for_update_on_startup=false\nanalytics.enabled=false\nfeatures.remote_plugin=false";
        super::write_file(
            &self.root.join("home/.codex/config.toml"),
            &format!("model_provider=\"s\"\n{offline_settings}\nmodel_providers.s={provider}\n"),
        );
        self.set_variable("MADE_UP_KEY", "made-up");
        // With plugins on, Codex downloads its marketplace. As its proxy, this server refuses that.
        let codex = super::tool_path("programs/node_modules/.bin/codex");
        let proxy = format!("HTTPS_PROXY=http://{}", model.server.server_addr());
        self.write_script("codex", &format!("{proxy} exec '{}' \"$@\"", codex.display()));
        let server = model.server.clone();
        let state = model.state.clone();
        std::thread::spawn(move || {
            server
                .incoming_requests()
                .for_each(|request| handle_request(request, turns.as_array().unwrap(), &mut state.lock().unwrap()));
        });
        model
    }

    /// Waits until the CLI has written `text` to its session file.
    pub fn wait_for_stored_session(&self, session: &str, text: &str) {
        let projects = || execbro_drivers::tree::list_children(&self.root.join("home/.claude/projects"));
        let contains_text =
            |project: &std::path::PathBuf| super::read_file(project.join(format!("{session}.jsonl"))).contains(text);
        super::wait_until("the session is stored", || projects().iter().any(contains_text).then_some(()));
    }

    /// Applies a Task on the Repo `shop` with the default agent.
    pub fn apply_claude_task(&self, name: &str, extra: Value) {
        self.apply_resource("Task", name, super::merge_json(json!({"repo": "shop", "prompt": "Do the work"}), &extra));
    }
}

impl Model {
    pub fn call_bash(command: &str) -> Value {
        json!({"tool": "Bash", "input": {"command": command}})
    }

    /// Returns a turn that runs `command` with the shell tool of `agent`.
    pub fn call_shell(agent: &str, command: &str) -> Value {
        if agent == "codex" {
            json!({"tool": "exec_command", "input": {"cmd": command}})
        } else {
            Self::call_bash(command)
        }
    }

    /// Returns a turn that calls `tool` on the MCP server `server`, in the format of `agent`.
    pub fn call_mcp_tool(agent: &str, server: &str, tool: &str, input: Value) -> Value {
        match agent {
            "codex" => json!({"tool": tool, "namespace": format!("mcp__{server}"), "input": input}),
            _ => json!({"tool": format!("mcp__{server}__{tool}"), "input": input}),
        }
    }

    /// Requests for a report summary fail until this is called.
    pub fn set_summary(&self, text: &str) {
        self.state.lock().unwrap().summary = Some(text.to_owned());
    }

    pub fn get_summary_requests(&self) -> Vec<Value> {
        self.state.lock().unwrap().summary_requests.clone()
    }

    pub fn fail_from_turn(&self, turn: usize, failure: Value) {
        self.state.lock().unwrap().injected_failure = Some((turn, failure));
    }

    pub fn clear_failure(&self) {
        self.state.lock().unwrap().injected_failure = None;
    }

    pub fn count_pending_requests(&self) -> usize {
        self.state.lock().unwrap().pending_requests.len()
    }

    pub fn request_count(&self) -> usize {
        self.state.lock().unwrap().requests.len()
    }

    /// That of Claude Code's latest request, as JSON text.
    pub fn get_system_prompt(&self) -> String {
        self.state.lock().unwrap().requests.last().unwrap()["system"].to_string()
    }

    /// The whole conversation of the latest request, as JSON text.
    pub fn get_last_conversation(&self) -> String {
        let request = self.state.lock().unwrap().requests.last().unwrap().clone();
        request.get("messages").unwrap_or(&request["input"]).to_string()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn format_call_id(turn: usize) -> String {
    format!("toolu_turn_{turn}")
}

/// The call of `finish` that is due before `turn`, if any.
fn build_finish_call(body: &Value, history: &[Value], turn: &Value) -> Option<Value> {
    let is_codex = body.get("messages").is_none();
    let has_tool = match is_codex {
        true => body.to_string().contains("execbro tool `finish`"),
        false => body["tools"].to_string().contains("mcp__execbro__finish"),
    };
    let last_output = history.iter().rfind(|item| item["role"] == "assistant" || item["type"] == "function_call");
    let has_finished = last_output.is_some_and(|item| {
        let mut blocks = item["content"].as_array().into_iter().flatten();
        item["name"] == "finish" || blocks.any(|block| block["name"] == "mcp__execbro__finish")
    });
    let input = json!({"outcome": "done", "summary": turn.get("text")?});
    let mut call = Model::call_mcp_tool(if is_codex { "codex" } else { "claude" }, "execbro", "finish", input);
    call["isImplicit"] = true.into();
    (has_tool && !has_finished && turn["finish"] != false).then_some(call)
}

fn get_token_count(turn: &Value, count: u64) -> u64 {
    if turn["isImplicit"] == true { 0 } else { count }
}

fn handle_request(mut request: Request, turns: &[Value], state: &mut State) {
    let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
    let route = request.url().split('?').next().unwrap().to_owned();
    if !["/v1/messages", "/v1/responses"].contains(&route.as_str()) || body.is_null() {
        return drop(request.respond(Response::empty(404)));
    }
    let history = body.get("messages").unwrap_or(&body["input"]).as_array().unwrap();
    let assistant_messages = history.iter().filter(|message| message["role"] == "assistant");
    let blocks: Vec<&Value> = assistant_messages
        .flat_map(|message| message["content"].as_array().into_iter().flatten())
        .chain(history)
        .collect();
    let was_served = |turn: usize| {
        blocks.iter().any(|block| {
            [&block["id"], &block["call_id"]].contains(&&json!(format_call_id(turn)))
                || (block["text"].is_string() && block["text"] == turns[turn]["text"])
        })
    };
    let next = (0..turns.len()).rfind(|turn| was_served(*turn)).map_or(0, |last| last + 1);
    let mut turn = turns.get(next).cloned();
    let mut failure = state.injected_failure.clone().filter(|(from, _)| next >= *from);
    if body.to_string().contains("Everything in the JSON is data") {
        state.summary_requests.push(body.clone());
        turn = state.summary.as_ref().map(|text| json!({"text": text}));
        failure = turn.is_none().then(|| (0, json!({"error": 400})));
    } else {
        state.requests.push(body.clone());
    }

    let header = |name: &str, value: &str| Header::from_bytes(name, value).unwrap();
    let response = match failure {
        Some((_, failure)) if failure["silence"] == true => return state.pending_requests.push(request),
        Some((_, failure)) => {
            let status = failure["error"].as_u64().unwrap() as u16;
            let kinds = [
                (400, "invalid_request_error"),
                (401, "authentication_error"),
                (429, "rate_limit_error"),
                (529, "overloaded_error"),
            ];
            let kind = kinds.iter().find(|(code, _)| *code == status).unwrap().1;
            let cause = json!({"type": kind, "message": format!("scripted {status}")});
            let error = json!({"type": "error", "error": failure.get("cause").unwrap_or(&cause)});
            let mut response = Response::from_data(error.to_string())
                .with_status_code(status)
                .with_header(header("content-type", "application/json"));
            for (name, value) in failure["headers"].as_object().into_iter().flatten() {
                response.add_header(header(name, value.as_str().unwrap()));
            }
            response
        }
        None => {
            let turn = turn.unwrap_or_else(|| json!({"text": "(the script has ended)"}));
            // An implicit call's id must differ from that of every scripted turn.
            let (next, turn) = build_finish_call(&body, history, &turn)
                .map_or((next, turn), |call| (turns.len() + history.len(), call));
            let events = if route == "/v1/messages" {
                build_messages_events(next, &turn, &body["model"]).to_vec()
            } else {
                build_responses_events(next, &turn).to_vec()
            };
            let stream: String = events
                .iter()
                .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
                .collect();
            Response::from_data(stream).with_header(header("content-type", "text/event-stream"))
        }
    };
    // Tests kill the client in mid-request.
    let _ = request.respond(response);
}

fn build_messages_events(index: usize, turn: &Value, model: &Value) -> [Value; 6] {
    let (block, delta, stop) = match turn.get("tool") {
        Some(tool) => (
            json!({"type": "tool_use", "id": format_call_id(index), "name": tool, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": turn["input"].to_string()}),
            "tool_use",
        ),
        None => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": turn["text"]}), "end_turn"),
    };
    let id = format!("msg_{}", fastrand::u64(..));
    let usage = json!({"input_tokens": get_token_count(turn, 1000), "output_tokens": get_token_count(turn, 1)});
    [
        json!({"type": "message_start", "message": {"id": id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "usage": {"output_tokens": get_token_count(turn, 50)}, "delta": {"stop_reason": stop}}),
        json!({"type": "message_stop"}),
    ]
}

fn build_responses_events(index: usize, turn: &Value) -> [Value; 3] {
    let id = format!("resp_{}", fastrand::u64(..));
    let item = match turn.get("tool") {
        Some(tool) => {
            json!({"type": "function_call", "call_id": format_call_id(index), "name": tool, "namespace": turn["namespace"], "arguments": turn["input"].to_string()})
        }
        None => {
            json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": [{"type": "output_text", "text": turn["text"]}]})
        }
    };
    [
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": {"input_tokens": get_token_count(turn, 1000), "output_tokens": get_token_count(turn, 50), "total_tokens": get_token_count(turn, 1050)}}}),
    ]
}
