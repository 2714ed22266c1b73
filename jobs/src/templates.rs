//! The prompts that users may edit. One that they have edited is never overwritten.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use execbro_disk::{Durability, Home, Lock, ignore_missing, read_json, write_atomic, write_json};
use execbro_resources::files::decode_text;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Contains the hash of each file as execbro or execbro-runner last wrote it.
const MANIFEST: &str = ".shipped.json";

#[derive(Clone, Copy)]
pub struct Template {
    pub name: &'static str,
    packaged: &'static str,
}

macro_rules! template {
    ($name:literal) => {
        Template { name: $name, packaged: include_str!(concat!("../templates/", $name)) }
    };
}

pub(crate) const PREAMBLE: Template = template!("agent-preamble.md");
pub(crate) const SYSTEM: Template = template!("headless-system-prompt.md");
pub(crate) const SUFFIX_SINGLE: Template = template!("verification-suffix-single.md");
pub(crate) const SUFFIX_MULTI: Template = template!("verification-suffix-multi.md");
pub(crate) const TASK_REPORT: Template = template!("task-report-prompt.md");
pub(crate) const ANALYSIS: Template = template!("analysis-prompt.md");
pub const ALL: [Template; 6] = [PREAMBLE, SYSTEM, SUFFIX_SINGLE, SUFFIX_MULTI, TASK_REPORT, ANALYSIS];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Current,
    /// An unmodified template from a previous version.
    Stale,
    Customized,
    Missing,
}

fn compute_hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn read_manifest(home: &Home) -> BTreeMap<String, Value> {
    read_json(&home.templates().join(MANIFEST)).ok().flatten().unwrap_or_default()
}

impl Template {
    fn read_stored(self, home: &Home) -> Result<Option<Vec<u8>>> {
        Ok(ignore_missing(fs_err::read(home.templates().join(self.name)))?)
    }

    pub fn get_state(self, home: &Home) -> Result<State> {
        // Anywhere in the manifest, since execbro-runner's layout of it is not documented.
        let was_shipped =
            |bytes: &[u8]| serde_json::json!(read_manifest(home)).to_string().contains(&compute_hash(bytes));
        Ok(match self.read_stored(home)? {
            None => State::Missing,
            Some(bytes) if bytes == self.packaged.as_bytes() => State::Current,
            Some(bytes) if was_shipped(&bytes) => State::Stale,
            Some(_) => State::Customized,
        })
    }

    /// Writes the packaged text. An edited file is first saved beside it, under the name that is returned.
    pub fn refresh(self, home: &Home) -> Result<Option<String>> {
        let _lock = Lock::acquire(&home.lock("templates"))?;
        let directory = home.templates();
        let mut backups = (1..)
            .map(|number| format!("{}.bak{}", self.name, if number > 1 { number.to_string() } else { String::new() }));
        let backup = (self.get_state(home)? == State::Customized)
            .then(|| backups.find(|name| !directory.join(name).exists()))
            .flatten();
        backup.iter().try_for_each(|name| fs_err::rename(directory.join(self.name), directory.join(name)))?;
        write_atomic(&directory.join(self.name), self.packaged.as_bytes(), Durability::Unsynced)?;
        let mut hashes = read_manifest(home);
        hashes.insert(self.name.to_owned(), compute_hash(self.packaged.as_bytes()).into());
        write_json(&directory.join(MANIFEST), &hashes, Durability::Unsynced).map(|()| backup)
    }

    pub(crate) fn load_text(self, home: &Home) -> Result<String> {
        match self.read_stored(home)?.filter(|_| self.get_state(home).is_ok_and(|state| state == State::Customized)) {
            Some(bytes) => decode_text(&bytes).map_err(|cause| anyhow!("templates/{}: {cause}", self.name)),
            None => Ok(self.packaged.to_owned()),
        }
    }
}

/// Writes the templates that are missing or stale.
pub fn install_defaults(home: &Home) -> Result<()> {
    for template in ALL {
        if matches!(template.get_state(home)?, State::Missing | State::Stale) {
            template.refresh(home)?;
        }
    }
    Ok(())
}

/// Replaces each `{{name}}` that has a value. Substituted values are not expanded again.
pub(crate) fn substitute_placeholders(text: &str, values: &[(&str, String)]) -> String {
    let mut parts = text.split("{{");
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let placeholder = part
            .split_once("}}")
            .and_then(|(name, rest)| Some((values.iter().find(|(placeholder, _)| *placeholder == name)?, rest)));
        filled += &placeholder.map_or_else(|| format!("{{{{{part}"), |((_, value), rest)| format!("{value}{rest}"));
    }
    filled
}
