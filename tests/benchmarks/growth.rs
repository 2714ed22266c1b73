//! How time and memory grow with unusually large inputs. Each is measured at its full size and at a tenth of it.

use std::process::Stdio;
use std::time::Duration;

use execbro_resources::{Spec, TaskSpec};
use serde_json::json;

use crate::measure::{measure_milliseconds, read_cpu_milliseconds, read_memory_megabytes};
use crate::start::apply_yaml;
use crate::support::{TestEnvironment, format_task_yaml, wait_until, write_file};

const MEGABYTE: usize = 1_000_000;

/// What is measured, the unit of the result, the full size, and the function that measures one size.
type Case = (&'static str, &'static str, usize, fn(&TestEnvironment, usize) -> f64);

pub fn bench_growth() {
    let cases: [Case; 8] = [
        ("a Task adds a text file of N MB: peak memory", "MB", 200, measure_large_file),
        ("cancel while a file of N Tasks is read", "ms", 3000, measure_cancel_during_read),
        ("N Tasks behind a failed dependency: CPU in 5 s", "ms", 1000, measure_blocked_tasks),
        ("N replies of 99 kB: the controller's CPU", "ms", 50, measure_large_replies),
        ("changing N labels of a Task", "ms", 10_000, measure_label_changes),
        ("a check prints a line of N MB, then logs --tail 1: peak memory", "MB", 300, measure_long_line),
        ("reply - with N MB, until it is refused", "ms", 2000, measure_oversized_reply),
        ("apply of a flat YAML list of N MB", "ms", 14, measure_flat_list),
    ];
    for (label, unit, full_size, measure) in cases {
        let results = [full_size.div_ceil(10), full_size].map(|size| {
            let env = TestEnvironment::with_running_controller();
            env.create_repo();
            std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_execbro"), env.root.join("bin/execbro")).unwrap();
            format!("N = {size}: {:.0} {unit}", measure(&env, size))
        });
        println!("{label:<66}{}", results.join(";  "));
    }
}

/// Runs `script`, and returns the most memory in MB that any process of `env` has used.
fn measure_peak_memory(env: &TestEnvironment, script: &str) -> f64 {
    let mut shell = env.create_command("sh").args(["-ec", script]).stdout(Stdio::null()).spawn().unwrap();
    let mut peak_megabytes = 0.0;
    while shell.try_wait().unwrap().is_none() {
        let processes = env.list_processes().into_iter();
        peak_megabytes =
            processes.filter_map(|it| read_memory_megabytes(it.pid, "VmHWM")).fold(peak_megabytes, f64::max);
    }
    assert!(shell.wait().unwrap().success(), "{script}");
    peak_megabytes
}

fn measure_controller_cpu(env: &TestEnvironment, action: impl FnOnce()) -> f64 {
    let pid = env.wait_for_process("execbro controller").pid;
    let initial_milliseconds = read_cpu_milliseconds(pid);
    action();
    read_cpu_milliseconds(pid) - initial_milliseconds
}

fn write_task_file(env: &TestEnvironment, task_count: usize, spec: &str) {
    let text = String::from_iter((0..task_count).map(|number| format_task_yaml(&format!("t{number}"), "a: b", spec)));
    write_file(&env.home().resources().join("many.yaml"), &text);
}

fn wait_for_task_status(env: &TestEnvironment, task_count: usize) {
    let last_task = format!("t{}", task_count - 1);
    wait_until("the last Task has a status", || (!env.get_status(&last_task).message.is_empty()).then_some(()));
    assert!(env.client.store.list_summaries(TaskSpec::KIND).unwrap().len() >= task_count);
}

const WAIT_SCRIPT: &str = "execbro wait task a --for=condition=Complete --timeout=10m";

fn measure_large_file(env: &TestEnvironment, megabytes: usize) -> f64 {
    env.apply_task("a", &format!("seq 1000000000 | head -c {} >large.txt", megabytes * MEGABYTE), json!({}));
    measure_peak_memory(env, WAIT_SCRIPT)
}

fn measure_cancel_during_read(env: &TestEnvironment, task_count: usize) -> f64 {
    env.apply_task("a", "reach running; exec sleep 100000", json!({}));
    env.wait_for_marker("running");
    write_task_file(env, task_count, "suspend: true");
    wait_until("the first Task is read", || env.home().status().join("tasks/t0.json").exists().then_some(()));
    measure_milliseconds(|| drop(env.run_execbro(&["cancel", "a"]).expect_success()))
}

fn measure_blocked_tasks(env: &TestEnvironment, task_count: usize) -> f64 {
    env.apply_task("a", "exit 1", json!({}));
    env.run_shell(&env.root, WAIT_SCRIPT);
    write_task_file(env, task_count, "dependsOn: [a]");
    wait_for_task_status(env, task_count);
    let measure_interval = || measure_controller_cpu(env, || std::thread::sleep(Duration::from_secs(5)));
    // The first interval may include the last of the first reconciles.
    measure_interval();
    measure_interval()
}

fn measure_large_replies(env: &TestEnvironment, reply_count: usize) -> f64 {
    env.apply_task("a", "date +%N >>work.txt", json!({}));
    env.wait_for_success("a");
    measure_controller_cpu(env, || {
        for number in 0..reply_count {
            let text = String::from_iter((0..3300).map(|line| format!("Reply {number:4} has a line {line:7}\n")));
            env.run_execbro(&["reply", "a", &text]).expect_success();
            env.wait_for_success("a");
        }
    })
}

fn measure_label_changes(env: &TestEnvironment, label_count: usize) -> f64 {
    let apply_labels = |value: &str| {
        let labels = String::from_iter((0..label_count).map(|number| format!("l{number}: {value}, ")));
        apply_yaml(env, &format_task_yaml("a", &labels, "suspend: true"));
    };
    apply_labels("old");
    measure_milliseconds(|| apply_labels("new"))
}

fn measure_long_line(env: &TestEnvironment, megabytes: usize) -> f64 {
    let script = format!("head -c {} /dev/zero | tr '\\0' x", megabytes * MEGABYTE);
    let repo_path = env.root.join("home/code/shop");
    env.apply_resource("Repo", "shop", json!({"path": repo_path, "checks": [script]}));
    env.apply_task("a", &format!("touch a; {script}"), json!({}));
    measure_peak_memory(env, &format!("{WAIT_SCRIPT}; execbro logs a --tail 1"))
}

fn measure_oversized_reply(env: &TestEnvironment, megabytes: usize) -> f64 {
    env.apply_task("a", "touch a", json!({}));
    env.wait_for_success("a");
    let script = format!("! yes | head -c {} | execbro reply a - 2>&1", megabytes * MEGABYTE);
    measure_milliseconds(|| drop(env.run_shell(&env.root, &script)))
}

fn measure_flat_list(env: &TestEnvironment, megabytes: usize) -> f64 {
    let items = "  - a\n".repeat(megabytes * MEGABYTE / 6);
    let header = "apiVersion: execbro.dev/v1alpha1\nkind: Repo\nmetadata: {name: a}\nspec:\n  path: /a\n  checks:";
    write_file(&env.root.join("list.yaml"), &format!("{header}\n{items}"));
    measure_milliseconds(|| drop(env.run_execbro(&["apply", "-f", env.root.join("list.yaml").to_str().unwrap()])))
}
