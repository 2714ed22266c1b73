//! Keeps what a project's scripts write to the git directory out of the user's repository.
//!
//! All worktrees share `config`, `hooks` and `info`, and hook managers write the worktree's path there. While a script
//! or an agent runs, the worktree's `commondir` file names an overlay, which has private versions of those three and
//! symbolic links to the rest. That also redirects the tools that locate the hooks without running git.

mod main_worktree;
mod pinned_hooks;
mod private_refs;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::{Durability, failpoint, ignore_missing, read_json, write_atomic, write_json};
use memchr::memmem;
use walkdir::WalkDir;

use self::main_worktree::MainWorktree;
use self::private_refs::{REF_ENTRIES, STORE_PREFIX};
use super::{Checkout, Worktree};
use crate::shell::Environment;
use crate::tree;

/// Git takes the parent of this directory for the main worktree.
const OVERLAY_DIRECTORY: &str = "execbro.main/.git";
/// The settings that scripts have written, in the worktree's git directory.
pub(super) const SCRIPT_CONFIG: &str = "execbro.config";
const AGENT_CONFIG: &str = "execbro.agent.config";
const MIRRORED_DIRECTORIES: [&str; 2] = ["hooks", "info"];
/// Linked even if missing: git resolves the link before it creates the file.
const LINKED_FILES: [&str; 4] = ["HEAD", "index", "packed-refs", "shallow"];
/// In the overlay's `config`, what follows this line is the content of [`SCRIPT_CONFIG`].
const CONFIG_SEPARATOR: &str = "# Written by the project's scripts:\n";
/// The content that git gives a `commondir` file.
const SHARED_COMMONDIR: &[u8] = b"../..\n";

/// Restores the worktree's `commondir` when dropped.
#[must_use]
pub struct Isolation {
    git_dir: PathBuf,
}

impl Drop for Isolation {
    fn drop(&mut self) {
        // The next job repeats this, as it does after a crash.
        if let Err(error) = end_isolation(&self.git_dir) {
            eprintln!("warning: cannot restore {}: {error:#}", self.git_dir.join("commondir").display());
        }
    }
}

/// Where the user's repository has its hooks.
enum HooksLocation {
    /// `hooks` in the common directory.
    Default,
    /// A `core.hooksPath` that each worktree resolves to its own files, or that disables hooks.
    PerWorktree,
    /// A `core.hooksPath` outside the Task's worktree.
    External(PathBuf),
}

impl Checkout {
    fn locate_hooks(&self) -> Result<HooksLocation> {
        let Ok(path) = self.repository.config()?.get_path("core.hooksPath") else { return Ok(HooksLocation::Default) };
        Ok(if let Ok(relative_path) = path.strip_prefix(".git") {
            HooksLocation::External(self.common_dir().join(relative_path))
        } else if (path.is_absolute() && path != Path::new("/dev/null")) || path.starts_with("..") {
            HooksLocation::External(self.root().join(path))
        } else {
            HooksLocation::PerWorktree
        })
    }
}

impl Worktree<'_> {
    /// Redirects the worktree to its overlay until the result is dropped. Calls do not nest.
    pub fn isolate(&self) -> Result<Isolation> {
        self.isolate_for_scripts(None)
    }

    /// As [`Self::isolate`], but lasts until the next isolation or [`Self::clear_stale_locks`], in any process.
    /// The refs are private too, and the main worktree has only the files that a script has linked into the Task's.
    pub fn isolate_until_next_job(&self) -> Result<()> {
        let git_dir = self.enter_overlay(None, Some(&self.create_ref_store()?))?;
        self.pin_hooks(&git_dir)?;
        self.get_main_worktree(&git_dir).remove_unreferenced_files()
    }

    /// As [`Self::isolate`], with the hooks from before the agent ran. With `push_remote`, the scripts' settings that
    /// redirect a push to it are omitted, and config writes are discarded.
    pub(super) fn isolate_for_hooks(&self, push_remote: Option<&str>) -> Result<Isolation> {
        self.restore_pinned_hooks()?;
        self.isolate_for_scripts(push_remote)
    }

    fn isolate_for_scripts(&self, push_remote: Option<&str>) -> Result<Isolation> {
        let isolation = Isolation { git_dir: self.enter_overlay(push_remote, None)? };
        self.get_main_worktree(&isolation.git_dir).populate()?;
        Ok(isolation)
    }

    fn get_main_worktree(&self, git_dir: &Path) -> MainWorktree<'_> {
        let path = git_dir.join(OVERLAY_DIRECTORY).with_file_name("");
        MainWorktree { path, checkout_root: self.checkout.root(), task_worktree: self.path }
    }

    /// Returns the worktree's git directory. `ref_store` replaces the repository's refs.
    fn enter_overlay(&self, push_remote: Option<&str>, ref_store: Option<&Path>) -> Result<PathBuf> {
        let git_dir = self.git_dir()?;
        end_isolation(&git_dir)?;
        let overlay = git_dir.join(OVERLAY_DIRECTORY);
        let common_dir = self.checkout.common_dir();
        let hooks_location = self.checkout.locate_hooks()?;
        match &hooks_location {
            HooksLocation::External(directory) => mirror_directory(directory, &overlay.join("hooks"), forward_hook)?,
            _ => mirror_directory(&common_dir.join("hooks"), &overlay.join("hooks"), copy_or_forward_hook)?,
        }
        mirror_directory(&common_dir.join("info"), &overlay.join("info"), |path| std::fs::read(path))?;
        restore_user_excludes(&common_dir.join("info/exclude"), &overlay.join("info/exclude"))?;
        write_configs(self.checkout, &git_dir, &hooks_location, push_remote, ref_store.is_some())?;
        let subdirectories = tree::list_children(common_dir).into_iter().filter(|path| path.is_dir());
        let private_refs = ref_store.iter().flat_map(|store| REF_ENTRIES.map(|name| store.join(name)));
        for target in subdirectories.chain(LINKED_FILES.map(|name| common_dir.join(name))).chain(private_refs) {
            let name = target.file_name().unwrap_or_default();
            let is_ref_store = name.as_encoded_bytes().starts_with(STORE_PREFIX.as_bytes());
            if !is_ref_store && !MIRRORED_DIRECTORIES.iter().any(|mirrored| name == *mirrored) {
                tree::remove(&overlay.join(name))?;
                fs_err::os::unix::fs::symlink(&target, overlay.join(name))?;
            }
        }
        let commondir = [overlay.as_os_str().as_encoded_bytes(), b"\n"].concat();
        write_atomic(&git_dir.join("commondir"), &commondir, Durability::Unsynced)?;
        failpoint::record_side_effect(format_args!("git directory isolated"));
        Ok(git_dir)
    }
}

/// Once a script has written to `private_file`, mirroring skips it. Appends the user's patterns if it lacks them.
fn restore_user_excludes(user_file: &Path, private_file: &Path) -> Result<()> {
    let Ok(user_patterns) = std::fs::read(user_file) else { return Ok(()) };
    let patterns = ignore_missing(fs_err::read(private_file))?.unwrap_or_default();
    if memmem::find(&patterns, &user_patterns).is_some() {
        return Ok(());
    }
    write_atomic(private_file, &[patterns.as_slice(), b"\n", &user_patterns, b"\n"].concat(), Durability::Unsynced)
}

/// Idempotent, and does nothing to a worktree that is not isolated.
pub(super) fn end_isolation(git_dir: &Path) -> Result<()> {
    let overlay = git_dir.join(OVERLAY_DIRECTORY);
    let commondir = git_dir.join("commondir");
    if overlay.exists() && !std::fs::read(&commondir).is_ok_and(|content| content == SHARED_COMMONDIR) {
        write_atomic(&commondir, SHARED_COMMONDIR, Durability::Unsynced)?;
    }
    let Some(config) = ignore_missing(fs_err::read(overlay.join("config")))? else { return Ok(()) };
    if let Some(offset) = memmem::find(&config, CONFIG_SEPARATOR.as_bytes()) {
        write_atomic(&git_dir.join(SCRIPT_CONFIG), &config[offset + CONFIG_SEPARATOR.len()..], Durability::Unsynced)?;
    }
    let shared_lfs_directory = git_dir.join("../../lfs");
    for path in tree::list_children(&overlay) {
        if path.is_symlink() || super::locks::is_lock(&path) {
            fs_err::remove_file(path)?;
        } else if path.ends_with("lfs") {
            // The repository's first LFS objects, which a commit may already refer to.
            move_files(&path, &shared_lfs_directory)?;
        }
    }
    tree::remove(&overlay.join("config"))
}

/// Moves the files under `source` to the same relative paths under `target`, which another worktree may have created.
fn move_files(source: &Path, target: &Path) -> Result<()> {
    for entry in WalkDir::new(source).sort_by_file_name() {
        let entry = entry?;
        let destination = target.join(entry.path().strip_prefix(source)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(destination)?;
        } else if !destination.exists() {
            fs_err::rename(entry.path(), destination)?;
        }
    }
    tree::remove(source)
}

/// The variable that gives an agent's git the worktree's private hooks and settings, in that worktree only.
pub fn build_agent_config_variable(worktree: &Path, environment: &Environment) -> Option<(String, OsString)> {
    // Not `GIT_CONFIG_KEY_0`: agent CLIs can remove variables with `KEY` in their name.
    const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";
    let link = worktree.join(".git");
    let link = link.is_file().then(|| std::fs::read_to_string(&link).ok())??;
    let git_dir = worktree.join(link.strip_prefix("gitdir: ")?.trim_end_matches('\n')).canonicalize().ok()?;
    let config = Some(git_dir.join(AGENT_CONFIG)).filter(|path| path.exists())?;
    let pattern = ['\\', '*', '?', '[']
        .iter()
        .fold(git_dir.to_str()?.to_owned(), |pattern, special| pattern.replace(*special, &format!("\\{special}")));
    let key = quote_argument(&format!("includeIf.gitdir:{pattern}.path"));
    let mut parameters = OsString::from(format!("{key}={}", quote_argument(config.to_str()?)));
    if let Some(inherited) = environment.get(VARIABLE).filter(|inherited| !inherited.is_empty()) {
        parameters.push(" ");
        parameters.push(inherited);
    }
    Some((VARIABLE.to_owned(), parameters))
}

/// Always in single quotes, which `GIT_CONFIG_PARAMETERS` requires.
fn quote_argument(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn quote_config_path(path: &Path) -> Result<String> {
    let text = path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))?;
    Ok(format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")))
}

fn write_configs(
    checkout: &Checkout,
    git_dir: &Path,
    hooks_location: &HooksLocation,
    push_remote: Option<&str>,
    has_private_refs: bool,
) -> Result<()> {
    let overlay = git_dir.join(OVERLAY_DIRECTORY);
    let shared_config = checkout.common_dir().join("config");
    let hooks_setting = format!("[core]\nhooksPath = {}\n", quote_config_path(&overlay.join("hooks"))?);
    let mut agent_config = format!("[include]\npath = {SCRIPT_CONFIG}\n");
    // A detached `git gc` would outlive the overlay's links.
    let mut overrides = "[gc]\nauto = 0\n[maintenance]\nauto = false\n".to_owned();
    if !matches!(hooks_location, HooksLocation::PerWorktree) {
        agent_config.insert_str(0, &hooks_setting);
    }
    // Otherwise it stays unset, because some hook managers refuse to install where it is set.
    if matches!(hooks_location, HooksLocation::External(_)) {
        overrides.push_str(&hooks_setting);
    }
    write_atomic(&git_dir.join(AGENT_CONFIG), agent_config.as_bytes(), Durability::Unsynced)?;
    write_atomic(&overlay.join("overrides.config"), overrides.as_bytes(), Durability::Unsynced)?;

    // Git reads the repository format without following includes.
    let mut header = String::new();
    let format_keys = Some(r"^(core\.repositoryformatversion|extensions\.[a-z0-9]+)$");
    git2::Config::open(&shared_config)?.entries(format_keys)?.for_each(|entry| {
        let name = String::from_utf8_lossy(entry.name_bytes());
        let value = if entry.has_value() { String::from_utf8_lossy(entry.value_bytes()) } else { "true".into() };
        header.push_str(&format!("[{} = {value}\n", name.replacen('.', "]\n", 1)));
    })?;
    if has_private_refs {
        // `git gc` would delete the objects that only the user's newer refs reach.
        header.push_str("[extensions]\npreciousObjects = true\n");
    }
    // Not `include.path`, which a script may set.
    let shared_config = quote_config_path(&shared_config)?;
    header.push_str(&format!("[includeIf \"gitdir:**\"]\npath = {shared_config}\npath = overrides.config\n"));
    let script_config = ignore_missing(fs_err::read(git_dir.join(SCRIPT_CONFIG)))?.unwrap_or_default();
    // `git config` adds a key to the last section of that name, which must not be the header's.
    let core_section = if script_config.starts_with(b"[core]") { "" } else { "[core]\n" };
    let config = match push_remote {
        // Without the separator, `end_isolation` leaves `SCRIPT_CONFIG` unchanged.
        Some(remote) => [header.into_bytes(), remove_url_sections(&script_config, remote)].concat(),
        None => [header.as_bytes(), CONFIG_SEPARATOR.as_bytes(), core_section.as_bytes(), &script_config].concat(),
    };
    write_atomic(&overlay.join("config"), &config, Durability::Unsynced)
}

/// Returns `config`, as `git config` formats it, without the section of `remote` and the `url` sections.
fn remove_url_sections(config: &[u8], remote: &str) -> Vec<u8> {
    let remote_header = format!("[remote \"{remote}\"]");
    let mut is_removed = false;
    let mut output = Vec::new();
    for line in config.split_inclusive(|byte| *byte == b'\n') {
        if line.starts_with(b"[") {
            is_removed = line.starts_with(remote_header.as_bytes()) || line.starts_with(b"[url ");
        }
        if !is_removed {
            output.extend_from_slice(line);
        }
    }
    output
}

/// Brings `target` up to date with `source`, except for the files that a script has written there.
fn mirror_directory(source: &Path, target: &Path, render: impl Fn(&Path) -> std::io::Result<Vec<u8>>) -> Result<()> {
    let manifest = target.with_extension("json");
    let previous_hashes: BTreeMap<String, String> = read_json(&manifest).ok().flatten().unwrap_or_default();
    for (name, hash) in previous_hashes {
        let path = target.join(name);
        if !path.is_symlink() && std::fs::read(&path).is_ok_and(|content| crate::compute_fingerprint([content]) == hash)
        {
            fs_err::remove_file(path)?;
        }
    }
    fs_err::create_dir_all(target)?;
    let mut hashes = BTreeMap::new();
    for original in WalkDir::new(source).min_depth(1).into_iter().flatten().map(walkdir::DirEntry::into_path) {
        let name = original.strip_prefix(source)?;
        let path = target.join(name);
        let is_sample = original.extension().is_some_and(|extension| extension == "sample");
        if original.is_file() && !is_sample && path.symlink_metadata().is_err() {
            let content = render(&original).with_context(|| format!("cannot read {}", original.display()))?;
            write_atomic(&path, &content, Durability::Unsynced)?;
            let mode = fs_err::metadata(&original)?.permissions().mode() | 0o600;
            fs_err::set_permissions(&path, std::fs::Permissions::from_mode(mode))?;
            hashes.insert(name.to_string_lossy().into_owned(), crate::compute_fingerprint([content]));
        }
    }
    write_json(&manifest, &hashes, Durability::Unsynced)
}

/// A script that runs `hook` from its own location. A file that is not executable is copied.
fn forward_hook(hook: &Path) -> std::io::Result<Vec<u8>> {
    if hook.metadata()?.permissions().mode() & 0o100 == 0 {
        return std::fs::read(hook);
    }
    Ok(format!("#!/bin/sh\nexec {} \"$@\"\n", quote_argument(&hook.to_string_lossy())).into_bytes())
}

/// An installer such as `git lfs install` must recognize its own hook, so a hook is copied unless it may depend on its
/// location.
fn copy_or_forward_hook(hook: &Path) -> std::io::Result<Vec<u8>> {
    let content = std::fs::read(hook)?;
    let has_relative_path = ["../", "/.."].iter().any(|pattern| memmem::find(&content, pattern.as_bytes()).is_some());
    if hook.is_symlink() || has_relative_path { forward_hook(hook) } else { Ok(content) }
}
