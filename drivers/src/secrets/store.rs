//! What the processes of one Task share about its secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use execbro_disk::{Durability, Home, Lock, read_json, write_json};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::classify::{Sensitivity, is_distinctive_credential};
use super::redactor::{Redactor, SecretDigest};
use super::text::find_credentials;

const REPLY_PREFIX: &str = "REPLY";

static HANDLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[secret:[[:word:]]+\]").expect("the pattern is valid"));

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Content {
    /// The salted hashes of the Task's secrets. With them the controller redacts without reading a user's file, and a
    /// value stays redacted after its file has changed.
    digests: BTreeSet<SecretDigest>,
    /// The secrets that were removed from replies and flows, by the name in their `[secret:NAME]` handle.
    values: BTreeMap<String, String>,
}

impl Content {
    /// Returns the name of `value`, which is `prefix` and a number if it is new.
    fn insert_value(&mut self, prefix: &str, value: &str) -> String {
        let existing = self.values.iter().find(|(name, stored)| name.starts_with(prefix) && *stored == value);
        let name = existing.map_or_else(|| format!("{prefix}_{}", self.values.len() + 1), |(name, _)| name.clone());
        self.values.insert(name.clone(), value.to_owned());
        name
    }

    fn protect_reply(&mut self, text: &str, redactor: &Redactor, salt: &str) -> String {
        let is_new = |value: &&str| is_distinctive_credential(value) && redactor.redact(value) == *value;
        let unprotected_text = HANDLE.replace_all(text, "[]");
        let mut reply_redactor = Redactor::default();
        let mut combined_redactor = redactor.clone();
        for value in find_credentials(&unprotected_text).into_iter().filter(is_new) {
            let name = self.insert_value(REPLY_PREFIX, value);
            reply_redactor.add_value(&name, value, Sensitivity::Secret);
            combined_redactor.add_value(&name, value, Sensitivity::Secret);
        }
        self.digests.extend(reply_redactor.compute_digests(salt));
        combined_redactor.replace_matches(text, |secret_match| {
            format!("[secret:{}]", self.insert_value(REPLY_PREFIX, &text[secret_match.range.clone()]))
        })
    }
}

/// A file that only the user can read, and that is deleted with the Task.
#[derive(Debug, Clone)]
pub struct SecretStore {
    path: PathBuf,
    /// Also the salt of the digests.
    task_uid: String,
}

impl SecretStore {
    pub fn new(home: &Home, task_name: &str, task_uid: &str) -> Self {
        Self { path: home.secret_stores().join(task_name).join(format!("{task_uid}.json")), task_uid: task_uid.into() }
    }

    /// A file that a power cut has truncated reads as empty. The next job writes its digests again.
    fn read_content(&self) -> Content {
        read_json(&self.path).ok().flatten().unwrap_or_default()
    }

    /// Applies `update`, which must be idempotent. Nothing is written, or locked, if it changes nothing.
    fn update_content<T>(&self, update: impl Fn(&mut Content) -> T) -> Result<T> {
        let stored = self.read_content();
        let mut content = stored.clone();
        let result = update(&mut content);
        if content == stored {
            return Ok(result);
        }
        fs_err::create_dir_all(self.path.with_file_name(""))?;
        let _lock = Lock::acquire(&self.path.with_extension("lock"))?;
        let mut content = self.read_content();
        let result = update(&mut content);
        let durability = if content.values.is_empty() { Durability::Unsynced } else { Durability::Synced };
        write_json(&self.path, &content, durability)?;
        Ok(result)
    }

    /// Records the digests of the values that `redactor` knows.
    pub fn save_digests(&self, redactor: &Redactor) -> Result<()> {
        let digests = redactor.compute_digests(&self.task_uid);
        self.update_content(|content| content.digests.extend(digests.iter().cloned()))
    }

    /// Adds the recorded secrets to `redactor`.
    pub fn load_digests(&self, redactor: &mut Redactor) {
        redactor.add_digests(self.read_content().digests, &self.task_uid);
    }

    pub fn get_values(&self) -> BTreeMap<String, String> {
        self.read_content().values
    }

    /// Stores `value`, and returns its name, which starts with `prefix`.
    pub fn save_value(&self, prefix: &str, value: &str) -> Result<String> {
        self.update_content(|content| content.insert_value(prefix, value))
    }

    /// Returns the reply `text` with a `[secret:REPLY_n]` handle in place of each secret. A credential that `redactor`
    /// does not know becomes one of the Task's secrets.
    pub fn protect_reply(&self, text: &str, redactor: &Redactor) -> Result<String> {
        self.update_content(|content| content.protect_reply(text, redactor, &self.task_uid))
    }

    /// As [`Self::protect_reply`], but stores nothing.
    pub fn redact_reply(&self, text: &str, redactor: &Redactor) -> String {
        self.read_content().protect_reply(text, redactor, &self.task_uid)
    }

    /// Adds the `values` of this Task's store on another host.
    pub fn import_values(&self, values: &BTreeMap<String, String>) -> Result<()> {
        let mut redactor = Redactor::default();
        values.iter().for_each(|(name, value)| redactor.add_value(name, value, Sensitivity::Secret));
        let digests = redactor.compute_digests(&self.task_uid);
        self.update_content(|content| {
            content.values.extend(values.clone());
            content.digests.extend(digests.iter().cloned());
        })
    }

    /// Reverses [`Self::protect_reply`] for each reply in `prompt`.
    pub fn restore_replies(&self, prompt: &str) -> String {
        let values = self.get_values().into_iter().filter(|(name, _)| name.starts_with(REPLY_PREFIX));
        values.fold(prompt.to_owned(), |prompt, (name, value)| prompt.replace(&format!("[secret:{name}]"), &value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_stored_without_its_secrets_and_restored_for_the_agent() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home::open(directory.path()).unwrap();
        let store = SecretStore::new(&home, "a", "uid-1");
        let mut job_redactor = Redactor::default();
        job_redactor.add_variable("API_KEY", "planted-1234");
        store.save_digests(&job_redactor).unwrap();
        assert!(!std::fs::read_to_string(&store.path).unwrap().contains("planted"));

        let load_redactor = |store: &SecretStore| {
            let mut redactor = Redactor::default();
            store.load_digests(&mut redactor);
            redactor
        };
        let reply = "The password is made-up-99, not planted-1234";
        let expected = "The password is [secret:REPLY_1], not [secret:REPLY_2]";
        for text in [reply, reply, expected] {
            assert_eq!(store.protect_reply(text, &load_redactor(&store)).unwrap(), expected);
        }
        assert_eq!(store.restore_replies(expected), reply);
        assert_eq!(load_redactor(&store).redact(reply), "The password is $REPLY_1, not $API_KEY");
        assert_eq!(load_redactor(&SecretStore::new(&home, "a", "uid-2")).redact(reply), reply);
    }
}
