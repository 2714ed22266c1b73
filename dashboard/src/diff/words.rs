//! The words that differ between a block of removed lines and the block that replaces it.

use std::ops::Range;
use std::time::Instant;

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// If less of the text is unchanged, nearly every word would be marked.
const MIN_UNCHANGED_FRACTION: f64 = 0.4;

/// For each line of a block, the byte ranges that changed.
pub type ChangedRanges = Vec<Vec<Range<usize>>>;

struct Word<'a> {
    line_index: usize,
    offset: usize,
    text: &'a str,
}

/// A word is an identifier, a run of whitespace, or any other single character.
fn split_words(lines: &[String]) -> Vec<Word<'_>> {
    let is_identifier = |character: char| character.is_alphanumeric() || character == '_';
    let mut words = Vec::new();
    for (line_index, line) in lines.iter().enumerate() {
        let mut offset = 0;
        while let Some(first) = line[offset..].chars().next() {
            let remainder = &line[offset..];
            let length = match first {
                _ if is_identifier(first) => remainder.find(|character| !is_identifier(character)),
                _ if first.is_whitespace() => remainder.find(|character: char| !character.is_whitespace()),
                _ => Some(first.len_utf8()),
            };
            let text = &remainder[..length.unwrap_or(remainder.len())];
            words.push(Word { line_index, offset, text });
            offset += text.len();
        }
    }
    words
}

fn add_words(ranges: &mut ChangedRanges, words: &[Word<'_>]) {
    for word in words {
        ranges[word.line_index].push(word.offset..word.offset + word.text.len());
    }
}

/// Returns the ranges of `old_lines` and of `new_lines`, or `None` if the blocks have too little in common.
pub fn find_changed_words(old_lines: &[String], new_lines: &[String], deadline: Instant) -> Option<[ChangedRanges; 2]> {
    let old_words = split_words(old_lines);
    let new_words = split_words(new_lines);
    let [old_texts, new_texts] =
        [&old_words, &new_words].map(|words| Vec::from_iter(words.iter().map(|word| word.text)));
    let mut old_ranges = vec![Vec::new(); old_lines.len()];
    let mut new_ranges = vec![Vec::new(); new_lines.len()];
    let count_bytes = |texts: &[&str]| texts.iter().map(|text| text.trim().len()).sum::<usize>();
    let mut unchanged_bytes = 0;
    for operation in capture_diff_slices_deadline(Algorithm::Myers, &old_texts, &new_texts, Some(deadline)) {
        if operation.tag() == DiffTag::Equal {
            unchanged_bytes += count_bytes(&old_texts[operation.old_range()]);
        } else {
            add_words(&mut old_ranges, &old_words[operation.old_range()]);
            add_words(&mut new_ranges, &new_words[operation.new_range()]);
        }
    }
    let total_bytes = count_bytes(&old_texts) + count_bytes(&new_texts);
    let is_similar = 2.0 * unchanged_bytes as f64 >= MIN_UNCHANGED_FRACTION * total_bytes as f64;
    is_similar.then_some([old_ranges, new_ranges])
}
