//! Carries out the housekeeping that the controller has planned.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use execbro_disk::{Durability, Home, write_atomic};
use execbro_drivers::git::PrewarmedCheckout;
use execbro_drivers::packages::PackageCache;
use execbro_drivers::trash::{Trash, lock_trash};
use execbro_drivers::{host, tree};
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::report;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CleanupPlan {
    pub trash: Vec<PathBuf>,
    pub evict: Vec<String>,
    /// The number of prewarmed copies that each retained entry may have, by its key.
    pub copy_limits: BTreeMap<String, usize>,
    pub prewarm: Vec<PrewarmRequest>,
    /// Each prewarmed checkout to create, with the time of its request.
    pub check_out: Vec<(PathBuf, SystemTime)>,
    /// The bytes available for Metro caches, prewarmed checkouts and native builds; `None` while one may be in use.
    #[serde(rename = "app_room")]
    pub app_cache_capacity: Option<u64>,
    /// From `retentionDays`, with the Tasks that are open.
    pub expire: Option<(Duration, Vec<String>)>,
}

/// Asks for one more prewarmed copy of a cache entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PrewarmRequest {
    pub key: String,
    /// The request is void once the entry has more copies than this.
    pub copy_count: usize,
    /// Distinguishes successive requests.
    pub last_used: SystemTime,
}

pub fn list_app_caches(home: &Home) -> Vec<PathBuf> {
    [home.metro_caches(), home.builds(), home.checkouts()]
        .iter()
        .flat_map(|directory| tree::list_children(directory))
        .collect()
}

pub(super) fn clean_caches(home: &Home, cleanup_plan: &CleanupPlan) -> Result<Outcome> {
    host::lower_priority();
    cleanup_plan.expire.iter().try_for_each(|(age, open_tasks)| expire_reports(home, *age, open_tasks))?;
    let cache = PackageCache::new(home);
    let trash = Trash(home.trash());
    cleanup_plan.evict.iter().try_for_each(|key| cache.entry(key).evict())?;
    if let Some(mut remaining_bytes) = cleanup_plan.app_cache_capacity {
        let mut caches = list_app_caches(home);
        caches.sort_by_key(|directory| {
            std::cmp::Reverse(directory.metadata().and_then(|directory| directory.modified()).ok())
        });
        for directory in caches {
            match remaining_bytes.checked_sub(tree::get_disk_usage(&directory)) {
                Some(remaining) => remaining_bytes = remaining,
                None => trash.move_to_trash(&directory)?,
            }
        }
    }
    let trashed_directories = tree::list_children(&home.trash());
    let purge_trash = || trashed_directories.iter().try_for_each(|directory| tree::remove(directory));
    let recycle_result = cleanup_plan.copy_limits.iter().try_for_each(|(key, copy_limit)| {
        let _lock = lock_trash(home)?;
        cache.entry(key).trim_prewarmed_copies(*copy_limit)?;
        cache.entry(key).recycle_copies(&trashed_directories, *copy_limit)
    });
    // Free disk space first if it is low; otherwise prewarm first, since the next Task may be waiting.
    if !cleanup_plan.evict.is_empty() {
        purge_trash()?;
    }
    let prewarm_result = cleanup_plan.prewarm.iter().try_for_each(|request| {
        let entry = cache.entry(&request.key);
        if entry.list_prewarmed_copies().len() > request.copy_count { Ok(()) } else { entry.create_prewarmed_copy() }
    });
    let checkout_result =
        cleanup_plan.check_out.iter().try_for_each(|(directory, _)| PrewarmedCheckout(directory.clone()).prewarm());
    purge_trash()?;
    recycle_result.and(prewarm_result).and(checkout_result).map(|()| Outcome::Done)
}

/// Removes the large files of attempts whose report is older than `age`, unless their Task is in `open_tasks`.
fn expire_reports(home: &Home, age: Duration, open_tasks: &[String]) -> Result<()> {
    let is_old =
        |directory: &PathBuf| tree::get_age(&directory.join("outcome.json")).is_some_and(|report_age| report_age > age);
    for directory in tree::list_children(&home.reports()).into_iter().filter(is_old) {
        let name = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !open_tasks.contains(&name) {
            tree::remove(&home.transcript(&name))?;
            report::remove_large_artifacts(&directory)?;
        }
    }
    tree::list_children(&home.reports().join(".earlier"))
        .into_iter()
        .filter(is_old)
        .try_for_each(|directory| report::remove_large_artifacts(&directory))?;
    write_atomic(&home.last_expiry_marker(), b"", Durability::Unsynced)
}
