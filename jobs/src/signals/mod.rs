//! Parses a tool's output lines into milestones and diagnostics, in bounded memory.

mod patterns;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use execbro_disk::{Durability, write_json};
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::strip_control_characters;
use execbro_resources::{CompletionCriteria, Diagnostic, Milestone, OutputFormat, Severity};
use jiff::Timestamp;
use regex::{Captures, Regex, RegexSet};
use serde::{Deserialize, Serialize};

use self::patterns::{LineKind, PATTERNS};

/// Relative to the run directory.
pub const PARSED_OUTPUT_FILE: &str = "heard.json";
pub(super) const MAX_DIAGNOSTICS: usize = 40;
const MAX_MESSAGE_BYTES: usize = 500;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ParsedOutput {
    pub pid: Option<u32>,
    pub milestones: Vec<Milestone>,
    pub diagnostics: Vec<Diagnostic>,
}

pub(crate) struct Parser {
    pub output: ParsedOutput,
    signals: CompletionCriteria,
    pattern_set: RegexSet,
    patterns: Vec<(Regex, &'static LineKind)>,
    /// The index of the diagnostic to which a `Location` or `Message` line applies.
    latest_diagnostic_index: Option<usize>,
    saved_output: Option<ParsedOutput>,
}

fn mask_and_truncate(text: &str) -> String {
    let mut text = masked(text);
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    text
}

impl Parser {
    pub fn new(output_format: OutputFormat) -> Result<Self> {
        let select_patterns = || PATTERNS.iter().filter(|(dialects, ..)| dialects.contains(&output_format));
        Ok(Self {
            output: ParsedOutput::default(),
            signals: output_format.completion_criteria(),
            pattern_set: RegexSet::new(select_patterns().map(|(_, pattern, _)| pattern))?,
            patterns: select_patterns()
                .map(|(_, pattern, line_kind)| Ok((Regex::new(pattern)?, line_kind)))
                .collect::<Result<_>>()?,
            latest_diagnostic_index: None,
            saved_output: None,
        })
    }

    pub fn parse_line(&mut self, line: &str) {
        let cleaned = line.contains('\x1b').then(|| strip_control_characters(line));
        let line = cleaned.as_deref().unwrap_or(line).trim();
        if !self.pattern_set.is_match(line) {
            return;
        }
        let mut matches =
            self.patterns.iter().filter_map(|(regex, line_kind)| Some((regex.captures(line)?, *line_kind)));
        match matches.next() {
            Some((_, LineKind::Milestone(name))) => self.record_milestone(name, line),
            Some((captures, LineKind::Diagnostic(code))) => {
                self.add_diagnostic(build_diagnostic(code, line, &captures))
            }
            // After the `serving` milestone, the output comes from the app.
            Some((captures, LineKind::Fatal(code))) => {
                self.add_diagnostic(Diagnostic {
                    fatal: !self.is_serving(),
                    ..build_diagnostic(code, line, &captures)
                });
            }
            Some((captures, LineKind::Location)) if !line.contains("node_modules") => {
                let Diagnostic { file, line, column, .. } = build_diagnostic("", line, &captures);
                let latest = self.latest_diagnostic_index.take().map(|index| &mut self.output.diagnostics[index]);
                if let Some(entry) = latest.filter(|entry| entry.file.is_none()) {
                    entry.file = file;
                    entry.line = line;
                    entry.column = column;
                }
            }
            Some((captures, LineKind::Message)) => {
                if let Some(index) =
                    self.latest_diagnostic_index.take().filter(|index| self.output.diagnostics[*index].file.is_some())
                {
                    // Added again, since duplicate detection needs the message.
                    let entry = self.output.diagnostics.remove(index);
                    self.add_diagnostic(Diagnostic { message: mask_and_truncate(&captures["message"]), ..entry });
                    self.latest_diagnostic_index = None;
                }
            }
            _ => {}
        }
    }

    fn get_milestone_rank(&self) -> Option<usize> {
        self.signals.find_milestone_index(&self.output.milestones.last()?.name)
    }

    fn is_serving(&self) -> bool {
        self.output.milestones.last().is_some_and(|last| last.name == "serving")
    }

    /// Milestones only advance, and none comes after a fatal line.
    pub fn record_milestone(&mut self, name: &str, evidence: &str) {
        if self.signals.find_milestone_index(name) > self.get_milestone_rank()
            && !self.output.diagnostics.iter().any(|captures| captures.fatal)
        {
            let name = name.to_owned();
            let evidence = mask_and_truncate(evidence);
            self.output.milestones.push(Milestone { name, time: Timestamp::now(), evidence });
        }
    }

    /// A full list evicts a lower-priority diagnostic, so that warnings never displace an error.
    pub fn add_diagnostic(&mut self, new: Diagnostic) {
        let diagnostics = &mut self.output.diagnostics;
        let priority = |captures: &Diagnostic| (captures.fatal, captures.severity);
        let is_duplicate = |old: &Diagnostic| {
            (&old.message, old.fatal) == (&new.message, new.fatal)
                && (new.file.is_none() || (&old.file, old.line) == (&new.file, new.line))
        };
        self.latest_diagnostic_index = None;
        if diagnostics.iter().any(is_duplicate) {
            return;
        }
        if diagnostics.len() == MAX_DIAGNOSTICS {
            let lowest_priority =
                diagnostics.iter().map(priority).min().filter(|lowest_priority| *lowest_priority < priority(&new));
            let Some(index) = diagnostics.iter().rposition(|old| Some(priority(old)) == lowest_priority) else {
                return;
            };
            diagnostics.remove(index);
        }
        self.latest_diagnostic_index = Some(diagnostics.len());
        diagnostics.push(new);
    }

    /// Writes the parsed output for the reconciler to read.
    pub fn save_output(&mut self, run_directory: &Path) -> Result<()> {
        if self.saved_output.as_ref() != Some(&self.output) {
            write_json(&run_directory.join(PARSED_OUTPUT_FILE), &self.output, Durability::Unsynced)?;
            self.saved_output = Some(self.output.clone());
        }
        Ok(())
    }
}

fn build_diagnostic(code: &str, line: &str, captures: &Captures<'_>) -> Diagnostic {
    let group = |name: &str| captures.name(name).map(|part| part.as_str());
    let is_warning = group("warning").is_some();
    Diagnostic {
        severity: if is_warning { Severity::Warning } else { Severity::Error },
        code: if is_warning { code.replace("ERROR", "WARNING") } else { code.to_owned() },
        message: mask_and_truncate(group("message").unwrap_or(line)),
        fatal: false,
        file: group("file").map(mask_and_truncate),
        line: group("line").and_then(|number| number.parse().ok()),
        column: group("column").and_then(|number| number.parse().ok()),
        at: Timestamp::now(),
    }
}
