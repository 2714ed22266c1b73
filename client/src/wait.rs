use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use execbro_resources::{ConditionType, Key, Object, OperationSpec, Spec, WaitOutcome, WaitTarget, find_closest_match};
use serde_json::Value;
use strum::VariantNames;

use crate::{Client, Template, WaitResult, to_public_document};

/// What `wait --for` waits for.
#[derive(Debug, Clone)]
pub enum WaitCondition {
    Condition {
        name: &'static str,
        status: String,
    },
    /// The path has this value, or any value.
    Path(Template, Option<String>),
    Created,
    /// For an Operation.
    Progress(WaitTarget),
    Deleted,
}

impl FromStr for WaitCondition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(condition) = text.strip_prefix("condition=") {
            let (requested, status) = condition.split_once('=').unwrap_or((condition, "True"));
            let condition_names = ConditionType::VARIANTS.iter().copied();
            let name =
                condition_names.clone().find(|name| name.eq_ignore_ascii_case(requested)).with_context(|| {
                    match find_closest_match(requested, condition_names) {
                        Some(suggestion) => format!("there is no condition {requested}; did you mean {suggestion}?"),
                        None => format!(
                            "there is no condition {requested}; they are {}",
                            ConditionType::VARIANTS.join(", ")
                        ),
                    }
                })?;
            return Ok(Self::Condition { name, status: status.to_owned() });
        }
        if let Some(path) = text.strip_prefix("jsonpath=") {
            let path = path.replace('\'', "\"");
            let end = path.rfind(['}', ']']).unwrap_or_default();
            let (path, value) = path.split_at(path[end..].find('=').map_or(path.len(), |index| end + index));
            let value = value.strip_prefix('=').map(|value| value.trim_matches('"').to_owned());
            return Ok(Self::Path(Template::from_field(path.trim_matches('"'))?, value));
        }
        match text {
            "create" => Ok(Self::Created),
            "delete" => Ok(Self::Deleted),
            "completion" | "exit" => Ok(Self::Progress(text.parse()?)),
            _ => text
                .strip_prefix("milestone=")
                .map(|name| Self::Progress(WaitTarget::Milestone(name.to_owned())))
                .context(
                    "expected condition=NAME, jsonpath={.PATH}=VALUE, create or delete; or for an Operation \
                 milestone=NAME, completion or exit",
                ),
        }
    }
}

/// Calls `probe` at increasing intervals until it returns a value. Returns `None` after `timeout`.
pub fn poll_until<T>(timeout: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started_at = Instant::now();
    loop {
        let result = probe()?;
        if result.is_some() || started_at.elapsed() >= timeout {
            return Ok(result);
        }
        std::thread::sleep((started_at.elapsed() / 20).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}

fn has_condition(object: &Object, name: &str, status: &str) -> bool {
    let is_match = |condition: &Value| {
        condition["type"] == name
            && condition["status"].as_str().is_some_and(|actual| actual.eq_ignore_ascii_case(status))
    };
    object.status["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(is_match))
}

impl Client {
    /// Returns a description of the result. Fails immediately if the Task completes without meeting `wait_condition`.
    pub fn wait_for_condition(
        &self,
        key: &Key,
        uid: &str,
        wait_condition: &WaitCondition,
        timeout: Duration,
    ) -> Result<String> {
        if let WaitCondition::Progress(target) = wait_condition {
            ensure!(key.kind == OperationSpec::KIND, "only an Operation has milestones; try condition=Complete");
            let WaitResult { outcome, cause, .. } = self.await_operation(&key.name, target, timeout)?;
            ensure!(outcome == WaitOutcome::Completed, "{key} {outcome}: {cause}");
            return Ok(format!("{outcome}: {cause}"));
        }
        let mut status_text = String::new();
        let reached = poll_until(timeout, || {
            let object = self.store.get(key)?;
            let object = match (wait_condition, object) {
                (WaitCondition::Deleted, object) => {
                    return Ok(object.is_none_or(|object| object.metadata.uid != uid).then_some(()));
                }
                (WaitCondition::Created, object) => return Ok(object.map(drop)),
                (_, None) => bail!("{key} was deleted"),
                // The caller means the object's successor, if there is one.
                (_, Some(object)) if object.is_deleting() => return Ok(None),
                // As in kubectl, a condition counts only if it is about the current spec.
                (WaitCondition::Condition { .. }, Some(object))
                    if object.status["observedGeneration"] != object.metadata.generation =>
                {
                    return Ok(None);
                }
                (_, Some(object)) => object,
            };
            let get_status_field = |field: &str| object.status[field].as_str().unwrap_or_default();
            status_text =
                format!("{} {}", get_status_field("phase"), get_status_field("message")).trim().replacen(' ', ": ", 1);
            let is_met = match wait_condition {
                WaitCondition::Condition { name, status } => has_condition(&object, name, status),
                WaitCondition::Path(path, value) => {
                    let actual = path.query_strings(&to_public_document(&object));
                    value.as_ref().map_or(!actual.is_empty(), |value| actual == [value.as_str()])
                }
                WaitCondition::Created | WaitCondition::Deleted | WaitCondition::Progress(_) => false,
            };
            if !is_met && has_condition(&object, "Complete", "True") {
                bail!("{key} ended without meeting the condition. {status_text}");
            }
            Ok(is_met.then_some(()))
        })?;
        reached.map(|()| "condition met".to_owned()).with_context(|| {
            let message_prefix =
                if timeout.is_zero() { "condition not met for" } else { "timed out waiting for the condition on" };
            format!("{message_prefix} {}/{}\n{status_text}", key.kind.plural, key.name).trim_end().to_owned()
        })
    }
}
