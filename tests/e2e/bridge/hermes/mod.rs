//! The bridge, through real Metro, on a real React Native bundle in the real Hermes VM.

use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use execbro_drivers::metro::Metro;
use execbro_drivers::native::Os;
use execbro_drivers::shell::Environment;
use execbro_drivers::tree;
use serde_json::json;

use crate::support::*;

/// Adds the probe to the bundles, as a Task's Metro does.
fn start_metro(env: &TestEnvironment) -> Child {
    let metro = Metro { app: env.create_app_checkout("tests/bare-app").path, port: env.first_port };
    write_file(&metro.app.join("index.js"), include_str!("app.js"));
    tree::copy(&tool_path("bare-app/node_modules"), &metro.app.join("node_modules")).unwrap();
    let cache_directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("metro");
    std::fs::create_dir_all(&cache_directory).unwrap();
    let template = metro.build_command(&cache_directory, &Environment::default());
    let mut command = env.create_command(template.get_program());
    command.args(template.get_args()).current_dir(&metro.app).env("TMPDIR", cache_directory);
    execbro_bridge::add_probe_to_bundles(&mut command, None, &env.root).unwrap();
    let process = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
    metro.wait_until_ready(Duration::from_mins(5)).unwrap();
    metro.build_bundles(Some(Os::Ios), Duration::from_mins(10)).unwrap();
    process
}

fn start_device(env: &TestEnvironment) -> Child {
    let directory = if cfg!(target_os = "macos") { "osx-bin" } else { "linux64-bin" };
    let mut node = env.create_command("node");
    node.arg(project_path("tests/e2e/bridge/hermes/device.mjs")).env("TEST_TOOLS", tool_path("programs"));
    node.arg(tool_path(&format!("programs/node_modules/hermes-engine-cli/{directory}/hermes")));
    node.arg(env.first_port.to_string()).stdin(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn evaluate_expression(mcp: &mut Mcp, code: &str) -> String {
    mcp.call("execute_in_app", json!({"expression": code}))
}

#[test]
fn probe_runs_on_hermes_vm() {
    let mut env = TestEnvironment::new();
    env.install_fake_hardware().simulate_user_session(IPHONE, None);
    let mut metro = start_metro(&env);
    let mut device = start_device(&env);
    let mut mcp = Mcp::start(&mut env.create_execbro_command());
    mcp.wait_for_output("connect_metro", json!({"port": env.first_port}), "connected to iPhone 17 (ios");
    assert_eq!(evaluate_expression(&mut mcp, "HermesInternal.getRuntimeProperties()['OSS Release Version']"), "0.12.0");
    check_screen_and_state(&mut mcp);
    check_evaluation(&mut mcp);
    check_errors_and_network(&mut mcp);
    check_probe_injected_before_bundle(&mut mcp);
    device.wait().unwrap();
    metro.kill().and(metro.wait()).unwrap();
}

fn check_screen_and_state(mcp: &mut Mcp) {
    let screen = mcp.wait_for_screen_text("#Bread");
    for expected in ["input #name", "button #Tea", "button #Milk"] {
        assert_contains(&screen, expected);
    }
    mcp.assert_output_contains("input_text", json!({"testID": "name", "text": "Zoë 🍮"}), "holds \"Zoë 🍮\"");
    mcp.wait_for_screen_text("Hello Zoë 🍮");
    mcp.call("dismiss_keyboard", json!({}));
    mcp.assert_output_contains("get_screen_layout", json!({}), "TextInput");
    mcp.assert_output_contains("get_component_tree", json!({}), "Greeting");
    mcp.assert_output_contains("find_components", json!({"pattern": "^greet"}), "Greeting[0]");
    mcp.assert_output_contains("inspect_component", json!({"componentName": "Greeting"}), "Zoë");
    mcp.assert_output_contains("inspect_at_point", json!({"x": 100, "y": 120}), "Greeting");
    mcp.assert_output_contains("redux_dispatch", json!({"action": {"type": "add"}, "returnPath": "count"}), "count: 1");
    mcp.assert_output_contains("redux_get_state", json!({"path": "session.accessToken"}), "[secret:");
    mcp.assert_output_contains("list_debug_globals", json!({}), "__EXECBRO__.stores.shop (Redux store)");
    mcp.assert_output_contains(
        "inspect_global",
        json!({"objectName": "__EXECBRO__", "query": "custom.till"}),
        r#"{"open":true}"#,
    );
    mcp.assert_call_fails("navigate", json!({"to": "Shop"}), "neither React Navigation nor Expo Router");
}

fn check_evaluation(mcp: &mut Mcp) {
    let engine_result =
        "new Function('var f = []; for (le' + 't n of [1, 2]) f.push(() => n); return f.map((g) => g())')()";
    assert_eq!(evaluate_expression(mcp, engine_result), "[2,2]", "the engine by itself shares one binding");
    let cases = [
        ("const f = []; for (const n of [1, 2, 3]) f.push(() => n); f.map((g) => g())", "[1,2,3]"),
        ("var f = []; for (let i = 0; i < 3; i++) { f.push(() => i) }\nf.map((g) => g()); // indexes", "[0,1,2]"),
        ("var f = [], i = 0; while (i < 2) { const n = i++; f.push(() => n) } return f.map((g) => g())", "[0,1]"),
        ("var f = []; for (const k in {a: 1, b: 2}) f.push(() => k); f.map((g) => g()).join('é')", "aéb"),
        ("let a = 1; { let a = 2; } a", "1"),
        ("var f = []; for (const n of [1, 2]) { await null; f.push(() => n) } f.map((g) => g())", "[1,2]"),
        ("await Promise.all([1, 2].map(async (n) => 2 * await n))", "[2,4]"),
        ("async function* g() { yield 1; yield 2 } var s = 0; for await (const n of g()) s += n; s", "3"),
        ("class A { n = 2; get twice() { return 2 * this.n } } new A().twice", "4"),
        (
            "{count: (() => { const store = 5; return store })(), state: store.getState().count}",
            r#"{"count":5,"state":1}"#,
        ),
        ("await new Promise((resolve) => setTimeout(resolve, 20, require('react-native').Platform.OS))", "ios"),
    ];
    for (code, expected) in cases {
        assert_eq!(evaluate_expression(mcp, code), expected, "{code}");
    }
    mcp.assert_call_fails("execute_in_app", json!({"expression": "for (const = 1) {}"}), "SyntaxError");
    mcp.assert_call_fails(
        "execute_in_app",
        json!({"expression": "{ const n = 1; throw new RangeError('no ' + n) }"}),
        "no 1",
    );
}

fn check_errors_and_network(mcp: &mut Mcp) {
    mcp.call("network_mock", json!({"action": "add", "url": "/orders", "status": 503, "body": "busy"}));
    assert_eq!(
        evaluate_expression(mcp, "fetch('http://shop.test/orders').then((response) => response.text())"),
        "busy"
    );
    mcp.wait_for_output("get_network_requests", json!({}), "GET http://shop.test/orders -> 503");
    evaluate_expression(mcp, "void Promise.reject(new Error('no till'))");
    assert_contains(&mcp.wait_for_screen_text("The app has thrown"), "no till");
    mcp.wait_for_output("logbox", json!({"action": "detect"}), "no till");
}

/// On a reload, this device evaluates the bundle only after the bridge has injected its own copy of the probe.
fn check_probe_injected_before_bundle(mcp: &mut Mcp) {
    mcp.assert_output_contains("reload_app", json!({}), "this is epoch 2");
    assert_eq!(
        evaluate_expression(mcp, "require('react-native/Libraries/LogBox/Data/LogBoxData').isDisabled()"),
        "true"
    );
    let send_to_metro = "var socket = new WebSocket('ws://shop.test/hot'); socket.readyState = socket.OPEN;
        ['log', 'log-opt-in'].forEach((type) => socket.send(JSON.stringify({type})));
        nativeHost.socketMessages.map((message) => JSON.parse(message).type)";
    assert_eq!(evaluate_expression(mcp, send_to_metro), r#"["log-opt-in"]"#);
}
