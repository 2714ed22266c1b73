//! Comments on lines, as one message to the agent.

use std::fmt::Write;

use execbro_resources::Task;
use schemars::JsonSchema;
use serde::Deserialize;

use super::diff::open_repository;
use crate::{ApiError, ApiResult, Dashboard};

const CONTEXT_LINE_COUNT: usize = 2;
const MAX_CONTEXT_LINE_CHARS: usize = 200;
const MAX_COMMENT_COUNT: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LineComment {
    /// Relative to the repository's root.
    path: String,
    /// Starts at 1. Without it, the comment is about the whole file.
    line: Option<usize>,
    /// Whether `line` is a removed line, numbered in the old file.
    #[serde(default)]
    removed: bool,
    /// The diff's `commit`, or its `oldRevision` for a removed line. Default: those of the whole diff.
    revision: Option<String>,
    text: String,
}

/// Returns the numbered lines around `line_number`, or `None` if `content` has no such line.
fn format_context(content: &str, line_number: usize) -> Option<String> {
    content.lines().nth(line_number.checked_sub(1)?)?;
    let numbered_lines = (1..=line_number + CONTEXT_LINE_COUNT).zip(content.lines());
    let format_line = |(number, line): (usize, &str)| {
        let marker = if number == line_number { '>' } else { ' ' };
        // The indentation makes a Markdown code block, which no content can end.
        format!("    {marker} {number} | {line:.MAX_CONTEXT_LINE_CHARS$}\n")
    };
    Some(numbered_lines.skip(line_number.saturating_sub(CONTEXT_LINE_COUNT + 1)).map(format_line).collect())
}

/// Returns `text`, followed by each comment with its file, line and context.
pub fn format_message(dashboard: &Dashboard, task: &Task, text: &str, comments: &[LineComment]) -> ApiResult<String> {
    if comments.is_empty() {
        let error = || ApiError::invalid("text: say what the agent should do");
        return (!text.trim().is_empty()).then(|| text.to_owned()).ok_or_else(error);
    }
    if comments.len() > MAX_COMMENT_COUNT {
        return Err(ApiError::invalid(format!("comments: a request may have {MAX_COMMENT_COUNT} at most")));
    }
    let repository = open_repository(dashboard, task)?;
    let redactor = dashboard.machine.load_redactor(task);
    let status = &task.status;
    let mut message = format!("{}\n\nAddress each of these review comments.\n", text.trim()).trim_start().to_owned();
    for (index, comment) in comments.iter().enumerate() {
        let create_error = |cause: String| ApiError::invalid(format!("comments[{index}]: {cause}"));
        let default_revision = if comment.removed { &status.base_commit } else { &status.commit };
        let revision = comment.revision.as_ref().or(default_revision.as_ref());
        let revision = revision
            .filter(|revision| revision.len() >= 7 && revision.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .ok_or_else(|| create_error("revision is not a commit's id".into()))?;
        if comment.text.trim().is_empty() {
            return Err(create_error("text is empty".into()));
        }
        let path = &comment.path;
        let line_suffix = comment.line.map_or_default(|line| format!(":{line}"));
        let qualifier = match comment.removed {
            true => " (removed by your change)".to_owned(),
            false if status.commit.as_ref().is_some_and(|commit| commit.starts_with(revision)) => String::new(),
            false => format!(" (as of commit {revision:.10})"),
        };
        write!(message, "\n## {}{line_suffix}{qualifier}\n\n", path.replace(char::is_control, " "))?;
        if let Some(line) = comment.line {
            let content = repository.read_blob(&format!("{revision}:{path}"));
            let content = content.map_err(|_| create_error(format!("{revision:.10} has no file {path:?}")))?;
            let context = format_context(&redactor.redact(&String::from_utf8_lossy(&content)), line);
            writeln!(message, "{}", context.ok_or_else(|| create_error(format!("{path} has no line {line}")))?)?;
        }
        writeln!(message, "{}", comment.text.trim())?;
    }
    Ok(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_marks_line_and_stops_at_file_boundaries() {
        let content = "a\r\nb\r\nc\r\nd\r\ne";
        assert_eq!(format_context(content, 1).unwrap(), "    > 1 | a\n      2 | b\n      3 | c\n");
        assert_eq!(format_context(content, 5).unwrap(), "      3 | c\n      4 | d\n    > 5 | e\n");
        assert_eq!([0, 6, usize::MAX].map(|line| format_context(content, line)), [None, None, None]);
    }
}
