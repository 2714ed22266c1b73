use execbro_drivers::runs::Exit;
use execbro_jobs::Outcome;
use execbro_resources::Stage;
use serde_json::json;

use super::simulation::Simulation;
use crate::task::observe::EndedRun;
use crate::task::run_name::RunKind;

/// Lets Metro time out in the proof until the base commit is tested, which ends with `base_outcome`.
fn simulate_hanging_metro(base_outcome: Outcome) -> Simulation {
    let mut simulation = Simulation::new(json!({"verify": "required"}));
    simulation.advance_to(Stage::Proof);
    for _ in 0..3 {
        simulation.end_active_run(Exit::Code(0), Some(Outcome::MetroTimedOut("no answer".to_owned())));
        simulation.settle();
    }
    let base_run = simulation.runs.values_mut().find(|run| run.kind == RunKind::BaseMetro).unwrap();
    base_run.end(EndedRun { exit: Exit::Code(0), outcome: Some(base_outcome), stderr_tail: String::new() });
    simulation.settle();
    simulation
}

#[test]
fn a_hanging_metro_goes_back_to_the_agent_unless_the_base_fails_too() {
    assert_eq!(simulate_hanging_metro(Outcome::Done).get_stage(), Stage::Agent);
    let mut simulation = simulate_hanging_metro(Outcome::PermanentFailure("no answer".to_owned()));
    simulation.advance_to(Stage::Done);
    assert!(simulation.task.status.message.contains("It fails on the base commit too"), "{}", simulation.describe());
}
