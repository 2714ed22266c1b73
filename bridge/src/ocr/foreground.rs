//! Separates text from its backgrounds. Tesseract thresholds a page as a whole, so on a screenshot it takes a filled
//! button for an illustration and skips the label.

/// The largest difference per channel between neighbouring pixels of one region. It lets a gradient be one region.
const REGION_TOLERANCE: u8 = 6;
/// The largest difference per channel between the backgrounds on the two sides of a glyph.
const BACKGROUND_TOLERANCE: u8 = 40;
/// A tablet has more pixels than a phone, but no larger text.
const MAX_REFERENCE_SIDE: usize = 1300;

type Rgb = [u8; 3];

fn compute_distance(first: Rgb, second: Rgb) -> u8 {
    first[0].abs_diff(second[0]).max(first[1].abs_diff(second[1])).max(first[2].abs_diff(second[2]))
}

/// One grey value per pixel: white for every background, and darker the more a pixel differs from its own background.
pub fn extract_foreground(pixels: &[Rgb], width: usize) -> Vec<u8> {
    let is_background = find_backgrounds(pixels, width);
    let mut output = vec![u8::MAX; pixels.len()];
    for row_start in (0..pixels.len()).step_by(width) {
        let mut previous = None;
        for right in (row_start..row_start + width).filter(|index| is_background[*index]) {
            let Some(left) = previous.replace(right).filter(|left| left + 1 < right) else { continue };
            // Between two different backgrounds lies the antialiased edge of a view, not a glyph.
            if compute_distance(pixels[left], pixels[right]) <= BACKGROUND_TOLERANCE {
                for index in left + 1..right {
                    let contrast = compute_distance(pixels[index], pixels[left]);
                    output[index] = u8::MAX - contrast.saturating_add(contrast / 2);
                }
            }
        }
    }
    output
}

/// Marks the pixels of each region of one colour that is too large or too wide to be a glyph.
fn find_backgrounds(pixels: &[Rgb], width: usize) -> Vec<bool> {
    let reference_side = width.min(pixels.len() / width).min(MAX_REFERENCE_SIDE);
    let max_glyph_area = (reference_side / 16).pow(2);
    let max_glyph_width = reference_side / 8;
    let mut is_visited = vec![false; pixels.len()];
    let mut is_background = vec![false; pixels.len()];
    let mut region = Vec::new();
    for seed in 0..pixels.len() {
        if std::mem::replace(&mut is_visited[seed], true) {
            continue;
        }
        region.clear();
        region.push(seed);
        let mut left = seed % width;
        let mut right = left;
        let mut cursor = 0;
        while cursor < region.len() {
            let index = region[cursor];
            let column = index % width;
            cursor += 1;
            left = left.min(column);
            right = right.max(column);
            let mut visit = |is_inside: bool, other: usize| {
                if is_inside && !is_visited[other] && compute_distance(pixels[index], pixels[other]) <= REGION_TOLERANCE
                {
                    is_visited[other] = true;
                    region.push(other);
                }
            };
            visit(column > 0, index.wrapping_sub(1));
            visit(column + 1 < width, index + 1);
            visit(index >= width, index.wrapping_sub(width));
            visit(index + width < pixels.len(), index + width);
        }
        if region.len() > max_glyph_area || right - left > max_glyph_width {
            region.iter().for_each(|index| is_background[*index] = true);
        }
    }
    is_background
}
