use execbro_drivers::runs::Exit;
use serde_json::{Value, json};

use super::*;

/// Returns the next state and the steps for a slot with `status`, whose current run is in `run_state`.
fn describe_decision(status: &Value, holder: Option<&str>, run_state: Option<RunState>, port: Option<u16>) -> String {
    let slot = json!({"apiVersion": "", "kind": "", "metadata": {"name": "web"}, "spec": {"platform": "web"}, "status": status});
    let slot: DeviceSlot = serde_json::from_value(slot).unwrap();
    let observed = Observed {
        now: Timestamp::UNIX_EPOCH,
        holder: holder.map(|uid| (uid.to_owned(), uid.to_owned())),
        program: Ok("chromium".into()),
        runs: run_state.into_iter().map(|state| (format_run_name(&slot.status), state)).collect(),
        debug_port: port,
        has_boot_timed_out: false,
        stderr_tail: String::new(),
    };
    let (status, steps) = decide(&slot, &observed);
    format!("{} {steps:?}", status.state)
}

#[test]
fn decisions_match_the_table() {
    let off = json!({});
    let booted = json!({"state": "Booted", "usedBy": "a"});
    let failing = json!({"state": "Booting", "usedBy": "a", "failedBoots": 2});
    let alive = Some(RunState::Alive);
    let lost = Some(RunState::Ended(Exit::Lost));
    let failed = Some(RunState::Ended(Exit::Code(1)));
    for (status, holder, run_state, port, expected) in [
        (&off, None, None, None, "Off []"),
        (&off, Some("a"), None, None, r#"Booting [Start("0-browser", ())]"#),
        (&off, Some("a"), alive.clone(), Some(1), r#"Booted [Await("0-browser")]"#),
        (&booted, None, alive.clone(), Some(1), r#"ShuttingDown [Stop("0-browser")]"#),
        (&booted, Some("b"), alive, Some(1), r#"ShuttingDown [Stop("0-browser")]"#),
        (&booted, Some("a"), Some(RunState::Abandoned), Some(1), r#"Booting [Sweep("0-browser")]"#),
        (&booted, Some("a"), lost.clone(), Some(1), r#"Booting [Start("1-browser", ()), Forget("0-browser")]"#),
        (&failing, Some("a"), lost, None, r#"Booting [Start("1-browser", ()), Forget("0-browser")]"#),
        (&failing, Some("a"), failed, None, r#"Unavailable [Forget("0-browser")]"#),
    ] {
        assert_eq!(describe_decision(status, holder, run_state, port), expected, "{status} held by {holder:?}");
    }
}
