//! The sessions that the agent CLIs have stored on this machine.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;
use walkdir::WalkDir;

use super::Cli;
use super::events::{get_text, read_line, truncate_first_line};

/// A session's working directory and first prompt are within this many lines.
const MAX_HEADER_LINES: usize = 40;

pub struct Session {
    pub cli: Cli,
    pub id: String,
    pub last_used: SystemTime,
    file: PathBuf,
}

/// Returns the sessions of `cli` that are stored as `*UUID.jsonl`, `depth` levels below `directory`.
pub(super) fn list_session_files(cli: Cli, directory: &Path, depth: usize) -> Vec<Session> {
    let parse_session = |entry: walkdir::DirEntry| {
        let stem = entry.file_name().to_str()?.strip_suffix(".jsonl")?;
        let id = uuid::Uuid::try_parse(stem.get(stem.len().checked_sub(36)?..)?).ok()?.to_string();
        Some(Session { cli, id, last_used: entry.metadata().ok()?.modified().ok()?, file: entry.into_path() })
    };
    WalkDir::new(directory).min_depth(depth).max_depth(depth).into_iter().flatten().filter_map(parse_session).collect()
}

impl Session {
    /// Returns the session's working directory and the start of its first prompt.
    pub fn read_directory_and_prompt(&self) -> (String, String) {
        let mut directory = String::new();
        let mut line = Vec::new();
        let Ok(mut reader) = std::fs::File::open(&self.file).map(BufReader::new) else { return Default::default() };
        for _ in 0..MAX_HEADER_LINES {
            let _ = read_line(&mut reader, &mut line);
            let entry: Value = serde_json::from_slice(&line).unwrap_or_default();
            if directory.is_empty() {
                get_text(entry.get("cwd").unwrap_or(&entry["payload"]["cwd"])).clone_into(&mut directory);
            }
            let message = [&entry["message"], &entry["payload"]].into_iter().find(|message| message["role"] == "user");
            let content = message.map_or(&Value::Null, |message| &message["content"]);
            let prompt = get_text(content.pointer("/0/text").unwrap_or(content));
            // Messages that the CLIs inject start with a tag.
            if !prompt.is_empty() && !prompt.starts_with('<') && !prompt.starts_with("# AGENTS.md") {
                return (directory, truncate_first_line(prompt, 60));
            }
        }
        (directory, String::new())
    }
}
