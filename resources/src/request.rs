use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Delivery, Finish, Kind, Object, ReportStage, Spec, VerdictKind};

/// Each text is stored in the Task's status.
const MAX_TEXT_BYTES: usize = 100_000;

/// When a Request expires, counted from its creation. It is longer than any caller waits.
pub const REQUEST_RETENTION: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

pub type Request = Object<RequestSpec, RequestStatus>;

/// A one-time request about a Task. Commands write Requests; only that Task's reconciler acts on them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RequestSpec {
    /// The Task's name.
    pub task: String,
    /// The Task's uid, so that the Request never applies to a later Task of the same name. Default: any.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub task_uid: String,
    /// The attempt that the Request applies to. Default: the current one.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub attempt: u32,
    /// The requested action.
    pub action: Action,
    /// Additional parameters of some actions.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub details: RequestDetails,
    /// The sender waits for the response. Otherwise a rejection is added to the Task's warnings.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub awaited: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestDetails {
    /// For `verdict`, `reject` and `reply`: the message.
    pub text: Option<String>,
    /// For `verdict`.
    pub verdict: Option<VerdictKind>,
    /// For `finish`.
    pub finish: Option<Finish>,
    /// For `approve` and `reject`: the `status.approval.hash` that was shown.
    pub hash: Option<String>,
    /// For `deliver`: overrides the Task's delivery mode.
    pub delivery: Option<Delivery>,
    /// For `report`: the first stage to make again.
    pub from: Option<ReportStage>,
    /// For `report`: the model that writes the summary.
    pub model: Option<String>,
    /// For `record`: what has become of the Task's pull request.
    #[serde(rename = "pullRequest")]
    pub pull_request: Option<crate::PullRequestRecord>,
}

/// A Request that a reconciler has recorded in its own status, and has yet to create.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingRequest {
    pub name: String,
    pub spec: RequestSpec,
    pub recorded_at: jiff::Timestamp,
    /// The Task's `endedAt` at that time.
    pub task_ended_at: Option<jiff::Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Provision,
    Rebuild,
    Cancel,
    Retry,
    Attach,
    Verdict,
    Finish,
    Approve,
    Reject,
    Reply,
    Rebase,
    Deliver,
    Report,
    Record,
}

impl Action {
    /// Whether users send it, as opposed to a Task's agent.
    pub fn is_user_action(self) -> bool {
        use Action::{Approve, Attach, Cancel, Deliver, Rebase, Reject, Reply, Report, Retry};
        matches!(self, Cancel | Retry | Attach | Approve | Reject | Reply | Rebase | Deliver | Report)
    }

    pub fn requires_user(self) -> bool {
        matches!(self, Self::Approve | Self::Reject | Self::Deliver)
    }
}

impl RequestSpec {
    /// Whether `details.text` is a user's message to the agent, which may contain secrets.
    pub fn has_user_text(&self) -> bool {
        matches!(self.action, Action::Reply | Action::Reject)
    }

    pub fn targets_task(&self, task_uid: &str) -> bool {
        self.task_uid.is_empty() || self.task_uid == task_uid
    }
}

impl Spec for RequestSpec {
    type Status = RequestStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["Request", "request", "requests", "req"]);
    const GENERATED: bool = true;

    fn validate(&self) -> Result<(), String> {
        crate::validate_name(&self.task).map_err(|cause| format!("spec.task: {cause}"))?;
        let text = self.details.text.as_deref().unwrap_or_default();
        match (self.action, self.details.verdict) {
            _ if text.len() > MAX_TEXT_BYTES => {
                Err(format!("the text is longer than the limit of {MAX_TEXT_BYTES} bytes"))
            }
            (Action::Verdict, Some(kind)) => kind.validate(text),
            (Action::Finish, _) => self.details.finish.as_ref().ok_or("spec.details.finish is missing")?.validate(),
            (Action::Record, _) if self.details.pull_request.is_none() => {
                Err("spec.details.pullRequest is missing".into())
            }
            (Action::Reply | Action::Reject, _) if text.trim().is_empty() => Err("say what the agent should do".into()),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RequestPhase {
    #[default]
    Pending,
    Done,
    Failed,
}

/// The result of a Request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestStatus {
    /// Whether the Request has been handled.
    pub phase: RequestPhase,
    /// The response message.
    pub message: String,
    /// After `provision`: what each device showed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub screenshots: Vec<PathBuf>,
}

impl RequestStatus {
    pub fn done(message: impl Into<String>) -> Self {
        Self { phase: RequestPhase::Done, message: message.into(), screenshots: Vec::new() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { phase: RequestPhase::Failed, ..Self::done(message) }
    }

    pub fn is_pending(&self) -> bool {
        self.phase == RequestPhase::Pending
    }
}
