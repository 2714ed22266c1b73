//! Commits that are not reachable from the branch.

use std::time::SystemTime;

use anyhow::Result;

use super::Collector;

/// One entry of HEAD's reflog.
struct ReflogEntry {
    commit: String,
    message: String,
}

impl Collector<'_> {
    pub(super) fn save_ref(&mut self, commit: &str) -> Result<String> {
        let name = self.worktree.checkout.save_commit(&self.scope.task, commit)?;
        if !self.result.saved_refs.contains(&name) {
            self.result.saved_refs.push(name.clone());
        }
        Ok(name)
    }

    /// Saves the commits that were created in this worktree and then abandoned by a checkout, and its stashes.
    pub(super) fn save_unreachable_commits(&mut self, tip: &str) -> Result<()> {
        let reflog_entries = self.read_head_reflog();
        let abandoned_pairs = reflog_entries
            .windows(2)
            .filter(|pair| pair[0].message.starts_with("checkout:") && pair[1].message.starts_with("commit"));
        for candidate in
            abandoned_pairs.map(|pair| pair[1].commit.clone()).chain(self.list_task_stashes(&reflog_entries)?)
        {
            if !self.worktree.checkout.is_ancestor(&candidate, tip)? {
                self.save_ref(&candidate)?;
            }
        }
        Ok(())
    }

    /// Newest first.
    fn read_head_reflog(&self) -> Vec<ReflogEntry> {
        let Ok(reflog) = self.repository.reflog("HEAD") else { return Vec::new() };
        let entries = reflog.iter().filter(|entry| self.repository.find_commit(entry.id_new()).is_ok());
        let reflog_entries = entries.map(|entry| ReflogEntry {
            commit: entry.id_new().to_string(),
            message: String::from_utf8_lossy(entry.message_bytes().unwrap_or_default()).into_owned(),
        });
        reflog_entries.collect()
    }

    /// The stash is shared with the user's checkout, so the Task's stashes are identified by branch and creation time.
    fn list_task_stashes(&self, reflog_entries: &[ReflogEntry]) -> Result<Vec<String>> {
        if self.repository.find_reference("refs/stash").is_err() {
            return Ok(Vec::new());
        }
        let checkouts = reflog_entries
            .iter()
            .filter_map(|entry| Some((&*entry.commit, entry.message.strip_prefix("checkout: ")?.rsplit(' ').next()?)));
        let format_stash_label = |(commit, name): (&str, &str)| {
            if self.worktree.checkout.find_branch_tip(name).is_some() {
                format!("on {name}:")
            } else {
                format!("{commit} on (no branch):")
            }
        };
        let stash_labels: Vec<String> = checkouts
            .map(format_stash_label)
            .chain([format!("on {}:", self.worktree.branch)])
            .map(|label| label.to_lowercase())
            .collect();
        let min_timestamp =
            self.scope.setup_finished_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let stashes = self.git.run(["stash", "list", "--format=%H %ct %P %gs"])?;
        let mut task_stashes = Vec::new();
        for line in stashes.lines() {
            let fields = Vec::from_iter(line.split(' '));
            let lowercase_line = line.to_lowercase();
            let matches_label = |label: &String| {
                label.split_once(" on (").map_or(lowercase_line.contains(&format!(" {label}")), |(commit, _)| {
                    fields.get(2) == Some(&commit) && lowercase_line.contains("on (no branch):")
                })
            };
            if fields.get(1).and_then(|time| time.parse().ok()).is_some_and(|time: u64| time >= min_timestamp)
                && stash_labels.iter().any(matches_label)
            {
                task_stashes.push(fields[0].to_owned());
            }
        }
        Ok(task_stashes)
    }
}
