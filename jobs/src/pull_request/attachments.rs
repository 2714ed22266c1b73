//! Uploading the proof's images and video, where the Repo's `pullRequest.attachments` allows it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use execbro_disk::{Durability, failpoint, read_json, write_json};
use execbro_drivers::compute_fingerprint;
use execbro_drivers::forge::{Forge, ForgeApi, UploadVisibility};
use execbro_resources::Attachments;

/// The URL of each upload by its project and content, so that a repeated delivery uploads nothing twice.
const UPLOADS_FILE: &str = "uploads.json";
const MAX_UPLOAD_COUNT: usize = 30;
/// GitHub's limits.
const MAX_IMAGE_BYTES: u64 = 10_000_000;
const MAX_VIDEO_BYTES: u64 = 100_000_000;

pub(super) struct Uploader {
    api: Box<dyn ForgeApi>,
    project_url: String,
    report_directory: PathBuf,
    attempt_count: usize,
    pub failure_count: usize,
}

/// Returns why nothing is uploaded, if that is so.
fn find_refusal(
    setting: Attachments,
    get_visibility: impl FnOnce() -> Result<UploadVisibility>,
) -> Result<Option<&'static str>> {
    if setting == Attachments::Never {
        return Ok(Some("the Repo has `pullRequest.attachments: never`"));
    }
    Ok(match get_visibility()? {
        UploadVisibility::Unsupported => Some("this server has no API for uploads"),
        UploadVisibility::Public if setting == Attachments::Auto => {
            Some("they would not be private here; the Repo's `pullRequest.attachments: always` uploads them")
        }
        UploadVisibility::Public | UploadVisibility::Private => None,
    })
}

impl Uploader {
    /// The error is a clause for the pull request's readers.
    pub fn open(forge: &Forge, setting: Attachments, report_directory: PathBuf) -> Result<Self, &'static str> {
        let report_error = |error: anyhow::Error| {
            println!("Nothing is uploaded: {error:#}");
            "the repository's visibility could not be read"
        };
        let api = forge.open_api(None).map_err(report_error)?;
        match find_refusal(setting, || api.get_upload_visibility()).map_err(report_error)? {
            Some(refusal) => Err(refusal),
            None => Ok(Self {
                api,
                project_url: forge.format_project_url(),
                report_directory,
                attempt_count: 0,
                failure_count: 0,
            }),
        }
    }

    /// Returns the URL of `file`, which is in the report directory. A failure never holds up the delivery.
    pub fn upload_file(&mut self, file: &Path) -> Option<String> {
        self.attempt_count += 1;
        let result =
            self.send_file(file).inspect_err(|error| println!("{} was not uploaded: {error:#}", file.display()));
        self.failure_count += usize::from(result.is_err());
        result.ok()
    }

    fn send_file(&self, file: &Path) -> Result<String> {
        ensure!(self.attempt_count <= MAX_UPLOAD_COUNT, "the limit is {MAX_UPLOAD_COUNT} files");
        let path = fs_err::canonicalize(self.report_directory.join(file))?;
        ensure!(path.starts_with(fs_err::canonicalize(&self.report_directory)?), "it is outside the report");
        let extension = path.extension().and_then(|extension| extension.to_str()).context("it has no extension")?;
        let (content_type, max_bytes) = match extension {
            "png" => ("image/png", MAX_IMAGE_BYTES),
            "jpg" | "jpeg" => ("image/jpeg", MAX_IMAGE_BYTES),
            "mp4" => ("video/mp4", MAX_VIDEO_BYTES),
            _ => anyhow::bail!("it is no image or video"),
        };
        ensure!(fs_err::metadata(&path)?.len() <= max_bytes, "the limit is {max_bytes} bytes");
        let content = fs_err::read(&path)?;
        let key = compute_fingerprint([self.project_url.as_bytes(), &content]);
        let uploads_file = self.report_directory.join(UPLOADS_FILE);
        let mut uploads: BTreeMap<String, String> = read_json(&uploads_file).ok().flatten().unwrap_or_default();
        if let Some(url) = uploads.get(&key) {
            return Ok(url.clone());
        }
        let url = self.api.upload_file(&format!("proof-{key:.8}.{extension}"), content_type, content)?;
        uploads.insert(key, url.clone());
        write_json(&uploads_file, &uploads, Durability::Synced)?;
        failpoint::record_side_effect(format_args!("forge file uploaded"));
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_uploads_only_where_the_upload_is_private() {
        let visibilities = [UploadVisibility::Private, UploadVisibility::Public, UploadVisibility::Unsupported];
        for (setting, expected) in [
            (Attachments::Auto, [true, false, false]),
            (Attachments::Always, [true, true, false]),
            (Attachments::Never, [false; 3]),
        ] {
            assert_eq!(
                visibilities.map(|visibility| find_refusal(setting, || Ok(visibility)).unwrap().is_none()),
                expected
            );
        }
    }
}
