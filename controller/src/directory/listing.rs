//! Lists summaries of every record of a kind, for one `stat` each.

use std::collections::HashMap;
use std::path::PathBuf;

use execbro_resources::{Key, Kind, Summary};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::cache::{self, FileMetadataKey};
use super::map_in_parallel;
use super::record::Records;

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub name: String,
    #[serde(rename = "stamp")]
    metadata_key: FileMetadataKey,
    pub state: State,
}

#[derive(Serialize, Deserialize)]
pub(super) enum State {
    /// With the file that last held it, relative to the state directory.
    Exists(Summary, PathBuf),
    Tombstone,
    Unreadable,
}

impl Records {
    /// Sorted by name. A missing record is included while its backup exists.
    pub fn list_names(&self, kind: &Kind) -> Vec<String> {
        let entries = std::fs::read_dir(self.directory(kind)).into_iter().flatten().flatten();
        let name = |file: &str| Some(file.strip_suffix(".json")?.trim_start_matches('.').to_owned());
        let mut names: Vec<String> = entries.filter_map(|entry| name(entry.file_name().to_str()?)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// By name.
    pub fn list_rows(&self, kind: &'static Kind) -> Vec<Row> {
        let cache_file = self.0.index(kind.plural);
        let directory = self.directory(kind);
        let now = Timestamp::now();
        let metadata_key = |name: &String| FileMetadataKey::from_path(&directory.join(format!("{name}.json")));
        let mut cached: HashMap<String, Row> =
            cache::load_entries::<Row>(&cache_file).into_iter().map(|row| (row.name.clone(), row)).collect();
        let mut rows = Vec::new();
        let mut changed = Vec::new();
        for (name, metadata_key) in map_in_parallel(self.list_names(kind), metadata_key) {
            match cached.remove(&name).filter(|row| row.metadata_key == metadata_key) {
                Some(row) => rows.push(row),
                None => changed.push((name, metadata_key)),
            }
        }
        let is_stable = |metadata_key: FileMetadataKey| {
            metadata_key != FileMetadataKey::default() && metadata_key.is_stable_at(now)
        };
        let change_count = changed.iter().filter(|(_, metadata_key)| is_stable(*metadata_key)).count() + cached.len();
        let states = map_in_parallel(changed, |(name, _)| self.read_state(&Key { kind, name: name.clone() }));
        rows.extend(
            states
                .into_iter()
                .filter_map(|((name, metadata_key), state)| Some(Row { name, metadata_key, state: state? })),
        );
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        if change_count >= cache::MIN_ENTRIES_TO_SAVE {
            let is_cacheable = |row: &&Row| is_stable(row.metadata_key) && !matches!(row.state, State::Unreadable);
            cache::save_entries(&cache_file, &Vec::from_iter(rows.iter().filter(is_cacheable)));
        }
        rows
    }

    fn read_state(&self, key: &Key) -> Option<State> {
        let Ok(record) = self.read(key) else { return Some(State::Unreadable) };
        let record = record?;
        let source = record.source.clone();
        Some(match record.into_object(key).map(|object| Summary::from_object(key.kind, object)) {
            Some(Ok(summary)) => State::Exists(summary, source),
            Some(Err(_)) => State::Unreadable,
            None => State::Tombstone,
        })
    }
}
