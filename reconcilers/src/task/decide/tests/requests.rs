use execbro_resources::{Action, Phase, RequestPhase, Stage};
use serde_json::json;

use super::simulation::Simulation;

fn send_requests_in(stage: Stage, actions: &[Action]) -> Simulation {
    let mut simulation = Simulation::new(json!({}));
    simulation.advance_to(stage);
    actions.iter().for_each(|action| simulation.send_request(*action));
    simulation.settle();
    simulation
}

#[test]
fn cancel_applies_to_the_pending_retry() {
    for stage in [Stage::Save, Stage::Report, Stage::Done] {
        let mut simulation = send_requests_in(stage, &[Action::Retry, Action::Cancel]);
        simulation.advance_to(Stage::Done);
        assert_eq!((simulation.task.status.attempt, simulation.task.status.phase), (2, Phase::Cancelled), "{stage}");
    }
}

#[test]
fn reply_applies_to_the_pending_retry() {
    let status = send_requests_in(Stage::Done, &[Action::Retry, Action::Reply]).task.status;
    assert_eq!((status.attempt, status.turns.len()), (2, 1));
}

#[test]
fn refused_request_leaves_a_warning() {
    let simulation = send_requests_in(Stage::Done, &[Action::Retry, Action::Rebase]);
    assert_eq!(simulation.answers[1].as_ref().unwrap().phase, RequestPhase::Failed);
    assert!(simulation.task.status.warnings[0].starts_with("`execbro rebase` was refused: task/t has no finished"));
}

#[test]
fn reject_recreates_a_deleted_worktree() {
    let mut simulation = Simulation::new(json!({"review": ["delivery"]}));
    simulation.advance_to(Stage::Approval);
    simulation.delete_worktree();
    simulation.send_request(Action::Reject);
    simulation.advance_to(Stage::Prepare);
    simulation.advance_to(Stage::Agent);
    simulation.advance_to(Stage::Done);
    assert_eq!(simulation.task.status.phase, Phase::Succeeded);
}

#[test]
fn follow_ups_use_the_current_checks() {
    for action in [Action::Reply, Action::Deliver, Action::Rebase] {
        let mut simulation = Simulation::new(json!({}));
        simulation.advance_to(Stage::Done);
        simulation.repo.checks = vec!["npm run corrected".to_owned()];
        simulation.send_request(action);
        simulation.advance_to(Stage::Checks);
        assert_eq!(
            simulation.task.status.progress.resolved_spec.unwrap().repo.checks,
            ["npm run corrected"],
            "{action}"
        );
    }
}

#[test]
fn delivery_gate_opens_after_the_report_job_even_if_it_fails() {
    let mut simulation = Simulation::new(json!({"review": ["delivery"], "verify": "onRequest"}));
    simulation.advance_to(Stage::Checks);
    simulation.complete_active_run();
    simulation.settle();
    assert!(simulation.get_stage() == Stage::Approval && simulation.task.status.approval.is_none());
    simulation.end_active_run(execbro_drivers::runs::Exit::Code(1), None);
    simulation.settle();
    assert_eq!(simulation.task.status.phase, Phase::AwaitingApproval);
    assert!(simulation.task.status.warnings[0].starts_with("The report for the review could not be written"));
}

#[test]
fn a_reply_uses_the_current_protected_paths_and_agent_env() {
    let mut simulation = Simulation::new(json!({}));
    simulation.repo.agent = serde_json::from_value(json!({"command": ["agent"], "env": ["REVOKED_TOKEN"]})).unwrap();
    simulation.advance_to(Stage::Done);
    simulation.repo.agent.as_mut().unwrap().env = Some(vec!["EXPO_TOKEN".to_owned()]);
    simulation.repo.protected_paths = vec!["src/payments/".to_owned()];
    simulation.send_request(Action::Reply);
    simulation.advance_to(Stage::Agent);
    let spec = simulation.task.status.progress.resolved_spec.unwrap();
    assert_eq!(spec.repo.protected_paths, ["src/payments/"]);
    assert_eq!(spec.task.agent().env.unwrap(), ["EXPO_TOKEN"]);
    assert_eq!(spec.repo.agent, simulation.repo.agent);
}
