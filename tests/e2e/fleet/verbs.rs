use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

fn select_host(host: &str) -> serde_json::Value {
    json!({"hostSelector": {"kubernetes.io/hostname": host}})
}

#[test]
fn task_waits_for_authenticated_host() {
    let fleet = Fleet::start(json!({"delivery": "push"}));
    let client_env = &fleet.client_env;
    let port = fleet.cluster.port;
    let _logged_out = fleet.start_host("logged-out", port, 600);
    client_env.apply_claude_task("a", json!({}));
    assert_contains(&client_env.wait_for_reason("a", "NoHost").message, "has no claude that is logged in");

    let mut logged_in = fleet.create_host("logged-in", port, 600);
    let _model = logged_in.start_model(json!([Model::call_bash("echo work >a.txt"), {"text": "Done."}]));
    logged_in.start_controller();
    assert_eq!(client_env.wait_for_success("a").placement.host.as_deref(), Some("logged-in"));
    assert_eq!(fleet.run_git("show task/a:a.txt"), "work");
    assert_eq!(
        client_env.run_execbro(&["get", "host", "logged-in", "-o", "jsonpath={.status.agents[*]}"]).expect_success(),
        "claude codex command acp"
    );
}

#[test]
fn documented_fleet_example_runs() {
    let fleet = Fleet::start(json!({}));
    let host = TestEnvironment::new();
    let client_env = &fleet.client_env;
    let lines = crate::manual::read_example_lines("fleet");
    client_env.run_shell(&project_path(""), &lines[0]);
    let token =
        client_env.run_command_line("kubectl create token execbro-host -n execbro --duration 8760h").expect_success();
    write_file(&host.root.join("host.yaml"), &read_file(fleet.cluster.create_kubeconfig(&token, fleet.cluster.port)));
    let _controller = host.stream_output(&crate::manual::parse_arguments(&lines[1]));
    fleet.wait_for_host("mac-1", |status| status.is_online());

    write_file(
        &client_env.root.join("shop.yaml"),
        &client_env.run_execbro(&["get", "repo", "shop", "-o", "yaml"]).expect_success(),
    );
    write_file(&client_env.root.join("task.md"), "---\nrepo: shop\nagent: {command: [touch, a]}\n---\nDo it\n");
    let output = client_env.run_command_line(&format!("set -e\n{}", lines[2..].join("\n"))).expect_success();
    ["task.execbro.dev/task created", "mac-1"].iter().for_each(|part| assert_contains(&output, part));
    assert_eq!(client_env.wait_for_success("task").placement.host.as_deref(), Some("mac-1"));
}

mod long {
    use super::*;

    #[test]
    fn kubectl_and_execbro_manage_fleet_tasks() {
        let fleet = Fleet::start(json!({}));
        let client_env = &fleet.client_env;
        let port = fleet.cluster.port;
        assert_contains(&client_env.run_execbro(&["get", "tasks"]).stderr, "no host is online");
        let first_host = fleet.start_host("one", port, 600);
        let second_host = fleet.start_host("two", port, 600);
        let examples = "for files in '-k fleet/queue' '-f resources'; do kubectl apply --dry-run=server $files; done";
        client_env.run_shell(&project_path("examples"), examples);
        let kubectl =
            |line: &str| client_env.run_command_line(&format!("kubectl --token={} {line}", Cluster::DEVELOPER_TOKEN));

        // A gate, approved with kubectl; then a reply with execbro.
        let agent = "agent: {command: [sh, -c, 'echo $HOST >>a.txt; echo said']}";
        let extra = format!("{agent}, review: [delivery], timeout: 90m, hostSelector: {{kubernetes.io/hostname: one}}");
        write_file(&client_env.root.join("a.yaml"), &format_task_yaml("a", "", &extra));
        kubectl("apply -f a.yaml").expect_success();
        assert_contains(&client_env.run_command_line("execbro apply -f a.yaml").expect_success(), "unchanged");
        kubectl("wait task/a --for=jsonpath={.status.phase}=AwaitingApproval --timeout=5m").expect_success();
        let spec = json!({"task": "a", "action": "approve", "details": {"hash": client_env.get_status("a").approval.unwrap().hash}});
        let request =
            json!({"apiVersion": "execbro.dev/v1alpha1", "kind": "Request", "metadata": {"name": "yes"}, "spec": spec});
        write_file(&client_env.root.join("yes.json"), &request.to_string());
        kubectl("create -f yes.json").expect_success();
        kubectl("wait req/yes --for=jsonpath={.status.phase}=Done --timeout=5m").expect_success();
        kubectl("wait task/a --for=condition=Complete --timeout=5m").expect_success();
        assert_contains(&client_env.run_execbro(&["reply", "a", "More"]).expect_success(), "has your reply");
        client_env.wait_for_reason("a", "WorkReady");
        assert_contains(&client_env.approve("a"), "approved");
        client_env.run_command_line("execbro wait task/a --for=condition=Complete --timeout=5m").expect_success();

        let placement = client_env.get_status("a").placement;
        assert_contains(&placement.report_summary.unwrap(), "**Succeeded**");
        assert_eq!(placement.artifacts.unwrap(), format!("one:{}", first_host.home().report("a").display()));
        assert_eq!(fleet.run_git(&format!("show {}:a.txt", placement.checkpoint.unwrap().r#ref)), "one\none");
        assert_eq!(
            kubectl("get tk a --no-headers | awk '{print $2, $6, $7}'").expect_success(),
            "Succeeded task/a one"
        );
        assert_contains(&client_env.run_execbro(&["get", "tasks"]).expect_success(), "one:task/a");
        for output in [
            kubectl("describe task a"),
            kubectl("events --for task/a"),
            client_env.run_command_line("execbro describe task a"),
            client_env.run_command_line("execbro events"),
        ] {
            assert_contains(&output.expect_success(), "Turn 2 begins.");
        }
        assert_contains(&client_env.run_execbro(&["logs", "a"]).expect_failure(), "are on host/one:");
        assert_contains(&first_host.run_execbro(&["logs", "a"]).expect_success(), "said");
        assert_contains(
            &first_host.run_execbro(&["delete", "task", "a"]).expect_failure(),
            "this host's copy of the fleet's",
        );

        // A dependency's work comes from the other host, and `run` finds the Repo by its remote.
        client_env.apply_task(
            "b",
            "cat a.txt >b.txt",
            merge_json(select_host("two"), &json!({"dependsOn": ["a"], "delivery": "push"})),
        );
        client_env.wait_for_success("b");
        assert_eq!(fleet.run_git("show task/b:b.txt"), "one\none");
        assert_contains(
            &client_env.run_command_line("cd home/code/shop && execbro run Touch --name c -- touch c").expect_success(),
            "**Succeeded**",
        );

        // An unschedulable Task reports the reason, and can be cancelled and retried; adding a slot makes a host eligible.
        client_env.apply_task(
            "web",
            "touch web",
            json!({"devices": [{"platform": "web"}], "hostSelector": {"pool": "ui"}}),
        );
        assert_contains(&client_env.wait_for_reason("web", "NoHost").message, "host/two lacks the label pool=ui");
        client_env.run_execbro(&["cancel", "web"]).expect_success();
        client_env.wait_for_completion("web", Phase::Cancelled);
        kubectl("label host two pool=ui").expect_success();
        assert_contains(&client_env.run_execbro(&["retry", "web"]).expect_failure(), "host/two lacks a slot for web");
        client_env.apply_resource("DeviceSlot", "browser", json!({"platform": "web", "host": "two"}));
        fleet.wait_for_host("two", |status| !status.platforms.is_empty());
        client_env.run_execbro(&["retry", "web"]).expect_success();
        assert_eq!(client_env.wait_for_success("web").attempt, 2);
        assert_eq!(
            client_env.run_command_line("execbro get hosts --no-headers | awk '{print $1, $2, $4}'").expect_success(),
            "one Online -\ntwo Online web"
        );

        // Deleting stops the agent and keeps its work; a private file is in no checkpoint.
        let clone = execbro_drivers::tree::list_children(&second_host.home().clones()).remove(0);
        write_file(&clone.join(".env"), "KEY=hunter2-hunter2\n");
        client_env.apply_task(
            "d",
            "git add -f .env; git commit -qm oops; cp .env copy; touch half; await never",
            select_host("two"),
        );
        let pushed = wait_until("its work is pushed", || {
            client_env
                .get_status("d")
                .placement
                .checkpoint
                .filter(|it| fleet.run_git(&format!("ls-tree {}", it.commit)).contains("half"))
        });
        assert_eq!(fleet.run_git(&format!("log --format= --name-only main..{}", pushed.commit)), "half");
        kubectl("delete task d").expect_success();
        client_env.apply_task("leaks", "echo hunter2-hunter2 >key.js; exit 1", select_host("two"));
        let status = client_env.wait_for_completion("leaks", Phase::Failed);
        assert_eq!(status.placement.checkpoint, None);
        assert_contains(&status.warnings.concat(), "is only on host/two");
        second_host.assert_no_leaked_resources();
        second_host.run_shell(&clone, "git cat-file -e task/d:half");

        // Invalid input.
        client_env.apply_resource("Repo", "mine", json!({"path": "/code/mine"}));
        client_env.apply_task("e", "true", json!({"repo": "mine"}));
        assert_contains(&client_env.wait_for_reason("e", "RepoUnusable").message, "needs a `url`");
        for (field, cause) in [
            ("timeout: 3 hourz", "spec.timeout"),
            ("timeout: 0s", "spec.timeout"),
            ("priority: 99999999999", "spec.priority"),
            ("promptFile: a.md", "use `execbro apply`"),
            ("verify: yes please", "Unsupported value"),
        ] {
            write_file(&client_env.root.join("bad.yaml"), &format_task_yaml("bad", "", field));
            assert_contains(&kubectl("apply -f bad.yaml").expect_failure(), cause);
        }
        write_file(&client_env.root.join("bad.yaml"), &format_task_yaml("bad.lock", "", ""));
        assert_contains(&kubectl("apply -f bad.yaml").expect_failure(), "ends in .lock");
        for timeout in ["45d", "1.5h", "0.25 hours", "1h 0m"] {
            write_file(
                &client_env.root.join("good.yaml"),
                &format_task_yaml("good", "", &format!("suspend: true, timeout: {timeout}")),
            );
            kubectl("apply -f good.yaml").expect_success();
            client_env.run_execbro(&["patch", "task", "good", "-p", r#"{"spec": {"priority": 1}}"#]).expect_success();
            client_env.run_execbro(&["delete", "task", "good"]).expect_success();
        }
        let mut duplicate_host = fleet.create_host("one", port, 600);
        duplicate_host.start_controller();
        wait_until("it is refused", || {
            read_file(duplicate_host.root.join("controller.log"))
                .contains("another controller is the host one")
                .then_some(())
        });
        assert_contains(&client_env.run_command_line("execbro get tasks -n other").expect_failure(), "is forbidden");
        assert_contains(
            &client_env.run_command_line("execbro get tasks --kubeconfig nowhere").expect_failure(),
            "cannot use the kubeconfig nowhere",
        );
    }

    #[test]
    fn task_directory_syncs_once_per_fleet() {
        let fleet = Fleet::start(
            json!({"tasksFrom": {"interval": "1s"}, "agent": TestEnvironment::create_script_agent("touch done")}),
        );
        let hosts = ["one", "two"].map(|name| fleet.start_host(name, fleet.cluster.port, 600));
        let push = |change: &str| {
            let script = format!("{change}; git add -A; git commit -qm change; git push -q origin main");
            fleet.client_env.run_shell(&fleet.client_env.root.join("home/code/shop"), &script)
        };
        push("mkdir -p .execbro/tasks; echo 'Do it' >.execbro/tasks/a.md");
        fleet.client_env.wait_for_success("a");
        push("rm .execbro/tasks/a.md");
        fleet.client_env.run_command_line("execbro wait task/a --for=delete --timeout=5m").expect_success();
        assert_eq!(hosts.iter().map(|host| host.count_agent_runs("a")).sum::<usize>(), 1);
    }
}
