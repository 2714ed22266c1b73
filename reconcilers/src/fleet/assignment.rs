//! Assigns Tasks to hosts. Every host computes the same assignment, so that few claims conflict.

use std::collections::{BTreeMap, HashMap};

use execbro_resources::{AgentType, DeviceSelector, Host, HostStatus, Platform, TaskSpec, Verify};
use jiff::Timestamp;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct HostCapabilities {
    pub is_online: bool,
    is_unschedulable: bool,
    labels: BTreeMap<String, String>,
    capacity: usize,
    agents: Vec<AgentType>,
    /// The usable slots, each with its names.
    slots: Vec<(Platform, Vec<String>)>,
    repos: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct TaskRequirements {
    repo: String,
    agent: AgentType,
    selector: BTreeMap<String, String>,
    devices: Vec<DeviceSelector>,
    needs_device: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum TaskAssignment {
    /// The Task consumes capacity on this host.
    Assigned(String),
    Pending {
        requirements: TaskRequirements,
        priority: i32,
        created: Timestamp,
        needs_capacity: bool,
    },
}

impl TaskRequirements {
    /// `spec` must include its Repo's defaults.
    pub fn from_spec(spec: TaskSpec) -> Self {
        Self {
            agent: spec.agent().agent_type(),
            needs_device: spec.eager || spec.verify == Some(Verify::Required),
            repo: spec.repo,
            selector: spec.host_selector,
            devices: spec.devices,
        }
    }
}

impl HostCapabilities {
    pub fn from_host(Host { metadata, spec, status, .. }: Host) -> Self {
        Self {
            is_online: status.is_online(),
            is_unschedulable: spec.unschedulable,
            labels: metadata.labels,
            capacity: status.capacity,
            agents: status.agents,
            slots: status
                .slots
                .into_iter()
                .filter(|slot| slot.usable)
                .map(|slot| (slot.platform, slot.names))
                .collect(),
            repos: status.repos,
        }
    }

    /// Returns why the host cannot run a Task with `requirements`, regardless of its capacity.
    pub fn find_unmet_requirement(&self, requirements: &TaskRequirements) -> Option<String> {
        let repo = self.repos.get(&requirements.repo).map_or("It has not been cloned.", String::as_str);
        let missing_label = requirements.selector.iter().find(|(label, value)| self.labels.get(*label) != Some(value));
        Some(match (missing_label, self.find_missing_device(&requirements.devices)) {
            _ if !self.is_online => "is offline".into(),
            _ if self.is_unschedulable => "is unschedulable".into(),
            (Some((label, value)), _) => format!("lacks the label {label}={value}"),
            _ if !self.agents.contains(&requirements.agent) => {
                format!("has no {} that is logged in and ready", requirements.agent)
            }
            (_, Some(selector)) => {
                format!("lacks a slot for {}", selector.device_id.clone().unwrap_or(selector.platform.to_string()))
            }
            _ if requirements.needs_device && self.slots.is_empty() => "has no device".into(),
            _ if repo != HostStatus::REPO_READY => format!("cannot use repo/{}: {repo}", requirements.repo),
            _ => return None,
        })
    }

    fn find_missing_device<'a>(&self, selectors: &'a [DeviceSelector]) -> Option<&'a DeviceSelector> {
        let mut free = Vec::from_iter(&self.slots);
        let pinned_first = selectors.iter().filter(|selector| selector.device_id.is_some());
        pinned_first.chain(selectors.iter().filter(|selector| selector.device_id.is_none())).find(|selector| {
            let is_named = |names: &[String]| {
                selector.device_id.iter().all(|id| names.iter().any(|name| name.eq_ignore_ascii_case(id)))
            };
            let position = free.iter().position(|(platform, names)| *platform == selector.platform && is_named(names));
            position.map(|index| free.swap_remove(index)).is_none()
        })
    }
}

/// Returns the Tasks that can be assigned now, by priority and then age, each with the least loaded eligible host.
pub(super) fn assign_tasks<'a>(
    assignments: &'a HashMap<String, TaskAssignment>,
    host_capabilities: &[(&'a String, &HostCapabilities)],
) -> Vec<(&'a String, &'a String)> {
    let mut loads = HashMap::<&String, usize>::new();
    let mut queue = Vec::new();
    for (task, assignment) in assignments {
        match assignment {
            TaskAssignment::Assigned(host) => *loads.entry(host).or_default() += 1,
            TaskAssignment::Pending { requirements, priority, created, needs_capacity } => {
                queue.push(((-i64::from(*priority), created, task), requirements, *needs_capacity));
            }
        }
    }
    queue.sort_unstable_by_key(|(rank, ..)| *rank);
    let assignment =
        |((.., task), requirements, needs_capacity): ((i64, &Timestamp, &'a String), &TaskRequirements, bool)| {
            let load = |host: &String| loads.get(host).copied().unwrap_or_default();
            let hosts_with_capacity = host_capabilities
                .iter()
                .filter(|(host, capabilities)| !needs_capacity || load(host) < capabilities.capacity);
            let eligible_hosts = hosts_with_capacity
                .filter(|(_, capabilities)| capabilities.find_unmet_requirement(requirements).is_none());
            let (host, _) =
                eligible_hosts.min_by_key(|(host, capabilities)| load(host) * 1000 / capabilities.capacity.max(1))?;
            *loads.entry(host).or_default() += 1;
            Some((task, *host))
        };
    queue.into_iter().filter_map(assignment).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_capabilities(capacity: usize, slots: &[(Platform, &str)]) -> HostCapabilities {
        HostCapabilities {
            is_online: true,
            capacity,
            agents: vec![AgentType::Claude],
            slots: slots.iter().map(|(platform, name)| (*platform, vec![(*name).to_owned()])).collect(),
            repos: [(String::new(), HostStatus::REPO_READY.to_owned())].into(),
            ..HostCapabilities::default()
        }
    }

    fn require_devices(selectors: &[(Platform, Option<&str>)]) -> TaskRequirements {
        let selector = |(platform, id): &(Platform, Option<&str>)| DeviceSelector {
            platform: *platform,
            device_id: id.map(Into::into),
        };
        TaskRequirements { devices: selectors.iter().map(selector).collect(), ..TaskRequirements::default() }
    }

    #[test]
    fn assigns_by_priority_and_skips_unschedulable_tasks() {
        let create_pending = |requirements, priority| TaskAssignment::Pending {
            requirements,
            priority,
            created: Timestamp::UNIX_EPOCH,
            needs_capacity: true,
        };
        let assignments = [
            ("running", TaskAssignment::Assigned("linux".into())),
            ("a", create_pending(require_devices(&[(Platform::Android, None)]), 0)),
            ("b", create_pending(require_devices(&[]), 0)),
            ("c", create_pending(require_devices(&[]), 0)),
            ("d", create_pending(require_devices(&[]), 0)),
            ("urgent", create_pending(require_devices(&[(Platform::Ios, None)]), 1)),
        ];
        let assignments = assignments.map(|(name, assignment)| (name.to_owned(), assignment)).into();
        let hosts = [
            ("linux".to_owned(), create_capabilities(2, &[])),
            ("mac".to_owned(), create_capabilities(2, &[(Platform::Ios, "iphone")])),
        ];
        let assigned =
            assign_tasks(&assignments, &Vec::from_iter(hosts.iter().map(|(name, capabilities)| (name, capabilities))));
        let assigned = Vec::from_iter(assigned.iter().map(|(task, host)| format!("{task}:{host}")));
        assert_eq!(assigned, ["urgent:mac", "b:linux", "c:mac"]);
    }

    #[test]
    fn each_selector_requires_distinct_slot() {
        let mac = create_capabilities(1, &[(Platform::Ios, "big"), (Platform::Ios, "small")]);
        assert_eq!(
            mac.find_unmet_requirement(&require_devices(&[(Platform::Ios, None), (Platform::Ios, Some("BIG"))])),
            None
        );
        assert_eq!(
            mac.find_unmet_requirement(&require_devices(&[(Platform::Ios, None); 3])).unwrap(),
            "lacks a slot for ios"
        );
    }
}
