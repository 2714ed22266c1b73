//! Keeping secrets out of flow files, which are meant to be passed on.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use execbro_drivers::secrets::{Redactor, SecretStore, is_password_field};
use execbro_resources::FlowStep;
use serde_json::{Value, json};

use super::fields::to_text;
use super::template::{has_expression, list_strings, map_strings};

const HANDLE_PREFIX: &str = "[secret:";
const STORED_NAME_PREFIX: &str = "FLOW";

/// The values that the `[secret:NAME]` handles in a Task's flows stand for.
pub struct FlowSecrets {
    /// From the `envFile` and the included env files.
    pub variables: BTreeMap<String, String>,
    pub store: SecretStore,
}

impl FlowSecrets {
    pub(crate) fn load_values(&self) -> BTreeMap<String, String> {
        self.store.get_values().into_iter().chain(self.variables.clone()).collect()
    }

    /// Returns `steps` with a handle in place of each known secret, and of each literal password.
    pub fn protect_steps(&self, steps: &[FlowStep]) -> Result<Vec<FlowStep>> {
        let protected = self.protect_json_steps(&Vec::from_iter(steps.iter().map(|step| json!(step))))?;
        Ok(serde_json::from_value(protected.into())?)
    }

    /// As [`Self::protect_steps`], for Maestro commands too.
    pub(super) fn protect_json_steps(&self, steps: &[Value]) -> Result<Vec<Value>> {
        let mut redactor = Redactor::from_environment();
        self.variables.iter().for_each(|(name, value)| redactor.add_variable(name, value));
        self.store.load_digests(&mut redactor);
        let mut steps = steps.to_vec();
        self.protect_passwords(&mut steps, &mut false)?;
        let mut protect_text = |text: &str| {
            let mut protected = text.to_owned();
            let matches = if has_handle(text) { Vec::new() } else { redactor.find_matches(text.as_bytes()) };
            for secret_match in matches.into_iter().rev() {
                let handle = self.create_handle(&text[secret_match.range.clone()])?;
                protected.replace_range(secret_match.range, &handle);
            }
            Ok(protected)
        };
        // A bare word is a command's name.
        steps
            .iter()
            .map(|step| if step.is_string() { Ok(step.clone()) } else { map_strings(step, &mut protect_text) })
            .collect()
    }

    /// `is_password_focused`: whether the latest tap was on a field that asks for a credential.
    fn protect_passwords(&self, steps: &mut [Value], is_password_focused: &mut bool) -> Result<()> {
        for (name, arguments) in steps.iter_mut().filter_map(Value::as_object_mut).flat_map(|step| {
            // `into` must be read before `type`.
            let mut fields = Vec::from_iter(step);
            fields.sort_by_key(|(name, _)| *name != "into");
            fields
        }) {
            match name.as_str() {
                "tap" | "into" | "tapOn" => {
                    *is_password_focused = list_strings(arguments).into_iter().any(is_password_field)
                }
                "type" | "inputText" if *is_password_focused => {
                    let value = if arguments.is_object() { &mut arguments["text"] } else { arguments };
                    let is_literal = |text: &String| {
                        !text.is_empty() && !has_handle(text) && (name == "type" || !has_expression(text))
                    };
                    if let Some(password) = to_text(value).filter(is_literal) {
                        *value = self.create_handle(&password)?.into();
                    }
                }
                _ => {
                    let env = arguments.get_mut("env").and_then(Value::as_object_mut).into_iter().flatten();
                    for (_, value) in env.filter(|(name, _)| is_password_field(name)) {
                        if let Some(password) = to_text(value).filter(|text| !text.is_empty() && !has_expression(text))
                        {
                            *value = self.create_handle(&password)?.into();
                        }
                    }
                    if let Some(Value::Array(commands)) = arguments.get_mut("commands") {
                        self.protect_passwords(commands, is_password_focused)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn create_handle(&self, value: &str) -> Result<String> {
        let name = match self.load_values().into_iter().find(|(_, known_value)| known_value == value) {
            Some((name, _)) => name,
            None => self.store.save_value(STORED_NAME_PREFIX, value)?,
        };
        Ok(format!("{HANDLE_PREFIX}{name}]"))
    }
}

pub(super) fn has_handle(text: &str) -> bool {
    text.contains(HANDLE_PREFIX)
}

pub(super) fn list_handle_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(HANDLE_PREFIX).skip(1).filter_map(|rest| Some(rest.split_once(']')?.0))
}

/// The names in the handles of `steps`.
pub fn secret_names(steps: &[FlowStep]) -> impl Iterator<Item = &str> {
    let texts = steps.iter().flat_map(|step| [&step.tap, &step.r#type, &step.into, &step.expect, &step.expect_no]);
    texts.flatten().flat_map(|text| list_handle_names(text))
}

/// Returns `text` with each handle replaced by what `get_value` returns for its name.
pub(super) fn replace_handles(text: &str, get_value: impl Fn(&str) -> Result<String>) -> Result<String> {
    let mut parts = text.split(HANDLE_PREFIX);
    let mut replaced = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        replaced += &match part.split_once(']') {
            Some((name, rest)) => get_value(name)? + rest,
            None => format!("{HANDLE_PREFIX}{part}"),
        };
    }
    Ok(replaced)
}

/// Returns `text` with each handle replaced by its entry in `values`.
pub(super) fn resolve_handles(text: &str, values: &BTreeMap<String, String>) -> Result<String> {
    replace_handles(text, |name| values.get(name).cloned().with_context(|| format!("the secret {name} is not set")))
}

pub(super) fn resolve_step(step: &FlowStep, values: &BTreeMap<String, String>) -> Result<FlowStep> {
    Ok(serde_json::from_value(map_strings(&json!(step), &mut |text| resolve_handles(text, values))?)?)
}

#[cfg(test)]
mod tests {
    use execbro_disk::Home;

    use super::*;

    #[test]
    fn a_flow_file_has_handles_that_resolve_to_the_original_steps() {
        let directory = tempfile::tempdir().unwrap();
        let secrets = FlowSecrets {
            variables: [("COUPON".to_owned(), "planted-1234".to_owned())].into(),
            store: SecretStore::new(&Home::open(directory.path()).unwrap(), "a", "uid"),
        };
        let steps = json!([
            {"type": "abc", "into": "newPassword"},
            {"type": "planted-1234", "into": "code"},
            {"type": "Milk", "into": "note"},
            {"tapOn": {"id": "pin"}},
            {"repeat": {"times": 1, "commands": ["eraseText", {"inputText": "4711"}]}},
            {"expect": "Applied planted-1234"},
        ]);
        let protected = secrets.protect_json_steps(steps.as_array().unwrap()).unwrap();
        let expected = json!([
            {"type": "[secret:FLOW_1]", "into": "newPassword"},
            {"type": "[secret:COUPON]", "into": "code"},
            {"type": "Milk", "into": "note"},
            {"tapOn": {"id": "pin"}},
            {"repeat": {"times": 1, "commands": ["eraseText", {"inputText": "[secret:FLOW_2]"}]}},
            {"expect": "Applied [secret:COUPON]"},
        ]);
        assert_eq!(json!(protected), expected);
        let resolved = map_strings(&expected, &mut |text| resolve_handles(text, &secrets.load_values()));
        assert_eq!(resolved.unwrap(), steps);
    }
}
