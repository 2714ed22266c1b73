//! Varied git configurations: clones, filters, hooks, remotes and branch rules.

mod bases;
mod branches;
mod bypassed_hooks;
mod clones;
mod filters;
mod hooks;
mod outages;
mod relocation;
mod remotes;
mod user_refs;

use serde_json::json;

use crate::support::TestEnvironment;

const EDIT_README: &str = "echo line >>README.md";

/// A running controller that retries no failed step.
fn start_env() -> TestEnvironment {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"retryProvisioner": 0, "maxFixRounds": 1}));
    env.start_controller();
    env
}
