//! Reads of a user's repository that a reconcile needs, such as the tip of a branch. They take microseconds, unless a
//! file system hangs. Each runs on a thread of its own, so that a hang cannot stop the controller.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;

const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct RepositoryReader {
    timeout: Duration,
    /// The repositories with a read that has timed out and not returned yet.
    blocked_paths: Arc<Mutex<HashSet<PathBuf>>>,
}

impl Default for RepositoryReader {
    fn default() -> Self {
        Self { timeout: READ_TIMEOUT, blocked_paths: Arc::default() }
    }
}

impl RepositoryReader {
    /// Calls `operation`, which must start no process, with `path`. Fails if it times out, and then at once for every
    /// read of `path` until it has returned.
    pub(crate) fn read<T: Send + 'static>(
        &self,
        path: &Path,
        operation: impl FnOnce(&Path) -> T + Send + 'static,
    ) -> Result<T> {
        let timeout_error = || anyhow!("reading {} takes more than {} s", path.display(), self.timeout.as_secs());
        ensure!(!self.blocked_paths.lock().contains(path), timeout_error());
        let (sender, receiver) = mpsc::channel();
        let blocked_paths = self.blocked_paths.clone();
        let owned_path = path.to_owned();
        std::thread::Builder::new().name("repository-reader".into()).spawn(move || {
            let _ = sender.send(operation(&owned_path));
            blocked_paths.lock().remove(&owned_path);
        })?;
        receiver.recv_timeout(self.timeout).or_else(|_| {
            // Under the lock, so that the thread's removal comes after this insertion.
            let mut blocked_paths = self.blocked_paths.lock();
            receiver.try_recv().map_err(|error| match error {
                mpsc::TryRecvError::Disconnected => anyhow!("reading {} panicked", path.display()),
                mpsc::TryRecvError::Empty => {
                    blocked_paths.insert(path.to_owned());
                    timeout_error()
                }
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_read_fails_only_the_reads_of_its_repository_until_it_returns() {
        let mut reader = RepositoryReader { timeout: Duration::from_millis(10), ..RepositoryReader::default() };
        let (sender, receiver) = mpsc::channel::<()>();
        let path = Path::new("/hung");
        assert!(reader.read(path, move |_| receiver.recv()).is_err());
        reader.timeout = Duration::from_mins(1);
        assert!(reader.read(path, |_| ()).is_err());
        assert_eq!(reader.read(Path::new("/other"), |_| 1).unwrap(), 1);
        drop(sender);
        while reader.read(path, |_| ()).is_err() {
            std::thread::yield_now();
        }
    }
}
