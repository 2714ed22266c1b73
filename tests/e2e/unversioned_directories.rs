//! A Repo that is a directory without git.

use execbro_drivers::tree;
use serde_json::json;

use crate::support::*;

#[test]
fn in_place_tasks_run_serially_with_separate_diffs() {
    let mut env = TestEnvironment::new();
    let projects = env.root.join("home/projects");
    std::fs::create_dir(&projects).unwrap();
    assert_contains(&env.run_execbro(&["new", "shop"]).expect_failure(), "repoRoots");
    env.update_config(json!({"repoRoots": ["~/projects"]}));
    assert_eq!(env.run_execbro(&["new", "shop"]).expect_success(), "repo.execbro.dev/shop created");
    let directory = projects.join("shop");
    write_file(&directory.join(".env"), "KEY=planted-secret\n");
    env.run_execbro(&["patch", "repo/shop", "-p", "spec: {checks: [test -f a.txt], featured: true}"]).expect_success();
    env.start_controller();
    env.apply_task("a", "echo a >a.txt; cat .env; reach a; await go", json!({}));
    env.apply_task("b", "echo b >b.txt", json!({}));
    env.wait_for_marker("a");
    env.run_execbro(&["suspend", "a"]).expect_success();
    env.wait_for_reason("a", "Suspended");
    env.simulate_reboot();
    wait_until("b says why", || env.get_status("b").message.contains("task/a has").then_some(()));
    env.create_marker("go");
    env.run_execbro(&["resume", "a"]).expect_success();
    assert_contains(&env.wait_for_success("a").message, &format!("The work is in {}", directory.display()));
    env.wait_for_success("b");
    let changes =
        |task| ["a.txt |", "b.txt |", ".env |", "planted-secret"].map(|part| env.read_report(task).contains(part));
    assert_eq!([changes("a"), changes("b")], [[true, false, false, false], [false, true, false, false]]);

    env.apply_task("pushes", "true", json!({"delivery": "push"}));
    env.wait_for_reason("pushes", "NotAllowed");
    env.run_execbro(&["delete", "tasks", "--all"]).expect_success();
    assert_eq!(tree::list_children(&directory), [".env", "a.txt", "b.txt"].map(|name| directory.join(name)));
    env.assert_no_leaked_resources();
    env.create_checkout("real", &[]);
    assert_contains(
        &env.run_execbro(&["run", "x", "--repo", "home/code", "--", "true"]).expect_failure(),
        "did you mean",
    );
    assert_contains(&env.run_execbro(&["run", "x", "--repo", "home", "--", "true"]).expect_failure(), "holds too much");
}

#[test]
fn the_earlier_content_of_included_and_ignored_files_that_a_task_changes_is_kept() {
    let env = TestEnvironment::with_running_controller();
    let directory = env.root.join("home/plain");
    for (name, content) in [(".gitignore", "data\n"), (".env", "A=1\n"), ("data/deleted", "rows\n"), ("data/same", "")]
    {
        write_file(&directory.join(name), content);
    }
    env.apply_resource("Repo", "shop", json!({"path": directory}));
    std::fs::File::create(directory.join("data/large")).unwrap().set_len(201_000_000).unwrap();
    env.apply_task("a", "echo A=2 >.env; rm data/deleted data/large; touch work", json!({}));
    let warnings = env.wait_for_success("a").warnings.join("\n");
    assert_contains(&warnings, "The Task changed .env, data/deleted, data/large,");
    assert_eq!(env.run_shell(&env.home().retained_files("a"), "find . -size +200000000c -delete -print | wc -l"), "1");
    assert_eq!(env.run_shell(&env.home().retained_files("a"), "find . -type f -exec cat {} + | sort"), "A=1\nrows");
}

mod long {
    use super::*;

    #[test]
    fn app_in_unversioned_directory_is_verified() {
        let mut env = TestEnvironment::new();
        let repo = env.create_example_repo(json!({"verify": "required"}));
        tree::remove(&repo.path.join(".git")).unwrap();
        tree::copy(&tool_path("app/node_modules"), &repo.path.join("node_modules")).unwrap();
        env.start_controller();
        env.apply_task("a", &set_accent_color_script("#c2185b"), json!({}));
        assert_eq!(get_verified_color(&env.wait_for_success("a")), "#c2185b");
    }
}
