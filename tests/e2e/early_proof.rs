//! The proof that runs before the agent has finished.

use execbro_resources::{FlowVerdict, LineCoverage, PROOF_DETAILS_FILE, ProofDetails, Reason};
use serde_json::json;

use crate::support::*;

const ADOPTION_LOG: &str = "Using the proof that ran early";

#[test]
fn early_proof_is_used_only_for_unchanged_files() {
    let mut env = TestEnvironment::new();
    env.create_example_repo(json!({}));
    env.enable_recordings();
    env.update_config(json!({"proveEarly": true}));
    env.start_controller();
    let flow = json!({"name": "notes", "steps": [{"tap": "Notes"}, {"extendedWaitUntil": {"visible": "Save note", "timeout": 1500}}]});
    // The first turn breaks its flow after the early proof, without changing which lines differ from the base commit.
    let script = format!(
        "turn=$(grep -c 'not accepted' || true)
        git checkout -q main -- src; sed -i.old 's/Add note/Save note/' src/NotesScreen.tsx; rm src/*.old
        echo 'export const unused = 1;' >src/unused.ts
        execbro provision; execbro tool submit_flow '{flow}'
        await proved-$turn
        if [ $turn = 0 ]; then sed -i.old 's/Save note/Lose note/' src/NotesScreen.tsx; rm src/*.old; fi"
    );
    env.apply_task("a", &script, json!({}));
    let read_logs = || {
        let logs = execbro_drivers::tree::list_children(&env.home().task_log("a", "").with_file_name(""));
        String::from_iter(logs.iter().map(read_file))
    };
    for turn in 0..2 {
        let logs = wait_until("the early proof has ended", || {
            Some(read_logs()).filter(|logs| logs.matches("The early proof ").count() > turn)
        });
        assert_eq!(logs.matches("The early proof has passed").count(), turn + 1, "{logs}");
        assert!(!logs.contains(ADOPTION_LOG), "{logs}");
        env.create_marker(&format!("proved-{turn}"));
    }

    let status = env.wait_for_success("a");
    assert_contains(&read_logs(), ADOPTION_LOG);
    assert_eq!(status.reason, Reason::Verified);
    let report_directory = env.home().report("a");
    let details: ProofDetails = serde_json::from_str(&read_file(report_directory.join(PROOF_DETAILS_FILE))).unwrap();
    assert_eq!((Some(&details.commit), details.flows[0].verdict), (status.commit.as_ref(), FlowVerdict::ShowsChange));
    assert_eq!(details.fixed_regressions[0].subject, "flow notes");
    assert!(report_directory.join(details.flows[0].images.after.as_ref().unwrap()).exists());
    let Some(LineCoverage::Measured(files)) = details.coverage else { panic!("{:?}", details.coverage) };
    assert_eq!(Vec::from_iter(files.iter().map(|file| file.unexecuted_lines.len())), [0, 1]);
    // The launch alone is watched for three seconds, which the proof stage did not last.
    let probe = "ffprobe -v error -show_entries format=duration -of csv=p=0 proof-browser-2.mp4";
    assert!(env.run_shell(&report_directory, probe).parse::<f64>().unwrap() > 3.0);
    env.assert_no_leaked_resources();
}
