//! Commands on a fleet's store. A Task's files are on its host, which may be this machine.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use execbro_controller::{Cluster, KubernetesStore, Lease, Leases};
use execbro_disk::Home;
use execbro_resources::{Task, TaskSpec};

use crate::Client;

/// Commands check liveness in polling loops, so the result is cached.
const LIVENESS_CACHE_TTL: Duration = Duration::from_secs(5);

pub(crate) struct Fleet {
    leases: Arc<dyn Leases>,
    local_client: Client,
    cached_liveness: Mutex<Option<(Instant, bool)>>,
}

impl Fleet {
    pub fn has_live_host(&self) -> bool {
        let mut cached = self.cached_liveness.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|(checked_at, _)| checked_at.elapsed() > LIVENESS_CACHE_TTL);
        // A failure to list leases, as without permission, counts as a live host.
        let query_liveness =
            || self.leases.list_leases(None).ok().is_none_or(|leases| leases.iter().any(Lease::is_unexpired));
        cached.get_or_insert_with(|| (Instant::now(), query_liveness())).1
    }
}

impl Client {
    pub fn from_cluster(home: Home, cluster: &Cluster) -> Result<Self> {
        let store = Arc::new(KubernetesStore::open(cluster)?);
        let fleet =
            Fleet { leases: store.clone(), local_client: Self::new(home.clone()), cached_liveness: Mutex::default() };
        Ok(Self { store, home, fleet: Some(Arc::new(fleet)) })
    }

    pub fn is_fleet_client(&self) -> bool {
        self.fleet.is_some()
    }

    /// Returns this machine's copy of `task`, which owns the files in `home`. The error names the host that has the
    /// files.
    pub fn get_local_task(&self, task: &Task) -> Result<Task> {
        let Some(fleet) = &self.fleet else { return Ok(task.clone()) };
        let placement = &task.status.placement;
        fleet.local_client.store.find::<TaskSpec>(task.name())?.filter(|copy| copy.is_copy_of(task)).with_context(
            || {
                let location = placement
                    .artifacts
                    .as_ref()
                    .or(placement.host.as_ref())
                    .map(|value| format!("are on host/{value}"));
                let fetch_hint = placement
                    .checkpoint
                    .as_ref()
                    .map(|value| format!("; `git fetch origin {}` gets its work", value.r#ref));
                format!(
                    "the files of {} {}{}",
                    task.key(),
                    location.as_deref().unwrap_or("are on no host yet"),
                    fetch_hint.unwrap_or_default()
                )
            },
        )
    }

    /// Returns the `task-report.md` of `task`, or its summary if the file is on another machine.
    pub fn read_report(&self, task: &Task) -> Result<String> {
        match self.get_local_task(task) {
            Ok(_) => Ok(fs_err::read_to_string(self.home.task_report(task.name()))?),
            Err(_) => Ok(task.status.placement.report_summary.clone().unwrap_or_else(|| task.status.message.clone())),
        }
    }

    /// Returns the location of the report of `task`.
    pub fn get_report_location(&self, task: &Task) -> Option<String> {
        let get_local_path = || self.home.task_report(task.name()).display().to_string();
        task.status.placement.artifacts.clone().or_else(|| (!self.is_fleet_client()).then(get_local_path))
    }
}
