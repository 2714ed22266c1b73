//! Flows: a few steps on the running app, which the controller can replay.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_STEPS: usize = 50;

/// Exactly one of tap, type, key, swipe, expect and expectNo. Targets are a testID or text on the screen.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FlowStep {
    /// What to tap.
    pub tap: Option<String>,
    /// Replaces the text of the field `into`.
    pub r#type: Option<String>,
    /// A field's testID, placeholder or label.
    pub into: Option<String>,
    /// Such as enter or back.
    pub key: Option<String>,
    /// The way that the finger moves.
    pub swipe: Option<Direction>,
    /// Waits until this is on the screen.
    pub expect: Option<String>,
    /// Waits until this is not.
    pub expect_no: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Up,
    Down,
    Left,
    Right,
}

impl FlowStep {
    pub fn validate(&self) -> Result<(), &'static str> {
        let targets = [&self.tap, &self.into, &self.key, &self.expect, &self.expect_no];
        let action_count = targets.iter().filter(|target| target.is_some()).count() + usize::from(self.swipe.is_some());
        if self.r#type.is_some() != self.into.is_some() {
            Err("`type` and `into` go together")
        } else if action_count != 1 {
            Err("give exactly one of tap, type, key, swipe, expect and expectNo")
        } else if targets.into_iter().flatten().any(|target| target.trim().is_empty()) {
            Err("its target is empty")
        } else {
            Ok(())
        }
    }
}

/// The last of `steps` must be an assertion, or the flow would verify nothing.
pub fn validate_flow(steps: &[FlowStep]) -> Result<(), String> {
    for (index, step) in steps.iter().enumerate() {
        step.validate().map_err(|cause| format!("step {}: {cause}", index + 1))?;
    }
    if steps.len() > MAX_STEPS {
        return Err(format!("it has {} steps, and at most {MAX_STEPS} are allowed", steps.len()));
    }
    let ends_with_assertion = steps.last().is_some_and(|last| last.expect.is_some() || last.expect_no.is_some());
    ends_with_assertion.ok_or_else(|| "its last step must be expect or expectNo".into())
}

/// The last step also detects an existing sign-in, so it must be `expect`.
pub fn validate_sign_in(steps: &[FlowStep]) -> Result<(), String> {
    match steps.last() {
        None => Ok(()),
        Some(last) if last.expect.is_none() => {
            Err("its last step must expect something that only a signed-in user sees".into())
        }
        Some(_) => validate_flow(steps),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn invalid_flows_are_rejected() {
        let check = |steps| validate_flow(&serde_json::from_value::<Vec<FlowStep>>(steps).unwrap());
        assert_eq!(check(json!([{"type": "", "into": "name"}, {"swipe": "up"}, {"expectNo": "Ann"}])), Ok(()));
        for (steps, cause) in [
            (json!([]), "its last step must be expect or expectNo"),
            (json!([{"tap": "a"}]), "its last step must be expect or expectNo"),
            (json!([{"expect": " "}]), "step 1: its target is empty"),
            (json!([{"tap": "a"}, {"type": "b"}]), "step 2: `type` and `into` go together"),
            (json!([{"tap": "a", "expect": "b"}]), "step 1: give exactly one of"),
        ] {
            assert!(check(steps).unwrap_err().starts_with(cause), "{cause}");
        }
    }
}
