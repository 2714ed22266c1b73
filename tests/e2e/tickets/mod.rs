//! From a ticket to a merge, against the stand-ins in tests/services. The real `gh` talks to the one for GitHub.

mod fleet;
mod journey;
mod polling;
mod proof;
mod schedules;
mod service;
mod trackers;

use execbro_resources::{
    Condition, ConditionType, PullRequestSpec, PullRequestStatus, TaskSourceSpec, TaskSourceStatus,
};
use serde_json::{Value, json};

use self::service::{Service, ServiceKind};
use crate::support::*;

/// It logs each prompt. It asks about the currency until a prompt has the answer, and resolves a conflict.
const AGENT_SCRIPT: &str = r#"prompt=$(cat); echo "$prompt" >"$LAB/marks/prompt-$EXECBRO_TASK"; env >"$LAB/marks/variables"
    case $prompt in
    *Euros*) ;;
    *currency*) execbro finish --outcome blocked --summary "Which currency for $PWD/cart.ts?
/close"; exit;;
    esac
    if grep -qs '^<<<<<<<' work.txt; then echo merged >work.txt; else echo $$ >>work.txt; fi
    execbro finish --outcome done --summary 'Adds the total.'"#;

struct Fixture {
    env: TestEnvironment,
    service: Service,
    forge: Forge,
    repo: Repo,
}

impl Fixture {
    /// Creates the Repo `shop` with `files`, without starting a controller.
    fn new(kind: ServiceKind, files: &[(&str, &str)], repo_spec: Value) -> Self {
        let mut env = TestEnvironment::new();
        let service = Service::start(kind, &env.root.join("team/shop.git"));
        service.connect(&mut env);
        let defaults = json!({"agent": TestEnvironment::create_script_agent(AGENT_SCRIPT), "pullRequest": {"interval": kind.get_interval()}});
        let repo = env.create_repo_with(files, merge_json(defaults, &repo_spec));
        let forge = Forge::new(kind.get_git_host(), &env, &repo, None);
        Self { env, service, forge, repo }
    }
}

/// Applies the TaskSource `bugs` for the issues that have the label `execbro`.
fn apply_source(env: &TestEnvironment, kind: ServiceKind, extra: Value) {
    let defaults = json!({"interval": kind.get_interval(), "template": {"repo": "shop"}});
    env.apply_resource("TaskSource", "bugs", merge_json(merge_json(defaults, &kind.build_selector()), &extra));
}

fn get_source_status(env: &TestEnvironment) -> TaskSourceStatus {
    let status = env.client.store.find::<TaskSourceSpec>("bugs").unwrap().unwrap().status;
    record_observation("tasksource/bugs", json!(status));
    status
}

fn get_pull_request_status(env: &TestEnvironment, task: &str) -> PullRequestStatus {
    let status = env.client.store.find::<PullRequestSpec>(task).unwrap().map_or_default(|object| object.status);
    record_observation(format!("pullrequest/{task}"), json!(status));
    status
}

fn list_task_names(env: &TestEnvironment) -> Vec<String> {
    let tasks = env.client.store.list_typed::<execbro_resources::TaskSpec>().unwrap();
    let describe = |task: &execbro_resources::Task| format!("{} {}", task.status.reason, task.status.message);
    tasks.iter().for_each(|task| record_observation(task.key(), describe(task)));
    tasks.into_iter().map(|task| task.metadata.name).collect()
}

/// Returns the name of the Task for the issue `number`.
fn find_task_name(env: &TestEnvironment, number: u64) -> Option<String> {
    list_task_names(env).into_iter().find(|name| name.contains(&format!("-{number}-")))
}

#[track_caller]
fn wait_for_sync_reason(env: &TestEnvironment, reason: &str) -> Condition {
    wait_until(&format!("the source is {reason}"), || {
        get_source_status(env).conditions.get(ConditionType::Synced).filter(|it| it.reason == reason).cloned()
    })
}
