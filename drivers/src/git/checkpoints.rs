//! The references through which a fleet's hosts hand work to each other.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_disk::Home;

use super::checkout::parse_object_id;
use super::remote::disable_prompts;
use super::{Checkout, Git, Worktree};
use crate::outage::Client;
use crate::shell::{self, Environment};

/// Where a fleet's hosts put their work on the remote. No branch list or ordinary fetch shows it.
pub const CHECKPOINTS: &str = "refs/execbro/checkpoints/";
const PUSH: [&str; 4] = ["push", "--quiet", "--no-follow-tags", "--recurse-submodules=no"];
const HOOK_TIMEOUT: Duration = Duration::from_mins(10);

impl Checkout {
    /// Makes sure that we have `commit`, which the checkpoint `name` holds.
    pub fn fetch_checkpoint(&self, home: &Home, (name, commit): (&str, &str), environment: &Environment) -> Result<()> {
        ensure!(name.starts_with(CHECKPOINTS) && git2::Reference::is_valid_name(name), "{name:?} is no checkpoint");
        parse_object_id(commit)?;
        if self.resolve_commit(commit).is_err() {
            // It is deleted once the commit is on a branch. A forge keeps the commits of a pull request after that.
            let branches = ("origin", "refs/heads/*", "refs/remotes/origin/*");
            self.fetch_refs(home, ("origin", name, name), environment)
                .or_else(|_| self.fetch_refs(home, ("origin", commit, name), environment))
                .or_else(|_| self.fetch_refs(home, branches, environment))?;
        }
        self.resolve_commit(commit).map(drop).with_context(|| format!("the remote's {name} no longer has {commit:.10}"))
    }

    /// Returns the name and the commit of each checkpoint on the remote whose name starts with `prefix`.
    pub fn list_checkpoints(&self, prefix: &str, environment: &Environment) -> Result<Vec<(String, String)>> {
        let listing = self.run_ls_remote(&["--", "origin", &format!("{prefix}*")], environment)?;
        let references = listing.lines().filter_map(|line| line.split_once('\t'));
        let checkpoints = references.filter(|(_, name)| name.starts_with(CHECKPOINTS) && name.starts_with(prefix));
        Ok(checkpoints.map(|(commit, name)| (name.to_owned(), commit.to_owned())).collect())
    }

    /// Deletes the checkpoint `name` on the remote and here. Fails unless it is still at `expected_commit`.
    pub fn delete_checkpoint(&self, name: &str, expected_commit: &str, environment: &Environment) -> Result<()> {
        let git = disable_prompts(Git::new(self.root(), environment));
        let lease = format!("--force-with-lease={name}:{expected_commit}");
        // A deletion sends no content for a hook to scan.
        git.run(PUSH.into_iter().chain(["--no-verify", &lease, "origin", &format!(":{name}")]))?;
        git.run(["update-ref", "-d", name]).map(drop)
    }
}

impl Worktree<'_> {
    /// Pushes `commit` as the checkpoint `name`, if the pre-push hook accepts it. Safe while an agent works.
    pub fn push_checkpoint(&self, (name, commit): (&str, &str), environment: &Environment) -> Result<()> {
        let git = disable_prompts(Git::new(self.checkout.root(), environment));
        let has_worktree = self.path.join(".git").exists();
        if has_worktree {
            self.run_pre_push_hook(name, commit, environment)?;
        }
        if self.checkout.common_dir().join("lfs/objects").exists() {
            git.run(["lfs", "push", "origin", commit])?;
        }
        let verify_option = if has_worktree { "--no-verify" } else { "--verify" };
        git.run(PUSH.into_iter().chain([verify_option, "origin", &format!("+{commit}:{name}")]))
            .map_err(|error| Client::Git.classify_error(error))?;
        git.run(["update-ref", name, commit]).map(drop)
    }

    /// The push itself cannot run in the worktree, where a running agent can change the remote's URL.
    fn run_pre_push_hook(&self, name: &str, commit: &str, environment: &Environment) -> Result<()> {
        let hook = self.list_pinned_hook_paths("pre-push")?.into_iter().find(|path| path.exists());
        let Some(hook) = hook.filter(|path| which::which(path).is_ok()) else { return Ok(()) };
        // As git does, the shell runs a script that has no `#!` line.
        let mut command = environment.build_command("sh", self.path);
        command.args(["-c", r#"exec "$0" "$@""#]).arg(&hook);
        command.arg("origin").arg(self.checkout.get_origin_url().unwrap_or_default());
        let update = format!("{commit} {commit} {name} {}\n", "0".repeat(commit.len()));
        shell::run_with_timeout(&mut command, &update, HOOK_TIMEOUT)
            .map(drop)
            .context("the pre-push hook rejected the checkpoint")
    }
}
