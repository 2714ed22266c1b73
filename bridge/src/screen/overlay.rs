//! The screen of an iOS or Android app while something outside React's tree covers it.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use super::{Frame, HiddenReason, Screen};
use crate::app::App;

/// In pixels. React and the accessibility tree round a frame differently.
const FRAME_TOLERANCE: f64 = 3.0;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum NativeOverlay {
    /// Alerts or action sheets that the app has requested, and that have not called back.
    Dialog {
        texts: Vec<String>,
        /// They have had the time to appear.
        is_overdue: bool,
    },
    /// The app is not active: a system prompt or another app is in front.
    System,
}

fn is_same_frame(first: Frame, second: Frame) -> bool {
    first.iter().zip(second).all(|(first, second)| (first - second).abs() <= FRAME_TOLERANCE)
}

impl Screen {
    /// Returns this snapshot of React's tree if it has no `native_overlay`, and otherwise the accessibility tree's.
    pub(super) fn apply_native_overlay(self, app: &App) -> Result<Self> {
        if self.native_overlay.is_none() {
            return Ok(self);
        }
        let native_screen = Self::from_accessibility(&*app.get_controls()?)
            .context("a native dialog or another app covers the app, and the accessibility tree cannot be read")?;
        match self.select_overlay_views(native_screen) {
            Some(overlay_screen) => Ok(overlay_screen),
            None => app.call_probe("forgetDialogs", json!({})).map(|_| Self { native_overlay: None, ..self }),
        }
    }

    /// Returns `native_screen` with the app's own views hidden, or `None` if it shows that the dialog has closed.
    pub(super) fn select_overlay_views(&self, mut native_screen: Self) -> Option<Self> {
        native_screen.route.clone_from(&self.route);
        let Some(NativeOverlay::Dialog { texts, is_overdue }) = &self.native_overlay else {
            return Some(native_screen);
        };
        let mut has_app_view = false;
        let mut has_dialog_view = false;
        for view in &mut native_screen.views {
            let mut react_frames = self.views.iter().filter_map(|react_view| react_view.frame);
            if view.frame.is_some_and(|frame| react_frames.any(|react_view| is_same_frame(react_view, frame))) {
                view.visible_frame = None;
                view.hidden_reason = Some(HiddenReason::Covered);
                has_app_view = true;
            } else {
                has_dialog_view |= texts.iter().any(|text| view.contains_text(text));
            }
        }
        let has_closed = *is_overdue && has_app_view && !has_dialog_view && !texts.is_empty();
        (!has_closed).then_some(native_screen)
    }
}
