//! What one job's requests leave for the next job: responses with their ETags, and the ends of rate limits.

use std::path::PathBuf;
use std::time::Duration;

use execbro_disk::{Durability, Home, read_json, write_json};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{compute_fingerprint, tree};

/// An entry that is still in use costs one full response after this time.
const MAX_ENTRY_AGE: Duration = Duration::from_hours(7 * 24);

#[derive(Serialize, Deserialize)]
pub(super) struct CachedResponse {
    pub etag: String,
    /// The query string of the next page.
    pub next_query: Option<String>,
    pub body: Value,
}

/// A lost or corrupt entry only costs a request, so no operation fails.
#[derive(Debug, Clone)]
pub struct ResponseCache(PathBuf);

impl ResponseCache {
    pub fn new(home: &Home) -> Self {
        Self(Self::get_directory(home))
    }

    /// It has comments from anyone, so confined agents cannot read it.
    pub fn get_directory(home: &Home) -> PathBuf {
        home.cache().join("responses")
    }

    pub fn remove_expired_entries(&self) {
        let is_expired = |path: &PathBuf| tree::get_age(path).is_some_and(|age| age > MAX_ENTRY_AGE);
        tree::list_children(&self.0).into_iter().filter(is_expired).for_each(|path| drop(tree::remove(&path)));
    }

    fn read_entry<T: DeserializeOwned>(&self, key: [&str; 2]) -> Option<T> {
        read_json(&self.0.join(compute_fingerprint(key))).ok().flatten()
    }

    fn write_entry(&self, key: [&str; 2], value: &impl Serialize) {
        let _ = write_json(&self.0.join(compute_fingerprint(key)), value, Durability::Unsynced);
    }

    pub(super) fn read_response(&self, url: &str) -> Option<CachedResponse> {
        self.read_entry(["response", url])
    }

    pub(super) fn write_response(&self, url: &str, response: &CachedResponse) {
        self.write_entry(["response", url], response);
    }

    pub(super) fn read_reset_time(&self, limit_key: &str) -> Option<Timestamp> {
        self.read_entry(["reset", limit_key])
    }

    pub(super) fn write_reset_time(&self, limit_key: &str, reset_at: Timestamp) {
        self.write_entry(["reset", limit_key], &reset_at);
    }
}
