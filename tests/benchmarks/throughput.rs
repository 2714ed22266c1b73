//! Many small Tasks: their total run time against a shell script, and their sync time from git.

use execbro_resources::{Spec, TaskSpec};
use serde_json::json;

use crate::measure::{compute_medians, measure_milliseconds, print_timing};
use crate::start::{apply_yaml, wait_for_housekeeping};
use crate::support::{TestEnvironment, format_task_yaml, wait_until, write_file};

const TASK_COUNT: usize = 20;
const SYNCED_TASK_COUNT: usize = 1000;
/// Adding and removing worktrees is serialized, since git fails on a worktree that another git process is adding.
const MINIMAL_SCRIPT: &str = r#"set -e
flock "$LAB/lock" git worktree add -q -b "task/$1" "$LAB/$1"
(cd "$LAB/$1"; touch a; git add -A; git commit -qm "Do $1")
flock "$LAB/lock" git worktree remove "$LAB/$1""#;
/// The commands that execbro runs for such a Task, in its order. It makes the branch and removes the worktree itself.
const EQUIVALENT_SCRIPT: &str = r#"set -e
export GIT_OPTIONAL_LOCKS=0 GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=core.fsync GIT_CONFIG_VALUE_0=objects,reference
export GIT_CONFIG_KEY_1=maintenance.auto GIT_CONFIG_VALUE_1=false
look() { git ls-files -v --stage --others --exclude-standard; git add --update; }
project() { git ls-files; git ls-files --others --directory; }
flock "$LAB/lock" git -c core.fsync=none worktree add -q --no-checkout -b "task/$1" "$LAB/$1"
git ls-files --others --ignored --exclude-standard --directory
(
  cd "$LAB/$1"; git read-tree --reset -u HEAD; project
  touch a
  look; git update-index --add a; git diff --cached --quiet || true; git config --get-regexp '^user\.'
  git commit -qm "Do $1"; git checkout -qf -B "task/$1"
  look; git write-tree; git ls-files --others --ignored --exclude-standard --directory; project
  look; git write-tree
)
flock "$LAB/lock" git worktree remove "$LAB/$1"
git diff --stat main "task/$1""#;

pub fn bench_throughput() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxDeviceFreeTasks": 4}));
    let repo = env.create_repo();
    env.write_script("fewest", MINIMAL_SCRIPT);
    env.write_script("same", EQUIVALENT_SCRIPT);
    env.start_controller();
    let round = |round: usize| {
        wait_for_housekeeping(&env);
        let [minimal_time, equivalent_time] = ["fewest", "same"].map(|program| {
            let script = format!("seq -f '{program}-{round}-%g' {TASK_COUNT} | xargs -n 1 -P 4 {program}");
            measure_milliseconds(|| drop(env.run_shell(&repo.path, &script)))
        });
        let names = Vec::from_iter((0..TASK_COUNT).map(|number| format!("t-{round}-{number}")));
        let text =
            String::from_iter(names.iter().map(|name| format_task_yaml(name, "", "agent: {command: [touch, a]}")));
        let execbro_time = measure_milliseconds(|| {
            apply_yaml(&env, &text);
            names.iter().for_each(|name| drop(env.wait_for_success(name)));
        });
        [minimal_time, equivalent_time, execbro_time]
    };
    let [minimal_time, equivalent_time, execbro_time] = compute_medians((0..5).map(round));
    print_timing("20 trivial tasks over 4 slots, until each is complete", execbro_time, None);
    print_timing("a shell script with the same git and agent commands", equivalent_time, Some(execbro_time));
    print_timing("a shell script with as few as will do", minimal_time, Some(execbro_time));

    for number in 0..SYNCED_TASK_COUNT {
        write_file(&repo.path.join(format!(".execbro/tasks/s{number}.md")), "---\nsuspend: true\n---\nDo it\n");
    }
    env.run_git(&repo, "add -A && git commit -qm Queue");
    let sync = measure_milliseconds(|| {
        env.apply_resource("Repo", "shop", json!({"path": repo.path, "tasksFrom": {}}));
        env.run_execbro(&["wait", "repo/shop", "--for=condition=Synced", "--timeout=10m"]).expect_success();
    });
    wait_until("all are there", || {
        (env.client.store.list_summaries(TaskSpec::KIND).ok()?.len() > SYNCED_TASK_COUNT).then_some(())
    });
    print_timing("1,000 files in a folder in git become Tasks", sync, None);
}
