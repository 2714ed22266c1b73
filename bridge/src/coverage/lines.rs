//! From executed offsets in a bundle to executed lines in its source files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_resources::FileCoverage;
use oxc_sourcemap::SourceMap;

use super::ranges::ExecutedRanges;

pub struct ChangedFile {
    /// Relative to the worktree.
    path: PathBuf,
    absolute_path: PathBuf,
    lines: Vec<String>,
    /// From 1.
    changed_line_numbers: Vec<u32>,
    /// Whether the code from each line and column, both from 0, was executed. Empty if no loaded bundle has the file.
    positions: BTreeMap<(u32, u32), bool>,
}

impl ChangedFile {
    /// `None` if the file cannot be read, for example because the change deletes it.
    pub fn read(worktree: &Path, path: &Path, changed_line_numbers: &[u32]) -> Option<Self> {
        let absolute_path = worktree.join(path);
        let lines = String::from_utf8_lossy(&std::fs::read(&absolute_path).ok()?).lines().map(String::from).collect();
        let changed_line_numbers = changed_line_numbers.to_vec();
        Some(Self { path: path.to_owned(), absolute_path, lines, changed_line_numbers, positions: BTreeMap::new() })
    }

    /// A development bundle has the path of each of its modules, as a string.
    pub fn may_be_in_bundle(&self, bundle: &str) -> bool {
        self.path.file_name().is_some_and(|name| bundle.contains(&format!("{}\");", name.to_string_lossy())))
    }

    /// Metro names a source by its absolute path, or by its URL on the development server.
    fn is_source(&self, source: &str) -> bool {
        let server_path = source.strip_prefix("/[metro-project]/");
        Path::new(source) == self.absolute_path || server_path.is_some_and(|path| self.path.ends_with(path))
    }

    /// `None` if no changed line has code.
    pub fn into_coverage(self) -> Option<FileCoverage> {
        let list_lines = |is_executed: bool| {
            let numbers = self.changed_line_numbers.iter().copied();
            Vec::from_iter(
                numbers.filter(|number| self.is_line_executed(number.saturating_sub(1)) == Some(is_executed)),
            )
        };
        let coverage = FileCoverage {
            path: self.path.clone(),
            executed_lines: list_lines(true),
            unexecuted_lines: list_lines(false),
        };
        (!coverage.executed_lines.is_empty() || !coverage.unexecuted_lines.is_empty()).then_some(coverage)
    }

    /// By the first code on the line; `None` if it has none, as a comment or a type.
    fn is_line_executed(&self, index: u32) -> Option<bool> {
        let text = self.lines.get(index as usize)?.trim();
        let is_comment = ["//", "/*", "*", "{/*"].iter().any(|marker| text.starts_with(marker));
        if is_comment || text.starts_with("</") || !text.contains(char::is_alphanumeric) {
            return None;
        }
        if self.positions.is_empty() {
            return Some(false);
        }
        let mut line_positions = self.positions.range((index, 0)..(index + 1, 0)).map(|(_, is_executed)| *is_executed);
        if let Some(is_executed) = line_positions.next() {
            // The start of a declaration also stands for generated code that may never run.
            return Some(is_executed || (self.is_declaration(index) && line_positions.any(|is_executed| is_executed)));
        }
        // The text of a JSX element is mapped to its start, which is the end of the line with the opening tag.
        let ((line_index, column), is_executed) = self.positions.range(..(index, 0)).next_back()?;
        let line = self.lines.get(*line_index as usize)?;
        (line.ends_with(['>', '}'])
            && *column as usize == line.encode_utf16().count()
            && self.is_jsx_text(*line_index, index))
        .then_some(*is_executed)
    }

    fn is_declaration(&self, index: u32) -> bool {
        let text = self.lines.get(index as usize).map_or("", |line| line.trim_start());
        ["export ", "function ", "async function "].iter().any(|keyword| text.starts_with(keyword))
    }

    /// Whether the lines after `start_index`, up to and including `end_index`, can be one text node.
    fn is_jsx_text(&self, start_index: u32, end_index: u32) -> bool {
        self.lines[start_index as usize + 1..=end_index as usize]
            .iter()
            .all(|line| !line.contains(['{', '}', '<', '>']))
    }
}

/// Adds to `files` what `ranges` says about their code in `bundle`.
pub fn apply_bundle(files: &mut [ChangedFile], bundle: &str, source_map: &str, ranges: &ExecutedRanges) -> Result<()> {
    let source_map = SourceMap::from_json_string(source_map)?;
    let find_file_index =
        |source: Option<&str>| files.iter().position(|file| source.is_some_and(|source| file.is_source(source)));
    let file_indexes = Vec::from_iter(source_map.get_sources().map(find_file_index));
    let mut line_offsets = vec![0];
    for line in bundle.split_inclusive('\n') {
        let length = if line.is_ascii() { line.len() } else { line.encode_utf16().count() };
        line_offsets.push(line_offsets[line_offsets.len() - 1] + length);
    }
    // The compiler maps code that it generates, such as an export, to the position of a function's declaration, so within
    // one bundle that is executed only if all of its code is.
    let mut positions = BTreeMap::new();
    for token in source_map.get_tokens() {
        if let Some(file_index) = token.get_source_id().and_then(|id| *file_indexes.get(id as usize)?)
            && let Some(line_offset) = line_offsets.get(token.get_dst_line() as usize)
        {
            let key = (file_index, token.get_src_line(), token.get_src_col());
            let is_executed = ranges.contains(line_offset + token.get_dst_col() as usize);
            let entry = positions.entry(key).or_insert(is_executed);
            let is_declaration = files[file_index].is_declaration(token.get_src_line());
            *entry = if is_declaration { *entry && is_executed } else { *entry || is_executed };
        }
    }
    for ((file_index, line, column), is_executed) in positions {
        *files[file_index].positions.entry((line, column)).or_default() |= is_executed;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::ranges::tests::create_ranges;
    use super::*;

    #[test]
    fn changed_lines_are_classified_through_an_index_map() {
        let directory = tempfile::tempdir().unwrap();
        let source = "// Comment\r\nfirst();\r\ntype Id = string;\r\nsecond(<Text>\r\n  Hello\r\n</Text>);\r\n";
        std::fs::write(directory.path().join("app.tsx"), source).unwrap();
        std::fs::write(directory.path().join("lazy.ts"), "\nthird();\n").unwrap();
        let mut files = ["app.tsx", "lazy.ts"]
            .map(|name| ChangedFile::read(directory.path(), Path::new(name), &[1, 2, 3, 4, 5, 6]).unwrap());
        // The emoji has two UTF-16 code units, so `first` is at offset 5 and `second` at offset 14.
        let bundle = "'😀'\nfirst();\nsecond('Hello');\n";
        let map = json!({"version": 3, "sources": [directory.path().join("app.tsx")], "names": [], "mappings": "AACA;AAEA,OAAa"});
        let index_map = json!({"version": 3, "sections": [{"offset": {"line": 1, "column": 0}, "map": map}]});
        let ranges = create_ranges(&[&[(0, 31, 0), (5, 14, 1)]]);
        apply_bundle(&mut files, bundle, &index_map.to_string(), &ranges).unwrap();

        let lines = files.map(|file| file.into_coverage().map(|file| (file.executed_lines, file.unexecuted_lines)));
        assert_eq!(lines, [Some((vec![2], vec![4, 5])), Some((vec![], vec![2]))]);
    }
}
