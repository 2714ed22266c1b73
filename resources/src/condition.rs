use std::fmt::Display;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ConditionReason;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::VariantNames,
)]
pub enum ConditionType {
    Accepted,
    WorkspaceReady,
    DevicesReady,
    ChecksPassed,
    Verified,
    Delivered,
    Complete,
    Ready,
    Synced,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// One fact about an object, in the Kubernetes form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect of the object that the condition describes.
    pub r#type: ConditionType,
    /// Whether the condition is true.
    pub status: ConditionStatus,
    /// The cause of `status`, as one word.
    pub reason: String,
    /// The cause of `status`, as a sentence.
    pub message: String,
    /// When `status` last changed.
    #[schemars(with = "String")]
    pub last_transition_time: Timestamp,
}

impl Condition {
    pub fn has_reason(&self, reason: ConditionReason) -> bool {
        self.reason == <&str>::from(reason)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, r#type: ConditionType) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn is_true(&self, r#type: ConditionType) -> bool {
        self.get(r#type).is_some_and(|condition| condition.status == ConditionStatus::True)
    }

    pub fn has_reason(&self, r#type: ConditionType, reason: ConditionReason) -> bool {
        self.get(r#type).is_some_and(|condition| condition.has_reason(reason))
    }

    /// Updates `last_transition_time` only when `status` changes.
    pub fn set(
        &mut self,
        r#type: ConditionType,
        status: ConditionStatus,
        reason: impl Display,
        message: &str,
        now: Timestamp,
    ) {
        let unchanged = self.get(r#type).filter(|old| old.status == status);
        let last_transition_time = unchanged.map_or(now, |old| old.last_transition_time);
        self.remove(r#type);
        self.0.push(Condition {
            r#type,
            status,
            reason: reason.to_string(),
            message: message.into(),
            last_transition_time,
        });
        self.0.sort_by_key(|condition| condition.r#type);
    }

    pub fn remove(&mut self, r#type: ConditionType) {
        self.0.retain(|condition| condition.r#type != r#type);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }
}
