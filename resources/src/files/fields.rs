//! Edits fields in YAML text, preserving comments and layout.

use std::str::FromStr;

use serde_json::{Map, Value};
use yaml_edit::{Mapping, Sequence, YamlFile, YamlNode};

/// Each edit takes time in proportion to its mapping or list, so a larger change replaces the document instead.
const MAX_EDIT_COUNT: usize = 100;

/// The JSON merge patch that turns `old` into `new`.
pub fn compute_merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed =
        changed.map(|(key, value)| (key.clone(), compute_merge_patch(old.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}

/// How new values are written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// As plain YAML.
    Plain,
    /// As JSON, which is valid anywhere in YAML.
    Quoted,
}

/// Applies `patch` to `document`, whose parsed value is `old`. The caller verifies that the result round-trips.
pub(super) fn apply_merge_patch(document: &str, (old, patch): (&Value, &Value), style: Style) -> Option<String> {
    let file = YamlFile::from_str(document).ok()?;
    let mut editor = Editor { style, remaining_edit_count: MAX_EDIT_COUNT };
    editor.merge_into(&file.documents().next()?.as_mapping()?, old, patch.as_object()?)?;
    Some(file.to_string())
}

struct Editor {
    style: Style,
    remaining_edit_count: usize,
}

impl Editor {
    fn reserve_edits(&mut self, edit_count: usize) -> Option<()> {
        self.remaining_edit_count = self.remaining_edit_count.checked_sub(edit_count)?;
        Some(())
    }

    fn merge_into(&mut self, mapping: &Mapping, old: &Value, patch: &Map<String, Value>) -> Option<()> {
        self.reserve_edits(patch.len())?;
        let is_plain = self.style == Style::Plain;
        for (key, value) in patch.iter().map(|(key, value)| (key.as_str(), value)) {
            match (value, mapping.get_mapping(key), mapping.get_sequence(key).zip(old[key].as_array())) {
                (Value::Null, ..) => drop(mapping.remove(key)),
                (Value::Object(fields), Some(nested_mapping), _) => {
                    self.merge_into(&nested_mapping, &old[key], fields)?
                }
                (Value::Array(new), _, Some((list, old))) if is_plain && !new.is_empty() => {
                    self.edit_list(&list, old, new)?
                }
                _ => mapping.set(key, build_node(value, is_plain && !mapping.is_flow_style())?),
            }
        }
        Some(())
    }

    /// Edits only the items between the common prefix and the common suffix of `old` and `new`.
    fn edit_list(&mut self, list: &Sequence, old: &[Value], new: &[Value]) -> Option<()> {
        let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let common_suffix_length =
            old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        let old_end = old.len() - common_suffix_length;
        let new_end = new.len() - common_suffix_length;
        self.reserve_edits(old_end.max(new_end) - start)?;
        for (index, item) in new.iter().enumerate().take(new_end).skip(start) {
            let item = build_node(item, item.is_string() && !list.is_flow_style())?;
            match index {
                _ if index < old_end => list.set(index, item).then_some(())?,
                _ if index == list.len() => list.push(item),
                _ => list.insert(index, item),
            }
        }
        (new_end..old_end).rev().for_each(|index| drop(list.remove(index)));
        Some(())
    }
}

fn build_node(value: &Value, is_plain: bool) -> Option<YamlNode> {
    let text =
        if is_plain { super::to_yaml(&serde_json::json!({"value": value})).ok()? } else { format!("value: {value}\n") };
    YamlFile::from_str(&text).ok()?.documents().next()?.get("value")
}

/// Every comment in the document, one to a line.
pub(super) fn extract_comments(document: &str) -> String {
    let comment_nodes = YamlFile::from_str(document).ok().map(|file| file.comments().collect::<Vec<_>>());
    comment_nodes.into_iter().flatten().map(|comment| format!("{}\n", comment.text().trim())).collect()
}
