//! Captures of a settled screen, and their comparison between two commits.
//!
//! A capture has a screenshot and several samples of the elements that paint it. Whatever varies among the samples
//! and runs of the base commit is noise; any other difference of the final commit is a change.

mod alignment;
mod clock;
mod compare;
mod elements;
mod observe;
mod pixels;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use execbro_disk::{Durability, read_json, write_atomic, write_json};
use serde::{Deserialize, Serialize};

use self::clock::CaptureTime;
pub use self::compare::{ScreenDifference, compare_screens};
pub(crate) use self::observe::{capture_screen, wait_until_loaded};

/// The range of `Math.random` in a run. The two runs of a base commit get opposite biases, so that a random choice
/// among a few values cannot coincide in both and be taken for a constant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RandomBias {
    #[default]
    None,
    Low,
    High,
}

/// Left, top, width and height, in the device's pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Rectangle([i32; 4]);

impl Rectangle {
    fn get_area(self) -> i64 {
        i64::from(self.0[2]) * i64::from(self.0[3])
    }

    fn expand(self, margin: i32) -> Self {
        let [left, top, width, height] = self.0;
        Self([left - margin, top - margin, width + 2 * margin, height + 2 * margin])
    }

    /// Whether the projections on `axis` overlap: 0 is horizontal, and 1 vertical.
    fn overlaps_on_axis(self, other: Self, axis: usize) -> bool {
        self.0[axis] < other.0[axis] + other.0[axis + 2] && other.0[axis] < self.0[axis] + self.0[axis + 2]
    }

    fn intersects(self, other: Self) -> bool {
        self.overlaps_on_axis(other, 0) && self.overlaps_on_axis(other, 1)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum ElementKind {
    Text,
    Field,
    /// An image, a canvas or a native view, whose content is known only from its pixels.
    Graphic,
    /// A view with a background, a border or a shadow.
    Box,
}

/// A visible view that paints something. Views that only lay out others are omitted, so they can be refactored freely.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Element {
    kind: ElementKind,
    text: String,
    /// The properties that differ from their initial value.
    style: BTreeMap<String, String>,
    frame: Rectangle,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScreenCapture {
    #[serde(skip)]
    pub png: Vec<u8>,
    /// The elements at the time of `png`.
    elements: Vec<Element>,
    /// The samples of the preceding second that differ from `elements`.
    earlier_samples: Vec<Vec<Element>>,
    /// Where pixels changed during that second.
    animated_frames: Vec<Rectangle>,
    /// The status bar, the soft keyboard and a field with a caret.
    system_frames: Vec<Rectangle>,
    time: CaptureTime,
}

impl ScreenCapture {
    /// Writes the screenshot to `png_file`, and the rest beside it with the extension `json`.
    pub fn save(&self, png_file: &Path) -> Result<()> {
        write_atomic(png_file, &self.png, Durability::Unsynced)?;
        write_json(&png_file.with_extension("json"), self, Durability::Unsynced)
    }

    pub fn load(png_file: &Path) -> Result<Self> {
        let json_file = png_file.with_extension("json");
        let capture: Self = read_json(&json_file)?.with_context(|| format!("{} is missing", json_file.display()))?;
        Ok(Self { png: fs_err::read(png_file)?, ..capture })
    }

    fn list_samples(&self) -> impl Iterator<Item = &[Element]> {
        self.earlier_samples.iter().chain([&self.elements]).map(Vec::as_slice)
    }

    fn is_static(&self) -> bool {
        self.earlier_samples.is_empty() && self.animated_frames.is_empty()
    }
}
