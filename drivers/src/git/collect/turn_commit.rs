//! One commit for each turn: fix rounds and the checks' own fixes amend it.
//!
//! HEAD's reflog records which commits execbro made, in which turn and with which requested message. Git writes
//! that entry together with the commit, so a repeated job finds it.

use anyhow::{Result, bail, ensure};
use git2::Commit;

use super::{Collector, CommitRejectedError};
use crate::git::Git;
use crate::git::checkout::parse_object_id;
use crate::shell::{self, CommandError};

/// Starts the message of a commit that saved interrupted work without hooks.
pub const UNFINISHED_PREFIX: &str = "Unfinished: ";
/// Starts the reflog message of each commit that execbro makes with the hooks.
pub(super) const TURN_LABEL_PREFIX: &str = "execbro turn ";

pub struct CommitRequest {
    pub message: String,
    pub turn_index: usize,
}

impl CommitRequest {
    fn format_turn_label(&self) -> String {
        format!("{TURN_LABEL_PREFIX}{} ", self.turn_index)
    }

    fn format_reflog_action(&self) -> String {
        format!("{}{:.12}", self.format_turn_label(), crate::compute_fingerprint([&self.message]))
    }
}

/// What the commit at HEAD is to the current turn.
#[derive(PartialEq)]
enum HeadOrigin {
    /// The turn's commit, made with the requested message.
    Current,
    /// The turn's commit with another message, or saved unfinished work.
    Outdated,
    /// Made by someone else, made in an earlier turn, or already shared.
    Foreign,
}

/// A rebase preserves these properties of a commit.
pub(super) fn is_same_change(left: &Commit<'_>, right: &Commit<'_>) -> bool {
    left.author().when() == right.author().when() && left.message_raw_bytes() == right.message_raw_bytes()
}

impl Collector<'_> {
    /// Commits the index with the user's hooks and signing, unless HEAD is already what `request` asks for.
    pub(super) fn commit_index(&mut self, request: &CommitRequest) -> Result<()> {
        if self.is_merging() {
            return self.run_commit(request, &[]);
        }
        let has_changes = !self.git.has_no_diff(&["--cached"])?;
        match self.classify_head(request)? {
            HeadOrigin::Foreign | HeadOrigin::Current if !has_changes => Ok(()),
            HeadOrigin::Foreign => self.run_commit(request, &[]),
            // The fix round reverted the turn's whole change.
            _ if self.repository.revparse_single("HEAD^2").is_err()
                && self.git.has_no_diff(&["--cached", "HEAD^"])? =>
            {
                self.git.run(["reset", "--quiet", "--soft", "HEAD^"]).map(drop)
            }
            _ => self.run_commit(request, &["--amend"]),
        }
    }

    fn classify_head(&self, request: &CommitRequest) -> Result<HeadOrigin> {
        let head_id = self.resolve_head()?;
        let head = self.repository.find_commit(parse_object_id(&head_id)?)?;
        let reflog = self.repository.reflog("HEAD").ok();
        let reflog_message = reflog.iter().flat_map(|reflog| reflog.iter()).find_map(|entry| {
            let message = String::from_utf8_lossy(entry.message_bytes()?).into_owned();
            let commit = self.repository.find_commit(entry.id_new()).ok()?;
            (message.starts_with(&request.format_turn_label()) && is_same_change(&commit, &head)).then_some(message)
        });
        let origin = match reflog_message {
            Some(message) if message.starts_with(&request.format_reflog_action()) => HeadOrigin::Current,
            Some(_) => HeadOrigin::Outdated,
            None if head.message_bytes().starts_with(UNFINISHED_PREFIX.as_bytes()) => HeadOrigin::Outdated,
            None => return Ok(HeadOrigin::Foreign),
        };
        Ok(if !self.is_on_branch() || self.is_shared(&head_id)? { HeadOrigin::Foreign } else { origin })
    }

    /// Whether the base, the remote, a tag or another branch contains `commit`.
    fn is_shared(&self, commit: &str) -> Result<bool> {
        if self.git.run(self.scope.build_unshared_range_arguments(&["rev-list", "-1"], commit))?.is_empty() {
            return Ok(true);
        }
        let namespaces = ["refs/heads", "refs/remotes", "refs/tags"];
        let command = ["for-each-ref", "--format=%(refname)", "--contains", commit].into_iter().chain(namespaces);
        Ok(self.git.run(command)?.lines().any(|name| name != self.format_branch_ref()))
    }

    fn run_commit(&mut self, request: &CommitRequest, options: &[&str]) -> Result<()> {
        let _isolation = self.worktree.isolate_for_hooks(None)?;
        let message = &request.message;
        let commit = |git: &Git| {
            // With `commit.cleanup=strip`, git would drop a subject such as "#12 Fix the cart".
            let mut command = git.build_command(["commit", "--quiet", "--cleanup=whitespace", "--message", message]);
            command.args(options).env("GIT_REFLOG_ACTION", request.format_reflog_action());
            shell::run_logged(&mut command, "git commit")
        };
        let command_error = match commit(&self.create_committing_git()).map_err(anyhow::Error::downcast::<CommandError>)
        {
            Ok(()) => return Ok(()),
            Err(command_error) => command_error?,
        };
        // Signing can need a person, for a passphrase or a touch, and there is none.
        if command_error.output.contains("failed to write commit object") {
            self.result
                .warnings
                .push(format!("The commit is not signed, because signing failed: {}", command_error.output));
            return commit(&self.create_committing_git().with_config("commit.gpgSign=false"));
        }
        ensure!(command_error.status.code() == Some(1), command_error);
        bail!(CommitRejectedError(format!(
            "A commit hook refused the work (the commit message was {message:?}):\n{}\n\
             To change the message, pass `commitMessage` to the tool `finish`, or `--commit-message` to `execbro finish`.",
            command_error.output
        )))
    }
}
