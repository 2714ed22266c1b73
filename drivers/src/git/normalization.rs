//! Files that git reports as modified although they are exactly what a checkout writes.
//!
//! That happens when a blob was committed before its attributes (`text`, `eol`, `filter`, `ident`,
//! `working-tree-encoding`), so that cleaning the file does not give the blob back.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::{Git, PATHS_PER_COMMAND};

/// File timestamps come from a clock that can be one tick behind.
const TIMESTAMP_MARGIN: Duration = Duration::from_millis(30);

/// The executable bit and the content of a regular file.
fn read_regular_file(path: &Path) -> Option<(bool, Vec<u8>)> {
    let metadata = path.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    Some((metadata.permissions().mode() & 0o100 != 0, std::fs::read(path).ok()?))
}

impl Git {
    /// Changes neither the index nor the worktree.
    pub(super) fn find_unnormalized_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = self.list_files(&["--modified"])?;
        if files.is_empty() {
            return Ok(files);
        }
        // A filter may decrypt the files.
        let output_directory =
            tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o700)).tempdir()?;
        let mut prefix = OsString::from("--prefix=");
        prefix.push(output_directory.path().join(""));
        for batch in files.chunks(PATHS_PER_COMMAND) {
            // The exit status is ignored: a file that is not written, such as an unmerged one, compares as different.
            self.build_command(["checkout-index", "--quiet"]).arg(&prefix).arg("--").args(batch).output()?;
        }
        files.retain(|file| {
            let expected = output_directory.path().join(file);
            let actual = self.directory.join(file);
            let get_size = |path: &Path| path.symlink_metadata().ok().map(|metadata| metadata.len());
            get_size(&expected) == get_size(&actual)
                && read_regular_file(&expected).is_some_and(|expected| Some(expected) == read_regular_file(&actual))
        });
        Ok(files)
    }

    /// Makes git treat the unnormalized files as unmodified until they are next written, as it does in any checkout
    /// whose index is newer than they are. Nothing may be running in the worktree.
    pub(super) fn refresh_unnormalized_files(&self) -> Result<()> {
        self.refresh_stat_cache(&self.find_unnormalized_files()?)
    }

    /// `files` must be unnormalized ones, because they are checked out again.
    pub(super) fn refresh_stat_cache(&self, files: &[PathBuf]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.run_on_files(&["checkout-index", "--force", "--index"], files)?;
        // Git ignores the cached stat data of a file that was written in the same second as the index.
        let elapsed_in_second = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.subsec_nanos();
        std::thread::sleep(Duration::from_secs(1) - Duration::from_nanos(elapsed_in_second.into()) + TIMESTAMP_MARGIN);
        let index = self.directory.join(self.run(["rev-parse", "--git-path", "index"])?);
        Ok(fs_err::File::open(index)?.file().set_modified(SystemTime::now())?)
    }
}
