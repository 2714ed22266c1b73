//! Describes the two commits of a proof.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_bridge::{Baseline, Change, ChangedLines};
use execbro_disk::expand_tilde;
use execbro_drivers::compute_fingerprint;
use execbro_drivers::environment::dotenv;
use jiff::Timestamp;

use crate::workspace::TaskWorkspace;

const DEFAULT_FLOW_DIRECTORY: &str = ".maestro";

impl TaskWorkspace<'_> {
    pub fn describe_baseline(&self) -> Result<Baseline> {
        let commit = self.find_true_base()?;
        let repo = &self.resolved_spec.repo;
        let recorded = self.get_recorded_workspace();
        let snapshot = self.checkout.read_snapshot(&commit, Path::new(""))?.context("the base commit has no tree")?;
        let is_in_base = |directory: &PathBuf| snapshot.files().any(|file| file.starts_with(directory));
        let candidates = match &repo.flows {
            Some(directory) => vec![self.checkout.to_relative_path(&expand_tilde(&repo.path)).join(directory)],
            None => vec![
                recorded.app_dir.clone().unwrap_or_default().join(DEFAULT_FLOW_DIRECTORY),
                DEFAULT_FLOW_DIRECTORY.into(),
            ],
        };
        let is_normal = |component: &std::path::Component<'_>| *component != std::path::Component::CurDir;
        let candidates =
            Vec::from_iter(candidates.iter().map(|path| PathBuf::from_iter(path.components().filter(is_normal))));
        let base_directory = candidates.iter().find(|directory| is_in_base(directory));
        let added_directory = candidates.iter().find(|directory| self.path.join(directory).exists());

        let origin = if self.resolved_spec.in_place { &self.path } else { self.checkout.root() };
        let env_files = recorded.included_files.iter().map(|file| origin.join(file));
        let env_files = env_files.chain(repo.env_file.as_deref().map(expand_tilde));
        let settings = (env!("CARGO_PKG_VERSION"), origin, &recorded.app_dir, &repo.setup, &repo.sign_in);
        let identity = [self.checkout.resolve_tree(&commit)?.into_bytes(), serde_json::to_vec(&settings)?];
        Ok(Baseline {
            cache_key: compute_fingerprint(
                identity.into_iter().chain(env_files.filter_map(|file| dotenv::read_content(&file).ok())),
            ),
            flow_directory: base_directory.or(added_directory).unwrap_or(&candidates[0]).clone(),
            has_flows: base_directory.is_some(),
            commit,
        })
    }

    pub fn describe_change(&self, baseline: &Baseline, commit: &str) -> Result<Change> {
        let changed_lines =
            list_changed_lines(|options| self.checkout.diff_commits(options, &baseline.commit, commit))?;
        // All files, since an edit may have been reverted.
        let snapshot = self.checkout.read_snapshot(commit, Path::new(""))?.context("the commit has no tree")?;
        let edit_times =
            snapshot.files().filter_map(|file| self.path.join(file).symlink_metadata().ok()?.modified().ok());
        let last_edit_at =
            edit_times.filter(|time| time.elapsed().is_ok()).max().map(Timestamp::try_from).transpose()?;
        Ok(Change {
            commit: commit.to_owned(),
            changed_lines,
            last_edit_at: last_edit_at.unwrap_or_default(),
            bundle_error: None,
        })
    }
}

/// `run_diff` runs `git diff` with the options that it gets.
pub(super) fn list_changed_lines(run_diff: impl Fn(&[&str]) -> Result<String>) -> Result<ChangedLines> {
    let names = run_diff(&["--name-only", "--no-renames", "-z"])?;
    let names = names.split('\0').filter(|name| !name.is_empty());
    let mut changed_lines = BTreeMap::from_iter(names.map(|name| (PathBuf::from(name), Vec::new())));
    let options = ["--unified=0", "--inter-hunk-context=0", "--find-renames", "--src-prefix=a/", "--dst-prefix=b/"];
    changed_lines.extend(parse_changed_lines(&run_diff(&options)?));
    Ok(changed_lines)
}

/// Returns the numbers of the lines that `diff`, which has no context lines, adds to each file.
fn parse_changed_lines(diff: &str) -> ChangedLines {
    let parse_hunk_header = |line: &str| {
        let range = line.strip_prefix("@@ ")?.split(' ').nth(1)?.strip_prefix('+')?;
        let (start, count) = range.split_once(',').unwrap_or((range, "1"));
        let start: u32 = start.parse().ok()?;
        Some(start..start + count.parse::<u32>().ok()?)
    };
    let parse_file = |section: &str| {
        let path =
            section.lines().take_while(|line| !line.starts_with("@@ ")).find_map(|line| line.strip_prefix("+++ b/"))?;
        // Git adds a tab after a path that contains a space.
        Some((path.trim_end_matches('\t').into(), section.lines().filter_map(parse_hunk_header).flatten().collect()))
    };
    diff.split("\ndiff --git ").filter_map(parse_file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_lines_are_those_that_the_diff_adds() {
        let diff = "diff --git a/a b.js b/a b.js\n--- a/a b.js\t\n+++ b/a b.js\t\n@@ -1 +1 @@\n-x\n+++ b/text\n\
                    @@ -5,2 +4,0 @@ f() {\n-y\n-z\n@@ -9,0 +8,2 @@\n+@@ -1 +70 @@\n+w\n\
                    diff --git a/gone.js b/gone.js\n--- a/gone.js\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n";
        assert_eq!(parse_changed_lines(diff), BTreeMap::from([("a b.js".into(), vec![1, 8, 9])]));
    }
}
