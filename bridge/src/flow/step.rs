//! A loaded flow's steps.

use std::fmt;

use execbro_resources::FlowStep;
use serde_json::{Value, json};

/// The entries of an `env`, whose values may have expressions.
pub(super) type Variables = Vec<(String, String)>;

#[derive(Debug, Clone)]
pub(super) struct Step {
    /// Such as `3.2` for the second step inside the third, or `onFlowStart.1`.
    pub number: String,
    /// `file:line`, for a step from YAML.
    pub location: Option<String>,
    /// The step as written, without the steps inside it.
    pub description: String,
    pub is_optional: bool,
    pub kind: StepKind,
}

/// Conditions and arguments keep their expressions until they run.
#[derive(Debug, Clone)]
pub(super) enum StepKind {
    Shorthand(FlowStep),
    Command {
        name: String,
        arguments: Value,
    },
    Script {
        condition: Value,
        env: Variables,
        file_name: String,
        source: String,
    },
    Subflow {
        condition: Value,
        env: Variables,
        block: Block,
    },
    Repeat {
        condition: Value,
        times: Value,
        block: Block,
    },
    Retry {
        max_retries: Value,
        env: Variables,
        block: Block,
    },
    /// With the name of what is not supported.
    Unsupported(String),
}

/// The content of a flow file, or inline `commands`.
#[derive(Debug, Clone, Default)]
pub(super) struct Block {
    /// The header's `appId` or `url`.
    pub app_id: Option<String>,
    pub env: Variables,
    pub on_start: Vec<Step>,
    pub steps: Vec<Step>,
    pub on_complete: Vec<Step>,
}

impl Block {
    /// In the order in which they run.
    pub fn list_steps(&self) -> impl Iterator<Item = &Step> {
        self.on_start.iter().chain(&self.steps).chain(&self.on_complete)
    }
}

impl Step {
    /// As `description`, but a JSON step is written as a Maestro command is: `type: "Milk", into: "note-input"`.
    pub fn describe_for_reviewer(&self) -> String {
        let StepKind::Shorthand(shorthand) = &self.kind else { return self.description.clone() };
        let fields = json!(shorthand).as_object().cloned().unwrap_or_default();
        Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}: {value}"))).join(", ")
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(formatter, "step {} ({location})", self.number),
            None => write!(formatter, "step {}", self.number),
        }
    }
}

/// The number of the step at `index` inside the step `parent`, which is empty at the top level.
pub(super) fn format_step_number(parent: &str, index: usize) -> String {
    if parent.is_empty() { (index + 1).to_string() } else { format!("{parent}.{}", index + 1) }
}

/// Whether `step` is one of execbro's JSON steps rather than a Maestro command. Both have a `swipe`.
pub(super) fn is_shorthand(step: &Value) -> bool {
    step["swipe"].is_string()
        || ["tap", "type", "into", "key", "expect", "expectNo"].iter().any(|key| step.get(key).is_some())
}
