//! Visibility and target resolution on the screens of `tests/apps/gallery`, which use real libraries.

use std::process::Child;

use serde_json::{Value, json};

use crate::support::*;

/// An app with its own Metro, and an MCP client for it.
struct Gallery {
    mcp: Mcp,
    metro: Child,
}

impl Drop for Gallery {
    fn drop(&mut self) {
        let _ = self.metro.kill().and(self.metro.wait());
    }
}

impl Gallery {
    /// `installation` names the directory in `target/tools` that has the app's dependencies.
    fn start(env: &TestEnvironment, app_directory: &std::path::Path, installation: &str) -> Self {
        let metro = env.start_metro_with_installation(app_directory, installation, &[]);
        Self { mcp: Mcp::start(&mut env.create_execbro_command()), metro }
    }

    fn connect_browser(&mut self, env: &TestEnvironment) {
        self.mcp.assert_output_contains(
            "connect_metro",
            json!({"port": env.first_port, "web": true}),
            "connected to browser",
        );
        self.mcp.device = "web";
    }

    fn show_scene(&mut self, name: &str) {
        self.mcp.call("execute_in_app", json!({"expression": format!("showScene({name:?})")}));
    }

    #[track_caller]
    fn tap_text(&mut self, text: &str) -> String {
        self.mcp.call("tap", json!({"text": text}))
    }

    /// Waits for a screen state with all of `visible` and none of `hidden`. On the web, it must also agree with the
    /// browser's hit testing.
    #[track_caller]
    fn assert_screen(&mut self, visible: &[&str], hidden: &[&str]) -> String {
        wait_until(&format!("the screen has {visible:?} and not {hidden:?}"), || {
            let state = self.mcp.call("get_screen_state", json!({"fullText": true}));
            let is_expected =
                visible.iter().all(|text| state.contains(text)) && !hidden.iter().any(|text| state.contains(text));
            (is_expected && (self.mcp.device != "web" || self.matches_browser_hit_testing(&state))).then_some(state)
        })
    }

    fn matches_browser_hit_testing(&mut self, state: &str) -> bool {
        let oracle = include_str!("hit-test-oracle.js");
        let expression = format!("({})({})", oracle.trim_end().trim_end_matches(';'), json!(state));
        let result = self.mcp.call("execute_in_app", json!({"expression": expression, "maxResultLength": 20_000}));
        let result: Value = serde_json::from_str(&result).unwrap();
        result["mismatches"] == json!([]) && result["rowCount"] != 0 && result["controlCount"] != 0
    }

    fn check_tabs_and_native_stack(&mut self) {
        self.show_scene("navigation");
        self.assert_screen(&["Latest posts", "#tab-search", "Profile\""], &["No results yet"]);
        self.mcp.assert_output_contains("tap", json!({"testID": "tab-search"}), "text \"No results yet\"");
        self.assert_screen(&["No results yet"], &["Latest posts", "Open details"]);
        self.tap_text("Profile");
        self.assert_screen(&["Signed in as Ann"], &["No results yet"]);
        self.tap_text("Feed");
        self.tap_text("Open details");
        self.assert_screen(&["text \"Post 7\"", "Close details"], &["Latest posts", "#tab-search"]);
        self.tap_text("Close details");
        self.tap_text("Write a post");
        self.assert_screen(&["Discard draft"], &["Latest posts", "#tab-search"]);
        self.tap_text("Discard draft");
        self.assert_screen(&["Latest posts"], &["Discard draft"]);
    }

    fn check_javascript_stack(&mut self) {
        self.show_scene("stack");
        self.assert_screen(&["Two unread"], &[]);
        self.tap_text("Read message");
        self.assert_screen(&["Write reply"], &["Two unread"]);
        self.tap_text("Write reply");
        self.assert_screen(&["Discard reply"], &["Write reply"]);
    }

    fn check_overlays(&mut self) {
        self.show_scene("overlay");
        let state = self.assert_screen(&["Welcome aboard"], &["Delete all", "Pressed"]);
        assert_contains(&state, "elements behind another screen, a modal or an overlay.");
        self.mcp.assert_call_fails(
            "tap",
            json!({"text": "Delete all"}),
            "is covered by the view that contains \"Skip intro\"",
        );
        // The covered button has the same frame as this one.
        let point = super::tools_on_any_device::find_point(&state, "Skip intro");
        self.mcp.assert_output_contains("tap", point, ", on button \"Skip intro\"");
        self.assert_screen(&["Pressed nothing", "button blocked \"Intercepted\""], &["Welcome", "Collapsed", "Faded"]);
        self.mcp.assert_call_fails(
            "tap",
            json!({"text": "Intercepted"}),
            "the view #shield intercepts every touch on it",
        );
        for title in ["Half covered", "Tinted"] {
            self.tap_text(title);
            self.mcp.wait_for_screen_text(&format!("Pressed {title}"));
        }
    }

    fn check_modals(&mut self) {
        self.show_scene("modal");
        for (opener, size) in [("Open sheet", "Large"), ("Open full screen", "Medium")] {
            self.mcp.wait_for_screen_text(opener);
            self.tap_text(opener);
            self.assert_screen(&["Small"], &["Chose", opener]);
            self.tap_text(size);
            self.assert_screen(&[&format!("Chose {size}")], &["Small"]);
        }
    }

    fn check_lists(&mut self) {
        self.show_scene("list");
        self.assert_screen(&["\"Row 0\"", "\"New\"", "scrolled out of view"], &["Row 25", "Chip 11"]);
        // Beside the screen, under the floating button, mounted below the screen, and not mounted in each direction.
        for title in ["Chip 11", "Row 14", "Row 25", "Row 119", "Row 30"] {
            assert_contains(&self.tap_text(title), &format!("button \"{title}\""));
            self.mcp.wait_for_screen_text(&format!("Pressed {}", title.replace(' ', "-")));
        }
        self.mcp.assert_call_fails(
            "tap",
            json!({"testID": "absent"}),
            "nothing on the screen has the testID \"absent\"",
        );
        self.assert_screen(&["\"Row 30\""], &["\"Row 0\""]);
    }

    fn check_sections(&mut self) {
        self.show_scene("sections");
        self.mcp.wait_for_screen_text("text \"Shaded caption\"");
        for text in ["Collapsed action", "Side action"] {
            self.mcp.assert_call_fails("tap", json!({"text": text, "strategy": "fiber"}), "no scrolling reaches it");
        }
        // In a pager that is itself below the screen.
        self.tap_text("Finish tour");
        self.mcp.wait_for_screen_text("Tour finished");
    }

    fn check_paper(&mut self) {
        self.show_scene("paper");
        let expected = [
            "button #deck \"Verbs 20 cards\"",
            "button #like icon:heart",
            "button #remove icon:delete \"Remove deck\"",
        ];
        self.assert_screen(&expected, &[") view", "-text ", "icon:unnamed"]);
        // The icon button is at the center of the card.
        for (input, pressed) in [
            (json!({"testID": "deck"}), "deck"),
            (json!({"testID": "like"}), "like"),
            (json!({"text": "magnify"}), "search"),
        ] {
            self.mcp.call("tap", input);
            self.mcp.wait_for_screen_text(&format!("Pressed {pressed}"));
        }
        self.mcp.assert_output_contains("input_text", json!({"textMatch": "Email", "text": "ann"}), "holds \"ann\"");
        self.tap_text("Remove deck");
        self.assert_screen(&["Are you sure?", "\"Keep\""], &["Verbs", "Decks", ") view"]);
    }

    fn check_nativewind(&mut self) {
        self.show_scene("nativewind");
        self.assert_screen(&["Show offer"], &["hint"]);
        self.tap_text("Show offer");
        self.assert_screen(&["No thanks"], &["Show offer"]);
    }

    fn check_drawer_and_bottom_sheet(&mut self) {
        self.show_scene("drawer");
        self.assert_screen(&["Open the menu"], &["Archive"]);
        self.mcp.assert_call_fails("tap", json!({"text": "Archive"}), "no scrolling reaches it");
        self.tap_text("Open the menu");
        self.assert_screen(&["Archive"], &["Open the menu"]);
        self.tap_text("Archive");
        self.assert_screen(&["Nothing is stored"], &["Library"]);

        self.show_scene("sheet");
        self.assert_screen(&["Show filters"], &["Only in stock"]);
        self.tap_text("Show filters");
        self.assert_screen(&["Only in stock"], &["Show filters"]);
        self.tap_text("Apply");
        self.assert_screen(&["Show filters"], &["Only in stock"]);
    }

    fn check_dom_elements(&mut self) {
        self.show_scene("dom");
        let expected =
            [r#"select #size options ["Small","Medium","Large"] label "Cup" "Medium""#, "button \"Export data\""];
        self.assert_screen(&expected, &["Three days", "Invisible note"]);
        self.mcp.assert_output_contains("tap", json!({"text": "Large"}), "text \"Pressed nothing with size l\"");
        self.mcp.assert_call_fails(
            "input_text",
            json!({"testID": "size", "text": "Huge"}),
            "\"Huge\" is not an option of",
        );
        self.mcp.assert_call_fails(
            "input_text",
            json!({"text": "a", "index": 5}),
            "no visible field is at index 5. The visible fields are:",
        );
        self.mcp.assert_output_contains("tap", json!({"text": "Synchronize"}), "found through accessibility");
        self.mcp.assert_output_contains("tap", json!({"text": "Redeem voucher"}), "found through OCR");
        self.mcp.wait_for_screen_text("Pressed canvas");
    }

    fn check_nested_controls(&mut self) {
        self.show_scene("nested");
        self.mcp.wait_for_screen_text("Presses: []");
        self.mcp.assert_call_fails("tap", json!({"text": "Sold out"}), "is disabled");
        self.mcp.assert_call_fails("tap", json!({"testID": "toolbar"}), "would press the button \"Redo\" inside it");
        for target in [json!({"text": "Have an account?"}), json!({"testID": "row"})] {
            let reply = self.mcp.call("tap", target);
            assert!(!reply.contains("Presses"), "{reply}");
        }
        self.mcp.call("tap", json!({"testID": "wrapper"}));
        assert_contains(&self.tap_text("Sign in"), "Presses: [save,link]");
    }

    fn check_undisplayed_text(&mut self) {
        let mut displayed = vec![
            "Beside a shape",
            "Exposed start",
            "Colored span",
            "Leading words",
            "Middle line",
            "First line",
            "Displayed hint",
        ];
        if self.mcp.device == "web" {
            displayed.extend(["Under clear pixels", "Boxless text"]);
        }
        let undisplayed = [
            "Beyond the edge",
            "Under opaque pixels",
            "Under a shape",
            "Under a curve",
            "concealed end",
            "colorless span",
            "Transparent color",
            "trailing words",
            "Clamped line",
            "Third line",
            "Replaced hint",
        ];
        let mut steps = vec![json!({"tap": "painting"})];
        steps.extend(displayed.iter().map(|text| json!({"expect": text})));
        steps.extend(undisplayed.map(|text| json!({"expectNo": text})));
        self.mcp.assert_output_contains("run_flow", json!({"steps": steps}), "passes");
    }

    /// Flows resolve visibility and targets as the tools do.
    fn check_flow(&mut self) {
        let steps = json!([
            {"tap": "overlay"}, {"expect": "Welcome aboard"}, {"expectNo": "Delete all"}, {"tap": "Skip intro"},
            {"expectNo": "Faded notice"}, {"expectNo": "Collapsed answer"}, {"expect": "Delete all"},
        ]);
        self.mcp.assert_output_contains("run_flow", json!({"steps": steps}), "passes");
        let steps = json!([
            {"tap": "dom"}, {"expect": "Export data"}, {"expect": "Medium"}, {"expectNo": "Large"},
            {"expectNo": "Folded note"}, {"expectNo": "Invisible note"}, {"expectNo": "Three days"},
            {"type": "Small", "into": "Cup"}, {"tap": "Synchronize"}, {"expect": "Pressed sync with size s"},
            {"type": "Oat milk", "into": "Comment"}, {"expectNo": "Oat milk"},
        ]);
        self.mcp.assert_output_contains("run_flow", json!({"steps": steps}), "passes");
    }
}

mod long {
    use std::time::Duration;

    use execbro_drivers::metro::Metro;
    use execbro_drivers::native::Os;

    use super::*;

    fn check_keyboard(gallery: &mut Gallery) {
        gallery.show_scene("form");
        gallery.mcp.wait_for_screen_text("Submit");
        gallery.mcp.assert_output_contains(
            "input_text",
            json!({"textMatch": "Name", "text": "Ann"}),
            "The keyboard is now shown.",
        );
        let state = gallery.assert_screen(&["The keyboard covers", " under the keyboard"], &["Submit"]);
        gallery.mcp.assert_output_contains(
            "tap",
            crate::bridge::tools_on_any_device::find_point(&state, "Check"),
            "Checked Ann",
        );
        for (suffix, button, expected) in
            [("a", "Check", "\"Checked Anna\""), ("belle", "Submit", "\"Sent Annabelle\"")]
        {
            gallery.mcp.call("input_text", json!({"textMatch": "Name", "text": suffix}));
            gallery.tap_text(button);
            gallery.mcp.wait_for_screen_text(expected);
        }
    }

    fn check_native_alert(gallery: &mut Gallery) {
        let steps = json!([
            {"tap": "alert"}, {"tap": "Delete"}, {"expect": "This is permanent"}, {"expectNo": "Draft exists"},
            {"tap": "Delete"}, {"expect": "Draft removed"}, {"expectNo": "Are you sure?"},
        ]);
        gallery.mcp.assert_output_contains("run_flow", json!({"steps": steps}), "passes");
    }

    fn check_partial_window(gallery: &mut Gallery) {
        gallery.show_scene("nested");
        gallery.mcp.wait_for_screen_text("Presses: []");
        let expression = "[...__r.getModules().values()]
            .find((module) => module.verboseName.endsWith('/Utilities/Dimensions.js')).publicModule.exports.default
            .set({window: {width: 300, height: 500, scale: 2}, screen: {width: 390, height: 844, scale: 2}})";
        gallery.mcp.call("execute_in_app", json!({"expression": expression}));
        gallery.mcp.assert_call_fails("tap", json!({"text": "Save"}), "the app's window does not fill the screen");
    }

    fn check_device(os: Os, device_id: &str) {
        let mut env = TestEnvironment::new();
        let hardware = env.install_fake_hardware();
        let app = env.create_app_checkout("tests/apps/gallery").path;
        let mut gallery = Gallery::start(&env, &app, "gallery");
        let port = env.first_port;
        Metro { app, port }.build_bundles(Some(os), Duration::from_mins(10)).unwrap();
        hardware.simulate_user_app(device_id, "dev.execbro.gallery", port);
        gallery.mcp.wait_for_output("scan_metro", json!({"startPort": port, "endPort": port}), "connected to");
        gallery.mcp.wait_for_screen_text("Gallery");
        check_native_alert(&mut gallery);
        gallery.check_undisplayed_text();
        gallery.check_nested_controls();
        gallery.check_tabs_and_native_stack();
        gallery.check_javascript_stack();
        gallery.check_overlays();
        gallery.check_modals();
        gallery.check_lists();
        gallery.check_sections();
        gallery.check_paper();
        gallery.check_nativewind();
        check_keyboard(&mut gallery);
        check_partial_window(&mut gallery);
        hardware.assert_no_unrecognized_calls();
    }

    #[test]
    fn every_gallery_target_is_reached_on_ios() {
        check_device(Os::Ios, IPHONE);
    }

    #[test]
    fn every_gallery_target_is_reached_on_android() {
        check_device(Os::Android, AVD);
    }

    #[test]
    fn expo_router_tabs_match_browser_hit_testing() {
        let env = TestEnvironment::new();
        let mut gallery = Gallery::start(&env, &env.create_app_checkout("tests/router-app").path, "routed-app");
        gallery.connect_browser(&env);
        gallery.mcp.wait_for_screen_text("Your cart");
        gallery.mcp.call("open_url", json!({"url": "/account/orders"}));
        gallery.assert_screen(&["Nothing was bought", "#tab-settings"], &["Dark mode"]);
        gallery.tap_text("Settings");
        gallery.assert_screen(&["Dark mode"], &["Nothing was bought"]);
    }

    #[test]
    fn screen_state_matches_browser_hit_testing() {
        let env = TestEnvironment::new();
        let mut gallery = Gallery::start(&env, &env.create_app_checkout("tests/apps/gallery").path, "gallery");
        gallery.connect_browser(&env);
        gallery.mcp.wait_for_screen_text("Gallery");
        gallery.check_undisplayed_text();
        gallery.check_nested_controls();
        gallery.check_tabs_and_native_stack();
        gallery.check_javascript_stack();
        gallery.check_overlays();
        // The oracle detects a missing control and a nonexistent text.
        let state = gallery.assert_screen(&["Delete all"], &[]);
        let without_button = Vec::from_iter(state.lines().filter(|line| !line.contains("Delete all"))).join("\n");
        assert!(!gallery.matches_browser_hit_testing(&without_button));
        assert!(!gallery.matches_browser_hit_testing(&format!("{state}\n(100, 1000) text \"Welcome aboard\"")));
        gallery.check_modals();
        gallery.check_lists();
        gallery.check_sections();
        gallery.check_paper();
        gallery.check_nativewind();
        gallery.check_drawer_and_bottom_sheet();
        gallery.check_dom_elements();
        gallery.check_flow();
    }
}
