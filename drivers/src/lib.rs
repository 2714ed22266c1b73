//! Drivers for external systems: processes, git, packages, Metro, browsers and agent CLIs. This crate does not depend
//! on resources.

pub mod access;
pub mod agents;
pub mod api;
pub mod command_log;
pub mod diagnostic;
pub mod environment;
pub mod failure_excerpt;
pub mod forge;
pub mod git;
pub mod host;
pub mod http;
pub mod lines;
pub mod metro;
pub mod native;
pub mod outage;
pub mod packages;
pub mod ports;
pub mod projects;
pub mod runs;
pub mod secrets;
pub mod shell;
mod ssh;
pub mod stamps;
mod timeout;
pub mod tracker;
pub mod trash;
pub mod tree;
pub mod web;

use sha2::{Digest, Sha256};

/// Returns a short hash of `parts` that is safe in paths and variable names.
pub fn compute_fingerprint<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..12])
}
