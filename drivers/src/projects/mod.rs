//! The mobile projects in a directory, and their source.

mod detect;
pub mod expo_types;
mod source;

pub use detect::{DetectedProject, Evidence, Framework, detect_projects, find_markers};
pub use source::{SourceFingerprint, compute_source_fingerprint};

/// The names of files and directories that tools download or generate, at any depth.
const GENERATED_NAMES: [&str; 15] = [
    ".git",
    "node_modules",
    "Pods",
    "DerivedData",
    ".expo",
    ".dart_tool",
    ".idea",
    ".swiftpm",
    ".gradle",
    ".cxx",
    ".kotlin",
    ".symlinks",
    "xcuserdata",
    "ephemeral",
    ".DS_Store",
];

/// Whether `path` is generated. `build/` and similar names count only beside a project file, since `src/build/` is
/// source.
fn is_generated(path: &std::path::Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let is_project_file = |file: &std::path::PathBuf| {
        ["package.json", "pubspec.yaml", "build.gradle", "build.gradle.kts"]
            .iter()
            .any(|candidate| file.ends_with(candidate))
            || file.extension().is_some_and(|extension| extension == "xcodeproj")
    };
    GENERATED_NAMES.iter().any(|candidate| name == *candidate)
        || (["build", "dist", "coverage"].iter().any(|candidate| name == *candidate)
            && crate::tree::list_children(&path.with_file_name("")).iter().any(is_project_file))
}
