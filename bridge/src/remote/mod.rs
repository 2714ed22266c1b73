//! A Task's bridge is a supervised run of its own. The agent's tools and the controller's jobs reach it from here.
//!
//! It listens on loopback, since a Unix socket's path may be too long. A call is one line of JSON each way, and carries
//! a token that only the state directory's owner can read.

pub mod call_log;
mod log_writer;
mod server;
pub mod write_log;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::{Home, read_json};
use execbro_drivers::metro::AppError;
use execbro_drivers::runs::{RunState, Runs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::server::serve_bridge;
use crate::launch::{Evidence, LaunchRequest};
use crate::tools::{NOT_PROVISIONED_MESSAGE, ToolResponse};

/// The last part of the name of a bridge's run.
pub const RUN_LABEL: &str = "bridge";
const ADDRESS_FILE: &str = "address.json";

#[derive(Serialize, Deserialize)]
pub struct Address {
    port: u16,
    token: String,
}

#[derive(Serialize, Deserialize)]
enum BridgeRequest {
    Tool(String, Value),
    Launch(LaunchRequest),
    AdoptEarlyProof(LaunchRequest),
}

#[derive(Serialize, Deserialize)]
enum BridgeError {
    App(String),
    #[serde(rename = "Ours")]
    Internal(String),
}

impl Address {
    /// Returns the address of the running bridge of the Task with `uid`.
    fn for_task(home: &Home, uid: &str) -> Result<Option<Self>> {
        let runs = Runs::new(home.runs(), Default::default());
        let live_run = runs
            .list_run_states(uid)?
            .into_iter()
            .find(|(name, state)| name.ends_with(RUN_LABEL) && *state == RunState::Alive);
        live_run.map_or(Ok(None), |(name, _)| read_json(&runs.get_run(uid, &name).file_path(ADDRESS_FILE)))
    }

    fn send_request<T: DeserializeOwned>(&self, request: &BridgeRequest) -> Result<T> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).context("cannot reach the Task's bridge")?;
        stream.write_all(format!("{}\n{}\n", self.token, serde_json::to_string(request)?).as_bytes())?;
        let mut response = String::new();
        BufReader::new(stream).read_line(&mut response)?;
        ensure!(response.ends_with('\n'), "the Task's bridge stopped before it answered");
        match serde_json::from_str(&response)? {
            Ok(response) => Ok(response),
            Err(BridgeError::App(app_error)) => bail!(AppError(app_error)),
            Err(BridgeError::Internal(cause)) => bail!(cause),
        }
    }
}

/// Whether the bridge of the Task with this uid accepts connections.
pub fn is_listening(home: &Home, uid: &str) -> Result<bool> {
    Ok(Address::for_task(home, uid)?.is_some_and(|address| TcpStream::connect(("127.0.0.1", address.port)).is_ok()))
}

/// Calls a tool on the bridge of the Task with this uid.
pub fn call_tool(home: &Home, uid: &str, tool: &str, arguments: Value) -> Result<ToolResponse> {
    Address::for_task(home, uid)?
        .context(NOT_PROVISIONED_MESSAGE)?
        .send_request(&BridgeRequest::Tool(tool.to_owned(), arguments))
}

/// Returns the result of the proof `launch`, if the Task's bridge has run it early.
pub fn adopt_early_proof(home: &Home, uid: &str, launch: LaunchRequest) -> Result<Option<Evidence>> {
    // After any error, the proof runs as if there were no early one.
    let send_request = |address: Address| address.send_request(&BridgeRequest::AdoptEarlyProof(launch)).ok();
    Ok(Address::for_task(home, uid)?.and_then(send_request).flatten())
}

/// Makes the Task's bridge launch the app. A failure that the app caused is an [`AppError`].
pub fn launch_app(home: &Home, uid: &str, launch: LaunchRequest) -> Result<Evidence> {
    let started_at = Instant::now();
    loop {
        if let Some(address) = Address::for_task(home, uid)? {
            return address.send_request(&BridgeRequest::Launch(launch));
        }
        ensure!(started_at.elapsed() < Duration::from_mins(1), "the Task's bridge did not start");
        std::thread::sleep(Duration::from_millis(20));
    }
}
