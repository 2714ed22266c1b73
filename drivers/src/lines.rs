//! Reads a program's output by line, in bounded memory.

use std::io::{BufRead, Read};

const MAX_LINE_BYTES: usize = 16 << 20;
const TRUNCATION_NOTICE: &[u8] = b" [the rest of this line is left out]\n";

/// As `read_until(b'\n', line)`, but keeps at most 16 MiB of the line. Returns the number of bytes consumed.
pub fn read_bounded_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> std::io::Result<usize> {
    let capacity = MAX_LINE_BYTES.saturating_sub(line.len());
    let byte_count = reader.by_ref().take(capacity as u64).read_until(b'\n', line)?;
    if line.len() < MAX_LINE_BYTES || line.ends_with(b"\n") {
        return Ok(byte_count);
    }
    // At white space, because the first part of a secret would not be redacted.
    line.truncate(line.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0));
    line.extend_from_slice(TRUNCATION_NOTICE);
    Ok(byte_count + reader.skip_until(b'\n')?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_line_is_truncated_between_tokens() {
        let output = format!("start {}\nnext\n", "x".repeat(MAX_LINE_BYTES));
        let mut reader = output.as_bytes();
        let mut line = Vec::new();
        assert_eq!(read_bounded_line(&mut reader, &mut line).unwrap(), output.len() - "next\n".len());
        assert_eq!(line, [b"start", TRUNCATION_NOTICE].concat());
        assert_eq!(reader, b"next\n");
    }
}
