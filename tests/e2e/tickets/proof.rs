//! What a pull request shows of the proof.

use execbro_drivers::forge::{ProjectItemUrl, UploadVisibility};

use super::*;

#[test]
fn gitlab_takes_an_upload_and_a_status_and_names_a_merge_requests_refs() {
    let service = Service::start(ServiceKind::GitLab, &std::env::temp_dir());
    let variables = [("GITLAB_BASE_URL", service.origin.as_str()), ("GITLAB_TOKEN", Service::TOKEN)];
    let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
    let environment = execbro_drivers::shell::Environment { variables, ..Default::default() };
    let url =
        ProjectItemUrl::parse_pull_request(&format!("{}/team/shop/-/merge_requests/501", service.origin)).unwrap();
    service.call_action("createPulls", json!({"count": 1, "commit": "abc"}));
    let refs = url.fetch_pull_request_refs(&environment).unwrap();
    assert_eq!([refs.head_ref, refs.head_commit, refs.base_branch], ["refs/merge-requests/501/head", "abc", "main"]);

    let api = url.to_forge(&environment).open_api(None).unwrap();
    assert_eq!(api.get_upload_visibility().unwrap(), UploadVisibility::Public);
    assert_eq!(api.upload_file("a.png", "image/png", b"\xff\r\n--".to_vec()).unwrap(), "/uploads/upload-1/a.png");
    api.set_proof_status("abc", "Verified").unwrap();
    let state = service.get_state();
    assert_eq!(state["uploads"], json!([{"name": "a.png", "size": 5}]));
    assert_eq!([&state["checks"][0]["commit"], &state["checks"][0]["name"]], ["abc", "execbro/proof"]);
    assert_eq!(api.get_summaries(&[501]).unwrap()[0].as_ref().unwrap().check_state, None, "its own status is no check");
}

mod long {
    use super::*;

    #[test]
    fn proved_commit_gets_a_status_and_images_only_where_they_stay_private() {
        let mut env = TestEnvironment::new();
        let service = Service::start(ServiceKind::GitHub, &env.root.join("team/shop.git"));
        service.connect(&mut env);
        let repo = env.create_example_repo(json!({"delivery": "pullRequest", "pullRequest": {"interval": "3s"}}));
        env.enable_recordings();
        Forge::new("github.com", &env, &repo, None);
        env.start_controller();
        let script = r#"sed -i.old 's/Add note/Save note/' src/NotesScreen.tsx; rm src/NotesScreen.tsx.old
            echo "// $$" >>src/NotesScreen.tsx; execbro provision
            execbro tool submit_flow '{"name": "save-note", "steps": [{"tap": "Notes"}, {"expect": "Save note"}]}'"#;
        env.apply_task("a", script, json!({}));
        let first_commit = env.wait_for_success("a").commit.unwrap();
        let state = service.get_state();
        let body = state["pulls"][0]["body"].as_str().unwrap();
        assert_contains(body, "they would not be private here");
        assert_eq!(state["uploads"], json!([]));

        service.call_action("configure", json!({"isPrivate": true}));
        service.call_action("review", json!({"number": 501, "threads": [{"comments": [["writer", "Add a comment"]]}]}));
        wait_until("the thread is answered", || {
            assert_ne!(env.get_status("a").phase, execbro_resources::Phase::Failed);
            service::list_own_comments(&service.get_state()["pulls"][0]["threads"][0]).pop()
        });
        let state = service.get_state();
        let body = state["pulls"][0]["body"].as_str().unwrap();
        println!("{body}");
        assert_contains(body, "### Flow save-note on browser: shows the change");
        assert_contains(body, "| ![Before](https://github.com/user-attachments/assets/upload-1) | ![After](");
        assert!(body.contains("\n2. ") && !body.contains(env.root.to_str().unwrap()), "{body}");
        let uploads = state["uploads"].as_array().unwrap();
        assert!(uploads.last().unwrap()["name"].as_str().unwrap().ends_with(".mp4"), "{uploads:?}");
        assert_contains(body, &format!("\nhttps://github.com/user-attachments/assets/upload-{}\n", uploads.len()));
        let statuses = state["checks"].as_array().unwrap().iter().map(|it| json!([it["name"], it["commit"]]));
        let expected =
            [first_commit, env.get_status("a").commit.unwrap()].map(|commit| json!(["execbro/proof", commit]));
        assert_eq!(Vec::from_iter(statuses), expected);
    }
}
