//! Keeps the user's unpushed commits out of a delivery, after the agent has merged, picked or amended one.

use anyhow::{Result, bail};
use execbro_drivers::git::Git;
use execbro_drivers::shell::Environment;

use crate::base::INCLUDE_HINT;
use crate::workspace::TaskWorkspace;

/// The last field is set only in a reflog.
const LOG_FORMAT: &str = "--format=%H%x00%at%x00%ct%x00%ae%x00%s%x00%gD";

struct LogEntry<'a> {
    id: &'a str,
    authored_at: i64,
    committed_at: i64,
    author: &'a str,
    subject: &'a str,
    /// The branch whose reflog has the entry.
    branch: &'a str,
}

fn parse_log_entry(line: &str) -> Option<LogEntry<'_>> {
    let [id, authored_at, committed_at, author, subject, selector] = Vec::from_iter(line.split('\0'))[..] else {
        return None;
    };
    let branch = selector.split("@{").next()?.trim_start_matches("refs/heads/");
    Some(LogEntry {
        id,
        authored_at: authored_at.parse().ok()?,
        committed_at: committed_at.parse().ok()?,
        author,
        subject,
        branch,
    })
}

impl TaskWorkspace<'_> {
    /// Fails if `commit` contains an unpushed commit of another local branch, or a copy of one.
    pub fn reject_user_commits(&self, commit: &str, environment: &Environment) -> Result<()> {
        let Some(started_at) = self.task.status.started_at.filter(|_| self.publishes_only_own_commits()) else {
            return Ok(());
        };
        let git = Git::new(self.checkout.root(), environment);
        let mut published = vec!["--not", "--remotes"];
        published.extend(self.resolved_spec.dependency_commits.iter().map(String::as_str));
        published.extend(self.task.status.progress.branch.remote.iter().map(|pushed| pushed.commit.as_str()));
        let fork_points = self.find_fork_points(commit)?;
        let log_arguments = ["log", "--no-show-signature", LOG_FORMAT];
        let range = [commit].into_iter().chain(published.iter().copied()).chain([self.base_commit()?]);
        let task_log = git.run(log_arguments.into_iter().chain(range).chain(fork_points.iter().map(String::as_str)))?;
        // Neither execbro's commits nor an agent's have such a reflog entry.
        let reflog_arguments = ["--walk-reflogs", "--grep-reflog=^commit", "--branches"];
        let user_log = git.run(log_arguments.into_iter().chain(reflog_arguments))?;
        let own_branch = self.branch()?;
        let user_commits =
            Vec::from_iter(user_log.lines().filter_map(parse_log_entry).filter(|it| it.branch != own_branch));
        for entry in task_log.lines().filter_map(parse_log_entry) {
            // A copy keeps the author and the date. Once the Task has started, its own commits may have those too.
            let is_original = |other: &&LogEntry<'_>| {
                let is_recommitted = other.subject == entry.subject && entry.committed_at > entry.authored_at;
                (other.authored_at, other.author) == (entry.authored_at, entry.author)
                    && (other.id == entry.id || is_recommitted || entry.authored_at < started_at.as_second())
            };
            for original in user_commits.iter().filter(is_original) {
                if !git.run([&["rev-list", "--max-count=1", original.id], &published[..]].concat())?.is_empty() {
                    return reject_commit(original.id, original.branch);
                }
            }
            // A reflog may be missing or expired.
            if entry.committed_at < started_at.as_second() {
                let branches =
                    git.run(["for-each-ref", "--format=%(refname:lstrip=2)", "--contains", entry.id, "refs/heads"])?;
                branches
                    .lines()
                    .filter(|branch| *branch != own_branch)
                    .try_for_each(|branch| reject_commit(entry.id, branch))?;
            }
        }
        Ok(())
    }
}

fn reject_commit(commit: &str, branch: &str) -> Result<()> {
    bail!(
        "the work contains the unpushed commit {commit:.10} of the local branch {branch:?}; push that branch, or {INCLUDE_HINT} and retry"
    )
}
