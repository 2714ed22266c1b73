//! The list of changed files.

use execbro_resources::compile_path_patterns;
use schemars::JsonSchema;
use serde::Serialize;

pub const LISTING_OPTIONS: &[&str] = &["--find-renames", "--raw", "--numstat", "--no-abbrev", "-z"];
const SUBMODULE_MODE: &str = "160000";

const LOCKFILE_PATTERNS: [&str; 7] = [
    "*.lock",
    "*.lockb",
    "*.lockfile",
    "npm-shrinkwrap.json",
    "package-lock.json",
    "Package.resolved",
    "pnpm-lock.yaml",
];
const GENERATED_PATTERNS: [&str; 12] = [
    "*.generated.*",
    "*.js.map",
    "*.css.map",
    "*.jsbundle",
    "*.min.css",
    "*.min.js",
    "*.snap",
    ".pnp.*",
    "**/.yarn/releases/*",
    "**/__generated__/**",
    "expo-env.d.ts",
    "index.android.bundle",
];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileStatus {
    Added,
    Deleted,
    Modified,
    Renamed,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileCategory {
    Source,
    Lockfile,
    Generated,
}

/// One side of a changed file.
#[derive(Clone)]
pub enum FileVersion {
    Absent,
    Blob(String),
    Submodule(String),
}

impl FileVersion {
    fn new(mode: &str, object_id: &str) -> Self {
        match mode {
            "000000" => Self::Absent,
            SUBMODULE_MODE => Self::Submodule(object_id.to_owned()),
            _ => Self::Blob(object_id.to_owned()),
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangedFile {
    pub path: String,
    /// For a renamed file.
    pub old_path: Option<String>,
    pub status: FileStatus,
    pub category: FileCategory,
    /// The number of added lines.
    pub added: usize,
    /// The number of removed lines.
    pub removed: usize,
    pub binary: bool,
    /// Such as `100644 → 100755`.
    pub mode_change: Option<String>,
    #[serde(skip)]
    pub old_version: FileVersion,
    #[serde(skip)]
    pub new_version: FileVersion,
}

/// Converts the `linguist-generated` lines of a `.gitattributes` file to gitignore patterns.
fn list_attribute_patterns(attributes: &str) -> impl Iterator<Item = String> {
    attributes.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let mut fields = line.split_whitespace();
        let pattern = fields.next()?;
        fields.find_map(|attribute| match attribute {
            "linguist-generated" | "linguist-generated=true" => Some(pattern.to_owned()),
            "-linguist-generated" | "linguist-generated=false" => Some(format!("!{pattern}")),
            _ => None,
        })
    })
}

fn create_classifier(attributes: &str) -> impl Fn(&str) -> FileCategory {
    let valid_patterns = list_attribute_patterns(attributes).filter(|pattern| compile_path_patterns([pattern]).is_ok());
    let generated_patterns = GENERATED_PATTERNS.map(String::from).into_iter().chain(valid_patterns);
    let matchers = [
        (FileCategory::Lockfile, compile_path_patterns(LOCKFILE_PATTERNS).ok()),
        (FileCategory::Generated, compile_path_patterns(generated_patterns).ok()),
    ];
    move |path| {
        let matching_category = matchers
            .iter()
            .find_map(|(category, matcher)| matcher.as_ref()?.matched(path, false).is_ignore().then_some(*category));
        matching_category.unwrap_or(FileCategory::Source)
    }
}

/// Parses the output of `git diff` with [`LISTING_OPTIONS`]: every raw record, then every numstat record in that order.
pub fn parse_listing(listing: &str, attributes: &str) -> Vec<ChangedFile> {
    let classify_path = create_classifier(attributes);
    let mut fields = listing.split('\0').peekable();
    let mut files = Vec::new();
    while let Some(header) = fields.next_if(|field| field.starts_with(':')) {
        let [old_mode, new_mode, old_id, new_id, status_code] = Vec::from_iter(header[1..].split(' '))[..] else {
            continue;
        };
        let status = match status_code.chars().next() {
            Some('A') => FileStatus::Added,
            Some('D') => FileStatus::Deleted,
            Some('R') => FileStatus::Renamed,
            _ => FileStatus::Modified,
        };
        let old_path = fields.next_if(|_| status == FileStatus::Renamed).map(String::from);
        let path = fields.next().unwrap_or_default();
        let has_mode_change = old_mode != new_mode && matches!(status, FileStatus::Modified | FileStatus::Renamed);
        files.push(ChangedFile {
            path: path.to_owned(),
            old_path,
            status,
            category: classify_path(path),
            added: 0,
            removed: 0,
            binary: false,
            mode_change: has_mode_change.then(|| format!("{old_mode} → {new_mode}")),
            old_version: FileVersion::new(old_mode, old_id),
            new_version: FileVersion::new(new_mode, new_id),
        });
    }
    for file in &mut files {
        let mut counts = fields.next().unwrap_or_default().split('\t').map(|count| count.parse::<usize>().ok());
        let added_count = counts.next().flatten();
        file.binary = added_count.is_none();
        file.added = added_count.unwrap_or_default();
        file.removed = counts.next().flatten().unwrap_or_default();
        // The two paths of a rename are separate fields.
        if file.old_path.is_some() {
            fields.nth(1);
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn listing_with_renames_binaries_and_unusual_names_is_parsed() {
        let listing = [
            ":100644 100755 a1 b1 R090\0old name.ts\0:new\tname.ts\0",
            ":000000 100644 00 b2 A\0logo.png\0",
            ":100644 000000 a3 00 D\0ios/Podfile.lock\0",
            "2\t1\t\0old name.ts\0:new\tname.ts\0-\t-\tlogo.png\x000\t7\tios/Podfile.lock\0",
        ];
        let expected = json!([
            {"path": ":new\tname.ts", "oldPath": "old name.ts", "status": "renamed", "category": "source",
             "added": 2, "removed": 1, "binary": false, "modeChange": "100644 → 100755"},
            {"path": "logo.png", "status": "added", "category": "source", "added": 0, "removed": 0, "binary": true},
            {"path": "ios/Podfile.lock", "status": "deleted", "category": "lockfile",
             "added": 0, "removed": 7, "binary": false},
        ]);
        assert_eq!(json!(parse_listing(&listing.concat(), "")), expected);
        assert!(parse_listing("", "").is_empty());
    }

    #[test]
    fn gitattributes_adds_and_exempts_generated_files() {
        let classify_path =
            create_classifier("\u{feff}src/api/** linguist-generated\r\n*.snap -linguist-generated\r\n*.ts text\r\n");
        let cases = [
            ("apps/shop/package-lock.json", FileCategory::Lockfile),
            ("src/__generated__/query.ts", FileCategory::Generated),
            ("src/api/client.ts", FileCategory::Generated),
            ("src/Cart.test.tsx.snap", FileCategory::Source),
            ("src/lock.ts", FileCategory::Source),
        ];
        for (path, expected) in cases {
            assert_eq!(classify_path(path), expected, "{path}");
        }
    }
}
