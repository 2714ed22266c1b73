//! The entries of a Task's `status.warnings`. Each is stored as its message.

use std::fmt;
use std::path::Path;

use crate::{Action, TaskStatus};

#[derive(Debug, Clone, Copy)]
pub enum Warning<'a> {
    /// A message that a job or another component has formatted.
    Message(&'a str),
    EditedAfterStart,
    MissingFinish,
    SpendUnreported,
    BudgetUnenforced,
    PlanTurnEdited,
    McpServerUnreachable {
        status: &'a str,
    },
    RequestRefused {
        action: Action,
        cause: &'a str,
    },
    SaveFailed {
        worktree: &'a Path,
        cause: &'a str,
    },
}

impl fmt::Display for Warning<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(message) => formatter.write_str(message),
            Self::EditedAfterStart => formatter.write_str(
                "The Task was edited after it started. Only suspend, timeout, budgetUsd and priority apply; `execbro retry` uses the rest.",
            ),
            Self::MissingFinish => formatter
                .write_str("The agent ended without calling `finish`, so it has not confirmed that the work is complete."),
            Self::SpendUnreported => formatter
                .write_str("The agent was stopped before it reported its spending, so the cost and tokens are too low."),
            Self::BudgetUnenforced => formatter.write_str("The agent reported no cost in US dollars, so budgetUsd had no effect."),
            Self::PlanTurnEdited => formatter.write_str("The planning turn changed files, though it was to be read-only."),
            Self::McpServerUnreachable { status } => write!(
                formatter,
                "The agent could not reach execbro's MCP server ({status}), so it could not ask for a device."
            ),
            Self::RequestRefused { action, cause } => write!(formatter, "`execbro {action}` was refused: {cause}"),
            Self::SaveFailed { worktree, cause } => {
                write!(formatter, "The work could not be saved in git, so {} is kept: {cause}", worktree.display())
            }
        }
    }
}

impl TaskStatus {
    pub fn has_warning(&self, warning: Warning<'_>) -> bool {
        self.warnings.contains(&warning.to_string())
    }

    pub fn remove_warning(&mut self, warning: Warning<'_>) {
        let message = warning.to_string();
        self.warnings.retain(|existing| *existing != message);
    }
}
