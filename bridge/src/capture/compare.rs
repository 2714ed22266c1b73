//! The comparison of a screen between the base commit and the final commit.

use anyhow::{Result, ensure};
use image::RgbImage;

use super::ScreenCapture;
use super::elements::ElementNoise;
use super::pixels::{DifferenceGrid, Mask, decode_png, render_difference};

const MAX_LISTED_CHANGES: usize = 10;

#[derive(Debug, Clone, PartialEq)]
pub struct ScreenDifference {
    /// The first changes, such as `the text "Buy" is now "Order"`. Never empty.
    pub changes: Vec<String>,
    /// A PNG of the final screen, with the changed pixels in red and the ignored ones in blue.
    pub image: Vec<u8>,
}

/// A capture with its decoded screenshot.
struct DecodedCapture<'a> {
    capture: &'a ScreenCapture,
    image: RgbImage,
}

struct PairComparison {
    changes: Vec<String>,
    differences: DifferenceGrid,
    mask: Mask,
}

/// Returns `None` if one of `final_captures` equals one of `base_captures`, apart from what varies among
/// `base_captures` and from the time. The difference is between the first of each.
pub fn compare_screens(
    base_captures: &[&ScreenCapture],
    final_captures: &[&ScreenCapture],
) -> Result<Option<ScreenDifference>> {
    ensure!(!base_captures.is_empty() && !final_captures.is_empty(), "each commit needs at least one capture");
    let is_identical_to_base = |capture: &&ScreenCapture| {
        base_captures.iter().any(|base| base.png == capture.png && base.elements == capture.elements)
    };
    if final_captures.iter().any(is_identical_to_base) {
        return Ok(None);
    }
    let bases = decode_distinct_captures(base_captures)?;
    let finals = decode_distinct_captures(final_captures)?;
    let mut comparisons = Vec::new();
    for reference in &bases {
        let element_noise = ElementNoise::new(reference.capture, base_captures);
        let mut mask = Mask::new(&reference.image);
        mask.add_frames(element_noise.frames.iter().copied());
        for capture in base_captures {
            mask.add_frames(capture.animated_frames.iter().chain(&capture.system_frames).copied());
        }
        for other in bases.iter().filter(|other| other.image.dimensions() == reference.image.dimensions()) {
            mask.add_differences(&DifferenceGrid::new(&other.image, &reference.image), &reference.capture.elements);
        }
        for candidate in &finals {
            let comparison = compare_pair(reference, &element_noise, mask.clone(), candidate);
            if comparison.changes.is_empty() {
                return Ok(None);
            }
            comparisons.push(comparison);
        }
    }
    let PairComparison { mut changes, differences, mask } = comparisons.swap_remove(0);
    changes.truncate(MAX_LISTED_CHANGES);
    Ok(Some(ScreenDifference {
        changes,
        image: render_difference(&bases[0].image, &finals[0].image, &differences, &mask)?,
    }))
}

fn decode_distinct_captures<'a>(captures: &[&'a ScreenCapture]) -> Result<Vec<DecodedCapture<'a>>> {
    let mut captures = captures.to_vec();
    captures.dedup_by(|next, previous| next.png == previous.png && next.elements == previous.elements);
    captures.into_iter().map(|capture| Ok(DecodedCapture { capture, image: decode_png(&capture.png)? })).collect()
}

/// `mask` has the pixel noise of the base commit.
fn compare_pair<'a>(
    reference: &DecodedCapture<'a>,
    element_noise: &ElementNoise<'a>,
    mut mask: Mask,
    candidate: &DecodedCapture<'a>,
) -> PairComparison {
    let differences = DifferenceGrid::new(&reference.image, &candidate.image);
    if reference.image.dimensions() != candidate.image.dimensions() {
        let (width, height) = candidate.image.dimensions();
        let changes = vec![format!("the screen's size is now {width}x{height}")];
        return PairComparison { changes, differences, mask: Mask::new(&candidate.image) };
    }
    let mut elements = element_noise.compare_with(candidate.capture);
    // An animation of the base commit may have moved on since. One in any other area is new.
    let animated_frames =
        Vec::from_iter(candidate.capture.animated_frames.iter().filter(|frame| mask.intersects(**frame)));
    mask.add_frames(
        animated_frames.into_iter().chain(&candidate.capture.system_frames).chain(&elements.noise_frames).copied(),
    );

    let has_different_text = elements.has_different_text();
    elements.changes.retain(|change| {
        (has_different_text && change.has_text_change)
            || change.list_frames().any(|frame| differences.has_difference_in(frame, &mask))
    });
    elements.changes.sort_by_key(|change| !change.has_text_change);
    let mut changes = Vec::from_iter(elements.changes.iter().map(|change| change.description.clone()));
    if changes.is_empty() && differences.has_dense_difference(&mask) {
        changes.push("pixels differ, although every text, style and frame is the same".into());
    }
    let text_changes = elements.changes.iter().filter(|change| change.has_text_change);
    text_changes.flat_map(|change| change.list_frames()).for_each(|frame| mask.remove_frame(frame));
    PairComparison { changes, differences, mask }
}
