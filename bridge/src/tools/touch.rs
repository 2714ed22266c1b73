//! Taps and gestures. The resolver only finds the point; the touch itself is a real one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use execbro_drivers::native::controls::Point;
use execbro_resources::{Direction, Platform};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Tool, ToolCall};
use crate::app::App;
use crate::journal::Level;
use crate::screen::resolver::{ALL_FALLBACKS, ResolveError, resolve_target};
use crate::screen::{Purpose, Query, Screen, Selector, Source, View, contains_point};
use crate::screen_driver::{ScreenDriver, compute_swipe_path};
use crate::settling::wait_for_reaction;
use crate::sources;

const MAX_GESTURE_MS: u64 = 10_000;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "tap",
            "Tap by testID, text, component or x and y, scrolling to the target. Returns what changed.",
            handle_tap,
        ),
        Tool::new(
            "swipe",
            "Swipe in a direction (up scrolls down a list) or between points. Returns what changed.",
            handle_swipe,
        ),
        Tool::new("pinch", "Pinch with two fingers; out zooms in.", handle_pinch),
        Tool::new("android_long_press", "Long press at a point.", handle_long_press).with_platform(Platform::Android),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct PostActionOptions {
    /// false: skip looking at what changed.
    verify: Option<bool>,
    #[serde(default)]
    screenshot: bool,
}

/// Takes a snapshot, runs `action`, and describes the changes. `use_accessibility` reads the accessibility tree, which
/// includes system dialogs.
pub fn perform_action(
    call: &ToolCall<'_>,
    use_accessibility: bool,
    post_action: &PostActionOptions,
    action: impl FnOnce(&ScreenDriver, &Screen) -> Result<String>,
) -> Result<String> {
    let screen_driver = call.get_screen_driver()?;
    let take_snapshot =
        || if use_accessibility { screen_driver.read_accessibility_screen() } else { screen_driver.read_screen() };
    let (before, inspection_error) = match take_snapshot() {
        Ok(screen) => (screen, None),
        Err(error) => (screen_driver.create_empty_screen()?, Some(error)),
    };
    let journal_cursor = screen_driver.app.as_deref().map(|app| (app, app.journal().sequence));
    let action_result = action(&screen_driver, &before);
    let mut lines = match inspection_error {
        Some(error) => {
            let notice = format!("The screen could not be inspected ({error:#})");
            vec![action_result.with_context(|| notice.clone())?, format!("{notice}, so what changed is unknown.")]
        }
        None if post_action.verify == Some(false) => vec![action_result?],
        None => [
            vec![action_result?],
            describe_changes(
                call,
                journal_cursor,
                &before,
                wait_for_reaction(screen_driver.app.as_deref(), &before, take_snapshot),
            ),
        ]
        .concat(),
    };
    if post_action.screenshot {
        lines.extend(
            call.capture_screen(&screen_driver, "after an action")
                .err()
                .map(|error| format!("No screenshot: {error:#}")),
        );
    }
    Ok(lines.join("\n"))
}

/// `journal_cursor` is the app, with its journal's sequence number from before the action.
pub fn describe_changes(
    call: &ToolCall<'_>,
    journal_cursor: Option<(&App, u64)>,
    before: &Screen,
    after: Result<Screen>,
) -> Vec<String> {
    let mut lines = match after.map(|after| after.describe_changes_since(before)) {
        Ok(changes) if changes.is_empty() => vec!["Nothing on the screen changed.".into()],
        Ok(changes) => changes,
        Err(error) => vec![format!("The screen could not be inspected afterwards: {error:#}")],
    };
    let mut app_error = None;
    if let Some((app, sequence)) = journal_cursor {
        app.register_credentials();
        let journal = app.journal();
        let requests = journal.exchanges.iter().filter(|entry| entry.id > sequence);
        lines.extend(requests.take(5).map(ToString::to_string));
        app_error =
            journal.app_errors.iter().find(|entry| entry.id > sequence).map(|entry| (app.port, entry.data.clone()));
        let errors = journal.logs.iter().filter(|entry| entry.id > sequence && entry.data.level == Level::Error);
        lines.extend(errors.filter(|_| app_error.is_none()).take(3).map(ToString::to_string));
    }
    let app_error = app_error.map(|(port, text)| format!("The app threw: {}", sources::symbolicate_error(port, &text)));
    lines.iter().map(|line| call.bridge.redactor.redact_and_truncate(line, 250)).chain(app_error).collect()
}

fn parse_gesture_duration(millis: Option<u64>) -> Result<Option<Duration>> {
    ensure!(millis.is_none_or(|millis| millis <= MAX_GESTURE_MS), "a gesture lasts at most {MAX_GESTURE_MS} ms");
    Ok(millis.filter(|millis| *millis > 0).map(Duration::from_millis))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Strategy {
    #[default]
    Auto,
    Fiber,
    Accessibility,
    Ocr,
    Coordinates,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TapInput {
    #[serde(rename = "testID")]
    test_id: Option<String>,
    text: Option<String>,
    component: Option<String>,
    /// Among several matches.
    index: Option<usize>,
    x: Option<f64>,
    y: Option<f64>,
    strategy: Strategy,
    /// In ms; 600 is a long press.
    duration: Option<u64>,
    /// For system dialogs.
    native: bool,
    #[serde(flatten)]
    aftermath: PostActionOptions,
}

fn handle_tap(call: &ToolCall<'_>, input: TapInput) -> Result<String> {
    let hold_duration = parse_gesture_duration(input.duration)?;
    let selectors = [
        input.test_id.as_deref().map(Selector::TestId),
        input.text.as_deref().filter(|text| !text.trim().is_empty()).map(Selector::Text),
        input.component.as_deref().map(Selector::Component),
    ];
    let selector = selectors.into_iter().flatten().next().filter(|_| input.strategy != Strategy::Coordinates);
    perform_action(
        call,
        input.native || input.strategy == Strategy::Accessibility,
        &input.aftermath,
        |screen_driver, screen| {
            let Some(selector) = selector else {
                return tap_point(
                    screen_driver,
                    screen,
                    input.x.zip(input.y).context("give testID, text, component, or x and y")?,
                    hold_duration,
                );
            };
            let query = Query { selector, purpose: Purpose::Tap, index: input.index };
            let resolved = match input.strategy {
                Strategy::Ocr => {
                    let text = selector.get_text().context("the strategy ocr needs `text`")?;
                    resolve_target(screen_driver, &screen_driver.recognize_text(text)?, query, &[])
                }
                Strategy::Auto => resolve_target(screen_driver, screen, query, ALL_FALLBACKS),
                Strategy::Fiber | Strategy::Accessibility | Strategy::Coordinates => {
                    resolve_target(screen_driver, screen, query, &[])
                }
            };
            let target = resolved.map_err(|error| append_alternatives(error, screen, "controls", View::is_control))?;
            ensure!(!target.is_disabled(), "the element with {selector} is disabled");
            screen_driver.tap_target(&target, hold_duration)?;
            let row = target.screen.format_row(target.get_receiver());
            Ok(match (target.option_index, target.screen.source) {
                (Some(option_index), _) => format!("Chose {:?} in {row}", target.view.options[option_index]),
                (None, Source::React) => format!("Tapped {row}"),
                (None, Source::Accessibility) => format!("Tapped {row}, found through accessibility"),
                (None, Source::Ocr) => format!("Tapped {row}, found through OCR"),
            })
        },
    )
}

/// The rows of the visible views that pass `filter`, which are called `noun`.
pub fn list_alternatives(screen: &Screen, noun: &str, filter: fn(&View) -> bool) -> String {
    let rows = Vec::from_iter(
        screen.get_listed_views().filter(|view| filter(view)).take(20).map(|view| screen.format_row(view)),
    );
    if rows.is_empty() {
        format!("No {noun} are visible.")
    } else {
        format!("The visible {noun} are:\n{}", rows.join("\n"))
    }
}

/// Adds [`list_alternatives`] to an error that says that the target is not visible.
pub fn append_alternatives(
    error: anyhow::Error,
    screen: &Screen,
    noun: &str,
    filter: fn(&View) -> bool,
) -> anyhow::Error {
    match error.downcast_ref() {
        Some(ResolveError::NotVisible(message)) => anyhow!("{message}. {}", list_alternatives(screen, noun, filter)),
        _ => error,
    }
}

fn tap_point(
    screen_driver: &ScreenDriver,
    screen: &Screen,
    point: Point,
    hold_duration: Option<Duration>,
) -> Result<String> {
    let (x, y) = point;
    let hit_test = |screen: &Screen| {
        if screen.source != Source::React {
            return Ok(None);
        }
        let id =
            screen_driver.call_probe("hitTest", json!({"x": x / screen.scale_factor, "y": y / screen.scale_factor}))?;
        anyhow::Ok(id.as_u64().and_then(|id| screen.views.get(id as usize)).cloned())
    };
    if screen.keyboard.is_some_and(|keyboard| contains_point(keyboard, point)) {
        return screen_driver
            .press(screen, point, hold_duration)
            .map(|()| format!("Tapped ({x}, {y}), on the keyboard."));
    }
    let receiver = hit_test(screen)?;
    if let Some(receiver) =
        receiver.as_ref().filter(|receiver| receiver.tap_dismisses_keyboard && screen.keyboard.is_some())
    {
        let is_unmoved = hit_test(&screen_driver.dismiss_keyboard()?)?.is_some_and(|other| other.key == receiver.key);
        ensure!(
            is_unmoved,
            "dismissing the keyboard moved {} away from ({x}, {y}); tap it again",
            screen.format_caption(receiver)
        );
    }
    screen_driver.press(screen, point, hold_duration)?;
    Ok(format!(
        "Tapped ({x}, {y}){}",
        receiver.map_or_else(|| ".".to_owned(), |view| format!(", on {}", screen.format_caption(&view)))
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct LongPressInput {
    x: f64,
    y: f64,
    duration_ms: Option<u64>,
}

fn handle_long_press(call: &ToolCall<'_>, LongPressInput { x, y, duration_ms }: LongPressInput) -> Result<String> {
    handle_tap(call, TapInput { x: Some(x), y: Some(y), duration: duration_ms.or(Some(1000)), ..TapInput::default() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SwipeInput {
    direction: Option<Direction>,
    distance: Option<f64>,
    start_x: Option<f64>,
    start_y: Option<f64>,
    end_x: Option<f64>,
    end_y: Option<f64>,
    duration_ms: Option<u64>,
    #[serde(flatten)]
    aftermath: PostActionOptions,
}

fn handle_swipe(call: &ToolCall<'_>, input: SwipeInput) -> Result<String> {
    let duration = parse_gesture_duration(input.duration_ms)?;
    perform_action(call, false, &input.aftermath, |screen_driver, screen| {
        let (from, to) = match (input.start_x.zip(input.start_y).zip(input.end_x.zip(input.end_y)), input.direction) {
            (Some(points), _) => points,
            (None, Some(direction)) => compute_swipe_path(screen, direction, input.distance),
            (None, None) => bail!("give a direction, or startX, startY, endX and endY"),
        };
        screen_driver.swipe(screen, (from, to), duration)?;
        Ok(format!("Swiped from ({:.0}, {:.0}) to ({:.0}, {:.0}).", from.0, from.1, to.0, to.1))
    })
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PinchDirection {
    In,
    Out,
}

#[derive(Deserialize, JsonSchema)]
struct PinchInput {
    direction: PinchDirection,
    /// Default 2.
    scale: Option<f64>,
    x: Option<f64>,
    y: Option<f64>,
    /// Degrees.
    angle: Option<f64>,
    /// The fingers' widest distance.
    span: Option<f64>,
    #[serde(flatten)]
    aftermath: PostActionOptions,
}

fn handle_pinch(call: &ToolCall<'_>, input: PinchInput) -> Result<String> {
    let scale = input.scale.unwrap_or(2.0);
    ensure!(scale > 1.0, "scale must be more than 1; direction says which way");
    perform_action(call, false, &input.aftermath, |screen_driver, screen| {
        let (width, height) = screen.size;
        let x = input.x.unwrap_or(width / 2.0);
        let y = input.y.unwrap_or(height / 2.0);
        let max_radius = input.span.unwrap_or(width * 0.6) / 2.0;
        let (sin, cos) = input.angle.unwrap_or(0.0).to_radians().sin_cos();
        let (from, to) = if input.direction == PinchDirection::Out {
            (max_radius / scale, max_radius)
        } else {
            (max_radius, max_radius / scale)
        };
        let point_at_radius = |radius: f64| (x + radius * cos, y + radius * sin);
        screen_driver.pinch(
            screen,
            [(point_at_radius(-from), point_at_radius(-to)), (point_at_radius(from), point_at_radius(to))],
        )?;
        Ok(format!("Pinched around ({x:.0}, {y:.0})."))
    })
}
