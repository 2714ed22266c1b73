use std::time::Duration;

use execbro_drivers::runs::Exit;
use execbro_resources::{Action, CleanupWorktree, ConditionType, Reason, Stage};
use serde_json::json;

use super::simulation::Simulation;
use crate::allocator::WaitReason;
use execbro_jobs::Outcome;

#[test]
fn proof_continues_after_suspend() {
    let mut simulation = Simulation::new(json!({"verify": "required"}));
    simulation.advance_to(Stage::Proof);
    simulation.set_suspended(true);
    simulation.settle();
    assert!(simulation.runs.is_empty());
    simulation.set_suspended(false);
    simulation.advance_to(Stage::Done);
    assert!(simulation.task.status.conditions.is_true(ConditionType::Verified));
}

#[test]
fn verify_decides_whether_an_unrequested_proof_runs() {
    for (spec, expected) in [
        (json!({}), Reason::Launched),
        (json!({"verify": "auto"}), Reason::Launched),
        (json!({"verify": "onRequest"}), Reason::Unverified),
        (json!({"verify": "onRequest", "eager": true}), Reason::Launched),
    ] {
        let mut simulation = Simulation::new(spec.clone());
        simulation.advance_to(Stage::Done);
        assert_eq!(simulation.task.status.reason, expected, "{spec}");
    }
}

#[test]
fn deleting_a_queued_retry_removes_the_previous_worktree() {
    let mut simulation = Simulation::new(json!({}));
    simulation.settings.cleanup_worktree = CleanupWorktree::OnSuccess;
    simulation.advance_to(Stage::Agent);
    simulation.end_active_run(Exit::Code(1), None);
    simulation.advance_to(Stage::Done);
    simulation.set_suspended(true);
    simulation.send_request(Action::Retry);
    simulation.advance_to(Stage::Queued);
    assert!(simulation.git.worktree_exists);
    simulation.delete_task();
    simulation.advance_to(Stage::Done);
    assert!(simulation.is_removed && !simulation.git.worktree_exists);
}

#[test]
fn check_that_is_always_killed_fails_with_its_output() {
    let mut simulation = Simulation::new(json!({}));
    simulation.settings.max_fix_rounds = 0;
    simulation.advance_to(Stage::Checks);
    for _ in 0..4 {
        assert_eq!(simulation.get_stage(), Stage::Checks);
        simulation.end_active_run(Exit::Lost, Some(Outcome::CommandKilled("heap limit".to_owned())));
        simulation.settle();
    }
    simulation.advance_to(Stage::Done);
    let status = simulation.task.status;
    assert!(status.reason.as_str() == "ChecksFailed" && status.message.contains("heap limit"), "{}", status.message);
}

#[test]
fn every_device_wait_counts_as_device_time() {
    for reason in [Reason::NoSuchDevice, Reason::DeviceInUse, Reason::WaitingForDevice] {
        let mut simulation = Simulation::new(json!({"verify": "required"}));
        simulation.device_wait = Some(WaitReason { reason, message: String::new(), is_unsatisfiable: false });
        simulation.advance_to(Stage::Proof);
        simulation.advance_time(Duration::from_mins(10));
        simulation.device_wait = None;
        simulation.advance_to(Stage::Done);
        assert_eq!(Vec::from_iter(simulation.task.status.time_spent), [("devices".to_owned(), 600.0)], "{reason}");
    }
}
