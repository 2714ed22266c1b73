//! The app's logs and requests, in the Task's report.

use std::path::{Path, PathBuf};

use execbro_disk::{Durability, write_atomic};
use execbro_drivers::shell::strip_control_characters;
use parking_lot::Mutex;

use crate::bridge::Bridge;

const MAX_LINE_CHARS: usize = 4000;

pub struct AppLogWriter {
    file: PathBuf,
    /// The content that a previous bridge of this attempt wrote.
    previous_content: String,
    /// The journals' sequence numbers at the last write.
    written_sequences: Mutex<Vec<u64>>,
}

impl AppLogWriter {
    pub fn open(report_directory: &Path) -> Self {
        let file = report_directory.join("logs/app.log");
        Self {
            previous_content: std::fs::read_to_string(&file).unwrap_or_default(),
            file,
            written_sequences: Mutex::default(),
        }
    }

    /// Rewrites the entire file, since a value may be identified as a secret only after it was logged.
    pub fn write_logs(&self, bridge: &Bridge) {
        let mut written_sequences = self.written_sequences.lock();
        let mut apps = bridge.apps();
        apps.extend(bridge.proof_session.early_app.lock().clone());
        let sequences: Vec<u64> = apps.iter().map(|app| app.journal().sequence).collect();
        if sequences == *written_sequences {
            return;
        }
        let mut text = bridge.redactor.redact(&self.previous_content);
        for app in apps {
            app.register_credentials();
            let journal = app.journal();
            let logs = journal.logs.iter().map(|entry| (entry.id, entry.epoch, entry.to_string()));
            let requests = journal.exchanges.iter().map(|entry| (entry.id, entry.epoch, entry.to_string()));
            let mut lines: Vec<_> = logs.chain(requests).collect();
            drop(journal);
            lines.sort();
            for run in lines.chunk_by(|previous, next| previous.1 == next.1) {
                text += &format!("== {}, start {}\n", app.name, run[0].1);
                text.extend(run.iter().map(|(.., line)| {
                    strip_control_characters(&bridge.redactor.redact_and_truncate(line, MAX_LINE_CHARS)) + "\n"
                }));
            }
        }
        // On a full disk the next update tries again.
        if write_atomic(&self.file, text.as_bytes(), Durability::Unsynced).is_ok() {
            *written_sequences = sequences;
        }
    }
}
