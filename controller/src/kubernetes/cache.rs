//! Caches one kind's objects from its watch, overlaid with this process's writes.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;

struct Entry {
    version: u64,
    /// Stored as JSON, which uses far less memory.
    object: Box<[u8]>,
}

#[derive(Default)]
pub(super) struct Cache {
    entries: BTreeMap<String, Entry>,
    /// The latest version that the watch has reported.
    watch_version: u64,
    relist: Option<Relist>,
    pub is_synced: bool,
}

#[derive(Default)]
struct Relist {
    listed: BTreeSet<String>,
    /// Names written during the relist, which may be newer than the list.
    written: BTreeSet<String>,
    changed: Vec<String>,
}

/// An API server's versions of one kind grow with each write.
fn parse_version(object: &DynamicObject) -> u64 {
    object.metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl Cache {
    pub fn get(&self, name: &str) -> Option<DynamicObject> {
        serde_json::from_slice(&self.entries.get(name)?.object).ok()
    }

    pub fn list_names(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    fn get_version(&self, name: &str) -> u64 {
        self.entries.get(name).map_or(0, |entry| entry.version)
    }

    fn put(&mut self, object: &DynamicObject) {
        let bytes = serde_json::to_vec(object).unwrap_or_default().into();
        self.entries.insert(object.name_any(), Entry { version: parse_version(object), object: bytes });
    }

    /// Applies a server response, unless the watch has already reported that version or a later one.
    pub fn apply_response(&mut self, name: &str, object: Option<&DynamicObject>) {
        match object {
            Some(object) if parse_version(object) <= self.watch_version.max(self.get_version(name)) => return,
            Some(object) => self.put(object),
            None => drop(self.entries.remove(name)),
        }
        if let Some(relist) = &mut self.relist {
            relist.written.insert(name.to_owned());
        }
    }

    /// Returns the names that may have changed. For a list, they are returned together at its end.
    pub fn apply_event(&mut self, event: Event<DynamicObject>) -> Option<Vec<String>> {
        match event {
            Event::Init => (self.relist, self.watch_version) = (Some(Relist::default()), 0),
            Event::InitApply(object) => {
                let name = object.name_any();
                let version = parse_version(&object);
                let cached_version = self.get_version(&name);
                let relist = self.relist.as_mut()?;
                relist.listed.insert(name.clone());
                // Otherwise even an older version counts: the server may have been restored from a backup.
                if version > cached_version || (version < cached_version && !relist.written.contains(&name)) {
                    relist.changed.push(name);
                    self.put(&object);
                }
            }
            Event::InitDone => {
                let Relist { listed, written, mut changed } = self.relist.take()?;
                let is_deleted = |name: &String, _: &mut Entry| !listed.contains(name) && !written.contains(name);
                changed.extend(self.entries.extract_if(.., is_deleted).map(|(name, _)| name));
                changed.extend(written);
                self.is_synced = true;
                return Some(changed);
            }
            Event::Apply(ref object) | Event::Delete(ref object) => {
                let name = object.name_any();
                self.watch_version = parse_version(object);
                match event {
                    _ if self.watch_version < self.get_version(&name) => {}
                    Event::Delete(_) => drop(self.entries.remove(&name)),
                    _ => self.put(object),
                }
                return Some(vec![name]);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_object(name: &str, version: u64) -> DynamicObject {
        serde_json::from_value(serde_json::json!({"metadata": {"name": name, "resourceVersion": version.to_string()}}))
            .unwrap()
    }

    #[test]
    fn stale_events_and_responses_are_ignored() {
        let mut cache = Cache::default();
        cache.apply_response("a", Some(&create_object("a", 5)));
        cache.apply_event(Event::Apply(create_object("a", 4)));
        assert_eq!(cache.get_version("a"), 5);
        cache.apply_event(Event::Delete(create_object("a", 7)));
        cache.apply_response("a", Some(&create_object("a", 6)));
        assert!(cache.get("a").is_none());
    }

    #[test]
    fn relist_reports_missed_changes_and_preserves_writes() {
        let mut cache = Cache::default();
        for name in ["same", "restored", "gone"] {
            cache.apply_event(Event::Apply(create_object(name, 5)));
        }
        cache.apply_event(Event::Init);
        cache.apply_response("new", Some(&create_object("new", 9)));
        cache.apply_event(Event::InitApply(create_object("same", 5)));
        cache.apply_event(Event::InitApply(create_object("restored", 2)));
        assert_eq!(cache.apply_event(Event::InitDone).unwrap(), ["restored", "gone", "new"]);
        assert_eq!(Vec::from_iter(cache.list_names().iter().map(|name| cache.get_version(name))), [9, 2, 5]);
    }
}
