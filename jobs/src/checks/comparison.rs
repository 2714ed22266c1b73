//! Compares the output of a failed check on two commits.
//!
//! Every line counts as part of a failure unless it is known to be irrelevant, so an unknown format can cause a false
//! regression, and cannot hide one. A line is identified by its normalized text and by the less indented lines above
//! it, such as its file or its test.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use execbro_drivers::compute_fingerprint;
use regex::Regex;
use serde::{Deserialize, Serialize};

fn compile_alternatives(patterns: &[&str]) -> Regex {
    Regex::new(&patterns.join("|")).expect("the patterns are constants")
}

/// Passing and skipped tests, and coverage tables.
static PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[
        r"^(?:[✓✔√○✎▶﹣↓] |# Subtest: |[0-9]+\.\.[0-9]+$)",
        r"^(?:Ran all test suites|\[warn\] Code style issues found in |Checked [0-9]+ files? in )",
        r"^(?:[^|]+(?:\| *[0-9.]+ *){4}\||File +\| % Stmts|-+\|[-|]+$)",
    ])
});
/// The header of a block of more indented lines, none of which is a failure.
static IGNORED_BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[
        r"^PASS .*\.[cm]?[jt]sx?(?: |$)",
        "^ok [0-9]+ ",
        "^● Console$",
        r"^console\.[a-z]+$",
        "^Errors  Files$",
    ])
});
/// Source excerpts and stack frames, which change with any edit nearby.
static SOURCE_CONTEXT: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[
        r"^>?[ 0-9]*[|│]",
        r"^at .*(?::[0-9]+|<anonymous>|index [0-9]+)\)?(?: \{)?$",
        r"^(?:async )?[^ ]+ \([^ ]+:[0-9]+:[0-9]+\)$",
        r"^(?:async )?node:internal/",
        r"^[~^]+$",
    ])
});
static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[
        r"^(?:Test Suites|Tests|Snapshots|Time): ",
        r"^(?:Test Files|Tests|Start at|Duration)  ",
        r"^[ℹ#] (?:tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) [0-9.]+$",
        r"^Found [0-9]+ (?:error|warning|info)s?(?:\.$| in )",
        r"^✖ [0-9]+ problems? \(",
        r"^[0-9]+ errors? and [0-9]+ warnings? potentially fixable",
        r"^Diagnostics not shown: ",
    ])
});
/// In a summary. Some tools print only their first failures, so a count that grows is a new failure.
static FAILURE_COUNT: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[
        r"^(Test Suites|Tests|Test Files|Snapshots):? +([0-9]+) failed",
        r"^[ℹ#] (fail|cancelled) ([0-9]+)",
        r"^(Found) ([0-9]+) error",
        r"^(✖) ([0-9]+) problem",
        r"^(Diagnostics not shown): ([0-9]+)",
    ])
});
/// What differs between two runs of the same failure. The first group of a match is kept.
static VOLATILE_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    compile_alternatives(&[
        // The time of a log line, and the name of npm's log.
        r"^\[?(?:[0-9-]{10}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}[.0-9Z]*",
        r"[0-9T_-]+Z-debug-[0-9]+\.log",
        // Positions.
        r"(\.[a-zA-Z]+)(?:(?::[0-9]+){1,2}|\([0-9]+,[0-9]+\))",
        r"^[0-9]+:[0-9]+ ",
        r"\([0-9]+:[0-9]+\)",
        r"(?-u:\b)(line|col|column|not ok) [0-9]+",
        // Durations.
        r"\([0-9.]+ ?m?s\)$",
        r"(?-u:\b)(in|after|took|duration_ms:) [0-9.]+(?: ?(?:ms|s|seconds)(?-u:\b)|$)",
        // The hash of a Turborepo task's inputs.
        r"(executing) [0-9a-f]{16}$",
        // The package's version in npm's banner, and Biome's padding.
        r"^(> [^ ]+@)[0-9][^ ]*",
        "━+",
    ])
});
static UUID: LazyLock<Regex> = LazyLock::new(|| compile_alternatives(&["[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"]));
static FAILURE_WORD: LazyLock<Regex> =
    LazyLock::new(|| compile_alternatives(&["(?i-u:error|fail|warn|not ok)", "[●✕✖×]"]));
static JEST_FAILED_SUITE: LazyLock<Regex> = LazyLock::new(|| compile_alternatives(&[r"^FAIL .*\.[cm]?[jt]sx?(?: |$)"]));

/// The failures of one run. It holds only hashes, so it can be stored and shared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FailureSignature {
    exit_code: Option<i32>,
    /// How often each line occurs, and the summary's failure counts.
    counts: BTreeMap<String, u64>,
}

#[derive(Debug, PartialEq)]
enum LineKind {
    /// A line that is compared. It adds `weight` to the count of `key`.
    Compared {
        key: String,
        weight: u64,
        parent_index: Option<usize>,
    },
    /// Shown with the line before it, and not compared.
    Context,
    Ignored,
}

struct Line<'a> {
    text: &'a str,
    kind: LineKind,
}

#[derive(Debug, PartialEq)]
pub(super) enum Comparison {
    /// The base commit has each of the failures.
    AlreadyFailing,
    /// With the lines of the failures that the base commit lacks.
    NewFailures(String),
    /// No line is new, and the outputs do not show that the cause is the same.
    Inconclusive,
}

/// The output of a failed check, without control characters.
pub(super) struct FailureOutput<'a> {
    exit_code: Option<i32>,
    lines: Vec<Line<'a>>,
}

impl<'a> FailureOutput<'a> {
    /// `root` is the checkout in which the check ran.
    pub fn parse(output: &'a str, exit_code: Option<i32>, root: &Path) -> Self {
        let roots = root.canonicalize().into_iter().chain([root.to_owned()]);
        let roots = roots.map(|root| root.to_string_lossy().into_owned());
        // npm prints a path's UUIDs as `***`, and a run's directory has one.
        let roots = Vec::from_iter(roots.flat_map(|root| [UUID.replace_all(&root, "***").into_owned(), root]));
        let mut lines = Vec::from_iter(output.lines().map(|text| Line { text, kind: LineKind::Ignored }));
        let is_ignored = find_ignored_lines(&lines);
        // The indentation, index and key of each compared line that encloses the current one.
        let mut ancestors = Vec::<(usize, usize, String)>::new();
        for index in 0..lines.len() {
            let text = lines[index].text.trim();
            // `tsc --pretty` prints a source line after its number, and then underlines it.
            let is_underlined = text.starts_with(|first: char| first.is_ascii_digit())
                && lines.get(index + 1).is_some_and(|next| next.text.trim_start().starts_with('~'));
            if text.is_empty() || is_underlined || SOURCE_CONTEXT.is_match(text) {
                lines[index].kind = if is_ignored[index] { LineKind::Ignored } else { LineKind::Context };
                continue;
            }
            let indentation = get_indentation(lines[index].text);
            ancestors.retain(|(ancestor_indentation, ..)| *ancestor_indentation < indentation);
            if is_ignored[index] || PROGRESS.is_match(text) {
                continue;
            }
            if SUMMARY.is_match(text) {
                lines[index].kind = parse_failure_count(text).unwrap_or(LineKind::Ignored);
                continue;
            }
            let parent = ancestors.last();
            let key = compute_fingerprint([parent.map_or("", |(.., key)| key), &normalize_line(text, &roots)]);
            let parent_index = parent.map(|(_, index, _)| *index);
            lines[index].kind = LineKind::Compared { key: key.clone(), weight: 1, parent_index };
            ancestors.push((indentation, index, key));
        }
        Self { exit_code, lines }
    }

    /// Whether the output has more than the commands that a package manager echoes. Two silent failures may have
    /// different causes.
    pub fn is_comparable(&self) -> bool {
        self.list_compared_lines().any(|text| !text.starts_with("> ") && !text.starts_with("$ "))
    }

    fn list_compared_lines(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().filter(|line| matches!(line.kind, LineKind::Compared { .. })).map(|line| line.text)
    }

    pub fn compute_signature(&self) -> FailureSignature {
        let mut counts = BTreeMap::<String, u64>::new();
        for line in &self.lines {
            if let LineKind::Compared { key, weight, .. } = &line.kind {
                let count = counts.entry(key.clone()).or_default();
                *count = count.saturating_add(*weight);
            }
        }
        FailureSignature { exit_code: self.exit_code, counts }
    }

    pub fn compare_with_base(&self, base: &FailureSignature) -> Comparison {
        let signature = self.compute_signature();
        let new_lines = self.select_lines(|key| signature.counts[key] > base.counts.get(key).copied().unwrap_or(0));
        if !new_lines.is_empty() {
            return Comparison::NewFailures(new_lines);
        }
        // Output that merely ends earlier may come from a new, silent failure.
        let names_failure = signature == *base || self.list_compared_lines().any(|text| FAILURE_WORD.is_match(text));
        if self.is_comparable() && names_failure && self.exit_code == base.exit_code {
            Comparison::AlreadyFailing
        } else {
            Comparison::Inconclusive
        }
    }

    /// Returns the lines whose key is selected, with their ancestors and the context that follows them. Identical
    /// lines cannot be told apart, so it returns all of them.
    fn select_lines(&self, is_selected: impl Fn(&str) -> bool) -> String {
        let mut is_shown = vec![false; self.lines.len()];
        let mut shows_context = false;
        for (index, line) in self.lines.iter().enumerate() {
            match &line.kind {
                LineKind::Compared { key, .. } => shows_context = is_selected(key),
                LineKind::Context => {}
                LineKind::Ignored => shows_context = false,
            }
            let get_parent = |index: &usize| match self.lines[*index].kind {
                LineKind::Compared { parent_index, .. } => parent_index,
                LineKind::Context | LineKind::Ignored => None,
            };
            std::iter::successors(shows_context.then_some(index), get_parent).for_each(|index| is_shown[index] = true);
        }
        let shown_lines = self.lines.iter().zip(is_shown).filter(|(_, is_shown)| *is_shown);
        Vec::from_iter(shown_lines.map(|(line, _)| line.text)).join("\n").trim_end().to_owned()
    }
}

fn get_indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Returns for each line whether it is in a block that has no failure, or that repeats failures.
fn find_ignored_lines(lines: &[Line<'_>]) -> Vec<bool> {
    let mut is_ignored = vec![false; lines.len()];
    let mut block_indentation = None;
    let mut failed_suite_index = None;
    let mut is_in_jest_summary = false;
    for (index, line) in lines.iter().enumerate() {
        let text = line.text.trim();
        let indentation = get_indentation(line.text);
        // With more than 20 suites, Jest prints each failure twice.
        is_in_jest_summary |= text == "Summary of all failing tests";
        is_in_jest_summary &= !text.starts_with("Test Suites: ");
        block_indentation.take_if(|block_indentation| !text.is_empty() && indentation <= *block_indentation);
        if block_indentation.is_none() && IGNORED_BLOCK.is_match(text) {
            block_indentation = Some(indentation);
        }
        is_ignored[index] = is_in_jest_summary || block_indentation.is_some();
        // With one suite, Jest lists all its tests between the suite's name and its first failure.
        if JEST_FAILED_SUITE.is_match(text) {
            failed_suite_index = Some(index);
        } else if let Some(suite_index) =
            failed_suite_index.take_if(|_| !text.is_empty() && indentation < 2 || text.starts_with("● "))
            && text.starts_with("● ")
        {
            is_ignored[suite_index + 1..index].fill(true);
        }
    }
    is_ignored
}

fn parse_failure_count(summary_line: &str) -> Option<LineKind> {
    let (_, [label, count]) = FAILURE_COUNT.captures(summary_line)?.extract();
    let weight = count.parse().ok().filter(|count| *count > 0)?;
    Some(LineKind::Compared { key: label.to_owned(), weight, parent_index: None })
}

fn normalize_line(text: &str, roots: &[String]) -> String {
    let text = roots.iter().fold(text.to_owned(), |text, root| text.replace(root, "."));
    let text = VOLATILE_TEXT.replace_all(&text, |groups: &regex::Captures<'_>| {
        groups.iter().skip(1).flatten().next().map_or("", |group| group.as_str()).to_owned()
    });
    Vec::from_iter(text.split_whitespace()).join(" ")
}
