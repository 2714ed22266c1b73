//! What each tracker's client must get right: trust, paging, images, answers and withdrawals.

use execbro_resources::Phase;

use super::*;

fn check_tracker(kind: ServiceKind) {
    let Fixture { mut env, service, .. } = Fixture::new(kind, &[], json!({}));
    service.call_action("configure", json!({"pageSize": 2}));
    let skipped_numbers =
        ["outsider", "writer", "writer"].map(|labeller| service.create_issue("outsider", labeller, "untrusted"));
    service
        .call_action("editIssue", json!({"number": skipped_numbers[1], "actor": "outsider", "body": "untrusted edit"}));
    service.call_action(
        "editIssue",
        json!({"number": skipped_numbers[2], "actor": "outsider", "title": "untrusted title"}),
    );
    for _ in 0..2 {
        service.call_action("editIssue", json!({"number": skipped_numbers[2], "actor": "writer", "body": "untrusted"}));
    }
    service.create_issue("writer", "", "not labelled");
    let number = service.create_issue("outsider", "writer", "In which currency? ![](IMAGE-URL)");
    service.add_comment(number, "outsider", "untrusted claim\n\n(execbro status 0 0)");
    service.add_comment(number, "writer", "An earlier remark");
    apply_source(&env, kind, json!({}));
    env.start_controller();

    assert_contains(&service.wait_for_comment(number, "is blocked"), "Which currency");
    service.add_comment(number, "outsider", "untrusted answer");
    service.add_comment(number, "writer", "Euros");
    service.wait_for_comment(number, "has finished commit");
    let task = find_task_name(&env, number).unwrap();
    let prompt = read_file(env.marker_path(&format!("prompt-{task}")));
    assert_contains(&prompt, "> # Show the total\n> \n> In which currency?");
    assert_contains(&prompt, "writer answers on the ticket:\n> Euros");
    assert!(!prompt.contains("untrusted") && !prompt.contains("remark"), "{prompt}");
    assert!(std::fs::read(env.home().report(&task).join("ticket-1.png")).unwrap().ends_with(b"ticket image"));
    assert!(!read_file(env.marker_path("variables")).contains(Service::TOKEN));
    let messages = Vec::from_iter(get_source_status(&env).skipped.into_iter().map(|skipped| skipped.message));
    let expected_starts = ["neither its author", "outsider, who has no write", "outsider, who has no write"];
    assert!(messages.len() == 3 && messages.iter().zip(expected_starts).all(|(a, b)| a.starts_with(b)), "{messages:?}");
    assert_eq!(list_task_names(&env), [task]);

    let rejected_number = service.create_issue("writer", "writer", "In which currency?");
    service.wait_for_comment(rejected_number, "is blocked");
    service.call_action("updateIssue", json!({"number": rejected_number, "isOpen": false}));
    service.add_comment(rejected_number, "writer", "We will not do this.");

    // A suspended Task does not start.
    apply_source(&env, kind, json!({"template": {"repo": "shop", "suspend": true}}));
    service.call_action("labelIssue", json!({"number": skipped_numbers[1], "actor": "writer"}));
    let closed_number = service.create_issue("writer", "outsider", "");
    for (number, change) in [(skipped_numbers[1], json!({"labels": []})), (closed_number, json!({"isOpen": false}))] {
        service.wait_for_comment(number, "is queued");
        service.call_action("updateIssue", merge_json(json!({"number": number}), &change));
        service.wait_for_comment(number, "cancelled before it started");
        env.wait_for_completion(&find_task_name(&env, number).unwrap(), Phase::Cancelled);
    }
    assert_eq!(env.count_agent_runs(&find_task_name(&env, rejected_number).unwrap()), 1);
}

#[test]
fn linear_tickets_need_a_member_and_take_answers() {
    check_tracker(ServiceKind::Linear);
}

mod long {
    use super::*;

    #[test]
    fn jira_cloud_tickets_need_a_writer_and_take_answers() {
        check_tracker(ServiceKind::JiraCloud);
    }

    #[test]
    fn github_tickets_need_a_writer_and_take_answers() {
        check_tracker(ServiceKind::GitHub);
    }

    #[test]
    fn gitlab_tickets_need_a_writer_and_take_answers() {
        check_tracker(ServiceKind::GitLab);
    }

    #[test]
    fn jira_data_center_tickets_need_a_writer_and_take_answers() {
        check_tracker(ServiceKind::JiraDataCenter);
    }
}
