//! A Chrome DevTools Protocol connection: calls from any thread, and the events that arrive meanwhile.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use execbro_drivers::ports::build_loopback_client;
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use crate::dialog::{Dialog, DialogKind, DialogResponse};

pub const CDP_CALL_TIMEOUT: Duration = Duration::from_secs(30);
pub const PAGE_CRASH_REASON: &str = "the page crashed";
const MAX_BUFFERED_EVENTS: usize = 20_000;
const HANDLE_DIALOG_METHOD: &str = "Page.handleJavaScriptDialog";
pub const RESET_HISTORY_METHOD: &str = "Page.resetNavigationHistory";
/// The browser process answers these by itself, also while a dialog blocks the page.
const BROWSER_METHODS: [&str; 2] = [HANDLE_DIALOG_METHOD, RESET_HISTORY_METHOD];

/// Lists the debugging targets of a browser or of Metro's inspector.
pub fn list_targets(port: u16, timeout: Duration) -> Result<Vec<Value>> {
    let response = build_loopback_client(timeout).get(format!("http://127.0.0.1:{port}/json/list")).call();
    Ok(response?.body_mut().read_json()?)
}

#[derive(Debug, thiserror::Error)]
#[error("the app does not answer; its JavaScript thread is busy or frozen")]
pub struct ResponseTimeoutError;

/// One socket shared by a reading and a writing WebSocket. The reader also writes, to respond to pings, so each write
/// is atomic.
struct Duplex {
    incoming: TcpStream,
    outgoing: Arc<Mutex<TcpStream>>,
}

impl Read for Duplex {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.incoming.read(buffer)
    }
}

impl Write for Duplex {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.outgoing.lock().write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct EventBuffer {
    last_id: u64,
    /// The responses of pending calls, by id.
    responses: HashMap<u64, Option<Value>>,
    events: Vec<Value>,
    close_reason: Option<String>,
    dialog: Option<Dialog>,
}

pub struct Connection {
    stream: TcpStream,
    writer: Mutex<WebSocket<Duplex>>,
    buffer: Arc<(Mutex<EventBuffer>, Condvar)>,
}

impl Connection {
    /// Always connects to loopback: only the path of `url` is used.
    pub fn open(port: u16, url: &str, origin: Option<&str>) -> Result<Self> {
        let url = url::Url::parse(url)?;
        let mut request =
            format!("ws://127.0.0.1:{port}{}", &url[url::Position::BeforePath..]).into_client_request()?;
        if let Some(origin) = origin {
            request.headers_mut().insert("origin", origin.parse()?);
        }
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(CDP_CALL_TIMEOUT))?;
        stream.set_write_timeout(Some(CDP_CALL_TIMEOUT))?;
        let outgoing = Arc::new(Mutex::new(stream.try_clone()?));
        let clone_duplex = || stream.try_clone().map(|incoming| Duplex { incoming, outgoing: outgoing.clone() });
        // A screenshot can exceed the default frame size limit.
        let config = Some(WebSocketConfig::default().max_frame_size(None));
        let (reader, _) = tungstenite::client::client_with_config(request, clone_duplex()?, config)
            .map_err(|error| anyhow!("{error}"))?;
        stream.set_read_timeout(None)?;
        let writer = Mutex::new(WebSocket::from_raw_socket(clone_duplex()?, Role::Client, config));
        let buffer = Arc::<(Mutex<EventBuffer>, Condvar)>::default();
        let reader_buffer = buffer.clone();
        std::thread::spawn(move || {
            let cause = receive_messages(reader, &reader_buffer);
            reader_buffer.0.lock().close_reason = Some(cause);
            reader_buffer.1.notify_all();
        });
        Ok(Self { stream, writer, buffer })
    }

    pub fn call(&self, method: &str, params: Value) -> Result<Value> {
        self.call_with_timeout(method, params, CDP_CALL_TIMEOUT)
    }

    /// Sends a call without waiting for its response.
    pub fn send(&self, method: &str, params: Value) {
        let _ = self.call_with_timeout(method, params, Duration::ZERO);
    }

    pub fn call_with_timeout(&self, method: &str, params: Value, timeout: Duration) -> Result<Value> {
        let deadline = Instant::now() + timeout;
        let (buffer, condvar) = &*self.buffer;
        let get_blocking_dialog =
            |buffer: &EventBuffer| buffer.dialog.clone().filter(|_| !BROWSER_METHODS.contains(&method));
        let id = {
            let mut buffer = buffer.lock();
            if let Some(dialog) = get_blocking_dialog(&buffer) {
                bail!(dialog);
            }
            buffer.last_id += 1;
            let id = buffer.last_id;
            buffer.responses.insert(id, None);
            id
        };
        let message = json!({"id": id, "method": method, "params": params}).to_string();
        if self.writer.lock().send(Message::text(message)).is_err() {
            self.close();
        }
        let mut buffer = buffer.lock();
        let is_pending = |buffer: &mut EventBuffer| {
            buffer.responses[&id].is_none() && buffer.close_reason.is_none() && get_blocking_dialog(buffer).is_none()
        };
        condvar.wait_while_until(&mut buffer, is_pending, deadline);
        match (buffer.responses.remove(&id).flatten(), &buffer.close_reason) {
            (Some(response), _) if response["error"].is_object() => bail!("{method}: {}", response["error"]["message"]),
            (Some(mut response), _) => Ok(response["result"].take()),
            (None, Some(cause)) => bail!("the connection to the app ended: {cause}"),
            (None, None) => Err(get_blocking_dialog(&buffer).map_or_else(|| ResponseTimeoutError.into(), Into::into)),
        }
    }

    /// The value of an expression that gives a string, a number, a boolean or nothing.
    pub fn evaluate(&self, expression: &str, timeout: Duration) -> Result<Value> {
        let mut response = self.call_with_timeout(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true}),
            timeout,
        )?;
        if let Some(details) = response.get("exceptionDetails") {
            bail!("{}", crate::console::format_exception(details));
        }
        Ok(response.get_mut("result").context("the app gave no result")?["value"].take())
    }

    pub fn get_dialog(&self) -> Option<Dialog> {
        self.buffer.0.lock().dialog.clone()
    }

    pub fn edit_dialog_text(&self, edit: impl FnOnce(&mut String)) {
        if let Some(dialog) = &mut self.buffer.0.lock().dialog {
            dialog.edit_text(edit);
        }
    }

    /// Does nothing if no dialog is open.
    pub fn close_dialog(&self, response: DialogResponse) -> Result<()> {
        self.get_dialog()
            .map_or(Ok(()), |dialog| self.call(HANDLE_DIALOG_METHOD, dialog.create_response(response)).map(drop))
    }

    pub fn take_events(&self) -> Vec<Value> {
        std::mem::take(&mut self.buffer.0.lock().events)
    }

    pub fn wait_for_events(&self, timeout: Duration) {
        let (buffer, condvar) = &*self.buffer;
        condvar.wait_while_for(
            &mut buffer.lock(),
            |buffer| buffer.events.is_empty() && buffer.close_reason.is_none(),
            timeout,
        );
    }

    pub fn close_reason(&self) -> Option<String> {
        self.buffer.0.lock().close_reason.clone()
    }

    pub fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

/// Fills `buffer` until the connection closes, and returns the reason.
fn receive_messages(mut socket: WebSocket<Duplex>, (buffer, condvar): &(Mutex<EventBuffer>, Condvar)) -> String {
    loop {
        let text = match socket.read() {
            Ok(Message::Text(text)) => text,
            Ok(Message::Close(frame)) => return frame.map_or("it was closed".into(), |frame| frame.reason.to_string()),
            Ok(_) => continue,
            Err(error) => return error.to_string(),
        };
        let Some(message) = parse_message(&text) else { continue };
        let mut buffer = buffer.lock();
        match message["id"].as_u64() {
            Some(id) => drop(buffer.responses.entry(id).and_modify(|response| *response = Some(message))),
            None if message["method"] == "Inspector.targetCrashed" => return PAGE_CRASH_REASON.into(),
            None if message["method"] == "Page.javascriptDialogClosed" => buffer.dialog = None,
            None if message["method"] == "Page.javascriptDialogOpening" => {
                buffer.dialog = Dialog::deserialize(&message["params"]).ok();
                // A mobile app has no `beforeunload` confirmation. No call waits for id 0.
                if let Some(dialog) = buffer.dialog.take_if(|dialog| dialog.kind == DialogKind::BeforeUnload) {
                    let params = dialog.create_response(DialogResponse::Accept);
                    let _ = socket.send(Message::text(
                        json!({"id": 0, "method": HANDLE_DIALOG_METHOD, "params": params}).to_string(),
                    ));
                }
            }
            None if buffer.events.len() < MAX_BUFFERED_EVENTS => buffer.events.push(message),
            None => {}
        }
        condvar.notify_all();
    }
}

/// A JavaScript string may hold half of a surrogate pair, which Rust's may not.
fn parse_message(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().or_else(|| {
        let surrogate_pattern = regex::Regex::new(r"(\\\\)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}").ok()?;
        serde_json::from_str(&surrogate_pattern.replace_all(text, "$1")).ok()
    })
}
