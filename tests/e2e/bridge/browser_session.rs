//! Dialogs, delayed reactions, `beforeunload` and the back key in a real browser, on the workshop fixture.

use serde_json::json;

use crate::support::*;

pub fn check_browser_session(mcp: &mut Mcp) {
    mcp.device = "web";
    check_dialogs(mcp);
    check_delayed_reactions(mcp);
    check_back_key(mcp);
    check_reload(mcp);
}

#[track_caller]
fn evaluate_expression(mcp: &mut Mcp, code: &str) -> String {
    mcp.call("execute_in_app", json!({"expression": code}))
}

/// Makes the next click run `code`, and keeps its value in `result`.
fn run_on_click(mcp: &mut Mcp, code: &str) {
    evaluate_expression(
        mcp,
        &format!("addEventListener('click', () => {{ globalThis.result = {code} }}, {{once: true}})"),
    );
}

fn check_dialogs(mcp: &mut Mcp) {
    for (button, expected) in [("Cancel", "false"), ("OK", "true")] {
        run_on_click(mcp, "(console.log('asking', {till: 7}), confirm('Delete account?'))");
        mcp.assert_output_contains("tap", json!({"text": "Corner Shop"}), "Delete account?");
        assert!(!mcp.wait_for_screen_text("button \"Cancel\"").contains("Corner Shop"));
        mcp.assert_call_fails(
            "execute_in_app",
            json!({"expression": "1"}),
            "blocked by its confirm dialog \"Delete account?\"",
        );
        mcp.assert_output_contains("get_logs", json!({}), "asking {\"till\":");
        mcp.assert_output_contains("tap", json!({"text": button}), "Corner Shop");
        assert_eq!(evaluate_expression(mcp, "result"), expected);
    }
    run_on_click(mcp, "[alert('Saved <b>'), prompt('Your name?', 'Ann')][1]");
    mcp.assert_output_contains("tap", json!({"text": "Corner Shop"}), "Saved <b>");
    mcp.assert_output_contains("ocr_screenshot", json!({}), "\"OK\" (");
    mcp.assert_output_contains("press_key", json!({"key": "enter"}), "Your name?");
    mcp.call("input_text", json!({"text": "Zoë"}));
    mcp.call("tap", json!({"text": "OK"}));
    assert_eq!(evaluate_expression(mcp, "result"), "Zoë");

    // When this key is set, the fixture opens a dialog at startup.
    evaluate_expression(mcp, "localStorage.question = 'Accept cookies?'");
    let steps = json!([{"expect": "Accept cookies?"}, {"tap": "Cancel"}, {"expect": "Corner Shop"}]);
    mcp.assert_output_contains("run_flow", json!({"steps": steps}), "passes");
    assert_eq!(evaluate_expression(mcp, "delete localStorage.question; startupAnswer"), "false");
}

/// A tap changes the heading at once, and again after some work, which its answer must include.
fn check_delayed_reactions(mcp: &mut Mcp) {
    let define_script =
        "globalThis.heading = document.evaluate('//body//text()[.=\"Corner Shop\"]', document).iterateNext(); 0";
    evaluate_expression(mcp, define_script);
    for (schedule, text) in [
        ("(done) => setTimeout(() => setTimeout(done, 30), 30)", "After timers"),
        ("(done) => requestAnimationFrame(() => requestAnimationFrame(done))", "After frames"),
        ("(done) => fetch('/status').then(done)", "Corner Shop"),
    ] {
        run_on_click(mcp, &format!("(heading.data = 'Working', ({schedule})(() => heading.data = '{text}'))"));
        let previous_text = evaluate_expression(mcp, "heading.data = 'Ready to tap'");
        mcp.assert_output_contains("tap", json!({"text": previous_text}), &format!("\"{text}\""));
    }
}

fn check_back_key(mcp: &mut Mcp) {
    let back = json!({"key": "back"});
    mcp.assert_call_fails("press_key", back.clone(), "cannot go back");
    // This navigator writes no browser history.
    mcp.call("navigate", json!({"to": "Workshop"}));
    mcp.call("press_key", back.clone());
    mcp.wait_for_screen_text("route: Shop");
    evaluate_expression(mcp, "history.pushState(null, '', '/sheet')");
    mcp.call("press_key", back.clone());
    mcp.assert_call_fails("press_key", back, "cannot go back");
    assert_eq!(evaluate_expression(mcp, "[location.pathname, history.length].join()"), "/,2");
}

fn check_reload(mcp: &mut Mcp) {
    for (tool, arguments, expected) in
        [("reload_app", json!({}), "has reloaded"), ("open_url", json!({"url": "/"}), "Opened")]
    {
        evaluate_expression(
            mcp,
            "addEventListener('beforeunload', (event) => event.preventDefault()); globalThis.isOldPage = true",
        );
        // The browser shows the `beforeunload` dialog only after a user gesture.
        mcp.call("tap", json!({"text": "Corner Shop", "verify": false}));
        mcp.assert_output_contains(tool, arguments, expected);
        assert_eq!(evaluate_expression(mcp, "typeof isOldPage"), "undefined");
    }
    run_on_click(mcp, "confirm('Still there?')");
    mcp.assert_output_contains("tap", json!({"text": "Corner Shop"}), "Still there?");
    mcp.assert_output_contains("reload_app", json!({}), "has reloaded");
    mcp.wait_for_screen_text("Corner Shop");
}
