//! One hash over a workspace's source, so that a plan, a build or evidence can be bound to it.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::is_generated;
use crate::git::Git;
use crate::packages::read_manifest;
use crate::tree;

const MAX_FILES: usize = 500_000;
const MAX_BYTES: u64 = 8 << 30;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceFingerprint {
    pub algorithm: String,
    pub value: String,
    pub file_count: usize,
    pub byte_count: u64,
    /// Otherwise equal values prove nothing.
    pub complete: bool,
    pub diagnostics: Vec<String>,
}

/// Hashes each file's path and content. Files that git ignores are excluded, except for the env files and the native
/// directories of the app in `app_dir`. `excluded_directories` are skipped.
pub fn compute_source_fingerprint(root: &Path, app_dir: &Path, excluded_directories: &[PathBuf]) -> SourceFingerprint {
    let (files, mut diagnostics) = list_source_files(root, app_dir, excluded_directories);
    let sizes = files.par_iter().map(|file| root.join(file).metadata().map_or(0, |metadata| metadata.len()));
    let file_count = files.len();
    let byte_count = sizes.sum();
    let mut hasher = Sha256::new();
    if file_count > MAX_FILES || byte_count > MAX_BYTES {
        diagnostics.push(format!("the source is over the limit of {MAX_FILES} files or {} GiB", MAX_BYTES >> 30));
    } else {
        for (file, digest) in files.par_iter().map(|file| (file, hash_file(root, file))).collect::<Vec<_>>() {
            hasher.update([file.as_os_str().as_encoded_bytes(), b"\0"].concat());
            digest.map_or_else(|error| diagnostics.push(format!("{error:#}")), |digest| hasher.update(digest));
        }
    }
    diagnostics.truncate(20);
    let algorithm = "sha256".into();
    let value = hex::encode(hasher.finalize());
    SourceFingerprint { algorithm, value, file_count, byte_count, complete: diagnostics.is_empty(), diagnostics }
}

fn list_source_files(
    root: &Path,
    app_dir: &Path,
    excluded_directories: &[PathBuf],
) -> (BTreeSet<PathBuf>, Vec<String>) {
    let app = root.join(app_dir);
    let excluded_directories = Vec::from_iter(excluded_directories.iter().map(|directory| root.join(directory)));
    let mut walk = WalkBuilder::new(root);
    for native_directory in ["ios", "android"].map(|name| app.join(name)) {
        if native_directory.is_dir() && !excluded_directories.contains(&native_directory) {
            walk.add(native_directory);
        }
    }
    // Only the workspace's own ignore rules apply, so that a copy has the same fingerprint.
    walk.standard_filters(false).git_ignore(true).require_git(false);
    walk.filter_entry(move |entry| {
        !is_generated(entry.path()) && !excluded_directories.iter().any(|excluded| excluded == entry.path())
    });
    let mut files = BTreeSet::new();
    let mut diagnostics = Vec::new();
    for entry in walk.build() {
        match entry {
            Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file() || kind.is_symlink()) => {
                files.insert(entry.into_path());
            }
            Ok(_) => {}
            Err(error) => diagnostics.push(error.to_string()),
        }
        if files.len() > MAX_FILES {
            break;
        }
    }
    let is_env_file =
        |file: &PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
    let tracked_ignored_files =
        Git::new(root, &Default::default()).list_files(&["--cached", "--ignored", "--exclude-standard"]);
    let env_files = [root, &app].into_iter().flat_map(tree::list_children).filter(is_env_file);
    files.extend(
        env_files
            .chain(tracked_ignored_files.iter().flatten().map(|file| root.join(file)))
            .filter(|file| file.is_file()),
    );
    (files.iter().filter_map(|file| Some(file.strip_prefix(root).ok()?.to_owned())).collect(), diagnostics)
}

fn hash_file(root: &Path, file: &Path) -> Result<Vec<u8>> {
    let path = root.join(file);
    let mut hasher = Sha256::new();
    if let Ok(target) = path.read_link()
        && !path.is_file()
    {
        let is_outside_root = path.canonicalize().is_ok_and(|resolved_target| {
            root.canonicalize().is_ok_and(|resolved_root| !resolved_target.starts_with(resolved_root))
        });
        ensure!(!is_outside_root, "{} is a link to a folder outside the workspace", file.display());
        return Ok(Sha256::digest(target.as_os_str().as_encoded_bytes()).to_vec());
    }
    // `expo prebuild` rewrites these two scripts, which no plan runs.
    let mut manifest = path.parent().filter(|_| file.ends_with("package.json")).map_or_default(read_manifest);
    if let Some(scripts) = manifest.get_mut("scripts").and_then(|scripts| scripts.as_object_mut()) {
        scripts.retain(|name, _| !["ios", "android"].contains(&name.as_str()));
        return Ok(Sha256::digest(manifest.to_string()).to_vec());
    }
    let mut content = fs_err::File::open(&path)?;
    let mut chunk = [0; 32 << 10];
    loop {
        match content.read(&mut chunk).context("cannot read the source")? {
            0 => return Ok(hasher.finalize().to_vec()),
            byte_count => hasher.update(&chunk[..byte_count]),
        }
    }
}
