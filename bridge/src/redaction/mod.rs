//! The redactor that all output passes through, and the credentials that it has detected. They are stored in memory
//! only.

mod patterns;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

pub(crate) use self::patterns::SENSITIVE_SUFFIX_PATTERN;
use self::patterns::{TRUNCATION_MARKER, find_credentials, find_markers, is_token_like};

const MAX_DETECTED_SECRETS: usize = 2000;
/// What `encodeURIComponent` escapes.
const URL_ENCODE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'!').remove(b'~').remove(b'*');

/// Replaces credentials in text with handles such as `[secret:auth_api.acme.io]`. `Redactor::default().redact(text)`
/// detects them by their format and by their key names. A value that was detected, or passed to
/// [`register_secret`](Self::register_secret), is from then on redacted wherever it appears.
pub struct Redactor {
    is_enabled: bool,
    secrets: Mutex<Secrets>,
}

#[derive(Default)]
struct Secrets {
    /// The most recently observed secret is last.
    entries: Vec<Secret>,
    /// So that no handle is ever used twice.
    handle_counts: BTreeMap<String, usize>,
}

struct Secret {
    handle: String,
    /// The value, then its JSON and URL encodings.
    encodings: Vec<String>,
    /// The origins that the app exchanged the secret with. It may be sent to no other origin.
    origins: BTreeSet<String>,
    is_detected: bool,
}

impl Default for Redactor {
    /// Only the user can disable redaction, with `EXECBRO_REDACT=off` in the process's environment.
    fn default() -> Self {
        Self {
            is_enabled: !std::env::var("EXECBRO_REDACT").is_ok_and(|value| value == "off"),
            secrets: Mutex::default(),
        }
    }
}

impl Secret {
    fn new(handle: String, value: &str, is_detected: bool) -> Self {
        let escape_json = |text: &str| {
            let quoted = Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let decoded = percent_decode_str(value).decode_utf8_lossy().into_owned();
        let encoded = utf8_percent_encode(value, URL_ENCODE_SET).to_string();
        let mut encodings =
            vec![value.to_owned(), escape_json(value), escape_json(&escape_json(value)), encoded, decoded];
        encodings.dedup();
        Self { handle, encodings, origins: BTreeSet::new(), is_detected }
    }

    fn parse_expiry(&self) -> Option<Timestamp> {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(self.encodings[0].split('.').nth(1)?).ok()?;
        Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?).ok()
    }
}

fn parse_host(origin: &str) -> &str {
    origin.split_once("://").map_or(origin, |(_, host)| host)
}

impl Secrets {
    fn find_index(&self, value: &str) -> Option<usize> {
        self.entries.iter().position(|secret| secret.encodings.iter().any(|encoding| encoding == value))
    }

    fn upsert_secret(&mut self, kind: &str, value: &str, origin: Option<&str>) -> &Secret {
        let mut secret = match self.find_index(value) {
            Some(index) if origin.is_none() => return &self.entries[index],
            Some(index) => self.entries.remove(index),
            None => {
                let stem = format!("{kind}_{}", origin.map_or("app", parse_host).replace(['[', ']'], ""));
                let count = self.handle_counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
                Secret::new(if *count == 1 { stem } else { format!("{stem}#{count}") }, value, true)
            }
        };
        secret.origins.extend(origin.map(String::from));
        if let Some(oldest) = self
            .entries
            .iter()
            .position(|existing| existing.is_detected)
            .filter(|_| self.entries.len() >= MAX_DETECTED_SECRETS)
        {
            self.entries.remove(oldest);
        }
        self.entries.push(secret);
        &self.entries[self.entries.len() - 1]
    }
}

impl Redactor {
    /// Redacts `value` from now on, as `[secret:NAME]`.
    pub fn register_secret(&self, name: &str, value: &str) {
        if !value.is_empty() {
            self.secrets.lock().entries.push(Secret::new(name.to_owned(), value, false));
        }
    }

    /// Registers the values of an env file, except those that would match unrelated text: short or common values, and
    /// URLs that are only an origin.
    pub fn register_variables<'a>(&self, variables: impl IntoIterator<Item = (&'a String, &'a String)>) {
        for (name, value) in variables {
            let origin = url::Url::parse(value).map(|url| url.origin().ascii_serialization());
            if execbro_drivers::secrets::is_worth_masking(value)
                && origin.ok().as_deref() != Some(value.trim_end_matches('/'))
            {
                self.register_secret(name, value);
            }
        }
    }

    /// The text without its credentials. Redacting twice changes nothing more.
    pub fn redact(&self, text: &str) -> String {
        if !self.is_enabled {
            return text.to_owned();
        }
        let detected_ranges = self.detect_secrets(text, None);
        let mut replacements: Vec<(Range<usize>, String)> =
            find_markers(text).map(|range| (range.clone(), text[range].to_owned())).collect();
        for secret in &self.secrets.lock().entries {
            let occurrences = secret.encodings.iter().flat_map(|encoding| text.match_indices(encoding.as_str()));
            replacements.extend(
                occurrences
                    .map(|(offset, value)| (offset..offset + value.len(), format!("[secret:{}]", secret.handle))),
            );
        }
        replacements.extend(detected_ranges.into_iter().map(|range| (range, "[redacted]".to_owned())));
        // The sort is stable, so of two replacements for one range the handle takes precedence.
        replacements.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        let mut redacted = String::new();
        let mut copied_offset = 0;
        for (range, replacement) in replacements {
            if range.start >= copied_offset {
                redacted += &text[copied_offset..range.start];
                redacted += &replacement;
            }
            copied_offset = copied_offset.max(range.end);
        }
        redacted + &text[copied_offset..]
    }

    /// Redacts before truncating, since a partial secret would not be detected.
    pub(crate) fn redact_and_truncate(&self, text: &str, max_chars: usize) -> String {
        let redacted = self.redact(text);
        let Some((end, _)) = redacted.char_indices().nth(max_chars) else { return redacted };
        let end = find_markers(&redacted).find(|marker| marker.contains(&end)).map_or(end, |marker| marker.start);
        format!("{}{TRUNCATION_MARKER}{} characters)", &redacted[..end], redacted.chars().count())
    }

    /// Registers the credentials in `text`, and returns their ranges. `origin` is the origin that the app exchanged
    /// `text` with.
    pub(crate) fn detect_secrets(&self, text: &str, origin: Option<&str>) -> Vec<Range<usize>> {
        let credentials = find_credentials(text);
        let mut secrets = self.secrets.lock();
        for finding in &credentials {
            let value = &text[finding.range.clone()];
            if find_markers(value).next().is_some() {
                continue;
            }
            let cookie_pairs =
                value.split(';').filter_map(|pair| pair.split_once('=')).filter(|_| finding.kind == "cookie");
            let is_attribute = |name: &str| ["expires", "domain", "path"].contains(&&*name.trim().to_lowercase());
            for (_, cookie_value) in
                cookie_pairs.filter(|(name, cookie_value)| !is_attribute(name) && is_token_like(cookie_value))
            {
                secrets.upsert_secret("cookie", cookie_value, None);
            }
            if is_token_like(value) {
                secrets.upsert_secret(finding.kind, value, origin);
            }
        }
        credentials.into_iter().map(|finding| finding.range).collect()
    }

    /// Registers a value that is known to be secret, regardless of its format.
    pub(crate) fn register_password(&self, value: &str) {
        if value.len() >= 6 {
            self.secrets.lock().upsert_secret("password", value, None);
        }
    }

    /// Binds a value that was read out of the app to an origin, and returns its handle.
    pub(crate) fn bind_to_origin(&self, value: &str, origin: &str) -> Result<String> {
        ensure!(value.len() >= 8, "the value has only {} characters, which is no credential", value.len());
        let mut secrets = self.secrets.lock();
        if let Some(existing) = secrets.find_index(value).map(|index| &secrets.entries[index]) {
            let is_unbound = existing.is_detected && existing.origins.is_empty();
            ensure!(
                is_unbound || existing.origins.contains(origin),
                "[secret:{}] does not belong to {origin}",
                existing.handle
            );
        }
        Ok(secrets.upsert_secret("token", value, Some(origin)).handle.clone())
    }

    /// Returns the value of a handle, or a host's latest secret, for a request to `origin`.
    pub(crate) fn resolve_secret(&self, name: &str, origin: &str) -> Result<String> {
        let name = name.trim_start_matches("[secret:").trim_end_matches(']');
        let secrets = self.secrets.lock();
        let is_host = |origin: &String| {
            [origin, parse_host(origin), parse_host(origin).split(':').next().unwrap_or("")].contains(&name)
        };
        let host_secrets = secrets.entries.iter().filter(|secret| secret.origins.iter().any(is_host));
        let host_secrets = host_secrets.filter(|secret| !secret.handle.starts_with("password_"));
        let latest =
            host_secrets.max_by_key(|secret| (secret.origins.contains(origin), secret.handle.starts_with("auth_")));
        let Some(secret) = secrets.entries.iter().find(|secret| secret.handle == name).or(latest) else {
            bail!("there is no secret {name:?}; list_secrets names them");
        };
        ensure!(
            secret.origins.contains(origin),
            "[secret:{}] was never seen going to {origin}, so it is not sent there",
            secret.handle
        );
        Ok(secret.encodings[0].clone())
    }

    pub(crate) fn describe_secrets(&self) -> Vec<String> {
        let describe = |secret: &Secret| {
            let origins = Vec::from_iter(secret.origins.iter().map(String::as_str)).join(", ");
            let origin_description =
                if origins.is_empty() { "bound to no origin".into() } else { format!("for {origins}") };
            let expiry = secret.parse_expiry().map_or_default(|time| format!(", expires {time}"));
            format!("[secret:{}] {origin_description}{expiry}", secret.handle)
        };
        self.secrets.lock().entries.iter().rev().map(describe).collect()
    }
}
