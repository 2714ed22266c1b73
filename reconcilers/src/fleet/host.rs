//! Publishes this Host, and tracks the capabilities of the others.

use std::time::Duration;

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_drivers::shell::Environment;
use execbro_jobs::get_agent_cli;
use execbro_resources::{
    AgentType, ConditionStatus, ConditionType, DeviceSlot, DeviceState, Event, EventType, HostSlot, HostSpec,
    HostStatus, Manifest, RepoSpec,
};
use jiff::Timestamp;
use strum::VariantArray;

use super::assignment::HostCapabilities;
use super::{Member, copies};
use crate::ReconcileKey;
use crate::allocator::get_provider_backoff;

const LOGIN_CHECK_INTERVAL: Duration = Duration::from_mins(1);

fn to_host_slot(slot: &DeviceSlot) -> HostSlot {
    HostSlot {
        names: slot.names().cloned().collect(),
        platform: slot.spec.platform,
        usable: slot.spec.enabled && !slot.is_deleting() && slot.status.state != DeviceState::Unavailable,
        state: slot.status.state,
        holder: slot.status.holder.clone(),
    }
}

impl Member {
    pub(super) fn run_login_check_loop(&self) {
        loop {
            let environment = Environment::default();
            let can_run = |agent: &AgentType| {
                get_agent_cli(*agent).is_none_or(|cli| {
                    cli.driver().check_available(false, &environment).is_ok()
                        && cli.driver().query_login(&environment) != Some(false)
                })
            };
            let agents = AgentType::VARIANTS.iter().copied().filter(can_run).collect();
            *self.logged_in_agents.lock() = Some(agents);
            self.cluster.queue.add(ReconcileKey::Housekeeping);
            std::thread::sleep(LOGIN_CHECK_INTERVAL);
        }
    }

    pub(super) fn publish_host(&self) -> Result<Requeue> {
        let Some(mut agents) = self.logged_in_agents.lock().clone() else { return Ok(Requeue::Idle) };
        let Some(host) = self.cluster.store.find::<HostSpec>(&self.name)? else {
            let mut manifest = Manifest::new(&self.name, &HostSpec::default()).map_err(anyhow::Error::msg)?;
            let system = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
            let labels = [("kubernetes.io/hostname", self.name.as_str()), ("kubernetes.io/os", system)];
            manifest.labels.extend(labels.map(|(label, value)| (label.to_owned(), value.to_owned())));
            return self.cluster.store.create(&manifest).map(|_| Requeue::After(Duration::ZERO));
        };
        let slots = {
            let cache = self.local.cache.lock();
            // During a usage limit, additional Tasks would only wait on this host.
            let blocked_tasks = cache.tasks.values().filter(|task| get_provider_backoff(task).is_some());
            blocked_tasks.for_each(|task| agents.retain(|agent| *agent != task.needs.agent));
            Vec::from_iter(cache.slots.values().map(to_host_slot))
        };
        let mut platforms = Vec::from_iter(slots.iter().filter(|slot| slot.usable).map(|slot| slot.platform));
        platforms.sort();
        platforms.dedup();
        let repos = Vec::from_iter(self.cluster.cache.lock().repos.keys().cloned());
        let mut status = HostStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            capacity: self.local.config().max_device_free_tasks,
            repos: repos
                .into_iter()
                .map(|name| Ok((name.clone(), self.get_repo_readiness(&name)?)))
                .collect::<Result<_>>()?,
            observed_generation: host.metadata.generation,
            conditions: host.status.conditions.clone(),
            agents,
            platforms,
            slots,
        };
        let time = Timestamp::now();
        let message = "It renews its lease.";
        status.conditions.set(ConditionType::Ready, ConditionStatus::True, "Online", message, time);
        let event = Event { time, r#type: EventType::Normal, reason: "Online".into(), message: message.into() };
        self.cluster.store.record_status(
            &host,
            &status,
            false,
            Vec::from_iter((!host.status.is_online()).then_some(event)),
        )?;
        Ok(Requeue::Idle)
    }

    fn get_repo_readiness(&self, name: &str) -> Result<String> {
        let copy = self.local.store.find::<RepoSpec>(&copies::format_local_repo_name(name))?;
        let current = copy.filter(|copy| copy.status.observed_generation == copy.metadata.generation);
        Ok(match current.as_ref().and_then(|copy| copy.status.conditions.get(ConditionType::Ready)) {
            Some(ready) if ready.status == ConditionStatus::True => HostStatus::REPO_READY.to_owned(),
            Some(ready) => ready.message.clone(),
            None => "It has not been cloned.".to_owned(),
        })
    }

    pub(super) fn update_host_capabilities(&self, name: &str) -> Result<Requeue> {
        let capabilities = self.cluster.store.find::<HostSpec>(name)?.map(HostCapabilities::from_host);
        let previous = match capabilities.clone() {
            Some(capabilities) => self.host_capabilities.lock().insert(name.to_owned(), capabilities),
            None => self.host_capabilities.lock().remove(name),
        };
        if previous != capabilities {
            self.enqueue_open_objects();
            self.cluster.queue.add(ReconcileKey::Allocator);
        }
        if name == self.name {
            self.cluster.queue.add(ReconcileKey::Housekeeping);
        }
        Ok(Requeue::Idle)
    }
}
