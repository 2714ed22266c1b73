//! Renews this host's lease, and detects expired leases of other hosts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_controller::{Conflict, Lease};
use execbro_disk::{Durability, Home, read_json, write_json};
use execbro_resources::{ConditionStatus, ConditionType, Event, EventType, HostSpec};
use jiff::Timestamp;

use super::Member;

const HEARTBEATS_PER_GRACE_PERIOD: u32 = 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// For each host, its lease's last renewal time and when that was first observed. Clocks of different hosts are never
/// compared.
type LeaseObservations = HashMap<String, (Option<Timestamp>, Instant)>;

pub(super) fn load_or_create_identity(home: &Home) -> Result<String> {
    if let Ok(Some(stored_identity)) = read_json(&home.host_identity()) {
        return Ok(stored_identity);
    }
    let new_identity = uuid::Uuid::new_v4().to_string();
    write_json(&home.host_identity(), &new_identity, Durability::Synced).map(|()| new_identity)
}

impl Member {
    pub(super) fn get_grace_period(&self) -> Duration {
        Duration::from_secs(self.local.config().fleet.grace_seconds.into())
    }

    pub(super) fn has_valid_lease(&self) -> bool {
        self.lease_valid_until.lock().is_some_and(|deadline| Instant::now() < deadline)
    }

    pub(super) fn run_heartbeat_loop(self: &Arc<Self>, identity: &str) {
        let mut watches = None;
        let mut observations = LeaseObservations::new();
        let mut previous_error = Some(String::new());
        loop {
            let mut send_heartbeat = || {
                let started_at = Instant::now();
                let grace_period = self.get_grace_period();
                let name = self.name.clone();
                let holder = identity.to_owned();
                self.leases.renew(&Lease {
                    name,
                    holder,
                    renewed_at: Timestamp::now(),
                    lease_duration: grace_period.try_into()?,
                })?;
                if watches.is_none() {
                    watches = Some(self.start_watches()?);
                }
                let had_valid_lease = self.has_valid_lease() && previous_error.is_none();
                if !self.has_valid_lease() {
                    self.ensure_local_host_is_current()?;
                }
                *self.lease_valid_until.lock() = Some(started_at + grace_period / 2);
                if !had_valid_lease {
                    observations.clear();
                    self.enqueue_all_objects()?;
                }
                self.enqueue_started_tasks();
                // On a conflict, the other writer has newer information about that host.
                self.detect_offline_hosts(&mut observations)
                    .or_else(|error| if error.is::<Conflict>() { Ok(()) } else { Err(error) })
            };
            let current_error = send_heartbeat().err().map(|error| format!("{error:#}"));
            match &current_error {
                Some(cause) if previous_error != current_error => {
                    tracing::warn!("not in the fleet, and trying again; running work goes on: {cause}")
                }
                None if previous_error.is_some() => tracing::info!("in the fleet as host/{}", self.name),
                _ => {}
            }
            previous_error = current_error;
            let interval = self.get_grace_period() / HEARTBEATS_PER_GRACE_PERIOD;
            std::thread::sleep(if previous_error.is_some() { interval.min(RETRY_INTERVAL) } else { interval });
        }
    }

    /// After a disconnection, the watches reconnect one by one. A host that has not yet observed that it was marked
    /// offline would claim Tasks that are then released again.
    fn ensure_local_host_is_current(&self) -> Result<()> {
        let [cached, actual] = [&self.cluster.store, &self.uncached_store]
            .map(|store| store.find::<HostSpec>(&self.name).map(|host| host.is_some_and(|it| it.status.is_online())));
        anyhow::ensure!(cached? == actual?, "its watch has yet to catch up");
        Ok(())
    }

    /// The coordinator monitors all hosts, and the others monitor the coordinator. A lease ages only while this host
    /// can reach the cluster, so that a cluster outage reassigns no Task.
    fn detect_offline_hosts(&self, observations: &mut LeaseObservations) -> Result<()> {
        let Some(coordinator) = self.find_coordinator() else { return Ok(()) };
        let host_filter = (coordinator != self.name).then_some(coordinator.as_str());
        let leases = self.leases.list_leases(host_filter)?;
        let mut watched = self.cluster.store.list_typed::<HostSpec>()?;
        watched.retain(|host| {
            host.status.is_online() && host_filter.map_or(host.name() != self.name, |it| host.name() == it)
        });
        observations.retain(|name, _| watched.iter().any(|host| host.name() == name));
        for host in watched {
            let lease = leases.iter().find(|lease| lease.name == host.name());
            let now = (lease.map(|lease| lease.renewed_at), Instant::now());
            let observation = observations.entry(host.name().to_owned()).or_insert(now);
            *observation = if observation.0 == now.0 { *observation } else { now };
            let grace_period = lease.map_or(self.get_grace_period(), |lease| lease.lease_duration.unsigned_abs());
            if observation.1.elapsed() > grace_period {
                let mut status = host.status.clone();
                let time = Timestamp::now();
                let message = format!("It has been silent for over {} s, so its Tasks move.", grace_period.as_secs());
                status.conditions.set(ConditionType::Ready, ConditionStatus::False, "Offline", &message, time);
                let event = Event { time, r#type: EventType::Warning, reason: "Offline".into(), message };
                self.cluster.store.record_status(&host, &status, false, vec![event])?;
            }
        }
        Ok(())
    }
}
