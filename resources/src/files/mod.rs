//! Resource files as text: YAML, JSON, and Markdown with front matter.

mod ambiguous_comments;
mod edit;
mod fields;
mod located;
mod parse;
mod source_tree;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;

pub use edit::{Rewrite, render_document, rewrite_file, to_yaml};
pub use fields::compute_merge_patch;
pub use located::{LocatedNode, LocatedValue, parse_located_documents};
pub(crate) use parse::parse_document;
pub use parse::{ParseError, parse_manifests, parse_markdown_spec, parse_value};

/// The largest resource or prompt file.
pub const MAX_BYTES: u64 = 16 * 1024 * 1024;
/// Levels of nesting in a document.
const MAX_DEPTH: usize = 32;
/// Values that a document's aliases may expand to.
const MAX_ALIASED_VALUES: usize = 100_000;
/// Keys and values in one object. Above `MAX_ALIASED_VALUES`, whose error names the cause.
const MAX_OBJECT_VALUES: usize = 200_000;

pub fn format_size_limit_error() -> String {
    format!("larger than the limit of {} MiB", MAX_BYTES >> 20)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Json,
    Markdown,
}

impl Format {
    pub fn from_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "yaml" | "yml" => Some(Self::Yaml),
            "json" => Some(Self::Json),
            "md" => Some(Self::Markdown),
            _ => None,
        }
    }
}

/// Whether `path` is a resource file, rather than a README or an editor's temporary file.
pub fn is_resource(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let temporary_file_markers = [".sync-conflict-", "conflicted copy", "(case conflict", "_flymake."];
    // `git mergetool` creates files such as NAME_BASE_1234.yaml.
    let is_merge_side = |side: &&str| {
        name.split_once(*side).is_some_and(|(_, rest)| rest.starts_with(|c: char| c.is_ascii_digit()))
            && path.to_string_lossy().contains(&side.to_uppercase())
    };
    let is_temporary_file = name.starts_with(['.', '#', '~'])
        || temporary_file_markers.iter().any(|marker| name.contains(marker))
        || ["_base_", "_local_", "_remote_", "_backup_"].iter().any(is_merge_side);
    Format::from_path(path).is_some() && !is_temporary_file && name != "readme.md"
}

/// Decodes `bytes` as UTF-8, or by the byte order mark, and normalizes line endings to `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        (text, ..) => {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
            Err(format!("the file is not UTF-8 text, from line {line}; save it as UTF-8"))
        }
    }
}

/// Where each YAML document is, its opening `---` line included. YAML allows that marker nowhere
/// else at the start of a line, so no parser is needed to find it.
fn find_document_ranges(text: &str) -> Vec<Range<usize>> {
    let mut starts = vec![0];
    let mut offset = 0;
    let mut in_directives = false;
    for line in text.split_inclusive('\n') {
        let is_marker =
            line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        let is_directive = line.starts_with("%YAML") || line.starts_with("%TAG");
        if (is_marker || is_directive) && offset > 0 && !in_directives {
            starts.push(offset);
        }
        in_directives = is_directive || (in_directives && !is_marker);
        offset += line.len();
    }
    starts.push(text.len());
    starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// A Markdown file's front matter, up to its closing `---` line, and its body.
fn split_front_matter(text: &str) -> Option<(&str, &str)> {
    let mut end = 0;
    let mut is_open = false;
    for line in text.split_inclusive('\n') {
        match (line.trim_end(), is_open) {
            ("---", true) => return Some((&text[..end], &text[end + line.len()..])),
            ("---", false) => is_open = true,
            ("", _) | (_, true) => {}
            (_, false) => return None,
        }
        end += line.len();
    }
    None
}

/// A Markdown body without the blank lines around it. Its first line keeps its indent.
fn trim_blank_lines(body: &str) -> &str {
    let leading_whitespace_length = body.len() - body.trim_start().len();
    body[body[..leading_whitespace_length].rfind('\n').map_or(0, |index| index + 1)..].trim_end()
}
