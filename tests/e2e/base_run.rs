//! The proof against the base commit: verdicts, fix rounds, the evidence cache and the app's data.

use execbro_drivers::tree;
use execbro_resources::{
    ConditionType, FlowRetirement, FlowVerdict, PROOF_DETAILS_FILE, Phase, ProofDetails, TaskStatus,
};
use serde_json::json;

use crate::support::*;

const RENAME_BUTTON: &str = "sed -i.old 's/Add note/Save note/' src/NotesScreen.tsx; rm src/*.old";
const BASE_PREPARED_LOG: &str = "Preparing the base commit";

/// A Maestro flow that opens `tab` and expects `text`. Its timeout is short, since the tests make it fail.
fn format_maestro_flow(tab: &str, text: &str) -> String {
    format!("appId: shop\n---\n- tapOn: {tab}\n- extendedWaitUntil: {{visible: {text}, timeout: 1500}}\n")
}

/// A command that submits such a flow as `name`, and appends the answer to the marker `answers`.
fn format_submit_command(name: &str, tab: &str, text: &str) -> String {
    let steps = json!([{"tap": tab}, {"extendedWaitUntil": {"visible": text, "timeout": 1500}}]);
    format!("execbro tool submit_flow '{}' >>$LAB/marks/answers", json!({"name": name, "steps": steps}))
}

fn commit_files(env: &TestEnvironment, repo: &Repo, files: &[(&str, &str)]) {
    files.iter().for_each(|(path, content)| write_file(&repo.path.join(path), content));
    env.run_shell(&repo.path, "git add -A; git commit -qm files");
}

/// Waits until `task` succeeds. The timeout applies to each stage and each submitted flow, since their sum can exceed it.
fn wait_for_proof(env: &TestEnvironment, task: &str) -> TaskStatus {
    let read_progress = || (env.get_status(task).reason, read_file(env.marker_path("answers")));
    while !env.get_status(task).is_complete() {
        let progress = read_progress();
        wait_until("the Task advances", || {
            (read_progress() != progress || env.get_status(task).is_complete()).then_some(())
        });
    }
    env.wait_for_success(task)
}

fn read_details(env: &TestEnvironment, task: &str) -> ProofDetails {
    serde_json::from_str(&read_file(env.home().report(task).join(PROOF_DETAILS_FILE))).unwrap()
}

fn list_verdicts(details: &ProofDetails) -> Vec<String> {
    details.flows.iter().map(|flow| format!("{} {} {}", flow.name, flow.origin, flow.verdict)).collect()
}

mod long {
    use super::*;
    use crate::native_builds::create_expo_env;

    #[test]
    fn regression_of_a_repo_flow_goes_back_to_the_agent() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        commit_files(
            &env,
            &repo,
            &[
                (".maestro/notes.yaml", &format_maestro_flow("Notes", "Add note")),
                (".maestro/ai.yaml", "appId: shop\n---\n- assertWithAI: It looks right\n"),
            ],
        );
        env.start_controller();
        // The agent asks for no device. It first deletes the flow that its change breaks, and then edits it.
        let script = format!(
            "if grep 'not accepted' -A 99 >$LAB/marks/feedback; then
            git show main:.maestro/notes.yaml | sed 's/Add note/Save note/' >.maestro/notes.yaml
        else {RENAME_BUTTON}; rm .maestro/notes.yaml; fi
        cat $LAB/marks/feedback >>$LAB/marks/all-feedback"
        );
        env.apply_task("a", &script, json!({}));

        let status = wait_for_proof(&env, "a");
        let feedback = read_file(env.marker_path("all-feedback"));
        for part in
            ["notes.yaml is deleted", "It passes on the base commit.", "failed at step 2", "Before: /", "After: /"]
        {
            assert_contains(&feedback, part);
        }
        assert_eq!(status.reason.as_str(), "Verified", "{}", status.message);
        assert_eq!(status.conditions.get(ConditionType::Verified).unwrap().reason.as_str(), "Verified");
        assert_contains(&status.message, "1 not run");
        let details = read_details(&env, "a");
        assert_eq!(list_verdicts(&details), ["ai.yaml Repo NotRun", "notes.yaml Edited ShowsChange"]);
        assert_contains(&details.flows[0].explanation, "assertWithAI");
        let [fixed] = &details.fixed_regressions[..] else { panic!("{:?}", details.fixed_regressions) };
        assert_eq!(fixed.subject, "flow notes.yaml");
        for images in [&fixed.images, &details.flows[1].images] {
            let read_image = |image: &Option<_>| {
                std::fs::read(env.home().report("a").join::<&std::path::PathBuf>(image.as_ref().unwrap())).unwrap()
            };
            assert_ne!(read_image(&images.before), read_image(&images.after));
        }
        assert_eq!(env.run_git(&repo, "worktree list").lines().count(), 1);
        env.assert_no_leaked_resources();
    }

    #[test]
    fn submitted_flow_is_compared_at_once_and_base_evidence_is_shared() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        commit_files(&env, &repo, &[(".maestro/stale.yaml", &format_maestro_flow("About", "Opening hours"))]);
        env.start_controller();
        let submit_notes = format_submit_command("notes", "Notes", "Save note");
        let script = [
            RENAME_BUTTON,
            "execbro provision",
            &format_submit_command("notes", "About", "Corner Shop"),
            &submit_notes,
            &format_submit_command("about", "About", "Corner Shop"),
            r#"execbro tool withdraw_flow '{"name": "about"}'"#,
        ];
        env.apply_task("feature", &script.join("\n"), json!({}));
        assert_eq!(wait_for_proof(&env, "feature").reason.as_str(), "Verified");
        let answers = read_file(env.marker_path("answers"));
        assert_contains(&answers, "The flow notes passes, but does not show the change.");
        assert_contains(
            &answers,
            "The flow notes passes, and shows the change. On the base commit it fails at step 2.",
        );
        let details = read_details(&env, "feature");
        assert_eq!(list_verdicts(&details), ["notes Agent ShowsChange", "stale.yaml Repo AlreadyFailing"]);
        let retired = Vec::from_iter(details.retired_flows.iter().map(|flow| (flow.retirement, flow.verdict)));
        let shows_nothing = FlowVerdict::ShowsNothing;
        assert_eq!(retired, [(FlowRetirement::Replaced, shows_nothing), (FlowRetirement::Withdrawn, shows_nothing)]);
        assert_eq!(env.count_agent_runs("feature"), 1);
        assert_contains(&read_file(env.home().task_log("feature", "metro")), BASE_PREPARED_LOG);

        let submit_about = format_submit_command("notes", "About", "Corner Shop");
        env.apply_task("cached", &format!("echo '// x' >>index.ts; execbro provision; {submit_about}"), json!({}));
        assert_eq!(wait_for_proof(&env, "cached").reason.as_str(), "NoVisibleChange");

        let script = format!("{}; execbro provision; {submit_about}", set_accent_color_script("#112233"));
        env.apply_task("visual", &script, json!({}));
        assert_eq!(wait_for_proof(&env, "visual").reason.as_str(), "Verified");
        let difference = read_details(&env, "visual").flows.remove(0).images.difference.unwrap();
        assert!(env.home().report("visual").join(difference).exists());

        env.apply_task("unasked", "touch work", json!({}));
        assert_eq!(wait_for_proof(&env, "unasked").reason.as_str(), "Launched");
        assert!(!read_file(env.home().task_log("unasked", "metro")).contains(BASE_PREPARED_LOG));
        env.apply_task("on-request", "touch work", json!({"verify": "onRequest"}));
        assert_eq!(wait_for_proof(&env, "on-request").reason.as_str(), "Unverified");
        env.assert_no_leaked_resources();
    }

    #[test]
    fn base_that_does_not_start_is_not_the_changes_fault() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        env.run_shell(&repo.path, "echo 'throw new Error(\"no till\");' >>index.ts; git commit -qam broken");
        env.start_controller();
        env.apply_task("unrelated", "touch work", json!({}));
        let status = wait_for_proof(&env, "unrelated");
        assert_eq!((status.reason.as_str(), env.count_agent_runs("unrelated")), ("Unverified", 1));
        assert_contains(&status.message, "does not start on the base commit either");

        let submit = format_submit_command("starts", "About", "Corner Shop");
        env.apply_task("repair", &format!("git checkout main~ -- index.ts; execbro provision; {submit}"), json!({}));
        assert_eq!(wait_for_proof(&env, "repair").reason.as_str(), "Verified");
        assert_contains(&read_file(env.marker_path("answers")), "On the base commit the app does not start.");
        env.assert_no_leaked_resources();
    }

    #[test]
    fn base_that_cannot_be_prepared_shows_no_change() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({"setup": ["case $PWD in */worktrees/*) ;; *) exit 3;; esac"]}));
        commit_files(&env, &repo, &[(".maestro/about.yaml", &format_maestro_flow("About", "Corner Shop"))]);
        env.update_config(json!({"maxFixRounds": 0}));
        env.start_controller();
        let submit = format_submit_command("notes", "Notes", "Save note");
        env.apply_task("a", &format!("{RENAME_BUTTON}; execbro provision; {submit}"), json!({}));
        let status = wait_for_proof(&env, "a");
        assert_eq!(status.reason.as_str(), "Launched");
        assert_contains(&status.message, "1 not compared with the base commit");

        env.apply_task("b", "sed -i.old 's/Corner Shop/Shop/' src/App.tsx; rm src/*.old", json!({}));
        assert_contains(&env.wait_for_completion("b", Phase::Failed).message, "The base commit could not be run");
        env.assert_no_leaked_resources();
    }

    #[test]
    fn exceptions_and_writes_of_the_final_code_are_reported() {
        let mut env = TestEnvironment::new();
        env.create_example_repo(json!({}));
        env.start_controller();
        let script = format!(
            r#"sed -i.old 's/draft.trim() }}/draft.trim(), x: JSON.parse("!") }}/' src/NotesScreen.tsx; rm src/*.old
            echo 'fetch("/visits", {{ method: "POST" }});' >>index.ts
            execbro provision
            {}
            execbro tool input_text '{{"testID": "note-input", "text": "Milk"}}'
            execbro tool tap '{{"testID": "add-note"}}'
            execbro tool get_logs"#,
            format_submit_command("notes", "Notes", "Add note")
        );
        env.apply_task("a", &script, json!({}));
        let status = wait_for_proof(&env, "a");
        assert_eq!(status.reason.as_str(), "NoVisibleChange");
        assert_contains(&status.message, "1 uncaught while the agent drove the final code");
        let details = read_details(&env, "a");
        assert_contains(&details.exceptions[0].message, "src/NotesScreen.tsx:13");
        assert!(details.writes.iter().any(|write| write.method == "POST" && write.url.ends_with("/visits")));
    }

    #[test]
    fn dependency_work_is_part_of_the_base_after_a_rebase() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        env.start_controller();
        env.apply_task("first", RENAME_BUTTON, json!({"verify": "onRequest"}));
        let submit = format_submit_command("notes", "Notes", "Save note");
        env.apply_task("second", &format!("touch work; execbro provision; {submit}"), json!({"dependsOn": ["first"]}));
        let first_commit = wait_for_proof(&env, "second").commit;
        assert_eq!(env.get_status("second").reason.as_str(), "NoVisibleChange");
        commit_files(&env, &repo, &[("later.txt", "later")]);
        env.run_execbro(&["rebase", "second"]).expect_success();
        let status = wait_until("the rebased commit is proved", || {
            Some(env.get_status("second")).filter(|status| status.is_complete() && status.commit != first_commit)
        });
        assert_eq!(status.reason.as_str(), "NoVisibleChange", "{}", status.message);
    }

    #[test]
    fn crash_during_the_base_run_leaves_nothing_behind() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({}));
        let initial_user_state = env.capture_user_state(&repo);
        env.enable_failpoints().set_crash_points(&["1 base prepared"]);
        env.start_controller();
        let flow = format_maestro_flow("Notes", "Save note");
        let script = format!("{RENAME_BUTTON}; mkdir -p .maestro; echo '{flow}' >.maestro/notes.yaml");
        env.apply_task("a", &script, json!({}));
        wait_until("the base commit is prepared", || env.find_stopped_process(0));
        env.simulate_reboot();
        assert_eq!(wait_for_proof(&env, "a").reason.as_str(), "Verified");
        env.assert_no_leaked_resources();
        assert_eq!(env.capture_user_state(&repo), initial_user_state);
    }

    #[test]
    fn unrequested_proof_excuses_a_build_that_fails_on_the_base() {
        let (mut env, _hardware, repo) = create_expo_env(json!({"devices": [{"platform": "ios"}]}));
        let app_config =
            read_file(repo.path.join("app.json")).replace(r#""version": ""#, r#""version": "does-not-compile"#);
        commit_files(&env, &repo, &[("app.json", &app_config)]);
        env.start_controller();
        env.apply_task("a", "touch work", json!({}));
        assert_contains(&wait_for_proof(&env, "a").message, "The base commit does not build either.");
        assert_eq!(env.count_agent_runs("a"), 1);
    }

    #[test]
    fn native_base_has_its_own_build_and_app_data_is_restored() {
        let (mut env, hardware, _repo) = create_expo_env(json!({}));
        env.update_config(json!({"shutdownDeviceAfterTask": false}));
        let android_note = "dev.execbro.cornershop.dev/files/note.txt";
        let ios_note = hardware.get_data_container(IPHONE, "dev.execbro.cornershop").join("Documents/note.txt");
        write_file(&ios_note, "the user's");
        hardware.with_device(AVD, |device| device.files.insert(android_note.into(), "the user's".into()));
        let read_notes =
            || [read_file(&ios_note), hardware.with_device(AVD, |device| device.files[android_note].clone())];
        let write_notes = || {
            write_file(&ios_note, "the agent's");
            write_file(&ios_note.with_file_name("draft.txt"), "the agent's");
            hardware.with_device(AVD, |device| device.files.insert(android_note.into(), "the agent's".into()));
        };
        env.start_controller();
        let script = format!(
            r#"{RENAME_BUTTON}; sed -i.old 's/"version": "[^"]*/"version": "9.0.0/' app.json; rm app.json.old
            execbro provision; reach provisioned; await written
            {}
            reach submitted; await checked"#,
            format_submit_command("notes", "Notes", "(?i)Save note")
        );
        env.apply_task(
            "a",
            &script,
            json!({"devices": [{"platform": "ios", "deviceId": "iphone"}, {"platform": "android"}]}),
        );
        env.wait_for_marker("provisioned");
        write_notes();
        env.create_marker("written");
        env.wait_for_marker("submitted");
        assert_eq!(read_notes(), ["the user's"; 2]);
        env.create_marker("checked");
        wait_until("the base commit is built", || (hardware.lock_state().builds.len() == 4).then_some(()));

        let status = wait_for_proof(&env, "a");
        assert_eq!(status.reason.as_str(), "Verified", "{:?}", read_details(&env, "a"));
        assert_eq!(list_verdicts(&read_details(&env, "a")), ["notes Agent ShowsChange"; 2]);

        env.apply_task(
            "b",
            "execbro provision; reach again; await ended",
            json!({"devices": [{"platform": "ios", "deviceId": "iphone"}, {"platform": "android"}]}),
        );
        env.wait_for_marker("again");
        write_notes();
        env.create_marker("ended");
        wait_for_proof(&env, "b");
        let claims = env.home().launched_app("iphone").with_file_name("");
        wait_until("the devices are released", || tree::list_children(&claims).is_empty().then_some(()));
        assert_eq!(read_notes(), ["the user's"; 2]);
        assert!(!ios_note.with_file_name("draft.txt").exists());
        assert_eq!(hardware.with_device(AVD, |device| device.reversed_ports.clone()), [0; 0]);
        hardware.assert_no_unrecognized_calls();
    }
}
