use std::path::PathBuf;

use anyhow::Result;
use execbro_disk::Home;
use execbro_drivers::packages::PackageCache;
use execbro_drivers::trash::{Trash, lock_trash};
use execbro_drivers::{host, tree};

use crate::output::{format_bytes, format_table, print};

pub fn collect_garbage(home: &Home, drop_caches: bool, drop_kept_files: bool) -> Result<()> {
    let cache = PackageCache::new(home);
    let trash = Trash(home.trash());
    if drop_caches {
        cache.list_entries().iter().try_for_each(|entry| entry.evict())?;
        trash.move_to_trash(&home.base_evidence())?;
    }
    if drop_kept_files {
        let entries =
            tree::list_children(&home.retained_files("")).into_iter().flat_map(|task| tree::list_children(&task));
        // A hidden entry is the backup of a Task that is still running.
        let is_hidden = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        entries.filter(|entry| !is_hidden(entry)).try_for_each(|entry| trash.move_to_trash(&entry))?;
    }
    let freed_bytes = tree::get_disk_usage(&trash.0);
    trash.purge(&lock_trash(home)?)?;
    let locations = [
        ("Worktrees", home.worktrees(), "`execbro delete task NAME` removes a Task's; `git worktree remove` any other"),
        ("Dependencies", cache.directory(), "held to maxCacheGb; `execbro gc --caches` drops them"),
        ("Metro caches", home.metro_caches(), "held to maxCacheGb"),
        ("Spare checkouts", home.checkouts(), "held to maxCacheGb"),
        ("Native builds", home.builds(), "held to maxCacheGb"),
        ("Base evidence", home.base_evidence(), "held to 256 MB; `execbro gc --caches` drops it"),
        ("Reports", home.reports(), "yours to keep or remove"),
        ("Ignored files", home.retained_files(""), "`execbro gc --kept` deletes them"),
        ("Logs", home.logs(), "yours to keep or remove"),
    ];
    let rows = locations.iter().map(|(label, path, hint)| {
        vec![(*label).into(), format_bytes(tree::get_disk_usage(path)), path.display().to_string(), (*hint).into()]
    });
    print(format_table(std::iter::once(["WHAT", "SIZE", "PATH", "NOTE"].map(String::from).to_vec()).chain(rows)))?;
    Ok(print(format_args!(
        "\nFreed {}; {} of the disk is free.",
        format_bytes(freed_bytes),
        format_bytes(host::get_free_bytes(home.root()))
    ))?)
}
