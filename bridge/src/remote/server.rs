//! The listening side of a Task's bridge.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use execbro_disk::{Durability, write_json};
use execbro_drivers::metro::AppError;
use serde_json::json;

use super::log_writer::AppLogWriter;
use super::write_log::{Activity, WriteLog};
use super::{ADDRESS_FILE, Address, BridgeError, BridgeRequest};
use crate::bridge::{Bridge, TaskScope};

const LOG_WRITE_INTERVAL: Duration = Duration::from_secs(2);

/// Serves until the process is terminated. The address is written to `run_directory`.
pub fn serve_bridge(task: TaskScope, run_directory: &Path) -> Result<()> {
    let log_writer = AppLogWriter::open(&task.report_directory);
    let write_log = WriteLog::open(&task.report_directory);
    let bridge = Bridge::for_task(task);
    let listener = TcpListener::bind(("127.0.0.1", 0))?;
    let address = Address { port: listener.local_addr()?.port(), token: uuid::Uuid::new_v4().to_string() };
    write_json(&run_directory.join(ADDRESS_FILE), &address, Durability::Unsynced)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                std::thread::sleep(LOG_WRITE_INTERVAL);
                log_writer.write_logs(&bridge);
                write_log.update(&bridge);
            }
        });
        scope.spawn(|| bridge.gather_base_evidence());
        for stream in listener.incoming().flatten() {
            scope.spawn(|| handle_connection(&bridge, &log_writer, &write_log, &address.token, stream));
        }
    });
    Ok(())
}

fn handle_connection(
    bridge: &Bridge,
    log_writer: &AppLogWriter,
    write_log: &WriteLog,
    token: &str,
    mut stream: TcpStream,
) -> Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let mut provided_token = String::new();
    let mut request_line = String::new();
    stream.set_read_timeout(Some(Duration::from_mins(1)))?;
    reader.by_ref().take(100).read_line(&mut provided_token)?;
    ensure!(provided_token.trim_end() == token, "a stranger");
    reader.read_line(&mut request_line)?;
    stream.set_read_timeout(None)?;

    // A launch whose job was stopped must not go on to start the app.
    let is_cancelled = Arc::new(AtomicBool::new(false));
    let cancel_flag = is_cancelled.clone();
    std::thread::spawn(move || {
        let _ = reader.read(&mut [0]);
        cancel_flag.store(true, Ordering::Relaxed);
    });
    let response = bridge.run_exclusive(is_cancelled, || match serde_json::from_str(&request_line)? {
        BridgeRequest::Tool(name, arguments) => {
            Ok(json!(write_log.record(bridge, Activity::Agent, || bridge.execute_tool_call(&name, arguments))))
        }
        BridgeRequest::Launch(launch) => {
            let activity = if launch.is_proof { Activity::Proof } else { Activity::Agent };
            let evidence = write_log.record(bridge, activity, || bridge.launch_apps(launch, write_log));
            log_writer.write_logs(bridge);
            Ok(json!(evidence?))
        }
        BridgeRequest::AdoptEarlyProof(launch) => {
            let evidence = bridge.adopt_early_proof(&launch, write_log)?;
            log_writer.write_logs(bridge);
            Ok(json!(evidence))
        }
    });
    let response = response.map_err(|error| {
        let message = bridge.redactor.redact_and_truncate(&format!("{error:#}"), 6000);
        if error.is::<AppError>() { BridgeError::App(message) } else { BridgeError::Internal(message) }
    });
    stream.write_all(format!("{}\n", json!(response)).as_bytes())?;
    Ok(stream.shutdown(Shutdown::Both)?)
}
