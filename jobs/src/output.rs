//! Splits a program's output of any size into lines, and retains only its head and tail.

use std::collections::VecDeque;
use std::io::BufRead;

use execbro_drivers::secrets::masked;
use execbro_drivers::shell::strip_control_characters;
use serde_json::{Value, json};

const MAX_LINE_BYTES: usize = 16 << 10;
const HEAD_BYTES: usize = 32 << 10;
const TAIL_BYTES: usize = 96 << 10;

/// Calls `on_line` with every line and its size in bytes. A progress bar's carriage return also terminates a line.
pub(crate) fn for_each_line(mut stream: impl BufRead, mut on_line: impl FnMut(&str, usize)) {
    let mut line = Vec::new();
    let mut length = 0;
    let mut follows_return = false;
    while let Some(chunk) = stream.fill_buf().ok().filter(|chunk| !chunk.is_empty()) {
        let end = memchr::memchr2(b'\n', b'\r', chunk);
        let (text, consumed_bytes) = end.map_or((chunk, chunk.len()), |end| (&chunk[..end], end + 1));
        line.extend_from_slice(&text[..text.len().min(MAX_LINE_BYTES - line.len())]);
        length += consumed_bytes;
        if let Some(terminator) = end.map(|end| chunk[end]) {
            if !(follows_return && line.is_empty()) {
                on_line(&String::from_utf8_lossy(&line), std::mem::take(&mut length));
            }
            follows_return = terminator == b'\r';
            line.clear();
        }
        stream.consume(consumed_bytes);
    }
    if !line.is_empty() {
        on_line(&String::from_utf8_lossy(&line), length);
    }
}

/// Contains only complete lines, so that no secret is split.
#[derive(Default)]
pub(super) struct Excerpt {
    head: String,
    tail: VecDeque<String>,
    tail_bytes: usize,
    omitted_bytes: usize,
    pub total_bytes: usize,
}

impl Excerpt {
    pub fn push_line(&mut self, line: &str, bytes: usize) {
        self.total_bytes += bytes;
        if self.tail.is_empty() && self.head.len() + line.len() < HEAD_BYTES {
            return self.head.extend([line, "\n"]);
        }
        self.tail_bytes += line.len() + 1;
        self.tail.push_back(line.to_owned());
        while self.tail_bytes > TAIL_BYTES {
            let dropped = self.tail.pop_front().map_or(0, |line| line.len() + 1);
            self.tail_bytes -= dropped;
            self.omitted_bytes += dropped;
        }
    }

    pub fn render_tail(&self) -> String {
        masked(&strip_control_characters(&String::from_iter(self.tail.iter().flat_map(|line| [line, "\n"]))))
    }

    pub fn to_json(&self) -> Value {
        let omission_notice =
            if self.omitted_bytes > 0 { format!("[{} bytes left out]\n", self.omitted_bytes) } else { String::new() };
        let text = masked(&strip_control_characters(&self.head)) + &omission_notice + &self.render_tail();
        json!({"text": text, "totalBytes": self.total_bytes, "omittedBytes": self.omitted_bytes})
    }
}
