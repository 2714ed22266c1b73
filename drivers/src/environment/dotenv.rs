//! Env files, with the syntax of the `dotenv` npm package and the variable expansion of `@expo/env`.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;

pub type Variables = BTreeMap<String, String>;

/// A longer chain of references is a cycle.
const MAX_REFERENCE_DEPTH: usize = 64;

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = ['\'', '"', '`'].map(|quote| format!(r"\s*{quote}(?:\\{quote}|[^{quote}])*{quote}")).join("|");
    Regex::new(&format!(r"(?m)^\s*(?:export\s+)?([[:word:].-]+)(?:\s*=\s*?|:\s+?)({quoted}|[^#\n]+)?\s*(?:#.*)?$"))
        .expect("the pattern is valid")
});

/// Captures an escaping backslash, the name, and a default value in which references nest three deep.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let default_value = (0..3).fold("[^}]".to_owned(), |inner, _| format!(r"(?:\$\{{{inner}*\}}|[^}}])"));
    Regex::new(&format!(r"(\\)?\$\{{?([[:word:].]+)(?::?-({default_value}+))?\}}?")).expect("the pattern is valid")
});

pub fn is_dotenv_path(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(".env") || name.ends_with(".env")
}

pub fn is_named_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}

/// Returns the content of the file at `path`. A named pipe is read once per process, with a timeout.
pub fn read_content(path: &Path) -> Result<Vec<u8>> {
    if is_named_pipe(path) { super::pipe::read_once(path) } else { Ok(fs_err::read(path)?) }
}

/// Reads, parses and expands the file at `path`. Error messages contain no values.
pub fn read_file(path: &Path) -> Result<Variables> {
    let bytes = read_content(path)?;
    // A byte order mark selects UTF-16.
    let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!text.contains('\0'), "{} contains NUL bytes; save it as UTF-8", path.display());
    let variables = parse(&text);
    for (name, value) in &variables {
        let is_corrupt = has_invalid_bytes && value.contains(char::REPLACEMENT_CHARACTER);
        ensure!(!is_corrupt, "{}: the value of {name} is not valid UTF-8; save the file as UTF-8", path.display());
    }
    expand_variables(variables, &|name| std::env::var(name).ok()).with_context(|| path.display().to_string())
}

/// Returns the assignments in `text`, unexpanded. Other lines are ignored.
pub fn parse(text: &str) -> Variables {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let assignments = ASSIGNMENT.captures_iter(&text).map(|captures| {
        let value = captures.get(2).map_or("", |value| value.as_str().trim());
        let unquoted = ['\'', '"', '`'].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
        let mut unquoted = unquoted.unwrap_or(value).to_owned();
        if value.starts_with('"') {
            unquoted = unquoted.replace("\\n", "\n").replace("\\r", "\r");
        }
        (captures[1].to_owned(), unquoted)
    });
    assignments.collect()
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}`. A reference prefers the inherited variable to the file's.
fn expand_variables(mut variables: Variables, get_inherited: &dyn Fn(&str) -> Option<String>) -> Result<Variables> {
    for name in Vec::from_iter(variables.keys().cloned()) {
        let expander = Expander { variables: &variables, get_inherited };
        let value = expander.interpolate(&variables[&name], &name, 0)?;
        variables.insert(name, value.replace("\\$", "$"));
    }
    Ok(variables)
}

struct Expander<'a> {
    variables: &'a Variables,
    get_inherited: &'a dyn Fn(&str) -> Option<String>,
}

impl Expander<'_> {
    /// Expands the references in `value`, which belongs to the variable `owner`.
    fn interpolate(&self, value: &str, owner: &str, depth: usize) -> Result<String> {
        ensure!(depth < MAX_REFERENCE_DEPTH, "the value of {owner} refers to itself; write a literal $ as \\$");
        let mut output = String::new();
        let mut offset = 0;
        for captures in REFERENCE.captures_iter(value) {
            let reference = captures.get(0).expect("group 0 is the whole match");
            output += &value[offset..reference.start()];
            output += &match captures.get(1) {
                Some(_) => reference.as_str()[1..].to_owned(),
                None => self.resolve_reference(
                    &captures[2],
                    captures.get(3).map_or("", |text| text.as_str()),
                    owner,
                    depth,
                )?,
            };
            offset = reference.end();
        }
        Ok(output + &value[offset..])
    }

    fn resolve_reference(&self, name: &str, default_value: &str, owner: &str, depth: usize) -> Result<String> {
        let inherited = (self.get_inherited)(name).filter(|value| !value.is_empty());
        let defined = self.variables.get(name).filter(|value| !value.is_empty());
        match (inherited, defined) {
            (Some(inherited), Some(defined)) if inherited == *defined => Ok(inherited),
            (Some(inherited), _) => self.interpolate(&inherited, name, depth + 1),
            (None, Some(defined)) if name != owner => self.interpolate(defined, name, depth + 1),
            _ if default_value.starts_with('$') => self.interpolate(default_value, name, depth + 1),
            _ => Ok(default_value.to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<Variables> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_file(file.path())
    }

    #[test]
    fn encodings_and_line_endings_do_not_change_values() {
        let text = "NAME=Café Noir\nKEY=\"one\ntwo\"\n";
        let expected = Variables::from([("NAME".into(), "Café Noir".into()), ("KEY".into(), "one\ntwo".into())]);
        let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [
            text.as_bytes().to_vec(),
            text.replace('\n', "\r").into_bytes(),
            windows_text.clone().into_bytes(),
            windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows_text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            [b"# caf\xe9\n", text.as_bytes()].concat(),
        ] {
            assert_eq!(read_bytes(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn unreadable_value_error_omits_value() {
        for (bytes, expected) in [
            (&b"NAME=secret\xe9"[..], "the value of NAME is not valid UTF-8"),
            (b"A\0=\0secret\0", "contains NUL bytes"),
            (b"CYCLE_A=secret$CYCLE_B\nCYCLE_B=$CYCLE_A", "refers to itself"),
        ] {
            let message = format!("{:#}", read_bytes(bytes).unwrap_err());
            assert!(message.contains(expected) && !message.contains("secret"), "{message}");
        }
    }
}
