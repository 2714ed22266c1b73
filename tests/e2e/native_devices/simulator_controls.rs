//! Touch, capture and links on simulators that are not a plain iPhone, through the tools and with no app connected.

use execbro_drivers::native::controls::read_png_size;
use serde_json::json;

use crate::support::*;

fn start_tools(env: &TestEnvironment, hardware: &Hardware) -> Mcp {
    hardware.simulate_user_session(IPHONE, None);
    let mut mcp = Mcp::start(&mut env.create_execbro_command());
    mcp.device = IPHONE;
    mcp
}

fn take_last_touch(hardware: &Hardware) -> Vec<f64> {
    hardware.with_device(IPHONE, |device| device.touches.pop()).unwrap()
}

#[test]
fn tablet_tap_uses_screen_scale() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    hardware.with_device(IPHONE, |device| device.form_factor = FormFactor::Tablet);
    let mut mcp = start_tools(&env, &hardware);
    mcp.call("tap", json!({"x": 600, "y": 1200}));
    assert_eq!(take_last_touch(&hardware), [600.0, 1200.0, 600.0, 1200.0]);
    hardware.with_device(IPHONE, |device| device.alert = Some("Allow".into()));
    let tree = mcp.assert_output_contains("get_accessibility_tree", json!({}), "Allow");
    assert!(!tree.contains("Files"), "a window is not an element:\n{tree}");
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn foldable_screenshot_captures_active_display() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    let mut mcp = start_tools(&env, &hardware);
    for form_factor in [FormFactor::ClosedFoldable, FormFactor::OpenFoldable] {
        hardware.with_device(IPHONE, |device| device.form_factor = form_factor);
        let file = format!("{form_factor:?}.png");
        mcp.call("screenshot", json!({"outputPath": file}));
        let size = read_png_size(&std::fs::read(env.root.join(file)).unwrap()).unwrap();
        assert_eq!(size, (780.0, 1688.0), "{form_factor:?}");
    }
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn simulator_pinch_uses_axe() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    let mut mcp = start_tools(&env, &hardware);
    let pinch = |direction: &str| json!({"direction": direction, "x": 400, "y": 800, "span": 400, "scale": 4});
    mcp.call("pinch", pinch("out"));
    assert_eq!(take_last_touch(&hardware), [350.0, 800.0, 200.0, 800.0, 450.0, 800.0, 600.0, 800.0]);
    mcp.call("pinch", pinch("in"));
    assert_eq!(take_last_touch(&hardware), [200.0, 800.0, 350.0, 800.0, 600.0, 800.0, 450.0, 800.0]);
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn idb_is_used_when_axe_is_missing() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    std::fs::remove_file(env.root.join("bin/axe")).unwrap();
    // A Mac may have the real `axe` installed.
    let directories = std::env::split_paths(&env.run_shell(&env.root, "echo \"$PATH\"")).collect::<Vec<_>>();
    env.set_variable(
        "PATH",
        std::env::join_paths(directories.iter().filter(|path| !path.join("axe").exists())).unwrap(),
    );
    let mut mcp = start_tools(&env, &hardware);
    mcp.call("tap", json!({"x": 100, "y": 200}));
    assert_eq!(take_last_touch(&hardware), [100.0, 200.0, 100.0, 200.0]);
    mcp.assert_call_fails("pinch", json!({"direction": "out"}), "needs AXe 2");
}

#[test]
fn custom_scheme_opens_without_alert() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    let mut mcp = start_tools(&env, &hardware);
    for (id, schemes) in [("a.other", ["other"]), ("b.shop.dev", ["Shop"]), ("c.shop.staging", ["shop"])] {
        write_file(&env.root.join(format!("{id}.app/build.json")), &json!({"id": id, "schemes": schemes}).to_string());
        mcp.call("ios_install_app", json!({"path": format!("{id}.app")}));
    }
    let assert_opens = |mcp: &mut Mcp, url: &str| {
        mcp.call("open_url", json!({"url": url}));
        assert_eq!(hardware.with_device(IPHONE, |device| device.alert.clone()), None, "{url}");
    };
    assert_opens(&mut mcp, "SHOP://orders/1");
    mcp.call("ios_launch_app", json!({"bundleId": "c.shop.staging"}));
    for url in ["shop://orders/1", "other:settings", "https://shop.test/orders"] {
        assert_opens(&mut mcp, url);
    }
    mcp.assert_call_fails("open_url", json!({"url": "unregistered://a"}), "failed to open");
    hardware.assert_no_unrecognized_calls();
}
