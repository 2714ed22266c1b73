//! One file's diff as rows for display, a page at a time.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline};

use super::highlight::{Highlighter, TokenClass};
use super::words::find_changed_words;

const CONTEXT_LINE_COUNT: usize = 3;
const MAX_PAGE_ROWS: usize = 1_000;
/// A page ends with the row that exceeds this size.
const MAX_PAGE_BYTES: usize = 256 << 10;
/// The highlighter parses this many omitted lines to stay synchronized. After more, it restarts.
const MAX_SKIPPED_LINES: usize = 300;
const MAX_WORD_DIFF_BYTES: usize = 20_000;
/// For the line diff, and again for a page's highlighting. Past it, the result is correct but less refined.
const REFINEMENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RowKind {
    Context,
    Added,
    Removed,
    /// Unchanged lines that are omitted.
    Gap,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
struct Token {
    text: String,
    class: Option<TokenClass>,
    /// Set on the words that differ from the replaced or replacing lines.
    changed: Option<bool>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "DiffRow")]
struct Row {
    kind: RowKind,
    /// Line numbers start at 1.
    old_line: Option<usize>,
    new_line: Option<usize>,
    /// For a gap: the number of omitted lines.
    line_count: Option<usize>,
    /// Set on a file's last line if it has no line terminator.
    no_newline: Option<bool>,
    tokens: Vec<Token>,
    /// The index of the row's `DiffOp`.
    #[serde(skip)]
    operation_index: usize,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiffPage {
    rows: Vec<Row>,
    /// The `offset` of the next page, if there is one.
    next_offset: Option<usize>,
    /// The number of rows in all pages.
    row_count: usize,
}

pub struct PageOptions<'a> {
    pub path: &'a str,
    /// The index of the first row.
    pub offset: usize,
    /// Omit no unchanged line.
    pub full_context: bool,
    /// Removes the secrets from a line, given whether the diff adds it.
    pub redact_line: &'a dyn Fn(&str, bool) -> String,
}

/// Returns the rows without their tokens.
fn list_rows(operations: &[DiffOp], full_context: bool) -> Vec<Row> {
    let mut rows = Vec::new();
    for (operation_index, operation) in operations.iter().enumerate() {
        let create_row = |kind, old_index: Option<usize>, new_index: Option<usize>| Row {
            kind,
            old_line: old_index.map(|index| index + 1),
            new_line: new_index.map(|index| index + 1),
            line_count: None,
            no_newline: None,
            tokens: Vec::new(),
            operation_index,
        };
        let (tag, old_range, new_range) = operation.as_tag_tuple();
        if tag != DiffTag::Equal {
            rows.extend(old_range.map(|index| create_row(RowKind::Removed, Some(index), None)));
            rows.extend(new_range.map(|index| create_row(RowKind::Added, None, Some(index))));
            continue;
        }
        let create_context_row =
            |index| create_row(RowKind::Context, Some(old_range.start + index), Some(new_range.start + index));
        let length = old_range.len();
        let leading_count = if operation_index == 0 { 0 } else { CONTEXT_LINE_COUNT };
        let trailing_count = if operation_index + 1 == operations.len() { 0 } else { CONTEXT_LINE_COUNT };
        let gap_length = length.saturating_sub(leading_count + trailing_count);
        if full_context || gap_length <= 1 {
            rows.extend((0..length).map(create_context_row));
        } else {
            rows.extend((0..leading_count).map(create_context_row));
            rows.push(Row { line_count: Some(gap_length), ..create_row(RowKind::Gap, None, None) });
            rows.extend((length - trailing_count..length).map(create_context_row));
        }
    }
    rows
}

/// One version of the file.
struct Side<'a> {
    path: &'a str,
    /// With their terminators.
    lines: Vec<&'a [u8]>,
    highlighter: Highlighter,
    /// The index of the line that `highlighter` expects.
    next_index: usize,
}

impl<'a> Side<'a> {
    fn new(path: &'a str, content: &'a [u8]) -> Self {
        let lines = content.split_inclusive(|byte| *byte == b'\n').collect();
        Self { path, lines, highlighter: Highlighter::for_path(path), next_index: 0 }
    }

    fn decode_line(&self, index: usize) -> String {
        let line = self.lines[index];
        String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line)).into_owned()
    }

    /// `text` is the redacted line at `index`, which must be greater than in the previous call.
    fn highlight_line(&mut self, index: usize, text: &str) -> Vec<(Range<usize>, TokenClass)> {
        if index - self.next_index > MAX_SKIPPED_LINES {
            self.highlighter = Highlighter::for_path(self.path);
            self.next_index = index;
        }
        for skipped_index in self.next_index..index {
            let skipped_line = self.decode_line(skipped_index);
            self.highlighter.highlight_line(&skipped_line);
        }
        self.next_index = index + 1;
        self.highlighter.highlight_line(text)
    }
}

/// Splits `text` wherever its class or its changed state differs.
fn split_tokens(text: &str, classes: &[(Range<usize>, TokenClass)], changed_ranges: &[Range<usize>]) -> Vec<Token> {
    let ranges = classes.iter().map(|(range, _)| range).chain(changed_ranges);
    let mut boundaries = Vec::from_iter(ranges.flat_map(|range| [range.start, range.end]).chain([0, text.len()]));
    boundaries.sort_unstable();
    boundaries.dedup();
    let mut tokens = Vec::<Token>::new();
    for &[start, end] in boundaries.array_windows() {
        let class = classes.iter().find(|(range, _)| range.contains(&start)).map(|(_, class)| *class);
        let changed = changed_ranges.iter().any(|range| range.contains(&start)).then_some(true);
        match tokens.last_mut().filter(|last| last.class == class && last.changed == changed) {
            Some(last) => last.text += &text[start..end],
            None => tokens.push(Token { text: text[start..end].to_owned(), class, changed }),
        }
    }
    tokens
}

pub fn build_page(old_content: &[u8], new_content: &[u8], options: &PageOptions<'_>) -> DiffPage {
    // The old side has index 0.
    let mut sides = [old_content, new_content].map(|content| Side::new(options.path, content));
    let diff_deadline = Instant::now() + REFINEMENT_TIMEOUT;
    // Lines are compared before redaction, or one secret that replaces another would be no change.
    let operations =
        capture_diff_slices_deadline(Algorithm::Myers, &sides[0].lines, &sides[1].lines, Some(diff_deadline));
    let all_rows = list_rows(&operations, options.full_context);
    let mut page = DiffPage { row_count: all_rows.len(), ..DiffPage::default() };

    let deadline = Instant::now() + REFINEMENT_TIMEOUT;
    let compare_words = |sides: &[Side<'_>; 2], operation: &DiffOp| {
        let ranges = [operation.old_range(), operation.new_range()];
        let block_lines = sides.iter().zip(ranges.clone()).flat_map(|(side, range)| &side.lines[range]);
        if operation.tag() != DiffTag::Replace
            || block_lines.map(|line| line.len()).sum::<usize>() > MAX_WORD_DIFF_BYTES
        {
            return None;
        }
        let [old_lines, new_lines] = [0, 1].map(|side_index| {
            let lines = ranges[side_index].clone().map(|index| sides[side_index].decode_line(index));
            Vec::from_iter(lines.map(|line| (options.redact_line)(&line, side_index == 1)))
        });
        find_changed_words(&old_lines, &new_lines, deadline)
    };
    let mut changed_words = HashMap::new();
    let mut page_bytes = 0;
    for (row_index, mut row) in all_rows.into_iter().enumerate().skip(options.offset) {
        if page.rows.len() >= MAX_PAGE_ROWS || page_bytes >= MAX_PAGE_BYTES {
            page.next_offset = Some(row_index);
            break;
        }
        if let Some(line_number) = row.new_line.or(row.old_line) {
            let index = line_number - 1;
            let side_index = usize::from(row.new_line.is_some());
            let operation = &operations[row.operation_index];
            let block_start = [operation.old_range(), operation.new_range()][side_index].start;
            let block_ranges =
                changed_words.entry(row.operation_index).or_insert_with(|| compare_words(&sides, operation));
            let changed_ranges =
                block_ranges.as_ref().map_or(&[][..], |ranges| &ranges[side_index][index - block_start][..]);
            let side = &mut sides[side_index];
            let text = (options.redact_line)(&side.decode_line(index), row.kind == RowKind::Added);
            let classes = if Instant::now() < deadline { side.highlight_line(index, &text) } else { Vec::new() };
            row.no_newline = (!side.lines[index].ends_with(b"\n")).then_some(true);
            row.tokens = split_tokens(&text, &classes, changed_ranges);
            page_bytes += text.len();
        }
        page.rows.push(row);
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_options(path: &str) -> PageOptions<'_> {
        PageOptions {
            path,
            offset: 0,
            full_context: false,
            redact_line: &|line, _| line.replace("hunter2", "[secret]"),
        }
    }

    /// One line for each row, with `«»` around changed words.
    fn format_rows(page: &DiffPage) -> Vec<String> {
        let format_token =
            |token: &Token| if token.changed.is_some() { format!("«{}»", token.text) } else { token.text.clone() };
        let format_row = |row: &Row| {
            let number = row.new_line.or(row.old_line).or(row.line_count).unwrap();
            format!("{:?} {number} {}", row.kind, String::from_iter(row.tokens.iter().map(format_token)))
        };
        page.rows.iter().map(format_row).collect()
    }

    fn create_numbered_lines(count: usize) -> String {
        (1..=count).map(|number| format!("line {number}\n")).collect()
    }

    #[test]
    fn rows_have_context_gaps_and_changed_words() {
        let old = create_numbered_lines(20);
        let new = old.replace("line 2\n", "line é\n");
        let page = build_page(old.as_bytes(), new.as_bytes(), &create_options("a.txt"));
        let expected = [
            "Context 1 line 1",
            "Removed 2 line «2»",
            "Added 2 line «é»",
            "Context 3 line 3",
            "Context 4 line 4",
            "Context 5 line 5",
            "Gap 15 ",
        ];
        assert_eq!(format_rows(&page), expected);
        let options = PageOptions { full_context: true, ..create_options("a.txt") };
        assert_eq!(build_page(old.as_bytes(), new.as_bytes(), &options).rows.len(), 21);
    }

    #[test]
    fn invisible_changes_and_secrets_are_shown_safely() {
        let page = build_page(b"a = 1\nkey\n\xff", b"a = 1\r\nkey\nhunter2\n", &create_options("a.txt"));
        let expected =
            ["Removed 1 a = 1", "Added 1 a = 1«\r»", "Context 2 key", "Removed 3 \u{fffd}", "Added 3 [secret]"];
        assert_eq!(format_rows(&page), expected);
        assert_eq!([page.rows[3].no_newline, page.rows[4].no_newline], [Some(true), None]);
    }

    #[test]
    fn pages_cover_every_row_once() {
        let content = create_numbered_lines(1_500) + &"x".repeat(MAX_PAGE_BYTES) + "\nlast\n";
        let mut line_numbers = Vec::new();
        let mut next_offset = Some(0);
        while let Some(offset) = next_offset {
            let page = build_page(b"", content.as_bytes(), &PageOptions { offset, ..create_options("data") });
            line_numbers.extend(page.rows.iter().filter_map(|row| row.new_line));
            next_offset = page.next_offset;
        }
        assert_eq!(line_numbers, Vec::from_iter(1..=1_502));
    }

    #[test]
    fn highlighting_continues_across_omitted_lines() {
        let old = format!("/*\n{}*/\n", create_numbered_lines(20));
        let new = old.replace("line 18", "const") + "const title = <Text>{\"Cart\"}</Text>;\n";
        let page = build_page(old.as_bytes(), new.as_bytes(), &create_options("src/Cart.js"));
        let list_classes = |text: &str| {
            let tokens = page.rows.iter().flat_map(|row| &row.tokens).filter(|token| token.text == text);
            Vec::from_iter(tokens.filter_map(|token| token.class))
        };
        assert_eq!(list_classes("const"), [TokenClass::Comment, TokenClass::Keyword]);
        assert_eq!(list_classes("\"Cart\""), [TokenClass::String]);
        assert_eq!(list_classes("Text"), [TokenClass::Type; 2]);
    }
}
