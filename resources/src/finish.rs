//! What an agent declares when it ends its turn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_SUMMARY_BYTES: usize = 50_000;
const MAX_COMMIT_MESSAGE_BYTES: usize = 10_000;
const MAX_TITLE_CHARS: usize = 72;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FinishOutcome {
    Done,
    // If these were rejected and the agent then exited, the Task would succeed.
    #[serde(alias = "partial", alias = "incomplete", alias = "failed", alias = "error")]
    #[strum(
        serialize = "blocked",
        serialize = "partial",
        serialize = "incomplete",
        serialize = "failed",
        serialize = "error"
    )]
    Blocked,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Finish {
    /// `done` if the whole task is complete, otherwise `blocked`.
    pub outcome: FinishOutcome,
    /// Markdown for the reviewer: what changed, what was tested and what was assumed; or what blocks the task.
    pub summary: String,
    /// The message of this turn's commit, in the repository's convention. Default: the Task's title.
    #[serde(alias = "commit_message")]
    pub commit_message: Option<String>,
    /// The pull request's title, in at most 72 characters. Default: the Task's title.
    pub title: Option<String>,
}

impl Finish {
    /// Makes a `blocked` declaration valid. If it were rejected and the agent then exited, the Task would succeed.
    #[must_use]
    pub fn repair_if_blocked(mut self) -> Self {
        if self.outcome != FinishOutcome::Blocked || self.validate().is_ok() {
            return self;
        }
        self.summary.truncate(self.summary.floor_char_boundary(MAX_SUMMARY_BYTES));
        if self.summary.trim().is_empty() {
            self.summary = "No reason was given.".to_owned();
        }
        Self { commit_message: None, title: None, ..self }
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.summary.trim().is_empty() {
            return Err("summary is empty: describe the change, or what blocks the task".into());
        }
        let fields = [
            ("summary", Some(&self.summary), MAX_SUMMARY_BYTES),
            ("commitMessage", self.commit_message.as_ref(), MAX_COMMIT_MESSAGE_BYTES),
        ];
        for (name, text, max_bytes) in fields {
            if text.is_some_and(|text| text.len() > max_bytes) {
                return Err(format!("{name} is longer than the limit of {max_bytes} bytes"));
            }
        }
        let is_invalid = |character: char| character.is_control() && !['\n', '\r', '\t'].contains(&character);
        if self.commit_message.as_ref().is_some_and(|message| message.contains(is_invalid)) {
            return Err("commitMessage contains a control character".into());
        }
        let title = self.title.as_deref().unwrap_or_default().trim();
        if title.contains(char::is_control) || title.chars().count() > MAX_TITLE_CHARS {
            return Err(format!("title must be one line of at most {MAX_TITLE_CHARS} characters"));
        }
        Ok(())
    }
}

/// What the agent has declared with `finish`.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FinishState {
    /// Declared since the agent last got a reply or feedback.
    pub outcome: Option<FinishOutcome>,
    /// The latest of this turn.
    pub summary: Option<String>,
    /// The latest of this turn.
    pub commit_message: Option<String>,
    /// The latest of any turn.
    pub title: Option<String>,
    /// The agent was asked to call `finish` in this turn.
    pub was_reminded: bool,
}

impl FinishState {
    /// A field that `finish` omits or leaves blank keeps its previous value.
    pub fn record(&mut self, finish: &Finish) {
        let normalize =
            |text: &Option<String>| text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(String::from);
        self.outcome = Some(finish.outcome);
        self.summary = Some(finish.summary.trim().to_owned());
        self.commit_message = normalize(&finish.commit_message).or(self.commit_message.take());
        self.title = normalize(&finish.title).or(self.title.take());
    }

    pub fn start_turn(&mut self) {
        *self = Self { title: self.title.take(), ..Self::default() };
    }

    pub fn is_blocked(&self) -> bool {
        self.outcome == Some(FinishOutcome::Blocked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_finish(summary: &str, commit_message: Option<&str>, title: Option<&str>) -> Finish {
        Finish {
            outcome: FinishOutcome::Done,
            summary: summary.to_owned(),
            commit_message: commit_message.map(String::from),
            title: title.map(String::from),
        }
    }

    #[test]
    fn blocked_declaration_is_never_invalid() {
        for summary in [String::new(), "é".repeat(30_000), "No access.".to_owned()] {
            let finish = Finish { outcome: FinishOutcome::Blocked, ..create_finish(&summary, None, Some("a\nb")) };
            assert_eq!(finish.repair_if_blocked().validate(), Ok(()));
        }
    }

    #[test]
    fn validation_names_the_invalid_field() {
        assert_eq!(create_finish("Added.", Some("feat: add\n\nBody"), Some("Add\n")).validate(), Ok(()));
        for (finish, expected) in [
            (create_finish(" \n", None, None), "summary is empty"),
            (create_finish(&"x".repeat(50_001), None, None), "summary is longer"),
            (create_finish("Added.", Some(&"x".repeat(10_001)), None), "commitMessage is longer"),
            (create_finish("Added.", Some("a\0b"), None), "commitMessage contains"),
            (create_finish("Added.", None, Some("a\nb")), "title must be one line"),
            (create_finish("Added.", None, Some(&"é".repeat(73))), "title must be one line"),
        ] {
            assert!(finish.validate().unwrap_err().starts_with(expected), "{expected}");
        }
    }

    #[test]
    fn the_commit_message_lasts_for_a_turn_and_the_title_for_the_task() {
        let mut state = FinishState::default();
        state.record(&create_finish("First.", Some("feat: add"), Some("Add")));
        state.record(&create_finish("Second.", Some(" "), None));
        assert_eq!(state.summary.as_deref(), Some("Second."));
        assert_eq!(state.commit_message.as_deref(), Some("feat: add"));
        state.start_turn();
        assert_eq!(state, FinishState { title: Some("Add".into()), ..FinishState::default() });
    }
}
