//! Prewarms copies of each cached tree, empties the trash, enforces the cache limits, and stops runs whose owner is
//! deleted. None of this is on a Task's critical path.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use execbro_controller::Requeue;
use execbro_drivers::git::PrewarmedCheckout;
use execbro_drivers::packages::PackageCache;
use execbro_drivers::runs::RunState;
use execbro_drivers::{host, tree};
use execbro_jobs::{CleanupPlan, Job, PrewarmRequest, list_app_caches};
use execbro_resources::{Config, Stage};
use parking_lot::Mutex;

use crate::{ReconcileContext, ReconcileKey, converge};

pub(crate) const OWNER: &str = "host";
const EXPIRY_INTERVAL: Duration = Duration::from_hours(1);
const RUN_NAME: &str = "tidy";
/// The delay before an identical `CleanupPlan` is retried.
const RETRY_INTERVAL: Duration = Duration::from_mins(1);
/// An entry that has been unused for this long keeps only one prewarmed copy.
const RECENT_USE_DURATION: Duration = Duration::from_hours(72);

#[derive(Default)]
pub(crate) struct LastCleanup(Mutex<Option<(CleanupPlan, Instant)>>);

#[derive(Debug, Clone, PartialEq)]
struct CacheEntry {
    key: String,
    last_used: SystemTime,
    /// The size of one copy; `None` for an incomplete entry.
    bytes: Option<u64>,
    prewarmed_count: usize,
}

pub(crate) fn reconcile(last_cleanup: &LastCleanup, context: &ReconcileContext) -> Result<Requeue> {
    stop_orphaned_runs(context)?;
    let runs = context.runs.list_run_states(OWNER)?;
    let mut last_cleanup = last_cleanup.0.lock();
    let mut next = Requeue::Idle;
    let desired = match runs.get(RUN_NAME) {
        Some(RunState::Ended(_)) => {
            next = Requeue::After(Duration::ZERO);
            None
        }
        Some(_) => Some(CleanupPlan::default()),
        None => observe(context).filter(|cleanup_plan| {
            last_cleanup
                .as_ref()
                .is_none_or(|(last, started_at)| last != cleanup_plan || started_at.elapsed() >= RETRY_INTERVAL)
        }),
    };
    if let (Some(cleanup_plan), true) = (&desired, runs.is_empty()) {
        *last_cleanup = Some((cleanup_plan.clone(), Instant::now()));
    }
    let steps =
        converge::plan_steps(Vec::from_iter(desired.map(|cleanup_plan| (RUN_NAME.to_owned(), cleanup_plan))), &runs);
    converge::apply_steps(context, (OWNER, &ReconcileKey::Housekeeping), steps, |run, cleanup_plan| {
        Job::CleanCaches(cleanup_plan).into_process_spec(context, run, context.home.controller_log())
    })?;
    Ok(next)
}

pub(crate) fn stop_orphaned_runs(context: &ReconcileContext) -> Result<()> {
    // In this order: an owner is in the cache before its first run exists.
    let owners = context.runs.list_owners();
    let registered: BTreeSet<String> = {
        let cache = context.cache.lock();
        let slots = cache.slots.values().map(|slot| slot.metadata.uid.clone());
        cache
            .tasks
            .values()
            .map(|task| task.uid.clone())
            .chain(slots)
            .chain(cache.task_sources.values().map(|source| source.metadata.uid.clone()))
            .chain([crate::poll_state::PULL_REQUEST_RUN_OWNER.to_owned()])
            .chain(cache.operations.values().map(|registered| &registered.uid).chain(cache.repos.values()).cloned())
            .collect()
    };
    for owner in owners.iter().filter(|owner| *owner != OWNER && !registered.contains(*owner)) {
        let steps = converge::plan_steps::<()>(Vec::new(), &context.runs.list_run_states(owner)?);
        converge::apply_steps(context, (owner, &ReconcileKey::Housekeeping), steps, |_, ()| {
            bail!("an orphan wants no runs")
        })?;
    }
    Ok(())
}

/// Returns the cleanup plan, or `None` if it is empty.
fn observe(context: &ReconcileContext) -> Option<CleanupPlan> {
    let entries = PackageCache::new(&context.home).list_entries().into_iter().map(|entry| CacheEntry {
        last_used: entry.get_last_used_time(),
        bytes: entry.get_copy_size(),
        prewarmed_count: entry.list_prewarmed_copies().len(),
        key: entry.key,
    });
    let entries = Vec::from_iter(entries);
    let mut cleanup_plan =
        decide(&entries, host::get_free_bytes(context.home.root()), &context.config(), SystemTime::now());
    let exceeds_limit = |entry: &CacheEntry| {
        cleanup_plan.copy_limits.get(&entry.key).is_some_and(|limit| entry.prewarmed_count > *limit)
    };
    let has_excess_copies = entries.iter().any(exceeds_limit);
    cleanup_plan.trash = tree::list_children(&context.home.trash());
    let get_checkout_request =
        |directory: PathBuf| Some((directory.clone(), PrewarmedCheckout(directory).get_pending_request_time()?));
    let has_capacity = cleanup_plan.app_cache_capacity != Some(0);
    cleanup_plan.check_out = tree::list_children(&context.home.checkouts())
        .into_iter()
        .filter(|_| has_capacity)
        .filter_map(get_checkout_request)
        .collect();
    let cache = context.cache.lock();
    // The copies that are in use will be recycled, which is cheaper than making more.
    let is_working = |stage| !matches!(stage, Stage::Queued | Stage::Approval | Stage::Report | Stage::Done);
    if !cleanup_plan.trash.is_empty() || cache.tasks.values().any(|task| is_working(task.stage)) {
        cleanup_plan.prewarm.retain(|request| request.copy_count == 0);
    }
    if cache.tasks.values().any(|task| task.stage == Stage::Prepare) {
        cleanup_plan.check_out.clear();
        cleanup_plan.prewarm.clear();
        cleanup_plan.trash.clear();
    }
    cleanup_plan.app_cache_capacity =
        cleanup_plan.app_cache_capacity.filter(|_| cache.tasks.values().all(|task| task.needs.devices.is_none()));
    let must_evict_app_caches =
        cleanup_plan.app_cache_capacity == Some(0) && !list_app_caches(&context.home).is_empty();
    let retention = context.config().retention_days.and_then(|days| Duration::try_from_secs_f64(days * 86_400.0).ok());
    let is_due = |age: &Duration| {
        tree::get_age(&context.home.last_expiry_marker()).is_none_or(|since| since > EXPIRY_INTERVAL.min(*age))
    };
    cleanup_plan.expire = retention.filter(is_due).map(|age| (age, cache.tasks.keys().cloned().collect()));
    (must_evict_app_caches
        || has_excess_copies
        || cleanup_plan.expire.is_some()
        || !cleanup_plan.trash.is_empty()
        || !cleanup_plan.evict.is_empty()
        || !cleanup_plan.check_out.is_empty()
        || !cleanup_plan.prewarm.is_empty())
    .then_some(cleanup_plan)
}

/// Divides the capacity, most recently used entry first: a pristine copy for each, then one prewarmed copy, and then
/// one for each other worker slot, which may take half of what is left for the app caches.
fn decide(entries: &[CacheEntry], free_bytes: u64, config: &Config, now: SystemTime) -> CleanupPlan {
    let used_bytes = entries.iter().map(|entry| entry.bytes.unwrap_or(0) * (1 + entry.prewarmed_count as u64)).sum();
    let available_bytes = free_bytes.saturating_add(used_bytes).saturating_sub(config.min_free_disk_bytes());
    let mut remaining_bytes = config.max_cache_bytes().min(available_bytes);
    let mut cleanup_plan = CleanupPlan::default();
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
    let mut retained = Vec::new();
    for entry in entries {
        let copy_limit = entry.prewarmed_count.min(1);
        let reserve =
            |copy_bytes: u64| Some((copy_bytes, remaining_bytes.checked_sub(copy_bytes * (1 + copy_limit as u64))?));
        match entry.bytes.and_then(reserve) {
            Some((copy_bytes, bytes_after_entry)) => {
                remaining_bytes = bytes_after_entry;
                retained.push((entry, copy_bytes.max(1), copy_limit));
            }
            None => cleanup_plan.evict.push(entry.key.clone()),
        }
    }
    for (_, copy_bytes, copy_limit) in retained.iter_mut().filter(|(.., copy_limit)| *copy_limit == 0) {
        if let Some(bytes_after_copy) = remaining_bytes.checked_sub(*copy_bytes) {
            remaining_bytes = bytes_after_copy;
            *copy_limit = 1;
        }
    }
    let reserved_bytes = remaining_bytes / 2;
    for (entry, copy_bytes, mut copy_limit) in retained {
        if entry.last_used + RECENT_USE_DURATION > now {
            let extra_count =
                ((remaining_bytes - reserved_bytes) / copy_bytes).min(config.max_device_free_tasks as u64 - 1);
            remaining_bytes -= extra_count * copy_bytes;
            copy_limit += extra_count as usize;
        }
        let CacheEntry { key, last_used, prewarmed_count: copy_count, .. } = entry.clone();
        cleanup_plan.copy_limits.insert(key.clone(), copy_limit);
        cleanup_plan.prewarm.extend((copy_count < copy_limit).then_some(PrewarmRequest { key, copy_count, last_used }));
    }
    CleanupPlan { app_cache_capacity: Some(remaining_bytes), ..cleanup_plan }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;

    /// The entry `old` has one prewarmed copy, and `new` has none.
    fn plan_cleanup(free_gb: u64, max_cache_gb: f64, old_age_hours: u64) -> CleanupPlan {
        let now = SystemTime::now();
        let create_entry = |key: &str, age_hours, prewarmed_count| CacheEntry {
            key: key.into(),
            last_used: now - Duration::from_hours(age_hours),
            bytes: Some(GB),
            prewarmed_count,
        };
        let config = Config { max_cache_gb, max_device_free_tasks: 4, ..Config::default() };
        decide(&[create_entry("old", old_age_hours, 1), create_entry("new", 0, 0)], free_gb * GB, &config, now)
    }

    #[test]
    fn evicts_oldest_entry_to_meet_disk_limits() {
        for (free_gb, max_cache_gb, expected_evicted, expected_prewarmed) in [
            (100, 20.0, vec![], vec!["new"]),
            (100, 3.0, vec![], vec![]),
            (100, 2.0, vec!["old"], vec!["new"]),
            (0, 20.0, vec!["old"], vec![]),
        ] {
            let cleanup_plan = plan_cleanup(free_gb, max_cache_gb, 100);
            assert_eq!(cleanup_plan.evict, expected_evicted);
            assert_eq!(Vec::from_iter(cleanup_plan.prewarm.iter().map(|request| &request.key)), expected_prewarmed);
        }
    }

    #[test]
    fn recent_entries_get_a_copy_per_worker_slot_within_capacity() {
        for (max_cache_gb, old_age_hours, expected) in
            [(20.0, 1, [4, 4]), (20.0, 100, [4, 1]), (12.0, 1, [4, 2]), (6.0, 1, [2, 1]), (3.0, 1, [0, 1])]
        {
            let copy_limits = plan_cleanup(100, max_cache_gb, old_age_hours).copy_limits;
            assert_eq!([copy_limits["new"], copy_limits["old"]], expected, "{max_cache_gb} GB");
        }
    }
}
