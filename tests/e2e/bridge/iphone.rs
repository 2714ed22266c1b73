//! Captures an attached iPhone through a fake pymobiledevice3 11, and reads the capture with real Tesseract.

use serde_json::json;

use crate::support::*;

const UDID: &str = "00008130-000A1C2E3C00001C";

fn install_driver(env: &mut TestEnvironment) {
    env.set_variable("IPHONE_SCREEN", project_path("bridge/src/ocr/buttons.png"));
    env.write_script("pymobiledevice3", include_str!("../support/hardware/pymobiledevice3.sh"));
}

#[test]
fn attached_iphone_supports_capture_only() {
    let mut env = TestEnvironment::new();
    let hardware = env.install_fake_hardware();
    Mcp::start(&mut env.create_execbro_command()).assert_call_fails(
        "ios_screenshot",
        json!({"udid": UDID}),
        "pipx install pymobiledevice3",
    );
    install_driver(&mut env);
    let mut mcp = Mcp::start(&mut env.create_execbro_command());
    mcp.assert_call_fails("ios_screenshot", json!({}), "there is no such device that is on");
    env.create_marker("iphone-attached");
    mcp.assert_output_contains("list_devices", json!({}), &format!("Ann’s iPhone (ios, {UDID}): on USB"));
    mcp.assert_call_fails("ios_screenshot", json!({}), "Developer Mode");

    env.create_marker("iphone-developer-mode");
    mcp.assert_output_contains(
        "ios_screenshot",
        json!({"outputPath": env.root.join("phone.png")}),
        "The screen of Ann’s iPhone",
    );
    let expected_png = std::fs::read(project_path("bridge/src/ocr/buttons.png")).unwrap();
    assert!(std::fs::read(env.root.join("phone.png")).unwrap() == expected_png);
    mcp.assert_output_contains("ocr_screenshot", json!({"platform": "ios"}), "\"Sign in\" (12");
    mcp.assert_call_fails("tap", json!({"x": 1, "y": 1}), "can only be captured");
    mcp.assert_call_fails("android_screenshot", json!({}), "there is no such device that is on");

    // A booted simulator is the default; the phone is then chosen by its name or UDID.
    hardware.simulate_user_session(IPHONE, None);
    mcp.assert_output_contains("ios_screenshot", json!({}), "The screen of iPhone 17");
    mcp.assert_output_contains("ios_screenshot", json!({"udid": UDID}), "The screen of Ann’s iPhone");
    hardware.assert_no_unrecognized_calls();
}

#[test]
fn ocr_and_doctor_report_missing_tesseract() {
    let mut env = TestEnvironment::new();
    install_driver(&mut env);
    env.create_marker("iphone-attached");
    env.create_marker("iphone-developer-mode");
    env.run_shell(&env.root, "for program in cp touch; do ln -s $(command -v $program) bin; done");
    env.set_variable("PATH", env.root.join("bin"));
    Mcp::start(&mut env.create_execbro_command()).assert_call_fails(
        "ocr_screenshot",
        json!({}),
        "brew install tesseract",
    );
    let report = String::from_utf8(env.create_execbro_command().arg("doctor").output().unwrap().stdout).unwrap();
    assert!(report.lines().any(|line| line.starts_with("warn") && line.contains("brew install tesseract")), "{report}");
}
