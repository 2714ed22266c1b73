//! Gives an agent its own copy of the repository's refs, so that it cannot move or delete the user's.
//!
//! The copy is a bare repository in the common directory, where it outlives the worktree. The next job imports the Task's
//! branch, new branches and tags, and new stashes from it, and discards every other change.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::{Durability, ignore_missing, read_json, write_json};
use git2::Repository;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::git::locks::is_lock;
use crate::git::{Checkout, Git, Worktree};
use crate::shell::Environment;
use crate::tree;

pub(super) const STORE_PREFIX: &str = "execbro-refs-";
/// The entries of a git directory that hold refs, in either storage format.
pub(super) const REF_ENTRIES: [&str; 4] = ["refs", "packed-refs", "reftable", "logs"];
/// Loose refs come before `packed-refs`, to which a concurrent `git pack-refs` moves them.
const COPIED_PATHS: [&str; 4] = ["HEAD", "refs", "packed-refs", "reftable"];
/// In the store, the [`RefSnapshot`] from before the agent ran. A store without it is incomplete or already imported.
const BASELINE_FILE: &str = "baseline.json";
/// In the worktree's git directory: the refs whose changes were discarded, one per line.
const DISCARDED_REFS_FILE: &str = "execbro.discarded-refs";
const REFLOG_MESSAGE: &str = "execbro: imported from the agent";
const MAX_LISTED_REFS: usize = 10;

#[derive(Default, Serialize, Deserialize)]
struct RefSnapshot {
    /// The object id of each branch and tag, by its full name.
    targets: BTreeMap<String, String>,
    /// The commit and the message of each stash, oldest first.
    stashes: Vec<(String, String)>,
}

impl RefSnapshot {
    /// Omits a ref that cannot be read, as after a power failure.
    fn read(repository: &Repository) -> Self {
        let references = ["refs/heads/*", "refs/tags/*"].into_iter().flat_map(|glob| repository.references_glob(glob));
        let references = references.flat_map(|references| references.map_while(Result::ok));
        let targets = references.filter_map(|it| Some((it.name().ok()?.to_owned(), it.target()?.to_string())));
        Self { targets: targets.collect(), stashes: list_stashes(repository) }
    }
}

fn list_stashes(repository: &Repository) -> Vec<(String, String)> {
    // Reading a missing reflog would create it.
    let reflog = repository.find_reference("refs/stash").and_then(|_| repository.reflog("refs/stash"));
    let entries = reflog.iter().flat_map(|reflog| reflog.iter().rev());
    let stashes = entries.map(|entry| {
        (entry.id_new().to_string(), String::from_utf8_lossy(entry.message_bytes().unwrap_or_default()).into_owned())
    });
    stashes.collect()
}

/// Skips the locks, and the files that a concurrent git deletes.
fn copy_ref_files(common_dir: &Path, store: &Path) -> Result<()> {
    let entries = COPIED_PATHS.iter().flat_map(|path| WalkDir::new(common_dir.join(path)).follow_links(true)).flatten();
    for entry in entries.filter(|entry| entry.file_type().is_file() && !is_lock(entry.path())) {
        let destination = store.join(entry.path().strip_prefix(common_dir)?);
        fs_err::create_dir_all(destination.parent().unwrap_or(store))?;
        ignore_missing(fs_err::copy(entry.path(), destination))?;
    }
    Ok(())
}

impl Checkout {
    /// Returns the existing paths that hold the user's refs, `HEAD` and index. An agent's git writes to none of them.
    pub fn list_user_state_paths(&self) -> Vec<PathBuf> {
        let shared_paths = REF_ENTRIES.into_iter().chain(["HEAD", "index"]).map(|name| self.common_dir().join(name));
        let linked_git_dir = self.repository.is_worktree().then(|| self.repository.path().to_owned());
        shared_paths.chain(linked_git_dir).filter_map(|path| path.canonicalize().ok()).collect()
    }
}

impl Worktree<'_> {
    fn get_ref_store(&self) -> PathBuf {
        self.checkout.common_dir().join(format!("{STORE_PREFIX}{:.12}", crate::compute_fingerprint([self.branch])))
    }

    /// Copies the refs, unless an earlier copy has not been imported yet. Returns the store's directory.
    pub(super) fn create_ref_store(&self) -> Result<PathBuf> {
        let store = self.get_ref_store();
        if store.join(BASELINE_FILE).exists() {
            return Ok(store);
        }
        let common_dir = self.checkout.common_dir();
        let read_table_list = |git_dir: &Path| std::fs::read(git_dir.join("reftable/tables.list")).ok();
        // A concurrent write replaces the tables of a reftable repository.
        loop {
            tree::remove(&store)?;
            let table_list = read_table_list(common_dir);
            copy_ref_files(common_dir, &store)?;
            if table_list == read_table_list(common_dir) {
                break;
            }
        }
        for directory in ["refs", "logs"] {
            fs_err::create_dir_all(store.join(directory))?;
        }
        for name in ["config", "objects"] {
            fs_err::os::unix::fs::symlink(Path::new("..").join(name), store.join(name))?;
        }
        // `git stash; git stash pop` in a clean worktree would otherwise apply the user's stash.
        if Repository::open_bare(&store)?.find_reference("refs/stash").is_ok() {
            let mut git = Git::new(&store, &Environment::default()).with_config("core.hooksPath=/dev/null");
            git.environment.variables.insert("GIT_DIR".into(), store.clone().into());
            git.run(["update-ref", "-d", "refs/stash"])?;
        }
        let baseline = RefSnapshot::read(&Repository::open_bare(&store)?);
        write_json(&store.join(BASELINE_FILE), &baseline, Durability::Unsynced)?;
        Ok(store)
    }

    /// Idempotent. The worktree may be missing, and must not be isolated.
    pub(in crate::git) fn import_private_refs(&self) -> Result<()> {
        let store = self.get_ref_store();
        if store.join(BASELINE_FILE).exists() {
            let baseline = read_json(&store.join(BASELINE_FILE)).ok().flatten().unwrap_or_default();
            let private_refs = Repository::open_bare(&store).map_or_default(|it| RefSnapshot::read(&it));
            self.apply_ref_changes(&baseline, &private_refs).context("cannot import the agent's refs")?;
            fs_err::remove_file(store.join(BASELINE_FILE))?;
        }
        tree::remove(&store)
    }

    fn apply_ref_changes(&self, baseline: &RefSnapshot, private_refs: &RefSnapshot) -> Result<()> {
        let checkout = self.checkout;
        let git = Git::new(checkout.root(), &Environment::default()).with_config("core.hooksPath=/dev/null");
        let get_shared_target = |name: &str| checkout.repository.refname_to_id(name).ok().map(|id| id.to_string());
        let own_ref = format!("refs/heads/{}", self.branch);
        let deleted_refs = baseline.targets.keys().filter(|name| !private_refs.targets.contains_key(*name));
        let mut discarded_refs = Vec::from_iter(deleted_refs.filter(|name| **name != own_ref));
        for (name, target) in &private_refs.targets {
            let original_target = baseline.targets.get(name);
            if original_target == Some(target) || get_shared_target(name).as_ref() == Some(target) {
                continue;
            }
            // The update fails if the user has moved or created the ref meanwhile.
            let expected_target = original_target.filter(|_| get_shared_target(name).is_some());
            let update = ["update-ref", "-m", REFLOG_MESSAGE, name, target, expected_target.map_or("", String::as_str)];
            if *name == own_ref {
                let is_unmoved = get_shared_target(name).as_ref() == expected_target;
                if is_unmoved {
                    git.run(update)?;
                } else {
                    checkout.save_commit(&self.path.file_name().unwrap_or_default().to_string_lossy(), target)?;
                }
            } else if original_target.is_some() || git.run(update).is_err() {
                discarded_refs.push(name);
            }
        }
        for (commit, message) in &private_refs.stashes {
            if list_stashes(&checkout.repository).iter().all(|(other_commit, _)| other_commit != commit) {
                git.run(["stash", "store", "--quiet", "--message", message, commit])?;
            }
        }
        let Ok(git_dir) = self.git_dir() else { return Ok(()) };
        // The files belong to the commit that HEAD had in the agent's refs.
        let head_ref = self.read_head_ref().unwrap_or_default();
        if let Some(target) = private_refs.targets.get(&head_ref)
            && get_shared_target(&head_ref).as_ref() != Some(target)
            && (head_ref != own_ref || baseline.targets.get(&own_ref) != Some(target))
        {
            let mut worktree_git = git.clone();
            worktree_git.environment.variables.insert("GIT_DIR".into(), git_dir.clone().into());
            worktree_git.run(["update-ref", "--no-deref", "HEAD", target])?;
        }
        for name in discarded_refs {
            let mut file =
                fs_err::OpenOptions::new().create(true).append(true).open(git_dir.join(DISCARDED_REFS_FILE))?;
            writeln!(file, "{name}")?;
        }
        Ok(())
    }

    /// Returns `None` if HEAD is detached or unreadable.
    fn read_head_ref(&self) -> Option<String> {
        let repository = self.open_repository().ok()?;
        let head = repository.find_reference("HEAD").ok()?;
        Some(String::from_utf8_lossy(head.symbolic_target_bytes()?).into_owned())
    }

    /// Returns a warning that names the user's refs which an agent has tried to change in this worktree.
    pub(in crate::git) fn describe_discarded_refs(&self) -> Option<String> {
        let text = std::fs::read_to_string(self.git_dir().ok()?.join(DISCARDED_REFS_FILE)).ok()?;
        let names = Vec::from_iter(BTreeSet::from_iter(text.lines()).into_iter().take(MAX_LISTED_REFS)).join(", ");
        Some(format!("The agent moved or deleted {names} in its own copy of the refs. Yours are unchanged."))
    }
}
