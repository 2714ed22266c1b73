//! V8's nested ranges with counts, as a set of executed offsets.

use std::cmp::Reverse;
use std::ops::Range;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct FunctionCoverage {
    ranges: Vec<CountedRange>,
}

/// In UTF-16 code units from the start of the script.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CountedRange {
    start_offset: usize,
    end_offset: usize,
    count: u64,
}

/// Sorted and disjoint.
#[derive(Default)]
pub struct ExecutedRanges(Vec<Range<usize>>);

impl ExecutedRanges {
    /// Adds one report about a script. The innermost range that contains an offset has its count.
    pub fn add_functions(&mut self, functions: &[FunctionCoverage]) {
        let mut ranges = Vec::from_iter(functions.iter().flat_map(|function| &function.ranges));
        ranges.sort_by_key(|range| (range.start_offset, Reverse(range.end_offset)));
        let mut enclosing_ranges: Vec<&CountedRange> = Vec::new();
        let mut offset = 0;
        for next_range in ranges.into_iter().map(Some).chain([None]) {
            let next_offset = next_range.map_or(usize::MAX, |range| range.start_offset);
            while let Some(innermost) = enclosing_ranges.last() {
                let end_offset = innermost.end_offset.min(next_offset);
                if innermost.count > 0 && offset < end_offset {
                    self.0.push(offset..end_offset);
                }
                offset = offset.max(end_offset);
                if innermost.end_offset > next_offset {
                    break;
                }
                enclosing_ranges.pop();
            }
            offset = next_offset;
            enclosing_ranges.extend(next_range);
        }
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|next, previous| {
            let is_adjacent = next.start <= previous.end;
            if is_adjacent {
                previous.end = previous.end.max(next.end);
            }
            is_adjacent
        });
    }

    pub fn contains(&self, offset: usize) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= offset)).is_some_and(|range| range.contains(&offset))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Each report is a list of start offsets, end offsets and counts.
    pub fn create_ranges(reports: &[&[(usize, usize, u64)]]) -> ExecutedRanges {
        let mut executed_ranges = ExecutedRanges::default();
        for report in reports {
            let ranges = report.iter().map(|&(start_offset, end_offset, count)| CountedRange {
                start_offset,
                end_offset,
                count,
            });
            executed_ranges.add_functions(&[FunctionCoverage { ranges: ranges.collect() }]);
        }
        executed_ranges
    }

    #[test]
    fn innermost_range_decides_and_reports_accumulate() {
        let first_report = [(0, 100, 1), (10, 50, 0), (20, 30, 2), (50, 60, 0)];
        assert_eq!(create_ranges(&[&first_report]).0, [0..10, 20..30, 60..100]);
        let ranges = create_ranges(&[&first_report, &[(30, 50, 1), (40, 45, 0)]]);
        assert_eq!(ranges.0, [0..10, 20..40, 45..50, 60..100]);
        assert_eq!([9, 10, 39, 40, 100].map(|offset| ranges.contains(offset)), [true, false, true, false, false]);
    }
}
