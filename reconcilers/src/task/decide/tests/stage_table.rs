//! Every stage against every interruption.

use execbro_resources::{Action, Stage};
use serde_json::json;

use super::events::Event;
use super::simulation::Simulation;

const STAGES: [Stage; 12] = {
    use Stage::*;
    [Queued, Prepare, Agent, Commit, Update, Checks, Proof, Approval, Deliver, Save, Report, Done]
};

const EVENTS: [Event; 7] = [
    Event::Suspend,
    Event::Request(Action::Cancel),
    Event::Request(Action::Reply),
    Event::Request(Action::Attach),
    Event::DeleteTask,
    Event::RunIsKilled,
    Event::DeleteWorktree,
];

/// Returns the reason right after `event`, and the final reason once the Task is resumed or detached.
fn describe_effect(stage: Stage, event: Event) -> String {
    let mut simulation = Simulation::new(json!({"verify": "required", "delivery": "direct", "review": ["delivery"]}));
    if stage != Stage::Queued {
        simulation.advance_to(stage);
    }
    simulation.apply_event(event);
    simulation.settle();
    let first_reason = simulation.task.status.reason;
    simulation.run_to_completion();
    format!("{stage:<9}{first_reason:<19}{}\n", simulation.task.status.reason)
}

#[test]
fn each_event_in_each_stage_matches_the_table() {
    let sections =
        EVENTS.map(|event| format!("{event:?}\n{}", STAGES.map(|stage| describe_effect(stage, event)).concat()));
    let table = sections.join("\n");
    assert!(table == include_str!("stage_table.txt"), "stage_table.txt should be:\n{table}");
}
