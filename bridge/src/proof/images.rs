//! The before, after and difference images in a Task's report directory.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Durability, write_atomic};
use execbro_drivers::compute_fingerprint;
use execbro_resources::{ComparisonImages, slugify_name};

/// Each commit has a directory, so that the images of a regression outlive its fix.
pub(super) struct ImageWriter<'a> {
    pub report_directory: &'a Path,
    pub commit: &'a str,
}

impl ImageWriter<'_> {
    /// Saves the PNGs `[before, after, difference]` of `subject` on the device of `slot`.
    pub fn save_images(&self, subject: &str, slot: &str, pngs: [Option<&[u8]>; 3]) -> Result<ComparisonImages> {
        let stem = format!("{}-{:.6}", slugify_name(subject, 50), compute_fingerprint([subject, slot]));
        let save_image = |role: &str, png: Option<&[u8]>| -> Result<Option<PathBuf>> {
            let Some(png) = png else { return Ok(None) };
            let path = PathBuf::from(format!("comparison/{:.10}/{stem}-{role}.png", self.commit));
            write_atomic(&self.report_directory.join(&path), png, Durability::Unsynced).map(|()| Some(path))
        };
        let [before, after, difference] = pngs;
        Ok(ComparisonImages {
            before: save_image("before", before)?,
            after: save_image("after", after)?,
            difference: save_image("difference", difference)?,
        })
    }
}
