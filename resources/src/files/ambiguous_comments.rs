//! Rejecting text that YAML would silently truncate, such as `prompt: Fix issue #123 in the cart`.

use super::parse::{ParseError, from_yaml};
use super::source_tree::{Node, SourceNode, split_source};

/// The fields that hold free text, in which `#123` or `#fff` is likelier than a comment.
const TEXT_FIELDS: [&str; 7] = ["prompt", "title", "tap", "type", "into", "expect", "expectNo"];

/// Fails if a text field of `document` is unquoted and followed by a comment with no space after its `#`.
pub(super) fn reject_ambiguous_comments(document: &str) -> Result<(), ParseError> {
    if !document.lines().any(|line| line.trim_start().match_indices('#').any(|(index, _)| index > 0)) {
        return Ok(());
    }
    // The typed parse reports syntax errors.
    from_yaml::<SourceNode>(document).map_or(Ok(()), |root| check_node(&root, None, document))
}

fn check_node(node: &SourceNode, parent_key: Option<&str>, document: &str) -> Result<(), ParseError> {
    match &node.value {
        Node::Sequence(items) => items.iter().try_for_each(|item| check_node(item, None, document)),
        Node::Mapping(fields) => fields.iter().try_for_each(|(key, value)| {
            // `agent.type` is a keyword.
            if TEXT_FIELDS.contains(&key.as_str()) && parent_key != Some("agent") {
                check_text_field(key, value, document)?;
            }
            check_node(value, Some(key), document)
        }),
        Node::Null | Node::String(_) | Node::Literal => Ok(()),
    }
}

fn check_text_field(key: &str, value: &SourceNode, document: &str) -> Result<(), ParseError> {
    let Some((scalar, following_text)) = split_source(value, document) else { return Ok(()) };
    let is_block =
        matches!(&value.value, Node::String(text) if text.contains('\n')) || scalar.ends_with(char::is_whitespace);
    let is_plain = !is_block && !scalar.starts_with(['"', '\'', '|', '>']);
    let comment = following_text.lines().next().unwrap_or_default().trim_start_matches([':', ' ', '\t']);
    if !is_plain || !comment.strip_prefix('#').is_some_and(|text| text.starts_with(char::is_alphanumeric)) {
        return Ok(());
    }
    let message = format!(
        "`{key}` is ambiguous: YAML reads `{comment}` as a comment. Put the whole value in quotes, or add a space after `#` if it is a comment"
    );
    Err(ParseError { line: value.defined.line().max(1), column: value.defined.column().max(1), message })
}
