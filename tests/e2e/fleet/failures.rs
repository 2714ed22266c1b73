use std::collections::BTreeSet;

use execbro_resources::{Action, ConditionType, Phase, Task, TaskSpec};
use serde_json::json;

use crate::support::*;

const GRACE_SECONDS: u16 = 12;

fn list_tasks(fleet: &Fleet) -> Vec<Task> {
    fleet.client_env.client.store.list_typed::<TaskSpec>().unwrap_or_default()
}

fn count_pushes(fleet: &Fleet, branch: &str) -> usize {
    read_file(fleet.client_env.marker_path("pushes"))
        .lines()
        .filter(|line| line.ends_with(&format!(" refs/heads/{branch}")))
        .count()
}

#[test]
fn failover_does_not_deliver_partial_work() {
    let fleet = Fleet::start(json!({}));
    let client_env = &fleet.client_env;
    let mut failing_host = fleet.start_host("doomed", fleet.cluster.port, GRACE_SECONDS);
    let clone = execbro_drivers::tree::list_children(&failing_host.home().clones()).remove(0);
    failing_host.write_script(clone.join(".git/hooks/pre-commit"), "sleep 1000");
    client_env.apply_task("a", "touch half; [ $HOST = heir ] || await go; touch whole", json!({"delivery": "push"}));
    wait_until("a part of its work is pushed", || client_env.get_status("a").placement.checkpoint);
    failing_host.create_marker("go");
    client_env.wait_for_reason("a", "Committing");
    failing_host.kill_all_processes();
    let failover_host = fleet.start_host("heir", fleet.cluster.port, GRACE_SECONDS);
    client_env.wait_for_success("a");
    assert_eq!(
        (fleet.run_git("diff --name-only main task/a"), failover_host.count_agent_runs("a")),
        ("half\nwhole".into(), 1)
    );
}

mod long {
    use super::*;

    #[test]
    fn partition_and_failover_do_not_repeat_delivery() {
        let fleet = Fleet::start(json!({}));
        let client_env = &fleet.client_env;
        let proxy = TcpProxy::start(fleet.cluster.port);
        let long_grace_host = fleet.start_host("patient", proxy.1, 600);
        client_env.apply_task("a", "reach working; await go; echo $HOST >a.txt", json!({"delivery": "push"}));
        long_grace_host.wait_for_marker("working");
        proxy.disconnect();
        long_grace_host.create_marker("go");
        long_grace_host.wait_for_reason("a", "Checkpointing");
        assert_eq!(count_pushes(&fleet, "task/a"), 0);
        proxy.reconnect();
        assert_eq!((client_env.wait_for_success("a").placement.epoch, count_pushes(&fleet, "task/a")), (1, 1));
        client_env.apply_task("b", "reach working-too; await go-too; touch b", json!({"delivery": "direct"}));
        long_grace_host.wait_for_marker("working-too");
        proxy.disconnect();
        long_grace_host.create_marker("go-too");
        long_grace_host.wait_for_reason("b", "Checkpointing");
        client_env.client.send_request(&client_env.client.get_task("b").unwrap(), Action::Cancel).unwrap();
        proxy.reconnect();
        client_env.wait_for_completion("b", Phase::Cancelled);
        assert_eq!(count_pushes(&fleet, "main"), 0);

        client_env.write_script(fleet.remote.join("hooks/pre-receive"), "exit 1");
        client_env.apply_task("refused", "touch refused", json!({}));
        client_env.wait_for_reason("refused", "CheckpointFailed");
        client_env.run_execbro(&["cancel", "refused"]).expect_success();
        assert_contains(
            &client_env.wait_for_completion("refused", Phase::Cancelled).warnings.concat(),
            "is only on host/patient",
        );
        client_env.write_script(fleet.remote.join("hooks/pre-receive"), "true");

        // The remote accepts each delivery, and then blocks before the host receives the response.
        let failover_host = fleet.start_host("heir", fleet.cluster.port, 20);
        let drain = |host: &str, is_unschedulable: bool| {
            client_env
                .run_execbro(&[
                    "patch",
                    "host",
                    host,
                    "-p",
                    &json!({"spec": {"unschedulable": is_unschedulable}}).to_string(),
                ])
                .expect_success()
        };
        ["patient", "heir"].iter().for_each(|host| drop(drain(host, true)));
        let mut failing_host = fleet.start_host("doomed", fleet.cluster.port, 20);
        client_env.apply_task("ended", "echo $HOST >>ended.txt", json!({"delivery": "push"}));
        client_env.wait_for_success("ended");
        let log = client_env.marker_path("pushes");
        let hook =
            format!("if tee -a {} | grep -q refs/heads/ && [ $HOST = doomed ]; then sleep 1000; fi", log.display());
        client_env.write_script(fleet.remote.join("hooks/post-receive"), &hook);
        for delivery_mode in ["push", "direct"] {
            client_env.apply_task(
                delivery_mode,
                &format!("echo $HOST >>{delivery_mode}.txt"),
                json!({"delivery": delivery_mode}),
            );
        }
        wait_until("both have arrived", || {
            (count_pushes(&fleet, "task/push") + count_pushes(&fleet, "main") == 2).then_some(())
        });
        failing_host.kill_all_processes();
        drain("heir", false);
        for (delivery_mode, branch) in [("push", "task/push"), ("direct", "main")] {
            let status = client_env.wait_for_success(delivery_mode);
            assert_eq!(
                (status.placement.host.as_deref(), failover_host.count_agent_runs(delivery_mode)),
                (Some("heir"), 0)
            );
            assert_eq!(
                (count_pushes(&fleet, branch), status.commit),
                (1, Some(fleet.run_git(&format!("rev-parse {branch}"))))
            );
        }

        // An ended Task is reassigned only when it receives a Request.
        assert_eq!(client_env.get_status("ended").placement.host.as_deref(), Some("doomed"));
        fleet.run_git(&format!("update-ref -d {}", client_env.get_status("ended").placement.checkpoint.unwrap().r#ref));
        client_env.run_execbro(&["reply", "ended", "Once more"]).expect_success();
        client_env.wait_for_success("ended");
        assert_eq!(fleet.run_git("show task/ended:ended.txt"), "doomed\nheir");
        assert_eq!(fleet.run_git("for-each-ref refs/heads").lines().count(), 4);
    }

    #[test]
    fn reassigned_task_keeps_original_branch_name() {
        let fleet = Fleet::start(json!({}));
        let client_env = &fleet.client_env;
        let proxy = TcpProxy::start(fleet.cluster.port);
        let first = fleet.start_host("first", proxy.1, GRACE_SECONDS);
        client_env.apply_task("a", "echo $HOST >>hosts; reach working; await go", json!({"delivery": "push"}));
        first.wait_for_marker("working");
        let mut second = fleet.start_host("second", fleet.cluster.port, GRACE_SECONDS);
        proxy.disconnect();
        second.wait_for_marker("working");
        proxy.reconnect();
        fleet.wait_for_host("first", |status| status.is_online());
        first.assert_no_leaked_resources();
        second.kill_all_processes();
        first.create_marker("go");
        let status = client_env.wait_for_success("a");
        assert_eq!((status.placement.host.as_deref(), count_pushes(&fleet, "task/a")), (Some("first"), 1));
        assert_eq!(fleet.run_git("for-each-ref --format='%(refname:short)' refs/heads"), "main\ntask/a");
    }

    #[test]
    fn tasks_are_delivered_once_despite_host_failures() {
        let mut fleet = Fleet::start(json!({}));
        let proxy = TcpProxy::start(fleet.cluster.port);
        let mut failing_host = fleet.start_host("a-doomed", fleet.cluster.port, GRACE_SECONDS);
        let partitioned_host = fleet.start_host("b-cut", proxy.1, GRACE_SECONDS);
        let healthy_host = fleet.start_host("c-steady", fleet.cluster.port, GRACE_SECONDS);
        // Once the `trap` marker exists, an agent on any host except `c-steady` blocks partway through its work.
        let script = r#"
echo "began on $HOST" >>$EXECBRO_TASK.txt
if [ -e "$SHARED/trap" ] && [ $HOST != c-steady ]; then touch "$LAB/marks/caught-$EXECBRO_TASK"; await go; fi
echo "finished on $HOST" >>$EXECBRO_TASK.txt"#;
        let document = |number: usize| {
            let delivery = if number.is_multiple_of(4) { "direct" } else { "push" };
            let spec = json!({"repo": "shop", "prompt": format!("Work {number}"), "agent": TestEnvironment::create_script_agent(script), "delivery": delivery});
            json!({"apiVersion": "execbro.dev/v1alpha1", "kind": "Task", "metadata": {"name": format!("t{number:02}")}, "spec": spec})
        };
        let apply = |numbers: std::ops::Range<usize>| {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(numbers.map(document))});
            Output::from_command(
                fleet.client_env.create_command("kubectl").args(["create", "-f", "-"]),
                &list.to_string(),
            )
            .expect_success();
        };
        let task_count: usize = if is_long() { 60 } else { 24 };
        apply(0..12);
        wait_until("those have ended", || {
            list_tasks(&fleet).iter().all(|task| task.status.is_complete()).then_some(())
        });
        assert_eq!(BTreeSet::from_iter(list_tasks(&fleet).into_iter().map(|task| task.status.placement.host)).len(), 3);
        fleet.client_env.create_marker("trap");
        apply(12..task_count);
        let [failed_host_task, partitioned_task] = [&failing_host, &partitioned_host].map(|host| {
            wait_until("a caught Task's work so far is pushed", || {
                let is_blocked = |task: &Task| host.marker_path(&format!("caught-{}", task.name())).exists();
                list_tasks(&fleet)
                    .into_iter()
                    .find(|task| is_blocked(task) && task.status.placement.checkpoint.is_some())
            })
        });

        failing_host.kill_all_processes();
        proxy.disconnect();
        partitioned_host.create_marker("go");
        partitioned_host.wait_for_reason(partitioned_task.name(), "Checkpointing");
        fleet.cluster.restart(&fleet.client_env);
        ["a-doomed", "b-cut"].iter().for_each(|host| fleet.wait_for_host(host, |status| !status.is_online()));
        wait_until("its Task has moved", || {
            fleet.client_env.get_status(partitioned_task.name()).placement.epoch.gt(&1).then_some(())
        });
        proxy.reconnect();
        fleet.wait_for_host("b-cut", |status| status.is_online());

        // Wait for all Tasks first, since the pushes to main are counted together.
        let final_statuses =
            Vec::from_iter((0..task_count).map(|number| fleet.client_env.wait_for_success(&format!("t{number:02}"))));
        for (number, status) in final_statuses.iter().enumerate() {
            let name = format!("t{number:02}");
            assert!(status.conditions.is_true(ConditionType::Delivered));
            let branch = if number % 4 == 0 { "main".to_owned() } else { format!("task/{name}") };
            let describe_task = || fleet.client_env.run_execbro(&["describe", "task", &name]).stdout;
            assert_eq!(
                count_pushes(&fleet, &branch),
                if number % 4 == 0 { task_count / 4 } else { 1 },
                "{}",
                describe_task()
            );
            assert!(
                fleet.run_git(&format!("show {branch}:{name}.txt")).lines().last().unwrap().starts_with("finished"),
                "{}",
                describe_task()
            );
        }
        assert_eq!(fleet.run_git("for-each-ref refs/heads").lines().count(), 1 + task_count * 3 / 4);
        for (task, first) in [(&failed_host_task, "began on a-doomed"), (&partitioned_task, "began on b-cut")] {
            let status = fleet.client_env.get_status(task.name());
            let content = fleet.run_git(&format!("show {}:{}.txt", status.commit.unwrap(), task.name()));
            let lines = Vec::from_iter(content.lines());
            let host = status.placement.host.unwrap();
            assert_eq!(lines, [first, &format!("began on {host}"), &format!("finished on {host}")]);
        }
        let clone = execbro_drivers::tree::list_children(&partitioned_host.home().clones()).remove(0);
        let local_content =
            partitioned_host.run_shell(&clone, &format!("git show task/{0}:{0}.txt", partitioned_task.name()));
        assert_eq!(local_content, "began on b-cut\nfinished on b-cut");
        [partitioned_host, healthy_host].iter().for_each(TestEnvironment::assert_no_leaked_resources);
    }
}
