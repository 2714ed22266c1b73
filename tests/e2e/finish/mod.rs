//! How an agent ends, what its commit and pull request contain, and which changes stop at the gate.

mod approval;
mod commits;
mod metro_failures;
mod outcomes;
mod privacy;
mod prompts;
mod protected_paths;
mod tools;

use execbro_resources::{Phase, TaskStatus};

use crate::support::*;

/// Fails at once if the Task ends instead.
#[track_caller]
fn wait_for_gate(env: &TestEnvironment, task_name: &str) -> TaskStatus {
    let status = env.wait_for_reason(task_name, "WorkReady");
    assert_eq!(status.phase, Phase::AwaitingApproval);
    status
}

#[track_caller]
fn assert_not_contains(text: &str, unexpected: &str) {
    assert!(!text.contains(unexpected), "unexpected {unexpected:?} in:\n{text}");
}
