//! Screenshots as a model gets them. Their pixels are the one coordinate space of all tools.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use execbro_drivers::native::controls::read_png_size;
use image::codecs::jpeg::JpegEncoder;
use serde::{Deserialize, Serialize};

/// A model's API downscales larger images, which would shift every coordinate.
const MAX_SIDE_PIXELS: f64 = 2000.0;
const MAX_PNG_BYTES: usize = 1_000_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Screenshot {
    pub media_type: String,
    pub base64: String,
}

/// A screenshot's pixels per pixel of a screen of this size.
pub(crate) fn compute_scale_factor((width, height): (f64, f64)) -> f64 {
    (MAX_SIDE_PIXELS / width.max(height)).min(1.0)
}

impl Screenshot {
    /// Crops a screenshot to `frame`: left, top, width and height in the device's pixels.
    pub(crate) fn from_region(png: &[u8], frame: [f64; 4]) -> Result<Self> {
        let [left, top, width, height] = frame.map(|pixels| pixels.round() as u32);
        let mut cropped_png = Vec::new();
        let cropped = image::load_from_memory(png)?.crop_imm(left, top, width.max(1), height.max(1));
        cropped.write_to(std::io::Cursor::new(&mut cropped_png), image::ImageFormat::Png)?;
        Self::from_png(&cropped_png)
    }

    pub fn from_png(png: &[u8]) -> Result<Self> {
        let (width, height) = read_png_size(png)?;
        let scale_factor = compute_scale_factor((width, height));
        if scale_factor == 1.0 && png.len() <= MAX_PNG_BYTES {
            return Ok(Self { media_type: "image/png".into(), base64: BASE64_STANDARD.encode(png) });
        }
        let [width, height] = [width, height].map(|side| (side * scale_factor).round() as u32);
        let resized = image::load_from_memory(png)?.thumbnail_exact(width, height);
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, 85).encode_image(&resized.into_rgb8())?;
        Ok(Self { media_type: "image/jpeg".into(), base64: BASE64_STANDARD.encode(jpeg) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tall_screenshot_is_downscaled_by_coordinate_factor() {
        let mut png = std::io::Cursor::new(Vec::new());
        image::RgbaImage::new(50, 2500).write_to(&mut png, image::ImageFormat::Png).unwrap();
        let screenshot = Screenshot::from_png(png.get_ref()).unwrap();
        let decoded = image::load_from_memory(&BASE64_STANDARD.decode(screenshot.base64).unwrap()).unwrap();
        assert_eq!((decoded.width(), decoded.height(), compute_scale_factor((50.0, 2500.0))), (40, 2000, 0.8));
        assert_eq!(screenshot.media_type, "image/jpeg");
    }
}
