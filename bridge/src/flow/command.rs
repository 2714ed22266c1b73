//! Maestro's commands that contain no others, after its `YamlFluentCommand.kt`.
//!
//! A command is parsed when its flow is loaded, to validate it, and again before each execution, with its expressions
//! evaluated.

use std::time::Duration;

use execbro_resources::{Direction, Platform};
use serde_json::Value;

use super::fields::{Fields, SyntaxResult, refuse, reject};
use crate::screen::ElementSelector;

const MAX_TAP_COUNT: u32 = 100;
const MAX_GESTURE_DURATION: Duration = Duration::from_secs(30);

/// A point of the screen or of an element.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Position {
    /// From 0 to 1.
    Relative(f64, f64),
    /// In pixels on Android, and in points elsewhere.
    Absolute(f64, f64),
}

#[derive(Debug, Default)]
pub(super) struct Condition {
    pub platform: Option<Platform>,
    /// The field `true`.
    pub script_result: Option<String>,
    pub visible: Option<ElementSelector>,
    pub not_visible: Option<ElementSelector>,
}

#[derive(Debug)]
pub(super) struct Tap {
    pub selector: Option<ElementSelector>,
    pub position: Option<Position>,
    pub is_long: bool,
    pub count: u32,
    pub delay: Duration,
    pub retries_if_unchanged: bool,
}

#[derive(Debug)]
pub(super) enum SwipePath {
    Direction(Direction),
    Between(Position, Position),
    FromElement(ElementSelector, Option<Position>, Direction),
}

#[derive(Debug)]
pub(super) struct ScrollSearch {
    pub selector: ElementSelector,
    /// The way that the finger moves.
    pub direction: Direction,
    pub timeout: Duration,
    pub swipe_duration: Duration,
    pub min_visible_ratio: f64,
    pub centers_element: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum RandomText {
    Letters(usize),
    Digits(usize),
    Email,
    PersonName,
}

#[derive(Debug)]
pub(super) enum Action {
    Tap(Tap),
    Assert {
        condition: Condition,
        timeout: Option<Duration>,
    },
    InputText(String),
    InputRandom(RandomText),
    EraseText(usize),
    CopyText(ElementSelector),
    SetClipboard(String),
    PasteText,
    /// By the name that `Controls::press_key` takes.
    PressKey(&'static str),
    Back,
    HideKeyboard,
    Swipe(SwipePath, Duration),
    ScrollUntilVisible(ScrollSearch),
    WaitForAnimation(Duration),
    TakeScreenshot {
        name: String,
        crop: Option<ElementSelector>,
    },
    OpenLink(String),
    Launch {
        clears_state: bool,
        clears_keychain: bool,
        restarts: bool,
    },
    Stop,
    ClearState,
    ClearKeychain,
    /// Its expressions have run by the time that it is parsed.
    EvaluateScript,
}

#[derive(Debug)]
pub(super) struct Command {
    pub action: Action,
    /// The app that the command names, if it names one.
    pub app_id: Option<String>,
    pub settle_timeout: Option<Duration>,
}

const KEYS: [(&str, &str); 10] = [
    ("enter", "enter"),
    ("backspace", "backspace"),
    ("back", "back"),
    ("tab", "tab"),
    ("escape", "escape"),
    ("home", "home"),
    ("lock", "lock"),
    ("power", "power"),
    ("volume up", "volume_up"),
    ("volume down", "volume_down"),
];

/// The field that a scalar argument of the command `name` stands for.
fn get_scalar_field(name: &str) -> Option<&'static str> {
    Some(match name {
        "tapOn" | "doubleTapOn" | "longPressOn" | "assertVisible" | "assertNotVisible" | "copyTextFrom"
        | "inputText" | "setClipboard" => "text",
        "assertTrue" => "condition",
        "evalScript" => "script",
        "eraseText" => "charactersToErase",
        "pressKey" => "key",
        "takeScreenshot" => "path",
        "openLink" => "link",
        "launchApp" | "stopApp" | "killApp" | "clearState" => "appId",
        _ => return None,
    })
}

pub(super) fn parse_command(name: &str, arguments: &Value) -> SyntaxResult<Command> {
    // An unknown command is reported as such, whatever its arguments are.
    let (mut fields, shape_error) = match Fields::new(name, arguments, get_scalar_field(name)) {
        Ok(fields) => (fields, None),
        Err(error) => (Fields::new(name, &Value::Null, None)?, Some(error)),
    };
    fields.take_text("label")?;
    fields.take_flag("optional")?;
    let settle_timeout = fields.take_milliseconds("waitToSettleTimeoutMs")?;
    let names_app = get_scalar_field(name) == Some("appId");
    let app_id = if names_app { fields.take_text("appId")?.or(fields.take_text("url")?) } else { None };
    let Some(action) = parse_action(name, &mut fields).transpose() else { return refuse(format!("`{name}`")) };
    shape_error.map_or(Ok(()), Err)?;
    let action = action?;
    fields.finish()?;
    Ok(Command { action, app_id, settle_timeout })
}

/// `None` if `name` is not a supported command.
fn parse_action(name: &str, fields: &mut Fields) -> SyntaxResult<Option<Action>> {
    let take_selector =
        |fields: &mut Fields| std::mem::replace(fields, Fields::new(name, &Value::Null, None)?).into_selector();
    let assert = |condition| Action::Assert { condition, timeout: None };
    let take_length = |fields: &mut Fields| {
        Ok(usize::from(fields.take_integer::<u8>("length")?.filter(|length| *length > 0).unwrap_or(8)))
    };
    Ok(Some(match name {
        "tapOn" | "doubleTapOn" | "longPressOn" => Action::Tap(parse_tap(name, fields)?),
        "assertVisible" => assert(Condition { visible: Some(take_selector(fields)?), ..Condition::default() }),
        "assertNotVisible" => assert(Condition { not_visible: Some(take_selector(fields)?), ..Condition::default() }),
        "assertTrue" => {
            assert(Condition { script_result: Some(fields.require_text("condition")?), ..Condition::default() })
        }
        "extendedWaitUntil" => {
            let visible = fields.take_selector("visible")?;
            let not_visible = fields.take_selector("notVisible")?;
            if visible.is_none() && not_visible.is_none() {
                return reject("`extendedWaitUntil` needs `visible` or `notVisible`");
            }
            let condition = Condition { visible, not_visible, ..Condition::default() };
            Action::Assert { condition, timeout: fields.take_milliseconds("timeout")? }
        }
        "inputText" => Action::InputText(fields.require_text("text")?),
        "inputRandomText" => Action::InputRandom(RandomText::Letters(take_length(fields)?)),
        "inputRandomNumber" => Action::InputRandom(RandomText::Digits(take_length(fields)?)),
        "inputRandomEmail" => Action::InputRandom(RandomText::Email),
        "inputRandomPersonName" => Action::InputRandom(RandomText::PersonName),
        "eraseText" => Action::EraseText(fields.take_integer::<u16>("charactersToErase")?.unwrap_or(50).into()),
        "copyTextFrom" => Action::CopyText(take_selector(fields)?),
        "setClipboard" => Action::SetClipboard(fields.require_text("text")?),
        "pasteText" => Action::PasteText,
        "pressKey" => {
            let key = fields.require_text("key")?;
            match KEYS.iter().find(|(maestro_name, _)| maestro_name.eq_ignore_ascii_case(&key)) {
                Some((_, "back")) => Action::Back,
                Some((_, key)) => Action::PressKey(key),
                None => return refuse(format!("`pressKey: {key}`")),
            }
        }
        "back" => Action::Back,
        "hideKeyboard" | "hide keyboard" => Action::HideKeyboard,
        "scroll" => {
            let path = SwipePath::Between(Position::Relative(0.5, 0.5), Position::Relative(0.5, 0.1));
            Action::Swipe(path, Duration::from_millis(400))
        }
        "swipe" => parse_swipe(fields)?,
        "scrollUntilVisible" => Action::ScrollUntilVisible(parse_scroll_search(fields)?),
        "waitForAnimationToEnd" => {
            Action::WaitForAnimation(fields.take_milliseconds("timeout")?.unwrap_or(Duration::from_secs(15)))
        }
        "takeScreenshot" => {
            Action::TakeScreenshot { name: fields.require_text("path")?, crop: fields.take_selector("cropOn")? }
        }
        "openLink" => {
            for option in ["browser", "autoVerify"] {
                if fields.take_flag(option)? == Some(true) {
                    return refuse(format!("`{option}` in `openLink`"));
                }
            }
            Action::OpenLink(fields.require_text("link")?)
        }
        "launchApp" => {
            // `all: allow` only restates Maestro's default.
            if fields.take_variables("permissions")?.iter().any(|(name, setting)| name != "all" || setting != "allow") {
                return refuse("`permissions` in `launchApp`");
            }
            Action::Launch {
                clears_state: fields.take_flag("clearState")?.unwrap_or(false),
                clears_keychain: fields.take_flag("clearKeychain")?.unwrap_or(false),
                restarts: fields.take_flag("stopApp")?.unwrap_or(true),
            }
        }
        "stopApp" | "killApp" => Action::Stop,
        "clearState" => Action::ClearState,
        "clearKeychain" => Action::ClearKeychain,
        "evalScript" => fields.require_text("script").map(|_| Action::EvaluateScript)?,
        _ => return Ok(None),
    }))
}

fn take_position(fields: &mut Fields, name: &str) -> SyntaxResult<Option<Position>> {
    let Some(text) = fields.take_text(name)? else { return Ok(None) };
    if super::template::has_expression(&text) {
        return Ok(Some(Position::Relative(0.5, 0.5)));
    }
    let is_relative = text.contains('%');
    let range = 0.0..=if is_relative { 100.0 } else { f64::MAX };
    let parse =
        |part: &str| part.trim().trim_end_matches('%').parse::<f64>().ok().filter(|number| range.contains(number));
    match text.split_once(',').and_then(|(x, y)| parse(x).zip(parse(y))) {
        Some((x, y)) if is_relative => Ok(Some(Position::Relative(x / 100.0, y / 100.0))),
        Some((x, y)) => Ok(Some(Position::Absolute(x, y))),
        None => reject(format!("`{name}` must be a point such as \"50%, 90%\" or \"100, 200\", not {text:?}")),
    }
}

fn take_direction(fields: &mut Fields) -> SyntaxResult<Option<Direction>> {
    let Some(text) = fields.take_text("direction")? else { return Ok(None) };
    serde_json::from_value(text.to_lowercase().into())
        .or_else(|_| reject(format!("`direction` must be UP, DOWN, LEFT or RIGHT, not {text:?}")))
}

fn parse_tap(name: &str, fields: &mut Fields) -> SyntaxResult<Tap> {
    let selector = Some(fields.take_selector_fields()?).filter(|selector| !selector.is_empty());
    let repeat_count = fields.take_integer::<u32>("repeat")?.unwrap_or(1);
    let tap = Tap {
        selector,
        position: take_position(fields, "point")?,
        is_long: name == "longPressOn",
        count: if name == "doubleTapOn" { 2 } else { repeat_count.max(1) },
        delay: fields.take_milliseconds("delay")?.unwrap_or(Duration::from_millis(100)),
        retries_if_unchanged: fields.take_flag("retryTapIfNoChange")?.unwrap_or(false),
    };
    // Only a visible element is ever tapped.
    fields.take_flag("waitUntilVisible")?;
    fields.finish()?;
    if tap.selector.is_none() && tap.position.is_none() {
        return reject(format!("`{name}` needs a selector or a `point`"));
    }
    if tap.count > MAX_TAP_COUNT { reject(format!("`repeat` must be at most {MAX_TAP_COUNT}")) } else { Ok(tap) }
}

fn parse_swipe(fields: &mut Fields) -> SyntaxResult<Action> {
    let start = take_position(fields, "start")?;
    let end = take_position(fields, "end")?;
    let path = match (start, end, take_direction(fields)?, fields.take_value("from")) {
        (Some(start), Some(end), None, None) => SwipePath::Between(start, end),
        (None, None, Some(direction), None) => SwipePath::Direction(direction),
        (None, None, Some(direction), Some(from)) => {
            let mut from = Fields::new("from", &from, Some("text"))?;
            let position = take_position(&mut from, "point")?;
            SwipePath::FromElement(from.into_selector()?, position, direction)
        }
        _ => return reject("`swipe` needs either `direction`, or `start` and `end`"),
    };
    match fields.take_milliseconds("duration")?.unwrap_or(Duration::from_millis(400)) {
        duration if duration > MAX_GESTURE_DURATION => {
            reject(format!("`duration` must be at most {}", MAX_GESTURE_DURATION.as_millis()))
        }
        duration => Ok(Action::Swipe(path, duration)),
    }
}

fn parse_scroll_search(fields: &mut Fields) -> SyntaxResult<ScrollSearch> {
    let Some(selector) = fields.take_selector("element")? else {
        return reject("`scrollUntilVisible` needs `element`");
    };
    let speed = fields.take_integer::<u64>("speed")?.unwrap_or(40).min(100);
    Ok(ScrollSearch {
        selector,
        direction: match take_direction(fields)?.unwrap_or(Direction::Down) {
            Direction::Down => Direction::Up,
            Direction::Up => Direction::Down,
            Direction::Left => Direction::Right,
            Direction::Right => Direction::Left,
        },
        timeout: fields.take_milliseconds("timeout")?.unwrap_or(Duration::from_secs(20)),
        swipe_duration: Duration::from_millis(10 * (100 - speed) + 1),
        min_visible_ratio: f64::from(fields.take_integer::<i32>("visibilityPercentage")?.unwrap_or(100).clamp(0, 100))
            / 100.0,
        centers_element: fields.take_flag("centerElement")?.unwrap_or(false),
    })
}

/// Parses `when` or `while`. Null is the condition that always holds.
pub(super) fn parse_condition(value: &Value) -> SyntaxResult<Condition> {
    let mut fields = Fields::new("a condition", value, None)?;
    let parse_platform = |text: &str| serde_json::from_value(text.to_lowercase().into()).ok();
    let condition = Condition {
        platform: fields.take_parsed("platform", "iOS, Android or Web", parse_platform)?,
        script_result: fields.take_text("true")?,
        visible: fields.take_selector("visible")?,
        not_visible: fields.take_selector("notVisible")?,
    };
    fields.take_text("label")?;
    fields.take_flag("optional")?;
    fields.finish().map(|()| condition)
}

/// Maestro's rule for the text that an expression has evaluated to.
pub(super) fn is_truthy(text: &str) -> bool {
    let text = text.trim();
    !(["", "undefined", "null"].contains(&text) || text.eq_ignore_ascii_case("false") || text.parse() == Ok(0.0_f64))
}
