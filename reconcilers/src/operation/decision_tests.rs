use execbro_resources::{Metadata, Object, Reason};

use super::*;

/// Returns the next phase and the steps of a build.
fn describe_decision(
    cancel: bool,
    wait: Option<WaitReason>,
    run_state: Option<RunState>,
    outcome: Option<Outcome>,
) -> String {
    let operation = Object {
        api_version: String::new(),
        kind: String::new(),
        metadata: Metadata::default(),
        spec: OperationSpec { cancel, ..OperationSpec::default() },
        status: OperationStatus::default(),
    };
    let runs = run_state.into_iter().map(|state| (format_run_name(&operation.status), state)).collect();
    let (status, steps) = decide(
        &operation,
        &Observed { now: Timestamp::UNIX_EPOCH, runs, outcome, parsed_output: None, wait_reason: wait },
    );
    format!("{} {steps:?}", status.phase)
}

#[test]
fn decisions_match_the_table() {
    let build_wait =
        |hopeless| Some(WaitReason { reason: Reason::default(), message: String::new(), is_unsatisfiable: hopeless });
    let end_with = |exit| Some(RunState::Ended(exit));
    let built = Some(Outcome::Built("app".into()));
    for (cancel, wait, run_state, outcome, expected) in [
        (false, None, None, None, r#"Running [Start("0-build", ())]"#),
        (false, build_wait(false), None, None, "Waiting []"),
        (false, build_wait(true), None, None, "Error []"),
        (false, None, Some(RunState::Alive), None, r#"Running [Await("0-build")]"#),
        (false, None, end_with(Exit::Lost), None, r#"Waiting [Forget("0-build")]"#),
        (false, None, end_with(Exit::Code(0)), built.clone(), r#"Succeeded [Forget("0-build")]"#),
        (false, None, end_with(Exit::Code(1)), Some(Outcome::Rejected(String::new())), r#"Failed [Forget("0-build")]"#),
        (false, None, end_with(Exit::Code(1)), Some(Outcome::Failed(String::new())), r#"Error [Forget("0-build")]"#),
        (true, None, None, None, "Cancelled []"),
        (true, None, Some(RunState::Alive), None, r#"Running [Stop("0-build")]"#),
        (true, None, end_with(Exit::Stopped), None, r#"Cancelled [Forget("0-build")]"#),
        (true, None, end_with(Exit::Code(0)), built, r#"Succeeded [Forget("0-build")]"#),
    ] {
        assert_eq!(describe_decision(cancel, wait, run_state, outcome), expected);
    }
}
