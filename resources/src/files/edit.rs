//! Edits objects in a file and preserves the rest of the file's text.

use std::collections::HashMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::fields::{self, Style};
use super::parse::parse_document_or_list;
use super::{Format, find_document_ranges, parse_manifests, split_front_matter, trim_blank_lines};
use crate::{FileContext, Key, Manifest};

/// Each object's new content, or `None` to remove the object.
pub type Rewrite = HashMap<Key, Option<Manifest>>;

pub fn to_yaml(value: &impl Serialize) -> Result<String, String> {
    serde_saphyr::to_string(value).map_err(|error| error.to_string())
}

pub fn render_document(document: &Value, format: Format) -> Result<String, String> {
    if format == Format::Json { Ok(format!("{document:#}\n")) } else { to_yaml(document) }
}

/// Returns `text` with `changes` applied, or `None` if no object remains.
pub fn rewrite_file(
    path: &Path,
    text: &str,
    changes: &Rewrite,
    file_context: &dyn FileContext,
) -> Result<Option<String>, String> {
    let format = Format::from_path(path).unwrap_or(Format::Yaml);
    let get_updated_manifest = |old: &Manifest| changes.get(&old.key).cloned().unwrap_or_else(|| Some(old.clone()));
    if format == Format::Markdown {
        let old = parse_manifests(path, text, file_context).map_err(|error| error.to_string())?.remove(0);
        return get_updated_manifest(&old).map(|new| edit_markdown(path, text, &old, &new, file_context)).transpose();
    }
    let mut result = String::new();
    let mut has_objects = false;
    for document in find_document_ranges(text).into_iter().map(|range| &text[range]) {
        let old = parse_document_or_list(document, file_context).map_err(|error| error.to_string())?;
        let new: Vec<Manifest> = old.iter().filter_map(get_updated_manifest).collect();
        has_objects |= !new.is_empty();
        let round_trips =
            |edited: &String| parse_document_or_list(edited, file_context).is_ok_and(|parsed| parsed == new);
        result += &match (old.as_slice(), new.as_slice()) {
            _ if old == new => document.to_owned(),
            (_, []) => String::new(),
            ([old], [new]) => {
                let patch = compute_patch(&old.to_document(), &new.to_document(), "/spec");
                let edited = edit_document(document, format, (&old.to_document(), &patch), round_trips);
                edited.map_or_else(|| replace_document(document, &new.to_document(), format), Ok)?
            }
            _ => {
                let items: Vec<Value> = new.iter().map(Manifest::to_document).collect();
                replace_document(document, &json!({"apiVersion": "v1", "kind": "List", "items": items}), format)?
            }
        };
    }
    Ok(has_objects.then_some(result))
}

/// A new `prompt` also removes `promptFile`, and a boolean that becomes false keeps its line.
fn compute_patch(old: &Value, new: &Value, spec_pointer: &str) -> Value {
    let mut patch = fields::compute_merge_patch(old, new);
    if let Some(Value::Object(spec)) = patch.pointer_mut(spec_pointer) {
        let was_enabled = |field: &str| old.pointer(&format!("{spec_pointer}/{field}")) == Some(&Value::Bool(true));
        spec.iter_mut()
            .filter(|(field, value)| value.is_null() && was_enabled(field))
            .for_each(|(_, value)| *value = false.into());
        if spec.contains_key("prompt") {
            spec.insert("promptFile".into(), Value::Null);
        }
    }
    patch
}

fn edit_document(
    document: &str,
    format: Format,
    (old, patch): (&Value, &Value),
    round_trips: impl Fn(&String) -> bool,
) -> Option<String> {
    if let (Format::Json, Ok(mut content)) = (format, serde_json::from_str::<Value>(document)) {
        json_patch::merge(&mut content, patch);
        return render_document(&content, format).ok().filter(round_trips);
    }
    [Style::Plain, Style::Quoted]
        .into_iter()
        .filter_map(|style| fields::apply_merge_patch(document, (old, patch), style))
        .find(round_trips)
}

/// The fallback when an in-place edit is impossible, as for an aliased value. Comments move to the top.
fn replace_document(document: &str, content: &Value, format: Format) -> Result<String, String> {
    let marker = if document.starts_with("---") { "---\n" } else { "" };
    let comments = if format == Format::Json { String::new() } else { fields::extract_comments(document) };
    Ok(format!("{marker}{comments}{}", render_document(content, format)?))
}

fn edit_markdown(
    path: &Path,
    text: &str,
    old: &Manifest,
    new: &Manifest,
    file_context: &dyn FileContext,
) -> Result<String, String> {
    let (front_matter_text, body) = split_front_matter(text).ok_or("the file has no front matter")?;
    let body_is_prompt = !body.trim().is_empty();
    let to_front_matter = |manifest: &Manifest| {
        let mut content = manifest.spec.clone();
        for (field, entries) in [("labels", &manifest.labels), ("annotations", &manifest.annotations)] {
            json_patch::merge(&mut content, &json!({field: (!entries.is_empty()).then_some(entries)}));
        }
        content.as_object_mut().filter(|_| body_is_prompt).map(|content| content.shift_remove("prompt"));
        content
    };
    let prompt = trim_blank_lines(new.spec["prompt"].as_str().unwrap_or_default());
    let new_body = if body_is_prompt && old.spec["prompt"] != prompt { &format!("\n{prompt}\n") } else { body };
    let join_with_body = |front_matter_text: &str| format!("{front_matter_text}---\n{new_body}");
    let round_trips = |front_matter_text: &String| {
        parse_manifests(path, &join_with_body(front_matter_text), file_context)
            .is_ok_and(|parsed| parsed.iter().map(to_front_matter).eq([to_front_matter(new)]))
    };
    let edited = edit_document(
        front_matter_text,
        Format::Yaml,
        (&to_front_matter(old), &compute_patch(&to_front_matter(old), &to_front_matter(new), "")),
        round_trips,
    );
    Ok(join_with_body(
        &edited.map_or_else(
            || replace_document(front_matter_text.trim_start(), &to_front_matter(new), Format::Yaml),
            Ok,
        )?,
    ))
}
