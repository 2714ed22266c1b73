//! Executing Maestro's commands on the app: look-ups, assertions, text and screenshots.

use std::io::Cursor;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use execbro_disk::{Durability, write_atomic};
use execbro_resources::{Platform, slugify_name};
use serde_json::json;

use super::command::{Action, Command, Condition, RandomText};
use super::lifecycle::AppState;
use super::result::{FailureKind, StepError, StepStatus};
use super::runner::FlowRunner;
use crate::screen::resolver::{Fallback, Target, resolve_target};
use crate::screen::{ElementSelector, Purpose, Query, Screen, Selector, Source, View, ViewKind};
use crate::settling::wait_until_settled;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(17);
/// For an optional step and for a condition.
pub(super) const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(7);
/// Maestro finds an element as soon as it is mounted, but it is visible only once it has faded or moved in.
const MIN_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an element must be absent to count as not visible.
const ABSENCE_DURATION: Duration = Duration::from_millis(500);
const DEFAULT_SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a field gets to take the focus.
const FOCUS_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_SCREENSHOT_COUNT: usize = 100;

/// `None` for a failed assertion.
pub(super) fn to_option<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if FailureKind::from_error(&error) == FailureKind::Assertion => Ok(None),
        result => result.map(Some),
    }
}

fn find_focused_field(screen: &Screen) -> Option<&View> {
    screen.views.iter().find(|view| view.focused && view.kind == ViewKind::Input)
}

impl FlowRunner<'_> {
    pub(super) fn execute_command(
        &mut self,
        command: Command,
        is_optional: bool,
        copied_text: &mut Option<String>,
    ) -> Result<StepStatus> {
        let lookup_timeout =
            self.get_remaining_time(if is_optional { OPTIONAL_LOOKUP_TIMEOUT } else { LOOKUP_TIMEOUT });
        let settle_timeout = command.settle_timeout.unwrap_or(DEFAULT_SETTLE_TIMEOUT);
        match command.action {
            Action::Assert { condition, timeout } => {
                self.wait_for_condition(&condition, timeout.unwrap_or(LOOKUP_TIMEOUT))?
            }
            Action::Tap(tap) => self.perform_tap(&tap, lookup_timeout, settle_timeout)?,
            Action::Swipe(path, duration) => self.perform_swipe(&path, duration, lookup_timeout, settle_timeout)?,
            Action::ScrollUntilVisible(search) => self.scroll_until_visible(&search, settle_timeout)?,
            Action::InputText(text) => self.input_text(&text)?,
            Action::InputRandom(kind) => self.input_text(&generate_text(kind))?,
            Action::PasteText => self.input_text(copied_text.as_deref().unwrap_or_default())?,
            Action::EraseText(count) => self.erase_text(count)?,
            Action::CopyText(selector) => {
                let target = self.find_element(&selector, Purpose::Read, lookup_timeout)?;
                let text = target.screen.list_element_texts(&target.view).into_iter().next();
                *copied_text =
                    Some(text.ok_or_else(|| StepError::Assertion(format!("the element with {selector} has no text")))?);
            }
            Action::SetClipboard(text) => *copied_text = Some(text),
            // iOS has no back key, and Maestro does nothing there.
            Action::Back if self.monitor.app.platform == Platform::Ios => return Ok(StepStatus::Skipped),
            Action::Back => self.send_input(settle_timeout, |runner, _| runner.press_key("back"))?,
            Action::PressKey("home") => self.send_to_background()?,
            Action::PressKey(key) => {
                self.send_input(settle_timeout, |runner, _| runner.screen_driver.press_key(key))?
            }
            Action::HideKeyboard => self.hide_keyboard()?,
            Action::WaitForAnimation(timeout) => self.wait_for_animation(timeout)?,
            Action::TakeScreenshot { name, crop } => {
                let target =
                    crop.map(|selector| self.find_element(&selector, Purpose::Read, lookup_timeout)).transpose()?;
                self.save_screenshot(&name, target.as_ref())?;
            }
            Action::OpenLink(link) => self.open_link(&link, settle_timeout)?,
            Action::Launch { clears_state, restarts, .. } => self.launch_app(clears_state, restarts)?,
            Action::Stop => self.stop_app()?,
            Action::ClearState => self.clear_app_data()?,
            // Only iOS has a keychain, and there the flow is not run.
            Action::ClearKeychain => {}
            Action::EvaluateScript => self.last_input_at = Instant::now(),
        }
        Ok(StepStatus::Passed)
    }

    /// What is left of `timeout`, which Maestro counts from the latest input.
    fn get_remaining_time(&self, timeout: Duration) -> Duration {
        timeout.saturating_sub(self.last_input_at.elapsed()).max(timeout.min(MIN_LOOKUP_TIMEOUT))
    }

    pub(super) fn find_element(
        &mut self,
        selector: &ElementSelector,
        purpose: Purpose,
        timeout: Duration,
    ) -> Result<Target> {
        let query = Query { selector: Selector::Element(selector), purpose, index: None };
        let fallbacks: &[Fallback] = if selector.has_only_patterns() { &[Fallback::Accessibility] } else { &[] };
        self.retry_until_resolved(timeout, fallbacks, |screen_driver, screen, fallbacks| {
            resolve_target(screen_driver, screen, query, fallbacks)
        })
    }

    pub(super) fn wait_for_condition(&mut self, condition: &Condition, timeout: Duration) -> Result<()> {
        if let Some(selector) = &condition.visible {
            self.find_element(selector, Purpose::Read, self.get_remaining_time(timeout))?;
        }
        let Some(selector) = &condition.not_visible else { return Ok(()) };
        let deadline = Instant::now() + self.get_remaining_time(timeout);
        while let Some(target) = to_option(self.find_element(selector, Purpose::Read, ABSENCE_DURATION))? {
            let describe = || {
                format!("an element with {selector} is still on the screen: {}", target.screen.format_row(&target.view))
            };
            ensure!(Instant::now() < deadline, StepError::Assertion(describe()));
            self.bridge.sleep_unless_cancelled(Duration::from_millis(100))?;
        }
        Ok(())
    }

    /// Waits for the effect of an input on the screen `before`, and returns whether the screen has changed.
    pub(super) fn settle_input(&mut self, before: &Screen, timeout: Duration) -> bool {
        let app = (self.app_state == AppState::Foreground).then_some(self.monitor.app);
        let take_snapshot = || {
            if app.is_some() {
                self.screen_driver.read_screen()
            } else {
                self.screen_driver.read_accessibility_screen()
            }
        };
        let after = wait_until_settled(app, before, timeout, take_snapshot);
        self.last_input_at = Instant::now();
        !after.is_ok_and(|after| after == *before)
    }

    pub(super) fn send_input(
        &mut self,
        settle_timeout: Duration,
        send: impl FnOnce(&Self, &Screen) -> Result<()>,
    ) -> Result<()> {
        let screen = self.wait_for_screen()?;
        send(self, &screen)?;
        self.settle_input(&screen, settle_timeout);
        Ok(())
    }

    fn wait_for_focus(&self) -> Result<Screen> {
        self.screen_driver
            .poll_screen(FOCUS_TIMEOUT, |screen| screen.source != Source::React || find_focused_field(screen).is_some())
    }

    /// Without a focused field of React's, as in a WebView or a dialog, the system's keyboard types.
    fn input_text(&mut self, text: &str) -> Result<()> {
        self.send_input(DEFAULT_SETTLE_TIMEOUT, |runner, _| {
            let mut remaining = text;
            let mut full_field_key = None;
            while !remaining.is_empty() {
                let screen = runner.wait_for_focus()?;
                let Some(field) = find_focused_field(&screen).cloned() else {
                    return runner.screen_driver.controls.type_text(remaining);
                };
                if field.key == full_field_key {
                    break;
                }
                // Only the keyboard knows whether the text is still selected. A device's keyboard types only ASCII.
                let replaces_text = field.selects_on_focus;
                if replaces_text && field.max_length != Some(1) && remaining.is_ascii() {
                    return runner.screen_driver.controls.type_text(remaining);
                }
                // A field of a one-time code passes the focus on once it is full.
                let end =
                    field.max_length.and_then(|length| remaining.char_indices().nth(length)).map(|(offset, _)| offset);
                let (part, rest) = remaining.split_at(end.unwrap_or(remaining.len()));
                full_field_key = field.key;
                runner.screen_driver.write_field(
                    &Target { screen, view: field, option_index: None },
                    part,
                    replaces_text,
                )?;
                remaining = rest;
            }
            Ok(())
        })
    }

    fn erase_text(&mut self, count: usize) -> Result<()> {
        self.send_input(DEFAULT_SETTLE_TIMEOUT, |runner, _| {
            let screen = runner.wait_for_focus()?;
            let field = find_focused_field(&screen);
            if let Some(field) = field.filter(|field| !field.selects_on_focus) {
                return runner.screen_driver.call_probe("erase", json!({"id": field.id, "count": count})).map(drop);
            }
            (0..count).try_for_each(|_| {
                runner.bridge.sleep_unless_cancelled(Duration::ZERO)?;
                runner.screen_driver.controls.press_key("backspace")
            })
        })
    }

    fn hide_keyboard(&mut self) -> Result<()> {
        if self.wait_for_screen()?.source == Source::React && self.screen_driver.dismiss_keyboard()?.keyboard.is_some()
        {
            bail!(StepError::Assertion("the keyboard is still on the screen".into()));
        }
        self.last_input_at = Instant::now();
        Ok(())
    }

    /// Ends when two screenshots in a row are equal. Reaching `timeout` is no failure.
    fn wait_for_animation(&mut self, timeout: Duration) -> Result<()> {
        let started_at = Instant::now();
        let mut previous = None;
        while !matches!(self.app_state, AppState::Stopped { .. }) && started_at.elapsed() < timeout {
            self.poll_health()?;
            let current = Some(self.screen_driver.controls.capture_screenshot()?);
            if current == previous {
                break;
            }
            previous = current;
            self.bridge.sleep_unless_cancelled(Duration::from_millis(100))?;
        }
        self.last_input_at = Instant::now();
        Ok(())
    }

    /// The file is in the run's directory whatever `name` is, and numbered so that none replaces another.
    fn save_screenshot(&mut self, name: &str, crop: Option<&Target>) -> Result<()> {
        let number = self.run.screenshots.len() + 1;
        ensure!(
            number <= MAX_SCREENSHOT_COUNT,
            StepError::Flow(format!("it takes more than the limit of {MAX_SCREENSHOT_COUNT} screenshots"))
        );
        self.wait_for_screen()?;
        let mut png = self.screen_driver.controls.capture_screenshot()?;
        if let Some(target) = crop {
            let frame = target.view.visible_frame.context("the element is not visible")?;
            let [left, top, width, height] = frame.map(|length| (length / target.screen.scale_factor).round() as u32);
            let cropped = image::load_from_memory(&png)?.crop_imm(left, top, width.max(1), height.max(1));
            png.clear();
            cropped.write_to(&mut Cursor::new(&mut png), image::ImageFormat::Png)?;
        }
        let stem = slugify_name(&self.bridge.redactor.redact(name.trim_end_matches(".png")), 80);
        let file = self.run.screenshot_directory.join(format!("{number:02}-{stem}.png"));
        write_atomic(&file, &png, Durability::Unsynced)?;
        self.run.screenshots.push(file);
        Ok(())
    }
}

fn generate_text(kind: RandomText) -> String {
    let generate = |first: u8, count: u8, length: usize| {
        String::from_iter((0..length).map(|_| char::from(first + uuid::Uuid::new_v4().as_bytes()[0] % count)))
    };
    let generate_name = || generate(b'A', 26, 1) + &generate(b'a', 26, 6);
    match kind {
        RandomText::Letters(length) => generate(b'a', 26, length),
        RandomText::Digits(length) => generate(b'1', 9, length),
        RandomText::Email => generate(b'a', 26, 10) + "@example.com",
        RandomText::PersonName => format!("{} {}", generate_name(), generate_name()),
    }
}
