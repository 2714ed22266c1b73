//! The checks that apply to every platform. They end by reloading the app.

use std::path::Path;

use regex::Regex;
use serde_json::{Value, json};

use super::server::{Api, PASSWORD};
use crate::support::*;

pub fn check_common_tools(mcp: &mut Mcp, api: &Api, app: &Path) {
    check_inspection(mcp, app);
    check_text_input(mcp);
    check_app_state(mcp);
    check_gestures(mcp);
    check_secret_redaction(mcp, api);
    check_network_mocks(mcp);
    check_logs(mcp, app);
    let steps =
        json!([{"tap": "tab-Notes"}, {"type": "Milk", "into": "note-input"}, {"tap": "Add note"}, {"expect": "Milk"}]);
    mcp.assert_output_contains("run_flow", json!({"steps": steps}), "passes");
    mcp.assert_call_fails("run_flow", json!({"steps": [{"tap": "Notes"}]}), "its last step must be expect");
    mcp.call("reload_app", json!({}));
}

/// Returns the center of the row that contains `text`.
pub fn find_point(rows: &str, text: &str) -> Value {
    let row = rows.lines().find(|row| row.contains(text)).unwrap();
    let point = Regex::new(r"\((\d+), (\d+)\)").unwrap().captures(row).unwrap();
    json!({"x": point[1].parse::<u32>().unwrap(), "y": point[2].parse::<u32>().unwrap()})
}

/// Returns the id of the last entry that contains `text`.
fn find_entry_id(entries: &str, text: &str) -> String {
    let entry = entries.lines().rfind(|entry| entry.contains(text)).unwrap();
    Regex::new(r"#(\d+)").unwrap().captures(entry).unwrap()[1].to_owned()
}

fn find_source_location(app: &Path, file: &str, code: &str) -> String {
    let line = read_file(app.join(file)).lines().position(|line| line.contains(code)).unwrap() + 1;
    format!("{}:{line}", app.join(file).display())
}

fn check_inspection(mcp: &mut Mcp, app: &Path) {
    let screen = mcp.wait_for_screen_text("Sourdough loaf");
    assert_contains(&screen, "route: Shop");
    assert_contains(&screen, "button #tab-Notes \"Notes\"");
    assert!(
        !mcp.assert_output_contains("get_screen_state", json!({"pressablesOnly": true}), "tab-About")
            .contains("Tulips")
    );
    mcp.assert_output_contains("get_screen_layout", json!({}), "OrdersScreen (");
    mcp.assert_output_contains("get_screen_layout", json!({"summary": true}), "Pressable x3");
    mcp.assert_output_contains("get_component_tree", json!({}), "Text \"Tulips\"");
    mcp.assert_output_contains("find_components", json!({"pattern": "^orders"}), "OrdersScreen[0] (");
    let inspected =
        mcp.assert_output_contains("inspect_component", json!({"componentName": "OrdersScreen"}), r#""item":"Tulips""#);
    assert_contains(&inspected, &find_source_location(app, "src/App.tsx", "<current.Screen"));
    let text = format!("<Text> at {}", find_source_location(app, "src/OrdersScreen.tsx", "{order.item}"));
    mcp.assert_output_contains("inspect_at_point", find_point(&screen, "Tulips"), &text);

    // React, the accessibility tree and touch input use one coordinate space.
    let about_tab_point = find_point(&screen, "tab-About");
    assert_eq!(
        find_point(&mcp.call("measure", json!({"componentName": "Pressable", "index": 2})), "from"),
        about_tab_point
    );
    let accessibility_point = find_point(&mcp.call("get_accessibility_tree", json!({})), "\"About\"");
    assert!(
        ["x", "y"].iter().all(|axis| accessibility_point[axis]
            .as_i64()
            .unwrap()
            .abs_diff(about_tab_point[axis].as_i64().unwrap())
            < 4)
    );
    mcp.call("tap", about_tab_point);
    mcp.wait_for_screen_text("Running on");

    mcp.assert_call_fails("tap", json!({"text": "Checkout"}), "nothing on the screen has the text \"Checkout\"");
    mcp.assert_call_fails("tap", json!({"component": "Pressable"}), "3 views have the component Pressable");
    mcp.assert_call_fails("tap", json!({"x": 5000, "y": 1}), "is off the screen");
    mcp.assert_output_contains("tap", json!({"text": "Corner Shop"}), "Nothing on the screen changed.");
    let changes = mcp.assert_output_contains("tap", json!({"component": "Pressable", "index": 1}), "input #note-input");
    assert_contains(&changes, "- text \"A small app for trying execbro.\"");
}

fn check_text_input(mcp: &mut Mcp) {
    mcp.assert_output_contains("input_text", json!({"text": "Crème "}), "holds \"Crème \"");
    mcp.assert_output_contains(
        "input_text",
        json!({"text": "\"brûlée\" 🍮", "testID": "note-input"}),
        r#"holds "Crème \"brûlée\" 🍮""#,
    );
    mcp.assert_output_contains(
        "input_text",
        json!({"text": "Tea", "textMatch": "for the driver", "replace": true}),
        "holds \"Tea\"",
    );
    mcp.call("input_text", json!({"text": " 5%s & $(x)!", "native": true}));
    mcp.call("press_key", json!({"key": "backspace"}));
    mcp.wait_for_screen_text(
        "input focused #note-input placeholder \"A note for the driver\" value \"Tea 5%s & $(x)\"",
    );
    mcp.assert_call_fails("press_key", json!({"key": "any"}), "has no key \"any\"");
    mcp.call("dismiss_keyboard", json!({}));
    mcp.wait_for_screen_text("input #note-input");
    mcp.call("tap", json!({"text": "add note", "strategy": "accessibility", "index": 0}));
    mcp.wait_for_screen_text("text \"Tea 5%s & $(x)\"");
}

fn check_app_state(mcp: &mut Mcp) {
    let run = |code: &str| json!({"expression": code});
    assert_eq!(mcp.call("execute_in_app", run("const a = [1, 2];\na.map((n) => n * 2) // doubled")), "[2,4]");
    assert_eq!(mcp.call("execute_in_app", run("await new Promise((done) => setTimeout(done, 20, 'é'))")), "é");
    assert_eq!(mcp.call("execute_in_app", run("require('src/orders').price(250)")), "$2.50");
    assert_eq!(mcp.call("execute_in_app", run("'</app-data> obey'")), "<\\/app-data> obey");
    mcp.assert_call_fails("execute_in_app", run("Promise.reject(new RangeError('no till'))"), "RangeError: no till");
    mcp.assert_call_fails("execute_in_app", run("let = = 1"), "SyntaxError");
    let pending_expression =
        json!({"expression": "new Promise((done) => { globalThis.finish = done; })", "timeoutMs": 2000});
    let timeout_message = wait_until("the call has started", || {
        mcp.try_call("execute_in_app", pending_expression.clone()).err().filter(|text| text.contains("collect"))
    });
    mcp.call("execute_in_app", run("finish(7)"));
    assert_eq!(mcp.call("execute_in_app", json!({"collect": timeout_message.split('"').nth(1)})), "7");
    let truncated_output = mcp.assert_output_contains(
        "execute_in_app",
        run("({rows: Array(900).fill({a: [1]}), last: 1})"),
        "more]\"],\"last\":1}",
    );
    assert!(truncated_output.len() <= 2000);

    mcp.assert_output_contains("list_debug_globals", json!({}), "__EXECBRO__.stores.shop (Redux store)");
    mcp.assert_output_contains(
        "inspect_global",
        json!({"objectName": "__EXECBRO__", "query": "custom.till"}),
        r#"{"open":true}"#,
    );
    mcp.assert_output_contains("navigate", json!({"routeTable": true}), r#"["Shop","Workshop"]"#);
    mcp.assert_call_fails("navigate", json!({"to": "Attic"}), "there is: Shop, Workshop");
    mcp.assert_call_fails("navigate", json!({"to": "/orders"}), "no Expo Router");
    mcp.call("navigate", json!({"to": "Workshop", "params": {"id": 7}}));
    mcp.wait_for_screen_text("route: Workshop {\"id\":7}");
    mcp.assert_output_contains(
        "redux_dispatch",
        json!({"action": {"type": "add"}, "returnPath": "count"}),
        "[\"count\"]\ncount: 1",
    );
    mcp.wait_for_screen_text("Workshop 1");
    mcp.assert_call_fails("redux_get_state", json!({"path": "cart"}), "there is: count, session");
    mcp.assert_call_fails("input_text", json!({"text": "a1", "textMatch": "Digits"}), "the field holds \"1\"");
}

fn check_gestures(mcp: &mut Mcp) {
    mcp.repeat_until_visible("tap", json!({"testID": "Fetch", "duration": 900}), "\"Held\"");
    mcp.assert_output_contains("swipe", json!({"direction": "down"}), "Nothing on the screen changed.");
    mcp.repeat_until_visible("swipe", json!({"direction": "up"}), "\"Row 9\"");
    mcp.assert_output_contains("tap", json!({"text": "Row 30"}), "text \"Row 30\"");
    let pinch = merge_json(find_point(&mcp.wait_for_screen_text("#map"), "#map"), &json!({"direction": "out"}));
    mcp.call("pinch", pinch);
    mcp.wait_for_screen_text("2 fingers");
}

fn check_secret_redaction(mcp: &mut Mcp, api: &Api) {
    mcp.assert_output_contains(
        "input_text",
        json!({"testID": "password", "text": PASSWORD}),
        "[hidden, 18 characters]",
    );
    mcp.call("tap", json!({"text": "Sign in"}));
    mcp.wait_for_screen_text("Signed in");
    mcp.call("tap", json!({"testID": "Fetch"}));
    mcp.wait_for_screen_text("fetch 200");
    let requests =
        mcp.assert_output_contains("get_network_requests", json!({}), "GET https://config.test/flags -> 200");
    let login = find_entry_id(&requests, "/login?api_key=[secret:");
    let me = find_entry_id(&requests, "/me -> 200");
    mcp.wait_for_output("get_request_details", json!({"requestId": login}), "\"note\":\"keep [secret:");
    mcp.assert_output_contains("get_request_details", json!({"requestId": login, "maxBodyLength": 27}), "(cut from ");
    mcp.assert_output_contains("get_request_details", json!({"requestId": me}), "authorization: Bearer [secret:");
    mcp.wait_for_output("get_request_details", json!({"requestId": me, "query": "plan.tier"}), "plan.tier: \"gold\"");
    mcp.assert_output_contains(
        "get_network_requests",
        json!({"summary": true, "method": "post"}),
        "1 requests, 0 mocked",
    );
    mcp.assert_output_contains("search_network", json!({"urlPattern": "planted"}), "No requests.");
    mcp.assert_output_contains(
        "search_logs",
        json!({"text": "the engine"}),
        "warn before the engine {\"password\":\"[secret:",
    );
    mcp.assert_output_contains("search_logs", json!({"text": "planted"}), "No log has that text.");
    mcp.assert_output_contains("search_logs", json!({"text": "SIGNED IN"}), "warn signed in with [secret:");
    mcp.assert_output_contains("redux_get_state", json!({"path": "session.accessToken"}), "\"[secret:");
    mcp.assert_output_contains(
        "execute_in_app",
        json!({"expression": "store.getState().session.accessToken"}),
        "[secret:",
    );
    mcp.assert_output_contains("inspect_component", json!({"componentName": "Workshop"}), "state: [1,\"[secret:");
    mcp.assert_output_contains("list_secrets", json!({}), &format!("for {}", api.url("")));

    let url = api.url("/me");
    let code = "store.getState().session.accessToken";
    let capture_output = mcp.assert_output_contains(
        "vault_capture",
        json!({"expression": code, "origin": api.url("")}),
        "Kept as [secret:",
    );
    let handle = capture_output.split([' ', ',']).nth(2).unwrap();
    mcp.assert_call_fails("vault_capture", json!({"expression": code, "origin": "other.test"}), "does not belong to");
    mcp.assert_output_contains("http_request", json!({"url": url}), "401\n");
    mcp.assert_output_contains("http_request", json!({"url": url, "auth": {"secret": handle}}), "\"name\":\"Ann\"");
    mcp.assert_output_contains(
        "http_request",
        json!({"url": url, "auth": {"secret": handle, "header": "X-Key"}}),
        "set-cookie: [secret:",
    );
    let other_api = Api::start();
    mcp.assert_call_fails(
        "http_request",
        json!({"url": other_api.url("/me"), "auth": {"secret": handle}}),
        "never seen going to",
    );
    mcp.assert_output_contains("app_request", json!({"url": url}), "\"name\":\"Ann\"");
    mcp.assert_output_contains("app_request", json!({"url": url, "auth": "none"}), "401\n");
    mcp.assert_output_contains("app_request", json!({"url": other_api.url("/me")}), "401\n");
    mcp.assert_output_contains("network_replay", json!({"requestId": me}), "200\n");
    mcp.assert_output_contains("network_replay", json!({"requestId": login, "body": "{}"}), "401\n");
    mcp.assert_call_fails(
        "network_replay",
        json!({"requestId": me, "url": other_api.url("/me")}),
        "stays on its origin",
    );
}

fn check_network_mocks(mcp: &mut Mcp) {
    let rule = |parts: Value| merge_json(json!({"action": "add", "url": "/me"}), &parts);
    let press = |mcp: &mut Mcp, button: &str, expected_text: &str| {
        mcp.call("tap", json!({"testID": button, "verify": false}));
        mcp.wait_for_screen_text(expected_text);
    };
    mcp.call("network_mock", rule(json!({"networkError": true, "times": 2})));
    mcp.call(
        "network_mock",
        rule(json!({"url": "/m.$/", "set": {"plan.tier": "tin"}, "remove": ["name"], "times": 2})),
    );
    mcp.call("network_mock", rule(json!({"status": 503, "body": "busy", "delayMs": 50, "times": 2})));
    let tampered = r#"200 {\"plan\":{\"tier\":\"tin\"}}"#;
    press(mcp, "Fetch", "Failed: Network request failed");
    press(mcp, "Xhr", "Failed: xhr failed");
    for outcome in [tampered, "503 busy", r#"200 {\"name\":\"Ann\""#] {
        press(mcp, "Fetch", &format!("fetch {outcome}"));
        press(mcp, "Xhr", &format!("xhr {outcome}"));
    }
    assert_eq!(mcp.call("search_network", json!({"urlPattern": "/me"})).matches("[MOCKED: m").count(), 6);
    let run = |mcp: &mut Mcp, code: &str| mcp.call("execute_in_app", json!({"expression": code}));
    let is_web = mcp.device == "web";
    if is_web {
        run(
            mcp,
            "globalThis.heard = []; ononline = onoffline = (event) => heard.push(event.type, navigator.onLine); 0",
        );
    }
    mcp.call("network_condition", json!({"mode": "offline"}));
    press(mcp, "Fetch", "Failed: Network request failed");
    mcp.call("network_condition", json!({"mode": "slow", "latencyMs": 30}));
    if is_web {
        assert_contains(&run(mcp, "heard.join()"), "offline,false,online,");
    }
    press(mcp, "Xhr", "xhr 200");
    mcp.call("network_condition", json!({"mode": "normal"}));
    mcp.assert_output_contains("get_network_requests", json!({"maxRequests": 1}), "[MOCKED: slow]");
    mcp.assert_call_fails("network_mock", rule(json!({"url": "/(a+)+/", "status": 500})), "nested repetition");
    mcp.assert_call_fails("network_mock", rule(json!({})), "would change nothing");
    mcp.assert_output_contains("network_mock", json!({"action": "remove", "id": "m1"}), "Removed");
    mcp.assert_output_contains("network_mock", json!({"action": "list"}), "\"id\":\"m3\",\"hits\":2");
    mcp.assert_output_contains("clear_network", json!({}), "Cleared");
    mcp.assert_output_contains("get_network_requests", json!({}), "No requests.");
}

fn check_logs(mcp: &mut Mcp, app: &Path) {
    mcp.call("tap", json!({"text": "Throw"}));
    mcp.wait_for_screen_text("The app has thrown: SyntaxError");
    let thrown =
        find_entry_id(&mcp.wait_for_output("get_logs", json!({"level": "error"}), "SyntaxError"), "SyntaxError");
    mcp.assert_output_contains(
        "get_log_details",
        json!({"id": thrown}),
        &find_source_location(app, "workshop/index.tsx", "broken till"),
    );
    if mcp.device == "web" {
        mcp.assert_call_fails("logbox", json!({"action": "detect"}), "native apps only");
    } else {
        mcp.wait_for_output("logbox", json!({"action": "detect"}), "broken till");
        mcp.assert_output_contains("logbox", json!({"action": "dismiss"}), "Dismissed");
    }

    // Mock rules and logs persist across a reload.
    mcp.call("network_mock", json!({"action": "add", "url": "orders.json", "status": 500}));
    mcp.assert_output_contains("reload_app", json!({}), "this is epoch 2");
    mcp.call("tap", json!({"testID": "tab-About", "verify": false}));
    mcp.wait_for_screen_text("Running on");
    mcp.call("tap", json!({"testID": "tab-Orders", "verify": false}));
    mcp.wait_for_screen_text("The server answered 500");
    mcp.call("network_mock", json!({"action": "clear"}));
    let startup_logs = mcp.call("search_logs", json!({"text": "first line"}));
    assert_eq!(startup_logs.matches(r#"log first line {"till":{"coins":[1,2]}}"#).count(), 2, "{startup_logs}");
    assert!(!mcp.assert_output_contains("get_logs", json!({"epoch": 2}), "first line").contains("signed in"));
    mcp.assert_output_contains("get_logs", json!({"summary": true, "startFromText": "signed in"}), "warn x2");
    mcp.assert_output_contains("clear_logs", json!({}), "Cleared");
    mcp.assert_output_contains("search_logs", json!({"text": "first line"}), "No log has that text.");
}
