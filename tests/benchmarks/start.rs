//! The time from applying a Task to the start of its agent's process, against the manual baseline.

use execbro_drivers::packages::PackageCache;
use execbro_drivers::tree;
use execbro_resources::Config;
use serde_json::{Value, json};

use crate::measure::{compute_median, measure_milliseconds, print_timing};
use crate::support::{Output, Repo, TestEnvironment, merge_json, wait_until, write_file};

pub fn create_env_with_checkout(checkout: fn(&TestEnvironment) -> Repo) -> (TestEnvironment, Repo) {
    let mut env = TestEnvironment::new();
    env.use_npm_cache();
    let registry = env.run_shell(&env.root, "echo $npm_config_registry");
    env.set_variable("pnpm_config_registry", registry);
    let repo = checkout(&env);
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.start_controller();
    (env, repo)
}

/// Creates a worktree with its dependencies, in the directory `name` under `env.root`.
pub fn create_baseline_worktree(env: &TestEnvironment, repo: &Repo, name: &str) {
    env.run_git(repo, &format!("worktree add -q {}", env.root.join(name).display()));
    let is_pnpm = repo.path.join("pnpm-lock.yaml").exists();
    let install =
        if is_pnpm { "pnpm install --frozen-lockfile --prefer-offline" } else { "npm ci --no-audit --no-fund" };
    env.run_shell(&env.root.join(name), install);
}

fn has_prewarmed_copies(env: &TestEnvironment, copy_count: usize) -> bool {
    PackageCache::new(env.home()).list_entries().iter().all(|entry| entry.list_prewarmed_copies().len() >= copy_count)
}

pub fn wait_for_prewarmed_copies(env: &TestEnvironment, copy_count: usize) {
    wait_until("the prewarmed copies exist", || has_prewarmed_copies(env, copy_count).then_some(()));
}

/// Waits until the prewarmed copies are restored and the previous round's files are deleted.
pub fn wait_for_housekeeping(env: &TestEnvironment) {
    wait_until("housekeeping is done", || {
        let is_prewarmed =
            has_prewarmed_copies(env, execbro_jobs::get_current_config(env.home()).max_device_free_tasks);
        let is_prewarmed =
            is_prewarmed && tree::list_children(&env.home().checkouts()).iter().all(|it| it.join("spare").exists());
        let is_idle = env.list_processes().iter().filter(|it| !it.command.contains("execbro dashboard")).count() == 1;
        (is_prewarmed && tree::list_children(&env.home().trash()).is_empty() && is_idle).then_some(())
    });
    env.run_shell(&env.root, "sync");
}

pub fn apply_yaml(env: &TestEnvironment, text: &str) {
    Output::from_command(env.create_execbro_command().args(["apply", "-f", "-"]), text).expect_success();
}

/// Submits the Tasks with `submit`, and returns the time until all of their agents have started. The agents then block.
fn start_tasks(env: &TestEnvironment, names: &[String], extra: &Value, submit: fn(&TestEnvironment, &str)) -> f64 {
    env.run_shell(&env.root, &format!("cd marks; mkfifo {0} {1}.go", names.join(" "), names.join(".go ")));
    // Opening a named pipe blocks until its other end is opened, so no polling is needed.
    let agent = json!({"command": ["sh", "-c", ": >$LAB/marks/$EXECBRO_TASK; cat $LAB/marks/$EXECBRO_TASK.go"]});
    let spec = merge_json(json!({"repo": "shop", "prompt": "Start", "agent": agent}), extra);
    let document =
        |name| json!({"apiVersion": "execbro.dev/v1alpha1", "kind": "Task", "metadata": {"name": name}, "spec": spec});
    let text: String = names.iter().map(|name| format!("---\n{}\n", document(name))).collect();
    measure_milliseconds(|| {
        submit(env, &text);
        names.iter().for_each(|name| drop(std::fs::read(env.marker_path(name)).unwrap()));
    })
}

fn finish_tasks(env: &TestEnvironment, names: &[String]) {
    names.iter().for_each(|name| std::fs::write(env.marker_path(&format!("{name}.go")), "").unwrap());
    names.iter().for_each(|name| drop(env.wait_for_success(name)));
}

fn generate_names(tag: &str, count: usize) -> Vec<String> {
    Vec::from_iter((0..count).map(|number| format!("{tag}-{number}")))
}

pub fn time_start(
    env: &TestEnvironment,
    (tag, concurrency): (&str, usize),
    extra: &Value,
    submit: fn(&TestEnvironment, &str),
) -> f64 {
    let names = generate_names(tag, concurrency);
    let time = start_tasks(env, &names, extra, submit);
    finish_tasks(env, &names);
    time
}

fn time_start_from_idle(
    env: &TestEnvironment,
    (tag, concurrency): (&str, usize),
    rounds: usize,
    submit: fn(&TestEnvironment, &str),
) -> f64 {
    compute_median((0..rounds).map(|round| {
        wait_for_housekeeping(env);
        time_start(env, (&format!("{tag}-{round}"), concurrency), &json!({}), submit)
    }))
}

/// Returns the baseline.
fn compare_with_baseline(env: &TestEnvironment, repo: &Repo) -> f64 {
    let time_baseline = |round| {
        let name = format!("usual-{round}");
        env.run_shell(&env.root, "sync");
        let time = measure_milliseconds(|| create_baseline_worktree(env, repo, &name));
        tree::remove(&env.root.join(name)).unwrap();
        time
    };
    let baseline = compute_median((0..3).map(time_baseline));
    print_timing("git worktree add and install, the manager's cache warm", baseline, None);
    print_timing(
        "apply, first ever (installs, fills the cache)",
        time_start_from_idle(env, ("cold", 1), 1, apply_yaml),
        Some(baseline),
    );
    print_timing("apply, warm", time_start_from_idle(env, ("warm", 1), 5, apply_yaml), Some(baseline));
    baseline
}

pub fn bench_example_app() {
    let (mut env, repo) = create_env_with_checkout(TestEnvironment::create_example_checkout);
    let baseline = compare_with_baseline(&env, &repo);
    let save = |env: &TestEnvironment, text: &str| {
        write_file(&env.home().resources().join(format!("{}.yaml", fastrand::u64(..))), text)
    };
    print_timing(
        "a file saved into resources/, warm",
        time_start_from_idle(&env, ("saved", 1), 5, save),
        Some(baseline),
    );
    wait_for_housekeeping(&env);
    let sequential_times = (0..40).map(|round| time_start(&env, (&format!("row-{round}"), 1), &json!({}), apply_yaml));
    print_timing("forty in a row with no rest, against forty installs", sequential_times.sum(), Some(baseline * 40.0));

    env.update_config(json!({"maxDeviceFreeTasks": 8}));
    wait_for_housekeeping(&env);
    create_baseline_worktree(&env, &repo, "installed");
    let script = "for n in $(seq 8); do
        git worktree add -q --detach $LAB/copies/$n; cp -a $LAB/installed/node_modules $LAB/copies/$n & done; wait";
    let copy_time = measure_milliseconds(|| drop(env.run_shell(&repo.path, script)));
    print_timing("eight worktrees with cp -a of node_modules, in parallel", copy_time, None);
    print_timing("eight at once", time_start_from_idle(&env, ("burst", 8), 3, apply_yaml), Some(copy_time));
}

pub fn bench_pnpm_app() {
    let (env, repo) = create_env_with_checkout(TestEnvironment::create_pnpm_checkout);
    compare_with_baseline(&env, &repo);
}

pub fn bench_router_app() {
    let (env, repo) = create_env_with_checkout(TestEnvironment::create_router_checkout);
    compare_with_baseline(&env, &repo);
}

pub fn bench_monorepo() {
    let (env, repo) = create_env_with_checkout(TestEnvironment::create_monorepo_checkout);
    compare_with_baseline(&env, &repo);
    for verb in ["inspect", "plan start --port 1"] {
        let time = |_| {
            measure_milliseconds(|| {
                drop(Output::from_command(
                    env.create_execbro_command().args(verb.split(' ')).current_dir(&repo.path),
                    "",
                ))
            })
        };
        print_timing(verb, compute_median((0..5).map(time)), None);
    }
}

/// On the file system of `$TMPDIR`, which nothing else should be writing to.
pub fn bench_disk_usage() {
    const ADDED_COPY_COUNT: usize = 4;
    let (mut env, repo) = create_env_with_checkout(TestEnvironment::create_example_checkout);
    let get_free_megabytes = |env: &TestEnvironment| {
        wait_for_housekeeping(env);
        // Unlike `f_bavail`, `f_bfree` accounts for btrfs metadata.
        let disk = rustix::fs::statvfs(&env.root).unwrap();
        (disk.f_bfree * disk.f_frsize) as f64 / 1e6
    };
    time_start_from_idle(&env, ("cold", 1), 1, apply_yaml);
    let before = get_free_megabytes(&env);
    env.update_config(json!({"maxDeviceFreeTasks": Config::default().max_device_free_tasks + ADDED_COPY_COUNT}));
    let with_copies = get_free_megabytes(&env);
    create_baseline_worktree(&env, &repo, "usual");
    let copy_megabytes = (before - with_copies) / ADDED_COPY_COUNT as f64;
    let baseline_megabytes = with_copies - get_free_megabytes(&env);
    println!(
        "a fresh node_modules takes {baseline_megabytes:.0} MB, and each copy {copy_megabytes:.0} MB: {:.0}%",
        copy_megabytes / baseline_megabytes * 100.0
    );
}
