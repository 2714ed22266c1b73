//! An in-memory index of the objects in each file. Only changed files are read again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use execbro_disk::Home;
use execbro_resources::{Digest, Key, Manifest, SYNCED_FROM_LABEL};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::cache::{self, FileMetadataKey};
use super::map_in_parallel;
use super::source::{SourceFile, is_directory, walk_resources};
use crate::FileDiagnostic;

/// From this size on, loading the cache is cheaper than parsing the file.
const LARGE_FILE_BYTES: u64 = 256 << 10;

pub(super) struct Index {
    home: Home,
    files: HashMap<PathBuf, Entry>,
    sources_by_key: HashMap<Key, Vec<SourceEntry>>,
    duplicate_keys: BTreeSet<Key>,
    invalid_files: BTreeSet<PathBuf>,
    unreadable_paths: BTreeMap<PathBuf, FileDiagnostic>,
    /// The symbolic links among the files and directories, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// For each prompt file, the files that refer to it.
    prompt_file_dependents: HashMap<PathBuf, HashSet<PathBuf>>,
    /// The content of recently read files, until [`Index::clear_parsed_cache`].
    parsed: HashMap<PathBuf, HashMap<Key, Manifest>>,
    /// Keys whose files have changed since [`Index::take_changed_keys`], in file order.
    changed_keys: Vec<Key>,
    /// Entries saved by a previous process and not yet validated; `None` until loaded.
    cached: Option<HashMap<PathBuf, Entry>>,
    unsaved_count: usize,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The file itself, then its prompt files.
    inputs: Vec<(PathBuf, FileMetadataKey)>,
    content: Result<Vec<(Key, Digest)>, FileDiagnostic>,
    #[serde(rename = "is_settled")]
    is_stable: bool,
    #[serde(skip)]
    changed_at: Option<Instant>,
}

impl Entry {
    fn is_fresh(&self) -> bool {
        self.inputs.iter().all(|(input, recorded_key)| FileMetadataKey::from_path(input) == *recorded_key)
    }
}

/// One file's definition of one key.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct SourceEntry {
    pub path: PathBuf,
    position: usize,
    pub digest: Digest,
}

fn read_entry(path: &Path, generated: &Path) -> (Entry, Vec<Manifest>) {
    let file = SourceFile::new(path);
    let read_at = Timestamp::now();
    // The controller removes these when it is done with them, and never touches a user's file.
    let check_location = |manifest: &Manifest| match manifest.synced_from() {
        _ if path.starts_with(generated) => None,
        Some(_) => {
            Some(format!("{} has the label {SYNCED_FROM_LABEL}, which only a sync sets; remove it", manifest.key))
        }
        None => manifest
            .key
            .kind
            .generated
            .then(|| format!("{} is a kind that commands write; remove it from here", manifest.key)),
    };
    let manifests = file.read_manifests().and_then(|manifests| {
        manifests
            .iter()
            .find_map(check_location)
            .map_or(Ok(manifests), |message| Err(FileDiagnostic::new(path, message)))
    });
    let compute_digests = |file_manifests: &Vec<Manifest>| {
        file_manifests.iter().map(|manifest| (manifest.key.clone(), manifest.digest())).collect()
    };
    let inputs = file.into_inputs();
    let content = manifests.as_ref().map(compute_digests).map_err(Clone::clone);
    let is_stable = inputs.iter().all(|(_, metadata_key)| metadata_key.is_stable_at(read_at));
    (Entry { inputs, content, is_stable, changed_at: Some(Instant::now()) }, manifests.unwrap_or_default())
}

impl Index {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            files: HashMap::new(),
            sources_by_key: HashMap::new(),
            duplicate_keys: BTreeSet::new(),
            invalid_files: BTreeSet::new(),
            unreadable_paths: BTreeMap::new(),
            links: BTreeMap::new(),
            prompt_file_dependents: HashMap::new(),
            parsed: HashMap::new(),
            changed_keys: Vec::new(),
            cached: None,
            unsaved_count: 0,
        }
    }

    fn load_cache(&mut self) {
        let load = || cache::load_entries::<Entry>(&self.home.index("files")).into_iter();
        self.cached
            .get_or_insert_with(|| load().filter_map(|entry| Some((entry.inputs.first()?.0.clone(), entry))).collect());
    }

    /// Refreshes every file, at the cost of one `stat` per unchanged file.
    pub fn refresh_all(&mut self) {
        self.load_cache();
        for root in [self.home.resources(), self.home.generated()] {
            self.refresh(&root);
        }
        self.cached = Some(HashMap::new());
        if self.unsaved_count >= cache::MIN_ENTRIES_TO_SAVE {
            // Entries that were too recent to cache may have become stable.
            let unstable_entries = self.files.iter().filter(|(_, entry)| !entry.is_stable);
            let stabilized_entries = unstable_entries.filter(|(_, entry)| {
                entry.inputs.iter().all(|(_, metadata_key)| metadata_key.is_stable_at(Timestamp::now()))
            });
            self.read_files(stabilized_entries.map(|(path, _)| path.clone()).collect());
            let (stable_entries, unstable_entries): (Vec<&Entry>, Vec<_>) =
                self.files.values().partition(|entry| entry.is_stable);
            cache::save_entries(&self.home.index("files"), &stable_entries);
            self.unsaved_count = unstable_entries.iter().map(|entry| entry.content.as_ref().map_or(1, Vec::len)).sum();
        }
    }

    /// Refreshes the file `root`, or every file under the directory `root`.
    pub fn refresh(&mut self, root: &Path) {
        if FileMetadataKey::from_path(root).size_bytes() > LARGE_FILE_BYTES && root.is_file() {
            self.load_cache();
        }
        self.unreadable_paths.retain(|path, _| !path.starts_with(root));
        self.links.retain(|path, _| !path.starts_with(root));
        let mut existing_paths = Vec::new();
        for item in walk_resources(WalkDir::new(root)) {
            match item {
                Ok(entry) => {
                    let target = entry.path_is_symlink().then(|| entry.path().canonicalize().ok()).flatten();
                    self.links.extend(target.map(|target| (entry.path().to_owned(), target)));
                    existing_paths.extend((!is_directory(&entry)).then(|| entry.into_path()));
                }
                Err(diagnostic) => drop(self.unreadable_paths.insert(diagnostic.path.clone(), diagnostic)),
            }
        }
        if existing_paths != [root] {
            self.remove_missing_files(root, &existing_paths);
        }
        let is_stale = |path: &PathBuf| {
            let entry = self.files.get(path).or_else(|| self.cached.as_ref()?.get(path));
            !entry.is_some_and(Entry::is_fresh)
        };
        let mut stale = Vec::new();
        for (path, is_stale) in map_in_parallel(existing_paths, is_stale) {
            if is_stale {
                stale.push(path);
            } else if let Some(entry) = self.cached.as_mut().and_then(|cached| cached.remove(&path)) {
                self.insert(path, entry);
            }
        }
        self.read_files(stale);
    }

    fn remove_missing_files(&mut self, root: &Path, existing_paths: &[PathBuf]) {
        if self.files.contains_key(root) {
            return self.remove_file_entry(root);
        }
        let root_prefix = root.join("");
        let is_under_root = |path: &&PathBuf| {
            path.as_os_str().as_encoded_bytes().starts_with(root_prefix.as_os_str().as_encoded_bytes())
        };
        let indexed_paths: Vec<&PathBuf> = self.files.keys().filter(is_under_root).collect();
        let existing_paths: HashSet<&PathBuf> =
            if indexed_paths.is_empty() { HashSet::new() } else { existing_paths.iter().collect() };
        let removed_paths: Vec<PathBuf> =
            indexed_paths.into_iter().filter(|path| !existing_paths.contains(path)).cloned().collect();
        removed_paths.iter().for_each(|path| self.remove_file_entry(path));
    }

    /// Refreshes the `changed` paths and the files that refer to them. Metadata keys are ignored, because two saves
    /// within one clock tick can leave them equal.
    pub fn refresh_changed(&mut self, changed: &HashSet<PathBuf>) {
        let dependents = changed.iter().filter_map(|path| self.prompt_file_dependents.get(path)).flatten();
        for path in changed.iter().chain(dependents).cloned().collect::<BTreeSet<_>>() {
            self.remove_file_entry(&path);
            self.refresh(&path);
        }
    }

    fn read_files(&mut self, mut paths: Vec<PathBuf>) {
        paths.sort();
        let generated = self.home.generated();
        for (path, (mut entry, manifests)) in map_in_parallel(paths, |path| read_entry(path, &generated)) {
            if let Some(old) = self.files.get(&path).filter(|old| old.inputs == entry.inputs) {
                entry.changed_at = old.changed_at;
            }
            self.unsaved_count += manifests.len().max(1);
            self.cached.as_mut().map(|cached| cached.remove(&path));
            self.insert(path.clone(), entry);
            self.parsed.insert(path, manifests.into_iter().map(|manifest| (manifest.key.clone(), manifest)).collect());
        }
    }

    fn insert(&mut self, path: PathBuf, entry: Entry) {
        let has_changed =
            self.files.get(&path).is_none_or(|old| old.content != entry.content || old.inputs != entry.inputs);
        if has_changed {
            self.remove_file_entry(&path);
            for (position, (key, digest)) in entry.content.iter().flatten().enumerate() {
                let source_entries = self.sources_by_key.entry(key.clone()).or_default();
                source_entries.push(SourceEntry { path: path.clone(), position, digest: *digest });
                self.duplicate_keys.extend((source_entries.len() > 1).then(|| key.clone()));
                self.changed_keys.push(key.clone());
            }
            for (prompt_file, _) in entry.inputs.iter().skip(1) {
                self.prompt_file_dependents.entry(prompt_file.clone()).or_default().insert(path.clone());
            }
            self.invalid_files.extend(entry.content.is_err().then(|| path.clone()));
        }
        self.files.insert(path, entry);
    }

    fn remove_file_entry(&mut self, path: &Path) {
        let Some(entry) = self.files.remove(path) else { return };
        self.parsed.remove(path);
        self.invalid_files.remove(path);
        for (prompt_file, _) in entry.inputs.iter().skip(1) {
            if self
                .prompt_file_dependents
                .get_mut(prompt_file)
                .is_some_and(|dependents| dependents.remove(path) && dependents.is_empty())
            {
                self.prompt_file_dependents.remove(prompt_file);
            }
        }
        for (key, _) in entry.content.into_iter().flatten() {
            let mut source_entries = self.sources_by_key.remove(&key).unwrap_or_default();
            source_entries.retain(|source_entry| source_entry.path != path);
            if source_entries.len() < 2 {
                self.duplicate_keys.remove(&key);
            }
            if !source_entries.is_empty() {
                self.sources_by_key.insert(key.clone(), source_entries);
            }
            self.changed_keys.push(key);
        }
    }

    /// Drops the parsed file content, which is read again on demand.
    pub fn clear_parsed_cache(&mut self) {
        self.parsed = HashMap::new();
    }

    pub fn take_changed_keys(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.changed_keys)
    }

    pub fn sources_by_key(&self) -> &HashMap<Key, Vec<SourceEntry>> {
        &self.sources_by_key
    }

    pub fn get_source_entries(&self, key: &Key) -> &[SourceEntry] {
        self.sources_by_key.get(key).map_or(&[], Vec::as_slice)
    }

    /// Sorts `keys` into file order, which is the order in which Tasks queue.
    pub fn sort_keys(&self, keys: &mut [Key]) {
        keys.sort_by_key(|key| {
            self.get_source_entries(key).first().map(|source_entry| (&source_entry.path, source_entry.position))
        });
    }

    /// Returns the manifest of `key` in `path`, and how long the file has been unchanged.
    pub fn get_manifest(&mut self, key: &Key, path: &Path) -> Option<(Manifest, Duration)> {
        if !self.parsed.contains_key(path) {
            self.read_files(vec![path.to_owned()]);
        }
        let unchanged_for = self.files.get(path)?.changed_at.map_or(Duration::MAX, |changed_at| changed_at.elapsed());
        Some((self.parsed.get(path)?.get(key)?.clone(), unchanged_for))
    }

    /// Returns the error that prevents reading or parsing `path`, if any.
    pub fn find_file_error(&self, path: &Path) -> Option<&FileDiagnostic> {
        let invalid = self.files.get(path).and_then(|entry| entry.content.as_ref().err());
        invalid.or_else(|| path.ancestors().find_map(|directory| self.unreadable_paths.get(directory)))
    }

    pub fn collect_diagnostics(&self) -> Vec<FileDiagnostic> {
        // A prompt file beside its Task ends in .md too, and is not a broken Task.
        let invalid = self.invalid_files.iter().filter(|path| !self.prompt_file_dependents.contains_key(*path));
        let invalid = invalid.filter_map(|path| self.find_file_error(path));
        let duplicates = self.duplicate_keys.iter().filter_map(|key| self.diagnose_duplicate_key(key));
        invalid.chain(self.unreadable_paths.values()).cloned().chain(duplicates).collect()
    }

    pub fn list_duplicate_keys(&self) -> Vec<Key> {
        self.duplicate_keys.iter().cloned().collect()
    }

    pub fn diagnose_duplicate_key(&self, key: &Key) -> Option<FileDiagnostic> {
        let paths = || self.get_source_entries(key).iter().map(|source_entry| &source_entry.path);
        let first = paths().min()?;
        let last = paths().max()?;
        let message = format!("{key} is also in {}; it stays as it was until one goes", first.display());
        (first != last).then(|| FileDiagnostic::new(last, message))
    }
}
