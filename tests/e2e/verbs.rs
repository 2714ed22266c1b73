//! Snapshots of each kubectl verb's output and exit codes. `INSTA_UPDATE=always` rewrites them.

use execbro_resources::Phase;
use insta::assert_snapshot;
use serde_json::json;

use crate::support::*;

const HANDWRITTEN_YAML: &str = "\
# The night's work
apiVersion: execbro.dev/v1alpha1
kind: Task
metadata:
  name: a   # short on purpose
spec:
  repo: later
  # Agreed on Monday.
  prompt: |
    First line
    Second line
  timeout: 1h # it is small
  dependsOn:
    # The schema first.
    - x   # from Friday
    - w
---
# Somebody else's
apiVersion: execbro.dev/v1alpha1
kind: Task
metadata: {name: b}
spec: {repo: later,   prompt: 'Leave me'}
";

/// Creates one succeeded, one failed and one waiting Task.
fn create_env_with_mixed_phases() -> TestEnvironment {
    let env = TestEnvironment::with_running_controller();
    env.create_checkout("shop", &[]);
    env.apply_resource("Repo", "shop", json!({"path": "~/code/shop", "checks": ["echo checked"]}));
    env.run_command_line("execbro wait repo/shop --for=condition=Ready --timeout=10m").expect_success();
    let agent = |script: &str| format!("agent: {{command: [sh, -c, '{script}']}}");
    for (name, labels, spec, phase) in [
        ("done", "team: orders", agent("seq 3; touch a"), Phase::Succeeded),
        ("broken", "team: design, size: s", agent("echo No luck; exit 3"), Phase::Failed),
    ] {
        Output::from_command(
            env.create_execbro_command().args(["apply", "-f", "-"]),
            &format_task_yaml(name, labels, &spec),
        )
        .expect_success();
        env.wait_for_completion(name, phase);
    }
    env.apply_resource("Task", "waits", json!({"repo": "shops", "prompt": "Wait"}));
    env.wait_for_reason("waits", "RepoNotFound");
    env
}

#[test]
fn read_verbs_match_snapshots() {
    let mut env = create_env_with_mixed_phases();
    assert_snapshot!(
        "get",
        env.record_session(
            r#"
        execbro get tasks
        execbro get tk done broken -o wide
        execbro get all
        execbro get tasks -L team --show-labels --sort-by .metadata.creationTimestamp
        execbro get tasks --field-selector status.phase!=Succeeded,spec.suspend=false --no-headers
        execbro get tasks --field-selector status.phaze=Failed
        execbro get task/waits -o yaml
        execbro get repos -o json
        execbro get tasks -l 'team in (orders,design)' -o custom-columns=NAME:.metadata.name,SIZE:.metadata.labels.size
        execbro get task done -o jsonpath='{.status.conditions[?(@.type=="ChecksPassed")].message}'
        execbro get task done brokn -o name
        execbro get taks
        execbro get operations
        execbro get all -o yaml | execbro apply -f -
        execbro get tasks | true
    "#
        )
    );
    assert_snapshot!(
        "describe",
        env.record_session(
            "execbro describe task waits\nexecbro describe task/broken | sed '/^Events/,$d'\nexecbro describe repos"
        )
    );
    assert_snapshot!(
        "events",
        env.record_session(
            "
        execbro events --for task/waits
        execbro events --types warning
        execbro events --for task/waits -o json
        execbro get events | head -n 2
        execbro events --for task/zzz
    "
        )
    );
    assert_snapshot!(
        "wait",
        env.record_session(
            "
        execbro wait tasks -l team --for=condition=Complete
        execbro wait task/done --for=jsonpath=.status.phase=Succeeded
        execbro wait task/done task/broken --for=condition=ChecksPassed --timeout=1h
        execbro wait task/waits --for=condition=Accepted=false
        execbro wait task/waits --for=delete --timeout=50ms
        execbro wait task/later --for=create --timeout=0
        execbro wait task/done --for=done
    "
        )
    );
    assert_snapshot!(
        "logs",
        env.record_session(
            "
        execbro logs done
        execbro logs task/done --tail 1 -f
        execbro logs broken --raw
        execbro logs done --source checks
        execbro logs done --source build
        execbro logs operation/zzz
    "
        )
    );
    assert_snapshot!("completion", env.record_session(r#"
        execbro completion bash | grep -c 'complete .*execbro'
        source <(execbro completion bash); COMP_WORDS=(execbro describe task ''); COMP_CWORD=3; $(complete -p execbro | sed 's/.*-F //; s/ .*//') execbro '' 2>/dev/null; echo "${COMPREPLY[@]}" | sed 's/ -.*//'
        EXECBRO_COMPLETE=fish execbro -- execbro get re
        EXECBRO_COMPLETE=fish execbro -- execbro wait task/b
        EXECBRO_COMPLETE=fish execbro -- execbro cancel w
    "#));
    env.kill_controller();
    assert_snapshot!(
        "controller-down",
        env.record_session("execbro get tasks\nexecbro describe task waits | grep Why")
    );
}

#[test]
fn explain_matches_snapshot() {
    assert_snapshot!(
        "explain",
        TestEnvironment::new().record_session(
            "
        execbro explain task.spec.agent
        execbro explain slot.spec.platform
        execbro explain repos.spec.tasksFrom --recursive
        execbro explain task.spec.promt
    "
        )
    );
}

#[test]
fn write_verbs_match_snapshots() {
    let env = TestEnvironment::with_running_controller();
    write_file(
        &env.root.join("work/one.yaml"),
        &[format_task_yaml("one", "set: x", ""), format_task_yaml("other", "", "")].concat(),
    );
    write_file(&env.root.join("work/Two Words.md"), "---\nrepo: shop\nlabels: {set: x}\n---\nDo two\n");
    write_file(&env.home().resources().join("by-hand.yaml"), &format_task_yaml("by-hand", "set: x", ""));
    assert_snapshot!(
        "apply",
        env.record_session(
            "
        execbro apply -f work --dry-run
        execbro apply -f work
        cat $EXECBRO_HOME/resources/tasks/one.yaml
        grep -c description $EXECBRO_HOME/schemas/task.json >/dev/null
        sed 's/Do one/Redo one/' work/one.yaml | execbro apply -f -
        execbro apply -f work/one.yaml --prune -l set=x --dry-run=server
        execbro apply -f work/one.yaml --prune -l set=x
        execbro wait task/two-words --for=delete --timeout=10m >/dev/null
        execbro apply -f work --prune
        echo 'kind: Tusk' | execbro apply -f -
        execbro get tasks -o name
    "
        )
    );
    assert_snapshot!(
        "diff",
        env.record_session(
            "
        execbro diff -f work/one.yaml
        sed 's/Do one/Redo one/' work/one.yaml | execbro diff -f -
        execbro diff -f work/Two*
        execbro diff -f missing.yaml
    "
        )
    );
    write_file(&env.home().resources().join("night.yaml"), HANDWRITTEN_YAML);
    assert_snapshot!(
        "patch",
        env.record_session(
            r#"
        execbro patch task a -p '{"spec":{"timeout":"3h"}}'
        execbro patch task a -p 'spec: {timeout: 3h}'
        execbro patch task a --type json -p '[{"op":"add","path":"/metadata/labels","value":{"team":"orders"}}]'
        execbro patch task a -p '{"spec":{"timeout":null}}' --dry-run
        execbro patch task a -p '{"spec":{"timout":"1h"}}'
        execbro patch task a -p '{"metadata":{"name":"z"}}'
        execbro patch task a -p '{"spec'
        execbro get task a -o yaml >copy.yaml
        execbro patch task a --type json -p '[{"op":"add","path":"/spec/dependsOn/-","value":"z"},{"op":"add","path":"/spec/dependsOn/-","value":"v"}]'
        execbro patch task a -p 'spec: {dependsOn: [x, z, v]}'
        execbro apply -f copy.yaml
        execbro patch task a -p 'spec: {suspend: yes}'
        execbro suspend a
        cat $EXECBRO_HOME/resources/night.yaml
    "#
        )
    );
    assert_snapshot!(
        "edit",
        env.record_session(
            r#"
        EDITOR='sed -i.bak s/Second/Last/' execbro edit task a
        EDITOR=true execbro edit task/a
        EDITOR='sed -i.bak s/timeout:/timout:/' execbro edit task a
        grep -h timout tmp/execbro-edit-*.yaml
        EDITOR='execbro resume a; sed -i.bak s/3h/4h/' execbro edit task a -o json
        cat $EXECBRO_HOME/resources/night.yaml
    "#
        )
    );
    assert_snapshot!(
        "delete",
        env.record_session(
            "
        execbro delete task a --dry-run
        execbro delete task a zzz
        cat $EXECBRO_HOME/resources/night.yaml
        execbro delete -f work --ignore-not-found
        execbro delete tasks
        execbro delete tasks --all
        execbro delete tasks --all
    "
        )
    );
}

#[test]
fn watches_show_each_change() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.apply_task("a", "await go; touch a", json!({}));
    env.wait_for_reason("a", "AgentRunning");
    let mut table = env.stream_output(&["get", "tasks", "-w"]);
    let mut events = env.stream_output(&["events", "-w", "--for", "task/a"]);
    assert_contains(&table.read_until("AgentRunning"), "NAME   PHASE");
    events.read_until("The agent is working.");
    env.create_marker("go");
    assert!(!table.read_until("Succeeded").contains("NAME"));
    assert!(!events.read_until("Unverified").contains("The agent is working."));
    env.run_execbro(&["delete", "task/a"]).expect_success();
    table.read_until("Terminating");
}

#[test]
fn concurrent_patches_are_all_applied() {
    let env = TestEnvironment::with_running_controller();
    let file = env.home().resources().join("night.yaml");
    write_file(&file, HANDWRITTEN_YAML);
    std::thread::scope(|scope| {
        for number in 0..12 {
            let env = &env;
            scope.spawn(move || {
                let patch = json!({"metadata": {"labels": {format!("l{number}"): "x"}}});
                env.run_execbro(&["patch", "task", ["a", "b"][number % 2], "-p", &patch.to_string()]).expect_success();
                env.apply_resource("Task", &format!("new-{number}"), json!({"repo": "later", "prompt": "New"}));
            });
        }
    });
    for name in ["a", "b"] {
        assert_eq!(env.client.get_task(name).unwrap().metadata.labels.len(), 6);
    }
    assert_eq!(env.run_execbro(&["get", "tasks", "-o", "name"]).expect_success().lines().count(), 14);
    for comment in HANDWRITTEN_YAML.lines().filter_map(|line| line.split_once('#')) {
        assert_contains(&read_file(&file), comment.1);
    }
}
