//! The user's repository. execbro reads it and adds its own refs; the user's refs and files are not modified.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use execbro_disk::{Home, Lock};
use git2::{ErrorCode, ObjectFormat, Oid, Repository};

use super::Git;
use super::worktree::list_linked_worktrees;
use crate::shell::Environment;

pub struct Checkout {
    pub(super) repository: Repository,
    /// For a linked worktree of a shallow clone, in which libgit2 does not find the shallow boundary.
    main_repository: Option<Repository>,
    root: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("they conflict in {0}")]
pub struct MergeConflict(pub String);

/// Parses a full object id, whose length determines the hash algorithm.
pub(super) fn parse_object_id(hex_id: &str) -> Result<Oid, git2::Error> {
    Oid::from_str_ext(hex_id, if hex_id.len() > 40 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 })
}

/// Returns the root of the working tree that contains `path`.
fn find_root(repository: &Repository, path: &Path) -> Result<PathBuf> {
    let workdir = repository.workdir().with_context(|| describe_bare_repository(repository, path))?;
    // After `--separate-git-dir`, libgit2 takes the git directory's parent for the working tree.
    let is_explicit = repository.is_worktree() || repository.config()?.get_entry("core.worktree").is_ok();
    let path = path.canonicalize()?;
    let linked_root = path.ancestors().find(|directory| directory.join(".git").exists());
    let linked_root = linked_root.filter(|directory| !is_explicit && directory.join(".git").is_file());
    Ok(linked_root.unwrap_or(workdir).canonicalize()?)
}

fn describe_bare_repository(repository: &Repository, path: &Path) -> String {
    let worktrees = list_linked_worktrees(repository.commondir()).map(|(_, worktree)| worktree.display().to_string());
    let hint = match Vec::from_iter(worktrees.take(5)).as_slice() {
        [] => "set spec.url to it, or spec.path to a worktree from `git worktree add`".to_owned(),
        paths => format!("set spec.path to one of its worktrees: {}", paths.join(", ")),
    };
    format!("{} is a bare repository; {hint}", path.display())
}

impl Checkout {
    /// Opens the checkout that contains `path`.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            bail!("the folder {} does not exist", path.display());
        }
        let repository = Repository::discover(path).map_err(|error| match error.code() {
            ErrorCode::NotFound => {
                anyhow!("{} is not in a git checkout; run `git init` there and commit", path.display())
            }
            _ if error.message().contains("extensions.partialclone") => anyhow!(
                "{} is a partial clone in an old format; run `git config --unset extensions.partialClone` and `git config remote.origin.promisor true` there",
                path.display()
            ),
            _ => anyhow!("cannot open {}: {}", path.display(), error.message()),
        })?;
        let root = find_root(&repository, path)?;
        let needs_main_repository = repository.is_worktree() && repository.is_shallow();
        let main_repository = needs_main_repository.then(|| Repository::open(repository.commondir())).transpose()?;
        Ok(Self { repository, main_repository, root })
    }

    /// The repository to traverse history in.
    pub(super) fn get_graph(&self) -> &Repository {
        self.main_repository.as_ref().unwrap_or(&self.repository)
    }

    pub fn get_config(&self, key: &str) -> Option<String> {
        self.repository.config().ok()?.get_string(key).ok()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns `directory` relative to the checkout's root.
    pub fn to_relative_path(&self, directory: &Path) -> PathBuf {
        directory
            .canonicalize()
            .ok()
            .and_then(|directory| Some(directory.strip_prefix(&self.root).ok()?.to_owned()))
            .unwrap_or_default()
    }

    pub fn common_dir(&self) -> &Path {
        self.repository.commondir()
    }

    /// Serializes execbro's fetches and its changes to the repository's worktree list.
    pub(super) fn acquire_lock(&self, home: &Home, purpose: &str) -> Result<Lock> {
        let repository = crate::compute_fingerprint([self.common_dir().as_os_str().as_encoded_bytes()]);
        Ok(Lock::acquire(&home.lock(&format!("{purpose}-{repository}")))?)
    }

    /// The branch that is checked out, or the commit when there is none.
    pub fn get_current_branch(&self) -> Result<String> {
        let describe_empty_repository =
            || format!("{} has no commits yet; commit something first", self.root.display());
        let head = self.repository.head().map_err(|_| anyhow!(describe_empty_repository()))?;
        Ok(if head.is_branch() { head.shorthand()?.to_owned() } else { head.peel_to_commit()?.id().to_string() })
    }

    pub fn find_branch_tip(&self, branch: &str) -> Option<String> {
        self.repository.refname_to_id(&format!("refs/heads/{branch}")).ok().map(|commit| commit.to_string())
    }

    /// Resolves `base` as a local branch, then as a remote-tracking branch, then as a tag or commit.
    pub fn resolve_commit(&self, base: &str) -> Result<String> {
        let parse =
            |name: &str| Some(self.repository.revparse_single(name).ok()?.peel_to_commit().ok()?.id().to_string());
        let commit =
            parse(&format!("refs/heads/{base}")).or_else(|| self.find_tracking_commit(base)).or_else(|| parse(base));
        commit.with_context(|| format!("{} has no branch {base:?}{}", self.root.display(), self.get_fetch_hint(base)))
    }

    /// Resolves `revision` as git does, and otherwise as a branch that only a remote has.
    pub fn resolve_revision(&self, revision: &str) -> Result<String> {
        let commit = self.repository.revparse_single(revision).and_then(|object| object.peel_to_commit());
        let commit = commit.ok().map(|commit| commit.id().to_string()).or_else(|| self.find_tracking_commit(revision));
        commit.with_context(|| format!("{} has no branch, tag or commit {revision:?}", self.root.display()))
    }

    /// For a clone that may lack `base` although its remote has it.
    fn get_fetch_hint(&self, base: &str) -> &'static str {
        let refspec = self.find_remote(base).and_then(|remote| self.get_config(&format!("remote.{remote}.fetch")));
        let is_incomplete = self.repository.is_shallow() || refspec.is_some_and(|refspec| !refspec.contains('*'));
        if is_incomplete { "; it is a shallow or single-branch clone, so set `fetch: true` in the Repo" } else { "" }
    }

    pub fn is_ancestor(&self, ancestor: &str, descendant: &str) -> Result<bool> {
        Ok(ancestor == descendant
            || self.get_graph().graph_descendant_of(parse_object_id(descendant)?, parse_object_id(ancestor)?)?)
    }

    pub fn has_same_tree(&self, first: &str, second: &str) -> Result<bool> {
        let tree = |commit: &str| self.repository.find_commit(parse_object_id(commit)?).map(|commit| commit.tree_id());
        Ok(tree(first)? == tree(second)?)
    }

    /// Merges `first` and `others` into one commit, without a working tree. Fails with [`MergeConflict`].
    pub fn merge_commits(&self, first: &str, others: &[String], environment: &Environment) -> Result<String> {
        others.iter().try_fold(first.to_owned(), |merged, next| {
            if self.is_ancestor(next, &merged)? {
                return Ok(merged);
            }
            if self.is_ancestor(&merged, next)? {
                return Ok(next.clone());
            }
            if self.find_merge_base(&merged, next).is_none() {
                bail!(MergeConflict("everything, having no history in common".into()));
            }
            let git = Git::new(&self.root, environment).with_identity();
            let output = git
                .build_command(["merge-tree", "--write-tree", "--name-only", "--no-messages", &merged, next])
                .output()?;
            let text = String::from_utf8_lossy(&output.stdout);
            let mut lines = text.lines();
            match (output.status.code(), lines.next()) {
                (Some(0), Some(tree)) => git.run([
                    "commit-tree",
                    tree,
                    "-p",
                    &merged,
                    "-p",
                    next,
                    "-m",
                    "Merge work that was done side by side",
                ]),
                (Some(1), Some(_)) => bail!(MergeConflict(lines.collect::<Vec<_>>().join(", "))),
                _ => bail!("git merge-tree failed: {}", crate::shell::decode_output(&output.stderr)),
            }
        })
    }

    /// `git diff` with these options, between two commits.
    pub fn diff_commits(&self, options: &[&str], from: &str, to: &str) -> Result<String> {
        let mut command = Git::new(self.repository.path(), &Environment::default()).build_diff_command();
        // `GIT_DIR` is set explicitly, because git may reject running inside a git directory.
        crate::shell::capture_stdout(
            command.env("GIT_DIR", self.repository.path()).args(options).args([from, to, "--"]),
        )
    }

    /// Whether `base` contains the changes of `commit`, through a merge, a rebase or a squash.
    pub fn is_merged(&self, commit: &str, base: &str) -> Result<bool> {
        match self.merge_commits(base, &[commit.to_owned()], &Environment::default()) {
            Err(error) if error.is::<MergeConflict>() => self.was_squashed(commit, base),
            merged => Ok(self.has_same_tree(base, &merged?)? || self.was_squashed(commit, base)?),
        }
    }

    /// Whether one commit of `base` equals the combined changes of `commit`, regardless of later commits.
    fn was_squashed(&self, commit: &str, base: &str) -> Result<bool> {
        let Some(fork_point) = self.find_merge_base(commit, base) else { return Ok(false) };
        let git = Git::new(&self.root, &Environment::default()).with_identity();
        let squashed_commit =
            git.run(["commit-tree", "--no-gpg-sign", &format!("{commit}^{{tree}}"), "-p", &fork_point, "-m", "All"])?;
        Ok(git.run(["cherry", base, &squashed_commit])?.starts_with('-'))
    }

    pub fn find_merge_base(&self, first: &str, second: &str) -> Option<String> {
        self.get_graph()
            .merge_base(parse_object_id(first).ok()?, parse_object_id(second).ok()?)
            .ok()
            .map(|commit| commit.to_string())
    }
}
