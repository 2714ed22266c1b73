//! Finds the changes to what judges a Task's work: CI, hooks, flows, the checks' inputs, and tests.
//! What is protected is derived from the base commit, which the agent cannot change.

mod assertions;
mod check_inputs;
mod patterns;
mod test_changes;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use execbro_resources::{ProtectedChange, ProtectionKind, RepoSpec, compile_path_patterns};
use serde_json::Value;

use self::check_inputs::CheckInputs;
use self::patterns::{
    CI_PATTERNS, FLOW_PATTERNS, HOOK_INSTALLER_WORDS, HOOK_MANIFEST_KEYS, HOOK_PATTERNS, INSTALL_SCRIPTS,
};

/// Bounds the size of the status.
const MAX_CHANGE_COUNT: usize = 100;
const MANIFEST_FILE: &str = "package.json";

/// The files of one commit.
pub(crate) trait FileTree {
    fn list_paths(&self) -> Vec<&Path>;

    /// `None` if the commit has no such file.
    fn read_text(&self, path: &Path) -> Result<Option<String>>;

    /// `Null` if the file is missing or invalid.
    fn read_json(&self, path: &Path) -> Result<Value> {
        let text = self.read_text(path)?.unwrap_or_default();
        Ok(serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default())
    }
}

pub(crate) struct Diff<'a> {
    pub base: &'a dyn FileTree,
    pub head: &'a dyn FileTree,
    /// A rename is a deletion and an addition.
    pub changed_paths: Vec<&'a Path>,
}

fn create_change(path: &Path, kind: ProtectionKind, description: impl Into<String>) -> ProtectedChange {
    let path = path.to_string_lossy().replace(char::is_control, " ");
    ProtectedChange { path, kind, description: description.into() }
}

/// Sorted by kind, so that CI changes come first. `hooks_directory` is git's `core.hooksPath`.
pub(crate) fn find_protected_changes(
    diff: &Diff<'_>,
    repo: &RepoSpec,
    hooks_directory: Option<&Path>,
) -> Result<Vec<ProtectedChange>> {
    let inputs = CheckInputs::collect(&repo.checks, diff.base)?;
    let custom_matcher = compile_path_patterns(&repo.protected_paths)?;
    let check_patterns = inputs.tools.iter().flat_map(|tool| tool.config_patterns);
    let rules = [
        (compile_path_patterns(CI_PATTERNS)?, ProtectionKind::Ci, "CI configuration"),
        (compile_path_patterns(check_patterns)?, ProtectionKind::Check, "configuration that the checks use"),
        (compile_path_patterns(HOOK_PATTERNS)?, ProtectionKind::Hook, "hook configuration"),
        (compile_path_patterns(FLOW_PATTERNS)?, ProtectionKind::Flow, "a flow"),
        (custom_matcher.clone(), ProtectionKind::Custom, "listed in the Repo's protectedPaths"),
    ];
    let mut paths = diff.changed_paths.clone();
    paths.retain(|path| !custom_matcher.matched_path_or_any_parents(path, false).is_whitelist());

    let mut changes = test_changes::find_test_changes(diff, &paths)?;
    for path in paths {
        let rule = rules.iter().find(|(matcher, ..)| matcher.matched_path_or_any_parents(path, false).is_ignore());
        if let Some((_, kind, description)) = rule {
            changes.push(create_change(path, *kind, *description));
        } else if inputs.files.contains(path) {
            changes.push(create_change(path, ProtectionKind::Check, "a file that the checks run or load"));
        } else if repo.flows.as_deref().is_some_and(|flows| path.starts_with(flows.strip_prefix(".").unwrap_or(flows)))
        {
            changes.push(create_change(path, ProtectionKind::Flow, "a flow"));
        } else if hooks_directory.is_some_and(|directory| path.starts_with(directory)) {
            changes.push(create_change(path, ProtectionKind::Hook, "a git hook"));
        } else if path.ends_with(MANIFEST_FILE) {
            changes.extend(find_manifest_changes(diff, path, &inputs)?);
        }
    }
    changes.sort_by(|left, right| (left.kind, &left.path).cmp(&(right.kind, &right.path)));
    changes.truncate(MAX_CHANGE_COUNT);
    Ok(changes)
}

/// In a package.json, only the scripts and settings that the checks or the hooks use are protected.
fn find_manifest_changes(diff: &Diff<'_>, path: &Path, inputs: &CheckInputs) -> Result<Vec<ProtectedChange>> {
    let base = diff.base.read_json(path)?;
    let head = diff.head.read_json(path)?;
    let mut check_keys = Vec::new();
    for name in check_inputs::list_script_names(&base).chain(check_inputs::list_script_names(&head)) {
        if inputs.uses_script(name) && base["scripts"][name] != head["scripts"][name] {
            check_keys.push(format!("scripts.{name}"));
        }
    }
    for tool in &inputs.tools {
        check_keys.extend(tool.manifest_keys.iter().filter(|key| base[**key] != head[**key]).map(ToString::to_string));
    }
    check_keys.sort();
    check_keys.dedup();
    let changed_keys = HOOK_MANIFEST_KEYS.iter().filter(|key| base[**key] != head[**key]);
    let mut hook_keys = Vec::from_iter(changed_keys.map(ToString::to_string));
    for name in INSTALL_SCRIPTS {
        let scripts =
            [&base["scripts"][name], &head["scripts"][name]].map(|script| script.as_str().unwrap_or_default());
        let installs_hooks =
            |script: &&str| HOOK_INSTALLER_WORDS.iter().any(|word| script.to_lowercase().contains(word));
        if scripts[0] != scripts[1] && scripts.iter().any(installs_hooks) {
            hook_keys.push(format!("scripts.{name}"));
        }
    }

    let mut changes = Vec::new();
    if !check_keys.is_empty() {
        let description = format!("{}, which the checks use", check_keys.join(", "));
        changes.push(create_change(path, ProtectionKind::Check, description));
    }
    if !hook_keys.is_empty() {
        let description = format!("{}, which the hooks use", hook_keys.join(", "));
        changes.push(create_change(path, ProtectionKind::Hook, description));
    }
    Ok(changes)
}
