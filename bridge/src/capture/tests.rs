use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};
use jiff::SignedDuration;

use super::clock::is_explained_by_time;
use super::*;

const CHARACTER_WIDTH: i32 = 6;

fn get_time(elapsed_minutes: i64) -> CaptureTime {
    let start: jiff::Timestamp = "2027-01-31T09:59:30Z".parse().unwrap();
    CaptureTime { timestamp: start + SignedDuration::from_mins(elapsed_minutes), utc_offset_seconds: 0 }
}

fn create_text(text: &str, left: i32, top: i32) -> Element {
    let frame = Rectangle([left, top, CHARACTER_WIDTH * text.len() as i32, 12]);
    Element { kind: ElementKind::Text, text: text.into(), style: BTreeMap::new(), frame }
}

fn create_shape(kind: ElementKind, frame: [i32; 4]) -> Element {
    Element { kind, text: String::new(), style: BTreeMap::new(), frame: Rectangle(frame) }
}

fn set_style(mut element: Element, name: &str, value: &str) -> Element {
    element.style.insert(name.into(), value.into());
    element
}

/// Fills each element's frame with a colour that depends on its text and style, and then each of `overlays`.
fn render(elements: &[Element], overlays: &[([i32; 4], u8)]) -> ScreenCapture {
    let compute_color = |element: &Element| {
        let mut hasher = DefaultHasher::new();
        (&element.text, &element.style).hash(&mut hasher);
        let [red, green, blue, ..] = hasher.finish().to_le_bytes();
        [red, green, blue]
    };
    let mut image = RgbImage::from_pixel(160, 200, Rgb([255; 3]));
    let fills = elements.iter().map(|element| (element.frame.0, compute_color(element)));
    for ([left, top, width, height], color) in fills.chain(overlays.iter().map(|(frame, gray)| (*frame, [*gray; 3]))) {
        image::imageops::replace(
            &mut image,
            &RgbImage::from_pixel(width as u32, height as u32, Rgb(color)),
            left.into(),
            top.into(),
        );
    }
    let mut png = Vec::new();
    image.write_to(&mut Cursor::new(&mut png), ImageFormat::Png).unwrap();
    ScreenCapture {
        png,
        elements: elements.to_vec(),
        earlier_samples: Vec::new(),
        animated_frames: Vec::new(),
        system_frames: Vec::new(),
        time: get_time(0),
    }
}

/// A screen with one text in each row.
pub(crate) fn create_capture(texts: &[&str]) -> ScreenCapture {
    render(&Vec::from_iter(texts.iter().zip(0..).map(|(text, row)| create_text(text, 0, 30 * row))), &[])
}

fn list_changes(bases: [&ScreenCapture; 2], capture: &ScreenCapture) -> Vec<String> {
    compare_screens(&bases, &[capture]).unwrap().map_or_default(|difference| difference.changes)
}

fn has_text_changed(first: &[&str], second: &[&str], last: &[&str]) -> bool {
    !list_changes([&create_capture(first), &create_capture(second)], &create_capture(last)).is_empty()
}

#[test]
fn word_colour_spacing_and_image_changes_count_beside_a_clock() {
    let create_screen = |clock: &str, title: Element, overlays: &[([i32; 4], u8)]| {
        render(&[create_text(clock, 0, 0), title, create_shape(ElementKind::Graphic, [0, 100, 40, 40])], overlays)
    };
    let title = create_text("Your cart", 0, 40);
    let bases = ["tick 17", "tick 21"].map(|clock| create_screen(clock, title.clone(), &[]));
    let compare =
        |title: Element, overlays: &[_]| list_changes(bases.each_ref(), &create_screen("tick 305", title, overlays));

    assert_eq!(compare(title.clone(), &[]), [""; 0]);
    assert_eq!(compare(create_text("Your bag", 0, 40), &[]), [r#"the text "Your cart" is now "Your bag""#]);
    assert_eq!(
        compare(set_style(title.clone(), "color", "red"), &[]),
        [r#"the text "Your cart" has color red instead of none"#]
    );
    assert_eq!(
        compare(create_text("Your cart", 0, 42), &[]),
        [r#"the text "Your cart" is 54x12 at (0, 42) instead of 54x12 at (0, 40)"#]
    );
    assert_eq!(compare(title, &[([8, 108, 12, 12], 0)]).len(), 1);
}

#[test]
fn random_text_is_noise_but_its_label_is_not() {
    assert!(!has_text_changed(&["Die: 1"], &["Die: 6"], &["Die: 3"]));
    assert!(has_text_changed(&["Die: 1"], &["Die: 6"], &["Roll: 3"]));
    assert!(!has_text_changed(&["2 items"], &["7 items"], &["1 item"]));
    assert!(has_text_changed(&["2 items"], &["7 items"], &["4 orders"]));
    assert!(!has_text_changed(&["Tip: rest"], &["Tip: eat well"], &["Tip: run"]));
    assert!(has_text_changed(&["Tip: rest"], &["Tip: eat well"], &["Hint: run"]));
    assert!(!has_text_changed(&["The first quote"], &["The second one"], &["Another"]));
    assert!(has_text_changed(&["3 items"], &["3 items"], &["4 items"]));
    assert!(has_text_changed(&["1", "Title"], &["6", "Title"], &["3", "Title", "Footer"]));
    assert!(has_text_changed(&["1", "Title"], &["6", "Title"], &["3"]));
}

#[test]
fn shuffled_list_and_random_length_are_noise() {
    assert!(!has_text_changed(&["fig", "pear", "lime"], &["fig", "lime", "pear"], &["pear", "plum", "lime"]));
    assert!(!has_text_changed(&["fig"], &["pear", "lime", "plum"], &["kiwi", "date", "yam", "nut"]));
    assert!(has_text_changed(&["fig", "pear"], &["fig", "pear"], &["pear", "fig"]));
}

#[test]
fn wider_clock_moves_only_its_own_row() {
    let create_screen = |clock: &str, elapsed_minutes: i64, footer_left: i32| {
        let label = create_text("local", CHARACTER_WIDTH * clock.len() as i32, 0);
        let elements = [create_text(clock, 0, 0), label, create_text("Footer", footer_left, 60)];
        ScreenCapture { time: get_time(elapsed_minutes), ..render(&elements, &[]) }
    };
    let base = create_screen("9:59", 0, 0);
    assert_eq!(list_changes([&base; 2], &create_screen("12:59", 180, 0)), [""; 0]);
    assert_eq!(list_changes([&base; 2], &create_screen("12:59", 180, 4)).len(), 1);
    assert_ne!(list_changes([&base; 2], &create_screen("12:59", 5, 0)), [""; 0]);
}

#[test]
fn elapsed_time_explains_only_clocks_and_dates() {
    const DAY: i64 = 24 * 60;
    let cases = [
        ("9:59 AM", "10:00 AM", 1, true),
        ("9:59 AM", "2:59 PM", 300, true),
        ("Tokyo 18:59", "Tokyo 23:58", 300, true),
        ("Ends in 07:30:10", "Ends in 02:30:45", 300, true),
        ("Sunday, January 31st", "Monday, February 1st", DAY, true),
        ("1/31/2027", "2/1/2027", DAY, true),
        ("2027-01-31", "2027-02-01", DAY, true),
        ("Sonntag, 31. Januar", "Montag, 1. Februar", DAY, true),
        ("Good morning, Ann", "Good afternoon, Ann", 300, true),
        ("Saved just now", "Saved 5 hours ago", 300, true),
        ("Opens at 9:00", "Opens at 10:00", 5, false),
        ("Updated 9:59", "Refreshed 10:00", 1, false),
        ("Closed on Sunday", "Closed on Monday", 5, false),
        ("Good morning", "Good evening", -20, false),
        ("3 items", "4 items", DAY, false),
        ("$6.50", "$6.51", 1, false),
    ];
    for (old, new, elapsed_minutes, expected) in cases {
        assert_eq!(
            is_explained_by_time((old, get_time(0)), (new, get_time(elapsed_minutes))),
            expected,
            "{old} -> {new}"
        );
    }
}

#[test]
fn animation_of_the_base_is_noise_and_a_new_one_is_a_change() {
    let create_box =
        |left: i32, color: &str| set_style(create_shape(ElementKind::Box, [left, 80, 20, 20]), "color", color);
    let create_screen = |earlier_left: i32, left: i32, color: &str| ScreenCapture {
        earlier_samples: vec![vec![create_box(earlier_left, color)]],
        ..render(&[create_box(left, color)], &[])
    };
    let base = create_screen(0, 10, "red");
    assert_eq!(list_changes([&base; 2], &create_screen(100, 120, "red")), [""; 0]);
    assert_eq!(list_changes([&base; 2], &create_screen(100, 120, "blue")).len(), 1);
    let static_base = render(&[create_box(0, "red")], &[]);
    assert_eq!(list_changes([&static_base; 2], &create_screen(100, 120, "red")).len(), 1);
}

#[test]
fn blinking_element_hides_no_other_text() {
    let base = ScreenCapture {
        earlier_samples: vec![create_capture(&["Title", "LIVE"]).elements],
        ..create_capture(&["Title"])
    };
    assert_eq!(list_changes([&base; 2], &create_capture(&["Title", "LIVE"])), [""; 0]);
    assert_eq!(list_changes([&base; 2], &create_capture(&["Title", "Sale"])), [r#"the text "Sale" is new"#]);
}

#[test]
fn pixel_noise_masks_the_whole_graphic() {
    let video = [create_shape(ElementKind::Graphic, [0, 0, 160, 100])];
    let bases = [10, 90].map(|gray| render(&video, &[([0, 0, 8, 8], gray)]));
    assert_eq!(list_changes(bases.each_ref(), &render(&video, &[([120, 70, 20, 20], 0)])), [""; 0]);
    assert_eq!(list_changes(bases.each_ref(), &render(&video, &[([120, 150, 20, 20], 0)])).len(), 1);
}

#[test]
fn status_bar_and_caret_are_ignored_but_field_text_is_not() {
    let create_screen = |text: &str, overlays: &[([i32; 4], u8)]| {
        let field = Element { text: text.into(), ..create_shape(ElementKind::Field, [0, 60, 160, 20]) };
        ScreenCapture { system_frames: vec![Rectangle([0, 0, 160, 24]), field.frame], ..render(&[field], overlays) }
    };
    let base = create_screen("Milk", &[]);
    assert_eq!(list_changes([&base; 2], &create_screen("Milk", &[([4, 4, 30, 12], 0), ([30, 62, 4, 16], 0)])), [""; 0]);
    assert_eq!(list_changes([&base; 2], &create_screen("MILK", &[])).len(), 1);
}

#[test]
fn restructured_elements_with_equal_pixels_are_the_same_screen() {
    let base = create_capture(&["Total 12"]);
    let elements =
        vec![create_shape(ElementKind::Box, [0, 0, 160, 200]), create_text("Total", 0, 0), create_text("12", 36, 0)];
    assert_eq!(list_changes([&base; 2], &ScreenCapture { elements, ..base.clone() }), [""; 0]);
}

#[test]
fn any_matching_pair_of_runs_is_the_same_screen() {
    let [old, new] = ["Old stock", "New arrivals"].map(|text| create_capture(&[text]));
    assert_eq!(compare_screens(&[&old], &[&new, &old]).unwrap(), None);
    assert!(compare_screens(&[], &[&new]).is_err());
}

#[test]
fn difference_image_separates_changes_from_noise() {
    let [first, second, last] = [["1", "Buy"], ["6", "Buy"], ["3", "Pay"]].map(|texts| create_capture(&texts));
    let difference = compare_screens(&[&first, &second], &[&last]).unwrap().unwrap();
    let image = pixels::decode_png(&difference.image).unwrap();
    let colors = [(2, 2), (2, 32), (100, 100)].map(|(x, y)| image.get_pixel(x, y).0);
    assert_eq!(colors, [[150, 190, 255], [230, 0, 90], [255, 255, 255]]);
}

#[test]
fn saved_capture_loads_unchanged() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("flows/checkout.png");
    let capture = create_capture(&["Your cart"]);
    capture.save(&file).unwrap();
    assert_eq!(ScreenCapture::load(&file).unwrap(), capture);
}
