//! Compares the state diagram in `docs/architecture.md` with the transition function.

use std::collections::BTreeSet;

use super::super::transitions::{PipelineFacts, StageEvent, select_next_stage};

/// Every combination for a Task that has started and has its worktree. The other cases are interruptions.
fn list_fact_combinations() -> impl Iterator<Item = PipelineFacts> {
    (0..1 << 6).map(|bits: u32| {
        let is_set = |index: u32| bits & (1 << index) != 0;
        PipelineFacts {
            has_started: true,
            has_ended: false,
            worktree_exists: true,
            needs_update: is_set(0),
            needs_rebase: is_set(1),
            is_agent_finished: is_set(2),
            is_commit_verified: is_set(3),
            needs_proof: is_set(4),
            needs_approval: is_set(5),
        }
    })
}

#[test]
fn diagram_matches_the_transition_function() {
    let mut expected_edges = BTreeSet::new();
    for event in <StageEvent as strum::IntoEnumIterator>::iter() {
        for &stage in event.list_source_stages().unwrap_or_default() {
            let next_stages = list_fact_combinations().map(|facts| select_next_stage(stage, &event, facts));
            expected_edges.extend(next_stages.map(|next| format!("{stage} --> {next}: {}", <&str>::from(&event))));
        }
    }
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/architecture.md")).unwrap();
    let diagram = page.split_once("stateDiagram-v2").unwrap().1.split_once("```").unwrap().0;
    // The edges from the start and those of `Ended`, which any stage can produce, only orient the reader.
    let is_checked = |line: &&str| line.contains("-->") && !line.contains("[*]") && !line.ends_with("Ended");
    let edges = BTreeSet::from_iter(diagram.lines().map(str::trim).filter(is_checked).map(String::from));
    assert_eq!(edges, expected_edges);
}

/// Lets the test enumerate the events.
impl Default for super::super::stages::queued::RequeueCause {
    fn default() -> Self {
        Self::RepoUnusable(String::new())
    }
}
