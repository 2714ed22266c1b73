use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Survives a power failure.
    Synced,
    /// Survives a killed process. After a power failure the file may be stale or empty.
    Unsynced,
}

/// Replaces a file so that readers see the old content or the new, never a mix.
/// An existing file keeps its permissions.
pub fn write_atomic(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    let directory = path.parent().context("a file needs a folder")?;
    let write = || {
        std::fs::create_dir_all(directory)?;
        let mut file = tempfile::Builder::new().prefix(".tmp").tempfile_in(directory)?;
        file.as_file_mut().write_all(bytes)?;
        if let Ok(existing) = path.metadata() {
            file.as_file().set_permissions(existing.permissions())?;
        }
        if durability == Durability::Synced {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if durability == Durability::Synced {
            File::open(directory)?.sync_all()?;
        }
        io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize, durability: Durability) -> Result<()> {
    let mut bytes = serde_json::to_vec_pretty(value)?;
    bytes.push(b'\n');
    write_atomic(path, &bytes, durability)
}

/// Reads a JSON file; `None` when there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = ignore_missing(fs_err::read(path))? else { return Ok(None) };
    serde_json::from_slice(&bytes).map(Some).with_context(|| format!("cannot read {}", path.display()))
}

/// Maps `ErrorKind::NotFound` to `None`.
pub fn ignore_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
