//! Runs the commit hooks on the commits that the agent made itself, since it may have bypassed them.

use anyhow::{Result, ensure};
use execbro_disk::{Durability, write_atomic};
use git2::{Commit, Repository};

use super::turn_commit::{TURN_LABEL_PREFIX, is_same_change};
use super::{Collector, CommitRejectedError, CommitRequest, GIT_PERMISSION, UNFINISHED_PREFIX};
use crate::git::checkout::parse_object_id;
use crate::git::{Git, Worktree};
use crate::shell::{self, CommandError, Environment};

/// In the worktree's git directory: the branch's tip, while the branch is rewound for a pre-commit hook.
const REWOUND_TIP_FILE: &str = "execbro.rewound-tip";

#[derive(PartialEq)]
enum Committer {
    /// execbro made the commit, with the hooks.
    Execbro,
    /// The user made it outside an agent's run, and decides whether their own commits pass the hooks.
    User,
    Agent,
}

/// Returns the commits that the reflog of `reference` records with a message that starts with `prefix`.
fn list_logged_commits<'r>(repository: &'r Repository, reference: &str, prefix: &str) -> Vec<Commit<'r>> {
    let Ok(reflog) = repository.reflog(reference) else { return Vec::new() };
    let entries =
        reflog.iter().filter(|entry| entry.message_bytes().is_some_and(|it| it.starts_with(prefix.as_bytes())));
    entries.filter_map(|entry| repository.find_commit(entry.id_new()).ok()).collect()
}

impl Worktree<'_> {
    /// Moves a rewound branch and its index back to the tip. Does nothing otherwise.
    pub(in crate::git) fn restore_rewound_branch(&self) -> Result<()> {
        let Ok(tip_file) = self.git_dir().map(|git_dir| git_dir.join(REWOUND_TIP_FILE)) else { return Ok(()) };
        let Ok(tip) = std::fs::read_to_string(&tip_file) else { return Ok(()) };
        if self.path.join(".git").is_file() {
            let git = Git::new(self.path, &Environment::default()).with_config("core.hooksPath=/dev/null");
            git.run(["reset", "--quiet", "--no-refresh", &tip, "--"])?;
        }
        Ok(fs_err::remove_file(tip_file)?)
    }
}

impl Collector<'_> {
    /// Call it with the branch checked out at `tip`. If a hook rejects one of the agent's commits or edits a file, they
    /// are squashed into the turn's commit. Fails with [`CommitRejectedError`].
    pub(super) fn verify_agent_commits(&mut self, tip: &str, request: &CommitRequest) -> Result<()> {
        let has_pre_commit_hook = self.has_hook("pre-commit")?;
        if !has_pre_commit_hook && !self.has_hook("commit-msg")? {
            return Ok(());
        }
        let commits = self.list_unpushed_commits(tip)?;
        let agent_commits = commits.iter().filter(|(_, committer)| *committer == Committer::Agent);
        let agent_commits = Vec::from_iter(agent_commits.map(|(commit, _)| commit.as_str()));
        let Some(oldest_commit) = agent_commits.first() else { return Ok(()) };
        let hook_result = self.run_hooks(&agent_commits, tip, has_pre_commit_hook);
        self.worktree.restore_rewound_branch()?;
        let failure = match hook_result.map_err(anyhow::Error::downcast::<CommandError>) {
            Ok(()) if self.git.has_no_diff(&["HEAD"])? => return Ok(()),
            Ok(()) => "The pre-commit hook edited the files.".to_owned(),
            Err(Ok(command_error)) if command_error.was_killed() => return Err(command_error.into()),
            Err(command_error) => command_error?.to_string(),
        };
        let parent = format!("{oldest_commit}^");
        let is_own_commit =
            |id: &str| commits.iter().any(|(commit, committer)| commit == id && *committer != Committer::User);
        ensure!(
            self.git.run(["rev-list", &format!("{parent}..{tip}"), "--"])?.lines().all(is_own_commit),
            CommitRejectedError(format!(
                "Your commits from {oldest_commit:.10} on do not pass the commit hooks: {failure}\n\
                 Rewrite them so that they do. {GIT_PERMISSION}"
            ))
        );
        self.git.run(["add", "--update"])?;
        self.create_hookless_git().run(["reset", "--quiet", "--soft", &parent, "--"])?;
        let warning = "The agent's commits did not pass the commit hooks, so they were squashed into one that does.";
        self.result.warnings.push(warning.to_owned());
        self.commit_index(request)
    }

    fn has_hook(&self, name: &str) -> Result<bool> {
        Ok(self.worktree.list_pinned_hook_paths(name)?.iter().any(|path| path.symlink_metadata().is_ok()))
    }

    /// Returns the Task's commits that have one parent and that no remote has, oldest first.
    fn list_unpushed_commits(&self, tip: &str) -> Result<Vec<(String, Committer)>> {
        let branch_ref = self.format_branch_ref();
        let turn_commits =
            ["HEAD", &branch_ref].map(|reference| list_logged_commits(&self.repository, reference, TURN_LABEL_PREFIX));
        // An agent's git writes to its own copy of this reflog.
        let user_commits = list_logged_commits(&self.repository, &branch_ref, "commit");
        let command =
            ["rev-list", "--reverse", "--topo-order", "--min-parents=1", "--no-merges", "--not", "--remotes", "--not"];
        let classify_commit = |id: &str| {
            let commit = self.repository.find_commit(parse_object_id(id)?)?;
            let committer = if turn_commits.iter().flatten().any(|other| other.id() == commit.id()) {
                Committer::Execbro
            } else if user_commits.iter().any(|other| is_same_change(other, &commit)) {
                Committer::User
            } else {
                Committer::Agent
            };
            Ok((id.to_owned(), committer))
        };
        self.run_on_own_history(&command, tip)?.lines().map(classify_commit).collect()
    }

    /// Fails with the [`CommandError`] of the first hook that rejects one of `commits`. It may leave the branch rewound.
    fn run_hooks(&self, commits: &[&str], tip: &str, has_pre_commit_hook: bool) -> Result<()> {
        let _isolation = self.worktree.isolate_for_hooks(None)?;
        let git = self.create_committing_git();
        let run_hook = |name: &str, arguments: &[&str]| {
            let mut command = git.build_command(["hook", "run", "--ignore-missing", name, "--"]);
            shell::run_logged(command.args(arguments), &format!("git hook run {name}"))
        };
        let message_file = self.repository.path().join("COMMIT_EDITMSG");
        for id in commits {
            let commit = self.repository.find_commit(parse_object_id(id)?)?;
            if !commit.message_bytes().starts_with(UNFINISHED_PREFIX.as_bytes()) {
                fs_err::write(&message_file, commit.message_bytes())?;
                run_hook("commit-msg", &[&message_file.to_string_lossy()])?;
            }
        }
        for id in commits.iter().filter(|_| has_pre_commit_hook) {
            // The hook finds the commit's changes staged, and those of later commits unstaged.
            write_atomic(&self.repository.path().join(REWOUND_TIP_FILE), tip.as_bytes(), Durability::Synced)?;
            self.create_hookless_git().run(["reset", "--quiet", id, "--"])?;
            self.create_hookless_git().run(["reset", "--quiet", "--soft", "HEAD^", "--"])?;
            run_hook("pre-commit", &[])?;
        }
        Ok(())
    }
}
