//! The time from an agent's exit to the verdict on a small Expo Router app, against a script that starts Metro and plays
//! the agent's flow.

use execbro_drivers::{metro, web};
use execbro_resources::Reason;
use serde_json::json;

use crate::measure::{compute_medians, measure_milliseconds, print_timing};
use crate::start::{create_env_with_checkout, wait_for_housekeeping};
use crate::support::{Output, Repo, TestEnvironment, project_path, write_file};

const ROUND_COUNT: usize = 3;
const IDLE_SECONDS: u32 = 30;
const EDIT_SCRIPT: &str = "sed -i.old 's/Ask us</Ask us anything</' app/help.tsx; rm app/help.tsx.old";

fn create_checkout(env: &TestEnvironment) -> Repo {
    let repo = env.create_app_checkout("tests/router-app");
    for (file, content) in [
        (
            "app.json",
            r#"{"expo": {"slug": "routed", "scheme": "routed", "plugins": [["expo-router", {"asyncRoutes": false}]]}}"#,
        ),
        (
            "app/index.tsx",
            "import { Link } from 'expo-router';\nexport default () => <Link href='/help'>Help</Link>;\n",
        ),
        ("app/help.tsx", "import { Text } from 'react-native';\nexport default () => <Text>Ask us</Text>;\n"),
    ] {
        write_file(&repo.path.join(file), content);
    }
    env.run_git(&repo, "commit -qam Link");
    repo
}

/// The agent submits its flow, and exits `idle_seconds` later.
fn time_verdict(env: &TestEnvironment, name: &str, idle_seconds: u32) -> f64 {
    wait_for_housekeeping(env);
    let flow = json!({"name": "help", "steps": [{"tap": "Help"}, {"expect": "Ask us anything"}]});
    env.run_shell(&env.root, &format!("mkfifo marks/{name}"));
    let script = format!(
        "{EDIT_SCRIPT}; execbro provision; execbro tool submit_flow '{flow}'; sleep {idle_seconds}; : >$LAB/marks/{name}"
    );
    env.apply_task(name, &script, json!({}));
    std::fs::read(env.marker_path(name)).unwrap();
    let time = measure_milliseconds(|| {
        env.run_execbro(&["wait", "task", name, "--for=condition=Verified", "--timeout=5m"]).expect_success();
    });
    assert_eq!(env.wait_for_success(name).reason, Reason::Verified);
    time
}

pub fn bench_proof() {
    let (env, repo) = create_env_with_checkout(create_checkout);
    env.apply_resource("DeviceSlot", "browser", json!({"platform": "web"}));
    env.run_git(&repo, &format!("worktree add -q {}", env.root.join("usual").display()));
    env.run_shell(&env.root.join("usual"), &format!("npm ci --no-audit --no-fund; {EDIT_SCRIPT}"));
    let time_script = || {
        wait_for_housekeeping(&env);
        let mut node = env.create_command("node");
        node.arg(project_path("tests/benchmarks/flow.mjs")).arg(web::find_browser(None).unwrap());
        node.arg(env.first_port.to_string()).current_dir(env.root.join("usual"));
        node.envs(metro::EXPO_FLAG_VARIABLES.map(|variable| (variable, "1")));
        measure_milliseconds(|| drop(Output::from_command(&mut node, "").expect_success()))
    };
    // These fill Metro's caches and that of the base commit's evidence.
    time_script();
    print_timing("exit to verdict, with no base evidence cached", time_verdict(&env, "cold", 0), None);
    let run_round = |round: usize| {
        [
            time_script(),
            time_verdict(&env, &format!("idle-{round}"), IDLE_SECONDS),
            time_verdict(&env, &format!("busy-{round}"), 0),
        ]
    };
    let [script_time, idle_time, busy_time] = compute_medians((0..ROUND_COUNT).map(run_round));
    print_timing("a script that starts Metro and plays the flow", script_time, None);
    print_timing("exit to verdict, 30 s after the flow", idle_time, Some(script_time));
    print_timing("exit to verdict, right after the flow", busy_time, Some(script_time));
}
