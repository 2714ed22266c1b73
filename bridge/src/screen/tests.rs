use serde_json::{Value, json};

use super::target::Match;
use super::*;

/// Each view is visible unless it has a `hiddenReason`, and has its own row of the screen unless it has a `frame`.
pub(crate) fn create_screen(views: Value) -> Screen {
    let mut views: Vec<View> = serde_json::from_value(views).unwrap();
    for id in 0..views.len() {
        let depth = views[id].parent.map_or(0, |parent| views[parent].depth + 1);
        let view = &mut views[id];
        view.id = id;
        view.depth = depth;
        view.frame = view.frame.or(Some([0.0, 20.0 * id as f64, 100.0, 20.0]));
        view.visible_frame = view.frame.filter(|_| view.hidden_reason.is_none());
    }
    Screen { views, size: (100.0, 2000.0), ..Screen::default() }
}

fn match_text<'a>(screen: &'a Screen, text: &str, purpose: Purpose) -> Match<'a> {
    screen.match_query(Query { selector: Selector::TestIdOrText(text), purpose, index: None }, None)
}

#[test]
fn tap_prefers_exact_control_match_even_offscreen() {
    let screen = create_screen(json!([
        {"kind": "text", "text": "Sign in"},
        {"kind": "button", "text": "Sign\u{a0}in", "hiddenReason": "keyboard"},
        {"kind": "button", "text": "Row 15"},
        {"kind": "button", "text": "Row 1", "hiddenReason": "clipped", "canScrollTo": true},
        {"kind": "button", "text": "Delete", "hiddenReason": "covered"},
    ]));
    assert_eq!(match_text(&screen, "sign in", Purpose::Tap), Match::Available(&screen.views[1]));
    assert_eq!(match_text(&screen, "sign in", Purpose::Read), Match::Available(&screen.views[0]));
    assert_eq!(match_text(&screen, "Row 1", Purpose::Tap), Match::Available(&screen.views[3]));
    assert_eq!(match_text(&screen, "Delete", Purpose::Tap), Match::Hidden(&screen.views[4]));
    assert_eq!(match_text(&screen, "Delete", Purpose::Read), Match::Hidden(&screen.views[4]));
    assert_eq!(match_text(&screen, "Row", Purpose::Type), Match::Missing);
}

#[test]
fn partial_match_requires_word_boundaries() {
    let cases = [
        ("Unfollow", "Follow", false),
        ("Facebook", "OK", false),
        ("Order 200", "Order 2", false),
        ("Total 1,250.50", "Total 1", false),
        ("Total 1,250.50", "50", false),
        ("Отписаться", "писать", false),
        ("Cafe\u{301}", "Cafe", false),
        ("注文200件", "注文2", false),
        ("Unfollow or follow", "Follow", true),
        ("Order 2, shipped.", "Order 2", true),
        ("Total:$5", "$5", true),
        ("\u{2714}\u{fe0f}Done", "Done", true),
        ("ユーザーを保存する", "保存", true),
        ("ユーザーID", "ID", true),
        ("บันทึกข้อมูล", "บันทึก", true),
    ];
    for (text, target, is_match_expected) in cases {
        let screen = create_screen(json!([{"kind": "button", "text": text}]));
        for purpose in [Purpose::Tap, Purpose::Read] {
            let is_match = match_text(&screen, target, purpose) != Match::Missing;
            assert_eq!(is_match, is_match_expected, "{target:?} in {text:?}");
        }
    }
}

#[test]
fn undisplayed_text_matches_actions_but_not_reads() {
    let screen = create_screen(json!([
        {"kind": "button", "text": "Annual report", "visibleText": "Annual …"},
        {"kind": "input", "placeholder": "Email", "value": "ann"},
    ]));
    assert_eq!(match_text(&screen, "Annual", Purpose::Read), Match::Available(&screen.views[0]));
    assert_eq!(match_text(&screen, "report", Purpose::Read), Match::Missing);
    assert_eq!(match_text(&screen, "report", Purpose::Tap), Match::Available(&screen.views[0]));
    assert_eq!(match_text(&screen, "Email", Purpose::Read), Match::Missing);
    assert_eq!(match_text(&screen, "Email", Purpose::Type), Match::Available(&screen.views[1]));
}

#[test]
fn route_omits_expo_root_and_empty_params() {
    let route = Route { name: "__root > explore".into(), params: Some(json!({})), history: Vec::new() };
    assert_eq!(route.normalize(), Route { name: "explore".into(), params: None, history: Vec::new() });
}

#[test]
fn options_and_icon_names_match_taps_only() {
    let screen = create_screen(json!([
        {"kind": "select", "text": "Medium", "options": ["Medium", "Large"]},
        {"kind": "text", "icon": "check"},
    ]));
    assert_eq!(match_text(&screen, "large", Purpose::Tap), Match::Option(&screen.views[0], 1));
    assert_eq!(match_text(&screen, "large", Purpose::Read), Match::Missing);
    assert_eq!(match_text(&screen, "check", Purpose::Tap), Match::Available(&screen.views[1]));
    assert_eq!(match_text(&screen, "check", Purpose::Read), Match::Missing);
    assert_eq!(match_text(&screen, "icon:check", Purpose::Read), Match::Available(&screen.views[1]));
}

#[test]
fn form_container_caption_excludes_child_text() {
    let screen = create_screen(json!([
        {"kind": "button", "frame": [0, 0, 100, 200]},
        {"kind": "text", "text": "Sign in", "parent": 0},
        {"kind": "input", "parent": 0},
        {"kind": "button", "parent": 0},
        {"kind": "text", "text": "Sign in", "parent": 3},
    ]));
    let captions = Vec::from_iter(screen.get_listed_views().map(|view| screen.format_caption(view)));
    assert_eq!(captions, ["button", "text \"Sign in\"", "input", "button \"Sign in\""]);
    assert_eq!(match_text(&screen, "Sign in", Purpose::Tap), Match::Available(&screen.views[4]));
}

#[test]
fn accessibility_tree_hides_covered_and_typed_text() {
    let react_screen = create_screen(json!([
        {"kind": "text", "text": "Balance", "hiddenReason": "covered"},
        {"kind": "input", "value": "Milk"},
        {"kind": "button", "hiddenReason": "covered"},
    ]));
    let mut screen =
        create_screen(json!([{"text": "Balance"}, {"text": "Milk"}, {"text": "Close"}, {"text": "Balance"}]));
    screen.hide_views_known_from(&react_screen);
    assert_eq!(Vec::from_iter(screen.views.iter().map(View::is_visible)), [false, false, false, true]);
}

#[test]
fn long_diff_lists_additions_and_counts_omissions() {
    let create_rows = |count: usize, unit: &str| {
        Vec::from_iter((0..count).map(|key| json!({"kind": "text", "key": key, "text": format!("{key} {unit}")})))
    };
    let before = create_screen(create_rows(90, "km").into());
    let after = create_screen(
        [create_rows(90, "mi"), vec![json!({"kind": "text", "key": 90, "text": "Saved"})]].concat().into(),
    );
    let lines = after.describe_changes_since(&before);
    assert_eq!(lines[0], "+ (50, 1810) text \"Saved\"");
    assert_eq!(
        lines[80..],
        ["Not listed: 11 of 91 additions and 90 of 90 removals. get_screen_state lists the whole screen."]
    );
    assert_eq!(
        create_screen(json!([])).describe_changes_since(&before)[30..],
        ["Not listed: 60 of 90 removals. get_screen_state lists the whole screen."]
    );
}

#[test]
fn diff_reports_moved_view() {
    let before = create_screen(json!([{"kind": "text", "text": "Total"}]));
    let after = create_screen(json!([{"kind": "text", "text": "Total", "frame": [0, 40, 100, 20]}]));
    let expected =
        "No element appeared or disappeared, but 1 changed position or size. The first is now (50, 50) text \"Total\"";
    assert_eq!(after.describe_changes_since(&before), [expected]);
    assert_eq!(before.describe_changes_since(&before), [""; 0]);
}

#[test]
fn under_a_native_dialog_only_its_own_views_are_visible_until_it_is_known_to_have_closed() {
    let app_button = json!({"kind": "button", "text": "Delete", "frame": [0, 0, 100, 20]});
    let dialog_button = json!({"kind": "button", "text": "DELETE", "frame": [0, 10, 100, 20]});
    let select_visible_texts = |is_overdue: bool, native_views: Value| {
        let native_overlay = Some(NativeOverlay::Dialog { texts: vec!["Delete".into()], is_overdue });
        let react_screen = Screen { native_overlay, ..create_screen(json!([app_button])) };
        let screen = react_screen.select_overlay_views(create_screen(native_views))?;
        Some(Vec::from_iter(screen.views.into_iter().filter(View::is_visible).map(|view| view.text)))
    };
    assert_eq!(select_visible_texts(true, json!([app_button, dialog_button])), Some(vec!["DELETE".to_owned()]));
    assert_eq!(select_visible_texts(false, json!([app_button])), Some(vec![]));
    assert_eq!(select_visible_texts(true, json!([])), Some(vec![]));
    assert_eq!(select_visible_texts(true, json!([app_button])), None);
}
