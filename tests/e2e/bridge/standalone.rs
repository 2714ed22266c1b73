//! `execbro mcp` outside a Task, with one Metro that serves a browser, a simulator and an emulator.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

use execbro_drivers::metro::Metro;
use execbro_drivers::native::Os;
use execbro_drivers::tree;
use serde_json::json;

use super::server::{Api, PASSWORD};
use super::{browser_session, tools_on_any_device, tools_on_hardware};
use crate::support::*;

pub const APP_ID: &str = "dev.execbro.cornershop";
pub const DEVICES: [&str; 3] = ["web", "ios", "android"];

/// Creates the example app wrapped in the fixture, and starts its Metro as a user would.
fn start_fixture_app(env: &TestEnvironment, api: &Api) -> (PathBuf, Child) {
    let app = env.create_example_checkout().path;
    for package in tree::list_children(&tool_path("fixture/node_modules")) {
        // Beside the fixture, so that its package versions take precedence there, except for the app's React.
        let destination = app.join("workshop/node_modules").join(package.file_name().unwrap());
        if !package.ends_with("react") && package.is_dir() {
            tree::copy(&package, &destination).unwrap();
        }
    }
    write_file(&app.join("workshop/index.tsx"), &read_file(project_path("tests/e2e/bridge/fixture/workshop.tsx")));
    write_file(&app.join("index.ts"), "import './workshop';\n");
    let process = env.start_metro(&app, &[("EXPO_PUBLIC_API", &api.url(""))]);
    (app, process)
}

#[test]
fn every_tool_works_on_every_platform() {
    let mut env = TestEnvironment::new();
    let api = Api::start();
    let hardware = env.install_fake_hardware();
    let (app, mut metro) = start_fixture_app(&env, &api);
    let mut mcp = Mcp::start(&mut env.create_execbro_command());
    connect_all_devices(&env, &hardware, &mut mcp, &app);
    for device in DEVICES {
        mcp.device = device;
        tools_on_any_device::check_common_tools(&mut mcp, &api, &app);
    }
    mcp.device = "web";
    mcp.assert_output_contains("ocr_screenshot", json!({}), "\"Corner Shop\" (");
    mcp.assert_output_contains("execute_in_app", json!({"expression": "require('react-native').Platform.OS"}), "web");
    browser_session::check_browser_session(&mut mcp);
    for device in DEVICES {
        mcp.device = device;
        check_console_error_stack(&mut mcp, &app);
    }
    check_flow_fails_on_late_rejection(&mut mcp);
    check_back_key_on_ios(&mut mcp);
    check_fast_refresh(&mut mcp, &app);
    check_flow_replay(&env);
    tools_on_hardware::check_native_tools(&env, &hardware, &mut mcp);

    mcp.device = "";
    mcp.assert_output_contains("get_usage_guide", json!({}), "# Debugging a running app");
    mcp.assert_output_contains("disconnect_metro", json!({}), "disconnected from browser");
    mcp.assert_call_fails("get_logs", json!({}), "call scan_metro");
    assert!(env.list_processes().iter().all(|process| !process.command.contains("--remote-debugging-port=0 --window")));
    let registered_tools =
        BTreeSet::from_iter(execbro_bridge::tools::list_available_tools(false).map(|tool| tool.name.to_owned()));
    assert_eq!(Vec::from_iter(registered_tools.difference(&mcp.successful_tools)), Vec::<&String>::new());
    hardware.assert_no_unrecognized_calls();
    metro.kill().and(metro.wait()).unwrap();
}

fn connect_all_devices(env: &TestEnvironment, hardware: &Hardware, mcp: &mut Mcp, app: &Path) {
    let port = env.first_port;
    let ports = json!({"startPort": port, "endPort": port + 1});
    mcp.assert_call_fails("get_screen_state", json!({}), "call scan_metro");
    mcp.assert_call_fails("connect_metro", json!({"port": port + 1}), "no Metro answers on port");
    mcp.assert_call_fails("connect_metro", json!({"port": "high"}), "bad input: port: invalid type");
    mcp.assert_output_contains("scan_metro", ports.clone(), "no app is attached");
    mcp.assert_output_contains("connect_metro", json!({"port": port, "web": true}), "connected to browser (web");
    mcp.assert_output_contains("ios_boot_simulator", json!({"udid": IPHONE}), "iPhone 17 is on");
    mcp.assert_output_contains("android_boot_emulator", json!({"deviceId": AVD}), "is on");
    for (os, device, name) in [(Os::Ios, IPHONE, "connected to iPhone 17 (ios"), (Os::Android, AVD, "API 37 (android")]
    {
        Metro { app: app.to_owned(), port }.build_bundles(Some(os), Duration::from_mins(10)).unwrap();
        hardware.simulate_user_app(device, APP_ID, port);
        wait_until("the app is attached", || mcp.call("scan_metro", ports.clone()).contains(name).then_some(()));
    }
    assert_eq!(mcp.call("get_apps", json!({})).matches(": connected; epoch 1").count(), 3);
    for device in ["ios", "android"] {
        let logs = mcp.wait_for_output("get_logs", json!({"device": device}), "first line");
        assert!(!logs.contains("debugging client") && !logs.contains("Debugger integration"), "{logs}");
    }
    mcp.assert_call_fails("get_logs", json!({}), "say which one with `device`");
    mcp.assert_call_fails("get_logs", json!({"device": "Nokia"}), "there is: browser");
    mcp.assert_output_contains("get_logs", json!({"device": "IPHONE-17", "colour": "red"}), "has no parameter colour");
}

fn check_console_error_stack(mcp: &mut Mcp, app: &Path) {
    let file = app.join("workshop/index.tsx");
    let line_number = read_file(&file).lines().position(|line| line.contains("console.error(")).unwrap() + 1;
    mcp.call("execute_in_app", json!({"expression": "logError()"}));
    let entry = mcp.wait_for_output("search_logs", json!({"text": "the till is empty"}), "error the till is empty");
    let id = entry.split(' ').next().unwrap();
    mcp.assert_output_contains(
        "get_log_details",
        json!({"id": id}),
        &format!("empty\n    at {}:{line_number}", file.display()),
    );
}

fn check_flow_fails_on_late_rejection(mcp: &mut Mcp) {
    mcp.device = "ios";
    let steps = json!([{"tap": "Reject"}, {"expect": "Corner Shop"}]);
    mcp.assert_call_fails("run_flow", json!({"steps": steps}), "the order was not sent");
    mcp.call("reload_app", json!({}));
}

fn check_back_key_on_ios(mcp: &mut Mcp) {
    mcp.device = "ios";
    mcp.assert_call_fails("press_key", json!({"key": "back"}), "cannot go back");
    mcp.call("navigate", json!({"to": "Workshop"}));
    mcp.call("press_key", json!({"key": "back"}));
    mcp.wait_for_screen_text("route: Shop");
}

fn check_fast_refresh(mcp: &mut Mcp, app: &Path) {
    let file = app.join("src/App.tsx");
    let original_source = read_file(app.join("src/App.tsx"));
    write_file(&file, &original_source.replace("Corner Shop", "Corner Store"));
    for device in DEVICES {
        mcp.device = device;
        mcp.wait_for_screen_text("Corner Store");
        mcp.wait_for_output("get_refresh_status", json!({"sincePath": "src/App.tsx"}), "src/App");
    }
    write_file(&file, &format!("// one\nlet = = ;\n{original_source}"));
    for device in DEVICES {
        mcp.device = device;
        mcp.wait_for_output("get_bundle_errors", json!({}), "src/App.tsx:2: ");
    }
    mcp.assert_call_fails("reload_app", json!({}), "The bundle does not build");
    write_file(&file, &original_source);
    for device in DEVICES {
        mcp.device = device;
        mcp.wait_for_output("get_bundle_status", json!({}), "The bundle builds.");
        mcp.wait_for_output("reload_app", json!({}), "has reloaded");
    }
}

fn check_flow_replay(env: &TestEnvironment) {
    let flow = json!({
        "name": "note",
        "signIn": [{"tap": "Notes"}, {"type": "[secret:WORD]", "into": "note-input"}, {"expect": "Add note"}],
        "steps": [{"key": "enter"}, {"expect": PASSWORD}],
    });
    write_file(&env.root.join("note.json"), &flow.to_string());
    let arguments = ["replay", "note.json", "--web", "--port", &env.first_port.to_string()];
    assert_contains(&env.run_execbro(&arguments).expect_failure(), "the sign-in types WORD");
    let replayed = Output::from_command(env.create_execbro_command().args(arguments).env("WORD", PASSWORD), "");
    assert_eq!(replayed.expect_success(), "The flow note passes on browser.");
}

/// On other platforms the system trust store cannot be overridden for one process.
#[cfg(target_os = "linux")]
#[test]
fn host_request_verifies_server_certificate() {
    let env = TestEnvironment::new();
    let certificate_script = "for name in own other; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout $name.key -out $name.pem; done";
    env.run_shell(&env.root, certificate_script);
    let address = format!("127.0.0.1:{}", env.first_port);
    let mut openssl = env.create_command("openssl");
    openssl.args(["s_server", "-www", "-quiet", "-cert", "own.pem", "-key", "own.key", "-accept", &address]);
    let mut server = openssl.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap();
    let start_with_certificate =
        |file: &str| Mcp::start(env.create_execbro_command().env("SSL_CERT_FILE", env.root.join(file)));
    let request = json!({"url": format!("https://{address}/")});
    start_with_certificate("own.pem").wait_for_output("http_request", request.clone(), "200\n");
    start_with_certificate("other.pem").assert_call_fails("http_request", request, "certificate");
    server.kill().and(server.wait()).unwrap();
}
