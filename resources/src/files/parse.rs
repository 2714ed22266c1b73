use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::ambiguous_comments::reject_ambiguous_comments;
use super::source_tree::{Node, SourceNode, render_document};
use super::{
    Format, MAX_ALIASED_VALUES, MAX_BYTES, MAX_DEPTH, MAX_OBJECT_VALUES, find_document_ranges, split_front_matter,
    trim_blank_lines,
};
use crate::{
    API_VERSION, FileContext, KINDS, Manifest, Metadata, Object, Spec, TaskSpec, find_closest_match, slugify_name,
};

/// A parse error and its position. Lines and columns start at 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct ParseError {
    pub line: u64,
    pub column: u64,
    pub message: String,
}

impl ParseError {
    pub fn at_start(message: impl Into<String>) -> Self {
        Self { line: 1, column: 1, message: message.into() }
    }

    /// Points at the line that sets the field which the message names, if there is one.
    fn in_document(text: &str, message: String) -> Self {
        let path = message.split_once("spec.").map_or("name", |(_, rest)| rest);
        let field = path.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        Self::at_field(text, field, message.clone())
    }

    /// Adds a hint, because the parser names neither the field of an invalid value nor mistakes that resemble valid
    /// YAML.
    fn with_hint(mut self, text: &str) -> Self {
        let line = text.lines().nth(self.line as usize - 1).unwrap_or_default();
        let before_value: String = line.chars().take(self.column as usize - 1).collect();
        let field = before_value.trim_end().strip_suffix(':').and_then(|head| head.rsplit([' ', '{', ',']).next());
        if text.lines().any(|line| line.trim_start().starts_with("//")) && self.message.starts_with("expected") {
            self.message += "; a comment starts with `#`, not `//`";
        } else if text.contains(":\u{a0}") {
            self.message += "; there is a no-break space after a `:`, where a plain space belongs";
        } else if self.message.starts_with("mapping values are not allowed") {
            self.message += "; text that holds `: ` needs quotes around it";
        } else if let Some(field) = field.filter(|_| self.message == "expected sequence start") {
            let field = field.trim_matches('"');
            self.message = format!("`{field}` must be a list, as in `{field}: [one, another]`");
        } else if let Some(field) = field.filter(|_| self.message.starts_with("invalid ")) {
            let hint = if self.message.contains("boolean") { "true or false" } else { "a number" };
            let is_scalar = ["boolean", "floating", "i32", "u32", "u64"].iter().any(|kind| self.message.contains(kind));
            self.message = if is_scalar {
                format!("`{}` must be {hint}, without quotes", field.trim_matches('"'))
            } else {
                self.message
            };
        }
        self
    }

    fn at_field(text: &str, field: &str, message: String) -> Self {
        let sets_field = |line: &str| {
            line.split([' ', '\t', '{', ','])
                .any(|token| token.split_once(':').is_some_and(|(key, _)| key.trim_matches('"') == field))
        };
        Self { line: text.lines().position(sets_field).unwrap_or(0) as u64 + 1, column: 1, message }
    }
}

impl From<Error> for ParseError {
    fn from(error: Error) -> Self {
        let format_depth_error = || format!("nested deeper than the limit of {MAX_DEPTH} levels");
        let message = match error.original_error() {
            Error::SerdeUnknownField { field, expected, .. } => format_unknown_name_error("field", field, expected),
            Error::SerdeUnknownVariant { variant, expected, .. } => {
                format_unknown_name_error("value", variant, expected)
            }
            Error::AliasReplayLimitExceeded { .. } => {
                format!("aliases expand to more than the limit of {MAX_ALIASED_VALUES} values")
            }
            Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => {
                format!("aliases expand to more than the limit of {} MiB", MAX_BYTES >> 20)
            }
            Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
                format!("the object has more than the limit of {MAX_OBJECT_VALUES} keys and values")
            }
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => format_depth_error(),
            // The scanner looks ahead, so it can reach the depth limit first.
            other if other.to_string().starts_with("recursion limit") => format_depth_error(),
            other => UserMessageFormatter.format_message(other).into_owned(),
        };
        let (line, column) =
            error.location().map_or((1, 1), |location| (location.line().max(1), location.column().max(1)));
        Self { line, column, message }
    }
}

fn format_unknown_name_error(category: &str, actual: &str, expected: &[&str]) -> String {
    match find_closest_match(actual, expected.iter().copied()) {
        Some(suggestion) => format!("unknown {category} `{actual}`; did you mean `{suggestion}`?"),
        None => format!("unknown {category} `{actual}`; expected one of {}", expected.join(", ")),
    }
}

/// JSON is read as the YAML that it also is, so both get the same rules and messages.
pub(super) fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    // The file's size bounds the number of values.
    from_limited_yaml(text, MAX_BYTES as usize)
}

fn from_limited_yaml<T: DeserializeOwned>(text: &str, max_value_count: usize) -> Result<T, ParseError> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_BYTES as usize,
            max_events: MAX_BYTES as usize,
            max_nodes: max_value_count,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| ParseError::from(error).with_hint(text))
}

/// Any one YAML or JSON document, such as a patch.
pub fn parse_value(text: &str) -> Result<Value, ParseError> {
    from_yaml(text)
}

/// Returns every object in `text`, or the first error. A `path` with an unknown extension is parsed as YAML.
pub fn parse_manifests(path: &Path, text: &str, file_context: &dyn FileContext) -> Result<Vec<Manifest>, ParseError> {
    if Format::from_path(path) == Some(Format::Markdown) {
        return parse_markdown(path, text, file_context).map(|task| vec![task]);
    }
    let mut manifests = Vec::new();
    let mut seen_keys = HashSet::new();
    let mut line_offset = 0;
    for document in find_document_ranges(text).into_iter().map(|range| &text[range]) {
        let add_line_offset = |error: ParseError| ParseError { line: error.line + line_offset, ..error };
        reject_ambiguous_comments(document).map_err(add_line_offset)?;
        for manifest in parse_document_or_list(document, file_context).map_err(add_line_offset)? {
            if !seen_keys.insert(manifest.key.clone()) {
                let message = format!("{} appears twice in this file", manifest.key);
                return Err(add_line_offset(ParseError::at_field(document, "name", message)));
            }
            manifests.push(manifest);
        }
        line_offset += document.lines().count() as u64;
    }
    Ok(manifests)
}

fn parse_markdown(path: &Path, text: &str, file_context: &dyn FileContext) -> Result<Manifest, ParseError> {
    if !text.trim_start().starts_with("---") && file_context.default_repo().is_none() {
        let hint = "a Markdown Task starts with front matter that names its Repo: `---`, `repo: NAME`, `---`";
        return Err(ParseError::at_start(hint));
    }
    let name = slugify_name(&path.file_stem().unwrap_or_default().to_string_lossy(), 100);
    let (spec, metadata) = parse_markdown_spec(text)?;
    let manifest =
        resolve_manifest(&name, spec, file_context).map_err(|message| ParseError::in_document(text, message))?;
    Ok(manifest.with_labels_of(&metadata))
}

/// The spec, labels and annotations from the front matter, and the prompt from the body.
pub fn parse_markdown_spec(text: &str) -> Result<(TaskSpec, Metadata), ParseError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct FrontMatterMetadata {
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
    }
    if split_front_matter(text).is_none() && text.trim_start().starts_with("---\n") {
        return Err(ParseError::at_start("the front matter has no closing `---` line"));
    }
    let (front_matter_text, body) = split_front_matter(text).unwrap_or(("", text));
    let FrontMatterMetadata { labels, annotations } =
        from_yaml::<Option<FrontMatterMetadata>>(front_matter_text)?.unwrap_or_default();
    // Metadata lines are blanked rather than removed, so that errors keep their line numbers.
    let mut is_metadata_line = false;
    let spec_lines = front_matter_text.lines().map(|line| {
        if line.starts_with(|c: char| c.is_alphanumeric()) {
            is_metadata_line = line.starts_with("labels:") || line.starts_with("annotations:");
        }
        if is_metadata_line { "" } else { line }
    });
    let spec_text = spec_lines.collect::<Vec<_>>().join("\n") + "\n";
    reject_ambiguous_comments(&spec_text)?;
    let mut spec = from_yaml::<Option<TaskSpec>>(&spec_text)?.unwrap_or_default();
    if !body.trim().is_empty() {
        if spec.prompt.is_some() || spec.prompt_file.is_some() {
            return Err(ParseError::at_start(
                "the body is the prompt; remove `prompt` or `promptFile` from the front matter",
            ));
        }
        spec.prompt = Some(trim_blank_lines(body).to_owned());
    }
    Ok((spec, Metadata { labels, annotations, ..Metadata::default() }))
}

/// The objects in one document: none if it is empty, and any number if it is a `List`.
pub(super) fn parse_document_or_list(text: &str, file_context: &dyn FileContext) -> Result<Vec<Manifest>, ParseError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Header {
        api_version: Option<String>,
        kind: Option<String>,
    }
    let Some(header) = from_yaml::<Option<Header>>(text)? else { return Ok(Vec::new()) };
    let names = KINDS.map(|kind| kind.name);
    let Some(kind_name) = header.kind else {
        return Err(ParseError::at_start(format!("`kind` is missing; expected one of {}", names.join(", "))));
    };
    if kind_name == "List" {
        return parse_list(text, file_context);
    }
    let Some(kind) = KINDS.into_iter().find(|kind| kind.name == kind_name) else {
        return Err(ParseError::at_field(text, "kind", format_unknown_name_error("kind", &kind_name, &names)));
    };
    if header.api_version.as_deref() != Some(API_VERSION) {
        return Err(ParseError::at_field(text, "apiVersion", format!("apiVersion must be {API_VERSION}")));
    }
    (kind.parse)(text, file_context).map(|manifest| vec![manifest])
}

fn parse_list(text: &str, file_context: &dyn FileContext) -> Result<Vec<Manifest>, ParseError> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<SourceNode>,
    }
    let mut manifests = Vec::new();
    for mut item in from_yaml::<List>(text)?.items {
        if let Node::Mapping(fields) = &mut item.value {
            fields.retain(|(key, _)| key != "status");
        }
        let locate_error = |error: ParseError| ParseError { line: item.referenced.line().max(1), column: 1, ..error };
        manifests.extend(parse_document_or_list(&render_document(&item, text), file_context).map_err(locate_error)?);
    }
    Ok(manifests)
}

pub(crate) fn parse_document<S: Spec>(text: &str, file_context: &dyn FileContext) -> Result<Manifest, ParseError> {
    let Object { metadata, spec, .. } = from_limited_yaml::<Object<S, IgnoredAny>>(text, MAX_OBJECT_VALUES)?;
    let manifest = resolve_manifest(&metadata.name, spec, file_context)
        .map_err(|message| ParseError::in_document(text, message))?;
    Ok(manifest.with_labels_of(&metadata))
}

fn resolve_manifest<S: Spec>(name: &str, mut spec: S, file_context: &dyn FileContext) -> Result<Manifest, String> {
    spec.resolve(file_context).map_err(|cause| format!("{}/{name}: {cause}", S::KIND.singular))?;
    Manifest::new(name, &spec)
}
