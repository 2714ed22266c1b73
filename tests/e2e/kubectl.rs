//! Runs the same command lines with real kubectl against a real API server, and with execbro.

use crate::support::*;

/// `K` is the tool. With `=` the output and the exit code must match, with `~` the errors too, and
/// with `?` only the exit code.
const COMMAND_CASES: &str = r#"
= K get tasks
= K apply -f tasks.yaml --dry-run=client
= K apply -f tasks.yaml --dry-run=server
= K apply -f tasks.yaml
= K apply -f tasks.yaml
= K apply -f - -o name <tasks.yaml
= K get tasks -o name
= K get tk a b -o name
= K get task/b tasks.execbro.dev/a -o name
= K get -f tasks.yaml -o name
= K get tasks -l team=orders -o name
= K get tasks -l 'team notin (orders),!draft' -o name
= K get tasks --field-selector metadata.name!=a -o name
= K get tasks --sort-by .spec.title -o name
= K get tasks -o jsonpath='{.kind} {.items[*].spec.prompt}'
= K get tasks -o jsonpath='{range .items[*]}{.metadata.name}{"\t"}{.metadata.labels.team}{"\n"}{end}'
= K get tasks -o jsonpath='{.items[?(@.spec.title=="m")].metadata.name}'
= K get task a -o jsonpath='{.spec.nothing}'
= K get tasks -o custom-columns=NAME:.metadata.name,TEAM:.metadata.labels.team,TITLE:spec.title
= K get tasks -l team=nobody -o json | tr -d ' \n'
= K get tasks --show-labels --no-headers | awk '{print $1, $NF}'
~ K get task zzz
~ K get task a zzz -o name
~ K get task zzz --ignore-not-found
~ K get task a -l team=orders
~ K describe task zzz
? K get nonsense
? K get tasks --nonsense
? K get tasks -o nonsense
? K get tasks --field-selector spec.nonsense=1
? K get
? K apply
? K apply -f missing.yaml
? K apply -f - </dev/null
? K apply -f tasks.yaml --prune
= K diff -f tasks.yaml
? K diff -f changed.yaml
= K diff -f changed.yaml | grep '^[-+].*prompt:'
? K diff -f missing.yaml
= K apply -f changed.yaml
= K patch task a --type merge -p '{"spec":{"timeout":"3h"}}'
= K patch task a --type merge -p 'spec: {timeout: 3h}'
= K patch task/a --type json -p '[{"op":"replace","path":"/spec/timeout","value":"4h"}]'
? K patch task a --type json -p '[{"op":"test","path":"/spec/timeout","value":"1h"}]'
? K patch task a --type merge -p '{"metadata":{"name":"z"}}'
~ K patch task zzz --type merge -p '{}'
= K get task a -o jsonpath='{.spec.timeout} {.metadata.generation}'
= EDITOR='sed -i.bak s/4h/5h/' K edit task a
~ EDITOR=true K edit task a
? EDITOR=false K edit task a
= K wait task/a --for=jsonpath='{.spec.timeout}'=5h
= K wait tasks --all --for=jsonpath='{.spec.repo}'=shop
= K wait task/a --for=create
~ K wait task/a --for=jsonpath='{.spec.timeout}'=6h --timeout=0
? K wait task/a --for=delete --timeout=100ms
~ K wait task/zzz --for=condition=Complete
= K wait task/zzz --for=delete
= K explain task | head -n 3
? K explain task.nonsense
= K patch task a --type merge -p '{"spec":{"timeout":null}}'
= K apply -f only-a.yaml --prune -l team=orders $ALLOW
? K wait task/c --for=delete --timeout=10m
= K get tasks -o name
= K get tasks -o yaml | K apply -f - >/dev/null; K get tasks -o jsonpath='{.items[*].metadata.generation}'
= K get task a -o json | K apply -f - >/dev/null; K get task a -o jsonpath='{.metadata.generation}'
= K delete task b --dry-run=client
= K delete task b
~ K delete task b
~ K delete task b --ignore-not-found
= K delete tasks -l team=nobody
? K delete tasks
= K delete tasks --all
"#;

#[test]
fn verbs_match_kubectl_output() {
    let env = TestEnvironment::with_running_controller();
    let _cluster = Cluster::with_schemaless_tasks(&env);
    let a = format_task_yaml("a", "team: orders", "title: z");
    let tasks = [
        a.clone(),
        format_task_yaml("b", "team: design", "title: m"),
        format_task_yaml("c", "team: orders", "title: b"),
    ]
    .concat();
    write_file(&env.root.join("changed.yaml"), &tasks.replace("Do b", "Redo b"));
    write_file(&env.root.join("tasks.yaml"), &tasks);
    write_file(&env.root.join("only-a.yaml"), &a);

    let mut differences = Vec::new();
    for (comparison_mode, line) in COMMAND_CASES.lines().filter_map(|line| line.split_once(' ')) {
        let [kubectl_result, execbro_result] =
            [("kubectl", "--prune-allowlist=execbro.dev/v1alpha1/Task"), ("execbro", "")].map(|(tool, allow)| {
                let Output { code, stdout, stderr } =
                    env.run_command_line(&line.replace("K ", &format!("{tool} ")).replace("$ALLOW", allow));
                // execbro may print additional lines.
                let error = stderr.lines().next().unwrap_or_default().to_owned();
                (
                    code,
                    if comparison_mode == "?" { String::new() } else { stdout },
                    if comparison_mode == "~" { error } else { String::new() },
                )
            });
        if kubectl_result != execbro_result {
            differences.push(format!("{line}\n  kubectl: {kubectl_result:?}\n  execbro: {execbro_result:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
