//! Reading an env file that is a named pipe, as secret managers provide.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

/// A secret manager may ask the user for approval before it writes.
const READ_TIMEOUT: Duration = Duration::from_secs(15);

/// The result of each pipe's only read in this process.
static RESULTS: Mutex<BTreeMap<PathBuf, Result<Vec<u8>, String>>> = Mutex::new(BTreeMap::new());

/// Returns what the writer of the pipe at `path` sends. Only a process that serves one Task may call this.
pub(super) fn read_once(path: &Path) -> Result<Vec<u8>> {
    let mut results = RESULTS.lock();
    let result = results.entry(path.to_owned()).or_insert_with(|| read_with_timeout(path, READ_TIMEOUT));
    result.clone().map_err(|cause| anyhow!("{}: {cause}", path.display()))
}

/// Reads on a thread, which is abandoned after `timeout`.
fn read_with_timeout(path: &Path, timeout: Duration) -> Result<Vec<u8>, String> {
    let (sender, receiver) = mpsc::channel();
    let path = path.to_owned();
    std::thread::spawn(move || {
        // Concurrent readers would each get a part of the content. Opening the pipe to lock it would start the writer.
        let directory = path.parent().and_then(|parent| File::open(parent).ok());
        let _ = directory.as_ref().map(File::lock);
        // A writer that is closing its end for the previous reader gives this one an empty read.
        let read_content = || std::fs::read(&path).map_err(|error| error.to_string());
        sender.send(read_content().and_then(|bytes| if bytes.is_empty() { read_content() } else { Ok(bytes) }))
    });
    receiver.recv_timeout(timeout).unwrap_or_else(|_| {
        Err(format!(
            "nothing was written to this named pipe within {timeout:?}; start or unlock the program that serves it"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_without_a_writer_times_out() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("env");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let error = read_with_timeout(&path, Duration::from_millis(20)).unwrap_err();
        assert!(error.contains("named pipe within 20ms"), "{error}");
    }
}
