//! Polling a few directory entries, where the system has no shallow watch.
//!
//! FSEvents is always recursive, so a watch on the state directory would receive every write of every install and build.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

use crate::Watch;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(PartialEq)]
enum EntryState {
    Missing,
    /// Changes inside it are the job of its own watch.
    Directory {
        inode: u64,
    },
    File {
        inode: u64,
        length: u64,
        modified_at: Option<SystemTime>,
    },
}

fn read_entry_state(path: &Path) -> EntryState {
    match path.metadata() {
        Err(_) => EntryState::Missing,
        Ok(entry) if entry.is_dir() => EntryState::Directory { inode: entry.ino() },
        Ok(entry) => EntryState::File { inode: entry.ino(), length: entry.len(), modified_at: entry.modified().ok() },
    }
}

/// Calls `on_change` with each of `paths` that is created, written, replaced or removed, until the result is dropped.
pub(super) fn poll_entries(paths: &[PathBuf], on_change: impl Fn(&Path) + Send + 'static) -> Watch {
    let mut entries = Vec::from_iter(paths.iter().map(|path| (path.clone(), read_entry_state(path))));
    let (stop_sender, stop_receiver) = channel::<()>();
    std::thread::spawn(move || {
        while stop_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            for (path, previous_state) in &mut entries {
                let state = read_entry_state(path);
                if state != *previous_state {
                    *previous_state = state;
                    on_change(path);
                }
            }
        }
    });
    Box::new(stop_sender)
}
