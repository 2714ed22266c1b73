//! A Repo's remote operations: cloning, and reading its Task directory.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use execbro_disk::{Durability, Home, write_json};
use execbro_drivers::git::{Checkout, Snapshot, clone_repository};
use execbro_drivers::shell::Environment;
use execbro_resources::files::{self, ParseError};
use execbro_resources::{FileContext, FileError, Manifest, RepoSpec, Spec, TaskSpec};
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::get_checkout_path;

pub const TASK_DIRECTORY_FILE: &str = "folder.json";

/// The contents of a `tasksFrom` directory at one commit.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskDirectory {
    pub branch: String,
    pub commit: String,
    pub exists: bool,
    /// Each manifest with its source file.
    pub tasks: Vec<(PathBuf, Manifest)>,
    pub errors: Vec<FileError>,
}

pub(super) fn sync_repo(home: &Home, (name, repo): (&str, &RepoSpec), run_directory: &Path) -> Result<Outcome> {
    let path = get_checkout_path(repo, home);
    let environment = Environment::default();
    if let Some(url) = repo.url.as_ref().filter(|_| !path.exists()) {
        clone_repository(url, &path, home)?;
    }
    let Some(source) = &repo.tasks_from else { return Ok(Outcome::Done) };
    let checkout = Checkout::open(&path)?;
    let branch =
        source.branch.clone().or(repo.base_branch.clone()).map_or_else(|| checkout.find_default_branch(), Ok)?;
    let commit = if checkout.find_remote(&branch).is_some() {
        checkout.fetch(home, &branch, &environment)?
    } else {
        checkout.find_branch_tip(&branch).with_context(|| format!("{} has no branch {branch:?}", path.display()))?
    };
    let snapshot = checkout.read_snapshot(&commit, &source.directory())?;
    let (tasks, errors) = snapshot.as_ref().map_or_default(|snapshot| read_tasks(snapshot, &source.directory(), name));
    let directory = TaskDirectory { branch, commit, exists: snapshot.is_some(), tasks, errors };
    write_json(&run_directory.join(TASK_DIRECTORY_FILE), &directory, Durability::Unsynced).map(|()| Outcome::Done)
}

fn read_tasks(snapshot: &Snapshot<'_>, directory: &Path, repo: &str) -> (Vec<(PathBuf, Manifest)>, Vec<FileError>) {
    let mut tasks = Vec::new();
    let mut errors = Vec::new();
    let prompt_files = RefCell::default();
    let is_visible = |file: &Path| !file.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
    for file in snapshot.files().filter(|file| is_visible(file) && files::is_resource(file)) {
        let file_context = SnapshotFileContext { snapshot, file, repo, prompt_files: &prompt_files };
        let text = file_context.read_content(file).and_then(|bytes| files::decode_text(&bytes));
        match text.map_err(ParseError::at_start).and_then(|text| files::parse_manifests(file, &text, &file_context)) {
            Ok(manifests) => tasks.extend(manifests.into_iter().map(|manifest| (directory.join(file), manifest))),
            Err(error) => {
                errors.push(FileError { file: directory.join(file), line: Some(error.line), message: error.message })
            }
        }
    }
    // A prompt file beside its Task ends in .md too, and is not a Task of its own.
    let prompt_files: HashSet<PathBuf> =
        prompt_files.take().iter().map(|file: &PathBuf| directory.join(file)).collect();
    tasks.retain(|(file, _)| !prompt_files.contains(file));
    errors.retain(|error| !prompt_files.contains(&error.file));

    let mut files_by_key = HashMap::<_, Vec<PathBuf>>::new();
    tasks.iter().for_each(|(file, manifest)| files_by_key.entry(manifest.key.clone()).or_default().push(file.clone()));
    tasks.retain(|(file, Manifest { key, .. })| {
        let error_message = match files_by_key[key].iter().find(|other| *other != file) {
            _ if key.kind != TaskSpec::KIND => Some(format!("{key}: a synced folder may hold only Tasks")),
            other => {
                other.map(|other| format!("{key} is also in {}; it stays as it was until one goes", other.display()))
            }
        };
        errors.extend(error_message.clone().map(|message| FileError { file: file.clone(), line: None, message }));
        error_message.is_none()
    });
    (tasks, errors)
}

/// The context of a synced file, which is limited to its directory at that commit.
struct SnapshotFileContext<'a> {
    snapshot: &'a Snapshot<'a>,
    file: &'a Path,
    repo: &'a str,
    prompt_files: &'a RefCell<Vec<PathBuf>>,
}

impl SnapshotFileContext<'_> {
    fn read_content(&self, file: &Path) -> Result<Vec<u8>, String> {
        let content = self.snapshot.read(file, files::MAX_BYTES).map_err(|error| format!("{error:#}"))?;
        content.ok_or_else(|| format!("the file is {}", files::format_size_limit_error()))
    }
}

impl FileContext for SnapshotFileContext<'_> {
    fn resolve_path(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        let mut file = self.file.with_file_name("");
        for part in path.components() {
            match part {
                Component::Normal(name) if name != "~" => file.push(name),
                Component::CurDir => {}
                Component::ParentDir if file.pop() => {}
                _ => return Err(format!("{} is outside the synced folder", path.display())),
            }
        }
        self.prompt_files.borrow_mut().extend((file != self.file).then(|| file.clone()));
        self.read_content(&file)
    }

    fn default_repo(&self) -> Option<&str> {
        Some(self.repo)
    }
}
