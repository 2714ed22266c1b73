//! Taking a capture from a running app.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::pixels::{DifferenceGrid, Mask, decode_png};
use super::{CaptureTime, Element, ElementKind, Rectangle, ScreenCapture};
use crate::app::{App, PROBE_CALL_TIMEOUT};
use crate::bridge::Bridge;
use crate::dialog::Dialog;
use crate::screen::Screen;

const POLL_INTERVAL: Duration = Duration::from_millis(80);
/// Metro builds a lazy bundle on its first request.
const BUNDLE_TIMEOUT: Duration = Duration::from_mins(2);
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a navigation transition. A screen with an endless animation always takes this long.
const TRANSITION_TIMEOUT: Duration = Duration::from_secs(1);
/// Unequal, so that no animation's period divides all of them. Their sum exceeds a clock's tick.
const SAMPLE_INTERVALS: [Duration; 3] =
    [Duration::from_millis(230), Duration::from_millis(370), Duration::from_millis(470)];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    elements: Vec<Element>,
    system_frames: Vec<Rectangle>,
    utc_offset_seconds: i32,
    has_native_overlay: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoadState {
    is_loading_bundle: bool,
    is_loading_assets: bool,
}

/// Waits until the screen has settled, and then observes it for at least a second. It does not check for exceptions.
pub(crate) fn capture_screen(bridge: &Bridge, app: &App) -> Result<ScreenCapture> {
    let capture = observe_screen(bridge, app)?;
    // Content that arrived late changes once, and an animation changes again.
    if capture.is_static() { Ok(capture) } else { observe_screen(bridge, app) }
}

/// Waits until no lazy bundle, request, image or font is pending, or until the timeout for its kind.
pub(crate) fn wait_until_loaded(bridge: &Bridge, app: &App) -> Result<()> {
    let started_at = Instant::now();
    let mut bundle_loaded_at = started_at;
    loop {
        app.sync_journal(PROBE_CALL_TIMEOUT).ok();
        let state: LoadState = match app.call_probe("getLoadState", json!({})) {
            Err(error) if error.is::<Dialog>() => return Ok(()),
            response => serde_json::from_value(response?)?,
        };
        if state.is_loading_bundle && started_at.elapsed() < BUNDLE_TIMEOUT {
            bundle_loaded_at = Instant::now();
        } else if !(state.is_loading_assets || app.journal().is_loading()) || bundle_loaded_at.elapsed() > LOAD_TIMEOUT
        {
            return Ok(());
        }
        bridge.sleep_unless_cancelled(POLL_INTERVAL)?;
    }
}

/// Returns the first sample that equals the one before it, or the last one at `TRANSITION_TIMEOUT`.
fn wait_until_settled(bridge: &Bridge, app: &App) -> Result<Sample> {
    wait_until_loaded(bridge, app)?;
    let started_at = Instant::now();
    let mut previous = take_sample(app, false)?;
    loop {
        bridge.sleep_unless_cancelled(POLL_INTERVAL)?;
        wait_until_loaded(bridge, app)?;
        let sample = take_sample(app, true)?;
        if sample.elements == previous.elements || started_at.elapsed() > TRANSITION_TIMEOUT {
            return Ok(sample);
        }
        previous = sample;
    }
}

fn observe_screen(bridge: &Bridge, app: &App) -> Result<ScreenCapture> {
    let controls = app.get_controls()?;
    let mut sample = wait_until_settled(bridge, app)?;
    let mut next_sample_at = Instant::now();
    let first_png = controls.capture_screenshot()?;
    let mut earlier_samples = Vec::new();
    for interval in SAMPLE_INTERVALS {
        next_sample_at += interval;
        bridge.sleep_unless_cancelled(next_sample_at.saturating_duration_since(Instant::now()))?;
        earlier_samples.push(sample.elements);
        sample = take_sample(app, true)?;
    }
    let png = controls.capture_screenshot()?;
    earlier_samples.retain(|elements| *elements != sample.elements);
    let mut animated_frames = Vec::new();
    if png != first_png {
        let image = decode_png(&png)?;
        let mut mask = Mask::new(&image);
        mask.add_frames(sample.system_frames.iter().copied());
        animated_frames =
            mask.add_differences(&DifferenceGrid::new(&decode_png(&first_png)?, &image), &sample.elements);
    }
    Ok(ScreenCapture {
        png,
        elements: sample.elements,
        earlier_samples,
        animated_frames,
        system_frames: sample.system_frames,
        time: CaptureTime { timestamp: Timestamp::now(), utc_offset_seconds: sample.utc_offset_seconds },
    })
}

/// With `may_reuse`, the probe repeats its previous sample if the page has been idle since.
fn take_sample(app: &App, may_reuse: bool) -> Result<Sample> {
    let mut sample: Sample = match app.call_probe("appearance", json!({"mayReuse": may_reuse})) {
        Err(error) if error.is::<Dialog>() => Sample { has_native_overlay: true, ..Sample::default() },
        response => serde_json::from_value(response?)?,
    };
    if sample.has_native_overlay {
        sample.elements = list_text_elements(&Screen::from_app(app)?);
    }
    for element in &mut sample.elements {
        element.text = app.redact(&element.text);
    }
    Ok(sample)
}

/// The texts of a dialog, whose style is not known.
fn list_text_elements(screen: &Screen) -> Vec<Element> {
    let views = screen.views.iter().filter(|view| !view.text.is_empty());
    let elements = views.filter_map(|view| {
        let frame = Rectangle(view.visible_frame?.map(|length| (length / screen.scale_factor).round() as i32));
        Some(Element { kind: ElementKind::Text, text: view.text.clone(), style: BTreeMap::new(), frame })
    });
    elements.collect()
}
