//! Selecting Tasks by Repo, text and result.

use execbro_resources::{Phase, ProofStrength, Resolution, Task, slugify_name, validate_name};
use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::index::Row;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ResultFilter {
    Succeeded,
    /// Succeeded, with a flow that shows the change.
    Verified,
    /// Succeeded with changes, and with a weaker proof or none.
    Unverified,
    Failed,
    Cancelled,
}

impl ResultFilter {
    /// Returns the filters that select `task`.
    pub fn list_for_task(task: &Task) -> &'static [Self] {
        let status = &task.status;
        match status.phase {
            Phase::Succeeded if status.get_proof_strength() == ProofStrength::Verified => {
                &[Self::Succeeded, Self::Verified]
            }
            Phase::Succeeded if status.resolution == Some(Resolution::Changed) => &[Self::Succeeded, Self::Unverified],
            Phase::Succeeded => &[Self::Succeeded],
            Phase::Failed => &[Self::Failed],
            Phase::Cancelled => &[Self::Cancelled],
            _ => &[],
        }
    }
}

/// Returns the text that a search of `task` reads, in lower case.
pub fn build_search_text(task: &Task) -> String {
    let spec = &task.spec;
    let status = &task.status;
    let names =
        [&spec.title, &spec.branch, &spec.base_branch, &status.branch, &status.base_branch].into_iter().flatten();
    let fields = names.chain(&status.earlier_branches).map(String::as_str).chain([task.name(), spec.prompt()]);
    Vec::from_iter(fields).join("\n").to_lowercase()
}

pub struct TaskFilter {
    pub repo: Option<String>,
    /// One for each word of the query.
    word_finders: Vec<Finder<'static>>,
    result: Option<ResultFilter>,
}

impl TaskFilter {
    pub fn new(repo: Option<&str>, query: Option<&str>, result: Option<ResultFilter>) -> Self {
        // A checkout's Repo may be named after a slug of its directory name.
        let normalize_name =
            |name: &str| if validate_name(name).is_ok() { name.to_owned() } else { slugify_name(name, 60) };
        let query = query.unwrap_or_default().to_lowercase();
        let word_finders = query.split_whitespace().map(|word| Finder::new(word).into_owned()).collect();
        Self { repo: repo.map(normalize_name), word_finders, result }
    }

    /// Whether the index by Repo is not sufficient.
    pub fn needs_scan(&self) -> bool {
        self.result.is_some() || !self.word_finders.is_empty()
    }

    /// Ignores `repo`, which selects the index.
    pub fn matches_row(&self, row: &Row) -> bool {
        self.result.is_none_or(|result| row.results.contains(&result))
            && self.word_finders.iter().all(|finder| finder.find(row.search_text.as_bytes()).is_some())
    }
}
