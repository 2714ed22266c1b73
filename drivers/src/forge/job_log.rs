//! The failing part of a CI job's log.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use crate::failure_excerpt::read_excerpt;
use crate::secrets::masked;
use crate::shell::strip_control_characters;

/// A line's timestamp with GitLab's stream id, and GitLab's section markers.
static LINE_METADATA: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^\u{feff}?[0-9-]{10}T[0-9:.]+Z (?:[0-9a-f]{2}[OE][+ ])?|section_(?:start|end):[0-9]+:[^\r\n]*\r")
        .expect("the pattern is a constant")
});

pub(super) fn extract_failure(log: &[u8]) -> Result<String> {
    let log = String::from_utf8_lossy(log);
    let log = LINE_METADATA.replace_all(&log, "");
    // GitHub Actions ends a failed step with an error line, and then logs the clean-up steps.
    let failed_step = log.rfind("##[error]").map_or(&*log, |error_offset| {
        let start_offset = log[..error_offset].rfind("##[group]Run ").unwrap_or(0);
        let end_offset = log[error_offset..].find('\n').map_or(log.len(), |length| error_offset + length);
        &log[start_offset..end_offset]
    });
    let failed_step = failed_step.replace("##[group]", "").replace("##[endgroup]", "").replace("##[error]", "error: ");
    Ok(read_excerpt(failed_step.as_bytes(), |line| masked(&strip_control_characters(line)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_failed_step_of_an_actions_log_is_kept() {
        let lines = [
            "##[group]Run npm ci",
            "added 900 packages",
            "##[group]Run npm test",
            "\x1b[31mFAIL\x1b[0m cart.test.ts",
            "##[error]Process completed with exit code 1.",
            "Post job cleanup.",
        ];
        let log = format!("\u{feff}{}", lines.map(|line| format!("2027-01-08T10:00:00.1234567Z {line}\r\n")).concat());
        let expected = "Run npm test\nFAIL cart.test.ts\nerror: Process completed with exit code 1.";
        assert_eq!(extract_failure(log.as_bytes()).unwrap(), expected);
    }

    #[test]
    fn failure_in_the_middle_of_a_long_gitlab_log_is_kept() {
        let filler = "2027-01-08T10:00:00.123456Z 01O passing test\n".repeat(5000);
        let log = format!(
            "section_start:1:script\r\x1b[0K$ npm test\n{filler}Error: total is NaN\n{filler}ERROR: Job failed"
        );
        let excerpt = extract_failure(log.as_bytes()).unwrap();
        assert!(excerpt.starts_with("$ npm test\npassing test\n") && excerpt.len() < 10_000, "{excerpt}");
        assert!(excerpt.contains("Error: total is NaN") && excerpt.contains("ERROR: Job failed"), "{excerpt}");
    }
}
