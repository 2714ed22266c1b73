//! The secrets of a fleet Task's replies.

mod long {
    use serde_json::json;

    use crate::support::*;

    #[test]
    fn the_secrets_of_a_reply_follow_a_handover_and_are_in_no_resource() {
        let fleet = Fleet::start(json!({}));
        let client_env = &fleet.client_env;
        let mut failing_host = fleet.start_host("first", fleet.cluster.port, 12);
        let script =
            "cat >$LAB/marks/prompt; touch work; if grep password $LAB/marks/prompt; then reach replied; await go; fi";
        client_env.apply_task("a", script, json!({}));
        client_env.wait_for_success("a");
        client_env.run_execbro(&["reply", "a", "The password is made-up-99"]).expect_success();
        failing_host.wait_for_marker("replied");
        failing_host.kill_all_processes();
        let next_host = fleet.start_host("second", fleet.cluster.port, 12);
        next_host.wait_for_marker("replied");
        assert_contains(&read_file(next_host.marker_path("prompt")), "The password is made-up-99");
        next_host.create_marker("go");
        client_env.wait_for_success("a");
        let resources = client_env.run_command_line("kubectl get tasks,requests,events -o yaml").expect_success();
        assert!(!resources.contains("made-up-99"), "{resources}");
        assert!(!next_host.read_report("a").contains("made-up-99"));

        let list_secrets = || client_env.run_command_line("kubectl get secrets -o name").expect_success();
        assert_contains(&list_secrets(), "secret/execbro-task-");
        client_env.run_execbro(&["delete", "task", "a"]).expect_success();
        wait_until("the Secret is deleted", || list_secrets().is_empty().then_some(()));
    }
}
