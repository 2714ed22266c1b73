//! The part of a failed command's output that explains the failure, within a fixed size.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, Read};

use aho_corasick::AhoCorasick;
use regex::Regex;

/// Names the log to which this process's output goes.
pub const LOG_PATH_VARIABLE: &str = "EXECBRO_JOB_LOG";

/// Output up to this size is kept whole.
const MAX_COMPLETE_BYTES: usize = 4000;
const HEAD_BYTES: usize = 1000;
const FAILURE_BYTES: usize = 6000;
const TAIL_BYTES: usize = 1500;
/// A longer line is omitted instead of truncated, because a truncated secret would not be masked.
const MAX_LINE_BYTES: usize = 16 << 10;
/// How many lines after a failure's first line belong to it. Enough for Jest's expected and received values.
const CONTEXT_LINE_COUNT: usize = 8;
const MAX_DISPLAYED_LINE_CHARS: usize = 400;
/// How compilers, linters, test runners and package managers start a failure.
const FAILURE_MARKERS: [&str; 14] = [
    "error ", "error:", "error[", "Error:", "ERROR", "ERR!", "ERR_", "FAIL", "fatal:", "not ok ", "● ", "✕ ", "✖ ",
    "× ",
];

/// Clang, Swift, javac, Dart, Kotlin, the linker, Xcode's script phases and Gradle's tasks. These tools compile in
/// parallel, and print many warnings around an error, whose source excerpts can contain any of `FAILURE_MARKERS`.
const COMPILER_ERROR: &str =
    r"^(\S.*: )?(fatal )?[Ee]rror: |^e: |^ld: [^w]|^Undefined symbols|^Execution failed for task";
/// This many of the first and of the last distinct compiler errors are kept.
const COMPILER_ERRORS_AT_EACH_END: usize = 10;

/// Lines by index, up to a size limit.
#[derive(Default)]
struct Section {
    lines: VecDeque<(usize, String)>,
    byte_count: usize,
}

impl Section {
    fn push_within_limit(&mut self, index: usize, line: &str, max_bytes: usize) {
        if self.byte_count < max_bytes {
            self.byte_count += line.len() + 1;
            self.lines.push_back((index, line.to_owned()));
        }
    }

    /// Keeps the first and the last `count` distinct lines.
    fn push_distinct(&mut self, index: usize, line: &str, count: usize) {
        if self.lines.iter().all(|(_, previous)| previous != line) {
            if self.lines.len() == 2 * count {
                self.lines.remove(count);
            }
            self.lines.push_back((index, line.to_owned()));
        }
    }

    fn drop_oldest_lines(&mut self, max_bytes: usize) {
        while self.byte_count > max_bytes && self.lines.len() > 1 {
            self.byte_count -= self.lines.pop_front().map_or(0, |(_, line)| line.len() + 1);
        }
    }
}

/// Returns the first lines, the failures and the last lines of `output`, each passed through `clean_line`. If any
/// line is omitted, the result says so and names the log.
pub fn read_excerpt(mut output: impl BufRead, clean_line: impl Fn(&str) -> String) -> io::Result<String> {
    let markers = AhoCorasick::new(FAILURE_MARKERS).map_err(io::Error::other)?;
    let compiler_error = Regex::new(COMPILER_ERROR).map_err(io::Error::other)?;
    let mut compiler_errors = Section::default();
    let mut head = Section::default();
    let mut failures = Section::default();
    let mut headlines = Section::default();
    let mut tail = Section::default();
    let mut remaining_context_lines = 0;
    let mut line_count = 0;
    let mut total_bytes = 0;
    let mut bytes = Vec::new();
    while output.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? > 0 {
        total_bytes += bytes.len();
        let index = line_count;
        line_count += 1;
        if bytes.len() == MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
            output.skip_until(b'\n')?;
            bytes.clear();
            continue;
        }
        let mut line = clean_line(&String::from_utf8_lossy(bytes.trim_ascii_end()));
        bytes.clear();
        if total_bytes > MAX_COMPLETE_BYTES
            && let Some((end, _)) = line.char_indices().nth(MAX_DISPLAYED_LINE_CHARS)
        {
            line.replace_range(end.., "…");
        }
        if markers.is_match(&line) && !line.contains("● Console") && !line.to_lowercase().contains("warn") {
            remaining_context_lines = CONTEXT_LINE_COUNT + 1;
            // Failures past `FAILURE_BYTES` are still named.
            if failures.byte_count >= FAILURE_BYTES {
                headlines.push_within_limit(index, &line, HEAD_BYTES);
            }
        }
        if compiler_error.is_match(&line) {
            compiler_errors.push_distinct(index, &line, COMPILER_ERRORS_AT_EACH_END);
        }
        if remaining_context_lines > 0 {
            remaining_context_lines -= 1;
            failures.push_within_limit(index, &line, FAILURE_BYTES);
        }
        head.push_within_limit(index, &line, HEAD_BYTES);
        tail.push_within_limit(index, &line, usize::MAX);
        if total_bytes > MAX_COMPLETE_BYTES {
            tail.drop_oldest_lines(TAIL_BYTES);
        }
    }
    let lines = [head, failures, headlines, compiler_errors, tail].into_iter().flat_map(|section| section.lines);
    Ok(join_lines(&lines.collect(), line_count))
}

fn join_lines(lines: &BTreeMap<usize, String>, total_line_count: usize) -> String {
    let mut text = String::new();
    let mut expected_index = 0;
    for (&index, line) in lines.iter().chain([(&total_line_count, &String::new())]) {
        if index > expected_index {
            text += &format!("[{} lines omitted]\n", index - expected_index);
        }
        text.extend([line, "\n"]);
        expected_index = index + 1;
    }
    let log_path = std::env::var(LOG_PATH_VARIABLE).ok().filter(|_| lines.len() < total_line_count);
    text.trim().to_owned() + &log_path.map_or_default(|path| format!("\nThe complete output is in {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_excerpt(output: &str) -> String {
        read_excerpt(output.as_bytes(), str::to_owned).unwrap()
    }

    #[test]
    fn short_output_is_complete() {
        let output = "  indented line\n".repeat(200);
        assert_eq!(get_excerpt(&output), output.trim());
    }

    #[test]
    fn error_among_warnings_is_kept() {
        let warnings = "src/a.ts:1:1 warning: 'error ' is defined but never used\n".repeat(200);
        let excerpt = get_excerpt(&format!("{warnings}src/b.ts(3,1): error TS2304: Cannot find 'x'\n{warnings}done"));
        assert!(excerpt.contains("error TS2304") && excerpt.contains(" lines omitted]"), "{excerpt}");
        assert!(excerpt.ends_with("done") && excerpt.len() < 5000, "{excerpt}");
    }

    #[test]
    fn every_jest_failure_is_kept() {
        let stack = "      at Object.<anonymous> (node_modules/jest-circus/build/utils.js:298:28)\n".repeat(80);
        let failures = ["adds", "removes"].map(|name| {
            format!("  ● cart › {name}\n\n    expect(a).toBe(b)\n\n    Expected: {name}\n    Received: 0\n{stack}")
        });
        let excerpt = get_excerpt(&format!("{stack}{}Tests: 2 failed", failures.concat()));
        for expected in ["● cart › adds", "Expected: adds", "● cart › removes", "Expected: removes", "Tests: 2 failed"]
        {
            assert!(excerpt.contains(expected), "{excerpt}");
        }
    }

    #[test]
    fn compiler_errors_among_warnings_are_kept() {
        let warnings = "/p/Pods/a.swift:1:1: warning: deprecated\n    func map(error: Failure) {\n".repeat(400);
        let errors = [
            "/p/App Delegate.swift:7:1: error: cannot find it in scope",
            "/p/a.h:1:9: fatal error: warnings.h file not found",
            "e: file:///p/Main.kt:7:1 Unresolved reference",
            "ld: symbol(s) not found for architecture arm64",
        ];
        let excerpt = get_excerpt(&format!("{warnings}{}\n{warnings}** BUILD FAILED **", errors.join("\n")));
        assert!(errors.iter().all(|error| excerpt.contains(error)), "{excerpt}");
        assert!(excerpt.ends_with("** BUILD FAILED **"), "{excerpt}");
    }

    #[test]
    fn first_and_last_compiler_errors_are_kept() {
        let errors = String::from_iter((1..=2000).map(|number| format!("error: step {number}.\n")));
        let excerpt = get_excerpt(&(errors + &"a later line\n".repeat(500)));
        let is_kept = |number: u32| excerpt.contains(&format!("error: step {number}."));
        assert_eq!([1, 10, 1000, 2000].map(is_kept), [true, true, false, true]);
    }

    #[test]
    fn size_is_bounded() {
        let output = "x".repeat(1 << 20) + "\n" + &format!("error: {}\n", "y".repeat(2000)).repeat(500);
        let excerpt = get_excerpt(&output);
        assert!(excerpt.starts_with("[1 lines omitted]") && excerpt.len() < 16_000, "{}", excerpt.len());
    }
}
