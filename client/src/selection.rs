//! Selects the objects that a command applies to, in kubectl's syntax.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail, ensure};
use execbro_resources::{KINDS, Key, Kind, Object, Summary, find_closest_match};
use jiff::Timestamp;
use serde_json::Value;

use crate::{Client, FieldSelector, Selector, Template, to_public_document};

#[derive(Debug, Clone)]
pub enum Selection {
    /// `tasks`, `tasks,repos` or `all`.
    Kinds(Vec<&'static Kind>),
    /// `task a b`, or `task/a repo/b`.
    Named(Vec<Key>),
}

pub fn find_kind(argument: &str) -> Result<&'static Kind> {
    Kind::find(argument).with_context(|| {
        let plurals = KINDS.map(|kind| kind.plural);
        match find_closest_match(argument, plurals) {
            Some(suggestion) => format!("there is no resource type {argument:?}; did you mean {suggestion}?"),
            None => format!("there is no resource type {argument:?}; the types are {}", plurals.join(", ")),
        }
    })
}

impl Selection {
    pub fn parse(arguments: &[String]) -> Result<Self> {
        let Some((first, names)) = arguments.split_first() else {
            bail!("name a resource type, such as `tasks`, or an object, such as `task/NAME`")
        };
        if first.contains('/') {
            let key = |argument: &String| {
                let (kind_name, name) = argument
                    .split_once('/')
                    .with_context(|| format!("write {argument:?} as TYPE/NAME, like the first argument"))?;
                Ok(Key { kind: find_kind(kind_name)?, name: name.to_owned() })
            };
            return arguments.iter().map(key).collect::<Result<_>>().map(Self::Named);
        }
        let kinds: Vec<&Kind> = match first.as_str() {
            "all" => KINDS.into_iter().filter(|kind| !kind.generated).collect(),
            _ => first.split(',').map(find_kind).collect::<Result<_>>()?,
        };
        let keys = kinds.iter().flat_map(|kind| names.iter().map(|name| Key { kind, name: name.clone() }));
        Ok(if names.is_empty() { Self::Kinds(kinds) } else { Self::Named(keys.collect()) })
    }

    pub fn includes(&self, key: &Key) -> bool {
        match self {
            Self::Kinds(kinds) => kinds.contains(&key.kind),
            Self::Named(keys) => keys.contains(key),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Query {
    pub selection: Selection,
    pub labels: Option<Selector>,
    pub fields: Option<FieldSelector>,
    pub sort_by: Option<Template>,
}

pub struct SelectionResult<T> {
    pub items: Vec<(Key, T)>,
    /// A [`crate::NotFound`] for each name that matches no object.
    pub missing: Vec<anyhow::Error>,
}

impl Query {
    /// Whether the query has names or selectors. A type alone is too broad for `delete` or `wait`.
    pub fn is_specific(&self) -> bool {
        matches!(self.selection, Selection::Named(_)) || self.labels.is_some() || self.fields.is_some()
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.labels.as_ref().is_none_or(|labels| labels.matches(&object.metadata.labels))
            && self.fields.as_ref().is_none_or(|fields| fields.matches(&to_public_document(object)))
    }
}

impl Client {
    pub fn select_objects(&self, query: &Query) -> Result<SelectionResult<Object>> {
        let mut result = SelectionResult { items: Vec::new(), missing: Vec::new() };
        match &query.selection {
            Selection::Named(keys) => {
                for key in keys {
                    match self.store.get(key)? {
                        Some(object) => result.items.push((key.clone(), object)),
                        None => result.missing.push(self.build_not_found_error(key)),
                    }
                }
            }
            Selection::Kinds(kinds) => {
                query.fields.iter().try_for_each(|fields| fields.validate_fields(kinds))?;
                for kind in kinds {
                    let with_key = |object: Object| (Key { kind, name: object.name().to_owned() }, object);
                    result.items.extend(self.store.list(kind)?.into_iter().map(with_key));
                }
            }
        }
        result.items.retain(|(_, object)| query.matches(object));
        if let Some(path) = &query.sort_by {
            result.items = sort_objects(result.items, path)?;
        }
        Ok(result)
    }

    /// Like `select_objects`, but returns summaries, which is much faster for many objects.
    pub fn select_summaries(&self, query: &Query) -> Result<SelectionResult<Summary>> {
        let (Selection::Kinds(kinds), None, None) = (&query.selection, &query.fields, &query.sort_by) else {
            let SelectionResult { items, missing } = self.select_objects(query)?;
            let summarize = |(key, object): (Key, Object)| Ok((key.clone(), Summary::from_object(key.kind, object)?));
            return Ok(SelectionResult { items: items.into_iter().map(summarize).collect::<Result<_>>()?, missing });
        };
        let mut items = Vec::new();
        for kind in kinds {
            let is_selected =
                |summary: &Summary| query.labels.as_ref().is_none_or(|labels| labels.matches(&summary.labels));
            let summaries = self.store.list_summaries(kind)?.into_iter().filter(is_selected);
            items.extend(summaries.map(|summary| (Key { kind, name: summary.name.clone() }, summary)));
        }
        Ok(SelectionResult { items, missing: Vec::new() })
    }
}

/// Sorts `items` within each kind. Objects without the field `path` come first.
fn sort_objects(items: Vec<(Key, Object)>, path: &Template) -> Result<Vec<(Key, Object)>> {
    let mut ranked: Vec<_> =
        items.into_iter().map(|item| (path.query_first(&to_public_document(&item.1)), item)).collect();
    ensure!(
        ranked.is_empty() || ranked.iter().any(|(value, _)| !value.is_null()),
        "no object has the field to sort by"
    );
    for group in ranked.chunk_by_mut(|(_, a), (_, b)| a.0.kind == b.0.kind) {
        group.sort_by(|(a, _), (b, _)| compare_values(a, b));
    }
    Ok(ranked.into_iter().map(|(_, item)| item).collect())
}

fn compare_values(a: &Value, b: &Value) -> Ordering {
    let to_number = |value: &Value| value.as_f64().unwrap_or(f64::NEG_INFINITY);
    let to_timestamp = |value: &Value| value.as_str().and_then(|text| text.parse::<Timestamp>().ok());
    to_number(a)
        .total_cmp(&to_number(b))
        .then_with(|| (to_timestamp(a), a.as_bool(), a.as_str()).cmp(&(to_timestamp(b), b.as_bool(), b.as_str())))
}
