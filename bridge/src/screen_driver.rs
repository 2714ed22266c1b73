//! Reading the screen of one device and sending it input, whether or not its app is connected.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use execbro_drivers::native::controls::{Controls, Point, read_png_size};
use execbro_resources::{Direction, Platform};
use serde_json::{Value, json};

use crate::app::App;
use crate::screen::resolver::Target;
use crate::screen::{Screen, Source, ViewKind, get_centre};
use crate::settling::{ACTION_EFFECT_TIMEOUT, SCREEN_POLL_INTERVAL, SETTLE_TIMEOUT, wait_until_settled};

/// How long the soft keyboard gets to appear. It never does on a device with a hardware keyboard.
const KEYBOARD_SHOW_TIMEOUT: Duration = Duration::from_millis(1500);
const KEYBOARD_HIDE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ScreenDriver {
    pub name: String,
    pub controls: Arc<dyn Controls>,
    pub app: Option<Arc<App>>,
}

/// What a field holds after a write. Passwords are compared inside the app, and come back masked.
pub struct FieldWriteResult {
    pub matches: bool,
    pub value: String,
}

impl ScreenDriver {
    pub fn from_app(app: &Arc<App>) -> Result<Self> {
        Ok(Self { name: app.name.clone(), controls: app.get_controls()?, app: Some(app.clone()) })
    }

    /// Through React where the app is connected, and otherwise through accessibility.
    pub fn read_screen(&self) -> Result<Screen> {
        match self.app.as_ref().filter(|app| app.is_connected()) {
            Some(app) => Screen::from_app(app),
            None => self.read_accessibility_screen(),
        }
    }

    pub fn read_accessibility_screen(&self) -> Result<Screen> {
        Screen::from_accessibility(&*self.controls)
    }

    /// The occurrences of `text` in a screenshot.
    pub fn recognize_text(&self, text: &str) -> Result<Screen> {
        let png = self.controls.capture_screenshot()?;
        Ok(Screen::from_elements(crate::ocr::find_text(&png, text)?, read_png_size(&png)?, Source::Ocr))
    }

    /// Returns a snapshot without views, for a touch by coordinates when the screen cannot be inspected.
    pub fn create_empty_screen(&self) -> Result<Screen> {
        Ok(Screen::from_elements(
            Vec::new(),
            read_png_size(&self.controls.capture_screenshot()?)?,
            Source::Accessibility,
        ))
    }

    pub fn wait_until_settled(&self, before: &Screen) -> Result<Screen> {
        wait_until_settled(self.app.as_deref(), before, SETTLE_TIMEOUT, || self.read_screen())
    }

    /// Calls the probe's `method`. A view's id in `input` must be from the latest snapshot.
    pub fn call_probe(&self, method: &str, input: Value) -> Result<Value> {
        self.app.as_ref().context("the app is not connected")?.call_probe(method, input)
    }

    /// The first snapshot for which `condition` holds, or the last one at `timeout`.
    pub fn poll_screen(&self, timeout: Duration, mut condition: impl FnMut(&Screen) -> bool) -> Result<Screen> {
        let started_at = Instant::now();
        loop {
            let screen = self.read_screen()?;
            if condition(&screen) || started_at.elapsed() > timeout {
                return Ok(screen);
            }
            std::thread::sleep(SCREEN_POLL_INTERVAL);
        }
    }

    /// The first snapshot that equals the one before it.
    pub fn wait_until_stable(&self) -> Result<Screen> {
        let mut previous = None;
        self.poll_screen(SETTLE_TIMEOUT / 2, |screen| previous.replace(screen.clone()).as_ref() == Some(screen))
    }

    /// Blurs the focused field, and returns the screen without the keyboard.
    pub fn dismiss_keyboard(&self) -> Result<Screen> {
        self.call_probe("blur", json!({}))?;
        self.poll_screen(KEYBOARD_HIDE_TIMEOUT, |screen| screen.keyboard.is_none())?;
        self.wait_until_stable()
    }

    /// React Native reports the keyboard only after its animation, and a tap that is aimed before then can hit a key.
    /// Returns a new snapshot if it had to wait, unless the field submitted itself and restarted the app.
    pub fn wait_for_keyboard(&self, before: &Screen) -> Option<Screen> {
        let is_pending = |screen: &Screen| screen.has_soft_keyboard && screen.keyboard.is_none();
        is_pending(before).then(|| self.poll_screen(KEYBOARD_SHOW_TIMEOUT, |screen| !is_pending(screen)).ok())?
    }

    pub fn press(&self, screen: &Screen, point: Point, hold_duration: Option<Duration>) -> Result<()> {
        self.controls.press(to_device_point(screen, point)?, hold_duration)
    }

    /// A `<select>` is focused or set through the probe instead, since its popup is not part of the page.
    pub fn tap_target(&self, target: &Target, hold_duration: Option<Duration>) -> Result<()> {
        let receiver = target.get_receiver();
        if receiver.kind == ViewKind::Select {
            ensure!(!receiver.disabled, "the select is disabled: {}", target.screen.format_row(receiver));
            return self
                .call_probe("selectOption", json!({"id": receiver.id, "optionIndex": target.option_index}))
                .map(drop);
        }
        self.press(&target.screen, target.view.point.context("the target is not visible")?, hold_duration)?;
        if receiver.kind == ViewKind::Input {
            self.wait_for_keyboard(&target.screen);
        }
        Ok(())
    }

    /// iOS has no back key, so there `back` goes back in the app's navigator.
    pub fn press_key(&self, key: &str) -> Result<()> {
        let is_ios_app = self.app.as_ref().is_some_and(|app| app.platform == Platform::Ios && app.is_connected());
        if key == "back" && is_ios_app {
            ensure!(self.call_probe("goBack", json!({}))? == true, crate::browser::NO_PREVIOUS_SCREEN_MESSAGE);
            return Ok(());
        }
        self.controls.press_key(key)
    }

    pub fn swipe(&self, screen: &Screen, (from, to): (Point, Point), duration: Option<Duration>) -> Result<()> {
        let duration = duration.unwrap_or(Duration::from_millis(300));
        self.controls.swipe(to_device_point(screen, from)?, to_device_point(screen, to)?, duration)
    }

    pub fn pinch(&self, screen: &Screen, fingers: [(Point, Point); 2]) -> Result<()> {
        let to_device_path = |(from, to)| anyhow::Ok((to_device_point(screen, from)?, to_device_point(screen, to)?));
        self.controls.pinch([to_device_path(fingers[0])?, to_device_path(fingers[1])?])
    }

    /// Writes through React, so that any text works and controlled fields follow; for a `<select>`, `text` names an
    /// option. `None` if the value cannot be read back: the field has gone, or is not one of React's.
    pub fn write_field(&self, target: &Target, text: &str, replace: bool) -> Result<Option<FieldWriteResult>> {
        let Target { screen, view: field, .. } = target;
        ensure!(!field.disabled, "the field is not editable: {}", screen.format_row(field));
        if screen.source != Source::React {
            self.tap_target(target, None)?;
            let old_value = field.value.as_deref().filter(|_| replace).unwrap_or_default();
            old_value.chars().try_for_each(|_| self.controls.press_key("backspace"))?;
            return self.controls.type_text(text).map(|()| None);
        }
        if field.kind == ViewKind::Select {
            let option_index = field
                .find_option(text)
                .with_context(|| format!("{text:?} is not an option of {}", screen.format_row(field)))?;
            self.call_probe("selectOption", json!({"id": field.id, "optionIndex": option_index}))?;
            let updated_select = self.wait_until_stable()?.views.into_iter().find(|view| view.key == field.key);
            return Ok(updated_select.map(|select| FieldWriteResult {
                matches: select.text == field.options[option_index],
                value: select.text,
            }));
        }
        self.call_probe("write", json!({"id": field.id, "text": text, "replace": replace}))?;
        self.wait_for_keyboard(screen);
        let started_at = Instant::now();
        loop {
            // A controlled field shows the app's own version only after a render.
            std::thread::sleep(SCREEN_POLL_INTERVAL);
            let field_state = self.call_probe("readBack", json!({}))?;
            if field_state["matches"] == true
                || field_state["isGone"] == true
                || started_at.elapsed() > 2 * ACTION_EFFECT_TIMEOUT
            {
                let value = field_state["value"].as_str().map(String::from);
                return Ok(value.map(|value| FieldWriteResult { matches: field_state["matches"] == true, value }));
            }
        }
    }
}

fn to_device_point(screen: &Screen, (x, y): Point) -> Result<Point> {
    ensure!(
        !screen.is_windowed,
        "the app's window does not fill the screen, and React Native does not report the window's position, so a touch \
         would miss its target. Make the app full screen (on an iPad: Settings > Multitasking & Gestures > Full Screen Apps)"
    );
    let (width, height) = screen.size;
    let is_on_screen = (0.0..=width).contains(&x) && (0.0..=height).contains(&y);
    ensure!(is_on_screen, "({x:.0}, {y:.0}) is off the screen, which is {width:.0}x{height:.0}");
    Ok((x / screen.scale_factor, y / screen.scale_factor))
}

/// Returns a swipe path through the centre of the largest list, or of the screen. It avoids the edges, where it would
/// trigger a system gesture.
pub fn compute_swipe_path(screen: &Screen, direction: Direction, distance: Option<f64>) -> (Point, Point) {
    let is_vertical = matches!(direction, Direction::Up | Direction::Down);
    let lists = screen.views.iter().filter(|view| view.kind == ViewKind::Scroll).filter_map(|view| view.visible_frame);
    let largest = lists.max_by(|first, second| (first[2] * first[3]).total_cmp(&(second[2] * second[3])));
    let area =
        largest.unwrap_or([0.0, 0.0, screen.size.0, screen.keyboard.map_or(screen.size.1, |keyboard| keyboard[1])]);
    let (x, y) = get_centre(area);
    let available_length = if is_vertical { area[3] } else { area[2] };
    let half_distance = distance.unwrap_or(available_length / 2.0).clamp(0.0, available_length * 0.8) / 2.0;
    let half_distance =
        if matches!(direction, Direction::Up | Direction::Left) { -half_distance } else { half_distance };
    if is_vertical {
        ((x, y - half_distance), (x, y + half_distance))
    } else {
        ((x - half_distance, y), (x + half_distance, y))
    }
}
