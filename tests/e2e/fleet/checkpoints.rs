//! What a fleet puts on the remote besides deliveries.

use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

mod long {
    use super::*;

    #[test]
    fn checkpoints_respect_the_gate_and_the_pre_push_hook_and_are_deleted_when_obsolete() {
        let fleet = Fleet::start(json!({}));
        let client = &fleet.client_env;
        let host = fleet.start_host("one", fleet.cluster.port, 600);
        let list_checkpoints = || fleet.run_git("for-each-ref refs/execbro/");
        let wait_for_count = |count: usize| {
            wait_until("the obsolete checkpoints are deleted", || {
                (list_checkpoints().lines().count() == count).then_some(())
            });
        };

        client.apply_task("gated", "touch gated; await go", json!({"review": ["delivery"], "delivery": "push"}));
        client.apply_task("open", "touch half; await go; touch whole", json!({}));
        wait_until("the ungated work is pushed", || client.get_status("open").placement.checkpoint);
        host.create_marker("go");
        client.wait_for_reason("gated", "WorkReady");
        client.run_execbro(&["cancel", "gated"]).expect_success();
        assert_contains(&client.wait_for_completion("gated", Phase::Cancelled).warnings.concat(), "was not approved");
        assert!(!list_checkpoints().contains("gated"), "{}", list_checkpoints());
        let checkpoint = client.wait_for_success("open").placement.checkpoint.unwrap();
        wait_for_count(1);
        assert_contains(&list_checkpoints(), &checkpoint.r#ref);
        client.run_execbro(&["delete", "task", "open"]).expect_success();
        wait_for_count(0);

        client.apply_task("pushed", "touch pushed", json!({"delivery": "push"}));
        client.wait_for_success("pushed");
        wait_for_count(0);

        let clone = execbro_drivers::tree::list_children(&host.home().clones()).remove(0);
        host.write_script(clone.join(".git/hooks/pre-push"), "read _ commit _; ! git grep forbidden $commit");
        client.apply_task("scanned", "echo forbidden >work.txt", json!({}));
        assert_contains(&client.wait_for_reason("scanned", "CheckpointFailed").message, "work.txt:forbidden");
        assert_eq!(list_checkpoints(), "");
    }
}
