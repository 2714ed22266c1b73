//! The app's source files. They are read from disk, because the bundle lacks the routes that load lazily.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::sources::is_app_source;

/// A larger file is generated.
const MAX_FILE_BYTES: u64 = 500_000;

static IMPORT_REGEX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:from|import|require)\s*\(?\s*["']([^"'\n]+)["']"#).expect("a valid pattern"));

/// Whether the app depends on Expo Router or React Navigation.
pub fn has_routes(app_directory: &Path) -> bool {
    let manifest = execbro_drivers::packages::read_manifest(app_directory);
    let mut names =
        ["dependencies", "devDependencies"].into_iter().filter_map(|key| manifest[key].as_object()).flatten();
    names.any(|(name, _)| name == "expo-router" || name.starts_with("@react-navigation/"))
}

/// The text of each file, by its path relative to the app's directory.
pub struct SourceFiles(pub BTreeMap<String, String>);

impl SourceFiles {
    pub fn read(app_directory: &Path) -> Self {
        let mut walker = ignore::WalkBuilder::new(app_directory);
        walker.parents(false).git_global(false).require_git(false).max_filesize(Some(MAX_FILE_BYTES));
        let entries = walker.filter_entry(|entry| entry.file_name() != "node_modules").build().flatten();
        let files = entries.filter_map(|entry| {
            let path = entry.path().strip_prefix(app_directory).ok()?.to_str().filter(|path| is_app_source(path))?;
            let bytes = entry.file_type()?.is_file().then(|| std::fs::read(entry.path()).ok())??;
            Some((path.to_owned(), String::from_utf8_lossy(&bytes).into_owned()))
        });
        Self(files.collect())
    }

    /// `reference` is Metro's name of a module, or a key such as `./help.tsx` in Expo Router's directory.
    pub fn find_file(&self, reference: &str) -> Option<&str> {
        let paths = || self.0.keys().map(String::as_str);
        let Some(key) = reference.strip_prefix("./") else {
            return paths().filter(|path| has_path_suffix(reference, path)).max_by_key(|path| path.len());
        };
        let get_rank =
            |path: &&str| (path.strip_prefix("src/").unwrap_or(path).strip_prefix("app/") != Some(key), path.len());
        paths().filter(|path| has_path_suffix(path, key)).min_by_key(get_rank)
    }

    /// The file that is named after a screen, such as `profile-screen.tsx` for `Profile`.
    pub fn find_screen_file(&self, screen_name: &str) -> Option<&str> {
        let normalize = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "").replace("screen", "");
        let expected_name = normalize(screen_name);
        let has_name =
            |path: &&str| get_module_key(path).rsplit('/').next().is_some_and(|name| normalize(name) == expected_name);
        self.0.keys().map(String::as_str).find(has_name)
    }

    /// Returns the number of imports from each file to the nearest of `changed_files`, for the files that reach one.
    pub fn compute_import_distances<'a>(&'a self, changed_files: &[String]) -> HashMap<&'a str, usize> {
        let mut distances = HashMap::new();
        let mut frontier = Vec::from_iter(changed_files.iter().map(|file| get_module_key(file)));
        let mut remaining_files = Vec::new();
        for (path, text) in self.0.iter().filter(|_| !changed_files.is_empty()) {
            if is_changed(path, changed_files) {
                distances.insert(path.as_str(), 0);
            } else {
                remaining_files.push((path.as_str(), list_imports(path, text)));
            }
        }
        let mut distance = 0;
        while !frontier.is_empty() {
            distance += 1;
            let is_in_frontier = |import: &String| frontier.iter().any(|key| has_path_suffix(key, import));
            let importers =
                Vec::from_iter(remaining_files.extract_if(.., |(_, imports)| imports.iter().any(is_in_frontier)));
            distances.extend(importers.iter().map(|(path, _)| (*path, distance)));
            frontier = importers.iter().map(|(path, _)| get_module_key(path)).collect();
        }
        distances
    }
}

/// `path` is relative to the app's directory, and `changed_files` are relative to the repository's root.
pub fn is_changed(path: &str, changed_files: &[String]) -> bool {
    changed_files.iter().any(|file| has_path_suffix(file, path))
}

fn has_path_suffix(path: &str, suffix: &str) -> bool {
    Path::new(path).ends_with(suffix)
}

/// `path` as an import names it: without its extensions, and without a final `index`.
fn get_module_key(path: &str) -> &str {
    let name_start = path.rfind('/').map_or(0, |index| index + 1);
    let stem = path[name_start..].find('.').map_or(path, |index| &path[..name_start + index]);
    stem.strip_suffix("/index").unwrap_or(stem)
}

/// Returns a suffix of each imported module's key. An alias such as `@/` is dropped rather than resolved.
fn list_imports(path: &str, text: &str) -> Vec<String> {
    let resolve_specifier = |specifier: &str| {
        if !specifier.starts_with('.') {
            return specifier.trim_start_matches(['@', '~', '#', '/']).to_owned();
        }
        let mut segments = Vec::from_iter(path.split('/'));
        segments.pop();
        for segment in specifier.split('/').filter(|segment| !["", "."].contains(segment)) {
            if segment == ".." {
                segments.pop();
            } else {
                segments.push(segment);
            }
        }
        segments.join("/")
    };
    let keys = IMPORT_REGEX.captures_iter(text).map(|import| get_module_key(&resolve_specifier(&import[1])).to_owned());
    keys.filter(|key| !key.is_empty()).collect()
}
