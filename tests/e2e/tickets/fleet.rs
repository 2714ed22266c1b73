//! Both kinds on a real API server, with the example roles.

mod long {
    use super::super::*;

    #[test]
    fn fleet_makes_one_task_and_follows_it_after_its_coordinator_is_lost() {
        let agent = TestEnvironment::create_script_agent(AGENT_SCRIPT);
        let repo_spec = json!({"url": "git@127.0.0.1:team/shop.git", "agent": agent, "delivery": "pullRequest", "pullRequest": {"interval": "1s"}});
        let fleet = Fleet::start(repo_spec);
        let env = &fleet.client_env;
        let service = Service::start(ServiceKind::GitLab, &fleet.remote);
        env.run_shell(&env.root, "mkdir team; ln -s ../shop.git team/shop.git");
        let mut hosts = ["one", "two"].map(|name| {
            let mut host = fleet.create_host(name, fleet.cluster.port, 10);
            service.connect(&mut host);
            host.write_script("ssh", &format!("for last; do :; done; cd {}; exec sh -c \"$last\"", env.root.display()));
            host.start_controller();
            fleet.wait_for_host(name, |status| status.is_online());
            host
        });
        let number = service.create_issue("writer", "writer", "Add it ![](IMAGE-URL)");
        let template = json!({"repo": "shop", "hostSelector": {"kubernetes.io/hostname": "two"}});
        apply_source(env, ServiceKind::GitLab, json!({"template": template}));
        service.wait_for_comment(number, "has pushed commit");
        let [task] = list_task_names(env).try_into().unwrap();
        assert!(hosts[1].home().report(&task).join("ticket-1.png").exists());
        assert_contains(
            &env.run_command_line("kubectl get tasksources,pullrequests").expect_success(),
            "/merge_requests/501",
        );

        hosts[0].kill_all_processes();
        service.call_action("review", json!({"number": 501, "threads": [{"comments": [["writer", "Round it"]]}]}));
        let answers = wait_until("the thread is answered", || {
            get_pull_request_status(env, &task);
            Some(service::list_own_comments(&service.get_state()["pulls"][0]["threads"][0])).filter(|it| !it.is_empty())
        });
        assert_contains(&answers[0], &env.get_status(&task).commit.unwrap());
        service.call_action("updatePull", json!({"number": 501, "state": "merged"}));
        service.wait_for_comment(number, "was merged");
        assert_eq!((list_task_names(env).len(), env.get_status(&task).turns.len()), (1, 1));
        assert!(hosts[1].client.store.list_typed::<PullRequestSpec>().unwrap().is_empty());
    }
}
