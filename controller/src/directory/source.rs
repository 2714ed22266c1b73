//! Reading resource files from disk.

use std::cell::RefCell;
use std::io::Read;
use std::path::{Path, PathBuf};

use execbro_disk::expand_tilde;
use execbro_resources::files::{self, MAX_BYTES};
use execbro_resources::{FileContext, Manifest};
use walkdir::{DirEntry, WalkDir};

use super::cache::FileMetadataKey;
use crate::FileDiagnostic;

/// A resource file that records every file read while parsing it.
pub struct SourceFile {
    path: PathBuf,
    inputs: RefCell<Vec<(PathBuf, FileMetadataKey)>>,
}

impl SourceFile {
    pub fn new(path: &Path) -> Self {
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), inputs: RefCell::default() }
    }

    pub fn read_text(&self) -> Result<String, FileDiagnostic> {
        self.read(&self.path)
            .and_then(|bytes| files::decode_text(&bytes))
            .map_err(|cause| FileDiagnostic::new(&self.path, cause))
    }

    pub fn parse(&self, text: &str) -> Result<Vec<Manifest>, FileDiagnostic> {
        files::parse_manifests(&self.path, text, self).map_err(|error| self.to_diagnostic(error))
    }

    pub fn to_diagnostic(&self, error: files::ParseError) -> FileDiagnostic {
        FileDiagnostic { path: self.path.clone(), position: Some((error.line, error.column)), message: error.message }
    }

    pub fn read_manifests(&self) -> Result<Vec<Manifest>, FileDiagnostic> {
        self.parse(&self.read_text()?)
    }

    /// The file itself first, then the files that it refers to.
    pub fn into_inputs(self) -> Vec<(PathBuf, FileMetadataKey)> {
        self.inputs.into_inner()
    }
}

impl FileContext for SourceFile {
    fn resolve_path(&self, path: &Path) -> PathBuf {
        if path.starts_with("~") {
            return path.to_owned();
        }
        self.path.parent().unwrap_or(&self.path).join(path).components().collect()
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        let path = expand_tilde(&self.resolve_path(path));
        // The metadata key is taken first, so that a change during the read is detected later.
        self.inputs.borrow_mut().push((path.clone(), FileMetadataKey::from_path(&path)));
        // Opening a named pipe would wait for ever.
        if path != self.path && path.metadata().is_ok_and(|file| !file.is_file()) {
            return Err(format!("{} is not a file", path.display()));
        }
        let mut bytes = Vec::new();
        let read = fs_err::File::open(&path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| error.to_string())? as u64 > MAX_BYTES {
            return Err(format!("the file is {}", files::format_size_limit_error()));
        }
        Ok(bytes)
    }
}

/// Returns the resource files at or below `root` in name order, and errors for unreadable paths.
pub fn list_resource_files(root: &Path) -> impl Iterator<Item = Result<PathBuf, FileDiagnostic>> {
    let files =
        walk_resources(WalkDir::new(root).sort_by_file_name()).filter(|entry| !entry.as_ref().is_ok_and(is_directory));
    files.map(|entry| entry.map(DirEntry::into_path))
}

pub(super) fn is_directory(entry: &DirEntry) -> bool {
    entry.file_type().is_dir()
}

/// Like `list_resource_files`, but includes directories.
pub(super) fn walk_resources(directory: WalkDir) -> impl Iterator<Item = Result<DirEntry, FileDiagnostic>> {
    let walk = directory.follow_links(true).into_iter();
    let visible = walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()));
    let is_resource = |entry: &DirEntry| entry.file_type().is_file() && files::is_resource(entry.path());
    visible.filter_map(move |entry| match entry {
        Ok(entry) => (is_directory(&entry) || is_resource(&entry)).then_some(Ok(entry)),
        Err(error) => {
            let is_missing = error.io_error().is_some_and(|cause| cause.kind() == std::io::ErrorKind::NotFound);
            let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
            error.path().filter(|_| !is_missing).map(|path| Err(FileDiagnostic::new(path, cause)))
        }
    })
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
