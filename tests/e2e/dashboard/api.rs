//! What each route does.

use execbro_resources::Phase;
use serde_json::{Value, json};

use super::server::Server;
use crate::support::*;

pub fn extract_field<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

#[test]
fn task_lifecycle_works_over_http() {
    let env = TestEnvironment::with_running_controller();
    let script = "echo \"key $(cut -d= -f2 .env)\"; printf half; reach up; await go; echo; cat >>work.txt";
    let repo = env
        .create_repo_with(&[(".gitignore", ".env\n")], json!({"agent": TestEnvironment::create_script_agent(script)}));
    write_file(&repo.path.join(".env"), "API_KEY=planted-secret\n");
    env.run_git(&repo, "branch release");
    let server = Server::start(&env);
    assert_eq!(server.get_json("/api/worker")["status"], "running");

    let new_task =
        json!({"repo": "shop", "baseBranch": "release", "title": "Réparer", "prompt": "One\n", "review": ["delivery"]});
    let id = server.send_json("POST /api/tasks", new_task).expect_status(201)["id"].as_str().unwrap().to_owned();
    let path = format!("/api/tasks/{id}");
    let mut events = server.stream_events(&format!("?task={id}"));
    let post = |verb: &str, body: Value| server.send_json(&format!("POST {path}/{verb}"), body);
    env.wait_for_marker("up");
    let first = server.get_json(&format!("{path}/log?offset=0"));
    assert_eq!(
        (&first["text"], &first["nextOffset"], &first["size"]),
        (&json!("key $API_KEY\n"), &json!(19), &json!(23))
    );
    assert_eq!(
        server.get_json(&format!("{path}/activity"))["entries"],
        json!([{"kind": "printed", "text": "key $API_KEY"}])
    );
    wait_until("it is listed as running", || {
        (extract_field(&server.get_json("/api/tasks")["running"], "id") == [&id]).then_some(())
    });
    server.send_request(&format!("DELETE {path}")).expect_error(409, "has not ended");
    post("retry", json!({})).expect_error(409, "has not failed");
    post("approve", json!({"hash": "0000000"})).expect_error(409, "not waiting for approval");
    server.send_request(&format!("GET {path}/task-report")).expect_error(404, "has no task-report.md");

    env.create_marker("go");
    assert!(events.any(|event| event == format!("output {id}")));
    let first_hash = env.wait_for_reason(&id, "WorkReady").approval.unwrap().hash;
    assert_eq!(server.get_json(&format!("{path}/transcript?offset=19"))["text"], "half\n");
    assert_eq!(server.get_json(&format!("{path}/log?offset=999"))["offset"], 0);
    let diff = server.get_json(&format!("{path}/diff"));
    assert!(diff["commit"] == first_hash && diff["diff"].as_str().unwrap().contains("+++ b/work.txt\n"), "{diff}");
    post("reject", json!({"hash": first_hash, "text": " "})).expect_error(400, "say what");
    post("reject", json!({"hash": first_hash, "text": "Two"})).expect_status(200);
    let second_hash =
        wait_until("it asks again", || env.get_status(&id).approval.filter(|approval| approval.hash != first_hash))
            .hash;
    post("approve", json!({"hash": first_hash})).expect_error(409, "has changed since");
    post("approve", json!({"hash": second_hash})).expect_status(200);
    env.wait_for_success(&id);

    let detail = server.get_json(&path);
    assert_eq!((&detail["task"]["status"], &detail["task"]["baseBranch"]), (&json!("done"), &json!("release")));
    assert!(detail["durationMs"].as_u64().unwrap() > 0 && detail["taskReport"] == env.read_report(&id));
    assert_eq!(extract_field(&detail["steps"], "state"), ["done", "done", "done", "skipped", "skipped", "done"]);
    assert_eq!(server.get_json(&format!("{path}/task-report")), env.read_report(&id));
    assert_eq!(server.get_json(&format!("{path}/report")), read_file(env.home().report(&id).join("report.md")));
    assert!(server.get_json(&format!("{path}/analysis")).is_object());
    post("reply", json!({"text": "Three"})).expect_status(200);
    post("approve", json!({"hash": env.wait_for_reason(&id, "WorkReady").approval.unwrap().hash})).expect_status(200);
    env.wait_for_success(&id);
    assert_contains(&env.read_file_at(&repo, &format!("task/{id}"), "work.txt").unwrap(), "Three");

    assert_eq!(server.send_request(&format!("DELETE {path}")).expect_status(200), json!({"ok": true}));
    server.send_request(&format!("GET {path}")).expect_error(404, "there is no task");
    assert_eq!(server.get_json("/api/tasks")["totals"], json!({"done": 0, "failed": 0, "inbox": 0, "running": 0}));
}

#[test]
fn queue_is_editable_without_controller() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxDeviceFreeTasks": 1}));
    env.create_repo();
    let server = Server::start(&env);
    let mut events = server.stream_events("");
    ["a", "b", "c", "d"].into_iter().for_each(|name| env.apply_task(name, "test $EXECBRO_TASK != c", json!({})));
    env.apply_task("elsewhere", "true", json!({"repo": "other", "suspend": true}));
    assert!(events.any(|event| event == "task elsewhere"));
    let page = server.get_json("/api/tasks?repo=shop&offset=1&limit=2");
    assert_eq!(
        (extract_field(&page["inbox"], "id"), &page["totals"]["inbox"], &page["nextOffset"]),
        (vec!["b", "c"], &json!(4), &json!(3))
    );
    server.send_request("GET /api/tasks?limit=many").expect_error(400, "limit");

    server.send_json("POST /api/tasks/c/move", json!({"before": "a"})).expect_status(200);
    server.send_json("POST /api/tasks/a/move", json!({"after": "b"})).expect_status(200);
    server.send_json("POST /api/tasks/a/move", json!({"after": "nobody"})).expect_error(409, "no queued task");
    assert_eq!(
        extract_field(&server.get_json("/api/queue?repo=shop")["sections"][2]["tasks"], "id"),
        ["c", "b", "a", "d"]
    );
    let page = server.get_json("/api/queue?q=THE+work&repo=shop&offset=1&limit=2")["sections"][2].take();
    assert_eq!(json!([page["previous"], page["next"], page["total"]]), json!(["c", "d", 4]));
    server.send_request("GET /api/queue?result=good").expect_error(400, "result");
    server.send_json("POST /api/queue/clear", json!({})).expect_error(400, "endedBefore");
    server.send_request("POST /api/tasks/d/suspend").expect_status(200);
    assert_eq!(server.send_request("POST /api/tasks/elsewhere/cancel").expect_status(202)["pending"], true);
    let metrics = server.get_json("/api/metrics");
    for line in
        ["execbro_controller_up 0", "execbro_tasks{repo=\"shop\",phase=\"Queued\"} 4", "execbro_event_streams 1"]
    {
        assert_contains(metrics.as_str().unwrap(), line);
    }

    env.start_controller();
    assert!(events.any(|event| event == "worker"));
    env.wait_for_success("a");
    env.wait_for_completion("elsewhere", Phase::Cancelled);
    env.wait_for_reason("d", "Suspended");
    server.send_request("POST /api/tasks/d/resume").expect_status(200);
    env.wait_for_success("d");
    assert_eq!(read_file(env.marker_path("order")), "c\nb\na\nd\n");
    server.send_request("POST /api/tasks/d/cancel").expect_error(409, "already ended");
    server.send_request("POST /api/tasks/d/rerun").expect_status(200);
    assert_eq!(env.wait_for_success("d").attempt, 2);

    env.wait_for_completion("c", Phase::Failed);
    assert_eq!(server.get_json("/api/tasks/c")["steps"][2], json!({"name": "Agent", "state": "failed"}));
    let successor = server.send_request("POST /api/tasks/c/retry").expect_status(201);
    assert_eq!((&successor["task"]["retryOf"], server.send_request("GET /api/tasks/c").status), (&json!("c"), 404));
    env.wait_for_success(successor["id"].as_str().unwrap());
}

#[test]
fn task_creation_enforces_repo_and_permission_limits() {
    let mut env = TestEnvironment::new();
    // A controller appears to run, so none is started for these Tasks, whose agent would need a model.
    let _controller_lock = execbro_disk::Lock::acquire(&env.home().controller_lock()).unwrap();
    let code = env.root.join("home/code");
    let repo = env.create_repo_with(&[], json!({"featured": true}));
    let outside = env.create_checkout("../outside", &[]);
    env.update_config(json!({"repoRoots": ["~/code", "~/more"]}));
    let server = Server::start(&env);
    ["My App", ".hidden", "../more/My App", "../more/blog"]
        .into_iter()
        .for_each(|name| drop(env.create_checkout(name, &[])));
    write_file(&code.join("notes/todo.txt"), "");
    std::os::unix::fs::symlink(&outside.path, code.join("link")).unwrap();
    assert_eq!(extract_field(&server.get_json("/api/repos")["repos"], "name"), ["shop", "My App", "blog"]);
    env.run_shell(
        &repo.path,
        "git checkout -qb newer; GIT_COMMITTER_DATE='2099-01-01 00:00' git commit -q --allow-empty -m x",
    );
    assert_eq!(server.get_json("/api/repos/shop/branches")["branches"], json!(["newer", "main"]));
    server.send_request("GET /api/repos/notes/branches").expect_error(404, "neither a Repo");

    let submit = |extra: Value| {
        server.send_json("POST /api/tasks", merge_json(json!({"repo": "shop", "prompt": "Do it"}), &extra))
    };
    let invalid_inputs = [
        (json!({"repo": outside.path}), "neither a Repo"),
        (json!({"repo": "../outside"}), "neither a Repo"),
        (json!({"repo": "link"}), "neither a Repo"),
        (json!({"prompt": " \n"}), "prompt is empty"),
        (json!({"promptFile": "README.md"}), "unknown field `promptFile`"),
        (json!({"baseBranch": "--help"}), "has no branch"),
        (json!({"agent": {"command": ["true"]}}), "unknown field `command`"),
        (json!({"agent": {"type": "command"}}), "agent.type: unknown variant"),
        (json!({"agent": {"permissions": "full"}}), "unknown field `permissions`"),
        (json!({"agent": {"model": "--help"}}), "not a model's name"),
        (json!({"devices": [{"platform": "ios", "deviceId": "free text"}]}), "no ios slot"),
        (json!({"devices": ["watch"]}), "expected ios, android, web"),
    ];
    invalid_inputs.into_iter().for_each(|(extra, expected_message)| submit(extra).expect_error(400, expected_message));
    assert_eq!(server.get_json("/api/tasks")["totals"]["inbox"], 0);
    for _ in 0..2 {
        let queued = submit(json!({"repo": "My App", "devices": ["ios", {"platform": "web"}], "parallel": true}))
            .expect_status(201);
        let spec = env.client.get_task(queued["id"].as_str().unwrap()).unwrap().spec;
        assert_eq!((&*spec.repo, spec.devices.len(), spec.parallel), ("my-app", 2, true));
        assert_eq!(queued["task"]["repo"], json!(code.join("My App")));
    }

    server.send_json("POST /api/repos", json!({"name": "../up"})).expect_error(400, "not a valid name");
    server.send_json("POST /api/repos", json!({"name": "recipes", "root": 2})).expect_error(400, "lists 2 folders");
    server.send_json("POST /api/repos", json!({"name": "notes"})).expect_error(409, "exists");
    assert_eq!(
        server.send_json("POST /api/repos", json!({"name": "recipes", "root": 1})).expect_status(201)["name"],
        "recipes"
    );
    assert!(env.root.join("home/more/recipes").is_dir());
    submit(json!({"repo": "recipes", "delivery": "push"})).expect_error(400, "has no git");
    submit(json!({"repo": "recipes"})).expect_status(201);

    let submit_with_key = |prompt: &str| {
        let headers = [("Authorization", &*server.format_bearer_header()), ("Idempotency-Key", "one")];
        server.send_raw_request("POST /api/tasks", &headers, &json!({"repo": "shop", "prompt": prompt}).to_string())
    };
    let ids = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| submit_with_key("Once").expect_status(201)["id"].take()))
            .map(|thread| thread.join().unwrap())
    });
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    submit_with_key("Twice").expect_error(422, "already queued");
}

#[test]
fn slot_changes_require_discovered_idle_device() {
    let mut env = TestEnvironment::new();
    let _hardware = env.install_fake_hardware();
    let server = Server::start(&env);
    let list_discovered = || server.get_json("/api/devices/discovered")["devices"].as_array().unwrap().clone();
    let is_configured =
        |id: &str| list_discovered().iter().find(|device| device["deviceId"] == id).unwrap()["configured"] == true;
    let add =
        |platform: &str, id: &str| server.send_json("POST /api/devices", json!({"platform": platform, "deviceId": id}));
    add("android", "free text").expect_error(400, "has no android device");
    add("android", IPHONE).expect_error(400, "has no android device");
    let path = format!("/api/devices/{}", add("android", AVD).expect_status(201)["id"].as_str().unwrap());
    add("android", AVD).expect_error(409, "already has the slot");
    assert!(is_configured(AVD) && !is_configured(IPHONE));

    server.send_json(&format!("PATCH {path}"), json!({"headless": false})).expect_status(200);
    let slot = server.send_json(&format!("PATCH {path}"), json!({"enabled": false})).expect_status(200);
    assert_eq!([&slot["enabled"], &slot["headless"], &slot["busy"]], [false; 3]);
    server.send_json(&format!("PATCH {path}"), json!({"deviceId": "other"})).expect_error(400, "unknown field");
    assert_eq!(server.send_request(&format!("DELETE {path}")).expect_status(200), json!({"ok": true}));
    server.send_request(&format!("DELETE {path}")).expect_error(404, "no slot");

    add("web", list_discovered().last().unwrap()["deviceId"].as_str().unwrap()).expect_status(201);
    env.create_repo_with(&[], json!({"setup": ["until false; do sleep 1; done"]}));
    env.apply_task("holder", "true", json!({"eager": true}));
    assert_eq!(server.send_request("POST /api/worker").expect_status(200)["status"], "running");
    wait_until("the slot is held", || {
        (server.get_json("/api/devices")["slots"][0]["heldBy"] == "holder").then_some(())
    });
    server.send_json("PATCH /api/devices/browser", json!({"enabled": false})).expect_error(409, "task/holder is using");
    server.send_request("DELETE /api/devices/browser").expect_error(409, "task/holder is using");
}
