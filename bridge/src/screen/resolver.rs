//! The one way from a selector to a view that can be read, tapped or typed into, for tools and flows alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::target::Match;
use super::{HiddenReason, Purpose, Query, Screen, Selector, Source, View, ViewKind, get_area};
use crate::screen_driver::ScreenDriver;

/// Scrolls and keyboard dismissals for one target; nested lists may need several.
const MAX_ADJUSTMENT_COUNT: usize = 4;
/// For each direction of a list, which may be endless.
const LIST_SEARCH_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a list that has reached its end gets to mount more rows.
const LIST_RENDER_TIMEOUT: Duration = Duration::from_millis(500);

/// Where to search when the given snapshot has no match.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    Accessibility,
    /// The rows that a virtualized list has not mounted.
    ListRows,
    Ocr,
}

pub const ALL_FALLBACKS: &[Fallback] = &[Fallback::Accessibility, Fallback::ListRows, Fallback::Ocr];

/// The screen has no usable match. Any other error of the resolver is a failure of the device or the connection.
#[derive(Debug, PartialEq, Eq)]
pub enum ResolveError {
    /// Nothing matches, or no match is visible.
    NotVisible(String),
    /// There are several matches, or the match cannot be touched.
    NotUsable(String),
}

impl std::fmt::Display for ResolveError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::NotVisible(message) | Self::NotUsable(message)) = self;
        formatter.write_str(message)
    }
}

impl std::error::Error for ResolveError {}

/// A visible view, with the snapshot that it is from.
pub struct Target {
    pub screen: Screen,
    pub view: View,
    /// The option that was meant, if `view` is a `<select>`.
    pub option_index: Option<usize>,
}

/// Finds the view that `query` means, starting from `screen`, which must be the latest snapshot. Unless the purpose is
/// `Read`, this may scroll and dismiss the keyboard.
pub fn resolve_target(
    screen_driver: &ScreenDriver,
    screen: &Screen,
    query: Query<'_>,
    fallbacks: &[Fallback],
) -> Result<Target> {
    let hidden_message = match resolve_in_snapshot(screen_driver, screen.clone(), query)? {
        Ok(target) => return Ok(target),
        Err(hidden_message) => hidden_message,
    };
    for fallback in fallbacks {
        let is_from_react = screen.source == Source::React;
        let other_screen = match fallback {
            // Either tool may be missing on this machine, in which case the first result is kept.
            Fallback::Accessibility if is_from_react => screen_driver.read_accessibility_screen().ok(),
            Fallback::ListRows if is_from_react && query.purpose != Purpose::Read => search_list(screen_driver, query)?,
            Fallback::Ocr if query.purpose == Purpose::Tap && hidden_message.is_none() => {
                query.selector.get_text().and_then(|text| screen_driver.recognize_text(text).ok())
            }
            _ => None,
        };
        let Some(mut other_screen) = other_screen else { continue };
        if is_from_react && other_screen.source != Source::React {
            // The app may have changed while the slower source was read.
            let current = screen_driver.read_screen()?;
            if let Match::Available(_) | Match::Option(..) = current.match_query(query, None) {
                other_screen = current;
            } else {
                other_screen.hide_views_known_from(screen);
                other_screen.hide_views_known_from(&current);
            }
        }
        if let Ok(target) = resolve_in_snapshot(screen_driver, other_screen, query)? {
            return Ok(target);
        }
    }
    let subject = if query.purpose == Purpose::Type { "no field" } else { "nothing" };
    bail!(ResolveError::NotVisible(
        hidden_message
            .or_else(|| explain_undisplayed_text(screen, query))
            .unwrap_or_else(|| format!("{subject} on the screen has {}", query.selector))
    ))
}

/// Explains a failed `Purpose::Read` of text that a visible view has but does not display.
fn explain_undisplayed_text(screen: &Screen, query: Query<'_>) -> Option<String> {
    let text = query.selector.get_text().filter(|text| query.purpose == Purpose::Read && !text.trim().is_empty())?;
    let view = screen.views.iter().find(|view| view.is_visible() && view.contains_text(text))?;
    Some(match &view.visible_text {
        Some(visible_text) => format!("the element with {} displays only {visible_text:?}", query.selector),
        None => format!("{text:?} is the placeholder of a field that has a value, so it is not displayed"),
    })
}

/// The inner error says why the match is not visible, or is `None` if nothing matches.
fn resolve_in_snapshot(
    screen_driver: &ScreenDriver,
    mut screen: Screen,
    query: Query<'_>,
) -> Result<Result<Target, Option<String>>> {
    let mut preferred_key = None;
    let mut adjustment_count = 0;
    let has_focused_field = screen.views.iter().any(|view| view.focused);
    if query.purpose == Purpose::Tap && has_focused_field {
        screen = screen_driver.wait_for_keyboard(&screen).unwrap_or(screen);
    }
    loop {
        let (matched, option_index) = match screen.match_query(query, preferred_key) {
            Match::Missing => return Ok(Err(None)),
            Match::Ambiguous(views) => bail!(describe_ambiguity(&screen, &views, query)),
            Match::Option(view, option_index) => (view, Some(option_index)),
            Match::Available(view) | Match::Hidden(view) => (view, None),
        };
        preferred_key = matched.key;
        let view = get_actionable_view(&screen, matched, query.purpose);
        // Maestro touches an element whatever receives the touch.
        let checks_receiver = query.purpose == Purpose::Tap && !matches!(query.selector, Selector::Element(_));
        let is_blocked = checks_receiver && view.is_blocked;
        if query.purpose != Purpose::Read && adjustment_count < MAX_ADJUSTMENT_COUNT {
            adjustment_count += 1;
            let is_tap_captured = query.purpose == Purpose::Tap && view.tap_dismisses_keyboard;
            let needs_scroll = view.can_scroll_to && (is_blocked || !view.is_visible());
            let needs_dismissal = view.hidden_reason == Some(HiddenReason::Keyboard)
                || (screen.keyboard.is_some() && is_tap_captured && (view.is_visible() || needs_scroll));
            if needs_dismissal {
                screen = screen_driver.dismiss_keyboard()?;
                continue;
            }
            if needs_scroll {
                screen_driver.call_probe("scrollToView", json!({"id": view.id}))?;
                let scrolled = screen_driver.wait_until_stable()?;
                if scrolled == screen {
                    adjustment_count = MAX_ADJUSTMENT_COUNT;
                }
                screen = scrolled;
                continue;
            }
        }
        let explain = || format!("the element with {} {}", query.selector, screen.explain_obstruction(view));
        if !view.is_visible() {
            return Ok(Err(Some(explain())));
        }
        if is_blocked {
            bail!(ResolveError::NotUsable(explain()));
        }
        if let Some(control) = screen.find_inner_receiver(view).filter(|_| checks_receiver) {
            bail!(ResolveError::NotUsable(format!(
                "the element with {} is not a control, and a touch on it would press the {} inside it",
                query.selector,
                screen.format_caption(control)
            )));
        }
        let view = view.clone();
        return Ok(Ok(Target { screen, view, option_index }));
    }
}

/// The field to type into, or the view whose `point` a tap goes to.
fn get_actionable_view<'a>(screen: &'a Screen, view: &'a View, purpose: Purpose) -> &'a View {
    match purpose {
        Purpose::Read => view,
        Purpose::Type => screen.find_field(view).unwrap_or(view),
        Purpose::Tap => {
            // A touch on a button's text or wrapper may miss the button, where one elsewhere on the button does not.
            let is_preferred =
                |control: &&View| view.is_visible() && view.receiver != Some(control.id) && control.is_visible();
            let own_control = screen.find_control(view).filter(|control| !screen.is_container(control));
            let wrapped_control = || screen.find_wrapped_control(view).filter(|control| control.is_visible());
            own_control.map_or_else(wrapped_control, |control| Some(control).filter(is_preferred)).unwrap_or(view)
        }
    }
}

fn describe_ambiguity(screen: &Screen, views: &[&View], query: Query<'_>) -> ResolveError {
    let rows = views.iter().enumerate().take(30).map(|(index, view)| {
        let control = screen.find_control(view).filter(|control| !screen.is_container(control));
        format!(
            "\n{index}: {}{}",
            screen.format_row(control.unwrap_or(view)),
            if view.is_visible() { "" } else { " (out of view)" }
        )
    });
    let hint =
        query.index.map_or_else(|| "choose by index or testID".to_owned(), |index| format!("none is at index {index}"));
    ResolveError::NotUsable(format!(
        "{} views have {}; {hint}:{}",
        views.len(),
        query.selector,
        String::from_iter(rows)
    ))
}

/// Scrolls the largest virtualized list to each of its ends, and returns the first snapshot with a match. Without one,
/// the list is scrolled back.
fn search_list(screen_driver: &ScreenDriver, query: Query<'_>) -> Result<Option<Screen>> {
    let mut screen = screen_driver.read_screen()?;
    let lists = screen.views.iter().filter(|view| view.kind == ViewKind::Scroll && view.is_virtualized_list);
    let largest = lists
        .filter_map(|list| Some((get_area(list.visible_frame?), list.key)))
        .max_by(|first, second| first.0.total_cmp(&second.0));
    let Some((_, list_key)) = largest else { return Ok(None) };
    let scroll_list = |screen: &Screen, mut input: serde_json::Value| {
        let Some(list) = screen.views.iter().find(|view| view.key == list_key) else { return Ok(0.0) };
        input["id"] = list.id.into();
        screen_driver.call_probe("scrollList", input)?.as_f64().context("the method scrollList returned no distance")
    };
    for direction in [1, -1] {
        let started_at = Instant::now();
        let mut last_scrolled_at = started_at;
        let mut total_distance = 0.0;
        while started_at.elapsed() < LIST_SEARCH_TIMEOUT {
            let distance = scroll_list(&screen, json!({"direction": direction}))?;
            if distance.abs() >= 1.0 {
                total_distance += distance;
            } else if total_distance == 0.0 || last_scrolled_at.elapsed() > LIST_RENDER_TIMEOUT {
                break;
            }
            screen = screen_driver.wait_until_stable()?;
            if distance.abs() >= 1.0 {
                last_scrolled_at = Instant::now();
            }
            if !matches!(screen.match_query(query, None), Match::Missing | Match::Hidden(_)) {
                return Ok(Some(screen));
            }
        }
        if total_distance != 0.0 {
            scroll_list(&screen, json!({"distance": -total_distance}))?;
            screen = screen_driver.wait_until_stable()?;
        }
    }
    Ok(None)
}

impl Target {
    /// The control that a tap on the target reaches, or else the target itself.
    pub fn get_receiver(&self) -> &View {
        let receiver = self.view.receiver.and_then(|id| self.screen.views.get(id));
        receiver.filter(|receiver| !self.screen.is_container(receiver)).unwrap_or(&self.view)
    }

    pub fn is_disabled(&self) -> bool {
        self.screen
            .find_control(&self.view)
            .is_some_and(|control| control.disabled && !self.screen.is_container(control))
    }
}
