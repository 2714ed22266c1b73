//! What an agent declares before it edits: a plan, or the decisions that only a user can make.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const EXAMPLE: &str = "\
## Where does the total go?
- Above the list
- In the footer
Why nothing settles it: the ticket does not say, and the app has both patterns.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VerdictKind {
    Proceed,
    NeedsDecisions,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// Whether the agent goes on.
    pub kind: VerdictKind,
    /// Its plan or its decisions, in Markdown.
    pub text: String,
    /// When it was declared.
    #[schemars(with = "String")]
    pub declared_at: Timestamp,
    /// The worktree had been edited by then.
    pub after_edits: bool,
}

/// A heading and its body.
struct Section<'a> {
    title: &'a str,
    lines: Vec<&'a str>,
}

/// Returns `line` in lower case, without list, heading or emphasis markers.
fn normalize_line(line: &str) -> String {
    line.trim_start_matches(|c: char| !c.is_alphabetic()).replace(['*', '_'], "").to_lowercase()
}

fn is_reason(line: &str) -> bool {
    ["why", "unsettled", "not settled", "nothing", "reason"].iter().any(|start| normalize_line(line).starts_with(start))
}

fn is_options_label(line: &str) -> bool {
    normalize_line(line).starts_with("options")
}

impl Section<'_> {
    fn count_options(&self) -> usize {
        let count_in_line = |line: &&str| {
            let (marker, rest) = line.trim_start().split_once(' ').unwrap_or_default();
            let is_item = ["-", "*", "+"].contains(&marker) || (marker.len() <= 3 && marker.ends_with(['.', ')']));
            match normalize_line(line) {
                _ if is_reason(line) => 0,
                phrase if is_options_label(line) => phrase.split_once(':').map_or(0, |(_, option_list)| {
                    option_list
                        .replace(" or ", ";")
                        .split([';', ','])
                        .filter(|option| !option.trim().is_empty())
                        .count()
                }),
                phrase => usize::from((is_item && !rest.trim().is_empty()) || phrase.starts_with("option ")),
            }
        };
        self.lines.iter().map(count_in_line).sum()
    }

    fn has_reason(&self) -> bool {
        let from_reason = self.lines.iter().skip_while(|line| !is_reason(line)).copied().collect::<Vec<_>>().join(" ");
        from_reason.split_once(':').map_or(&*from_reason, |(_, reason)| reason).split_whitespace().count() >= 4
    }
}

fn parse_sections(text: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::<Section<'_>>::new();
    for line in text.lines() {
        let is_subsection = is_options_label(line)
            || is_reason(line) && !line.trim_end().ends_with('?')
            || normalize_line(line).starts_with("option ");
        match sections.last_mut() {
            _ if (line.starts_with('#') && !is_subsection)
                || (line.starts_with("**") && normalize_line(line).starts_with("decision")) =>
            {
                sections.push(Section { title: line.trim_matches(['#', '*', ' ']), lines: Vec::new() });
            }
            Some(section) => section.lines.push(line),
            None => {}
        }
    }
    sections
}

fn reports_unreachable_ticket(line: &str) -> bool {
    let line = line.to_lowercase();
    let failures = [
        "unreachable",
        "inaccessible",
        "could not be reached",
        "could not reach",
        "could not be opened",
        "could not open",
    ];
    line.contains("ticket") && failures.iter().any(|phrase| line.contains(phrase))
}

impl VerdictKind {
    /// `NeedsDecisions` is cheaper than doing the work, so `text` must justify it. The error lists what is missing.
    pub fn validate(self, text: &str) -> Result<(), String> {
        if text.trim().is_empty() {
            return Err("the verdict is empty; write a few lines on what you found and what you will do".into());
        }
        let required_count = if text.lines().any(reports_unreachable_ticket) { 1 } else { 2 };
        let (complete, incomplete): (Vec<_>, Vec<_>) = parse_sections(text)
            .into_iter()
            .partition(|candidate| candidate.count_options() >= 2 && candidate.has_reason());
        if self == Self::Proceed || complete.len() >= required_count {
            return Ok(());
        }
        let mut hint = format!("this verdict needs {required_count} open decisions and has {}.\n", complete.len());
        for section in incomplete.iter().filter(|section| section.lines.iter().any(|line| !line.trim().is_empty())) {
            let missing_parts = [
                (section.count_options() < 2, "a list of at least two options"),
                (!section.has_reason(), "a line `Why nothing settles it: …` with a reason of four words or more"),
            ];
            let missing_parts: Vec<&str> = missing_parts
                .iter()
                .filter(|(is_missing, _)| *is_missing)
                .map(|(_, description)| *description)
                .collect();
            hint += &format!("To count {:?}, add {}.\n", section.title, missing_parts.join(" and "));
        }
        Err(format!(
            "{hint}Write each one like this:\n\n{EXAMPLE}\n\nOne is enough if a line says `Ticket unreachable: …` with what you tried. \
             If the code or its conventions settle the rest, choose, and proceed. \
             If one obstacle stops the task, call `finish` with the outcome `blocked` instead."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_decisions_requires_two_complete_decisions() {
        let check = |text: &str| VerdictKind::NeedsDecisions.validate(text);
        let other_forms = [
            "### Decision 2\n#### Options\n1. Euros\n2. Dollars\n#### Why it is open\nNo price in the repo has a currency.",
            "**Decision 2: currency**\nOptions: euros or dollars\n- **Why unsettled:** no price in the repo has one",
            "## Why is the cart empty?\nOption A: keep it\nOption B: drop it\nNothing in the repo decides this.",
        ];
        for form in other_forms {
            assert_eq!(check(&format!("# Findings\n{EXAMPLE}\n{form}")), Ok(()), "{form}");
        }
        assert!(check(EXAMPLE).unwrap_err().starts_with("this verdict needs 2 open decisions and has 1"));
        assert_eq!(check(&format!("Ticket unreachable: it wants a login.\n{EXAMPLE}")), Ok(()));
        assert!(check("Ticket unreachable: it wants a login.").is_err());
        let hint = check(&format!("{EXAMPLE}\n## Currency\n- Euros\nWhy nothing settles it:")).unwrap_err();
        assert!(hint.contains("To count \"Currency\", add a list of at least two options and a line `Why"), "{hint}");
        assert!(VerdictKind::Proceed.validate(" \n").is_err() && VerdictKind::Proceed.validate("Add it.").is_ok());
    }
}
