//! The secrets of one Task, and finding them in text.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::classify::{MIN_CREDENTIAL_LENGTH, Sensitivity, classify_value, has_only_words, list_secret_parts};
use crate::environment::dotenv;

const CHUNK_BYTES: u64 = 4 << 20;
/// What `encodeURIComponent` escapes.
const URL_COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'!').remove(b'~').remove(b'*');

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Label {
    name: String,
    sensitivity: Sensitivity,
}

/// Identifies one encoding of a secret without containing it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SecretDigest {
    label: Label,
    length: usize,
    /// Selects the offsets at which `hash` is compared.
    prefix_hash: u16,
    hash: String,
}

fn hash_prefix(prefix: [u8; 4]) -> u16 {
    (u32::from_le_bytes(prefix).wrapping_mul(0x9e37_79b1) >> 16) as u16
}

/// Returns the Base64 of `value` at each of the three offsets that it can have in a longer text, such as `user:password`.
/// Bytes that share a group with their neighbours are left out.
fn list_base64_encodings(value: &str) -> impl Iterator<Item = String> {
    let encode_groups =
        |offset| Some(STANDARD.encode(value.as_bytes().get(offset..)?.as_chunks::<3>().0.as_flattened()));
    (0..3).filter_map(encode_groups)
}

pub struct SecretMatch<'a> {
    pub range: Range<usize>,
    /// The name of the variable.
    pub name: &'a str,
    /// Whether a commit must not add the value.
    pub blocks_commit: bool,
}

#[derive(Default, Clone)]
pub struct Redactor {
    /// The names and values that have been classified.
    variables: BTreeSet<(String, String)>,
    /// Each encoding of each known value.
    patterns: BTreeSet<(String, Label)>,
    /// Built on first use, with the label of each pattern.
    automaton: OnceCell<(AhoCorasick, Vec<Label>)>,
    /// The secrets whose values this process does not have, by prefix hash.
    digests: BTreeMap<u16, BTreeSet<SecretDigest>>,
    digest_salt: String,
    /// The variables whose values may be committed.
    public_names: BTreeSet<String>,
}

impl Redactor {
    /// Returns a redactor for the credentials in this process's environment.
    pub fn from_environment() -> Self {
        let mut redactor = Self::default();
        super::list_inherited_credentials().for_each(|(name, value)| redactor.add_variable(&name, &value));
        redactor
    }

    /// Adds `value` unless [`classify_value`] finds it plain. Each line of it is matched by itself.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if !self.variables.insert((name.to_owned(), value.to_owned())) {
            return;
        }
        let is_multiline = value.trim().contains('\n');
        // The delimiters of PEM and the keys of JSON also occur in source code.
        for line in value.lines().map(str::trim).filter(|line| !is_multiline || !has_only_words(line)) {
            let sensitivity = classify_value(name, line);
            self.add_value(name, line, sensitivity);
            if sensitivity == Sensitivity::Secret {
                list_secret_parts(line).for_each(|part| self.add_value(name, part, sensitivity));
            }
        }
    }

    /// Adds `value` as it is, and as JSON, URLs, XML and Base64 encode it.
    pub fn add_value(&mut self, name: &str, value: &str, sensitivity: Sensitivity) {
        if sensitivity == Sensitivity::Plain {
            return;
        }
        let escape_json = |text: &str| {
            let quoted = serde_json::Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let encodings = [
            value.to_owned(),
            escape_json(value),
            escape_json(&escape_json(value)),
            utf8_percent_encode(value, URL_COMPONENT).to_string(),
            percent_decode_str(value).decode_utf8_lossy().into_owned(),
            value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        ];
        let base64_encodings = (sensitivity == Sensitivity::Secret).then(|| list_base64_encodings(value));
        let encodings = encodings.into_iter().chain(base64_encodings.into_iter().flatten());
        for encoding in encodings.filter(|encoding| encoding.len() >= MIN_CREDENTIAL_LENGTH) {
            if self.patterns.insert((encoding, Label { name: name.to_owned(), sensitivity })) {
                self.automaton.take();
            }
        }
    }

    /// Adds the values of an included dotenv file, or the credentials of any other.
    pub fn add_included_file(&mut self, path: &Path) {
        if dotenv::is_dotenv_path(path) { self.add_env_file(path) } else { self.add_settings_file(path) }
    }

    /// Adds only the credentials of the file at `path`, which may have any syntax.
    pub fn add_settings_file(&mut self, path: &Path) {
        super::read_credentials(path).iter().for_each(|(name, value)| self.add_variable(name, value));
    }

    /// Adds the values of the dotenv file at `path`, unless it is missing or a pipe. Apps' loaders accept nearly any
    /// line, so this does too.
    pub fn add_env_file(&mut self, path: &Path) {
        let Some(bytes) = path.is_file().then(|| std::fs::read(path).ok()).flatten() else { return };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        for (name, value) in dotenv::read_file(path).unwrap_or_default() {
            self.add_variable(&name, &value);
        }
        let loose_assignments = text.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| {
            let is_separator = |character: char| !character.is_ascii_alphanumeric() && character != '_';
            let name = name.rsplit(is_separator).find(|word| !word.is_empty()).unwrap_or("SECRET");
            let value = value.split(" #").next().unwrap_or_default().trim().trim_matches(['"', '\'', '`']);
            (name.to_owned(), value.to_owned())
        });
        let is_literal = |value: &str| !value.contains('$') || (!value.contains("${") && !value.starts_with('$'));
        for (name, value) in dotenv::parse(&text).into_iter().chain(loose_assignments) {
            if is_literal(&value) && !value.starts_with("-----") {
                self.add_variable(&name, &value);
                // A shell that sources the file also removes the backslash from an escaped quote.
                self.add_variable(&name, &value.replace("\\\"", "\""));
            }
        }
    }

    /// Lets commits contain the values of the variables in `names`.
    pub fn allow_in_commits(&mut self, names: &[String]) {
        self.public_names.extend(names.iter().cloned());
    }

    pub(crate) fn is_allowed_in_commits(&self, name: &str) -> bool {
        self.public_names.contains(name)
    }

    pub(super) fn compute_digests(&self, salt: &str) -> BTreeSet<SecretDigest> {
        let compute_digest = |(pattern, label): &(String, Label)| {
            Some(SecretDigest {
                label: label.clone(),
                length: pattern.len(),
                prefix_hash: hash_prefix(*pattern.as_bytes().first_chunk()?),
                hash: crate::compute_fingerprint([salt, pattern]),
            })
        };
        self.patterns.iter().filter_map(compute_digest).collect()
    }

    /// Adds those of `digests` whose values are not known yet.
    pub(super) fn add_digests(&mut self, digests: BTreeSet<SecretDigest>, salt: &str) {
        let known_hashes = BTreeSet::from_iter(self.compute_digests(salt).into_iter().map(|digest| digest.hash));
        salt.clone_into(&mut self.digest_salt);
        for digest in digests.into_iter().filter(|digest| !known_hashes.contains(&digest.hash)) {
            self.digests.entry(digest.prefix_hash).or_default().insert(digest);
        }
    }

    fn blocks_commit(&self, label: &Label) -> bool {
        label.sensitivity == Sensitivity::Secret && !self.is_allowed_in_commits(&label.name)
    }

    /// Returns a redactor for only the values that a commit must not add.
    #[must_use]
    pub fn select_commit_blockers(&self) -> Self {
        let mut redactor = Self { automaton: OnceCell::new(), ..self.clone() };
        redactor.patterns.retain(|(_, label)| self.blocks_commit(label));
        redactor.digests.retain(|_, digests| {
            digests.retain(|digest| self.blocks_commit(&digest.label));
            !digests.is_empty()
        });
        redactor
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty() && self.digests.is_empty()
    }

    /// Returns the secrets in `bytes`, in order. Overlapping ones are merged into one match.
    pub fn find_matches(&self, bytes: &[u8]) -> Vec<SecretMatch<'_>> {
        let mut candidates = self.find_pattern_matches(bytes);
        candidates.extend(self.find_digest_matches(bytes));
        candidates.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        let mut matches = Vec::<SecretMatch<'_>>::new();
        for (range, label) in candidates {
            let blocks_commit = self.blocks_commit(label);
            match matches.last_mut().filter(|previous| range.start < previous.range.end) {
                Some(previous) => {
                    previous.range.end = previous.range.end.max(range.end);
                    previous.blocks_commit |= blocks_commit;
                }
                None => matches.push(SecretMatch { range, name: &label.name, blocks_commit }),
            }
        }
        matches
    }

    fn find_pattern_matches(&self, bytes: &[u8]) -> Vec<(Range<usize>, &Label)> {
        if self.patterns.is_empty() {
            return Vec::new();
        }
        let (automaton, labels) = self.automaton.get_or_init(|| {
            let patterns = self.patterns.iter().map(|(pattern, _)| pattern);
            let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns);
            let labels = self.patterns.iter().map(|(_, label)| label.clone()).collect();
            (automaton.expect("env files are far below the automaton's limits"), labels)
        });
        automaton.find_iter(bytes).map(|occurrence| (occurrence.range(), &labels[occurrence.pattern()])).collect()
    }

    fn find_digest_matches(&self, bytes: &[u8]) -> Vec<(Range<usize>, &Label)> {
        let mut matches = Vec::new();
        if self.digests.is_empty() {
            return matches;
        }
        for (offset, prefix) in bytes.array_windows().enumerate() {
            let Some(digests) = self.digests.get(&hash_prefix(*prefix)) else { continue };
            for digest in digests {
                let range = offset..offset + digest.length;
                let is_match =
                    |value: &[u8]| crate::compute_fingerprint([self.digest_salt.as_bytes(), value]) == digest.hash;
                if bytes.get(range.clone()).is_some_and(is_match) {
                    matches.push((range, &digest.label));
                }
            }
        }
        matches
    }

    /// Returns `text` with each secret replaced by the result of `format_match`.
    pub fn replace_matches(&self, text: &str, mut format_match: impl FnMut(&SecretMatch<'_>) -> String) -> String {
        let mut output = String::new();
        let mut offset = 0;
        for secret_match in self.find_matches(text.as_bytes()) {
            output += &text[offset..secret_match.range.start];
            output += &format_match(&secret_match);
            offset = secret_match.range.end;
        }
        output + &text[offset..]
    }

    /// Returns `text` with `$NAME` in place of each secret.
    pub fn redact(&self, text: &str) -> String {
        self.replace_matches(text, |secret_match| format!("${}", secret_match.name))
    }

    /// As [`Self::redact`], for a `line` that is still being written: an ending that may begin a secret is left out.
    pub fn redact_partial_line(&self, line: &str) -> String {
        let bytes = line.as_bytes();
        let begins_secret = |(offset, prefix): &(usize, &[u8; 4])| {
            let suffix = &bytes[*offset..];
            let is_prefix_of =
                |pattern: &String| pattern.len() > suffix.len() && pattern.as_bytes().starts_with(suffix);
            self.patterns.iter().any(|(pattern, _)| is_prefix_of(pattern))
                || self
                    .digests
                    .get(&hash_prefix(**prefix))
                    .into_iter()
                    .flatten()
                    .any(|digest| digest.length > suffix.len())
        };
        let end = bytes.array_windows().enumerate().find(begins_secret).map_or(line.len(), |(offset, _)| offset);
        // Cutting inside a complete secret would leave its start unredacted.
        let enclosing_match =
            self.find_matches(bytes).into_iter().find(|secret_match| secret_match.range.contains(&end));
        self.redact(
            &line[..line.floor_char_boundary(enclosing_match.map_or(end, |secret_match| secret_match.range.start))],
        )
    }

    /// As [`Self::redact`], for `bytes` that may not be UTF-8.
    pub fn redact_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut output = Cow::Borrowed(bytes);
        for SecretMatch { range, name, .. } in self.find_matches(bytes).into_iter().rev() {
            output.to_mut().splice(range, format!("${name}").into_bytes());
        }
        output
    }

    /// Redacts each string in `value`.
    pub fn redact_json(&self, value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => *text = self.redact(text),
            serde_json::Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            serde_json::Value::Object(fields) => fields.values_mut().for_each(|field| self.redact_json(field)),
            _ => {}
        }
    }

    /// Overwrites each secret in the file at `path` with `$NAME***` of the same length, so that offsets stay valid.
    pub fn redact_file(&self, path: &Path) -> Result<()> {
        if self.is_empty() || !path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            return Ok(());
        }
        let digest_lengths = self.digests.values().flatten().map(|digest| digest.length);
        let max_length = self.patterns.iter().map(|(pattern, _)| pattern.len()).chain(digest_lengths).max();
        let file = fs_err::OpenOptions::new().read(true).write(true).open(path)?.into_file();
        let mut chunk = Vec::new();
        let mut chunk_offset = 0;
        while (&file).take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
            for SecretMatch { range, name, .. } in self.find_matches(&chunk) {
                let mask = b"$".iter().copied().chain(name.bytes()).chain(std::iter::repeat(b'*')).take(range.len());
                file.write_all_at(&Vec::from_iter(mask), chunk_offset + range.start as u64)?;
            }
            // A secret may span two chunks.
            chunk_offset += chunk.drain(..chunk.len().saturating_sub(max_length.unwrap_or(0))).count() as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xml_and_base64_encodings_are_matched() {
        let mut redactor = Redactor::default();
        redactor.add_variable("DB_PASS", "Amp&made<up>77x");
        let headers = ["", "a:", "ann:"].map(|user| STANDARD.encode(format!("{user}Amp&made<up>77x")));
        for text in headers.iter().map(String::as_str).chain(["Amp&amp;made&lt;up&gt;77x"]) {
            assert!(redactor.redact(text).contains("$DB_PASS"), "{text}");
        }
    }

    fn load_redactor(env_file_content: &str) -> Redactor {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, env_file_content).unwrap();
        let mut redactor = Redactor::default();
        redactor.add_env_file(file.path());
        redactor
    }

    #[test]
    fn a_secret_is_masked_at_any_offset_of_a_file() {
        let redactor = load_redactor("export KEY=\"hunter2-\\\"x\"\r\nLOOSE = two secret words # why\nPORT=8080\n");
        assert_eq!(redactor.redact("hunter2-\"x, two secret words, 8080"), "$KEY, $LOOSE, 8080");
        let log = tempfile::NamedTempFile::new().unwrap();
        let padding = ".".repeat(CHUNK_BYTES as usize - 4);
        std::fs::write(&log, format!("{padding}hunter2-\\\"x two secret words")).unwrap();
        redactor.redact_file(log.path()).unwrap();
        assert_eq!(std::fs::read_to_string(&log).unwrap().trim_start_matches('.'), "$KEY******* $LOOSE**********");
    }

    #[test]
    fn digests_redact_what_the_values_do() {
        let redactor = load_redactor("DB=postgres://app:p%40ss-1234@db.example/app\nAPI_KEY=clé-1234\n");
        let mut digest_redactor = Redactor::default();
        digest_redactor.add_digests(redactor.compute_digests("salt"), "salt");
        let text = "postgres://app:p%40ss-1234@db.example/app, p@ss-1234, cl%C3%A9-1234, postgres, clé-1234";
        let expected = "$DB, $DB, $API_KEY, postgres, $API_KEY";
        assert_eq!(redactor.redact(text), expected);
        assert_eq!(digest_redactor.redact(text), expected);
    }

    #[test]
    fn templates_delimiters_and_allowed_values_do_not_block_a_commit() {
        let mut redactor = load_redactor(
            "HOST=api.example\nA=https://${HOST}/v1\nMAPS_KEY=maps-1234\n\
             SIGNING_KEY=\"-----BEGIN PRIVATE KEY-----\nMIIEvQ7xK2pL9\n-----END PRIVATE KEY-----\"\n",
        );
        redactor.allow_in_commits(&["MAPS_KEY".into()]);
        let text = "https://${HOST}/v1 api.example maps-1234 -----BEGIN PRIVATE KEY----- MIIEvQ7xK2pL9";
        let expected = text.replace("MIIEvQ7xK2pL9", "$SIGNING_KEY");
        assert_eq!(redactor.select_commit_blockers().redact(text), expected);
    }
}
