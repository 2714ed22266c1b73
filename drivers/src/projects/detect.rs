//! Detecting Expo, React Native, Flutter and Xcode projects from their files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Serialize;
use walkdir::WalkDir;

use super::{GENERATED_NAMES, is_generated};
use crate::packages::read_manifest;
use crate::tree;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Framework {
    Expo,
    ReactNative,
    Flutter,
    Xcode,
}

impl Framework {
    pub fn uses_metro(self) -> bool {
        matches!(self, Self::Expo | Self::ReactNative)
    }

    /// Returns the framework of the project in the directory `app`.
    pub fn from_directory(app: &Path) -> Option<Self> {
        detect_projects(app, &find_markers(app, 0)).into_iter().map(|project| project.framework).min()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Evidence {
    pub marker: &'static str,
    pub path: PathBuf,
    /// Why the marker applies; for Xcode, the shared schemes.
    pub detail: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DetectedProject {
    pub framework: Framework,
    /// Relative, and empty for the root directory.
    pub root: PathBuf,
    pub mode: &'static str,
    /// Otherwise it may be a library.
    pub is_app: bool,
    pub platforms: Vec<&'static str>,
    /// The id of the project whose native side this is.
    pub owner: Option<String>,
    /// The first one is the file that its tools open.
    pub evidence: Vec<Evidence>,
}

impl DetectedProject {
    pub fn display_root(&self) -> &Path {
        if self.root.is_empty() { Path::new(".") } else { &self.root }
    }

    pub fn id(&self) -> String {
        format!("{}:{}", self.framework, self.display_root().display())
    }
}

fn is_xcode(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "xcodeproj" || extension == "xcworkspace")
}

/// Returns the files that [`detect_projects`] reads, in directories down to `depth` below `root`.
pub fn find_markers(root: &Path, depth: usize) -> Vec<PathBuf> {
    let is_skipped = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            || is_generated(path)
            || path.parent().is_some_and(is_xcode)
    };
    let walk = WalkDir::new(root).min_depth(1).max_depth(depth + 1).into_iter();
    let entries = walk.filter_entry(|entry| !is_skipped(entry.path())).flatten();
    entries.filter_map(|entry| to_marker_path(entry.path().strip_prefix(root).ok()?).map(PathBuf::from)).collect()
}

fn to_marker_path(file: &Path) -> Option<&Path> {
    // This check excludes nearly all files, and is much faster than splitting their paths into components.
    let text = file.to_string_lossy();
    if !(text.ends_with("package.json") || text.ends_with("pubspec.yaml") || text.contains(".xc")) {
        return None;
    }
    let is_manifest = || file.ends_with("package.json") || file.ends_with("pubspec.yaml");
    let marker = file.ancestors().filter(|path| is_xcode(path)).last().or(is_manifest().then_some(file))?;
    marker.iter().all(|part| !GENERATED_NAMES.iter().any(|excluded_name| part == *excluded_name)).then_some(marker)
}

/// Returns the projects that `files`, relative to `root`, belong to, sorted by directory.
pub fn detect_projects(root: &Path, files: &[PathBuf]) -> Vec<DetectedProject> {
    let mut project = Vec::new();
    let mut containers = BTreeMap::<&Path, Vec<&Path>>::new();
    for marker in BTreeSet::from_iter(files.iter().filter_map(|file| to_marker_path(file))) {
        let directory = marker.parent().unwrap_or(marker);
        match marker.extension().and_then(|extension| extension.to_str()) {
            Some("yaml") if !root.join(marker).is_file() => {}
            Some("json") => project.extend(detect_javascript_project(root, directory)),
            Some("yaml") => project.extend(detect_flutter_project(root, directory)),
            _ => containers.entry(directory).or_default().push(marker),
        }
    }
    let parent_projects = project.clone();
    for (directory, containers) in containers {
        let enclosing_projects =
            parent_projects.iter().filter(|parent_project| directory.starts_with(&parent_project.root));
        let owner =
            enclosing_projects.max_by_key(|parent_project| parent_project.root.iter().count()).map(DetectedProject::id);
        project.push(DetectedProject { owner, ..describe_xcode_project(root, directory, containers) });
    }
    project.sort_by(|left, right| (&left.root, left.framework).cmp(&(&right.root, right.framework)));
    project
}

fn filter_existing_directories(project: &Path, names: &[&'static str]) -> Vec<&'static str> {
    names.iter().copied().filter(|name| project.join(name).is_dir()).collect()
}

fn detect_javascript_project(root: &Path, directory: &Path) -> Option<DetectedProject> {
    let manifest = read_manifest(&root.join(directory));
    let has_dependency = |name: &str| manifest["dependencies"].get(name).is_some();
    let scripts = manifest["scripts"].as_object().into_iter().flatten().filter_map(|(_, script)| script.as_str());
    let runs_expo = scripts.flat_map(str::split_whitespace).any(|token| token == "expo");
    let (framework, is_app, detail) = match (has_dependency("expo"), has_dependency("react-native")) {
        (true, _) => (Framework::Expo, true, "it depends on expo"),
        (_, is_app) if runs_expo => (Framework::Expo, is_app, "a script runs expo"),
        (_, true) => (Framework::ReactNative, true, "it depends on react-native"),
        _ if manifest["devDependencies"].get("expo").is_some() => (Framework::Expo, false, "it is developed with expo"),
        _ => return None,
    };
    let native_directories = filter_existing_directories(&root.join(directory), &["ios", "android"]);
    let (mode, platforms) = match framework {
        Framework::Expo => {
            let platforms = ["ios", "android"].into_iter().chain(has_dependency("react-native-web").then_some("web"));
            (if native_directories.is_empty() { "managed" } else { "prebuilt" }, platforms.collect())
        }
        _ => ("bare", native_directories),
    };
    let evidence =
        vec![Evidence { marker: "package.json", path: directory.join("package.json"), detail: detail.into() }];
    Some(DetectedProject { framework, root: directory.to_owned(), mode, is_app, platforms, owner: None, evidence })
}

fn detect_flutter_project(root: &Path, directory: &Path) -> Option<DetectedProject> {
    let path = directory.join("pubspec.yaml");
    let pubspec: serde_json::Value = serde_saphyr::from_str(&std::fs::read_to_string(root.join(&path)).ok()?).ok()?;
    let is_app = root.join(directory).join("lib/main.dart").exists();
    (pubspec["dependencies"]["flutter"]["sdk"] == "flutter").then(|| DetectedProject {
        framework: Framework::Flutter,
        root: directory.to_owned(),
        mode: if is_app { "app" } else { "package" },
        is_app,
        platforms: filter_existing_directories(
            &root.join(directory),
            &["ios", "android", "web", "macos", "linux", "windows"],
        ),
        owner: None,
        evidence: vec![Evidence { marker: "pubspec.yaml", path, detail: "it depends on the Flutter SDK".into() }],
    })
}

fn describe_xcode_project(root: &Path, directory: &Path, mut containers: Vec<&Path>) -> DetectedProject {
    let is_workspace = |path: &Path| path.extension().is_some_and(|extension| extension == "xcworkspace");
    containers.sort_by_key(|path| !is_workspace(path));
    let settings = containers.iter().flat_map(|path| std::fs::read_to_string(root.join(path).join("project.pbxproj")));
    let settings: String = settings.collect();
    let names = |sdk: &str| {
        Regex::new(&format!("(SDKROOT|SUPPORTED_PLATFORMS) = [^;]*{sdk}")).is_ok_and(|line| line.is_match(&settings))
    };
    let sdks =
        [("iphoneos", "ios"), ("macosx", "macos"), ("appletvos", "tvos"), ("watchos", "watchos"), ("xros", "visionos")];
    let evidence = |path: &&Path| {
        let schemes = tree::list_children(&root.join(path).join("xcshareddata/xcschemes"));
        let schemes = schemes.iter().filter_map(|scheme| scheme.file_stem()?.to_str());
        let marker = if is_workspace(path) { ".xcworkspace" } else { ".xcodeproj" };
        Evidence { marker, path: path.to_path_buf(), detail: Vec::from_iter(schemes).join(", ") }
    };
    DetectedProject {
        framework: Framework::Xcode,
        root: directory.to_owned(),
        mode: if is_workspace(containers[0]) { "workspace" } else { "project" },
        is_app: true,
        platforms: sdks.into_iter().filter(|(sdk, _)| names(sdk)).map(|(_, platform)| platform).collect(),
        owner: None,
        evidence: containers.iter().map(evidence).collect(),
    }
}
