//! Random Task lifetimes. The simulation checks the invariants at each step, and this checks the end.

use execbro_resources::{Action, ConditionType};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::events::Event;
use super::simulation::Simulation;

fn generate_spec() -> impl Strategy<Value = Value> {
    let deliveries = select(&["branch", "push", "direct"]);
    let reviews = proptest::sample::subsequence(vec!["plan", "delivery"], 0..=2);
    (deliveries, reviews, select(&["auto", "required"]), proptest::bool::weighted(0.2)).prop_map(
        |(delivery, review, verify, eager)| json!({"delivery": delivery, "review": review, "verify": verify, "eager": eager}),
    )
}

fn generate_event() -> impl Strategy<Value = Event> {
    use Action::{Approve, Attach, Cancel, Deliver, Provision, Rebase, Rebuild, Reject, Reply, Report, Retry};
    use Event::*;
    let actions = &[Provision, Rebuild, Cancel, Retry, Attach, Reject, Reply, Rebase, Deliver, Report];
    let failures = &[Reboot, RunFails, RunRejects, RunIsKilled, DiskFills, DevicesBecomeBusy, Suspend, DeleteWorktree];
    prop_oneof![
        80 => Just(RunSucceeds),
        40 => select(&[Resume, Detach, DevicesBecomeFree, TimePasses, Request(Approve)]),
        20 => select(actions).prop_map(Request),
        20 => select(failures),
        1 => Just(DeleteTask),
    ]
}

fn run_lifetimes(lifetime_count: u32) {
    let config =
        Config { cases: lifetime_count, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    // With each event, how many reconciles precede the next one. At 3, the Task settles.
    let events = proptest::collection::vec((generate_event(), 0..8), 0..30);
    let result = TestRunner::new(config).run(&(generate_spec(), events), |(spec, events)| {
        let mut simulation = Simulation::new(spec);
        simulation.settle();
        for (event, reconcile_count) in events {
            simulation.apply_event(event);
            if reconcile_count >= 3 {
                simulation.settle();
            } else {
                (0..reconcile_count).for_each(|_| _ = simulation.reconcile());
            }
        }
        simulation.run_to_completion();
        check_final_state(&simulation);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}

fn check_final_state(simulation: &Simulation) {
    let status = &simulation.task.status;
    let description = simulation.describe();
    assert!(status.is_complete() && status.phase.has_ended(), "the Task has not ended: {description}");
    assert_ne!(status.reason.as_str(), "TimedOut");
    assert_eq!(simulation.is_removed, simulation.task.is_deleting(), "the deletion is stuck: {description}");
    let has_save_failed = status.warnings.iter().any(|warning| warning.contains("could not be saved"));
    assert!(!simulation.git.has_uncommitted_work || has_save_failed, "work is unsaved: {description}");
    if status.conditions.is_true(ConditionType::Verified) {
        assert_eq!(status.proof.as_ref().map(|proof| &proof.commit), status.commit.as_ref());
    }
    if !simulation.is_removed {
        assert!(simulation.runs.is_empty(), "runs remain: {description}");
        assert!(
            !status.progress.requirements.worker_slot && status.devices.is_empty(),
            "resources are held: {description}"
        );
        assert!(simulation.answers.iter().all(Option::is_some), "a request has no answer: {description}");
    }
}

#[test]
fn random_lifetimes_keep_the_invariants() {
    run_lifetimes(1000);
}

mod long {
    #[test]
    fn ten_thousand_lifetimes_keep_the_invariants() {
        super::run_lifetimes(10_000);
    }
}
