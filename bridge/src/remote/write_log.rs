//! The requests other than GET, HEAD and OPTIONS that a Task's app has sent, for the Task's report.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use execbro_disk::{Durability, read_json, write_json};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::bridge::Bridge;
use crate::redaction::Redactor;

const FILE_NAME: &str = "write-requests.json";
/// A longer path segment may be a token, unless it consists of lower-case words.
const MAX_OPAQUE_SEGMENT_LENGTH: usize = 11;

/// What was driving the app.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    #[default]
    Agent,
    Proof,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WriteRequest {
    pub activity: Activity,
    pub method: String,
    /// The origin and the path, with `*` for each segment that may be a secret.
    pub url: String,
    pub count: u64,
}

/// Returns the requests that are recorded in `report_directory`.
pub fn read_write_requests(report_directory: &Path) -> Vec<WriteRequest> {
    read_json(&report_directory.join(FILE_NAME)).ok().flatten().unwrap_or_default()
}

pub(crate) struct WriteLog {
    file: PathBuf,
    state: Mutex<State>,
}

struct State {
    activity: Activity,
    requests: Vec<WriteRequest>,
    saved_requests: Vec<WriteRequest>,
}

impl WriteLog {
    /// Continues the log of an earlier bridge of the same attempt.
    pub fn open(report_directory: &Path) -> Self {
        let requests = read_write_requests(report_directory);
        let state = State { activity: Activity::default(), saved_requests: requests.clone(), requests };
        Self { file: report_directory.join(FILE_NAME), state: Mutex::new(state) }
    }

    /// Attributes the requests from the start of `action` until the next call to `activity`.
    pub fn record<T>(&self, bridge: &Bridge, activity: Activity, action: impl FnOnce() -> T) -> T {
        self.update(bridge);
        self.state.lock().activity = activity;
        let result = action();
        self.update(bridge);
        result
    }

    pub fn list_requests(&self, activity: Activity) -> Vec<WriteRequest> {
        self.state.lock().requests.iter().filter(|request| request.activity == activity).cloned().collect()
    }

    /// Takes the apps' new requests. Earlier URLs are redacted again, since the vault may have learnt a secret in one.
    pub fn update(&self, bridge: &Bridge) {
        let mut state = self.state.lock();
        let activity = state.activity;
        let apps = bridge.apps();
        let sources = apps.iter().map(|app| (&app.device_state, activity));
        let proof_states = [&bridge.proof_session.base_device_state, &bridge.proof_session.early_device_state];
        for (device_state, activity) in sources.chain(proof_states.map(|device_state| (device_state, Activity::Proof)))
        {
            let counts = std::mem::take(&mut device_state.journal.lock().write_counts).into_iter();
            state.requests.extend(counts.map(|((method, url), count)| WriteRequest { activity, method, url, count }));
        }
        state.requests = merge_requests(&state.requests, &bridge.redactor);
        // On a full disk the next update tries again.
        if state.requests != state.saved_requests
            && write_json(&self.file, &state.requests, Durability::Unsynced).is_ok()
        {
            state.saved_requests = state.requests.clone();
        }
    }
}

/// Returns one entry for each activity, redacted URL and method, in that order.
fn merge_requests(requests: &[WriteRequest], redactor: &Redactor) -> Vec<WriteRequest> {
    let mut counts = BTreeMap::new();
    for request in requests {
        let key = (request.activity, redact_url(&request.url, redactor), request.method.clone());
        *counts.entry(key).or_default() += request.count;
    }
    counts.into_iter().map(|((activity, url, method), count)| WriteRequest { activity, method, url, count }).collect()
}

/// Returns the origin and the path of `url`. Idempotent.
fn redact_url(url: &str, redactor: &Redactor) -> String {
    let parsed_url = url::Url::parse(url).ok().filter(url::Url::has_host);
    let base_url = match parsed_url {
        Some(url) => format!("{}{}", url.origin().ascii_serialization(), url.path()),
        // An earlier call has redacted its origin.
        None if url.contains("[secret:") => url.to_owned(),
        None => return "*".to_owned(),
    };
    let is_plain = |segment: &str| {
        let is_word = |word: &str| word.len() <= 16 && word.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_short = segment.len() <= MAX_OPAQUE_SEGMENT_LENGTH
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        is_short || segment.split(['-', '_', '.']).all(is_word)
    };
    let redacted_url = redactor.redact(&base_url);
    let mut segments = Vec::from_iter(redacted_url.split('/'));
    let origin_segment_count = if redacted_url.contains("://") { 3 } else { 1 };
    segments
        .iter_mut()
        .skip(origin_segment_count)
        .filter(|segment| !is_plain(segment))
        .for_each(|segment| *segment = "*");
    segments.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_counted_by_origin_and_path_without_secrets() {
        let redactor = Redactor::default();
        redactor.register_secret("PIN", "known-word");
        redactor.register_secret("API", "https://private.test");
        let urls = [
            "https://private.test/orders",
            "https://ann:made-up-1@api.test/v1/payment-methods?key=made-up-2#made-up-3",
            "https://api.test/v1/payment-methods",
            "https://api.test/users/ann@example.com/known-word/42",
            "https://hooks.test:8443/services/T0MADEUP0000/aBcDeFgHiJkLmNoPqRsTuVwX",
            "made-up-4",
        ];
        let requests = urls.map(|url| WriteRequest {
            activity: Activity::Proof,
            method: "POST".into(),
            url: url.into(),
            count: 1,
        });
        let merged = merge_requests(&requests, &redactor);
        let expected = [
            ("*", 1),
            ("[secret:API]/orders", 1),
            ("https://api.test/users/*/*/42", 1),
            ("https://api.test/v1/payment-methods", 2),
            ("https://hooks.test:8443/services/*/*", 1),
        ];
        assert_eq!(Vec::from_iter(merged.iter().map(|request| (request.url.as_str(), request.count))), expected);
        assert_eq!(merge_requests(&merged, &redactor), merged);
    }
}
