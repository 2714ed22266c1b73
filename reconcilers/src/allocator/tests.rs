use std::collections::BTreeMap;

use execbro_resources::{AgentType, Backoff, Config, DeviceSelector, Platform, ResourceRequirements};

use super::rules::{Observed, Slot, allocate};
use super::*;

fn create_task(name: &str, needs: ResourceRequirements) -> OpenTask {
    OpenTask { name: name.into(), uid: name.into(), needs, ..OpenTask::default() }
}

fn create_device_free_task(name: &str) -> OpenTask {
    create_task(name, ResourceRequirements { worker_slot: true, ..ResourceRequirements::default() })
}

fn create_eager_task(name: &str, parallel: bool, pins: &[Option<&str>]) -> OpenTask {
    let selector = |pin: &Option<&str>| DeviceSelector { platform: Platform::Web, device_id: pin.map(String::from) };
    create_task(
        name,
        ResourceRequirements {
            worker_slot: true,
            devices: Some(pins.iter().map(selector).collect()),
            devices_first: true,
            parallel,
            ..ResourceRequirements::default()
        },
    )
}

/// Returns each Task's slots and port, `turn`, or its wait reason. Port 8090 is in use by a foreign process.
fn run_allocation(tasks: &[OpenTask], grants: &mut BTreeMap<String, Grant>) -> Vec<String> {
    let slot = |name: &str| Slot {
        name: name.into(),
        platform: Platform::Web,
        device: name.into(),
        names: vec![name.into()],
        unavailable_reason: None,
        is_unprobed: false,
        running_app: None,
    };
    let slots = vec![slot("x"), slot("y")];
    let observed = Observed {
        tasks: tasks.iter().cloned().map(Arc::new).collect(),
        claims: Vec::new(),
        eligible_count: tasks.len(),
        slots,
        disk_is_low: false,
        config: Config::default(),
    };
    let waits;
    (*grants, waits) = allocate(grants, &observed, |port| port != 8090);
    let describe = |task: &OpenTask| match (waits.get(&task.uid), grants.get(&task.uid)) {
        (Some(wait), _) => wait.reason.to_string(),
        (_, Some(Grant { port: Some(port), devices, .. })) => {
            format!("{}:{port}", String::from_iter(devices.iter().map(|d| &*d.slot)))
        }
        (_, grant) => grant.map_or("nothing", |_| "turn").into(),
    };
    tasks.iter().map(describe).collect()
}

fn run_initial_allocation(tasks: &[OpenTask]) -> Vec<String> {
    run_allocation(tasks, &mut BTreeMap::new())
}

#[test]
fn device_free_tasks_bypass_queue_up_to_limit() {
    let tasks = [
        create_eager_task("a", false, &[]),
        create_eager_task("b", false, &[]),
        create_device_free_task("c"),
        create_device_free_task("d"),
        create_device_free_task("e"),
    ];
    assert_eq!(run_initial_allocation(&tasks), ["x:8091", "WaitingForDevice", "turn", "turn", "WaitingForTurn"]);
}

#[test]
fn serial_task_blocks_later_parallel_tasks() {
    let tasks =
        [create_eager_task("a", true, &[]), create_eager_task("serial", false, &[]), create_eager_task("c", true, &[])];
    let mut grants = BTreeMap::new();
    assert_eq!(run_allocation(&tasks, &mut grants), ["x:8091", "WaitingForDevice", "WaitingForDevice"]);
    assert_eq!(run_allocation(&tasks[1..], &mut grants), ["x:8091", "WaitingForDevice"]);
    assert_eq!(run_initial_allocation(&[tasks[0].clone(), tasks[2].clone()]), ["x:8091", "y:8092"]);
}

#[test]
fn devices_are_granted_atomically_without_starvation() {
    let tasks = [
        create_eager_task("a", true, &[None]),
        create_eager_task("both", true, &[None, Some("x")]),
        create_eager_task("c", true, &[None]),
    ];
    let mut grants = BTreeMap::new();
    assert_eq!(run_allocation(&tasks, &mut grants), ["x:8091", "WaitingForDevice", "WaitingForDevice"]);
    assert_eq!(run_allocation(&tasks[1..], &mut grants), ["yx:8091", "WaitingForDevice"]);
}

#[test]
fn unsatisfiable_selector_does_not_block_queue() {
    assert_eq!(
        run_initial_allocation(&[create_eager_task("a", false, &[Some("nope")]), create_eager_task("b", false, &[])]),
        ["NoSuchDevice", "x:8091"]
    );
}

#[test]
fn usage_limit_blocks_only_affected_agent() {
    let backoff = Backoff {
        reason: BackoffReason::UsageLimit,
        message: String::new(),
        retry_at: jiff::Timestamp::MAX,
        attempt_count: 1,
    };
    let limited = OpenTask { backoff: Some(backoff), ..create_task("a", ResourceRequirements::default()) };
    let other = create_task(
        "c",
        ResourceRequirements { worker_slot: true, agent: AgentType::Command, ..ResourceRequirements::default() },
    );
    assert_eq!(
        run_initial_allocation(&[limited, create_device_free_task("b"), other]),
        ["nothing", "UsageLimit", "turn"]
    );
}
