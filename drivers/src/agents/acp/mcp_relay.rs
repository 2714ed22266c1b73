//! Runs `execbro mcp` for an agent, outside its sandbox, and records the calls. Agents' own reports of them vary in
//! the tool's name, and may lack the screenshots.
//!
//! The connections are named pipes, because a sandbox denies Unix sockets.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use agent_client_protocol::v1::schema::{McpServer, McpServerStdio};
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags};
use serde_json::Value;

use super::recorder::SharedRecorder;
use crate::agents::MCP_SERVER;
use crate::agents::events::{get_text, read_line};

const RELAY_SCRIPT: &str = include_str!("mcp-relay.sh");

/// Accepts connections in `directory`, which the agent must be able to write, until this process exits. `executable`
/// is execbro's. Returns the server to give to the agent.
pub(super) fn start_relay(directory: &Path, executable: PathBuf, recorder: SharedRecorder) -> Result<McpServer> {
    let script = directory.join("relay.sh");
    let listener_path = directory.join("connections");
    fs_err::create_dir_all(directory)?;
    fs_err::write(&script, RELAY_SCRIPT)?;
    ensure!(
        Command::new("mkfifo").arg(&listener_path).status()?.success(),
        "cannot create {}",
        listener_path.display()
    );
    // Also open for writing, so that a read never reaches the end of the file.
    let listener = File::options().read(true).write(true).open(&listener_path)?;
    let relay = Arc::new(Relay { directory: File::open(directory)?, executable, recorder });
    std::thread::spawn(move || {
        let lines = BufReader::new(listener).lines().map_while(Result::ok);
        for connection_id in lines.filter_map(|line| line.parse().ok()) {
            let relay = relay.clone();
            std::thread::spawn(move || {
                if let Err(error) = relay.serve_connection(connection_id) {
                    eprintln!("warning: a connection to execbro's MCP server failed: {error:#}");
                }
            });
        }
    });
    Ok(McpServer::Stdio(McpServerStdio::new(MCP_SERVER, "/bin/sh").args(vec![script.display().to_string()])))
}

struct Relay {
    directory: File,
    executable: PathBuf,
    recorder: SharedRecorder,
}

impl Relay {
    /// Opens and unlinks a pipe. The agent created it, so it may be a link to a file outside the sandbox.
    fn open_pipe(&self, name: &str, access: OFlags) -> Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let pipe = File::from(rustix::fs::openat(&self.directory, name, flags, Mode::empty())?);
        ensure!(pipe.metadata()?.file_type().is_fifo(), "{name} is not a named pipe");
        rustix::fs::unlinkat(&self.directory, name, AtFlags::empty())?;
        Ok(pipe)
    }

    fn serve_connection(&self, connection_id: u32) -> Result<()> {
        let requests = self.open_pipe(&format!("{connection_id}.requests"), OFlags::RDONLY)?;
        let responses = self.open_pipe(&format!("{connection_id}.responses"), OFlags::WRONLY)?;
        let mut server =
            Command::new(&self.executable).arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let server_input = server.stdin.take().context("no stdin")?;
        let server_output = server.stdout.take().context("no stdout")?;
        self.recorder.update(|recorder| recorder.has_mcp_connection = true);
        let id_prefix = uuid::Uuid::new_v4();
        let format_call_id = |message: &Value| format!("{id_prefix}-{}", message["id"]);
        let pending_ids = Mutex::new(HashSet::new());
        let record_request = |message: &Value| {
            if message["method"] == "tools/call" {
                let id = format_call_id(message);
                let tool = format!("mcp__{MCP_SERVER}__{}", get_text(&message["params"]["name"]));
                pending_ids.lock().insert(id.clone());
                self.recorder.update(|recorder| recorder.record_call(id, tool, message["params"]["arguments"].clone()));
            }
        };
        let record_response = |message: &Value| {
            let id = format_call_id(message);
            if message["method"].is_null() && pending_ids.lock().remove(&id) {
                let content = message["result"].get("content").unwrap_or(&message["error"]["message"]).clone();
                let is_error = message["result"]["isError"] == true || !message["error"].is_null();
                self.recorder.update(|recorder| recorder.record_call_result(id, content, is_error));
            }
        };
        // Either side may close its pipe at any time, which is the normal end of a connection.
        std::thread::scope(|scope| {
            scope.spawn(|| forward_messages(requests, server_input, record_request));
            let _ = forward_messages(server_output, responses, record_response);
        });
        server.wait()?;
        Ok(())
    }
}

/// Copies the lines of `input` to `output`, each after it has been passed to `on_message`.
fn forward_messages(input: impl Read, mut output: impl Write, on_message: impl Fn(&Value)) -> std::io::Result<()> {
    let mut reader = BufReader::new(input);
    let mut line = Vec::new();
    while read_line(&mut reader, &mut line)?.0 > 0 {
        on_message(&serde_json::from_slice(&line).unwrap_or_default());
        output.write_all(&line)?;
    }
    Ok(())
}
