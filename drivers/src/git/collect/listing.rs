//! A worktree's tracked and untracked files, from one `git ls-files` call.

use std::path::PathBuf;

use anyhow::Result;

use crate::git::{Git, parse_path};

/// Never committed, regardless of the repository's ignore rules.
const GENERATED_FILE_EXCLUDES: [&str; 2] = ["--exclude=**/node_modules/**", "--exclude=**/.expo/**"];

#[derive(Default)]
pub(super) struct IndexListing {
    /// Neither tracked nor ignored. A nested repository is one entry.
    pub untracked: Vec<PathBuf>,
    /// Marked skip-worktree or assume-unchanged, so that git ignores their changes.
    pub hidden: Vec<PathBuf>,
    pub submodules: Vec<PathBuf>,
    pub has_conflicts: bool,
}

impl IndexListing {
    pub fn read(git: &Git) -> Result<Self> {
        let entries = git.list_index_entries(
            &[&["-v", "--stage", "--others", "--exclude-standard"][..], &GENERATED_FILE_EXCLUDES].concat(),
        )?;
        let mut listing = Self::default();
        // Each is `? PATH`, or `TAG MODE OBJECT STAGE<tab>PATH`.
        for entry in entries.split(|byte| *byte == 0) {
            let [tag, _, rest @ ..] = entry else { continue };
            let parse_tracked_path = || parse_path(rest.splitn(2, |byte| *byte == b'\t').nth(1).unwrap_or_default());
            match tag {
                b'?' => listing.untracked.push(parse_path(rest)),
                b'M' | b'm' => listing.has_conflicts = true,
                b'h' => listing.hidden.push(parse_tracked_path()),
                // A skip-worktree file that is missing is outside a sparse checkout.
                b'S' | b's' if git.directory.join(parse_tracked_path()).exists() => {
                    listing.hidden.push(parse_tracked_path())
                }
                _ => {}
            }
            listing.submodules.extend((*tag != b'?' && rest.starts_with(b"160000")).then(parse_tracked_path));
        }
        Ok(listing)
    }
}
