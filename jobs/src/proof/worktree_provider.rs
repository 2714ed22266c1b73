//! Supplies a second Metro and browser on the Task's worktree, for the early proof.

use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_bridge::{ChangedLines, ManagedBrowser, WorktreeApp, WorktreeProvider};
use execbro_disk::Home;
use execbro_drivers::git::UncommittedChange;
use execbro_drivers::packages::is_build_cache;
use execbro_drivers::stamps::compute_tree_stamp;
use execbro_drivers::web;
use execbro_resources::{Platform, Task};

use super::change::list_changed_lines;
use crate::child_metro::{ChildMetro, find_free_port};
use crate::settings::get_current_config;
use crate::workspace::TaskWorkspace;

/// Every start of Metro, and git, writes to these.
const VOLATILE_NAMES: [&str; 5] = [".git", ".expo", "expo-env.d.ts", ".execbro-compiled", ".DS_Store"];

pub(crate) struct TaskWorktreeProvider {
    pub home: Home,
    pub task: Task,
    /// Inside the bridge's run directory.
    pub directory: PathBuf,
}

/// Whether a change to `path` is no change to the app's code.
fn is_volatile(path: &Path) -> bool {
    let is_package_cache = path.ends_with(".cache") && path.iter().any(|name| name == "node_modules");
    is_package_cache || is_build_cache(path) || VOLATILE_NAMES.iter().any(|name| path.ends_with(name))
}

impl WorktreeProvider for TaskWorktreeProvider {
    fn compute_stamp(&self) -> Result<u64> {
        compute_tree_stamp(&TaskWorkspace::open(&self.home, &self.task)?.path, is_volatile)
    }

    fn list_changed_lines(&self, base_commit: &str) -> Result<ChangedLines> {
        let workspace = TaskWorkspace::open(&self.home, &self.task)?;
        let recorded = workspace.get_recorded_workspace();
        let excluded_paths = [recorded.preexisting_paths, recorded.included_files].concat();
        let change = UncommittedChange::open(&workspace.path, &excluded_paths)?;
        list_changed_lines(|options| change.diff_from(base_commit, options))
    }

    fn start_app(&self, debug_port: u16) -> Result<WorktreeApp> {
        let workspace = TaskWorkspace::open(&self.home, &self.task)?;
        let program = web::find_browser(get_current_config(&self.home).browser_path.as_deref())?;
        let is_headless = web::query_headless(debug_port)?;
        let browser = ManagedBrowser::start_with_profile(&program, &self.directory.join("browser"), is_headless)?;
        let metro = ChildMetro::start_in_worktree(&workspace, find_free_port()?)?;
        let settings = &workspace.resolved_spec.settings;
        metro.metro.build_bundles(None, std::time::Duration::from_secs(settings.readiness_timeouts.app_install_sec))?;
        let video_file = settings.session_report.should_record(Platform::Web).then(|| self.directory.join("proof.mp4"));
        Ok(WorktreeApp { metro: metro.metro.clone(), browser, video_file, _metro_process: Box::new(metro) })
    }
}
