//! Waiting for the screen to show the effect of an action.

use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_resources::Platform;
use serde_json::json;

use crate::app::{App, PROBE_CALL_TIMEOUT};
use crate::screen::Screen;

pub const SCREEN_POLL_INTERVAL: Duration = Duration::from_millis(80);
/// How long an action gets to show any effect.
pub const ACTION_EFFECT_TIMEOUT: Duration = Duration::from_millis(800);
/// How long an animation or a request may delay the answer.
pub const SETTLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Returns the screen once it is stable after an action.
pub fn wait_until_settled(
    app: Option<&App>,
    before: &Screen,
    timeout: Duration,
    take_snapshot: impl Fn() -> Result<Screen>,
) -> Result<Screen> {
    poll_until_settled(app, None, before, timeout, take_snapshot)
}

/// As [`wait_until_settled`], but returns as soon as a web page has changed and has nothing pending. That can miss what
/// a worker, a WebSocket or IndexedDB delivers a moment later, so flows do not use it.
pub fn wait_for_reaction(
    app: Option<&App>,
    before: &Screen,
    take_snapshot: impl Fn() -> Result<Screen>,
) -> Result<Screen> {
    let page = app.filter(|app| app.platform == Platform::Web);
    poll_until_settled(app, page, before, SETTLE_TIMEOUT, take_snapshot)
}

/// The first snapshot that differs from `before` counts as stable if `page` is idle.
fn poll_until_settled(
    app: Option<&App>,
    mut page: Option<&App>,
    before: &Screen,
    timeout: Duration,
    take_snapshot: impl Fn() -> Result<Screen>,
) -> Result<Screen> {
    let started_at = Instant::now();
    let mut previous = None;
    loop {
        let next_poll_at = Instant::now() + SCREEN_POLL_INTERVAL;
        // An idle page that has not changed waits for something that the probe does not see, so it is polled from then on.
        let is_idle = page.take_if(|page| wait_until_idle(page, next_poll_at)).is_some();
        if !is_idle {
            std::thread::sleep(next_poll_at.saturating_duration_since(Instant::now()));
        }
        let is_loading = app.is_some_and(has_pending_request);
        let current = take_snapshot();
        // A snapshot fails while the action restarts the app.
        let is_stable = current.as_ref().is_ok_and(|current| {
            (is_idle || previous.as_ref() == Some(current))
                && !is_loading
                && (current != before || started_at.elapsed() > ACTION_EFFECT_TIMEOUT)
        });
        if is_stable
            || (started_at.elapsed() > timeout && previous.is_some())
            || started_at.elapsed() > timeout + SETTLE_TIMEOUT
        {
            return current;
        }
        previous = current.ok();
    }
}

fn has_pending_request(app: &App) -> bool {
    app.sync_journal(PROBE_CALL_TIMEOUT).is_ok() && app.journal().is_loading()
}

/// Returns whether `page` had no work or request pending in a frame before `deadline`.
fn wait_until_idle(page: &App, deadline: Instant) -> bool {
    while Instant::now() < deadline {
        // The request's response would be rendered only after the frame that follows it.
        let was_loading = has_pending_request(page);
        match page.call_probe_with_timeout("isIdleAfterFrame", json!({}), ACTION_EFFECT_TIMEOUT) {
            Ok(is_idle) if is_idle == true && !was_loading && !has_pending_request(page) => return true,
            Ok(is_idle) if is_idle.is_boolean() => {}
            _ => break,
        }
    }
    false
}
