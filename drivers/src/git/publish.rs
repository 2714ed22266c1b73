//! Committing one file to a git repository that has concurrent writers.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use execbro_disk::{Home, Lock};

use super::Git;
use super::locks::REFTABLE_LOCK;
use super::remote::disable_prompts;
use crate::shell::{self, Environment};
use crate::tree;

const MAX_ATTEMPTS: u32 = 4;

/// Commits `text` as `path` on the remote's default branch, and returns that branch. It never forces.
pub fn publish_file(home: &Home, url: &str, path: &str, text: &str) -> Result<String> {
    let name = format!("reports-{:.12}", crate::compute_fingerprint([url]));
    let _lock = Lock::acquire(&home.lock(&name))?;
    let directory = home.cache().join(name);
    let attempt = |attempt_index: u32| {
        let remote_refs = run_git(
            &init_scratch_repository(&directory, "sha1")?,
            &["ls-remote", "--symref", "--", url, "HEAD", "refs/heads/main"],
            "",
        )?;
        let default_branch = remote_refs.strip_prefix("ref: refs/heads/").and_then(|rest| rest.split('\t').next());
        let tip = remote_refs.lines().find(|line| !line.starts_with("ref:")).and_then(|line| line.split('\t').next());
        let branch = default_branch.unwrap_or("main");
        let is_empty = tip.is_none();
        // An empty remote does not reveal its object format, so both formats are tried.
        let git = init_scratch_repository(
            &directory,
            if tip.map_or(attempt_index == 1, |id| id.len() > 40) { "sha256" } else { "sha1" },
        )?;
        let run = |arguments: &[&str], input: &str| run_git(&git, arguments, input);
        if !is_empty {
            run(&["fetch", "--quiet", "--no-tags", "--depth=1", "--", url, &format!("refs/heads/{branch}")], "")?;
        }
        run(&["read-tree", if is_empty { "--empty" } else { "FETCH_HEAD" }], "")?;
        let old_tree = run(&["write-tree"], "")?;
        let blob = run(&["hash-object", "-w", "--stdin"], text)?;
        run(&["update-index", "--add", "--cacheinfo", "100644", &blob, path], "")?;
        let new_tree = run(&["write-tree"], "")?;
        if new_tree != old_tree {
            let parent: &[&str] = if is_empty { &[] } else { &["-p", "FETCH_HEAD"] };
            let commit = run(&[&["commit-tree", &new_tree], parent].concat(), &format!("Update {path}"))?;
            run(&["push", "--quiet", "--", url, &format!("{commit}:refs/heads/{branch}")], "")?;
            execbro_disk::failpoint::record_side_effect(format_args!("report published"));
        }
        anyhow::Ok(branch.to_owned())
    };
    (1..MAX_ATTEMPTS).fold(attempt(0), |outcome, attempt_index| outcome.or_else(|_| attempt(attempt_index)))
}

fn run_git(git: &Git, arguments: &[&str], input: &str) -> Result<String> {
    shell::run_with_timeout(&mut git.build_command(arguments), input, Duration::from_mins(2))
}

/// Initializes a bare scratch repository, whose `object_format` must match the remote's.
fn init_scratch_repository(parent: &Path, object_format: &str) -> Result<Git> {
    let directory = parent.join(object_format);
    fs_err::create_dir_all(&directory)?;
    let mut git = disable_prompts(Git::new(&directory, &Environment::default())).with_config("commit.gpgSign=false");
    git.environment.variables.insert("GIT_DIR".into(), directory.clone().into());
    ["index.lock", "config.lock", "shallow.lock", "HEAD.lock", REFTABLE_LOCK]
        .iter()
        .try_for_each(|lock| tree::remove(&directory.join(lock)))?;
    git.run(["init", "--quiet", "--bare", "--object-format", object_format])?;
    Ok(git.with_identity())
}
