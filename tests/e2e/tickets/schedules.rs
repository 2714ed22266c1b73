//! A TaskSource with a schedule.

use super::*;

#[test]
fn missed_ticks_make_one_task_and_ended_tasks_are_capped() {
    let mut env = TestEnvironment::new();
    env.create_repo_with(&[], json!({"agent": TestEnvironment::create_script_agent("await go")}));
    let spec = json!({"schedule": "* * * * * *", "maxActiveTasks": 1, "maxEndedTasks": 1, "template": {"repo": "shop", "prompt": "Update"}});
    env.apply_resource("TaskSource", "bugs", spec);
    let missed_until = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2);
    wait_until("two ticks have passed", || (jiff::Timestamp::now() > missed_until).then_some(()));
    env.start_controller();
    wait_for_sync_reason(&env, "WaitingForTask");
    let [first_task] = list_task_names(&env).try_into().unwrap();
    assert!(get_source_status(&env).last_schedule_time.unwrap().as_second() >= missed_until.as_second());

    env.create_marker("go");
    wait_until("the first Task is deleted", || (!list_task_names(&env).contains(&first_task)).then_some(()));
    env.run_execbro(&["patch", "tasksource", "bugs", "-p", r#"{"spec": {"suspend": true}}"#]).expect_success();
    wait_for_sync_reason(&env, "Suspended");
    wait_until("one Task is left", || {
        (get_source_status(&env).active_tasks == 0 && list_task_names(&env).len() == 1).then_some(())
    });
}

#[test]
fn example_sources_are_valid() {
    let directory = project_path("examples/task-sources");
    let output =
        TestEnvironment::new().run_execbro(&["apply", "--dry-run", "-f", directory.to_str().unwrap()]).expect_success();
    assert_eq!(output.matches("tasksource.execbro.dev/").count(), 4, "{output}");
}
