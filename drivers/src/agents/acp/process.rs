//! An agent's process and its pipes.

use std::io::{BufReader, Read, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use agent_client_protocol::{Client, ConnectTo, Lines};
use anyhow::{Context, Result};
use futures::channel::mpsc::{Sender, UnboundedSender, channel, unbounded};
use futures::executor::{block_on, block_on_stream};
use futures::{SinkExt, StreamExt};
use serde::Deserialize;

use super::recorder::SharedRecorder;
use super::sandbox::{LogLine, LogParser};
use crate::agents::events::{read_line, truncate_first_line};

/// Some agents print a banner or a log on stdout, which is skipped up to this limit.
const MAX_INVALID_LINES: usize = 1000;
const MAX_QUEUED_MESSAGES: usize = 16;
/// How long an agent has to exit after its stdin is closed, and its output to end after it has exited.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a turn ends before the agent has responded to its prompt.
pub(super) enum Interruption {
    Exited,
    ProtocolViolation(String),
    BudgetSpent,
}

pub(super) struct AgentProcess {
    exit_status: mpsc::Receiver<std::io::Result<ExitStatus>>,
    /// Disconnects at the end of the agent's stderr.
    stderr_end: mpsc::Receiver<()>,
    stdin: UnboundedSender<String>,
}

impl AgentProcess {
    /// Starts `command`. Returns it with the transport of its messages. A denial of a host that ends with one of
    /// `telemetry_hosts` is not recorded.
    pub fn spawn(
        mut command: Command,
        telemetry_hosts: &'static [&'static str],
        recorder: SharedRecorder,
        interruptions: UnboundedSender<Interruption>,
    ) -> Result<(Self, impl ConnectTo<Client> + 'static)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let mut stdin = child.stdin.take().context("no stdin")?;
        let stdout = child.stdout.take().context("no stdout")?;
        let stderr = child.stderr.take().context("no stderr")?;

        let (outgoing_sender, outgoing_receiver) = unbounded::<String>();
        std::thread::spawn(move || {
            // After the agent has closed its stdin, its exit or its silence ends the turn.
            for line in block_on_stream(outgoing_receiver) {
                let _ = stdin.write_all(format!("{line}\n").as_bytes());
            }
        });
        let (incoming_sender, incoming_receiver) = channel(MAX_QUEUED_MESSAGES);
        let reader_interruptions = interruptions.clone();
        std::thread::spawn(move || read_messages(stdout, incoming_sender, &reader_interruptions));
        let (stderr_sender, stderr_end) = mpsc::channel();
        std::thread::spawn(move || {
            forward_stderr(stderr, telemetry_hosts, &recorder);
            drop(stderr_sender);
        });
        let (status_sender, exit_status) = mpsc::channel();
        std::thread::spawn(move || {
            let _ = status_sender.send(child.wait());
            // A descendant may hold its stdout open.
            std::thread::sleep(EXIT_TIMEOUT);
            let _ = interruptions.unbounded_send(Interruption::Exited);
        });
        let transport =
            Lines::new(outgoing_sender.clone().sink_map_err(std::io::Error::other), incoming_receiver.map(Ok));
        Ok((Self { exit_status, stderr_end, stdin: outgoing_sender }, transport))
    }

    /// Closes the agent's stdin, so that it saves its session and exits. Returns `None` if it keeps running, in which
    /// case the supervisor terminates it.
    pub fn shut_down(self) -> Option<ExitStatus> {
        self.stdin.close_channel();
        let status = self.exit_status.recv_timeout(EXIT_TIMEOUT).ok()?.ok()?;
        let _ = self.stderr_end.recv_timeout(Duration::from_secs(1));
        Some(status)
    }
}

/// Calls `on_line` for each line of `input`, with `None` for one that is too long.
fn for_each_line(input: impl Read, mut on_line: impl FnMut(Option<&str>)) {
    let mut reader = BufReader::new(input);
    let mut line = Vec::new();
    while read_line(&mut reader, &mut line).is_ok_and(|(length, _)| length > 0) {
        on_line((!line.is_empty()).then_some(String::from_utf8_lossy(&line).trim_end()));
    }
}

#[derive(Deserialize)]
enum JsonRpcVersion {
    #[serde(rename = "2.0")]
    Two,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "jsonrpc")]
    _version: JsonRpcVersion,
}

/// Sends the JSON-RPC messages in `stdout` to `messages`, and logs the other lines.
fn read_messages(stdout: impl Read, mut messages: Sender<String>, interruptions: &UnboundedSender<Interruption>) {
    let mut invalid_line_count = 0;
    for_each_line(stdout, |line| {
        if let Some(message) = line.filter(|line| serde_json::from_str::<Envelope>(line).is_ok()) {
            // After the turn, messages are discarded so that the agent does not block.
            let _ = block_on(messages.send(message.to_owned()));
        } else if line != Some("") && invalid_line_count < MAX_INVALID_LINES {
            invalid_line_count += 1;
            let excerpt =
                line.map_or_else(|| "(a line that is too long)".to_owned(), |line| truncate_first_line(line, 200));
            eprintln!("warning: the agent printed a line that is not JSON-RPC: {excerpt}");
            if invalid_line_count == MAX_INVALID_LINES {
                let message = format!("It printed {MAX_INVALID_LINES} lines that are not JSON-RPC, such as: {excerpt}");
                let _ = interruptions.unbounded_send(Interruption::ProtocolViolation(message));
            }
        }
    });
}

fn forward_stderr(stderr: impl Read, telemetry_hosts: &[&str], recorder: &SharedRecorder) {
    let mut parser = LogParser::default();
    for_each_line(stderr, |line| {
        let line = line.unwrap_or_default();
        match parser.classify_line(line) {
            LogLine::Agent => eprintln!("{line}"),
            LogLine::DeniedHost(host) if !telemetry_hosts.iter().any(|suffix| host.ends_with(suffix)) => {
                recorder.update(|recorder| recorder.record_denied_host(host));
            }
            LogLine::DeniedHost(_) | LogLine::Debug => {}
        }
    });
}
