//! Maestro's taps, swipes and scrolling.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use execbro_drivers::native::controls::Point;
use execbro_resources::{Direction, Platform};

use super::command::{Position, ScrollSearch, SwipePath, Tap};
use super::result::StepError;
use super::runner::FlowRunner;
use crate::screen::resolver::Target;
use crate::screen::{
    ElementSelector, Frame, Purpose, Screen, Source, View, ViewKind, contains_point, get_area, get_centre,
};

const LONG_PRESS_DURATION: Duration = Duration::from_secs(3);
/// How long a tap waits for its element to stop moving.
const ELEMENT_STABILITY_TIMEOUT: Duration = Duration::from_secs(2);

fn get_screen_frame(screen: &Screen) -> Frame {
    [0.0, 0.0, screen.size.0, screen.size.1]
}

/// A swipe from `start` ends a tenth of the screen before its edge.
fn get_swipe_end(screen: &Screen, (x, y): Point, direction: Direction) -> Point {
    let (width, height) = screen.size;
    match direction {
        Direction::Up => (x, 0.1 * height),
        Direction::Down => (x, 0.9 * height),
        Direction::Left => (0.1 * width, y),
        Direction::Right => (0.9 * width, y),
    }
}

/// Whether `search` has scrolled far enough for `view`.
fn is_scrolled_into_view(screen: &Screen, view: &View, search: &ScrollSearch) -> bool {
    let (Some(frame), Some(visible_frame)) = (view.frame, view.visible_frame) else { return false };
    let (x, y) = get_centre(frame);
    let (width, height) = screen.size;
    if search.centers_element {
        return match search.direction {
            Direction::Up => y < 0.7 * height,
            Direction::Down => y > 0.3 * height,
            Direction::Left => x < 0.7 * width,
            Direction::Right => x > 0.3 * width,
        };
    }
    // Only the axis of the scroll counts, and an element that is longer than its list never shows whole.
    let (axis, screen_length) =
        if matches!(search.direction, Direction::Up | Direction::Down) { (3, height) } else { (2, width) };
    get_area(visible_frame) > 0.0
        && visible_frame[axis] + 1.0 >= f64::min(search.min_visible_ratio * frame[axis], 0.6 * screen_length)
}

impl FlowRunner<'_> {
    /// The point of `screen` at `position` within `frame`.
    fn locate_position(&self, screen: &Screen, [left, top, width, height]: Frame, position: Position) -> Result<Point> {
        let unit =
            screen.scale_factor * if self.monitor.app.platform == Platform::Android { 1.0 } else { self.pixel_ratio };
        let point = match position {
            Position::Relative(x, y) => (left + x * width, top + y * height),
            Position::Absolute(x, y) => (left + x * unit, top + y * unit),
        };
        if !contains_point(get_screen_frame(screen), point) {
            let (width, height) = screen.size;
            bail!(StepError::Assertion(format!(
                "the point is off the screen, which is {:.0}x{:.0}",
                width / unit,
                height / unit
            )));
        }
        Ok(point)
    }

    fn find_stationary_element(&mut self, selector: &ElementSelector, timeout: Duration) -> Result<Target> {
        let mut target = self.find_element(selector, Purpose::Tap, timeout)?;
        let found_at = Instant::now();
        while target.screen.source == Source::React && found_at.elapsed() < ELEMENT_STABILITY_TIMEOUT {
            self.bridge.sleep_unless_cancelled(Duration::from_millis(50))?;
            let previous_frame = target.view.frame;
            target = self.find_element(selector, Purpose::Tap, ELEMENT_STABILITY_TIMEOUT)?;
            if target.view.frame == previous_frame {
                break;
            }
        }
        Ok(target)
    }

    pub(super) fn perform_tap(&mut self, tap: &Tap, lookup_timeout: Duration, settle_timeout: Duration) -> Result<()> {
        let mut target = match &tap.selector {
            Some(selector) => self.find_stationary_element(selector, lookup_timeout)?,
            None => {
                let screen = self.wait_for_screen()?;
                let view = View { frame: Some(get_screen_frame(&screen)), ..View::default() };
                Target { screen, view, option_index: None }
            }
        };
        if let Some(position) = tap.position {
            let point = self.locate_position(&target.screen, target.view.frame.unwrap_or_default(), position)?;
            target.view = View { point: Some(point), ..View::default() };
        } else if target.view.kind == ViewKind::View && target.view.receiver.is_none() {
            // The resolver's point avoids the controls inside a plain view, but Maestro touches its centre.
            target.view.point = target.view.visible_frame.map(get_centre);
        }
        let hold_duration = tap.is_long.then_some(LONG_PRESS_DURATION);
        for _ in 0..=u8::from(tap.retries_if_unchanged) {
            for tap_index in 0..tap.count {
                if tap_index > 0 {
                    self.bridge.sleep_unless_cancelled(tap.delay.min(LONG_PRESS_DURATION))?;
                }
                self.screen_driver.tap_target(&target, hold_duration)?;
            }
            if self.settle_input(&target.screen, settle_timeout) {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn perform_swipe(
        &mut self,
        path: &SwipePath,
        duration: Duration,
        lookup_timeout: Duration,
        settle_timeout: Duration,
    ) -> Result<()> {
        let element_frame = match path {
            SwipePath::FromElement(selector, position, _) => {
                let view = self.find_element(selector, Purpose::Read, lookup_timeout)?.view;
                if position.is_some() { view.frame } else { view.visible_frame }
            }
            SwipePath::Direction(_) | SwipePath::Between(..) => None,
        };
        self.send_input(settle_timeout, |runner, screen| {
            let locate =
                |position| runner.locate_position(screen, element_frame.unwrap_or(get_screen_frame(screen)), position);
            let (start, direction) = match *path {
                SwipePath::Between(start, end) => {
                    return runner.screen_driver.swipe(screen, (locate(start)?, locate(end)?), Some(duration));
                }
                SwipePath::FromElement(_, position, direction) => {
                    (position.unwrap_or(Position::Relative(0.5, 0.5)), direction)
                }
                SwipePath::Direction(direction) => {
                    let (x, y) = match direction {
                        Direction::Up if runner.monitor.app.platform == Platform::Ios => (0.5, 0.9),
                        Direction::Up => (0.5, 0.5),
                        Direction::Down => (0.5, 0.2),
                        Direction::Left => (0.9, 0.5),
                        Direction::Right => (0.1, 0.5),
                    };
                    (Position::Relative(x, y), direction)
                }
            };
            let start = locate(start)?;
            runner.screen_driver.swipe(screen, (start, get_swipe_end(screen, start, direction)), Some(duration))
        })
    }

    pub(super) fn scroll_until_visible(&mut self, search: &ScrollSearch, settle_timeout: Duration) -> Result<()> {
        let started_at = Instant::now();
        let mut previous_frame = None;
        loop {
            let screen = self.wait_for_screen()?;
            let view = screen.find_elements(&search.selector).into_iter().next();
            // A view that a swipe has not moved is at the end of its list.
            if view.is_some_and(|view| view.frame == previous_frame || is_scrolled_into_view(&screen, view, search)) {
                self.last_input_at = Instant::now();
                return Ok(());
            }
            if started_at.elapsed() > search.timeout {
                let target = self.find_element(&search.selector, Purpose::Read, Duration::ZERO)?;
                if is_scrolled_into_view(&target.screen, &target.view, search) {
                    return Ok(());
                }
                bail!(StepError::Assertion(format!("the element with {} is only partly visible", search.selector)));
            }
            previous_frame = view.and_then(|view| view.frame);
            let start = get_centre(get_screen_frame(&screen));
            self.screen_driver.swipe(
                &screen,
                (start, get_swipe_end(&screen, start, search.direction)),
                Some(search.swipe_duration),
            )?;
            self.settle_input(&screen, settle_timeout);
        }
    }
}
