//! Saving to `kept/` what an agent has written that no commit holds. Only `execbro gc --kept` removes it from there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use execbro_disk::read_json;
use execbro_drivers::git::{self, Git};
use execbro_drivers::packages::{is_build_cache, yarn};
use execbro_drivers::trash::Trash;
use execbro_drivers::tree;

use super::baseline::Baseline;
use crate::workspace::TaskWorkspace;

const MAX_LISTED_PATH_COUNT: usize = 20;
/// A package manager writes a package's files within this time of its `package.json`.
const MAX_EXTRACTION_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SaveMode {
    /// Leaves the worktree unchanged.
    Copy,
    /// Leaves the worktree without the agent's files. `refresh` then restores what installs and `setup` made.
    Move,
}

/// Paths relative to the worktree.
#[derive(Default)]
struct Leftovers {
    /// New ignored entries, changed files in `generated_entries`, and edited included files.
    ignored: Vec<PathBuf>,
    /// The changed ignored entries that an install or `setup` made.
    generated_entries: Vec<PathBuf>,
    /// Changed files of installed packages.
    dependency_files: Vec<PathBuf>,
    /// Entries whose names git refuses.
    reserved: Vec<PathBuf>,
}

/// Whether `path` is, or is inside, state that a tool regenerates.
pub(super) fn is_tool_state(path: &Path) -> bool {
    is_build_cache(path) || yarn::is_install_artifact(path) || path.iter().any(|part| part == ".expo")
}

/// Whether git refuses a path component `name`, because NTFS or HFS+ would take it for `.git`.
fn is_reserved_name(name: &str) -> bool {
    let is_ignorable = |character: char| matches!(character, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    name.replace(is_ignorable, "").to_lowercase().split('\\').any(|part| {
        let without_stream = part.split(':').next().unwrap_or_default();
        [".git", "git~1"].contains(&without_stream.trim_end_matches(['.', ' ']))
    })
}

pub(crate) fn join_paths(paths: &[PathBuf]) -> String {
    let names = Vec::from_iter(paths.iter().take(MAX_LISTED_PATH_COUNT).map(|path| path.display().to_string()));
    match paths.len() - names.len() {
        0 => names.join(", "),
        omitted_count => format!("{} and {omitted_count} more", names.join(", ")),
    }
}

impl TaskWorkspace<'_> {
    /// The directory in `kept/` for the current run.
    pub fn get_kept_directory(&self) -> PathBuf {
        let status = &self.task.status;
        self.home
            .retained_files(self.task.name())
            .join(format!("{}.{}", status.attempt, status.progress.generations.stage))
    }

    /// Call it once the work is in git. Returns a warning that names what was saved.
    pub fn back_up_ignored_files(&self, mode: SaveMode) -> Result<Option<String>> {
        self.back_up_leftovers(self.find_leftovers()?, mode)
    }

    /// As [`Self::back_up_ignored_files`], for what a user has written since the delivery gate opened. Older files are the
    /// output of the checks and the proof.
    pub fn back_up_edits_at_gate(&self) -> Result<Option<String>> {
        let has_had_gate = self.task.status.progress.commit.first_approval_hash.is_some();
        let report_metadata = self.home.task_report(self.task.name()).metadata();
        let Some(opened_at) = report_metadata.and_then(|it| it.modified()).ok().filter(|_| has_had_gate) else {
            return Ok(None);
        };
        let mut leftovers = self.find_leftovers()?;
        for paths in [&mut leftovers.ignored, &mut leftovers.dependency_files] {
            paths.retain(|path| tree::has_changed_since(&self.path.join(path), opened_at));
        }
        self.back_up_leftovers(leftovers, SaveMode::Copy)
    }

    fn back_up_leftovers(&self, leftovers: Leftovers, mode: SaveMode) -> Result<Option<String>> {
        let kept_directory = self.get_kept_directory();
        let mut edited_dependencies = leftovers.dependency_files.clone();
        edited_dependencies.retain(|file| !self.is_written_by_install(file));
        if mode == SaveMode::Move && !(leftovers.generated_entries.is_empty() && leftovers.dependency_files.is_empty())
        {
            fs_err::write(self.get_reinstall_marker(), "")?;
        }
        let paths = leftovers.ignored.iter().chain(&leftovers.dependency_files).chain(&leftovers.reserved);
        for path in paths.filter(|path| self.path.join(path).symlink_metadata().is_ok()) {
            let destination = kept_directory.join(path);
            // An earlier Task with the same name may have saved a file there.
            if destination.symlink_metadata().is_ok() {
                tree::move_to_archive(&destination)?;
            }
            match mode {
                SaveMode::Copy => tree::copy(&self.path.join(path), &destination)?,
                SaveMode::Move => tree::move_path(&self.path.join(path), &destination)?,
            }
        }
        if mode == SaveMode::Move {
            // A script that skips an existing directory would not restore the files that are now missing from it.
            let trash = Trash(self.home.trash());
            leftovers.generated_entries.iter().try_for_each(|entry| trash.move_to_trash(&self.path.join(entry)))?;
            let mut included = self.get_recorded_workspace().included_files;
            included.retain(|file| self.checkout.root().join(file).exists());
            git::copy_included_files(self.checkout.root(), &self.path, included)?;
        }
        let causes = [
            ("ignores", [leftovers.ignored, edited_dependencies].concat()),
            ("refuses the name of", leftovers.reserved),
        ];
        let causes = causes.iter().filter(|(_, paths)| !paths.is_empty());
        let causes = Vec::from_iter(causes.map(|(verb, paths)| format!("{verb} {}", join_paths(paths))));
        Ok((!causes.is_empty()).then(|| {
            format!(
                "Git {}, so that is not on the branch. It is kept in {}.",
                causes.join(" and "),
                kept_directory.display()
            )
        }))
    }

    fn find_leftovers(&self) -> Result<Leftovers> {
        let workspace = self.get_recorded_workspace();
        let prepared_at = self.prepared_at();
        let baseline: Baseline = read_json(&self.prepared_file()).ok().flatten().unwrap_or_default();
        let mut leftovers = Leftovers { reserved: self.find_reserved_names()?, ..Leftovers::default() };
        for entry in self.list_ignored()? {
            if self.is_dependencies(&entry) || entry.ends_with(".yarn/unplugged") {
                let files = Vec::from_iter(self.list_changed_package_files(&entry));
                leftovers.generated_entries.extend((!files.is_empty()).then_some(entry));
                leftovers.dependency_files.extend(files);
                continue;
            }
            let is_prepared = workspace.preexisting_paths.iter().any(|existing| existing.starts_with(&entry));
            if is_tool_state(&entry) {
                continue;
            }
            if !is_prepared && !baseline.has_files_in(&entry) {
                leftovers.ignored.push(entry);
                continue;
            }
            let mut files = self.list_files(&entry);
            files.retain(|file| {
                !is_tool_state(file)
                    && baseline.has_changed(&self.path, file, prepared_at)
                    && !workspace.included_files.contains(file)
            });
            leftovers
                .dependency_files
                .extend(self.list_changed_package_files(&entry.join("unplugged")).filter(|file| is_tool_state(file)));
            leftovers.generated_entries.extend((!files.is_empty()).then_some(entry));
            leftovers.ignored.extend(files);
        }
        let is_edited = |file: &&PathBuf| {
            tree::has_changed_since(&self.path.join(file), prepared_at)
                && std::fs::read(self.path.join(file)).ok() != std::fs::read(self.checkout.root().join(file)).ok()
        };
        leftovers.ignored.extend(workspace.included_files.iter().filter(is_edited).cloned());
        Ok(leftovers)
    }

    /// Returns the files at or below `entry`. Both are relative to the worktree.
    fn list_files(&self, entry: &Path) -> Vec<PathBuf> {
        let files = tree::list_files_by_size(&self.path.join(entry)).into_iter();
        files.filter_map(|(_, file)| Some(file.strip_prefix(&self.path).ok()?.to_owned())).collect()
    }

    /// Returns the files of the packages in `directory` that were written after the worktree was prepared.
    fn list_changed_package_files(&self, directory: &Path) -> impl Iterator<Item = PathBuf> {
        let packages =
            tree::list_children(&self.path.join(directory)).into_iter().filter(|path| super::is_package(path));
        let prepared_at = self.prepared_at();
        packages
            .flat_map(move |package| tree::list_changed_files(&package, prepared_at))
            .filter_map(|file| Some(file.strip_prefix(&self.path).ok()?.to_owned()))
            .filter(|file| !file.iter().any(|part| part == ".cache" || part == ".bin"))
    }

    /// Whether `file` was written together with its package's manifest, as by the agent's `npm install`.
    fn is_written_by_install(&self, file: &Path) -> bool {
        let get_modified_time = |path: &Path| self.path.join(path).symlink_metadata().ok()?.modified().ok();
        let manifest_times = file
            .ancestors()
            .take_while(|directory| !directory.ends_with("node_modules"))
            .filter_map(|directory| get_modified_time(&directory.join("package.json")));
        let installed_at = manifest_times.last().filter(|time| *time > self.prepared_at());
        installed_at.is_some_and(|time| get_modified_time(file) <= Some(time + MAX_EXTRACTION_TIME))
    }

    /// Returns the entries that git skips for their names, other than the `.git` of a nested repository.
    fn find_reserved_names(&self) -> Result<Vec<PathBuf>> {
        let git = Git::new(&self.path, &Default::default());
        let tracked = git.list_files(&[])?;
        let mut directories = BTreeSet::from_iter(tracked.iter().flat_map(|file| file.ancestors().skip(1)));
        directories.remove(Path::new(""));
        // Git lists nothing that is named `.git`, but it lists a directory that holds nothing else.
        let mut untracked =
            git.list_files(&["--others", "--exclude-standard", "--exclude=node_modules", "--directory"])?;
        let prepared = self.get_recorded_workspace().preexisting_paths;
        untracked.retain(|entry| !prepared.contains(entry));
        let paths = untracked.iter().flat_map(|entry| self.list_files(entry));
        let paths = paths.chain(directories.into_iter().map(|directory| directory.join(".git")));
        let entries = BTreeSet::from_iter(paths.filter_map(|path| {
            let has_reserved_name =
                |entry: &&Path| entry.file_name().is_some_and(|name| is_reserved_name(&name.to_string_lossy()));
            path.ancestors().filter(has_reserved_name).last().map(Path::to_owned)
        }));
        let is_leftover = |entry: &PathBuf| {
            let path = self.path.join(entry);
            let is_gitfile =
                || path.is_file() && std::fs::read(&path).is_ok_and(|content| content.starts_with(b"gitdir:"));
            let is_repository = entry.ends_with(".git") && (path.join("HEAD").exists() || is_gitfile());
            path.symlink_metadata().is_ok() && !is_repository && !entry.iter().any(|part| part == "node_modules")
        };
        Ok(entries.into_iter().filter(is_leftover).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_other_file_systems_take_for_the_git_directory_are_reserved() {
        for name in [".git", ".GIT", "git~1", "GIT~1", ".git. ", ".git::$INDEX_ALLOCATION", ".g\u{200c}it", "a\\.git"] {
            assert!(is_reserved_name(name), "{name}");
        }
        for name in [".gitignore", ".github", "git", "git~2", "a.git"] {
            assert!(!is_reserved_name(name), "{name}");
        }
    }
}
