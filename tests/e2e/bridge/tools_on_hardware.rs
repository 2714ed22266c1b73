//! The checks that need a simulator or an emulator.

use serde_json::json;

use super::standalone::APP_ID;
use super::tools_on_any_device::find_point;
use crate::support::*;

pub fn check_native_tools(env: &TestEnvironment, hardware: &Hardware, mcp: &mut Mcp) {
    check_screenshots(env, mcp);
    for (device, id) in [("ios", IPHONE), ("android", AVD)] {
        mcp.device = device;
        hardware.with_device(id, |device| device.alert = Some("Allow".into()));
        mcp.assert_output_contains("tap", json!({"text": "Allow"}), "found through accessibility");
        assert_eq!(hardware.with_device(id, |device| device.alert.clone()), None);
        mcp.assert_output_contains("get_logs", json!({"source": "native"}), "native line");
        check_reconnection(env, hardware, mcp, id);
        mcp.call("navigate", json!({"to": "Workshop"}));
        mcp.call(if device == "ios" { "ios_open_url" } else { "open_url" }, json!({"url": "shop://a?b=1&c='d e'"}));
        mcp.wait_for_screen_text("Link shop://a?b=1&c='d e'");
    }
    let fetch = find_point(&mcp.wait_for_screen_text("#Fetch"), "#Fetch");
    mcp.repeat_until_visible("android_long_press", fetch, "\"Held\"");
    check_element_inspector(mcp);
    check_idb_driver(env, mcp);

    mcp.device = "";
    mcp.call("android_key_event", json!({"key": "BACK"}));
    mcp.call("ios_button", json!({"button": "HOME"}));
    assert_eq!([AVD, IPHONE].map(|id| hardware.with_device(id, |device| device.buttons.concat())), ["back", "home"]);
    check_app_management(env, hardware, mcp);
}

fn check_screenshots(env: &TestEnvironment, mcp: &mut Mcp) {
    mcp.device = "web";
    mcp.call("open_url", json!({"url": "/?from=link"}));
    mcp.wait_for_output("execute_in_app", json!({"expression": "location.search"}), "?from=link");
    mcp.assert_call_fails("open_url", json!({"url": "http://other.test/"}), "shows only this app");
    mcp.wait_for_screen_text("Tulips");
    mcp.call("screenshot", json!({"outputPath": "web.png"}));
    assert_eq!(TestEnvironment::read_header_color(&env.root.join("web.png")), "#0b6e4f");
    mcp.device = "";
    mcp.call("ios_screenshot", json!({"udid": IPHONE, "outputPath": "ios.png"}));
    assert_eq!(TestEnvironment::read_header_color(&env.root.join("ios.png")), "#0b6e4f");
    mcp.call("android_screenshot", json!({}));
    assert_eq!(mcp.images[0]["mimeType"], "image/jpeg");
    mcp.assert_output_contains("get_screen_state", json!({"device": "android"}), "743x2000");
    let tap_output = mcp.assert_output_contains(
        "tap",
        json!({"device": "ios", "testID": "tab-About", "screenshot": true}),
        "Tapped",
    );
    assert_eq!(mcp.images.len(), 1, "{tap_output}");
    mcp.assert_output_contains("get_images", json!({"last": 2}), "4: after an action on iPhone 17");
    assert_eq!(mcp.images.len(), 2);
}

fn check_reconnection(env: &TestEnvironment, hardware: &Hardware, mcp: &mut Mcp, id: &str) {
    let count_startups = |mcp: &mut Mcp| mcp.call("search_logs", json!({"text": "first line"})).lines().count();
    let initial_count = count_startups(mcp);
    mcp.assert_output_contains("ensure_connection", json!({"forceRefresh": true}), ": connected");
    assert_eq!(count_startups(mcp), initial_count);
    hardware.simulate_user_app(id, APP_ID, env.first_port);
    wait_until("the new process is heard", || (count_startups(mcp) == initial_count + 1).then_some(()));
    mcp.assert_output_contains("get_connection_status", json!({"events": true}), " lost: ");
    mcp.wait_for_screen_text("Corner Shop");
}

/// Simulates a user's selection in React Native's element inspector.
fn check_element_inspector(mcp: &mut Mcp) {
    let point = "const view = __REACT_DEVTOOLS_GLOBAL_HOOK__.getFiberRoots(1).values().next().value.current;
        let host = view; while (typeof host.type !== 'string') host = host.child;
        const instance = require('ReactNative/RendererProxy').getPublicInstanceFromInternalInstanceHandle(host);
        require('elementinspector/getInspectorDataForViewAtPoint').default(instance, 30, 22, () => true)";
    mcp.assert_output_contains("get_inspector_selections", json!({}), "Nothing has been picked");
    mcp.call("execute_in_app", json!({"expression": point}));
    mcp.assert_output_contains("get_inspector_selections", json!({}), "workshop/index.tsx:");
}

/// With no connection to the app, and so through accessibility alone.
fn check_idb_driver(env: &TestEnvironment, connected: &mut Mcp) {
    let mut mcp = Mcp::start(env.create_execbro_command().env("IOS_DRIVER", "idb"));
    mcp.device = "iphone";
    mcp.call("tap", json!({"testID": "password"}));
    mcp.call("input_text", json!({"text": "-a b", "native": true}));
    mcp.call("press_key", json!({"key": "backspace"}));
    connected.wait_for_output("get_screen_state", json!({"device": "ios"}), "[hidden, 3 characters]");
    wait_until("the press is a long one", || {
        mcp.call("tap", json!({"testID": "Fetch", "duration": 900}));
        mcp.call("get_accessibility_tree", json!({})).contains("\"Held\"").then_some(())
    });
    mcp.assert_output_contains("swipe", json!({"direction": "up"}), "Swiped from (390, 1266) to (390, 422).");
    mcp.assert_call_fails("input_text", json!({"text": "é", "native": true}), "only ASCII");
}

fn check_app_management(env: &TestEnvironment, hardware: &Hardware, mcp: &mut Mcp) {
    let devices = mcp.assert_output_contains("list_devices", json!({}), &format!("iPhone 17 (ios, {IPHONE}): On"));
    assert_contains(&devices, "sdk_gphone64_arm64 (adb, emulator-5554)");
    let build = json!({"id": "other.app", "activity": ".Main"}).to_string();
    write_file(&env.root.join("Other.app/build.json"), &build);
    write_file(&env.root.join("other.apk"), &build);
    mcp.call("ios_install_app", json!({"path": "Other.app"}));
    mcp.call("android_install_app", json!({"apkPath": "other.apk"}));
    assert_eq!(mcp.call("ios_list_apps", json!({"filter": "OTHER"})), "other.app");
    assert_eq!(mcp.call("android_list_packages", json!({"filter": "other"})), "other.app");
    mcp.call("ios_launch_app", json!({"bundleId": "other.app"}));
    mcp.call("android_launch_app", json!({"packageName": "other.app"}));
    mcp.assert_call_fails(
        "android_launch_app",
        json!({"packageName": "other.app", "activityName": ".No"}),
        "does not exist",
    );
    mcp.assert_call_fails("ios_launch_app", json!({"bundleId": "--console"}), "is not an app's id");
    mcp.call("ios_terminate_app", json!({"bundleId": APP_ID}));
    mcp.call("android_terminate_app", json!({"packageName": APP_ID}));
    assert_eq!([IPHONE, AVD].map(|id| hardware.with_device(id, |device| device.running_apps())), [["other.app"]; 2]);
    mcp.assert_output_contains("search_logs", json!({"device": "ios", "text": "first line"}), "first line {");
}
