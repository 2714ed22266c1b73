//! The format of the files in `tests/corpus`.

use std::collections::BTreeMap;
use std::path::Path;

use execbro_drivers::tree;
use execbro_resources::RouteVerdict;
use serde::Deserialize;
use serde_json::Value;

use crate::support::*;

/// The seeded changes to one app.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Suite {
    /// The directory whose files, with `base` applied, are the base commit.
    pub app: String,
    #[serde(default)]
    pub checks: Vec<String>,
    pub base: Edit,
    /// Applied on top of `base`, for the cases with `on_broken_base`.
    #[serde(default)]
    pub broken_base: Edit,
    pub good: Vec<Case>,
    pub faulty: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Case {
    pub name: String,
    #[serde(default)]
    pub on_broken_base: bool,
    pub change: Edit,
    /// The steps that the agent submits.
    pub flow: Option<Value>,
    /// The Task's reason, or `Regression in` and the subjects of the regressions.
    pub verdict: String,
    /// The expected verdicts of some routes.
    #[serde(default)]
    pub routes: BTreeMap<String, RouteVerdict>,
    /// If set, every changed line that the proof does not execute, as `file:line`.
    pub unexecuted_lines: Option<Vec<String>>,
}

/// Applied in the order of its fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Edit {
    pub delete: Vec<String>,
    /// The content of each new or overwritten file.
    pub files: BTreeMap<String, String>,
    /// A file, a text in it, and the replacement of every occurrence.
    pub replace: Vec<(String, String, String)>,
}

impl Suite {
    pub fn load(name: &str) -> Self {
        serde_saphyr::from_str(&read_file(project_path(&format!("tests/corpus/{name}.yaml")))).unwrap()
    }

    pub fn list_cases(&self) -> impl Iterator<Item = &Case> {
        self.good.iter().chain(&self.faulty)
    }
}

impl Edit {
    pub fn apply_to(&self, directory: &Path) {
        for path in &self.delete {
            assert!(directory.join(path).exists(), "{path} does not exist");
            tree::remove(&directory.join(path)).unwrap();
        }
        self.files.iter().for_each(|(path, content)| write_file(&directory.join(path), content));
        for (path, old_text, new_text) in &self.replace {
            let content = read_file(directory.join(path));
            assert!(content.contains(old_text), "{path} does not contain {old_text:?}");
            write_file(&directory.join(path), &content.replace(old_text, new_text));
        }
    }
}
