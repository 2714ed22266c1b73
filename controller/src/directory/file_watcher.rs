//! File events for the resource directories, including the targets of their symbolic links.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Home, has_macos_limits};
use execbro_resources::{KINDS, Key, Kind};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::entry_poller::poll_entries;
use super::source::is_hidden;
use crate::{ChangeListener, Watch};

fn create_watcher(handler: impl notify::EventHandler) -> notify::Result<RecommendedWatcher> {
    // Without the mask, this process's reads would trigger events. Only some platforms can follow links, so
    // `FileWatcher` follows them.
    let config = notify::Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
    RecommendedWatcher::new(handler, config)
}

/// Calls `on_change` whenever `path` may have been written, replaced or removed.
pub fn watch_file(path: &Path, on_change: impl Fn() + Send + 'static) -> Result<Watch> {
    let watched = path.to_owned();
    if has_macos_limits() {
        return Ok(poll_entries(&[watched], move |_| on_change()));
    }
    let mut watcher = create_watcher(move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| !event.need_rescan() && !event.paths.contains(&watched)) {
            on_change();
        }
    })?;
    watcher.watch(path.parent().unwrap_or(path), RecursiveMode::NonRecursive)?;
    Ok(Box::new(watcher))
}

pub(super) fn follow_records(home: &Home, changes: ChangeListener) -> Result<Watch> {
    let parse_key = |path: &PathBuf| {
        let kind = Kind::find(path.parent()?.file_name()?.to_str()?)?;
        let name = path.file_name()?.to_str()?.strip_suffix(".json")?;
        (!is_hidden(path)).then(|| Key { kind, name: name.to_owned() })
    };
    // Created first, or a kind's first record could be written before its directory is watched.
    KINDS.iter().try_for_each(|kind| fs_err::create_dir_all(home.status().join(kind.plural)))?;
    let mut watcher = create_watcher(move |event: notify::Result<notify::Event>| {
        let keys: Vec<Key> = event.iter().flat_map(|event| &event.paths).filter_map(parse_key).collect();
        if !keys.is_empty() {
            changes(keys);
        }
    })?;
    watcher.watch(&home.status(), RecursiveMode::Recursive)?;
    Ok(Box::new(watcher))
}

pub(super) struct FileWatcher {
    watcher: RecommendedWatcher,
    roots: [PathBuf; 2],
    /// Reports a replaced root where the state directory cannot be watched shallowly.
    _root_poller: Option<Watch>,
    links: BTreeMap<PathBuf, PathBuf>,
    watched_directories: Vec<PathBuf>,
    /// Every directory is watched: none failed, for example on the watch limit.
    pub is_complete: bool,
}

impl FileWatcher {
    pub fn new(home: &Home, handler: impl Fn(notify::Result<notify::Event>) + Clone + Send + 'static) -> Result<Self> {
        let mut watcher = create_watcher(handler.clone())?;
        let roots = [home.resources(), home.generated()];
        let mut _root_poller = None;
        if has_macos_limits() {
            let report_change = move |root: &Path| handler(Ok(notify::Event::default().add_path(root.to_owned())));
            _root_poller = Some(poll_entries(&roots, report_change));
        } else {
            watcher.watch(home.root(), RecursiveMode::NonRecursive)?;
        }
        let mut file_watcher = Self {
            watcher,
            roots,
            _root_poller,
            links: BTreeMap::new(),
            watched_directories: Vec::new(),
            is_complete: true,
        };
        file_watcher.renew_watches();
        Ok(file_watcher)
    }

    /// Returns whether `links` changed. If so, the caller must rescan, because events may have been missed.
    pub fn update_links(&mut self, links: &BTreeMap<PathBuf, PathBuf>) -> bool {
        let links_changed = self.links != *links;
        if links_changed {
            self.links.clone_from(links);
            self.renew_watches();
        }
        links_changed
    }

    /// Recreates the watches, which a replaced or previously missing directory requires.
    pub fn renew_watches(&mut self) {
        self.watched_directories.drain(..).for_each(|directory| drop(self.watcher.unwatch(&directory)));
        let mut directories = BTreeMap::<&Path, bool>::new();
        for path in self.roots.iter().filter(|root| root.is_dir() && !root.is_symlink()).chain(self.links.values()) {
            let is_recursive = path.is_dir();
            *directories.entry(if is_recursive { path } else { path.parent().unwrap_or(path) }).or_default() |=
                is_recursive;
        }
        self.is_complete = true;
        for (directory, is_recursive) in &directories {
            if directory.ancestors().skip(1).any(|ancestor| directories.get(ancestor) == Some(&true)) {
                continue;
            }
            match self
                .watcher
                .watch(directory, if *is_recursive { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive })
            {
                Ok(()) => self.watched_directories.push(directory.to_path_buf()),
                Err(error) => {
                    tracing::warn!("cannot watch {}: {error}; changes there are seen late", directory.display());
                    self.is_complete = false;
                }
            }
        }
    }

    pub fn includes_root(&self, paths: &HashSet<PathBuf>) -> bool {
        self.roots.iter().chain(self.links.keys()).any(|root| paths.contains(root) && root.is_dir())
    }

    /// Maps the paths in `events` to resource paths.
    pub fn resolve_resource_paths(&self, events: &HashSet<PathBuf>) -> HashSet<PathBuf> {
        let path_mappings = self.roots.iter().map(|root| (root, root)).chain(self.links.iter());
        let map_event_paths = |(logical_path, real_path): (&PathBuf, &PathBuf)| {
            let relative_paths = events.iter().filter_map(|path| path.strip_prefix(real_path).ok());
            let visible_paths = relative_paths.filter(|relative| !relative.ancestors().any(is_hidden));
            visible_paths.map(|relative| logical_path.iter().chain(relative).collect()).collect::<Vec<PathBuf>>()
        };
        path_mappings.flat_map(map_event_paths).collect()
    }
}
