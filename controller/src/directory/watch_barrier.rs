//! Lets a command query the controller's watch instead of reading every file. The command creates an empty file in a
//! watched directory. Events arrive in order, so the watch has received every earlier change when it sees that file; it
//! applies them and writes its response into the file.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use execbro_disk::{Home, Lock};
use execbro_resources::Key;
use serde::{Deserialize, Serialize};

use crate::FileDiagnostic;

const BARRIER_FILE_PREFIX: &str = ".question-";
/// Bounds the wait for a stopped or overloaded controller.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) struct BarrierResponse {
    #[serde(rename = "problems")]
    pub diagnostics: Vec<FileDiagnostic>,
    /// Keys whose files are still being written.
    #[serde(rename = "behind")]
    pub pending_keys: Vec<Key>,
    /// Keys that several files define.
    #[serde(rename = "contested")]
    pub duplicate_keys: Vec<Key>,
}

/// Held by the watch.
pub(super) fn watch_lock_path(home: &Home) -> PathBuf {
    home.lock("watch")
}

pub(super) fn is_barrier_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(BARRIER_FILE_PREFIX.as_bytes()))
}

/// After a response, the records are up to date with the files. The caller must hold no lock.
pub(super) fn wait_for_barrier(home: &Home) -> Option<BarrierResponse> {
    let is_watched = || Lock::is_held(&watch_lock_path(home)).unwrap_or(false);
    let file = is_watched()
        .then(|| tempfile::Builder::new().prefix(BARRIER_FILE_PREFIX).tempfile_in(home.generated()).ok())??;
    let started_at = Instant::now();
    while started_at.elapsed() < BARRIER_TIMEOUT && is_watched() {
        if let Ok(response) = serde_json::from_slice(&std::fs::read(file.path()).ok()?) {
            return Some(response);
        }
        std::thread::sleep((started_at.elapsed() / 4).clamp(Duration::from_micros(100), Duration::from_millis(10)));
    }
    None
}

pub(super) fn is_pending(barrier_path: &Path) -> bool {
    barrier_path.metadata().is_ok_and(|file| file.len() == 0)
}

pub(super) fn write_response(barrier_path: &Path, response: &BarrierResponse) {
    // Never creates the file, because the requester may have exited.
    if let (Ok(mut file), Ok(bytes)) =
        (std::fs::File::options().write(true).open(barrier_path), serde_json::to_vec(response))
    {
        let _ = std::io::Write::write_all(&mut file, &bytes);
    }
}

/// Removes barrier files left by killed commands.
pub(super) fn remove_stale_barriers(home: &Home) {
    let entries = std::fs::read_dir(home.generated()).into_iter().flatten().flatten();
    let is_stale = |path: &PathBuf| {
        path.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok()) > Some(BARRIER_TIMEOUT)
    };
    for barrier_path in entries.map(|entry| entry.path()).filter(|path| is_barrier_file(path) && is_stale(path)) {
        let _ = std::fs::remove_file(barrier_path);
    }
}
