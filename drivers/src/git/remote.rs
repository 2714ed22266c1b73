//! Non-interactive cloning and fetching with the user's credentials.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_disk::{Home, Lock, failpoint};

use super::{Checkout, Git};
use crate::outage::{Client, Outage};
use crate::shell::{self, Environment};
use crate::{ssh, tree};

const LIST_TIMEOUT: Duration = Duration::from_mins(3);
const FETCH_TIMEOUT: Duration = Duration::from_mins(30);

fn format_fetched_ref(remote: &str, name: &str) -> String {
    format!("refs/execbro/fetched/{}", crate::compute_fingerprint([remote, name]))
}

/// Returns the command that git would run for SSH, in git's order of precedence.
fn find_ssh_command(git: &Git) -> String {
    let get_variable = |name: &str| git.environment.get(name)?.into_string().ok();
    get_variable("GIT_SSH_COMMAND")
        .or_else(|| shell::capture_stdout(&mut git.build_command(["config", "core.sshCommand"])).ok())
        .or_else(|| get_variable("GIT_SSH").map(|program| shell_words::quote(&program).into_owned()))
        .unwrap_or_else(|| "ssh".to_owned())
}

pub(super) fn disable_prompts(git: Git) -> Git {
    let mut git = git
        .with_config("credential.interactive=false")
        // A stalled connection fails instead of hanging.
        .with_config("http.lowSpeedLimit=1")
        .with_config("http.lowSpeedTime=120");
    git.environment = git.environment.with_credentials();
    // A run has no terminal, so only graphical prompts remain to be disabled.
    for (name, value) in [("GIT_ASKPASS", ""), ("SSH_ASKPASS_REQUIRE", "never"), ("GCM_INTERACTIVE", "never")] {
        git.environment.variables.insert(name.into(), value.into());
    }
    if let Some(command) = ssh::add_keep_alive(&find_ssh_command(&git)) {
        git.environment.variables.insert("GIT_SSH_COMMAND".into(), command.into());
    }
    git
}

/// Atomically clones `url` to `path`, unless `path` exists.
pub fn clone_repository(url: &str, path: &Path, home: &Home) -> Result<()> {
    let _lock = Lock::acquire(&home.lock(&format!("clone-{}", crate::compute_fingerprint([url]))))?;
    if path.exists() {
        return Ok(());
    }
    let directory = path.parent().context("a clone needs a folder")?;
    let partial_directory = path.with_added_extension("partial");
    fs_err::create_dir_all(directory)?;
    tree::remove(&partial_directory)?;
    disable_prompts(Git::new(directory, &Environment::default())).run([
        "clone",
        "--quiet",
        "--origin=origin",
        "--",
        url,
        &partial_directory.to_string_lossy(),
    ])?;
    Checkout::open(&partial_directory)?.get_current_branch().context("the remote's default branch has no commits")?;
    tree::sync_directory(&partial_directory)?;
    fs_err::rename(partial_directory, path)?;
    failpoint::record_side_effect(format_args!("cloned"));
    Ok(())
}

impl Checkout {
    /// Fetches the remote's commit for the branch, tag or commit `base` into an execbro ref, so the user's
    /// remote-tracking branches are unchanged.
    pub fn fetch(&self, home: &Home, base: &str, environment: &Environment) -> Result<String> {
        self.fetch_if_exists(home, base, environment)?
            .with_context(|| format!("the remote has no branch or tag {base:?}"))
    }

    pub fn fetch_if_exists(&self, home: &Home, base: &str, environment: &Environment) -> Result<Option<String>> {
        let remote = self.require_remote(base)?;
        let base = self.strip_remote_prefix(base);
        // A commit id that resolves locally needs no fetch.
        let local_commit = self.resolve_commit(base).ok().filter(|commit| base.len() >= 7 && commit.starts_with(base));
        // `base` is usually a branch, which this fetches in one request.
        match local_commit.map_or_else(|| self.fetch_remote_branch(home, (&remote, base), environment), Ok) {
            Ok(commit) => return Ok(Some(commit)),
            Err(error) if error.is::<Outage>() => return Err(error),
            Err(_) => {}
        }
        let fetch = |name: &str| self.fetch_ref(home, (&remote, name), environment);
        let tag = format!("refs/tags/{}", base.strip_prefix("refs/tags/").unwrap_or(base));
        match self.find_first_remote_ref(&remote, &[format!("refs/heads/{base}"), tag], environment)? {
            Some(name) => fetch(&name).map(Some),
            None => Ok(base.bytes().all(|digit| digit.is_ascii_hexdigit()).then(|| fetch(base).ok()).flatten()),
        }
    }

    /// The first of these refs that the remote has.
    pub(super) fn find_first_remote_ref(
        &self,
        remote: &str,
        names: &[String],
        environment: &Environment,
    ) -> Result<Option<String>> {
        let arguments = Vec::from_iter(["--", remote].into_iter().chain(names.iter().map(String::as_str)));
        let remote_refs = self.run_ls_remote(&arguments, environment)?;
        let is_listed = |name: &&String| {
            remote_refs.lines().any(|line| line.split_once('\t').is_some_and(|(_, ref_name)| ref_name == *name))
        };
        Ok(names.iter().find(is_listed).cloned())
    }

    pub(super) fn fetch_remote_branch(
        &self,
        home: &Home,
        (remote, base): (&str, &str),
        environment: &Environment,
    ) -> Result<String> {
        self.fetch_ref(home, (remote, &format!("refs/heads/{base}")), environment)
    }

    pub(super) fn fetch_ref(
        &self,
        home: &Home,
        (remote, name): (&str, &str),
        environment: &Environment,
    ) -> Result<String> {
        let local_ref = format_fetched_ref(remote, name);
        self.fetch_refs(home, (remote, name, &local_ref), environment)?;
        self.resolve_commit(&local_ref)
    }

    /// Returns the commit that the last fetch of the branch or tag `base` gave. It sends no request.
    pub fn find_fetched_commit(&self, base: &str) -> Option<String> {
        let remote = self.find_remote(base)?;
        let base = self.strip_remote_prefix(base);
        let names = [format!("refs/heads/{base}"), format!("refs/tags/{}", base.trim_start_matches("refs/tags/"))];
        names.iter().find_map(|name| self.resolve_commit(&format_fetched_ref(&remote, name)).ok())
    }

    pub(super) fn run_ls_remote(&self, arguments: &[&str], environment: &Environment) -> Result<String> {
        self.run_remote_command(&[&["ls-remote"], arguments].concat(), LIST_TIMEOUT, environment)
    }

    /// Fails with an outage if the remote is unreachable, or the command exceeds `timeout`.
    fn run_remote_command(&self, arguments: &[&str], timeout: Duration, environment: &Environment) -> Result<String> {
        let mut command = disable_prompts(Git::new(self.root(), environment)).build_command(arguments);
        let output =
            shell::run_with_timeout(&mut command, "", timeout).map_err(|error| Client::Git.classify_error(error))?;
        failpoint::record_side_effect(format_args!("git {}", arguments[0]));
        Ok(output)
    }

    pub fn get_origin_url(&self) -> Option<String> {
        self.get_config("remote.origin.url")
    }

    pub(super) fn fetch_refs(
        &self,
        home: &Home,
        (remote, remote_ref, local_ref): (&str, &str, &str),
        environment: &Environment,
    ) -> Result<()> {
        let _lock = self.acquire_lock(home, "fetch")?;
        tree::remove(&self.common_dir().join(format!("{local_ref}.lock")))?;
        self.remove_stale_reftable_locks()?;
        let base_arguments =
            ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=", "--"];
        let refspec = format!("+{remote_ref}:{local_ref}");
        self.run_remote_command(&[&base_arguments[..], &[remote, &refspec]].concat(), FETCH_TIMEOUT, environment)
            .map(drop)
    }
}
