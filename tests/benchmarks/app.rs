//! The time from applying a Task to the app's first frame in a browser, against the manual baseline.

use std::process::Stdio;

use execbro_drivers::{tree, web};
use serde_json::json;

use crate::measure::{compute_median, measure_milliseconds, print_timing};
use crate::start::{apply_yaml, create_baseline_worktree, create_env_with_checkout, time_start, wait_for_housekeeping};
use crate::support::{Output, TestEnvironment, wait_until};

pub fn bench_first_frame() {
    let (mut env, repo) = create_env_with_checkout(TestEnvironment::create_example_checkout);
    env.apply_resource("DeviceSlot", "browser", json!({"platform": "web"}));
    // An eager Task's agent starts once the app has rendered and a screenshot is captured.
    let execbro_time = |round: usize| {
        wait_for_housekeeping(&env);
        time_start(&env, (&format!("frame-{round}"), 1), &json!({"eager": true}), apply_yaml)
    };
    execbro_time(0);
    let execbro_time = compute_median((1..4).map(execbro_time));
    env.kill_controller();

    let port = env.first_port;
    let browser = web::find_browser(None).unwrap();
    let time_baseline = |round: usize| {
        let name = format!("usual-{round}");
        let mut metro = None;
        let time = measure_milliseconds(|| {
            create_baseline_worktree(&env, &repo, &name);
            let mut expo = env.create_command(env.root.join(&name).join("node_modules/.bin/expo"));
            expo.args(["start", "-c", "--localhost", "--port", &port.to_string()]).current_dir(env.root.join(&name));
            expo.envs(execbro_drivers::metro::EXPO_FLAG_VARIABLES.map(|switch| (switch, "1")));
            metro = expo.stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
            wait_until("Metro listens", || std::net::TcpStream::connect(("localhost", port)).ok());
            let mut page = env.create_command(&browser);
            page.args([
                "--headless",
                "--no-sandbox",
                "--no-proxy-server",
                "--dump-dom",
                &format!("http://localhost:{port}/"),
            ]);
            assert!(Output::from_command(&mut page, "").expect_success().contains("id=\"root\""));
        });
        metro.into_iter().for_each(|mut metro| drop(metro.kill().and_then(|()| metro.wait())));
        tree::remove(&env.root.join(name)).unwrap();
        time
    };
    let baseline = compute_median((0..3).map(time_baseline));
    print_timing("worktree, npm ci, expo start -c, first bundle, browser", baseline, None);
    print_timing("apply to the first frame, warm", execbro_time, Some(baseline));
}
