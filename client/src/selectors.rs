//! kubectl's label and field selectors.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use execbro_resources::Kind;
use serde_json::Value;

#[derive(Debug, Clone)]
struct Term {
    key: String,
    /// `None` requires only that the key exists.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Term {
    fn parse(term: &str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, list)) = term.split_once('(') {
            let (key, operator) =
                head.trim().rsplit_once(' ').filter(|(_, operator)| ["in", "notin"].contains(operator))?;
            (key, Some(list.trim_end().strip_suffix(')')?.split(',').collect()), operator == "notin")
        } else if let Some((key, value)) = term.split_once('=') {
            (key.trim_end_matches('!'), Some(vec![value.strip_prefix('=').unwrap_or(value)]), key.ends_with('!'))
        } else {
            (term.trim().trim_start_matches('!'), None, term.trim().starts_with('!'))
        };
        let key = key.trim();
        let values = values
            .map(|raw_values: Vec<&str>| raw_values.iter().map(|raw_value| raw_value.trim().to_owned()).collect());
        let is_valid_key = !key.is_empty() && !key.contains([' ', '!', ')', '<', '>']);
        is_valid_key.then(|| Self { key: key.to_owned(), values, negated })
    }

    fn matches_value(&self, actual: Option<&String>) -> bool {
        actual.is_some_and(|actual| self.values.as_ref().is_none_or(|values| values.contains(actual))) != self.negated
    }
}

fn parse_terms(text: &str) -> Option<Vec<Term>> {
    let mut in_list = false;
    let is_term_separator = |c: char| {
        in_list = c == '(' || (in_list && c != ')');
        c == ',' && !in_list
    };
    text.split(is_term_separator).map(Term::parse).collect()
}

/// `team=orders,tier!=free,urgent,!draft,size in (s,m)`
#[derive(Debug, Clone)]
pub struct Selector(Vec<Term>);

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_terms(text)
            .map(Self)
            .context("write each term as KEY=VALUE, KEY!=VALUE, KEY, !KEY, KEY in (A,B) or KEY notin (A,B)")
    }
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|term| term.matches_value(labels.get(&term.key)))
    }
}

/// `status.phase=Running,spec.repo!=shop`, on any field.
#[derive(Debug, Clone)]
pub struct FieldSelector(Vec<Term>);

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let terms = parse_terms(text).filter(|terms| terms.iter().all(|term| term.values.is_some()));
        terms.map(Self).context("write each term as FIELD=VALUE or FIELD!=VALUE, such as status.phase=Running")
    }
}

impl FieldSelector {
    /// A misspelled field must not silently match everything or nothing.
    pub(crate) fn validate_fields(&self, kinds: &[&Kind]) -> Result<()> {
        for Term { key, .. } in &self.0 {
            let pointer = format!("/properties/{}", key.replace('.', "/properties/"));
            let is_field = kinds.iter().any(|kind| kind.schema().pointer(&pointer).is_some());
            ensure!(
                is_field,
                "field label not supported: {key}; `execbro explain {}` lists the fields",
                kinds[0].singular
            );
        }
        Ok(())
    }

    pub(crate) fn matches(&self, document: &Value) -> bool {
        self.0.iter().all(|term| match term.key.split('.').fold(document, |value, field| &value[field]) {
            // False and empty fields are omitted from a serialized object.
            Value::Null => {
                term.values.iter().flatten().any(|value| value.is_empty() || value == "false") != term.negated
            }
            Value::String(text) => term.matches_value(Some(text)),
            other => term.matches_value(Some(&other.to_string())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_selectors_match_kubectl_behavior() {
        let labels = BTreeMap::from([("team".to_owned(), "orders".to_owned())]);
        let matches = |text: &str| text.parse::<Selector>().map(|selector| selector.matches(&labels)).ok();
        for matching_selector in
            ["team", "team=orders", "team == orders", "tier!=free", "!tier", "team in (a, orders),!x", "x notin (a)"]
        {
            assert_eq!(matches(matching_selector), Some(true), "{matching_selector}");
        }
        for non_matching_selector in ["!team", "team!=orders", "team=", "team notin (a,orders)", "team,tier"] {
            assert_eq!(matches(non_matching_selector), Some(false), "{non_matching_selector}");
        }
        for invalid_selector in ["", "a b", "team in a", "team in (a", "=x", "a,", "!a=b"] {
            assert_eq!(matches(invalid_selector), None, "{invalid_selector}");
        }
    }
}
